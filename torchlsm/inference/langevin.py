"""Langevin dynamics without a Metropolis step, for densities too large for one.

To be accepted, a step must shrink as the dimension grows. This one need not, so its cost is that of
a gradient. The splitting is BAOAB (Leimkuhler and Matthews, 2013), whose positions are exact on a
Gaussian at any stable step.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchlsm.inference.coordinates import Target, Whitening
from torchlsm.inference.density import Density
from torchlsm.inference.diagnostics import DISAGREEING, Standard, diagnose
from torchlsm.inference.metric import curved_whitening
from torchlsm.inference.plan import ROUGH_GRIDS
from torchlsm.inference.stage import Drawn, Stage, rivals
from torchlsm.model.terms import ALTER_ACTIVITY_SCALE

_STABILITY = 1.0  # step × the highest frequency; the limit is 2
_LARGEST_STEP = 0.6
_LARGEST_KICK = 10.0  # to one coordinate's momentum; the clip tames a node grown stiffer
_LARGEST_SWING = 4.0  # of the momentum along a measured direction; it should be standard normal
_LEAST_CAUTION = 0.45  # of the step, after repeated instability
_POWER_ITERATIONS = 6
_WARM_UP = (1 / 9, 1.5), (2 / 9, 0.7)  # shares of the steps, and their frictions
_FRICTION = 0.2
_CHECKED_EVERY, _OUTGROWN = 10, 1.2  # steps; and times the widths for which the nodes were made
_WITH_MARGIN = Standard(DISAGREEING, 0, binds_scales=False)
_SAME_HEIGHT = 4.0  # standard deviations of the log density


def by_langevin(stage: Stage, starts: Tensor) -> Drawn:
    """Each start has a chain and a metric of its own. A third of the steps warm them up."""
    density, steps = stage.density, round(stage.plan.budget)
    grid = _Grid(stage, starts)
    chains = [
        Langevin(grid.target, one[None], grid.measure, stage.generator, stage.tick)
        for one in starts
    ]
    for chain in chains:
        unit = density.curvature.rsqrt()
        for share, friction in _WARM_UP:
            chain.target = grid.target
            chain.tune(unit)
            squares = grid.run(chain, round(share * steps / len(chains)), friction)
            unit = _rescaled(density, unit, squares)
    heights = torch.cat([grid.target.value(chain.point) for chain in chains])
    chains = [chains[k] for k in rivals(heights, _SAME_HEIGHT * stage.spread)]
    n_rounds = math.ceil((stage.settings.draws or min(stage.plan.draws, steps // 3)) / len(chains))
    rounds = starts.new_empty(n_rounds, len(chains), starts.shape[1])
    stride = max(1, round(2 * steps / (3 * rounds.shape[:2].numel())))
    _fill_(rounds, grid, chains, stride)
    if stage.plan.spare > 1 and not _agree(density, rounds):
        _fill_(rounds, grid, chains, stride * stage.plan.spare)
    return Drawn(rounds, stage.nodes(rounds[-1]), sum(chain.upsets for chain in chains))


class _Grid:
    """The target, with nodes that keep up with the widest chain.

    Where alters are sampled, nodes that were stretched to follow σ would let egos hide between
    them from the chance of being seen, and σ would run away.
    """

    def __init__(self, stage: Stage, points: Tensor) -> None:
        self.stage, self.density = stage, stage.density
        self._make(points)

    def measure(self, point: Tensor, unit: Tensor, mean: Tensor) -> Whitening:
        return curved_whitening(self.density, self.target, point, unit, mean)

    def run(self, chain: "Langevin", steps: int, friction: float) -> Tensor:
        """As ``Langevin.run``."""
        if not self.density.selection or self.density.integral:
            return chain.run(steps, friction)
        squares = 0 * chain.point
        for done in range(0, steps, _CHECKED_EVERY):
            if (self._widths(chain.point) > _OUTGROWN * self.widths).any():
                self._make(chain.point)
            chain.target, part = self.target, min(_CHECKED_EVERY, steps - done)
            squares += chain.run(part, friction) * (part / steps)
        return squares

    def _make(self, points: Tensor) -> None:
        nodes, self.widths = self.stage.nodes(points, *ROUGH_GRIDS[-1]), self._widths(points)
        self.target = self.density.target(nodes, 1, rough=True)

    def _widths(self, points: Tensor) -> np.ndarray:
        """Of the priors of an alter's position and activity. Any nodes suit a narrow activity."""
        if not (selection := self.density.selection):
            return np.ones(2)
        values = self.density.values(points)
        activity = values.get(ALTER_ACTIVITY_SCALE, points.new_zeros(1)).median().exp()
        return np.array([selection.spread(values), max(float(activity), 0.7)])


