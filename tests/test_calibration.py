import numpy as np
import pandas as pd
import pytest

import torchlsm as lsm
from experiments import coverage, real_checks
from experiments.datasets import peer_case, real
from torchlsm.inference import plan


@pytest.fixture(scope="module")
def simulated():
    return lsm.simulate(20, 1500, seed=1, min_degree=2)


@pytest.fixture(scope="module")
def default(simulated):
    return lsm.fit(simulated[0], restarts=3)


def test_the_default_undoes_the_papers_bias_and_narrow_intervals(simulated, default):
    known_scale = lsm.fit(simulated[0], restarts=3, prior_scale=1)
    ours, exact, theirs = (
        coverage.score(fit, simulated[1])
        for fit in (default, known_scale, lsm.fit(simulated[0], preset="paper"))
    )
    assert ours["positions"] >= 0.85 > 0.6 > theirs["positions"]
    assert abs(exact["beta_error"]) < 0.15 < 0.4 < theirs["beta_error"]
    assert exact["alpha"]
    assert exact["beta"]
    for name in ("alpha", "beta"):
        assert abs(ours[f"{name}_error"]) < 2 * default.coefficients().loc[name, "sd"]
    assert "at least 2 egos" in default.summary()
    assert "alters integrated out" in default.summary()


def test_effects_shrink_away_when_the_data_have_none(default):
    assert default.posterior.draws["activity_in_alter_log_scale"].exp().median() < 0.15
    active = lsm.fit(lsm.simulate(20, 1500, activity_scale=0.8)[0], restarts=3)
    for name in ("activity_in_alter_log_scale", "alter_activity_log_scale"):
        assert 0.55 < active.posterior.draws[name].exp().median() < 1.15


def test_networks_without_alters_are_covered():
    means = coverage.study(*coverage.STUDIES["no alters, default"], sets=3)
    assert means["positions"] >= 0.9
    assert means["alpha"] >= 2 / 3


def test_predicted_networks_obey_the_selection_rule(default):
    assert {network.alter_degrees.min() for network in default.sample(5)} == {2}
    assert real_checks.degree_distance(default) < 0.06


def test_the_rule_can_be_stated_but_not_against_the_data(simulated):
    assert (
        lsm.fit(simulated[0], min_degree=1, calibrate=False, restarts=1).model.options.min_degree
        == 1
    )
    with pytest.raises(lsm.InputError, match=r"filter_alters\(3\)"):
        lsm.fit(simulated[0], min_degree=3)


def test_probabilities_are_posterior_averages(default):
    draws = default.to_arviz().posterior
    assert list(draws["ego"].values) == list(default.network.egos)
    z, effect = draws["z"].sel(ego=["E01", "E02"]), draws["activity_in_ego"].sel(ego=["E01", "E02"])
    contacts = default.network.contacts.toarray()
    sizes = np.log1p(contacts.sum(1))
    eta = (
        draws["alpha"] + effect.sum("ego") + draws["alter_count"] * (sizes - sizes.mean())[:2].sum()
    )
    eta += draws["shared_alters"] * np.log1p(contacts[0] @ contacts[1])
    eta -= np.exp(draws["log_slope_in_ego"]) * (z.diff("ego") ** 2).sum(["ego", "axis"])
    expected = float((1 / (1 + np.exp(-eta))).mean())
    assert default.link_probabilities().loc["E02", "E01"] == pytest.approx(expected, rel=1e-5)
    for draw in draws["z"].values[:, -1]:
        aligned = default.align(pd.DataFrame(draw, default.network.egos))
        np.testing.assert_allclose(aligned.positions(), default.positions(), atol=1e-8)


def test_each_node_has_its_own_spread(default):
    areas = np.linalg.det(default.position_covariances())
    assert np.corrcoef(np.log(areas), default.network.X.sum(axis=1))[0, 1] < -0.5
    by_degree = (
        pd.Series(np.linalg.det(default.alter_covariances()))
        .groupby(default.network.alter_degrees)
        .mean()
    )
    assert by_degree.iloc[:4].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("limit", "n_alters", "estimator"),
    [
        ("MAX_SAMPLED_DISTINCT_ALTERS", 1500, "Laplace"),
        ("MAX_HESSIAN_EGOS", 1500, "too large for the full stage"),
        ("MAX_SAMPLED_PAIRS", 0, "too large for the full stage"),
    ],
)
def test_past_each_size_limit_a_named_estimator_takes_over(
    limit, n_alters, estimator, monkeypatch, tmp_path
):
    monkeypatch.setattr(plan, limit, 0)
    network, truth = lsm.simulate(40 if n_alters else 300, n_alters, alpha=-1.0)
    fit = lsm.fit(network, restarts=2)
    scores = coverage.score(fit, truth)
    assert estimator in fit.summary()
    assert scores["positions"] >= 0.75
    assert abs(scores.get("beta_error", 0)) < 0.15
    fit.save(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm")
    pd.testing.assert_frame_equal(loaded.link_probabilities(), fit.link_probabilities())
    pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients())
    assert loaded.sample()[0].n_ego_ties == pytest.approx(network.n_ego_ties, rel=0.5)


def test_nodobo_is_predicted_and_reproduced(data_dir):
    fit = lsm.fit(real("nodobo"))
    assert real_checks.degree_distance(fit) <= 0.06
    assert real_checks.largest_move(fit, density=2) <= 0.05


def test_log_loss_matches_the_best_peer(data_dir):
    network, test, _ = peer_case("sim100")
    pairs = test[["source", "target"]]
    chances = lsm.fit(network.hide(pairs)).link_probabilities(pairs).to_numpy()
    assert -np.log(np.where(test["tie"], chances, 1 - chances)).mean() <= 0.344 + 0.003
