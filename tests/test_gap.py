"""``MindTheGap`` as its users meet it."""

import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import torchlsm as lsm
from experiments.mind_the_gap import recipe_a, zoo
from torchlsm.archive import read_archive
from torchlsm.gap import problem
from torchlsm.gap.problem import Priors
from torchlsm.gap.table import as_table

COLUMNS = ["E1", "E2", "E3", "E4", "E5", "E6", "$x^$", "coin"]


def two_kinds(n=200, seed=0):
    """Two thirds call some of E1 to E4; the others call E5, E6 and $x^$ together."""
    rng = np.random.default_rng(seed)
    kind = (np.arange(n) % 3 == 0).astype(int)
    either = (kind == 0)[:, None] & (rng.random((n, 4)) < 0.6)
    cells = np.column_stack([either, kind, kind, kind, rng.random(n) < 0.5])
    return pd.DataFrame(cells, [f"a{k}" for k in range(n)], COLUMNS), kind


def as_network(table):
    egos = pd.DataFrame(0, table.columns, table.columns)
    return lsm.EgoNetwork.from_matrices(egos, table.T * 3)


def quick(n_clusters=2, **options):
    return lsm.MindTheGap(n_clusters, **{"restarts": 1} | options)


@pytest.fixture(scope="module")
def model(device):
    return quick(restarts=2, device=device).fit(two_kinds()[0])


def test_a_long_rule_is_shortened_in_the_summary_alone(model, monkeypatch):
    monkeypatch.setattr("torchlsm.gap.description._LONGEST_RULE", 3)
    found = model.describe()
    assert re.search(r"any of E\d, E\d and 2 more", model.summary())
    assert found.groups["rule"][0] == "E1 or E2 or E3 or E4"


def test_it_finds_and_words_the_planted_rules(model):
    found = model.describe()
    np.testing.assert_array_equal(model.labels_, two_kinds()[1])
    assert model.groups_.tolist() == [0, 0, 0, 0, 1, 1, 1, 2]
    assert model.distinguishing_.tolist() == [True] * 7 + [False]
    assert found.groups["rule"].tolist() == ["E1 or E2 or E3 or E4", "E5 and E6 and $x^$", "coin"]
    assert found.clusters["size"].tolist() == [133, 67]
    assert found.rows.loc["a3", "cluster"] == 1
    table, kind = two_kinds()
    assert found.observed.loc[0, 0] == table[kind == 0].iloc[:, :4].any(axis=1).mean()
    assert found.presence.loc[1, 1] == pytest.approx((9 + 67) / (10 + 67), abs=1e-3)
    assert (found.agreement, found.doubt, found.warnings) == (1, "", [])
    assert "Cluster 1, 67 rows\n  typical: E5 and E6 and $x^$ (100%)" in model.summary()
    assert found.clusters.loc[1, "rare"] == "E1 or E2 or E3 or E4 (0%)"


def test_recipe_a_is_recovered():
    case = recipe_a(0)
    model = lsm.MindTheGap(4).fit(case.table)
    assert adjusted_rand_score(case.clusters, model.labels_) >= 0.68
    assert adjusted_rand_score(case.groups, model.groups_[:36]) >= 0.95
    np.testing.assert_array_equal(model.distinguishing_, case.distinguishing)
    assert all(np.diff(trace).min() >= -1e-8 for trace in model.history.traces)
    for listed in (model.describe().restarts, model.describe().cluster_counts):
        assert model.elbo_ == pytest.approx(listed["elbo"].max(), abs=1e-8)


@pytest.mark.usefixtures("data_dir")
def test_the_zoo():
    case = zoo(0)
    assert case.table.shape == (101, 21)
    assert adjusted_rand_score(case.clusters, lsm.MindTheGap(7).fit(case.table).labels_) >= 0.62


def test_the_elbo_chooses_the_number_of_clusters(model):
    chosen = quick(None, restarts=2).fit(two_kinds()[0])
    assert (chosen.n_clusters_, chosen.history.counts) == (2, [1, 2, 3, 4])
    assert chosen.elbo_ == pytest.approx(model.elbo_)
    assert quick([3, 1]).fit(two_kinds()[0]).describe().cluster_counts["elbo"].idxmax() == 3


