"""The density over periods and layers against a slow loop, and every fast path against that."""

import itertools
import math

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import special, stats
from torch.testing import assert_close

import torchlsm as lsm
from tests.networks import jitter
from tests.test_contract import DISTANCE, TOWN
from torchlsm.analysis.chances import Chances
from torchlsm.fast.integral import AlterIntegral, can_integrate
from torchlsm.model import tensors
from torchlsm.model.latents import draws
from torchlsm.model.sampling import sample_networks
from torchlsm.model.tensors import as_batch, joined, means

N, M, T = 5, 6, 4
SHAPES = {
    "periods": {},
    "directed": {"directed": True},
    "layers": {"layer": "kind", "period": None},
    "both": {"layer": "kind", "directed": True, "undirected": ["meeting"]},
}
MIXED = {"call": "negative_binomial", "meeting": "bernoulli"}


def network_of(shape, hidden=True):
    """Ego 3 starts late and ego 4 stops early."""
    rng, options = np.random.default_rng(1), {"period": "period"} | SHAPES[shape]
    ends = rng.permuted(
        np.column_stack([rng.integers(N, size=70), rng.integers(N + M, size=70)]), axis=1
    )
    log = pd.DataFrame(ends, columns=["from", "to"])
    log = log.assign(period=rng.integers(T, size=70), kind=rng.choice(["call", "meeting"], 70))
    outside = ((ends == 3).any(1) & (log["period"] == 0)) | (
        (ends == 4).any(1) & (log["period"] > 1)
    )
    network = lsm.read_edges(log[~outside], range(N), **options)
    where = network.periods or network.layers
    return network.hide([("0", "1", where[1]), ("0", "2", where[0]), ("1", "2", where[1])] * hidden)


def model_of(shape, family="bernoulli", hidden=True, more=(), **options):
    network = network_of(shape, hidden)
    terms = [lsm.Activity(), lsm.Slope(), *more, *[lsm.Persistence()] * bool(network.periods)]
    return jitter(lsm.LatentSpaceModel(network, family=family, terms=terms, **options))


def path(coefficients):
    """The manual's formula."""
    k, t = np.arange(1, T), np.arange(T)[:, None]
    basis = np.sqrt(2 / T) * np.cos(np.pi * k * (t + 0.5) / T) / (2 * np.sin(np.pi * k / (2 * T)))
    return np.tensordot(basis, coefficients, 1)


def etas(model, values):
    """For each slice and block: a function of (ego, partner's position and activity), afresh."""
    network, state = model.network, {name: one.detach().numpy() for name, one in values.items()}
    reported = dict(
        zip(model.coefficients.labels, model.coefficients.of(values).tolist(), strict=True)
    )
    sizes = (
        np.bincount([one.layer for one in network.slices], [one.n_ties for one in network.slices])
        + 1
    )
    weights = np.exp(state.get("log_layer_weights", np.zeros(1)))
    slopes = weights / np.average(weights, weights=sizes)
    for one in network.slices:
        tag, t = f"@{one.layer}" * bool(network.layers), one.period
        walk = {k: path(x)[t] for k, x in state.items() if k.endswith("drift")}
        z = state["z"] + walk.get("drift", 0)
        for name, ties in one.blocks.items():
            is_ego, prefix = name == "ego", "alter_" * (name != "ego")
            seen = network.windows.observed if is_ego else network.windows.tapped
            seen = seen if network.periods else np.ones((1, N), bool)
            intercept = {"ego": "alpha", "incoming": "beta_in"}.get(name, "beta") + tag
            level = state[intercept] + walk.get(f"{intercept}_drift", 0)
            own = walk.get(f"activity_in_{'ego' if is_ego else 'alter'}_drift", 0)
            is_new = (seen.argmax(0) == t) * (0.5 if is_ego and not t else 1)
            own = own + is_new * reported.get(f"{prefix}first_period", 0)
            sides = (
                ("sender_activity", "receiver_activity")
                if is_ego and one.directed
                else [f"activity_in_{name}"] * 2
            )
            rows, columns = (own + state[side + tag] for side in sides)
            slope = slopes[one.layer] * np.exp(state.get(f"log_slope_in_{name}", 0))

            def eta(i, point, activity, a=level + rows, z=z, slope=slope):
                return a[i] + activity - slope * np.square(z[i] - point).sum(-1)

            partners = (z, columns) if is_ego else (state["w"], state["alter_activity"])
            memory = [reported.get(prefix + key, 0) for key in ("recurrence", "persistence")]
            yield one, name, ties, seen[t], eta, partners, memory, state.get(f"log_shape{tag}")


def log_pmf(family, y, eta, log_shape):
    if family.name == "bernoulli":
        return special.log_expit(eta if y else -eta)
    if family.name == "poisson":
        return stats.poisson.logpmf(y, np.exp(eta))
    return stats.nbinom.logpmf(y, np.exp(log_shape), special.expit(log_shape - eta))


