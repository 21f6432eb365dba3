"""Any small network, saved in any supported way and in any order, reads back the same."""

from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from tests.test_read_edges import ties
from torchlsm import read_edges, read_matrix

LABELS = [
    *["+393331234567", "0612345678", "1651997092", "007", "7", "NA", "null", "<b>x</b>", "$a_b$"],
    *["محمد", "Иван", "Zoë B", "O'Neil", 'the "Boss"', "Rossi, M", "a;b", "x|y", "#7", "1e5"],
]
TABLES = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False, sep=";", quoting=1),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", lineterminator="\r\n"),
    "txt": lambda frame, path: frame.to_csv(path, index=False, sep="|", encoding="utf-8-sig"),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=1),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
GRAPHS = {"graphml": nx.write_graphml, "gexf": nx.write_gexf, "graphml.gz": nx.write_graphml}


class Case:
    """Random calls among awkward labels, each with an ego at one end or both."""

    def __init__(self, seed, folder):
        self.rng, self.folder, self.directed = np.random.default_rng(seed), folder, bool(seed % 2)
        nodes = self.shuffled(LABELS)[: self.rng.integers(2, 10)]
        self.egos = nodes[: self.rng.integers(1, len(nodes) + 1)]
        pairs = [(a, b) for a in nodes for b in nodes if a != b and {a, b} & set(self.egos)]
        self.calls = [
            pairs[k] for k in self.rng.integers(len(pairs), size=self.rng.integers(1, 25))
        ]
        self.nodes = sorted({node for call in self.calls for node in call})
        self.alters = tuple(node for node in self.nodes if node not in self.egos)
        self.ties = Counter(call if self.directed else tuple(sorted(call)) for call in self.calls)

    def shuffled(self, items):
        return [items[k] for k in self.rng.permutation(len(items))]

    def save(self, rows, columns, kind, name="calls"):
        frame = pd.DataFrame(self.shuffled(rows), columns=columns)[self.shuffled(columns)]
        TABLES[kind](frame, path := self.folder / f"{name}.{kind}")
        return path

    def check(self, data, **options):
        net = read_edges(data, self.egos, directed=self.directed, **options)
        assert (net.egos, net.alters, ties(net)) == (tuple(self.egos), self.alters, self.ties)


@pytest.fixture(params=range(16))
def case(request, tmp_path):
    return Case(request.param, tmp_path)


@pytest.mark.parametrize("kind", TABLES)
def test_an_edge_list(case, kind):
    case.check(path := case.save(case.calls, ["from", "to"], kind))
    assert read_edges(path).egos == tuple(case.nodes)
    summed = [(*pair, count) for pair, count in case.ties.items()]
    case.check(case.save(summed, ["Caller", "Callee", "n"], kind), count="n")


def test_a_log_for_each_tapped_line(case):
    paths = []
    for k, ego in enumerate(case.egos):
        rows = [(ego, b, "Outgoing") for a, b in case.calls if a == ego]
        rows += [(ego, a, "Incoming") for a, b in case.calls if b == ego]
        kind = case.rng.choice(list(TABLES))
        paths.append(case.save(rows, ["Target", "Other party", "Direction"], kind, f"line{k}"))
    case.check(case.shuffled(paths))


@pytest.mark.parametrize("kind", GRAPHS)
def test_a_graph_file(case, kind):
    graph = nx.DiGraph() if case.directed else nx.Graph()
    graph.add_nodes_from(case.shuffled(case.nodes))
    graph.add_weighted_edges_from(case.shuffled([(*pair, n) for pair, n in case.ties.items()]))
    GRAPHS[kind](graph, path := case.folder / f"graph.{kind}")
    net = read_edges(path, count="weight", directed=case.directed)
    assert (net.egos, ties(net)) == (tuple(graph), case.ties)


@pytest.mark.parametrize("kind", TABLES)
def test_a_matrix(case, kind):
    rows = case.shuffled(case.nodes)
    matrix = pd.DataFrame(0, pd.Index(rows, name="node"), case.shuffled(case.nodes))
    for (a, b), count in case.ties.items():
        matrix.loc[a, b] = count
    matrix = matrix if case.directed else (matrix + matrix.T).loc[rows, matrix.columns]
    TABLES[kind](matrix.reset_index(names="node"), path := case.folder / f"ties.{kind}")
    net = read_matrix(path, case.directed)
    assert (net.egos, ties(net)) == (tuple(rows), case.ties)


@pytest.mark.parametrize("kind", ["gml", "net"])
def test_a_graph_file_with_numbered_nodes(case, kind):
    graph = nx.MultiDiGraph() if case.directed else nx.MultiGraph()
    graph.add_edges_from(case.shuffled(case.calls))
    (nx.write_gml if kind == "gml" else nx.write_pajek)(graph, path := case.folder / f"g.{kind}")
    net = read_edges(path, case.egos, directed=case.directed)
    assert (net.egos, ties(net)) == (tuple(case.egos), case.ties)


@pytest.mark.parametrize("layout", ["snap", "konect", "networkx", "market"])
def test_a_list_of_numbers(case, layout):
    number = {node: k for k, node in enumerate(case.shuffled(case.nodes), 1)}
    rows = [(number[a], number[b], count) for (a, b), count in case.ties.items()]
    n, way = len(number), "general" if case.directed else "symmetric"
    top, row = {
        "snap": ("# Calls, by week\n# FromNodeId\tToNodeId\tweight\n", "{}\t{}\t{}\n"),
        "konect": (f"% {'a' * case.directed}sym positive\n% {len(rows)} {n} {n}\n", "{} {} {} \n"),
        "networkx": ("", "{} {} {{'weight': {}}}\n"),
        "market": (
            f"%%MatrixMarket matrix coordinate integer {way}\n{n} {n} {len(rows)}\n",
            "{} {} {}\n",
        ),
    }[layout]
    (path := case.folder / "ties.txt").write_text(top + "".join(row.format(*one) for one in rows))
    net = read_edges(path, count=2 if layout == "konect" else "weight", directed=case.directed)
    order = tuple if case.directed else sorted
    assert ties(net) == {tuple(order((str(a), str(b)))): count for a, b, count in rows}


@pytest.mark.parametrize("kind", TABLES)
def test_a_two_mode_table(case, kind):
    labels, (n, m) = case.shuffled(LABELS), case.rng.integers(2, 8, size=2)
    counts = case.rng.poisson(0.8, (n, m))
    table = pd.DataFrame(counts, pd.Index(labels[:n], name="node"), labels[-m:])
    TABLES[kind](table.reset_index(), path := case.folder / f"ties.{kind}")
    net = read_matrix(path, two_mode=True)
    assert (net.egos, net.alters) == (tuple(labels[:n]), tuple(labels[-m:]))
    assert (net.two_mode, net.X.toarray().tolist()) == (True, counts.tolist())
