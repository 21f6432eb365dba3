import gzip

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from torchlsm import EgoNetwork, InputError, read_edges

CLEAN = "caller,callee,seconds\nAnna,Bob,5\nBob,Anna,60\nAnna,Carl,7\nDora,Bob,31\n"
TIES = {("Anna", "Bob"): 2, ("Anna", "Carl"): 1, ("Bob", "Dora"): 1}
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def write(tmp_path):
    def write(text, name="calls.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def ties(net):
    """Counts by (from, to); an undirected pair is in alphabetical order."""
    found = {}
    for name, block in net.blocks.items():
        columns = net.egos if name == "ego" else net.alters
        for (i, j), count in block.counts.todok().items():
            pair = (columns[j], net.egos[i]) if name == "incoming" else (net.egos[i], columns[j])
            found[pair if net.directed else tuple(sorted(pair))] = count
    return found


def sizes(net):
    return len(net.egos), len(net.alters), net.n_ego_ties, net.n_alter_ties


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        BODY,
        "\ufeff" + CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "|", "\t", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,,\n", ",,\n")),
        "Call records, March\nPage 1\n\n" + CLEAN.replace(",", ";"),
        "Call records\n\n" + BODY,
        "Exported,by,us\n" + CLEAN,
        "Exported:,today\nwho,whom,seconds\n" + BODY,
        " CALLER ,Callee,Seconds\n" + BODY,
        "Person 1,Person 2,seconds\n" + BODY,
        CLEAN + "caller,callee,seconds\n",
        CLEAN.replace(",", ";").replace("5", "5,5").replace("60", "6,0").replace("7", "7,1"),
        "caller,callee,tags\n" + BODY.replace("\n", ";x\n"),
        "Calls, March\nRome, Italy\nfrom;to;s\n" + BODY.replace(",", ";").replace("\n", ",5\n"),
        CLEAN.replace("Anna", '"Anna"').replace("60", '"a; b\nc"'),
        "n,To,From\n1,Bob,Anna\n2,Anna,Bob\n3,Carl,Anna\n4,Bob,Dora\n",
        ",x,y\n0,Bob,Anna\n1,Anna,Bob\n2,Carl,Anna\n3,Bob,Dora\n",
        "Anna,Bob\nBob,Anna,late\nAnna,Carl,short\nDora,Bob,long\n",
    ],
)
def test_untidy_files_give_the_clean_network(write, text):
    net = read_edges(write(text))
    assert (net.egos, ties(net)) == (("Anna", "Bob", "Carl", "Dora"), TIES)


def test_other_containers(write, tmp_path):
    frame = pd.read_csv(write(CLEAN))
    frame.to_excel(tmp_path / "calls.xlsx", startrow=2, startcol=1, index=False)
    (tmp_path / "calls.tsv.gz").write_bytes(gzip.compress(CLEAN.replace(",", "\t").encode()))
    for data in (frame, tmp_path / "calls.xlsx", str(tmp_path / "calls.tsv.gz")):
        assert ties(read_edges(data)) == TIES
    assert ties(read_edges(write(CLEAN.replace(",", " ")), separator=" ")) == TIES


def test_a_workbook_keeps_long_numbers_on_every_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "calls.xlsx") as book:
        for sheet in ("May", "June"):
            rows = pd.DataFrame({"from": [393331234567, "NA"], "to": ["0612", 7]})
            rows.to_excel(book, sheet_name=sheet, index=False)
    net = read_edges(tmp_path / "calls.xlsx")
    assert net.egos == ("0612", "393331234567", "7", "NA")
    assert ties(net) == {("0612", "393331234567"): 2, ("7", "NA"): 2}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(write, encoding):
    path = write("from,to\nNiccolò,Bob\n", encoding=encoding)
    with pytest.raises(InputError, match="encoding option"):
        read_edges(path)
    assert read_edges(path, encoding=encoding).egos == ("Bob", "Niccolò")


