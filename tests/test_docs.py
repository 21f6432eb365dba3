"""The Python blocks of each page run in order, as a reader would run them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The Python blocks of the first release's manual. Never edit them.
RELEASED = sorted((ROOT / "tests" / "fixtures" / "released-manual").glob("*.txt"))

pytestmark = pytest.mark.usefixtures("short_warm_up")


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    assert "lsm" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("program", RELEASED, ids=lambda program: program.stem)
def test_the_released_manuals_programs_run_unchanged(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    exec(compile(program.read_text(encoding="utf-8"), program.name, "exec"), namespace)
    assert "lsm" in namespace
