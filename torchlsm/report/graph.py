"""The network as GraphML, laid out and grouped, for Gephi."""

from pathlib import Path

import networkx as nx
import pandas as pd
from scipy import sparse

from torchlsm.data.network import EGO_BLOCK
from torchlsm.report.contents import Contents
from torchlsm.report.spreadsheets import xml_text

MOST_NODES_AND_TIES = 200_000
_GEPHI_SCALE = 300  # Gephi's nodes are about 10 units wide


def write_graphml(contents: Contents, path: Path) -> None:
    """An alter's cluster is 0. Ties are weighted by their counts."""
    fit, network = contents.fit, contents.fit.network
    nodes = pd.concat([fit.positions(), fit.alter_positions()]).astype(float)
    nodes = nodes.assign(
        x=_GEPHI_SCALE * nodes["z1"],
        y=_GEPHI_SCALE * nodes.get("z2", 0.0),
        label=nodes.index.map(xml_text),
        role=["ego"] * len(network.egos) + ["alter"] * len(network.alters),
        cluster=contents.clusters["cluster"].reindex(nodes.index, fill_value=0),
    )
    labels, graph = nodes["label"].to_numpy(), nx.DiGraph() if network.directed else nx.Graph()
    graph.add_nodes_from(zip(labels, nodes.to_dict("records"), strict=True))
    for name, ties in network.blocks.items():
        counts = sparse.coo_array(ties.counts)
        ends = labels[counts.row], labels[counts.col + len(network.egos) * (name != EGO_BLOCK)]
        ends = ends[::-1] if name == "incoming" else ends
        graph.add_weighted_edges_from(zip(*ends, counts.data.astype(float).tolist(), strict=True))
    nx.write_graphml(graph, path)
