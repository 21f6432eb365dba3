import os
from pathlib import Path

import pandas as pd
import pytest

import torchlsm as lsm
from tests.networks import planted_groups


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the model's tests run, such as cuda")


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
