"""Coefficients, distances and link probabilities, summarised over the posterior."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.data.network import EGO_BLOCK
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.sampled import DrawnPosterior
from torchlsm.limits import check_dense
from torchlsm.model.block import Block, Moments
from torchlsm.pairs.tiles import tile_arguments

COLUMNS = ["mean", "sd", "lower", "upper"]
_NORMAL_95 = 1.959964
_NUMBERS_AT_ONCE = 2**22

Places = dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]
PairQuantity = Callable[[Block, Moments, Tensor, Tensor], Tensor]


def ego_draws(posterior: Posterior) -> Iterator[np.ndarray]:
    """The egos' positions in one draw after another, each in its own rotation."""
    for values in posterior.summary_states(alters=False):
        yield from values["z"].detach().cpu().numpy()


def summarise_draws(draws: Tensor) -> np.ndarray:
    """Mean, standard deviation and 95% interval of each column of (draws, quantities)."""
    rows = []
    for part in draws.split(_NUMBERS_AT_ONCE // len(draws), dim=1):
        values = part.cpu().double().numpy()
        interval = np.quantile(values, [0.025, 0.975], axis=0)
        rows.append(np.column_stack([values.mean(0), values.std(0, ddof=1), *interval]))
    return np.concatenate(rows)


def coefficients(posterior: Posterior) -> pd.DataFrame:
    model = posterior.model
    if not isinstance(posterior, DrawnPosterior):
        moments = posterior.moments()
        mean = model.coefficients.of(moments.mean)
        sd = model.coefficients.of(moments.spread, power=2).sqrt()
        table = torch.stack([mean, sd, mean - _NORMAL_95 * sd, mean + _NORMAL_95 * sd], 1)
        values = table.cpu().numpy()
    else:
        values = summarise_draws(model.coefficients.of(posterior.draws))
    return pd.DataFrame(values, pd.Index(model.coefficients.labels, name="term"), COLUMNS)


def distances(posterior: Posterior, pairs: Any) -> pd.DataFrame:
    if pairs is None:
        egos = np.array(posterior.model.network.egos, dtype=object)
        check_dense(len(egos) ** 2 * 10, "A table of all distances", "name the pairs that you need")
        pairs = egos[np.column_stack(np.triu_indices(len(egos), 1))]

    def distance(block: Block, state: Moments, row: Tensor, column: Tensor) -> Tensor:
        return (state.mean["z"][:, row] - state.mean[block.partner][:, column]).norm(dim=-1)

    return _pair_table(posterior, pairs, distance)


def link_intervals(posterior: Posterior, pairs: Any) -> pd.DataFrame:
    """Each pair's chance of a tie, with its spread over the posterior."""
    return _pair_table(posterior, pairs, _tie_probability)


def link_probabilities(posterior: Posterior, pairs: Any) -> pd.Series:
    index, places = _locate(posterior, pairs)
    means = np.zeros(len(index))
    for alters, own in places.items():
        means += average_probabilities(posterior, posterior.averaged(alters), own, len(index))
    return pd.Series(means, index, name="probability")


def average_probabilities(
    posterior: Posterior, batches: Iterable[Moments], places: Places, size: int
) -> np.ndarray:
    """The mean chance of a tie at ``places`` in a list of ``size`` pairs, and 0 elsewhere."""
    total, n = np.zeros(size), 0
    for moments in batches:
        n += len(moments.mean["z"])
        for at, chances in _at_pairs(posterior, moments, places, _tie_probability):
            total[at] += chances.sum(0).cpu().numpy()
    return total / n


@torch.no_grad()
def link_table(posterior: Posterior) -> pd.DataFrame:
    """Every ordered ego pair; the diagonal is 0, since nobody is tied to themselves."""
    egos, block = pd.Index(posterior.model.network.egos, name="label"), posterior.model.blocks[0]
    check_dense(len(egos) ** 2, "The table of link probabilities", "pass the pairs that you need")
    total, n = posterior.model.alpha.mean.new_zeros(len(egos), len(egos)), 0
    every_pair = block.pairs.unhidden()
    for moments in posterior.averaged(alters=False):
        n += len(moments.mean["z"])
        for strip, eta in tile_arguments(every_pair, block.summand(moments)):
            chances = block.tie_probability(eta, moments.mean)
            total[: eta.shape[-2], strip] += chances.sum(0)
    total = total + total.T if block.pairs.symmetric else total
    return pd.DataFrame((total / n).cpu().numpy(), egos, egos)


def _tie_probability(block: Block, moments: Moments, row: Tensor, column: Tensor) -> Tensor:
    eta = block.summand(moments).argument(row[None], column[None])
    return block.tie_probability(eta, moments.mean)[:, 0]


def _locate(posterior: Posterior, pairs: Any) -> tuple[pd.MultiIndex, dict[bool, Places]]:
    """The pairs as an index, and where they lie, split by whether they involve an alter."""
    table = pairs if isinstance(pairs, pd.DataFrame) else pd.DataFrame(list(pairs))
    places = posterior.model.network.locate(table)
    ends = table.astype(str).to_numpy().reshape(-1, 2).T
    index = pd.MultiIndex.from_arrays(ends, names=["source", "target"])
    split: dict[bool, Places] = {}
    for name, place in places.items():
        if len(place[0]):
            split.setdefault(name != EGO_BLOCK, {})[name] = place
    return index, split


@torch.no_grad()
def _at_pairs(
    posterior: Posterior, moments: Moments, places: Places, quantity: PairQuantity
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Positions in the list of pairs, with the quantity's (states, pairs) values there."""
    egos = moments.mean["z"]
    at_once = max(1, _NUMBERS_AT_ONCE // len(egos))
    for block in posterior.model.blocks:
        at, *ends = places.get(block.name, ((), (), ()))
        for start in range(0, len(at), at_once):
            part = slice(start, start + at_once)
            row, column = (torch.as_tensor(end[part], device=egos.device) for end in ends)
            yield at[part], quantity(block, moments, row, column)


def _pair_table(posterior: Posterior, pairs: Any, quantity: PairQuantity) -> pd.DataFrame:
    index, places = _locate(posterior, pairs)
    table = np.zeros((len(index), len(COLUMNS)))
    for alters, own in places.items():
        batches = []
        for values in posterior.summary_states(alters):
            at, parts = zip(*_at_pairs(posterior, Moments(values), own, quantity), strict=True)
            batches.append(torch.cat(parts, 1).float().cpu())
        table[np.concatenate(at)] = summarise_draws(torch.cat(batches))
    return pd.DataFrame(table, index, COLUMNS)
