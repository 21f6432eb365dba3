"""The Mind the Gap ELBO and its updates, against a worked example, Pyro and brute force."""

import itertools
from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from scipy.special import digamma

from experiments.mind_the_gap import recipe_a
from torchlsm.gap import moves, pyro_programs
from torchlsm.gap.factors import Dirichlet
from torchlsm.gap.formulas import Formulas
from torchlsm.gap.kmeans import kmeans
from torchlsm.gap.problem import Priors, Problem
from torchlsm.gap.search import converge
from torchlsm.gap.selection import Selection, fit_rates, fit_top_share
from torchlsm.gap.state import Clusters, Noise, State, fit_column_rates

ROWS = [[1, 1, 0], [1, 1, 0], [1, 1, 1], [0, 0, 1], [0, 0, 1], [0, 0, 0]]
LOPSIDED = Priors(1.7, 0.3, 0.6, (7, 2), (1.5, 6), (2, 3), (2, 1.2), (1.3, 2.5))


def problem_of(rows, repeats=None, priors=None, device="cpu"):
    cells = torch.tensor(np.asarray(rows), dtype=torch.float64, device=device).T
    repeats = [1] * len(rows) if repeats is None else repeats
    return Problem(cells, cells.new_tensor(repeats), priors or Priors())


def worked_example(rows=ROWS, repeats=None, labels=(0, 0, 0, 1, 1, 1), **options):
    problem = problem_of(rows, repeats, **options)
    clusters = Clusters(problem, problem.tensor(np.eye(2)[:, labels]))
    formulas = Formulas.of(problem, [(0, 1), (2,)], [False, True])
    presence = formulas.holds(problem)
    top, gap = presence.new_full((2, 2), 0.5), presence.new_full((2, 1), 0.5)
    rates = fit_rates(problem, clusters.tally(presence), top, gap)
    selection = Selection(rates, top, fit_top_share(problem, top), gap)
    column_rates = fit_column_rates(problem, formulas, presence)
    return State(
        problem, clusters, Noise(problem, 0.02), formulas, presence, column_rates, selection
    )


def random_state(seed, sets=((0, 3, 5), (1, 2), (4,), (6, 7)), is_and=(False, True, True, False)):
    """Soft factors on a small table with repeated rows, under priors without any symmetry."""
    rng = np.random.default_rng(seed)
    problem = problem_of(rng.random((9, 8)) < 0.4, rng.integers(1, 4, 9), LOPSIDED)

    def uniform(*shape, low=0.1, high=0.9):
        return problem.tensor(rng.uniform(low, high, shape))

    def beta(*shape):
        return Dirichlet(uniform(*shape, 2, low=1, high=6))

    return State(
        problem,
        Clusters(problem, problem.tensor(rng.dirichlet(np.ones(3), 9).T)),
        Noise(problem, 0.07),
        Formulas.of(problem, sets, is_and),
        uniform(4, 9),
        beta(8),
        Selection(beta(4, 3), uniform(4, 3), beta(4), uniform(4, 1)),
    )


def test_the_eleven_terms_of_the_worked_example(device):
    state = worked_example(device=device)
    expected = [0, -4.5571, -1.7424, -7.0414, -7.5769, -3.3333, 0, -1.3863, -1.3863, -1.3444]
    terms = [term.item() for term in state.terms().values()]
    assert terms == pytest.approx([*expected, -2.1661], abs=5e-5)
    assert state.elbo().item() == pytest.approx(-30.534360, abs=5e-7)
    assert state.sweep().elbo().item() == pytest.approx(-21.056963, abs=5e-7)
    assert converge(state).elbo < -12.659148  # the exact log evidence


def test_merging_equal_rows_changes_nothing():
    plain = worked_example()
    merged = worked_example([ROWS[n] for n in (0, 2, 3, 5)], [2, 1, 2, 1], (0, 0, 1, 1))
    for _ in range(3):
        torch.testing.assert_close(merged.terms(), plain.terms(), rtol=0, atol=1e-12)
        plain, merged = (state.update_noise().sweep().reselect() for state in (plain, merged))


