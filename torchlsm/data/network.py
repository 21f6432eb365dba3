"""A targeted network: labels, sparse ties and unobserved pairs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.entry import inferred_entry
from torchlsm.data.graphs import graph_parts
from torchlsm.data.labels import as_labels
from torchlsm.data.matrices import matrix_parts
from torchlsm.data.ties import EGO_BLOCK, Events, Ties, alter_block_names
from torchlsm.errors import InputError

INFERRED = -1


@dataclass(frozen=True, eq=False, repr=False)
class EgoNetwork:
    """Ties among N egos, and between them and M alters. Alter–alter pairs are unobserved.

    ``blocks`` holds ``"ego"`` (N × N, symmetric unless directed, empty diagonal) and the
    blocks of :func:`alter_block_names` (N × M, present even when M = 0). A two-mode network has
    no ``"ego"`` block. ``notes`` says, in sentences, where the network came from and what was
    left out. ``events`` holds each call's time and kind, if they were read.

    An alter is in the data because it has ties with at least ``min_degree`` egos, where 0 means
    that it would be there anyway. Unless it is given, the alters' degrees decide.
    """

    egos: tuple[str, ...]
    alters: tuple[str, ...]
    blocks: Mapping[str, Ties]
    directed: bool = False
    notes: tuple[str, ...] = field(default=())
    events: Events | None = None
    min_degree: int = INFERRED

    def __post_init__(self) -> None:
        if self.min_degree == INFERRED:
            has_hidden = np.sum([ties.hidden.sum(axis=0) for ties in self.alter_blocks], 0) > 0
            rule, was_known = inferred_entry(self.alter_degrees, has_hidden)
            vars(self).update(min_degree=rule, blocks=self._holding_out(was_known))

    @staticmethod
    def from_matrices(Y: Any, X: Any = None, directed: bool = False) -> EgoNetwork:
        """From ego–ego counts ``Y`` (N × N) and ego–alter counts ``X`` (N × M); NaN is unobserved.

        Each is a NumPy, torch or SciPy matrix, or a DataFrame, which is matched by label. Without
        labels the egos are 0 … N−1 and the alters N … N+M−1. When ``directed``, ``X`` is the pair
        (outgoing, incoming), both with egos as rows. ``Y=None`` makes a two-mode network.
        """
        return EgoNetwork(*matrix_parts(Y, X, directed))

    @staticmethod
    def from_networkx(
        graph: Any, egos: Iterable[Any] | None = None, weight: str | None = None
    ) -> EgoNetwork:
        """From a graph, directed if it is. Without ``egos``, every node is an ego.

        Each edge counts once, unless ``weight`` names the attribute that holds its count.
        """
        return EgoNetwork(*graph_parts(graph, egos, weight))

    def __repr__(self) -> str:
        among_egos = "two-mode," if self.two_mode else f"{self.n_ego_ties:,} ego–ego and"
        return (
            f"EgoNetwork({len(self.egos):,} egos, {len(self.alters):,} alters, "
            f"{among_egos} {self.n_alter_ties:,} ego–alter ties"
            f"{', directed' if self.directed else ''})"
        )

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # a network never changes, so copies of a model can share it

    @property
    def two_mode(self) -> bool:
        """Whether egos can have ties only with alters, like people with the events they attend."""
        return EGO_BLOCK not in self.blocks

    @property
    def alter_blocks(self) -> list[Ties]:
        return [self.blocks[name] for name in alter_block_names(self.directed)]

    @property
    def Y(self) -> sparse.csr_array:
        """Ego–ego counts, N × N. A hidden pair reads as 0, as do all in a two-mode network."""
        if self.two_mode:
            return sparse.csr_array((len(self.egos),) * 2, dtype=np.int64)
        return self.blocks[EGO_BLOCK].counts

    @property
    def X(self) -> Any:
        """Ego–alter counts, N × M; the pair (outgoing, incoming) when directed."""
        counts = tuple(block.counts for block in self.alter_blocks)
        return counts if self.directed else counts[0]

    @property
    def n_ego_ties(self) -> int:
        return self.Y.nnz // (1 if self.directed else 2)

    @property
    def n_alter_ties(self) -> int:
        return sum(block.counts.nnz for block in self.alter_blocks)

    @cached_property
    def contacts(self) -> sparse.csr_array:
        """N × M: 1 where an ego and an alter have any observed tie, in either direction."""
        first, *others = (block.counts for block in self.alter_blocks)
        return sum(others, first).sign()

    @property
    def alter_degrees(self) -> np.ndarray:
        """The number of distinct egos to which each alter is tied."""
        return self.contacts.sum(axis=0)

    @cached_property
    def labels(self) -> pd.Index:
        """Egos, then alters."""
        return pd.Index(self.egos + self.alters, dtype=object)

    def select_alters(self, index: np.ndarray) -> Self:
        """The network with only the alters at these positions."""
        blocks = {
            name: ties if name == EGO_BLOCK else ties.columns(index)
            for name, ties in self.blocks.items()
        }
        alters, n = tuple(self.alters[k] for k in index), len(self.egos)
        nodes = np.arange(n + len(self.alters))
        events = self.events and self.events.among(np.r_[nodes[:n], nodes[n:][index]], len(nodes))
        return replace(self, alters=alters, blocks=blocks, events=events)

    def without_alters(self) -> Self:
        """The ordinary network among the egos."""
        return self.select_alters(np.arange(0))

    def filter_alters(self, min_degree: int = 2) -> Self:
        """The network without the alters that are tied to fewer than ``min_degree`` egos."""
        kept = self.select_alters(np.flatnonzero(self.alter_degrees >= min_degree))
        dropped = len(self.alters) - len(kept.alters)
        note = f"{dropped:,} alters tied to fewer than {min_degree} egos were left out."
        if min_degree >= self.min_degree:  # the observed ties alone now decide who is in
            kept = replace(kept, min_degree=min_degree, blocks=kept._holding_out(False))
        return replace(kept, notes=(*self.notes, note)) if dropped else kept

    def _holding_out(self, hidden: bool) -> dict[str, Ties]:
        """The blocks with all their hidden pairs held out, or none."""
        return {
            name: replace(ties, held_out=ties.hidden if hidden else ties.hidden > ties.hidden)
            for name, ties in self.blocks.items()
        }

    def locate(
        self, pairs: Any, any_egos: bool = False
    ) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each block: which of the (label, label) rows lie in it, their rows and columns.

        With ``any_egos``, two egos are a pair even in a two-mode network.
        """
        table = pairs if isinstance(pairs, pd.DataFrame) else pd.DataFrame(list(pairs))
        if len(table) and table.shape[1] != 2:
            raise InputError("Each pair must be a row of two labels.")
        codes, distinct = pd.factorize(table.to_numpy(object).ravel(), use_na_sentinel=False)
        distinct = as_labels(distinct)
        ends = distinct.to_numpy()[codes].reshape(-1, 2)
        index = self.labels.get_indexer(distinct)[codes].reshape(-1, 2)
        n = len(self.egos)
        if (index < 0).any():
            raise InputError(f"The network has no node {ends[index < 0][0]!r}.")
        (source, target), unpaired = index.T, self.two_mode and not any_egos
        for faulty, why in (
            (source == target, "is one node twice"),
            (index.min(axis=1) >= n, "joins two alters, and such pairs are outside the model"),
            (unpaired & (index.max(axis=1) < n), "joins two egos of a two-mode network"),
        ):
            if faulty.any():
                raise InputError(f"The pair {tuple(ends[faulty][0])} {why}.")
        return self._locate_positions(index)

    def _locate_positions(
        self, index: np.ndarray
    ) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        n, (source, target) = len(self.egos), index.T
        names = [EGO_BLOCK, *alter_block_names(self.directed)]
        block = np.where(source >= n, len(names) - 1, target >= n)
        row = np.where(source < n, source, target)
        column = np.where(block == 0, target, index.max(axis=1) - n)
        found = {name: np.flatnonzero(block == k) for k, name in enumerate(names)}
        return {
            name: (at, row[at], column[at])
            for name, at in found.items()
            if name in self.blocks or len(at)
        }

    def hide(self, pairs: Iterable[Any]) -> Self:
        """The network with these (label, label) pairs unobserved, and their counts forgotten.

        Every alter stays, as one that was seen, even if its only tie is now hidden.
        """
        blocks = {}
        for name, (_, rows, columns) in self.locate(pairs).items():
            ties = self.blocks[name]
            added = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), ties.hidden.shape)
            if name == EGO_BLOCK and not self.directed:
                added = added + added.T
            blocks[name] = Ties.of(
                ties.counts, ties.hidden + added, ties.held_out + (added > ties.hidden)
            )
        hidden = replace(self, blocks=blocks)
        if self.events is None:
            return hidden
        return replace(hidden, events=self.events.take(~hidden._is_hidden(self.events.ends)))

    def _is_hidden(self, ends: np.ndarray) -> np.ndarray:
        found = np.zeros(ends.shape[1], bool)
        for name, (at, rows, columns) in self._locate_positions(ends.T).items():
            if len(at):
                found[at] = self.blocks[name].hidden[rows, columns]
        return found
