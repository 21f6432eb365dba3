"""The calls in a GraphML or GEXF file."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np

from torchlsm.data.graphs import edges_of
from torchlsm.data.labels import distinct_labels
from torchlsm.data.readers.calls import UNKNOWN, Calls, Columns
from torchlsm.data.readers.files import count_lines, format_of, opened
from torchlsm.data.wording import counted
from torchlsm.errors import InputError


def is_graph_file(path: Path) -> bool:
    return format_of(path) in (".graphml", ".gexf")


def calls_in_graph_file(path: Path, origin: str, columns: Columns, directed: bool) -> Calls:
    """One call for each edge; ``columns.count`` names an edge attribute."""
    import networkx as nx

    if replace(columns, count=None) != Columns():
        raise InputError(f"{origin} is a graph and has no columns; name none.")
    read = nx.read_gexf if format_of(path) == ".gexf" else nx.read_graphml
    with opened(path) as file:
        count_lines(file, origin, "bytes of XML")
        try:
            graph = read(file)
        except (ParseError, nx.NetworkXError, KeyError, ValueError) as error:
            raise InputError(f"{origin} is not a valid graph file ({error}).") from error
    if directed and not graph.is_directed():
        raise InputError(f"The graph in {origin} is undirected; read it with directed=False.")
    notes = [f"Read {counted(graph.number_of_edges(), 'edge')} from {origin}."]
    if graph.is_directed() and not directed:
        notes.append("The edges have directions, which were ignored; directed=True keeps them.")
    labels = distinct_labels(graph, origin)
    events = edges_of(graph, None if columns.count is None else str(columns.count), origin)
    ends, counts = events.ends, events.counts
    logged_by = np.full(len(counts), UNKNOWN)
    return Calls(labels, ends, counts, logged_by, labels[:0], origin, notes, "edge")
