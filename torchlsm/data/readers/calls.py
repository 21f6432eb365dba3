"""Who called whom, how often and when, from the columns of a table."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.counts import as_counts, parse_numbers
from torchlsm.data.labels import as_labels
from torchlsm.data.readers.column_names import COUNTS, Order, order_of, plain_name
from torchlsm.data.readers.directions import (
    CALLEE,
    NO_COLUMN,
    UNKNOWN,
    direction_column,
    order_shown,
    read_directions,
)
from torchlsm.data.readers.files import stem_of
from torchlsm.data.readers.headers import is_remark, shape_of
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.recipients import one_person_each
from torchlsm.data.readers.records import Records, skipped_notes
from torchlsm.data.readers.times import read_times
from torchlsm.data.ties import Events
from torchlsm.data.wording import counted
from torchlsm.errors import InputError

WITHHELD = ""  # the label of a blank end
_SAMPLE_LABELS = 1000  # enough to show what a label looks like


@dataclass(frozen=True)
class Calls:
    """The ends of ``events`` are positions in ``labels``. Labels and layers may recur."""

    labels: pd.Index
    events: Events
    logged_by: np.ndarray
    origin: str
    notes: list[str]
    unit: str = "row"
    owners: pd.Index | None = None  # the egos, where the data says who they are
    two_mode: bool = False
    zoned: set[bool] = field(default_factory=set)  # whether the times came with a zone, or both

    def take(self, index: np.ndarray) -> "Calls":
        return replace(self, events=self.events.take(index), logged_by=self.logged_by[index])


def undirected_error(origin: str) -> InputError:
    return InputError(f"The graph in {origin} is undirected; read it with directed=False.")


def two_mode_error(origin: str) -> InputError:
    return InputError(f"{origin} is two-mode, and has no direction; pass directed=False.")


def apart_from(rows: pd.Index, columns: pd.Index) -> pd.Index:
    """The labels of a second mode. Where both are numbered, row 1 and column 1 are two nodes."""
    return "alter " + columns if columns.isin(rows).any() else columns


def owner_in(path: Path) -> str:
    """The phone number in a file's name, or else the whole name without its suffix."""
    stem = stem_of(path)
    numbers = re.findall(r"\+?(?<!\d)\d{9,13}(?!\d)", stem)
    return as_labels(numbers[0] if len(numbers) == 1 else stem)[0]


