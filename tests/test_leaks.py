"""No real label stays in a folder whose outputs hold pseudonyms."""

import os
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.test_cli import QUICK, no_figures, torchlsm  # noqa: F401
from torchlsm.report.folder import updating

pytestmark = pytest.mark.usefixtures("no_figures")
EGOS = [f"SECRET_{letter}" for letter in "abcd"]
ROWS = [(EGOS[k], EGOS[k - 1]) for k in range(3)] + [(ego, "withheld") for ego in EGOS[:2]]
ROWS += [(EGOS[(k + step) % 4], f"SECRET_{k}") for k in range(12) for step in (0, 1 + k % 2)]
READ = "calls.csv --egos SECRET_egos.csv --out out"
FIT, SEGMENTS = f"fit {READ} {QUICK}", f"segments {READ} --clusters 2 --restarts 1"
KEY = "--pseudonymise key.csv"


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS, columns=["from", "to"]).to_csv("calls.csv", index=False)
    pd.Series(EGOS, name="ego").to_csv("SECRET_egos.csv", index=False)


def leaks():
    files = filter(Path.is_file, Path("out").rglob("*"))
    return [path for path in files if b"SECRET_" in path.read_bytes()]


def test_plain_segments_bar_the_folder_until_they_too_have_pseudonyms():
    assert torchlsm(SEGMENTS).exit_code == 0
    assert leaks()
    assert "may hold real labels" in torchlsm(f"{FIT} {KEY}").stderr
    assert torchlsm(f"{SEGMENTS} {KEY}").exit_code == torchlsm(f"{FIT} {KEY}").exit_code == 0
    mapped = torchlsm(f"segments calls.csv --fit out/fit.lsm --out out --restarts 1 {KEY}")
    assert mapped.exit_code == 0
    assert "SECRET_" not in mapped.output
    assert "add --pseudonymise" in torchlsm(SEGMENTS).stderr
    assert not leaks()


def test_a_plain_run_is_replaced_but_a_file_of_the_users_is_refused_and_kept():
    torchlsm(FIT)
    Path("out/notes.txt").write_text("Ask about SECRET_a tomorrow")
    assert "notes.txt may hold real labels" in torchlsm(f"{FIT} {KEY}").stderr
    Path("out/notes.txt").write_text("Ask tomorrow")
    assert torchlsm(f"{FIT} {KEY}").exit_code == 0
    assert not leaks()
    assert Path("out/notes.txt").exists()


def test_the_scratch_folder_of_a_killed_run_is_cleared():
    Path("out/.torchlsm-abc").mkdir(parents=True)
    Path("out/.torchlsm-abc/positions.csv").write_text("SECRET_a,1")
    assert torchlsm(f"{FIT} {KEY}").exit_code == 0
    assert not leaks()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no lock for a folder")
def test_that_of_a_living_run_is_not():
    with updating(Path("out"), ["a"]) as first, updating(Path("out"), ["b"]) as second:
        for path in (first / "a", second / "b"):
            path.write_text("done")
    assert {"a", "b"} <= set(os.listdir("out"))


def test_an_excluded_label_is_no_colour_and_a_placeholder_is_still_a_service():
    pd.DataFrame({"node": EGOS, "boss": ["SECRET_0", "SECRET_a"] * 2}).to_csv("n.csv", index=False)
    result = torchlsm(f"{FIT} {KEY} --exclude SECRET_0 --nodes n.csv --colour boss")
    assert result.exit_code == 0
    assert not leaks()
    assert "withheld" in Path("out/service_numbers.csv").read_text()


def test_whom_to_remove_is_given_by_label_and_shown_by_pseudonym():
    result = torchlsm(f"{FIT} {KEY} --remove SECRET_d")
    name = pd.read_csv("key.csv", index_col="label")["pseudonym"]["SECRET_d"]
    assert f"Without {name}," in result.output
    assert not leaks()
    assert "no node 'nobody'" in torchlsm(f"{FIT} --remove nobody").stderr
