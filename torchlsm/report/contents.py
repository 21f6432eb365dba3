"""The costly parts of a report, computed once for both the page and the files."""

from __future__ import annotations

import warnings
from base64 import b64encode
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from torchlsm.plots.canvas import as_png
from torchlsm.report.figures import EXHIBITS, Exhibit

if TYPE_CHECKING:
    from torchlsm.data.network import EgoNetwork
    from torchlsm.result import Fit

_MOST_DRAWS, _FEWEST_DRAWS = 200, 40  # fewer could not show a 95% band
_PAIRS_TO_SIMULATE = 3e8
_NO_GLYPH = r"Glyph \d+ .*missing from|Matplotlib currently does not support"


@dataclass(frozen=True)
class Picture:
    exhibit: Exhibit
    png: bytes

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


class Contents:
    """``draws`` networks are simulated for goodness of fit; 0 leaves it out."""

    def __init__(self, fit: Fit, draws: int | None = None) -> None:
        self.fit: Fit = fit
        self.draws: int = _affordable_draws(fit.network) if draws is None else draws

    @cached_property
    def goodness(self) -> pd.DataFrame | None:
        return self.fit.goodness_of_fit(self.draws) if self.draws else None

    @cached_property
    def pictures(self) -> list[Picture]:
        with warnings.catch_warnings():
            # Matplotlib warns once for each character that its font lacks, and draws a box.
            warnings.filterwarnings("ignore", _NO_GLYPH)
            return [
                Picture(exhibit, as_png(exhibit.draw(self).figure))
                for exhibit in EXHIBITS
                if exhibit.applies(self)
            ]


def _affordable_draws(network: EgoNetwork) -> int:
    """A draw visits every pair, and its statistics every path of two ties, at less cost each."""
    paths = np.square(network.Y.sign().sum(axis=1), dtype=float).sum()
    draws = int(_PAIRS_TO_SIMULATE / (len(network.egos) * len(network.labels) + paths / 4))
    return min(draws, _MOST_DRAWS) if draws >= _FEWEST_DRAWS else 0
