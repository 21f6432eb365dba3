"""Ego–alter pairs that were hidden after the alters entered the data.

An alter whose observed ties fall short of the rule was seen all the same, so enough of its held-out
pairs are ties.
"""

from functools import reduce
from operator import add

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from torchlsm.model.pairs import Pairs
from torchlsm.model.tensors import take

_LEAST_HAZARD = 1e-200
_IMPOSSIBLE = -1e4  # a log probability; finite, so that its gradient is no NaN


class HeldOut:
    """``row`` and ``column`` list the pairs, and ``in_block`` (blocks, pairs) says where."""

    def __init__(self, blocks: list[Pairs], min_degree: int, device: torch.device) -> None:
        masks = [pairs.ties.held_out for pairs in blocks]
        contacts = reduce(add, (pairs.ties.counts for pairs in blocks))
        column, row = sparse.coo_array(sparse.csr_array(reduce(add, masks).T)).coords

        self.listed = row, column  # on the host

        def at_pairs(matrix: sparse.csr_array) -> np.ndarray:
            return matrix[row, column] > 0 if len(row) else np.zeros(0, bool)

        lacking = min_degree - contacts.sign().sum(axis=0)
        is_new = ~at_pairs(contacts)  # an ego that is tied in the other direction counts already
        chances = np.bincount(column[is_new], minlength=len(lacking))
        self.can_enter = lacking <= chances
        self.is_short = (lacking > 0) & self.can_enter
        self.has_short, self.most_lacking = (
            self.is_short.any(),
            lacking[self.is_short].max(initial=0),
        )
        # A row for each short alter, with its pairs, and then one past the last of all.
        table = np.full((self.is_short.sum(), chances[self.is_short].max(initial=0)), len(row))
        is_used = np.arange(table.shape[1]) < chances[self.is_short, None]
        table[is_used] = np.flatnonzero(is_new & self.is_short[column])
        self.row, self.column, self._table, self._lacking = (
            torch.as_tensor(one, dtype=torch.long, device=device)
            for one in (row, column, table, lacking[self.is_short])
        )
        self.in_block = torch.as_tensor(np.stack(list(map(at_pairs, masks))), device=device)
        self._sizes = torch.as_tensor(blocks[0].column_sizes[self.is_short], device=device)

    def __len__(self) -> int:
        return len(self.row)

    def log_enough(self, hazards: Tensor) -> Tensor:
        """Σ over short alters of log P(enough ties), given −log P(no tie) (..., blocks, pairs)."""
        by_ego = take(F.pad((hazards.double() * self.in_block).sum(-2), (0, 1)), self._table)
        log_odds = by_ego + (-torch.expm1(-by_ego.clamp(min=_LEAST_HAZARD))).log()
        # The log chance that the first, second, … tie is at this pair is ending − untied.
        ending, untied, total = log_odds, by_ego.cumsum(-1), hazards.new_zeros(())
        for count in range(1, self.most_lacking + 1):
            if count > 1:
                ending = log_odds + F.pad(ending.logcumsumexp(-1), (1, -1), value=_IMPOSSIBLE)
            total = total + (ending - untied).logsumexp(-1) @ (
                self._sizes * (self._lacking == count)
            )
        return total
