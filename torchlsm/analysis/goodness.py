"""Goodness of fit: an observed network's statistics among those of simulated networks."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pandas as pd

from torchlsm.analysis.statistics import Statistic, network_statistics
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError

GoodnessOfFit: TypeAlias = pd.DataFrame

_QUANTILES = {"lower": 0.025, "q1": 0.25, "median": 0.5, "q3": 0.75, "upper": 0.975}


def goodness_of_fit(
    observed: EgoNetwork, simulated: Iterable[EgoNetwork], counts: bool = False
) -> GoodnessOfFit:
    """One row for each value of each statistic; ``counts`` adds the counts on ties.

    The columns are ``statistic``, ``value`` (text), ``observed``, the simulated ``mean``,
    ``lower``, ``q1``, ``median``, ``q3`` and ``upper`` (the outer two bound 95%), and a two-sided
    Monte Carlo ``p_value``; ``adjusted_p_value`` allows for all the rows having been looked at.
    A pair hidden in ``observed`` is a non-tie in every network.
    """
    actual = network_statistics(observed, counts)
    draws = [network_statistics(_seen_like(observed, network), counts) for network in simulated]
    if not draws:
        raise InputError("Goodness of fit needs at least one simulated network.")
    binned = {name: _tabulate([one[name] for one in (actual, *draws)]) for name in actual}
    table = pd.concat([_compare(name, *binned[name]) for name in binned], ignore_index=True)
    values = np.hstack([values for _, values in binned.values()])
    return table.assign(adjusted_p_value=_adjusted_p_values(values))


def misfits(table: GoodnessOfFit) -> list[str]:
    """The statistics that the model misses, with a 5% chance of naming any if it is right."""
    return list(table.loc[table["adjusted_p_value"] <= 0.05, "statistic"].unique())


def _adjusted_p_values(values: np.ndarray) -> np.ndarray:
    """How often a network's worst deviation, in any column, reaches the observed one (max-T)."""
    # Without the floor, a single count in a bin that is nearly always empty would be the worst.
    floor = np.where(values.max(axis=0) >= 1, 1, 1e-12)
    deviations = np.abs(values - values.mean(axis=0)) / np.sqrt(values.var(axis=0) + floor)
    return (deviations.max(axis=1)[:, None] >= deviations[0]).mean(axis=0)


def _seen_like(observed: EgoNetwork, network: EgoNetwork) -> EgoNetwork:
    """``network`` without the ties at the pairs that ``observed`` hides."""
    fields = "egos", "alters", "directed", "periods", "layers"
    if any(getattr(network, k) != getattr(observed, k) for k in fields):
        raise InputError(
            "A simulated network must have the observed one's nodes and direction, and its "
            "periods and layers."
        )
    if not any(ties.hidden.nnz for one in observed.every_slice for ties in one.blocks.values()):
        return network
    return network.with_slices(
        own._replace(
            blocks={
                name: ties.with_counts(own.blocks[name].counts) for name, ties in one.blocks.items()
            }
        )
        for one, own in zip(observed.every_slice, network.every_slice, strict=True)
    )


def _compare(name: str, labels: list[str], table: np.ndarray) -> pd.DataFrame:
    """The rows for one statistic, whose observed instance comes first."""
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
