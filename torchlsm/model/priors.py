"""Priors on the unknowns."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions, nn

from torchlsm.errors import InputError, check_whole
from torchlsm.model.tensors import Values

LOG_2PI = math.log(2 * math.pi)
_NEARLY_ZERO = 0.1
_MOST_COMPONENTS = 100
_POINTS_FOR_KMEANS = 5000


class Prior(nn.Module):
    """The prior of one position. Subclasses write ``forward``. Their weights are point estimates.

    Example::

        class Student(lsm.Prior):
            def forward(self):
                return torch.distributions.StudentT(4.0)
    """

    closed_form = False  # whether `log_density` takes a variance into account

    def forward(self, *args: Any, **unknowns: Any) -> distributions.Distribution:
        """A distribution over the whole space: of one position, or of each of its coordinates."""
        raise NotImplementedError

    def unknowns(self, dim: int) -> dict[str, tuple[np.ndarray, float]]:
        """Arrays that are learned and sampled with the model, with a Gaussian prior's mean and
        standard deviation. They reach ``forward`` as keywords, with any batch axes."""
        return {}

    def start(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Starting values for those unknowns, from a map."""
        return {}

    def given(self, values: Values) -> distributions.Distribution:
        return self(**{name: values[name] for name in self.unknowns(1)})

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        """Of each of the points (..., n, D)."""
        # A diverged trajectory must get a NaN and be rejected, where torch's checks would raise.
        checked = distributions.Distribution._validate_args
        distributions.Distribution.set_default_validate_args(False)
        try:
            distribution = self.given(values)
            log_density = distribution.log_prob(points.movedim(-2, 0)).movedim(0, -1)
        finally:
            distributions.Distribution.set_default_validate_args(checked)
        return log_density if distribution.event_shape else log_density.sum(-2)


class Gaussian(Prior):
    """Independent Gaussians. If a state holds ``log_scale``, that replaces ``variance``."""

    closed_form = True

    def __init__(self, mean: Any = 0.0, variance: float = 1.0, log_scale: str = "") -> None:
        super().__init__()
        self.mean, self.variance, self.log_scale = mean, variance, log_scale

    def scale(self, values: Values) -> Any:
        return values[self.log_scale].exp() if self.log_scale else self.variance**0.5

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        scale = {name: values[name][..., None] for name in [self.log_scale] if name}
        squares = (points - self.mean).square() + (0 if variance is None else variance)
        return self.from_squares(squares.sum(-1), points.shape[-1], scale)

    def forward(self) -> distributions.Distribution:
        return distributions.Normal(self.mean, self.variance**0.5)

    def from_squares(self, squares: Tensor, n: float, values: Values) -> Tensor:
        """The log density of ``n`` numbers, from the sum of their squared deviations."""
        if not self.log_scale:
            return squares * (-0.5 / self.variance) - n / 2 * (math.log(self.variance) + LOG_2PI)
        log_scale = values[self.log_scale]
        return (
            torch.add(squares * (-2 * log_scale).exp(), log_scale, alpha=2 * n) / -2
            - n / 2 * LOG_2PI
        )


class LogScale(Prior):
    """The logarithm of a scale s with density ∝ exp(−sᵏ/k): flat below 1, and falling above it.

    k = 2 is the standard half-normal.
    """

    closed_form = True

    def __init__(self, k: int = 2) -> None:
        super().__init__()
        self.k, self.constant = k, (1 - 1 / k) * math.log(k) - math.lgamma(1 / k)

    def forward(self) -> distributions.Distribution:
        steps = [distributions.ExpTransform().inv, distributions.AffineTransform(0, 1 / self.k)]
        power = distributions.Gamma(1 / self.k, 1 / self.k)
        return distributions.TransformedDistribution(power, steps)

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        return torch.add(points, (self.k * points).exp(), alpha=-1 / self.k).sum(-1) + self.constant


class SkewNormal(Prior):
    """For one number: a half-normal of this ``width``, above an ``edge`` that is blurred."""

    closed_form = True

    def __init__(self, edge: float, width: float, blur: float) -> None:
        super().__init__()
        self.edge, self.width, self.blur = edge, width, blur

    def forward(self) -> distributions.Distribution:
        """Given its half-normal part, which serves for drawing alone."""
        shrink = self.width / math.hypot(self.width, self.blur)
        return distributions.Normal(
            self.edge + shrink * self.width * torch.randn(()).abs(), shrink * self.blur
        )

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        above = points.sum(-1) - self.edge
        level = math.log(2 / self.width) - LOG_2PI / 2
        return torch.special.log_ndtr(above / self.blur) - (above / self.width).square() / 2 + level


