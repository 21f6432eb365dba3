"""Who is tied to whom, and who is likely to be. The matrices share one order of egos."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import pdist

from torchlsm.data.network import EGO_BLOCK
from torchlsm.plots.canvas import (
    BLUE,
    ORANGE,
    PALE_BLUE,
    axes_or_new,
    open_frame,
    say_empty,
    set_heading,
)
from torchlsm.plots.labels import featured_egos, featured_remark, label_ticks

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers

_MOST_COLUMNS = 350
_MOST_BARS = 40
_TWO_MODE = "In a two-mode network, egos have ties only with alters."
_SHADES = colormaps["Blues"].with_extremes(bad="0.72")


def ego_ties(fit: Answers, ax: Axes | None = None) -> Axes:
    """Y as a heat map, with each ego's degree."""
    ax, network, rows = axes_or_new(ax, 8, 7), fit.network, _ego_order(fit)
    if network.two_mode:
        return say_empty(ax, "Ties among the egos", _TWO_MODE)
    block = network.blocks[EGO_BLOCK]
    ties, hidden = (matrix[rows][:, rows].toarray() for matrix in (block.counts, block.hidden))
    _draw_square(ax, fit, rows, np.where(hidden, np.nan, ties > 0), vmax=1.2)
    degrees = network.Y.sign().sum(axis=1)
    _draw_margin(ax, degrees[rows], "Out-degree" if network.directed else "Degree")
    set_heading(
        ax,
        "Ties among the egos",
        f"A dark cell is a tie{' from row to column' if network.directed else ''}."
        + (" Grey pairs are unobserved." if hidden.any() else ""),
        featured_remark(network, rows),
    )
    return ax


def alter_ties(fit: Answers, ax: Axes | None = None) -> Axes:
    """X as a heat map, with each ego's number of alters."""
    ax, network, title = axes_or_new(ax, 9, 6.5), fit.network, "Ties between egos and alters"
    if not network.n_alter_ties:
        return say_empty(ax, title, "The network has no ties to alters.")
    rows = _ego_order(fit)
    ties = network.contacts[rows].tocoo()
    _, alter, degrees = np.unique(ties.col, return_inverse=True, return_counts=True)
    # Each alter goes by the mean row of its egos, so that an ego's alters form a band.
    ranks = np.lexsort([degrees, np.bincount(alter, ties.row) / degrees]).argsort()
    width = 1 + (len(ranks) - 1) // _MOST_COLUMNS
    columns = ranks // width
    sizes = np.bincount(columns)
    totals = np.bincount(ties.row * len(sizes) + columns[alter], minlength=len(rows) * len(sizes))
    ax.imshow(
        totals.reshape(len(rows), len(sizes)) / sizes,
        cmap=_SHADES,
        vmin=0,
        vmax=1.1,
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(ranks), len(rows) - 0.5, -0.5),
    )
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set_xlabel("Alters, ordered by their egos")
    _label_egos(ax, fit, rows)
    _draw_margin(ax, network.contacts.sum(axis=1)[rows], "Alters")
    key = f"Each column pools {width:,} alters; the darker a cell, the more of them are tied."
    key = key if width > 1 else "A dark cell is a tie."
    set_heading(ax, title, key, featured_remark(network, rows))
    return ax


def alter_degrees(fit: Answers, ax: Axes | None = None) -> Axes:
    """The number of alters that are tied to one ego, to two, and so on."""
    ax, title = axes_or_new(ax, 7.5, 3.8), "Alter degrees"
    if not fit.network.alters:
        return say_empty(ax, title, "The network has no alters.")
    degrees, counts = np.unique(fit.network.alter_degrees, return_counts=True)
    if degrees[-1] <= _MOST_BARS:
        bars = ax.bar(degrees, counts, color=BLUE)
        ax.bar_label(bars, fmt="{:,.0f}", fontsize=7, padding=1)
        ax.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    else:
        ax.plot(degrees, counts, "o", color=BLUE, markersize=3)
        ax.set_xscale("symlog", linthresh=1)
        ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Egos to which an alter is tied", ylabel="Alters (log scale)", yscale="log")
    ax.set_ylim(0.6, 2 * counts.max())
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.yaxis.set_minor_formatter(NullFormatter())
    open_frame(ax)
    set_heading(ax, title)
    return ax


