import numpy as np
import pandas as pd
import pytest

from torchlsm import InputError
from torchlsm.data.node_table import read_node_table


def test_labels_stay_text_and_columns_get_their_types(tmp_path):
    (tmp_path / "nodes.csv").write_text("Members\n\nwho;age;role\n007;31.5;boss\nNA;NA;\n")
    table = read_node_table(tmp_path / "nodes.csv")
    assert (table.index.name, list(table.index)) == ("label", ["007", "NA"])
    np.testing.assert_array_equal(table["age"], [31.5, np.nan])
    assert table["role"].fillna("missing").tolist() == ["boss", "missing"]


def test_decimal_commas_are_numbers_and_codes_are_text(tmp_path):
    (tmp_path / "nodes.csv").write_text("id;kg;postcode\na;1,200;00184\nb;80,5;20121\n")
    table = read_node_table(tmp_path / "nodes.csv")
    assert table.to_dict("list") == {"kg": [1.2, 80.5], "postcode": ["00184", "20121"]}


@pytest.mark.parametrize("cell", ["1,200", "1 200", "1.200,5", "#DIV/0!", "about 5"])
def test_a_cell_that_makes_numbers_text_is_named(tmp_path, cell):
    (tmp_path / "nodes.csv").write_text(f"id;income\na;7\nb;{cell}\nc;9\n")
    with pytest.warns(UserWarning, match=f"'income' was read as text because of '{cell}'"):
        assert list(read_node_table(tmp_path / "nodes.csv")["income"]) == ["7", cell, "9"]


def test_points_beside_decimal_commas_are_not_guessed(tmp_path):
    (tmp_path / "nodes.csv").write_text("id;income\na;1.200\nb;980,5\n")
    with pytest.warns(UserWarning, match="because of '980,5'"):
        assert list(read_node_table(tmp_path / "nodes.csv")["income"]) == ["1.200", "980,5"]


def test_a_frame_is_relabelled_like_a_call_log():
    frame = pd.DataFrame({"phone": [3331234567, 9], "age": [30, 40]})
    assert read_node_table(frame, phone_region="IT")["age"].to_dict() == {
        "+393331234567": 30,
        "9": 40,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node,age\n1,30\n1.0,40\n", "'1' is repeated"),
        ("node,age\n1,30\n,40\n", "Row 3 .* nothing in column 'node'"),
        ("1,30\n2,40\n", "header option"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    (tmp_path / "nodes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_node_table(tmp_path / "nodes.csv")


def test_repeated_labels_can_be_allowed():
    frame = pd.DataFrame({"animal": ["frog", "frog"], "venomous": [0, 1]})
    assert list(read_node_table(frame, allow_repeats=True).index) == ["frog", "frog"]
