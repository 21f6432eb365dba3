"""A table with one row for each node."""

import warnings

import numpy as np
import pandas as pd

from torchlsm.data.cells import ONLY_SHEET
from torchlsm.data.counts import MISSING_WORDS, parse_numbers
from torchlsm.data.files import local_path
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.parquet import is_parquet
from torchlsm.data.records import Records, Source
from torchlsm.data.spellings import check_intact, respell
from torchlsm.errors import InputError


def read_node_table(
    data: Source,
    *,
    allow_repeats: bool = False,
    phone_region: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> pd.DataFrame:
    """Read a table whose first column holds labels, which become its index, as text.

    A column of a file is numeric if all its cells are numbers, blank or ``NA``; blanks are
    missing values. A repeated label is an error, unless ``allow_repeats``. The other options are
    those of ``read_edges``.
    """
    records = Records.read(data, encoding, separator, header)
    if not records.names and header is None:
        raise InputError(
            f"{records.where(0)} looks like data, not column names; add a header, or say which "
            "it is with the header option."
        )
    for note in records.notes:
        if note.startswith(ONLY_SHEET):  # a DataFrame has no notes in which to say so
            warnings.warn(note, stacklevel=2)
    records.check_width()
    codes, text = records.text(0)
    check_intact(text)
    labels = respell(text, phone_region)[codes]
    if not allow_repeats:
        labels = distinct_labels(labels, records.origin)
    table = records.rows.iloc[:, 1:].set_axis(labels.rename("label"))
    if records.names:
        table = table.set_axis(distinct_labels(records.names[1:], "the header"), axis=1)
    is_typed = isinstance(data, pd.DataFrame) or is_parquet(local_path(data))
    return table if is_typed else table.apply(_typed)


def _typed(column: pd.Series) -> pd.Series:
    text = as_labels(column)
    numbers = parse_numbers(text)
    if (np.isnan(numbers) == text.str.casefold().isin({"", *MISSING_WORDS})).all():
        return pd.Series(numbers, column.index)
    return pd.Series(text.where(text != ""), column.index)
