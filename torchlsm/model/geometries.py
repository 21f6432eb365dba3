"""What the two positions of a pair add to its linear predictor."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.model.priors import Gaussian, Prior, SkewNormal
from torchlsm.model.tensors import eigenvalues, keep

_APEX = 1e-12  # rounds the cone of a distance at zero, where it has no gradient
# The heavy tail's bound: its rule over rates, the distances at which it is checked, and how sharp
# its smooth maximum is. That lies a little above the largest gap, which covers those between.
_RATES, _SHARPNESS = 48, 200.0
_RADII = 0, 0.4, 0.7, 1, 1.2, 1.45, 1.7, 2, 2.4, 3, 4, 6, 10, 30


class Geometry(nn.Module):
    """Subclasses write ``forward``; the rest is optional. Their weights are point estimates.

    ``unknowns`` names scalars with the mean and standard deviation of a Gaussian prior. They are
    learned and sampled with the model, and reach ``forward`` as keywords that broadcast against η.

    Example::

        class Manhattan(lsm.Geometry):
            def forward(self, u, v):
                return -(u - v).abs().sum(-1)
    """

    unknowns: ClassVar[dict[str, tuple[float, float]]] = {}

    def forward(self, u: Tensor, v: Tensor, *args: Any, **unknowns: Any) -> Tensor:
        """The addition to η for senders ``u`` and receivers ``v``, which broadcast as (..., D).

        In an undirected network it must be symmetric.
        """
        raise NotImplementedError

    def prior(self, name: str) -> Prior:
        """Of one of the ``unknowns``."""
        mean, sd = self.unknowns[name]
        return Gaussian(float(mean), sd**2)

    def distance(self, u: Tensor, v: Tensor) -> Tensor:
        """What ``fit.distances()`` reports."""
        return (u - v).norm(dim=-1)

    @torch.no_grad()
    def symmetries(self, like: Tensor) -> tuple[bool, bool]:
        """Whether η ignores a rotation, and a shift, of a map such as ``like``. Found by trial."""
        dim, generator = like.shape[-1], torch.Generator(like.device).manual_seed(0)
        u, v, other = like.new_empty(3, dim + 8, dim).normal_(generator=generator) / (4 * dim**0.5)
        turn, shift = torch.linalg.qr(other[:dim]).Q, other[-1]
        unknowns = {name: like.new_tensor(mean) for name, (mean, _) in self.unknowns.items()}
        still, turned, shifted = (
            self(*points, **unknowns)
            for points in ((u, v), (u @ turn, v @ turn), (u + shift, v + shift))
        )
        noise = 1e-3 * still.std()
        return bool((turned - still).abs().max() < noise), bool(
            (shifted - still).abs().max() < noise
        )


class Radial(Geometry):
    """A function of the squared distance, which a whole tile gets from one matrix product."""

    def profile(self, squared: Tensor, *args: Any, **unknowns: Any) -> Tensor:
        raise NotImplementedError

    def forward(self, u: Tensor, v: Tensor, **unknowns: Tensor) -> Tensor:
        return self.profile((u - v).square().sum(-1), **unknowns)


class Squared(Radial):
    """−|u − v|², as in the paper."""

    def profile(self, squared: Tensor) -> Tensor:
        return -squared

    def blurred(self, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """W and c for which log E exp(−|d + ε|²) = c − |Wd|², where ε has this covariance."""
        whitening = _Whitening.apply(covariance)
        return whitening, whitening.diagonal(0, -2, -1).log().sum(-1)


class Distance(Radial):
    """−|u − v|, as in latentnet."""

    def profile(self, squared: Tensor) -> Tensor:
        return -(squared + _APEX).sqrt()


class HeavyTailed(Radial):
    """−ν·log(1 + |u − v|²/ν): odds fall as a power of distance. Squared is its limit ν → ∞."""

    unknowns: ClassVar = {"log_tail": (1.0, 1.5)}
    steps: Tensor
    squared_radii: Tensor

    def __init__(self) -> None:
        super().__init__()
        keep(self, steps=np.linspace(0, 1, _RATES), squared_radii=np.square(_RADII))

    def prior(self, name: str) -> Prior:
        """ν stays above about ¾. Towards 0 the map drops out, which traps a variational fit."""
        return SkewNormal(-0.3, 2.3, 0.15)

    def profile(self, squared: Tensor, log_tail: Tensor) -> Tensor:
        return -log_tail.exp() * (squared * (-log_tail).exp()).log1p()

    def blurred(self, covariance: Tensor, log_tail: Tensor) -> tuple[Tensor, Tensor]:
        """W and c for which log E exp profile(|d + ε|²) ≤ c + profile(|Wd|²), for every d.

        exp(profile) is the mean of exp(−λ|d|²) over λ ~ Gamma(ν, rate ν), and each of those has
        the squared distance's closed form. The gap is convex in d's squares along the axes of the
        covariance, so c is its largest value along those.
        """
        tail = log_tail.exp()[..., None]
        spreads = 2 * eigenvalues(covariance.nan_to_num(1, 1, 1))[..., None]
        # An even rule in log λ, over all but about exp(−12) of the mass on either side.
        reach = (24 / tail).sqrt()
        low, high = -reach - (12 / tail).clamp(max=12), (1 + reach + reach**2 / 2).log()
        log_rate = low + (high - low) * self.steps
        rate = log_rate.exp()
        log_weight = tail * (log_rate - rate)
        # The lowest node takes the geometric series of those below it, which a small ν needs.
        below = -(-tail * (high - low) / (_RATES - 1)).expm1()
        log_weight = (log_weight - F.pad(below.log(), (0, _RATES - 1))).log_softmax(-1)
        widened = 1 + spreads * rate[..., None, :]  # (..., axes, rates)
        log_weight = log_weight - widened.log().sum(-2) / 2
        squares = self.squared_radii * (1 + spreads)  # (..., axes, radii)
        decay = squares[..., None] * (rate[..., None, :] / widened)[..., None, :]
        exact = (log_weight[..., None, None, :] - decay).logsumexp(-1)
        gaps = exact - self.profile(squares / (1 + spreads), log_tail[..., None, None])
        gaps = torch.cat([gaps, -tail[..., None] * spreads.log1p()], -1)  # and infinitely far
        # A light tail has nearly one gap everywhere, and any margin would shift the intercept.
        sharpness = _SHARPNESS * (1 + tail[..., 0] / 5)
        largest = (sharpness[..., None, None] * gaps).logsumexp((-2, -1)) / sharpness
        return _Whitening.apply(covariance), largest


class Dot(Geometry):
    """u·v, as in graph autoencoders."""

    def forward(self, u: Tensor, v: Tensor) -> Tensor:
        return (u * v).sum(-1)


GEOMETRIES = {"squared": Squared, "distance": Distance, "heavy_tailed": HeavyTailed, "dot": Dot}
BOUNDED = Squared, HeavyTailed  # those with a closed-form bound
# (c, s) for the geometries that are c·u·v − s·(|u|² + |v|²), and so one matrix product.
QUADRATIC: dict[type, tuple[float, float]] = {Squared: (2.0, 1.0), Dot: (1.0, 0.0)}


def factors(
    u: Tensor, v: Tensor, a: Any, b: Any, form: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Two matrices whose product is a + b plus a quadratic ``form``, for points (..., D, n)."""
    own_u = torch.add(a, u.square().sum(-2, keepdim=True), alpha=-form[1])
    own_v = torch.add(b, v.square().sum(-2, keepdim=True), alpha=-form[1])
    one = u.new_ones(())
    return (
        torch.cat([form[0] * u, one.expand_as(own_u), own_u], -2),
        torch.cat([v, own_v, one.expand_as(own_v)], -2),
    )


