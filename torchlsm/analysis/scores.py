"""How well held-out pairs were predicted."""

from typing import ClassVar

import numpy as np
import pandas as pd


class CrossValidation(pd.DataFrame):
    """Scores by model. ``predictions`` has a row for each model and held-out pair."""

    _metadata: ClassVar = ["predictions"]
    predictions: pd.DataFrame


def score_predictions(predictions: pd.DataFrame) -> CrossValidation:
    by_fold = predictions.groupby(["model", "fold"], sort=False)[["tie", "score", "is_probability"]]
    by_model = by_fold.apply(_scores).groupby("model", sort=False)
    means, errors = by_model.mean(), by_model.sem().add_suffix("_se")
    order = [column for pair in zip(means, errors, strict=True) for column in pair]
    result = CrossValidation(means.join(errors)[order])
    result.predictions = predictions
    return result


def _scores(fold: pd.DataFrame) -> pd.Series:
    from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

    tie, score = fold["tie"], fold["score"]
    return pd.Series(
        {
            "auc": roc_auc_score(tie, score),
            "average_precision": average_precision_score(tie, score),
            "log_loss": log_loss(tie, score.clip(0, 1)) if fold["is_probability"].all() else np.nan,
        }
    )
