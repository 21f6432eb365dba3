"""Node labels as text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.errors import InputError

_WHOLE_FLOAT = re.compile(r"(\+?\d+)[.,]00?")
# Exports write '0612' or ="0612" to keep a spreadsheet from dropping the zero.
_QUOTED_NUMBER = re.compile(r"(?:'|=\")([\d+(-][\d ()+./:-]*)['\"]?")
# Invisible marks that come along when a number is copied from a phone or files are joined.
_PADDING = " \ufeff\u200b\u200e\u200f\u202a\u202c\u202d"


def as_labels(values: Any) -> pd.Index:
    """The values as text, without outer spaces, quotes around a number or a float's ``.0``."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | int):
        values = [values]
    elif isinstance(values, set | frozenset):
        values = sorted(values, key=str)  # a set's own order changes from run to run
    return pd.Index([_as_label(str(value)) for value in values], dtype=object)


def _as_label(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text  # as most are
    if not text.isascii():  # spellings that no reader could tell apart
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip(_PADDING)
    text = text.strip()
    if text[:1] in "'=" and (quoted := _QUOTED_NUMBER.fullmatch(text)):
        text = quoted[1]
    whole = _WHOLE_FLOAT.fullmatch(text) if "." in text or "," in text else None
    return whole[1] if whole else text


def distinct_labels(values: Any, where: str) -> pd.Index:
    """As :func:`as_labels`, for a place in which each node appears once."""
    labels = as_labels(values)
    if labels.has_duplicates:
        repeated = labels[labels.duplicated()][0]
        raise InputError(f"The label {repeated!r} is repeated in {where}; give each node once.")
    return labels


def position_table(positions: np.ndarray, labels: Sequence[str]) -> pd.DataFrame:
    """One row per label, with columns z1 … zD."""
    columns = [f"z{axis + 1}" for axis in range(positions.shape[1])]
    return pd.DataFrame(positions, pd.Index(labels, name="label"), columns, copy=True)
