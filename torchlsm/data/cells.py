"""A delimited file or a workbook as a grid of text."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import mode
from zipfile import BadZipFile

import pandas as pd

from torchlsm.errors import InputError

# In order of preference, since commas also turn up inside the cells of the other kinds.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 200


def read_cells(path: Path, encoding: str, separator: str | None) -> tuple[pd.DataFrame, list[str]]:
    """The rows that are not blank, indexed by row number from 1, and notes on the file."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path.name} is in a format that is not read; save it as xlsx or CSV.")
    with reading(path):
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            cells, notes = _read_workbook(path)
        else:
            cells, notes = _read_delimited(path, encoding, separator), []
    cells.index += 1
    cells = cells[(cells.to_numpy() != "").any(axis=1)]
    if cells.empty:
        raise InputError(f"{path.name} is empty.")
    return cells, notes


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the failures of opening and unpacking a file into messages."""
    try:
        yield
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} ({reason}); check the path and the file.") from error


def _read_workbook(path: Path) -> tuple[pd.DataFrame, list[str]]:
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
    )
    filled = [name for name, sheet in sheets.items() if not sheet.empty] or list(sheets)
    note = f"Only the first of the {len(filled)} sheets of {path.name}, {filled[0]!r}, was read."
    cells = sheets[filled[0]].fillna("").map(str.strip).astype(object)
    return cells, [note] if len(filled) > 1 else []


def _read_delimited(path: Path, encoding: str, separator: str | None) -> pd.DataFrame:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            lines = list(islice(file, _SAMPLE_LINES))
            if any("\0" in line for line in lines):
                raise UnicodeError  # the parser would cut each cell short at the NUL
            separator = separator or _sniff_separator(lines)
            width = 1 + max((line.count(separator) for line in lines), default=0)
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
            f"{path.name} is not {encoding} text; name its encoding with the encoding option, "
            "such as 'cp1252' or 'utf-16'."
        ) from error
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path.name} is not a regular table ({str(error).split('C error: ')[-1].strip()}); "
            "check its quotes, or name its separator with the separator option."
        ) from error


def _sniff_separator(lines: list[str]) -> str:
    # The sniffer wants regular lines, so it sees the commonest layout, which no title has.
    layouts = (re.sub(f'"[^"]*"|[^{_SEPARATORS}]', "", line.strip()) for line in reversed(lines))
    sample = mode([layout for layout in layouts if layout] or [","])
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    return sniffer.sniff(sample, _SEPARATORS).delimiter
