"""Several logs at once, calls that two lines logged, and the files that are refused."""

import gzip
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest

from tests.test_read_edges import ties
from torchlsm import InputError, read_edges, read_matrix
from torchlsm.cli.flags import as_flags
from torchlsm.data.node_table import read_node_table
from torchlsm.data.readers import limits


@pytest.fixture
def write(tmp_path):
    def write(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return [tmp_path / f"{name}.csv" for name in texts]

    return write


@pytest.mark.parametrize(("caller", "callee"), [("from", "to"), ("who", "whom")])
def test_columns_are_matched_across_files_by_name(write, caller, callee):
    paths = write(
        a=f"{caller},{callee},n\n1,2,3\n",
        b=f"N;{callee.upper()};{caller.title()}\n4;3;2\n",
        silent=f"{caller},{callee},n\n",
    )
    frame = pd.DataFrame({callee: [1], caller: [3], "n": [5]})
    net = read_edges([*paths, frame], count="n", directed=True)
    assert ties(net) == {("1", "2"): 3, ("2", "3"): 4, ("3", "1"): 5}
    assert net.notes[2].startswith("Read 0 rows from silent.csv")
    assert "Used 3 of 3 rows, which gave 3 ties." in net.notes


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("from,to\nA,\n", "Row 2 of b.csv has nothing"),
        ("from,to\nA,3.9E+11\n", r"'3.9E\+11' in b.csv"),
        ("", "b.csv is empty"),
    ],
)
def test_errors_name_the_file(write, second, message):
    with pytest.raises(InputError, match=message):
        read_edges(write(a="from,to\nA,B\n", b=second))


def test_a_list_holds_each_source_once(write, tmp_path):
    (path,) = write(a="from,to\nA,B\n")
    (tmp_path / "may").mkdir()
    frame = pd.read_csv(path)
    for twice in ([path, tmp_path / "may/../a.csv"], [frame, frame]):
        with pytest.raises(InputError, match="given twice"):
            read_edges(twice)
    for wrong in ([], [("A", "B")]):
        with pytest.raises(InputError, match="Give a path or a DataFrame"):
            read_edges(wrong)
    (tmp_path / "may/a.csv").write_text("from,to\nB,A\n")
    net = read_edges([path, tmp_path / "may/a.csv"])
    assert ties(net) == {("A", "B"): 2}
    assert str(tmp_path / "may/a.csv") in net.notes[1]
    assert net.notes[2].startswith("Added up the counts of 1 pair found in more than one file")


@pytest.mark.parametrize("ego_column", [None, "target"])
def test_a_call_that_both_lines_logged_counts_once(write, ego_column):
    paths = write(
        a="Direction,Other party,Target\nOut,B,A\nOut,B,A\nIn,B,A\nIn,x,A\n",
        b="target,other_party,direction\nB,A,Incoming\nB,A,Missed\nB,A,Outgoing\nB,A,Outgoing\n",
    )
    net = read_edges(paths, ego_column=ego_column, directed=True)
    assert ties(net) == {("A", "B"): 2, ("B", "A"): 2, ("x", "A"): 1}
    net = read_edges(paths, ego_column=ego_column)
    assert ties(net) == {("A", "B"): 4, ("A", "x"): 1}
    assert net.notes[2].startswith("Used 5 of 8 rows")
    assert net.notes[3].startswith("Left out 3 rows that the other line logged too")
    assert ("ego_column option" in net.notes[-1]) == (ego_column is None)


@pytest.mark.parametrize("text", ["user,other\nA,B\nB,A\n", "user,other,direction\nA,B,1\nB,A,2\n"])
def test_without_directions_double_counting_is_noted(write, text):
    net = read_edges(write(a=text))
    assert ties(net) == {("A", "B"): 2}
    assert "counts twice if both logged it" in net.notes[1]
    assert "--direction option" in as_flags(net.notes[1])


def test_each_file_is_the_log_of_the_line_in_its_name(write):
    paths = write(
        CDR_3331234567_May="Phone,Type\n+39 333 999 9999,Outgoing\n112,Incoming\n",
        CDR_3339999999_May="Type,Phone\nIncoming,333 1234567\n",
    )
    net = read_edges(paths, ego_from_file_name=True, phone_region="IT", directed=True)
    first, second = net.egos
    assert (first, second) == ("+393331234567", "+393339999999")
    assert ties(net) == {(first, second): 1, ("112", first): 1}


