"""Who called whom and how often, from the columns of a table or the edges of a graph file."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from torchlsm.data.cells import reading
from torchlsm.data.counts import as_counts, parse_numbers
from torchlsm.data.graphs import edges_of
from torchlsm.data.headers import TOP_ROWS, plain_name
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.records import Column, Records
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
USUAL_ENDS = [*_CALLER_AND_CALLEE, ("user", "other"), ("ego", "alter")]
_USUAL_COUNTS = {"weight", "count", "calls", "n", "frequency"}
_IS_INCOMING = {"outgoing": False, "out": False, "incoming": True, "in": True, "missed": True}
_DATE_OR_TIME = r"\b\d\d?:\d\d\b|^\d{4}-\d\d-\d\d|^\d\d?[/.]\d\d?[/.](?:\d\d|\d{4})$"


@dataclass(frozen=True)
class Calls:
    """``ends`` (2 × calls) are positions in ``labels``, in which a label may recur."""

    labels: pd.Index
    ends: np.ndarray
    counts: np.ndarray
    notes: list[str]


def calls_in_table(
    records: Records,
    source: Column | None,
    target: Column | None,
    count: Column | None,
    direction: Column | None,
    ego_column: Column | None,
    directed: bool,
) -> Calls:
    """One call, or ``count`` calls, for each row."""
    if not len(records.rows):
        raise InputError(f"There are no rows of calls in {records.origin}.")
    records.check_width()
    columns = _end_columns(records, source, target)
    if ego_column is not None and direction is not None and records.position(ego_column) in columns:
        # A direction is relative to the owner of the log, who therefore comes first.
        columns.sort(key=lambda position: position != records.position(ego_column))
    (first, callers), (second, callees) = map(records.text, columns)
    ends = np.stack([first, second + len(callers)])
    notes = [
        f"Read {counted(len(first), 'row')} from {records.origin}, with the ends in "
        f"{' and '.join(map(records.describe, columns))}.",
        *records.notes,
    ]

    names = tuple(plain_name(records.names[k]) for k in columns if records.names)
    is_oriented = names in _CALLER_AND_CALLEE
    if direction is None and not is_oriented and records.find("direction") is not None:
        direction = "direction" if directed else None
    if direction is not None:
        incoming = _is_incoming(records, records.position(direction))
        ends = np.where(incoming, ends[::-1], ends)
        notes.append(
            f"Reversed {counted(incoming.sum(), 'row')} marked incoming or missed. "
            "A call that two egos both logged counts twice."
        )

    if count is not None:
        counts = _counts(records, records.position(count))
    else:
        counts = np.ones(len(first), np.int64)
        notes += [
            f"Each row counts once; to use the column {name!r}, pass count={name!r}."
            for name in records.names
            if plain_name(name) in _USUAL_COUNTS
        ]
    return Calls(callers.append(callees), ends, counts, notes)


def is_graph_file(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".graphml", ".gexf"))


def calls_in_graph_file(path: Path, count: str | None, directed: bool) -> Calls:
    """One call for each edge of a GraphML or GEXF file; ``count`` names an edge attribute."""
    import networkx as nx

    read = nx.read_gexf if ".gexf" in path.name.lower() else nx.read_graphml
    with reading(path):
        try:
            graph = read(path)
        except (ParseError, nx.NetworkXError, KeyError, ValueError) as error:
            raise InputError(f"{path.name} is not a valid graph file ({error}).") from error
    if directed and not graph.is_directed():
        raise InputError(f"The graph in {path.name} is undirected; read it with directed=False.")
    notes = [f"Read {counted(graph.number_of_edges(), 'edge')} from {path.name}."]
    if graph.is_directed() and not directed:
        notes.append("The edges have directions, which were ignored; directed=True keeps them.")
    return Calls(distinct_labels(graph, path.name), *edges_of(graph, count), notes)


def _end_columns(records: Records, source: Column | None, target: Column | None) -> list[int]:
    if records.rows.shape[1] < 2:
        raise InputError(
            f"{records.origin} has one column, but a call has two ends; if they are not divided "
            "by a comma, semicolon, tab or pipe, name the separator with the separator option."
        )
    if source is not None and target is not None:
        columns = [records.position(source), records.position(target)]
        if columns[0] == columns[1]:
            raise InputError("The source and target options name the same column; name two.")
        return columns
    if source is not None or target is not None:
        raise InputError("Give both the source and the target option, or neither.")
    names = set(map(plain_name, records.names))
    for pair in USUAL_ENDS:
        if names.issuperset(pair):
            return [records.position(name) for name in pair]
    return _first_two_columns(records)


def _first_two_columns(records: Records) -> list[int]:
    """The last resort, unless what they hold is plainly not people."""
    rows, names = records.rows, records.names
    across, down = (names, rows) if names else (as_labels(rows.iloc[0]), rows[1:])
    if len(down) == len(across) - 1 > 1 and set(across[1:]) == set(as_labels(down.iloc[:, 0])):
        raise InputError(f"{records.origin} is a matrix, not a list of calls; use read_matrix.")
    first = int(len(names) > 2 and names[0] in ("", "Unnamed: 0"))  # a saved row index
    for position in (first, first + 1):
        cells = as_labels(rows.iloc[:TOP_ROWS, position])
        name = plain_name(names[position]) if names else ""
        is_serial = (
            rows.shape[1] > 2 and len(cells) > 4 and (np.diff(parse_numbers(cells)) == 1).all()
        )
        is_time = name.startswith(("date", "time")) or cells.str.contains(_DATE_OR_TIME).all()
        if is_serial or is_time:
            raise InputError(
                f"In {records.origin}, {records.describe(position)} holds "
                f"{'row numbers' if is_serial else 'times'}, not people; name the two ends of a "
                "call with the source and target options."
            )
    return [first, first + 1]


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
