from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from experiments.scale import correlation
from tests.networks import jitter, random_network
from torchlsm.data import nearby
from torchlsm.fast import sampled, shortcuts
from torchlsm.inference.plan import choose_sums_
from torchlsm.model import sampling
from torchlsm.model.pairs import SparseRows
from torchlsm.model.tensors import as_batch, means


def likelihood_and_gradient(model):
    value = model.log_likelihood(model.moments())
    parts = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
    return value.detach(), torch.cat([part.flatten() for part in parts])


def pair_of_models(method, network, device="cpu", **options):
    models = (lsm.LatentSpaceModel(network, pairs=one, **options) for one in ("tiles", method))
    return [jitter(model, size=0.5).to(device) for model in models]


def assert_mesh_matches(exact, mesh):
    (value, gradient), (mesh_value, mesh_gradient) = map(likelihood_and_gradient, (exact, mesh))
    assert_close(mesh_value, value, rtol=1e-5, atol=0)
    assert (mesh_gradient - gradient).norm() <= 1e-3 * gradient.norm()
    for block, twin in zip(exact.blocks, mesh.blocks, strict=True):
        moments = exact.moments()
        sums = [one.sums.over_pairs(one.predictor(moments)) for one in (block, twin)]
        assert_close(*sums, rtol=1e-5, atol=0)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial"])
@pytest.mark.parametrize("activity", [False, True])
@pytest.mark.parametrize(("dim", "directed"), [(1, False), (2, False), (2, True)])
def test_the_mesh_matches_the_tiles(family, activity, dim, directed, device):
    network, terms = random_network(60, 90, directed), [lsm.Activity()] * activity
    assert_mesh_matches(
        *pair_of_models("mesh", network, device, dim=dim, family=family, terms=terms)
    )


@pytest.mark.parametrize("tail", [0.5, 2.0, 50.0])
@pytest.mark.parametrize(("family", "activity"), [("bernoulli", True), ("poisson", False)])
def test_the_mesh_matches_under_a_heavy_tail(tail, family, activity):
    options = {"geometry": "heavy_tailed", "family": family, "terms": [lsm.Activity()] * activity}
    models = pair_of_models("mesh", random_network(60, 90), **options)
    for model in models:
        model.latents["log_tail"].mean.data.fill_(np.log(tail))
    assert_mesh_matches(*models)


@pytest.mark.parametrize(("family", "terms"), [("bernoulli", []), ("poisson", [lsm.Activity()])])
def test_the_mesh_matches_in_three_dimensions(family, terms):
    assert_mesh_matches(
        *pair_of_models("mesh", random_network(60, 90), dim=3, family=family, terms=terms)
    )


def test_the_mesh_takes_merged_alters_and_a_far_outlier():
    models = pair_of_models("mesh", lsm.simulate(30, 400)[0], terms=[lsm.Activity()])
    models = [jitter(shortcuts.merged(model)) for model in models]
    for model in models:
        choose_sums_(model, model.options.pairs)
        with torch.no_grad():
            model.z.mean[0], model.w.mean[0] = torch.tensor([[1e4, -3e3], [1e4 + 0.5, -3e3]])
    assert_mesh_matches(*models)


def test_the_mesh_names_the_alternative_when_it_cannot_serve():
    with pytest.raises(lsm.InputError, match="pairs='sampled'"):
        lsm.LatentSpaceModel(random_network(), dim=4, pairs="mesh")


@pytest.mark.parametrize(("n", "m", "directed"), [(12, 20, False), (12, 7, True)])
def test_the_sampled_sum_is_unbiased(n, m, directed, monkeypatch, device):
    monkeypatch.setattr(sampled, "PARTNERS", 3)
    monkeypatch.setattr(sampled, "_LEAST_PAIRS", 0)
    terms = [lsm.Activity(), lsm.SharedAlters()]
    exact, noisy = pair_of_models("sampled", random_network(n, m, directed), device, terms=terms)

    def flat(model):
        value, gradient = likelihood_and_gradient(model)
        return torch.cat([value[None], gradient])

    draws = torch.stack([flat(noisy) for _ in range(400)])
    assert draws[:, 0].std() > 1
    assert ((draws.mean(0) - flat(exact)).abs() <= 4.5 * draws.std(0) / 20 + 1e-9).all()


@pytest.mark.parametrize("method", ["mesh", "sampled"])
def test_every_way_finds_the_same_map(method, monkeypatch):
    monkeypatch.setattr(sampled, "_LEAST_PAIRS", 0)
    network = lsm.simulate(120, 0, alpha=0.5)[0]
    options = {"restarts": 1, "activity": False, "calibrate": False}
    exact, other = lsm.fit(network, **options), lsm.fit(network, pairs=method, **options)
    assert other.converged
    assert method in other.summary()
    assert (other.align(exact).positions() - exact.positions()).abs().mean().max() < 0.05
    assert other.elbo == pytest.approx(exact.elbo, rel=0.01)


