"""The sum over pairs as a convolution on a grid, in time linear in the nodes.

Each pair contributes f(a + b + g(r²)). Both clouds are spread onto a grid, multiplied
by the kernel in Fourier space, and the splines' own smoothing is divided out. Offsets that differ
between nodes enter as masses exp(a) and exp(b). Unless f is exp, they are also one more axis of the
grid, along which the kernel exp(−s)·f(s + g(r²)) is smooth and bounded.
"""

import math
from functools import partial
from typing import Any, cast

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.fast.eager import Eager, Parts
from torchlsm.fast.splines import spread
from torchlsm.fast.tiles import Tiles
from torchlsm.model.block import Part, Predictor, less_hidden
from torchlsm.model.geometries import Radial

MAX_DIM = 3
MAX_CELLS = 2**25
SPACING = 0.17
LAYER_SPACING = 0.4
_LAYER_MARGIN = 8  # keeps the ringing from the kernel's wrap-around away from the occupied layers
_NEGLIGIBLE = 20.0  # pairs whose argument is below −20, and 20 below the largest, are dropped
_WRAP_MARGIN = 40  # cells that keep a long kernel's own wrap-around away from every pair
_LISTED_AT_ONCE = 2**19
_WIDE = 12  # a cloud that spans more reaches than this is searched for gaps


class Mesh(Tiles):
    """Within about 1e-5. It reads the clouds' extent, so it waits for the device.

    What needs more than a first derivative falls back to the tiles.
    """

    name = "mesh"

    def with_gradients(self, eta: Predictor, parts: Parts) -> tuple[Tensor, list[Any]]:
        own: list[Part] = [_distinct_pairs]
        if eta.terms:
            ends = (side.split(_LISTED_AT_ONCE, 1) for side in _support(eta))
            own += [partial(_correction, *pair) for pair in zip(*ends, strict=True)]
        return Eager.with_gradients(self, eta, lambda: less_hidden(eta, own))


def _support(eta: Predictor) -> tuple[Tensor, Tensor]:
    """The pairs at which any term adds something."""
    first, *others = (term.support() for term in eta.terms)  # type: ignore[operator]
    if not others:
        return first
    n = eta.pairs.n_columns
    keys = torch.cat([row * n + column for row, column in (first, *others)], 1).unique()[None]
    return keys // n, keys % n


def _correction(row: Tensor, column: Tensor, eta: Predictor) -> Tensor:
    """What a sparse term changes on these pairs, which are listed both ways."""
    change = eta.listed_hazard(row, column) - eta.without_terms().listed_hazard(row, column)
    return change / (1 + eta.pairs.symmetric)


def _distinct_pairs(eta: Predictor) -> Tensor:
    pairs, batch = eta.pairs, eta.rows.shape[:-2]
    flat = [one.reshape(batch.numel(), *one.shape[len(batch) :]) for one in eta.tensors]
    members = (eta.over(tensors) for tensors in zip(*flat, strict=True))
    total = torch.stack([_all_pairs(member) for member in members]).view(batch).to(eta.rows)
    if pairs.within:
        selves = eta.hazard((eta.row_offset + eta.column_offset)[..., None, :])
        selves = selves if pairs.presence is None else selves * pairs.presence
        total = total - selves.mean((-2, -1)) * pairs.n_rows
    return total / 2 if pairs.symmetric else total


