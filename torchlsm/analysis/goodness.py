"""Goodness of fit: an observed network's statistics among those of simulated networks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd

from torchlsm.analysis.statistics import Statistic, network_statistics
from torchlsm.data.network import EgoNetwork, Ties
from torchlsm.errors import InputError

GoodnessOfFit: TypeAlias = pd.DataFrame

_QUANTILES = {"lower": 0.025, "q1": 0.25, "median": 0.5, "q3": 0.75, "upper": 0.975}


def goodness_of_fit(
    observed: EgoNetwork, simulated: Iterable[EgoNetwork], counts: bool = False
) -> GoodnessOfFit:
    """One row for each value of each statistic; ``counts`` adds the counts on ties.

    The columns are ``statistic``, ``value`` (text), ``observed``, the simulated ``mean``,
    ``lower``, ``q1``, ``median``, ``q3`` and ``upper`` (the outer two bound 95%), and a two-sided
    Monte Carlo ``p_value``. A pair hidden in ``observed`` is a non-tie in every network.
    """
    actual = network_statistics(observed, counts)
    draws = [network_statistics(_seen_like(observed, network), counts) for network in simulated]
    if not draws:
        raise InputError("Goodness of fit needs at least one simulated network.")
    tables = [
        _compare(name, [own, *(draw[name] for draw in draws)]) for name, own in actual.items()
    ]
    return pd.concat(tables, ignore_index=True)


def _seen_like(observed: EgoNetwork, network: EgoNetwork) -> EgoNetwork:
    """``network`` without the ties at the pairs that ``observed`` hides."""
    if any(getattr(network, k) != getattr(observed, k) for k in ("egos", "alters", "directed")):
        raise InputError("A simulated network must have the observed one's nodes and direction.")
    masked = {
        name: Ties.of(network.blocks[name].counts, ties.hidden)
        for name, ties in observed.blocks.items()
        if ties.hidden.nnz
    }
    return replace(network, blocks={**network.blocks, **masked})


def _compare(name: str, statistics: Sequence[Statistic]) -> pd.DataFrame:
    """The rows for one statistic, whose observed instance comes first."""
    labels, table = _tabulate(statistics)
    observed, draws = table[0], table[1:]
    in_tail = np.minimum((draws >= observed).sum(axis=0), (draws <= observed).sum(axis=0))
    quantiles = np.quantile(draws, list(_QUANTILES.values()), axis=0)
    return pd.DataFrame(
        {
            "statistic": name,
            "value": labels,
            "observed": observed,
            "mean": draws.mean(axis=0),
            **dict(zip(_QUANTILES, quantiles, strict=True)),
            "p_value": np.minimum(1, 2 * (in_tail + 1) / (len(draws) + 1)),
        }
    )


def _tabulate(statistics: Sequence[Statistic]) -> tuple[list[str], np.ndarray]:
    """Column labels, and a row for each network, in bins that span all the networks."""
    first = statistics[0]
    named = np.array([statistic.named for statistic in statistics], float)
    if first.bins is None:
        return list(first.names), named
    highest = max(int(statistic.values.max(initial=first.lowest)) for statistic in statistics)
    edges = first.bins(first.lowest, highest)
    labels = [str(low) if end == low + 1 else f"{low}–{end - 1}" for low, end in pairwise(edges)]
    binned = [
        np.bincount(edges.searchsorted(s.values, "right") - 1, s.frequencies, len(labels))
        for s in statistics
    ]
    return [*labels, *first.names], np.hstack([binned, named])
