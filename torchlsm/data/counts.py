"""What may stand as the count of a tie."""

from collections.abc import Callable

import numpy as np

from torchlsm.errors import InputError

_LARGEST_EXACT = 2.0**53


def as_counts(values: np.ndarray, describe: Callable[[int], str]) -> np.ndarray:
    """The values as integers. ``describe(k)`` says where value ``k`` is, and what it holds."""
    valid = (values >= 0) & (values <= _LARGEST_EXACT) & (values == np.floor(values))
    if not valid.all():
        raise InputError(
            f"{describe(int(valid.argmin()))}, but a tie is a whole number from 0 up; "
            "give counts, or 1 for a tie and 0 for none."
        )
    return values.astype(np.int64)
