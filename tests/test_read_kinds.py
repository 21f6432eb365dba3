"""Each kind of file that is easy to misread, in Python and by the command."""

import ast
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.test_read_edges import ties
from torchlsm import InputError, cli, read_edges, read_matrix
from torchlsm.cli.flags import as_flags

ODD_FILES = Path(__file__).parent / "odd_files"
A, B, C = "9000000001", "9000000002", "9000000003"
DIRECTED, MATRIX = {"directed": True}, {"matrix": True}
TRIANGLE = "1-2 1-3 2-3"
SQUARE = ",A,B,C\nA,0,2,1\nB,2,0,3\nC,1,3,0\n"
PAJEK = '*Vertices 3\n1 "Ann" 0.1 0.2\n2 "Bob"\n3 Cy\n'
GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    '<key id="w" for="edge" attr.name="n" attr.type="int"><default>4</default></key>'
    '<key id="k" for="node" attr.name="label" attr.type="string"/><graph edgedefault="undirected">'
    '<node id="a"><data key="k">Ann</data></node><node id="b"><data key="k">{}</data></node>'
    '<node id="c"><data key="k">Cy</data></node><edge source="a" target="b"/>'
    '<edge source="b" target="c"><data key="w">2</data></edge></graph></graphml>'
)
MARKET = "%%MatrixMarket matrix coordinate integer general\n"

