"""The modes of the posterior with the alters integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from torchlsm.fast.integral import AlterIntegral
from torchlsm.inference.alignment import procrustes_correlation
from torchlsm.inference.coordinates import Whitening
from torchlsm.inference.curvature import collective_whitening, laplace_whitening
from torchlsm.inference.density import Density
from torchlsm.inference.lbfgs import maximise
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.terms import ALTER_ACTIVITY_SCALE

_SAME_MAP = 0.995  # Procrustes correlation from which two starts count as one
_SEARCH_DENSITY = 0.7
_NEIGHBOURS = 7
_FAR_GAIN = 0.25  # in log density; after a larger climb, the curvature is measured again
# Each climb's tolerance and passes, and how far below the best a map may end and still go on.
_CLIMBS = (1.0, 15, torch.inf), (0.3, 40, 12.0), (0.03, 50, 5.0)


@dataclass
class ModeSearch:
    """Climbs from several maps on a coarse grid; the best is then finished on the full one."""

    density: Density
    integral: AlterIntegral
    tick: Callable[[], object]

    def rivals(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Coordinates of the distinct modes that carry weight, best first, and their heights."""
        density, maps = self.density, maps[_distinct(maps)]
        # The variational fit ignores selection, which makes alters look more alike than they are.
        points = density.coordinates({"z": maps, ALTER_ACTIVITY_SCALE: maps.new_zeros(len(maps))})
        whitening = Whitening(density.curvature.rsqrt())
        for number, (tolerance, passes, gap) in enumerate(_CLIMBS):
            self.regrid(points[:1], density=_SEARCH_DENSITY)
            if number:
                whitening = collective_whitening(density, points[:1])
            ascent = maximise(density.evaluate, points, whitening, tolerance, passes, self.tick)
            value, order = ascent.value.nan_to_num(-torch.inf).sort(descending=True, stable=True)
            points = ascent.point[order]
            kept = _distinct(density.values(points)["z"]) & (value >= value[0] - gap)
            points, value = points[kept], value[kept]
        return points, value

    def summit(self, point: Tensor, generator: torch.Generator) -> tuple[Tensor, Whitening]:
        """The highest mode near ``point`` on the standard grid, and the whitening there.

        Ridges have shallow dips in which a climb can rest, so it is repeated from points around.
        """
        self.regrid(point)
        whitening = laplace_whitening(self.density, point)
        noise = point.new_empty(_NEIGHBOURS, point.shape[1]).normal_(generator=generator)
        starts = torch.cat([point, point + whitening.move(noise) / 2])
        ascent = maximise(self.density.evaluate, starts, whitening, 0.02, 40, self.tick)
        best = ascent.point[ascent.value.nan_to_num(-torch.inf).argmax()][None]
        if ascent.value.max() - ascent.trace[0, 0] > _FAR_GAIN:
            whitening = laplace_whitening(self.density, best)
        else:  # the same place, where the whitening already holds
            best = point
        return self.finish(best, whitening), whitening

    def finish(self, point: Tensor, whitening: Whitening, rough: bool = False) -> Tensor:
        tolerance, passes = (1e-4 * point.shape[1], 60) if rough else (1e-5, 300)
        return maximise(self.density.evaluate, point, whitening, tolerance, passes, self.tick).point

    def regrid(self, points: Tensor, **fineness: float) -> Quadrature:
        """Give the density a quadrature that suits ``points``."""
        quadrature = self.integral.quadrature(self.density.values(points), **fineness)
        self.density.alters = partial(self.integral.log_likelihood, quadrature)
        return quadrature


def _distinct(maps: Tensor) -> Tensor:
    """True for each map that repeats no earlier one."""
    correlations = procrustes_correlation(maps[:, None].nan_to_num(), maps[None].nan_to_num())
    return ~(correlations > _SAME_MAP).tril(-1).any(1)
