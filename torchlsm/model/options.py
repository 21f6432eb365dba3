"""The settings that define a model, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from torchlsm.errors import InputError

MAX_DIM = 64


@dataclass(frozen=True)
class ModelOptions:
    """See :class:`LatentSpaceModel`."""

    dim: int = 2
    preset: str | None = None
    prior_scale: float | str = 1.0
    alpha_prior: tuple[float, float] = (0.0, 2.0)
    beta_prior: tuple[float, float] = (0.0, 2.0)
    min_degree: int = 0
    pairs: str = "tiles"

    def __post_init__(self) -> None:
        check_whole("dim", self.dim, 1, MAX_DIM)
        check_whole("min_degree", self.min_degree, 0)
        if self.preset not in (None, "paper"):
            raise InputError(f"There is no preset {self.preset!r}; the only one is 'paper'.")
        if self.pairs not in ("auto", "tiles", "mesh", "sampled"):
            raise InputError(f"pairs must be auto, tiles, mesh or sampled, not {self.pairs!r}.")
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


def check_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


def check_seed(seed: Any) -> None:
    check_whole("seed", seed, 0, 2**63 - 1)


def _finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
