"""Settings from a TOML file and from flags. It holds only what was given, and no defaults."""

from __future__ import annotations

import inspect
import os
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pandas as pd
import torch

from torchlsm import fitting
from torchlsm.analysis.clusters import ego_categories
from torchlsm.data.network import EgoNetwork
from torchlsm.data.readers.edges import read_edges
from torchlsm.data.readers.matrix_file import read_matrix
from torchlsm.data.wording import examples
from torchlsm.errors import InputError, check_whole
from torchlsm.inference.calibration import Calibration
from torchlsm.model.options import ModelOptions
from torchlsm.term_settings import TERM_KEYS, Attributes, make_terms

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_EGO_SOURCES = {"egos", "ego_column"}
_STAND_INS: dict[type, Any] = {tuple: list | tuple, float: int | float}  # as TOML writes them


@dataclass(frozen=True)
class Config:
    """One dictionary for each table of the file."""

    read: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    terms: dict[str, Any] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for table, known in _known_keys().items():
            given = getattr(self, table)
            if unknown := [key for key in given if key not in known]:
                raise InputError(
                    f"[{table}] has no setting {examples(unknown, 10)}; "
                    f"its settings are {', '.join(known)}."
                )
            for key, value in given.items():
                if not _is_instance(value, known[key]):
                    raise InputError(f"The setting {key} in [{table}] cannot be {value!r}.")
        check_whole("filter_degree", self.read.get("filter_degree", 0), 0)
        check_whole("draws", self.report.get("draws", 0), 0)

    def overridden(self, flags: Mapping[str, Any]) -> Config:
        """With each of ``flags`` that was given in the table to which it belongs."""
        tables = {table: dict(settings) for table, settings in vars(self).items()}
        given = {key: value for key, value in flags.items() if value not in (None, [])}
        if _EGO_SOURCES & given.keys():  # either one replaces both
            tables["read"] = {k: v for k, v in self.read.items() if k not in _EGO_SOURCES}
        homes = {key: table for table, known in _known_keys().items() for key in known}
        for key, value in given.items():
            tables[homes.get(key, "fit")][key] = value
        return Config(**tables)

    def read_network(self, *paths: Path) -> EgoNetwork:
        options = {key: value for key, value in self.read.items() if key != "filter_degree"}
        if not options.pop("matrix", False):
            return self.filtered(read_edges(list(paths) if paths[1:] else paths[0], **options))
        if extra := [key for key in options if key not in _keywords(read_matrix)]:
            raise InputError(f"In a matrix every node is an ego; leave out the {extra[0]} option.")
        if paths[1:]:
            raise InputError("A matrix is one file; give only one.")
        return read_matrix(paths[0], **options)

    def filtered(self, network: EgoNetwork) -> EgoNetwork:
        degree = self.read.get("filter_degree")
        return network.filter_alters(degree) if degree else network

    def fit_options(self, attributes: Attributes | None = None) -> dict[str, Any]:
        """The keywords for ``fit``. Without ``attributes``, they are read from their files."""
        options = dict(self.fit)
        if (draws := options.pop("posterior_draws", None)) is not None:
            if options.get("calibrate") is False:
                raise InputError("Posterior draws come from calibration, which is switched off.")
            options["calibrate"] = Calibration(draws)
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
            self.terms.get("nodes"),
            *self.terms.get("pair_covariate", ()),
        )
        return [path for path in named if isinstance(path, Path)]


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read the tables [read], [fit], [terms] and [report]. Paths are relative to this file."""
    path = Path(path).expanduser()
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the settings in {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path.name} is not valid TOML: {error}.") from None
    known = _known_keys()
    if stray := [k for k, table in tables.items() if k not in known or not isinstance(table, dict)]:
        raise InputError(
            f"{path.name} has {examples(stray, 10)} at its top level, where only these tables "
            f"belong: {', '.join(f'[{table}]' for table in known)}."
        )

    def beside(name: Any) -> Any:
        return path.parent / Path(name).expanduser() if isinstance(name, str) else name

    for table, key in (("read", "egos"), ("terms", "nodes"), ("terms", "pair_covariate")):
        if (named := tables.get(table, {}).get(key)) is not None:
            many = key == "pair_covariate" and isinstance(named, list)
            tables[table][key] = list(map(beside, named)) if many else beside(named)
    return Config(**tables)


def _known_keys() -> dict[str, dict[str, Any]]:
    """For each table, its keys and their types, taken from the functions that receive them."""
    fit = (
        _keywords(ModelOptions)
        | {"family": str, "geometry": str}
        | _keywords(fitting.fit)
        | {"dtype": str}
    )
    read = _keywords(read_edges) | {"matrix": bool, "filter_degree": int}
    del read["data"], fit["network"], fit["terms"]  # objects, which TOML cannot hold
    fit["posterior_draws"] = int
    return {"read": read, "fit": fit, "terms": TERM_KEYS, "report": {"draws": int, "colour": str}}


def _keywords(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.annotation for p in parameters if p.kind is not p.VAR_KEYWORD}


def _is_instance(value: Any, hint: Any) -> bool:
    """Catches such slips as ``directed = "false"``; the receiver checks the value itself."""
    kind = get_origin(hint) or hint
    if kind in (Union, UnionType):
        return any(_is_instance(value, member) for member in get_args(hint))
    if kind is Any or not isinstance(kind, type):
        return True
    if kind is list and isinstance(value, list):
        return all(_is_instance(one, member) for one in value for member in get_args(hint))
    return isinstance(value, _STAND_INS.get(kind, kind))
