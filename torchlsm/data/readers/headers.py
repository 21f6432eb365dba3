"""Where a table starts and ends in a grid of text, and whether its first row is a header."""

import re
from collections.abc import Callable
from statistics import multimode

import pandas as pd

from torchlsm.data.labels import as_labels
from torchlsm.data.readers.column_names import plain_name

TOP_ROWS = 200
DATE_OR_TIME = (
    r"\b\d\d?:\d\d\b|^\d{4}[-/]\d\d[-/]\d\d\b|^\d\d?[-/.](?:\d\d?|\w{3})[-/.]\d\d(?:\d\d)?$"
)
_MOST_FOOTER_ROWS = 30
_HEADER_WORD = re.compile(
    r"(actor|alter|callee|caller|contact|ego|from|id|label|line|member|msisdn|name|node|number"
    r"|other|person|phone|source|suspect|tapped|target|to|user|vertex)+s?(?P<suffix>[12ab]?)"
)
_TOTAL = re.compile(r"(?i)\W*((grand |sub-?)?total[es]?|sum|(row |record )?count)\b")
_REMARK = re.compile(
    r"(?i)\W*(end of \w|page \d|\d[\d,.]* (row|record|call|line|entrie)s?\b|disclaimer"
    r"|confidential\b|(report )?(generated|printed|exported|created|prepared)( by| on| at|:))"
    r"|[^\W\d][\w .]*:( |$)"
)
_SENTENCE = re.compile(r"\S+ .*\b[a-z]+ [a-z]+ [a-z]+")

NamesEnds = Callable[[list[str]], bool]


def row_naming(cells: pd.DataFrame, names_ends: NamesEnds) -> int | None:
    """The first row that names the two ends. A title such as From, a date, To, a date does not."""
    for position, row in enumerate(cells.head(TOP_ROWS).to_numpy().tolist()):
        if names_ends(row) and not any(re.search(DATE_OR_TIME, cell) for cell in row):
            return position
    return None


def is_remark(cell: str) -> bool:
    """Whether text reads as a report's own words, such as ``Page 2 of 3``."""
    return bool(_REMARK.match(cell) or _TOTAL.match(cell) or _SENTENCE.match(cell))


def footer_length(rows: pd.DataFrame) -> int:
    """The number of last rows that are totals or remarks, or stray cells below those."""
    tail = rows.tail(TOP_ROWS).to_numpy()
    filled = [[cell.strip() for cell in row if cell] for row in tail]
    usual = max(multimode(map(len, filled)), default=0)
    length = 0
    for n in range(1, min(_MOST_FOOTER_ROWS, len(tail) - 1) + 1):
        (first, *rest), above = filled[-n], tail[:-n]
        words = {cell for cell in filled[-n] if not _is_value(cell)}
        column = above[:, (tail[-n] != "").argmax()]
        # Where the other rows start in the same way, this one is data.
        if words & set(above.ravel()) or sum(map(is_remark, column)) > len(column) / 2 > n:
            break
        is_short = len(filled[-n]) < usual
        if (
            _REMARK.match(first)
            or (_TOTAL.match(first) and (is_short or all(map(_is_value, rest))))
            or (_SENTENCE.match(first) and usual > 1 and not any(" " in one for one in column[:3]))
        ):
            length = n
        elif rest or not is_short:
            break
    return length


def _is_value(cell: str) -> bool:
    return _is_number(cell) or bool(re.search(DATE_OR_TIME, cell))


def first_full_row(cells: pd.DataFrame) -> int:
    """The first row that is as wide as most, which a title is not."""
    filled = cells.head(TOP_ROWS).to_numpy() != ""
    widths = 1 + filled[:, 1:].sum(axis=1)  # a header may leave its corner blank
    return int((widths >= max(multimode(widths[widths > 1]), default=1)).argmax())


def find_start(cells: pd.DataFrame, header: bool | None) -> tuple[int, bool]:
    """The position of the table's first row, and whether that row is a header."""
    start = first_full_row(cells)
    if header is None:
        # A title can be as wide as the table; the real header then follows it.
        while not has_header_word(cells[start:]) and _is_surely_header(cells[start + 1 :]):
            start += 1
        header = is_header(cells[start:])
    # Without a header, a short row may be data with a gap, which must not pass for a title.
    while not header and start and not is_header(cells[start - 1 :]):
        start -= 1
    return start, header


def is_header(cells: pd.DataFrame) -> bool:
    """Whether the first row is unlike the rows below it."""
    if _is_surely_header(cells):
        return True
    first, below = as_labels(cells.iloc[0]), cells[1:TOP_ROWS]
    if below.empty or any(map(_is_number, first)) or _recurs(cells):
        return False
    shapes_below = {shape_of(cell) for cell in as_labels(below.iloc[:, :2].to_numpy().ravel())}
    return not any(shape_of(cell) in shapes_below for cell in first[:2] if cell)


def _is_surely_header(cells: pd.DataFrame) -> bool:
    if len(cells) < 2:
        return len(cells) == 1 and has_header_word(cells)
    first = as_labels(cells.iloc[0])
    has_digit = cells[:TOP_ROWS].map(lambda cell: any(map(str.isdigit, cell))).to_numpy()
    word_above_digits = (first != "") & ~has_digit[0] & has_digit[1:].all(axis=0)
    return (
        has_header_word(cells) or (word_above_digits.any() and not any(map(_is_number, first)))
    ) and not _recurs(cells)


def has_header_word(cells: pd.DataFrame) -> bool:
    """Whether the first row starts with a word such as ``node``, ``phone`` or ``person 1``."""
    first, *below = cells.iloc[:TOP_ROWS, :2].map(plain_name).to_numpy()
    for word in filter(None, map(_HEADER_WORD.fullmatch, first)):
        stem = word[0].removesuffix(word["suffix"])
        # Above user3 and user4, user1 is one more label.
        if stem == word[0] or not any(cell.startswith(stem) for row in below for cell in row):
            return True
    return False


def _recurs(cells: pd.DataFrame) -> bool:
    """Whether a word of the first row is in a later row, copies of the whole row aside."""
    words = [cell for cell in cells.iloc[0] if cell and not _is_number(cell)]
    rows = cells[cells.isin(words).any(axis=1)]
    return bool((rows != cells.iloc[0]).any(axis=None))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\W*\d[\W\d]*", cell))


def shape_of(cell: str) -> str:
    """``Anna 12`` is ``Aa 9``."""
    kinds = (
        "9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in cell
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
