"""Spreading weighted points onto a grid with cubic B-splines, and the gradient of that."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torchlsm.model.tensors import strips


def spread(coordinates: Tensor, mass: Tensor, shape: Sequence[int]) -> Tensor:
    """A float64 grid from points (axes, n) in cell units, each at least 1 and below size − 2."""
    return _Spread.apply(coordinates, mass, tuple(shape))


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coordinates: Tensor, mass: Tensor, shape: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(coordinates, mass)
        grid = mass.new_zeros(math.prod(shape))
        for part, cells, fraction in _chunks(coordinates, shape):
            weights = mass[None, part]
            for along_axis in _weights(fraction).unbind(1)[::-1]:
                weights = (along_axis[:, None] * weights).flatten(0, 1)
            grid.scatter_add_(0, cells.flatten(), weights.flatten())
        return grid.view(shape).double()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        coordinates, mass = ctx.saved_tensors
        field = upstream.to(mass).flatten()
        by_coordinate, by_mass = torch.empty_like(coordinates), torch.empty_like(mass)
        for part, cells, fraction in _chunks(coordinates, upstream.shape):
            weights, slopes = _weights(fraction), _slopes(fraction)
            # Contract one axis at a time: the field itself, then its derivative along each axis.
            fields = [field.expand(len(cells), -1).gather(1, cells)]
            for axis in range(len(coordinates)):
                derivative = _contract(fields[0], slopes[:, axis])
                fields = [*(_contract(one, weights[:, axis]) for one in fields), derivative]
            by_mass[part] = fields[0][0]
            by_coordinate[:, part] = torch.cat(fields[1:]) * mass[part]
        return by_coordinate, by_mass, None


def _chunks(coordinates: Tensor, shape: Sequence[int]) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Runs of points, the flat cells (4^axes, n) that they touch, and their place in a cell."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    taps = torch.arange(-1, 3, device=coordinates.device)
    offsets = taps.new_zeros(1)
    for stride in strides:
        offsets = (offsets[:, None] + stride * taps).flatten()
    for part in strips(len(offsets), coordinates.shape[1], coordinates):
        own = coordinates[:, part]
        whole = own.floor()
        corner = sum(index * stride for index, stride in zip(whole.long(), strides, strict=True))
        yield part, offsets[:, None] + corner, own - whole


def _weights(t: Tensor) -> Tensor:
    both = torch.stack([1 - t, t])
    squares = both.square()
    outer = squares * both / 6
    inner = (3 * outer - squares).add_(2 / 3)
    return torch.stack([outer[0], inner[1], inner[0], outer[1]])


def _slopes(t: Tensor) -> Tensor:
    both = torch.stack([1 - t, t])
    outer = both.square() / 2
    inner = 3 * outer - 2 * both
    return torch.stack([-outer[0], inner[1], -inner[0], outer[1]])


def _contract(values: Tensor, weights: Tensor) -> Tensor:
    first, *others = values.chunk(4)
    total = first * weights[0]
    for part, weight in zip(others, weights[1:], strict=True):
        total.addcmul_(part, weight)
    return total
