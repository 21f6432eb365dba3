import tracemalloc
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.utils._python_dispatch import TorchDispatchMode

import torchlsm as lsm
from experiments.answers import rank_of_twin, split_ego
from tests.networks import jitter, quick_fit, random_network
from torchlsm import limits
from torchlsm.analysis.estimates import ego_draws
from torchlsm.analysis.links import Shortlist
from torchlsm.inference.posterior import Posterior
from torchlsm.model.tensors import means
from torchlsm.report.contents import Contents
from torchlsm.report.findings import in_text


class LargestTensor(TorchDispatchMode):
    bytes = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return result


@pytest.fixture(scope="module")
def directed():
    return quick_fit(random_network(7, 9, directed=True), family="poisson", dim=3)


def test_centrality_is_the_root_mean_squared_distance_to_the_others(directed):
    draws = [cdist(z, z, "sqeuclidean").sum(1) / 6 for z in ego_draws(directed.posterior)]
    table = directed.centrality()
    assert list(table["rank"]) == list(range(1, 8))
    assert table["mean"].is_monotonic_increasing
    means = table.loc[list(directed.network.egos), "mean"]
    np.testing.assert_allclose(means, np.sqrt(draws).mean(0), rtol=1e-6)


@pytest.mark.parametrize("calls_per_tie", [1, 3])
def test_an_ego_split_over_two_labels_is_among_the_top_substitutes(calls_per_tie):
    network, ego = split_ego(lsm.simulate(16, 1500, seed=1)[0], 1, calls_per_tie)
    fit = lsm.fit(network, restarts=1)
    assert rank_of_twin(fit, ego) <= 3
    standing = fit.substitutes(200)["stands_out"]
    assert standing.sum() <= 3
    assert calls_per_tie == 1 or standing.iloc[rank_of_twin(fit, ego) - 1]


def test_substitutes_count_shared_contacts_in_each_direction(directed):
    network = directed.network
    profiles = np.hstack([ties.toarray() > 0 for ties in (network.Y, network.Y.T, *network.X)])
    table = directed.substitutes(100)
    assert len(table) == 21
    for (first, second), row in table.iterrows():
        i, j = int(first), int(second)
        assert row["shared_contacts"] == (profiles[i] & profiles[j]).sum()
        assert row["tied"] == (network.Y[i, j] + network.Y[j, i] > 0)


def test_missing_links_are_the_likeliest_of_all_untied_pairs(directed):
    network = directed.network
    pairs = [pair for pair in permutations(network.labels, 2) if set(pair) & set(network.egos)]
    chances = directed.link_probabilities(pairs)
    is_tied, is_hidden = np.zeros((2, len(pairs)), bool)
    for name, (at, rows, columns) in network.locate(pairs).items():
        ties = network.blocks[name]
        is_tied[at], is_hidden[at] = ties.counts[rows, columns] > 0, ties.hidden[rows, columns]
    links = directed.missing_links(40)
    assert dict(links["probability"]) == pytest.approx(dict(chances[~is_tied].nlargest(40)))
    assert links["hidden"].any()
    assert list(links["hidden"]) == list(pd.Series(is_hidden, chances.index)[links.index])
    assert set(directed.missing_links(kind="ego")["kind"]) == {"ego"}


def test_missing_links_of_a_calibrated_fit_are_its_link_probabilities(planted):
    fit, _ = planted
    links = fit.missing_links(5, "alter")
    np.testing.assert_allclose(links["probability"], fit.link_probabilities(links.index), rtol=1e-6)
    assert (links["lower"] < links["probability"]).all()
    assert (links["probability"] < links["upper"]).all()


@pytest.mark.parametrize("is_directed", [False, True])
@pytest.mark.parametrize("terms", [[], [lsm.Activity()]])
def test_the_tree_shortlists_the_same_pairs_as_a_scan(is_directed, terms, monkeypatch):
    monkeypatch.setattr("torchlsm.analysis.links._COLUMNS_AT_ONCE", 16)
    network = random_network(40, 70, is_directed)
    model = jitter(lsm.LatentSpaceModel(network, terms=terms))
    for block in model.blocks:
        scanned, searched = (
            Shortlist(block, network.blocks[block.pairs.name].counts, 150) for _ in "ab"
        )
        scanned.scan(means(model.belief()))
        searched.search(means(model.belief()))
        assert len(scanned.eta) == 150
        np.testing.assert_allclose(np.sort(searched.eta), np.sort(scanned.eta))
        # The two directions of a pair can tie for the last place.
        first, second = (
            sorted(np.c_[s.row, s.column][s.eta > s.threshold + 1e-9].tolist())
            for s in (scanned, searched)
        )
        assert first == second


@pytest.mark.parametrize(
    ("y", "x", "options"),
    [
        ([[0]], np.ones((1, 2)), {}),
        ([[0, 1], [1, 0]], None, {"preset": "paper"}),
        (np.zeros((7, 7)), None, {"dim": 1, "dtype": torch.float32}),
        (1 - np.eye(6), np.ones((6, 2)), {"dim": 3, "family": "negative_binomial"}),
    ],
)
def test_every_answer_is_finite_on_tiny_networks(y, x, options):
    network = lsm.EgoNetwork.from_matrices(np.array(y), x)
    fit = quick_fit(network, **options)
    n = len(network.egos)
    assert len(fit.centrality()) == len(fit.clusters()) == len(fit.co_clustering()) == n
    assert len(fit.substitutes(50)) == n * (n - 1) // 2
    assert len(fit.missing_links(50)) == n * (n - 1) // 2 - network.n_ego_ties
    assert len(fit.key_players()) == n
    assert len(fit.next_targets(50)) == len(network.alters)
    assert fit.profile(network.labels[-1]).index[0] == network.labels[-1]
    assert "is the most prominent" in in_text(Contents(fit, draws=0))
    for answer in (fit.centrality, fit.substitutes, fit.missing_links, fit.bridges):
        assert np.isfinite(answer().select_dtypes("number").to_numpy(float)).all()


def test_a_service_number_is_named():
    x = np.hstack([np.ones((6, 1)), np.eye(6)])
    fit = quick_fit(lsm.EgoNetwork.from_matrices(np.zeros((6, 6)), x))
    assert fit.service_numbers().to_dict("index") == {"6": {"egos": 6, "share": 1.0}}


def test_a_large_network_needs_no_table_of_all_pairs():
    network, truth = lsm.simulate(20_000, 0, alpha=-7)
    model = lsm.LatentSpaceModel(network)
    model.z.assign_(truth.positions.to_numpy(), 0.01 * np.eye(2))
    fit = lsm.Fit(
        model,
        None,
        Posterior(model),
        {},
    )
    tracemalloc.start()  # which sees NumPy's memory, and not torch's
    with LargestTensor() as largest:
        sizes = [len(one()) for one in (fit.missing_links, fit.substitutes, fit.clusters)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == [20, 20, 20_000]
    assert peak < 20_000**2 / 4
    assert 20_000 < largest.bytes < 20_000**2 / 4
    with pytest.raises(lsm.InputError, match=f"limit of {limits.MAX_DENSE_CELLS:,}"):
        fit.co_clustering()


@pytest.mark.parametrize("options", [{"top": 0}, {"top": 10**6}, {"kind": "both"}])
def test_bad_options_are_refused(directed, options):
    with pytest.raises(lsm.InputError, match=next(iter(options))):
        directed.missing_links(**options)
