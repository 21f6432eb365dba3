"""Every file that the command line writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchlsm import plots
from torchlsm.analysis.scores import CrossValidation
from torchlsm.plots.canvas import as_png
from torchlsm.report.contents import Contents
from torchlsm.report.figures import EXHIBITS, pictures
from torchlsm.report.findings import in_text
from torchlsm.report.folder import PSEUDONYMISED
from torchlsm.report.graph import MOST_NODES_AND_TIES, write_graphml
from torchlsm.report.page import render_page
from torchlsm.report.spreadsheets import MOST_SHEET_CELLS, write_csv, write_workbook
from torchlsm.report.tables import MOST_EGOS_IN_PAIR_TABLES, TABLES
from torchlsm.storage import save_fit

OUTPUT_NAMES = (
    "report.html",
    "findings.txt",
    "summary.txt",
    PSEUDONYMISED,
    "fit.lsm",
    "tables.xlsx",
    "network.graphml",
    *(f"{name}.csv" for name in TABLES),
    *(f"figures/{exhibit.name}.png" for exhibit in EXHIBITS),
)
_VALIDATION_FIGURES: dict[str, Any] = {
    "figures/roc.png": plots.roc,
    "figures/calibration.png": plots.calibration,
}
VALIDATION_NAMES = ("cross_validation.csv", *_VALIDATION_FIGURES)


def write_outputs(
    contents: Contents, folder: Path, reading: Mapping[str, Any] | None = None
) -> list[str]:
    """Fill an empty folder with those of ``OUTPUT_NAMES`` that apply to the fit.

    Returns a sentence on each thing that was too large to write.
    """
    (folder / "figures").mkdir(parents=True)
    save_fit(contents.fit, folder / "fit.lsm")
    (folder / "summary.txt").write_text(f"{contents.summary}\n", encoding="utf-8")
    (folder / "findings.txt").write_text(f"{in_text(contents)}\n", encoding="utf-8")
    omissions, network = _write_tables(contents, folder), contents.fit.network
    if len(network.labels) + network.n_ego_ties + network.n_alter_ties <= MOST_NODES_AND_TIES:
        write_graphml(contents, folder / "network.graphml")
    else:
        omissions.append(f"GraphML is left out above {MOST_NODES_AND_TIES:,} nodes and ties.")
    drawn = pictures(contents)
    for picture in drawn:
        (folder / "figures" / f"{picture.exhibit.name}.png").write_bytes(picture.png)
    (folder / "report.html").write_text(render_page(contents, drawn, reading), encoding="utf-8")
    return omissions


def write_validation(scores: CrossValidation, folder: Path) -> None:
    """Fill an empty folder with ``VALIDATION_NAMES``."""
    (folder / "figures").mkdir(parents=True)
    write_csv(scores, folder / VALIDATION_NAMES[0])
    for name, draw in _VALIDATION_FIGURES.items():
        (folder / name).write_bytes(as_png(draw(scores).figure))


def _write_tables(contents: Contents, folder: Path) -> list[str]:
    sheets, omissions = {}, []
    if len(contents.fit.network.egos) > MOST_EGOS_IN_PAIR_TABLES:
        omissions.append(f"Tables of all pairs are left out above {MOST_EGOS_IN_PAIR_TABLES} egos.")
    for name, tabulate in TABLES.items():
        if (table := tabulate(contents)) is None:
            continue
        write_csv(table, folder / f"{name}.csv")
        if table.size <= MOST_SHEET_CELLS:
            sheets[name] = table
        else:
            omissions.append(f"{name}.csv is too large for tables.xlsx.")
    write_workbook(sheets, folder / "tables.xlsx")
    return omissions
