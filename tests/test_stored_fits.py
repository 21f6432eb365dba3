"""Files of format version 1 must open, with the same values, in every later release.

Never write these files again: a change that breaks this test needs a migration.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import torchlsm as lsm

FOLDER = Path(__file__).parent / "fixtures" / "version-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def values_of(saved):
    if isinstance(saved, lsm.MindTheGap):
        return {"elbo": saved.elbo().item(), "labels": saved.labels_, "groups": saved.groups_}
    return {
        "elbo": saved.model.elbo().item(),
        "ties": [saved.network.n_ego_ties, saved.network.n_alter_ties],
        "positions": saved.positions()[:3],
        "covariances": saved.position_covariances()[:2],
        "alters": saved.alter_positions()[:2],
        "coefficients": saved.coefficients()[["mean", "sd"]],
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_file_opens_with_its_values(name):
    saved = lsm.load(FOLDER / f"{name}.lsm")
    for key, value in values_of(saved).items():
        np.testing.assert_allclose(np.ravel(value), EXPECTED[name][key], rtol=1e-5, atol=1e-6)
    assert saved.summary()
    if isinstance(saved, lsm.Fit):
        assert saved.sample(1)[0].alters == saved.network.alters
        assert 0 < saved.link_probabilities().iloc[0, 1] < 1
