"""How well models predicted the pairs that cross-validation hid."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from torchlsm.analysis.scores import CrossValidation, roc_curve
from torchlsm.plots.canvas import GREY, axes_or_new, open_frame, set_heading

_BINS = 10


def roc(scores: CrossValidation, ax: Axes | None = None) -> Axes:
    """A curve for each row of ``cross_validate``'s result: the mean of its folds' curves."""
    ax, grid = axes_or_new(ax, 6.5, 6), np.linspace(0, 1, 501)
    for name, own in scores.predictions.groupby("model", sort=False):
        curves = (roc_curve(fold["tie"], fold["score"]) for _, fold in own.groupby("fold"))
        found = np.mean([np.interp(grid, *curve) for curve in curves], axis=0)
        style = "-" if own["is_probability"].all() else "--"
        label = f"{name} (AUC {scores.loc[name, 'auc']:.3f})"
        ax.plot([0, *grid], [0, *found], style, linewidth=1.3, label=label)
    ax.set(xlabel="Share of untied pairs flagged", ylabel="Share of ties found")
    set_heading(ax, "ROC curves", "Higher is better. Dashed scores need no model.")
    return _finish(ax, 1, "lower right")


def calibration(scores: CrossValidation, ax: Axes | None = None) -> Axes:
    """For each model, the share of pairs that were tied against their predicted probability."""
    ax, predictions, highest = axes_or_new(ax, 6.5, 6), scores.predictions, 0.0
    for name, own in predictions[predictions["is_probability"]].groupby("model", sort=False):
        # Each bin expects as many ties; bins of as many pairs would crowd at zero.
        own = own.sort_values("score")
        bins = own.groupby(pd.cut(own["score"].cumsum(), _BINS, labels=False).to_numpy())
        predicted, tied = bins["score"].mean(), bins["tie"].mean()
        error = np.sqrt(predicted * (1 - predicted) / bins.size())
        ax.errorbar(predicted, tied, error, fmt="o-", ms=4, lw=1.2, elinewidth=0.6, label=name)
        highest = max(highest, predicted.max(), tied.max())
    ax.set(xlabel="Predicted probability", ylabel="Share of pairs that were tied")
    set_heading(ax, "Calibration", "Nearer the diagonal is better. Bars are standard errors.")
    return _finish(ax, min(1, 1.1 * highest), "upper left")


def _finish(ax: Axes, end: float, corner: str) -> Axes:
    ax.plot([0, end], [0, end], color=GREY, linewidth=0.6, zorder=0)
    limits = (-0.02 * end, 1.02 * end)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    for text in ax.legend(loc=corner, fontsize=8, frameon=False).get_texts():  # type: ignore[call-overload]
        text.set_parse_math(False)
    open_frame(ax)
    return ax
