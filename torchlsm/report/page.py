"""The report as one HTML page that loads nothing from elsewhere."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchlsm.analysis.summary import describe_data, describe_fit
from torchlsm.files import replacing
from torchlsm.report.contents import Contents

if TYPE_CHECKING:
    from torchlsm.result import Fit

_MEANINGS = {
    "alpha": "Baseline for a tie between two egos at the same position",
    "beta": "Baseline for a tie between an ego and an alter at the same position",
    "beta_in": "Baseline for a tie from an alter to an ego at the same position",
}


def write_report(fit: Fit, path: str | os.PathLike[str]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(render_page(Contents(fit)), encoding="utf-8")


def render_page(contents: Contents, reading: Mapping[str, Any] | None = None) -> str:
    """``reading`` holds the options with which the data were read, if they are known."""
    fit = contents.fit
    templates = Environment(
        loader=PackageLoader("torchlsm.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    overview, *notes = describe_data(fit.network)
    settings = {**(reading or {}), "family": fit.model.family.name, **asdict(fit.model.options)}
    settings |= fit.settings
    versions = {**settings.pop("versions", {}), "python": platform.python_version()}
    return templates.get_template("page.html").render(
        overview=overview,
        notes=notes,
        model=describe_fit(fit),
        cautions=fit.warnings,
        coefficients=fit.coefficients(),
        meanings=_MEANINGS,
        pictures=contents.pictures,
        draws=contents.draws,
        settings=settings,
        versions=versions,
    )
