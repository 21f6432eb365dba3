"""CSV and xlsx in which labels stay text."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

# A sign starts a formula too, unless only a number follows, or digits and spaces.
FORMULA = r"\s*(?:[=@]|[+-](?![\d ]*$|\d+\.\d+$))"
MOST_SHEET_CELLS = 250_000
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def xml_text(text: str) -> str:
    """With an escape, such as ``\\x07``, for each character that XML cannot hold."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A named index becomes columns. Text that would run as a formula gains an apostrophe."""
    table = _flat(table)
    for k, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            table.isetitem(k, _defused(table.iloc[:, k]))
    text = table.to_csv(index=False, header=list(_defused(pd.Series(table.columns))))
    # Without a byte order mark, Excel reads anything beyond ASCII in a local encoding.
    path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    """A sheet for each table. Labels are unchanged, in cells that are typed as text."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def cell(sheet: Any, value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, xml_text(value))
        text.data_type, text.number_format = "s", "@"
        return text

    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, table in tables.items():
        sheet, table = workbook.create_sheet(name), _flat(table)
        for row in (table.columns, *table.itertuples(index=False, name=None)):
            sheet.append([cell(sheet, value) for value in row])
        sheet.freeze_panes = "A2"
        for number in range(1, table.shape[1] + 1):
            sheet.column_dimensions[get_column_letter(number)].width = 17
    workbook.save(path)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=not any(table.index.names), allow_duplicates=True)


def _defused(cells: pd.Series) -> pd.Series:
    text = cells.astype(str).astype(object)  # Arrow strings have no look-ahead
    return text.mask(text.str.match(FORMULA, na=False), "'" + text)
