"""Which two columns hold the ends of a call. Where there is doubt, the user is asked."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from torchlsm.data.counts import MISSING_WORDS, parse_numbers
from torchlsm.data.readers.arrow_labels import matching
from torchlsm.data.readers.column_names import (
    named_pairs,
    names_no_people,
    other_parties,
    plain_name,
    twin_pairs,
)
from torchlsm.data.readers.directions import NO_COLUMN, holds_directions
from torchlsm.data.readers.headers import DATE_OR_TIME, TOP_ROWS, shape_of
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.records import Records
from torchlsm.errors import InputError

_MOST_COLUMNS = 30  # looked at, and shown in a message
_FEWEST_FOR_KEY = 5  # rows; fewer may all differ by chance
_KINDS = {
    "times": f"(?s).*(?:{DATE_OR_TIME}).*",
    "amounts": r"-\d+|-?\d{0,3}[.,]\d+(e[-+]?\d+)?",
    "short numbers": r"\d{1,6}",
    "long numbers": r"[\d+(][\d ()./-]{6,}",
    "addresses": r"(?s).*@.*",
}
_NOT_PEOPLE = ("times", "amounts", "directions", "nothing")
_RECORD_ID = re.compile(
    r"(record|row|call|cdr|event|edge|message|s|sl|sr|serial|seq)(id|no|number)"
)


@dataclass(frozen=True)
class _Column:
    """What a sample of a column shows."""

    position: int
    title: str
    name: str
    cells: pd.Index
    kind: str

    @cached_property
    def labels(self) -> set[str]:
        return set(self.cells) - {""}

    @property
    def may_hold_people(self) -> bool:
        return self.kind not in _NOT_PEOPLE and not names_no_people(self.name)

    @property
    def is_key(self) -> bool:
        """Whether each row has a value of its own, as with record ids."""
        return len(self.cells) >= _FEWEST_FOR_KEY and self.cells.is_unique

    @property
    def is_serial(self) -> bool:
        return bool((np.diff(parse_numbers(self.cells)) == 1).all())

    def overlap(self, other: Self) -> float:
        return len(self.labels & other.labels) / len(self.labels | other.labels)


def names_ends(names: list[str], reading: Reading) -> bool:
    """Whether these names say where the ends are, and so must be a header."""
    given = [end for end in (reading.source, reading.target) if end is not None]
    if given and not any(str(end).isdecimal() for end in given):
        return set(map(plain_name, given)) <= set(map(plain_name, names))
    if reading.ego_from_file_name:
        return bool(other_parties(names))
    ego = plain_name(reading.ego_column)
    return bool(named_pairs(names) or (ego in map(plain_name, names) and other_parties(names)))


def other_party_column(records: Records, reading: Reading) -> int:
    """The one end that a log holds when its owner is in the file's name."""
    if reading.target is not None:
        return records.position(reading.target)
    if len(found := other_parties(records.names)) == 1:
        return found[0]
    advice = "name it with the target option"
    raise _doubt(records, "no one column has a usual name for the other party", advice)


def end_columns(records: Records, reading: Reading, like: list[str]) -> list[int]:
    """The positions of the two ends. ``like`` are their names in an earlier table."""
    source, target, ego = reading.source, reading.target, reading.ego_column
    if records.rows.shape[1] < 2:
        raise InputError(
            f"{records.origin} has one column, but a call has two ends; if they are not divided by "
            "a comma, semicolon, tab, pipe or space, name the separator with the separator option."
        )
    source = ego if source is None and target is not None else source
    if source is not None and target is not None:
        positions = [records.position(source), records.position(target)]
        if positions[0] == positions[1]:
            raise InputError("The source and target options name the same column; name two.")
        return positions
    if source is not None or target is not None:
        raise InputError("Give both the source and the target option, or neither.")

    pairs = named_pairs(records.names) or twin_pairs(records.names)
    if not pairs and ego is not None:
        owner = records.position(ego)
        pairs = [(owner, k) for k in other_parties(records.names) if k != owner]
    # From and To may be dates.
    pairs = [pair for pair in pairs if not any(_kind(records.sample(k)) == "times" for k in pair)]
    if len(pairs) > 1:
        raise _doubt(records, "several pairs of columns have the usual names")
    if pairs:
        return list(pairs[0])
    if like and all(like) and records.has(like):
        return [records.position(name) for name in like]
    return [0, 1] if records.declared else _first_two_columns(records, reading)


def _first_two_columns(records: Records, reading: Reading) -> list[int]:
    n_columns = min(records.rows.shape[1], _MOST_COLUMNS)
    samples = [records.sample(k) for k in range(n_columns)]
    if _is_matrix(records, samples):
        raise InputError(
            f"{records.origin} is a matrix or a two-mode table, not a list of calls; "
            "use read_matrix. If it does list calls, name their ends with the source and target "
            "options."
        )
    start = int(n_columns > 2 and records.names[:1] in ([""], ["Unnamed: 0"]))  # past an index
    first, second, *rest = (
        _Column(
            k,
            records.describe(k),
            records.name(k),
            samples[k],
            "directions" if holds_directions(records, k, reading) else _kind(samples[k]),
        )
        for k in range(start, n_columns)
    )
    given = [reading.count, reading.period, reading.layer, reading.direction, *reading.time]
    explained = {records.position(one) for one in given if one not in (None, NO_COLUMN)}
    rivals = [one for one in rest if one.may_hold_people and one.position not in explained]
    if len(records.rows) and (
        why := _against_ends(records, reading, first, second, bool(rest))
        or _for_rivals(first, second, rivals, not all(map(str.isdecimal, records.names)))
    ):
        raise _doubt(records, why)
    return [start, start + 1]


