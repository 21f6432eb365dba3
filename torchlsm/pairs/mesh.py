"""The sum over pairs as a convolution on a grid, in time linear in the nodes.

After whitening, each pair contributes f(a + b − r²). Both clouds are spread onto a grid, multiplied
by the kernel in Fourier space, and the splines' own smoothing is divided out. Offsets that differ
between nodes enter as masses exp(a) and exp(b). Unless f is exp, they are also one more axis of the
grid, along which the kernel exp(−s)·f(s − r²) is smooth and bounded.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.pairs.problem import PairSet, Summand
from torchlsm.pairs.splines import spread

MAX_DIM = 3
MAX_CELLS = 2**25
SPACING = 0.17
LAYER_SPACING = 0.42
_LAYER_MARGIN = 8  # keeps the ringing from the kernel's wrap-around away from the occupied layers
_NEGLIGIBLE = 20.0  # pairs whose argument is below −20, and 20 below the largest, are dropped
_WIDE = 12  # a cloud that spans more reaches than this is searched for gaps


def mesh_sum(pairs: PairSet, summand: Summand) -> Tensor:
    """The sum, within about 1e-5. It reads the clouds' extent, so it waits for the device."""
    batch = summand.rows.shape[:-2]
    sums = [_all_pairs(pairs, summand, number) for number in range(batch.numel())]
    total = torch.stack(sums).view(batch).to(summand.rows)
    if pairs.within:
        selves = summand.function((summand.row_offset + summand.column_offset)[..., None, :])
        total = total - selves.mean((-2, -1)) * pairs.n_rows
    return (total / 2 if pairs.symmetric else total) - pairs.hidden_sum(summand)


def _all_pairs(pairs: PairSet, summand: Summand, number: int) -> Tensor:
    """Every row against every column, for one member of the batch."""
    batch, dim = summand.rows.shape[:-2], summand.rows.shape[-2]
    precision = summand.precision.expand(*batch, dim, dim)
    u, v, a, b, precision = (
        one.reshape(batch.numel(), *one.shape[len(batch) :])[number]
        for one in replace(summand, precision=precision).inputs
    )
    whiten = torch.linalg.cholesky_ex(precision).L.mT
    # A symmetric block's two offsets differ by a constant, so its two clouds are one.
    clouds = [(u, (a + b) / 2)] if pairs.symmetric else [(u, a), (v, b)]
    offsets = [offset for _, offset in clouds]
    ranges = torch.stack([torch.stack(one.detach().aminmax()) for one in offsets]).tolist()
    top = ranges[0][1] + ranges[-1][1]
    if not math.isfinite(top + float(u.detach().sum() + v.detach().sum() + whiten.detach().sum())):
        return (u.sum() + a.sum()).double() * math.nan  # a line search has gone too far
    reach = math.sqrt(_NEGLIGIBLE + max(top, 0))
    # A saturating f has an edge, which sharpens as the offsets grow.
    spacing = SPACING / (1 if summand.exponential else math.sqrt(max(1, top / 4)))
    points, extents = _packed([whiten @ cloud for cloud, _ in clouds], reach)
    sizes = [math.floor(extent / spacing) + 5 for extent in extents]
    padded = [next_fast_len(size + math.ceil(reach / spacing), real=True) for size in sizes]
    layered = not summand.exponential and max(len(a), len(b)) > 1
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
        if layered or summand.exponential:
            mass = mass * (offset - high).exp()
        if layered:
            level = ((offset - low) / LAYER_SPACING + 1.5).expand_as(mass)
            coordinates = torch.cat([level[None], coordinates])
        if side and pairs.weight is not None:
            mass = mass * pairs.weight
        grids.append(spread(coordinates, mass, [layers[side]] * layered + sizes))

    steps = [torch.fft.fftfreq(n, 1 / n, device=u.device, dtype=torch.float64) for n in shape]
    squared = sum(_along(one * spacing, k, dim) ** 2 for k, one in enumerate(steps[layered:]))
    function = partial(_for_member, summand.function, batch, number)
    if layered:
        # With the columns' layers reversed, a difference of layers stands for a sum of offsets.
        grids = [grids[0], grids[-1].flip(0)]
        first = 1 - layers[-1] - _LAYER_MARGIN
        layer = (steps[0] - first) % depth[0] + first + layers[-1] - 1 - 3
        sums = _along(ranges[0][0] + ranges[-1][0] + LAYER_SPACING * layer, 0, dim + 1)
        kernel = function(sums - squared) * (top - sums).exp()
    else:
        kernel = function((top if summand.exponential else (a + b).double()) - squared)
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


def _for_member(
    function: Callable[[Tensor], Tensor], batch: torch.Size, number: int, argument: Tensor
) -> Tensor:
    """``function``, whose own parameters may be batched, for one member of the batch."""
    values = function(argument.reshape(1, -1)).expand(*batch, 1, -1)
    return values.reshape(batch.numel(), *argument.shape)[number]


def _along(values: Tensor, axis: int, n_axes: int) -> Tensor:
    return values.view(-1, *[1] * (n_axes - 1 - axis))
