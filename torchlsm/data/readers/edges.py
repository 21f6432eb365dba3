"""A network from a call log or any other list of edges."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from torchlsm.data.assembly import assemble
from torchlsm.data.labels import as_labels, numbered
from torchlsm.data.network import EgoNetwork
from torchlsm.data.readers.calls import UNKNOWN, Columns
from torchlsm.data.readers.ego_list import read_ego_list
from torchlsm.data.readers.logs import joined, logged_twice, overlap_notes, read_logs
from torchlsm.data.readers.records import Column, Source
from torchlsm.data.readers.spellings import (
    check_intact,
    check_one_spelling,
    lookalike_notes,
    respell,
)
from torchlsm.data.services import service_notes
from torchlsm.data.ties import Events
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError


def read_edges(
    data: Source | Iterable[Source],
    egos: Source | Iterable[Any] | None = None,
    source: Column | None = None,
    target: Column | None = None,
    count: Column | None = None,
    directed: bool = False,
    exclude: Iterable[Any] = (),
    phone_region: str | None = None,
    *,
    direction: Column | None = None,
    ego_column: Column | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> EgoNetwork:
    """Read one call per row. The network's ``notes`` account for every row.

    Args:
        data: A DataFrame, or a CSV, TSV, xlsx, Parquet, GraphML or GEXF file; text may be
            gzipped. A list of them, such as one for each tapped line, is read as one log.
        egos: Labels, or a file of labels. Without this or ``ego_column``, every node is an ego.
        source, target: The columns of the two ends, by name or by number from 0. By default
            those with usual names, such as caller and callee, else the first two.
        count: The column, or edge attribute, with the number of calls. By default 1 per row.
        directed: Whether A→B and B→A are different ties.
        exclude: Labels to leave out, with all their calls.
        phone_region: A country such as ``"IT"``, to merge the spellings of each phone number.
        direction: A column of Outgoing, Incoming and Missed; the last two reverse their row.
        ego_column: A column whose labels are the egos.
        header: Whether the first row names the columns. By default, unless it looks like data.
        encoding: The encoding of the text files.
        separator: The character between cells, if it is not a comma, semicolon, tab or pipe.
    """
    if egos is not None and ego_column is not None:
        raise InputError("Give either the egos option or the ego_column option, not both.")
    columns = Columns(source, target, count, direction, ego_column)
    logs = read_logs(data, columns, directed, header, encoding, separator)
    calls = joined(logs)
    if ego_column is not None:
        egos = respell(calls.owners, phone_region).sort_values()

    node_of, nodes = numbered(respell(calls.labels, phone_region), sort=calls.unit == "row")
    ends = node_of[calls.ends]
    notes = [*dict.fromkeys(calls.notes), *overlap_notes(logs, ends, calls.logged_by)]
    if phone_region and (n_merged := calls.labels.nunique() - len(nodes)):
        notes.append(f"Merged {counted(n_merged, 'extra spelling')} of phone numbers.")

    ego_labels = None
    if egos is not None:
        listed, list_notes = read_ego_list(
            egos, encoding, lambda labels: respell(labels, phone_region).isin(nodes)
        )
        ego_labels = respell(listed, phone_region).unique()
        notes += list_notes
    everyone = nodes if ego_labels is None else _with(nodes, ego_labels)
    excluded = respell(as_labels(exclude), phone_region)
    check_intact(
        everyone,
        lambda label: next((log.origin for log in logs if label in log.labels), "the egos"),
    )
    if phone_region is None:
        check_one_spelling(_with(everyone, excluded))

    twice = logged_twice(ends, calls.counts, calls.logged_by)
    parts = assemble(
        nodes,
        Events(ends, calls.counts),
        ego_labels,
        directed,
        excluded=excluded,
        omitted={
            "that the other line logged too": logged_twice(ends, calls.counts, calls.logged_by)
        },
        unit=calls.unit,
    )
    network = EgoNetwork(*parts)
    notes += network.notes
    if egos is None and (calls.logged_by != UNKNOWN).any():
        notes.append(
            "Every node was taken as an ego; name the column of tapped lines with the ego_column "
            "option."
        )
    if len(absent := excluded.difference(everyone[everyone.isin(excluded)])):
        notes.append(f"The data has no {examples(absent, 10)} to exclude.")
    return replace(network, notes=(*notes, *lookalike_notes(everyone), *service_notes(network)))


def _with(many: pd.Index, few: pd.Index) -> pd.Index:
    """``many``, then the rest of ``few``, without the cost of hashing ``many`` into a table."""
    rest = few.difference(many[many.isin(few)], sort=False)
    return pd.Index([*many.tolist(), *rest], dtype=object) if len(rest) else many
