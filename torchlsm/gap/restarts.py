"""The best of several restarts, and the choice of the number of clusters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from torchlsm.gap.problem import Problem
from torchlsm.gap.search import Restart, search
from torchlsm.gap.state import State
from torchlsm.progress import Progress

_KINDS_OF_START = 2
_MOST_CLUSTERS_TRIED = 12
_MISSES_TO_STOP = 2


@dataclass(frozen=True, eq=False)
class History:
    """The ELBO of each number of clusters tried, and the restarts of the chosen number."""

    counts: list[int]
    elbos: list[float]
    traces: list[list[float]]
    converged: list[bool]
    labels: np.ndarray  # restarts × distinct rows

    @property
    def best(self) -> int:
        return int(np.argmax([trace[-1] for trace in self.traces]))


@torch.inference_mode()
def fit_restarts(
    problem: Problem, counts: Sequence[int] | None, restarts: int, seed: int, progress: Progress
) -> tuple[State, History]:
    """Without ``counts``, clusters are added until two more have not raised the ELBO.

    The numbers are compared on one start of each kind, and only the best gets the other restarts.
    """

    def run(k: int, numbers: range) -> list[Restart]:
        found = []
        with progress.stage(f"Segments, K = {k}", len(numbers)) as advance:
            for number in numbers:
                rng = np.random.default_rng([seed, k, number])
                found.append(search(problem, k, groups_first=number % 2 == 1, rng=rng))
                advance()
        return found

    elbos: dict[int, float] = {}
    for k in counts or range(1, min(_MOST_CLUSTERS_TRIED, len(problem.repeats)) + 1):
        found = run(k, range(min(restarts, _KINDS_OF_START)))
        elbos[k] = _best_elbo(found)
        best_k = max(elbos, key=elbos.__getitem__)
        if best_k == k:
            chosen = found
        elif counts is None and k - best_k >= _MISSES_TO_STOP:
            break
    chosen += run(best_k, range(len(chosen), restarts))
    elbos[best_k] = _best_elbo(chosen)
    states, traces, converged = map(list, zip(*chosen, strict=True))
    labels = torch.stack([one.cluster_probabilities(problem.cells).argmax(0) for one in states])
    history = History(list(elbos), list(elbos.values()), traces, converged, labels.cpu().numpy())
    return states[history.best], history


def _best_elbo(restarts: list[Restart]) -> float:
    return max(restart.trace[-1] for restart in restarts)
