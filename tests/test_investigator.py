"""Key players, next targets, profiles, handovers and impact, beside plain loops and networkx."""

from itertools import combinations
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import torchlsm as lsm
from experiments import investigator
from tests.networks import quick_fit
from torchlsm.analysis import players
from torchlsm.analysis.handovers import LIKELY, handovers
from torchlsm.analysis.prediction import left_out_auc
from torchlsm.analysis.profiles import node_of
from torchlsm.data.ledger import Ledger
from torchlsm.data.services import likely_service_numbers
from torchlsm.report import findings
from torchlsm.report.contents import Contents
from torchlsm.report.findings import NOTICE, in_text

CASE = lsm.simulate_case()
LOG, (OLD, NEW) = CASE.log, CASE.handover
GRAPH = nx.from_pandas_edgelist(LOG, "caller", "callee")


@pytest.fixture(scope="module")
def fit():
    return quick_fit(lsm.read_edges(LOG, CASE.egos, time="time"))


def calls_of(*labels):
    return LOG[np.all([(LOG[["caller", "callee"]] == one).any(axis=1) for one in labels], 0)]


def likely(log, egos=CASE.egos, **options):
    table = handovers(Ledger(lsm.read_edges(log, egos, **options or {"time": "time"})), None, 20)
    return table[table["probability"] >= LIKELY]


def test_key_players_count_what_the_log_holds(fit):
    table = fit.key_players()
    assert (table.index[0], table["brokerage"].idxmax()) == (CASE.leader, CASE.broker)
    for row in table.itertuples():
        counts = [len(calls_of(row.Index, other)) for other in GRAPH[row.Index]]
        assert (row.contacts, row.calls) == (len(counts), sum(counts))
        assert row.prominence == pytest.approx(np.log2(1 + np.array(counts)).sum())
    assert table["activity"].idxmax() == CASE.leader
    assert (table["activity_lower"] < table["activity"]).all()
    leaders = table.groupby("cluster")["prominence"].idxmax()
    assert set(leaders) == set(table.index[table["rank_in_cluster"] == 1])


def test_brokerage_is_the_share_of_shortest_paths_between_groups(fit, monkeypatch):
    table = fit.key_players()
    graph = GRAPH.subgraph(set(GRAPH) - {CASE.service})
    pairs = [p for p in combinations(CASE.egos, 2) if table["cluster"][list(p)].nunique() == 2]
    expected = dict.fromkeys(GRAPH, 0.0)
    for pair in pairs:
        paths = list(nx.all_shortest_paths(graph, *pair))
        for node in (node for path in paths for node in path[1:-1]):
            expected[node] += 1 / len(paths) / len(pairs)
    np.testing.assert_allclose(table["brokerage"], [expected[ego] for ego in table.index])
    monkeypatch.setattr(players, "MOST_BROKERED_TIES", 10)
    assert fit.key_players()["brokerage"].isna().all()


def test_next_targets_give_their_evidence_whatever_the_clusters(fit):
    table = fit.next_targets(5)
    assert list(table.index[table["likely_service"]]) == [CASE.service]
    row, calls = table[~table["likely_service"]].iloc[0], calls_of(CASE.supplier)
    assert (row.name, row["lines"], row["groups"]) == (CASE.supplier, 6, 1)
    assert row["calls_out"] == (calls["caller"] == CASE.supplier).sum()
    assert row["calls_in"] == (calls["callee"] == CASE.supplier).sum()
    assert (row["first_seen"], row["last_seen"]) == (calls["time"].min(), calls["time"].max())
    assert list(fit.next_targets(5, k=1).index) == list(table.index)


@pytest.mark.parametrize(
    ("callers", "calls_back", "flagged"), [(5, 0, True), (5, 1, False), (3, 0, False)]
)
def test_a_number_that_many_call_and_that_never_calls_is_a_service(callers, calls_back, flagged):
    rows = [(ego, "help") for ego in CASE.egos[:callers]] + [("help", "E01")] * calls_back
    log = pd.concat([LOG.iloc[:, :2], pd.DataFrame(rows, columns=LOG.columns[:2])])
    assert ("help" in likely_service_numbers(lsm.read_edges(log, CASE.egos))) == flagged


