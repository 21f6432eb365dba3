"""What may stand as the count of a tie."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from torchlsm.errors import InputError

MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none"}
_LARGEST_EXACT = 2.0**53


def as_counts(values: np.ndarray, describe: Callable[[int], str]) -> np.ndarray:
    """The values as integers. ``describe(k)`` says where value ``k`` is, and what it holds."""
    valid = (values >= 0) & (values <= _LARGEST_EXACT) & (values == np.floor(values))
    if not valid.all():
        raise InputError(
            f"{describe(int(valid.argmin()))}, but a tie is a whole number from 0 up; "
            "give counts in plain digits, or 1 for a tie and 0 for none."
        )
    return values.astype(np.int64)


def parse_numbers(text: pd.Index) -> np.ndarray:
    """Floats, with NaN for text that is not a number or could be either of two."""
    spelled = text.str.casefold().to_series().replace({"true": "1", "false": "0"})
    values = pd.to_numeric(spelled, errors="coerce").to_numpy(float)
    # Beside numbers that have no decimals, 2.000 may well be two thousand.
    ambiguous = text.str.fullmatch(r"[1-9]\d{0,2}\.000") & text.str.isdecimal().any()
    return np.where(ambiguous, np.nan, values)
