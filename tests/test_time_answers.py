"""What a fit over periods or layers tells its user."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

import torchlsm as lsm
from experiments import over_time
from tests.networks import planted_groups, quick_fit
from tests.own_parts import Product
from tests.test_time_model import MIXED, TOWN, network_of
from torchlsm.analysis.changes import movers
from torchlsm.analysis.goodness import misfits
from torchlsm.plots.canvas import as_png

SHORT = lsm.Calibration(effort=0.15)


@pytest.fixture(scope="module")
def case():
    """Ego 0 jumps to another group in period 3 of 4, and a third of the others stop."""
    plan = over_time.Case(18, 450, 4, jump=True, quiet=1 / 3, persistence=2, beta=-2.5)
    network, paths = plan.draw(0)
    return lsm.fit(network, calibrate=SHORT), paths


def test_the_jump_leads_and_lines_that_stop_are_quiet_and_have_not_moved(case):
    fit, _ = case
    changes, observed = fit.changes(), fit.network.observed()
    assert list(movers(changes)) == ["0"]
    first = changes.iloc[0]
    assert (first.name, first["change"], first["period"]) == ("0", "changed group", "3")
    assert first["to_cluster"] == fit.clusters().loc["1", "cluster"] != first["from_cluster"]
    quiet = changes[changes["change"] == "went quiet"]
    stopped = observed[~observed["4"]]
    assert quiet["period"].to_dict() == stopped.idxmin(axis=1).to_dict()
    assert (len(stopped), "appeared" in set(changes["change"])) == (6, False)
    assert len(fit.changes(least=0)) > len(changes) >= len(fit.changes(least=1))


def test_a_line_that_starts_late_appears_unless_its_tap_is_known():
    network = over_time.Case(10, 200, 4, quiet=0.2, beta=-2).draw(0)[0]
    backwards = lsm.EgoNetwork.from_periods({k: network.during(k) for k in network.periods[::-1]})
    late = backwards.observed().query("not `4`").idxmax(axis=1)
    changes = quick_fit(backwards).changes(k=1)
    assert changes[changes["change"] == "appeared"]["period"].to_dict() == late.to_dict() != {}
    known = backwards.tapped({line: (start, None) for line, start in late.items()})
    assert "appeared" not in set(quick_fit(known).changes(k=1)["change"])


def test_periods_share_one_frame_that_follows_align(case):
    fit, paths = case
    assert over_time.covered(fit, paths) > 0.8
    by_period = [fit.positions(period) for period in fit.network.periods]
    np.testing.assert_allclose(np.mean(by_period, 0), fit.positions(), atol=1e-6)
    turned = fit.align(-fit.positions()[["z2", "z1"]])
    np.testing.assert_allclose(turned.positions(2), -by_period[1][["z2", "z1"]], atol=1e-6)
    before, after = fit.distances([("0", "1", 1), ("0", "1", 4)])["mean"]
    assert before > 1.5 > after


def test_persistence_is_found_and_its_absence_is_a_misfit(case):
    fit, _ = case
    row = fit.coefficients().loc["alter_persistence"]
    assert row["lower"] < 2 < row["upper"]
    assert fit.coefficients().filter(like="beta[", axis=0)["mean"].mean() == pytest.approx(
        fit.coefficients().loc["beta", "mean"], abs=0.05
    )
    forgetful = lsm.fit(fit.network, persistence=False, calibrate=SHORT)
    assert forgetful.posterior.integrated
    missed = [
        "share of ties that last" in misfits(one.goodness_of_fit(40)) for one in (fit, forgetful)
    ]
    assert missed == [False, True]


def test_the_forecast_is_calibrated_and_beats_the_last_period():
    network = over_time.Case(40, 0, 5, groups=False, step=0.2, quiet=0.1, persistence=2).draw(0)[0]
    past = lsm.EgoNetwork.from_periods({k: network.during(k) for k in network.periods[:-1]})
    fit, ends = lsm.fit(past, calibrate=SHORT), np.triu_indices(40, 1)
    chances = fit.forecast(pairs := np.column_stack(ends))
    tie, last = (network.during(k).Y[ends] > 0 for k in (5, 4))
    assert chances.sum() == pytest.approx(tie.sum(), rel=0.25)
    assert log_loss(tie, chances) < log_loss(
        tie, np.where(last, tie[last].mean(), tie[~last].mean())
    )
    for new in (False, True):
        table, is_open = fit.forecast(top=5, new=new), (past.Y[ends] == 0) | (not new)
        np.testing.assert_allclose(table["probability"], chances[is_open].nlargest(5), rtol=1e-6)
        assert set(table["last_tied"]) == ({""} if new else {"4"})
    with pytest.raises(lsm.InputError, match="leave the period out"):
        fit.forecast([(*pairs[0], 4)])


def test_a_layer_of_noise_is_told_from_one_that_follows_the_map():
    real, rng = planted_groups(0, 45, 0)[0], np.random.default_rng(0)
    order = rng.permutation(45)
    noise = np.triu(rng.random((45, 45)) < 0.08, 1)
    layers = {
        "real": real,
        "noise": lsm.EgoNetwork.from_matrices((noise | noise.T)[order][:, order]),
    }
    fit = lsm.fit(lsm.EgoNetwork.from_layers(layers), calibrate=SHORT)
    real, noise = fit.layer_agreement().itertuples()
    assert noise.upper < 0.3 < 1 < real.lower
    assert noise.closer_lower < 0.55 < 0.8 < real.closer_lower
    assert {"alpha[real]", "alpha[noise]"} == set(fit.coefficients().index)
    assert "activity_in_ego_scale[noise]" in fit.diagnostics().index
    assert f"'noise' {noise.slope:.2f}" in fit.summary()


def test_a_pair_without_a_period_or_layer_asks_for_a_tie_in_any():
    network = network_of("both", hidden=False)
    fit = lsm.fit(network, preset="paper", restarts=1)  # its probabilities are at one state
    for pair in (("0", "1"), ("4", "3"), (network.alters[0], "2")):
        each = fit.link_probabilities([(*pair, *network.names_of(one)) for one in network.slices])
        assert each.index.names == ["source", "target", "period", "layer"]
        assert fit.link_probabilities([pair]).item() == pytest.approx(1 - (1 - each).prod())
        in_calls = fit.link_probabilities([(*pair, "call")]).item()
        assert in_calls == pytest.approx(1 - (1 - each[::2]).prod())
    table = fit.link_probabilities().stack().loc[lambda chances: chances > 0]
    np.testing.assert_allclose(fit.link_probabilities(table.index), table)


def two_mode():
    network = network_of("periods")
    parts = {k: lsm.EgoNetwork.from_matrices(None, network.during(k).X) for k in network.periods}
    return lsm.EgoNetwork.from_periods(parts)


FITS = {
    "everything": lambda: lsm.fit(
        network_of("both").tapped({"3": (1, None)}),
        family=MIXED,
        terms=[lsm.Homophily("town", TOWN), lsm.NodeCovariate("of", TOWN, "sender")],
        calibrate=lsm.Calibration(effort=0.05),
        restarts=1,
        max_iterations=9,
    ),
    "a line": lambda: quick_fit(network_of("periods"), dim=1),
    "own term": lambda: quick_fit(network_of("directed"), dim=3, terms=[Product(11)]),
    "integrated": lambda: lsm.fit(network_of("periods"), persistence=False, calibrate=SHORT),
    "two-mode": lambda: quick_fit(two_mode(), dtype=torch.float32),
    "no drift, by EM": lambda: quick_fit(
        network_of("periods"), drift=False, method="em", max_iterations=9
    ),
    "layers, a mixture": lambda: quick_fit(network_of("layers"), prior=lsm.Mixture(2)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.usefixtures("short_warm_up")
@pytest.mark.parametrize("name", FITS)
def test_every_answer_works_and_is_the_same_after_saving(name, tmp_path):
    def answers(fit):
        network = fit.network
        tables = [fit.coefficients(), fit.scales(), fit.link_probabilities(), fit.distances()]
        tables += [fit.missing_links(), fit.substitutes(), fit.goodness_of_fit(3), fit.centrality()]
        if network.periods:
            tables += [fit.positions(2), fit.changes(0, k=2), fit.forecast()]
        if name != "own term":
            tables.append(fit.place_alters(network.select_alters(np.arange(2))))
        return tables + ([fit.layer_agreement()] if network.layers else [])

    fit = FITS[name]()
    fit.save(tmp_path / "fit.lsm")
    loaded = lsm.load(tmp_path / "fit.lsm", terms=[Product(11)] * (name == "own term"))
    for ours, theirs in zip(answers(fit), answers(loaded), strict=True):
        pd.testing.assert_frame_equal(ours, theirs)
    assert loaded.summary() == fit.summary()
    if fit.network.periods:
        assert ("path" in fit.to_arviz().posterior) == fit.model.drifts
        drawn = [
            lsm.plots.paths(fit, highlight=["0"]),
            lsm.plots.periods(fit),
            lsm.plots.timeline(fit),
        ]
        assert all(as_png(one.figure, 30) for one in [*drawn, lsm.plots.positions(fit, period=1)])


def test_cross_validation_hides_a_pair_in_one_period_at_a_time():
    network = over_time.Case(30, 0, 4, quiet=0.2, persistence=4).draw(0)[0]
    scores = lsm.cross_validate(network, 4, persistence=[True, False], calibrate=False, restarts=1)
    own = scores.predictions.query("model == 'persistence=True'")
    n = network.windows.observed.sum(1)
    assert own.groupby("period").size().tolist() == (n * (n - 1) // 2).tolist()
    assert own["tie"].sum() == sum(one.n_ties for one in network.slices)
    assert scores["log_loss"].idxmin() == "persistence=True"
    assert scores.loc["the pair's other ties", "auc"] > 0.7


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda fit: fit.positions(period=1), "has no periods"),
        (lambda fit: fit.changes(), "has no periods"),
        (lambda fit: fit.forecast(), "at least two periods"),
        (lambda fit: fit.layer_agreement(), "at least two"),
        (lambda fit: lsm.fit(fit.network, terms=[lsm.Persistence()]), "at least two periods"),
        (lambda fit: lsm.fit(fit.network, family={"sms": "poisson"}), "given for 'sms'"),
        (lambda fit: fit.place_alters(network_of("periods")), "read and split them alike"),
    ],
)
def test_a_whole_network_says_what_it_lacks(planted, act, message):
    with pytest.raises(lsm.InputError, match=message):
        act(planted[0])


def test_drift_is_predicted_as_well_as_by_dynetlsm(data_dir):
    network, test = over_time.drift_case()
    assert log_loss(test["tie"], lsm.fit(network).link_probabilities(test.iloc[:, :3])) <= 0.342
