"""How well predictions, or two splits, agree."""

from typing import Any, ClassVar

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


def roc_curve(tie: Any, score: Any) -> tuple[np.ndarray, np.ndarray]:
    """The shares of untied and of tied pairs that score at least each distinct value, from 0."""
    untied, tied = _counts_above(tie, score)
    return untied / untied[-1], tied / tied[-1]


def auc(tie: Any, score: Any) -> float:
    return _area(*_counts_above(tie, score))


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Of two sets of codes from 0."""

    def pairs_within(codes: np.ndarray) -> float:
        sizes = np.bincount(codes)
        return float(sizes @ (sizes - 1))

    both = pairs_within(first.astype(int) * (second.max() + 1) + second)
    one, other = pairs_within(first), pairs_within(second)
    by_chance = one * other / max(len(first) * (len(first) - 1), 1)
    room = (one + other) / 2 - by_chance
    return (both - by_chance) / room if room else 1.0


def _counts_above(tie: Any, score: Any) -> tuple[np.ndarray, np.ndarray]:
    rank = 1 + np.unique(-np.asarray(score, float), return_inverse=True)[1]
    tied = np.bincount(rank, np.asarray(tie, float)).cumsum()
    return np.bincount(rank).cumsum() - tied, tied


def _area(untied: np.ndarray, tied: np.ndarray) -> float:
    return float(np.trapezoid(tied / tied[-1], untied / untied[-1]))


def _scores(fold: pd.DataFrame) -> pd.Series:
    tie, score, log_loss = fold["tie"], fold["score"], np.nan
    untied, tied = _counts_above(tie, score)
    precision = np.diff(tied) @ (tied[1:] / (tied + untied)[1:]) / tied[-1]
    if fold["is_probability"].all():
        log_loss = -np.log(np.where(tie, score, 1 - score).clip(np.finfo(float).eps)).mean()
    area = _area(untied, tied)
    return pd.Series({"auc": area, "average_precision": precision, "log_loss": log_loss})
