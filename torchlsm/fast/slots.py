"""The distinct integrals that the alters need, laid out for batched matrix products."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.data.groups import equal_columns
from torchlsm.model.pairs import SparseRows
from torchlsm.model.selection import Selection


class Slots:
    """Each pattern of ties has a slot, in runs of equal length that each use one table.

    The patterns are the alters' own and, for each held-out pair, its alter's with that tie added.
    A table serves one degree and one kind, and they are in order of degree.
    """

    def __init__(self, selection: Selection, like: Tensor) -> None:
        blocks, (row, column) = selection.blocks, selection.held_out.listed
        counts = [block.pairs.ties.counts for block in blocks]
        counts = [one.sign() for one in counts] if blocks[0].family.binary else counts
        # An ego that drifts is another ego in each period.
        periods = [block.pairs.period % len(selection.paths) for block in blocks]
        by_period = (
            [c for c, t in zip(counts, periods, strict=True) if t == k]
            for k in range(len(selection.paths))
        )
        own = sparse.vstack([reduce(add, one) for one in by_period], "csr")
        n_egos, n_alters = own.shape
        added = sparse.csr_array(
            (np.ones_like(row), (row, np.arange(len(row)))), (n_egos, len(row))
        )
        patterns = sparse.hstack([own, own[:, column] + added], "csr")
        n_kinds = len(selection) if selection.is_exact else 1
        kind = np.r_[selection.kind, selection.kind[column]] * (n_kinds > 1)
        groups = equal_columns([patterns], kind)
        events = patterns[:, groups.representative]
        keys, table, n_members = np.unique(
            events.sum(axis=0) * n_kinds + kind[groups.representative],
            return_inverse=True,
            return_counts=True,
        )
        self.run = int(np.clip(len(table) // (2 * len(keys)), 12, 1024))
        n_runs = -(-n_members // self.run)
        gaps = (np.cumsum(n_runs) - n_runs) * self.run - (np.cumsum(n_members) - n_members)
        slot = np.argsort(np.argsort(table, kind="stable")) + gaps[table]
        self.size, run_table = int(n_runs.sum()) * self.run, np.repeat(np.arange(len(keys)), n_runs)
        placed = sparse.csr_array(
            (np.ones(len(slot)), (np.arange(len(slot)), slot)), (len(slot), self.size)
        )
        self.degrees = keys // n_kinds  # of each table, on the host
        self.run_degrees = self.degrees[run_table]
        degree = self.run_degrees.repeat(self.run)
        averaging = events @ placed @ sparse.diags_array(1 / degree.clip(1))
        self._averaging = [SparseRows(one).to(like) for one in (averaging.T, averaging)]

        def tensor(array: np.ndarray, dtype: torch.dtype = torch.long) -> Tensor:
            return torch.as_tensor(array, dtype=dtype, device=like.device)

        of_pattern = slot[groups.group]
        self.of_alter, self.of_added = tensor(of_pattern[:n_alters]), tensor(of_pattern[n_alters:])
        self.weight = tensor(np.bincount(of_pattern[:n_alters], None, self.size), torch.float64)
        self.degree, self.table_degree = (tensor(d, torch.float64) for d in (degree, self.degrees))
        self.table_kind, self.run_table = tensor(keys % n_kinds), tensor(run_table)
        self.table, self.kind = tensor(run_table.repeat(self.run)), tensor(selection.kind)

    def centroids(self, egos: Tensor) -> Tensor:
        """Of each slot's egos, as (..., D, slots)."""
        return _LinearMap.apply(egos.to(self._averaging[0].value).mT, *self._averaging).double()


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: SparseRows, transpose: SparseRows) -> Tensor:
        ctx.transpose = transpose
        return matrix(vectors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(upstream), None, None
