"""Who called whom, how often and when, from whatever a network has kept."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.network import EgoNetwork
from torchlsm.data.slices import entries_of
from torchlsm.data.ties import Events

_DAY = 86_400
_LEAST_MUTUAL = 0.05  # of the pairs with several calls; with fewer, the ends are in no real order


class Ledger:
    """``when`` is in days, or counts periods; it is NaN where the time is not known."""

    def __init__(self, network: EgoNetwork) -> None:
        self.network, self.size, events = network, len(network.labels), network.events
        self.has_dates = events is not None and events.times is not None
        if events is None:
            events = _from_slices(network)
        self.ends, self.counts = events.ends, events.counts
        if events.times is not None:
            self.when = np.where(np.isnat(events.times), np.nan, events.times.view(np.int64) / _DAY)
        elif events.phases is not None and network.periods:
            self.when = events.phases * 1.0
        else:
            self.when = np.full(len(self.counts), np.nan)
        self.sent = sparse.csr_array((self.counts, tuple(self.ends)), (self.size,) * 2)
        self.calls = self.sent + self.sent.T
        mutual = self.sent.multiply(self.sent.T).nnz
        self.has_direction = network.directed or mutual > _LEAST_MUTUAL * (self.calls > 1).nnz

    @property
    def has_times(self) -> bool:
        return not np.isnan(self.when).all()

    @property
    def has_counts(self) -> bool:
        return any((ties.counts.data > 1).any() for ties in self.network.blocks.values())

    def totals(self, nodes: np.ndarray) -> pd.DataFrame:
        """For each node: its calls, each way if that is known, and its first and last time."""
        sent, calls = (matrix[nodes].sum(axis=1) for matrix in (self.sent, self.calls))
        return self._table(calls, sent, *(edge[nodes] for edge in self.spans()))

    def pairs(self, nodes: np.ndarray, others: np.ndarray) -> pd.DataFrame:
        """The same for pairs. Calls go out from ``nodes``."""
        if not len(nodes):
            return self.totals(nodes)
        wanted = pd.Index(self._keys(nodes, others))
        distinct, edges = wanted.unique(), [np.full(len(nodes), np.nan)] * 2
        if self.has_times:
            which = distinct.get_indexer(self._keys(*self.ends))
            edges = _spans(which[which >= 0], self.when[which >= 0], len(distinct))
            edges = [edge[distinct.get_indexer(wanted)] for edge in edges]
        return self._table(self.calls[nodes, others], self.sent[nodes, others], *edges)

    def spans(self) -> list[np.ndarray]:
        """Each node's first and last time."""
        return _spans(self.ends.ravel(), np.tile(self.when, 2), self.size)

    def shown(self, when: np.ndarray) -> Any:
        """As dates, or as the names of periods."""
        if self.has_dates:
            return pd.to_datetime(np.round(when * _DAY), unit="s").to_numpy("datetime64[s]")
        names = np.array([*self.network.periods, None], object)
        return names[np.nan_to_num(when, nan=-1).round().astype(int)]

    def _keys(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.minimum(first, second).astype(np.int64) * self.size + np.maximum(first, second)

    def _table(self, calls: Any, sent: Any, first: np.ndarray, last: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"calls": calls})
        if self.has_direction:
            table = table.assign(calls_out=sent, calls_in=calls - sent)
        if self.has_times:
            table = table.assign(first_seen=self.shown(first), last_seen=self.shown(last))
        return table


def _spans(owner: np.ndarray, when: np.ndarray, n: int) -> list[np.ndarray]:
    first, last = np.full((2, n), np.nan)
    np.fmin.at(first, owner, when)
    np.fmax.at(last, owner, when)
    return [first, last]


def _from_slices(network: EgoNetwork) -> Events:
    parts = [
        entries_of({name: ties.counts for name, ties in one.blocks.items()}, one.directed)
        for one in network.every_slice
    ]
    phases = np.repeat([one.period for one in network.every_slice], [len(x.counts) for x in parts])
    counts = np.concatenate([part.counts for part in parts])
    return Events(np.hstack([part.ends for part in parts]), counts, phases=phases)
