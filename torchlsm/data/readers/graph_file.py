"""The calls in a graph file, read through networkx or SciPy."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.counts import as_counts
from torchlsm.data.graphs import edges_of
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.readers.calls import Calls, apart_from, undirected_error, with_times_and_kinds
from torchlsm.data.readers.column_names import plain_name
from torchlsm.data.readers.directions import UNKNOWN
from torchlsm.data.readers.files import count_lines, format_of, opened, read_text
from torchlsm.data.readers.limits import check_size
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.records import Records
from torchlsm.data.ties import Events
from torchlsm.data.wording import counted
from torchlsm.errors import InputError

_GEXF = "http://www.gexf.net/1.2draft"  # networkx knows only some spellings of each version


def calls_in_graph_file(path: Path, origin: str, reading: Reading) -> Calls:
    """One call for each edge. The count, time and layer options name edge attributes."""
    import networkx as nx

    kind = format_of(path, reading.encoding)
    named = (reading.source, reading.target, reading.direction, reading.ego_column)
    if reading.ego_from_file_name or named != (None,) * 4 or (reading.two_mode and kind != ".mtx"):
        raise InputError(
            f"{origin} is a graph and has no columns; name none, and give any egos as a list."
        )
    try:
        if kind == ".mtx":
            return calls_in_matrix_market(path, origin, reading)
        graph = _read_graph(path, origin, kind, reading)
    except InputError:
        raise
    except (ElementTree.ParseError, nx.NetworkXError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{origin} is not a valid graph file ({error}).") from error

    # The formats that only list edges do not say whether they are directed.
    has_directions = graph.graph.get("has_directions")
    if reading.directed and has_directions is False:
        raise undirected_error(origin)
    notes = [f"Read {counted(graph.number_of_edges(), 'edge')} from {origin}."]
    if has_directions and not reading.directed:
        notes.append("The edges have directions, which were ignored; directed=True keeps them.")
    attributes = [data for *_, data in graph.edges(data=True)]
    defaults = graph.graph.setdefault("edge_default", {})
    names = dict.fromkeys(name for data in attributes for name in data)
    for name in (name for name in names if str(name).lower() in ("weight", "value")):
        defaults.setdefault(name, 1)  # Gephi leaves out a weight of 1
        if reading.count is None:
            notes.append(f"Each edge counts once; to use its weight, pass count={name!r}.")
    if kind in (".gexf", ".net", ".paj"):
        defaults.setdefault("weight", 1)
    count = None if reading.count is None else str(reading.count)
    if count is not None and count not in names:  # then in any letter case, as with columns
        count = next(
            (one for one in [*names, *defaults] if plain_name(one) == plain_name(count)), count
        )
    events = edges_of(graph, count, origin)
    labels = _labels(graph, origin, notes)
    calls = Calls(labels, events, np.full(len(attributes), UNKNOWN), origin, notes, "edge")
    if n_first := graph.graph.get("n_first_mode"):
        ends = np.sort(events.ends, axis=0)
        if ((ends[0] >= n_first) | (ends[1] < n_first)).any():
            raise InputError(f"{origin} is two-mode, but has an edge within one mode; delete it.")
        calls = replace(
            calls, events=events._replace(ends=ends), owners=labels[:n_first], two_mode=True
        )
    if not reading.dates_or_kinds:
        return calls
    table = pd.DataFrame([defaults | data for data in attributes], range(1, len(attributes) + 1))
    return with_times_and_kinds(
        calls, replace(Records.of_frame(table, origin), unit="Edge"), reading
    )


def read_matrix_market(path: Path, origin: str, encoding: str) -> tuple[sparse.coo_array, bool]:
    """The entries, and whether the file says that they are symmetric."""
    from scipy.io import mminfo, mmread

    content = read_text(path, origin, encoding)[0].encode()
    try:
        n_rows, n_columns, n_entries, _, field, symmetry = mminfo(io.BytesIO(content))
        check_size(origin, max(n_rows, n_columns, n_entries), "rows")
        if field == "complex":
            raise ValueError("its values are complex")
        return sparse.coo_array(mmread(io.BytesIO(content))), symmetry != "general"
    except InputError:
        raise
    except (ValueError, OverflowError) as error:
        raise InputError(f"{origin} is not a valid Matrix Market file ({error}).") from error


def calls_in_matrix_market(path: Path, origin: str, reading: Reading) -> Calls:
    """Nodes are numbered from 1, as in the file. An entry's value is its ``weight``."""
    entries, is_symmetric = read_matrix_market(path, origin, reading.encoding)
    if reading.dates_or_kinds or reading.count not in (None, "weight"):
        raise InputError(f"The entries of {origin} have only a weight; pass count='weight'.")
    if is_symmetric and reading.directed:
        raise undirected_error(origin)
    rows, columns = (as_labels(range(1, size + 1)) for size in entries.shape)
    two_mode = bool(reading.two_mode) or len(rows) != len(columns)
    if not (two_mode or reading.directed or (entries != entries.T).nnz):
        entries = sparse.tril(entries)  # each tie is written twice
    entries.eliminate_zeros()
    ends = np.stack([entries.row, entries.col + two_mode * len(rows)]).astype(np.int64)
    values = np.ones(entries.nnz) if reading.count is None else entries.data.astype(float)
    counts = as_counts(
        values,
        lambda k: f"In {origin}, {rows[entries.row[k]], columns[entries.col[k]]} is {values[k]}",
    )
    notes = [f"Read {counted(entries.nnz, 'edge')} from {origin}."]
    if reading.count is None and (entries.data != 1).any():
        notes.append("Each edge counts once; to use its value, pass count='weight'.")
    labels = rows.append(apart_from(rows, columns)) if two_mode else rows
    unknown, owners = np.full(entries.nnz, UNKNOWN), rows if two_mode else None
    return Calls(labels, Events(ends, counts), unknown, origin, notes, "edge", owners, two_mode)


