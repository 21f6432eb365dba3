"""Whether the fit converged, and whether it reproduces the data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from torchlsm.plots.canvas import (
    BLUE,
    ORANGE,
    PALE_BLUE,
    Canvas,
    axes_or_new,
    open_frame,
    set_heading,
)
from torchlsm.plots.labels import MOST_LABELS, label_ticks

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers

_PANELS_ACROSS = 3
_CHARACTERS_ACROSS = 36  # of tick labels under one panel
_DWARFING = 30  # a box this many times higher than the typical one would flatten the rest
_PER_EGO = "alters per ego"


def trace(fit: Answers, ax: Axes | None = None) -> Axes:
    """The ELBO of the best start after each iteration."""
    ax = axes_or_new(ax, 7.5, 3.5)
    ax.plot(fit.trace, color=BLUE, marker="o", markevery=[-1], markersize=4)
    ax.set(xlabel="Iteration", ylabel="ELBO")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter("{x:,.10g}")
    open_frame(ax)
    state = "Converged" if fit.search.converged else "Stopped without converging"
    set_heading(ax, "Evidence lower bound", f"{state} at {fit.elbo:,.2f}.")
    return ax


def goodness_of_fit(fit: Answers, table: pd.DataFrame | None = None) -> Figure:
    """For each statistic, box plots of simulated networks under the observed line.

    ``table`` is the result of ``fit.goodness_of_fit()``, if it is already at hand.
    """
    table = fit.goodness_of_fit() if table is None else table
    statistics = table.groupby("statistic", sort=False)
    n_rows = math.ceil(statistics.ngroups / _PANELS_ACROSS)
    figure = Canvas(10, 0.4 + 2.5 * n_rows)
    for number, (name, rows) in enumerate(statistics, 1):
        ax = figure.add_subplot(n_rows, _PANELS_ACROSS, number)
        if name == _PER_EGO:
            rows = rows.sort_values("observed", ascending=False, kind="stable")
            ax.set_xticks([])
            which = "Egos" if len(rows) <= MOST_LABELS else f"Top {MOST_LABELS} of {len(rows):,}"
            ax.set_xlabel(f"{which}, from most alters to fewest", fontsize=8)
            rows = rows.head(MOST_LABELS)
        else:
            _label_values(ax, list(rows["value"]))
        _draw_boxes(ax, rows)
        ax.set_title(str(name).capitalize(), loc="left", fontsize=10)
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper left", ncols=3, frameon=False, fontsize=9)
    return figure


def _draw_boxes(ax: Axes, rows: pd.DataFrame) -> None:
    x = np.arange(len(rows))
    left, right = x - 0.35, x + 0.35
    q1, q3 = rows["q1"], rows["q3"]
    corners = np.array([[left, q1], [right, q1], [right, q3], [left, q3]]).transpose(2, 0, 1)
    ax.plot(x, rows["observed"], ".-", color=ORANGE, lw=1.2, ms=4, zorder=4, label="Observed")
    boxes = PolyCollection(list(corners), facecolors=PALE_BLUE, edgecolors=BLUE, linewidths=0.4)
    boxes.set(zorder=2, label="Simulated: middle half, and median")
    ax.add_collection(boxes)
    ax.vlines(x, rows["lower"], rows["upper"], BLUE, lw=0.7, zorder=1, label="Simulated: 95%")
    ax.hlines(rows["median"], left, right, BLUE, lw=1, zorder=3)
    ax.set_xlim(-0.8, len(rows) - 0.2)
    _scale_counts(ax, rows[["upper", "observed"]].to_numpy().max(axis=1))
    open_frame(ax)


def _scale_counts(ax: Axes, heights: np.ndarray) -> None:
    if heights.max() > _DWARFING * max(np.median(heights), 2):
        ax.set_yscale("symlog", linthresh=1, linscale=0.4)
        ax.set_ylim(-0.3, 2 * heights.max())
        ax.set_ylabel("log scale", fontsize=7)
        ax.minorticks_off()
    else:
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(EngFormatter(sep="") if heights.max() >= 10_000 else "{x:g}")


def _label_values(ax: Axes, values: list[str]) -> None:
    """Numbers are thinned until they fit. Names can't be guessed, so they are turned instead."""
    values = ["∞" if value == "unreachable" else value for value in values]
    step = math.ceil(len(values) * (1 + max(map(len, values))) / _CHARACTERS_ACROSS)
    if any(character.isalpha() for character in "".join(values)):
        label_ticks(ax.xaxis, range(len(values)), values, rotation=90 if step > 1 else 0)
        return
    at = range(len(values))[::step] if values[-1] != "∞" else range(len(values))[::-step]
    label_ticks(ax.xaxis, at, [values[k] for k in at])
