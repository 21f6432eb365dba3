"""The Gaussian factors of the variational family, each with its prior.

Every formula allows leading batch dimensions on the parameters: that is how restarts run at once.
"""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.pairs.problem import keep


class Gaussian(nn.Module):
    """q(θ) for one group of unknowns, with an isotropic Gaussian prior.

    With ``learned``, ``prior_variance`` is only the start: the prior's standard deviation τ is
    estimated, under a standard half-normal prior.
    ``information`` is a rough precision that the ties lend each element; it scales steps.
    ``weight`` says how many equal nodes each element stands for.
    """

    mean: Tensor
    raw_scale: Tensor
    information: Tensor
    weight: Tensor | None
    log_prior_scale: Tensor | None

    def __init__(
        self, information: np.ndarray, prior_mean: float, prior_variance: float, learned: bool
    ) -> None:
        super().__init__()
        self.prior_mean, self.prior_variance = prior_mean, prior_variance
        self.event_ndim = information.ndim
        self.n_elements = float(information.size)
        self.mean = nn.Parameter(torch.from_numpy(np.full(information.shape, float(prior_mean))))
        start = torch.from_numpy(np.array(math.log(prior_variance) / 2))
        self.register_parameter("log_prior_scale", nn.Parameter(start) if learned else None)
        keep(self, information=information.astype(float), weight=None)

    @property
    def spread(self) -> Tensor:
        """The variance, or the covariance for positions."""
        raise NotImplementedError

    def assign_(self, mean: Any, spread: Any) -> Self:
        """Set the mean and the variance (the covariance, for positions) in place."""
        raise NotImplementedError

    def distribution(self) -> Any:
        """q as a Pyro distribution whose event is the whole factor."""
        raise NotImplementedError

    def draw(self, noise: Tensor) -> Tensor:
        """Standard normal ``noise`` as draws from q."""
        raise NotImplementedError

    def _trace_and_log_det(self, spread: Tensor) -> tuple[Tensor, Tensor]:
        """Σ tr(covariance) and Σ log det(covariance) over the nodes."""
        raise NotImplementedError

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum over the factor's own axes."""
        if self.weight is not None:
            values = values * self.weight
        return values.sum(tuple(range(-self.event_ndim, 0))) if self.event_ndim else values

    def squares(self, values: Tensor) -> Tensor:
        """Σ (θ − prior mean)²."""
        return self.total((values - self.prior_mean if self.prior_mean else values).square())

    def kl(self, mean: Tensor, spread: Tensor) -> Tensor:
        """KL(q ‖ prior), less the log prior density of a learned scale."""
        trace, log_det = self._trace_and_log_det(spread)
        log_prior = self.log_prior(self.squares(mean) + trace, self.log_prior_scale)
        return (log_det + self.n_elements) / -2 - log_prior

    def expected_squares(self, mean: Tensor, spread: Tensor) -> Tensor:
        """E Σ (θ − prior mean)²."""
        return self.squares(mean) + self._trace_and_log_det(spread)[0]

    def log_prior(self, squares: Tensor, log_scale: Tensor | None) -> Tensor:
        """log prior(θ) from Σ (θ − prior mean)², without its 2π, plus log prior(log τ)."""
        if log_scale is None:
            variance = self.prior_variance
            return -(squares / variance + self.n_elements * math.log(variance)) / 2
        given_scale = -squares * (-2 * log_scale).exp() / 2 - self.n_elements * log_scale
        return given_scale + self.log_hyperprior(log_scale)

    def log_hyperprior(self, log_scale: Tensor) -> Tensor:
        """The half-normal prior of τ, as a density of log τ."""
        return log_scale - (2 * log_scale).exp() / 2 + math.log(2 / math.pi) / 2

    def current_prior_variance(self) -> Tensor:
        if self.log_prior_scale is None:
            return self.raw_scale.new_tensor(self.prior_variance)
        return (2 * self.log_prior_scale).exp()

    def best_log_prior_scale(self) -> Tensor:
        """The log τ that maximises the ELBO: the root of τ⁴ + (n − 1)τ² = E Σθ²."""
        squares = self.expected_squares(self.mean, self.spread)
        free = self.n_elements - 1
        root = (free**2 + 4 * squares).sqrt()
        return (2 * squares / (free + root)).log() / 2

    def precision(self) -> Tensor:
        """A rough posterior precision for each element of one node."""
        return self.information + 1 / self.prior_variance

    def log_unit(self, log_scale: Tensor) -> Tensor:
        """The log of a rough posterior standard deviation for each element, given log τ.

        Measured in these units, effects keep their size as τ changes, whether the data or the
        prior dominate them. That removes the funnel for optimisers and samplers alike.
        """
        inverse = (-2 * log_scale).exp()[(..., *[None] * self.event_ndim)]
        return (self.information + inverse).log() / -2

    def scale_curvature(self) -> Tensor:
        """A rough curvature along log τ, with the effects held in those units."""
        return 2 + 2 * self.total((self.information / self.precision()).square())

    def step_scales(self) -> tuple[Tensor, Tensor]:
        """Rough curvatures of the ELBO along ``mean`` and ``raw_scale``."""
        raise NotImplementedError

    def set_weight_(self, weight: np.ndarray) -> None:
        """Let each node stand for several equal ones."""
        self.n_elements = float(weight.sum() * math.prod(self.information.shape[1:]))
        self.weight = self.information.new_tensor(weight).reshape(-1, *[1] * (self.event_ndim - 1))

    def _as_tensor(self, value: Any) -> Tensor:
        value = value if isinstance(value, Tensor) else np.array(value, dtype=float)
        return torch.as_tensor(value, dtype=self.raw_scale.dtype, device=self.raw_scale.device)


