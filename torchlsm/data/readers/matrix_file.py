"""A network from a square table of ties."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.counts import MISSING_WORDS, parse_numbers
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.readers.cells import read_cells
from torchlsm.data.readers.files import local_path
from torchlsm.data.readers.headers import first_full_row, plain_name
from torchlsm.data.readers.parquet import is_parquet, read_parquet
from torchlsm.data.readers.records import Records, Source
from torchlsm.data.readers.spellings import check_intact
from torchlsm.data.wording import counted
from torchlsm.errors import InputError

_TOTALS = {"total", "totals", "grandtotal", "sum"}


def read_matrix(
    data: Source,
    directed: bool = True,
    *,
    header: bool | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> EgoNetwork:
    """Read counts from row to column, in a DataFrame or a CSV, TSV, xlsx or Parquet file.

    Every node is an ego, and columns are matched to rows by label. ``NA`` is an unobserved pair,
    and so is a blank cell, unless the table has no zeros and blanks stand for them. ``header``
    says whether the first row holds labels; by default it does, unless it starts with a number.
    """
    if isinstance(data, pd.DataFrame):
        has_label_column = data.shape[1] == len(data) + 1
        table = data.set_index(data.columns[0]) if has_label_column else data
        return EgoNetwork.from_matrices(table, directed=directed)

    path = local_path(data)
    if is_parquet(path):
        return read_matrix(read_parquet(path, "matrix cells"), directed)
    records = _matrix_records(path, header, encoding, separator)
    rows, columns = _labels(records)
    values, notes = _values(records, rows, columns)
    network = EgoNetwork.from_matrices(pd.DataFrame(values, rows, columns), directed=directed)
    read = f"Read a {len(rows):,} × {len(rows):,} matrix from {records.origin}."
    return replace(network, notes=(read, *records.notes, *notes, *network.notes))


def _matrix_records(
    path: Path, header: bool | None, encoding: str, separator: str | None
) -> Records:
    cells, notes = read_cells(path, encoding, separator, "matrix cells")
    start = first_full_row(cells)
    # A header with no corner cell is one short, like a title, but it lists the row labels.
    if start and set(cells.iloc[start - 1]) - {""} == set(cells.iloc[start:, 0]):
        start -= 1
    if header is None:
        table = Records.below(cells, start, False, path.name, []).rows
        top = as_labels(table.iloc[0])
        is_value = top.str.casefold().isin(MISSING_WORDS) | np.isfinite(parse_numbers(top))
        # Only a header makes a table taller than wide; only row labels make it wider than tall.
        n_rows, n_columns = table.shape
        if n_rows == n_columns:
            header = not is_value[0]
        else:
            header = n_rows > n_columns or not is_value[1:].any()
    return Records.below(cells, start, header, path.name, notes)


def _labels(records: Records) -> tuple[pd.Index, pd.Index]:
    """Row and column labels. Where only one side has them, the other is in the same order."""
    (n, width), names = records.rows.shape, records.names
    first_column = as_labels(records.rows.iloc[:, 0])
    if n and plain_name(first_column[-1]) in _TOTALS:
        raise InputError(f"{records.where(-1)} holds totals; delete them, and any column of them.")
    has_row_labels = width > n or (
        bool(names) and names[0] not in first_column and set(names[1:]) < set(first_column)
    )
    if not n or width - has_row_labels != n:
        raise InputError(
            f"{records.origin} has {counted(n, 'row')} and {counted(width, 'column')}, but a "
            "matrix needs a row and a column for each node, besides any labels; for a list of "
            "calls, use read_edges."
        )
    names = names[:-1] if has_row_labels and names and not names[-1] else names[-n:]
    rows = columns = distinct_labels(names or range(n), f"the header of {records.origin}")
    if has_row_labels:
        codes, text = records.text(0)
        rows = distinct_labels(text[codes], f"the first column of {records.origin}")
    check_intact(rows.append(columns))
    if not names:
        return rows, rows
    if rows.str.casefold().is_unique:  # headers are often capitalised differently
        as_in_rows = dict(zip(rows.str.casefold(), rows, strict=True))
        columns = as_labels([as_in_rows.get(label.casefold(), label) for label in columns])
    return rows, columns


def _values(records: Records, rows: pd.Index, columns: pd.Index) -> tuple[np.ndarray, list[str]]:
    n = len(rows)
    codes, cells = pd.factorize(records.rows.iloc[:, -n:].to_numpy().ravel())
    text = as_labels(cells)
    numbers, codes = parse_numbers(text), codes.reshape(n, n)
    off_diagonal = rows.to_numpy()[:, None] != columns.to_numpy()
    is_blank = text == ""
    unreadable = np.isnan(numbers) & ~is_blank & ~text.str.casefold().isin(MISSING_WORDS)
    if len(faults := np.argwhere(unreadable[codes] & off_diagonal)):
        i, j = faults[0]
        raise InputError(
            f"{records.where(i)} has {text[codes[i, j]]!r} under {columns[j]!r}; write a count "
            "in plain digits, or NA for a pair that was not observed."
        )
    values, notes = numbers[codes], []
    if (blanks := is_blank[codes] & off_diagonal).any():
        means_zero = not (values[off_diagonal] == 0).any()
        values[blanks] = 0 if means_zero else np.nan
        meaning = "no tie, since no cell is 0" if means_zero else "unobserved; write 0 for no tie"
        notes.append(f"Read {counted(blanks.sum(), 'blank cell')} as {meaning}.")
    return values, notes
