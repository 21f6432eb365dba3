"""Where a table starts in a grid of text, and whether its first row names the columns."""

import re
from collections.abc import Iterable
from statistics import multimode

import pandas as pd

from torchlsm.data.labels import as_labels

TOP_ROWS = 200
_HEADER_WORD = re.compile(
    r"(actor|alter|callee|caller|contact|ego|from|id|label|line|member|msisdn|name|node|number"
    r"|other|person|phone|source|suspect|tapped|target|to|user|vertex)+s?(?P<suffix>[12ab]?)"
)


def plain_name(name: object) -> str:
    """A column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def row_naming(cells: pd.DataFrame, groups: Iterable[Iterable[str]]) -> int | None:
    """The first row that holds all the names of any one group."""
    wanted = [{plain_name(name) for name in group} for group in groups]
    for position, row in enumerate(cells.head(TOP_ROWS).to_numpy()):
        names = {plain_name(cell) for cell in row}
        if any(group <= names for group in wanted):
            return position
    return None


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
    shapes_below = {_shape(cell) for cell in as_labels(below.iloc[:, :2].to_numpy().ravel())}
    return not any(_shape(cell) in shapes_below for cell in first[:2] if cell)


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


def _shape(cell: str) -> str:
    """``Anna 12`` is ``Aa 9``."""
    kinds = (
        "9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in cell
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))