# A file is the name of one in odd_files, the text of a CSV file, or a name and its text.
# In the ties, a-b is undirected, a>b is directed and *2 is a count.
READ = [
    # The ends
    ("carrier.csv", {"ego_column": "Target No"}, f"{A}-{B} {A}-{C} {B}-{C}"),
    ("carrier.csv", DIRECTED, f"{A}>{B} {C}>{A} {B}>{C}"),
    ("codes_first.csv", {"source": 2, "target": 3}, "p-q*2 p-r q-r"),
    ("ID,A_PARTY,IMEI,B_PARTY\n7,1,355,2\n8,2,356,3\n", {}, "1-2 2-3"),
    ("Calling (A) Party Number,IMSI,Called (B) Party Number\n1,4,2\n", DIRECTED, "1>2"),
    ("Edges,,Visual\nColor,Vertex 1,Vertex 2\nred,a,b\nred,b,c\n", {}, "a-b b-c"),
    ('"","V1","V2"\n"1","a","b"\n"2","b","c"\n', {}, "a-b b-c"),
    ("E,a,3\nE,b,1\nE,c,1\nE,d,2\nE,e,9\n", {}, "E-a E-b E-c E-d E-e"),
    ("1 2 5\n1 3 7\n4 2 9\n", {"count": 2}, "1-2*5 1-3*7 2-4*9"),
    ("1 2 5\n1 3 7\n4 2 9\n", {}, "1-2 1-3 2-4"),
    # Tables that are no lists
    ("two_mode.csv", MATRIX, "ann-m1 ann-m3 bob-m1 bob-m2 cy-m2 cy-m3 cy-m4"),
    ("two_mode.csv", MATRIX | {"exclude": ["m1", "cy"]}, "ann-m3 bob-m2"),
    ("id,m1,m2\n1,1,0\n2,0,3\n3,1,0\n4,0,0\n", MATRIX, "1-m1 2-m2*3 3-m1"),
    ('"","V1","V2","V3"\n"1",0,1,0\n"2",0,0,2\n"3",0,0,0\n', MATRIX, "1>2 2>3*2"),
    ('"","X7","A.B"\n"7",0,1\n"A B",0,0\n', MATRIX | {"exclude": ["A B"]}, ""),
    (SQUARE, MATRIX | {"directed": False, "egos": ["A"]}, "A-B*2 A-C"),
    (SQUARE, MATRIX | {"exclude": ["B"]}, "A>C C>A"),
    (("ties.adjlist", "# ties\n1 2 3\n2 3\n3\n"), {}, TRIANGLE),
    # Several people in a cell
    (
        "recipients.csv",
        DIRECTED,
        "ann@>bob@ ann@>cy@ bob@>ann@ cy@>ann@ cy@>bob@".replace("@", "@example.org"),
    ),
    (
        'From,To\n"Rossi, Anna <a@x.it>","Bo, Li <b@x.it>; c@x.it"\n',
        {},
        "a@x.it-b@x.it a@x.it-c@x.it",
    ),
    (f'from,to\n{A},"{B}; {C}"\n', {}, f"{A}-{B} {A}-{C}"),
    ("from,to\nann,bob;cy\nbob,ann\n", {"list_separator": ";"}, "ann-bob*2 ann-cy"),
    ("from,to\nann,bob;cy\nbob,ann\n", {"list_separator": "none"}, "ann-bob ann-bob;cy"),
    (
        "from,to\nann,\"['bob', 'cy']\"\nbob,['cy']\n",
        {"list_separator": ","},
        "ann-bob ann-cy bob-cy",
    ),
    # Spaces, comments and separators
    ("plain_spaces.txt", {}, TRIANGLE),
    ("hash_comments.txt", {}, "1-2 1-3 2-3 3-4"),
    ("comment_header.txt", {}, "1-2 1-3 2-4"),
    ("comment_header.txt", {"count": "weight"}, "1-2*5 1-3*7 2-4*9"),
    ("networkx.edgelist", {"count": "weight"}, "ann-bob*2 bob-cy ann-cy*4"),
    ("% sym positive\n% 3 3 3\n1 2 1 1246255220\n1 3  1 1246255230 \n2 3 1 99\n", {}, TRIANGLE),
    ("# Calls, weekly; all\n# From\tTo\n1\t2\n# more\n1\t3\n2\t3\n", {}, TRIANGLE),
    ("1 2\n" * 300 + "1 3 \n  2   3\n", {}, "1-2*300 1-3 2-3"),
    ("```csv\nfrom,to\n#1,#2\n```\n", {}, "#1-#2"),
    *(("tabs.txt", {"separator": mark}, TRIANGLE) for mark in ("\t", r"\t", r"\s+", "tab")),
    ("1::2\n1::3\n2::3\n", {"separator": "::"}, TRIANGLE),
    # Graph files
    ("market.mtx", {}, "1-2 1-4 2-3 3-4"),
    ("market.mtx", MATRIX, "1-2 1-4 2-3 3-4"),
    ("market.mtx", {"egos": ["1"], "exclude": ["4"]}, "1-2"),
    (("a.mtx", MARKET + "2 2 2\r1 2 3\r2 1 3\r"), {"count": "weight"}, "1-2*3"),
    (("a.mtx", MARKET + "2 2 2\n1 2 3\n2 1 4\n"), {"count": "weight"} | DIRECTED, "1>2*3 2>1*4"),
    (
        (
            "a.gml",
            'graph [ node [ id 0 label "A" ] node [ id 1 label "B" ]'
            + 2 * " edge [ source 0 target 1 value 3 ]"
            + "]",
        ),
        {"count": "value"},
        "A-B*6",
    ),
    (
        ("a.net", PAJEK + "*Arcs\n1 2 2\n*Arcslist\n*Edges\n2 3\n"),
        {"count": "weight"} | DIRECTED,
        "Ann>Bob*2 Bob>Cy Cy>Bob",
    ),
    (("a.txt", PAJEK + "*Matrix\n0 1 0\n0 0 1\n0 0 0\n"), DIRECTED, "Ann>Bob Bob>Cy"),
    (("a.net", "*Vertices 3\n*Edges\n1 2\n1 3\n2 3\n"), {"egos": ["1"]}, "1-2 1-3"),
    ("names.graphml", {}, "Ann-Bob Bob-Cy"),
    ("names.graphml", {"egos": ["Bob"], "exclude": ["Cy"]}, "Ann-Bob"),
    (("a.graphml", GRAPHML.format("Bob")), {"count": "n"}, "Ann-Bob*4 Bob-Cy*2"),
    (("a.graphml", GRAPHML.format("Ann")), {}, "a-b b-c"),
    ("gephi09.gexf", {"count": "Weight"}, "Ann-Bob*3 Bob-Cy*2"),
    ("mixed.gexf", {"count": "weight"}, "Ann-Bob*3 Bob-Cy"),
    ("mixed.gexf", {"count": "weight"} | DIRECTED, "Ann>Bob*3 Bob>Cy Cy>Bob"),
    ("Source,Target,Type\na,b,Directed\nb,c,Undirected\n", DIRECTED, "a>b b>c c>b"),
    # Direction
    ("no_direction.csv", DIRECTED, f"{A}>{B} {C}>{A} {C}>{B}"),
    ("mo_mt.csv", DIRECTED, f"{A}>{B} {C}>{A} {C}>{B}"),
    ("A party,B party,x\n1,2,MOC\n1,3,MTC\n1,4,SMS_IN\n", DIRECTED, "1>2 3>1 4>1"),
    ("A party,B party,x\n1,2,MOC\n3,1,MTC\n4,1,SMS_IN\n", DIRECTED, "1>2 3>1 4>1"),
    (
        "user,other,verso\n1,2,Uscita\n1,3,entrata\n",
        {"incoming": ["Entrata"], "outgoing": ["Uscita"]} | DIRECTED,
        "1>2 3>1",
    ),
    ("user,other\n1,2\n", {"direction": "none"} | DIRECTED, "1>2"),
    # Numbers
    ("quoted_numbers.csv", {"phone_region": "IN"}, f"+91{A}-+91{B}*2 +91{A}-+91{C}"),
    ("quoted_numbers.csv", {"phone_region": "IT"}, f"+91{B}-{A}*2 {A}-{C}"),
    ("from,to\n447911123456,a\n+447911123456,a\n", {"phone_region": "IT"}, "+447911123456-a*2"),
    ("from,to\n447911123456,a\n", {"phone_region": "IT"}, "+447911123456-a"),
    ("from,to\n99999999999,a\n", {"phone_region": "IT"}, "99999999999-a"),
    ('from,to\n"=""0612""",a\n\'0612,a\n', {}, "0612-a*2"),
    # Rows and owners
    *(
        (f"caller,callee,s\n1,2,5\n1,3,5\n2,3,9\n{footer}\n", {}, TRIANGLE)
        for footer in (
            "*** END OF REPORT ***",
            "Total,,19",
            "(3 rows affected)",
            "Fine del rapporto",
        )
    ),
    ("caller,callee\n1,2\nPage 1 of 2\ncaller,callee\n1,3\n2,3\n", {}, TRIANGLE),
    ("withheld.csv", {}, "A1-E1 A1-E2"),
    ("caller,callee\n1,2\n1,\n", {"ego_column": "caller"}, "1-2"),
    (
        "owner_in_file_name.csv",
        {"ego_from_file_name": True} | DIRECTED,
        "A1>@ @>A1 @>A2".replace("@", "owner_in_file_name"),
    ),
    ((f"CDR_{A}_2024.csv", f"Phone,Type\n{B},Missed\n"), {"ego_from_file_name": True}, f"{A}-{B}"),
]
REFUSED = [
    ("codes_first.csv", {}, r"0 \('1'\), 1 \('11'\), 2 \('p'\).* source and target options"),
    (
        "name_and_phone.csv",
        {},
        r"'Name' \('Ann'\), 'Phone' \('\+15550100001'\).* source and target",
    ),
    ("owner_in_file_name.csv", {}, "ego_from_file_name option"),
    ("rec,x,y\n101,5,6\n102,6,7\n", {}, "'y' could hold people too"),
    ("Call ID,x\n101,5\n102,6\n", {}, "'Call ID' holds record ids"),
    ("1,2,3\n2,3,4\n3,1,4\n4,2,1\n5,1,3\n6,3,2\n", {}, "column 2 could hold people too"),
    ("20 1157 1232\n20 1157 1191\n40 1191 1232\n", {}, "column 2 could hold people too"),
    ("name,role\nann,boss\nbob,driver\n", {}, "'role' is not named like a column of people"),
    ("from,to,caller,callee\na,b,c,d\n", {}, "several pairs of columns"),
    ("two_mode.csv", {}, "two-mode table.* use read_matrix"),
    ('"","V1","V2","V3"\n"1",0,1,0\n"2",1,0,1\n"3",0,1,0\n', {}, "use read_matrix"),
    ("0 1 1\n1 0 1\n1 1 0\n", {}, "use read_matrix"),
    ("adjacency_list.csv", {}, "adjacency list"),
    ("1 2 3\n2 3\n3 4 1\n", {}, "adjacency list"),
    ("// source target weight\n1 2 5\n1 3 7\n", {}, "more words than its rows have cells"),
    ("from,to\nann,bob;cy\nbob,ann\n", {}, "'bob;cy' .* list_separator option"),
    ("from,to\nann,bob; cy\nann,bob; dee\n", {}, "several people"),
    ('from,to\nann,"bob, cy, dee"\n', {}, "several people"),
    ("quoted_numbers.csv", {}, "phone_region option"),
    (("a.net", PAJEK + "*Edgeslist\n1 2 3\n"), {}, r"\*Edgeslist"),
    (("a.net", PAJEK + "*Edges\n1 4\n"), {}, "does not join two of its vertices"),
    (("a.mtx", MARKET + "2 2 2\n1 2 3\n"), {}, "not a valid Matrix Market file"),
    ("market.mtx", DIRECTED, "undirected"),
    ("names.graphml", {"source": "a", "target": "b"}, "has no columns"),
    ("out.two_mode", MATRIX, "KONECT list of edges"),
    ("out.two_mode", DIRECTED, "two-mode, and has no direction"),
    ("user,other,verso\n1,2,Uscita\n", DIRECTED, "no column says which calls came in"),
    ("user,other,direction\n1,2,Out\n1,3,Fwd\n", DIRECTED, "'Fwd' .* incoming and outgoing"),
    ("user,other,direction\n,2,Out\n1,3,In\n", {}, "Row 2 .* nothing in column 'user'"),
    ("caller,callee\n1,2\n,3\n", {"ego_column": "caller"}, "nothing in column 'caller'"),
    (SQUARE.replace("\nA", "\nunit,n,n,n\nA"), MATRIX, "Row 2 .* 'unit', is one too many"),
    ("A,B,node\n0,1,A\n0,0,B\n", MATRIX, "'node' holds text"),
    (",V1,V2\na,0,1\nb,0,0\n", MATRIX, "pass two_mode=True"),
]


