import json
import pickle

import numpy as np
import pandas as pd
import pytest

import torchlsm as lsm
from tests.networks import random_network
from torchlsm import archive


@pytest.fixture(scope="module")
def result():
    return lsm.fit(random_network(), preset="paper", restarts=2)


def test_a_fit_comes_back_whole(result, tmp_path):
    aligned = result.align(-result.positions())
    aligned.save(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm")
    assert loaded.summary() == aligned.summary()
    assert loaded.settings == aligned.settings
    assert loaded.model.elbo() == aligned.model.elbo()
    for table in ("positions", "alter_positions", "link_probabilities", "restarts", "distances"):
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(aligned, table)())
    assert [path.name for path in tmp_path.iterdir()] == ["fit.lsm"]


def test_a_failed_save_leaves_the_old_file(result, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    (path := tmp_path / "fit.lsm").write_bytes(b"earlier")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        result.save(path)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_damaged_and_foreign_files_get_a_clear_error(result, tmp_path):
    result.save(path := tmp_path / "fit.lsm")
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"source,target\n", pickle.dumps({"a": 1})):
        path.write_bytes(content)
        with pytest.raises(lsm.InputError, match="not a torchlsm file, or it is cut short"):
            lsm.load(path)


def test_a_flipped_bit_in_the_directory_or_an_edited_header_is_damage(result, tmp_path):
    result.save(path := tmp_path / "fit.lsm")
    whole, arrays = path.read_bytes(), dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    for offset, bit in ((8, 1), (10, 64)):  # encrypted; an unknown compression
        flipped = bytearray(whole)
        flipped[whole.rindex(b"PK\x01\x02") + offset] ^= bit
        path.write_bytes(flipped)
        with pytest.raises(lsm.InputError, match="damaged"):
            lsm.load(path)
    del header["content"]["network"]
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path := tmp_path / "edited.npz", **arrays)
    with pytest.raises(lsm.InputError, match="damaged"):
        lsm.load(path)


def test_pickled_arrays_are_never_opened(tmp_path):
    header = {"version": 1, "kind": "latent space fit", "content": {"$array": "objects"}}
    encoded = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path := tmp_path / "fit.npz", header=encoded, objects=np.array([{}], dtype=object))
    with pytest.raises(lsm.InputError, match="not a torchlsm file"):
        lsm.load(path)


def test_a_newer_format_asks_for_an_upgrade(result, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        result.save(tmp_path / "fit.lsm")
    with pytest.raises(lsm.InputError, match=r"format version 99.*upgrade"):
        lsm.load(tmp_path / "fit.lsm")


def test_times_and_kinds_of_calls_are_saved(tmp_path):
    calls = pd.DataFrame(
        {"source": list("abc"), "target": list("bca"), "kind": ["sms", "call", "sms"]}
    )
    calls["when"] = ["2024-01-13 10:00", "2024-01-14 11:30", "2024-02-20 09:00"]
    network = lsm.read_edges(calls, time="when", layer="kind")
    lsm.fit(network, preset="paper", restarts=1).save(tmp_path / "fit.lsm")
    events = lsm.load(tmp_path / "fit.lsm").network.events
    assert events.layers == ("call", "sms")
    for saved, given in zip(events, network.events, strict=True):
        np.testing.assert_array_equal(saved, given)
