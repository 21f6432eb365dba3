"""The small blocks of many periods as one block, with the period as one more batch axis.

On its own each would spend its time on starting operations, and not on arithmetic.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torchlsm.data.ties import Ties
from torchlsm.fast.tiles import Tiles
from torchlsm.model.block import Block, Predictor
from torchlsm.model.covariates import combined
from torchlsm.model.joint import JointModel
from torchlsm.model.pairs import Pairs
from torchlsm.model.persistence import Remembering, Unacquainted
from torchlsm.model.tensors import Index, Values, keep
from torchlsm.model.terms import AlongWalk, Term
from torchlsm.model.walks import ACTIVITY_DRIFTS, DRIFT, InPeriod

_MOST_CELLS = 2**20  # in one stack


def stacked(model: JointModel) -> list[Block]:
    """Blocks whose log-likelihoods add up to the model's."""
    series: dict[str, list[Block]] = {}
    for block in model.blocks:
        series.setdefault(block.pairs.series, []).append(block)
    walks, summed = {DRIFT, *ACTIVITY_DRIFTS, *model.intercept_walks}, []
    for blocks in series.values():
        first = blocks[0]
        is_suited = not (first.has_user_terms or first.family.tie_cumulant)
        is_suited &= all(type(block.sums) is Tiles for block in blocks)
        size = max(1, is_suited * _MOST_CELLS // (first.pairs.n_rows * first.pairs.n_columns))
        for start in range(0, len(blocks), size):
            run = blocks[start : start + size]
            summed.append(_stack(run, walks, model.like) if run[1:] else run[0])
    return summed


def _stack(blocks: list[Block], walks: set[str], like: Tensor) -> Block:
    first = blocks[0]
    terms = [_over_periods(own) for own in zip(*(block.terms for block in blocks), strict=True)]
    views = [_over_periods(own) for own in zip(*(block.views for block in blocks), strict=True)]
    pairs = StackedPairs([block.pairs for block in blocks], first.family)
    nn.ModuleList([pairs, *terms, *views]).to(like)
    views.insert(0, _Repeated(len(blocks), walks))
    return Stack(pairs, first.family, first.geometry, terms, _StackedSums(), views)


def _over_periods(parts: tuple[Any, ...]) -> Any:
    """From one term or view in each period. Most are the same in all."""
    if isinstance(parts[0], Remembering):
        return _StackedRemembering(parts)
    if not isinstance(parts[0], AlongWalk | Unacquainted | InPeriod):
        return parts[0]
    twin = copy.deepcopy(parts[0])
    twin.weights = torch.stack([part.weights for part in parts])
    return twin


class Stack(Block):
    def log_likelihood(self, values: Values) -> Tensor:
        return super().log_likelihood(values).sum(-1)


class StackedPairs(Pairs):
    """It lists the ties of all its periods, each with a share of its weight in every one."""

    hidden_period: Tensor
    tie_period: Tensor
    totals: Tensor

    def __init__(self, periods: list[Pairs], family: Any) -> None:
        first, n = periods[0], len(periods)
        shared = family, first.directed, first.times
        weight = None if first.weight is None else first.column_sizes
        super().__init__(first.name, Ties.of(first.shape), *shared, weight, tag=first.tag)
        # For sums over ties, each node is another node in each period.
        spread = sparse.block_diag([one.ties.counts for one in periods], "csr")
        self.flat = Pairs(
            first.name, Ties.of(spread), *shared, weight if weight is None else np.tile(weight, n)
        )
        flat, self.depth, self.size = self.flat, n, sum(one.size for one in periods)
        self.row, self.column = flat.row % self.n_rows, flat.column % self.n_columns
        self.count, self.tie_weight = flat.count, flat.tie_weight / n
        self.distinct_count, self.distinct_weight = flat.distinct_count, flat.distinct_weight / n
        masks = [
            sparse.triu(one.ties.hidden, 1) if self.symmetric else one.ties.hidden
            for one in periods
        ]
        hidden = sparse.csc_array(sparse.vstack(masks))
        (row, column), self.stacked_before = hidden.tocoo().coords, hidden.indptr
        observed = np.stack([one.observed for one in periods])
        keep(
            self,
            hidden_row=row % self.n_rows,
            hidden_period=row // self.n_rows,
            hidden_column=column,
        )
        keep(self, presence=None if observed.all() else observed * 1.0)
        keep(self, tie_period=flat.row.numpy() // self.n_rows)
        keep(self, totals=np.array([one.total for one in periods]))

    def less_over_ties(self, total: Tensor, each: Tensor) -> Tensor:
        return total - each * self.totals

    def mask_(self, tile: Tensor, strip: slice) -> Tensor:
        own = slice(*self.stacked_before[[strip.start, strip.stop]])
        if own.start < own.stop:
            rows = self.hidden_period[own] * tile.shape[-2] + self.hidden_row[own]
            cells = rows * tile.shape[-1] + self.hidden_column[own] - strip.start
            tile.flatten(-3).index_fill_(-1, cells, -torch.inf)
        return super().mask_(tile, strip)

    def counted(self, strip: slice) -> Tensor:
        empty = self.count.new_zeros(self.depth, self.rows_of(strip).stop, strip.stop - strip.start)
        return self.mask_(empty, strip) == 0


class _StackedSums(Tiles):
    def over_ties(self, eta: Predictor) -> Tensor:
        pairs: Any = eta.pairs
        points = (one.transpose(-3, -2).flatten(-2) for one in (eta.rows, eta.columns))
        offsets = (
            one.expand(*eta.rows.shape[:-2], n).flatten(-2)
            for one, n in zip((eta.row_offset, eta.column_offset), pairs.shape, strict=True)
        )
        names = [name for name in eta.values if eta.values[name].shape == eta.rows.shape[:-2]]
        flat = replace(eta, pairs=pairs.flat, terms=[], values=dict.fromkeys(names))  # type: ignore[arg-type]
        flat = flat.over([*points, *offsets, *(eta.values[name][..., 0] for name in names)])
        total = super().over_ties(flat)[..., None] / pairs.depth
        return sum((Term.over_ties(term, pairs, eta.values) for term in eta.terms), total)


class _Repeated:
    """A view in which every unknown but the walks has an axis for the period."""

    def __init__(self, depth: int, walks: set[str]) -> None:
        self.depth, self.walks = depth, walks

    def __call__(self, values: Values) -> Values:
        batch = values["z"].shape[:-2]
        return values | {
            name: one.unsqueeze(len(batch)).expand(*batch, self.depth, *one.shape[len(batch) :])
            for name, one in values.items()
            if name.partition(".")[0] not in self.walks
        }


class _StackedRemembering(Remembering):
    def __init__(self, periods: tuple[Remembering, ...]) -> None:
        super().__init__(periods[0].name, sparse.vstack([one.codes for one in periods]))

    def at_pairs(self, pairs: Any, values: Values, row: Index, column: Index) -> Tensor:
        added = self.added(values)
        if isinstance(row, slice):
            code = self.table(slice(None), column).unflatten(0, (pairs.depth, -1))[:, row]
            return combined(added[..., 0, :], self.designs(code))
        return combined(
            added, self.designs(self.table(pairs.tie_period * pairs.n_rows + row, column))
        )
