"""How a Gaussian factor enters a block's linear predictor.

A loading is linear, η += design · θ. The same call with ``power=2`` on the factor's variances
gives the variance that it adds to η.
"""

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.pairs.problem import Index, at_ends, keep


class Loading(nn.Module):
    """Adds nothing; subclasses fill in the parts that they have."""

    tie_total: Tensor  # Σ y·design, which the block adds if `pair_mean`
    pair_mean = False  # whether `at_pairs` adds to the mean of η …
    pair_variance = False  # … and to its variance
    singles_out_columns = False  # whether columns with equal ties may still differ

    def __init__(self, factor: str) -> None:
        super().__init__()
        self.factor = factor

    def at_rows(self, value: Tensor, power: int) -> Tensor | None:
        return None

    def at_columns(self, value: Tensor, power: int) -> Tensor | None:
        return None

    def at_pairs(self, row: Index, column: Index) -> Tensor:
        """The design that belongs to neither end alone, as (K, *shape of the pairs).

        With ``pair_mean`` it multiplies the means, and its square the variances. Otherwise it
        multiplies the variances as it is.
        """
        raise NotImplementedError


class Intercept(Loading):
    def at_rows(self, value: Tensor, power: int) -> Tensor:
        return value[..., None]


class RowEffects(Loading):
    def at_rows(self, value: Tensor, power: int) -> Tensor:
        return value


class ColumnEffects(Loading):
    def at_columns(self, value: Tensor, power: int) -> Tensor:
        return value


class NodeFeatures(Loading):
    """Coefficients times the features (K, n) of the row's node, the column's, or their sum."""

    rows: Tensor | None
    columns: Tensor | None

    def __init__(self, factor: str, rows: np.ndarray | None, columns: np.ndarray | None) -> None:
        super().__init__(factor)
        keep(self, rows=rows, columns=columns)
        self.pair_variance = rows is not None and columns is not None
        self.singles_out_columns = columns is not None

    def at_rows(self, value: Tensor, power: int) -> Tensor | None:
        return None if self.rows is None else value @ self.rows**power

    def at_columns(self, value: Tensor, power: int) -> Tensor | None:
        return None if self.columns is None else value @ self.columns**power

    def at_pairs(self, row: Index, column: Index) -> Tensor:
        # (x_i + x_j)² has a cross term.
        assert self.rows is not None
        assert self.columns is not None
        return torch.mul(*at_ends(2 * self.rows, row, self.columns, column))


class TableFeature(Loading):
    """One coefficient times a table's entry for the pair."""

    table: Tensor
    pair_mean = pair_variance = singles_out_columns = True

    def __init__(self, factor: str, table: np.ndarray) -> None:
        super().__init__(factor)
        keep(self, table=table)

    def at_pairs(self, row: Index, column: Index) -> Tensor:
        return self.table[row, column][None]


class MatchFeature(Loading):
    """One coefficient times ``levels[1]`` if the nodes have the same code, else ``levels[0]``."""

    row_code: Tensor
    column_code: Tensor
    pair_mean = pair_variance = singles_out_columns = True

    def __init__(
        self, factor: str, rows: np.ndarray, columns: np.ndarray, levels: np.ndarray
    ) -> None:
        super().__init__(factor)
        # Codes as floats compare straight into a float tile, with no pass to convert it.
        keep(self, row_code=rows * 1.0, column_code=columns * 1.0)
        self.different, self.gap = float(levels[0]), float(levels[1] - levels[0])

    def at_pairs(self, row: Index, column: Index) -> Tensor:
        same = torch.sub(*at_ends(self.row_code, row, self.column_code, column)).eq_(0)
        return same.mul_(self.gap).add_(self.different)[None]
