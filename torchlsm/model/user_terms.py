"""The base class for a user's own addition to the linear predictor."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.model.block import Block, Offset
from torchlsm.model.terms import chosen_blocks
from torchlsm.pairs.problem import Index, at_ends
from torchlsm.pairs.tiles import strips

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
        self.pairs = block.pairs

    def weights(self) -> list[Tensor]:
        return list(self.term.parameters())

    def __call__(self, rows: Index, columns: Index) -> Tensor:
        pairs, device = self.pairs, self.pairs.hidden_row.device
        row, column = (torch.arange(n, device=device) for n in (pairs.n_rows, pairs.n_columns))
        column += 0 if pairs.within else pairs.n_rows
        row, column = torch.broadcast_tensors(*at_ends(row, rows, column, columns))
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


class FrozenOffset:
    """An offset whose weights will not change, worked out once for every pair of its block."""

    def __init__(self, offset: Offset, block: Block) -> None:
        runs = strips(block.pairs.n_rows, block.pairs.n_columns, block.ties.count)
        self.table = torch.cat([offset(slice(None), strip).detach() for strip in runs], 1)

    def weights(self) -> list[Tensor]:
        return []

    def __call__(self, row: Index, column: Index) -> Tensor:
        return self.table[row, column]
