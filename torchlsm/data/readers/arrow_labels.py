"""Text operations on a million labels, which are several times faster in Arrow."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def as_arrow(labels: pd.Index) -> pa.Array:
    return pa.array(labels, pa.large_string())


def matching(labels: pd.Index, pattern: str) -> np.ndarray:
    """Which labels match the whole of a pattern in RE2 syntax."""
    return np.asarray(pc.match_substring_regex(as_arrow(labels), f"^(?:{pattern})$"))


def numbered(labels: pd.Index, sort: bool) -> tuple[np.ndarray, pd.Index]:
    """A code for each label, and the label of each code."""
    codes, distinct = pd.arrays.ArrowExtensionArray(as_arrow(labels)).factorize()
    if sort:
        order = distinct.argsort()
        codes, distinct = order.argsort()[codes], distinct[order]
    return codes, pd.Index(distinct.to_numpy(object), dtype=object)