def test_every_sheet_of_calls_is_read_and_the_others_are_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "taps.xlsx") as book:
        for name, columns in {
            "Suspects": {"name": ["A", "B"], "role": ["boss", "driver"]},
            "A": {"from": ["A"], "to": ["x"]},
            "Blank": {},
            "B": {"To": ["B"], "From": ["y"]},
        }.items():
            pd.DataFrame(columns).to_excel(book, sheet_name=name, index=False)
    net = read_edges(path, egos=path, directed=True)
    assert (net.egos, ties(net)) == (("A", "B"), {("A", "x"): 1, ("y", "B"): 1})
    assert net.notes[1].startswith("Left out sheet 'Suspects' of taps.xlsx")
    assert "Read only sheet 'Suspects' of taps.xlsx, and not 'A', 'B'." in net.notes
    with pytest.warns(UserWarning, match="and not 'A', 'B'"):
        assert list(read_node_table(path)["role"]) == ["boss", "driver"]


def test_parquet_keeps_types_and_numbers_its_rows_from_one(tmp_path):
    long = 2**53 + 1
    frame = pd.DataFrame({"from": ["007", "8"], "to": pd.array([long, None], "Int64")})
    frame.to_parquet(path := tmp_path / "calls.parquet")
    with pytest.raises(InputError, match=r"Row 2 of calls\.parquet has nothing in column 'to'"):
        read_edges(path)
    frame[:1].set_index("from").to_parquet(path)
    net = read_edges(path, egos=path)
    assert (net.egos, net.alters) == (("007",), (str(long),))
    assert read_node_table(path)["to"].to_dict() == {"007": long}


@pytest.mark.parametrize("read", [read_edges, read_matrix, read_node_table])
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("ties.DL", "", "UCINET.*export"),
        ("ties.##h", "", "UCINET.*export"),
        ("ties.txt", "DL n=2\nformat=edgelist1\ndata:\n1 2\n", "UCINET.*export"),
        ("ties.dot", "", "export GraphML"),
        ("ties.xls", "", "save it as xlsx or CSV"),
        ("ties.zip", "", "unpack"),
        ("ties.parquet", "from,to\n", "not a valid Parquet file"),
        ("ties.xlsx", "from,to\n", "Cannot read"),
    ],
)
def test_other_formats_get_advice(tmp_path, read, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["calls.csv", "calls.xlsx", "calls.parquet", "calls.graphml"])
def test_a_url_is_refused_unopened(monkeypatch, name):
    for network_call in ("socket.socket", "socket.getaddrinfo"):
        monkeypatch.setattr(network_call, lambda *_, **__: pytest.fail("went to the network"))
    url = f"https://host.invalid/{name}"
    frame = pd.DataFrame([["A", "B"]])
    for read in (read_edges, read_matrix, read_node_table, lambda egos: read_edges(frame, egos)):
        for path in (url, Path(url)):
            with pytest.raises(InputError, match="is a URL"):
                read(path)


@pytest.mark.parametrize(
    ("read", "name", "unit", "most"),
    [
        (read_edges, "a.csv", "bytes", 200),
        (read_edges, "a.csv.gz", "bytes", 200),
        (read_edges, "a.csv", "rows", 99),
        (read_edges, "a.parquet", "rows", 99),
        (read_edges, "a.csv", "cells", 199),
        (read_edges, "a.xlsx", "bytes of XML", 10_000),
        (read_edges, "a.graphml", "bytes of XML", 100),
        (read_matrix, "a.csv", "matrix cells", 199),
        (read_matrix, "a.parquet", "matrix cells", 199),
    ],
)
def test_limits_are_stated(tmp_path, monkeypatch, read, name, unit, most):
    frame = pd.DataFrame({"from": ["A"] * 100, "to": "B"})
    frame.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes()))
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx")
    nx.write_graphml(nx.path_graph(3), tmp_path / "a.graphml")
    monkeypatch.setitem(limits.MOST, unit, most)
    with pytest.raises(InputError, match=f"{name} is over the limit of {most:,} {unit};"):
        read(tmp_path / name)
