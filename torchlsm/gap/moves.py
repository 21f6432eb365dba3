"""Changes to the grouping of the columns, scored together and accepted greedily."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchlsm.gap.formulas import Columns, Formulas
from torchlsm.gap.state import State
from torchlsm.limits import batch_sizes

_LEAST_GAIN = 0.001
_MERGE_PARTNERS = 3
_NEW_HOMES = 2


class Move(NamedTuple):
    removed: tuple[int, ...]  # groups
    added: tuple[Columns, ...]


def improve_groups(state: State, rng: np.random.Generator) -> State:
    """Accept the best moves that touch different groups. With none, ``state`` itself returns."""
    moves = list(_propose(state, rng))
    best = _best_formulas(state, sorted({one for move in moves for one in move.added}))
    current = state.scores().tolist()
    gains = [
        sum(best[one][0] for one in move.added) - sum(current[group] for group in move.removed)
        for move in moves
    ]
    removed: set[int] = set()
    added: list[Columns] = []
    for index in np.argsort(gains, kind="stable")[::-1]:
        if gains[index] > _LEAST_GAIN and removed.isdisjoint(moves[index].removed):
            removed.update(moves[index].removed)
            added += moves[index].added
    if not added:
        return state
    kept = state.group_tensors([group for group in range(len(current)) if group not in removed])
    fresh = _fit(state, added, [best[one][1] for one in added]).group_tensors()
    joined = {name: torch.cat([kept[name], fresh[name]]) for name in kept}
    return State.from_tensors(state.problem, state.tensors() | joined)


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


def _best_formulas(state: State, sets: list[Columns]) -> dict[Columns, tuple[float, bool]]:
    """For each set its best score, and whether AND gives it. A lone column is always AND."""
    larger = [one for one in sets if len(one) > 1]
    trials, is_and = sets + larger, [True] * len(sets) + [False] * len(larger)
    scores: list[float] = []
    for size in batch_sizes(len(trials), 4 * sum(state.problem.cells.shape)):
        batch = slice(len(scores), len(scores) + size)
        scores += _fit(state, trials[batch], is_and[batch]).scores().tolist()
    best: dict[Columns, tuple[float, bool]] = {}
    for one, result in zip(trials, zip(scores, is_and, strict=True), strict=True):
        best[one] = max(result, best.get(one, result))
    return best


def _fit(state: State, sets: list[Columns], is_and: list[bool]) -> State:
    formulas = Formulas.of(state.problem, sets, is_and)
    return State.fitted(state.problem, state.clusters, state.noise, formulas)
