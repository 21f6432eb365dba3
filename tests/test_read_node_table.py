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