def calls_in_table(
    records: Records, positions: list[int], reading: Reading, owner: str | None = None
) -> Calls:
    """One call, or ``count`` calls, for each row. Given an ``owner``, there is one position."""
    ego = None if reading.ego_column is None else records.position(reading.ego_column)
    records, columns = _without_remarks(records, positions)
    if owner is not None:
        columns.insert(0, (np.zeros(len(records.rows), np.intp), pd.Index([owner], dtype=object)))
    direction = direction_column(records, positions, reading)
    order = Order.OWNER if owner else _order(records, positions, ego, direction, reading)
    if owner is None and order is Order.OWNER and ego == positions[1]:
        positions, columns = positions[::-1], columns[::-1]  # a direction is relative to the owner
    (first, callers), (second, callees) = columns
    is_blank = [(text == WITHHELD)[codes] for codes, text in columns]
    if order is Order.OWNER:
        records.check_filled(positions[0], is_blank[0])
    elif direction is not None:  # a line's own log too, with the line at either end
        records.check_filled(positions[0], is_blank[0] & is_blank[1])
    else:
        for position, blank in zip(positions, is_blank, strict=True):
            if ego == position or ego not in positions:
                records.check_filled(position, blank)

    used = " and ".join(map(records.describe, positions))
    read = f"the ends in {used}" if owner is None else f"the ego {owner!r} and the others in {used}"
    ends, notes = np.stack([first, second + len(callers)]), list(records.notes)
    logged_by = np.full(len(first), UNKNOWN)
    if order is Order.OWNER and direction is not None:
        logged_by = read_directions(records, direction, reading)
        ends = np.where(logged_by == CALLEE, ends[::-1], ends)
        read += f", and directions in {records.describe(direction)}"
        if reading.directed:
            reversed_rows = f"{counted((logged_by == CALLEE).sum(), 'row')} of {records.origin}"
            notes.append(f"Reversed {reversed_rows} marked incoming or missed.")
    elif order is Order.OWNER and reading.direction is None and len(first):
        if reading.directed and (owner or _named_order(records, positions) is Order.OWNER):
            raise InputError(
                f"{records.origin} is a line's own log, but no column says which calls came in; "
                "name it with the direction option, and its words with the incoming and outgoing "
                f"options. If all the calls went out, pass direction={NO_COLUMN!r}."
            )
        notes.append(
            "A call between two tapped lines counts twice if both logged it; to count it once, "
            "name a column of Outgoing and Incoming with the direction option."
        )

    two_mode = records.declared == "bip" if reading.two_mode is None else reading.two_mode
    owners = callers if owner or two_mode else None
    if ego is not None:
        owners = columns[positions.index(ego)][1] if ego in positions else records.text(ego)[1]
    calls = Calls(
        callers.append(apart_from(callers, callees) if two_mode else callees),
        Events(ends, _counts(records, reading, notes)),
        logged_by,
        records.origin,
        [f"Read {counted(len(first), 'row')} from {records.origin}, with {read}.", *notes],
        owners=None if owners is None else owners[owners != WITHHELD],
        two_mode=two_mode,
    )
    calls = with_times_and_kinds(calls, records, reading)
    calls = _both_ways(calls, records) if reading.directed else calls
    return calls if two_mode else _one_person_each(calls, reading)


def with_times_and_kinds(calls: Calls, records: Records, reading: Reading) -> Calls:
    """``records`` has a row for each call."""
    if positions := [records.position(column) for column in reading.time]:
        times = read_times(records, positions, reading)
        used = " and ".join(map(records.describe, positions))
        zoned = np.broadcast_to(times.zoned, len(times.values))[~np.isnat(times.values)]
        calls = replace(
            calls,
            events=calls.events._replace(times=times.values),
            notes=[*calls.notes, f"Read the times in {used}{times.how}."],
            zoned={one for one in (False, True) if (zoned == one).any()},
        )
    if reading.layer is not None:
        codes, text = records.text(position := records.position(reading.layer))
        calls = replace(
            calls,
            events=calls.events._replace(kinds=codes, layers=tuple(text)),
            notes=[*calls.notes, f"Read the kinds in {records.describe(position)}."],
        )
    if reading.period is not None:
        codes, text = records.text(position := records.position(reading.period))
        calls = replace(
            calls,
            events=calls.events._replace(phases=codes, periods=tuple(text)),
            notes=[*calls.notes, f"Read the periods in {records.describe(position)}."],
        )
    return calls


def _without_remarks(
    records: Records, positions: list[int]
) -> tuple[Records, list[tuple[np.ndarray, pd.Index]]]:
    """The table without such lines as page numbers, which lack an end; and its ends' text."""
    columns = [records.text(k, allow_gaps=True) for k in positions]
    gaps = np.any([(text == WITHHELD)[codes] for codes, text in columns], axis=0)
    remarks = np.zeros(len(gaps), bool)
    if gaps.any() and not gaps.all():
        codes, text = columns[0]
        shapes = "".join(map(shape_of, text[pd.unique(codes[~gaps])[:_SAMPLE_LABELS]]))
        has_spaces, has_letters = " " in shapes, any(map(str.isalpha, shapes))
        cells = records.rows[gaps].astype(object).fillna("").to_numpy()
        filled = cells != ""
        is_lone = filled.sum(axis=1) <= 1
        lone, words = as_labels(cells[is_lone, filled[is_lone].argmax(axis=1)]).factorize()
        is_aside = [
            not word
            or is_remark(word)
            or (" " in word and not has_spaces)
            or (word.isalpha() and not has_letters)
            for word in words
        ]
        remarks[np.flatnonzero(gaps)[is_lone]] = np.array(is_aside, bool)[lone]
    if not remarks.any():
        return records, columns
    notes = records.notes + skipped_notes(records.rows[remarks], "with no call", records.origin)
    records = replace(records, rows=records.rows[~remarks], notes=notes)
    return records, [records.text(k, allow_gaps=True) for k in positions]


