"""The sum over pairs as a convolution on a grid, in time linear in the nodes.

Each pair contributes f(a + b + g(r²)). Both clouds are spread onto a grid, multiplied
by the kernel in Fourier space, and the splines' own smoothing is divided out. Offsets that differ
between nodes enter as masses exp(a) and exp(b). Unless f is exp, they are also one more axis of the
grid, along which the kernel exp(−s)·f(s + g(r²)) is smooth and bounded.
"""

import math
from collections.abc import Iterable, Sequence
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
_FAINT = 0.1  # how far f may fall below exp for the most active node, on a rough mesh
_POINTS_PER_CELL = 2  # past which a grid twice as fine with linear splines is the quicker
_WIDE = 12  # a cloud that spans more reaches than this is searched for gaps


class Mesh(Tiles):
    """Within about 1e-5. It waits for the device once, to read the extent of the clouds.

    What needs more than a first derivative falls back to the tiles. If it ``is_rough``, a large
    sparse block is summed several times faster, with gradients to a few per cent.
    """

    name = "mesh"

    def with_gradients(self, eta: Predictor, parts: Parts) -> tuple[Tensor, list[Any]]:
        own: list[Part] = [partial(_distinct_pairs, self.is_rough)]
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


def _distinct_pairs(rough: bool, eta: Predictor) -> Tensor:
    pairs, batch = eta.pairs, eta.rows.shape[:-2]
    flat = [one.reshape(batch.numel(), *one.shape[len(batch) :]) for one in eta.tensors]
    members = [_Clouds(eta.over(tensors), rough) for tensors in _unbound(flat)]
    measures = torch.stack([one.measures() for one in members]).tolist()
    total = torch.stack(list(map(_all_pairs, members, measures))).view(batch).to(eta.rows)
    if pairs.within:
        selves = eta.hazard((eta.row_offset + eta.column_offset)[..., None, :])
        selves = selves if pairs.presence is None else selves * pairs.presence
        total = total - selves.mean((-2, -1)) * pairs.n_rows
    return total / 2 if pairs.symmetric else total


def _unbound(batches: list[Tensor]) -> Iterable[Sequence[Tensor]]:
    """Autograd copies the gradient of each member of a batch, which a lone one can spare."""
    if len(batches[0]) == 1:
        return [[one.squeeze(0) for one in batches]]
    return zip(*batches, strict=True)


class _Clouds:
    """One state's rows and columns. A symmetric block's offsets differ by a constant, so its two
    clouds are one."""

    def __init__(self, eta: Predictor, rough: bool) -> None:
        self.eta, (u, v, a, b) = eta, eta.tensors[:4]
        self.points, self.offsets = (
            ([u], [a.lerp(b, 0.5)]) if eta.pairs.symmetric else ([u, v], [a, b])
        )
        self.tops = [one.detach().max() for one in self.offsets]
        self.masses = [(one - top).exp() for one, top in zip(self.offsets, self.tops, strict=True)]
        self.corner = torch.stack([one.detach().amin(1) for one in self.points]).amin(0)
        self.rough, self.varies = rough, max(len(a), len(b)) > 1
        # Pairs saturate as those of this offset do, to first order.
        self.typical = [
            top + (mass @ mass / mass.sum()).log() if rough else top
            for mass, top in zip(self.masses, self.tops, strict=True)
        ]

    def hazard(self, argument: Tensor) -> Tensor:
        return self.eta.hazard(argument.reshape(1, -1)).view(argument.shape)

    @torch.no_grad()
    def measures(self) -> Tensor:
        """All that the host must know, to lay a grid out."""
        (first, last), tops = (self.typical[0], self.typical[-1]), self.tops
        hub = torch.maximum(tops[0] + last, first + tops[-1])
        saturation = (self.hazard(hub).log() - hub).abs().nan_to_num(1)
        log_tail = self.eta.values.get("log_tail", torch.zeros_like(hub))
        lows = [one.min() for one in self.offsets]
        extents = torch.stack([one.amax(1) for one in self.points]).amax(0) - self.corner
        return torch.stack([saturation, log_tail, lows[0], lows[-1], tops[0], tops[-1], *extents])


