"""The chance of a tie: in one period and layer, or in any."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.analysis.estimates import located, pair_table
from torchlsm.data.slices import EVERY, Rows
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense
from torchlsm.model.block import Block
from torchlsm.model.covariates import combined
from torchlsm.model.joint import JointModel
from torchlsm.model.persistence import EARLIER, LAST, Remembering
from torchlsm.model.tensors import Values, member

_NUMBERS_AT_ONCE = 2**22
_HINDSIGHT = 6  # later periods that speak for a hidden pair


class _Sequel(NamedTuple):
    """A later period of some hidden pairs, with the history that a tie, or none, would leave."""

    block: Block
    memory: Remembering
    which: Tensor
    counts: Tensor
    codes: Tensor  # (2, pairs)

    def evidence(self, values: Values, row: Tensor, column: Tensor) -> Tensor:
        """The log of the likelihood ratio, for a tie against none."""
        eta = self.block.predictor(values)
        afresh = eta(row[None, self.which], column[None, self.which])
        both = afresh + combined(self.memory.added(values), self.memory.designs(self.codes))
        return torch.sub(*eta.family.log_prob(both, self.counts, **eta.parameters).unbind(1))


class _Part(NamedTuple):
    block: Block
    at: Tensor
    row: Tensor
    column: Tensor
    presence: Tensor | None
    sequels: list[_Sequel]


class Chances:
    """For a list of pairs, as a function of a batch of states: (states, pairs).

    ``blocks`` stand in for the model's own, and may be only some of them. If ties persist, a pair
    that is hidden in one period is also judged by what followed.
    """

    def __init__(self, model: JointModel, rows: Rows, blocks: Iterable[Block] = ()) -> None:
        network, self.size = model.network, len(rows.period)
        slices = network.every_slice
        by_slice = dict(
            zip((one[:2] for one in slices), rows.by_slice(slices, len(network.egos)), strict=True)
        )
        self.parts: list[_Part] = []
        for block in blocks or model.blocks:
            place = by_slice[block.pairs.period, block.pairs.layer][block.pairs.name]
            # A pair has no tie at all only if it never has a first one.
            in_any = rows.period[place[0]] == EVERY
            for own, chosen in ((block.afresh(), in_any), (block, ~in_any)):
                if chosen.any():
                    later = [*_sequels(model, own, place[1][chosen], place[2][chosen])]
                    at, row, column = (
                        torch.as_tensor(one[chosen], device=model.like.device) for one in place
                    )
                    presence = _presence(model, own, row, column)
                    self.parts.append(_Part(own, at, row, column, presence, later))

    @torch.no_grad()
    def __call__(self, values: Values) -> Tensor:
        return torch.cat(
            [self._of(member(values, run)) for run in _runs(len(values["z"]), self.size)]
        )

    def _of(self, values: Values) -> Tensor:
        found = values["z"].new_zeros(len(values["z"]), self.size)
        for block, at, row, column, presence, sequels in self.parts:
            eta = block.predictor(values)
            chances = eta.probability(eta(row[None], column[None]))[:, 0]
            for sequel in sequels:
                odds = chances[:, sequel.which].logit() + sequel.evidence(values, row, column)
                chances[:, sequel.which] = odds.sigmoid()
            found[:, at] = _either(found[:, at], chances * _or_one(presence))
        return found

    @torch.no_grad()
    def mean(self, batches: Iterable[Values]) -> np.ndarray:
        total, n = np.zeros(self.size), 0
        for values in batches:
            for run in _runs(len(values["z"]), self.size):
                total += self._of(member(values, run)).sum(0).cpu().numpy()
            n += len(values["z"])
        return total / n


def link_intervals(posterior: Posterior, pairs: Any) -> pd.DataFrame:
    """Each pair's chance of a tie, with its spread over the posterior."""
    return pair_table(posterior, pairs, lambda rows: Chances(posterior.model, rows))


def link_probabilities(posterior: Posterior, pairs: Any) -> pd.Series:
    index, parts = located(posterior, pairs)
    means = np.zeros(len(index))
    for alters, at, rows in parts:
        means[at] = Chances(posterior.model, rows).mean(posterior.averaged(alters))
    return pd.Series(means, index, name="probability")


