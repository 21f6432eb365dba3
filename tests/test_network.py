import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from torchlsm import EgoNetwork, InputError, simulate

Y = np.array([[0, 2, 0], [2, 0, 1], [0, 1, 0]], float)
X = np.array([[1, 0], [3, 0], [0, 4]], float)
FORMS = {
    "numpy": np.array,
    "lists": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
    "tensor": lambda m: torch.tensor(m, dtype=torch.float32, requires_grad=True),
    "sparse tensor": lambda m: torch.tensor(m).to_sparse(),
    "csr": sparse.csr_array,
    "coo matrix": sparse.coo_matrix,
    "frame": pd.DataFrame,
    "nullable frame": lambda m: pd.DataFrame(m).astype("Int64"),
    "sparse frame": lambda m: pd.DataFrame(m).astype(pd.SparseDtype(float, 0)),
}


def changed(matrix, *entries):
    matrix = matrix.copy()
    for row, column, value in entries:
        matrix[row, column] = value
    return matrix


def labelled(matrix, rows, columns):
    return pd.DataFrame(matrix, list(rows), list(columns))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_kind_of_matrix_gives_the_same_network(form):
    net = EgoNetwork.from_matrices(
        form(changed(Y, (0, 0, np.nan), (0, 2, np.nan), (2, 0, np.nan))),
        form(changed(X, (1, 1, np.nan))),
    )
    assert (net.egos, net.alters) == (("0", "1", "2"), ("3", "4"))
    assert net.Y.toarray().tolist() == Y.tolist()
    assert net.X.toarray().tolist() == X.tolist()
    assert np.argwhere(net.blocks["ego"].hidden.toarray()).tolist() == [[0, 2], [2, 0]]
    assert np.argwhere(net.blocks["alter"].hidden.toarray()).tolist() == [[1, 1]]
    assert (net.n_ego_ties, net.n_alter_ties, net.notes) == (2, 3, ())


def test_sparse_input_stays_sparse():
    n = 100_000  # 80 GB if dense
    path = sparse.eye_array(n, k=1)
    net = EgoNetwork.from_matrices(path + path.T, sparse.eye_array(n))
    assert (net.n_ego_ties, net.n_alter_ties) == (n - 1, n)


def test_frames_are_matched_by_label():
    net = EgoNetwork.from_matrices(
        labelled(Y, "ABC", "ABC")[list("ACB")], labelled(X, "ABC", "vu").loc[list("CAB")]
    )
    assert (net.egos, net.alters) == (("A", "B", "C"), ("v", "u"))
    assert net.Y.toarray().tolist() == Y.tolist()
    assert net.X.toarray().tolist() == X.tolist()


def test_directed_alter_matrices_are_a_pair():
    pair = labelled(X, "ABC", "uv"), labelled(2 * X, "ABC", "uv")[["v", "u"]]
    net = EgoNetwork.from_matrices(labelled(np.triu(Y), "ABC", "ABC"), pair, directed=True)
    assert net.Y.toarray().tolist() == np.triu(Y).tolist()
    assert [x.toarray().tolist() for x in net.X] == [X.tolist(), (2 * X).tolist()]
    assert [x.shape for x in EgoNetwork.from_matrices(Y, directed=True).X] == [(3, 0), (3, 0)]


def test_the_diagonal_and_one_sided_gaps_are_noted():
    net = EgoNetwork.from_matrices(changed(Y, (1, 1, 7), (0, 1, np.nan)))
    assert net.Y.toarray().tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert net.notes == (
        "Left out 1 value on the diagonal (self-calls).",
        "Hid both sides of 1 pair missing on one side.",
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(Y, (2, 1, 5)),), r"\('1', '2'\) is 1 but \('2', '1'\) is 5; pass directed=True"),
        ((changed(Y, (0, 2, -1), (2, 0, -1)),), r"\('0', '2'\) is -1.0, but .* give counts"),
        ((Y, changed(X, (1, 0, 0.5))), r"\('1', '3'\) is 0.5"),
        ((Y, changed(X, (2, 1, np.inf))), r"\('2', '4'\) is inf"),
        ((np.where(np.tri(3), Y, np.nan),), "both of its triangles"),
        ((X,), "3 × 2, but it must be square"),
        ((Y[0],), "must be a matrix"),
        ((Y, X.T), "2 × 3, but it must be 3 × 3"),
        ((Y, X, True), "outgoing, incoming"),
        ((Y, (X, X)), "outgoing, incoming"),
        ((labelled(Y, "ABA", "ABC"),), "'A' is repeated in the rows of Y"),
        ((labelled(Y, "ABC", "ABD"),), "columns of Y lack 'C' and add 'D'"),
        ((labelled(Y, "ABC", "ABC"), labelled(X, "ABC", "uB")), "'B' would be both"),
        ((labelled(Y, "ABC", "ABC").reset_index(),), "only numbers"),
    ],
)
def test_faulty_matrices_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        EgoNetwork.from_matrices(*arguments)


