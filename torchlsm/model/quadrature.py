"""Nodes and weights for integrating over one alter's position and activity."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchlsm.model.block import Values
from torchlsm.model.terms import ALTER_ACTIVITY_SCALE

if TYPE_CHECKING:
    from torchlsm.model.module import LatentSpaceModel

MAX_GRID_DIM = 3
_SOBOL_NODES = 1024
_TAIL = 4.5  # standard deviations of the prior that are covered
_ACTIVITY_SPACING = 0.9
_FINEST_SPACING = {1: 0.1, 2: 0.3, 3: 0.55}


@dataclass(frozen=True)
class Quadrature:
    """Positions (G, D) and activities in units of their scale (H,), with log prior weights.

    Up to three dimensions the positions are the cells of an even grid that lie in a ball. For
    smooth integrands that vanish at the edge, the error of this rule falls faster than any power
    of the spacing. Beyond three they are Sobol points.
    """

    positions: Tensor
    log_weight: Tensor
    activities: Tensor
    activity_log_weight: Tensor
    axis: Tensor | None = None  # the grid's coordinates along each dimension
    cells: Tensor | None = None  # the flat index of each position in that grid


def make_quadrature(
    model: LatentSpaceModel,
    values: Values,
    top_degree: float = 0,
    reach: float = 1.0,
    density: float = 1.0,
) -> Quadrature:
    """Nodes that reach past the egos in ``values`` and resolve an alter of ``top_degree``."""
    egos, dim = values["z"].detach().double(), model.options.dim
    prior_scale = float(model.z.current_prior_variance().detach().sqrt())
    activities = egos.new_zeros(1)
    if ALTER_ACTIVITY_SCALE in values:
        # The margin leaves room for the scale to grow while these nodes are in use.
        scale = 1.2 * float(values[ALTER_ACTIVITY_SCALE].detach().max().exp())
        # Ties saturate, but each further event narrows an alter's activity.
        spacing = _ACTIVITY_SPACING if model.family.binary else 1.5 / math.sqrt(top_degree + 3)
        step = min(1.0, spacing / scale) / max(density, 1)
        # Active alters are the ones that get seen, so the upper tail matters more.
        tilt = min(scale, 2) if model.options.min_degree else 0
        low, high = (-3.7 + tilt / 2) * reach, (3.7 + tilt / 2) * reach
        steps = torch.arange(round(low / step), round(high / step) + 1, device=egos.device)
        activities = step * steps.double()
    activity_nodes = activities, (-activities.square() / 2).log_softmax(0)
    if dim > MAX_GRID_DIM:
        positions = prior_scale * sobol_normal(round(_SOBOL_NODES * density), dim).to(egos)
        return Quadrature(
            positions, torch.zeros_like(positions[:, 0]).log_softmax(0), *activity_nodes
        )

    farthest = float(egos.norm(dim=-1).max())
    radius = _TAIL * prior_scale
    radius = reach * max(
        min(radius, farthest + 4.5) if model.options.min_degree else radius, farthest + 1.5
    )
    narrowest = (2 * top_degree + prior_scale**-2) ** -0.5
    spacing = min(max(min(2 * narrowest, 0.5), _FINEST_SPACING[dim]), prior_scale) / density
    half = math.ceil(radius / spacing)
    axis = spacing * torch.arange(-half, half + 1, device=egos.device).double()
    grid = torch.stack(torch.meshgrid(*[axis] * dim, indexing="ij"), -1).reshape(-1, dim)
    cells = (grid.norm(dim=-1) <= radius).nonzero()[:, 0]
    log_cell = dim * math.log(spacing / (prior_scale * math.sqrt(2 * math.pi)))
    log_weight = log_cell - grid[cells].square().sum(-1) / (2 * prior_scale**2)
    return Quadrature(grid[cells], log_weight, *activity_nodes, axis, cells)


def sobol_normal(count: int, dim: int) -> Tensor:
    """Evenly spread standard normal points, in mirrored pairs; the same on each call."""
    with torch.device("cpu"):
        uniform = torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count // 2)
    half = torch.special.ndtri(uniform.double().clamp(1e-6, 1 - 1e-6))
    return torch.cat([half, -half])
