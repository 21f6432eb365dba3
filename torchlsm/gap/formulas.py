"""Sets of columns under AND or OR, and what the cells say about their presence."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from torchlsm.gap.factors import log_ratio, pair
from torchlsm.gap.problem import Problem

Columns = tuple[int, ...]


class Formulas:
    """``members`` is groups × columns. Candidates overlap; a model's groups are a partition.

    A *member* is one column of one group. Tensors over members run group by group.
    """

    def __init__(self, members: Tensor, is_and: Tensor) -> None:
        self.members, self.is_and = members, is_and
        self.group, self.column = members.nonzero().unbind(1)
        self.in_and = is_and[self.group].unsqueeze(1)
        self._flat = self.group * members.shape[1] + self.column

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

    def holds(self, cells: Tensor, and_needs: float = 1.0) -> Tensor:
        """Groups × rows: any column is on, or for AND all, or over the share ``and_needs``."""
        on = self.members.to(cells.dtype) @ cells
        needed = (self.sizes * self.is_and * and_needs).floor().add_(1).minimum(self.sizes)
        return (on >= needed.unsqueeze(1)).to(cells.dtype)

    def total(self, by_member: Tensor) -> Tensor:
        return by_member.new_zeros(len(self)).index_add_(0, self.group, by_member)

    def tally(self, problem: Problem, presence: Tensor) -> Tensor:
        """Members × (ones, zeros), over the rows in which the member's group is present."""
        ones = (presence @ problem.weighted_cells).take(self._flat)
        return pair(ones, (presence @ problem.repeats).take(self.group))

    def sum_by_row(self, cells: Tensor, by_outcome: Tensor) -> Tensor:
        """Groups × rows: the sum of ``by_outcome``, members × (one, zero), at each row's cells."""
        slopes = cells.new_zeros(self.members.shape)
        slopes.view(-1).index_copy_(0, self._flat, log_ratio(by_outcome))
        return torch.addmm(self.total(by_outcome[:, 1]).unsqueeze(1), slopes, cells)
