"""From calls to a network: who is one person, who is an ego, and who is left out."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.assembly import assemble
from torchlsm.data.labels import as_labels
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.data.readers.arrow_labels import numbered
from torchlsm.data.readers.axes import in_slices, with_distinct_names
from torchlsm.data.readers.calls import WITHHELD, Calls, two_mode_error
from torchlsm.data.readers.directions import UNKNOWN
from torchlsm.data.readers.ego_list import read_ego_list
from torchlsm.data.readers.files import Source
from torchlsm.data.readers.logs import logged_twice, overlap_notes
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.spellings import (
    Speller,
    check_intact,
    check_one_spelling,
    lookalike_notes,
)
from torchlsm.data.readers.timeline import time_notes
from torchlsm.data.services import service_notes
from torchlsm.data.ties import Events
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

_LOGGED_TWICE = (
    "that the other line logged too: where two lines both log the calls from one to the other, "
    "the log with more of them counts"
)


def network_of(
    calls: Calls,
    logs: list[Calls],
    omitted: Mapping[str, np.ndarray],
    reading: Reading,
    egos: Source | Iterable[Any] | None,
    exclude: Iterable[Any],
    speller: Speller,
) -> EgoNetwork:
    """``calls`` are those of the ``logs``, of which some are ``omitted`` for the reason given."""
    notes = [*dict.fromkeys(calls.notes)]
    keys, listed = speller.keys(calls.labels), calls.owners
    list_notes: list[str] = []
    if egos is not None:
        listed, list_notes = read_ego_list(
            egos, reading.encoding, lambda labels: _among(speller.keys(labels), keys)
        )
    listed = None if listed is None else speller.keys(listed)
    excluded = speller.labels(speller.keys(as_labels(exclude)))
    ego_labels = None if listed is None else speller.labels(listed).unique()
    if ego_labels is not None and egos is None and calls.unit == "row":
        ego_labels = ego_labels.sort_values()

    node_of, nodes = numbered(speller.labels(keys), sort=calls.unit == "row")
    events = with_distinct_names(calls.events._replace(ends=node_of[calls.events.ends]))
    if speller.region and (n_merged := calls.labels.nunique() - len(nodes)):
        notes.append(f"Merged {counted(n_merged, 'extra spelling')} of phone numbers.")
    notes += overlap_notes([len(log.logged_by) for log in logs], events.ends, calls.logged_by)
    if nodes[0] == WITHHELD and calls.unit == "row":  # it sorts first
        omitted = {
            "with a blank other party (number withheld)": (events.ends == 0).any(0),
            **omitted,
        }
        events, nodes = events._replace(ends=np.maximum(events.ends - 1, 0)), nodes[1:]

    everyone = nodes if ego_labels is None else _with(nodes, ego_labels)
    check_intact(
        everyone[~everyone.isin(excluded)],
        lambda label: next((log.origin for log in logs if label in log.labels), "the egos"),
    )
    if speller.region is None:
        check_one_spelling(_with(everyone, excluded))
    if calls.two_mode:
        _check_two_mode(calls, nodes, events, ego_labels, reading)

    is_counted = ~np.any([np.zeros(len(events.counts), bool), *omitted.values()], axis=0)
    omitted = {**omitted, _LOGGED_TWICE: logged_twice(events, calls.logged_by, is_counted)}
    parts = assemble(
        nodes,
        events,
        ego_labels,
        reading.directed,
        excluded=excluded,
        omitted=omitted,
        unit=calls.unit,
    )
    if calls.two_mode:
        del parts.blocks[EGO_BLOCK]
    network = in_slices(EgoNetwork(*parts), reading)
    notes += [*list_notes, *network.notes]
    if ego_labels is None and (calls.logged_by != UNKNOWN).any():
        notes.append(
            "Every node was taken as an ego; name the column of tapped lines with the ego_column "
            "option."
        )
    if len(absent := excluded[~_among(excluded, everyone)]):
        notes.append(f"The data has no {examples(absent, 10)} to exclude.")
    notes += [*time_notes(network.events), *lookalike_notes(everyone)]
    return replace(network, notes=(*notes, *([] if calls.two_mode else service_notes(network))))


def _check_two_mode(
    calls: Calls, nodes: pd.Index, events: Events, egos: pd.Index | None, reading: Reading
) -> None:
    if reading.directed:
        raise two_mode_error(calls.origin)
    second = nodes[np.unique(events.ends[1])]
    if egos is not None and len(strays := second[second.isin(egos)]):
        raise InputError(
            f"The egos of two-mode data are of its first kind of node, but {examples(strays)} in "
            f"{calls.origin} is of the second; leave it off the list."
        )


def _among(few: pd.Index, many: pd.Index) -> np.ndarray:
    """Without the cost of hashing ``many`` into a table."""
    return few.isin(many[many.isin(few)])


def _with(many: pd.Index, few: pd.Index) -> pd.Index:
    """``many``, then the rest of ``few``."""
    rest = few[~_among(few, many)].unique()
    return pd.Index([*many.tolist(), *rest], dtype=object) if len(rest) else many
