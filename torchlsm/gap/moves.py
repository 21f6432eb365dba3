"""Changes to the grouping of the columns, scored together and accepted greedily."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlsm.gap.formulas import Columns, Formulas
from torchlsm.gap.state import REFIT_STEPS, State
from torchlsm.limits import batch_sizes

_LEAST_GAIN = 0.001
_MERGE_PARTNERS = 3
_NEW_HOMES = 2
_SCREENING_STEPS = 3


class Move(NamedTuple):
    removed: tuple[int, ...]  # groups
    added: tuple[Columns, ...]


def improve_groups(state: State, rng: np.random.Generator, rounds: int = 1) -> State:
    """In each round, accept the best moves that touch different groups.

    On a long table, a sample of the rows says which moves are worth scoring on them all.
    """
    problem, scorer = state.problem, _Scorer(state, REFIT_STEPS)
    screen = _Scorer(state.sampled(rng), _SCREENING_STEPS) if problem.is_long else None
    for _ in range(rounds):
        moves, sets = list(_propose(state, rng)), state.formulas.sets()
        if screen:
            hopes = screen.gains(moves, screen.scores(sets))
            moves = [moves[k] for k in np.argsort(hopes)[::-1][: 1 + problem.n_columns // 2]]
        gains = scorer.gains(moves, state.scores().tolist())
        removed: set[int] = set()
        added: list[Columns] = []
        for index in np.argsort(gains, kind="stable")[::-1]:
            if gains[index] > _LEAST_GAIN and removed.isdisjoint(moves[index].removed):
                removed.update(moves[index].removed)
                added += moves[index].added
        if not added:
            break
        kept = state.group_tensors([group for group in range(len(sets)) if group not in removed])
        fresh = scorer.fitted(added, [scorer.best[one][1] for one in added]).group_tensors()
        joined = {name: torch.cat([kept[name], fresh[name]]) for name in kept}
        state = State.from_tensors(problem, state.tensors() | joined)
    return state


class _Scorer:
    """Of sets of columns, at one state's clusters and noise."""

    def __init__(self, state: State, steps: int) -> None:
        self.state, self.steps = state, steps
        self.best: dict[Columns, tuple[float, bool]] = {}  # a score, and whether AND gives it

    def gains(self, moves: list[Move], current: list[float]) -> list[float]:
        self.scores({one for move in moves for one in move.added})
        return [
            sum(self.scores(move.added)) - sum(current[group] for group in move.removed)
            for move in moves
        ]

    def scores(self, sets: Collection[Columns]) -> list[float]:
        """A lone column is always AND."""
        new = sorted(one for one in sets if one not in self.best)
        trials = [(one, True) for one in new] + [(one, False) for one in new if len(one) > 1]
        for size in batch_sizes(len(trials), 4 * sum(self.state.problem.cells.shape)):
            (columns, is_and), trials = zip(*trials[:size], strict=True), trials[size:]
            found = zip(self.fitted(columns, is_and).scores().tolist(), is_and, strict=True)
            for one, result in zip(columns, found, strict=True):
                self.best[one] = max(result, self.best.get(one, result))
        return [self.best[one][0] for one in sets]

    def fitted(self, sets: Sequence[Columns], is_and: Sequence[bool]) -> State:
        state, formulas = self.state, Formulas.of(self.state.problem, sets, is_and)
        return State.fitted(state.problem, state.clusters, state.noise, formulas, self.steps)


def _propose(state: State, rng: np.random.Generator) -> Iterator[Move]:
    sets, repeats = state.formulas.sets(), state.problem.repeats
    groups = _standardised(state.presence, repeats)
    like_group, like_column = (
        (one @ groups.T).argsort(dim=1, descending=True, stable=True)[:, : many + 1].tolist()
        for one, many in (
            (groups, _MERGE_PARTNERS),
            (_standardised(state.problem.cells, repeats), _NEW_HOMES),
        )
    )
    strangers = rng.integers(len(sets), size=len(sets)).tolist()
    for group, columns in enumerate(sets):
        yield Move((group,), (columns,))
        partners = _others(like_group[group], group)[:_MERGE_PARTNERS]
        for other in _others([*partners, strangers[group]], group):
            yield Move((group, other), (tuple(sorted(columns + sets[other])),))
        for column in columns if len(columns) > 1 else ():
            rest = tuple(_others(columns, column))
            yield Move((group,), (rest, (column,)))
            for home in _others(like_column[column], group)[:_NEW_HOMES]:
                yield Move((group, home), (rest, tuple(sorted((*sets[home], column)))))


def _others(values: Sequence[int], own: int) -> list[int]:
    return [value for value in values if value != own]


def _standardised(rows: Tensor, repeats: Tensor) -> Tensor:
    """Scaled so that inner products are correlations."""
    centred = rows - (rows @ repeats / repeats.sum()).unsqueeze(1)
    return torch.nn.functional.normalize(centred * repeats.sqrt(), dim=1)
