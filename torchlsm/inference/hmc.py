"""Hamiltonian Monte Carlo on a batch of chains, for any density.

Pyro's samplers run one chain per process and retrace the model at each step, which costs more than
these likelihoods do. Here every chain advances in one evaluation, so all share a trajectory length,
and the whole batch tunes it, the step and the metric.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from scipy.special import ndtri
from torch import Tensor

from torchlsm.inference.coordinates import Target, Whitening
from torchlsm.inference.jumps import Jumps

_TARGET_ACCEPTANCE = 0.78
_DIVERGENCE = 1000.0  # of the energy, as in Stan
MOST_LEAPS, _JUMP_LEAPS = 64, 40
_DURATION = 2.4  # of a trajectory, in standard deviations of the widest coordinate
_GOLDEN = (5**0.5 - 1) / 2
_LAGGING = 0.4  # how far a chain's acceptance may lag the others' before its own step shrinks


@dataclass
class Visited:
    """Points along accepted trajectories, each (chains, size), and the gradients there."""

    points: list[Tensor] = field(default_factory=list)
    gradients: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)  # after each round


class Chains:
    def __init__(
        self,
        target: Target,
        start: Tensor,
        whitening: Whitening,
        generator: torch.Generator,
        on_round: Callable[[], object],
    ) -> None:
        self.whitening, self.generator, self.on_round = whitening, generator, on_round
        self.step = 0.8 * start.shape[1] ** -0.25
        self.duration = _DURATION  # of a trajectory, on average, in whitened time
        self.lag = torch.zeros_like(start[:, :1])
        self.rounds = self.evaluations = 0
        self.divergences = start.new_zeros((), dtype=torch.long)
        self.point = start
        self.restart(target)

    def restart(self, target: Target, rows: Tensor | slice = slice(None)) -> None:
        """Go on with these chains alone, which may repeat."""
        self.target, self.lag = target, self.lag[rows]
        self.point = point = self.point[rows]
        self.gradient, self.value = target.force(point), target.value(point)

    def warm_up(self, rounds: int, most_leaps: int) -> Visited:
        """Tune the step, and collect what the metric is learned from."""
        visited, settled = Visited(), min(self.rounds // 8, 2)
        for done in range(rounds):
            acceptance = self.advance(most_leaps, visited)
            typical = float(acceptance.mean())
            # The energy's error has a spread ∝ step², and the acceptance tells that spread.
            ratio = ndtri(_TARGET_ACCEPTANCE / 2) / ndtri(min(max(typical, 1e-6), 0.99) / 2)
            self.step *= min(ratio, 3) ** (0.5 / (1 + settled + done) ** 0.7)
            self.lag = 0.85 * (self.lag + (typical - acceptance[:, None]) / 2)
        return visited

    def adapt(self, whitening: Whitening, points: Tensor) -> None:
        """Take a new metric, and trajectories long enough to cross what it leaves widest."""
        variances = (points - points.mean(0)).square().mean((0, 1)) / whitening.variances()
        self.whitening = whitening
        self.duration = _DURATION * max(float(variances.nan_to_num(1).max()), 1) ** 0.5

    @torch.no_grad()
    def advance(self, most_leaps: int, visited: Visited | None = None) -> Tensor:
        """One trajectory for each chain. Returns their chances of acceptance."""
        # Varied lengths keep a trajectory from returning to its start, and varied steps let a
        # chain out of a tight corner.
        self.rounds += 1
        leaps = min(self.duration / self.step, most_leaps) * (0.5 + self.rounds * _GOLDEN % 1)
        leaps, whitening = max(1, round(leaps)), self.whitening
        step = torch.empty_like(self.lag).uniform_(0.7, 1.25, generator=self.generator)
        step *= self.step * (_LAGGING - self.lag).clamp(max=0).exp()
        momentum = torch.empty_like(self.point).normal_(generator=self.generator)
        before = self.value - momentum.square().sum(-1) / 2
        point, gradient, path = self.point, self.gradient, []
        for leap in range(leaps):
            momentum.addcmul_(whitening.pull(gradient), step, value=1 if leap else 0.5)
            point = torch.addcmul(point, whitening.move(momentum), step)
            gradient = self.target.force(point)
            if visited is not None and (leaps - 1 - leap) % math.ceil(leaps / 8) == 0:
                path.append((point, gradient))
        momentum.addcmul_(whitening.pull(gradient), step, value=0.5)
        value = self.target.value(point)
        gain = value - momentum.square().sum(-1) / 2 - before
        self.divergences += (~(gain.abs() < _DIVERGENCE)).sum()
        accepted, acceptance = self._accepts(gain)
        if visited is not None:
            visited.points += [one.where(accepted[:, None], self.point) for one, _ in path]
            visited.gradients += [one.where(accepted[:, None], self.gradient) for _, one in path]
            visited.values.append(value.where(accepted, self.value))
        self.gradient = gradient.where(accepted[:, None], self.gradient)
        self._move(accepted, point, value)
        self.evaluations += leaps + 1
        self.on_round()
        return acceptance.to(step)

    @torch.no_grad()
    def jump(self, jumps: Jumps) -> None:
        """Shift each chain towards another mode.

        A bare shift would seldom fit. So a trajectory runs while the density turns slowly into its
        shifted self, which keeps volume and can be run backwards like any other.
        """
        source, goal = jumps.choose(self.point, self.generator)
        shift = jumps.centres[goal] - jumps.centres[source]
        point, whitening, force = self.point, self.whitening, self.target.force
        step, momentum = 0.8 * self.step, torch.empty_like(point).normal_(generator=self.generator)
        before = self.value - momentum.square().sum(-1) / 2
        for leap in range(_JUMP_LEAPS):
            point = point.add(whitening.move(momentum), alpha=step if leap else step / 2)
            blend = force(point).lerp(force(point + shift), (leap + 0.5) / _JUMP_LEAPS)
            momentum.add_(whitening.pull(blend), alpha=step)
        point = point.add(whitening.move(momentum), alpha=step / 2) + shift
        value = self.target.value(point)
        back = jumps.log_chance(point, goal, source) - jumps.log_chance(self.point, source, goal)
        accepted = self._accepts(value - momentum.square().sum(-1) / 2 - before + back)[0]
        self._move(accepted, point, value)
        self.gradient = force(self.point)
        self.evaluations += 2 * _JUMP_LEAPS + 2

    def _accepts(self, gain: Tensor) -> tuple[Tensor, Tensor]:
        """The Metropolis step, and its chances."""
        chance = gain.nan_to_num(-torch.inf, -torch.inf, -torch.inf).clamp(max=0).exp()
        return torch.empty_like(chance).uniform_(generator=self.generator) < chance, chance

    def _move(self, accepted: Tensor, point: Tensor, value: Tensor) -> None:
        self.point = point.where(accepted[:, None], self.point)
        self.value = value.where(accepted, self.value)
