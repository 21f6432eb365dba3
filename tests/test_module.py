"""The module as a researcher uses it: own tensors, transforms, encoders, resuming and `fit`."""

import copy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy.spatial import procrustes
from torch.func import functional_call, grad, jvp, vmap
from torch.testing import assert_close

import torchlsm as lsm
from tests.networks import jitter, random_network
from tests.own_parts import Geometric, Spreading
from torchlsm.inference import em as em_module
from torchlsm.model import block

NETWORK, TRUTH = lsm.simulate(40, 0)
FEATURES = torch.tensor(TRUTH.positions.to_numpy() @ [[1, 2, 0], [0, 1, -1]]).float()
WAYS = ["plain", "tiles", "mesh", "sampled"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Reading(lsm.Term):
    """The distance between rows of a tensor that is not its own parameter."""

    def __init__(self, read):
        super().__init__()
        self.read = read

    def forward(self, source, target):
        return -(self.read()[source] - self.read()[target]).square().sum(-1).sqrt()


def finite_difference(function, tensor):
    direction = torch.randn_like(tensor)
    (gradient,) = torch.autograd.grad(function(), tensor)
    with torch.no_grad():
        ends = [(tensor.add_(direction, alpha=step), function())[1] for step in (1e-6, -2e-6)]
    assert_close((gradient * direction).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-5, atol=0)


@pytest.mark.parametrize("pairs", ["tiles", "sampled"])
@pytest.mark.parametrize("kept", [block.MAX_KEPT_PAIRS, 0])
def test_a_term_may_read_any_tensor_and_never_sees_a_node_with_itself(pairs, kept, monkeypatch):
    monkeypatch.setattr(block, "MAX_KEPT_PAIRS", kept)
    upstream = torch.randn(40, 3, dtype=torch.float64, requires_grad=True)
    terms = [Reading(lambda: 2 * upstream), Reading(lambda: model.z.mean)]
    model = lsm.LatentSpaceModel(NETWORK, terms=terms, pairs=pairs)
    finite_difference(model.elbo, upstream)
    finite_difference(model.elbo, model.z.mean)


@pytest.mark.parametrize("pairs", ["tiles", "mesh"])
def test_a_family_may_read_any_tensor(pairs):
    outside = torch.tensor(0.8, dtype=torch.float64, requires_grad=True)

    class Scaled(Geometric):
        def cumulant(self, eta):
            return outside * super().cumulant(eta)

    model = lsm.LatentSpaceModel(NETWORK, family=Scaled(), pairs=pairs)
    finite_difference(model.elbo, outside)


@pytest.mark.parametrize("pairs", WAYS)
def test_second_derivatives(pairs):
    model = lsm.LatentSpaceModel(NETWORK, terms=[lsm.Activity()], pairs=pairs)
    exact = lsm.LatentSpaceModel(NETWORK, terms=[lsm.Activity()])

    def slopes(model, **options):
        parts = torch.autograd.grad(
            model.elbo(), list(model.parameters()), materialize_grads=True, **options
        )
        return torch.cat([part.flatten() for part in parts])

    ahead, behind = (jitter(copy.deepcopy(exact), size=size) for size in (1e-6, -1e-6))
    step = torch.cat(
        [
            (a - b).detach().flatten()
            for a, b in zip(ahead.parameters(), behind.parameters(), strict=True)
        ]
    )
    bends = torch.autograd.grad(
        slopes(model, create_graph=True) @ step, list(model.parameters()), materialize_grads=True
    )
    found = torch.cat([part.flatten() for part in bends])
    assert_close(found, slopes(ahead) - slopes(behind), rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("pairs", WAYS[:3])
def test_torch_func(pairs):
    model = lsm.LatentSpaceModel(NETWORK, pairs=pairs)
    exact = lsm.LatentSpaceModel(NETWORK)
    (expected,), z = torch.autograd.grad(exact.elbo(), exact.z.mean), exact.z.mean.detach()

    def elbo(z, model=model):
        return functional_call(model, {"latents.z.mean": z})

    assert_close(grad(elbo)(z), expected)
    assert_close(jvp(elbo, (z,), (z,))[1], (expected * z).sum())
    assert_close(
        vmap(elbo)(torch.stack([z, 2 * z])), torch.stack([elbo(z, exact), elbo(2 * z, exact)])
    )


def test_past_the_limit_a_derivative_is_right_or_raises(monkeypatch):
    monkeypatch.setattr(block, "MAX_KEPT_PAIRS", 100)
    model = lsm.LatentSpaceModel(NETWORK)
    with pytest.raises(RuntimeError, match="second derivative serves up to 100 pairs"):
        torch.autograd.grad(model.elbo(), model.alpha.mean, create_graph=True)
    with pytest.raises(RuntimeError, match=r"torch\.func serves up to"):
        grad(lambda z: functional_call(model, {"latents.z.mean": z}))(model.z.mean.detach())


def test_the_plain_path_keeps_no_array_of_pairs_on_a_large_network(monkeypatch):
    monkeypatch.setattr(block, "MAX_KEPT_PAIRS", 1000)
    network, sizes = lsm.simulate(300, 0, alpha=-3.0)[0], []
    model = lsm.LatentSpaceModel(network, geometry="distance", pairs="plain")
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        model.elbo()
    assert max(sizes) <= 2 * network.n_ego_ties


def test_a_gradient_flows_back_into_features():
    features = FEATURES.double().requires_grad_()
    model = lsm.LatentSpaceModel(NETWORK, encoder=torch.nn.Linear(3, 2).double(), features=features)
    finite_difference(model.elbo, features)


def test_an_encoder_is_left_as_it_was():
    encoder = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    before = copy.deepcopy(encoder.state_dict())
    model = lsm.LatentSpaceModel(NETWORK, encoder=encoder, features=FEATURES.double())
    assert_close(encoder.state_dict(), before, rtol=0, atol=0)
    assert encoder.training
    assert model.elbo().dtype == torch.float64


@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_tied_weights_are_trained_as_one():
    layers = [torch.nn.Linear(3, 3), torch.nn.Tanh(), torch.nn.Linear(3, 3), torch.nn.Linear(3, 2)]
    layers[2].weight = layers[0].weight
    fit = lsm.fit(
        NETWORK,
        encoder=torch.nn.Sequential(*layers),
        features=FEATURES,
        calibrate=False,
        max_iterations=50,
    )
    assert fit.elbo == pytest.approx(fit.model.elbo().item())
    assert fit.model.encoder.module[2].weight is fit.model.encoder.module[0].weight


def test_the_encoder_shapes_the_calibrated_answer():
    network, truth = lsm.simulate(60, 0, alpha=0.0)
    features = torch.tensor(truth.positions.to_numpy())
    encoded, free = (
        lsm.fit(network, encoder=torch.nn.Linear(2, 2), features=features),
        lsm.fit(network),
    )
    errors = [procrustes(truth.positions, one.positions())[2] for one in (encoded, free)]
    assert errors[0] < errors[1] / 3
    assert "encoder's output centres" in encoded.summary()


def test_an_encoder_may_give_variances_and_embed_unseen_nodes():
    data = SimpleNamespace(x=FEATURES, edge_index=torch.zeros(2, 0, dtype=torch.long))

    class OnGraph(Spreading):
        def forward(self, x, edge_index):
            return super().forward(x)

    model = lsm.LatentSpaceModel(NETWORK, encoder=OnGraph(3, 4), features=data)
    assert model.z.covariance.shape == (40, 2, 2)
    mean, variance = model.embed((FEATURES[:3], data.edge_index))
    assert_close((mean, variance), (model.z.mean[:3], model.z.variance[:3]))
    assert variance.std(0).min() > 0
    with pytest.raises(lsm.InputError, match="cannot be a dict"):
        lsm.LatentSpaceModel(NETWORK, encoder=OnGraph(3, 4), features={"x": FEATURES})


def train(model, steps, optimiser=None):
    optimiser = optimiser or torch.optim.SGD(model.parameters(), 0.002)
    for _ in range(steps):
        optimiser.zero_grad()
        (-model.elbo()).backward()
        optimiser.step()
    return model


def test_a_learned_scale_follows_the_parameters():
    model, restored = (lsm.LatentSpaceModel(NETWORK, prior_scale="learn") for _ in range(2))
    model.z.assign_(3 * TRUTH.positions, 0.1 * np.eye(2))
    restored.load_state_dict(train(model, 1).state_dict())
    assert restored.prior_scale == model.prior_scale > 2

    prior = pyro.poutine.trace(restored.pyro_model).get_trace().nodes["z"]["fn"]
    assert prior.base_dist.scale[0, 0].item() == pytest.approx(model.prior_scale)


@pytest.mark.parametrize("options", [{"pairs": "sampled"}, {"geometry": "distance"}])
def test_resumed_training_equals_an_unbroken_run(options, monkeypatch):
    monkeypatch.setattr("torchlsm.fast.sampled._LEAST_PAIRS", 0)
    whole, first, resumed = (lsm.LatentSpaceModel(NETWORK, **options) for _ in range(3))
    resumed.load_state_dict(train(first, 3).state_dict())
    assert_close(train(resumed, 3).state_dict(), train(whole, 6).state_dict(), rtol=0, atol=0)


def test_positions_are_shared_by_their_parameters():
    a, b = (lsm.LatentSpaceModel(NETWORK) for _ in range(2))
    with pytest.raises(AttributeError, match=r"b\.z\.mean = a\.z\.mean"):
        b.z = a.z
    b.z.mean = a.z.mean
    b.elbo().backward()
    assert a.z.mean.grad.any()


def test_autocast_changes_nothing():
    def results():
        model = lsm.LatentSpaceModel(NETWORK, terms=[lsm.Activity()]).float()
        model.elbo().backward()
        fit = lsm.fit(random_network(), restarts=1, dtype=torch.float32)
        tables = fit.coefficients(), fit.link_probabilities()
        return [model.z.mean.grad, *(torch.tensor(one.to_numpy()) for one in tables)]

    with torch.autocast("cpu", torch.bfloat16):
        cast = results()
    assert_close(cast, results(), rtol=0, atol=0)


def test_the_global_precision_setting_can_be_put_back():
    products, before = torch.backends.cuda.matmul, torch.backends.fp32_precision
    inherited = products.fp32_precision
    torch.backends.fp32_precision = "tf32"
    try:
        lsm.LatentSpaceModel(NETWORK).float().elbo()
        assert products.fp32_precision in ("tf32", inherited)
    finally:
        torch.backends.fp32_precision = before
    assert products.fp32_precision == inherited


def test_many_dimensions_start_no_worse_than_two():
    elbos = [
        lsm.LatentSpaceModel(NETWORK, dim, encoder=torch.nn.Linear(3, dim), features=FEATURES / 8)
        for dim in (2, 32)
    ]
    likelihoods = [one.log_likelihood(one.moments()).item() for one in elbos]
    assert abs(elbos[1].alpha.mean) < 3
    assert likelihoods[1] > 1.5 * likelihoods[0]


def test_fit_starts_a_module_from_where_it_is_and_leaves_it_alone():
    model = lsm.LatentSpaceModel(NETWORK).float()
    model.z.assign_(TRUTH.positions, 0.05 * np.eye(2))
    before = copy.deepcopy(model.state_dict())
    fit = lsm.fit(model)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert fit.trace[0] == pytest.approx(model.elbo().item())
    assert fit.model.like.dtype == torch.float32
    assert not fit.model.terms
    assert (fit.positions() - TRUTH.positions).abs().mean().max() < 0.4  # in the same frame
    assert "Hamiltonian" in fit.summary()
    with pytest.raises(lsm.InputError, match="already has its dim"):
        lsm.fit(model, 3)


class Tethered(lsm.LatentSpaceModel):
    def log_prior(self, values):
        return super().log_prior(values) - 500 * (values["alpha"] - 2) ** 2


class Penalised(lsm.LatentSpaceModel):
    def elbo(self):
        return super().elbo() - 500 * (self.alpha.mean - 2) ** 2


@pytest.mark.parametrize(
    ("subclass", "words"), [(Tethered, "Hamiltonian"), (Penalised, "changes elbo")]
)
@pytest.mark.usefixtures("short_warm_up")
def test_every_answer_obeys_a_subclass(subclass, words, tmp_path):
    network = random_network(hidden=0)
    fit = lsm.fit(subclass(network), restarts=2)
    assert fit.coefficients().loc["alpha", "mean"] == pytest.approx(2, abs=0.05)
    assert words in fit.summary()
    fit.save(tmp_path / "fit.lsm")
    with pytest.raises(lsm.InputError, match=rf"your own {subclass.__name__}.*model="):
        lsm.load(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm", model=subclass(network))
    pd.testing.assert_frame_equal(loaded.link_probabilities(), fit.link_probabilities())


def test_the_three_methods_find_one_map(monkeypatch):
    steps, em_step = [], em_module.em_step
    monkeypatch.setattr("torchlsm.inference.em.em_step", lambda m: steps.append(1) or em_step(m))
    network = lsm.simulate(15, 300, min_degree=2)[0]
    lbfgs, em, svi = (
        lsm.fit(network, preset="paper", method=method, restarts=1)
        for method in ("lbfgs", "em", "svi")
    )
    assert len(steps) >= len(em.trace) - 1 > 5
    assert em.elbo == pytest.approx(lbfgs.elbo, abs=0.01)
    assert (np.diff(em.trace) >= -1e-9).all()
    assert svi.elbo > em.elbo  # it needs no Jensen bound
    assert procrustes(svi.positions(), em.positions())[2] < 0.02
    assert "Plan: EM" in em.summary()
    assert "Plan: Pyro's SVI" in svi.summary()
    with pytest.raises(lsm.InputError, match="EM needs the closed-form bound"):
        lsm.fit(network, method="em", geometry="dot")


def test_a_mixture_prior_finds_planted_centres():
    rng = np.random.default_rng(0)
    points = np.repeat([[0, 1.5], [1.3, -0.75], [-1.3, -0.75]], 30, 0) + rng.normal(0, 0.3, (90, 2))
    eta = 1.5 - np.square(points[:, None] - points).sum(-1)
    ties = np.triu(rng.logistic(size=eta.shape) < eta, 1)
    network = lsm.EgoNetwork.from_matrices(ties + ties.T)
    mixed, plain = (
        lsm.fit(network, prior=prior, activity=False) for prior in (lsm.Mixture(3), None)
    )
    centres = mixed.model.latents["mixture_centres"].mean.detach()
    assert_close(torch.pdist(centres), torch.full((3,), 2.6).double(), rtol=0.2, atol=0)
    assert mixed.elbo > plain.elbo + 20
    assert procrustes(points, mixed.positions())[2] < procrustes(points, plain.positions())[2]


def test_a_slope_is_recovered():
    network, truth = lsm.simulate(60, 2000, min_degree=0)
    points, rng = truth.positions.to_numpy(), np.random.default_rng(0)
    ties = np.triu(
        rng.logistic(size=(60, 60)) < -0.3 * np.square(points[:, None] - points).sum(-1), 1
    )
    network = lsm.EgoNetwork.from_matrices(ties + ties.T, network.X)
    row = lsm.fit(network, terms=[lsm.Slope()], activity=False).scales().loc["slope_in_ego"]
    assert row["lower"] < 0.3 < row["upper"] < 0.45


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"geometry": "round"}, "choose from squared"),
        ({"geometry": "dot", "pairs": "mesh"}, "pairs='tiles'"),
        ({"prior": "flat"}, "is no prior"),
        ({"prior": torch.distributions.Uniform(0, 1)}, "allow every position"),
        ({"prior": lsm.Mixture(2), "prior_scale": 2}, "leave out one"),
    ],
)
def test_bad_parts_are_named(options, message):
    with pytest.raises(lsm.InputError, match=message):
        lsm.LatentSpaceModel(NETWORK, **options)
