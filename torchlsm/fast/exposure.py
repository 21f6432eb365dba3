"""Σ_i softplus(η_i + b) for many shifts b at once: the main cost of integrating alters out.

With t = exp(η) and x = exp(b), four terms of the sum are log Π(1 + t·x), the logarithm of a quartic
in x. That takes one matrix product and a quarter of the logarithms.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torchlsm.model.families import Bernoulli, NegativeBinomial
from torchlsm.model.selection import Exposure
from torchlsm.model.tensors import strips

_LARGEST = 20.0  # four odds of exp(20) still multiply in float32
_SMALLEST = -34.0


class FastExposure(Exposure):
    """Takes the alter's activity out of the sum over egos, where the family allows."""

    @cached_property
    def hazard(self) -> Tensor:
        if type(self.family) is Bernoulli:
            return shifted_softplus_sums(self.eta.flatten(-3, -2), self.activities[..., None, :])
        if all(type(one.family) is NegativeBinomial and not one.pairs.tag for one in self.blocks):
            log_shape = self._values["log_shape"][..., None, None, None]
            eta = self.eta.flatten(-3, -2) - log_shape
            return log_shape.exp() * shifted_softplus_sums(eta, self.activities[..., None, :])
        if self.family is not None and self.family.exponential:
            rates = _floored(self.eta).exp().sum((-3, -2))
            return self.activities.exp()[..., None, :, None] * rates[..., None, :]
        return super().hazard

    def odds(self) -> tuple[Tensor, Tensor | float]:
        if type(self.family) is Bernoulli and self.eta.shape[-3] == 1:
            return self.eta[..., 0, :, None, :].exp(), self.activities.exp()[..., None, :, None]
        return super().odds()


def _floored(eta: Tensor) -> Tensor:
    """Far nodes have odds that underflow, for which a CPU's exp is up to thirty times slower."""
    return eta.clamp(min=_SMALLEST) if eta.dtype == torch.float32 else eta


def shifted_softplus_sums(eta: Tensor, shifts: Tensor) -> Tensor:
    """From η (..., n, G) and shifts (..., H), the sums over n as (..., H, G)."""
    flat = shifts.expand(*eta.shape[:-2], -1).reshape(-1, shifts.shape[-1])
    sums = _Sums.apply(eta.reshape(-1, *eta.shape[-2:]), flat)
    return sums.view(*eta.shape[:-2], *sums.shape[-2:])


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, eta: Tensor, shifts: Tensor) -> Tensor:
        middle = shifts.mean(-1, keepdim=True)
        padding = eta.new_zeros(len(eta), -eta.shape[1] % 4, eta.shape[2])
        odds = torch.cat([_floored(eta + middle[..., None]).exp_(), padding], 1)
        a, b, c, d = odds.chunk(4, 1)
        sums, products = (a + b, c + d), (a * b, c * d)
        coefficients = torch.stack(
            [
                sums[0] + sums[1],
                torch.addcmul(products[0] + products[1], *sums),
                torch.addcmul(sums[0] * products[1], sums[1], products[0]),
                products[0] * products[1],
            ],
            1,
        )
        orders = torch.arange(1, 5, device=eta.device)
        powers = ((shifts - middle).clamp_(max=_LARGEST)[..., None] * orders).exp_()
        ctx.kept = odds, sums, products, coefficients, powers, orders, eta.shape[1]
        total = eta.new_zeros(*shifts.shape, eta.shape[2])
        for rows, _, quartics in _tiles(powers, coefficients):
            total[rows] += quartics.log1p_().sum(2)
        return total

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        odds, sums, products, coefficients, powers, orders, n = ctx.kept
        by_coefficient, by_power = torch.empty_like(coefficients), torch.zeros_like(powers)
        for rows, groups, quartics in _tiles(powers, coefficients):
            slopes = torch.div(upstream[rows, :, None], quartics.add_(1), out=quartics).flatten(2)
            own = coefficients[rows, :, groups]
            by_coefficient[rows, :, groups] = (powers[rows].mT @ slopes).view(own.shape)
            by_power[rows] += slopes @ own.flatten(2).mT
        first, second, third, fourth = by_coefficient.unbind(1)
        by_odds = []
        for half, other in ((0, 1), (1, 0)):
            by_sum = torch.addcmul(first, second, sums[other]).addcmul_(third, products[other])
            by_product = torch.addcmul(second, third, sums[other]).addcmul_(fourth, products[other])
            pair = odds.chunk(4, 1)[2 * half : 2 * half + 2]
            by_odds += [torch.addcmul(by_sum, by_product, partner) for partner in pair[::-1]]
        return torch.cat(by_odds, 1).mul_(odds)[:, :n], (by_power * powers * orders).sum(-1)


def _tiles(powers: Tensor, coefficients: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """The quartics less one, as (batch, H, groups of four, G), a cache-sized piece at a time."""
    n_batch, _, n_groups, n_nodes = coefficients.shape
    per_group = powers.shape[1] * n_nodes
    for rows in strips(n_groups * per_group, n_batch, powers):
        for groups in strips(per_group, n_groups, powers):
            own = coefficients[rows, :, groups]
            yield rows, groups, (powers[rows] @ own.flatten(2)).unflatten(2, own.shape[2:])