@torch.no_grad()
def link_table(posterior: Posterior) -> pd.DataFrame:
    """Every pair of egos or, in a two-mode network, of ego and alter. A diagonal is 0."""
    model, network = posterior.model, posterior.model.network
    blocks = [block.afresh() for block in model.ego_blocks or model.blocks]
    pairs, cells = blocks[0].pairs, math.prod(blocks[0].pairs.shape)
    check_dense(cells, "The table of link probabilities", "pass the pairs that you need")
    total, n = model.like.new_zeros(pairs.shape), 0
    is_mirrored = all(block.pairs.symmetric for block in blocks)
    everyone = torch.arange(max(pairs.shape), device=total.device)
    batches = posterior.averaged(not pairs.within, cells * len(blocks))
    # Few states at a time, or each strip would be too narrow to vectorise.
    for values in (member(one, run) for one in batches for run in _runs(len(one["z"]), 8 * cells)):
        n, etas = n + len(values["z"]), [block.predictor(values) for block in blocks]
        for strip in etas[0].strips():
            rows = pairs.rows_of(strip) if is_mirrored else slice(0, pairs.n_rows)
            chances = (
                eta.probability(eta.tile(rows, strip))
                * _or_one(_presence(model, block, everyone[rows, None], everyone[None, strip]))
                for block, eta in zip(blocks, etas, strict=True)
            )
            total[rows, strip] += reduce(_either, chances).sum(0)
    if pairs.within:
        total = (total.triu_() + total.T if is_mirrored else total).fill_diagonal_(0)
    partners = network.egos if pairs.within else network.alters
    axes = (pd.Index(labels, name="label") for labels in (network.egos, partners))
    return pd.DataFrame((total / n).cpu().numpy(), *axes)


def _either(first: Tensor, second: Tensor) -> Tensor:
    return torch.addcmul(first, second, 1 - first)


def _or_one(factor: Tensor | None) -> Tensor | float:
    return 1.0 if factor is None else factor


def _runs(n_states: int, n_pairs: int) -> Iterator[slice]:
    size = max(1, _NUMBERS_AT_ONCE // max(n_pairs, 1))
    return (slice(start, start + size) for start in range(0, n_states, size))


def _sequels(
    model: JointModel, block: Block, row: np.ndarray, column: np.ndarray
) -> Iterator[_Sequel]:
    """Up to each hidden pair's next tie, after which its history is the same either way."""
    memory = next((term for term in block.terms if isinstance(term, Remembering)), None)
    if memory is None:
        return
    is_open, own = block.pairs.ties.hidden[row, column], block.pairs
    codes = np.stack([np.full(len(row), LAST), EARLIER * memory.codes[row, column].astype(bool)])
    later = [
        one
        for one in model.blocks
        if one.pairs.series == own.series and one.pairs.period > own.period
    ]
    for one in later[:_HINDSIGHT]:
        pairs, like = one.pairs, model.like
        is_seen = is_open & pairs.observed[row] & ~pairs.ties.hidden[row, column]
        is_seen &= pairs.observed[column] if pairs.within else True
        counts = pairs.ties.counts[row, column]
        if len(which := np.flatnonzero(is_seen)):
            seen = like.new_tensor(np.sign(counts[which]) if one.family.binary else counts[which])
            at = torch.as_tensor(which, device=like.device)
            yield _Sequel(one.afresh(), memory, at, seen, like.new_tensor(codes[:, which]))
        codes[0, is_seen], is_open = EARLIER, is_open & (counts == 0)
        is_open &= codes[0] != codes[1]


def _presence(model: JointModel, block: Block, row: Tensor, column: Tensor) -> Tensor | None:
    """The chance that both ends were there, where a line is silent for an unknown reason."""
    pairs, windows = block.pairs, model.network.windows
    if pairs.presence is None:
        return None
    own = model.like.new_tensor(
        (windows.presence if pairs.within else windows.tap_presence)[pairs.period]
    )
    return own[row] * own[column] if pairs.within else own[row]
