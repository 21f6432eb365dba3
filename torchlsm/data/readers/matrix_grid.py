"""The labels and the counts in a grid of text that holds a matrix."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.counts import MISSING_WORDS, parse_numbers
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.readers.cells import Grid, read_cells
from torchlsm.data.readers.column_names import named_pairs, names_no_people, plain_name, twin_pairs
from torchlsm.data.readers.headers import TOP_ROWS, first_full_row, has_header_word
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.records import Records
from torchlsm.data.readers.spellings import check_intact
from torchlsm.data.wording import counted
from torchlsm.errors import InputError

_TOTALS = {"total", "totals", "grandtotal", "sum"}


def read_grid(path: Path, reading: Reading) -> tuple[pd.DataFrame, list[str]]:
    """The counts under their labels, with NaN for unobserved pairs; and notes."""
    grid = read_cells(path, reading.encoding, reading.separator, "matrix cells")
    if grid.declared:
        raise InputError(f"{path.name} is a KONECT list of edges, not a matrix; use read_edges.")
    records = _records(grid, path.name, reading.header)
    trimmed = records.without_footer()
    footer = records.rows[len(trimmed.rows) :]
    has_totals = ((footer != "").sum(axis=1) == footer.shape[1]).any()  # these get a message
    return _values(records if has_totals else trimmed, reading.two_mode)


def check_no_list(names: list[str], origin: str) -> None:
    """Refuse a table whose header names the two ends of a call."""
    if named_pairs(names) or (twin_pairs(names) == [(0, 1)] and names_no_people(names[-1])):
        raise InputError(f"{origin} is a list of calls, not a matrix; use read_edges.")


def _records(grid: Grid, origin: str, header: bool | None) -> Records:
    cells, start, names = grid.cells, first_full_row(grid.cells), grid.commented_names
    table = Records.below(cells, start, False, origin, grid.notes).without_footer()
    top = as_labels(table.rows.iloc[0])
    if header is not False:
        if len(set(names) & set(table.rows.iloc[:, 0])) > 1 and len(top) - len(names) in (0, 1):
            return replace(table, names=["", *names][-len(top) :])
        # A header with no corner cell is one short, like a title.
        above = set(cells.iloc[start - 1]) - {""} if start else set()
        if len(above) == len(top) - 1 > 1 and not _is_header(table.rows):
            return Records.below(cells, start - 1, True, origin, grid.notes)
    header = _is_header(table.rows) if header is None else header
    return Records.below(cells, start, header, origin, grid.notes)


def _is_header(grid: pd.DataFrame) -> bool:
    """Whether the first row holds labels, which may be numbers."""
    top, (n_rows, n_columns) = as_labels(grid.iloc[0]), grid.shape
    is_value, corner, rest = _is_value(top), top[0], top[1:]
    if not corner or (~is_value[1:] & (rest != "")).sum() > len(rest) / 2:
        return True
    if is_value[0]:  # only a header makes a square table taller than wide
        return n_rows == n_columns + 1 and top.is_unique and set(top) != {"0", "1"}
    return rest.is_unique and (
        set(rest) <= set(as_labels(grid.iloc[1:, 0]))
        or has_header_word(grid)
        or (n_columns != n_rows + 1 and _are_ids(rest, grid))
    )


def _is_value(text: pd.Index) -> np.ndarray:
    return text.str.casefold().isin(MISSING_WORDS) | np.isfinite(parse_numbers(text))


def _are_ids(numbers: pd.Index, grid: pd.DataFrame) -> bool:
    """Whether the numbers on an edge of the grid rise, and are mostly unlike the counts in it."""
    counts = pd.unique(grid.iloc[1:TOP_ROWS, 1:].to_numpy().ravel())
    rises = len(numbers) > 2 and (np.diff(parse_numbers(numbers)) > 0).all()
    return bool(rises and (numbers.isin(counts).mean() < 0.5 or len(numbers) > 9))


def _has_row_labels(records: Records, first: pd.Index, two_mode: bool | None) -> bool:
    (n, width), names = records.rows.shape, records.names
    if (names and "" in (names[0], names[-1])) or not _is_value(
        first[1:].drop("", errors="ignore")
    ).all():
        return True
    if width == n + 1 and not two_mode:
        return True
    if not first.is_unique or set(first) <= {"0", "1"}:
        return False
    if width == n and not two_mode and (not names or first[0] in ("0", "")):
        return False  # it starts on the diagonal
    return bool(
        two_mode
        or _are_ids(first, records.rows)
        or (names and names[0] not in first and set(names[1:]) <= set(first))
        or (names and width != n and has_header_word(pd.DataFrame([names[:1]])))
    )


def _labels(records: Records, two_mode: bool | None) -> tuple[pd.Index, pd.Index]:
    """Row and column labels. Where only one side has them, the other is in the same order."""
    (n, width), names = records.rows.shape, records.names
    check_no_list(names, records.origin)
    if not n:
        raise InputError(f"{records.origin} has no rows below its header.")
    first = as_labels(records.rows.iloc[:, 0])
    if plain_name(first[-1]) in _TOTALS:
        raise InputError(f"{records.where(-1)} holds totals; delete them, and any column of them.")
    if names and plain_name(names[-1]) in _TOTALS:
        raise InputError(f"The last column of {records.origin} holds totals; delete it.")
    if n > 1 and _is_value(first).all():
        for k in np.flatnonzero(~_is_value(as_labels(records.rows.iloc[0])))[:1]:
            column = as_labels(records.rows.iloc[:, k])
            if column.is_unique and not _is_value(column).any():
                raise InputError(
                    f"In {records.origin}, {records.describe(k)} holds text; if these are the "
                    "labels, make it the first column, and if not, delete it."
                )
    has_row_labels = _has_row_labels(records, first, two_mode)
    n_columns = width - has_row_labels
    names = names[:-1] if names and not names[-1] else names[has_row_labels:]
    if not two_mode and names and n == n_columns + 1:
        # One row too many is a mistake, not a second mode.
        has_values = [_is_value(as_labels(row)).any() for row in records.rows[:2].to_numpy()[:, 1:]]
        strays = np.flatnonzero(~first.isin(names) if all(has_values) else ~np.array(has_values))
        if len(strays) == 1:
            raise InputError(
                f"{records.where(strays[0])}, which starts with {first[strays[0]]!r}, is one too "
                "many: a matrix needs a row and a column for each node. Delete the row, or, if "
                "the columns are another kind of node, pass two_mode=True."
            )
    if not n_columns or (n != n_columns and not (two_mode or (names and has_row_labels))):
        raise InputError(
            f"{records.origin} has {counted(n, 'row')} and {counted(n_columns, 'column')} of "
            "values, but a matrix needs a row and a column for each node. If its columns are "
            "another kind of node, pass two_mode=True; for a list of calls, use read_edges."
        )
    rows = columns = distinct_labels(names or range(n_columns), f"the header of {records.origin}")
    if has_row_labels:
        codes, text = records.text(0)
        rows = distinct_labels(text[codes], f"the first column of {records.origin}")
    if two_mode:
        return rows if has_row_labels else as_labels(range(n)), columns
    return rows, columns if names else rows


def _values(records: Records, two_mode: bool | None) -> tuple[pd.DataFrame, list[str]]:
    """The counts under their labels, with NaN for unobserved pairs; and notes."""
    rows, columns = _labels(records, two_mode)
    check_intact(rows.append(columns))
    codes, cells = pd.factorize(records.rows.iloc[:, -len(columns) :].to_numpy().ravel())
    text = as_labels(cells)
    numbers, codes = parse_numbers(text), codes.reshape(len(rows), len(columns))
    folded = [labels.str.casefold().to_numpy() for labels in (rows, columns)]
    off_diagonal = (folded[0][:, None] != folded[1]) | bool(two_mode or len(rows) != len(columns))
    is_blank = text == ""
    unreadable = np.isnan(numbers) & ~is_blank & ~text.str.casefold().isin(MISSING_WORDS)
    if len(faults := np.argwhere(unreadable[codes] & off_diagonal)):
        i, j = faults[0]
        raise InputError(
            f"{records.where(i)} has {text[codes[i, j]]!r} under {columns[j]!r}; write a count "
            "in plain digits, or NA for a pair that was not observed."
        )
    values, notes = numbers[codes], list(records.notes)
    if (blanks := is_blank[codes] & off_diagonal).any():
        means_zero = not (values[off_diagonal] == 0).any()
        values[blanks] = 0 if means_zero else np.nan
        meaning = "no tie, since no cell is 0" if means_zero else "unobserved; write 0 for no tie"
        notes.append(f"Read {counted(blanks.sum(), 'blank cell')} as {meaning}.")
    return pd.DataFrame(values, rows, columns), notes
