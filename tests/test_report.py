import csv
import re
import shutil
import signal
from dataclasses import replace

import networkx as nx
import openpyxl
import pandas as pd
import pytest

import torchlsm as lsm
from tests.networks import random_network
from torchlsm.report import page
from torchlsm.report.contents import Contents
from torchlsm.report.folder import MANIFEST, updating
from torchlsm.report.graph import write_graphml
from torchlsm.report.spreadsheets import write_csv, write_workbook

NAMES = ("report.html", "old.csv", "figures/map.png")


@pytest.fixture(scope="module")
def fit():
    network = replace(lsm.simulate(5, 0)[0], notes=("Left out <script>x</script> and Иван.",))
    return lsm.fit(network, preset="paper", restarts=1)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def run(folder, files, inputs=(), error=None):
    with updating(folder, NAMES, inputs) as scratch:
        (scratch / "figures").mkdir()
        for name, text in files.items():
            (scratch / name).write_text(text)
        if error:
            raise error


def test_the_page_is_self_contained_and_escapes_text(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "default-src 'none'" in html
    html = html[: html.index("</main>")]  # the browser test covers the scripts below
    assert "&lt;script&gt;x&lt;/script&gt; and Иван" in html
    assert "<script" not in html
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', html)
    )
    figures = set(re.findall(r'<figure id="(\w+)"', html))
    assert figures == {"positions", "link_probabilities", "ego_ties", "goodness_of_fit", "trace"}
    assert "not evidence of wrongdoing" in html
    assert f"{fit.coefficients().loc['alpha', 'mean']:.4g}" in html
    assert f"torchlsm {lsm.__version__}" in html


def test_a_failed_report_leaves_the_old_one(fit, tmp_path, monkeypatch):
    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(page, "render_page", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.report(tmp_path / "report.html")
    assert files_in(tmp_path) == {"report.html": "old"}


def test_goodness_of_fit_is_left_out_where_it_would_take_minutes(fit):
    class Large:
        network = lsm.simulate(1000, 0)[0]

    assert (Contents(fit).draws, Contents(Large).draws, Contents(Large, 7).draws) == (100, 0, 7)


def test_formulas_are_defused_and_other_labels_unchanged(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "+39-333-1234567", "\t=1"]
    plain = ["007", "+393331234567", "+39 333 123", "-1", "NA", "a=b", "Иван", 'a,"b"', "label"]
    labels = pd.Index(formulas + plain, name="label")
    write_csv(pd.DataFrame(-1e-9, labels, labels), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[1:] == [row[0] for row in rows] == [f"'{label}" for label in formulas] + plain
    assert float(rows[0][1]) == -1e-9


def test_labels_stay_text_in_the_workbook(tmp_path):
    labels = ["=1+1", "007", "+393331234567", "#N/A", "1e5", "bell\a"]
    table = pd.DataFrame({"=x": 0.5, "none": float("nan")}, pd.Index(labels, name="label"))
    write_workbook({"sheet": table}, tmp_path / "tables.xlsx")
    header, *rows = openpyxl.load_workbook(tmp_path / "tables.xlsx")["sheet"].rows
    assert [row[0].value for row in rows] == [*labels[:-1], "bell\\x07"]
    assert {cell.data_type for cell in (*header, *(row[0] for row in rows))} == {"s"}
    assert [cell.value for cell in rows[0][1:]] == [0.5, None]


@pytest.mark.parametrize("directed", [False, True])
def test_graphml_holds_every_tie_with_positions_and_clusters(tmp_path, directed):
    network = random_network(directed=directed)
    fit = lsm.fit(network, 1 + directed, preset="paper", restarts=1)
    write_graphml(Contents(fit), tmp_path / "network.graphml")
    graph = nx.read_graphml(tmp_path / "network.graphml")
    again = lsm.EgoNetwork.from_networkx(graph, network.egos, weight="weight")
    for name, ties in network.blocks.items():
        assert (again.blocks[name].counts != ties.counts).nnz == 0
    assert graph.nodes["0"]["z1"] == fit.positions().loc["0", "z1"]
    assert graph.nodes["0"]["cluster"] == fit.clusters().loc["0", "cluster"]
    assert (graph.nodes["6"]["role"], graph.nodes["6"]["cluster"]) == ("alter", 0)


def test_labels_that_differ_in_a_control_character_stay_distinct_in_graphml(tmp_path):
    network = replace(random_network(3, 0), egos=("a\x01", "a\x02", "a"))
    write_graphml(Contents(lsm.fit(network, preset="paper", restarts=1)), tmp_path / "n.graphml")
    assert len(nx.read_graphml(tmp_path / "n.graphml")) == 3


def test_the_furthest_pairs_are_of_all_egos_but_not_across_components():
    graph = nx.disjoint_union(nx.path_graph(70), nx.path_graph(2))
    contents = Contents(lsm.fit(lsm.EgoNetwork.from_networkx(graph), preset="paper", restarts=1))
    assert len(contents.furthest) == 70 * 69 // 2 + 1
    assert "Outside the largest: '70', '71'" in contents.summary


def test_ctrl_c_among_the_last_renames_does_not_mix_two_runs(tmp_path, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # off in a background job
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    run(tmp_path, dict.fromkeys(NAMES, "first"))
    monkeypatch.setattr(shutil, "copymode", lambda *_: signal.raise_signal(signal.SIGINT))
    run(tmp_path, dict.fromkeys(NAMES, "second"))
    assert {files_in(tmp_path)[name] for name in NAMES} == {"second"}
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_new_run_replaces_and_removes_only_earlier_outputs(tmp_path):
    run(tmp_path, dict.fromkeys(NAMES, "first"))
    (tmp_path / "figures" / "mine.png").write_text("mine")
    (tmp_path / "report.html").chmod(0o600)
    run(tmp_path, {"report.html": "second"})
    expected = {"report.html": "second", "figures/mine.png": "mine", MANIFEST: "report.html\n"}
    assert files_in(tmp_path) == expected
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600


def test_an_interrupted_run_changes_nothing(tmp_path):
    run(tmp_path, {"report.html": "first"})
    before = files_in(tmp_path)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(KeyboardInterrupt):
            run(folder, {"report.html": "second"}, error=KeyboardInterrupt)
    assert files_in(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == len(before)


def test_inputs_and_other_peoples_files_are_never_replaced(tmp_path):
    run(tmp_path, {"report.html": "first"})
    with pytest.raises(lsm.InputError, match="is an input"):
        run(tmp_path, {}, inputs=[tmp_path / "report.html"])
    (tmp_path / "old.csv").write_text("mine")
    with pytest.raises(lsm.InputError, match=r"old\.csv is not from an earlier run"):
        run(tmp_path, {"old.csv": "ours"})
    assert (tmp_path / "old.csv").read_text() == "mine"
