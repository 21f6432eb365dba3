"""The unknowns, each with a prior and a guide: its factor of the variational family.

Every formula allows leading batch axes on the parameters: that is how restarts run at once.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.limits import batch_sizes
from torchlsm.model.priors import LOG_2PI, Gaussian, Prior
from torchlsm.model.tensors import Values, keep, means, trace


class Latent(nn.Module):
    """An unknown whose guide is a point. Calibration samples it like the rest.

    ``information`` has its shape, and is a rough precision that the ties lend each element; it
    scales steps. ``weight`` says how many equal nodes each element stands for.
    """

    mean: Tensor
    raw_scale: Tensor
    information: Tensor
    weight: Tensor | None
    _centres: Tensor | None
    is_gaussian = False

    def __init__(self, name: str, prior: Prior, information: Any, start: Any = None) -> None:
        super().__init__()
        information = np.asarray(information, float)
        self.name, self.shape, self.size = name, information.shape, float(information.size)
        self.use_prior_(prior)
        start = getattr(prior, "mean", 0.0) if start is None else start
        self.mean = nn.Parameter(torch.from_numpy(np.full(self.shape, start, float)))
        keep(self, information=information, weight=None)

    def use_prior_(self, prior: Prior) -> None:
        self.prior: Prior
        vars(self)["prior"] = prior  # not as a child: the model owns the one prior with weights
        mean = getattr(prior, "mean", None)
        keep(self, _centres=mean if isinstance(mean, np.ndarray) else None)
        self.rough_prior_variance = prior.variance if isinstance(prior, Gaussian) else 1.0

    def moments(self) -> Values:
        return {self.name: self.mean}

    def log_prior(self, values: Values) -> Tensor:
        """Its log prior density at a state; given its variance too, the expectation of that."""
        prior, value = self.prior, values[self.name]
        if isinstance(prior, Gaussian):
            return prior.from_squares(self.squares(values), self.size, values)
        variance = self.variances(values)
        if len(self.shape) < 2:  # each number is a point of its own
            value, variance = value[..., None], None if variance is None else variance[..., None]
            return self.total(prior.log_density(value, values, variance))
        return self.total(prior.log_density(value, values, variance)[..., None])

    @property
    def centre(self) -> Any:
        """Its prior's mean: a number, or a tensor on its own device."""
        return getattr(self.prior, "mean", 0.0) if self._centres is None else self._centres

    @property
    def scale_name(self) -> str:
        """The name of its prior's log standard deviation, if that is learned."""
        return getattr(self.prior, "log_scale", "")

    def squares(self, values: Values) -> Tensor:
        """E Σ (θ − prior mean)²."""
        name, centre = self.name, self.centre
        is_zero = isinstance(centre, float) and not centre
        squares = (values[name] if is_zero else values[name] - centre).square()
        if (covariance := values.get(f"{name}.covariance")) is not None:
            return self.total(squares).add(trace(covariance), alpha=self.size / self.shape[-1])
        variance = values.get(f"{name}.variance")
        return self.total(squares if variance is None else squares + variance)

    def variances(self, values: Values) -> Tensor | None:
        if (covariance := values.get(f"{self.name}.covariance")) is not None:
            return covariance.diagonal(0, -2, -1)[..., None, :]
        return values.get(f"{self.name}.variance")

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum over its own axes."""
        values = values if self.weight is None else values * self.weight
        return values.sum(tuple(range(-len(self.shape), 0))) if self.shape else values

    def precision(self) -> Tensor:
        """A rough posterior precision for each element of one node."""
        return self.information + 1 / self.rough_prior_variance

    def curvatures(self) -> Values:
        """Rough curvatures of the ELBO along each parameter."""
        return {"mean": self.precision() * (1 if self.weight is None else self.weight)}

    def log_unit(self, log_scale: Tensor) -> Tensor:
        """The log of a rough posterior standard deviation for each element, given a learned τ.

        Measured in these units, effects keep their size as τ changes, whether the data or the
        prior dominate them. That removes the funnel for optimisers and samplers alike.
        """
        inverse = (-2 * log_scale).exp()[(..., *[None] * len(self.shape))]
        return (self.information + inverse).log() / -2

    def scale_curvature(self) -> Tensor:
        """A rough curvature along log τ, with the elements held in those units."""
        return 2 + 2 * self.total((self.information / self.precision()).square())

    def set_weight_(self, weight: np.ndarray) -> None:
        """Let each node stand for several equal ones."""
        self.size = float(weight.sum() * math.prod(self.shape[1:]))
        self.weight = self.information.new_tensor(weight).reshape(-1, *[1] * (len(self.shape) - 1))


class Effects(Latent):
    """Independent Gaussian scalars: an intercept, coefficients, or one effect for each node."""

    is_gaussian = True

    def __init__(self, name: str, prior: Prior, information: Any) -> None:
        super().__init__(name, prior, information)
        self.raw_scale = nn.Parameter(-self.precision().log() / 2)  # log standard deviations

    @property
    def variance(self) -> Tensor:
        return (2 * self.raw_scale).exp()

    def moments(self) -> Values:
        return {self.name: self.mean, f"{self.name}.variance": self.variance}

    def pooled(self, by_element: Tensor) -> Tensor:
        """In the shape of ``raw_scale``, where elements share that."""
        return by_element

    def entropy(self, values: Values) -> Tensor:
        """Less its constant, which is ``entropy_constant``."""
        return self.total(self.raw_scale)

    @property
    def entropy_constant(self) -> float:
        return self.size * (1 + LOG_2PI) / 2

    @torch.no_grad()
    def assign_(self, mean: Any, variance: Any) -> Self:
        """Set the guide in place."""
        if not ((variance := _like(variance, self)) > 0).all():
            raise InputError("A variance must be positive.")
        self.mean.copy_(_like(mean, self))
        self.raw_scale.copy_(self.pooled(variance.log().expand(self.shape) / 2))
        return self

    def curvatures(self) -> Values:
        weight = 1 if self.weight is None else self.weight
        return super().curvatures() | {"raw_scale": 2 * weight * torch.ones_like(self.information)}


class Positions(Effects):
    """One point for each node, with a covariance Σ = LLᵀ that all share or a variance each.

    A shared ``raw_scale`` holds L with the logarithm of its diagonal, so Σ is positive definite.
    """

    def __init__(self, name: str, prior: Prior, degree: np.ndarray, dim: int, shared: bool) -> None:
        super().__init__(name, prior, np.repeat(2.0 * degree[:, None], dim, axis=1))
        self.dim, self.shared = dim, shared
        if shared:
            self.raw_scale = nn.Parameter(self.information.new_zeros(dim, dim))

    @property
    def covariance(self) -> Tensor:
        """(D, D) if it is shared, and otherwise (n, D, D)."""
        if not self.shared:
            return torch.diag_embed(self.variance)
        root = self.raw_scale.tril(-1) + torch.diag_embed(self.raw_scale.diagonal(0, -2, -1).exp())
        return root @ root.mT

    @property
    def variance(self) -> Tensor:
        if self.shared:
            return self.covariance.diagonal().expand(self.shape)
        return (2 * self.raw_scale).exp()

    def moments(self) -> Values:
        return {self.name: self.mean} | self.spread()

    def spread(self) -> Values:
        kind = "covariance" if self.shared else "variance"
        return {f"{self.name}.{kind}": getattr(self, kind)}

    def entropy(self, values: Values) -> Tensor:
        if self.shared:
            return self.size / self.dim * trace(self.raw_scale)
        return self.total(values[f"{self.name}.variance"].log()) / 2

    @torch.no_grad()
    def assign_(self, mean: Any, covariance: Any) -> Self:
        """Set the guide in place. With a variance for each node, the diagonals are taken."""
        mean, covariance = _like(mean, self), _like(covariance, self)
        allowed = [(self.dim, self.dim)] + [(*self.shape, self.dim)] * (not self.shared)
        if mean.shape != self.shape or covariance.shape not in allowed:
            raise InputError(
                f"Expected means of shape {self.shape} and a covariance of shape {allowed[-1]}."
            )
        root, failure = torch.linalg.cholesky_ex(covariance)
        if failure.any():
            raise InputError("A covariance must be positive definite.")
        root.diagonal(0, -2, -1).log_()
        raw_scale = root if self.shared else covariance.diagonal(0, -2, -1).log() / 2
        # What an encoder gives is no parameter here, and only its weights can move it.
        for name, parameter in self.named_parameters():
            parameter.copy_(mean if name == "mean" else raw_scale)
        return self

    def curvatures(self) -> Values:
        curvatures = super().curvatures()
        if self.shared:
            across = curvatures["mean"].sum() / self.dim
            along = (
                across.expand(self.dim, self.dim).clone().fill_diagonal_(2 * self.size / self.dim)
            )
            curvatures["raw_scale"] = 1 + along
        return curvatures


class EncodedPositions(Positions):
    """Positions whose means, and perhaps variances, are computed and not stored."""

    def __init__(self, encode: Callable[[], Values], variances: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        del self.mean
        if variances:
            del self.raw_scale
        self.encode, self.encodes_variances = encode, variances

    def __getattr__(self, name: str) -> Any:
        if name == "mean" and "encode" in vars(self):
            return self.encode()[self.name]
        if name == "raw_scale" and vars(self).get("encodes_variances"):
            return self.encode()[f"{self.name}.variance"].log() / 2
        return super().__getattr__(name)

    def moments(self) -> Values:
        """The model adds the rest, from one pass of the encoder."""
        return {} if self.encodes_variances else self.spread()


def draw(belief: Values, noise: Callable[[str], Tensor]) -> Values:
    """A state from a Gaussian belief, given standard normal ``noise`` by name."""
    values = means(belief)
    for name, mean in values.items():
        if (covariance := belief.get(f"{name}.covariance")) is not None:
            values[name] = mean + noise(name).to(mean) @ torch.linalg.cholesky_ex(covariance).L.mT
        elif (variance := belief.get(f"{name}.variance")) is not None:
            values[name] = torch.addcmul(mean, noise(name), variance.sqrt())
    return values


def draws(
    belief: Values, n: int, generator: torch.Generator, dtype: Any = None
) -> Iterator[Values]:
    """``n`` states from a belief, in batches. ``dtype`` is that of the noise."""
    centre = means(belief)
    for size in batch_sizes(n, sum(mean.numel() for mean in centre.values())):
        batch = {name: mean.expand(size, *mean.shape) for name, mean in centre.items()}

        def noise(name: str, batch: Values = batch) -> Tensor:
            return (
                batch[name].new_empty(batch[name].shape, dtype=dtype).normal_(generator=generator)
            )

        yield draw(belief | batch, noise)


def _like(value: Any, latent: Latent) -> Tensor:
    value = value if isinstance(value, Tensor) else np.array(value, dtype=float)
    return torch.as_tensor(value, dtype=latent.information.dtype, device=latent.information.device)
