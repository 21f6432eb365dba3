import numpy as np
import pandas as pd
import pytest

from torchlsm import InputError, read_matrix

CLEAN = ",A,B,C\nA,0,2,0\nB,1,0,3\nC,0,0,0\n"
COUNTS = [[0, 2, 0], [1, 0, 3], [0, 0, 0]]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "ties.csv").write_text(text, encoding="utf-8")
        return read_matrix(tmp_path / "ties.csv", **options)

    return read


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (CLEAN, "ABC"),
        ("\ufeffname" + CLEAN.replace(",", " ; "), "ABC"),
        ("Who calls whom\n\n" + CLEAN.replace(",", "\t"), "ABC"),
        (",A,C,B\nA,0,0,2\nB,1,3,0\nC,0,0,0\n", "ABC"),
        (",a,c,b\nA,0,0,2\nB,1,3,0\nC,0,0,0\n", "ABC"),
        (",e\u0301,B,C\né,0,2,0\nB,1,0,3\nC,0,0,0\n", "éBC"),
        ("A,C,B\nA,0,0,2\nB,1,3,0\nC,0,0,0\n", "ABC"),
        ("A,B,C\n0,2,0\n1,0,3\n0,0,0\n", "ABC"),
        ("A,0,2,0\nB,1,0,3\nC,0,0,0\n", "ABC"),
        (",A,B,C\nA,,2,\nB,1,,3\nC,,,\n", "ABC"),
        (",A,B,C\nA,-,2.0,0\nB,1,x,3\nC,0,0,\n", "ABC"),
        (",7,1,4\n7,0,2,0\n1,1,0,3\n4,0,0,0\n", "714"),
        ("0,2,0\n1,0,3\n0,0,0\n", "012"),
    ],
)
def test_layouts_give_the_same_network(read, text, labels):
    net = read(text)
    assert (net.egos, net.Y.toarray().tolist(), net.directed) == (tuple(labels), COUNTS, True)
    assert net.blocks["ego"].hidden.nnz == 0


def test_workbooks_and_frames(tmp_path):
    frame = pd.DataFrame(COUNTS, ["01", "NA", "x"], ["01", "NA", "x"])
    frame.to_excel(tmp_path / "ties.xlsx", startrow=1, startcol=2)
    for data in (frame, frame.reset_index(), tmp_path / "ties.xlsx"):
        net = read_matrix(data)
        assert (net.egos, net.Y.toarray().tolist()) == (("01", "NA", "x"), COUNTS)


def test_gaps_beside_zeros_are_unobserved(read):
    net = read(",A,B,C\nA,0,NA,0\nB,1,0,\nC,0,0,0\n")
    assert np.argwhere(net.blocks["ego"].hidden.toarray()).tolist() == [[0, 1], [1, 2]]
    assert "Read 1 blank cell as unobserved; write 0 for no tie." in net.notes


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"directed": False}, r"\('A', 'B'\) is 2 but .* directed=True"),
        (CLEAN.replace("3", "-3"), {}, r"\('B', 'C'\) is -3.0"),
        (CLEAN.replace("3", "yes"), {}, "Row 3 of ties.csv has 'yes' under 'C'"),
        (CLEAN.replace("C,0", "A,0"), {}, "'A' is repeated"),
        (CLEAN.replace("C,0", "D,0"), {}, "lack 'D' and add 'C'"),
        (CLEAN.replace("C", "Total"), {}, "Row 4 .* totals"),
        ("id,1,2\n1,0,1\n2,1,0\n3,0,1\n", {}, "a row and a column for each node"),
        ("from,to\nA,B\nB,C\nC,D\n", {}, "use read_edges"),
    ],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_caviar_as_received(data_dir):
    net = read_matrix(data_dir / "as_received/caviar_matrix.csv")
    assert (len(net.egos), net.egos[:3]) == (110, ("1", "2", "83"))
    assert (net.n_ego_ties, (net.Y + net.Y.T).nnz // 2, net.Y.sum()) == (295, 205, 3546)
