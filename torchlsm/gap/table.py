"""A binary table from any kind of input, with equal rows merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from torchlsm.data.counts import parse_numbers
from torchlsm.data.labels import as_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError
from torchlsm.limits import check_dense

MAX_COLUMNS = 1000


@dataclass(frozen=True, eq=False)
class Table:
    """Row ``n`` is ``distinct[index[n]]``. ``distinct`` is sorted, so row order has no effect."""

    rows: Sequence[str]
    columns: Sequence[str]
    distinct: np.ndarray
    index: np.ndarray
    noun: str = "row"
    notes: Sequence[str] = ()

    @property
    def repeats(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.distinct))

    @property
    def degrees(self) -> np.ndarray:
        return self.distinct.sum(axis=1)[self.index]

    def with_min_degree(self, least: int) -> Table:
        kept = np.flatnonzero(self.degrees >= least)
        if len(kept) == len(self.rows):
            return self
        lacking = (
            f"tied to fewer than {least} egos"
            if self.noun == "alter"
            else f"with fewer than {least} ones"
        )
        if not len(kept):
            raise InputError(f"There are only {self.noun}s {lacking}; lower min_degree.")
        note = (
            f"Left out {counted(len(self.rows) - len(kept), self.noun)} {lacking}; "
            "min_degree sets the limit."
        )
        used, index = np.unique(self.index[kept], return_inverse=True)
        rows, notes = [self.rows[n] for n in kept.tolist()], [*self.notes, note]
        return replace(self, rows=rows, distinct=self.distinct[used], index=index, notes=notes)


def as_table(data: Any, columns: Sequence[str] | None = None) -> Table:
    """With ``columns``, labelled data are matched to them by name, and others by position."""
    if isinstance(data, EgoNetwork):
        return _from_network(data, columns)
    if isinstance(data, pd.DataFrame):
        own = list(as_labels(data.columns))
        chosen = _positions(own, columns)
        return _merge(data.iloc[:, chosen], list(as_labels(data.index)), [own[d] for d in chosen])
    cells = _as_matrix(data)
    rows, own = (list(map(str, range(size))) for size in cells.shape)
    if columns is not None and len(own) != len(columns):
        raise InputError(
            f"The table has {counted(len(own), 'column')}; the fit has {len(columns)}."
        )
    return _merge(cells, rows, own if columns is None else columns)


def _from_network(network: EgoNetwork, columns: Sequence[str] | None) -> Table:
    if not network.alters:
        raise InputError("The network has no alters to cluster; say which nodes are the egos.")
    chosen = _positions(network.egos, columns)
    table = _merge(network.contacts[chosen].T, network.alters, [network.egos[d] for d in chosen])
    hidden = sum(block.hidden.nnz for block in network.alter_blocks)
    notes = [f"Read {counted(hidden, 'unobserved pair')} as having no tie."] if hidden else []
    return replace(table, noun="alter", notes=notes)


def _positions(own: Sequence[str], wanted: Sequence[str] | None) -> np.ndarray:
    names = pd.Index(own, dtype=object)
    if names.has_duplicates:
        raise InputError(f"Two columns are named {names[names.duplicated()][0]!r}; rename one.")
    if wanted is None:
        return np.arange(len(names))
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"The data lack columns of the fit: {examples(missing)}.")
    return names.get_indexer(wanted)


def _as_matrix(data: Any) -> Any:
    if isinstance(data, torch.Tensor):
        data = data.detach().to_dense().cpu().double().numpy()
    try:
        cells = data if sparse.issparse(data) else np.asarray(data)
    except ValueError:
        raise InputError("The rows of the table differ in length.") from None
    if cells.ndim != 2:
        raise InputError(
            "Give rows and columns, as a DataFrame, a matrix or an EgoNetwork, "
            f"not a {type(data).__name__} of shape {cells.shape}."
        )
    return cells


def _merge(cells: Any, rows: Sequence[str], columns: Sequence[str]) -> Table:
    if not (rows and columns):
        raise InputError(f"The table has no {'columns' if rows else 'rows'}.")
    if len(columns) > MAX_COLUMNS:
        raise InputError(
            f"The table has {len(columns):,} columns, over the limit of {MAX_COLUMNS:,}; "
            "keep those that matter most."
        )
    row, column = _find_ones(cells, rows, columns)
    packed = np.zeros((len(rows), -(-len(columns) // 8)), np.uint8)
    np.bitwise_or.at(packed, (row, column // 8), (128 >> column % 8).astype(np.uint8))
    distinct, index = np.unique(packed, axis=0, return_inverse=True)
    check_dense(len(distinct) * len(columns), "The distinct rows", "use a sample of them")
    distinct = np.unpackbits(distinct, axis=1, count=len(columns)).astype(bool)
    return Table(rows, columns, distinct, index.ravel())


def _find_ones(cells: Any, rows: Sequence[str], columns: Sequence[str]) -> tuple[Any, Any]:
    numbers = cells if sparse.issparse(cells) else _as_numbers(pd.DataFrame(cells))
    entries = sparse.coo_array(numbers, dtype=float, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    if (faulty := entries.data != 1).any():
        at = faulty.argmax()
        row, column = entries.row[at], entries.col[at]
        value = entries.data[at] if numbers is cells else pd.DataFrame(cells).iat[row, column]
        raise InputError(
            f"Row {rows[row]!r}, column {columns[column]!r} holds "
            f"{'nothing' if pd.isna(value) else repr(as_labels([value])[0])}, but each cell must "
            "be 0 or 1; recode the column or leave it out."
        )
    return entries.row, entries.col


def _as_numbers(cells: pd.DataFrame) -> np.ndarray:
    """NaN stands for anything that is not a number."""
    return np.column_stack(
        [
            column.to_numpy(float, na_value=np.nan)
            if column.dtype.kind in "biuf"
            else parse_numbers(as_labels(column))
            for _, column in cells.items()
        ]
    )