def _labels(graph: Any, origin: str, notes: list[str]) -> pd.Index:
    """The nodes' names where they tell them apart, else their ids. Adds to ``notes`` which."""
    ids = distinct_labels(graph, origin)
    nodes = [{str(k).lower(): v for k, v in data.items()} for _, data in graph.nodes(data=True)]
    flawed = []
    for attribute in ("label", "name"):
        names = as_labels(["" if one.get(attribute) is None else one[attribute] for one in nodes])
        if names.is_unique and "" not in names and not names.equals(ids):
            notes.append(f"Labelled the nodes of {origin} by their {attribute}.")
            return names
        if (names != "").any() and not names.equals(ids):
            flawed.append(attribute)
    if flawed:
        why = f"a {flawed[0]} is missing or repeated"
        notes.append(f"Labelled the nodes of {origin} by their ids, since {why}.")
    return ids


def _read_graph(path: Path, origin: str, kind: str, reading: Reading) -> Any:
    import networkx as nx

    if kind in (".graphml", ".gexf"):
        return _read_xml(path, origin, kind == ".gexf", reading.directed)
    text = read_text(path, origin, reading.encoding)[0]
    if kind in (".net", ".paj"):
        return _read_pajek(text, origin, reading.directed)
    if kind == ".gml":
        if not re.search(r"\bmultigraph\s+1", text):  # else a repeated edge is refused
            text = re.sub(r"(?m)^(\s*graph\s*\[)", r"\1 multigraph 1 ", text, count=1)
        graph = nx.parse_gml(text, label=None)
        graph.graph["has_directions"] = graph.is_directed()
        return graph
    parse = nx.parse_adjlist if kind == ".adjlist" else nx.parse_edgelist
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    if kind != ".adjlist" and (short := [line for line in lines if len(line.split()) < 2]):
        raise ValueError(f"the line {short[0]!r} has one end")
    return parse(lines, comments="\0", create_using=nx.MultiDiGraph)  # a label may hold a #


