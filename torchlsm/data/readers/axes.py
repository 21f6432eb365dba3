"""The periods and layers that a log names, in a column or by its files."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.data.periods import in_order
from torchlsm.data.readers.calls import Calls
from torchlsm.data.readers.files import stem_of
from torchlsm.data.readers.options import Reading
from torchlsm.data.slices import Slice, check_slices
from torchlsm.data.ties import Events
from torchlsm.data.wording import examples
from torchlsm.errors import InputError


def check_axes(reading: Reading) -> None:
    for axis, dependent in (("period", "period_order"), ("layer", "undirected")):
        by_column, by_file = getattr(reading, axis) is not None, f"{axis}_from_file_name"
        if by_column and getattr(reading, by_file):
            raise InputError(f"Give either the {axis} option or the {by_file} option, not both.")
        if getattr(reading, dependent) and not (by_column or getattr(reading, by_file)):
            raise InputError(f"With the {dependent} option, add the {axis} option.")


def named_after(calls: Calls, source: pd.DataFrame | Path, reading: Reading) -> Calls:
    """In the period or layer of their file, if it gives one."""
    if not (reading.period_from_file_name or reading.layer_from_file_name):
        return calls
    if not isinstance(source, Path):
        raise InputError("A DataFrame has no file name; add a column for its period or layer.")
    events, name = calls.events, tuple(as_labels(stem_of(source)))
    codes = np.zeros(len(events.counts), np.intp)
    if reading.period_from_file_name:
        events = events._replace(phases=codes, periods=name)
    if reading.layer_from_file_name:
        events = events._replace(kinds=codes, layers=name)
    return replace(calls, events=events)


def with_distinct_names(events: Events) -> Events:
    """Sorted, and with SMS and sms as one."""
    if events.kinds is not None:
        kinds, layers = _distinct(events.kinds, events.layers)
        events = events._replace(kinds=kinds, layers=layers)
    if events.phases is not None:
        phases, periods = _distinct(events.phases, events.periods)
        events = events._replace(phases=phases, periods=periods)
    return events


def in_slices(network: EgoNetwork, reading: Reading) -> EgoNetwork:
    """Cut by the periods and kinds of the calls that were used, if they have any."""
    events = network.events
    if events is None or events.kinds is events.phases is None or not len(events.counts):
        return network
    if events.kinds is not None:
        used, kinds = np.unique(events.kinds, return_inverse=True)
        events = events._replace(kinds=kinds, layers=tuple(events.layers[k] for k in used))
    if events.phases is not None:
        check_slices([events.periods[k] for k in np.unique(events.phases)], events.layers)
        order = in_order(events.periods, events.phases, reading.period_order)
        phases = pd.Index(order).get_indexer(pd.Index(events.periods))[events.phases]
        events = events._replace(phases=phases, periods=tuple(order))
    names, undirected = (
        [one.casefold() for one in own] for own in (events.layers, reading.undirected)
    )
    if strays := [one for one in reading.undirected if one.casefold() not in names]:
        raise InputError(
            f"The undirected option names {examples(strays)}, but the layers are "
            f"{examples(events.layers, 10)}."
        )
    whole = network.every_slice[0]
    mutual = {name: ties for name, ties in whole.blocks.items() if name == EGO_BLOCK}
    mutual["alter"] = network.alter_blocks[0]
    layers = [Slice(0, 0, False, mutual) if name in undirected else whole for name in names]
    return replace(network, layers=events.layers).cut(events, layers or [whole])


def _distinct(codes: np.ndarray, names: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    keys = {name: unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}
    spelling = {keys[name]: name for name in sorted(names, reverse=True)}
    spelled = np.array([spelling[keys[name]] for name in names], object)
    distinct, number = np.unique(spelled, return_inverse=True)
    return number[codes], tuple(distinct)
