import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from torchlsm.analysis.scores import adjusted_rand, score_predictions


@pytest.mark.parametrize("decimals", [0, 1, 8])  # few decimals make equal scores, and 0 and 1
def test_scores_equal_scikit_learns(decimals):
    rng = np.random.default_rng(decimals)
    chance = rng.random(300)
    tie, score = rng.random(300) < chance, chance.round(decimals)
    columns = {"model": "m", "fold": 0, "tie": tie, "score": score, "is_probability": True}
    found = score_predictions(pd.DataFrame(columns)).loc["m"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(tie, score))
    assert found["average_precision"] == pytest.approx(metrics.average_precision_score(tie, score))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(tie, score))


@pytest.mark.parametrize("sizes", [(1, 1), (1, 4), (3, 5), (40, 2)])
def test_the_adjusted_rand_index_equals_scikit_learns(sizes):
    first = np.random.default_rng(0).integers(sizes[0], size=60)
    second = (first + np.arange(60) // 45) % sizes[1]
    assert adjusted_rand(first, second) == pytest.approx(metrics.adjusted_rand_score(first, second))
