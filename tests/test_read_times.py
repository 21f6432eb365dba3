"""Each call's time and kind."""

from collections import Counter
from datetime import date

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from tests.test_read_edges import ties
from torchlsm import InputError, read_edges
from torchlsm.cli.pseudonyms import Pseudonyms

MOMENT = "2024-03-13T14:05:00"


@pytest.fixture
def read(tmp_path):
    def read(*times, **options):
        rows = "".join(f"a;x{k};{time}\n" for k, time in enumerate(times))
        (tmp_path / "calls.csv").write_text(f"from;to;when\n{rows}", encoding="utf-8")
        return read_edges(tmp_path / "calls.csv", **{"time": "when"} | options)

    return read


def times_of(net):
    return net.events.times.astype(str).tolist()


def calls_of(net):
    events = net.events
    kinds = [events.layers[k] for k in events.kinds]
    return sorted(zip(*net.labels.to_numpy()[events.ends], times_of(net), kinds, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        *("2024-03-13 14:05", "2024-03-13T14:05:00.250Z", "2024-03-13T15:05:00+01:00"),
        *("13/03/2024 14:05", "3/13/24 2:05 PM", "13.03.2024 14.05.00", "2024/03/13 14.05"),
        *("13-MAR-24 02.05.00.000000 PM", "March 13, 2024 2:05pm", "14:05 13/03/2024"),
        *("Wed Mar 13 15:05:00 +0100 2024", "Wed, 13 Mar 2024 07:05:00 -0700 (PDT)"),
        *("2024-03-13 15:05 CET", "2024-03-13 15:05 GMT+1", "20240313140500"),
        *("1710338700", "1710338700000", "45364.586805556", "45364,586805556"),
    ],
)
def test_spellings_of_one_time(read, text):
    assert times_of(read(text)) == [MOMENT]


@pytest.mark.parametrize(
    ("texts", "options", "expected"),
    [
        (["01/02/2024", "13/02/2024"], {}, ["2024-02-01", "2024-02-13"]),
        (["01/02/2024", "01/13/2024"], {}, ["2024-01-02", "2024-01-13"]),
        (["01/02/2024"], {"day_first": True}, ["2024-02-01"]),
        (["01/02/2024"], {"day_first": False}, ["2024-01-02"]),
        (["1.2.2024 0h00"], {"time_format": "%d.%m.%Y %Hh%M"}, ["2024-02-01"]),
        (
            ["2024-06-30 22:00Z", "2024-01-31 23:00Z", "2024-03-01"],
            {"time_zone": "Europe/Rome"},
            ["2024-07-01", "2024-02-01", "2024-03-01"],
        ),
        (["2024-03-01", "", "NULL"], {}, ["2024-03-01", "NaT", "NaT"]),
    ],
)
def test_a_column_is_read_one_way(read, texts, options, expected):
    assert [one.removesuffix("T00:00:00") for one in times_of(read(*texts, **options))] == expected


@pytest.mark.parametrize(
    "column",
    [
        pd.to_datetime(["2024-03-13"]),
        pd.to_datetime(["2024-03-13 01:00"]).tz_localize("Europe/Rome"),
        pd.array([date(2024, 3, 13)], "date32[pyarrow]"),
        [date(2024, 3, 13)],
        [1710288000],
    ],
)
def test_typed_columns(column):
    frame = pd.DataFrame({"from": "a", "to": "b", "when": column})
    assert times_of(read_edges(frame, time="when")) == ["2024-03-13T00:00:00"]


def test_a_date_and_a_clock_column():
    frame = pd.DataFrame({"from": "a", "to": "b", "day": "13/03/2024", "at": ["14:05", None]})
    assert times_of(read_edges(frame, time=["day", "at"])) == [MOMENT, "2024-03-13T00:00:00"]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["01/02/2024", "03/04/2024"], {}, "either way round; pass day_first=True"),
        (["13/02/2024", "02/14/2024"], {}, "both ways round"),
        (["24/03/01", "24/03/02"], {}, "after the year"),
        (["2024-01-03", "2024-02-04", "13/03/2024"], {}, "spreadsheet may have swapped"),
        (["01/02/2024", "01/13/2024"], {"day_first": True}, "Row 3 .* '01/13/2024'"),
        *(([text], {}, "Row 2 .* cannot be read") for text in ("10:05", "March 1", "2024-02-30")),
        (["2024-03-01 10:00 IST"], {}, "time_zone option"),
        (["2024-03-01 10:00Z", "2024-03-01 10:00"], {}, "Some times have a zone"),
        (["1", "2"], {}, "numbers such as 2"),
        ([""], {}, "No call has a time"),
        ([MOMENT], {"time_zone": "Rome"}, "not a time_zone"),
        ([MOMENT], {"time_format": "%H:%M"}, "has no year"),
        ([MOMENT], {"since": "soon"}, "write a date as"),
        ([MOMENT], {"since": "01/02/2024"}, "In the since option"),
        ([MOMENT], {"until": "2024-01-01"}, "none lies within"),
        ([MOMENT], {"time": None, "since": "2024-01-01"}, "add the time option"),
    ],
)
def test_faults_are_named(read, texts, options, message):
    with pytest.raises(InputError, match=message):
        read(*texts, **options)


