"""Distributions of the count y on a pair, given its linear predictor η."""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from torchlsm.errors import InputError

_LARGEST_COUNT = 2**20
FAMILY_PRIOR_SCALE = 3.0  # of the Gaussian prior around each parameter's starting value


class Family:
    """log p(y | η) = y·η − cumulant(η) − tie_cumulant(η, y) + log_base(y).

    The last two are zero at y = 0, so ``cumulant`` is −log P(y = 0). Both cumulants must be
    increasing and concave in exp(η): Jensen's inequality then bounds their expectation.
    ``parameters`` names further unconstrained unknowns with their starting values. They are
    learned, and reach each method as keywords that broadcast against η.
    """

    name: ClassVar[str] = "custom"
    binary: ClassVar[bool] = False
    exponential: ClassVar[bool] = False  # the cumulant is exp, which saves the mesh an axis
    parameters: ClassVar[dict[str, float]] = {}
    cumulant: Callable[..., Tensor]
    tie_cumulant: Callable[..., Tensor] | None = None
    log_base: Callable[..., Tensor] | None = None

    def cumulant_derivative(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        """By autograd, unless a subclass knows better; differentiable if ``eta`` is."""
        keep_graph = torch.is_grad_enabled() and eta.requires_grad
        with torch.enable_grad():
            eta = eta if keep_graph else eta.detach().requires_grad_()
            total = self.cumulant(eta, **parameters).sum()
            return torch.autograd.grad(total, eta, create_graph=keep_graph)[0]

    def remainder(self, eta: Tensor, y: Tensor, **parameters: Tensor) -> Tensor:
        """log_base(y) − tie_cumulant(η, y)."""
        base = self.log_base(y, **parameters) if self.log_base else torch.zeros_like(y)
        return base - self.tie_cumulant(eta, y, **parameters) if self.tie_cumulant else base

    def log_prob(self, eta: Tensor, y: Tensor, **parameters: Tensor) -> Tensor:
        return y * eta - self.cumulant(eta, **parameters) + self.remainder(eta, y, **parameters)

    def tie_probability(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        """P(y > 0)."""
        return -torch.expm1(-self.cumulant(eta, **parameters))

    def count_given_tie(self, eta: Tensor, uniform: Tensor, **parameters: Tensor) -> Tensor:
        """Invert the distribution function of y given y > 0. All arguments are flat."""
        counts = torch.ones_like(eta, dtype=torch.long)
        if self.binary:
            return counts
        # Doubling runs of candidates make the cost proportional to the counts drawn.
        eta, parameters = eta.double(), {key: value.double() for key, value in parameters.items()}
        remaining = uniform * self.tie_probability(eta, **parameters) * (1 - 1e-9)
        open_ties, first = torch.arange(len(eta), device=eta.device), 1
        while len(open_ties) and first < _LARGEST_COUNT:
            candidates = torch.arange(first, 2 * first, dtype=eta.dtype, device=eta.device)
            for part in open_ties.split(max(1, 2**22 // first)):
                own = {key: value[part, None] for key, value in parameters.items()}
                mass = self.log_prob(eta[part, None], candidates, **own).exp().cumsum(-1)
                counts[part] += (mass < remaining[part, None]).sum(-1)
                remaining[part] -= mass[:, -1]
            open_ties, first = open_ties[remaining[open_ties] > 0], 2 * first
        return counts


class Differentiated(Family):
    """Its cumulant is the derivative of another's, so that a sum over pairs gives curvatures."""

    def __init__(self, family: Family) -> None:
        vars(self).update(cumulant=family.cumulant_derivative, parameters=family.parameters)


class Bernoulli(Family):
    """A tie or none; η is the log odds."""

    name = "bernoulli"
    binary = True

    def cumulant(self, eta: Tensor) -> Tensor:
        # torch's default threshold of 20 would cost float64 its last seven digits.
        return F.softplus(eta, threshold=40)

    def tie_probability(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return torch.sigmoid(eta)

    cumulant_derivative = tie_probability


class Poisson(Family):
    """A count; η is the log of its mean. The bound is exact."""

    name = "poisson"
    exponential = True

    def cumulant(self, eta: Tensor) -> Tensor:
        return eta.exp()

    def cumulant_derivative(self, eta: Tensor, **parameters: Tensor) -> Tensor:
        return eta.exp()

    def log_base(self, y: Tensor) -> Tensor:
        return -torch.lgamma(y + 1)


class NegativeBinomial(Family):
    """A heavy-tailed count with mean μ = exp(η) and variance μ + μ²/shape."""

    name = "negative_binomial"
    parameters: ClassVar = {"log_shape": 0.0}

    def cumulant(self, eta: Tensor, log_shape: Tensor) -> Tensor:
        return log_shape.exp() * F.softplus(eta - log_shape, threshold=40)

    def tie_cumulant(self, eta: Tensor, y: Tensor, log_shape: Tensor) -> Tensor:
        return y * F.softplus(eta - log_shape, threshold=40)

    def log_base(self, y: Tensor, log_shape: Tensor) -> Tensor:
        shape = log_shape.exp()
        return torch.lgamma(y + shape) - torch.lgamma(shape) - torch.lgamma(y + 1) - y * log_shape


FAMILIES = {family.name: family for family in (Bernoulli, Poisson, NegativeBinomial)}


def as_family(family: str | Family) -> Family:
    if isinstance(family, Family):
        return family
    if family not in FAMILIES:
        raise InputError(f"There is no family {family!r}; choose from {', '.join(FAMILIES)}.")
    return FAMILIES[family]()
