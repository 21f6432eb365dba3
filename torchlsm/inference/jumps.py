"""Shifts that carry a chain from one mode to another, so that the Metropolis step weighs them.

The mean of each chain's earlier draws serves as a centre. A shift leads from a centre near the
point to any other.
"""

import torch
from torch import Tensor

from torchlsm.inference.coordinates import Whitening

_BLUR = 30.0  # in squared whitened distance; centres in one mode are then about equally near


class Jumps:
    def __init__(self, draws: Tensor, whitening: Whitening) -> None:
        """``draws`` is (rounds, chains, size)."""
        self.whitening, self.centres = whitening, draws.mean(0)
        self._whitened = whitening.undo(self.centres)
        # Centres that are far apart are chosen more often, and equally so in both directions.
        gaps = torch.cdist(self._whitened, self._whitened).square()
        self._odds = gaps.clamp(max=gaps.quantile(0.75)) + 1e-9

    def choose(self, point: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """For each row, the centres from which and to which it goes."""
        chances = self._nearness(point).exp() + 1e-30
        source = torch.multinomial(chances, 1, generator=generator)[:, 0]
        return source, torch.multinomial(self._odds[source], 1, generator=generator)[:, 0]

    def log_chance(self, point: Tensor, source: Tensor, goal: Tensor) -> Tensor:
        """Of that choice."""
        onward = self._odds[source, goal] / self._odds[source].sum(1)
        return self._nearness(point).gather(1, source[:, None])[:, 0] + onward.log()

    def _nearness(self, point: Tensor) -> Tensor:
        gaps = torch.cdist(self.whitening.undo(point), self._whitened).square()
        return (-gaps / _BLUR).log_softmax(1)
