"""A workbook's cells as the text that they would have in a CSV file."""

import re
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile

import pandas as pd

from torchlsm.data.readers.files import opened
from torchlsm.data.readers.limits import check_size
from torchlsm.errors import InputError

_ROUNDED_FROM = 1e15  # a spreadsheet keeps 15 digits
_DIGITS_FORMAT = re.compile(r"[+(]*[0#][0# ()-]*")  # such as 0000000000 or +00 000 000


def read_workbook(path: Path, origin: str) -> dict[str, pd.DataFrame]:
    """Each sheet by its name, with rows numbered from 1."""
    from openpyxl import load_workbook

    with opened(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts
        check_size(origin, sum(part.file_size for part in ZipFile(file).infolist()), "bytes of XML")
        try:
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            return {sheet.title: _cells(sheet) for sheet in book.worksheets}
        except (KeyError, ValueError, ParseError) as error:
            raise InputError(f"{origin} is not a valid workbook ({error}).") from error


def _cells(sheet: Any) -> pd.DataFrame:
    sheet.reset_dimensions()  # some programs declare too few rows
    rows = [list(map(_shown, row)) for row in sheet.rows]
    width = max(map(len, rows), default=0)
    padded = [row + [""] * (width - len(row)) for row in rows]
    return pd.DataFrame(padded, range(1, len(rows) + 1), dtype=object)


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) not in (int, float) or value % 1:
        return "" if value is None else str(value).strip()
    if value >= _ROUNDED_FROM:
        return f"{value:.14E}"
    picture, digits = re.sub(r'\[.*?\]|["\\]', "", cell.number_format), str(int(value))
    if value <= 0 or not _DIGITS_FORMAT.fullmatch(picture):
        return digits
    # Digits fill the picture from the right, and any that are left over go in its first place.
    start, *gaps = re.split("[0#]", picture)
    digits = digits.zfill(picture.count("0")).rjust(len(gaps), "#")
    n_first = len(digits) - len(gaps) + 1
    places = zip([digits[:n_first], *digits[n_first:]], gaps, strict=True)
    return start + "".join(place + gap for place, gap in places).replace("#", "").strip(" -")
