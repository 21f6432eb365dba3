"""A network cut into periods and layers: a slice for each layer in each period."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchlsm.data.ties import EGO_BLOCK, Events, Ties, alter_block_names
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

MAX_LAYERS, MAX_SLICES = 20, 400
EVERY = -1  # in place of one period or layer

Place = tuple[np.ndarray, np.ndarray, np.ndarray]  # which pairs of a list; their rows and columns


class Slice(NamedTuple):
    """``period`` and ``layer`` are positions in the network's lists, or 0 if it has none."""

    period: int
    layer: int
    directed: bool
    blocks: Mapping[str, Ties]

    @property
    def n_ties(self) -> int:
        sides = {EGO_BLOCK: 1 if self.directed else 2}
        return sum(ties.counts.nnz // sides.get(name, 1) for name, ties in self.blocks.items())


class Rows(NamedTuple):
    """Pairs of positions in a network's labels, each in one period and layer or in ``EVERY``."""

    ends: np.ndarray  # 2 × pairs
    period: np.ndarray
    layer: np.ndarray

    def located(self, n_egos: int, directed: bool) -> dict[str, Place]:
        source, target = self.ends
        names = [EGO_BLOCK, *alter_block_names(directed)]
        block = np.where(source >= n_egos, len(names) - 1, target >= n_egos)
        row = np.where(source < n_egos, source, target)
        column = np.where(block == 0, target, np.maximum(source, target) - n_egos)
        found = {name: np.flatnonzero(block == k) for k, name in enumerate(names)}
        return {name: (at, row[at], column[at]) for name, at in found.items()}

    def take(self, index: np.ndarray | slice) -> "Rows":
        return Rows(self.ends[:, index], self.period[index], self.layer[index])

    def by_slice(self, slices: Sequence[Slice], n_egos: int) -> Iterator[dict[str, Place]]:
        """For each slice, the places of the pairs that lie in each of its blocks."""
        order = self.period.argsort(kind="stable")
        always, *own = np.split(
            order, self.period[order].searchsorted(np.arange(slices[-1].period + 1))
        )
        for one in slices:
            at = np.r_[always, own[one.period]]
            at = at[(self.layer[at] == EVERY) | (self.layer[at] == one.layer)]
            places = self.take(at).located(n_egos, one.directed)
            yield {name: (at[places[name][0]], *places[name][1:]) for name in one.blocks}


def check_slices(periods: Sequence[str], layers: Sequence[str]) -> None:
    if len(layers) > MAX_LAYERS:
        raise InputError(
            f"There are {len(layers):,} kinds of tie ({examples(layers)}), over the limit of "
            f"{MAX_LAYERS}; merge some, or check the column that names them."
        )
    if len(periods) * max(len(layers), 1) > MAX_SLICES:
        each = f" of {len(layers)} layers" * (len(layers) > 1)
        raise InputError(
            f"{counted(len(periods), 'period')}{each} ({examples(periods)}) are over the limit of "
            f"{MAX_SLICES} in all; use longer periods, or a shorter time."
        )


def blocks_of(
    ends: np.ndarray, values: np.ndarray, shape: tuple[int, int], directed: bool
) -> dict[str, sparse.csr_array]:
    """The sum of ``values`` for each pair, by block. ``shape`` counts the egos and the alters."""
    n, m = shape
    places = Rows(ends, values, values).located(n, directed)
    matrices = {
        name: sparse.csr_array((values[at], (row, column)), (n, n if name == EGO_BLOCK else m))
        for name, (at, row, column) in places.items()
    }
    if not directed:
        matrices[EGO_BLOCK] = matrices[EGO_BLOCK] + matrices[EGO_BLOCK].T
    return matrices


def entries_of(matrices: Mapping[str, sparse.csr_array], directed: bool) -> Events:
    """The inverse of ``blocks_of``."""
    ends, values = [], []
    for name, matrix in matrices.items():
        is_mirrored = name == EGO_BLOCK and not directed
        cells = sparse.triu(matrix) if is_mirrored else matrix.tocoo()
        pair = cells.row, cells.col + matrix.shape[0] * (name != EGO_BLOCK)
        ends.append(np.stack(pair[:: -1 if name == "incoming" else 1]).astype(np.int64))
        values.append(cells.data)
    return Events(np.hstack(ends), np.concatenate(values))


def cut(events: Events, n_periods: int, layers: Sequence[Slice]) -> tuple[Slice, ...]:
    """Each of ``layers`` gives its direction, its blocks and its hidden pairs to every period."""
    key = np.zeros(len(events.counts), int)
    if events.phases is not None and n_periods > 1:
        key += events.phases * len(layers)
    if events.kinds is not None and len(layers) > 1:
        key += events.kinds
    order = key.argsort(kind="stable")
    runs = np.split(order, key[order].searchsorted(np.arange(1, n_periods * len(layers))))
    slices = []
    for number, run in enumerate(runs):
        period, layer = divmod(number, len(layers))
        directed, like = layers[layer].directed, layers[layer].blocks
        shape = like[alter_block_names(directed)[0]].counts.shape
        counts = blocks_of(events.ends[:, run], events.counts[run], shape, directed)
        blocks = {name: ties.with_counts(counts[name]) for name, ties in like.items()}
        slices.append(Slice(period, layer, directed, blocks))
    return tuple(slices)


def added_up(slices: Sequence[Slice], directed: bool, hidden_in: int = 0) -> dict[str, Ties]:
    """An undirected tie counts each way. A pair is hidden if it is in ``hidden_in`` or all."""
    blocks = {}
    for name in [EGO_BLOCK] * (EGO_BLOCK in slices[0].blocks) + [*alter_block_names(directed)]:
        own = (one.blocks[name if name in one.blocks else "alter"].matrices for one in slices)
        counts, hidden, held_out = map(_total, zip(*own, strict=True))
        hidden = hidden >= (hidden_in or len(slices))
        blocks[name] = Ties.of(counts, hidden, held_out.multiply(hidden))
    return blocks


def _total(matrices: Sequence[sparse.csr_array]) -> sparse.csr_array:
    stacked, (n, m) = sparse.vstack(matrices, "csr").tocoo(), matrices[0].shape
    return sparse.csr_array((stacked.data.astype(np.int64), (stacked.row % n, stacked.col)), (n, m))
