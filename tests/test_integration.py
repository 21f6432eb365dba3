"""Selection and the integral over alters, against brute force on other nodes."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from tests.networks import jitter, random_network
from torchlsm.fast import integral as integration
from torchlsm.fast.exposure import shifted_softplus_sums
from torchlsm.fast.integral import AlterIntegral
from torchlsm.inference.density import Density
from torchlsm.model import selection
from torchlsm.model.tensors import means as means_of


def one_state(model):
    values = means_of(model.belief())
    values = {name: values[name] for name in values if name not in model.per_alter}
    return values | {"alter_activity_log_scale": torch.tensor(-0.2, dtype=torch.float64)}


def brute_force(model, values):
    """For each alter: log ∫ p(ties), log P(seen), and the posterior mean of (w, b)."""
    network, family = model.network, model.family
    sizes = (70, 16) if family.binary else (200, 100)  # counts make narrower posteriors
    rules = [map(torch.tensor, np.polynomial.hermite_e.hermegauss(size)) for size in sizes]
    (axis, weights), (levels, level_weights) = rules
    nodes = torch.cartesian_prod(axis, axis, levels * values["alter_activity_log_scale"].exp())
    mass = torch.cartesian_prod(weights, weights, level_weights).prod(1)
    nodes, mass = nodes[mass > 1e-12], mass[mass > 1e-12] / mass.sum()
    ratio = model.prior.log_density(nodes[:, :2], values) + nodes[:, :2].square().sum(1) / 2
    mass = mass * ratio.exp() * 2 * np.pi  # the rule is for a standard normal prior
    shared = nodes[:, 2:] - ((nodes[:, None, :2] - values["z"]) ** 2).sum(-1)
    rule, results = model.options.min_degree, []

    def at_least(untied, needed):
        egos = torch.arange(untied.shape[1])
        return 1 - sum(
            (
                torch.where(torch.isin(egos, torch.tensor(tied)), 1 - untied, untied).prod(1)
                for size in range(needed)
                for tied in itertools.combinations(range(len(egos)), size)
            ),
            0 * untied[:, 0],
        )

    for k in range(len(network.alters)):
        log_likelihood, untied, still_untied = 0, 1, 1
        is_contact = torch.tensor(network.contacts[:, [k]].toarray()[:, 0] > 0)
        for block in model.alter_blocks:
            ties = network.blocks[block.pairs.name]
            y, hidden, held = (torch.tensor(m[:, [k]].toarray()[:, 0]) for m in ties.matrices)
            eta = shared + values[block.pairs.intercept] + values[f"activity_in_{block.pairs.name}"]
            if "covariate_0" in values:
                eta = eta + values["covariate_0"] @ block.terms[-1].columns[:, k]
            if family.binary:
                y, cost = y.sign(), torch.log1p(eta.exp())
            else:
                cost = eta.exp()
            log_likelihood = log_likelihood + ((y * eta - cost) * ~hidden).sum(1)
            untied = untied * (-cost * (held | ~hidden)).exp()
            still_untied = still_untied * (-cost * (held & ~is_contact)).exp()
        joint = mass * log_likelihood.exp() * at_least(still_untied, rule - int(is_contact.sum()))
        seen = mass @ at_least(untied, rule)
        results.append((joint.sum().log(), seen.log(), joint @ nodes / joint.sum()))
    return map(torch.stack, zip(*results, strict=True))


def checked_integral(model):
    """Asserts its value and gradient, and returns the parts for further checks."""
    values, integral = one_state(model), AlterIntegral(model)
    leaves = [value.requires_grad_() for value in values.values()]
    nodes = integral.quadrature(values, reach=1.3, density=1.5)
    log_integrals, seen, means = brute_force(model, values)
    fast, slow = integral.log_likelihood(nodes, values), (log_integrals - seen).sum()
    assert_close(fast, slow, rtol=0, atol=0.01)
    gradients = (torch.autograd.grad(one, leaves, materialize_grads=True) for one in (fast, slow))
    assert_close(*gradients, rtol=0, atol=0.03)
    return values, integral, nodes, seen, means


@pytest.mark.parametrize(
    ("family", "directed", "min_degree", "hidden"),
    [
        ("bernoulli", False, 0, 0),
        ("bernoulli", False, 1, 0.1),
        ("bernoulli", False, 2, 0),
        ("bernoulli", False, 3, 0),
        ("bernoulli", True, 2, 0.03),
        ("poisson", False, 2, 0),
    ],
)
@pytest.mark.parametrize("low_degree", [32, 2])
def test_the_integral_equals_brute_force(
    family, directed, min_degree, hidden, low_degree, monkeypatch
):
    monkeypatch.setattr(integration, "_LOW_DEGREE", low_degree)
    network = random_network(5, 9, directed, hidden, seed=3).filter_alters(min_degree)
    model = jitter(
        lsm.LatentSpaceModel(network, family=family, terms=[lsm.Activity()], min_degree=min_degree)
    )
    values, integral, nodes, seen, means = checked_integral(model)
    if min_degree:  # the plain path, which the density and Pyro take
        model.selection().nodes = nodes
        assert_close(model.log_selection(values), -seen.sum(), rtol=0, atol=0.01)
    assert_close(integral.positions(nodes, values)[0], means[:, :2], rtol=0, atol=0.005)
    assert_close(integral.activities(nodes, values), means[:, 2], rtol=0, atol=0.01)


def with_one_pair_held_out(network):
    """For each alter: a tie, or for every third any pair."""
    egos = network.contacts.argmax(axis=0)
    egos[::3] = 1
    return network.hide(zip(network.labels[egos], network.alters, strict=True))


def sizes(network):
    values = np.random.default_rng(0).normal(size=len(network.alters))
    return lsm.NodeCovariate("size", pd.Series(values, network.alters))


@pytest.mark.parametrize("covariate", [False, True])
@pytest.mark.parametrize(("directed", "min_degree"), [(False, 1), (False, 2), (True, 2)])
def test_held_out_pairs_and_covariates_are_integrated_too(directed, min_degree, covariate):
    network = random_network(5, 16, directed, 0, seed=3).filter_alters(min_degree)
    network = with_one_pair_held_out(network)
    terms = [lsm.Activity(), *[sizes(network)] * covariate]
    model = jitter(lsm.LatentSpaceModel(network, terms=terms, min_degree=min_degree))
    assert model.selection().held_out.has_short
    assert model.selection().is_exact != covariate
    values, integral, nodes, _, means = checked_integral(model)
    assert_close(integral.positions(nodes, values)[0], means[:, :2], rtol=0, atol=0.005)
    assert_close(integral.activities(nodes, values), means[:, 2], rtol=0, atol=0.03)


@pytest.mark.parametrize("min_degree", [1, 2, 3])
def test_a_short_alter_needs_enough_of_its_held_out_pairs(min_degree):
    network = random_network(6, 30, True, 0).filter_alters(min_degree)
    pairs = [(ego, alter) for ego in network.egos[:4] for alter in network.alters[::2]]
    hidden = network.hide(pairs + [pair[::-1] for pair in pairs[3:]])
    whole, model = (
        jitter(lsm.LatentSpaceModel(one, min_degree=min_degree)) for one in (network, hidden)
    )
    state, expected = means_of(model.belief()), 0
    squared = torch.cdist(state["z"], state["w"]).square()
    untied = 1
    for name, intercept in (("outgoing", "beta"), ("incoming", "beta_in")):
        held = torch.tensor(hidden.blocks[name].hidden.toarray())
        untied = untied * (1 - held * torch.sigmoid(state[intercept] - squared))
    tied = torch.where(torch.tensor(hidden.contacts.toarray() > 0), 1, 1 - untied)
    outcomes = torch.cartesian_prod(*[torch.tensor([False, True])] * 6)
    for chances in tied.T:
        expected += (
            torch.where(outcomes, chances, 1 - chances)
            .prod(1)[outcomes.sum(1) >= min_degree]
            .sum()
            .log()
        )
    whole.selection().nodes = model.selection().nodes
    assert expected < -0.05
    assert_close(model.log_selection(state) - whole.log_selection(state), expected)


def test_the_lattice_is_close_to_the_slots_own_integrals(monkeypatch):
    network = with_one_pair_held_out(lsm.simulate(12, 300)[0])
    terms = [lsm.Activity(), sizes(network)]
    model = jitter(lsm.LatentSpaceModel(network, terms=terms, min_degree=1))
    values, integral = one_state(model), AlterIntegral(model)
    monkeypatch.setattr(integral, "cost", lambda nodes, rough: -rough)
    leaves, nodes = (
        [value.requires_grad_() for value in values.values()],
        integral.quadrature(values),
    )
    rough, exact = (integral.log_likelihood(nodes, values, one) for one in (True, False))
    assert 0 < abs(rough - exact) < 0.002 * len(network.alters)
    gradients = (torch.autograd.grad(one, leaves, materialize_grads=True) for one in (rough, exact))
    assert_close(*gradients, rtol=0.02, atol=0.5)


@pytest.mark.parametrize("options", [{"prior": lsm.Mixture(2)}, {"prior_scale": "learn"}])
def test_the_integral_follows_a_prior_that_is_learned(options):
    network = random_network(5, 9, hidden=0, seed=3).filter_alters(1)
    model = jitter(lsm.LatentSpaceModel(network, terms=[lsm.Activity()], min_degree=1, **options))
    checked_integral(model)


@pytest.mark.parametrize("hide", [lambda network: network, with_one_pair_held_out])
def test_alters_are_drawn_from_their_posterior(hide):
    network = hide(random_network(5, 4, hidden=0).filter_alters(1))
    copies = network.select_alters(np.repeat(np.arange(len(network.alters)), 5000))
    model = jitter(lsm.LatentSpaceModel(copies, terms=[lsm.Activity()], min_degree=1))
    values, integral = one_state(model), AlterIntegral(model)
    nodes = integral.quadrature(values)
    drawn = integral.draw(nodes, values, model.generator(0))
    means, covariances = (part[::5000] for part in integral.positions(nodes, values))
    assert_close(drawn["w"].view(-1, 5000, 2).mean(1), means, rtol=0, atol=0.03)
    assert_close(
        drawn["w"].view(-1, 5000, 2).var(1), covariances.diagonal(0, 1, 2), rtol=0.1, atol=0
    )
    expected = integral.activities(nodes, values)[::5000]
    assert_close(drawn["alter_activity"].view(-1, 5000).mean(1), expected, rtol=0, atol=0.04)


@pytest.mark.parametrize(("hidden", "tolerance"), [(0, 1e-3), (0.1, 0.02)])
def test_many_kinds_of_alter_are_interpolated(hidden, tolerance):
    network = random_network(8, 24, hidden=hidden).filter_alters(1)
    size = pd.Series(np.random.default_rng(0).normal(size=len(network.alters)), network.alters)
    terms = [lsm.Activity(), lsm.NodeCovariate("size", size)]
    model = jitter(lsm.LatentSpaceModel(network, terms=terms, min_degree=1))
    values, kinds = (
        one_state(model) | {"covariate_0": torch.tensor([0.8]).double()},
        model.selection(),
    )
    assert len(kinds) > selection.MAX_EXACT_KINDS
    _, seen, _ = brute_force(model, values)
    kinds.nodes = kinds.quadrature(values)
    fast = -model.log_selection(values)
    assert abs(fast - seen.sum()) / len(seen) < tolerance


@pytest.mark.parametrize("n", [1, 4, 7])
def test_the_quartic_shortcut_equals_softplus(n):
    generator = torch.Generator().manual_seed(0)
    eta, shifts = (
        (3 * torch.randn(shape, generator=generator)).double().requires_grad_()
        for shape in ((2, n, 5), (2, 3))
    )
    plain = torch.log1p((eta[:, :, None] + shifts[:, None, :, None]).exp()).sum(1)
    assert_close(shifted_softplus_sums(eta, shifts), plain)
    assert torch.autograd.gradcheck(shifted_softplus_sums, (eta, shifts))


def test_a_far_flung_map_cannot_make_the_grid_huge():
    model = lsm.LatentSpaceModel(random_network(hidden=0))
    values = means_of(model.belief())
    assert len(model.selection().quadrature(values | {"z": 1e5 * values["z"]}).positions) < 15_000


def test_a_map_cannot_escape_selection_by_leaving_the_grid():
    model = lsm.LatentSpaceModel(random_network(hidden=0), prior_scale="learn", min_degree=1)
    values = means_of(model.belief())
    far = values | {"z": values["z"] + 9, "log_prior_scale": torch.tensor(2.0).double()}
    stretched = model.log_selection(far)
    model.selection().nodes = model.selection().quadrature(far)
    assert_close(stretched, model.log_selection(far), rtol=0.02, atol=0)


def test_the_nodes_reach_the_activity_of_a_service_number():
    egos = 4 * torch.polar(torch.ones(12), torch.arange(12) * np.pi / 6)
    people = np.repeat(np.eye(12), 3, axis=1)

    def error_and_tail(contacts):
        network = lsm.EgoNetwork.from_matrices(np.zeros((12, 12)), contacts)
        model = lsm.LatentSpaceModel(network, terms=[lsm.Activity()], prior_scale=2, min_degree=1)
        density = Density(model, integrated=True)
        state = {"z": torch.view_as_real(egos)[None], "alter_activity_log_scale": torch.ones(1) / 2}
        point = density.coordinates(state | {"beta": torch.full((1,), -1.0)})
        nodes = density.quadrature(point)
        widest = density.integral.quadrature(density.values(point), reach=2.5)
        error = density.value(nodes, point) - density.value(widest, point)
        return abs(error.item()), nodes.activities.max()

    error, usual_tail = error_and_tail(people)
    with_service, tail = error_and_tail(np.c_[people, np.ones(12)])
    assert max(error, with_service) < 0.1
    assert tail > usual_tail + 2


def test_far_nodes_cost_the_fast_sum_no_accuracy():
    eta, shifts = torch.linspace(-150, 3, 600).view(100, 6).T, torch.linspace(-9, 9, 7)
    exact = torch.nn.functional.softplus(eta.double()[:, None] + shifts[:, None]).sum(0)
    assert_close(shifted_softplus_sums(eta, shifts).double(), exact, rtol=1e-5, atol=1e-9)
