"""Node labels as text."""

from typing import Any

import pandas as pd

from torchlsm.errors import InputError


def as_labels(values: Any) -> pd.Index:
    """The values as text, without surrounding spaces or the ``.0`` of a float column."""
    values = values.tolist() if hasattr(values, "tolist") else values
    text = pd.Index([str(value).strip() for value in values], dtype=object)
    return text.str.replace(r"^(\+?\d+)\.0$", r"\1", regex=True).astype(object)


def distinct_labels(values: Any, where: str) -> pd.Index:
    """As :func:`as_labels`, for a place in which each node appears once."""
    labels = as_labels(values)
    if labels.has_duplicates:
        repeated = labels[labels.duplicated()][0]
        raise InputError(f"The label {repeated!r} is repeated in {where}; give each node once.")
    return labels
