import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import torchlsm as lsm
from experiments.real_networks import with_groups
from tests.networks import planted_groups, quick_fit
from torchlsm.analysis import clusters, strength
from torchlsm.analysis.evidence import Evidence
from torchlsm.analysis.partitions import Graph


def test_planted_groups_are_found_and_stay_together(planted):
    fit, truth = planted
    clusters, together = fit.clusters(), fit.co_clustering().to_numpy()
    assert list(clusters.index) == list(fit.network.egos)
    assert adjusted_rand_score(truth, clusters["cluster"]) >= 0.9
    assert clusters["cluster"].value_counts().sort_index().is_monotonic_decreasing
    assert set(clusters["strength"]) == {"strong"}
    same = truth.to_numpy()[:, None] == truth.to_numpy()
    assert together[same].mean() > 0.9 > 0.05 > together[~same].mean()
    assert (together.diagonal() == 1).all()


def test_a_random_graph_gets_its_best_split_and_is_called_weak():
    fit = lsm.fit(lsm.EgoNetwork.from_networkx(nx.gnp_random_graph(50, 0.15, seed=0)), restarts=2)
    table = fit.clusters()
    assert set(table["strength"]) == {"weak"}
    assert table["cluster"].value_counts().min() > 10
    assert table["probability"].mean() < 0.8
    assert np.isfinite(fit.elbo)


def test_one_cloud_beats_the_degrees_but_has_no_strong_groups():
    row = lsm.fit(lsm.simulate(60, 0)[0], restarts=2).cluster_strength()
    assert row["verdict"] == "gradual"
    assert row["p_value"] < 0.01 < 0.05 < row["cloud_p_value"]


def test_the_number_can_be_chosen(planted):
    fit = planted[0]
    for k in (1, 2, 5, 24):
        assert fit.clusters(k)["cluster"].nunique() == k
    assert fit.bridges(k=1).empty
    for k in (0, 25, 2.5):
        with pytest.raises(lsm.InputError, match="clusters must be a whole number from 1 to 24"):
            fit.clusters(k)


def test_doubt_about_the_number_of_groups_is_in_the_probabilities():
    chances = np.array([[0.8, 0.17, 0.02], [0.17, 0.8, 0.02], [0.02, 0.02, 0.8]])
    graph = nx.stochastic_block_model([10, 10, 16], chances, seed=1)
    fit = lsm.fit(lsm.EgoNetwork.from_networkx(graph), restarts=2)
    free, fixed = (fit.co_clustering(k).to_numpy()[:10, 10:20].mean() for k in (None, 3))
    assert fixed + 0.1 < free < 0.95
    assert fit.clusters()["probability"][20:].mean() > 0.95


def test_alters_alone_can_make_the_groups():
    network, truth = planted_groups(0, 24, 400)
    untied = lsm.EgoNetwork.from_matrices(0 * network.Y, network.X)
    assert adjusted_rand_score(truth, quick_fit(untied).clusters()["cluster"]) == 1


def test_an_alter_with_one_tie_is_no_evidence():
    among, labels = sparse.csr_array((6, 6)), np.array([0, 0, 0, 1, 1, 1])
    lone = sparse.csr_array(np.tile(np.eye(6, dtype=int), 20))
    assert Evidence(among, lone).gain(labels) == pytest.approx(0)
    shared = sparse.csr_array(np.tile(np.eye(2, dtype=int)[labels], 20))
    assert Evidence(among, shared).gain(labels) == pytest.approx(40 * 2 * np.log(2), rel=0.1)


def test_modularity_is_that_of_networkx_and_moves_find_the_best():
    graph = nx.barbell_graph(4, 0)
    ours = Graph(nx.to_scipy_sparse_array(graph))
    splits = np.array(list(itertools.product([0, 1], repeat=8)))[1:-1:9]
    theirs = [
        nx.community.modularity(graph, [set(np.flatnonzero(x == k)) for k in (0, 1)])
        for x in splits
    ]
    np.testing.assert_allclose(ours.modularity(splits), theirs, atol=1e-12)
    for by in ("likelihood", "modularity"):
        moved = ours.moved(np.array([[0, 1, 0, 0, 1, 1, 1, 1]]), 20, np.random.default_rng(0), by)
        assert moved.tolist() == [[0] * 4 + [1] * 4]


def test_past_the_size_limits_the_same_groups_are_found(planted, monkeypatch):
    monkeypatch.setattr(clusters, "_MOST_MOVED", 10)
    monkeypatch.setattr("torchlsm.analysis.partitions._MOST_LINKED", 15)
    monkeypatch.setattr(strength, "_MOST_SIMULATED_PAIRS", 10)
    monkeypatch.setattr(strength, "_MOST_TIES", 30)
    table = clusters.Clustering.of(planted[0].posterior).table()
    assert adjusted_rand_score(planted[1], table["cluster"]) == 1
    assert set(table["strength"]) == {"beyond degrees"}


def test_an_attribute_is_compared_with_the_map_even_in_one_cluster(planted):
    fit, truth = planted
    row = fit.cluster_agreement(truth, k=1).iloc[0]
    assert (row["ari"], row["map_p_value"]) == (0, 0.001)
    assert row["neighbours"] > 0.9 > 0.4 > row["neighbours_by_chance"]
    assert (
        fit.cluster_agreement(pd.Series(list("aabb") * 6, truth.index))["map_p_value"].item() > 0.05
    )


@pytest.mark.parametrize(("name", "least"), [("dolphins", 0.8), ("football", 0.85)])
def test_known_groups_are_found(name, least, data_dir):
    network, known = with_groups(name)
    found = lsm.fit(network).clusters()["cluster"]
    assert adjusted_mutual_info_score(known[found.index], found) >= least


def test_agreement_is_the_adjusted_rand_index_over_the_egos_with_a_value(planted):
    fit, truth = planted
    assert fit.cluster_agreement(truth[::-1]).loc["gang", "p_value"] == 0.001
    unrelated = pd.Series(list("aabb") * 6, truth.index)[3:]
    row = fit.cluster_agreement(dict(unrelated)).iloc[0]
    assert row["ari"] == pytest.approx(
        adjusted_rand_score(unrelated, fit.clusters()["cluster"][3:])
    )
    assert (row["egos"], row["p_value"] > 0.05) == (21, True)
    assert fit.cluster_agreement(truth + np.linspace(0, 0.1, 24))["ari"].item() > 0.4
    with pytest.raises(lsm.InputError, match="value for no ego"):
        fit.cluster_agreement({"nobody": 1})


def test_bridges_count_the_pairs_of_egos_in_different_clusters(planted):
    fit, _ = planted
    ties, groups = fit.network.contacts.toarray(), fit.clusters()["cluster"].to_numpy()
    across = np.einsum("ik,ij,jk->k", ties, 1 * (groups[:, None] != groups), ties) // 2
    expected, bridges = pd.Series(across, fit.network.alters), fit.bridges(5)
    assert list(bridges["pairs_bridged"]) == list(expected.nlargest(5))
    assert list(bridges["pairs_bridged"]) == list(expected[bridges.index])
