"""Settings from a TOML file and from flags. It holds only what was given, and no defaults."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from torchlsm import fitting
from torchlsm.analysis.clusters import ego_categories
from torchlsm.cli.read_settings import READ_KEYS, read_network, with_flags
from torchlsm.cli.settings_file import check_table, given_flags, keywords, read_tables
from torchlsm.cli.term_settings import TERM_KEYS, Attributes, make_terms
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError, check_whole
from torchlsm.inference.calibration import Calibration
from torchlsm.model.options import ModelOptions

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


@dataclass(frozen=True)
class Config:
    """One dictionary for each table of the file."""

    read: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for table, known in _known_keys().items():
            check_table(table, getattr(self, table), known)
        check_whole("filter_degree", self.read.get("filter_degree", 0), 0)
        check_whole("draws", self.report.get("draws", 0), 0)

    def overridden(self, flags: Mapping[str, Any]) -> Config:
        """With each of ``flags`` that was given in the table to which it belongs."""
        tables = {table: dict(settings) for table, settings in vars(self).items()}
        given = given_flags(flags)
        tables["read"] = with_flags(self.read, given)
        homes = {key: table for table, known in _known_keys().items() for key in known}
        for key, value in given.items():
            if key not in READ_KEYS:
                tables[homes.get(key, "fit")][key] = value
        return Config(**tables)

    def read_network(self, *paths: Path) -> EgoNetwork:
        return read_network(paths, self.read)

    def fit_options(
        self, attributes: Attributes | None = None, layers: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The keywords for ``fit``. Without ``attributes``, they are read from their files."""
        options = dict(self.fit)
        if own := [text.rpartition("=") for text in options.pop("layer_family", ())]:
            if not all(layer for layer, _, _ in own):
                raise InputError("A layer's family is written LAYER=NAME, such as sms=poisson.")
            options["family"] = dict.fromkeys(layers, options.get("family", "bernoulli"))
            options["family"] |= {layer: family for layer, _, family in own}
        draws, effort = options.pop("posterior_draws", None), options.pop("effort", None)
        if (draws, effort) != (None, None):
            if options.get("calibrate") is False:
                raise InputError("Posterior draws come from calibration, which is switched off.")
            options["calibrate"] = Calibration(draws, effort=1 if effort is None else effort)
        if "dtype" in options:
            if options["dtype"] not in _DTYPES:
                raise InputError(f"dtype must be float32 or float64, not {options['dtype']!r}.")
            options["dtype"] = _DTYPES[options["dtype"]]
        return options | {"terms": make_terms(self.terms, attributes or self.read_attributes())}

    def read_attributes(self) -> Attributes:
        reading = {k: v for k, v in self.read.items() if k in ("encoding", "phone_region")}
        return Attributes.read(self.terms, reading)

    def colour(self, network: EgoNetwork, attributes: Attributes) -> pd.Series | None:
        """The egos' categories by which to colour the map, if there are any."""
        name = self.report.get("colour")
        return None if name is None else ego_categories(network, attributes.column(name))

    @property
    def files(self) -> list[Path]:
        """The input files that the settings name."""
        named = (
            self.read.get("egos"),
            self.read.get("tapped"),
            self.terms.get("nodes"),
            *self.terms.get("pair_covariate", ()),
        )
        return [path for path in named if isinstance(path, Path)]


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read the tables [read], [fit], [terms] and [report]. Paths are relative to this file."""
    return Config(**read_tables(path))


def _known_keys() -> dict[str, dict[str, Any]]:
    """For each table, its keys and their types, taken from the functions that receive them."""
    fit = (
        keywords(ModelOptions)
        | {"family": str, "geometry": str}
        | keywords(fitting.fit)
        | {"dtype": str}
    )
    del fit["network"], fit["terms"]  # objects, which TOML cannot hold
    fit |= {"posterior_draws": int, "effort": float, "layer_family": list[str]}
    report = {"draws": int, "colour": str, "clusters": int, "remove": list[str]}
    return {"read": READ_KEYS, "fit": fit, "terms": TERM_KEYS, "report": report}
