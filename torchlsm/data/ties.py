"""What a network is made of: blocks of ties, and the calls behind them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

EGO_BLOCK = "ego"


def alter_block_names(directed: bool) -> tuple[str, ...]:
    """The ego–alter blocks. Both directed blocks have egos as rows."""
    return ("outgoing", "incoming") if directed else ("alter",)


@dataclass(frozen=True, eq=False)
class Ties:
    """One block of pairs, with egos as rows. A hidden pair has no count.

    ``held_out`` marks the hidden pairs that were still known when the alters entered the data.
    """

    counts: sparse.csr_array  # int64, no stored zeros
    hidden: sparse.csr_array  # bool, never on the diagonal of the ego block
    held_out: sparse.csr_array

    @classmethod
    def of(cls, counts: Any, hidden: Any = None, held_out: Any = None) -> Self:
        """Canonical form of the matrices; counts under ``hidden`` are forgotten."""
        counts = sparse.csr_array(counts, dtype=np.int64, copy=True)
        hidden, held_out = (
            sparse.csr_array(counts.shape if mask is None else mask, dtype=bool, copy=True)
            for mask in (hidden, held_out)
        )
        if hidden.nnz:
            counts = counts - counts.multiply(hidden)
        for matrix in (counts, hidden, held_out):
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        return cls(counts, hidden, held_out)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # it never changes

    @property
    def matrices(self) -> tuple[sparse.csr_array, ...]:
        return self.counts, self.hidden, self.held_out

    @property
    def never_seen(self) -> sparse.csr_array:
        """The hidden pairs through which no alter could have entered the data."""
        return self.hidden > self.held_out

    def columns(self, index: np.ndarray) -> Self:
        return self.of(*(matrix[:, index] for matrix in self.matrices))

    def with_counts(self, counts: Any) -> Self:
        return self.of(counts, self.hidden, self.held_out)


class Events(NamedTuple):
    """The calls whose counts add up to a network's ties, one entry of each array for each."""

    ends: np.ndarray  # 2 × calls, caller first: positions in the network's labels
    counts: np.ndarray
    times: np.ndarray | None = None  # datetime64[s], all on one clock; NaT where it is not known
    kinds: np.ndarray | None = None  # positions in ``layers``
    layers: tuple[str, ...] = ()
    phases: np.ndarray | None = None  # positions in ``periods``
    periods: tuple[str, ...] = ()

    def take(self, index: np.ndarray) -> Self:
        """The calls at these positions, or under this mask."""
        index = np.flatnonzero(index) if index.dtype == bool else index  # faster than a mask
        return self._replace(
            ends=self.ends.take(index, axis=1),
            counts=self.counts[index],
            times=None if self.times is None else self.times[index],
            kinds=None if self.kinds is None else self.kinds[index],
            phases=None if self.phases is None else self.phases[index],
        )

    def among(self, nodes: np.ndarray, n_nodes: int) -> Self:
        """The calls among some of the ``n_nodes`` positions, renumbered in the order given."""
        position = np.full(n_nodes, -1)
        position[nodes] = np.arange(len(nodes))
        ends = position[self.ends]
        return self._replace(ends=ends).take((ends >= 0).all(axis=0))


class Parts(NamedTuple):
    """The arguments of ``EgoNetwork``, for the builders that it imports."""

    egos: tuple[str, ...]
    alters: tuple[str, ...]
    blocks: dict[str, Ties]
    directed: bool
    notes: tuple[str, ...]
    events: Events | None = None
