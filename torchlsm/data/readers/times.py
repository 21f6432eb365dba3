"""Times as people write them, as seconds on one clock."""

import re
import warnings
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchlsm.data.counts import MISSING_WORDS
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.records import Records
from torchlsm.errors import InputError

NO_TIME = np.datetime64("NaT", "s")
_BLANKS = pa.array(["", "-", "0000-00-00", "0000-00-00 00:00:00", "nat", *MISSING_WORDS])
_NUMBER = r"^-?\d+([.,]\d+)?$"
# Numbers are told apart by their size: that of their median must be a date in these years.
_USUAL_YEARS = np.array(["1980", "2060"], "datetime64[s]").astype(np.int64)
_EXCEL_DAY_OF_1970 = 25_569
_COMPACT = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LIMITS = np.array(["1700", "2250"], "datetime64[s]")  # of what pandas converts between zones
_IN_DIGITS = re.compile(r"(?<![\d:./-])(\d\d?)([-/. ])(\d\d?)\2(\d{4}|\d\d)(?![\d:/])")
_CLOCK = r"\d\d?:\d\d"
_DOTTED_CLOCKS = {  # as Italian Windows and Oracle write them
    r"^([^:]*\d,? +\d\d?)\.(\d\d)\.(\d\d)\b": r"\1:\2:\3",
    r"^([^:]*\d,? +\d\d?)\.(\d\d)\b": r"\1:\2",
}
# Only those that mean one thing everywhere: IST, CST and BST do not.
_OFFSETS = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9}
_OFFSETS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "UTC": 0, "GMT": 0}


@dataclass(frozen=True)
class Times:
    values: np.ndarray  # datetime64[s]
    zoned: np.ndarray | np.bool_  # which of them were converted from a zone, or from UTC
    how: str = ""  # for the notes


class _Unreadable(Exception):
    """Holds the position of the first such time."""


def read_times(records: Records, positions: list[int], reading: Reading) -> Times:
    """The times in one column, or in a column of dates and one of clock times."""
    columns = [records.rows.iloc[:, k] for k in positions]
    where = f"{' and '.join(map(records.describe, positions))} of {records.origin}"
    try:
        return _on_one_clock(_parse(columns, reading, where), reading)
    except _Unreadable as error:
        (row,) = error.args
        text = " ".join(str(column.iloc[row]) for column in columns)
        raise InputError(
            f"{records.where(row)} has the time {text!r}, which cannot be read as a date with its "
            "year; correct it, give the time option both a date and a clock column, name its zone "
            "with the time_zone option, or describe it with the time_format option, such as "
            "'%d.%m.%Y %Hh%M'."
        ) from None


def read_bound(name: str, value: object, reading: Reading) -> Times:
    """The time of the since or until option."""
    column = pd.Series([str(value)], dtype=object)
    options = Reading(day_first=reading.day_first, time_zone=reading.time_zone)
    try:
        bound = _on_one_clock(_parse([column], options, f"the {name} option"), options)
        if np.isnat(bound.values[0]):
            raise _Unreadable
    except _Unreadable:
        raise InputError(f"The {name} option is {value!r}; write a date as 2024-03-31.") from None
    return bound


def _zone(reading: Reading) -> ZoneInfo:
    try:
        return ZoneInfo(reading.time_zone or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"{reading.time_zone!r} is not a time_zone; give a name such as 'Europe/Rome' or 'UTC'."
        ) from None


def _on_one_clock(times: Times, reading: Reading) -> Times:
    """Those that came with a zone are in UTC so far."""
    zone, values = _zone(reading), times.values
    values = np.where((values > _LIMITS[0]) & (values < _LIMITS[1]), values, NO_TIME)
    if reading.time_zone and times.zoned.any():
        local = pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).tz_localize(None)
        values = np.where(times.zoned, local.to_numpy("datetime64[s]"), values)
    return Times(values, times.zoned, times.how)


