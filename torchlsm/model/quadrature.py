"""Nodes and weights for integrating over one alter's position and activity."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from scipy.special import chdtri, ndtr
from torch import Tensor

from torchlsm.model.geometries import factors
from torchlsm.model.priors import LOG_2PI
from torchlsm.model.tensors import take

MAX_GRID_DIM = 3
_SOBOL_NODES = 1024
_FOLLOWING_NODES = 24, 256  # for each ego, and at least
_PRIOR_SHARE, _BELL = 6, 0.7  # one in so many follows the prior; a little over exp(−d²)'s variance
_TAIL = 4.5  # standard deviations of the prior that are covered
_ACTIVITY_TAIL = 3.7
_ACTIVITY_SPACING = 0.9
_WIDEST_ACTIVITY = 20.0  # either side of the middle node; the fast sum over egos saturates there
_COARSEST_SPACING = 0.5  # resolves the bell of a single tie
_FINEST_SPACING = {1: 0.1, 2: 0.3, 3: 0.55}
_MOST_STEPS = {1: 400, 2: 64, 3: 20}  # from the centre to the edge; a wider map gets coarser cells


@dataclass(frozen=True)
class Quadrature:
    """Positions (G, D) and activities in units of their scale (H,), with log weights under
    N(0, scale²) and N(0, 1).

    Up to three dimensions the positions are the cells of an even grid that lie in a ball. For
    smooth integrands that vanish at the edge, the error of this rule falls faster than any power
    of the spacing. Beyond three they are Sobol points.
    """

    positions: Tensor
    log_weight: Tensor
    activities: Tensor
    activity_log_weight: Tensor
    axis: Tensor  # the grid's coordinates along each dimension
    cells: Tensor  # the flat index of each position in that grid
    scale: float = 1.0
    shifts: int = 1  # between which many kinds of alter are interpolated
    width: float = 0.0  # of the grid, known without asking the device


def activity_nodes(
    scale: float, events: float | None, selected: bool, reach: float, density: float, beyond: float
) -> Tensor:
    """For activity of this ``scale``. ``events`` is the most of any alter, if counts matter.

    The upper tail goes on for ``beyond`` more standard deviations.
    """
    scale *= 1.2  # room for it to grow while these nodes are in use
    # Ties saturate, but each further event narrows an alter's activity.
    spacing = _ACTIVITY_SPACING if events is None else 1.5 / math.sqrt(events + 3)
    step = min(1.0, spacing / scale) / density
    # Active alters are the ones that get seen, so the upper tail matters more.
    tilt = min(scale, 2) / 2 * selected
    reach = min(reach, max(1, _WIDEST_ACTIVITY / (scale * _ACTIVITY_TAIL)))
    low = round((tilt - _ACTIVITY_TAIL) * reach / step)
    high = round(((tilt + _ACTIVITY_TAIL) * max(reach, 1) + beyond) / step)
    high = min(high, low + 1 + round(2 * _WIDEST_ACTIVITY / (scale * step))) if beyond else high
    return step * torch.arange(low, high + 1, dtype=torch.float64, device="cpu")


def make_quadrature(
    egos: Tensor,
    scale: float,
    activities: Tensor,
    top_degree: float,
    near_egos: bool,
    reach: float,
    density: float,
) -> Quadrature:
    """Nodes that reach past the ``egos`` and resolve an alter of ``top_degree``.

    ``near_egos`` says that only alters near them matter, wherever the prior puts the others.
    """
    egos, dim = egos.detach().double(), egos.shape[-1]
    activities = activities.to(egos)
    rest = activities, (-activities.square() / 2).log_softmax(0)
    if dim > MAX_GRID_DIM:
        each, least = _FOLLOWING_NODES
        count = min(max(each * egos.shape[-2], least), _SOBOL_NODES) if near_egos else _SOBOL_NODES
        positions = scale * _even_radii(round(count * density), dim).to(egos)
        even, none = torch.zeros_like(positions[:, 0]).log_softmax(0), egos.new_zeros(0)
        return Quadrature(positions, even, *rest, none, none.long(), scale)

    farthest, radius = float(egos.norm(dim=-1).amax(-1).median()), _TAIL * scale
    radius = reach * max(min(radius, farthest + 4.5) if near_egos else radius, farthest + 1.5)
    # The prior draws the farthest ego's alters inwards, but a wide one hardly does.
    radius = max(radius, farthest / (1 + 0.5 / scale**2) + 2.3 * reach)
    narrowest = (2 * top_degree + scale**-2) ** -0.5
    spacing = min(max(min(2 * narrowest, _COARSEST_SPACING), _FINEST_SPACING[dim]), scale) / density
    spacing = max(spacing, radius / (_MOST_STEPS[dim] * reach * density))
    half = math.ceil(radius / spacing)
    axis = spacing * torch.arange(-half, half + 1, device=egos.device).double()
    grid = torch.stack(torch.meshgrid(*[axis] * dim, indexing="ij"), -1).reshape(-1, dim)
    cells = (grid.norm(dim=-1) <= radius).nonzero()[:, 0]
    log_weight = dim * math.log(spacing) + log_normal(grid[cells], scale)
    return Quadrature(grid[cells], log_weight, *rest, axis, cells, scale, 1, 2 * half * spacing)


def following(nodes: Quadrature, egos: Tensor, peaks: Tensor, scale: Tensor) -> Quadrature:
    """Sobol nodes, moved to where these egos meet alters under a prior of this ``scale``.

    In many dimensions fixed nodes are so sparse that an ego could hide between them. These are
    importance samples of a mixture: the prior, and for each ego a bell that widens with its η at
    distance zero, ``peaks``.
    """
    noise, dim = (nodes.positions / nodes.scale).to(egos).mT, egos.shape[-1]
    n_near = noise.shape[1] - noise.shape[1] // _PRIOR_SHARE
    stride = 1 + egos.shape[-2] // n_near
    egos, variance = egos[..., ::stride, :], scale.square()[..., None]
    n, each = egos.shape[-2], n_near // egos.shape[-2]
    bell = _BELL * (1 + F.softplus(peaks[..., ::stride]) / dim)
    shrink = variance / (variance + bell)
    centres = F.pad(shrink[..., None] * egos, (0, 0, 0, 1))
    variances = torch.cat([shrink * bell, variance], -1)
    order = torch.arange(noise.shape[1], device=egos.device)
    owner = (order // each).clamp(max=n)
    points = torch.addcmul(
        take(centres.mT, owner), take(variances.sqrt(), owner)[..., None, :], noise
    )
    counts = torch.zeros_like(order[: n + 1]).scatter_add_(0, owner, torch.ones_like(owner))
    levels = counts.log() - dim / 2 * (variances.log() + LOG_2PI)
    left, right = factors(centres.mT, points, 0.0, 0.0, (1.0, 0.5))
    log_mixture = (levels[..., None] + (left / variances[..., None, :]).mT @ right).logsumexp(-2)
    log_weight = log_normal(points.mT, nodes.scale) - log_mixture
    return replace(nodes, positions=points.mT.double(), log_weight=log_weight.double())


def log_normal(points: Tensor, scale: float) -> Tensor:
    return -((points / scale).square() + 2 * math.log(scale) + LOG_2PI).sum(-1) / 2


def sobol_normal(count: int, dim: int) -> Tensor:
    """Evenly spread standard normal points, in mirrored pairs; the same on each call."""
    with torch.device("cpu"):
        uniform = torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count // 2)
    half = torch.special.ndtri(uniform.double().clamp(1e-6, 1 - 1e-6))
    return torch.stack([half, -half], 1).flatten(0, 1)


def _even_radii(count: int, dim: int) -> Tensor:
    """As ``sobol_normal``, and any run of these points has evenly spread radii too."""
    points = sobol_normal(count, dim + 1)
    squares = chdtri(dim, ndtr(points[::2, :1].numpy())).repeat(2, 0)
    return F.normalize(points[:, 1:]) * torch.from_numpy(squares).sqrt()
