"""The base class for a user's own addition to the linear predictor."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.model.block import Block
from torchlsm.model.terms import chosen_blocks

if TYPE_CHECKING:
    from torchlsm.model.module import LatentSpaceModel


class Term(nn.Module):
    """Any differentiable function of a pair, trained with the rest of the model.

    Subclasses write ``forward``. Their weights are point estimates, under ``log_prior``.
    """

    blocks = "all"  # or "ego", or "alter": the pairs to which the term applies

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The addition to η for each pair.

        ``source`` and ``target`` are equally long vectors of positions in ``network.labels``:
        egos first, then alters. An undirected pair gets the mean of its two orders.
        """
        raise NotImplementedError

    def log_prior(self) -> Tensor | float:
        """Added to the ELBO: by default N(0, 1) on every weight, up to a constant."""
        return -sum(weight.square().sum() for weight in self.parameters()) / 2

    def attach(self, model: LatentSpaceModel) -> None:
        for block in chosen_blocks(model, self.blocks):
            block.offsets.append(TermOffset(self, block, model.network.directed))


class TermOffset:
    """A term as one block sees it: a function of row and column indices."""

    def __init__(self, term: Term, block: Block, directed: bool) -> None:
        self.term, self.directed, self.rows_send = term, directed, block.rows_send
        self.first_column = 0 if block.pairs.within else block.pairs.n_rows

    def weights(self) -> list[Tensor]:
        return list(self.term.parameters())

    def __call__(self, row: Tensor, column: Tensor) -> Tensor:
        row, column = torch.broadcast_tensors(row, column + self.first_column)
        ends = (row.flatten(), column.flatten())[:: 1 if self.rows_send else -1]
        values = self.term(*ends)
        if not self.directed:
            values = (values + self.term(*ends[::-1])) / 2
        if values.numel() != row.numel():
            raise InputError(
                f"{type(self.term).__name__}.forward must give one number per pair: "
                f"{row.numel()} pairs gave shape {tuple(values.shape)}."
            )
        return values.reshape(row.shape)
