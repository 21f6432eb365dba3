"""The labelled form of a set of positions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def position_table(positions: np.ndarray, labels: Sequence[str]) -> pd.DataFrame:
    """One row per label, with columns z1 … zD."""
    columns = [f"z{axis + 1}" for axis in range(positions.shape[1])]
    return pd.DataFrame(positions, pd.Index(labels, name="label"), columns, copy=True)
