"""A delimited file or a workbook as a grid of text."""

import csv
import re
from itertools import islice
from pathlib import Path
from statistics import mode
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile

import pandas as pd

from torchlsm.data.readers.files import check_opening, count_lines, format_of, opened
from torchlsm.data.readers.limits import check_size
from torchlsm.data.wording import examples
from torchlsm.errors import InputError

# In order of preference, since commas also turn up inside the cells of the other kinds.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200
ONLY_SHEET = "Read only sheet"


def read_sheets(
    path: Path, origin: str, encoding: str, separator: str | None, cell_unit: str = "cells"
) -> dict[str, pd.DataFrame]:
    """The rows that are not blank, numbered from 1, of each sheet that has any, by its name."""
    if format_of(path) in (".xlsx", ".xlsm"):
        sheets = _read_workbook(path, origin)
    else:
        sheets = {"": _read_delimited(path, origin, encoding, separator, cell_unit)}
    filled = {}
    for name, cells in sheets.items():
        cells.index += 1
        if (has_text := (cells.to_numpy() != "").any(axis=1)).any():
            filled[name] = cells if has_text.all() else cells[has_text]
    if not filled:
        raise InputError(f"{origin} is empty.")
    return filled


def read_cells(
    path: Path, encoding: str, separator: str | None, cell_unit: str = "cells"
) -> tuple[pd.DataFrame, list[str]]:
    """The first of :func:`read_sheets`, and a note on any others."""
    sheets = read_sheets(path, path.name, encoding, separator, cell_unit)
    first, *others = sheets
    note = f"{ONLY_SHEET} {first!r} of {path.name}, and not {examples(others, 10)}."
    return sheets[first], [note] if others else []


def _read_workbook(path: Path, origin: str) -> dict[str, pd.DataFrame]:
    with opened(path) as file:
        check_size(origin, sum(part.file_size for part in ZipFile(file).infolist()), "bytes of XML")
        try:
            sheets = pd.read_excel(
                file, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
            )
        except (KeyError, ValueError, ParseError) as error:
            raise InputError(f"{origin} is not a valid workbook ({error}).") from error
    return {name: sheet.fillna("").map(str.strip).astype(object) for name, sheet in sheets.items()}


def _read_delimited(
    path: Path, origin: str, encoding: str, separator: str | None, cell_unit: str
) -> pd.DataFrame:
    try:
        with opened(path, encoding) as file:
            n_lines = count_lines(file, origin, "bytes")
            lines = list(islice(file, _SAMPLE_LINES))
            if any("\0" in line for line in lines):
                raise UnicodeError  # the parser would cut each cell short at the NUL
            check_opening(path, "".join(lines))
            separator = separator or _sniff_separator(lines)
            width = 1 + max((line.count(separator) for line in lines), default=0)
            check_size(origin, n_lines * width, cell_unit)
            file.seek(0)
            return pd.read_csv(
                file,
                sep=separator,
                names=range(width),
                dtype=object,
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,  # keeps the row numbers
            )
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{origin} is not {encoding} text; name its encoding with the encoding option, "
            "such as 'cp1252' or 'utf-16'."
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{origin} is not a regular table ({str(error).split('C error: ')[-1].strip()}); "
            "check its quotes, or name its separator with the separator option."
        ) from error


def _sniff_separator(lines: list[str]) -> str:
    # The sniffer wants regular lines, so it sees the commonest layout, which no title has, less
    # any punctuation inside cells, which the header above lacks.
    marks = (re.sub(f'"[^"]*"|[^{_SEPARATORS}]', "", line.strip()) for line in lines)
    layouts = [layout for layout in marks if layout] or [","]
    usual = mode(reversed(layouts))
    above = layouts[max(layouts.index(usual) - 1, 0)]
    sample = "".join(mark for mark in usual if above.count(mark) == usual.count(mark)) or usual
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(sample, _SEPARATORS).delimiter