def _parse(columns: list[pd.Series], reading: Reading, where: str) -> Times:
    first = columns[0]
    if len(columns) == 1 and first.dtype.kind == "M":
        zoned = np.bool_(pd.to_datetime(first[:1]).dt.tz is not None)
        return Times(_seconds(pd.to_datetime(first, utc=True)), zoned)
    if len(columns) == 1 and first.dtype.kind in "iuf" and not reading.time_format:
        return _from_numbers(first.to_numpy(float, na_value=np.nan), where)

    text = _as_text(first)
    for clock in map(_as_text, columns[1:]):
        joined = pc.binary_join_element_wise(text, clock, pa.scalar(" ", text.type))
        text = pc.coalesce(joined, text)  # a date is kept without its clock
    if text.null_count == len(text):
        return Times(np.full(len(text), NO_TIME), np.False_)
    if reading.time_format:
        return _in_format(text, reading.time_format)
    sample = text.drop_null()[:100]
    if pc.all(pc.match_substring_regex(sample, _NUMBER)).as_py():
        _check_read(~np.asarray(pc.match_substring_regex(text, _NUMBER).fill_null(True)))
        numbers = pc.replace_substring(text, ",", ".").cast(pa.float64())
        return _from_numbers(numbers.to_numpy(zero_copy_only=False), where)
    for dotted, usual in _DOTTED_CLOCKS.items():
        if pc.any(pc.match_substring_regex(sample, dotted)).as_py():
            text = pc.replace_substring_regex(text, dotted, usual)
    return _from_text(text, reading, where)


def _as_text(column: pd.Series) -> pa.Array:
    """With a null for each blank."""
    is_text = pd.api.types.infer_dtype(column, skipna=False) == "string" and column.dtype == object
    cells = column if is_text else column.astype(str).where(column.notna(), "")
    text = pc.utf8_trim(pa.array(cells.to_numpy(object), pa.large_string()), " \t\xa0'\"=")
    is_blank = pc.is_in(pc.ascii_lower(text), _BLANKS.cast(text.type))
    return pc.if_else(is_blank, None, text) if pc.any(is_blank).as_py() else text


def _seconds(utc: pd.Series) -> np.ndarray:
    return utc.dt.tz_localize(None).to_numpy("datetime64[s]")


def _check_read(is_unread: np.ndarray) -> None:
    if is_unread.any():
        raise _Unreadable(int(is_unread.argmax()))


def _in_format(text: pa.Array, time_format: str) -> Times:
    cells = text.to_pandas()
    if not re.search("%[Yy]", time_format):
        raise InputError(f"The time_format option {time_format!r} has no year; add %Y or %y.")
    try:
        values = _seconds(pd.to_datetime(cells, format=time_format, errors="coerce", utc=True))
    except (ValueError, re.error) as error:
        raise InputError(f"The time_format option is not valid ({error}).") from None
    _check_read(np.isnat(values) & cells.notna().to_numpy())
    return Times(values, np.bool_("%z" in time_format.lower()))


def _from_numbers(numbers: np.ndarray, where: str) -> Times:
    is_known = np.isfinite(numbers)
    if not is_known.any():
        return Times(np.full(len(numbers), NO_TIME), np.False_)
    middle = np.quantile(numbers[is_known], 0.5, method="higher")
    if re.match("19|20", digits := f"{middle:.0f}") and len(digits) in _COMPACT:
        whole = pa.array(numbers, mask=~is_known | (numbers == 0)).cast(pa.int64(), safe=False)
        return _in_format(whole.cast(pa.string()), _COMPACT[len(digits)])
    for how, start, per_second in (
        ("Excel dates", _EXCEL_DAY_OF_1970, 1 / 86_400),
        ("seconds since 1970", 0, 1),
        ("milliseconds since 1970", 0, 1e3),
        ("microseconds since 1970", 0, 1e6),
        ("nanoseconds since 1970", 0, 1e9),
    ):
        if _USUAL_YEARS[0] <= (middle - start) / per_second < _USUAL_YEARS[1]:
            seconds = (numbers - start) / per_second
            seconds = np.round(seconds) if start else np.floor(seconds)
            seconds = np.where(np.abs(seconds) < 1e11, seconds, np.nan)
            return Times(seconds.astype("datetime64[s]"), np.bool_(not start), f" as {how}")
    raise InputError(
        f"There are numbers such as {middle:.15g} in {where}, which are no Excel dates or seconds "
        "since 1970 between 1980 and 2060; write them as dates, such as 2024-03-31 14:05."
    )


