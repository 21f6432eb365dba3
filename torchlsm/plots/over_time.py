"""Change over time: paths on the map, periods side by side, and who was active when."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure

from torchlsm.analysis.changes import movers
from torchlsm.plots.canvas import BLUE, GREY, ORANGE, Canvas, axes_or_new, open_frame, set_heading
from torchlsm.plots.labels import (
    featured_egos,
    featured_remark,
    label_points,
    label_ticks,
    most_tied_egos,
    shortened,
)
from torchlsm.plots.maps import draw_ties, plane_axes, plane_remark

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers

_MOST_PANELS = 12
_LABELS_IN_A_PANEL, _MOST_TICKS = 8, 24
_BLUES = ListedColormap(colormaps["Blues"](np.linspace(0.3, 1, 64))).with_extremes(
    under="white", bad="0.85"
)


def paths(
    fit: Answers,
    ax: Axes | None = None,
    dims: tuple[int, int] = (1, 2),
    highlight: Iterable[str] | None = None,
) -> Axes:
    """Each ego's path through the periods in which it was observed.

    ``highlight`` names the egos to draw in orange; by default, those that probably moved.
    """
    ax, network, centres = axes_or_new(ax, 7.5, 7), fit.network, _centres(fit)
    if highlight is None:
        highlight = movers(fit.changes())
    is_marked, observed = np.isin(network.egos, list(highlight)), network.windows.observed
    shown = np.union1d(featured_egos(network), np.flatnonzero(is_marked)[:_MOST_TICKS])
    shown = shown[observed[:, shown].any(0)]
    if is_line := centres.shape[2] == 1:
        time = np.broadcast_to(np.arange(len(centres))[:, None, None], centres.shape)
        points, remark = np.concatenate([time, centres], 2), ""
        _label_periods(ax, network.periods)
        ax.set_ylabel("z1")
    else:
        points = centres[..., plane_axes(dims, centres.shape[2])]
        remark = plane_remark(dims, centres.shape[2])
        ax.set(xlabel=f"z{dims[0]}", ylabel=f"z{dims[1]}")
    ax.set_aspect("auto" if is_line else "equal", adjustable="datalim")
    lines = [points[observed[:, ego], ego] for ego in shown]
    colours, ends = np.where(is_marked[shown], ORANGE, BLUE), np.array([one[-1] for one in lines])
    widths = np.where(is_marked[shown], 1.8, 0.9)
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=widths, alpha=0.75))
    starts = np.array([one[0] for one in lines])
    ax.scatter(starts[:, 0], starts[:, 1], 12, "white", edgecolors=list(colours), zorder=4)
    ax.scatter(ends[:, 0], ends[:, 1], 24, colours, edgecolors="white", linewidths=0.5, zorder=5)
    label_points(ax, ends, [network.egos[ego] for ego in shown])
    ax.margins(0.07)
    open_frame(ax)
    moved = " Orange egos probably moved." * bool(is_marked.any())
    set_heading(
        ax,
        "Paths of the egos",
        f"From a ring, where an ego is first observed, to a dot.{moved}{remark}",
        featured_remark(network, featured_egos(network)),
    )
    return ax


def periods(fit: Answers, dims: tuple[int, int] = (1, 2)) -> Figure:
    """The observed egos and their ties in each period, in one frame; of many, twelve."""
    network, centres = fit.network, _centres(fit)
    if is_line := centres.shape[2] == 1:  # each ego gets a row of its own
        rows = centres.mean(0).argsort(0).argsort(0)
        points = np.concatenate([centres, np.broadcast_to(rows, centres.shape)], 2)
    else:
        points = centres[..., plane_axes(dims, centres.shape[2])]
    chosen = np.unique(np.linspace(0, len(points) - 1, _MOST_PANELS).round().astype(int))
    across = math.ceil(len(chosen) ** 0.5)
    down = math.ceil(len(chosen) / across)
    figure = Canvas(10, 0.4 + down * 10 / max(across, 2))
    panels = figure.subplots(down, across, squeeze=False).ravel()
    everyone = points[network.windows.observed]
    middle, half = (everyone.max(0) + everyone.min(0)) / 2, np.ptp(everyone, axis=0) * 0.56 + 0.1
    limits = middle + np.outer([-1, 1], half if is_line else half.max())
    for ax, number in zip(panels, chosen, strict=False):
        own, observed = network.during(network.periods[number]), network.windows.observed[number]
        draw_ties(ax, own, points[number])
        size = 18 if observed.sum() < 200 else 4
        ax.scatter(
            *points[number, observed].T, s=size, c=BLUE, edgecolors="white", lw=0.3, zorder=5
        )
        named = most_tied_egos(own, _LABELS_IN_A_PANEL)
        if len(named := named[observed[named]]):
            label_points(ax, points[number, named], [network.egos[ego] for ego in named])
        ax.set(xlim=limits[:, 0], ylim=limits[:, 1], xticks=[], yticks=[], box_aspect=1)
        ax.spines[:].set_color("0.8")
        counts = f"Egos: {observed.sum():,}. Ties among them: {own.n_ego_ties:,}."
        set_heading(ax, shortened(network.periods[number]), counts)
    for ax in panels[len(chosen) :]:
        ax.remove()
    if len(chosen) < len(points):
        figure.suptitle(f"{len(chosen)} of {len(points)} periods", size=9, color=GREY)
    return figure


def timeline(fit: Answers, ax: Axes | None = None) -> Axes:
    """Each ego's number of ties in each period, and where it was not observed."""
    network = fit.network
    network.period_number(None)
    windows, featured = network.windows, featured_egos(network)
    ax = axes_or_new(ax, 7.5, 1.6 + 0.13 * len(featured))
    observed = windows.observed[:, featured]
    order = np.lexsort([observed[::-1].argmax(0), observed.argmax(0)])
    ties = np.where(observed, windows.ties[:, featured].clip(0.5), np.nan).T[order]
    image = ax.imshow(ties, _BLUES, LogNorm(1, max(10, windows.ties.max())), aspect="auto")
    scale = ax.figure.colorbar(image, ax=ax, shrink=0.5, format="{x:,.0f}", label="Ties")
    scale.ax.tick_params(labelsize=8)
    scale.minorticks_off()
    label_ticks(ax.yaxis, range(len(order)), [network.egos[k] for k in featured[order]], fontsize=7)
    _label_periods(ax, network.periods)
    key = "White: observed, with no tie. Grey: not observed."
    set_heading(ax, "Who was active when", key, featured_remark(network, featured))
    return ax


def _centres(fit: Answers) -> np.ndarray:
    """(periods, N, D)"""
    fit.network.period_number(None)
    return np.stack([fit.positions(period).to_numpy() for period in fit.network.periods])


def _label_periods(ax: Axes, names: tuple[str, ...]) -> None:
    at = range(0, len(names), math.ceil(len(names) / _MOST_TICKS))
    is_crowded = len(at) * max(map(len, names)) > 60
    label_ticks(ax.xaxis, at, [names[k] for k in at], fontsize=8, rotation=90 * is_crowded)