def _all_pairs(clouds: _Clouds, measures: list[float]) -> Tensor:
    """Every row against every column."""
    eta, pairs, dim = clouds.eta, clouds.eta.pairs, len(clouds.corner)
    if not math.isfinite(sum(measures)):  # a line search has gone too far
        return (eta.rows.sum() + eta.row_offset.sum()).double() * math.nan
    (saturation, log_tail, *lows), highs, extents = measures[:4], measures[4:6], measures[6:]
    top, exponential = sum(highs), eta.family.exponential
    reach = math.sqrt(_NEGLIGIBLE + max(top, 0))
    # A saturating f has an edge, which sharpens as the offsets grow.
    spacing = SPACING / (1 if exponential else math.sqrt(max(1, top / 4)))
    unknowns = {name: eta.values[name].double() for name in eta.geometry.unknowns}
    if unknowns:  # a heavy tail reaches everywhere, and its peak narrows as √ν
        reach, spacing = math.inf, spacing / math.sqrt(1 + math.exp(min(-log_tail, 50)))
    points, corner = clouds.points, clouds.corner
    if max(extents) > _WIDE * reach:
        (points, extents), corner = _packed(points, corner, reach), 0 * corner
    is_faint = exponential or (clouds.rough and saturation < _FAINT)
    layered, taps = clouds.varies and not is_faint, 4
    cells = math.prod((one + min(one, reach)) / spacing + 5 for one in extents)
    if clouds.rough and not layered and max(pairs.shape) > _POINTS_PER_CELL * cells * len(points):
        spacing, taps = spacing / 2, 2
    sizes = [math.floor(extent / spacing) + 5 for extent in extents]
    margins = [math.ceil(min(reach / spacing, size + _WRAP_MARGIN)) for size in sizes]
    padded = [next_fast_len(sum(both), real=True) for both in zip(sizes, margins, strict=True)]
    ranges = zip(lows, highs, strict=True)
    layers = [math.floor((high - low) / LAYER_SPACING) + 5 for low, high in ranges]
    depth = [next_fast_len(sum(layers) + 2 * _LAYER_MARGIN, real=True)] * layered
    shape = depth + padded
    if math.prod(shape) > MAX_CELLS:
        raise InputError(
            f"The mesh would need {math.prod(shape):,} cells, over the limit of {MAX_CELLS:,}; "
            "use pairs='sampled'."
        )

    grids, origin = [], 1.5 - corner[:, None] / spacing
    for side, cloud in enumerate(points):
        coordinates = torch.add(origin, cloud, alpha=1 / spacing)
        mass = clouds.masses[side].expand(cloud.shape[1])
        if layered:
            level = (clouds.offsets[side] - lows[side]) / LAYER_SPACING + 1.5
            coordinates = torch.cat([level.expand_as(mass)[None], coordinates])
        if side and pairs.weight is not None:
            mass = mass * pairs.weight
        if pairs.presence is not None and (pairs.within or not side):
            mass = mass * pairs.presence
        grids.append(spread(coordinates, mass, [layers[side]] * layered + sizes, taps))

    steps = [torch.fft.fftfreq(n, 1 / n, device=corner.device, dtype=torch.float64) for n in shape]
    squared = sum(_along(one * spacing, k, dim) ** 2 for k, one in enumerate(steps[layered:]))
    closeness = cast(Radial, eta.geometry).profile(cast(Tensor, squared), **unknowns)
    if layered:
        # With the columns' layers reversed, a difference of layers stands for a sum of offsets.
        grids = [grids[0], grids[-1].flip(0)]
        first = 1 - layers[-1] - _LAYER_MARGIN
        layer = (steps[0] - first) % depth[0] + first + layers[-1] - 1 - 3
        sums = _along(sum(lows) + LAYER_SPACING * layer, 0, dim + 1)
    else:
        own = clouds.typical if clouds.varies else [one[0] for one in clouds.offsets]
        sums = (own[0] + own[-1]).double()
    kernel = clouds.hazard(sums + closeness) * (top - sums).exp()
    spectra = [torch.fft.rfftn(grid, shape) for grid in grids]
    products = (spectra[0].conj() * spectra[-1] * torch.fft.rfftn(kernel)).real
    for axis, (step, n) in enumerate(zip(steps, shape, strict=True)):
        gain = torch.sinc(step / n) ** (-2 * taps) / n
        if layered and axis == 0:
            # The kernel jumps where it wraps around. This filter's ringing dies out at once.
            gain = ((2 + torch.cos(2 * math.pi * step / n)) / 3) ** -2 / n
        if axis == len(shape) - 1:  # the real transform holds each other frequency once for two
            gain = (gain * torch.where((step == 0) | (2 * step.abs() > n - 0.5), 1, 2))[
                : n // 2 + 1
            ]
        products = torch.tensordot(gain, products, dims=1)
    return products


def _packed(clouds: list[Tensor], corner: Tensor, reach: float) -> tuple[list[Tensor], list[float]]:
    """The clouds moved to start at zero, with empty stretches closed up to a width of ``reach``.

    No pair across such a gap counts, so a far outlier costs one reach of grid and no accuracy.
    """
    together, closed = torch.cat(clouds, 1) - corner[:, None], []
    for band in (together.detach() / reach).floor():
        bands, which = band.unique(return_inverse=True)
        surplus = (bands.diff(prepend=bands[:1]) - 2).clamp(min=0).cumsum(0)
        closed.append(surplus[which] * reach)
    together = together - torch.stack(closed)
    return list(together.split([one.shape[1] for one in clouds], 1)), together.amax(1).tolist()


def _along(values: Tensor, axis: int, n_axes: int) -> Tensor:
    return values.view(-1, *[1] * (n_axes - 1 - axis))