def path_of(file, folder):
    name, text = file if isinstance(file, tuple) else ("a.csv", file)
    if "\n" not in text and name == "a.csv":
        return ODD_FILES / text
    (folder / name).write_bytes(text.encode())
    return folder / name


def read(path, matrix=False, **options):
    return (read_matrix if matrix else read_edges)(path, **options)


def inspect(path, options, folder):
    arguments = ["inspect", str(path)]
    for name, value in options.items():
        if name == "egos":
            (folder / "egos.txt").write_text("\n".join(value))
            value = folder / "egos.txt"
        for one in value if isinstance(value, list) else [value]:
            flag = f"--{'no-' * (one is False)}{name.replace('_', '-')}"
            arguments += [flag] if isinstance(one, bool) else [flag, str(one)]
    return CliRunner().invoke(cli.app, arguments, catch_exceptions=False)


def written(found, directed):
    return sorted(
        (">".join(pair) if directed else "-".join(sorted(pair))) + f"*{count}" * (int(count) > 1)
        for pair, count in found.items()
    )


@pytest.mark.parametrize(("file", "options", "expected"), READ, ids=range(len(READ)))
def test_the_ties_are_right(tmp_path, file, options, expected):
    net = read(path := path_of(file, tmp_path), **options)
    assert written(ties(net), net.directed) == sorted(expected.split())
    result = inspect(path, options, tmp_path)
    rows = re.findall(r"(?m)^  ('.*') -[->] ('.*')  (\d+)$", result.output)
    shown = {(ast.literal_eval(a), ast.literal_eval(b)): count for a, b, count in rows}
    assert (result.exit_code, written(shown, " -> " in result.output)) == (
        0,
        sorted(expected.split()),
    )


