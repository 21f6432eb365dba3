import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import procrustes
from torch.testing import assert_close

import torchlsm as lsm
from tests import oracle
from tests.networks import jitter, random_matrices


@pytest.fixture(scope="module")
def women():
    graph = nx.davis_southern_women_graph()
    table = nx.to_pandas_adjacency(graph).loc[graph.graph["top"], graph.graph["bottom"]]
    return lsm.EgoNetwork.from_matrices(None, table)


@pytest.mark.parametrize("directed", [False, True])
def test_the_bound_equals_the_oracle(directed):
    xs = random_matrices(directed=directed)[1]
    network = lsm.EgoNetwork.from_matrices(None, tuple(xs) if directed else xs[0], directed)
    model = jitter(lsm.LatentSpaceModel(network, terms=[lsm.Activity()]))
    assert_close(model.elbo(), oracle.elbo(model))
    assert model.em_step() > oracle.elbo(
        jitter(lsm.LatentSpaceModel(network, terms=[lsm.Activity()]))
    )


def test_the_map_is_recovered_from_alters_alone():
    network, truth = lsm.simulate(20, 3000)
    fit = lsm.fit(lsm.EgoNetwork.from_matrices(None, network.X), restarts=3)
    assert procrustes(truth.positions, fit.positions())[2] < 0.1
    assert list(fit.coefficients().index) == ["beta"]


@pytest.mark.usefixtures("short_warm_up")
def test_every_answer_and_the_report(women, tmp_path):
    fit = lsm.fit(women)
    assert "two-mode" in fit.summary()
    table = fit.link_probabilities()
    assert (tuple(table.index), tuple(table.columns)) == (women.egos, women.alters)
    assert np.corrcoef(table.to_numpy().ravel(), women.X.toarray().ravel())[0, 1] > 0.6
    assert len(fit.distances()) == 18 * 17 / 2
    assert set(fit.missing_links()["kind"]) == {"alter"}
    assert fit.sample()[0].two_mode
    assert "degree" not in set(fit.goodness_of_fit(40)["statistic"])
    assert fit.cross_check(50).loc["distances", "correlation"] > 0.9
    assert "z" in fit.to_arviz().posterior
    fit.report(tmp_path / "report.html")
    assert "Ties to egos" not in (tmp_path / "report.html").read_text().split("<script")[0]
    fit.save(tmp_path / "fit.lsm")
    pd.testing.assert_frame_equal(lsm.load(tmp_path / "fit.lsm").link_probabilities(), table)


def test_cross_validation_tests_ego_alter_pairs(women):
    scores = lsm.cross_validate(women, 3, restarts=2, calibrate=False)
    assert set(scores.predictions["target"]) == set(women.alters)
    assert scores.loc["model", "auc"] > scores.loc["degree product", "auc"] > 0.5