def test_labels_are_unchanged_text(write):
    labels = ["+393331234567", "0612345678", "NA", "null", "1651997092", "<b>x</b>", "=1+1"]
    labels += ["$a_b$", "محمد", "Иван", "10.1.11.100", "10.11.1.100", "#7", "O'Neil"]
    net = read_edges(write("".join(f"{label},hub\n" for label in labels)), egos=["hub"])
    assert net.alters == tuple(sorted(labels))


@pytest.mark.parametrize(
    ("text", "header", "egos"),
    [
        ("A,B\nC,D\n", None, "ABCD"),
        ("A,B\nC,D\n", True, "CD"),
        ("A,B\n", None, "AB"),
        ("u,v\n1,2\n", None, "12"),
        ("u,v\n1,2\n", False, "12uv"),
        ("x,1\n2,3\n", None, "123x"),
        ("u,v\nu,2\n", None, "2uv"),
        ("node1,node2\na,b\n", None, "ab"),
        ("id1,id2\nid3,id4\n", None, ("id1", "id2", "id3", "id4")),
    ],
)
def test_the_first_row_is_a_header_unless_it_looks_like_data(write, text, header, egos):
    assert read_edges(write(text), header=header).egos == tuple(egos)


@pytest.mark.parametrize(
    "text",
    [
        "Zed\nBob\nAnna\n",
        "suspects\nZed\nBob\nAnna\nBob\n",
        "Tapped lines, May\n\nName\r\n Zed \r\nBob\r\nAnna",
        "rank;who\n1;Zed\n2;Bob\n3;Anna\n",
        "Zed,Bob,Anna\n",
    ],
)
def test_an_ego_file_keeps_its_order_and_its_silent_egos(write, text):
    net = read_edges(write(CLEAN), write(text, "egos.csv"))
    assert (net.egos, net.alters, ties(net)) == (("Zed", "Bob", "Anna"), ("Carl", "Dora"), TIES)
    assert "Kept 1 ego with no calls: 'Zed'." in net.notes


@pytest.mark.parametrize(
    "egos", [[101, 102], np.array([101.0, 102.0]), {102, 101}, pd.DataFrame({"id": [101, 102]})]
)
def test_egos_given_as_numbers_match_text(write, egos):
    net = read_edges(write("101,7\n102,101\n"), egos)
    assert (net.egos, net.alters) == (("101", "102"), ("7",))


def test_a_region_merges_the_spellings_of_a_number(write):
    path = write("+39 333 123 4567,A\n00393331234567,A\n333-1234567,9\n3339999999,A\n")
    net = read_edges(path, ["333 1234567"], exclude="+393339999999", phone_region="IT")
    assert ties(net) == {("+393331234567", "A"): 2, ("+393331234567", "9"): 1}
    assert "Merged 2 extra spellings of phone numbers." in net.notes
    spellings = r"'\+39 333 123 4567', '00393331234567', '333-1234567'.*phone_region"
    with pytest.raises(InputError, match=spellings):
        read_edges(path)


def test_silent_egos_that_are_unlike_the_others_are_not_a_header(write):
    net = read_edges(write(CLEAN), write("name\nJo-Ann\nMary Lou\nBob\n", "egos.csv"))
    assert net.egos == ("Jo-Ann", "Mary Lou", "Bob")


def test_invisible_differences_are_the_same_person(write):
    net = read_edges(write("from,to\nZoë B,1\nZoe\u0308\xa0B,\u202a1\u202c\n"))
    assert ties(net) == {("1", "Zoë B"): 2}


def test_a_float_is_the_same_person(write):
    assert ties(read_edges(write("3331234567.0,1\n3331234567,1\n"))) == {("1", "3331234567"): 2}


