"""Figures of a Mind the Gap model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from torchlsm.data.wording import counted
from torchlsm.errors import InputError
from torchlsm.plots.canvas import GREY, axes_or_new, open_frame, say_empty, set_heading
from torchlsm.plots.labels import featured_egos, shortened
from torchlsm.plots.maps import draw_egos, plane_axes, plane_remark

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers
    from torchlsm.gap.module import MindTheGap

_MOST_GROUPS = 40
_LONGEST_RULE = 48
# Blue is left for the egos, and grey for alters without a cluster.
_COLOURS = [colormaps["tab20"](k) for k in (2, 4, 6, 8, 10, 12, 16, 18, 3, 5, 7, 9, 11, 13, 17)]


def segment_rules(model: MindTheGap, ax: Axes | None = None) -> Axes:
    """A heat map of how often each group is present in each cluster, distinguishing ones first."""
    found = model.describe()
    groups = found.groups.sort_values("distinguishing", ascending=False, kind="stable")
    groups, sizes = groups[:_MOST_GROUPS], found.clusters["size"]
    presence = found.presence.loc[sizes.index, groups.index].to_numpy().T
    ax = axes_or_new(ax, 7.5 + 0.3 * len(sizes), 2 + 0.27 * len(groups))
    ax.imshow(presence, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(presence):
        colour = "white" if value > 0.6 else "black"
        ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=7, color=colour)
    ax.set_xticks(range(len(sizes)), [f"{k}\n({size:,})" for k, size in sizes.items()])
    ax.set_xlabel(f"Cluster ({model.table.noun}s)")
    names = np.array(model.table.columns, object)
    owners = model.groups_
    rules = [_brief(names[owners == g], operator) for g, operator in groups["operator"].items()]
    ax.set_yticks(range(len(groups)), rules, parse_math=False, usetex=False)
    ax.tick_params(labelsize=8, length=0)
    for label, matters in zip(ax.get_yticklabels(), groups["distinguishing"], strict=True):
        label.set(color="black" if matters else GREY, fontweight="bold" if matters else "normal")
    if 0 < (n_bold := groups["distinguishing"].sum()) < len(groups):
        ax.axhline(n_bold - 0.5, color="black", linewidth=1)
    left_out = len(found.groups) - len(groups)
    set_heading(
        ax,
        "Chance that a group is present",
        found.doubt,
        "Groups in bold tell the clusters apart.",
        f"Not shown: {counted(left_out, 'more group')}." if left_out else "",
    )
    return ax


def segment_positions(
    model: MindTheGap, fit: Answers, ax: Axes | None = None, dims: tuple[int, int] = (1, 2)
) -> Axes:
    """The alters on the latent map of ``fit``, coloured by their cluster in ``model``."""
    ax, title = axes_or_new(ax, 8.5, 7), "Alters by cluster"
    if not fit.network.alters:
        return say_empty(ax, title, "The network has no alters.")
    found, positions, egos = model.describe(), fit.alter_positions(), fit.positions().to_numpy()
    check_alters(found.rows.index, fit)
    clusters = found.rows["cluster"][lambda rows: ~rows.index.duplicated()].reindex(positions.index)
    is_line = egos.shape[1] == 1
    plane = [0] if is_line else plane_axes(dims, egos.shape[1])
    points = positions.to_numpy()[:, plane]
    if is_line:
        points = np.column_stack([points, clusters.fillna(-1)])

    def draw(chosen: pd.Series, name: str, **style: Any) -> None:
        if chosen.any():
            label = f"{name} ({chosen.sum():,})"
            ax.scatter(*points[chosen].T, label=label, linewidths=0, rasterized=True, **style)

    draw(clusters.isna(), "No cluster", s=6, color="0.75", alpha=0.5)
    for k in found.clusters.index:
        draw(clusters == k, f"Cluster {k}", s=14, color=_COLOURS[k % len(_COLOURS)], alpha=0.8)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, markerscale=1.6)
    if is_line:
        ax.set(xlabel="z1", ylabel="Cluster", yticks=found.clusters.index)
        open_frame(ax)
    else:
        draw_egos(ax, fit.network, featured_egos(fit.network), egos[:, plane], dims)
    remark = f"Blue dots are egos.{plane_remark(dims, egos.shape[1])}"
    set_heading(ax, title, found.doubt, "" if is_line else remark)
    return ax


def check_alters(rows: Iterable[str], fit: Answers) -> None:
    if set(fit.network.alters).isdisjoint(rows):
        raise InputError("No row is an alter of the fit; give a fit of the same network.")


def _brief(names: np.ndarray, operator: str) -> str:
    """A rule, cut after a whole name."""
    words = [shortened(name) for name in names]
    ends = np.cumsum([len(word) + len(operator) + 2 for word in words])
    shown = int((ends <= _LONGEST_RULE).sum())
    if shown + 1 < len(words):
        words = [*words[:shown], f"{len(words) - shown} more"]
    return f" {operator} ".join(words)
