import numpy as np
import pandas as pd
import pytest

import torchlsm as lsm
from experiments import convergence, coverage, real_checks
from experiments.datasets import NO_ADDITIONS, peer_case, real
from torchlsm.inference import hmc, langevin, plan
from torchlsm.inference.density import Density
from torchlsm.inference.diagnostics import widenings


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
    # One network's error has a standard deviation of 0.11, so a bias shows only in a mean.
    errors = [exact["beta_error"]]
    for network, truth in (lsm.simulate(20, 1500, seed, min_degree=2) for seed in (2, 3)):
        fit = lsm.fit(network, restarts=3, prior_scale=1)
        errors.append(coverage.score(fit, truth)["beta_error"])
    assert abs(np.mean(errors)) < 0.15 < 0.4 < theirs["beta_error"]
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
    means = coverage.scores(coverage.STUDIES["60 nodes"], range(4)).mean()
    assert 0.92 <= means["positions"] <= 0.99
    assert abs(means["alpha_error"]) < 1.5 * means["alpha_sd"]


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


ROUTES = {
    "hmc, integrated": {},
    "hmc, every alter": {"MAX_EGO_NODES": 0},
    "langevin, integrated": {"MAX_HMC_COST": 0},
    "langevin, every alter": {"MAX_HMC_COST": 0, "MAX_EGO_NODES": 0},
    "variational, integrated": {"MAX_LANGEVIN_PAIRS": 0},
    "variational, every alter": {"MAX_LANGEVIN_PAIRS": 0, "MAX_EGO_NODES": 0},
}


@pytest.fixture(params=ROUTES)
def method(request, monkeypatch):
    for limit, value in ROUTES[request.param].items():
        monkeypatch.setattr(plan, limit, value)
    return request.param.partition(",")[0]