def test_the_notes_account_for_every_row(write):
    rows = ["A,B,1"] * 3 + ["B,A,1"] * 2 + ["A,A,1", "x,y,1", "A,9,1", "B,z,0", "A,x,4"]
    path = write("from,to,calls\n" + "\n".join(rows))
    options = {"egos": ["A", "B"], "count": "Calls", "exclude": [9, 8]}
    net = read_edges(path, **options)
    assert (net.alters, ties(net)) == (("x",), {("A", "B"): 5, ("A", "x"): 4})
    assert net.notes == (
        "Read 10 rows from calls.csv, with the ends in column 'from' and column 'to'.",
        "Used 6 of 10 rows, which gave 2 ties, after merging 4 repeats of a pair into its count.",
        "Left out 1 row with an excluded label.",
        "Left out 1 row from a node to itself (self-calls).",
        "Left out 1 row between two non-egos.",
        "Left out 1 row with a count of 0.",
        "Left out 2 nodes with no tie to an ego.",
        "The data has no '8' to exclude.",
    )
    directed = read_edges(path, directed=True, **options)
    assert ties(directed) == {("A", "B"): 3, ("B", "A"): 2, ("A", "x"): 4}


def test_unused_weights_and_lookalike_labels_are_noted(write):
    notes = " ".join(read_edges(write("from,to,weight\nAnna,Bob,2\nanna,Bob,3\n")).notes)
    assert "pass count='weight'" in notes
    assert "different nodes: 'Anna', 'anna'" in notes


@pytest.mark.parametrize(
    "options", [{}, {"direction": "Direction"}, {"source": 1, "target": 0, "direction": 2}]
)
def test_incoming_and_missed_rows_point_to_the_user(write, options):
    path = write("user,other,direction\n02,x,Outgoing\n02,y,Incoming\n01,02,MISSED\n")
    net = read_edges(path, ego_column="user", directed=True, **options)
    assert net.egos == ("01", "02")
    assert ties(net) == {("02", "x"): 1, ("y", "02"): 1, ("02", "01"): 1}


def test_caller_and_callee_are_not_reversed_unasked(write):
    path = write("caller,callee,direction\nA,B,Incoming\n")
    assert ties(read_edges(path, directed=True)) == {("A", "B"): 1}


def test_service_numbers_are_named():
    rows = [(ego, other) for ego in "ABCDE" for other in ("9", f"{ego}1", f"{ego}2")]
    rows += [(ego, other) for ego in "AB" for other in ("Withheld", "friend")]
    notes = read_edges(pd.DataFrame(rows), list("ABCDE")).notes
    nine, withheld = (note for note in notes if "service" in note)
    assert nine.startswith("'9' is tied to 5 of 5 egos")
    assert withheld.endswith("exclude=['Withheld'].")


def test_row_order_does_not_matter():
    rows = pd.DataFrame(np.random.default_rng(0).integers(30, size=(80, 2)))
    first, second = (read_edges(r, [5, 3, 8]) for r in (rows, rows.sample(frac=1, random_state=0)))
    assert (first.egos, first.alters) == (("5", "3", "8"), second.alters)
    assert (first.X.toarray() == second.X.toarray()).all()