def test_a_list_of_pairs_in_no_real_order_flags_nobody_for_never_calling():
    pairs = pd.DataFrame(np.sort(LOG.iloc[:, :2].to_numpy(str))[:, ::-1], columns=LOG.columns[:2])
    assert list(likely_service_numbers(lsm.read_edges(pairs, CASE.egos)).index) == [CASE.service]


@pytest.mark.parametrize("label", [CASE.broker, CASE.supplier])
def test_a_profile_lists_each_contact_with_counts_and_dates(fit, label):
    table = fit.profile(label)
    contacts, nearby = (table[table["relation"] == kind] for kind in ("contact", "nearby"))
    assert (table.index[0], table["calls"].iloc[0]) == (label, len(calls_of(label)))
    assert set(contacts.index) == set(GRAPH[label])
    for row in contacts.itertuples():
        calls = calls_of(label, row.Index)
        assert (row.calls, row.calls_out) == (len(calls), (calls["caller"] == label).sum())
        assert (row.first_seen, row.last_seen) == (calls["time"].min(), calls["time"].max())
    points = pd.concat([fit.positions(), fit.alter_positions()])
    apart = np.linalg.norm(points.loc[nearby.index] - points.loc[label], axis=1)
    np.testing.assert_allclose(nearby["distance"], apart, atol=1e-5)
    assert nearby["calls"].sum() == 0


def test_a_number_is_found_by_any_spelling_that_fits_one_label():
    network = lsm.read_edges(pd.DataFrame({"from": ["07784425582"], "to": ["+393331234567"]}))
    for typed in ("07784 425582", "+447784425582", "+44 (0)7784-425582", "333 1234567"):
        assert network.labels[node_of(network, typed)][-3:] == typed[-3:]
    with pytest.raises(lsm.InputError, match="no node '07784425583'"):
        node_of(network, "07784425583")
    twins = lsm.read_edges(pd.DataFrame({"from": ["+447784425582"], "to": ["+397784425582"]}))
    with pytest.raises(lsm.InputError, match="it could be"):
        node_of(twins, "7784425582")


def test_the_changed_phone_is_the_one_likely_handover(fit):
    table = fit.handovers()
    first, shared = table.iloc[0], set(GRAPH[OLD]) & set(GRAPH[NEW])
    assert list(table["probability"] >= LIKELY).count(True) == 1
    assert (first["old"], first["new"], first["tapped"]) == (OLD, NEW, True)
    assert set(first["shared"].split(", ")) == shared
    assert first["old_last_seen"] == calls_of(OLD)["time"].max()
    assert first["new_first_seen"] == calls_of(NEW)["time"].min()
    assert not (fit.handovers(CASE.leader)["probability"] >= LIKELY).any()


@pytest.mark.parametrize(("tapped", "overlap"), [(True, 0), (True, 0.2), (False, 0)])
def test_a_planted_change_is_first_tapped_or_not_and_with_overlap(tapped, overlap):
    log = LOG.set_axis(["source", "target", "time"], axis=1)
    network = investigator.changed_phone(log, CASE.egos, "E02", tapped, overlap)
    first = handovers(Ledger(network), node_of(network, "E02"), 3).iloc[0]
    assert (first["new"], first["tapped"]) == ("NEW", tapped)
    assert first["probability"] >= LIKELY
    assert (first["new_first_seen"] < first["old_last_seen"]) == bool(overlap)


def test_no_handover_without_a_successor_or_between_lines_used_together():
    assert likely(LOG.drop(calls_of(NEW).index)).empty
    assert likely(LOG.replace(NEW, OLD)).empty
    assert likely(LOG.assign(time=LOG["time"].sample(frac=1, random_state=0).to_numpy())).empty


def test_handovers_work_by_period_and_ask_for_times_without_them():
    weeks = LOG.assign(time=LOG["time"].dt.isocalendar().week)
    assert likely(weeks, period="time")[["old", "new"]].to_numpy().tolist() == [[OLD, NEW]]
    with pytest.raises(lsm.InputError, match="need the time"):
        likely(LOG.iloc[:, :2], directed=False)