def link_probabilities(fit: Answers, ax: Axes | None = None) -> Axes:
    """The chance of a tie: all pairs below the diagonal, and only untied pairs above it.

    A directed network needs both triangles, so its ties are marked with dots instead.
    """
    ax, network, rows = axes_or_new(ax, 8, 7), fit.network, _ego_order(fit)
    if network.two_mode:
        return say_empty(ax, "Link probabilities", _TWO_MODE)
    labels = np.array([network.egos[k] for k in rows], dtype=object)
    is_pair = ~np.eye(len(rows), dtype=bool)
    chances = np.full(is_pair.shape, np.nan)
    if is_pair.any():
        chances[is_pair] = fit.link_probabilities(labels[np.argwhere(is_pair)])
    is_tied = network.Y[rows][:, rows].toarray() > 0
    if network.directed:
        key = "From row to column. Dots are observed ties."
        ax.plot(*np.nonzero(is_tied.T), "o", color=ORANGE, markersize=4.5, mec="white", mew=0.6)
    else:
        key = "Below the diagonal: all pairs. Above it: untied pairs only, with ties in grey."
        chances[np.triu(is_tied)] = np.nan
    image = _draw_square(ax, fit, rows, chances, vmax=np.nanmax(chances, initial=1e-9))
    scale = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0.25, 0.03, 0.5)))
    scale.set_label("Probability of a tie")
    scale.ax.tick_params(labelsize=8)
    set_heading(ax, "Link probabilities", key, featured_remark(network, rows))
    return ax


def _ego_order(fit: Answers) -> np.ndarray:
    """The featured egos, with neighbours on the map next to each other."""
    featured = featured_egos(fit.network)
    if len(featured) < 3:
        return featured
    distances = pdist(fit.positions().to_numpy()[featured])
    return featured[leaves_list(linkage(distances, "average", optimal_ordering=True))]


def _draw_square(ax: Axes, fit: Answers, rows: np.ndarray, values: np.ndarray, vmax: float) -> Any:
    edges = np.arange(len(rows) + 1) - 0.5
    image = ax.pcolormesh(
        edges, edges, values, cmap=_SHADES, vmin=0, vmax=vmax, edgecolors="white", linewidth=0.3
    )
    ax.plot(edges[[0, -1]], edges[[0, -1]], color="0.5", linewidth=0.6)
    ax.set(xlim=edges[[0, -1]], ylim=edges[[-1, 0]], aspect="equal")
    _label_egos(ax, fit, rows, columns_too=True)
    return image


def _label_egos(ax: Axes, fit: Answers, rows: np.ndarray, columns_too: bool = False) -> None:
    ax.spines[:].set_color("0.8")
    ax.tick_params(length=0, labelsize=8)
    labels, size = [fit.network.egos[k] for k in rows], _font_size(len(rows))
    label_ticks(ax.yaxis, range(len(rows)), labels, fontsize=size)
    if columns_too:
        label_ticks(ax.xaxis, range(len(rows)), labels, fontsize=size, rotation=90)


def _draw_margin(ax: Axes, values: np.ndarray, name: str) -> None:
    """A bar and a number to the right of each row."""
    margin = ax.inset_axes((1.015, 0, 0.17, 1))
    margin.barh(range(len(values)), values, color=PALE_BLUE)
    for row, value in enumerate(values):
        margin.text(0, row, f" {value:,}", va="center", fontsize=_font_size(len(values)))
    margin.set(xticks=[], yticks=[], ylim=ax.get_ylim(), xlim=(0, max(1, values.max())))
    margin.set_title(name, fontsize=9, loc="left", pad=4)
    margin.spines[:].set_visible(False)


def _font_size(n_rows: int) -> float:
    return min(8, 300 / n_rows)