def slow_log_likelihood(model, values):
    total, history = 0, {}
    for one, name, ties, seen, eta, (points, activity), memory, shape in etas(model, values):
        counts, hidden = ties.counts.toarray(), ties.hidden.toarray()
        for i, j in np.ndindex(counts.shape):
            if name == "ego" and (i == j or not seen[j] or (i > j and not one.directed)):
                continue
            if seen[i] and not hidden[i, j]:
                past = history.setdefault((one.layer, name, i, j), [])
                added = memory[past[-1]] if any(past) else 0
                own = eta(i, points[j], activity[j]) + added
                total += log_pmf(model.families[one.layer], counts[i, j], own, shape)
                past.append(int(counts[i, j] > 0))
    return total


def slow_log_seen(model, values, min_degree):
    axis, levels = np.arange(-6, 6.01, 0.2), np.arange(-5, 5.01, 0.5)
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 2)
    weight = stats.norm.pdf(points).prod(-1) * stats.norm.pdf(levels) * 0.2**2 * 0.5
    activity, untied = (
        levels * values["alter_activity_log_scale"].exp().item(),
        np.zeros((N, *weight.shape)),
    )
    for one, name, _, seen, eta, *_, shape in etas(model, values):
        for i in np.flatnonzero(seen) if name != "ego" else ():
            untied[i] += log_pmf(model.families[one.layer], 0, eta(i, points, activity), shape)
    too_few = np.exp(untied.sum(0)) * (1 + (min_degree == 2) * np.expm1(-untied).sum(0))
    return math.log((weight * (1 - too_few)).sum())


CASES = [
    *itertools.product(SHAPES, ["bernoulli"]),
    ("periods", "poisson"),
    ("directed", "negative_binomial"),
    ("layers", MIXED),
    ("both", MIXED),
]


@pytest.mark.parametrize(("shape", "family"), CASES)
def test_the_likelihood_and_selection_are_those_of_a_slow_loop(shape, family):
    for min_degree in (1, 2):
        model = model_of(shape, family, min_degree=min_degree)
        values = means(model.belief())
        assert model.log_likelihood(values).item() == pytest.approx(
            slow_log_likelihood(model, values)
        )
        model.selection().nodes = model.selection().quadrature(values, reach=1.4)
        each = -model.log_selection(values).item() / len(model.network.alters)
        assert each == pytest.approx(slow_log_seen(model, values, min_degree), abs=5e-4)


@pytest.mark.parametrize("name", ["drift", "activity_in_ego_drift", "beta_drift"])
def test_the_prior_is_a_random_walk_that_averages_zero(name):
    values = means((model := model_of("periods")).belief())
    walk, step = path(values[name].numpy()), values[f"{name}_log_step"].exp().item()
    slow = stats.norm.logpdf(np.diff(walk, axis=0), scale=step).sum()
    if name == "drift":  # with each ego's own step integrated out
        steps = np.diff(walk, axis=0).swapaxes(0, 1).reshape(N, -1)
        slow = (
            stats.multivariate_t(shape=step**2 * np.eye(steps.shape[1]), df=4).logpdf(steps).sum()
        )
    assert model.latents[name].log_prior(values).item() == pytest.approx(slow)
    np.testing.assert_allclose(walk.mean(0), 0, atol=1e-12)


@pytest.mark.parametrize("geometry", ["squared", "heavy_tailed", "distance", "dot"])
@pytest.mark.parametrize(("shape", "family"), [CASES[0], CASES[4], CASES[-1]])
def test_stacks_and_pyro_agree_with_the_plain_path(shape, family, geometry, monkeypatch):
    monkeypatch.setitem(tensors.TILE_PAIRS, "cpu", 300)
    found, more = [], [lsm.Homophily("town", TOWN), lsm.SharedAlters(), lsm.AlterCount()]
    more.append(lsm.PairCovariate("distance", DISTANCE))
    for pairs in ("plain", "tiles"):
        model = model_of(shape, family, more=more, geometry=geometry, pairs=pairs, min_degree=1)
        states = {name: torch.stack([x, 0.9 * x]) for name, x in means(model.moments()).items()}
        total = model.elbo() + model.log_joint(states) @ torch.tensor([1.0, 2.0]).double()
        found.append([total, *torch.autograd.grad(total, list(model.parameters()))])
    assert len(model.summed) < len(model.blocks)
    assert_close(*found, rtol=1e-7, atol=1e-7)
    values = means(model.belief())
    trace = pyro.poutine.trace(pyro.condition(model.pyro_model, values)).get_trace()
    assert_close(trace.log_prob_sum(), model.log_joint(values))


@pytest.mark.parametrize(("pairs", "error"), [("mesh", 1e-2), ("sampled", 1e-9)])
def test_the_mesh_and_sampled_pairs_skip_absent_egos_too(pairs, error):
    plain, fast = (
        model_of("periods", more=[lsm.SharedAlters()], pairs=way) for way in ("plain", pairs)
    )
    assert fast.elbo().item() == pytest.approx(plain.elbo().item(), abs=error)


