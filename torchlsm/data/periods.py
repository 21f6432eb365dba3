"""The names and the order of periods."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.counts import MISSING_WORDS
from torchlsm.data.labels import as_labels
from torchlsm.data.slices import MAX_SLICES
from torchlsm.data.wording import examples
from torchlsm.errors import InputError, check_choice

UNITS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_MONTHS = "%b", "%B", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%m/%Y", "%m-%Y"
_NUMBER = re.compile(r"((?:^-)?\d+)")
_DECIMAL = re.compile(r"-?\d{1,3}(\.\d+)?")
_ISO = re.compile(r"\d{4}(-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?)?")


def calendar(times: np.ndarray, unit: str) -> tuple[list[str], np.ndarray]:
    """The names of the units that cover ``times``, and when each starts and the last ends."""
    check_choice("every", unit, tuple(UNITS))
    first, last = (pd.Period(time, UNITS[unit]) for time in (times.min(), times.max()))
    if (n := last.ordinal - first.ordinal + 1) > MAX_SLICES:
        raise InputError(
            f"The calls span {n:,} {unit}s, over the limit of {MAX_SLICES} periods; use a longer "
            "unit, or the since and until options."
        )
    periods = pd.period_range(first, last + 1)
    names = [name.partition("/")[0] for name in periods[:-1].astype(str)]  # a week by its Monday
    return names, periods.start_time.to_numpy("datetime64[s]")


def between(times: np.ndarray, dates: Any) -> tuple[list[str], np.ndarray]:
    """The same for periods that start at ``dates``."""
    is_one = isinstance(dates, str) or not isinstance(dates, Iterable)
    cuts = np.unique([as_time(one) for one in ([dates] if is_one else dates)])
    if not len(cuts):
        raise InputError("Give at least one date at which to split.")
    if len(outside := cuts[(cuts <= times.min()) | (cuts > times.max())]):
        raise InputError(
            f"The calls run from {shown(times.min())} to {shown(times.max())}, so a split at "
            f"{shown(outside[0])} leaves none on one side; leave that date out."
        )
    names = [f"before {shown(cuts[0])}", *(f"from {shown(cut)}" for cut in cuts)]
    return names, np.concatenate([[times.min()], cuts, [times.max() + 1]])


def as_time(date: Any, end: bool = False) -> np.datetime64:
    """The first second of a year, month, day or minute, or with ``end`` its last."""
    from torchlsm.data.readers.options import Reading  # the readers are slow to import
    from torchlsm.data.readers.times import read_bound

    text = str(date).strip()
    try:
        if not _ISO.fullmatch(text):
            read = read_bound("at", text, Reading())
            text = "zoned" if read.zoned.any() else shown(read.values[0])
        return (np.datetime64(text) + int(end)).astype("datetime64[s]") - int(end)
    except ValueError:
        raise InputError(
            f"{str(date)!r} is no date, or could be either of two; write it as 2024-03-01 or "
            "2024-03-01 18:30, with no zone."
        ) from None


def shown(time: np.datetime64) -> str:
    return str(time).replace("T", " ").removesuffix(" 00:00:00")


def evident_order(names: Sequence[str]) -> list[str] | None:
    """For names that differ in one number, start with a year, or are months."""
    if all(_DECIMAL.fullmatch(name) for name in names):
        return sorted(names, key=float)
    pieces = [_NUMBER.split(name.casefold()) for name in names]
    if len({tuple(one[::2]) for one in pieces}) == 1:
        numbers = np.array([one[1::2] for one in pieces], float)
        varying = numbers[:, np.ptp(numbers, axis=0) > 0]
        if varying.shape[1] < 2 or numbers[:, 0].min() >= 1000:
            return [name for _, name in sorted(zip(varying.tolist(), names, strict=True))]
        if varying.shape[1] == 2 and varying[:, 1].min() >= 1000:  # such as Q1 2024
            return [name for _, name in sorted(zip(varying[:, ::-1].tolist(), names, strict=True))]
    for form in _MONTHS:
        months = pd.to_datetime(pd.Index(names), format=form, errors="coerce")
        # Without years, Nov, Dec and Jan could be in either of two orders.
        if not months.hasnans and ("y" in form.lower() or np.ptp(months.month) < len(names) < 12):
            return [names[k] for k in months.argsort()]
    return None


def in_order(names: Sequence[str], codes: np.ndarray, given: Iterable[Any]) -> list[str]:
    """The periods of rows with these ``codes``, earliest first."""
    met = [names[k] for k in pd.unique(codes)]
    if order := list(as_labels(given)):
        if len(set(order)) < len(order) or not set(met) <= set(order):
            raise InputError(
                f"The period_order option must name each period once; the data have "
                f"{examples(met, 20)}."
            )
        return order
    if found := evident_order(met):
        return found
    strays = [name for name in met if name.casefold() in MISSING_WORDS or name.startswith("#")]
    if strays or len({name.isdecimal() for name in met}) > 1:
        raise InputError(
            f"{examples(strays or [name for name in met if not name.isdecimal()])} does not look "
            "like the other periods; correct it, or list them all with the period_order option."
        )
    if np.count_nonzero(np.diff(codes)) < len(met):  # the rows come a period at a time
        return met
    raise InputError(
        f"Nothing shows the order of the periods {examples(met, 5)}; list them, earliest first, "
        "with the period_order option."
    )
