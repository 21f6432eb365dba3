"""The list of egos, given as labels or as a file."""

from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.readers.cells import read_cells
from torchlsm.data.readers.files import PARQUET, Source, format_of, local_path
from torchlsm.data.readers.headers import footer_length, has_header_word, is_header
from torchlsm.data.readers.parquet import read_parquet
from torchlsm.data.readers.records import SKIPPED_BELOW, Records, skipped_notes
from torchlsm.data.wording import counted, examples

_MOST_HEADINGS = 10


def read_ego_list(
    egos: Source | Iterable[Any], encoding: str, in_data: Callable[[pd.Index], np.ndarray]
) -> tuple[pd.Index, list[str]]:
    """The labels in their given order, and notes. ``in_data`` flags those that have calls."""
    if isinstance(egos, pd.DataFrame):
        return as_labels(egos.iloc[:, _label_column(egos, in_data)].dropna()), []
    if not isinstance(egos, str | PathLike):
        return as_labels(egos), []

    path = local_path(egos)
    if format_of(path, encoding) in PARQUET:
        return read_ego_list(read_parquet(path), encoding, in_data)
    grid = read_cells(path, encoding, None, split_spaces=False)  # Mary Lou is one ego
    cells, notes = grid.cells, grid.notes
    footer = cells[len(cells) - footer_length(cells) :]
    if not in_data(as_labels(footer.iloc[:, 0])).any():
        cells, notes = (
            cells.drop(footer.index),
            notes + skipped_notes(footer, SKIPPED_BELOW, path.name),
        )
    if len(cells) == 1 and in_data(as_labels(cells.iloc[0])).sum() > 1:
        cells = cells.loc[:, cells.iloc[0] != ""].T  # a list written on one line
    column = cells.iloc[:, [_label_column(cells, in_data)]]
    start = _first_label(column, in_data)
    records = Records(column[start:], [], path.name, notes)
    codes, text = records.text(0)
    above = [cell for cell in column.iloc[:start, 0] if cell]
    under = f", under the heading {examples(above)}" if above else ""
    return text[codes], [*notes, f"Read {counted(len(text), 'ego')} from {path.name}{under}."]


def _label_column(table: pd.DataFrame, in_data: Callable[[pd.Index], np.ndarray]) -> int:
    """The first column that matches the data, passing over row numbers."""

    def merit(position: int) -> tuple[bool, bool]:
        labels = as_labels(table.iloc[:, position])
        steps = pd.to_numeric(labels.to_series(), errors="coerce").dropna().diff()[1:]
        return bool(in_data(labels).any()), not (len(steps) and (steps == 1).all())

    return max(range(table.shape[1]), key=merit)


def _first_label(column: pd.DataFrame, in_data: Callable[[pd.Index], np.ndarray]) -> int:
    """Where titles and the header end. Egos without calls may come before the first with any."""
    first_known = int(in_data(as_labels(column.iloc[:, 0])).argmax())
    above = range(min(first_known, _MOST_HEADINGS))
    for row in reversed(above):
        if has_header_word(column[row:]):
            return row + 1
    return next((row for row in above if not is_header(column[row:])), len(above))
