"""Which calls came in, in the log of one of their ends."""

import re

import numpy as np
import pandas as pd

from torchlsm.data.readers.column_names import Order, plain_name
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.records import Records
from torchlsm.data.wording import examples
from torchlsm.errors import InputError

# Whose log a row is from: the caller's if it is outgoing, and the callee's if it is incoming.
UNKNOWN, CALLER, CALLEE = np.arange(3, dtype=np.int8)
NO_COLUMN = "none"

_SERVICE = "(?:sms|mms|call|voice|text)?"
_WORDS = [
    (sense, re.compile(rf"\b{_SERVICE}(?:{words}){_SERVICE}\b"))
    for sense, words in (
        (CALLER, "out|outgoing|outbound|moc?|smo|originat(?:ing|ed)|sent|diall?ed|placed"),
        (CALLEE, "in|incoming|inbound|mtc?|smt|terminating|received|inbox"),
        (CALLEE, "missed|rejected|declined|blocked"),  # unless it also says outgoing
    )
]
_DIRECTION_NAME = re.compile(r"dir|type|inout|kind|event")
_MOST_WORDS = 100  # a column with more values than this is not one of call types


def senses(text: pd.Index, reading: Reading) -> np.ndarray:
    """``CALLER``, ``CALLEE`` or ``UNKNOWN`` for each word."""
    given = {
        word.casefold(): sense
        for words, sense in ((reading.outgoing, CALLER), (reading.incoming, CALLEE))
        for word in words
    }

    def usual(word: str) -> np.int8:
        spaced = re.sub(r"[\W_]+", " ", word)
        out, incoming, unanswered = (bool(pattern.search(spaced)) for _, pattern in _WORDS)
        if out == incoming:
            return CALLEE if unanswered and not out else UNKNOWN
        return CALLER if out else CALLEE

    return np.array([given.get(word) or usual(word) for word in map(str.casefold, text)], np.int8)


def holds_directions(records: Records, position: int, reading: Reading) -> float:
    """The share of rows that have a direction, if the column is one of directions; else 0."""
    codes, words = records.sample(position).factorize()
    if len(words) > _MOST_WORDS or not len(codes) or words.str.count(" ").max() > 4:
        return 0
    found = senses(words, reading)
    # One short word in every row could as well be India or Montana.
    is_plain = (
        {CALLER, CALLEE} <= set(found)
        or _DIRECTION_NAME.search(plain_name(records.name(position)))
        or (words[found != UNKNOWN].str.len() > 2).any()
    )
    share = np.mean(found[codes] != UNKNOWN)
    return share if is_plain and (share >= 0.5 or {CALLER, CALLEE} <= set(found)) else 0


def direction_column(records: Records, ends: list[int], reading: Reading) -> int | None:
    """The column that the user named, else one named direction, else the one that holds them."""
    if reading.direction is not None:
        is_none = str(reading.direction).casefold() == NO_COLUMN and not records.has([NO_COLUMN])
        return None if is_none else records.position(reading.direction)
    if (named := records.find("direction")) is not None:
        return named if reading.directed or holds_directions(records, named, reading) else None
    others = [k for k in range(records.rows.shape[1]) if k not in ends]
    shares = {k: share for k in others if (share := holds_directions(records, k, reading))}
    best = [k for k, share in shares.items() if share == max(shares.values())]
    if len({_read(records, k, reading).tobytes() for k in best}) < 2:
        return next(iter(best), None)
    if not reading.directed:
        return None
    raise InputError(
        f"In {records.origin}, {' and '.join(map(records.describe, best))} both hold directions, "
        "and they disagree; name one with the direction option."
    )


def read_directions(records: Records, position: int, reading: Reading) -> np.ndarray:
    """Whose log each row is from. An undirected network can do without knowing."""
    found = _read(records, position, reading)
    if (found == UNKNOWN).any() and (reading.directed or reading.direction is not None):
        text = records.text(position)[1]
        unknown = text[senses(text, reading) == UNKNOWN]
        raise InputError(
            f"{records.where(int((found == UNKNOWN).argmax()))} has the direction "
            f"{examples(unknown, 6)} in {records.describe(position)}; say which way each such "
            "word points with the incoming and outgoing options."
        )
    return found


def _read(records: Records, position: int, reading: Reading) -> np.ndarray:
    codes, text = records.text(position, allow_gaps=True)
    return senses(text, reading)[codes]


def order_shown(first: pd.Index, second: pd.Index, logged_by: np.ndarray) -> Order:
    """Whether the lines that call out also stay first when a call comes in."""
    incoming = logged_by == CALLEE
    if not incoming.any():
        return Order.OWNER  # which is the same as the caller
    if first.nunique() == 1 < second[incoming].nunique():
        return Order.OWNER
    lines = first[logged_by == CALLER]
    stay, swap = (end[incoming].isin(lines).mean() for end in (first, second))
    if stay >= 0.9 and swap <= 0.5:
        return Order.OWNER
    return Order.CALLER if swap >= 0.9 and stay <= 0.5 else Order.EITHER
