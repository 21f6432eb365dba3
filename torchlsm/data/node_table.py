"""A table with one row for each node."""

import warnings

import numpy as np
import pandas as pd

from torchlsm.data.counts import MISSING_WORDS, parse_numbers
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.readers.cells import ONLY_SHEET
from torchlsm.data.readers.files import PARQUET, Source, format_of, local_path
from torchlsm.data.readers.records import SKIPPED_BELOW, Records
from torchlsm.data.readers.spellings import Speller, check_intact
from torchlsm.data.wording import examples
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
        # A DataFrame has no notes in which to say so.
        if note.startswith(ONLY_SHEET) or SKIPPED_BELOW in note:
            warnings.warn(note, stacklevel=2)
    records.check_width()
    codes, text = records.text(0)
    check_intact(text)
    labels = Speller(phone_region).respell(text)[codes]
    if not allow_repeats:
        labels = distinct_labels(labels, records.origin)
    table = records.rows.iloc[:, 1:].set_axis(labels.rename("label"))
    if records.names:
        table = table.set_axis(distinct_labels(records.names[1:], "the header"), axis=1)
    is_typed = isinstance(data, pd.DataFrame) or format_of(local_path(data), encoding) in PARQUET
    return table if is_typed else table.apply(_typed)


def _typed(column: pd.Series) -> pd.Series:
    text = as_labels(column)
    is_missing = text.str.casefold().isin({"", *MISSING_WORDS})
    # 1,200 alone could be either; beside 980,5 the comma is a decimal one.
    has_decimal_comma = text.str.fullmatch(r"-?\d+,(\d\d?|\d{4,})").any()
    has_decimal_comma &= not text.str.contains(".", regex=False).any()  # 1.200 may be thousands
    numbers = parse_numbers(text.str.replace(",", ".") if has_decimal_comma else text)
    is_code = text.str.fullmatch(r"0\d+|\+\d{7,}").any()  # a postcode or a phone number
    if not is_code:
        if not (unread := np.isnan(numbers) & ~is_missing).any():
            return pd.Series(numbers, column.index)
        if text[~is_missing].str.fullmatch(r"-?\d[\d,' ]*(\.\d+)?|[\d.]+,\d+").mean() > 0.5:
            warnings.warn(
                f"The column {column.name!r} was read as text because of {examples(text[unread])}; "
                "if it holds numbers, write them in plain digits, and NA where one is missing.",
                stacklevel=2,
            )
    return pd.Series(text.where(text != ""), column.index)