def test_a_graph_keeps_its_order_and_ignores_weights_unless_asked():
    graph = nx.karate_club_graph()
    for weight in (None, "weight"):
        net = EgoNetwork.from_networkx(graph, weight=weight)
        assert net.egos == tuple(map(str, graph))
        assert (net.Y.toarray() == nx.to_numpy_array(graph, weight=weight)).all()


def test_a_directed_multigraph_with_egos():
    graph = nx.MultiDiGraph([(9, 1), (9, 1), (1, 2), (2, 5), (2, 2), (5, 7)])
    net = EgoNetwork.from_networkx(graph, egos=[2, 1])
    assert (net.egos, net.alters, net.directed) == (("2", "1"), ("9", "5"), True)
    assert net.Y.toarray().tolist() == [[0, 0], [1, 0]]
    assert [x.toarray().tolist() for x in net.X] == [[[0, 1], [0, 0]], [[0, 0], [2, 0]]]
    assert "Left out 1 edge between two non-egos." in net.notes


def test_a_graph_without_edges_keeps_its_nodes():
    net = EgoNetwork.from_networkx(nx.empty_graph(4))
    assert (len(net.egos), net.n_ego_ties) == (4, 0)


@pytest.mark.parametrize(
    ("edge", "options", "message"),
    [
        ((1, "1"), {}, "'1' is repeated"),
        ((1, 2), {"egos": ["x"]}, "egos are 'x', while the data has '1', '2'"),
        ((1, 2), {"weight": "calls"}, r"\(1, 2\) has no attribute 'calls'"),
        ((1, 2, {"calls": 0.5}), {"weight": "calls"}, r"\(1, 2\) has calls 0.5"),
    ],
)
def test_faulty_graphs_are_named(edge, options, message):
    with pytest.raises(InputError, match=message):
        EgoNetwork.from_networkx(nx.Graph([edge]), **options)


def test_hiding_a_pair_hides_its_mirror_and_survives_the_degree_filter():
    net = EgoNetwork.from_matrices(Y, X).hide([("1", "0"), ("3", "2")]).filter_alters(2)
    assert net.alters == ("3",)
    assert net.Y.toarray().tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert net.blocks["ego"].hidden.nnz == 2
    assert net.blocks["alter"].hidden.toarray().tolist() == [[False], [False], [True]]


def test_a_two_mode_network_has_no_ego_block():
    table = pd.DataFrame([[1, 0, 2], [0, np.nan, 1]], ["Ada", "Bo"], ["gala", "fair", "race"])
    net = EgoNetwork.from_matrices(None, table)
    assert (net.two_mode, list(net.blocks)) == (True, ["alter"])
    assert (net.egos, net.alters) == (("Ada", "Bo"), ("gala", "fair", "race"))
    assert (net.n_ego_ties, net.n_alter_ties, net.Y.shape) == (0, 3, (2, 2))
    assert net.hide([("race", "Ada")]).n_alter_ties == 2
    assert net.filter_alters(2).two_mode
    with pytest.raises(InputError, match="joins two egos of a two-mode network"):
        net.hide([("Ada", "Bo")])
    with pytest.raises(InputError, match="Give Y, X or both"):
        EgoNetwork.from_matrices(None)


@pytest.mark.parametrize("rule", [0, 1, 2, 3])
def test_the_rule_of_entry_is_inferred_and_one_column_cannot_flip_it(rule):
    network = simulate(20, 1500, min_degree=rule)[0]
    y, x = network.Y.toarray(), network.X.toarray()
    assert network.min_degree == rule
    for stray in (x[:, :0], 0 * x[:, :1], np.eye(20)[:, :1]):
        assert EgoNetwork.from_matrices(y, np.column_stack([x, stray])).min_degree == rule


def test_missing_cells_count_towards_entry_only_if_alters_fall_short_without_them():
    x = simulate(20, 1500)[0].X.toarray() * 1.0
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    x[:10, ::2] = np.nan
    masked = EgoNetwork.from_matrices(None, x)
    collected = EgoNetwork.from_matrices(None, x[:, np.nansum(x, 0) > 0])
    assert masked.min_degree == collected.min_degree == 1
    assert masked.blocks["alter"].never_seen.nnz == collected.blocks["alter"].held_out.nnz == 0


def test_hiding_keeps_the_rule_and_filtering_restates_it():
    network = simulate(10, 200, min_degree=2)[0]
    hidden = network.hide((network.egos[0], alter) for alter in network.alters)
    assert (hidden.min_degree, hidden.alter_degrees.min()) == (2, 1)
    assert hidden.blocks["alter"].never_seen.nnz == 0
    assert hidden.filter_alters(1).min_degree == 2
    filtered = hidden.filter_alters(3)
    assert filtered.min_degree == 3
    assert filtered.blocks["alter"].never_seen.nnz == len(filtered.alters)