def _named_order(records: Records, positions: list[int]) -> Order | None:
    return order_of(*map(records.name, positions))


def _order(
    records: Records, positions: list[int], ego: int | None, direction: int | None, reading: Reading
) -> Order:
    """Whether the first end is the caller, or the line whose log this is."""
    named = _named_order(records, positions)
    if direction is not None and reading.direction is not None:
        return Order.OWNER
    if named is Order.CALLER or named is Order.OWNER:
        return named
    if direction is None:
        return Order.OWNER if named is None and ego in positions else Order.CALLER
    if named is None and ego in positions:
        return Order.OWNER
    spread = replace(records, rows=records.spread)
    logged_by = read_directions(spread, direction, reading)
    shown = order_shown(spread.sample(positions[0]), spread.sample(positions[1]), logged_by)
    if shown is Order.EITHER and reading.directed:
        raise InputError(
            f"In {records.origin}, {records.describe(positions[0])} may hold the caller, or the "
            "line whose log this is. If it holds the line, pass "
            f"direction={records.name(direction) or int(records.rows.columns[direction])!r} to "
            f"reverse the incoming calls; if the caller, pass direction={NO_COLUMN!r}."
        )
    return shown


def _counts(records: Records, reading: Reading, notes: list[str]) -> np.ndarray:
    """Adds to ``notes`` the columns that the user may have overlooked."""
    for name in records.names:
        if plain_name(name) in ("cc", "bcc"):
            notes.append(f"The people in column {name!r} were not read; copy them to the others.")
        elif plain_name(name) in COUNTS and reading.count is None:
            notes.append(
                f"Each row counts once; to use the column {name!r}, pass count={name!r}. The map "
                "follows the counts only if you also pass family='negative_binomial'."
            )
    if reading.count is None:
        return np.ones(len(records.rows), np.int64)
    codes, text = records.text(records.position(reading.count))
    return as_counts(
        parse_numbers(text)[codes], lambda k: f"{records.where(k)} has the count {text[codes[k]]!r}"
    )


def _both_ways(calls: Calls, records: Records) -> Calls:
    """In a directed network, a row that Gephi marks as undirected is a tie each way."""
    mutual = np.full(len(records.rows), records.declared == "sym")
    if "Type" in records.names:
        codes, text = records.text(records.names.index("Type"), allow_gaps=True)
        mutual = (text.str.casefold() == "undirected")[codes]
    if not mutual.any():
        return calls
    if mutual.all():
        raise undirected_error(records.origin)
    calls = calls.take(np.r_[np.arange(len(mutual)), np.flatnonzero(mutual)])
    calls.events.ends[:, len(mutual) :] = calls.events.ends[::-1, len(mutual) :].copy()
    note = f"Read {counted(mutual.sum(), 'undirected row')} of {records.origin} once each way."
    return replace(calls, notes=[*calls.notes, note])


def _one_person_each(calls: Calls, reading: Reading) -> Calls:
    separator, n_rows = reading.list_separator, len(calls.logged_by)
    labels, ends, rows = one_person_each(calls.labels, calls.events.ends, separator, calls.origin)
    if rows is None:
        return calls
    owners = calls.owners
    if owners is not None:
        owners = one_person_each(owners, ends[:, :0], separator, calls.origin)[0]
    calls = calls.take(rows)
    note = f"Gave each person in a cell a row, which makes {len(rows):,} rows of {calls.origin}."
    notes = [*calls.notes, note] if len(rows) > n_rows else calls.notes
    events = calls.events._replace(ends=ends)
    return replace(calls, labels=labels, events=events, notes=notes, owners=owners)
