"""Node labels: which ones fit on a figure, and where they go."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation, Text
from matplotlib.transforms import IdentityTransform

from torchlsm.data.network import EgoNetwork
from torchlsm.plots.canvas import GREY

MOST_LABELS = 60
_LABELS_IN_A_CROWD = 40
_LONGEST = 24
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

# The places that a label may take, nearest first: a direction, and a gap in points.
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248])
_RINGS = np.array([4, 9, 15, 22, 30, 40, 52, 66, 82, 100, 125])
_DIRECTIONS = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (len(_RINGS), 1))
_GAPS = np.repeat(_RINGS, len(_ANGLES))[:, None]
_DOT_RADIUS = 2.5


def featured_egos(network: EgoNetwork) -> np.ndarray:
    """The indices of all egos or, if their labels would not fit, of those with the most ties."""
    fits = len(network.egos) <= MOST_LABELS
    return most_tied_egos(network, MOST_LABELS if fits else _LABELS_IN_A_CROWD)


def most_tied_egos(network: EgoNetwork, n: int) -> np.ndarray:
    """Their indices, in the network's order."""
    degrees = (network.Y + network.Y.T).sign().sum(axis=1) + network.contacts.sum(axis=1)
    return np.sort(np.argsort(-degrees, kind="stable")[:n])


def featured_remark(network: EgoNetwork, featured: np.ndarray, what: str = "Shown") -> str:
    if len(featured) == len(network.egos):
        return ""
    return f"{what}: the {len(featured)} egos with the most ties, of {len(network.egos):,}."


def shortened(label: str) -> str:
    """Cut from the middle, since phone numbers differ at the end and names at the start."""
    half = _LONGEST // 2
    return label if len(label) <= _LONGEST else f"{label[: half - 1]}…{label[-half:]}"


def label_ticks(axis: Axis, at: Iterable[int], labels: Iterable[str], **style: Any) -> None:
    axis.set_ticks(list(at), [shortened(label) for label in labels], **_PLAIN, **style)


def label_points(ax: Axes, points: np.ndarray, labels: Iterable[str]) -> None:
    texts = [
        ax.annotate(
            shortened(label),
            point,
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=7.5,
            zorder=6,
            in_layout=False,
            bbox={"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.4},
            **_PLAIN,
        )
        for label, point in zip(labels, points, strict=True)
    ]
    ax.add_collection(_Leaders(texts), autolim=False)


class _Leaders(LineCollection):
    """Lines from points to distant labels. It places the labels just before they are drawn,
    because only then is the size of the axes known."""

    def __init__(self, texts: list[Annotation]) -> None:
        super().__init__([], colors=GREY, linewidths=0.5, zorder=4, transform=IdentityTransform())
        self.texts = texts
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        pixels = renderer.points_to_pixels(1.0)
        points = ax.transData.transform([text.xy for text in self.texts]) / pixels
        sizes = np.array([Text.get_window_extent(text, renderer).size for text in self.texts])
        halves = sizes / pixels / 2 + 0.7
        centres = _place(points, halves, ax.bbox.get_points() / pixels)
        for text, offset in zip(self.texts, centres - points, strict=True):
            text.set_position(offset)
        ends = np.clip(points, centres - halves, centres + halves)
        is_far = np.hypot(*(ends - points).T) > _RINGS[0] + 1
        self.set_segments(list(np.stack([points, ends], axis=1)[is_far] * pixels))
        super().draw(renderer)


def _place(points: np.ndarray, halves: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Centres for boxes of these half sizes: each takes the nearest place that covers least."""
    centres = np.vstack([points, points])  # the dots, then the labels
    reach = np.vstack([np.full_like(points, _DOT_RADIUS), np.zeros_like(points)])
    crowding = np.exp(-np.square(points[:, None] - points).sum(-1) / 30**2).sum(1)
    for k in np.argsort(-crowding, kind="stable"):
        to_edge = _DIRECTIONS / np.abs(_DIRECTIONS).max(axis=1, keepdims=True)
        places = points[k] + _GAPS * _DIRECTIONS + halves[k] * to_edge
        overlaps = (halves[k] + reach - np.abs(places[:, None] - centres)).clip(0).prod(-1).sum(1)
        outside = np.abs(places - places.clip(frame[0] + halves[k], frame[1] - halves[k])).sum(1)
        centres[len(points) + k] = places[np.argmin(overlaps + 100 * outside)]
        reach[len(points) + k] = halves[k]
    return centres[len(points) :]
