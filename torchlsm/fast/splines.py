"""Spreading weighted points onto a grid with B-splines, and the gradient of that."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torchlsm.model.tensors import strips


def spread(coordinates: Tensor, mass: Tensor, shape: Sequence[int], taps: int) -> Tensor:
    """A float64 grid from points (axes, n) in cell units, each at least 1 and below size − 2.

    Along each axis a point reaches 4 ``taps`` by a cubic spline, or 2 by a linear one.
    """
    return _Spread.apply(coordinates, mass, tuple(shape), taps)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, coordinates: Tensor, mass: Tensor, shape: tuple[int, ...], taps: int
    ) -> Tensor:
        ctx.save_for_backward(coordinates, mass)
        grid, ctx.taps = mass.new_zeros(math.prod(shape)), taps
        for part, cells, fraction in _chunks(coordinates, shape, taps):
            weights = mass[None, part]
            for along_axis in _weights(fraction, taps).unbind(1)[::-1]:
                weights = (along_axis[:, None] * weights).flatten(0, 1)
            grid.scatter_add_(0, cells.flatten(), weights.flatten())
        return grid.view(shape).double()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (coordinates, mass), taps = ctx.saved_tensors, ctx.taps
        field = upstream.to(mass).flatten()
        by_coordinate, by_mass = torch.empty_like(coordinates), torch.empty_like(mass)
        for part, cells, fraction in _chunks(coordinates, upstream.shape, taps):
            weights, slopes = _weights(fraction, taps), _slopes(fraction, taps)
            # Contract one axis at a time: the field itself, then its derivative along each axis.
            fields = [field.expand(len(cells), -1).gather(1, cells)]
            for axis in range(len(coordinates)):
                derivative = _contract(fields[0], slopes[:, axis])
                fields = [*(_contract(one, weights[:, axis]) for one in fields), derivative]
            by_mass[part] = fields[0][0]
            by_coordinate[:, part] = torch.cat(fields[1:]).mul_(mass[part])
        return by_coordinate, by_mass, None, None


def _chunks(
    coordinates: Tensor, shape: Sequence[int], taps: int
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of points, the flat cells (taps^axes, n) that they touch, and their place in a cell."""
    steps = torch.arange(1 - taps // 2, 1 + taps // 2, device=coordinates.device)
    offsets = steps
    for size in shape[1:]:
        offsets = (size * offsets[:, None] + steps).flatten()
    for part in strips(len(offsets), coordinates.shape[1], coordinates):
        own = coordinates[:, part]
        corner, *others = own.int()
        for index, size in zip(others, shape[1:], strict=True):
            corner = index.add_(corner, alpha=size)
        yield part, offsets[:, None] + corner.long(), own.frac()


def _weights(t: Tensor, taps: int) -> Tensor:
    both = torch.stack([1 - t, t])
    if taps == 2:
        return both
    squares = both.square()
    outer = squares * both / 6
    inner = (3 * outer - squares).add_(2 / 3)
    return torch.stack([outer[0], inner[1], inner[0], outer[1]])


def _slopes(t: Tensor, taps: int) -> Tensor:
    if taps == 2:
        return torch.arange(-1, 2, 2, device=t.device).to(t)[:, None, None].expand(2, len(t), 1)
    both = torch.stack([1 - t, t])
    outer = both.square() / 2
    inner = 3 * outer - 2 * both
    return torch.stack([-outer[0], inner[1], -inner[0], outer[1]])


def _contract(values: Tensor, weights: Tensor) -> Tensor:
    first, *others = values.chunk(len(weights))
    total = first * weights[0]
    for part, weight in zip(others, weights[1:], strict=True):
        total.addcmul_(part, weight)
    return total
