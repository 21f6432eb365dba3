from collections import Counter
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

from torchlsm import EgoNetwork, InputError, simulate
from torchlsm.analysis.goodness import goodness_of_fit, misfits


def observed(net, **options):
    """The non-zero observed entries of each statistic."""
    table = goodness_of_fit(net, [net], **options)
    return {
        name: {row.value: row.observed for row in rows.itertuples() if row.observed}
        for name, rows in table.groupby("statistic")
    }


def tally(values):
    return dict(Counter(map(str, values)))


def distances(graph, pairs):
    lengths = dict(nx.all_pairs_shortest_path_length(graph))
    return tally(lengths[a].get(b, "unreachable") for a, b in pairs)


def undirected_oracle(graph):
    def shared(pairs):
        return tally(len(nx.common_neighbors(graph, a, b)) for a, b in pairs)

    census = nx.triadic_census(graph.to_directed())
    classes = {"0 ties": "003", "1 tie": "102", "2 ties": "201", "3 ties": "300"}
    return {
        "degree": tally(degree for _, degree in graph.degree),
        "edgewise shared partners": shared(graph.edges),
        "dyadwise shared partners": shared(combinations(graph, 2)),
        "geodesic distance": distances(graph, combinations(graph, 2)),
        "triad census": {name: census[code] for name, code in classes.items() if census[code]},
    }


@pytest.mark.parametrize(
    "graph",
    [
        nx.karate_club_graph(),
        nx.gnp_random_graph(30, 0.06, seed=0),
        nx.complete_graph(5),
        nx.empty_graph(4),
        nx.empty_graph(1),
    ],
    ids=["karate", "disconnected", "complete", "empty", "single"],
)
def test_undirected_statistics_equal_those_of_networkx(graph):
    assert observed(EgoNetwork.from_networkx(graph)) == undirected_oracle(graph)


@pytest.mark.parametrize("density", [0.1, 0.35, 0.7])
def test_directed_statistics_equal_those_of_networkx(density):
    graph = nx.gnp_random_graph(25, density, seed=1, directed=True)

    def two_paths(pairs):
        return tally(len({*graph.succ[a]} & {*graph.pred[b]}) for a, b in pairs)

    assert observed(EgoNetwork.from_networkx(graph)) == undirected_oracle(graph.to_undirected()) | {
        "geodesic distance": distances(graph, nx.complete_graph(graph, nx.DiGraph).edges),
        "edgewise shared partners": two_paths(graph.edges),
        "dyadwise shared partners": two_paths(nx.complete_graph(graph, nx.DiGraph).edges),
        "in-degree": tally(degree for _, degree in graph.in_degree),
        "out-degree": tally(degree for _, degree in graph.out_degree),
        "reciprocity": {"share of ties": nx.reciprocity(graph)},
        "directed triad census": {k: n for k, n in nx.triadic_census(graph).items() if n},
    }


@pytest.mark.parametrize("directed", [False, True])
def test_alter_statistics_equal_those_of_sets(directed):
    calls = np.random.default_rng(0).poisson(0.15, (2, 8, 60))
    net = EgoNetwork.from_matrices(np.zeros((8, 8)), calls if directed else calls.sum(0), directed)
    known = [set(np.flatnonzero(row)) for row in calls.sum(0)]
    found = observed(net)
    assert found["alters per ego"] == {str(ego): len(own) for ego, own in enumerate(known)}
    assert found["alter degree"] == tally(sum(k in own for own in known) for k in range(60))
    assert found["alters shared per ego pair"] == tally(
        len(a & b) for a, b in combinations(known, 2)
    )


def test_counts_fall_in_doubling_bins():
    net = EgoNetwork.from_matrices([[0, 3], [3, 0]], [[1, 2, 3], [4, 0, 2**40]])
    found = observed(net, counts=True)
    assert found["ego tie count"] == {"2–3": 1}
    assert found["alter tie count"] == {"1": 1, "2–3": 2, "4–7": 1, f"{2**40}–{2**41 - 1}": 1}
    assert "ego tie count" not in observed(net)


def test_wide_distributions_get_the_same_bins_in_every_network():
    def sharing(n_alters):
        return EgoNetwork.from_matrices(np.zeros((2, 2)), [np.arange(100) < n_alters] * 2)

    table = goodness_of_fit(sharing(3), [sharing(2), sharing(100)])
    rows = table[table.statistic == "alters shared per ego pair"]
    assert list(rows.value) == ["0", "1", "2–3", "4–7", "8–15", "16–31", "32–63", "64–127"]
    assert list(rows.observed) == [0, 0, 1, 0, 0, 0, 0, 0]
    assert list(rows["mean"]) == [0, 0, 0.5, 0, 0, 0, 0, 0.5]


def test_geodesics_of_a_large_network_are_scaled_to_all_pairs():
    found = observed(EgoNetwork.from_networkx(nx.cycle_graph(401)))["geodesic distance"]
    assert found == pytest.approx({f"{k}–{k + 4}": 5 * 401 for k in range(1, 200, 5)})


@pytest.mark.parametrize(("n_alters", "p_value"), [(0, 0.04), (3, 0.1), (49, 1), (99, 0.02)])
def test_bands_and_p_values(n_alters, p_value):
    def ego_with(n):
        return EgoNetwork.from_matrices([[0]], [np.arange(99) < n])

    table = goodness_of_fit(ego_with(n_alters), map(ego_with, range(99)))
    row = table[table.statistic == "alters per ego"].iloc[0].drop("adjusted_p_value")
    assert row.to_dict() == pytest.approx(
        {"statistic": "alters per ego", "value": "0", "observed": n_alters, "mean": 49}
        | {"lower": 2.45, "q1": 24.5, "median": 49, "q3": 73.5, "upper": 95.55, "p_value": p_value}
    )


def test_hidden_pairs_are_hidden_in_the_simulated_networks():
    full = EgoNetwork.from_matrices(1 - np.eye(4), np.ones((4, 3)))
    table = goodness_of_fit(full.hide([("0", "1"), ("2", "5")]), [full] * 50, counts=True)
    assert (table.observed == table["mean"]).all()
    assert (table.p_value == 1).all()
    assert list(table[table.statistic == "alters per ego"].observed) == [3, 3, 2, 3]


def test_unusable_simulations_are_refused():
    net = EgoNetwork.from_networkx(nx.path_graph(3))
    with pytest.raises(InputError, match="at least one"):
        goodness_of_fit(net, [])
    with pytest.raises(InputError, match="nodes and direction"):
        goodness_of_fit(net, [EgoNetwork.from_networkx(nx.path_graph(4))])


def test_the_verdict_allows_for_the_number_of_comparisons():
    networks = [simulate(15, 60, seed, min_degree=0)[0] for seed in range(40)]
    # Each network in turn is the observed one; by symmetry, at most 5% can be flagged.
    tables = [goodness_of_fit(networks[k], networks[:k] + networks[k + 1 :]) for k in range(8)]
    assert sum(bool(misfits(table)) for table in tables) <= 2
    assert sum((table.p_value <= 0.05).any() for table in tables) > 2
    dense = simulate(15, 60, alpha=8, min_degree=0)[0]
    assert "triad census" in misfits(goodness_of_fit(dense, networks))
