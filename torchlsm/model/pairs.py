"""The data of one block: which pairs count, and which of them are tied."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from torchlsm.data.network import EGO_BLOCK, Ties
from torchlsm.model.families import Family
from torchlsm.model.tensors import Index, keep

INTERCEPTS = {EGO_BLOCK: "alpha", "alter": "beta", "outgoing": "beta", "incoming": "beta_in"}
ABSENT = -1e4  # the offset of an unobserved pair; finite, so that it can be multiplied by zero
_MOST_DENSE = 20_000  # cells, up to which a dense product is the quicker
_LONGEST_BAG = 4096


class SparseRows(nn.Module):
    """A sparse matrix as a linear map on the last axis, on any device and in any dtype."""

    start: Tensor
    index: Tensor
    value: Tensor
    first_piece: Tensor | None  # of each row, if some are cut into several
    total: Tensor  # row sums
    whole: Tensor  # their sum, as (1,)
    dense: Tensor | None

    def __init__(self, matrix: sparse.sparray) -> None:
        super().__init__()
        rows = sparse.csr_array(matrix, dtype=np.float64)
        # CUDA walks each bag in one thread, so an ego's million ties must not be one bag.
        pieces = np.maximum(-(-np.diff(rows.indptr) // _LONGEST_BAG), 1)
        first = pieces.cumsum() - pieces
        within = np.arange(pieces.sum()) - first.repeat(pieces)
        start = rows.indptr[:-1].repeat(pieces) + _LONGEST_BAG * within
        keep(self, start=start, index=rows.indices, first_piece=first if within.any() else None)
        if max(rows.nnz, *rows.shape) < 2**31:  # the product is bound by memory
            self.start, self.index = self.start.int(), self.index.int()
        keep(self, value=rows.data, total=rows.sum(1), whole=rows.data.sum(keepdims=True))
        keep(self, dense=rows.T.toarray() if math.prod(rows.shape) <= _MOST_DENSE else None)

    def forward(self, vectors: Tensor) -> Tensor:
        if self.dense is not None:
            return vectors @ self.dense
        rows = vectors.reshape(-1, vectors.shape[-1])
        table = rows.T if (is_by_node := rows.T.is_contiguous()) else _transposed(rows, 0)
        product = F.embedding_bag(
            self.index, table, self.start, mode="sum", per_sample_weights=self.value
        )
        if self.first_piece is not None:
            every = torch.arange(len(product), device=product.device)
            product = F.embedding_bag(every, product, self.first_piece, mode="sum")
        product = product.T if is_by_node else _transposed(product, 1)  # laid out as it came
        return product.reshape(*vectors.shape[:-1], -1)


def _transposed(matrix: Tensor, short_axis: int) -> Tensor:
    """Contiguous. For a few long vectors, stacking is three times as fast as a copy."""
    if matrix.shape[short_axis] > 4:
        return matrix.T.contiguous()
    return torch.stack(matrix.unbind(short_axis), 1 - short_axis)


class SparseTable(nn.Module):
    """A number for a few pairs, and 0 for the rest. Up to ``most_dense`` cells it is kept whole."""

    key: Tensor  # column × rows + row, sorted, with one more than any pair's at the end
    value: Tensor
    dense: Tensor | None

    def __init__(self, matrix: sparse.sparray, most_dense: int = _MOST_DENSE) -> None:
        super().__init__()
        columns = sparse.csc_array(matrix, dtype=np.float64).sorted_indices()
        (row, column), (self.n_rows, self.n_columns) = columns.tocoo().coords, matrix.shape
        self.before = columns.indptr  # on the host, so that slicing never waits for a device
        cells = math.prod(matrix.shape)
        keep(self, key=np.append(column.astype(np.int64) * self.n_rows + row, cells))
        keep(self, value=np.append(columns.data, 0))
        keep(self, dense=columns.toarray() if cells <= most_dense else None)

    def support(self) -> tuple[Tensor, Tensor]:
        return self.key[None, :-1] % self.n_rows, self.key[None, :-1] // self.n_rows

    def forward(self, row: Index, column: Index) -> Tensor:
        if self.dense is not None:
            return self.dense[row, column]
        if isinstance(column, slice):
            first, last, _ = column.indices(self.n_columns)
            own = slice(*self.before[[first, last]])
            empty = self.value.new_zeros((last - first) * self.n_rows)
            tile = empty.index_copy(0, self.key[own] - first * self.n_rows, self.value[own])
            return tile.view(-1, self.n_rows).T[row]
        wanted = column * self.n_rows + row
        found = torch.searchsorted(self.key, wanted)
        return self.value[found] * (self.key[found] == wanted)


class Pairs(nn.Module):
    """Egos (rows) against egos or alters (columns), less the hidden pairs.

    ``within`` says that rows and columns are the same nodes, so that a node is never paired with
    itself; if also ``symmetric``, only the pairs with row < column count. Each pair counts
    ``times`` times, and a column stands for ``weight`` equal alters.

    ``name`` is the kind of block. It lies in one ``period`` and ``layer``, where only the egos
    that are ``observed`` have pairs; ``tag`` ends the names of that layer's own unknowns.
    """

    hidden_row: Tensor
    hidden_column: Tensor
    presence: Tensor | None  # 1 for each ego that is observed, unless all are
    weight: Tensor | None
    row: Tensor  # (1, ties), like the next three
    column: Tensor
    count: Tensor
    tie_weight: Tensor
    distinct_count: Tensor
    distinct_weight: Tensor
    depth = 0  # periods along a batch axis of their own, in a fast path that stacks them

    def __init__(
        self,
        name: str,
        ties: Ties,
        family: Family,
        directed: bool,
        times: float = 1.0,
        weight: np.ndarray | None = None,
        period: int = 0,
        layer: int = 0,
        tag: str = "",
        observed: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.period, self.layer, self.tag, self.series = period, layer, tag, name + tag
        self.observed = observed = (
            np.ones(ties.counts.shape[0], bool) if observed is None else observed
        )
        keep(self, presence=None if observed.all() else observed * 1.0)
        if not observed.all():
            masks = (mask.multiply(observed[:, None]) for mask in (ties.hidden, ties.held_out))
            ties = Ties.of(
                ties.counts, *(m.multiply(observed) if name == EGO_BLOCK else m for m in masks)
            )
        self.name, self.ties, self.directed, self.times = name, ties, directed, times
        self.within, self.rows_send = name == EGO_BLOCK, name != "incoming"
        self.symmetric = self.within and not directed
        self.partner, self.intercept = "z" if self.within else "w", INTERCEPTS[name] + tag
        self.shape = self.n_rows, self.n_columns = ties.counts.shape
        self.column_sizes = weights = np.ones(self.n_columns) if weight is None else weight

        def counted(matrix: sparse.sparray) -> sparse.sparray:
            return sparse.triu(matrix, k=1) if self.symmetric else matrix

        hidden = sparse.csc_array(counted(ties.hidden))
        # Kept on the host, so that slicing the hidden pairs of a tile never waits for a device.
        self.hidden_before = hidden.indptr
        row, column = hidden.tocoo().coords
        keep(self, hidden_row=row, hidden_column=column, weight=weight)
        partners = observed.sum() - 1 if self.within else weights.sum()
        possible = observed.sum() * partners / (1 + self.symmetric)
        self.size = float(possible - weights[column].sum())

        counts = ties.counts.sign() if family.binary else ties.counts
        listed = sparse.coo_array(counted(counts), dtype=np.float64)
        (row, column), count = listed.coords, listed.data
        own = weights[column]
        keep(self, row=row[None], column=column[None], count=count[None], tie_weight=own[None])
        distinct, which = np.unique(count, return_inverse=True)
        keep(self, distinct_count=distinct[None], distinct_weight=np.bincount(which, own) * 1.0)
        weighted = sparse.coo_array((count * own, listed.coords), listed.shape)
        if self.symmetric:  # half of each tie goes each way, and one matrix serves both ends
            self.by_row = self.by_column = SparseRows(counts / 2)
        else:
            self.by_row, self.by_column = SparseRows(weighted), SparseRows(weighted.T)
        self.total = float(weighted.data.sum())
        # What informs about a node: every event, or with overdispersion every distinct tie.
        informing = counts.sign() if family.parameters else counts
        self.row_degree, self.column_degree = informing @ weights, informing.sum(axis=0)
        self.events = times * self.row_degree.sum() / (1 + self.symmetric)

    def less_over_ties(self, total: Tensor, each: Tensor) -> Tensor:
        """``total`` − Σ y·``each``, for a number that all pairs share."""
        return torch.add(total, each, alpha=-self.total)

    def rows_of(self, strip: slice) -> slice:
        """The rows that have a pair in a strip of columns."""
        return slice(0, strip.stop if self.symmetric else self.n_rows)

    def mask_(self, tile: Tensor, strip: slice) -> Tensor:
        """Put −∞ where a pair does not count."""
        if self.symmetric:
            square = tile[..., strip, :]
            square += square.new_full(square.shape[-2:], -torch.inf).tril_()
        elif self.within:
            tile.diagonal(-strip.start, -2, -1).fill_(-torch.inf)
        hidden = slice(self.hidden_before[strip.start], self.hidden_before[strip.stop])
        if hidden.start < hidden.stop:
            cells = self.hidden_row[hidden] * tile.shape[-1] + self.hidden_column[hidden]
            tile.flatten(-2).index_fill_(-1, cells - strip.start, -torch.inf)
        if self.presence is not None:
            absence = self.presence.log()
            rows = absence[..., : tile.shape[-2], None]
            tile += rows + absence[..., None, strip] if self.within else rows
        return tile

    def counted(self, strip: slice) -> Tensor:
        """True for the pairs of a strip's tile that count."""
        empty = self.count.new_zeros(self.rows_of(strip).stop, strip.stop - strip.start)
        return self.mask_(empty, strip) == 0

    def dense_counts(self) -> Tensor:
        return self.count.new_zeros(self.shape).index_put((self.row, self.column), self.count)

    def listed(self, row: Index, column: Index) -> tuple[Tensor, Tensor]:
        """Index tensors for these pairs, with a neighbour standing in for a node's own self.

        Such pairs are masked later, but a NaN in their gradient would survive that.
        """
        if isinstance(row, slice):
            row = torch.arange(*row.indices(self.n_rows), device=self.row.device)[:, None]
        if isinstance(column, slice):
            column = torch.arange(column.start or 0, column.stop, device=self.row.device)[None]
        return row, (column + (row == column)) % self.n_columns if self.within else column
