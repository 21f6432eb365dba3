"""The report as one HTML page that loads nothing from elsewhere."""

from __future__ import annotations

import hashlib
import os
import platform
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from torchlsm.analysis.estimates import fading
from torchlsm.analysis.goodness import misfits
from torchlsm.analysis.summary import describe_data, describe_fit
from torchlsm.files import replacing
from torchlsm.report.contents import MOST_COMPARED, Contents
from torchlsm.report.figures import Picture, pictures
from torchlsm.report.findings import FEWEST_NETWORKS, NOTICE, findings, trust
from torchlsm.report.map import map_data

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers

_MEANINGS = {
    "alpha": "Baseline for a tie between two egos at the same position",
    "beta": "Baseline for a tie between an ego and an alter at the same position",
    "alter_count": "Added for each ego of a pair, times its centred log number of alters",
    "shared_alters": "Added for two egos, times the log of one plus the alters that they share",
    "persistence": "Added for two egos who were tied in the period before",
    "recurrence": "Added for two egos who were tied only earlier than that",
    "first_period": "Added for two egos in the first period in which both were observed",
    "alter_first_period": "Added for an ego and an alter in that ego's first period",
    "alter_persistence": "Added for an ego and an alter who were tied in the period before",
    "alter_recurrence": "Added for an ego and an alter who were tied only earlier than that",
    "beta_in": "Baseline for a tie from an alter to an ego at the same position",
}


def write_report(fit: Answers, path: str | os.PathLike[str], colour: Any, k: int | None) -> None:
    with replacing(path) as scratch:
        contents = Contents(fit, colour=colour, k=k)
        scratch.write_text(render_page(contents, pictures(contents)), encoding="utf-8")


def render_page(
    contents: Contents, figures: list[Picture], reading: Mapping[str, Any] | None = None
) -> str:
    """``reading`` holds the options with which the data were read, if they are known."""
    fit = contents.fit
    templates = Environment(
        loader=PackageLoader("torchlsm.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "whole": "{:,.0f}".format,
        "percent": _percent,
        "chance": _chance,
        "day": _day,
    }
    drawn, scripts = map_data(contents), _scripts()
    overview, *notes = describe_data(fit.network)
    families = [*dict.fromkeys(family.name for family in fit.model.families)]
    settings = {**(reading or {}), "family": families, **asdict(fit.model.options)}
    settings |= fit.settings
    settings |= {f"calibration {k}": one for k, one in settings.pop("calibration", {}).items()}
    versions = {**settings.pop("versions", {}), "python": platform.python_version()}
    return templates.get_template("page.html").render(
        overview=overview,
        notes=notes,
        model=describe_fit(fit.posterior, fit.search),
        cautions=map(contents.respell, fit.warnings),
        contents=contents,
        network=fit.network,
        dim=fit.model.options.dim,
        has_alters=bool(fit.network.alters),
        is_binary=fit.model.family.binary,
        fading=fading(fit.posterior),
        is_crowd=len(drawn["featured"]) < len(fit.network.egos),
        has_counts=int(fit.ledger.has_counts),
        findings=findings(contents),
        trust=trust(contents),
        notice=NOTICE,
        fewest_networks=FEWEST_NETWORKS,
        most_compared=MOST_COMPARED,
        misfits=[] if contents.goodness is None else misfits(contents.goodness),
        map=drawn,
        scripts=scripts,
        script_hashes=[b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts],
        coefficients=(coefficients := fit.coefficients()),
        by_period=set(coefficients.index[len(fit.model.coefficients.labels) :]),
        meanings=_MEANINGS,
        pictures=figures,
        draws=contents.draws,
        settings=settings,
        versions=versions,
    )


def _scripts() -> list[str]:
    """The page's policy lets only these run."""
    own = (files("torchlsm.report").joinpath(name) for name in ("people.js", "map.js"))
    return [get_plotlyjs(), *(path.read_text("utf-8") for path in own)]


def _day(when: Any) -> str:
    if pd.isna(when):
        return "unknown"
    return f"{when:%Y-%m-%d}" if isinstance(when, pd.Timestamp) else str(when)


def _chance(probability: float) -> str:
    return "over 99%" if probability > 0.99 else _percent(probability)


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}"