@pytest.mark.parametrize(("file", "options", "message"), REFUSED, ids=range(len(REFUSED)))
def test_a_doubt_is_named(tmp_path, file, options, message):
    with pytest.raises(InputError, match=message) as error:
        read(path := path_of(file, tmp_path), **options)
    result = inspect(path, options, tmp_path)
    assert (result.exit_code, result.output) == (1, f"Error: {as_flags(str(error.value))}\n")
    assert not re.search(r"\w_\w+ option|\w=(True|False|')|read_matrix", result.output)


@pytest.mark.parametrize(
    ("file", "options", "sizes"),
    [
        ("two_mode.csv", MATRIX, (3, 4, 7)),
        ("out.two_mode", {}, (3, 3, 5)),
        ("who,event\n1,1\n1,2\n2,1\n", {"two_mode": True}, (2, 2, 3)),
        (("a.net", "*Vertices 3 1\n*Edges\n1 2\n3 1\n"), {}, (1, 2, 2)),
        (("a.mtx", MARKET + "2 3 2\n1 1 1\n2 3 1\n"), MATRIX, (2, 3, 2)),
    ],
)
def test_two_kinds_of_node_stay_apart(tmp_path, file, options, sizes):
    net = read(path := path_of(file, tmp_path), **options)
    assert (list(net.blocks), (len(net.egos), len(net.alters), net.n_alter_ties)) == (
        ["alter"],
        sizes,
    )
    shown = r"Egos: {} .*\nAlters: {} .*\nTies: 0 ego–ego and {} ego–alter, two-mode"
    assert re.match(shown.format(*sizes), inspect(path, options, tmp_path).output)


