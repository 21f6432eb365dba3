"""Every file that the command line writes for a fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlsm.report.contents import Contents
from torchlsm.report.figures import EXHIBITS
from torchlsm.report.page import render_page
from torchlsm.report.tables import TABLES, write_csv

OUTPUT_NAMES = (
    "report.html",
    "summary.txt",
    "fit.lsm",
    *(f"{name}.csv" for name in TABLES),
    *(f"figures/{exhibit.name}.png" for exhibit in EXHIBITS),
)


def write_outputs(
    contents: Contents, folder: Path, reading: Mapping[str, Any] | None = None
) -> None:
    """Fill an empty folder with those of ``OUTPUT_NAMES`` that apply to the fit."""
    (folder / "figures").mkdir(parents=True)
    contents.fit.save(folder / "fit.lsm")
    (folder / "summary.txt").write_text(f"{contents.fit.summary()}\n", encoding="utf-8")
    for name, tabulate in TABLES.items():
        if (table := tabulate(contents)) is not None:
            write_csv(table, folder / f"{name}.csv")
    for picture in contents.pictures:
        (folder / "figures" / f"{picture.exhibit.name}.png").write_bytes(picture.png)
    (folder / "report.html").write_text(render_page(contents, reading), encoding="utf-8")
