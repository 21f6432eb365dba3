"""The tables that a fit exports, and CSV that a spreadsheet can open safely."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.report.contents import Contents

MOST_EGOS_IN_PAIR_TABLES = 300
# A sign starts a formula too, unless all that follows is a phone number's digits and punctuation.
_FORMULA = r"\s*(?:[=@]|[+-](?![\d ().-]*$))"


def has_pair_tables(contents: Contents) -> bool:
    return 1 < len(contents.fit.network.egos) <= MOST_EGOS_IN_PAIR_TABLES


def _covariances(contents: Contents) -> pd.DataFrame:
    positions, covariances = contents.fit.positions(), contents.fit.position_covariances()
    entries = zip(*np.triu_indices(positions.shape[1]), strict=True)
    columns = {f"z{i + 1}_z{j + 1}": covariances[:, i, j] for i, j in entries}
    return pd.DataFrame(columns, positions.index)


# By file name; None where a table does not apply.
TABLES: dict[str, Callable[[Contents], pd.DataFrame | None]] = {
    "positions": lambda c: c.fit.positions(),
    "position_covariances": _covariances,
    "alter_positions": lambda c: c.fit.alter_positions() if c.fit.network.alters else None,
    "coefficients": lambda c: c.fit.coefficients(),
    "distances": lambda c: c.fit.distances() if has_pair_tables(c) else None,
    "link_probabilities": lambda c: c.fit.link_probabilities() if has_pair_tables(c) else None,
    "goodness_of_fit": lambda c: c.goodness,
    "restarts": lambda c: c.fit.restarts(),
    "trace": lambda c: pd.DataFrame({"elbo": c.fit.trace}).rename_axis("iteration"),
}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A named index becomes columns. Text that would run as a formula gains an apostrophe."""
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
    for k, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(k, _defused(table.iloc[:, k]))
    text = table.to_csv(index=False, header=list(_defused(pd.Series(table.columns))))
    # Without a byte order mark, Excel reads anything beyond ASCII in a local encoding.
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _defused(cells: pd.Series) -> pd.Series:
    text = cells.astype(str).astype(object)  # Arrow strings have no look-ahead
    return text.mask(text.str.match(_FORMULA, na=False), "'" + text)