def _from_text(text: pa.Array, reading: Reading, where: str) -> Times:
    """A log has millions of times but few hours, so pandas reads only each distinct hour."""
    is_known = np.asarray(text.is_valid())
    rows = np.flatnonzero(is_known)
    halves = pc.split_pattern(text.drop_null(), ":", max_splits=1)
    pieces, starts = halves.flatten().dictionary_encode(), np.asarray(halves.offsets)
    has_clock, codes = np.diff(starts) == 2, np.asarray(pieces.indices)
    head, tail = codes[starts[:-1]], codes[starts[1:] - 1]
    # After the first colon come the minutes, any seconds, and the rest, such as PM or a zone.
    parts = pc.extract_regex(
        pieces.dictionary,
        r"(?s)^(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d|60)(?:[.,]\d+)?)?(?P<rest>[^\d:].*|)$",
    )
    minutes, seconds = (
        np.asarray(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.int64())) for name in "ms"
    )
    rests = parts.field("rest").dictionary_encode()
    n_rests = len(rests.dictionary) + 1
    rest = np.where(has_clock, np.asarray(rests.indices)[tail], n_rests - 1)
    hour, keys = pd.factorize(head.astype(np.int64) * n_rests + rest)
    endings = [*(f":00{one}" for one in rests.dictionary.to_pylist()), ""]
    heads = pieces.dictionary.take(keys // n_rests).to_pylist()
    hours = [one + endings[k] for one, k in zip(heads, keys % n_rests, strict=True)]

    hours, how = _year_first(hours, reading.day_first, where)
    stamps = _timestamps(hours, _zone(reading))
    values, zoned = np.full(len(text), NO_TIME), np.zeros(len(text), bool)
    zoned[rows] = np.array([stamp.tzinfo is not None for stamp in stamps])[hour]
    within = np.where(has_clock, (60 * minutes + seconds)[tail], 0).astype("timedelta64[s]")
    values[rows] = (
        np.array([stamp.to_datetime64() for stamp in stamps], values.dtype)[hour] + within
    )
    values[rows[has_clock & ~np.asarray(parts.is_valid())[tail]]] = NO_TIME
    _check_read(np.isnat(values) & is_known)
    return Times(values, zoned, how)


def _year_first(texts: list[str], day_first: bool | None, where: str) -> tuple[list[str], str]:
    """Dates such as 01/02/2024 in ISO order, all read the same way round."""
    dates = list(filter(None, map(_IN_DIGITS.search, texts)))
    if not dates:
        return texts, ""
    first, second, last = np.array([date.group(1, 3, 4) for date in dates], int).T
    if day_first is None:
        day_first = bool((first > 12).any())
        # A spreadsheet turns the dates that it can read its own way into its own, and leaves the
        # rest as text.
        iso = [int(one[8:10]) for one in texts if re.match(r"\d{4}-\d\d-\d\d", one)]
        is_half_turned = len(set(iso)) > 1 and max(iso) <= 12 < np.maximum(first, second).min()
        for is_unclear, why in (
            (is_half_turned, "stand beside dates in which a spreadsheet may have swapped them"),
            (day_first and (second > 12).any(), "come both ways round"),
            (max(*first, *second) <= 12 and (first != second).any(), "could be either way round"),
            (last.max() < 32 and len(set(last)) > len(set(first)), "may come after the year"),
        ):
            if is_unclear:
                raise InputError(
                    f"In {where}, the day and month of dates such as {dates[0][0]!r} {why}; pass "
                    "day_first=True or day_first=False, or use the time_format option."
                )

    def reordered(date: re.Match[str]) -> str:
        day, month = date.group(1, 3) if day_first else date.group(3, 1)
        year = date[4] if len(date[4]) == 4 else datetime.strptime(date[4], "%y").year
        # Given a month of 13, pandas would try the other order.
        return f"{year}-{month:0>2}-{day:0>2}" if int(month) <= 12 else "?"

    how = f" with the {'day' if day_first else 'month'} first"
    return [_IN_DIGITS.sub(reordered, text, count=1) for text in texts], how


def _timestamps(texts: list[str], zone: ZoneInfo) -> list[pd.Timestamp]:
    """NaT for text that is not a whole date, which pandas would complete from today's."""
    seasons = [datetime(2024, month, 1, tzinfo=zone) for month in (1, 7)]
    offsets = {name: f"{hours:+03}00" for name, hours in _OFFSETS.items()}
    offsets |= {f"{season:%Z}": f"{season:%z}" for season in seasons}

    def parse(text: str) -> pd.Timestamp:
        text = re.sub(r"\(.*\)|(GMT|UTC) ?(?=[+-]\d)", "", text)  # GMT+1 would be read as −1
        text = re.sub(r"\b[A-Z]{3,4}\b", lambda name: offsets.get(name[0], name[0]), text)
        date = re.sub(rf"{_CLOCK}(:\d\d)?( ?[+-]\d\d?:?(\d\d)?)?", "", text)
        if not re.search(r"\d{4}|\d\d?\W?[^\W\d]{3,}\W?\d\d|[^\W\d]{3,}\W\d\d?\W+\d\d", date):
            return pd.NaT
        try:
            return pd.Timestamp(text)
        except (ValueError, OverflowError, Warning):
            return pd.NaT

    with warnings.catch_warnings():
        warnings.simplefilter("error")  # older pandas drops an unknown zone, with a warning
        return list(map(parse, texts))