def _all_pairs(eta: Predictor) -> Tensor:
    """Every row against every column, for one state."""
    pairs, (u, v, a, b), dim = eta.pairs, eta.tensors[:4], len(eta.rows)
    exponential = eta.family.exponential

    def function(argument: Tensor) -> Tensor:
        return eta.hazard(argument.reshape(1, -1)).view(argument.shape)

    # A symmetric block's two offsets differ by a constant, so its two clouds are one.
    clouds = [(u, (a + b) / 2)] if pairs.symmetric else [(u, a), (v, b)]
    offsets = [offset for _, offset in clouds]
    ranges = torch.stack([torch.stack(one.detach().aminmax()) for one in offsets]).tolist()
    top = ranges[0][1] + ranges[-1][1]
    if not math.isfinite(top + float(u.detach().sum() + v.detach().sum())):
        return (u.sum() + a.sum()).double() * math.nan  # a line search has gone too far
    reach = math.sqrt(_NEGLIGIBLE + max(top, 0))
    # A saturating f has an edge, which sharpens as the offsets grow.
    spacing = SPACING / (1 if exponential else math.sqrt(max(1, top / 4)))
    unknowns = {name: eta.values[name].double() for name in eta.geometry.unknowns}
    if unknowns:  # a heavy tail reaches everywhere, and its peak narrows as √ν
        reach, spacing = math.inf, spacing / math.sqrt(1 + 1 / unknowns["log_tail"].exp().item())
    points, extents = _packed([cloud for cloud, _ in clouds], reach)
    sizes = [math.floor(extent / spacing) + 5 for extent in extents]
    margins = [math.ceil(min(reach / spacing, size + _WRAP_MARGIN)) for size in sizes]
    padded = [next_fast_len(sum(both), real=True) for both in zip(sizes, margins, strict=True)]
    layered = not exponential and max(len(a), len(b)) > 1
    layers = [math.floor((high - low) / LAYER_SPACING) + 5 for low, high in ranges]
    depth = [next_fast_len(layers[0] + layers[-1] + 2 * _LAYER_MARGIN, real=True)] * layered
    shape = depth + padded
    if math.prod(shape) > MAX_CELLS:
        raise InputError(
            f"The mesh would need {math.prod(shape):,} cells, over the limit of {MAX_CELLS:,}; "
            "use pairs='sampled'."
        )

    grids = []
    for side, (cloud, offset, (low, high)) in enumerate(zip(points, offsets, ranges, strict=True)):
        coordinates, mass = cloud / spacing + 1.5, torch.ones_like(cloud[0])
        if layered or exponential:
            mass = mass * (offset - high).exp()
        if layered:
            level = ((offset - low) / LAYER_SPACING + 1.5).expand_as(mass)
            coordinates = torch.cat([level[None], coordinates])
        if side and pairs.weight is not None:
            mass = mass * pairs.weight
        if pairs.presence is not None and (pairs.within or not side):
            mass = mass * pairs.presence
        grids.append(spread(coordinates, mass, [layers[side]] * layered + sizes))

    steps = [torch.fft.fftfreq(n, 1 / n, device=u.device, dtype=torch.float64) for n in shape]
    squared = sum(_along(one * spacing, k, dim) ** 2 for k, one in enumerate(steps[layered:]))
    closeness = cast(Radial, eta.geometry).profile(cast(Tensor, squared), **unknowns)
    if layered:
        # With the columns' layers reversed, a difference of layers stands for a sum of offsets.
        grids = [grids[0], grids[-1].flip(0)]
        first = 1 - layers[-1] - _LAYER_MARGIN
        layer = (steps[0] - first) % depth[0] + first + layers[-1] - 1 - 3
        sums = _along(ranges[0][0] + ranges[-1][0] + LAYER_SPACING * layer, 0, dim + 1)
        kernel = function(sums + closeness) * (top - sums).exp()
    else:
        kernel = function((top if exponential else (a + b).double()) + closeness)
    spectra = [torch.fft.rfftn(grid, shape) for grid in grids]
    products = (spectra[0].conj() * spectra[-1] * torch.fft.rfftn(kernel)).real
    for axis, (step, n) in enumerate(zip(steps, shape, strict=True)):
        gain = torch.sinc(step / n) ** -8 / n
        if layered and axis == 0:
            # The kernel jumps where it wraps around. This filter's ringing dies out at once.
            gain = ((2 + torch.cos(2 * math.pi * step / n)) / 3) ** -2 / n
        if axis == len(shape) - 1:  # the real transform holds each other frequency once for two
            gain = (gain * torch.where((step == 0) | (2 * step.abs() > n - 0.5), 1, 2))[
                : n // 2 + 1
            ]
        products = torch.tensordot(gain, products, dims=1)
    return products


def _packed(clouds: list[Tensor], reach: float) -> tuple[list[Tensor], list[float]]:
    """The clouds moved to start at zero, with empty stretches closed up to a width of ``reach``.

    No pair across such a gap counts, so a far outlier costs one reach of grid and no accuracy.
    """
    together = torch.cat(clouds, 1) if len(clouds) > 1 else clouds[0]
    together = together - together.detach().amin(1, keepdim=True)
    if together.max() > _WIDE * reach:
        closed = []
        for band in (together.detach() / reach).floor():
            bands, which = band.unique(return_inverse=True)
            surplus = (bands.diff(prepend=bands[:1]) - 2).clamp(min=0).cumsum(0)
            closed.append(surplus[which] * reach)
        together = together - torch.stack(closed)
    return list(together.split([one.shape[1] for one in clouds], 1)), together.amax(1).tolist()


def _along(values: Tensor, axis: int, n_axes: int) -> Tensor:
    return values.view(-1, *[1] * (n_axes - 1 - axis))
