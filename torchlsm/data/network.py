"""A targeted network: labels, sparse ties and unobserved pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.entry import inferred_entry
from torchlsm.data.graphs import graph_parts
from torchlsm.data.matrices import matrix_parts
from torchlsm.data.periods import between, calendar
from torchlsm.data.rows import as_table, numbers, read_rows
from torchlsm.data.slices import EVERY, Place, Rows, Slice, added_up, check_slices, cut
from torchlsm.data.stacking import stacked
from torchlsm.data.ties import EGO_BLOCK, Events, Ties, alter_block_names
from torchlsm.data.windows import Windows, read_taps, windows_of
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

INFERRED = -1
FITTED_WHOLE = (
    "the network is fitted whole, as one period, unless you split it with the every option"
)


@dataclass(frozen=True, eq=False, repr=False)
class EgoNetwork:
    """Ties among N egos, and between them and M alters. Alter–alter pairs are unobserved.

    ``blocks`` holds ``"ego"`` (N × N, symmetric unless directed, empty diagonal) and the
    blocks of :func:`alter_block_names` (N × M, present even when M = 0). A two-mode network has
    no ``"ego"`` block. ``notes`` says, in sentences, where the network came from and what was
    left out. ``events`` holds each call's time and kind, if they were read.

    An alter is in the data because it has ties with at least ``min_degree`` egos, where 0 means
    that it would be there anyway. Unless it is given, the alters' degrees decide.

    With ``periods`` or ``layers``, ``slices`` holds the blocks of each layer in each period, and
    ``blocks`` their totals. ``bounds`` says when each period starts and the last ends, and
    ``taps`` (periods × egos) is 1 or 0 where it is known whether a line was tapped.
    """

    egos: tuple[str, ...]
    alters: tuple[str, ...]
    blocks: Mapping[str, Ties]
    directed: bool = False
    notes: tuple[str, ...] = field(default=())
    events: Events | None = None
    min_degree: int = INFERRED
    periods: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    slices: tuple[Slice, ...] = ()
    bounds: np.ndarray | None = None
    taps: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.min_degree == INFERRED:
            has_hidden = np.sum([ties.hidden.sum(axis=0) for ties in self.alter_blocks], 0) > 0
            rule, was_known = inferred_entry(self.alter_degrees, has_hidden)
            vars(self).update(min_degree=rule, **self._holding_out(was_known))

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

    @staticmethod
    def from_periods(networks: Mapping[Any, EgoNetwork]) -> EgoNetwork:
        """From a network for each period, by name and earliest first. Nodes are matched by label,
        and an ego is unobserved in a period that lacks it."""
        return EgoNetwork(**stacked(networks, "periods"))

    @staticmethod
    def from_layers(networks: Mapping[Any, EgoNetwork]) -> EgoNetwork:
        """From a network for each kind of tie, by name, each directed or not. Nodes are matched by
        label, and have no ties in a layer that lacks them."""
        return EgoNetwork(**stacked(networks, "layers"))

    def __repr__(self) -> str:
        parts = "".join(f", {counted(len(own), axis)}" for axis, own in self.axes.items() if own)
        among_egos = "two-mode," if self.two_mode else f"{self.n_ego_ties:,} ego–ego and"
        return (
            f"EgoNetwork({len(self.egos):,} egos, {len(self.alters):,} alters, "
            f"{among_egos} {self.n_alter_ties:,} ego–alter ties"
            f"{', directed' if self.directed else ''}{parts})"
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
        return self.alter_calls.sign()

    @property
    def alter_calls(self) -> sparse.csr_array:
        """N × M: the counts of both directions together."""
        first, *others = (block.counts for block in self.alter_blocks)
        return sum(others, first)

    @property
    def alter_degrees(self) -> np.ndarray:
        """The number of distinct egos to which each alter is tied."""
        return self.contacts.sum(axis=0)

    @cached_property
    def labels(self) -> pd.Index:
        """Egos, then alters."""
        return pd.Index(self.egos + self.alters, dtype=object)

    @property
    def every_slice(self) -> tuple[Slice, ...]:
        """Period by period. A network with neither periods nor layers is its own one slice."""
        return self.slices or (Slice(0, 0, self.directed, self.blocks),)

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:
        return {"period": self.periods, "layer": self.layers}

    def names_of(self, one: Any) -> tuple[str, ...]:
        """The period and the layer of a slice or a block, as far as the network has those."""
        return (*self.periods[one.period : one.period + 1], *self.layers[one.layer : one.layer + 1])

    @cached_property
    def windows(self) -> Windows:
        return windows_of(self.every_slice, self.taps)

    def observed(self) -> pd.DataFrame:
        """Egos × periods: whether each was observed. Elsewhere its silence is no evidence."""
        self.period_number(None)
        egos = pd.Index(self.egos, name="label")
        return pd.DataFrame(self.windows.observed.T, egos, pd.Index(self.periods, name="period"))

    def split(self, every: str | None = None, at: Any = None) -> Self:
        """The network in periods, by the times of its calls.

        ``every`` is ``"hour"``, ``"day"``, ``"week"``, ``"month"``, ``"quarter"`` or ``"year"``.
        Or ``at`` lists the dates on which a new period starts.
        """
        if self.periods and self.bounds is None and self.events and self.events.times is not None:
            raise InputError(
                "The network has named periods; leave out the period option to split it."
            )
        if self.taps is not None and self.bounds is not None:
            raise InputError(
                "The tapped periods would be lost; split the network, and then give them."
            )
        if (every is None) == (at is None):
            raise InputError("To split a network, give either the every option or the at option.")
        if self.events is None or self.events.times is None:
            raise InputError("Splitting needs the time of each call; add the time option.")
        dated = ~np.isnat(self.events.times)
        if not len(times := self.events.times[dated]):
            raise InputError("No call that was used has a time, so there is nothing to split.")
        names, bounds = calendar(times, every) if every else between(times, at)
        phases = bounds.searchsorted(times, "right") - 1
        events = self.events.take(dated)._replace(phases=phases, periods=tuple(names))
        notes = [note.replace(f"; {FITTED_WHOLE}", "") for note in self.notes]
        if n_undated := self.events.counts[~dated].sum():
            notes.append(f"Left {counted(n_undated, 'call')} of unknown time out of the periods.")
        layers = self.every_slice[: len(self.layers) or 1]
        if self.periods:  # a pair that was hidden in one is hidden in all the new ones
            runs = (self.slices[one.layer :: len(layers)] for one in layers)
            layers = tuple(
                run[0]._replace(blocks=added_up(run, run[0].directed, 1)) for run in runs
            )
        parted = replace(self, notes=tuple(notes), bounds=bounds).cut(events, layers)
        remaining = (parted.alter_degrees > 0) | (self.alter_degrees == 0)
        return parted if remaining.all() else parted.select_alters(np.flatnonzero(remaining))

    def cut(self, events: Events, layers: Iterable[Slice]) -> Self:
        """With these calls, in their periods and in ``layers``. ``split`` is the users' way."""
        check_slices(events.periods, self.layers)
        slices = cut(events, len(events.periods) or 1, list(layers))
        blocks = added_up(slices, self.directed)
        return replace(self, blocks=blocks, events=events, periods=events.periods, slices=slices)

    def tapped(self, lines: Any) -> Self:
        """The network with these lines observed from a first period to a last, and only then.

        ``lines`` is a dict of (first, last), or a DataFrame with those two columns, by label; a
        DataFrame may repeat a line. Each is a period, a date, or None for no limit. Any other line
        is taken as observed from its first tie to its last.
        """
        self.period_number(None)
        taps = read_taps(lines, self.egos, self.periods, self.bounds)
        network = replace(self, taps=taps)
        windows, slices = network.windows, []
        if len(stray := np.array(self.egos)[(windows.tapped & (taps == 0)).any(0)]):
            note = (
                f"{examples(stray, 10)} had calls with alters outside the tapped periods that were "
                "given, and so counts as tapped in those too."
            )
            network = replace(network, notes=(*self.notes, note))
        for one in self.slices:
            if not self.two_mode:  # neither log holds a call between two untapped lines
                untapped = (windows.observed & ~windows.tapped & windows.is_given)[one.period]
                ends, ties = sparse.csr_array(untapped[None]), one.blocks[EGO_BLOCK]
                unseen = (ends.T @ ends) > (ties.counts + sparse.eye_array(len(untapped)) > 0)
                ties = Ties.of(ties.counts, ties.hidden + unseen, ties.held_out)
                one = one._replace(blocks={**one.blocks, EGO_BLOCK: ties})
            slices.append(one)
        return network.with_slices(slices)

    def whole(self) -> Self:
        """The network with its periods and layers added up."""
        return replace(self, periods=(), layers=(), slices=(), bounds=None, taps=None)

    def during(self, period: Any) -> Self:
        """One period as a network of its own, with every node."""
        number = self.period_number(period)
        slices = [one._replace(period=0) for one in self.slices if one.period == number]
        own = replace(self.with_slices(slices), periods=(), events=None, bounds=None, taps=None)
        return own if self.layers else own.whole()

    def period_number(self, period: Any) -> int:
        """Its position, or ``EVERY`` for None. Either way, the network must have periods."""
        if not self.periods:
            raise InputError(
                "The network has no periods; split it by time, or read it with the period option."
            )
        return EVERY if period is None else int(numbers([period], self.periods, "period")[0])

    def with_slices(self, slices: Iterable[Slice]) -> Self:
        """With these in place of ``every_slice``."""
        return replace(self, **self._holding(tuple(slices)))

    def with_ties(self, change: Callable[[str, Ties], Ties], **fields: Any) -> Self:
        """With every block changed, in every slice, as a function of its name."""
        return replace(self, **self._changed(change), **fields)

    def _holding(self, slices: tuple[Slice, ...]) -> dict[str, Any]:
        if not self.slices:
            return {"blocks": slices[0].blocks}
        return {"blocks": added_up(slices, self.directed), "slices": slices}

    def _changed(self, change: Callable[[str, Ties], Ties]) -> dict[str, Any]:
        return self._holding(
            tuple(
                one._replace(blocks={name: change(name, ties) for name, ties in one.blocks.items()})
                for one in self.every_slice
            )
        )

    def select_alters(self, index: np.ndarray) -> Self:
        """The network with only the alters at these positions."""
        alters, n = tuple(self.alters[k] for k in index), len(self.egos)
        nodes = np.arange(n + len(self.alters))
        events = self.events and self.events.among(np.r_[nodes[:n], nodes[n:][index]], len(nodes))
        return self.with_ties(
            lambda name, ties: ties if name == EGO_BLOCK else ties.columns(index),
            alters=alters,
            events=events,
        )

    def without_alters(self) -> Self:
        """The ordinary network among the egos."""
        return self.select_alters(np.arange(0))

    def filter_alters(self, min_degree: int = 2) -> Self:
        """The network without the alters that are tied to fewer than ``min_degree`` egos."""
        kept = self.select_alters(np.flatnonzero(self.alter_degrees >= min_degree))
        dropped = len(self.alters) - len(kept.alters)
        note = f"{dropped:,} alters tied to fewer than {min_degree} egos were left out."
        if min_degree >= self.min_degree:  # the observed ties alone now decide who is in
            kept = replace(kept, min_degree=min_degree, **kept._holding_out(False))
        return replace(kept, notes=(*self.notes, note)) if dropped else kept

    def _holding_out(self, hidden: bool) -> dict[str, Any]:
        """The fields with all their hidden pairs held out, or none."""
        return self._changed(
            lambda _, ties: replace(
                ties, held_out=ties.hidden if hidden else ties.hidden > ties.hidden
            )
        )

    def rows(self, pairs: Any, any_egos: bool = False) -> Rows:
        """From rows of two labels, each followed by its period, its layer, both or neither.

        With ``any_egos``, two egos are a pair even in a two-mode network.
        """
        unpaired = self.two_mode and not any_egos
        return read_rows(as_table(pairs), self.labels, len(self.egos), self.axes, unpaired)

    def locate(self, pairs: Any) -> dict[str, Place]:
        """For each of ``blocks``: which of the pairs lie in it, and their rows and columns."""
        places = self.rows(pairs).located(len(self.egos), self.directed)
        return {name: places[name] for name in self.blocks}

    def hide(self, pairs: Iterable[Any]) -> Self:
        """The network with these pairs unobserved, and their counts forgotten.

        Each is (label, label), and then a period or a layer if it is hidden only there. Every
        alter stays, as one that was seen, even if its only tie is now hidden.
        """
        slices, n = [], len(self.egos)
        places = self.rows(pairs).by_slice(self.every_slice, n)
        for one, own in zip(self.every_slice, places, strict=True):
            blocks = {}
            for name, (_, rows, columns) in own.items():
                ties, marks = one.blocks[name], np.ones(len(rows), bool)
                added = sparse.csr_array((marks, (rows, columns)), ties.hidden.shape)
                if name == EGO_BLOCK and not one.directed:
                    added = added + added.T
                blocks[name] = Ties.of(
                    ties.counts, ties.hidden + added, ties.held_out + (added > ties.hidden)
                )
            slices.append(one._replace(blocks=blocks))
        hidden = self.with_slices(slices)
        if self.events is None:
            return hidden
        return replace(hidden, events=self.events.take(~hidden._is_hidden(self.events)))

    def _is_hidden(self, events: Events) -> np.ndarray:
        found, every = np.zeros(len(events.counts), bool), np.full(len(events.counts), EVERY)
        period = events.phases if self.periods and events.phases is not None else every
        layer = events.kinds if self.layers and events.kinds is not None else every
        places = Rows(events.ends, period, layer).by_slice(self.every_slice, len(self.egos))
        for one, own in zip(self.every_slice, places, strict=True):
            for name, (at, rows, columns) in own.items():
                if len(at):
                    found[at] = one.blocks[name].hidden[rows, columns]
        return found
