"""A network from a square table of ties."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.cells import read_cells
from torchlsm.data.counts import MISSING_WORDS, parse_numbers
from torchlsm.data.headers import first_full_row, plain_name
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.records import Records, Source
from torchlsm.data.spellings import check_intact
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
    """Read counts from row to column, in a DataFrame or a CSV, TSV or xlsx file.

    Every node is an ego, and columns are matched to rows by label. ``NA`` is an unobserved pair,
    and so is a blank cell, unless the table has no zeros and blanks stand for them. ``header``
    says whether the first row holds labels; by default it does, unless it starts with a number.
    """
    if isinstance(data, pd.DataFrame):
        has_label_column = data.shape[1] == len(data) + 1
        table = data.set_index(data.columns[0]) if has_label_column else data
        return EgoNetwork.from_matrices(table, directed=directed)

    records = _matrix_records(Path(data).expanduser(), header, encoding, separator)
    rows, columns = _labels(records)
    values, notes = _values(records, rows, columns)
    network = EgoNetwork.from_matrices(pd.DataFrame(values, rows, columns), directed=directed)
    read = f"Read a {len(rows):,} × {len(rows):,} matrix from {records.origin}."
    return replace(network, notes=(read, *records.notes, *notes, *network.notes))


def _matrix_records(
    path: Path, header: bool | None, encoding: str, separator: str | None
) -> Records:
    cells, notes = read_cells(path, encoding, separator)
    start = first_full_row(cells)
    # A header with no corner cell is one short, like a title, but it lists the row labels.
    if start and set(cells.iloc[start - 1]) - {""} == set(cells.iloc[start:, 0]):
        start -= 1
    if header is None:
        n_rows, n_columns = Records.below(cells, start, False, path.name, []).rows.shape
        corner = as_labels(cells.iloc[start, :1])
        is_value = corner[0].casefold() in MISSING_WORDS or np.isfinite(parse_numbers(corner)[0])
        header = n_rows > n_columns or (n_rows == n_columns and not is_value)
    return Records.below(cells, start, header, path.name, notes)


def _labels(records: Records) -> tuple[pd.Index, pd.Index]:
    """Row and column labels. Where only one side has them, the other is in the same order."""
    n, width = records.rows.shape
    if not n or width not in (n, n + 1):
        raise InputError(
            f"{records.origin} has {counted(n, 'row')} and {counted(width, 'column')}, but a "
            "matrix needs a row and a column for each node; for a list of calls, use read_edges."
        )
    names = records.names
    names = names[:-1] if width > n and names and not names[-1] else names[-n:]
    columns = distinct_labels(names or range(n), f"the header of {records.origin}")
    rows = columns
    if width > n:
        codes, text = records.text(0)
        rows = distinct_labels(text[codes], f"the first column of {records.origin}")
    check_intact(rows.append(columns))
    if plain_name(rows[-1]) in _TOTALS:
        raise InputError(f"{records.where(-1)} holds totals; delete that row and its column.")
    return rows, columns if names else rows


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
