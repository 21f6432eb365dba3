"""The report's figures, each with a sentence on how to read it."""

import warnings
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchlsm import plots
from torchlsm.analysis.changes import movers
from torchlsm.plots.canvas import as_png
from torchlsm.report.contents import Contents
from torchlsm.report.findings import named

_NO_GLYPH = r"Glyph \d+ .*missing from|Matplotlib currently does not support"


@dataclass(frozen=True)
class Exhibit:
    name: str  # of its file
    section: str  # of the page
    caption: str
    draw: Callable[[Contents], Any]  # returns Axes or a Figure
    applies: Callable[[Contents], bool] = lambda contents: True


@dataclass(frozen=True)
class Picture:
    exhibit: Exhibit
    png: bytes

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


def pictures(contents: Contents) -> list[Picture]:
    with warnings.catch_warnings():
        # Matplotlib warns once for each character that its font lacks, and draws a box.
        warnings.filterwarnings("ignore", _NO_GLYPH)
        drawn = (exhibit for exhibit in EXHIBITS if exhibit.applies(contents))
        return [Picture(exhibit, as_png(exhibit.draw(contents).figure)) for exhibit in drawn]


def _map(contents: Contents, dims: tuple[int, int] = (1, 2)) -> Any:
    colour = (
        contents.clusters["cluster"].astype("category").rename("Cluster")
        if contents.colour is None
        else contents.colour
    )
    return plots.positions(contents.fit, dims=dims, colour=colour, named=named(contents))


def _has_ego_ties(contents: Contents) -> bool:
    return not contents.fit.network.two_mode


def _has_alters(contents: Contents) -> bool:
    return bool(contents.fit.network.alters)


def _has_periods(contents: Contents) -> bool:
    return contents.changes is not None


EXHIBITS = (
    Exhibit(
        "paths",
        "changes",
        "A long path is an ego whose contacts changed. A short one may be no more than noise.",
        lambda contents: plots.paths(contents.fit, highlight=movers(contents.changes)),
        lambda contents: contents.fit.model.drifts,
    ),
    Exhibit(
        "periods",
        "changes",
        "Every period is drawn in the same frame, so positions can be compared from one to the "
        "next. The egos with the most ties in a period are named.",
        lambda contents: plots.periods(contents.fit),
        _has_periods,
    ),
    Exhibit(
        "timeline",
        "changes",
        "A line counts as observed from its first tie to its last, unless its tap was given.",
        lambda contents: plots.timeline(contents.fit),
        _has_periods,
    ),
    Exhibit(
        "positions",
        "figures",
        "Egos that lie close together are likely to be tied and to share contacts. Only distances "
        "matter, not directions, and a larger region means a less certain position.",
        _map,
    ),
    Exhibit(
        "positions_1_3",
        "figures",
        "The same map from the side. Egos are close only if they are close in every dimension.",
        lambda contents: _map(contents, (1, 3)),
        lambda contents: contents.fit.model.options.dim > 2,
    ),
    Exhibit(
        "alter_positions",
        "figures",
        "Each alter is placed near the egos to which it is tied. Most have few ties, so trust "
        "the overall pattern more than any one position.",
        lambda contents: plots.alter_positions(contents.fit),
        _has_alters,
    ),
    Exhibit(
        "link_probabilities",
        "figures",
        "The darker a cell, the more the model expects a tie between those two egos. A dark cell "
        "without an observed tie marks a pair that may be worth a second look.",
        lambda contents: plots.link_probabilities(contents.fit),
        _has_ego_ties,
    ),
    Exhibit(
        "ego_ties",
        "figures",
        "Which egos were in contact with each other, and with how many. Egos that are close on "
        "the map are listed together.",
        lambda contents: plots.ego_ties(contents.fit),
        _has_ego_ties,
    ),
    Exhibit(
        "alter_ties",
        "figures",
        "Each row shows one ego's alters. Rows that are dark in the same places share contacts.",
        lambda contents: plots.alter_ties(contents.fit),
        _has_alters,
    ),
    Exhibit(
        "alter_degrees",
        "figures",
        "How many egos each alter is tied to. Alters tied to several egos say the most about "
        "which egos belong together.",
        lambda contents: plots.alter_degrees(contents.fit),
        _has_alters,
    ),
    Exhibit(
        "goodness_of_fit",
        "checks",
        "The boxes show networks simulated from the model, and the line shows the data. Where the "
        "line leaves the whiskers, the model misses that feature of the network.",
        lambda contents: plots.goodness_of_fit(contents.fit, contents.goodness),
        lambda contents: contents.draws > 0,
    ),
    Exhibit(
        "trace",
        "checks",
        "The score that fitting raises, step by step. It levels off when the fit has converged.",
        lambda contents: plots.trace(contents.fit),
    ),
)
