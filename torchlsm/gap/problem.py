"""What stays fixed during a fit: the distinct rows and the priors."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.gap.factors import Dirichlet

_SAMPLED_ROWS, _SAMPLED_CELLS = 1200, 100_000  # at least


@dataclass(frozen=True)
class Priors:
    """Each pair is the two parameters of a Beta distribution."""

    cluster_concentration: float = 1.0  # α
    and_probability: float = 0.5  # ι
    gap_probability: float = 0.5  # ρ
    top: tuple[float, float] = (9.0, 1.0)  # β in the upper mode of a group with a gap
    bottom: tuple[float, float] = (1.0, 9.0)  # β in the lower mode
    unimodal: tuple[float, float] = (2.0, 2.0)  # β without a gap
    top_share: tuple[float, float] = (1.0, 1.0)  # σ
    column_rate: tuple[float, float] = (1.0, 1.0)  # ς

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith("probability"):
                valid, wanted = _is_positive(value) and value < 1, "between 0 and 1"
            elif name.endswith("concentration"):
                valid, wanted = _is_positive(value), "a positive number"
            else:
                is_pair = isinstance(value, tuple | list) and len(value) == 2
                valid, wanted = is_pair and all(map(_is_positive, value)), "two positive numbers"
            if not valid:
                raise InputError(f"{name} must be {wanted}, not {value!r}.")
            if isinstance(value, list):
                object.__setattr__(self, name, tuple(value))
        if self.top[0] / self.top[1] <= self.bottom[0] / self.bottom[1]:
            raise InputError("The prior top must have a higher mean than the prior bottom.")


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


class Problem:
    """``cells`` is columns × distinct rows, and ``repeats`` says how often each row occurs."""

    def __init__(self, cells: Tensor, repeats: Tensor, priors: Priors) -> None:
        self.cells, self.repeats, self.priors = cells, repeats, priors
        self.n_columns = len(cells)
        self.weighted_cells = (cells * repeats).T
        self.column_counts = self.weighted_cells.sum(0)
        self.rows_on, self.column_sizes = cells.nonzero()[:, 1], cells.count_nonzero(1)
        self.column_starts = self.column_sizes.cumsum(0) - self.column_sizes
        self.n_rows = repeats.sum()
        self.group_concentration = 1 / self.n_columns  # a
        self.modes = Dirichlet(cells.new_tensor([priors.top, priors.bottom, priors.unimodal]))
        self.top_share = Dirichlet(cells.new_tensor(priors.top_share))
        self.column_rate = Dirichlet(cells.new_tensor(priors.column_rate))
        self.log_gap = self.log_pair(priors.gap_probability)
        self.log_and = self.log_pair(priors.and_probability)

    @property
    def is_long(self) -> bool:
        """Whether a sample of the rows can guide the search at far less cost."""
        return len(self.repeats) > 2 * self._sample_size

    def sample(self, rng: np.random.Generator) -> tuple["Problem", Tensor]:
        """With the distinct rows that it has."""
        share = self._sample_size / len(self.repeats)
        repeats = self.tensor(rng.binomial(self.repeats.long().cpu().numpy(), share))
        rows = repeats.nonzero()[:, 0]
        return Problem(self.cells[:, rows], repeats[rows] / share, self.priors), rows

    @property
    def _sample_size(self) -> int:
        return max(_SAMPLED_ROWS, _SAMPLED_CELLS // self.n_columns)

    def log_pair(self, probability: float) -> Tensor:
        return self.cells.new_tensor([math.log(probability), math.log1p(-probability)])

    def tensor(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(values, dtype=dtype or self.cells.dtype, device=self.cells.device)
