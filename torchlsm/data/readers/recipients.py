"""Cells that list several people."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.readers.arrow_labels import matching
from torchlsm.data.readers.headers import shape_of
from torchlsm.data.readers.spellings import is_phone_number
from torchlsm.errors import InputError

KEEP_WHOLE = "none"
_ADDRESS = r"""[^\s<>,;|@"'\[\](){}]+(?:'[^\s<>,;|@"']+)?@[\w.-]+"""
_MAILBOX = re.compile(rf'(?:"[^"]*"\s*|[^<>@;"]*)<({_ADDRESS})>|({_ADDRESS})')
_MARKS = re.compile(r"[,;|\n]| / ")


def one_person_each(
    labels: pd.Index, ends: np.ndarray, separator: str | None, origin: str
) -> tuple[pd.Index, np.ndarray, np.ndarray | None]:
    """The labels and ends once each person has a row, and any new rows' old positions."""
    if separator is None:
        lists = _evident_lists(labels, origin)
    elif separator.casefold() == KEEP_WHOLE:
        lists = {}
    else:
        mark = re.compile(re.escape(separator or ","))
        lists = {k: [*as_labels(_parts(label, mark))] or [label] for k, label in enumerate(labels)}
    if not lists:
        return labels, ends, None
    people = [dict.fromkeys(lists.get(k, [label])) for k, label in enumerate(labels)]
    sizes = np.array(list(map(len, people)))
    rows = np.arange(ends.shape[1])
    for end in (0, 1):
        n = sizes[ends[end]]
        ends, rows = np.repeat(ends, n, axis=1), np.repeat(rows, n)
        place = np.arange(len(rows)) - np.repeat(np.cumsum(n) - n, n)
        ends[end] = (np.cumsum(sizes) - sizes)[ends[end]] + place
    return pd.Index([one for cell in people for one in cell], dtype=object), ends, rows


def _evident_lists(labels: pd.Index, origin: str) -> dict[int, list[str]]:
    """E-mail addresses and phone numbers can be told apart; names may hold a comma."""
    suspects = np.flatnonzero(matching(labels, r"(?s).*([,;|\n]| / |@.*[@>\]]).*")).tolist()
    if not suspects:
        return {}
    parts = {k: _parts(labels[k], _MARKS) for k in suspects}
    pieces = pd.Index([part for cell in parts.values() for part in cell], dtype=object)
    numbers, known = set(pieces[is_phone_number(pieces)]), set(labels[labels.isin(pieces)])
    # The cells of both ends are among the labels, so one cell can be there twice.
    n_cells = Counter(part for cell in {*map(tuple, parts.values())} for part in cell)
    repeated = {part for part, n in n_cells.items() if n > 1}
    lists = {}
    for k, cell in parts.items():
        label, n_known = labels[k], sum(part in known for part in cell)
        rest = _MAILBOX.sub("", label) if "@" in label else label
        if rest != label and not any(map(str.isalnum, rest)):
            lists[k] = [named or bare for named, bare in _MAILBOX.findall(label)]
        elif cell and numbers.issuperset(cell):
            lists[k] = list(as_labels(cell))
        elif len(cell) > 1 and "\n" not in label:
            # Rossi, Anna is one person even if some other Anna has calls.
            is_name = len(cell) == 2 and "," in label
            is_even = len(cell) > 2 and len(set(map(shape_of, cell))) == 1
            is_list = n_known == 2 if is_name else is_even or n_known or repeated & {*cell}
            if rest != label or is_list:
                raise InputError(
                    f"The cell {label[:60]!r} in {origin} seems to list several people; name the "
                    "mark between them with the list_separator option, or keep such cells whole "
                    f"with list_separator={KEEP_WHOLE!r}."
                )
    return lists


def _parts(label: str, marks: re.Pattern[str]) -> list[str]:
    """pandas saves a list as ``['Ann', 'Bob']``."""
    is_printed = label.startswith("[") and label.endswith("]")
    parts = (part.strip("[]'\" \t" if is_printed else None) for part in marks.split(label))
    return list(filter(None, parts))