def test_the_window_holds_its_start_but_not_its_end(read):
    texts = "2024-02-29 23:59:59", "2024-03-01", "2024-03-31 23:59", "2024-04-01", ""
    net = read(*texts, since="2024-03-01", until=date(2024, 4, 1), egos=["a"])
    assert net.alters == ("x1", "x2")
    reasons = "before 2024-03-01", "at or after 2024-04-01", "whose time is unknown"
    assert {f"Left out 1 row {reason}." for reason in reasons} <= set(net.notes)


@pytest.mark.parametrize("n_days", [3, 28])
def test_an_absurd_date_keeps_its_tie_and_loses_its_time(read, n_days):
    texts = ["1980-01-06", *(f"2024-03-{day + 1:02}" for day in range(n_days))]
    net = read(*texts)
    assert (net.n_ego_ties, times_of(net).count("NaT")) == (n_days + 1, 1)
    assert "time of 1 row as unknown, since the date (1980)" in " ".join(net.notes)
    assert "from 2024-03-01 to" in " ".join(net.notes)
    assert "NaT" not in times_of(read(*texts, since="1980-01-01"))


def test_a_long_history_is_not_absurd(read):
    assert "NaT" not in times_of(read(*(f"{year}-01-01" for year in range(1900, 2020, 10))))


def test_lines_tapped_in_different_months_both_count():
    rows = [("A", "B", "Out", "2024-01-05"), ("B", "A", "In", "2024-06-05")]
    frame = pd.DataFrame(rows, columns=["user", "other", "direction", "when"])
    assert ties(read_edges(frame, time="when")) == {("A", "B"): 2}
    assert ties(read_edges(frame.assign(when="2024-01-05"), time="when")) == {("A", "B"): 1}


def test_edges_of_a_graph_file_have_times_and_kinds(tmp_path):
    graph = nx.MultiGraph([("a", "b", {"at": MOMENT, "kind": kind}) for kind in ("sms", "call")])
    nx.write_graphml(graph, path := tmp_path / "calls.graphml")
    net = read_edges(path, time="at", layer="kind")
    assert calls_of(net) == [("a", "b", MOMENT, "call"), ("a", "b", MOMENT, "sms")]


@pytest.mark.parametrize("directed", [False, True])
def test_calls_follow_their_ties(tmp_path, directed):
    rng, egos = np.random.default_rng(0), ["n3", "n0", "n1", "n2"]
    log = pd.DataFrame(rng.integers(14, size=(150, 2)), columns=["from", "to"]).map("n{}".format)
    log["when"] = (np.datetime64(MOMENT) + rng.integers(10**7, size=len(log))).astype(str)
    log["kind"] = rng.choice(["call", "n1", "sms"], len(log))
    rows = sorted(row for row in map(tuple, log.to_numpy()) if row[0] != row[1])
    rows = [row for row in rows if {*row[:2]} & {*egos}]
    parts = [log[:70], log[70:]]
    net = read_edges(parts, egos, directed=directed, time="when", layer="kind")
    assert (calls_of(net), net.events.layers) == (rows, ("call", "n1", "sms"))
    assert read_edges(parts, egos, directed=True).events is None
    assert read_edges(parts, egos).events.counts.sum() == len(rows)  # for who called whom

    hidden = net.hide([row[:2] for row in rows[::5]])
    for part in (
        net.filter_alters(3),
        net.select_alters(np.array([4, 1])),
        net.without_alters(),
        hidden,
    ):
        pairs = [row[:2] if directed else tuple(sorted(row[:2])) for row in calls_of(part)]
        assert Counter(pairs) == ties(part) != ties(net)
        assert set(calls_of(part)) < set(rows)

    names = Pseudonyms.keyed(net, tmp_path / "key.csv")
    disguised = names.network(net, [tmp_path])
    assert calls_of(disguised) == sorted(tuple(names.names.get(x, x) for x in row) for row in rows)
    assert (np.diff(disguised.events.ends[0]) >= 0).all()  # the log's own order is gone


def test_kinds_ignore_letter_case():
    frame = pd.DataFrame({"from": "a", "to": "b", "kind": ["sms", "SMS", "call"]})
    events = read_edges(frame, layer="kind").events
    assert (events.layers, events.kinds.tolist(), events.times) == (
        ("SMS", "call"),
        [0, 0, 1],
        None,
    )


def test_nodobo_by_time(data_dir):
    net = read_edges(data_dir / "as_received/nodobo_log.csv", ego_column="user", time="timestamp")
    known = net.events.times[~np.isnat(net.events.times)].astype("datetime64[M]")
    assert (str(known.min()), str(known.max()), net.n_alter_ties) == ("2010-09", "2011-01", 835)
    assert "time of 31 rows as unknown, since the date (1980)" in " ".join(net.notes)
