"""The tables of pairs that users give: two labels, and then a period, a layer, both or neither."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.slices import EVERY, Rows
from torchlsm.data.wording import examples
from torchlsm.errors import InputError

Axes = Mapping[str, Sequence[str]]  # a network's names of each "period" and "layer"


def as_table(pairs: Any) -> pd.DataFrame:
    return pairs if isinstance(pairs, pd.DataFrame) else pd.DataFrame(list(pairs))


def read_rows(
    table: pd.DataFrame, labels: pd.Index, n_egos: int, axes: Axes, two_mode: bool
) -> Rows:
    if len(table) and not 2 <= table.shape[1] <= 2 + sum(map(bool, axes.values())):
        more = " and ".join(f"its {axis}" for axis in axes if axes[axis])
        more = f", and then if you wish {more}" * bool(more)
        raise InputError(f"Each pair must be a row of two labels{more}.")
    index = numbers(table.iloc[:, :2].to_numpy(object).ravel(), labels, "node").reshape(-1, 2)
    for faulty, why in (
        (index[:, 0] == index[:, 1], "is one node twice"),
        (index.min(axis=1) >= n_egos, "joins two alters, and such pairs are outside the model"),
        (two_mode & (index.max(axis=1) < n_egos), "joins two egos of a two-mode network"),
    ):
        if faulty.any():
            raise InputError(f"The pair {tuple(labels[index[faulty][0]])} {why}.")
    places = dict.fromkeys(axes, np.full(len(index), EVERY))
    for position, axis in enumerate(named_axes(table, axes), 2):
        places[axis] = numbers(table.iloc[:, position].to_numpy(object), axes[axis], axis)
    return Rows(index.T, **places)


def named_axes(table: pd.DataFrame, axes: Axes) -> list[str]:
    """What the columns after the labels hold. A period comes first, unless it clearly does not."""
    if not len(table) or table.shape[1] < 3:
        return []
    first = as_labels(table.iloc[:1, 2])[0]
    is_layer = first in axes["layer"] and (
        table.columns[2] == "layer" or first not in axes["period"]
    )
    return ["period", "layer"][:: -1 if is_layer or not axes["period"] else 1][: table.shape[1] - 2]


def numbers(values: Any, names: Any, noun: str) -> np.ndarray:
    """The position of each value among ``names``."""
    codes, distinct = pd.factorize(np.asarray(values, object), use_na_sentinel=False)
    distinct = as_labels(distinct)
    index = names if isinstance(names, pd.Index) else pd.Index(names, object)
    if ((found := index.get_indexer(distinct)) < 0).any():
        choice = "" if noun == "node" else f"; its {noun}s are {examples(names, 12)}"
        raise InputError(f"The network has no {noun} {distinct[found < 0][0]!r}{choice}.")
    return found[codes]