@pytest.mark.parametrize(
    ("file", "note"),
    [
        ("withheld.csv", "Left out 1 row with a blank other party (number withheld)."),
        (
            "from,to\n1,2\nEnd of report\n",
            "Skipped 1 row below the table in a.csv: 'End of report'.",
        ),
        ("hash_comments.txt", "Skipped 3 comment or ruled lines in hash_comments.txt."),
        (
            ("a.graphml", GRAPHML.format("Ann")),
            "Labelled the nodes of a.graphml by their ids, since a label is missing or repeated.",
        ),
    ],
)
def test_what_was_passed_over_is_noted(tmp_path, file, note):
    assert note in read(path := path_of(file, tmp_path)).notes
    assert note in inspect(path, {}, tmp_path).output.splitlines()


def test_a_comma_in_a_name_makes_no_list(tmp_path):
    text = 'from,to\n"Rossi, Anna","Rossi, Luca"\nAnna,"Smith, John, Jr."\n'
    net = read(path_of(text, tmp_path))
    assert net.egos == ("Anna", "Rossi, Anna", "Rossi, Luca", "Smith, John, Jr.")


def test_unobserved_pairs_of_a_matrix_outlive_the_choice_of_egos(tmp_path):
    net = read_matrix(path_of(",A,B,C\nA,0,NA,1\nB,1,0,NA\nC,1,1,0\n", tmp_path), egos=["A"])
    hidden = {name: block.hidden.toarray().tolist() for name, block in net.blocks.items()}
    assert (net.alters, hidden["outgoing"], hidden["incoming"]) == (("B", "C"), [[1, 0]], [[0, 0]])
