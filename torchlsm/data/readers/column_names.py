"""What the usual names of columns say about them."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import permutations, product


class Order(Enum):
    """What the first of two columns holds."""

    CALLER = auto()
    OWNER = auto()  # the line whose log this is, whoever made the call
    EITHER = auto()  # carriers call both of these the A party


# Where a table has both caller_id and caller_name, the earlier ending is the label.
_ENDING = "id|number|no|nr|nbr|num|msisdn|phone|telephone|mobile|email|address|party|node|name"
_ENDINGS = ["", *_ENDING.split("|")]
_NAME = re.compile(rf"(?P<start>{_ENDING})?(?P<stem>.+?)(?P<end>{_ENDING})*")
_OWNERS = ("user", "target", "targeta", "subscriber", "served", "owner", "line", "cdr", "msisdn")
_OTHERS = ("other", "otherb", "b", "correspondent", "counter", "counterpart")
_ORDERS = {
    **dict.fromkeys(product(_OWNERS, _OTHERS), Order.OWNER),
    **dict.fromkeys(
        [
            ("source", "target"),
            ("from", "to"),
            *product(["caller", "calling"], ["callee", "called", "receiver", "receiving"]),
            *product(["caller", "calling", "originating"], ["dialed", "dialled"]),
            ("callinga", "calledb"),
            *product(["caller", "sender", "originator"], ["receiver", "recipient", "recipients"]),
            *product(["source", "src", "origin", "originating"], ["destination", "dest", "dst"]),
            ("originating", "terminating"),
        ],
        Order.CALLER,
    ),
    ("a", "b"): Order.EITHER,
    ("ego", "alter"): Order.EITHER,
}
_TWIN = re.compile(r"(actor|character|id|member|name|node|person|phone|user|vertex)(id)?([1aiux])")
_SECOND = dict(zip("1aiux", "2bjvy", strict=True))
COUNTS = {"weight", "count", "calls", "n", "frequency"}
_NOT_PEOPLE = re.compile(
    rf"{'|'.join(COUNTS)}|w|value|strength|rating|score|amount|cost|age|year|period|phase"
    r"|s|secs?|seconds|mins?|minutes|durs?|.*(duration|date|timestamp).*|time.*|.*time"
    r"|.*type|kind|role|status|category|gender|sex|imei|imsi"
)


def plain_name(name: object) -> str:
    """A column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def names_no_people(name: str) -> bool:
    """Whether a column of this name holds amounts, times, categories or devices."""
    return bool(_NOT_PEOPLE.fullmatch(plain_name(name)))


def order_of(first: str, second: str) -> Order | None:
    """None unless these are the usual names of two ends."""
    return _ORDERS.get((_parts(first)[0], _parts(second)[0]))


def named_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The positions of each pair of columns with the usual names of two ends."""
    columns = _best_of_each_stem(names)
    return [
        pair
        for first, second in permutations(columns, 2)
        if (first, second) in _ORDERS
        for pair in product(columns[first], columns[second])
    ]


def twin_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """Such as Vertex 1 and Vertex 2. Labels can look alike, so these do not prove a header."""
    plain = list(map(plain_name, names))
    twins = {
        k: name[:-1] + _SECOND[name[-1]] for k, name in enumerate(plain) if _TWIN.fullmatch(name)
    }
    return [(k, plain.index(twin)) for k, twin in twins.items() if twin in plain]


def other_parties(names: Sequence[str]) -> list[int]:
    """The columns that may hold the other party, in a log whose owner is known."""
    columns = _best_of_each_stem(names)
    bare = [k for k, name in enumerate(names) if re.fullmatch(r"(phone|number)+", plain_name(name))]
    return [k for stem in _OTHERS for k in columns.get(stem, ())] or bare


def _best_of_each_stem(names: Sequence[str]) -> dict[str, list[int]]:
    known = {stem for pair in _ORDERS for stem in pair}
    ranks: dict[str, dict[int, list[int]]] = {}
    for position, (stem, rank) in enumerate(map(_parts, names)):
        if stem in known:
            ranks.setdefault(stem, {}).setdefault(rank, []).append(position)
    return {stem: found[min(found)] for stem, found in ranks.items()}


def _parts(name: str) -> tuple[str, int]:
    """``B Party No`` has the stem ``b``. The number is the rank of its ending."""
    plain = plain_name(name)
    found = None if plain in ("a", "b", "aid", "bid") else _NAME.fullmatch(plain[:60])
    if found is None or (found["start"] and found["stem"] not in ("a", "b")):
        return plain if len(plain) > 3 else "", 0
    return found["stem"], _ENDINGS.index(found["end"] or found["start"] or "")