def test_the_bound_is_the_expected_likelihood_for_counts():
    network = network_of("both")
    model = lsm.LatentSpaceModel(
        network, family="poisson", terms=[lsm.Activity(), lsm.Persistence("alter")]
    )
    belief = jitter(model, size=0.1).belief()
    drawn = torch.cat(
        [model.log_likelihood(one) for one in draws(belief, 4000, model.generator(0))]
    )
    assert abs(model.log_likelihood(belief) - drawn.mean()) < 4 * drawn.std() / len(drawn) ** 0.5


@pytest.mark.parametrize("shape", ["periods", "both"])
def test_em_ascends(shape):
    model = model_of(shape)
    trace = [model.elbo().item(), *(model.em_step().item() for _ in range(4))]
    assert (np.diff(trace) > 0).all()


def test_alters_are_integrated_out_over_all_periods():
    network = network_of("directed")
    model = jitter(lsm.LatentSpaceModel(network, terms=[lsm.Activity()], min_degree=1))
    assert can_integrate(model)
    assert not can_integrate(model_of("directed"))
    values, integral = means(model.belief()), AlterIntegral(model)
    axis, levels = np.arange(-5, 5.01, 0.1), np.arange(-5, 5.01, 0.5)
    points = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 1, 2)
    logs = np.log(stats.norm.pdf(points).prod(-1) * stats.norm.pdf(levels) * 0.1**2 * 0.5)
    logs, activity = (
        np.stack([logs] * len(network.alters)),
        levels * values["alter_activity_log_scale"].exp().item(),
    )
    for _, name, ties, seen, eta, *_ in etas(model, values):
        for i in np.flatnonzero(seen) if name != "ego" else ():
            signs = np.where(ties.counts.toarray()[i] > 0, 1, -1)[:, None, None]
            logs += special.log_expit(signs * eta(i, points, activity))
    slow = special.logsumexp(logs, (1, 2)).sum() - len(logs) * slow_log_seen(model, values, 1)
    fast = integral.log_likelihood(integral.quadrature(values, density=2), values)
    assert fast.item() == pytest.approx(slow, abs=0.01)


def test_a_stray_ego_gains_nothing_from_the_grid():
    values = means((model := model_of("periods", min_degree=1)).belief())
    model.selection().nodes = model.selection().quadrature(values, reach=0.8, density=0.75)
    for distance in (4.5, 30):
        values["z"][0, 0] = distance
        each = -model.log_selection(values).item() / len(model.network.alters)
        assert each == pytest.approx(slow_log_seen(model, values, 1), abs=5e-3)


def test_drawn_networks_persist_and_obey_the_rule_like_those_kept_by_rejection():
    free, ruled = (model_of("periods", hidden=False, min_degree=rule) for rule in (0, 2))
    values = means(free.belief())
    values |= {"covariate_2": torch.tensor([1.5, -1.0]).double(), "beta": values["beta"] - 1}

    def ties_of(model, n):
        networks = sample_networks(model, [joined([as_batch(values)] * n)], model.generator(0))
        ties = [[one.blocks["alter"].counts.toarray() for one in net.slices] for net in networks]
        return np.array(ties).transpose(3, 0, 1, 2)  # alters, draws, periods, egos

    def summaries(ties):
        return np.stack([ties.sum((1, 2)), (ties[:, 1:] * ties[:, :-1]).sum((1, 2))], 1)

    unruled, direct = ties_of(free, 600), ties_of(ruled, 200)
    assert not unruled[:, :, ~free.network.windows.tapped].any()
    assert (direct.any(2).sum(-1) >= 2).all()
    for everyone, own in zip(unruled, direct, strict=True):
        kept = summaries(everyone[everyone.any(1).sum(-1) >= 2])
        if len(kept) > 30:
            assert stats.ttest_ind(kept, summaries(own), equal_var=False).pvalue.min() > 1e-3
    _, _, _, _, eta, (points, activity), memory, _ = [*etas(free, values)][3]
    was_tied = unruled[:, :, 0, 0] > 0
    expected = special.expit(eta(0, points, activity) + memory[1]) @ was_tied.sum(1)
    assert stats.poisson.cdf(unruled[:, :, 1, 0][was_tied].sum(), expected) == pytest.approx(
        0.5, abs=0.499
    )


def test_a_hidden_pair_is_judged_by_the_whole_likelihood():
    rows = [f"0 1 {t}" for t in (2, 3)] + [f"{i} 2 {t}" for i in (0, 1) for t in range(T)]
    log = pd.DataFrame([row.split() for row in rows], columns=["from", "to", "period"])

    def model_with(table, hidden=()):
        network = lsm.read_edges(table, period="period").hide(hidden)
        return jitter(lsm.LatentSpaceModel(network, terms=[lsm.Persistence()]))

    for period in "01":
        model = model_with(log, [pair := ("0", "1", period)])
        values = means(model.belief()) | {"covariate_0": torch.tensor([1.0, 0.4]).double()}
        tied, untied = (
            model_with(pd.concat([log, pd.DataFrame([pair], columns=log.columns)])),
            model_with(log),
        )
        odds = tied.log_likelihood(values) - untied.log_likelihood(values)
        chance = Chances(model, model.network.rows([pair]))(as_batch(values))
        assert_close(chance[0, 0], odds.sigmoid())
