"""Coefficients, distances and link probabilities, summarised over the posterior."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.data.network import EGO_BLOCK
from torchlsm.inference.diagnostics import DISTANCES, NORMAL_95, scale_names
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense
from torchlsm.model.block import Block
from torchlsm.model.geometries import Radial
from torchlsm.model.tensors import Values, as_batch

COLUMNS = ["mean", "sd", "lower", "upper"]
_MANY_DRAWS = 100
_NUMBERS_AT_ONCE = 2**22
_PAIRS_AT_ONCE = 2**16  # whose values in every draw are held together

Places = Mapping[str, tuple[np.ndarray, ...]]
PairQuantity = Callable[[Any, Values, Tensor, Tensor], Tensor]


def ego_draws(posterior: Posterior) -> Iterator[np.ndarray]:
    """The egos' positions in one draw after another, each in its own rotation."""
    for values in posterior.summary_states(alters=False):
        yield from values["z"].detach().cpu().numpy()


def summarise_draws(draws: Tensor) -> np.ndarray:
    """Mean, standard deviation and 95% interval of each column of (draws, quantities)."""
    # Among few draws, only this rule leaves a further one its 95% chance of lying inside.
    rows: list[np.ndarray] = []
    rule: Any = "weibull" if len(draws) < _MANY_DRAWS else "linear"
    for part in draws.split(_NUMBERS_AT_ONCE // len(draws), dim=1):
        values = part.cpu().double().numpy()
        interval = np.quantile(values, [0.025, 0.975], axis=0, method=rule)
        rows.append(np.column_stack([values.mean(0), values.std(0, ddof=1), *interval]))
    return np.concatenate(rows)


def coefficients(posterior: Posterior) -> pd.DataFrame:
    model = posterior.model
    if posterior.draws:
        values = _widened(
            posterior,
            model.coefficients.labels,
            summarise_draws(model.coefficients.of(posterior.draws)),
        )
    else:
        belief = posterior.belief()
        mean, sd = model.coefficients.of(belief), model.coefficients.of(belief, True).sqrt()
        table = torch.stack([mean, sd, mean - NORMAL_95 * sd, mean + NORMAL_95 * sd], 1)
        values = table.cpu().numpy()
    return pd.DataFrame(values, pd.Index(model.coefficients.labels, name="term"), COLUMNS)


def scales(posterior: Posterior) -> pd.DataFrame:
    """Every scalar unknown that is no coefficient. Without draws, each is a point estimate."""
    centre, rows = as_batch(posterior.centre()), {}
    for name, own in scale_names(posterior.model, centre).items():
        drawn = posterior.draws.get(own, centre[own].expand(2))[:, None]
        undo = torch.exp if "log_" in own else torch.clone
        row = summarise_draws(undo(drawn))[0]
        row[2:] = undo(torch.from_numpy(_widened(posterior, [name], summarise_draws(drawn))[0, 2:]))
        rows[name] = row if row[2] < row[3] else [row[0], *[np.nan] * 3]
    return pd.DataFrame.from_dict(rows, "index", columns=COLUMNS).rename_axis("scale")


def _widened(posterior: Posterior, names: list[str], table: np.ndarray) -> np.ndarray:
    """Rows of ``summarise_draws``, allowing for the error that few effective draws leave."""
    factor = np.array([posterior.widening.get(name, 1.0) for name in names])[:, None]
    mean, sd, interval = np.split(table, [1, 2], axis=1)
    return np.hstack([mean, sd * factor, interval + (factor - 1) * (interval - mean)])


def distances(posterior: Posterior, pairs: Any) -> pd.DataFrame:
    if pairs is None:
        egos = np.array(posterior.model.network.egos, dtype=object)
        check_dense(len(egos) ** 2 * 10, "A table of all distances", "name the pairs that you need")
        pairs = egos[np.column_stack(np.triu_indices(len(egos), 1))]

    def distance(block: Block | None, state: Values, row: Tensor, column: Tensor) -> Tensor:
        partners = state["z" if block is None else block.pairs.partner]
        return posterior.model.geometry.distance(state["z"][:, row], partners[:, column])

    table = _pair_table(posterior, pairs, distance, any_egos=True)
    if DISTANCES in posterior.widening:
        table[:] = _widened(posterior, [DISTANCES], table.to_numpy()).clip(0)
    return table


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
    posterior: Posterior, batches: Iterable[Values], places: Places, size: int
) -> np.ndarray:
    """The mean chance of a tie at ``places`` in a list of ``size`` pairs, and 0 elsewhere."""
    total, n = np.zeros(size), 0
    for values in batches:
        n += len(values["z"])
        for at, chances in _at_pairs(posterior, values, places, _tie_probability):
            total[at] += chances.sum(0).cpu().numpy()
    return total / n


