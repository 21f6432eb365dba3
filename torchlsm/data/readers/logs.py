"""The calls of several files, sheets or DataFrames as one list."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.readers.calls import CALLEE, CALLER, Calls, Columns, calls_in_table
from torchlsm.data.readers.files import Source, distinct_sources
from torchlsm.data.readers.graph_file import calls_in_graph_file, is_graph_file
from torchlsm.data.readers.headers import plain_name
from torchlsm.data.readers.records import Records
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError


def read_logs(
    data: Source | Iterable[Source],
    columns: Columns,
    directed: bool,
    header: bool | None,
    encoding: str,
    separator: str | None,
) -> list[Calls]:
    """The calls of each table or graph. A table may be empty, as long as one is not."""
    logs: list[Calls] = []
    first_names: list[str] = []
    for source, origin in distinct_sources(data):
        if isinstance(source, Path) and is_graph_file(source):
            logs.append(calls_in_graph_file(source, origin, columns, directed))
            continue
        expected = [*columns.expected, tuple(first_names)] if first_names else columns.expected
        sheets = Records.of_sheets(source, origin, encoding, separator, header, expected)
        for records in _call_sheets(sheets, columns):
            first_names = first_names or records.names
            logs.append(calls_in_table(records, columns, directed, first_names))
    if not any(len(log.labels) for log in logs):
        raise InputError(f"There are no rows of calls in {', '.join(log.origin for log in logs)}.")
    return logs


def _call_sheets(sheets: list[Records], columns: Columns) -> list[Records]:
    """Those that name the two ends, else those laid out like the first; not a list of suspects."""

    def layout(sheet: Records) -> object:
        return set(map(plain_name, sheet.names)) or sheet.rows.shape[1]

    chosen = [sheet for sheet in sheets if any(map(sheet.has, columns.expected))]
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
    starts = np.cumsum([0] + [len(log.labels) for log in logs[:-1]])
    return Calls(
        first.labels.append([log.labels for log in others]),
        np.hstack([log.ends + start for log, start in zip(logs, starts, strict=True)]),
        np.concatenate([log.counts for log in logs]),
        np.concatenate([log.logged_by for log in logs]),
        first.owners.append([log.owners for log in others]),
        "the data",
        [note for log in logs for note in log.notes],
        "edge" if all(log.unit == "edge" for log in logs) else "row",
    )


def logged_twice(ends: np.ndarray, counts: np.ndarray, logged_by: np.ndarray) -> np.ndarray:
    """Where both lines log the calls from one to the other, the rows of the one that has fewer."""
    if not (logged_by == CALLEE).any():
        return np.zeros(len(counts), bool)
    pair = _pair_codes(ends)
    sent, received = (np.bincount(pair, counts * (logged_by == end)) for end in (CALLER, CALLEE))
    return (logged_by == np.where(sent >= received, CALLEE, CALLER)[pair]) & (counts > 0)


def overlap_notes(logs: list[Calls], ends: np.ndarray, logged_by: np.ndarray) -> list[str]:
    """A warning about pairs in several logs, where nothing says whose log a row is from."""
    if len(logs) < 2:
        return []
    log = np.repeat(np.arange(len(logs)), [len(log.counts) for log in logs])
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
