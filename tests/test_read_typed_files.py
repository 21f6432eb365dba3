"""Workbooks and Parquet files read as the same table would from a CSV file."""

from datetime import datetime, time

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from tests.test_read_edges import ties
from tests.test_read_kinds import inspect
from torchlsm import InputError, read_edges, read_matrix


@pytest.fixture
def save(tmp_path):
    def save(*rows, **formats):
        book = Workbook()
        for row in rows:
            book.active.append(row)
        for cell, picture in formats.items():
            book.active[cell].number_format = picture
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.mark.parametrize(
    ("value", "picture", "label"),
    [
        (612345678, "0000000000", "0612345678"),
        (393331234567, "+0", "+393331234567"),
        (393331234567, "General", "393331234567"),
        (1234567, "#,##0", "1234567"),
    ],
)
def test_a_number_is_the_label_that_its_cell_shows(save, tmp_path, value, picture, label):
    path = save(["from", "to"], [value, "a"], A2=picture)
    assert read_edges(path).egos == (label, "a")
    assert f"{label!r} -- 'a'" in inspect(path, {}, tmp_path).output


@pytest.mark.parametrize(
    ("value", "message"),
    [(8.93901000012345e18, "destroyed the digits"), ("#N/A", "its error '#N/A' in place")],
)
def test_a_damaged_label_is_refused(save, tmp_path, value, message):
    path = save(["from", "to"], [value, "a"], ["b", "a"])
    with pytest.raises(InputError, match=message):
        read_edges(path)
    assert message in inspect(path, {}, tmp_path).stderr


def test_an_error_cell_is_never_taken_for_no_tie(save, tmp_path):
    rows = [None, "A", "B", "C"], ["A", None, 1, None], ["B", 1, None, None]
    net = read_matrix(save(*rows, ["C", "#N/A", None, None]))
    assert np.argwhere(net.blocks["ego"].hidden.toarray()).tolist() == [[2, 0]]
    with pytest.raises(InputError, match=r"Row 4 .* '#REF!' under 'A'"):
        read_matrix(path := save(*rows, ["C", "#REF!", None, None]))
    assert "'#REF!' under 'A'" in inspect(path, {"matrix": True}, tmp_path).stderr


def test_dates_and_clocks_of_a_workbook(save):
    path = save(["from", "to", "day", "clock"], ["a", "b", datetime(2024, 3, 1), time(9, 5)])
    assert str(read_edges(path, time=["day", "clock"]).events.times[0]) == "2024-03-01T09:05:00"


def test_bytes_and_lists_in_parquet_are_text(tmp_path):
    frame = pd.DataFrame({"from": [b"E1", "Zoë".encode()], "to": [["a@x.it", "b@x.it"], ["c"]]})
    frame.to_parquet(path := tmp_path / "calls.parquet")
    assert set(ties(read_edges(path))) == {("E1", "a@x.it"), ("E1", "b@x.it"), ("Zoë", "c")}
    assert "'E1' -- 'a@x.it'" in inspect(path, {}, tmp_path).output