def _read_xml(path: Path, origin: str, is_gexf: bool, directed: bool) -> Any:
    """networkx refuses a mix of directed and undirected edges, so all are made directed."""
    import networkx as nx

    with opened(path) as file:
        count_lines(file, origin, "bytes of XML")
        root = ElementTree.parse(file).getroot()
    space = _GEXF if is_gexf else "http://graphml.graphdrawing.org/xmlns"
    own_space = root.tag[: root.tag.find("}") + 1]
    for element in root.iter():
        if element.tag[: element.tag.find("}") + 1] == own_space:
            element.tag = f"{{{space}}}{element.tag.removeprefix(own_space)}"
    default, mark = ("defaultedgetype", "type") if is_gexf else ("edgedefault", "directed")
    usual = next((graph.get(default) for graph in root.iter(f"{{{space}}}graph")), None)
    edges, has_directions = [], usual == "directed" and root.find(f".//{{{space}}}edge") is None
    for parent in list(root.iter()):
        for edge in parent.findall(f"{{{space}}}edge"):
            way = edge.attrib.pop(mark, usual)
            has_directions |= way in ("directed", "true", "mutual")
            edges.append(edge)
            if directed and way not in ("directed", "true"):
                ends = {"source": edge.attrib["target"], "target": edge.attrib["source"]}
                edges.append(back := ElementTree.SubElement(parent, edge.tag, edge.attrib | ends))
                back.extend(edge)
    for number, edge in enumerate(edges):
        edge.set("id", str(number))  # edges with one id would be merged
    for element in root.iter(f"{{{space}}}graph"):
        element.set(default, "directed")
    graph = (nx.read_gexf if is_gexf else nx.read_graphml)(io.BytesIO(ElementTree.tostring(root)))
    if graph.number_of_edges() != len(edges):
        raise InputError(f"{origin} holds several graphs, or one within another; export one.")
    graph.graph["has_directions"] = has_directions
    return graph


def _read_pajek(text: str, origin: str, directed: bool) -> Any:
    """networkx takes all that follows a heading for its edges, so it gets one section at a time."""
    import networkx as nx

    graph = nx.MultiDiGraph(has_directions=False)
    numbered: list[str] = []
    for section in re.split(r"(?m)^\s*\*", re.sub(r"(?m)^\s*%.*", "", text))[1:]:
        heading, *lines = filter(str.strip, section.split("\n"))
        word, *sizes = heading.lower().split()
        if word == "vertices" and not numbered:
            check_size(origin, int(sizes[0]), "rows")
            graph.add_nodes_from(map(str, range(1, int(sizes[0]) + 1)))
            graph.graph["n_first_mode"] = int(sizes[1]) if sizes[1:] else 0
            numbered = [f"*vertices {len(graph)}", *(f"{node} {node}" for node in graph)]
            for number, quoted, bare in re.findall(
                r'(?m)^\s*(\d+)[ \t]+(?:"(.*?)"(?!\S)|(\S+))', "\n".join(lines)
            ):
                graph.nodes[number]["label"] = quoted or bare
        elif numbered and (
            word in ("arcs", "edges") or (word == "matrix" and not graph.graph["n_first_mode"])
        ):
            part = nx.parse_pajek([*numbered, f"*{word}", *lines])
            if len(part) > len(graph) or (word != "matrix" and part.size() != len(lines)):
                raise ValueError(f"a line under *{word} does not join two of its vertices")
            graph.add_edges_from((part.to_directed() if directed else part).edges(data=True))
            graph.graph["has_directions"] |= word != "edges" and bool(lines)
        elif word in ("partition", "vector"):
            break  # attributes of the nodes, after the network
        elif word != "network" and lines:
            raise InputError(
                f"{origin} has a Pajek section *{heading.split()[0]}, which is not read; save one "
                "network with *Arcs or *Edges, or export GraphML."
            )
    if not numbered:
        raise ValueError("it has no *Vertices, as a Pajek file must")
    return graph