class MostlyZero(Prior):
    """Even odds that a number is nearly zero, or that it follows ``slab``.

    So a term drops out of a model that fits without it, and is hardly shrunk when it is needed.
    """

    closed_form = True

    def __init__(self, slab: Prior) -> None:
        super().__init__()
        self.slab, self.spike = slab, Gaussian(0.0, _NEARLY_ZERO**2)

    def forward(self) -> distributions.Distribution:
        """One of the two at random, which serves for drawing alone."""
        return (self.slab if torch.rand(()) < 0.5 else self.spike).given({})

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        """Of one number. With a variance, a lower bound on its expectation."""
        spike, slab = (one.log_density(points, values, variance) for one in (self.spike, self.slab))
        return torch.logaddexp(spike, slab) - math.log(2)


class Mixture(Prior):
    """Positions come from ``k`` round Gaussians, whose centres, spreads and shares are learned."""

    closed_form = True

    def __init__(self, k: int) -> None:
        super().__init__()
        check_whole("The number of components", k, 1, _MOST_COMPONENTS)
        self.k = int(k)

    def __repr__(self) -> str:
        return f"Mixture({self.k})"

    def settings(self) -> dict[str, Any]:
        return {"k": self.k}

    def unknowns(self, dim: int) -> dict[str, tuple[np.ndarray, float]]:
        return {
            "mixture_centres": (np.zeros((self.k, dim)), 2.0),
            "mixture_log_spreads": (np.full(self.k, math.log(0.6)), 0.4),
            "mixture_logits": (np.zeros(self.k), 1.0),
        }

    def start(self, points: np.ndarray) -> dict[str, np.ndarray]:
        from scipy.cluster.vq import kmeans  # slow to import

        points = points[:: 1 + len(points) // _POINTS_FOR_KMEANS]
        centres = kmeans(points, min(self.k, len(points)), 5, seed=0)[0]
        return {"mixture_centres": np.pad(centres, ((0, self.k - len(centres)), (0, 0)))}

    def forward(
        self, mixture_centres: Tensor, mixture_log_spreads: Tensor, mixture_logits: Tensor
    ) -> distributions.Distribution:
        parts = distributions.Normal(mixture_centres, mixture_log_spreads.exp()[..., None])
        shares = distributions.Categorical(logits=mixture_logits)
        return distributions.MixtureSameFamily(shares, distributions.Independent(parts, 1))

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        """With a variance, the lower bound that each point's best responsibilities give."""
        centres, log_spreads, logits = (values[name] for name in self.unknowns(1))
        squares = (points.mT[..., None, :, :] - centres[..., None]).square().sum(-2)
        if variance is not None:
            squares = squares + variance.expand_as(points).sum(-1)[..., None, :]
        levels = logits.log_softmax(-1) - points.shape[-1] * (log_spreads + LOG_2PI / 2)
        return (levels[..., None] - squares * (-2 * log_spreads).exp()[..., None] / 2).logsumexp(-2)


class Given(Prior):
    """A user's fixed distribution."""

    def __init__(self, distribution: distributions.Distribution) -> None:
        super().__init__()
        self.distribution = distribution

    def __repr__(self) -> str:
        return type(self.distribution).__name__

    def forward(self) -> distributions.Distribution:
        return self.distribution


def as_prior(prior: Any, dim: int) -> Prior:
    prior = Given(prior) if isinstance(prior, distributions.Distribution) else prior
    if not isinstance(prior, Prior):
        raise InputError(
            f"{prior!r} is no prior; give Mixture(k), a Prior or a torch Distribution."
        )
    unknowns = {name: torch.from_numpy(mean) for name, (mean, _) in prior.unknowns(dim).items()}
    distribution = prior(**unknowns)
    if distribution.batch_shape + distribution.event_shape not in ((), (dim,)):
        raise InputError(
            f"The prior must be that of one coordinate, or of one position in D = {dim}."
        )
    support = distribution.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if support is not distributions.constraints.real:
        raise InputError("A prior must allow every position; bound them in a Geometry instead.")
    return prior
