"""Periods and layers in the data: reading, splitting, hiding, and who was observed when."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import torchlsm as lsm
from torchlsm.cli.pseudonyms import Pseudonyms
from torchlsm.data.periods import evident_order
from torchlsm.data.slices import entries_of

EGOS = ["e0", "e1", "e2", "e3"]


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    people = np.array([*EGOS, *(f"a{k}" for k in range(8))])
    ends = np.column_stack([rng.integers(4, size=200), rng.integers(12, size=200)])
    table = pd.DataFrame(people[rng.permuted(ends, axis=1)], columns=["from", "to"])
    table["when"] = np.datetime64("2024-01-20") + rng.integers(80 * 86400, size=200).astype("m8[s]")
    table["month"] = table["when"].dt.strftime("%Y-%m")
    table["kind"] = rng.choice(["call", "sms"], 200)
    return table[table["from"] != table["to"]]


def counts_of(network):
    """By the two labels and the names of the slice."""
    found = {}
    for one in network.every_slice:
        entries = entries_of({name: x.counts for name, x in one.blocks.items()}, one.directed)
        for ends, count in zip(network.labels.to_numpy()[entries.ends.T], entries.counts):  # noqa: B905
            found[*(ends if one.directed else sorted(ends)), *network.names_of(one)] = count
    return found


def counted(log, *columns, directed=False):
    rows = log[["from", "to", *columns]].to_numpy()
    return Counter((*(row[:2] if directed else sorted(row[:2])), *row[2:]) for row in rows)


def phases(*rows, **options):
    table = pd.DataFrame([row.split() for row in rows], columns=["from", "to", "phase"])
    return lsm.read_edges(table, period="phase", **options)


@pytest.mark.parametrize("directed", [False, True])
def test_every_way_to_periods_and_layers_gives_the_logs_own_counts(log, tmp_path, directed):
    def read(data, **options):
        return lsm.read_edges(data, EGOS, directed=directed, **options)

    for month, own in log.groupby("month"):
        own.to_csv(tmp_path / f"{month}.csv", index=False)
    files, stack = sorted(tmp_path.iterdir(), reverse=True), lsm.EgoNetwork
    for network in (
        read(log, time="when", layer="kind").split("month"),
        read(log, time="when", layer="kind").split("week").split(every="month"),
        read(log, period="month", layer="kind"),
        read(files, period_from_file_name=True, layer="kind"),
        stack.from_periods({k: read(own, layer="kind") for k, own in log.groupby("month")}),
        stack.from_layers({k: read(own, period="month") for k, own in log.groupby("kind")}),
    ):
        assert network.periods == ("2024-01", "2024-02", "2024-03", "2024-04")
        assert network.layers == ("call", "sms")
        assert counts_of(network) == counted(log, "month", "kind", directed=directed)
        assert counts_of(network.whole()) == counted(log, directed=directed)
        own = log[log["month"] == "2024-02"]
        assert counts_of(network.during("2024-02")) == counted(own, "kind", directed=directed)


def test_a_layer_may_have_no_direction(log):
    network = lsm.read_edges(log, EGOS, directed=True, layer="kind", undirected=["SMS"])
    calls, messages = (own for _, own in log.groupby("kind"))
    assert counts_of(network) == counted(calls, "kind", directed=True) + counted(messages, "kind")
    back = messages.rename(columns={"from": "to", "to": "from"})
    assert counts_of(network.whole()) == counted(pd.concat([log, back]), directed=True)


@pytest.mark.parametrize(
    ("how", "names"),
    [
        ({"every": "quarter"}, ("2024Q1", "2024Q2")),
        ({"every": "year"}, ("2024",)),
        ({"at": "2024-02-15"}, ("before 2024-02-15", "from 2024-02-15")),
        ({"at": [pd.Timestamp("2024-03-01 18:30"), "1 Feb 2024"]}, None),
    ],
)
def test_splits_are_named_and_lose_no_call(log, how, names):
    whole = lsm.read_edges(log, EGOS, time="when")
    network = whole.split(**how)
    assert network.periods == (
        names or ("before 2024-02-01", "from 2024-02-01", "from 2024-03-01 18:30:00")
    )
    assert sum(counts_of(network).values()) == len(log)
    assert ["fitted whole" in " ".join(one.notes) for one in (whole, network)] == [True, False]


def test_a_call_on_the_boundary_is_in_the_later_period_and_an_undated_one_in_none():
    when = ["2024-03-03 23:59:59", "2024-03-04 00:00:00", ""]
    table = pd.DataFrame({"from": "e", "to": ["x", "y", "z"], "when": when})
    network = lsm.read_edges(table, ["e"], time="when").split("week")
    assert counts_of(network) == {("e", "x", "2024-02-26"): 1, ("e", "y", "2024-03-04"): 1}
    assert network.alters == ("x", "y")
    assert "1 call of unknown time" in network.notes[-1]


@pytest.mark.parametrize(
    "names",
    [
        ["-1", "2", "10"],
        ["Phase 2", "phase 10"],
        ["2023-12", "2024-2", "2024-10"],
        ["2024-01-31", "2024-02-01", "2024-02-15"],
        ["1.25", "1.5", "2"],
        ["Q4 2023", "Q1 2024"],
        ["11/2023", "02/2024"],
        ["Feb", "Mar", "Apr"],
        ["December 2023", "April 2024"],
    ],
)
def test_the_order_of_periods_is_read_from_their_names(names):
    assert evident_order(names[::-1]) == names


def test_an_order_that_nothing_shows_must_be_given():
    assert evident_order(["Nov", "Dec", "Jan"]) is evident_order(["1/2/24", "2/1/24"]) is None
    assert phases("a b before", "a c before", "a b after").periods == ("before", "after")
    mixed = "a b before", "a b after", "a c before"
    with pytest.raises(lsm.InputError, match="period_order"):
        phases(*mixed)
    with pytest.raises(lsm.InputError, match="'n/a' does not look like"):
        phases("a b n/a", "a b 1", "a b 2")
    assert phases("a b \uff11", "a c 1.", "b c 1", "a b 2").periods == ("1", "2")
    order = ["before", "during", "after"]
    assert phases(*mixed, period_order=order).periods == tuple(order)


def test_each_matrix_file_is_a_period_and_a_missing_node_is_unobserved(tmp_path):
    for name, text in {
        1: ",a,b\na,0,1\nb,2,0",
        10: ",b,a\nb,0,3\na,0,0",
        2: ",b,c\nb,0,NA\nc,1,0",
    }.items():
        (tmp_path / f"phase{name}.csv").write_text(text)
    network = lsm.read_matrix(files := sorted(tmp_path.iterdir()))
    assert network.periods == ("phase1", "phase2", "phase10")
    assert counts_of(network) == {
        ("a", "b", "phase1"): 1,
        ("b", "a", "phase1"): 2,
        ("c", "b", "phase2"): 1,
        ("b", "a", "phase10"): 3,
    }
    assert network.observed().loc["a"].tolist() == [True, False, True]
    assert [one.blocks["ego"].hidden.nnz for one in network.slices] == [0, 1, 0]
    assert lsm.read_matrix(files, layer_from_file_name=True).layers == (
        "phase1",
        "phase10",
        "phase2",
    )


@pytest.mark.parametrize("columns", [[], ["month"], ["kind"], ["month", "kind"], ["kind", "month"]])
def test_a_row_hides_its_pair_only_where_it_says(log, columns):
    network = lsm.read_edges(log, EGOS, period="month", layer="kind")
    hidden = network.hide(rows := log[["from", "to", *columns]][:15])
    gone = counted(rows, *columns)
    is_gone = [(*sorted(row[:2]), *row[2:]) in gone for row in log[rows.columns].to_numpy()]
    assert counts_of(hidden) == counted(log[~np.array(is_gone)], "month", "kind")
    assert hidden.events.counts.sum() == len(log) - sum(is_gone)
    if "month" in columns or not columns:  # these rows leave every pair some month
        assert any(ties.hidden.nnz for ties in hidden.blocks.values()) == (not columns)


LINES = "a x 1", "a b 2", "b y 2", "a x 4", "b c 4", "c x 5", "a b 5", "c y 6"


def test_a_line_is_observed_from_its_first_tie_to_its_last():
    network = phases(*LINES, egos=["a", "b", "c", "silent"], period_order=range(1, 7))
    assert network.observed().astype(int).to_numpy().tolist() == [
        [1, 1, 0, 1, 1, 0],  # nobody has a call in the third
        [0, 1, 0, 1, 1, 0],
        [0, 0, 0, 1, 1, 1],
        [1, 1, 0, 1, 1, 1],
    ]
    assert network.windows.tapped[:, 1].tolist() == [0, 1, 0, 0, 0, 0]
    # What is hidden must not show through the window.
    assert not network.hide([("a", "x", 1)]).observed().loc["a", "1"]


def test_given_taps_replace_the_default_and_no_call_is_lost(log):
    plain = phases(*LINES, egos=["a", "b", "c"])
    network = plain.tapped({"a": (1, 2), "b": (None, "2"), "c": (5, None)})
    assert network.windows.tapped.T.tolist() == [[1, 1, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1]]
    assert "'a' had calls with alters outside" in network.notes[-1]
    assert counts_of(network) == counts_of(plain)
    assert (network.windows.presence == 1).all()
    unseen = phases("a b 1", "a c 1", "a x 1", "b c 2", egos=["a", "b", "c"])
    unseen = unseen.tapped({"b": (2, 2), "c": (2, 2)}).slices[0].blocks["ego"].hidden
    assert np.argwhere(unseen.toarray()).tolist() == [[1, 2], [2, 1]]

    early = log[(log["month"] < "2024-03") | ~log[["from", "to"]].isin(["e0"]).any(axis=1)]
    dated = lsm.read_edges(early, EGOS, time="when").split("month")
    dated = dated.tapped({"e0": ("2023-06-01", "2024-03-05")})
    assert dated.observed().loc["e0"].tolist() == [True, True, True, False]
    with pytest.raises(lsm.InputError, match="split the network, and then"):
        dated.split("week")
    assert dated.tapped({"e0": (None, 2024)}).observed().loc["e0"].all()


def test_silence_says_more_about_a_busy_line_and_the_longer_it_lasts():
    sizes = {"steady": [20] * 6, "busy": [20] * 3, "slight": [1] * 3}
    rows = [
        f"{line} x{k} {period}"
        for line, own in sizes.items()
        for period, size in enumerate(own)
        for k in range(size)
    ]
    steady, busy, slight = phases(*rows, egos=sizes).windows.presence.T
    assert (steady == 1).all()
    assert busy[3] < 0.01 < 0.2 < slight[3] < slight[2] == 1
    assert slight[5] < slight[4] < slight[3]


def test_pseudonyms_keep_every_slice_and_no_label_in_a_name(log, tmp_path):
    log = log.replace({"e0": "0612345", "sms": "sms of 0612345"})
    network = lsm.read_edges(log, ["0612345", *EGOS[1:]], period="month", layer="kind")
    network = network.tapped({"e1": ("2024-01", None)})
    names = Pseudonyms.keyed(network, tmp_path / "key.csv")
    disguised = names.network(network, [tmp_path])
    renamed = log.replace(names.names | {"sms of 0612345": "layer 2"})
    assert counts_of(disguised) == counted(renamed, "month", "kind")
    assert disguised.events.layers == ("call", "layer 2")
    assert np.array(disguised.egos)[disguised.windows.is_given[0]] == [names.names["e1"]]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda net, _: net.split(), "either the every option or the at"),
        (lambda net, _: net.split("fortnight"), "every must be hour, day"),
        (lambda net, _: net.split("hour"), "over the limit of 400 periods"),
        (lambda net, _: net.split(at="01/03/2024"), "either of two"),
        (lambda net, _: net.split(at="2024-02-31"), "'2024-02-31' is no date"),
        (lambda net, _: net.split(at=["2025-01-01"]), "leaves none on one side"),
        (lambda net, _: net.hide([("e0", "e1", "2024-01")]), "a row of two labels."),
        (lambda net, _: net.split("month").hide([("e0", "e1", "May")]), "no period 'May'"),
        (lambda net, _: net.tapped({"e0": (1, 2)}), "has no periods"),
        (lambda net, _: net.split("month").tapped({"a0": (None, None)}), "'a0', which is no ego"),
        (lambda net, _: net.split("month").tapped({"e0": ("2024-03", "2024-02")}), "ends before"),
        (lambda net, _: net.split("month").tapped({"e0": "2024-03"}), "its first and its last"),
        (lambda _, log: lsm.read_edges(log).split("month"), "needs the time of each call"),
        (lambda _, log: lsm.read_edges(log, layer="when"), "over the limit of 20"),
        (lambda _, log: lsm.read_edges(log, undirected=["sms"]), "add the layer option"),
        (lambda _, log: lsm.read_edges(log, layer="kind", undirected=["fax"]), "names 'fax'"),
        (
            lambda _, log: lsm.read_edges(log, period="month", period_order=["x"]),
            "each period once",
        ),
        (lambda net, _: net.from_periods([net, net]), "Give a dict"),
        (lambda net, log: net.from_layers({1: net, 2: lsm.read_edges(log)}), "the same egos"),
        (
            lambda net, log: net.from_periods({1: net, 2: lsm.read_edges(log, directed=True)}),
            "differ in their direction",
        ),
    ],
)
def test_mistakes_are_named(log, act, message):
    with pytest.raises(lsm.InputError, match=message):
        act(lsm.read_edges(log, EGOS, time="when"), log)