def test_large_networks_get_a_linear_method():
    network = lsm.simulate(30_000, 0, alpha=-7.0)[0]
    for dim, method in ((2, "mesh"), (5, "sampled")):
        assert lsm.LatentSpaceModel(network, dim, pairs="auto").blocks[0].sums.name == method
    assert lsm.LatentSpaceModel(random_network(), pairs="auto").blocks[0].sums.name == "tiles"


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("profile", [np.negative, lambda squared: -2 * np.log1p(squared / 2)])
def test_nearby_draws_tie_each_pair_at_its_own_rate(upper, profile, monkeypatch):
    monkeypatch.setattr(nearby, "_PAIRS_PER_LINK", 2)
    rng = np.random.default_rng(0)
    side = rng.normal(0, 3, (40, 2)), rng.normal(-0.5 if profile is np.negative else -1.5, 0.5, 40)
    eta = side[1][:, None] + side[1] + profile(((side[0][:, None] - side[0]) ** 2).sum(-1))
    expected = 1 / (1 + np.exp(-eta))
    drawn, hazard = np.zeros((40, 40)), partial(np.logaddexp, 0)
    for _ in range(1500):
        drawn[nearby.draw_nearby(side, side, hazard, upper, rng, profile, 0)] += 1 / 1500
    expected = np.triu(expected, 1) if upper else expected
    assert (abs(drawn - expected) <= 4.5 * np.sqrt(expected / 1500) + 1e-3).all()
    assert drawn.sum() == pytest.approx(expected.sum(), rel=0.02)


@pytest.mark.parametrize(("mean_degree", "least_correlation"), [(2, 0.2), (4, 0.6), (10, 0.85)])
def test_a_large_sparse_map_does_not_collapse(mean_degree, least_correlation):
    network, truth = lsm.simulate(8000, 0, alpha=np.log(mean_degree * 37 / 8000), prior_scale=3)
    fit = lsm.fit(network, restarts=1, activity=False, calibrate=lsm.Calibration(effort=0.3))
    tied = network.Y.sum(axis=1) > 0
    assert fit.search.plan.sums == ["mesh"]
    assert fit.positions().std().min() > 0.3
    assert correlation(truth.positions[tied], fit.positions()[tied]) > least_correlation
    assert fit.sample()[0].n_ego_ties == pytest.approx(network.n_ego_ties, rel=0.35)
    with pytest.raises(lsm.InputError, match="pass the pairs"):
        fit.link_probabilities()


@pytest.mark.parametrize("scale", [0.6, 2.0])
def test_the_prior_scale_is_learned(scale):
    network, _ = lsm.simulate(200, 0, alpha=1.0, prior_scale=scale)
    fit = lsm.fit(network, prior_scale="learn", restarts=2, calibrate=False)
    assert fit.model.prior_scale == pytest.approx(scale, rel=0.15)
    assert fit.elbo == pytest.approx(fit.model.elbo().item())


@pytest.mark.parametrize("activity", [False, True])
def test_the_rough_mesh_is_close_on_a_large_sparse_network(activity, device):
    network = lsm.simulate(12_000, 0, alpha=-6.0)[0]
    model = lsm.LatentSpaceModel(network, pairs="mesh", terms=[lsm.Activity()] * activity)
    block = jitter(model, size=0.3).to(device).blocks[0]

    def gradient(is_rough):
        block.sums.is_rough = is_rough
        total = block.sums.over_pairs(block.predictor(model.moments()))
        return torch.autograd.grad(total, model.z.mean)[0]

    fine, rough = gradient(False), gradient(True)
    assert 0 < (rough - fine).norm() / fine.norm() < 0.05


def test_a_sparse_product_adds_up_rows_that_are_cut_into_pieces(device):
    matrix = np.random.default_rng(0).poisson([[0], [3], [0.01], [1]], (4, 9000)) * 1.0
    rows, vectors = SparseRows(matrix).to(device), torch.randn(3, 2, 9000).double()
    assert rows.first_piece is not None
    assert_close(rows(vectors.to(device)).cpu(), vectors @ torch.tensor(matrix).T)


def test_a_heavy_tail_is_drawn_without_visiting_every_pair(monkeypatch):
    network = lsm.simulate(1500, 0, alpha=-3)[0]
    model = lsm.LatentSpaceModel(network, geometry="heavy_tailed", terms=[lsm.Activity()])
    state = means(model.belief())
    chances = model.blocks[0].predictor(state)(slice(None), slice(1500)).sigmoid().triu(1)
    monkeypatch.setattr(
        sampling, "_visit_every_pair", lambda blocks, *_: [] if not blocks else 1 / 0
    )
    drawn = sampling.sample_networks(model, [as_batch(state)] * 10, model.generator(0))
    ties = np.mean([one.n_ego_ties for one in drawn])
    assert abs(ties - chances.sum()) < 4 * (chances.sum() / 10).sqrt()
