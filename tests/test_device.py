"""CUDA's rules of placement, checked on a pretend device."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

JOBS = "hmc", "langevin", "layers", "other_parts", "encoder", "moved", "validation", "segments"
JOBS += "comparison", "waits", "operations", "sizes"

pytestmark = pytest.mark.skipif(
    not torch.__version__.startswith("2.13"), reason="the pretend device uses torch 2.13's insides"
)


@pytest.fixture(scope="module")
def faults():
    command = [sys.executable, "-m", "tests.on_fake_gpu", *JOBS, "misplaced"]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("job", JOBS)
def test_nothing_is_misplaced_or_waits(faults, job):
    assert not faults[job], "\n".join(faults[job])


def test_a_misplaced_tensor_is_found(faults):
    assert "mixed devices" in faults["misplaced"][0]
