"""Rows under a header, from a file or a DataFrame, and their columns by name."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.readers.arrow_labels import numbered
from torchlsm.data.readers.cells import SPACES, Grid, read_cells, read_sheets
from torchlsm.data.readers.column_names import plain_name
from torchlsm.data.readers.files import PARQUET, Source, format_of, local_path
from torchlsm.data.readers.headers import (
    NamesEnds,
    find_start,
    footer_length,
    has_header_word,
    row_naming,
)
from torchlsm.data.readers.options import Column, Reading
from torchlsm.data.readers.parquet import read_parquet
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

_SAMPLE_ROWS = 10_000  # enough for two columns of a million labels to share a hundred
SKIPPED_BELOW = "below the table"


@dataclass(frozen=True)
class Records:
    """``rows`` has the row and column numbers that messages quote. No ``names`` is no header."""

    rows: pd.DataFrame
    names: list[str]
    origin: str
    notes: list[str]
    declared: str | None = None  # see Grid
    split_at_spaces: bool = False
    unit: str = "Row"

    @classmethod
    def read(
        cls, source: Source, encoding: str, separator: str | None, header: bool | None
    ) -> Self:
        """The table in a DataFrame, a file or the first sheet of a workbook."""
        if isinstance(source, pd.DataFrame):
            return cls.of_frame(source, "the DataFrame")
        path = local_path(source)
        if format_of(path, encoding) in PARQUET:
            return cls._of_parquet(path, path.name)
        return cls._in_grid(
            read_cells(path, encoding, separator), header, lambda _: False, path.name
        )

    @classmethod
    def of_sheets(
        cls, source: Path | pd.DataFrame, origin: str, reading: Reading, names_ends: NamesEnds
    ) -> list[Self]:
        """A table for each sheet. A row that ``names_ends`` is its header."""
        if isinstance(source, pd.DataFrame):
            return [cls.of_frame(source, origin)]
        if format_of(source, reading.encoding) in PARQUET:
            return [cls._of_parquet(source, origin)]
        sheets = read_sheets(source, origin, reading.encoding, reading.separator)
        origins = (
            [f"sheet {name!r} of {origin}" for name in sheets] if len(sheets) > 1 else [origin]
        )
        return [
            cls._in_grid(grid, reading.header, names_ends, own_origin)
            for grid, own_origin in zip(sheets.values(), origins, strict=True)
        ]

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, origin: str) -> Self:
        rows = frame.set_axis(range(frame.shape[1]), axis=1)
        return cls(rows, list(as_labels(frame.columns)), origin, [])

    @classmethod
    def _of_parquet(cls, path: Path, origin: str) -> Self:
        frame = read_parquet(path)
        return cls.of_frame(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), origin)

    @classmethod
    def _in_grid(cls, grid: Grid, header: bool | None, names_ends: NamesEnds, origin: str) -> Self:
        cells, notes = grid.cells, list(grid.notes)
        start = None if header is False else row_naming(cells, names_ends)
        start, has_header = find_start(cells, header) if start is None else (start, True)
        table = cls.below(cells, start, has_header, origin, notes).without_footer()
        table = replace(table, declared=grid.declared, split_at_spaces=grid.separator == SPACES)
        names = grid.commented_names
        if (
            header is not False
            and len(names) == table.rows.shape[1]
            and not (has_header and find_start(cells, None)[1])
            and (
                names_ends(names)
                or has_header_word(pd.DataFrame([names]))
                or grid.separator in grid.comments[-1]
            )
        ):
            table = cls.below(cells, start, False, origin, notes).without_footer()
            return replace(table, names=names, declared=grid.declared)
        if header is None and not has_header:
            table.notes.append(
                f"Row {cells.index[start]} of {origin} was read as data; "
                "if it names the columns, pass header=True."
            )
        return table

    @classmethod
    def below(
        cls, cells: pd.DataFrame, start: int, has_header: bool, origin: str, notes: list[str]
    ) -> Self:
        """The table whose first row is at position ``start`` of a grid of text."""
        notes = [*notes, *skipped_notes(cells[:start], "above the table", origin)]
        cells = _without_empty_columns(cells[start:])
        if not has_header:
            return cls(cells, [], origin, notes)

        header, rows = cells.iloc[0], cells[1:]
        alike = rows[rows.iloc[:, 0].to_numpy() == header.iloc[0]]
        if len(copies := alike.index[(alike == header).all(axis=1)]):
            notes = [*notes, f"Skipped {counted(len(copies), 'repeat')} of the header in {origin}."]
            rows = rows.drop(copies)
        return cls(rows, list(as_labels(header)), origin, notes)

    def without_footer(self) -> Self:
        if not (length := footer_length(self.rows)):
            return self
        notes = [*self.notes, *skipped_notes(self.rows[-length:], SKIPPED_BELOW, self.origin)]
        rows = self.rows[:-length]
        return replace(self, rows=rows if self.names else _without_empty_columns(rows), notes=notes)

    def has(self, names: Iterable[str]) -> bool:
        """Whether there is a column with each of these names, in any letter case."""
        return set(map(plain_name, names)) <= set(map(plain_name, self.names))

    def find(self, name: Column) -> int | None:
        """The position of the column with this name, in any letter case."""
        for spell in (str, plain_name):
            found = [k for k, own in enumerate(self.names) if spell(own) == spell(name)]
            if len(found) > 1:
                raise InputError(
                    f"{self.origin} has {len(found)} columns named {name!r}; rename all but one."
                )
            if found:
                return found[0]
        return None

    def position(self, column: Column) -> int:
        """The position of a column given by name, or by number from 0."""
        if (found := self.find(column)) is not None:
            return found
        if str(column).isdecimal() and int(column) in self.rows.columns:
            return self.rows.columns.get_loc(int(column))
        names = f"one of {examples(self.names, 12)}, or " if self.names else ""
        raise InputError(
            f"There is no column {column!r} in {self.origin}; give {names}the number of one "
            f"that is not empty, from 0 to {max(self.rows.columns, default=0)}."
        )

    def name(self, position: int) -> str:
        return self.names[position] if self.names else ""

    def describe(self, position: int) -> str:
        name = self.name(position)
        return f"column {name!r}" if name else f"column {self.rows.columns[position]}"

    def where(self, row: int) -> str:
        return f"{self.unit} {self.rows.index[row]} of {self.origin}"

    @cached_property
    def spread(self) -> pd.DataFrame:
        """Rows from all over the table; all of them, if it is short."""
        if len(self.rows) <= _SAMPLE_ROWS:
            return self.rows
        # At random, since every kth row could be one of a repeating pattern.
        chosen = np.random.default_rng(0).choice(len(self.rows), _SAMPLE_ROWS, replace=False)
        return self.rows.iloc[np.sort(chosen)]

    def sample(self, position: int) -> pd.Index:
        """The text of a column in the rows of ``spread``."""
        codes, text = _coded(self.spread.iloc[:, position])
        return text[codes]

    def text(self, position: int, allow_gaps: bool = False) -> tuple[np.ndarray, pd.Index]:
        """A column as a code for each row, and the text of each code. A gap has no text."""
        codes, text = _coded(self.rows.iloc[:, position])
        if not allow_gaps:
            self.check_filled(position, (text == "")[codes])
        return codes, text

    def check_filled(self, position: int, is_empty: np.ndarray) -> None:
        if is_empty.any():
            raise InputError(
                f"{self.where(int(is_empty.argmax()))} has nothing in {self.describe(position)}; "
                "fill it in or delete the row."
            )

    def check_width(self) -> None:
        """Refuse rows that have slipped from under their header."""
        if self.split_at_spaces and len(self.rows) and not any(self.rows.iloc[:, -1]):
            raise InputError(
                f"The header of {self.origin} has more words than its rows have cells; write each "
                "column's name as one word."
            )
        width = max((k + 1 for k, name in enumerate(self.names) if name), default=0)
        beyond = (self.rows.iloc[:, width:] != "").any(axis=1) if width else np.zeros(0, bool)
        if beyond.any():
            raise InputError(
                f"{self.where(int(beyond.argmax()))} has more cells than the header; name every "
                "column, and put quotes around cells that contain the separator."
            )


def skipped_notes(rows: pd.DataFrame, where: str, origin: str) -> list[str]:
    texts = [" ".join(map(str, row)).strip() for row in rows.to_numpy()]
    note = f"Skipped {counted(len(texts), 'row')} {where} in {origin}: {examples(texts)}."
    return [note] if texts else []


def _without_empty_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """The others are numbered as in the file, counting from the first of them."""
    cells = cells.iloc[:, [any(column.to_numpy()) for _, column in cells.items()]]
    return cells.set_axis(cells.columns - cells.columns[0], axis=1)


def _coded(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    if column.dtype == object and isinstance(next(iter(column), None), list | tuple | np.ndarray):
        column = column.map(lambda people: "; ".join(as_labels(people)), na_action="ignore")
    if column.dtype == object and pd.api.types.infer_dtype(column, skipna=False) == "string":
        codes, values = numbered(column, sort=False)
        return codes, as_labels(values)
    codes, values = pd.factorize(column.to_numpy() if column.dtype == object else column.array)
    if codes.min(initial=0) >= 0:
        return codes, as_labels(values)
    return codes + 1, as_labels(values).insert(0, "")  # a missing value has the code -1
