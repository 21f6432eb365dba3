"""Figures of a fit, of cross-validation and of segments.

Each function draws on the Axes that it is given, or else on a new figure that pyplot does not
track. It returns the Axes, or the Figure if there are several panels.
"""

from torchlsm.plots.diagnostics import goodness_of_fit, trace
from torchlsm.plots.maps import alter_positions, compare_positions, positions
from torchlsm.plots.over_time import paths, periods, timeline
from torchlsm.plots.segments import segment_positions, segment_rules
from torchlsm.plots.ties import alter_degrees, alter_ties, ego_ties, link_probabilities
from torchlsm.plots.validation import calibration, roc

__all__ = [
    "alter_degrees",
    "alter_positions",
    "alter_ties",
    "calibration",
    "compare_positions",
    "ego_ties",
    "goodness_of_fit",
    "link_probabilities",
    "paths",
    "periods",
    "positions",
    "roc",
    "segment_positions",
    "segment_rules",
    "timeline",
    "trace",
]
