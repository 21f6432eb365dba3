"""The calls of several files, sheets or DataFrames as one list."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.readers.axes import named_after
from torchlsm.data.readers.calls import Calls, calls_in_table, owner_in
from torchlsm.data.readers.column_names import plain_name, twin_pairs
from torchlsm.data.readers.directions import CALLEE, CALLER, UNKNOWN, senses
from torchlsm.data.readers.ends import end_columns, names_ends, other_party_column
from torchlsm.data.readers.files import GRAPH_FORMATS, Source, distinct_sources, format_of
from torchlsm.data.readers.graph_file import calls_in_graph_file
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.records import Records
from torchlsm.data.ties import Events
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

_CLOCK_SLACK = 86_400  # seconds by which two logs of one call may differ


def read_logs(data: Source | Iterable[Source], reading: Reading) -> list[Calls]:
    """The calls of each table or graph. A table may be empty, as long as one is not."""
    logs: list[Calls] = []
    like: list[str] = []  # tables are matched by the names of the first one's ends

    def is_header(row: list[str]) -> bool:
        is_like = bool(like) and all(like) and {*map(plain_name, like)} <= {*map(plain_name, row)}
        return is_like or names_ends(row, reading)

    for source, origin in distinct_sources(data):
        is_file = isinstance(source, Path)
        if is_file and format_of(source, reading.encoding) in GRAPH_FORMATS:
            logs.append(named_after(calls_in_graph_file(source, origin, reading), source, reading))
            continue
        if reading.ego_from_file_name and not is_file:
            raise InputError("A DataFrame has no file name; add a column, and name it ego_column.")
        for records in _call_sheets(Records.of_sheets(source, origin, reading, is_header), reading):
            records.check_width()
            if reading.ego_from_file_name:
                positions, owner = [other_party_column(records, reading)], owner_in(source)
            else:
                positions, owner = end_columns(records, reading, like), None
                if not like and not any(records.name(k).isdecimal() for k in positions):
                    like = list(map(records.name, positions))
            calls = calls_in_table(records, positions, reading, owner)
            logs.append(named_after(calls, source, reading))
    if not any(len(log.logged_by) or (log.unit == "edge" and len(log.labels)) for log in logs):
        raise InputError(f"There are no rows of calls in {', '.join(log.origin for log in logs)}.")
    return logs


def _call_sheets(sheets: list[Records], reading: Reading) -> list[Records]:
    """Those that name the two ends, else those laid out like the first; not a list of suspects."""

    def layout(sheet: Records) -> object:
        return set(map(plain_name, sheet.names)) or sheet.rows.shape[1]

    chosen = [one for one in sheets if names_ends(one.names, reading) or twin_pairs(one.names)]
    chosen = chosen or [sheet for sheet in sheets if layout(sheet) == layout(sheets[0])]
    origins = {sheet.origin for sheet in chosen}
    chosen[0].notes.extend(
        f"Left out {sheet.origin}, since its columns ({examples(sheet.names, 4) or 'unnamed'}) "
        f"are not those of {chosen[0].origin}; if it holds calls, give it the same header."
        for sheet in sheets
        if sheet.origin not in origins
    )
    return chosen


def joined(logs: list[Calls]) -> Calls:
    """One log after the other."""
    first, *others = logs
    if not others:
        return first
    if any(log.two_mode for log in logs):
        raise InputError("A two-mode network is read from one table; join the files into one.")

    def shifted(codes: list[np.ndarray | None], sizes: list[int]) -> np.ndarray:
        return np.hstack(
            [one + start for one, start in zip(codes, np.cumsum([0, *sizes[:-1]]), strict=True)]
        )

    parts = [log.events for log in logs]
    events = Events(
        shifted([part.ends for part in parts], [len(log.labels) for log in logs]),
        np.concatenate([part.counts for part in parts]),
        None if parts[0].times is None else np.concatenate([part.times for part in parts]),
        None
        if parts[0].kinds is None
        else shifted([part.kinds for part in parts], [len(part.layers) for part in parts]),
        tuple(layer for part in parts for layer in part.layers),
        None
        if parts[0].phases is None
        else shifted([part.phases for part in parts], [len(part.periods) for part in parts]),
        tuple(period for part in parts for period in part.periods),
    )
    return Calls(
        first.labels.append([log.labels for log in others]),
        events,
        np.concatenate([log.logged_by for log in logs]),
        "the data",
        [note for log in logs for note in log.notes],
        "edge" if all(log.unit == "edge" for log in logs) else "row",
        None if first.owners is None else first.owners.append([log.owners for log in others]),
        zoned=set().union(*(log.zoned for log in logs)),
    )


def logged_twice(events: Events, logged_by: np.ndarray, counted_rows: np.ndarray) -> np.ndarray:
    """Where both lines log the calls from one to the other, the rows of the one that has fewer.

    Only ``counted_rows`` are compared.
    """
    if not (logged_by == CALLEE).any():
        return np.zeros(len(logged_by), bool)
    if events.times is not None:
        logged_by = np.where(_outside_other_log(events, logged_by), UNKNOWN, logged_by)
    pair, counts = _pair_codes(events.ends), events.counts * counted_rows
    if events.kinds is not None:
        # A kind such as SMS-MO has another name in the other line's log.
        has_direction = senses(pd.Index(events.layers), Reading()) != UNKNOWN
        pair = _pair_codes(
            np.stack([pair, np.where(has_direction[events.kinds], 0, events.kinds + 1)])
        )
    if events.phases is not None:
        pair = _pair_codes(np.stack([pair, events.phases]))
    sent, received = (np.bincount(pair, counts * (logged_by == end)) for end in (CALLER, CALLEE))
    return (logged_by == np.where(sent >= received, CALLEE, CALLER)[pair]) & (counts > 0)


def _outside_other_log(events: Events, logged_by: np.ndarray) -> np.ndarray:
    """The calls made before the other line's log starts, or after it ends."""
    assert events.times is not None
    own, other = np.where(logged_by == CALLEE, events.ends[::-1], events.ends)
    dated = ~np.isnat(events.times) & (logged_by != UNKNOWN)
    seconds = events.times.view(np.int64)
    starts, stops = (np.full(events.ends.max() + 1, edge) for edge in (2**62, -(2**62)))
    np.minimum.at(starts, own[dated], seconds[dated] - _CLOCK_SLACK)
    np.maximum.at(stops, own[dated], seconds[dated] + _CLOCK_SLACK)
    has_log = (starts < stops)[other]
    return dated & has_log & ((seconds < starts[other]) | (seconds > stops[other]))


def overlap_notes(sizes: list[int], ends: np.ndarray, logged_by: np.ndarray) -> list[str]:
    """A warning about pairs in several logs, where nothing says whose log a row is from."""
    if len(sizes) < 2:
        return []
    log = np.repeat(np.arange(len(sizes)), sizes)
    unsure = ~np.isin(logged_by, (CALLER, CALLEE)) & (ends[0] != ends[1])
    logs_of_pair = pd.Series(log[unsure]).groupby(_pair_codes(np.sort(ends[:, unsure], axis=0)))
    n_shared = (logs_of_pair.min() != logs_of_pair.max()).sum()
    note = (
        f"Added up the counts of {counted(n_shared, 'pair')} found in more than one file or sheet. "
        "A call that both of its lines logged therefore counts twice; who is tied is unaffected."
    )
    return [note] if n_shared else []


def _pair_codes(ends: np.ndarray) -> np.ndarray:
    return pd.factorize(ends[0] * (ends.max(initial=0) + 1) + ends[1])[0]
