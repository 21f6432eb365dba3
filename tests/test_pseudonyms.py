import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import torchlsm as lsm
from tests.networks import random_network
from torchlsm.cli.pseudonyms import Pseudonyms


def test_ties_and_hidden_pairs_follow_their_nodes(tmp_path):
    network = random_network(directed=True)
    names = Pseudonyms.keyed(network, tmp_path / "key.csv")
    disguised = names.network(network, [Path("calls.csv")])
    order = disguised.labels.get_indexer([names.names[label] for label in network.labels])
    for name, ties in network.blocks.items():
        rows, columns = order[:6], order[:6] if name == "ego" else order[6:] - 6
        for part in ("counts", "hidden"):
            restored = getattr(disguised.blocks[name], part).toarray()[rows][:, columns]
            np.testing.assert_array_equal(restored, getattr(ties, part).toarray())


def test_neither_order_nor_number_follows_the_labels(tmp_path):
    network = lsm.simulate(2000, 0, alpha=-5)[0]
    first, second = (Pseudonyms.keyed(network, tmp_path / name) for name in "ab")
    assert first != second
    assert list(first.network(network, [Path("x")]).egos) == sorted(first.names.values())
    numbers = [int(name[1:]) for name in first.names.values()]
    assert abs(spearmanr(range(2000), numbers).statistic) < 0.15  # over six standard errors


def test_a_key_is_private_and_only_ever_gains_rows(tmp_path):
    key, network = tmp_path / "key.csv", random_network(4, 0)
    awkward = replace(network, egos=("=1+1", "'=1+1", "007", 'a,"b"\nc'))
    first = Pseudonyms.keyed(awkward, key)
    Pseudonyms.keyed(network, key)
    assert Pseudonyms.keyed(awkward, key) == first
    assert key.stat().st_mode & 0o777 == 0o600
    with key.open(encoding="utf-8-sig", newline="") as file:
        rows = dict(csv.reader(file))
    assert (len(rows), rows[first.names["=1+1"]]) == (9, "'=1+1")


@pytest.mark.parametrize("content", [b"", b"ego\n007\n", b"pseudonym,label\nx,y\n", b"\xff\xfe"])
def test_another_file_is_never_taken_for_a_key(tmp_path, content):
    (key := tmp_path / "key.csv").write_bytes(content)
    with pytest.raises(lsm.InputError, match="is not a key"):
        Pseudonyms.keyed(random_network(), key)
    assert key.read_bytes() == content


def test_notes_lose_labels_titles_and_file_names():
    names = Pseudonyms({"a": "P0002", "it's": "P0001"})
    notes = ("Skipped in 0612.csv: 'Case of x'.", "The ego's 2 of 12: 'a', \"it's\", 'gone'.")
    network = replace(random_network(2, 0), egos=tuple(names.names), notes=notes)
    assert names.network(network, [Path("logs/0612.csv")]).notes[:2] == (
        "Skipped in a file: '…'.",
        "The ego's 2 of 12: 'P0001', 'P0002', '…'.",
    )
