"""The periods in which each ego was observed. Every array is (periods, egos)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.periods import as_time
from torchlsm.data.slices import Slice
from torchlsm.data.ties import EGO_BLOCK
from torchlsm.data.wording import examples
from torchlsm.errors import InputError

NOT_GIVEN = -1  # beside 1 and 0, for a line that is known to be tapped or not
_SHAPES = np.geomspace(0.25, 16, 13)[:, None]  # of a period's number of ties, given its mean


@dataclass(frozen=True, eq=False)
class Windows:
    ties: np.ndarray  # how many an ego has, over all layers
    alter_ties: np.ndarray
    observed: np.ndarray  # whether its pairs with egos count
    tapped: np.ndarray  # whether its pairs with alters do
    is_given: np.ndarray

    @cached_property
    def presence(self) -> np.ndarray:
        """The chance that a silent line was there all the same. A given window leaves no doubt."""
        return np.where(self.is_given, 1.0, _presence(self.ties, self.observed))

    @cached_property
    def tap_presence(self) -> np.ndarray:
        """The same for its ties with alters, if it has any."""
        own = np.where(self.is_given, 1.0, _presence(self.alter_ties, self.tapped))
        return np.where(self.alter_ties.any(0), own, self.presence)


def windows_of(slices: Sequence[Slice], taps: np.ndarray | None) -> Windows:
    """Unless ``taps`` say otherwise, a line is observed from its first tie to its last."""
    shape = slices[-1].period + 1, next(iter(slices[0].blocks.values())).counts.shape[0]
    with_egos, with_alters = np.zeros((2, *shape), int)
    for one in slices:
        for name, ties in one.blocks.items():
            own = (with_egos if name == EGO_BLOCK else with_alters)[one.period]
            own += np.diff(ties.counts.indptr)
            if name == EGO_BLOCK and one.directed:
                own += np.bincount(ties.counts.indices, minlength=len(own))
    ties = with_egos + with_alters
    observed = _span(ties > 0) | ~ties.any(0)
    # Once its tap ends, a line still shows in the logs of others, but its own alters do not.
    tapped = np.where(with_alters.any(0), _span(with_alters > 0), observed)
    taps = np.full(shape, NOT_GIVEN) if taps is None else taps
    is_given = taps != NOT_GIVEN
    tapped = np.where(is_given, (taps == 1) | (with_alters > 0), tapped)
    observed = np.where(is_given, tapped | (ties > 0), observed)
    is_logged = ties.any(1, keepdims=True) | ~ties.any()  # a period with no call is a gap
    return Windows(ties, with_alters, observed & is_logged, tapped & is_logged, is_given)


def read_taps(
    given: Any, egos: Sequence[str], periods: Sequence[str], bounds: np.ndarray | None
) -> np.ndarray:
    """See :meth:`EgoNetwork.tapped`."""
    if isinstance(given, Mapping) and all(np.shape(one) == (2,) for one in given.values()):
        given = pd.DataFrame(list(given.values()), list(given), dtype=object)
    if not isinstance(given, pd.DataFrame) or given.shape[1] != 2:
        raise InputError(
            "Give each tapped line with its first and its last period or date, and no more."
        )
    lines = pd.Index(egos).get_indexer(labels := as_labels(given.index))
    if (lines < 0).any():
        raise InputError(f"The tapped periods name {examples(labels[lines < 0])}, which is no ego.")
    names = distinct_labels(periods, "the periods")

    def position(cell: Any, is_last: bool) -> int:
        if pd.isna(cell) or not (text := as_labels([cell])[0]):
            return (len(periods) - 1) * is_last
        if text in names:
            return list(names).index(text)
        if bounds is None:
            raise InputError(f"There is no period {text!r}; they are {examples(periods, 12)}.")
        return int(bounds.searchsorted(as_time(text, is_last), "right")) - 1

    taps = np.full((len(periods), len(egos)), NOT_GIVEN, np.int8)
    taps[:, lines] = 0
    for line, (start, end) in zip(lines, given.to_numpy(object), strict=True):
        first, last = position(start, False), position(end, True)
        if first > last and not (pd.isna(start) or pd.isna(end)):
            raise InputError(f"The tap on {egos[line]!r} ends before it starts; swap the two.")
        taps[max(first, 0) : last + 1, line] = 1
    return taps


def _presence(ties: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """A line stops at the rate at which these windows end, and is silent by chance as often as
    lines of its size are inside theirs. Starts are treated as stops, backwards."""
    level = ties.sum(1) / inside.sum(1).clip(1)
    expected = np.outer(level, ties.sum(0) / (level @ inside).clip(1e-9))
    interior = inside & _span(ties > 0, margin=1) & (expected > 0)
    log_silent = -_SHAPES * np.log1p(expected[interior] / _SHAPES)
    fits = np.where(ties[interior] > 0, np.log(-np.expm1(log_silent)), log_silent).sum(1)
    shape = _SHAPES[(fits - np.log(_SHAPES[:, 0] / 4) ** 2 / 2).argmax(), 0]  # about 4, if in doubt
    silent, span = (1 + expected / shape) ** -shape, _span(inside) | ~inside.any(0)
    return np.minimum(_still_there(span, silent), _still_there(span[::-1], silent[::-1])[::-1])


def _span(marks: np.ndarray, margin: int = 0) -> np.ndarray:
    """From each column's first mark to its last, less ``margin`` marks at each end."""
    before, after = marks.cumsum(0), marks[::-1].cumsum(0)[::-1]
    return (before - margin * marks > 0) & (after - margin * marks > 0)


def _still_there(span: np.ndarray, silent: np.ndarray) -> np.ndarray:
    """1 up to the end of each span, and then the chance of not having stopped."""
    stopping = ((span[:-1] & ~span[1:]).sum() + 0.5) / (span[:-1].sum() + 1)
    is_over = span[::-1].cumsum(0)[::-1] == 0
    lasting = np.where(is_over, (1 - stopping) * silent, 1).cumprod(0)
    # The weight of each period as a line's last; the final one needs no stop.
    is_last = np.vstack([is_over[1:] * stopping, np.ones_like(silent[:1])]) * lasting
    from_here = is_last[::-1].cumsum(0)[::-1]
    return from_here / from_here[0]