class Effects(Gaussian):
    """Independent scalars: an intercept, coefficients, or one effect per node."""

    def __init__(
        self, information: Any, prior_mean: float, prior_variance: float, learned: bool = False
    ) -> None:
        super().__init__(np.asarray(information), prior_mean, prior_variance, learned)
        self.raw_scale = nn.Parameter(-self.precision().log() / 2)

    @property
    def variance(self) -> Tensor:
        return (2 * self.raw_scale).exp()

    spread = variance

    @torch.no_grad()
    def assign_(self, mean: Any, variance: Any) -> Self:
        variance = self._as_tensor(variance)
        if not (variance > 0).all():
            raise InputError("A variance must be positive.")
        self.mean.copy_(self._as_tensor(mean))
        self.raw_scale.copy_(variance.log() / 2)
        return self

    def distribution(self) -> Any:
        from pyro.distributions import Normal

        return Normal(self.mean, self.raw_scale.exp()).to_event(self.event_ndim)

    def draw(self, noise: Tensor) -> Tensor:
        return self.mean + noise * self.raw_scale.exp()

    def _trace_and_log_det(self, spread: Tensor) -> tuple[Tensor, Tensor]:
        return self.total(spread), 2 * self.total(self.raw_scale)

    def step_scales(self) -> tuple[Tensor, Tensor]:
        weight = torch.ones_like(self.information) if self.weight is None else self.weight
        return self.precision() * weight, 2 * weight


class Positions(Gaussian):
    """One point per node, with a covariance Σ = LLᵀ that all of them share.

    ``raw_scale`` holds L with the logarithm of its diagonal, so Σ is always positive definite.
    """

    def __init__(self, degree: np.ndarray, dim: int, prior_variance: float) -> None:
        super().__init__(np.repeat(2.0 * degree[:, None], dim, axis=1), 0.0, prior_variance, False)
        self.dim = dim
        self.raw_scale = nn.Parameter(torch.from_numpy(np.zeros((dim, dim))))

    @property
    def scale_tril(self) -> Tensor:
        diagonal = self.raw_scale.diagonal(0, -2, -1).exp()
        return self.raw_scale.tril(-1) + torch.diag_embed(diagonal)

    @property
    def covariance(self) -> Tensor:
        scale = self.scale_tril
        return scale @ scale.mT

    spread = covariance

    @torch.no_grad()
    def assign_(self, mean: Any, covariance: Any) -> Self:
        mean = self._as_tensor(mean)
        scale, failure = torch.linalg.cholesky_ex(self._as_tensor(covariance))
        if mean.shape != self.mean.shape or scale.shape != self.raw_scale.shape:
            raise InputError(
                f"Expected means of shape {tuple(self.mean.shape)} and a covariance of shape "
                f"{tuple(self.raw_scale.shape)}."
            )
        if failure.any():
            raise InputError("A covariance must be positive definite.")
        self._assign_mean(mean)
        self.raw_scale.copy_(scale)
        self.raw_scale.diagonal(0, -2, -1).log_()
        return self

    def _assign_mean(self, mean: Tensor) -> None:
        self.mean.copy_(mean)

    def distribution(self) -> Any:
        from pyro.distributions import MultivariateNormal

        return MultivariateNormal(self.mean, scale_tril=self.scale_tril).to_event(1)

    def draw(self, noise: Tensor) -> Tensor:
        return self.mean + noise @ self.scale_tril.mT

    def _trace_and_log_det(self, spread: Tensor) -> tuple[Tensor, Tensor]:
        n = self.n_elements / self.dim
        return n * trace(spread), 2 * n * trace(self.raw_scale)

    def step_scales(self) -> tuple[Tensor, Tensor]:
        curvature = self.precision() * (1 if self.weight is None else self.weight)
        identity = torch.eye(self.dim, dtype=curvature.dtype, device=curvature.device)
        off_diagonal = curvature.sum() / self.dim
        return curvature, 1 + identity * 2 * self.n_elements / self.dim + (
            1 - identity
        ) * off_diagonal


def trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1).sum(-1)