def test_noise_and_disagreeing_restarts_give_no_segments(model):
    noise = np.random.default_rng(0).random((150, 6)) < 0.5
    assert quick(None).fit(noise).summary().startswith("Found no stable segments")
    labels = model.history.labels.copy()
    labels[1 - model.history.best] = np.arange(labels.shape[1]) % 2
    summary = replace(model.describe(), history=replace(model.history, labels=labels)).summary()
    assert summary.startswith("Found no stable segments: the restarts disagree")
    assert "typical" not in summary


def test_a_sweep_is_a_step_up_and_the_terms_add_up():
    model = quick().fit(two_kinds()[0])
    best = model.elbo_
    model.presence.mul_(0.8)
    spoilt = model.elbo_
    model.sweep()
    assert spoilt < model.elbo_ == pytest.approx(best, abs=0.1)
    assert len(model.elbo_terms()) == 11
    assert sum(model.elbo_terms().values()).item() == pytest.approx(model.elbo_)


def test_the_module_is_a_pyro_model_and_guide(model):
    objective = pyro.infer.Trace_ELBO(200, max_plate_nesting=2, vectorize_particles=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        estimate = -objective.loss(model.pyro_model, model.pyro_guide)
    assert estimate == pytest.approx(model.elbo_, abs=1)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, sparse.csc_matrix, sparse.coo_array, lambda t: torch.tensor(t.to_numpy())]
    + [lambda t, kind=kind: t.astype(kind) for kind in (bool, str, float, "Int64", "category")],
)
def test_every_kind_of_table_reads_the_same(convert):
    frame = two_kinds(30)[0].assign(ninth=1)
    table = as_table(convert(frame))
    np.testing.assert_array_equal(table.distinct[table.index], frame)
    assert len(table.distinct) == len(frame.drop_duplicates())


def test_row_order_has_no_effect(model, device):
    shuffled = two_kinds()[0].sample(frac=1, random_state=0)
    again = quick(restarts=2, device=device).fit(shuffled).describe().rows
    pd.testing.assert_frame_equal(again.sort_index(), model.describe().rows.sort_index())


def test_a_network_keeps_alters_with_two_egos_and_says_so():
    table = two_kinds()[0]
    network, kept = as_network(table), table.sum(axis=1) >= 2
    model = quick().fit(network)
    assert model.describe().rows.index.tolist() == table.index[kept].tolist()
    assert model.elbo_ == quick().fit(table[kept]).elbo_
    assert f"Left out {(~kept).sum()} alters tied to fewer than 2 egos" in model.summary()
    np.testing.assert_array_equal(model.predict(network)[kept], model.labels_)
    assert len(quick(min_degree=0).fit(network).labels_) == len(table)
    assert "1 unobserved pair" in as_table(network.hide([("E1", "a1")])).notes[0]


def test_a_table_of_single_ones_gets_a_warning():
    with pytest.warns(RuntimeWarning, match="100% of the rows hold at most one 1"):
        assert "at most one 1" in quick().fit(np.eye(4).repeat(5, axis=0)).summary()


@pytest.mark.filterwarnings("ignore:.* at most one 1")
@pytest.mark.parametrize("table", [[[1]], [[0], [1]], np.zeros((5, 3)), np.ones((5, 3))])
def test_degenerate_tables_are_one_cluster(table):
    model = quick(None).fit(table)
    assert np.isfinite(model.elbo_)
    assert "all rows are in one cluster" in model.summary()


def test_predict_matches_columns_by_name(model):
    table, kind = two_kinds(60, seed=1)
    np.testing.assert_array_equal(model.predict(table[COLUMNS[::-1]].assign(note="text")), kind)
    np.testing.assert_array_equal(model.predict(table.to_numpy()), kind)
    np.testing.assert_allclose(model.predict_proba(table).sum(axis=1), 1)
    with pytest.raises(lsm.InputError, match="lack columns of the fit: 'E2'"):
        model.predict(table.drop(columns="E2"))
    with pytest.raises(lsm.InputError, match="3 columns; the fit has 8"):
        model.predict(np.ones((2, 3)))


