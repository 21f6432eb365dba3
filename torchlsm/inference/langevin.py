"""Langevin dynamics without a Metropolis step, for densities too large for one.

To be accepted, a step must shrink as the dimension grows. This one need not, so its cost is that of
a gradient. The splitting is BAOAB (Leimkuhler and Matthews, 2013), whose positions are exact on a
Gaussian at any stable step.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchlsm.inference.coordinates import Target, Whitening
from torchlsm.inference.density import Density
from torchlsm.inference.metric import curved_whitening
from torchlsm.inference.stage import Drawn, Stage, rivals

_STABILITY = 1.0  # step × the highest frequency; the limit is 2
_LARGEST_STEP = 0.6
_LARGEST_FORCE = 8.0  # on one coordinate, in its own units; the clip tames a node that is stiffer
_POWER_ITERATIONS = 6
_WARM_UP = (1 / 9, 1.0), (2 / 9, 0.4)  # shares of the steps, and their frictions
_FRICTION = 0.2
_SAME_HEIGHT = 4.0  # standard deviations of the log density


def by_langevin(stage: Stage, starts: Tensor) -> Drawn:
    """Each start has a chain and a metric of its own. A third of the steps warm them up."""
    density, steps = stage.density, round(stage.plan.budget)
    target = density.target(stage.nodes(starts), 1, rough=True)
    chains = [Langevin(target, start[None], stage.generator, stage.tick) for start in starts]
    for chain in chains:
        unit = density.curvature.rsqrt()
        for share, friction in _WARM_UP:
            chain.use_(curved_whitening(density, target, chain.point, unit))
            squares = chain.run(round(share * steps / len(chains)), friction)
            unit = _rescaled(density, unit, squares)
    heights = torch.cat([target.value(chain.point) for chain in chains])
    chains = [chains[k] for k in rivals(heights, _SAME_HEIGHT * stage.spread)]
    n_rounds = math.ceil((stage.settings.draws or min(stage.plan.draws, steps // 3)) / len(chains))
    rounds = starts.new_empty(n_rounds, len(chains), starts.shape[1])
    for number, chain in enumerate(chains):
        for point in rounds[:, number]:
            chain.run(max(1, round(2 * steps / (3 * rounds.shape[:2].numel()))), _FRICTION)
            point.copy_(chain.point[0])
    return Drawn(rounds, stage.nodes(rounds[-1]))


def _rescaled(density: Density, unit: Tensor, squares: Tensor) -> Tensor:
    """The units of each set of nodes, times one number that gives its forces a mean square of 1."""
    ratios = {
        name: (one.mean().clamp(0.05, 20) if name in (*density.scaled, *"zw") else 1) + 0 * one
        for name, one in density.layout.unpack((squares * unit.square())[0]).items()
    }
    return unit * density.layout.pack(ratios).rsqrt()


class Langevin:
    """One chain, as a batch of one."""

    def __init__(
        self,
        target: Target,
        start: Tensor,
        generator: torch.Generator,
        on_step: Callable[[], object],
    ) -> None:
        self.target, self.point, self.generator, self.on_step = target, start, generator, on_step
        self.momentum = self._noise()

    @torch.no_grad()
    def use_(self, whitening: Whitening) -> None:
        """Take the longest step that is stable under it."""
        self.whitening, force, direction = whitening, self.target.force(self.point), self._noise()
        for _ in range(_POWER_ITERATIONS):
            direction = direction / (2 * direction.norm())
            nearby = self.target.force(self.point + whitening.move(direction))
            direction = whitening.pull(force - nearby).nan_to_num(0, 0, 0) + 1e-6 * direction
        self.step = min(_STABILITY / math.sqrt(2 * float(direction.norm())), _LARGEST_STEP)

    @torch.no_grad()
    def run(self, steps: int, friction: float) -> Tensor:
        """Returns each coordinate's mean squared force, which estimates its curvature."""
        kept, whitening = math.exp(-friction * self.step), self.whitening
        squares = torch.zeros_like(self.point)
        for _ in range(steps):
            force = self.target.force(self.point).nan_to_num_(0, 0, 0)
            squares.addcmul_(force, force)
            push = whitening.pull(force).clamp_(-_LARGEST_FORCE, _LARGEST_FORCE)
            before = self.momentum.add_(push, alpha=self.step)
            self.momentum = self._noise().mul_(math.sqrt(1 - kept**2)).add_(before, alpha=kept)
            self.point = self.point.add(
                whitening.move(before.add_(self.momentum)), alpha=self.step / 2
            )
            self.on_step()
        return squares / steps

    def _noise(self) -> Tensor:
        return torch.empty_like(self.point).normal_(generator=self.generator)
