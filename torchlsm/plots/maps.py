"""Maps of the latent space."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse
from scipy import sparse

from torchlsm.analysis.clusters import ego_categories
from torchlsm.analysis.players import prominence
from torchlsm.errors import InputError
from torchlsm.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Canvas,
    axes_or_new,
    open_frame,
    say_empty,
    set_heading,
)
from torchlsm.plots.labels import (
    featured_egos,
    featured_remark,
    label_points,
    label_ticks,
    shortened,
)

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers
    from torchlsm.data.network import EgoNetwork

RADIUS_95 = {1: 1.959964, 2: 2.447747}  # of a standard normal's 95% region, by dimension
MOST_TIES = 2000
_MOST_COVER, _FEWEST_ELLIPSES = 0.8, 8  # the ellipses' area, beside the map's
_CROWD = 500
_ALTER_COLOURS = ListedColormap(colormaps["Oranges"](np.linspace(0.15, 0.75, 64)))


def positions(
    fit: Answers,
    ax: Axes | None = None,
    dims: tuple[int, int] = (1, 2),
    title: str = "Ego positions",
    period: str | None = None,
    colour: Any = None,
    named: Iterable[str] = (),
) -> Axes:
    """The egos with their 95% ellipses and ties. ``dims`` picks two dimensions, counted from 1.

    A one-dimensional fit gets a row for each ego, with its 95% interval. With a ``period``, the
    positions and ties are that period's. Size shows prominence, ``colour`` is an attribute by
    label, and the egos that are ``named`` are labelled even in a crowd.
    """
    ax = axes_or_new(ax, 7.5, 7)
    network = fit.network if period is None else fit.network.during(period)
    centres, featured = fit.positions(period).to_numpy(), featured_egos(network)
    featured = np.union1d(featured, np.flatnonzero(np.isin(network.egos, list(named))))
    covariances = fit.position_covariances(period)[featured]
    if centres.shape[1] == 1:
        _draw_intervals(ax, network, featured, centres[featured, 0], covariances[:, 0, 0])
        set_heading(ax, title, "Bars are 95% intervals.", featured_remark(network, featured))
        return ax

    plane = plane_axes(dims, centres.shape[1])
    points = centres[:, plane]
    weights = prominence(network)
    leading = np.argsort(-weights[featured], kind="stable")
    n_drawn = _draw_ellipses(
        ax, points[featured[leading]], covariances[leading][:, plane][:, :, plane]
    )
    ties_remark = draw_ties(ax, network, points)
    sizes = 10 + 130 * weights / max(weights.max(), 1e-9)
    draw_egos(ax, network, featured, points, dims, sizes, _colours(ax, network, colour))
    whose = f" of the {n_drawn} most prominent" * (n_drawn < len(featured))
    set_heading(
        ax,
        title,
        f"Size shows prominence. Ellipses are 95% regions{whose}.",
        f"{ties_remark}{plane_remark(dims, centres.shape[1])}",
        featured_remark(network, featured, "Labels"),
    )
    return ax


def alter_positions(fit: Answers, ax: Axes | None = None, dims: tuple[int, int] = (1, 2)) -> Axes:
    """How many alters lie in each part of the space, under the egos."""
    ax, title = axes_or_new(ax, 7.5, 6.5), "Alters among the egos"
    network = fit.network
    if not network.alters:
        return say_empty(ax, title, "The network has no alters.")
    egos, alters = fit.positions().to_numpy(), fit.alter_positions().to_numpy()
    if egos.shape[1] == 1:
        ax.hist(alters[:, 0], bins=50, color=ORANGE, alpha=0.6)
        ax.plot(egos[:, 0], np.zeros(len(egos)), "o", color=BLUE, markersize=5, clip_on=False)
        ax.set(xlabel="z1", ylabel="Alters")
        open_frame(ax)
        set_heading(ax, title, "Dots are egos.")
        return ax

    plane, featured = plane_axes(dims, egos.shape[1]), featured_egos(network)
    everyone = np.vstack([egos[:, plane], alters[:, plane]])
    low, high = everyone.min(axis=0), everyone.max(axis=0)
    (x, y), half = (low + high) / 2, max((high - low).max() / 2, 0.1)
    square = (x - half, x + half, y - half, y + half)  # keeps the hexagons regular
    cells = ax.hexbin(
        *alters[:, plane].T, gridsize=40, extent=square, mincnt=1, cmap=_ALTER_COLOURS, linewidths=0
    )
    cells.set_norm(LogNorm(1, max(10, np.max(np.asarray(cells.get_array())))))
    scale = ax.figure.colorbar(cells, ax=ax, shrink=0.5, format="{x:,.0f}")
    scale.set_label("Alters in a cell")
    scale.ax.tick_params(labelsize=8)
    scale.minorticks_off()
    draw_egos(ax, network, featured, egos[:, plane], dims)
    set_heading(
        ax,
        title,
        f"Dots are egos.{plane_remark(dims, egos.shape[1])}",
        featured_remark(network, featured, "Labels"),
    )
    return ax


def compare_positions(fits: Mapping[str, Answers]) -> Figure:
    """Titled maps side by side, on one scale. Align the fits first, with ``Answers.align``."""
    figure = Canvas(6.5 * len(fits), 6.5)
    panels = figure.subplots(1, len(fits), squeeze=False, sharex=True)[0]
    for ax, (title, fit) in zip(panels, fits.items(), strict=True):
        positions(fit, ax, title=title)
    if all(fit.positions().shape[1] > 1 for fit in fits.values()):
        for ax in panels:
            ax.set_adjustable("box")
        for ax in panels[1:]:
            ax.sharey(panels[0])
        panels[0].autoscale_view()
    return figure


def plane_axes(dims: tuple[int, int], dim: int) -> list[int]:
    if len(set(dims)) != 2 or not set(dims) <= set(range(1, dim + 1)):
        raise InputError(f"dims must be two different dimensions from 1 to {dim}, not {dims!r}.")
    return [k - 1 for k in dims]


def plane_remark(dims: tuple[int, int], dim: int) -> str:
    return f" Dimensions {dims[0]} and {dims[1]} of {dim}." if dim > 2 else ""


def draw_egos(
    ax: Axes,
    network: EgoNetwork,
    featured: np.ndarray,
    points: np.ndarray,
    dims: tuple[int, int],
    sizes: Any = 24,
    colours: Any = None,
) -> None:
    sizes, is_featured = np.broadcast_to(sizes, len(points)), np.isin(range(len(points)), featured)
    colours = np.where(is_featured, BLUE, GREY) if colours is None else colours
    if len(featured) < len(points):
        (x, y), own = points[~is_featured].T, colours[~is_featured]
        faint = 0.7 if len(x) < _CROWD else 0.3
        ax.scatter(x, y, sizes[~is_featured] / 2, own, alpha=faint, linewidths=0, rasterized=True)
    x, y = points[featured].T
    ax.scatter(
        x, y, sizes[featured], colours[featured], edgecolors="white", linewidths=0.5, zorder=5
    )
    label_points(ax, points[featured], [network.egos[k] for k in featured])
    ax.set(xlabel=f"z{dims[0]}", ylabel=f"z{dims[1]}")
    ax.set_aspect("equal", adjustable="datalim")
    ax.margins(0.07)
    open_frame(ax)


def _colours(ax: Axes, network: EgoNetwork, colour: Any) -> np.ndarray | None:
    """For each ego; the legend is added."""
    if colour is None:
        return None
    values = ego_categories(network, colour)
    counts = values.value_counts(sort=False)
    levels = counts.index[counts.index.isin(counts[counts > 0].nlargest(len(COLOURS)).index)]
    codes = pd.Index(list(levels)).get_indexer(values.astype(object))
    names = [*map(shortened, map(str, levels)), *["other or unknown"] * bool((codes < 0).any())]
    palette = np.array([*COLOURS[: len(levels)], "#8a939e"])
    dots = [Line2D([], [], ls="", marker="o", color=one) for one in palette[: len(names)]]
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.07)}
    place["ncols"] = 80 // (8 + max(map(len, names))) + 1
    legend = ax.legend(
        dots, names, title=str(values.name or ""), frameon=False, fontsize=8, **place
    )
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(parse_math=False, usetex=False, fontsize=8)
    return palette[codes]


def _draw_ellipses(ax: Axes, points: np.ndarray, covariances: np.ndarray) -> int:
    """The first ones, until they would swamp the map. Returns how many."""
    variances, directions = np.linalg.eigh(covariances)
    diameters = 2 * RADIUS_95[2] * np.sqrt(variances.clip(0))
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    # Large ellipses pile up, so they are fainter.
    areas = diameters.prod(axis=1)
    extent = np.square(np.ptp(points, axis=0).max() + diameters.mean())
    n = max(int(np.sum(areas.cumsum() <= _MOST_COVER * extent)), min(len(points), _FEWEST_ELLIPSES))
    opacities = (0.1 * extent / len(points) / (areas + 1e-12)).clip(0.01, 0.15)
    for point, size, angle, opacity in zip(points[:n], diameters, angles, opacities, strict=False):
        fill, edge = (BLUE, opacity), (BLUE, 0.2 + 2 * opacity)
        ax.add_artist(Ellipse(point, *size, angle=angle, lw=0.6, facecolor=fill, edgecolor=edge))
    # Wide ellipses run off the edge, or they would squeeze the egos into the middle.
    margin = min(np.median(diameters) / 2, np.ptp(points, axis=0).max() / 6 + 0.1)
    ax.update_datalim([points.min(0) - margin, points.max(0) + margin])
    return n


def draw_ties(ax: Axes, network: EgoNetwork, points: np.ndarray) -> str:
    """Returns a remark on what was drawn."""
    ties = sparse.triu(network.Y + network.Y.T, format="coo")
    if ties.nnz > MOST_TIES:
        return f"The {network.n_ego_ties:,} ties are too many to draw."
    ends = np.stack([points[ties.row], points[ties.col]], axis=1)
    opacity = 0.5 if ties.nnz < 100 else 0.3
    ax.add_collection(LineCollection(list(ends), colors=GREY, linewidths=0.5, alpha=opacity))
    return "Lines are ties in either direction." if network.directed else "Lines are ties."


def _draw_intervals(
    ax: Axes, network: EgoNetwork, featured: np.ndarray, centres: np.ndarray, variances: np.ndarray
) -> None:
    order, rows = np.argsort(centres), range(len(centres))
    reach = RADIUS_95[1] * np.sqrt(variances[order])
    ax.errorbar(centres[order], rows, xerr=reach, fmt="o", color=BLUE, markersize=4, linewidth=1)
    open_frame(ax)
    label_ticks(ax.yaxis, rows, [network.egos[k] for k in featured[order]], fontsize=7)
    ax.grid(axis="y", color="0.93")
    ax.set_xlabel("z1")
