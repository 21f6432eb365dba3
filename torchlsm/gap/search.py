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
_MOST_CHECKS, _SWEEPS_PER_CHECK, _LEAST_CHECK_GAIN = 10, 5, 0.005
_NOISE_STEPS = 5


class Optimum(NamedTuple):
    state: State
    elbo: float


class Restart(NamedTuple):
    state: State
    trace: list[float]  # the ELBO at the start and after each round
    converged: bool


def search(problem: Problem, k: int, groups_first: bool, rng: np.random.Generator) -> Restart:
    best = _start(problem, k, groups_first, rng)
    trace = [best.elbo]
    for _ in range(_MOST_ROUNDS):
        best = _round(best.state, rng)
        trace.append(best.elbo)
        if len(trace) > _IDLE_ROUNDS and np.diff(trace)[-_IDLE_ROUNDS:].max() < _LEAST_ROUND_GAIN:
            return Restart(best.state, trace, True)
    return Restart(best.state, trace, False)


def converge(state: State) -> Optimum:
    elbo = -np.inf
    for _ in range(_MOST_CHECKS):
        for _ in range(_SWEEPS_PER_CHECK):
            state = state.sweep()
        state = state.reselect()
        earlier, elbo = elbo, float(state.elbo())
        if elbo - earlier < _LEAST_CHECK_GAIN:
            break
    return Optimum(state, elbo)


def _start(problem: Problem, k: int, groups_first: bool, rng: np.random.Generator) -> Optimum:
    singles = [(column,) for column in range(problem.n_columns)]
    formulas = Formulas.of(problem, singles, [True] * len(singles))
    one_cluster = Clusters(problem, problem.cells.new_ones(1, len(problem.repeats)))
    state = State.fitted(problem, one_cluster, Noise.first(problem), formulas)
    if not groups_first:
        return _recluster(state, problem.cells, k, rng)
    for _ in range(_MOST_ROUNDS):
        earlier, state = state, improve_groups(state, rng)
        if state is earlier:
            break
    return _recluster(state, state.presence, k, rng)


def _round(state: State, rng: np.random.Generator) -> Optimum:
    state = improve_groups(state, rng)
    for _ in range(_NOISE_STEPS):
        state = state.update_noise().update_groups()
    best = converge(state)
    n_groups, k = state.selection.top.shape
    half = rng.permutation(n_groups)[: (n_groups + 1) // 2].tolist()
    for groups in (list(range(n_groups)), half) if k > 1 else ():
        rival = _recluster(best.state, best.state.presence[groups], k, rng)
        best = rival if rival.elbo > best.elbo else best
    return best


def _recluster(state: State, features: Tensor, k: int, rng: np.random.Generator) -> Optimum:
    problem = state.problem
    clusters = Clusters(problem, kmeans(features, problem.repeats, k, rng))
    return converge(State.fitted(problem, clusters, state.noise, state.formulas))
