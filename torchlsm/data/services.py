"""Alters that are probably not people: voicemail, operators, withheld numbers."""

import numpy as np
import pandas as pd

from torchlsm.data.ledger import Ledger
from torchlsm.data.network import EgoNetwork

_PLACEHOLDER = (
    r"(number )?(anonymous|private|restricted|unknown|voicemail|withheld)( number)?|[-?]+"
)
_MOST_NAMED = 5
_FEWEST_CALLERS, _LEAST_CALLERS = 4, 0.1  # of a number that never calls out: egos, and their share
_LEAST_CALLING = 0.3  # the share of shared alters that must call out, for its absence to tell


def likely_service_numbers(network: EgoNetwork) -> pd.Series:
    """The number of egos tied to each suspect alter, largest first.

    A suspect is tied to most egos and stands well above the ordinary alters; or is called by many
    and never calls out; or is a word such as ``withheld`` that ties egos together.
    """
    degrees = pd.Series(network.alter_degrees, pd.Index(network.alters, dtype=object), np.int64)
    shared = degrees[degrees > 1]
    half = len(network.egos) / 2
    well_above = max(3 * degrees.median(), 1.5 * degrees.where(degrees <= half, 0).max())
    is_hub = (shared > half) & (shared >= well_above)
    is_suspect = is_hub | is_placeholder(shared.index)
    if (is_called := shared >= max(_FEWEST_CALLERS, _LEAST_CALLERS * len(network.egos))).any():
        ledger, alters = Ledger(network), np.flatnonzero(degrees > 1) + len(network.egos)
        calls_out = np.diff(ledger.sent.indptr)[alters] > 0
        if ledger.has_direction and calls_out.mean() >= _LEAST_CALLING:
            is_suspect |= is_called & ~calls_out
    return shared[is_suspect].sort_values(ascending=False, kind="stable")


def is_placeholder(labels: pd.Index) -> np.ndarray:
    return np.asarray(labels.str.fullmatch(_PLACEHOLDER, case=False), bool)


def service_notes(network: EgoNetwork) -> list[str]:
    """A sentence for each of the likeliest service numbers."""
    return [
        f"{label!r} is tied to {degree:,} of {len(network.egos):,} egos and is likely a service "
        f"number (voicemail, number withheld); if so, leave it out with exclude=[{label!r}]."
        for label, degree in likely_service_numbers(network).head(_MOST_NAMED).items()
    ]
