import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import torchlsm as lsm
from tests.networks import jitter, random_network
from torchlsm.model.families import NegativeBinomial, Poisson
from torchlsm.model.latents import draws as drawn_states
from torchlsm.model.sampling import _ties_given_degree


def test_ties_are_drawn_at_their_posterior_predictive_rate():
    network = random_network()
    model = jitter(lsm.LatentSpaceModel(network))
    networks = model.sample(3000, seed=1)
    (draws,) = drawn_states(model.belief(), 40_000, model.generator(2))
    for block, intercept, partner in (("ego", "alpha", "z"), ("alter", "beta", "w")):
        logits = draws[intercept][:, None, None] - torch.cdist(draws["z"], draws[partner]) ** 2
        expected = logits.sigmoid().mean(0).numpy() * ~network.blocks[block].hidden.toarray()
        if block == "ego":
            np.fill_diagonal(expected, 0)
        drawn = np.mean([one.blocks[block].counts.toarray() for one in networks], axis=0)
        np.testing.assert_allclose(drawn, expected, atol=0.035)
        assert not drawn[expected == 0].any()
    assert all((one.Y != one.Y.T).nnz == 0 for one in networks[:20])


def test_a_seed_fixes_the_networks():
    model = lsm.LatentSpaceModel(random_network())
    first, again, other = (model.sample(2, seed)[1].X.toarray() for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("min_degree", [1, 2, 3])
@pytest.mark.parametrize("n_blocks", [1, 2])
def test_selected_alters_follow_the_conditional_distribution(min_degree, n_blocks):
    chances = np.array([[0.3, 0.02, 0.0, 0.6], [0.1, 0.2, 0.05, 0.0]])[:n_blocks]
    chances[0, 2] = 0.1 * (n_blocks == 1)
    outcomes = np.array(list(itertools.product([0, 1], repeat=chances.size)))
    mass = np.where(outcomes, chances.ravel(), 1 - chances.ravel()).prod(1)
    mass *= outcomes.reshape(-1, *chances.shape).any(1).sum(1) >= min_degree
    many = torch.tensor(chances)[:, None].expand(-1, 60_000, -1)
    tied = _ties_given_degree(many, min_degree, torch.Generator().manual_seed(0))
    codes = tied.transpose(0, 1).flatten(1).numpy() @ 2 ** np.arange(chances.size)[::-1]
    drawn = np.bincount(codes, minlength=len(mass)) / len(codes)
    np.testing.assert_allclose(drawn, mass / mass.sum(), atol=0.006)
    assert not drawn[mass == 0].any()


@pytest.mark.parametrize("mean", [1e-4, 3.0, 4000.0])
def test_counts_invert_the_truncated_distribution(mean):
    uniform = torch.linspace(0.01, 0.99, 50, dtype=torch.float64)
    eta = torch.full_like(uniform, np.log(mean))
    shape = {"log_shape": torch.full_like(eta, np.log(0.3))}
    for family, parameters, reference in (
        (Poisson(), {}, stats.poisson(mean)),
        (NegativeBinomial(), shape, stats.nbinom(0.3, 0.3 / (0.3 + mean))),
    ):
        expected = reference.ppf(reference.pmf(0) + uniform.numpy() * reference.sf(0))
        np.testing.assert_array_equal(family.count_given_tie(eta, uniform, **parameters), expected)


def test_a_predicted_alter_may_enter_through_a_held_out_pair():
    network = lsm.simulate(4, 400)[0]
    hidden = network.hide((network.egos[0], alter) for alter in network.alters)
    for observed, has_empty in ((hidden, True), (hidden.filter_alters(1), False)):
        drawn = lsm.LatentSpaceModel(observed, min_degree=1).sample()[0]
        assert (drawn.alter_degrees == 0).any() == has_empty
        assert drawn.X[[0]].nnz == 0
