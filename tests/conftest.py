import importlib
import os
from pathlib import Path

import pandas as pd
import pytest

import torchlsm as lsm
from tests.networks import planted_groups
from torchlsm.inference import ascent, convergence, diagnostics, plan


def pytest_configure(config):
    if config.getoption("numprocesses", None):  # its workers already have a core each
        os.environ["OMP_NUM_THREADS"] = "1"
        # ArviZ renames a file on its first import of the day, and workers would race to do that.
        importlib.import_module("arviz")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the model's tests run, such as cuda")


# Most tests need a posterior, and not four hundred effective draws of it.
QUICK = [
    (convergence, "_FIRST_ROUNDS", 16),
    (convergence, "_ATTEMPTS", ()),
    (convergence, "_WITH_MARGIN", diagnostics.Standard(3, 0)),
    (diagnostics, "STANDARDS", diagnostics.STANDARDS | {"hmc": diagnostics.Standard(3, 0)}),
    (plan, "_LANGEVIN_STEPS", (150, 450)),
]
SHIPPED = [(module, name, getattr(module, name)) for module, name, _ in QUICK]


@pytest.fixture(scope="session", autouse=True)
def _quick_sampling():
    with pytest.MonkeyPatch.context() as patch:
        for setting in QUICK:
            patch.setattr(*setting)
        yield


@pytest.fixture
def shipped_sampling(monkeypatch):
    for setting in SHIPPED:
        monkeypatch.setattr(*setting)


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session")
def data_dir():
    if "TORCHLSM_DATA" not in os.environ:
        pytest.skip("TORCHLSM_DATA does not name the folder of third-party networks")
    return Path(os.environ["TORCHLSM_DATA"]).resolve()


@pytest.fixture(scope="session")
def planted():
    network, truth = planted_groups(0, 24, 400)
    return lsm.fit(network, restarts=2), pd.Series(truth, network.egos, name="gang")


@pytest.fixture
def short_warm_up(monkeypatch):
    monkeypatch.setattr(convergence, "_WINDOWS", [(6, 3)] * 2)
    monkeypatch.setattr(convergence, "MOST_LEAPS", 4)
    monkeypatch.setattr(ascent, "NOISY_STEPS", 20)
