"""Who called whom and how often, from the columns of a table."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from torchlsm.data.counts import as_counts, parse_numbers
from torchlsm.data.labels import as_labels
from torchlsm.data.readers.headers import TOP_ROWS, plain_name
from torchlsm.data.readers.records import Column, Records
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

_CALLER_AND_CALLEE = [
    (caller + suffix, callee + suffix)
    for (caller, callee), suffix in product(
        [
            ("source", "target"),
            ("from", "to"),
            ("caller", "callee"),
            ("caller", "called"),
            ("caller", "receiver"),
            ("caller", "recipient"),
            ("calling", "called"),
            ("sender", "receiver"),
            ("sender", "recipient"),
            ("source", "destination"),
            ("src", "dst"),
        ],
        ["", "id", "number", "party", "node"],
    )
] + [("anumber", "bnumber"), ("aparty", "bparty")]
# In a line's own log the line comes first, whoever made the call.
_OWNER_AND_OTHER = [
    *product(
        ["user", "target", "targetnumber", "subscriber", "subscribernumber"],
        ["other", "otherparty", "othernumber", "otherpartynumber"],
    ),
    ("ego", "alter"),
]
_USUAL_COUNTS = {"weight", "count", "calls", "n", "frequency"}
_IS_INCOMING = {"outgoing": False, "out": False, "incoming": True, "in": True, "missed": True}
_DATE_OR_TIME = r"\b\d\d?:\d\d\b|^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.](?:\d\d|\d{4})$"


# Whose log a row is from.
UNKNOWN, CALLER, CALLEE = np.arange(3, dtype=np.int8)


@dataclass(frozen=True)
class Columns:
    """The columns that the user has named; see ``read_edges``."""

    source: Column | None = None
    target: Column | None = None
    count: Column | None = None
    direction: Column | None = None
    ego: Column | None = None

    @property
    def expected(self) -> list[tuple[str, ...]]:
        """The pairs of names by which a header is known."""
        named = tuple(str(end) for end in (self.source, self.target) if not str(end).isdecimal())
        is_usual = self.source is None or len(named) < 2
        return [*_CALLER_AND_CALLEE, *_OWNER_AND_OTHER] if is_usual else [named]


@dataclass(frozen=True)
class Calls:
    """``ends`` (2 × calls) are positions in ``labels``, in which a label may recur."""

    labels: pd.Index
    ends: np.ndarray
    counts: np.ndarray
    logged_by: np.ndarray
    owners: pd.Index  # the labels in the ego column
    origin: str
    notes: list[str]
    unit: str = "row"


def calls_in_table(
    records: Records, columns: Columns, directed: bool, first_names: list[str]
) -> Calls:
    """One call, or ``count`` calls, for each row. ``first_names`` head the first of the tables."""
    records.check_width()
    positions = _end_columns(records, columns, first_names)
    ego = None if columns.ego is None else records.position(columns.ego)
    names = tuple(plain_name(records.names[k]) for k in positions if records.names)
    is_oriented = names in _CALLER_AND_CALLEE and columns.direction is None
    is_own_log = not is_oriented and (names in _OWNER_AND_OTHER or ego in positions)
    direction = None if is_oriented else _direction_column(records, columns, directed, is_own_log)
    if direction is not None:
        # A direction is relative to the owner of the log, who therefore comes first.
        positions.sort(key=lambda position: position != ego)
    (first, callers), (second, callees) = map(records.text, positions)
    ends = np.stack([first, second + len(callers)])
    notes = [
        f"Read {counted(len(first), 'row')} from {records.origin}, with the ends in "
        f"{' and '.join(map(records.describe, positions))}.",
        *records.notes,
    ]

    logged_by = np.full(len(first), UNKNOWN)
    if direction is not None:
        incoming = _is_incoming(records, direction)
        ends = np.where(incoming, ends[::-1], ends)
        logged_by = np.where(incoming, CALLEE, CALLER)
        if directed:
            reversed_rows = f"{counted(incoming.sum(), 'row')} of {records.origin}"
            notes.append(f"Reversed {reversed_rows} marked incoming or missed.")
    elif not is_oriented and (is_own_log or records.has(["direction"])):
        notes.append(
            "A call between two tapped lines counts twice if both logged it; to count it once, "
            "name a column of Outgoing and Incoming with the direction option."
        )

    if columns.count is not None:
        counts = _counts(records, records.position(columns.count))
    else:
        counts = np.ones(len(first), np.int64)
        notes += [
            f"Each row counts once; to use the column {name!r}, pass count={name!r}."
            for name in records.names
            if plain_name(name) in _USUAL_COUNTS
        ]
    owners = callers[:0] if ego is None else records.text(ego)[1]
    return Calls(callers.append(callees), ends, counts, logged_by, owners, records.origin, notes)


def _direction_column(
    records: Records, columns: Columns, directed: bool, is_own_log: bool
) -> int | None:
    if columns.direction is not None:
        return records.position(columns.direction)
    position = records.find("direction") if directed or is_own_log else None
    if position is None or directed:
        return position
    # An undirected network can do without directions, so unknown words are no error.
    words = as_labels(records.rows.iloc[:, position].unique()).str.casefold()
    return position if words.isin(_IS_INCOMING).all() else None


def _end_columns(records: Records, columns: Columns, first_names: list[str]) -> list[int]:
    source, target = columns.source, columns.target
    if records.rows.shape[1] < 2:
        raise InputError(
            f"{records.origin} has one column, but a call has two ends; if they are not divided "
            "by a comma, semicolon, tab or pipe, name the separator with the separator option."
        )
    if source is not None and target is not None:
        positions = [records.position(source), records.position(target)]
        if positions[0] == positions[1]:
            raise InputError("The source and target options name the same column; name two.")
        return positions
    if source is not None or target is not None:
        raise InputError("Give both the source and the target option, or neither.")
    for pair in filter(records.has, columns.expected):
        return [records.position(name) for name in pair]
    if records.names is not first_names and len(first_names) > 1:
        # Tables that share their names are matched by them, not by the order of their columns.
        pair = tuple(first_names[_has_saved_index(first_names) :][:2])
        if records.has(pair):
            return [records.position(name) for name in pair]
    return _first_two_columns(records)


def _first_two_columns(records: Records) -> list[int]:
    """The last resort, unless what they hold is plainly not people."""
    rows, names = records.rows, records.names
    across, down = (names, rows) if names else (as_labels(rows.iloc[0]), rows[1:])
    if len(down) == len(across) - 1 > 1 and set(across[1:]) == set(as_labels(down.iloc[:, 0])):
        raise InputError(f"{records.origin} is a matrix, not a list of calls; use read_matrix.")
    first = int(_has_saved_index(names))
    for position in (first, first + 1):
        cells = as_labels(rows.iloc[:TOP_ROWS, position])
        name = plain_name(names[position]) if names else ""
        is_serial = (
            rows.shape[1] > 2 and len(cells) > 4 and (np.diff(parse_numbers(cells)) == 1).all()
        )
        is_time = name.startswith(("date", "time")) or (
            len(cells) and cells.str.contains(_DATE_OR_TIME).all()
        )
        if is_serial or is_time:
            raise InputError(
                f"In {records.origin}, {records.describe(position)} holds "
                f"{'row numbers' if is_serial else 'times'}, not people; name the two ends of a "
                "call with the source and target options."
            )
        if name == "direction":
            raise InputError(
                f"In {records.origin}, {records.describe(position)} holds directions, not people; "
                "give every row both ends of its call, and name their columns with the source and "
                "target options."
            )
    return [first, first + 1]


def _has_saved_index(names: list[str]) -> bool:
    return len(names) > 2 and names[0] in ("", "Unnamed: 0")


def _is_incoming(records: Records, position: int) -> np.ndarray:
    codes, text = records.text(position)
    words = text.str.casefold()
    if (unknown := ~words.isin(_IS_INCOMING)).any():
        raise InputError(
            f"{records.where(int(unknown[codes].argmax()))} has the direction "
            f"{examples(text[unknown][:1])}; write Outgoing, Incoming or Missed."
        )
    return words.map(_IS_INCOMING).to_numpy(bool)[codes]


def _counts(records: Records, position: int) -> np.ndarray:
    codes, text = records.text(position)
    return as_counts(
        parse_numbers(text)[codes], lambda k: f"{records.where(k)} has the count {text[codes[k]]!r}"
    )
