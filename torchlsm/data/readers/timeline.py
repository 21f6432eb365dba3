"""Which calls lie in the time that was asked for, and which dates cannot be true."""

from dataclasses import replace

import numpy as np

from torchlsm.data.network import FITTED_WHOLE
from torchlsm.data.periods import shown
from torchlsm.data.readers.calls import Calls
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.times import NO_TIME, read_bound
from torchlsm.data.ties import Events
from torchlsm.data.wording import counted
from torchlsm.errors import InputError

# A phone that has lost its clock starts again in 1970, 1980 or 2000. Such dates are few, and
# lie far from the rest.
_LEAST_GAP = np.timedelta64(5 * 365, "D")
_MOST_ABSURD_SHARE = 0.1
_FEWEST_TO_JUDGE = 4


def in_window(
    calls: Calls, since: object, until: object, reading: Reading
) -> tuple[Calls, dict[str, np.ndarray]]:
    """The calls without their absurd times; and those to leave out, by the reason for it."""
    times, notes = calls.events.times, list(calls.notes)
    if times is None:
        return calls, {}
    given = {"since": since, "until": until}
    bounds = {k: read_bound(k, v, reading) for k, v in given.items() if v is not None}
    zoned = calls.zoned | {True for bound in bounds.values() if bound.zoned.any()}
    if len(zoned) > 1 and reading.time_zone is None:
        raise InputError(
            "Some times have a zone and others have none; name the zone of the others with the "
            "time_zone option, such as 'Europe/Rome'."
        )
    if True in calls.zoned:
        notes.append(f"Converted the times to the zone {reading.time_zone or 'UTC'}.")
    if n_blank := np.isnat(times).sum():
        if n_blank == len(times):
            raise InputError("No call has a time; name another column with the time option.")
        notes.append(f"Found no time in {counted(n_blank, calls.unit)}.")

    start, stop = (bounds[name].values[0] if name in bounds else NO_TIME for name in given)
    first, last = _plausible_span(times[~np.isnat(times)])
    # A date that the user asks for is not absurd.
    absurd = ((times < first) & ~(times >= start)) | ((times > last) & ~(times < stop))
    if absurd.any():
        years = ", ".join(map(str, np.unique(times[absurd].astype("datetime64[Y]"))[:5]))
        notes.append(
            f"Took the time of {counted(absurd.sum(), calls.unit)} as unknown, since the date "
            f"({years}) is far from all the others; the since and until options can take it in."
        )
        times = np.where(absurd, NO_TIME, times)
    calls = replace(calls, events=calls.events._replace(times=times), notes=notes)
    if not bounds:
        return calls, {}
    omitted = {
        f"before {shown(start)}": times < start,
        f"at or after {shown(stop)}": times >= stop,
        "whose time is unknown": np.isnat(times),
    }
    if np.any(list(omitted.values()), axis=0).all():
        raise InputError(
            f"The calls run from {shown(first)} to {shown(last)}, and none lies within the since "
            "and until options; widen them."
        )
    return calls, omitted


def time_notes(events: Events | None) -> list[str]:
    """That each call's time was kept, and that without periods a fit does not use it."""
    if events is None or events.times is None:
        return []
    known = events.times[~np.isnat(events.times)]
    span = f", from {shown(known.min())} to {shown(known.max())}" if len(known) else ""
    return [f"Kept the time of each call{span}{'' if events.periods else f'; {FITTED_WHOLE}'}."]


def _plausible_span(times: np.ndarray) -> tuple[np.datetime64, np.datetime64]:
    """From the middle outwards, up to a gap that is longer than the middle itself."""
    n_outer = max(int(_MOST_ABSURD_SHARE * len(times)), int(len(times) >= _FEWEST_TO_JUDGE))
    times = np.sort(times.view(np.int64)).view(times.dtype)
    low, high = n_outer, len(times) - 1 - n_outer
    gaps = np.flatnonzero(np.diff(times) > max(_LEAST_GAP, times[high] - times[low]))
    return times[max(gaps[gaps < low], default=-1) + 1], times[min(gaps[gaps >= high], default=-1)]
