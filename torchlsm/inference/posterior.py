"""What a fit knows about the unknowns: centres, covariances and draws."""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchlsm.model.block import Values
from torchlsm.model.module import LatentSpaceModel


class Posterior:
    """The variational posterior q itself. Calibrated ones refine it."""

    def __init__(self, model: LatentSpaceModel) -> None:
        self.model = model
        self.draws: Values | None = None

    @property
    def estimator(self) -> str:
        paper = self.model.options.preset == "paper"
        return (
            f"{'the published' if paper else 'the'} variational approximation, "
            "whose intervals are too narrow"
        )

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
        return self.states(400, self.model.generator(0), alters)
