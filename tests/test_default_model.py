"""What `fit` adds to the paper's model, and that it falls away where it is not needed."""

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss
from torch.testing import assert_close

import torchlsm as lsm
from experiments.real_networks import with_groups
from tests import oracle
from tests.networks import jitter, random_network
from torchlsm.analysis.explained import explained
from torchlsm.data import groups
from torchlsm.inference import plan
from torchlsm.model.tensors import means

SETTINGS = {"calibrate": False, "restarts": 1}


@pytest.fixture(scope="module")
def by_alters():
    """Ties among the egos follow their shared alters, and the map only faintly."""
    network, truth = lsm.simulate(40, 500, beta=-2.0, activity_scale=0.5)
    points, rng = truth.positions.to_numpy(), np.random.default_rng(0)
    shared = np.log1p((network.contacts @ network.contacts.T).toarray())
    eta = -3 + 2.5 * shared - 0.1 * np.square(points[:, None] - points).sum(-1)
    ties = np.triu(rng.random(eta.shape) < expit(eta), 1)
    return lsm.fit(lsm.EgoNetwork.from_matrices(ties + ties.T, network.X), restarts=2)


def test_the_ego_block_can_leave_the_map(by_alters):
    row = by_alters.coefficients().loc["shared_alters"]
    assert abs(row["mean"] - 2.5) < 3 * row["sd"] < 1
    assert by_alters.scales().loc["slope_in_ego", "mean"] < 0.5
    assert explained(by_alters.posterior)["alters"] > 0.6
    assert "the map gives" in by_alters.summary()


def test_on_the_papers_model_it_falls_back():
    fit = lsm.fit(lsm.simulate(50, 600, min_degree=2)[0], restarts=2)
    assert fit.coefficients().loc[["shared_alters", "alter_count"], "mean"].abs().max() < 0.25
    assert fit.scales().loc["slope_in_ego", "mean"] == pytest.approx(1, abs=0.15)
    assert explained(fit.posterior)["map"] > 0.9


def test_predicted_ego_ties_follow_the_predicted_alters(by_alters):
    def shared(network):
        return np.log1p((network.contacts @ network.contacts.T).toarray())[upper]

    upper, own, observed = np.triu_indices(40, 1), [], []
    for drawn in by_alters.sample(20):
        tie, new, old = drawn.Y.toarray()[upper], shared(drawn), shared(by_alters.network)
        own.append(np.corrcoef(tie, new)[0, 1])
        observed.append(np.corrcoef(tie, old)[0, 1])
    assert np.mean(own) > np.mean(observed) + 0.03


@pytest.mark.parametrize("directed", [False, True])
def test_the_terms_are_their_formulas_and_the_bound_is_below(directed):
    network = random_network(7, 12, directed)
    model = jitter(lsm.LatentSpaceModel(network, terms=[lsm.AlterCount(), lsm.SharedAlters()]))
    state, block = means(model.belief()), model.blocks[0]
    alpha, *_, by_count, by_shared = model.coefficients.of(state).numpy()
    contacts = network.contacts.toarray()
    sizes = np.log1p(contacts.sum(1)) - np.log1p(contacts.sum(1)).mean()
    expected = (
        alpha + by_count * (sizes[:, None] + sizes) + by_shared * np.log1p(contacts @ contacts.T)
    )
    found, pairs = block.predictor(state).offset(slice(None), slice(7)), ~np.eye(7, dtype=bool)
    np.testing.assert_allclose(found[pairs], expected[pairs])

    def exact(name, i, j):
        if name != "ego":
            return 0, 0
        raw = np.array(
            [1, *[0] * (1 + directed), sizes[i] + sizes[j], np.log1p(contacts[i] @ contacts[j])]
        )
        design, own = (
            torch.tensor(raw @ model.coefficients.matrix)[-2:],
            list(model.factors.values())[-2:],
        )
        return design @ torch.cat([x.mean for x in own]), design**2 @ torch.cat(
            [x.variance for x in own]
        )

    gap = oracle.elbo(model, exact) - model.elbo()
    assert 0 < gap < 2


def test_given_again_a_term_does_no_harm():
    network = random_network()
    for terms in ([], [lsm.SharedAlters()], [lsm.SharedAlters("mine"), lsm.Slope("all")]):
        model = lsm.fit(network, terms=terms, **SETTINGS).model
        assert sorted(map(str, model.terms)) == ["Activity", "AlterCount", "SharedAlters", "Slope"]


def test_shared_alters_stay_sparse_beside_a_service_number(monkeypatch):
    contacts = lsm.EgoNetwork.from_matrices(
        None, [[1, 1, 0], [1, 1, 0], [1, 0, 1], [1, 0, 1]]
    ).contacts
    assert groups.shared_alters(contacts).nnz == 12
    monkeypatch.setattr(groups, "_MOST_SHARING_PAIRS", 15)
    assert (
        groups.shared_alters(contacts).toarray().tolist()
        == np.kron(np.eye(2), 1 - np.eye(2)).tolist()
    )


@pytest.mark.parametrize("geometry", ["squared", "heavy_tailed"])
def test_the_mesh_takes_the_default_terms(geometry):
    terms = [
        lsm.Activity(),
        lsm.Slope(),
        lsm.AlterCount(optional=True),
        lsm.SharedAlters(optional=True),
    ]
    network = lsm.simulate(50, 60, beta=-2.0)[0]
    tiles, mesh = (
        jitter(lsm.LatentSpaceModel(network, terms=terms, geometry=geometry, pairs=way))
        for way in ("tiles", "mesh")
    )
    assert_close(mesh.elbo(), tiles.elbo(), rtol=1e-5, atol=0)


def test_which_model_is_the_default(monkeypatch):
    def kind(network, **options):
        model = lsm.fit(network, **SETTINGS | options).model
        return type(model.geometry).__name__, model.learns_scale, len(model.terms)

    alone, with_alters = random_network(6, 0), random_network()
    monkeypatch.setattr(plan, "MAX_HEAVY_TAILED_NODES", 6)
    assert kind(alone) == ("HeavyTailed", True, 1)
    assert kind(random_network(7, 0)) == ("Squared", True, 1)
    assert kind(with_alters) == ("Squared", True, 4)
    assert kind(with_alters, ego_terms=False, prior_scale=1) == ("Squared", False, 1)
    for network in (alone, with_alters):
        assert kind(network, preset="paper") == ("Squared", False, 0)


@pytest.mark.parametrize(("n_egos", "n_alters"), [(150, 0), (25, 3000)])
def test_the_scale_is_sampled(n_egos, n_alters):
    network = lsm.simulate(n_egos, n_alters, alpha=1.0, prior_scale=2.0)[0]
    row = lsm.fit(network, restarts=3, activity=False).scales().loc["prior_scale"]
    assert 1.5 < row["lower"] < 2 < row["upper"] < 2.8


def test_the_heavy_tail_predicts_football(data_dir):
    network, rng = with_groups("football")[0], np.random.default_rng(0)
    ends = np.column_stack(np.triu_indices(115, 1))
    ends = ends[rng.random(len(ends)) < 0.15]
    pairs = network.labels.to_numpy()[ends]
    chances = lsm.fit(network.hide(pairs)).link_probabilities(pairs)
    assert log_loss(network.Y[tuple(ends.T)] > 0, chances) <= 0.235