@pytest.mark.parametrize("make", [worked_example, lambda: random_state(0).sweep()])
def test_the_elbo_is_the_monte_carlo_mean_under_pyro(make):
    state = make()
    objective = pyro.infer.Trace_ELBO(2000, max_plate_nesting=2, vectorize_particles=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        means = [
            -objective.loss(pyro_programs.model, pyro_programs.guide, state) for _ in range(20)
        ]
    error = np.std(means, ddof=1) / np.sqrt(len(means))
    assert error < 0.1
    assert abs(np.mean(means) - state.elbo().item()) < 4 * error


@pytest.mark.parametrize("seed", range(4))
def test_no_update_or_move_lowers_the_elbo(seed):
    state, rng = random_state(seed), np.random.default_rng(seed)
    steps = (
        State.update_clusters,
        State.update_groups,
        State.update_noise,
        State.reselect,
        State.ordered,
        lambda state: moves.improve_groups(state, rng),
    )
    for step in steps * 5:
        before, state = state.elbo(), step(state)
        assert state.elbo() >= before - 1e-8
        assert (state.formulas.members.sum(0) == 1).all()


def test_the_updates_stop_where_no_nudge_of_a_factor_helps():
    state = random_state(1)
    for _ in range(600):
        state = state.sweep().update_noise()
    tensors, rng = state.tensors(), np.random.default_rng(0)
    for name in tensors.keys() - {"members", "is_and"}:
        value = tensors[name]
        step = 1e-4 * torch.as_tensor(rng.normal(size=value.shape))
        for nudge in (step, -step):
            if name == "membership":
                nudged = (value.log() + nudge).softmax(0)
            elif name == "noise":
                nudged = (value + nudge).clamp(0.001, 0.2)
            elif name in ("presence", "top", "gap"):
                nudged = (value.logit() + nudge).sigmoid()
            else:
                nudged = value * nudge.exp()
            rival = State.from_tensors(state.problem, tensors | {name: nudged})
            assert rival.elbo() <= state.elbo() + 1e-11, name


def test_the_scores_of_groups_add_up_to_differences_of_the_elbo():
    one = random_state(2)
    other = Formulas.of(one.problem, [(0,), (1, 2, 3, 4, 5, 6, 7)], [True, False])
    other = State.fitted(one.problem, one.clusters, one.noise, other)
    gain = other.scores().sum() - one.scores().sum()
    assert gain.item() == pytest.approx((other.elbo() - one.elbo()).item(), abs=1e-10)


def test_candidates_score_the_same_in_a_batch_as_alone(monkeypatch):
    problem = problem_of(recipe_a(0, n=80).table[:, :10])
    rng = np.random.default_rng(0)
    clusters = Clusters(problem, kmeans(problem.cells, problem.repeats, 2, rng))
    singles = Formulas.of(problem, [(d,) for d in range(10)], [True] * 10)
    state = State.fitted(problem, clusters, Noise.first(problem), singles)
    together = moves.improve_groups(state, np.random.default_rng(1))
    monkeypatch.setattr(moves, "batch_sizes", lambda n, _: [1] * n)
    alone = moves.improve_groups(state, np.random.default_rng(1))
    assert len(together.formulas) < 10
    torch.testing.assert_close(together.tensors(), alone.tensors())


def test_cluster_probabilities_match_a_sum_over_every_pattern_of_presence():
    state = random_state(3)
    noise, sets, is_and = state.noise.rate, state.formulas.sets(), state.formulas.is_and.tolist()

    def mean_log(factor):
        values = factor.concentration.numpy()
        return digamma(values) - digamma(values.sum(-1, keepdims=True))

    rates, weights = mean_log(state.selection.rates), mean_log(state.clusters.weights)
    column_rates = dict(zip(itertools.chain(*sets), mean_log(state.column_rates), strict=True))
    expected = np.zeros((3, 9))
    for k, n, *pattern in itertools.product(range(3), range(9), *[(0, 1)] * 4):
        total = weights[k]
        for g, present in enumerate(pattern):
            total += rates[g, k, 1 - present]
            for d in sets[g]:
                on = int(state.problem.cells[d, n])
                if present and not is_and[g]:
                    total += column_rates[d][1 - on]
                else:
                    total += np.log(1 - noise if on == present else noise)
        expected[k, n] += np.exp(total)
    found = state.cluster_probabilities(state.problem.cells)
    np.testing.assert_allclose(found, expected / expected.sum(0), rtol=1e-10)


def test_a_gap_needs_an_occupied_cluster_on_each_side():
    state = worked_example()
    top, gap = state.presence.new_tensor([[0.9, 0.1], [0.1, 0.2]]), torch.ones(2, 1)
    state = replace(state, selection=replace(state.selection, top=top, gap=gap))
    assert state.distinguishing().tolist() == [True, False]
    one_occupied = Clusters(state.problem, state.problem.tensor([[0.9] * 6, [0.1] * 6]))
    assert not replace(state, clusters=one_occupied).distinguishing().any()


def test_kmeans_follows_the_weights_and_survives_too_few_points():
    rng, features = np.random.default_rng(0), torch.tensor([[0.0, 0.4, 0.6, 1.0]]).double()
    for weights, together in (([1, 1, 1, 1], None), ([1e-6, 50, 50, 1e-6], [0, 0, 1, 1])):
        found = kmeans(features, features.new_tensor(weights), 2, rng)
        assert (found.sum(0) == 1).all()
        assert together is None or together in found.int().tolist()
    assert kmeans(features * 0, features.new_ones(4), 3, rng).sum(1).max() == 4