def test_samples_look_like_the_data_in_each_cluster():
    table, kind = two_kinds(3000)
    table = table.iloc[:, [4, 0, 7, 1, 5, 2, 6, 3]]  # groups need not be neighbours
    model = quick().fit(table)
    drawn, clusters = model.sample(20_000, seed=1)
    expected = table.groupby(kind).mean()
    pd.testing.assert_frame_equal(drawn.groupby(clusters).mean(), expected, atol=0.05)
    assert clusters.mean() == pytest.approx(1 / 3, abs=0.03)
    assert drawn.equals(model.sample(20_000, seed=1)[0])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_a_saved_model_returns_whole(dtype, tmp_path):
    table, kind = two_kinds()
    priors = Priors(top=(8, 1))
    model = quick([1, 2], priors=priors, seed=np.int64(3)).to(dtype).fit(table)
    model.save(tmp_path / "segments.lsm")
    name, _, content = read_archive(tmp_path / "segments.lsm")
    loaded = lsm.MindTheGap.from_archive(content)
    assert (name, loaded.priors, loaded.elbo().dtype) == ("mind the gap", priors, dtype)
    assert (loaded.summary(), loaded.elbo_) == (model.summary(), model.elbo_)
    np.testing.assert_array_equal(loaded.predict(table), kind)
    assert loaded.double().elbo_ == pytest.approx(model.elbo_, rel=1e-5)


def test_no_default_device_or_global_random_state_is_used():
    def random_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = random_states()
    with torch.device("meta"):
        model = quick(restarts=2).fit(two_kinds()[0])
        model.sweep()
        assert "Cluster 1" in model.summary()
        assert len(model.predict(model.sample(5)[0])) == 5
    assert random_states() == before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"a": [0, 1], "b": [1, 2]}, ["x", "y"]), "Row 'y', column 'b' holds '2'"),
        (pd.DataFrame({"a": ["1", "yes"]}), "Row '1', column 'a' holds 'yes'"),
        (pd.DataFrame({"a": [1, None]}, dtype="Int64"), "Row '1', column 'a' holds nothing"),
        (np.array([[0, np.nan]]), "Row '0', column '1' holds nothing"),
        (sparse.csr_array([[0, 0], [0.5, 1]]), r"Row '1', column '0' holds '0\.5'"),
        (pd.DataFrame([[0, 1]], columns=["a", "a"]), "Two columns are named 'a'"),
        (np.zeros((0, 3)), "no rows"),
        (np.zeros((3, 0)), "no columns"),
        ([[0, 1], [1]], "differ in length"),
        ("table.csv", "not a str"),
        (np.zeros((2, 1001)), "over the limit"),
        (np.ones((4, 2)), "2 clusters need as many different rows, and there are 1"),
        (lsm.EgoNetwork.from_matrices(np.zeros((2, 2))), "no alters"),
        (lsm.EgoNetwork.from_matrices(np.zeros((2, 2)), np.eye(2)), "lower min_degree"),
    ],
)
def test_bad_tables_are_named(data, message):
    with pytest.raises(lsm.InputError, match=message):
        quick().fit(data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quick(0), "n_clusters"),
        (lambda: quick([]), "n_clusters"),
        (lambda: quick([2, 2.5]), "n_clusters"),
        (lambda: quick(restarts=0), "restarts"),
        (lambda: quick(seed=-1), "seed"),
        (lambda: quick(device="abacus"), "abacus"),
        (lambda: quick(dtype=torch.int64), "dtype"),
        (lambda: quick().labels_, "call fit"),
        (lambda: Priors(top=(0, 1)), "top"),
        (lambda: Priors(top=(1, 9), bottom=(9, 1)), "higher mean"),
        (lambda: Priors(gap_probability=1), "gap_probability"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(lsm.InputError, match=message):
        call()


def test_a_sample_guides_the_search_of_a_long_table_to_the_same_optimum(monkeypatch):
    table = recipe_a(0, n=900)[0]
    whole = quick(4).fit(table)
    monkeypatch.setattr(problem, "_SAMPLED_ROWS", 400)
    monkeypatch.setattr(problem, "_SAMPLED_CELLS", 0)
    guided = quick(4).fit(table)
    assert guided.elbo().item() != whole.elbo().item()
    assert guided.elbo().item() == pytest.approx(whole.elbo().item(), rel=0.005)
    assert adjusted_rand_score(guided.groups_, whole.groups_) == 1
