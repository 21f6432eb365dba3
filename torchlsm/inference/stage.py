"""What both samplers need: where to start, which nodes to use, and which chains to keep."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchlsm.errors import InputError, check_whole
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.ascent import Tick
from torchlsm.inference.density import Density
from torchlsm.inference.lbfgs import maximise
from torchlsm.inference.metric import curved_whitening
from torchlsm.inference.plan import ROUGH_GRIDS, Sampling
from torchlsm.model.latents import draw
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.tensors import Values, as_batch, joined, means
from torchlsm.model.terms import ALTER_ACTIVITY_SCALE
from torchlsm.model.walks import DRIFT, turned

MODE_GAP = 3.0  # in log density, within which a mode carries weight
CLIMBS = (1.0, 15), (0.3, 40)  # each one's tolerance and passes
_LEAST_LOG_SCALE = -1.5
_LEAST_RIVALS = 4  # starts that go on if no second one confirms the best


@dataclass(frozen=True)
class Calibration:
    """Settings of the calibration stage.

    Args:
        draws: how many posterior draws to keep. By default, as many as convergence needs.
        reach, density: multiply the extent and the fineness of the quadrature over alters.
        effort: multiplies the budget of evaluations.
    """

    draws: int | None = None
    reach: float = 1.0
    density: float = 1.0
    effort: float = 1.0

    def __post_init__(self) -> None:
        if self.draws is not None:
            check_whole("draws", self.draws, 128)
        if not (0.5 <= self.reach <= 4 and 0.5 <= self.density <= 4):
            raise InputError("The quadrature's reach and density must lie between 0.5 and 4.")
        if not 0.01 <= self.effort <= 1000:
            raise InputError("The effort must lie between 0.01 and 1,000.")


@dataclass
class Drawn:
    rounds: Tensor  # (rounds, chains, size), with the best chain first
    nodes: Quadrature | None
    divergences: int = 0
    distinct: float = 1.0  # the share of the chains that descend from different starts


@dataclass
class Stage:
    density: Density
    plan: Sampling
    settings: Calibration
    generator: torch.Generator
    tick: Tick

    @property
    def spread(self) -> float:
        """The standard deviation of the log density within one mode."""
        return math.sqrt(self.density.curvature.numel() / 2)

    def nodes(self, points: Tensor, reach: float = 1, density: float = 1) -> Quadrature | None:
        reach, density = reach * self.settings.reach, density * self.settings.density
        return self.density.quadrature(points, reach=reach, density=density)

    def first_points(self, belief: Values, starts: list[Values]) -> Tensor:
        """A row for each start that is worth a chain, all turned alike."""
        density, best, states = self.density, means(belief), []

        def noise(name: str) -> Tensor:
            return torch.empty_like(best[name]).normal_(generator=self.generator)

        for start in [best, *starts[1 : self.plan.most_starts]]:
            start = best | {name: start[name].to(best["z"]) for name in start if name in best}
            start = start if self.plan.integrated else draw(belief | start, noise)
            states.append(as_batch({name: start[name] for name in start if name in density.start}))
        values = joined(states)
        if self.plan.integrated:
            maps = {name: values[name] for name in ("z", DRIFT) if name in values}
            values = density.values(self._climbed(density.coordinates(released(maps))))
        if density.turns:
            rotation = procrustes(values["z"], best["z"].to(values["z"]), shifts=False)[0]
            values = turned(values, rotation)
        points = density.coordinates(values)[: self.plan.n_chains]
        # The bound can shrink a set of effects to nothing, from where a chain is slow to return.
        coordinates = density.layout.unpack(points)
        for name, latent in density.scaled.items():
            if self.plan.method == "hmc" and name not in ("z", "w"):
                coordinates[latent.scale_name].clamp_(min=_LEAST_LOG_SCALE)
        return points

    def _climbed(self, points: Tensor) -> Tensor:
        """With the alters integrated out, the modes near these rows that carry weight."""
        density = self.density
        for tolerance, passes in CLIMBS:
            target = density.target(
                self.nodes(points[:1], *ROUGH_GRIDS[0]), len(points), rough=True
            )
            whitening = curved_whitening(density, target, points[:1], density.curvature.rsqrt())
            ascent = maximise(target.evaluate, points, whitening, tolerance, passes, self.tick)
            points = ascent.point[ascent.value.nan_to_num(-torch.inf).argsort(descending=True)]
        return ascent.point[rivals(ascent.value, 2 * MODE_GAP)]


def released(values: Values) -> Values:
    """With room for the alters' activity: ignoring selection makes them look all alike."""
    return values | {ALTER_ACTIVITY_SCALE: values["z"].new_zeros(len(values["z"]))}


def rivals(heights: Tensor, gap: float, origin: Tensor | None = None) -> Tensor:
    """Of the rows with these log densities, those within ``gap`` of the best few, in order.

    Unless a row of another ``origin`` comes close to the best, other starts may well find other
    maps, so the better half of the origins stay.
    """
    heights, order = heights.nan_to_num(-torch.inf, -torch.inf, -torch.inf).sort(descending=True)
    origins = (order if origin is None else origin[order]).tolist()
    level = heights[0 if origin is None else (len(heights) - 1) // 6]  # the very best was lucky
    close, confirming = (int((heights >= one).sum()) for one in (level - gap, heights[0] - gap / 2))
    if len(set(origins[:confirming])) == 1:
        distinct = list(dict.fromkeys(origins))
        last = distinct[: max(_LEAST_RIVALS, len(distinct) // 2)][-1]
        close = min(max(close, origins.index(last) + 1), int(heights.isfinite().sum()))
    return order[: max(close, 1)]