@pytest.mark.parametrize("removed", [[CASE.leader], [CASE.broker, "E17", CASE.supplier]])
def test_impact_agrees_with_networkx(fit, removed):
    table, left = fit.impact(removed), GRAPH.subgraph(set(GRAPH) - {*removed, CASE.service})
    largest = max(nx.connected_components(left), key=len)
    assert set(table.index[table["finding"] == "cut off"]) == set(left) - largest
    for row in table[table["finding"] == "loses"].head(8).itertuples():
        assert row.lost_calls == sum(len(calls_of(row.Index, one)) for one in removed)
    best, theirs = table.iloc[0], set(GRAPH[removed[0]]) & set(left)
    weights = {one: np.log1p(len(calls_of(one, removed[0]))) for one in theirs}
    shares = {
        node: sum(weights[one] for one in theirs & {node, *GRAPH[node]}) / sum(weights.values())
        for node in left
        if theirs & set(GRAPH[node])
    }
    assert (best["finding"], best["removed"]) == ("replaces", removed[0])
    assert best["overlap"] == pytest.approx(max(shares.values())) == shares[best.name]


def test_impact_takes_one_label_and_names_an_unknown_one(fit):
    pd.testing.assert_frame_equal(fit.impact("E01"), fit.impact(["E01", "E01"]))
    for labels, message in (([], "at least one"), (["nobody"], "no node 'nobody'")):
        with pytest.raises(lsm.InputError, match=message):
            fit.impact(labels)


def test_the_findings_tell_what_was_planted(fit):
    text = in_text(Contents(fit, draws=0))
    for part in (
        f"{CASE.leader} is the most prominent",
        "3 clear groups",
        f"{CASE.broker} does most to link them",
        f"matters most is {CASE.supplier}",
        f"{CASE.service} looks like a service",
        f"{OLD} has probably changed phone, to {NEW}.",
        "not calibrated",
        "was not checked",
        NOTICE,
    ):
        assert part in text


@pytest.mark.parametrize(
    ("converged", "method", "words"),
    [
        (True, "hmc", "converged."),
        (True, "langevin", "were short"),
        (False, "hmc", "did not fully"),
    ],
)
def test_the_findings_say_how_well_the_sampler_did(converged, method, words):
    fit = SimpleNamespace(converged=converged, posterior=SimpleNamespace(draws=1, method=method))
    assert words in findings._convergence(Contents(fit, draws=0))


def test_the_answers_outlive_saving(fit, tmp_path):
    plain = quick_fit(lsm.read_edges(LOG.iloc[:, :2], CASE.egos), preset="paper")
    for before in (fit, plain):
        before.save(tmp_path / "fit.lsm")
        table = lsm.load(tmp_path / "fit.lsm").next_targets()
        pd.testing.assert_frame_equal(table, before.next_targets())
        assert "calls_out" in table


def test_the_stated_auc_is_not_flattered_by_pairs_that_the_fit_saw():
    from sklearn.metrics import roc_auc_score

    fit = lsm.fit(lsm.EgoNetwork.from_networkx(nx.gnp_random_graph(30, 0.2, seed=0)), restarts=1)
    upper = np.triu_indices(30, 1)
    seen = roc_auc_score(fit.network.Y.toarray()[upper], fit.link_probabilities().to_numpy()[upper])
    assert left_out_auc(fit.posterior)["model"] < 0.6 < seen  # nothing predicts a random graph


@pytest.mark.parametrize(
    ("name", "count", "known"),
    [("caviar", "calls", {"N1", "N3", "N12"}), ("montagna", "weight", {"18", "47", "61"})],
)
def test_the_known_leaders_of_real_cases_are_in_the_top_five(data_dir, name, count, known):
    network = lsm.read_edges(data_dir / name / "edges.csv", count=count)
    assert known <= set(quick_fit(network, preset="paper").key_players().index[:5])
