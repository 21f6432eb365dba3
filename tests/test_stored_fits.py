"""Files of each format version must open, with the same values, in every later release.

Never write these files again: a change that breaks this test needs a migration.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import torchlsm as lsm
from tests.networks import random_network
from tests.own_parts import Product, stored_own_parts

FOLDER = Path(__file__).parent / "fixtures" / "version-1"
EXPECTED = {
    f"{path.parent.name}/{name}": values
    for path in sorted(FOLDER.parent.glob("version-*/expected.json"))
    for name, values in json.loads(path.read_text()).items()
}
ANSWERS = json.loads((FOLDER / "answers.json").read_text())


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
    saved = lsm.load(FOLDER.parent / f"{name}.lsm")
    for key, value in values_of(saved).items():
        np.testing.assert_allclose(np.ravel(value), EXPECTED[name][key], rtol=1e-5, atol=1e-6)
    assert saved.summary()
    if isinstance(saved, lsm.Fit):
        assert saved.sample(1)[0].alters == saved.network.alters
        assert 0 < saved.link_probabilities().iloc[0, 1] < 1


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_fit_gives_the_answers_that_it_gave(name, tmp_path):
    own = stored_own_parts() if name == "own-parts" else {}
    stored = lsm.load(FOLDER / f"{name}.lsm", **own)
    stored.save(tmp_path / "again.lsm")
    for fit in (stored, lsm.load(tmp_path / "again.lsm", **own)):
        answers = {
            "model_elbo": fit.model.elbo().item(),
            "elbo": fit.elbo,
            "positions": fit.positions(),
            "covariances": fit.position_covariances()[:3],
            "alters": fit.alter_positions()[:4],
            "alter_covariances": fit.alter_covariances()[:2],
            "coefficients": fit.coefficients(),
            "restarts": fit.restarts(),
            "links": fit.link_probabilities().iloc[0],
            "distances": fit.distances()[:3],
        }
        for key, expected in ANSWERS[name].items():
            np.testing.assert_allclose(np.ravel(answers[key]), expected, rtol=1e-5, atol=1e-6)
        assert fit.summary() == stored.summary()
        assert fit.sample(1)[0].alters == fit.network.alters


def test_a_stored_state_dict_loads():
    stored = json.loads((FOLDER / "state-dict.json").read_text())
    terms = [lsm.Activity(), Product(15)]
    model = lsm.LatentSpaceModel(random_network(), family="negative_binomial", terms=terms)
    state = stored["state"].items()
    model.load_state_dict({key: torch.tensor(value, dtype=torch.float64) for key, value in state})
    assert model.elbo().item() == pytest.approx(stored["elbo"], rel=1e-12)
