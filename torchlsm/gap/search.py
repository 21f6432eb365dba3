"""One restart: from single columns to a local optimum of the groups and the clusters."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchlsm.gap.formulas import Formulas
from torchlsm.gap.kmeans import kmeans
from torchlsm.gap.moves import improve_groups
from torchlsm.gap.problem import Problem
from torchlsm.gap.state import Clusters, Noise, State

_MOST_ROUNDS, _LEAST_ROUND_GAIN, _IDLE_ROUNDS = 40, 0.1, 2
_MOST_CHECKS, _SWEEPS_PER_CHECK, _CHECKS_PER_GAIN = 10, 5, 20
_LEAST_GAIN_PER_CELL = 4e-6
_NOISE_STEPS, _FIRST_ROUNDS = 5, 8


class Optimum(NamedTuple):
    state: State
    elbo: float


class Restart(NamedTuple):
    state: State
    trace: list[float]  # the ELBO at the start and after each round
    converged: bool


def search(problem: Problem, k: int, groups_first: bool, rng: np.random.Generator) -> Restart:
    best = _start(problem, k, groups_first, rng)
    trace, idle = [best.elbo], 1 if problem.is_long else _IDLE_ROUNDS
    for _ in range(_MOST_ROUNDS):
        best = _round(best.state, rng)
        trace.append(best.elbo)
        if len(trace) > idle and np.diff(trace)[-idle:].max() < _least_gain(problem):
            return Restart(best.state, trace, True)
    return Restart(best.state, trace, False)


def converge(state: State, to_beat: float = -np.inf) -> Optimum:
    """It gives up once its present pace would not take it past ``to_beat``."""
    elbo, least = -np.inf, _least_gain(state.problem) / _CHECKS_PER_GAIN
    for left in reversed(range(_MOST_CHECKS)):
        for _ in range(_SWEEPS_PER_CHECK):
            state = state.sweep()
        state = state.reselect()
        earlier, elbo = elbo, float(state.elbo())
        if elbo - earlier < least or elbo + left * (elbo - earlier) < to_beat:
            break
    return Optimum(state, elbo)


def _least_gain(problem: Problem) -> float:
    return max(_LEAST_ROUND_GAIN, _LEAST_GAIN_PER_CELL * problem.cells.numel())


def _start(problem: Problem, k: int, groups_first: bool, rng: np.random.Generator) -> Optimum:
    singles = [(column,) for column in range(problem.n_columns)]
    formulas = Formulas.of(problem, singles, [True] * len(singles))
    one_cluster = Clusters(problem, problem.cells.new_ones(1, len(problem.repeats)))
    state = State.fitted(problem, one_cluster, Noise.first(problem), formulas)
    if groups_first:  # groups can double in each round; later ones only gather stragglers
        state = improve_groups(state, rng, _FIRST_ROUNDS if problem.is_long else _MOST_ROUNDS)
    guide = state.sampled(rng) if problem.is_long else state
    found = _recluster(guide, guide.presence if groups_first else guide.problem.cells, k, rng)
    return _on_every_row(found, problem)


def _round(state: State, rng: np.random.Generator) -> Optimum:
    """On a long table, other clusterings must first win on a sample of its rows."""
    state, problem = improve_groups(state, rng), state.problem
    for _ in range(_NOISE_STEPS):
        state = state.update_noise().update_groups()
    best = converge(state)
    n_groups, k = state.selection.top.shape
    if k == 1:
        return best
    leader = own = converge(best.state.sampled(rng)) if problem.is_long else best
    half = rng.permutation(n_groups)[: (n_groups + 1) // 2].tolist()
    for groups in (list(range(n_groups)), half):
        rival = _recluster(leader.state, leader.state.presence[groups], k, rng, leader.elbo)
        leader = rival if rival.elbo > leader.elbo else leader
    if leader is own:
        return best
    leader = _on_every_row(leader, problem, best.elbo)
    return leader if leader.elbo > best.elbo else best


def _recluster(
    state: State, features: Tensor, k: int, rng: np.random.Generator, to_beat: float = -np.inf
) -> Optimum:
    problem = state.problem
    clusters = Clusters(problem, kmeans(features, problem.repeats, k, rng))
    return converge(State.fitted(problem, clusters, state.noise, state.formulas), to_beat)


def _on_every_row(found: Optimum, problem: Problem, to_beat: float = -np.inf) -> Optimum:
    if (state := found.state).problem is problem:
        return found
    clusters = Clusters(problem, state.cluster_probabilities(problem.cells))
    return converge(State.fitted(problem, clusters, state.noise, state.formulas), to_beat)
