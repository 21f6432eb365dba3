"""The modes of the posterior with the alters integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from torchlsm.inference.alignment import procrustes_correlation
from torchlsm.inference.curvature import collective_whitening, laplace_whitening
from torchlsm.inference.density import Density
from torchlsm.inference.integration import AlterIntegral
from torchlsm.inference.lbfgs import maximise
from torchlsm.inference.whitening import Whitening
from torchlsm.model.quadrature import Quadrature, make_quadrature
from torchlsm.model.terms import ALTER_ACTIVITY_SCALE

_SAME_MAP = 0.995  # Procrustes correlation from which two starts count as one
_RIVAL_GAP = 5.0  # a mode with a log density this far below the best has no weight worth sampling
_SEARCH_DENSITY = 0.7
_MAX_PASSES = 300


@dataclass
class Modes:
    points: Tensor  # rows of coordinates, best first
    log_density: Tensor
    whitening: Whitening  # at the best
    quadrature: Quadrature


class ModeSearch:
    """Climbs from several maps on a coarse grid, then finishes the best on the full one."""

    def __init__(
        self, density: Density, integral: AlterIntegral, tick: Callable[[], object]
    ) -> None:
        self.density, self.integral, self.tick = density, integral, tick

    def find(self, maps: Tensor, reach: float, node_density: float) -> Modes:
        density = self.density
        # The variational fit ignores selection, which makes alters look more alike than they are.
        start = {"z": maps[distinct_maps(maps)]}
        points = density.coordinates(
            start | {ALTER_ACTIVITY_SCALE: maps.new_zeros(len(start["z"]))}
        )
        points, value = self.climb(points, Whitening(density.curvature.rsqrt()), 1.0, 15)
        for tolerance, gap in ((0.3, 6 * _RIVAL_GAP), (0.02, _RIVAL_GAP)):
            self.regrid(points[:1], density=_SEARCH_DENSITY)
            whitening = collective_whitening(density, points[:1])
            points, value = self.climb(points, whitening, tolerance, _MAX_PASSES // 5)
            kept = distinct_maps(density.values(points)["z"]) & (value > value[0] - gap)
            points, value = points[kept], value[kept]
        quadrature = self.regrid(points[:1], reach=reach, density=node_density)
        whitening = laplace_whitening(density, points[:1])
        best = maximise(density.evaluate, points[:1], whitening, 1e-5, _MAX_PASSES, self.tick).point
        if (whitening.pull(density.evaluate(points[:1])[1]).norm()) > 1:  # it was not yet the top
            whitening = laplace_whitening(density, best)
        return Modes(torch.cat([best, points[1:]]), value, whitening, quadrature)

    def climb(
        self, points: Tensor, whitening: Whitening, tolerance: float, passes: int
    ) -> tuple[Tensor, Tensor]:
        """The points after a climb on the coarse grid, and their log densities, best first."""
        self.regrid(points, density=_SEARCH_DENSITY)
        ascent = maximise(self.density.evaluate, points, whitening, tolerance, passes, self.tick)
        order = ascent.value.nan_to_num(-torch.inf).argsort(descending=True, stable=True)
        return ascent.point[order], ascent.value[order]

    def regrid(self, points: Tensor, **fineness: float) -> Quadrature:
        values = self.density.values(points)
        quadrature = make_quadrature(
            self.density.model, values, self.integral.top_degree, **fineness
        )
        self.density.addition = partial(self.integral.log_likelihood, quadrature)
        return quadrature


def distinct_maps(maps: Tensor) -> Tensor:
    """True for each map that repeats no earlier one."""
    correlations = procrustes_correlation(maps[:, None].nan_to_num(), maps[None].nan_to_num())
    return ~(correlations > _SAME_MAP).tril(-1).any(1)
