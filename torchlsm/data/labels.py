"""Node labels as text."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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


def as_arrow(labels: pd.Index) -> pa.Array:
    """For text operations on a million labels, which are several times faster in Arrow."""
    return pa.array(labels, pa.large_string())


def matching(labels: pd.Index, pattern: str) -> np.ndarray:
    """Which labels match the whole of a pattern in RE2 syntax."""
    return np.asarray(pc.match_substring_regex(as_arrow(labels), f"^(?:{pattern})$"))


def numbered(labels: pd.Index, sort: bool) -> tuple[np.ndarray, pd.Index]:
    """A code for each label, and the label of each code."""
    codes, distinct = pd.arrays.ArrowExtensionArray(as_arrow(labels)).factorize()
    order = distinct.argsort() if sort else np.arange(len(distinct))
    return order.argsort()[codes], pd.Index(distinct[order].to_numpy(object), dtype=object)


def distinct_labels(values: Any, where: str) -> pd.Index:
    """As :func:`as_labels`, for a place in which each node appears once."""
    labels = as_labels(values)
    if labels.has_duplicates:
        repeated = labels[labels.duplicated()][0]
        raise InputError(f"The label {repeated!r} is repeated in {where}; give each node once.")
    return labels
