"""The chance of a tie: in one period and layer, or in any."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.analysis.estimates import located, pair_table
from torchlsm.data.slices import EVERY, Rows
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense
from torchlsm.model.block import Block
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Values

_NUMBERS_AT_ONCE = 2**22


class Chances:
    """For a list of pairs, as a function of a batch of states: (states, pairs).

    ``blocks`` stand in for the model's own, and may be only some of them.
    """

    def __init__(self, model: JointModel, rows: Rows, blocks: Iterable[Block] = ()) -> None:
        network, self.size = model.network, len(rows.period)
        slices = network.every_slice
        by_slice = dict(
            zip((one[:2] for one in slices), rows.by_slice(slices, len(network.egos)), strict=True)
        )
        self.parts: list[tuple[Block, Tensor, Tensor, Tensor, Any]] = []
        for block in blocks or model.blocks:
            place = by_slice[block.pairs.period, block.pairs.layer][block.pairs.name]
            # A pair has no tie at all only if it never has a first one.
            in_any = rows.period[place[0]] == EVERY
            for own, chosen in ((block.afresh(), in_any), (block, ~in_any)):
                if chosen.any():
                    at, row, column = (
                        torch.as_tensor(one[chosen], device=model.like.device) for one in place
                    )
                    self.parts.append((own, at, row, column, _presence(model, own, row, column)))

    @torch.no_grad()
    def __call__(self, values: Values) -> Tensor:
        found = values["z"].new_zeros(len(values["z"]), self.size)
        for block, *place, presence in self.parts:
            eta = block.predictor(values)
            for start in range(0, len(place[0]), step := 1 + _NUMBERS_AT_ONCE // len(found)):
                at, row, column = (one[start : start + step] for one in place)
                chances = eta.probability(eta(row[None], column[None]))[:, 0]
                chances = chances if presence is None else chances * presence[start : start + step]
                found[:, at] = _either(found[:, at], chances)
        return found

    def mean(self, batches: Iterable[Values]) -> np.ndarray:
        total, n = np.zeros(self.size), 0
        for values in batches:
            for run in _runs(len(values["z"]), _NUMBERS_AT_ONCE // max(self.size, 1)):
                total += self({name: one[run] for name, one in values.items()}).sum(0).cpu().numpy()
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
    for values in posterior.averaged(not pairs.within, cells * len(blocks)):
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


def _runs(n: int, most: int) -> Iterator[slice]:
    return (slice(start, start + max(most, 1)) for start in range(0, n, max(most, 1)))


def _presence(model: JointModel, block: Block, row: Tensor, column: Tensor) -> Tensor | None:
    """The chance that both ends were there, where a line is silent for an unknown reason."""
    pairs, windows = block.pairs, model.network.windows
    if pairs.presence is None:
        return None
    own = model.like.new_tensor(
        (windows.presence if pairs.within else windows.tap_presence)[pairs.period]
    )
    return own[row] * own[column] if pairs.within else own[row]
