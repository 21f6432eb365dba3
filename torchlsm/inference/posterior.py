"""What a fit knows about the unknowns: centres, covariances and draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchlsm.model.block import Moments, Values
from torchlsm.model.module import LatentSpaceModel

_MOST_DRAWN_EGOS = 2000


@dataclass(eq=False)
class Posterior:
    """The variational posterior q itself. Calibrated ones refine it; their fields are saved."""

    model: LatentSpaceModel

    estimator: ClassVar[str] = "the variational approximation, which makes them too narrow"

    @property
    def cautions(self) -> list[str]:
        return []

    @property
    def chain_count(self) -> int:
        return 1

    def centre(self) -> Values:
        """One representative state: the one that the map shows."""
        return self.moments().mean

    def moments(self) -> Moments:
        """Means and variances of the coefficients, among others, if they are Gaussian."""
        return self.model.moments().detach()

    def positions(self, name: str) -> tuple[Tensor, Tensor]:
        """Centres (n, D) and covariances (n, D, D) of ``"z"`` or ``"w"``."""
        factor = self.model.factors[name]
        mean = factor.mean.detach()
        return mean, factor.spread.detach().expand(len(mean), -1, -1)

    def states(self, n: int, generator: torch.Generator, alters: bool) -> Iterator[Values]:
        """``n`` joint draws in batches; the alters' unknowns are included only on request."""
        return self.model.states(n, generator, alters)

    def summary_states(self, alters: bool) -> Iterator[Values]:
        """The draws behind every reported average and interval; the same on each call."""
        nodes = len(self.model.network.labels if alters else self.model.network.egos)
        n = 400 if nodes < 20_000 else 100
        return self.states(n, self.model.generator(0), alters)

    def averaged(self, alters: bool) -> Iterator[Moments]:
        """The batches over which a tie's probability is averaged; for the paper, the means."""
        if self.model.options.preset == "paper" and type(self) is Posterior:
            return iter([Moments(self.centre()).as_batch()])
        if type(self) is Posterior and len(self.model.network.egos) > _MOST_DRAWN_EGOS:
            return iter([self.moments().as_batch()])  # where ties are rare, the bound's own average
        return map(Moments, self.summary_states(alters))
