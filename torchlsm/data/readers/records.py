"""Rows under a header, from a file or a DataFrame, and their columns by name."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.readers.cells import read_cells, read_sheets
from torchlsm.data.readers.files import Source as Source
from torchlsm.data.readers.files import local_path
from torchlsm.data.readers.headers import find_start, plain_name, row_naming
from torchlsm.data.readers.parquet import is_parquet, read_parquet
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

Column = str | int


@dataclass(frozen=True)
class Records:
    """``rows`` is indexed by the row numbers that messages quote. No ``names`` means no header."""

    rows: pd.DataFrame
    names: list[str]
    origin: str
    notes: list[str]

    @classmethod
    def read(
        cls, source: Source, encoding: str, separator: str | None, header: bool | None
    ) -> Self:
        """The table in a DataFrame, a file or the first sheet of a workbook."""
        if isinstance(source, pd.DataFrame):
            return cls._of_frame(source, "the DataFrame")
        path = local_path(source)
        if is_parquet(path):
            return cls._of_parquet(path, path.name)
        cells, notes = read_cells(path, encoding, separator)
        return cls._in_grid(cells, header, (), path.name, notes)

    @classmethod
    def of_sheets(
        cls,
        source: Path | pd.DataFrame,
        origin: str,
        encoding: str,
        separator: str | None,
        header: bool | None,
        expected: Iterable[Iterable[str]],
    ) -> list[Self]:
        """A table for each sheet. A row with an ``expected`` group of names is its header."""
        if isinstance(source, pd.DataFrame):
            return [cls._of_frame(source, origin)]
        if is_parquet(source):
            return [cls._of_parquet(source, origin)]
        sheets = read_sheets(source, origin, encoding, separator)
        origins = (
            [f"sheet {name!r} of {origin}" for name in sheets] if len(sheets) > 1 else [origin]
        )
        return [
            cls._in_grid(cells, header, expected, own_origin, [])
            for cells, own_origin in zip(sheets.values(), origins, strict=True)
        ]

    @classmethod
    def _of_frame(cls, frame: pd.DataFrame, origin: str) -> Self:
        return cls(frame, list(as_labels(frame.columns)), origin, [])

    @classmethod
    def _of_parquet(cls, path: Path, origin: str) -> Self:
        frame = read_parquet(path)
        return cls._of_frame(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), origin)

    @classmethod
    def _in_grid(
        cls,
        cells: pd.DataFrame,
        header: bool | None,
        expected: Iterable[Iterable[str]],
        origin: str,
        notes: list[str],
    ) -> Self:
        start = None if header is False else row_naming(cells, expected)
        start, has_header = find_start(cells, header) if start is None else (start, True)
        if header is None and not has_header:
            notes.append(
                f"Row {cells.index[start]} of {origin} was read as data; "
                "if it names the columns, pass header=True."
            )
        return cls.below(cells, start, has_header, origin, notes)

    @classmethod
    def below(
        cls, cells: pd.DataFrame, start: int, has_header: bool, origin: str, notes: list[str]
    ) -> Self:
        """The table whose first row is at position ``start`` of a grid of text."""
        if start:
            titles = (" ".join(row).strip() for row in cells[:start].to_numpy())
            skipped = f"Skipped {counted(start, 'row')} above the table in {origin}"
            notes = [*notes, f"{skipped}: {examples(titles)}."]
        grid = cells.to_numpy()[start:]
        cells = cells.iloc[start:, [any(column) for column in grid.T]]
        if not has_header:
            return cls(cells, [], origin, notes)

        header, rows = cells.iloc[0], cells[1:]
        alike = rows[rows.iloc[:, -1].to_numpy() == header.iloc[-1]]
        if len(copies := alike.index[(alike == header).all(axis=1)]):
            notes = [*notes, f"Skipped {counted(len(copies), 'repeat')} of the header in {origin}."]
            rows = rows.drop(copies)
        return cls(rows, list(as_labels(header)), origin, notes)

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
        if str(column).isdecimal() and int(column) < self.rows.shape[1]:
            return int(column)
        names = f"one of {examples(self.names, 12)}, or " if self.names else ""
        raise InputError(
            f"There is no column {column!r} in {self.origin}; "
            f"give {names}a number from 0 to {self.rows.shape[1] - 1}."
        )

    def describe(self, position: int) -> str:
        name = self.names[position] if self.names else ""
        return f"column {name!r}" if name else f"column {position}"

    def where(self, row: int) -> str:
        return f"Row {self.rows.index[row]} of {self.origin}"

    def text(self, position: int) -> tuple[np.ndarray, pd.Index]:
        """A column without gaps, as a code for each row and the text of each code."""
        codes, values = pd.factorize(self.rows.iloc[:, position].values)
        text = as_labels(values)
        empty = np.append(text == "", True)[codes]  # a missing value has the code -1
        if empty.any():
            raise InputError(
                f"{self.where(int(empty.argmax()))} has nothing in {self.describe(position)}; "
                "fill it in or delete the row."
            )
        return codes, text

    def check_width(self) -> None:
        """Refuse cells to the right of the header: the sign of a row that has slipped."""
        width = max((k + 1 for k, name in enumerate(self.names) if name), default=0)
        beyond = (self.rows.iloc[:, width:] != "").any(axis=1) if width else np.zeros(0, bool)
        if beyond.any():
            raise InputError(
                f"{self.where(int(beyond.argmax()))} has more cells than the header; name every "
                "column, and put quotes around cells that contain the separator."
            )
