"""Sums over the ties alone, which need only the sparse matrix."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from torchlsm.pairs.problem import keep, with_gradient


class SparseRows(nn.Module):
    """A sparse matrix as a linear map on the last axis, on any device and in any dtype."""

    start: Tensor
    index: Tensor
    value: Tensor
    total: Tensor  # row sums

    def __init__(self, matrix: sparse.sparray) -> None:
        super().__init__()
        rows = sparse.csr_array(matrix, dtype=np.float64)
        keep(self, start=rows.indptr[:-1], index=rows.indices, value=rows.data, total=rows.sum(1))

    def forward(self, vectors: Tensor) -> Tensor:
        table = vectors.reshape(-1, vectors.shape[-1]).T.contiguous()
        product = F.embedding_bag(
            self.index, table, self.start, mode="sum", per_sample_weights=self.value
        )
        return product.T.reshape(*vectors.shape[:-1], -1)


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: SparseRows, transpose: SparseRows) -> Tensor:
        ctx.transpose = transpose
        return matrix(vectors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(upstream), None, None


class TieList(nn.Module):
    """The non-zero counts y of a block; a column stands for ``weight`` equal nodes."""

    row: Tensor
    column: Tensor
    count: Tensor
    weight: Tensor
    distinct_count: Tensor
    distinct_weight: Tensor

    def __init__(self, counts: sparse.sparray, weight: np.ndarray | None) -> None:
        super().__init__()
        listed = sparse.coo_array(counts, dtype=np.float64)
        row, column = listed.coords
        weights = np.ones(listed.nnz) if weight is None else weight[column]
        keep(self, row=row, column=column, count=listed.data, weight=weights)
        distinct, which = np.unique(listed.data, return_inverse=True)
        keep(self, distinct_count=distinct, distinct_weight=np.bincount(which, weights) * 1.0)
        weighted = sparse.coo_array((listed.data * weights, listed.coords), listed.shape)
        self.by_row, self.by_column = SparseRows(weighted), SparseRows(weighted.T)
        self.total = float(weighted.sum())

    def column_sums(self, rows: Tensor) -> Tensor:
        """Σ_i y_ij·u_i for each column j, differentiable in the points (..., D, n)."""
        return _LinearMap.apply(rows, self.by_column, self.by_row)

    def squared_distances(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Σ y·|u − v|² for points of shape (..., D, n)."""
        with torch.no_grad():
            at_rows = rows * self.by_row.total - self.by_row(columns)
            at_columns = columns * self.by_column.total - self.by_column(rows)
            value = (at_rows * rows).sum((-2, -1)) + (at_columns * columns).sum((-2, -1))
            gradients = [at_rows.mul_(2), at_columns.mul_(2)]
        return with_gradient(value, [rows, columns], gradients)
