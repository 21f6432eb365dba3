"""A network from a call log or any other list of edges."""

from collections.abc import Iterable
from datetime import date
from typing import Any

from torchlsm.data.labels import as_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.readers.axes import check_axes
from torchlsm.data.readers.building import network_of
from torchlsm.data.readers.files import Source
from torchlsm.data.readers.logs import joined, read_logs
from torchlsm.data.readers.options import Column, Reading
from torchlsm.data.readers.spellings import Speller
from torchlsm.data.readers.timeline import in_window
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
    incoming: Iterable[Any] = (),
    outgoing: Iterable[Any] = (),
    ego_column: Column | None = None,
    ego_from_file_name: bool = False,
    two_mode: bool | None = None,
    list_separator: str | None = None,
    time: Column | list[Column] | None = None,
    since: str | date | int | None = None,
    until: str | date | int | None = None,
    day_first: bool | None = None,
    time_format: str | None = None,
    time_zone: str | None = None,
    period: Column | None = None,
    period_from_file_name: bool = False,
    period_order: Iterable[Any] = (),
    layer: Column | None = None,
    layer_from_file_name: bool = False,
    undirected: Iterable[Any] = (),
    header: bool | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> EgoNetwork:
    """Read one call per row. The network's ``notes`` account for every row.

    Args:
        data: A DataFrame, or a text, xlsx, Parquet, GraphML, GEXF, GML, Pajek or Matrix Market
            file; text may be gzipped. A list of them, such as one for each line, is one log.
        egos: Labels, or a file of labels. Unless something names the egos, every node is one.
        source, target: The columns of the two ends, by name or by number from 0. By default
            those with usual names, else the first two if the table leaves no doubt.
        count: The column, or edge attribute, with the number of calls. By default 1 per row.
        directed: Whether A→B and B→A are different ties.
        exclude: Labels to leave out, with all their calls.
        phone_region: A country such as ``"IT"``, to merge the spellings of each phone number.
        direction: A column of such words as Outgoing and Incoming, or ``"none"``. An incoming
            row is reversed. By default it is found by its name or its values.
        incoming, outgoing: Further words or codes for each direction.
        ego_column: A column whose labels are the egos.
        ego_from_file_name: Whether each file is the log of the line that it is named after.
        two_mode: Whether the sources are egos and the targets another kind of node.
        list_separator: The mark between several people in a cell, or ``"none"``. Lists of
            e-mail addresses and phone numbers need none.
        time: The column with each call's time, or a list of a date and a clock column.
        since, until: Keep the calls at or after ``since``, and before ``until``.
        day_first: Whether 01/02/2024 is in February, where the dates do not show it.
        time_format: A ``strptime`` format, for times that are not recognised.
        time_zone: The zone, such as ``"Europe/Rome"``, to which times with a zone are converted.
        period, layer: The column with each call's period, or its kind.
        period_from_file_name, layer_from_file_name: Whether each file is one, and named after it.
        period_order: The periods, earliest first, where their names do not show the order.
        undirected: The layers that have no direction, in a ``directed`` network.
        header: Whether the first row names the columns. By default, unless it looks like data.
        encoding: The encoding of the text files.
        separator: What is between cells, if it is not a comma, semicolon, tab, pipe or space.
    """
    naming = {
        "egos": egos is not None,
        "ego_column": ego_column is not None,
        "ego_from_file_name": ego_from_file_name,
    }
    if len(given := [name for name in naming if naming[name]]) > 1 and "ego_column" in given:
        raise InputError(f"Give either the {given[0]} option or the {given[1]} option, not both.")
    if ego_from_file_name and source is not None:
        raise InputError("The file's name gives one end of each call; leave out the source option.")
    if time is None and (since is not None or until is not None):
        raise InputError("The since and until options need times; add the time option.")
    reading = Reading(
        source=source,
        target=target,
        count=count,
        directed=directed,
        direction=direction,
        incoming=tuple(as_labels(incoming)),
        outgoing=tuple(as_labels(outgoing)),
        ego_column=ego_column,
        ego_from_file_name=ego_from_file_name,
        two_mode=two_mode,
        list_separator=list_separator,
        time=() if time is None else time if isinstance(time, list | tuple) else [time],
        day_first=day_first,
        time_format=time_format,
        time_zone=time_zone,
        period=period,
        period_from_file_name=period_from_file_name,
        period_order=tuple(as_labels(period_order)),
        layer=layer,
        layer_from_file_name=layer_from_file_name,
        undirected=tuple(as_labels(undirected)),
        header=header,
        encoding=encoding,
        separator=separator,
    )
    check_axes(reading)
    speller, logs = Speller(phone_region), read_logs(data, reading)
    calls, omitted = in_window(joined(logs), since, until, reading)
    return network_of(calls, logs, omitted, reading, egos, exclude, speller)
