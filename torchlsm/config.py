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

import torch

from torchlsm import fitting
from torchlsm.data.edges import read_edges
from torchlsm.data.matrix_file import read_matrix
from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import examples
from torchlsm.errors import InputError
from torchlsm.model.options import ModelOptions, check_whole
from torchlsm.term_settings import TERM_KEYS, make_terms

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
        """With each of ``flags`` that is not None in the table to which it belongs."""
        tables = {table: dict(settings) for table, settings in vars(self).items()}
        given = {key: value for key, value in flags.items() if value is not None}
        if _EGO_SOURCES & given.keys():  # either one replaces both
            tables["read"] = {k: v for k, v in self.read.items() if k not in _EGO_SOURCES}
        homes = {key: table for table, known in _known_keys().items() for key in known}
        for key, value in given.items():
            tables[homes.get(key, "fit")][key] = value
        return Config(**tables)

    def read_network(self, path: str | os.PathLike[str]) -> EgoNetwork:
        options = {key: value for key, value in self.read.items() if key != "filter_degree"}
        if not options.pop("matrix", False):
            return self.filtered(read_edges(path, **options))
        if extra := [key for key in options if key not in _keywords(read_matrix)]:
            raise InputError(f"In a matrix every node is an ego; leave out the {extra[0]} option.")
        return read_matrix(path, **options)

    def filtered(self, network: EgoNetwork) -> EgoNetwork:
        degree = self.read.get("filter_degree")
        return network.filter_alters(degree) if degree else network

    def fit_options(self) -> dict[str, Any]:
        """The keywords for ``fit``."""
        options = dict(self.fit)
        if "dtype" in options:
            if options["dtype"] not in _DTYPES:
                raise InputError(f"dtype must be float32 or float64, not {options['dtype']!r}.")
            options["dtype"] = _DTYPES[options["dtype"]]
        return options | {"terms": make_terms(self.terms, self.table_options)}

    @property
    def table_options(self) -> dict[str, Any]:
        """The reading options that hold for every file."""
        return {key: self.read[key] for key in ("encoding", "phone_region") if key in self.read}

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
    fit = _keywords(ModelOptions) | {"family": str} | _keywords(fitting.fit) | {"dtype": str}
    read = _keywords(read_edges) | {"matrix": bool, "filter_degree": int}
    del read["data"], fit["network"], fit["terms"]  # objects, which TOML cannot hold
    return {"read": read, "fit": fit, "terms": TERM_KEYS, "report": {"draws": int}}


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
    return isinstance(value, _STAND_INS.get(kind, kind))