def _against_ends(
    records: Records, reading: Reading, first: _Column, second: _Column, is_wide: bool
) -> str | None:
    """Any reason why these two columns cannot be the ends."""
    for end in (first, second):
        if end.kind in _NOT_PEOPLE:
            return f"{end.title} holds {end.kind}, not people"
        if not end.may_hold_people:
            return f"{end.title} is not named like a column of people"
        if _RECORD_ID.fullmatch(plain_name(end.name)):
            return f"{end.title} holds record ids, not people"
    if first.overlap(second):
        return None
    if first.is_key and (is_wide or records.names) and first.is_serial:
        return f"{first.title} holds row numbers, not people"
    n_pairs = len(set(zip(first.cells, second.cells, strict=True)))
    is_lookup = len(first.labels) == len(second.labels) == n_pairs > 1
    is_unlike = not _kinds(first.cells).keys() & _kinds(second.cells).keys()
    if is_unlike and (is_wide or is_lookup or not all(map(str.isdecimal, records.names))):
        return f"{first.title} and {second.title} hold different kinds of label"
    if records.split_at_spaces and not reading.separator and first.kind == "words" and is_lookup:
        return "each line may be one name; if spaces divide the ends, give the separator option"
    return None


def _for_rivals(
    first: _Column, second: _Column, rivals: list[_Column], has_names: bool
) -> str | None:
    """Any reason to think that one of the ``rivals`` is an end."""
    shared = first.overlap(second)
    shapes = set(map(shape_of, first.cells[:TOP_ROWS].append(second.cells[:TOP_ROWS])))
    for rival in rivals:
        is_alike = any(shape_of(cell) in shapes for cell in rival.cells[:TOP_ROWS] if cell)
        if is_alike and not has_names and "" in rival.cells:
            return "its rows differ in length, as in an adjacency list; give each tie its own row"
        closest = max(first.overlap(rival), second.overlap(rival))
        if has_names or rival.kind != "short numbers" or rival.position != second.position + 1:
            is_same_kind = rival.kind in (first.kind, second.kind) and rival.kind != "words"
            is_rival = closest > 0 or not shared or is_same_kind
        # By custom a weight comes third, and a few of its values equal labels by chance.
        elif shared:
            is_few = len(rival.labels) <= 2 < max(len(first.labels), len(second.labels))
            is_rival = closest > shared * (0.5 if first.is_key else 2) and not is_few
        else:
            is_small = "1" in rival.labels or max(map(len, rival.labels)) == 1
            is_rival = is_alike and (closest > 0 or first.is_key or not is_small)
        if is_rival:
            return f"{rival.title} could hold people too"
    for one, other in combinations(rivals, 2):
        if has_names or one.kind == other.kind or "words" in (one.kind, other.kind):
            return f"{one.title} and {other.title} could hold people too"
    return None


def _kinds(column: pd.Index) -> Counter[str]:
    text = column[column != ""]
    found = np.select([matching(text, one) for one in _KINDS.values()], list(_KINDS), "words")
    return Counter(found.tolist())


def _kind(column: pd.Index) -> str:
    """What most of the cells are."""
    return next((kind for kind, _ in _kinds(column).most_common()), "nothing")


def _is_matrix(records: Records, columns: list[pd.Index]) -> bool:
    if len(columns) < 3 or len(columns[0]) < 2:
        return False
    across = records.names[1:] if records.names else list(records.rows.iloc[0, 1:])
    is_square = len(across) == len(columns[0]) - (not records.names)
    has_header = records.names or len(across) > 2 or not columns[0][0]
    if is_square and has_header and set(across) <= set(columns[0]):
        return True
    cells = columns[1].append(columns[2:])
    is_blank = cells.str.casefold().isin({"", *MISSING_WORDS})
    values = parse_numbers(cells[~is_blank])
    if np.isnan(values).any() or not (records.names or (values == 0).any()):
        return False
    if len(columns) == 3:  # a list may well have a node 0
        is_table = records.names[:1] == [""] and _kind(columns[0]) == "words"
        return is_table or bool(np.isin(values, (0, 1)).all() and len(set(values)) == 2)
    return bool(np.count_nonzero(values) <= 0.7 * len(cells))


def _doubt(records: Records, why: str, advice: str = "") -> InputError:
    shown = [
        f"{records.describe(k).removeprefix('column ')} "
        f"({next(filter(None, records.sample(k)), '')[:30]!r})"
        for k in range(min(records.rows.shape[1], _MOST_COLUMNS))
    ]
    advice = advice or (
        "name the two ends with the source and target options, or, if each file is one line's "
        "log, use the ego_from_file_name option"
    )
    return InputError(
        f"The ends of a call are in doubt in {records.origin}: {why}. Its columns, each with a "
        f"value, are {', '.join(shown)}; {advice}."
    )
