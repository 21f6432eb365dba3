"""A delimited file or a workbook as a grid of text."""

import csv
import io
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from torchlsm.data.readers.files import GRAPH_FORMATS, WORKBOOKS, format_of, read_text
from torchlsm.data.readers.limits import check_size
from torchlsm.data.readers.workbooks import read_workbook
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError

# In order of preference, since commas also turn up inside the cells of the other kinds.
_SEPARATORS = "\t;|,"
SPACES = r"\s+"
_SPELLED = {r"\t": "\t", "tab": "\t", " ": SPACES, r"\s": SPACES, "space": SPACES}
_SAMPLE_LINES = 200
# A comment or a ruled line, but not #7 or #N/A. An odd quote would be the end of a long cell.
_COMMENT = re.compile(
    r'\n([#%]+(?:[ =-](?:[^"\n]|"[^"\n]*")*)?|[-=_*]{4}[-=_*+|,; \t]*|```\w*)(?![^\n])'
)
# Above a list of numbers, a comment needs no space after its mark.
_TIGHT_COMMENTS = re.compile(r"(?:\n(?:[#%](?:[^\d,;|\t\n].*)?)?)+(?=\n *\d)")
_KONECT = re.compile(r"% *(sym|asym|bip) ")
ONLY_SHEET = "Read only sheet"


@dataclass(frozen=True)
class Grid:
    """``cells`` holds the rows that are not blank, numbered from 1."""

    cells: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)  # those above the first row
    separator: str = ""

    @property
    def commented_names(self) -> list[str]:
        """The cells of the last comment above the table, which may be its header."""
        text = self.comments[-1].lstrip("#%") if self.comments else ""
        has_separator = self.separator and self.separator in text
        return [one.strip() for one in text.split(self.separator if has_separator else None)]

    @property
    def declared(self) -> str | None:
        """What a KONECT file says that it is: sym, asym or bip."""
        found = _KONECT.match(self.comments[0]) if self.comments else None
        return found and found[1]


def read_sheets(
    path: Path,
    origin: str,
    encoding: str,
    separator: str | None,
    cell_unit: str = "cells",
    split_spaces: bool = True,
) -> dict[str, Grid]:
    """Each sheet that has any text, by its name."""
    if (kind := format_of(path, encoding)) in GRAPH_FORMATS:
        raise InputError(f"{origin} is a graph file, not a table; use read_edges.")
    if kind in WORKBOOKS:
        sheets = {name: Grid(cells) for name, cells in read_workbook(path, origin).items()}
    else:
        sheets = {"": _read_delimited(path, origin, encoding, separator, cell_unit, split_spaces)}
    filled = {name: replace(grid, cells=_filled(grid.cells)) for name, grid in sheets.items()}
    if not (filled := {name: grid for name, grid in filled.items() if len(grid.cells)}):
        raise InputError(f"{origin} is empty.")
    return filled


def read_cells(
    path: Path,
    encoding: str,
    separator: str | None,
    cell_unit: str = "cells",
    split_spaces: bool = True,
) -> Grid:
    """The first of :func:`read_sheets`, with a note on any others."""
    sheets = read_sheets(path, path.name, encoding, separator, cell_unit, split_spaces)
    first, *others = sheets
    note = f"{ONLY_SHEET} {first!r} of {path.name}, and not {examples(others, 10)}."
    return replace(sheets[first], notes=[note]) if others else sheets[first]


def _filled(cells: pd.DataFrame) -> pd.DataFrame:
    blank = np.arange(len(cells))
    for _, column in cells.items():
        blank = blank[column.to_numpy()[blank] == ""]
    if not len(blank) or blank[-1] == len(blank) - 1:
        return cells[len(blank) :]  # a view, which spares a copy of a long table
    return cells.drop(cells.index[blank])


def _read_delimited(
    path: Path,
    origin: str,
    encoding: str,
    separator: str | None,
    cell_unit: str,
    split_spaces: bool,
) -> Grid:
    text, n_lines = read_text(path, origin, encoding)
    text = "\n" + text  # numbers the rows from 1, and lets a comment be found by its line break
    if tight := _TIGHT_COMMENTS.match(text):
        text = text.replace(tight[0], re.sub(r"\n([#%]+) ?", r"\n\1 ", tight[0]), 1)
    above = re.match(r"(?:\n(?:[#%].*)?)*", text)[0]  # type: ignore[index]
    grid = Grid(pd.DataFrame(), comments=[one for one in _COMMENT.findall(above) if one[0] in "#%"])
    text, n_comments = _COMMENT.subn("\n", text)  # blanked, so that rows keep their numbers
    notes = [f"Skipped {counted(n_comments, 'comment or ruled line')} in {origin}."]

    lines = re.match(rf"(?:\n*.*){{{_SAMPLE_LINES}}}", text)[0].strip("\n").split("\n")  # type: ignore[index]
    try:
        if separator:
            separator = _SPELLED.get(separator.lower(), separator.strip(" ") or SPACES)
        else:
            separator = SPACES if grid.declared else _sniff_separator(lines, split_spaces)
        mark = separator
        if separator != SPACES and len(separator.encode()) > 1:
            mark = "\x1f"  # the fast parser splits at one byte
            text, lines = text.replace(separator, mark), [x.replace(separator, mark) for x in lines]
        rows = map(str.split, lines) if mark == SPACES else csv.reader(lines, delimiter=mark)
        width = max(map(len, rows))
        check_size(origin, n_lines * width, cell_unit)
        content = io.BytesIO(text.encode())
        del text
        cells = pd.read_csv(
            content,
            sep=mark,
            names=range(width + 1),  # a later row may end in a separator
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,  # keeps the row numbers
        )
    except (pd.errors.ParserError, csv.Error) as error:
        reason = str(error).split("C error: ")[-1].strip()
        if ragged := re.match(r"Expected \d+ fields in line (\d+)", reason):
            reason = f"row {int(ragged[1]) - 1} has more cells than those above it"
        raise InputError(
            f"{origin} is not a regular table ({reason}); check its quotes, or name its separator "
            "with the separator option."
        ) from error
    return Grid(cells, notes if n_comments else [], grid.comments, separator)


def _sniff_separator(lines: list[str], split_spaces: bool) -> str:
    # The sniffer wants regular lines, so it sees the commonest layout, which no title has, less
    # any punctuation inside cells, which the header above lacks.
    marks = [re.sub(f'"[^"]*"|[^{_SEPARATORS}]', "", line.strip()) for line in lines if line]
    layouts = [layout for layout in marks if layout]
    if len(set(layouts)) == len(layouts) and 2 * len("".join(layouts)) <= marks.count(""):
        return SPACES if split_spaces else ","  # at most a title has any of the others
    usual = mode(reversed(layouts))
    above = layouts[max(layouts.index(usual) - 1, 0)]
    sample = "".join(mark for mark in usual if above.count(mark) == usual.count(mark)) or usual
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(sample, _SEPARATORS).delimiter