def _fill_(rounds: Tensor, grid: _Grid, chains: list["Langevin"], stride: int) -> None:
    for number, chain in enumerate(chains):
        chain.upsets = 0
        for point in rounds[:, number]:
            grid.run(chain, stride, _FRICTION)
            point.copy_(chain.point[0])


def _agree(density: Density, rounds: Tensor) -> bool:
    draws = density.draws(rounds)
    return bool(diagnose(density.model, draws, rounds.shape[1], _WITH_MARGIN)["converged"].all())


def _rescaled(density: Density, unit: Tensor, squares: Tensor) -> Tensor:
    """The units of each set of nodes, times one number that gives its forces a mean square of 1."""
    ratios = {
        name: (one.mean().clamp(0.05, 20) if name in (*density.scaled, *"zw") else 1) + 0 * one
        for name, one in density.layout.unpack((squares * unit.square())[0]).items()
    }
    return unit * density.layout.pack(ratios).rsqrt()


class Langevin:
    """One chain, as a batch of one. ``measure`` gives a whitening from a point, units and mean."""

    def __init__(
        self,
        target: Target,
        start: Tensor,
        measure: Callable[[Tensor, Tensor, Tensor], Whitening],
        generator: torch.Generator,
        on_step: Callable[[], object],
    ) -> None:
        self.target, self.point, self.measure = target, start, measure
        self.generator, self.on_step, self._caution = generator, on_step, 1.0
        self.mean, self._steps, self.upsets = start.clone(), 0, 0

    @torch.no_grad()
    def tune(self, unit: Tensor) -> None:
        """Measure the whitening here, and take the longest step that is stable under it."""
        self.whitening = whitening = self.measure(self.point, unit, self.mean)
        self.momentum = direction = self._noise()
        self._swing: Tensor | float = 0.0
        force = self.target.force(self.point)
        for _ in range(_POWER_ITERATIONS):
            direction = direction / (2 * direction.norm())
            nearby = self.target.force(self.point + whitening.move(direction))
            direction = whitening.pull(force - nearby).nan_to_num(0, 0, 0) + 1e-6 * direction
        stable = _STABILITY / math.sqrt(2 * float(direction.norm()))
        self.step = self._caution * min(stable, _LARGEST_STEP)

    @torch.no_grad()
    def run(self, steps: int, friction: float) -> Tensor:
        """Returns each coordinate's mean squared force, which estimates its curvature."""
        squares = torch.zeros_like(self.point)
        for _ in range(steps):
            kept, whitening = math.exp(-friction * self.step), self.whitening
            force = self.target.force(self.point).nan_to_num_(0, 0, 0)
            squares.addcmul_(force, force)
            kick = whitening.pull(force).mul_(self.step).clamp_(-_LARGEST_KICK, _LARGEST_KICK)
            before = self.momentum.add_(kick)
            self.momentum = self._noise().mul_(math.sqrt(1 - kept**2)).add_(before, alpha=kept)
            move = whitening.move(before.add_(self.momentum))
            self.point = move.mul_(self.step / 2).add_(self.point)
            self._steps += 1
            self.mean.lerp_(self.point, 2 / (self._steps + 2))
            if self._is_unstable():
                self.upsets += 1
                if self._caution > _LEAST_CAUTION:
                    self._caution *= 0.8
                    self.tune(whitening.unit)
            self.on_step()
        return squares / steps

    def _is_unstable(self) -> bool:
        """Along a curved ridge, a direction that was measured as soft can turn stiff. Its momentum
        then flips at every step, unlike that of a chain which is still swinging into place."""
        if self.whitening.basis is None:
            return False
        before, self._swing = self._swing, self.whitening.basis.project(self.momentum)
        return bool((before * self._swing).min() < -(_LARGEST_SWING**2))

    def _noise(self) -> Tensor:
        return torch.empty_like(self.point).normal_(generator=self.generator)