@pytest.mark.parametrize(
    ("suffix", "save"), [("graphml", nx.write_graphml), ("gexf", nx.write_gexf)]
)
def test_graph_files(tmp_path, suffix, save):
    graph = nx.DiGraph([("b", "a", {"weight": 2}), ("a", "b", {"weight": 3})])
    graph.add_node("alone")
    save(graph, path := tmp_path / f"graph.{suffix}")
    assert read_edges(path).egos == ("b", "a", "alone")
    assert ties(read_edges(path, count="weight", directed=True)) == {("b", "a"): 2, ("a", "b"): 3}
    path.write_text("from,to")
    with pytest.raises(InputError, match="not a valid graph file"):
        read_edges(path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("from,to\nA,B\n\nC,\n", {}, "Row 4 of calls.csv has nothing in column 'to'"),
        ("1,\n2,3\n4,5\n", {}, "Row 1 of calls.csv has nothing in column 1"),
        ("from,to\nA,B\nRossi, M,B\n", {}, "Row 3 .* more cells than the header"),
        ('from,to\nA,"B\nC,D\n', {}, "check its quotes"),
        ('from,to\nA,"B\nC,D"\n', {}, "unclosed quote"),
        ("3.93331E+11,A\n1,A\n", {}, r"spreadsheet has destroyed the digits of '3.93331E\+11'"),
        ("07610039694,1\n", {"egos": [7610039694]}, "'07610039694', '7610039694' look like one"),
        (CLEAN, {"egos": [101, 102]}, "egos are '101', '102', while the data has 'Anna', 'Bob'"),
        (CLEAN, {"egos": "absent.csv"}, "Cannot read absent.csv"),
        (CLEAN, {"egos": ["Anna"], "exclude": "Anna"}, "Every ego"),
        (CLEAN, {"egos": ["Anna"], "ego_column": 0}, "not both"),
        (CLEAN, {"count": "n"}, "no column 'n' .* 'caller', 'callee', 'seconds'"),
        (CLEAN, {"source": "caller"}, "both the source and the target"),
        (CLEAN, {"direction": "seconds"}, "Row 2 .* direction '5'"),
        (CLEAN, {"phone_region": "Italy"}, "country code"),
        *(
            (CLEAN.replace("60", count), {"count": 2}, f"Row 3 .* count '{count}'.* whole number")
            for count in ("-1", "0.5", "inf", "many", "2.000")
        ),
        ("when,x,y\n2020-01-01 10:00,A,B\n", {}, "'when' holds times.* source and target"),
        ("k,x,y\n" + "".join(f"{k},A,B\n" for k in range(5)), {}, "holds row numbers"),
        ("other,direction\n1,Incoming\n", {}, "holds directions"),
        (",A,B\nA,0,1\nB,1,0\n", {}, "use read_matrix"),
        ("A B\nC D\n", {}, "separator option"),
        ("from,to\n", {}, "no rows of calls"),
        ("", {}, "is empty"),
    ],
)
def test_faults_are_named(write, text, options, message):
    with pytest.raises(InputError, match=message):
        read_edges(write(text), **options)


def test_a_missing_end_in_a_frame_is_named():
    with pytest.raises(InputError, match="Row 1 of the DataFrame has nothing in column 'to'"):
        read_edges(pd.DataFrame({"from": [1, 2], "to": [3, None]}))


def test_nodobo_as_received(data_dir):
    path = data_dir / "as_received" / "nodobo_log.csv"
    net = read_edges(path, ego_column="user")
    assert sizes(net) == (27, 683, 35, 835)
    assert all(ego.startswith("07") for ego in net.egos)
    services = [note for note in net.notes if "likely a service" in note]
    assert services[0].startswith("'9' is tied to 21 of 27 egos")
    assert any(note.startswith("'044' is tied to 5") for note in services)  # it never calls out
    assert sizes(read_edges(path, ego_column="user", exclude=["9"])) == (27, 682, 35, 814)
    logged = read_edges(path, ego_column="user", exclude=["9"], directed=True)
    tidy = read_edges(data_dir / "nodobo/edges.csv", data_dir / "nodobo/egos.csv", directed=True)
    assert [x.sum() for x in logged.X] == [x.sum() for x in tidy.X]


def test_other_files_as_received(data_dir):
    assert sizes(read_edges(data_dir / "as_received/montagna_calls.csv")) == (100, 0, 124, 0)
    path = data_dir / "as_received/lesmis.graphml"
    graph = nx.read_graphml(path)
    named = nx.relabel_nodes(graph, dict(graph.nodes(data="name")))
    net, expected = read_edges(path), EgoNetwork.from_networkx(named)
    assert (len(net.egos), net.egos[11]) == (77, "Valjean")
    assert (net.egos, ties(net), net.n_ego_ties) == (expected.egos, ties(expected), 254)