def test_every_route_obeys_selection_and_covers(method, tmp_path):
    """Ignoring selection would put beta near −1.3."""
    network, truth = lsm.simulate(40, 1000, alpha=0.0, beta=-2.5)
    fit = lsm.fit(network, restarts=2, activity=False, **NO_ADDITIONS)
    scores = coverage.score(fit, truth)
    assert fit.posterior.method == method
    assert fit.model.beta.mean > -2
    if method == "variational":
        assert abs(scores["beta_error"]) < 0.3
    else:
        assert abs(scores["beta_error"]) < 3 * scores["beta_sd"] < 0.4
        assert scores["positions"] >= 0.9
    fit.save(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm")
    for read in (lsm.Fit.link_probabilities, lsm.Fit.coefficients, lsm.Fit.diagnostics):
        pd.testing.assert_frame_equal(read(loaded), read(fit))
    assert loaded.sample()[0].n_ego_ties == pytest.approx(network.n_ego_ties, rel=0.5)


def test_widths_do_not_jump_past_the_reach_of_hmc(shipped_sampling):
    study = coverage.Study(
        coverage.case(150, 0, 0, scale=2), 1, {"restarts": 2, "geometry": "squared"}
    )
    ratios = coverage.across(study, "MAX_HMC_COST")
    assert ratios["positions_sd"] == pytest.approx(1, abs=0.15)
    assert ratios["alpha_sd"] == pytest.approx(1, abs=0.4)
    assert ratios["past"] >= 0.9


@pytest.mark.parametrize("route", ["hmc", "langevin"])
def test_chains_that_do_not_move_are_the_first_thing_said(route, monkeypatch):
    monkeypatch.setattr(plan, "MAX_HMC_COST", 0 if route == "langevin" else plan.MAX_HMC_COST)
    monkeypatch.setattr(hmc.Chains, "_move", lambda *_: None)
    monkeypatch.setattr(langevin, "_LARGEST_STEP", 0.0)
    with pytest.warns(RuntimeWarning, match="before it converged"):
        fit = lsm.fit(lsm.simulate(12, 0)[0], restarts=2, calibrate=lsm.Calibration(effort=0.02))
    assert fit.search.converged
    assert not fit.converged
    assert not fit.diagnostics().loc[["alpha", "distances"], "converged"].any()
    first = fit.summary().splitlines()[0]
    assert first.startswith("Caution")
    assert "intervals of alpha" in first
    assert "distances" in first


def test_a_spent_budget_is_said_too(shipped_sampling):
    with pytest.warns(RuntimeWarning, match="effort"):
        fit = lsm.fit(lsm.simulate(30, 0)[0], calibrate=lsm.Calibration(effort=0.01))
    assert fit.diagnostics().loc["alpha", "ess"] < 400
    fit.posterior.widening = {}
    plain = fit.coefficients(), fit.distances()
    fit.posterior.widening = widenings(fit.diagnostics().assign(ess=6, converged=False), "hmc", 1)
    for before, after in zip(plain, (fit.coefficients(), fit.distances()), strict=True):
        np.testing.assert_allclose(
            after["upper"] - after["mean"], 1.4166 * (before["upper"] - before["mean"]), rtol=1e-3
        )


@pytest.mark.parametrize("calibrate", [True, False])
@pytest.mark.parametrize("change", ["hide", "empty column", "missing tie"])
def test_one_column_barely_moves_beta(change, calibrate):
    network = lsm.simulate(15, 500, seed=3)[0]
    y, x = network.Y.toarray(), network.X.toarray() * 1.0
    alter = int(network.alter_degrees.argmin())
    ego = int(x[:, alter].argmax())
    if change == "hide":
        changed = network.hide([(network.egos[ego], network.alters[alter])])
    elif change == "empty column":
        changed = lsm.EgoNetwork.from_matrices(y, np.column_stack([x, 0 * y[0]]))
    else:
        x[ego, alter] = np.nan
        changed = lsm.EgoNetwork.from_matrices(y, x)
    before, after = (
        lsm.fit(one, restarts=2, calibrate=calibrate, activity=False, **NO_ADDITIONS).coefficients()
        for one in (network, changed)
    )
    assert changed.min_degree == 1
    assert after.loc["beta", "mean"] == pytest.approx(before.loc["beta", "mean"], abs=0.04)


def test_the_papers_preset_is_calibrated_with_each_pair_once():
    network = lsm.simulate(30, 0)[0]
    paper = lsm.fit(network, preset="paper", calibrate=lsm.Calibration(800))
    plain = lsm.fit(network, activity=False, calibrate=lsm.Calibration(800), **NO_ADDITIONS)
    np.testing.assert_allclose(paper.coefficients(), plain.coefficients(), atol=0.12)
    assert paper.distances()["sd"].mean() == pytest.approx(plain.distances()["sd"].mean(), rel=0.08)
    assert "each pair counted once" in paper.summary()


def test_large_counts_are_sampled_in_float64_and_absurd_ones_refused():
    counts = np.array([[0, 60_000, 50_000], [60_000, 0, 3], [50_000, 3, 0]])
    model = lsm.LatentSpaceModel(lsm.EgoNetwork.from_matrices(counts), family="poisson")
    density = Density(model, integrated=False)
    state = {name: model.belief()[name][None] for name in density.start}
    assert density.value(None, density.coordinates(state)).item() == pytest.approx(
        model.log_joint(state).item(), abs=1e-6
    )
    absurd = lsm.EgoNetwork.from_matrices(counts * 10**8)
    with pytest.raises(lsm.InputError, match="count of 6,000,000,000,000"):
        lsm.fit(absurd, family="poisson")
    assert lsm.LatentSpaceModel(absurd).elbo().isfinite()


def test_a_rank_lies_inside_its_interval(data_dir):
    table = lsm.fit(real("montagna"), restarts=2).centrality()
    assert table["rank"].between(table["rank_lower"], table["rank_upper"]).all()


def test_nodobo_converges_and_is_reproduced(data_dir, shipped_sampling):
    fit = lsm.fit(real("nodobo"))
    figures = convergence.by_arviz(fit)
    assert fit.converged
    assert figures["r_hat"] <= 1.05
    assert figures["ess"] >= 400
    assert figures["distances_mixed"] >= 0.95
    assert real_checks.degree_distance(fit) <= 0.06
    assert real_checks.grid_error(fit) <= 0.1


def test_log_loss_matches_the_best_peer(data_dir, shipped_sampling):
    network, test, _ = peer_case("sim100")
    pairs = test[["source", "target"]]
    chances = lsm.fit(network.hide(pairs)).link_probabilities(pairs).to_numpy()
    assert -np.log(np.where(test["tie"], chances, 1 - chances)).mean() <= 0.344 + 0.003


def test_selection_leaves_frozen_parameters_and_a_subclasss_bound_in_force():
    class Shrunk(lsm.LatentSpaceModel):
        def elbo(self):
            return super().elbo() - 1e4 * self.z.mean.square().sum()

    network = lsm.simulate(10, 200)[0]
    shrunk = lsm.fit(Shrunk(network, min_degree=1))
    assert shrunk.positions().abs().max(axis=None) < 0.05
    model = lsm.LatentSpaceModel(network, min_degree=1)
    model.z.requires_grad_(False)
    frozen = lsm.fit(model, calibrate=False)
    np.testing.assert_array_equal(frozen.positions(), model.z.mean)
    assert frozen.coefficients().loc["beta", "mean"] < frozen.model.beta.mean - 0.1