@torch.no_grad()
def link_table(posterior: Posterior) -> pd.DataFrame:
    """The first block, whole. A diagonal is 0, since nobody is tied to themselves."""
    network, block = posterior.model.network, posterior.model.blocks[0]
    pairs, partners = block.pairs, network.egos if block.pairs.within else network.alters
    check_dense(
        math.prod(pairs.shape), "The table of link probabilities", "pass the pairs that you need"
    )
    total, n = posterior.model.like.new_zeros(pairs.shape), 0
    for values in posterior.averaged(not pairs.within, math.prod(pairs.shape)):
        n, eta = n + len(values["z"]), block.predictor(values)
        for strip, tile in eta.tiles(masked=False):
            total[: tile.shape[-2], strip] += eta.probability(tile).sum(0)
    if pairs.within:
        total = (total.triu_() + total.T if pairs.symmetric else total).fill_diagonal_(0)
    axes = (pd.Index(labels, name="label") for labels in (network.egos, partners))
    return pd.DataFrame((total / n).cpu().numpy(), *axes)


@torch.no_grad()
def fading(posterior: Posterior) -> list[float]:
    """What is left of exp(η) in the first block at distances 1 and 2, if only distance matters."""
    model, centre = posterior.model, posterior.centre()
    if not isinstance(model.geometry, Radial):
        return []
    points = model.like.new_zeros(3, model.options.dim)
    points[:, 0] = points.new_tensor([0, 1, 2])
    block = replace(model.blocks[0], terms=[])
    eta = block.predictor(centre | {"z": points, "w": points}).closeness(slice(1), slice(3))[0]
    return (eta[1:] - eta[0]).exp().tolist()


def _tie_probability(block: Block, values: Values, row: Tensor, column: Tensor) -> Tensor:
    eta = block.predictor(values)
    return eta.probability(eta(row[None], column[None]))[:, 0]


def _locate(
    posterior: Posterior, pairs: Any, any_egos: bool = False
) -> tuple[pd.MultiIndex, dict[bool, Places]]:
    """The pairs as an index, and where they lie, split by whether they involve an alter."""
    table = pairs if isinstance(pairs, pd.DataFrame) else pd.DataFrame(list(pairs))
    places = posterior.model.network.locate(table, any_egos)
    ends = table.astype(str).to_numpy().reshape(-1, 2).T
    index = pd.MultiIndex.from_arrays(ends, names=["source", "target"])
    split: dict[bool, Any] = {}
    for name, place in places.items():
        if len(place[0]):
            split.setdefault(name != EGO_BLOCK, {})[name] = place
    return index, split


@torch.no_grad()
def _at_pairs(
    posterior: Posterior, values: Values, places: Places, quantity: PairQuantity
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Positions in the list of pairs, with the quantity's (states, pairs) values there."""
    egos = values["z"]
    at_once = max(1, _NUMBERS_AT_ONCE // len(egos))
    blocks = {block.pairs.name: block for block in posterior.model.blocks}
    for name, (at, *ends) in places.items():
        for start in range(0, len(at), at_once):
            part = slice(start, start + at_once)
            row, column = (torch.as_tensor(end[part], device=egos.device) for end in ends)
            yield at[part], quantity(blocks.get(name), values, row, column)


def _pair_table(
    posterior: Posterior, pairs: Any, quantity: PairQuantity, any_egos: bool = False
) -> pd.DataFrame:
    index, places = _locate(posterior, pairs, any_egos)
    table = np.zeros((len(index), len(COLUMNS)))
    for alters, own in places.items():
        for name, place in own.items():
            for start in range(0, len(place[0]), _PAIRS_AT_ONCE):
                part = {name: tuple(one[start : start + _PAIRS_AT_ONCE] for one in place)}
                batches = [
                    torch.cat(
                        [x for _, x in _at_pairs(posterior, values, part, quantity)], 1
                    ).float()
                    for values in posterior.summary_states(alters)
                ]
                table[part[name][0]] = summarise_draws(torch.cat(batches))
    return pd.DataFrame(table, index, COLUMNS)
