"""A network from a networkx graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.assembly import assemble
from torchlsm.data.counts import as_counts
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.ties import Events, Parts
from torchlsm.errors import InputError


def graph_parts(graph: Any, egos: Iterable[Any] | None, weight: str | None) -> Parts:
    """See :meth:`EgoNetwork.from_networkx`."""
    nodes = distinct_labels(graph, "the graph, once its nodes are text")
    ego_labels = None if egos is None else as_labels(egos).unique()
    return assemble(nodes, edges_of(graph, weight), ego_labels, graph.is_directed(), unit="edge")


def edges_of(graph: Any, weight: str | None, origin: str = "the graph") -> Events:
    """Each edge with its count; the ends are positions among the graph's nodes."""
    position = {node: k for k, node in enumerate(graph)}
    edges = list(graph.edges(data=True))
    ends = np.array([[position[edge[end]] for edge in edges] for end in (0, 1)], np.int64)
    if weight is None:
        return Events(ends, np.ones(len(edges), np.int64))
    default = graph.graph.get("edge_default", {}).get(weight)
    weights = [attributes.get(weight, default) for *_, attributes in edges]
    if None in weights:
        raise InputError(
            f"In {origin}, the edge {edges[weights.index(None)][:2]} has no attribute {weight!r}; "
            "name one that every edge has, or none to count each edge once."
        )
    values = pd.to_numeric(pd.Series(weights), errors="coerce").to_numpy(float)
    counts = as_counts(
        values, lambda k: f"In {origin}, the edge {edges[k][:2]} has {weight} {weights[k]}"
    )
    return Events(ends, counts)
