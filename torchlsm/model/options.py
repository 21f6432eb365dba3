"""The settings that define a model, checked once."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from torchlsm.errors import InputError, check_choice, check_whole

MAX_DIM = 64
WAYS_TO_SUM = "auto", "tiles", "mesh", "sampled", "plain"


@dataclass(frozen=True)
class ModelOptions:
    """See :class:`LatentSpaceModel`."""

    dim: int = 2
    preset: str | None = None
    prior_scale: float | str = 1.0
    alpha_prior: tuple[float, float] = (0.0, 2.0)
    beta_prior: tuple[float, float] = (0.0, 2.0)
    min_degree: int = 0
    variance: str = "shared"
    pairs: str = "tiles"
    drift: bool = True

    def __post_init__(self) -> None:
        check_whole("dim", self.dim, 1, MAX_DIM)
        check_whole("min_degree", self.min_degree, 0)
        if self.preset not in (None, "paper"):
            raise InputError(f"There is no preset {self.preset!r}; the only one is 'paper'.")
        if self.drift not in (True, False):
            raise InputError(f"drift must be true or false, not {self.drift!r}.")
        check_choice("variance", self.variance, ("shared", "node"))
        check_choice("pairs", self.pairs, WAYS_TO_SUM)
        if self.prior_scale != "learn" and not (_finite(self.prior_scale) and self.scale > 0):
            raise InputError(f"prior_scale must be positive or 'learn', not {self.prior_scale!r}.")
        for name in ("alpha_prior", "beta_prior"):
            prior = getattr(self, name)
            is_pair = isinstance(prior, tuple | list) and len(prior) == 2
            if not (is_pair and all(map(_finite, prior)) and prior[1] > 0):
                raise InputError(f"{name} must be a mean and a positive variance, not {prior!r}.")

    @property
    def scale(self) -> float:
        """σ, or the value to start from if it is learned."""
        return 1.0 if self.prior_scale == "learn" else float(self.prior_scale)


def _finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
