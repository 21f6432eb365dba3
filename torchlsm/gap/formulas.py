"""Sets of columns under AND or OR, and what the cells say about their presence."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlsm.gap.factors import pair
from torchlsm.gap.problem import Problem

Columns = tuple[int, ...]
_COST_OF_A_ONE = 100  # in products of a dense matrix multiplication


class Formulas:
    """``members`` is groups × columns. Candidates overlap; a model's groups are a partition.

    A *member* is one column of one group. Tensors over members run group by group.
    """

    def __init__(self, members: Tensor, is_and: Tensor) -> None:
        self.members, self.is_and = members, is_and
        self.group, self.column = members.nonzero().unbind(1)
        self.in_and = is_and[self.group].unsqueeze(1)
        self._flat = self.group * members.shape[1] + self.column
        self._ones: tuple[Problem | None, Any] = None, None

    @classmethod
    def of(cls, problem: Problem, sets: Sequence[Columns], is_and: Sequence[bool]) -> Formulas:
        members = np.zeros((len(sets), problem.n_columns), bool)
        members[np.arange(len(sets)).repeat([len(one) for one in sets]), list(chain(*sets))] = True
        return cls(problem.tensor(members, torch.bool), problem.tensor(is_and, torch.bool))

    def __len__(self) -> int:
        return len(self.members)

    @property
    def sizes(self) -> Tensor:
        return self.members.sum(1)

    def sets(self) -> list[Columns]:
        return [tuple(row.nonzero()[0].tolist()) for row in self.members.cpu().numpy()]

    def holds(self, problem: Problem, and_needs: float = 1.0) -> Tensor:
        """Groups × rows: any column is on, or for AND all, or over the share ``and_needs``."""
        on = problem.cells.new_zeros(len(self), len(problem.repeats))
        self.add_cells_(on, problem, on.new_ones(len(self.group)))
        needed = (self.sizes * self.is_and * and_needs).floor().add_(1).minimum(self.sizes)
        return on.ge_(needed.unsqueeze(1))

    def total(self, by_member: Tensor) -> Tensor:
        return by_member.new_zeros(len(self)).index_add_(0, self.group, by_member)

    def tally(self, problem: Problem, presence: Tensor) -> Tensor:
        """Members × (ones, zeros), over the rows in which the member's group is present."""
        if (listed := self._listed(problem)) is None:
            ones = (presence @ problem.weighted_cells).take(self._flat)
        else:
            member, place, repeats = listed
            at_ones = presence.flatten().gather(0, place).mul_(repeats)
            ones = at_ones.new_zeros(len(self.group)).scatter_add_(0, member, at_ones)
        return pair(ones, (presence @ problem.repeats).take(self.group))

    def add_cells_(self, by_row: Tensor, cells: Tensor | Problem, slopes: Tensor) -> Tensor:
        """To groups × rows, each member's slope where its column is on."""
        if isinstance(cells, Problem):
            if (listed := self._listed(cells)) is not None:
                by_row.view(-1).scatter_add_(0, listed[1], slopes.gather(0, listed[0]))
                return by_row
            cells = cells.cells
        table = cells.new_zeros(self.members.shape)
        table.view(-1).index_copy_(0, self._flat, slopes)
        return by_row.addmm_(table, cells)

    def _listed(self, problem: Problem) -> tuple[Tensor, Tensor, Tensor] | None:
        """For each 1 in each member's column: the member, its place in groups × rows, and how
        often its row occurs. None if a dense product is quicker."""
        if self._ones[0] is not problem:
            sizes, listed = problem.column_sizes[self.column], None
            if _COST_OF_A_ONE * int(sizes.sum()) < len(self) * problem.cells.numel():
                member = torch.repeat_interleave(sizes)
                skipped = problem.column_starts[self.column] - (sizes.cumsum(0) - sizes)
                row = problem.rows_on[
                    torch.arange(len(member), device=member.device) + skipped[member]
                ]
                listed = (
                    member,
                    self.group[member] * len(problem.repeats) + row,
                    problem.repeats[row],
                )
            self._ones = problem, listed
        return self._ones[1]
