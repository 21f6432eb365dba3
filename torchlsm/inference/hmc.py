"""Hamiltonian Monte Carlo on a batch of chains.

Pyro's samplers run one chain per process and retrace the model at each step, which costs more than
these likelihoods do. Here every chain advances in one evaluation.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torchlsm.inference.coordinates import Whitening

_TARGET_ACCEPTANCE = 0.75


class Chains:
    """Each chain tunes its own step size while it warms up."""

    def __init__(
        self,
        evaluate: Callable[[Tensor], tuple[Tensor, Tensor]],
        start: Tensor,
        generator: torch.Generator,
        on_step: Callable[[], object],
        step: Tensor | None = None,
    ) -> None:
        self.evaluate, self.generator, self.on_step = evaluate, generator, on_step
        self.point = start
        self.value, self.gradient = evaluate(start)
        first_step = torch.full_like(start[:, :1], start.shape[1] ** -0.25)
        self.step = first_step if step is None else step

    def warm_up(self, whitening: Whitening, rounds: int, leaps: int) -> None:
        for done in range(rounds):
            acceptance = self._advance(whitening, leaps)[:, None]
            self.step *= ((acceptance - _TARGET_ACCEPTANCE) * 1.5 / (2 + done) ** 0.5).exp()

    def run(self, whitening: Whitening, rounds: int, leaps: int) -> Iterator[Tensor]:
        for _ in range(rounds):
            self._advance(whitening, leaps)
            yield self.point

    @torch.no_grad()
    def _advance(self, whitening: Whitening, leaps: int) -> Tensor:
        # A jittered step keeps a trajectory from returning to its start.
        step = self.step * torch.empty_like(self.step).uniform_(0.6, 1.2, generator=self.generator)
        momentum = torch.empty_like(self.point).normal_(generator=self.generator)
        before = self.value - momentum.square().sum(-1) / 2
        point, value, gradient = self.point, self.value, self.gradient
        for leap in range(leaps):
            momentum.addcmul_(whitening.pull(gradient), step, value=1 if leap else 0.5)
            point = torch.addcmul(point, whitening.move(momentum), step)
            value, gradient = self.evaluate(point)
        momentum.addcmul_(whitening.pull(gradient), step, value=0.5)
        gain = value - momentum.square().sum(-1) / 2 - before
        acceptance = gain.nan_to_num(-torch.inf, -torch.inf, -torch.inf).clamp(max=0).exp()
        accepted = torch.empty_like(acceptance).uniform_(generator=self.generator) < acceptance
        self.point = torch.where(accepted[:, None], point, self.point)
        self.gradient = torch.where(accepted[:, None], gradient, self.gradient)
        self.value = torch.where(accepted, value, self.value)
        self.on_step()
        return acceptance.to(step)