class _Whitening(torch.autograd.Function):
    """Triangular W with WᵀW = (I + 2S)⁻¹. Autograd's own derivative takes three more solves."""

    generate_vmap_rule = True

    @staticmethod
    def forward(covariance: Tensor) -> Tensor:
        identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
        root = torch.linalg.cholesky_ex(torch.add(identity, covariance, alpha=2)).L
        return torch.linalg.solve_triangular(root, identity, upper=False)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(output)
        ctx.save_for_forward(output)

    @staticmethod
    def jvp(ctx: Any, change: Tensor) -> Tensor:
        (root,) = ctx.saved_tensors
        lower = (root @ change @ root.mT).tril()
        return (lower + lower.tril(-1)).neg() @ root

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        (root,) = ctx.saved_tensors
        lower = (upstream @ root.mT).tril()
        return root.mT @ (lower + lower.tril(-1).mT).neg() @ root  # symmetric, as S is


def as_geometry(geometry: Any) -> Geometry:
    if isinstance(geometry, Geometry):
        return geometry
    if not isinstance(geometry, str) or geometry not in GEOMETRIES:
        raise InputError(
            f"There is no geometry {geometry!r}; choose from {', '.join(GEOMETRIES)}, or give an "
            "instance of your own Geometry."
        )
    return GEOMETRIES[geometry]()
