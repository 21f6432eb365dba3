import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "torchlsm"


def imports():
    """Each module's imports, wherever they stand. The root only lists the public names."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    del paths["torchlsm"]
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    whole = f"{node.module}.{alias.name}"
                    graph[name] |= {whole if whole in paths else node.module} & paths.keys()
    return graph


def test_there_is_no_circle():
    assert list(graphlib.TopologicalSorter(imports()).static_order())


@pytest.mark.parametrize(
    ("part", "allowed"),
    [("model", {"model", "data"}), ("fast", {"fast", "model", "data"})],
)
def test_the_definition_needs_no_fast_path_and_no_inference(part, allowed):
    used = set().union(
        *(own for name, own in imports().items() if name.startswith(f"torchlsm.{part}."))
    )
    assert {name.split(".")[1] for name in used} <= allowed | {"errors", "limits"}


def test_a_fit_needs_no_reader_and_no_plot():
    program = """
import sys
sys.modules.update(dict.fromkeys("pyarrow sklearn plotly matplotlib networkx pyro typer".split()))
import torchlsm as lsm
lsm.fit(lsm.simulate(6, 40)[0], calibrate=False, restarts=1).key_players()
print(*[name for name in sys.modules if ".readers" in name and "torchlsm" in name])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
