import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import torchlsm as lsm
from torchlsm import validation


@pytest.fixture(scope="module")
def network():
    return lsm.simulate(20, 1000)[0].hide([("E01", "E02")])


@pytest.fixture(scope="module")
def scores(network):
    return lsm.cross_validate(network, folds=3, dim=[1, 2], preset="paper", restarts=1)


def test_every_observed_pair_is_held_out_once_in_balanced_folds(network, scores):
    own = scores.predictions.query("model == 'dim=2'")
    pairs = set(zip(own["source"], own["target"], strict=True))
    assert len(pairs) == len(own) == 20 * 19 // 2 - 1
    assert ("E01", "E02") not in pairs
    assert own["tie"].sum() == network.n_ego_ties
    assert np.ptp(own.groupby("fold")["tie"].sum()) <= 1


def test_scores_are_means_over_folds_with_standard_errors(scores):
    folds = [fold for _, fold in scores.predictions.query("model == 'dim=2'").groupby("fold")]
    for name, metric in (("auc", roc_auc_score), ("log_loss", log_loss)):
        values = [metric(fold["tie"], fold["score"]) for fold in folds]
        assert scores.loc["dim=2", name] == pytest.approx(np.mean(values))
        assert scores.loc["dim=2", f"{name}_se"] == pytest.approx(np.std(values, ddof=1) / 3**0.5)
    assert scores.loc["dim=2", "auc"] > max(0.75, scores.loc["degree product", "auc"])
    assert list(scores["log_loss"].dropna().index) == ["dim=1", "dim=2"]


def test_no_fit_sees_the_pairs_that_it_predicts(network, monkeypatch):
    seen = []
    monkeypatch.setattr(validation, "fit", lambda net, **k: seen.append(net) or lsm.fit(net, **k))
    scores = lsm.cross_validate(network, folds=2, preset="paper", restarts=1)
    for fold, held_out in scores.predictions.groupby("fold"):
        _, rows, columns = network.locate(held_out[["source", "target"]])["ego"]
        assert seen[fold].blocks["ego"].hidden[rows, columns].all()
        assert not seen[fold].Y[rows, columns].any()


def test_too_few_ties_for_the_folds_are_refused(network):
    with pytest.raises(lsm.InputError, match="500 folds need"):
        lsm.cross_validate(network, folds=500)


def test_the_area_under_each_drawn_curve_is_its_auc(scores):
    curves = lsm.plots.roc(scores).lines[: len(scores)]
    areas = [np.trapezoid(curve.get_ydata(), curve.get_xdata()) for curve in curves]
    np.testing.assert_allclose(areas, scores["auc"], atol=0.005)  # the curves lie on a grid


def test_calibrated_probabilities_lie_on_the_diagonal(scores):
    rng, made_up = np.random.default_rng(0), validation.CrossValidation(scores)
    chances = rng.beta(1, 3, 50_000)
    made_up.predictions = (
        scores.predictions.query("model == 'dim=2'")
        .sample(len(chances), replace=True, random_state=0)
        .assign(score=chances, tie=rng.random(len(chances)) < chances)
    )
    predicted, tied = lsm.plots.calibration(made_up).lines[0].get_data()
    assert len(predicted) == 10
    np.testing.assert_allclose(tied.astype(float), predicted.astype(float), atol=0.03)
