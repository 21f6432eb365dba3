import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from tests import oracle
from tests.networks import KARATE, jitter, karate_model, random_matrices, random_network
from torchlsm.fast import shortcuts
from torchlsm.inference.em import position_hessian
from torchlsm.model import tensors
from torchlsm.model.geometries import HeavyTailed
from torchlsm.model.latents import draws as drawn
from torchlsm.model.quadrature import sobol_normal


def gradients(value, model):
    return torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)


def test_elbo_at_the_lvm4net_optimum():
    assert karate_model(KARATE["optimum"]).elbo().item() == pytest.approx(-400.76995, abs=1e-5)


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("preset", [None, "paper"])
@pytest.mark.parametrize("n_alters", [0, 9])
def test_elbo_and_gradient_equal_the_oracle(dim, preset, n_alters, device):
    options = {"prior_scale": 1.3, "alpha_prior": (0.5, 1.5), "beta_prior": (-1, 3)}
    model = lsm.LatentSpaceModel(random_network(m=n_alters), dim, preset=preset, **options)
    jitter(model.to(device))
    fast, slow = model.elbo(), oracle.elbo(model)
    assert_close(fast, slow, rtol=1e-12, atol=0)
    assert_close(gradients(fast, model), gradients(slow, model), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("directed", [False, True])
def test_many_tiles_equal_one(directed, monkeypatch):
    model = jitter(lsm.LatentSpaceModel(random_network(40, 70, directed), terms=[lsm.Activity()]))

    def everything():
        elbo = model.elbo()
        hessians = [position_hessian(model, name, model.moments()) for name in "zw"]
        return elbo, gradients(elbo, model), hessians

    whole = everything()
    monkeypatch.setitem(tensors.TILE_PAIRS, "cpu", 1)
    assert_close(everything(), whole, rtol=1e-10, atol=1e-10)


def test_backward_keeps_no_array_of_pairs():
    model = lsm.LatentSpaceModel(lsm.simulate(200, 2000)[0])
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        model.elbo()
    assert max(sizes) <= model.w.mean.numel()


def test_g_h_and_j_equal_autograd():
    model = jitter(lsm.LatentSpaceModel(random_network(4, 5), preset="paper"))
    z, covariance = model.z.mean.detach(), model.z.covariance.detach()

    def slow(z, covariance):
        return oracle.expected_log_likelihood(model, z, covariance)

    moments = model.belief()
    leaves = [moments[name].requires_grad_() for name in ("z", "z.covariance")]
    g_and_j = torch.autograd.grad(model.log_likelihood(moments), leaves)
    assert_close(g_and_j, torch.autograd.functional.jacobian(slow, (z, covariance)))

    full = torch.autograd.functional.hessian(lambda z: -slow(z, covariance), z)
    from_ties = torch.diag_embed(model.z.information)
    assert_close(position_hessian(model, "z", moments) + from_ties, torch.einsum("iaib->iab", full))


def test_the_bound_lies_below_the_true_elbo():
    y, (x,) = random_matrices(hidden=0)
    model = jitter(lsm.LatentSpaceModel(lsm.EgoNetwork.from_matrices(y, x)))
    (draws,) = drawn(model.belief(), 20_000, model.generator(0))

    def log_likelihood(ties, intercept, partners):
        logits = intercept[:, None, None] - torch.cdist(draws["z"], partners) ** 2
        return torch.distributions.Bernoulli(logits=logits).log_prob(
            torch.tensor(ties > 0).double()
        )

    exact = log_likelihood(y, draws["alpha"], draws["z"]).triu(1).sum((1, 2))
    exact += log_likelihood(x, draws["beta"], draws["w"]).sum((1, 2))
    bound = model.log_likelihood(model.moments())
    assert bound < exact.mean() - 4 * exact.std() / len(exact) ** 0.5
    assert bound > exact.mean() - 5


@pytest.mark.parametrize(
    "options",
    [{}, {"geometry": "heavy_tailed", "prior_scale": "learn"}, {"prior": lsm.Mixture(2)}],
)
def test_equal_alters_share_one_position_without_changing_the_bound(options):
    terms = [lsm.Activity(), lsm.Slope("all"), lsm.SharedAlters()]
    model = lsm.LatentSpaceModel(lsm.simulate(5, 200)[0], terms=terms, **options)
    merged = jitter(shortcuts.merged(model))
    assert len(merged.w.mean) < 32
    state = merged.state_dict()
    for key in ("w.mean", "alter_activity.mean", "alter_activity.raw_scale"):
        state[f"latents.{key}"] = state[f"latents.{key}"][merged.groups.group]
    model.load_state_dict(state)
    assert_close(merged.elbo(), model.elbo(), rtol=1e-12, atol=0)


def test_it_is_an_ordinary_module(device):
    network = random_network()
    model = jitter(lsm.LatentSpaceModel(network)).to(device)
    restored, single = lsm.LatentSpaceModel(network).to(device), copy.deepcopy(model).float()
    restored.load_state_dict(model.state_dict())
    before = model.elbo().item()
    assert restored.elbo().item() == before
    assert single.elbo().dtype == torch.float32
    assert single.elbo().item() == pytest.approx(before, rel=1e-5)

    optimiser = torch.optim.Adam(single.parameters(), 0.05)
    for _ in range(50):
        optimiser.zero_grad()
        (-single.elbo()).backward()
        optimiser.step()
    assert single.elbo().item() > before + 5
    assert model.elbo().item() == before


def test_any_parameters_give_a_positive_definite_covariance():
    model = jitter(lsm.LatentSpaceModel(random_network(), dim=4), size=1.5)
    assert torch.linalg.eigvalsh(model.z.covariance).min() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim must be a whole number"),
        ({"family": "gauss"}, "choose from bernoulli"),
        ({"preset": "book"}, "only one is 'paper'"),
        ({"prior_scale": -1}, "prior_scale must be positive"),
        ({"alpha_prior": (0, 0)}, "positive variance"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lsm.InputError, match=message):
        lsm.LatentSpaceModel(random_network(), **options)


def test_assign_refuses_an_indefinite_covariance_and_changes_nothing():
    model = lsm.LatentSpaceModel(random_network())
    before = model.elbo()
    with pytest.raises(lsm.InputError, match="positive definite"):
        model.z.assign_(np.zeros((6, 2)), [[1, 2], [2, 1]])
    assert model.elbo() == before


def test_reduced_matmul_precision_is_suspended_and_put_back(device):
    model = lsm.LatentSpaceModel(lsm.simulate(64, 2000)[0]).float().to(device)
    full = model.elbo()
    torch.set_float32_matmul_precision("medium")
    try:
        assert_close(model.elbo(), full, rtol=1e-6, atol=0)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("tail", [1e-3, 0.05, 0.5, 1, 3, 30, 1e4])
@pytest.mark.parametrize("spreads", [(0.01, 0.01), (0.05, 0.6), (3, 40), (0.2, 0.2, 1)])
def test_the_heavy_tails_closed_form_is_a_bound_and_a_close_one(tail, spreads):
    geometry, generator = HeavyTailed(), torch.Generator().manual_seed(0)
    covariance, log_tail = (
        torch.diag(torch.tensor(spreads).double()),
        torch.tensor(tail).double().log(),
    )
    noise = sobol_normal(2 ** (19 if tail > 100 else 16), len(spreads)) @ covariance.sqrt()
    gaps = torch.randn(8, len(spreads), generator=generator)
    gaps = torch.cat([torch.eye(len(spreads)), gaps / gaps.norm(dim=1, keepdim=True)]).double()
    radii = torch.tensor([0, 0.7, 1.2, 1.7] + [2.4, 5, 20] * (tail <= 1))[:, None, None]
    gaps = (radii * gaps * (1 + 2 * covariance.diagonal()).sqrt()).flatten(0, 1)
    squares = ((noise.square().sum(1) - 2 * noise @ gap + gap @ gap) for gap in gaps)
    exact = torch.stack([(1 + one / tail).log().mul(-tail).exp().mean() for one in squares]).log()
    whitening, shift = geometry.blurred(covariance, log_tail)
    slack = shift + geometry.profile((gaps @ whitening.T).square().sum(1), log_tail) - exact
    assert -1e-3 < slack.min() < 0.1
