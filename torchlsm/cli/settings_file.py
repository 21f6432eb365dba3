"""The tables of a TOML file of settings, and the check of their keys. It needs no torch."""

import inspect
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

from torchlsm.data.wording import examples
from torchlsm.errors import InputError

_TABLES = ("read", "fit", "terms", "report")
_FILES = ("read", "egos"), ("read", "tapped"), ("terms", "nodes"), ("terms", "pair_covariate")
_STAND_INS: dict[type, Any] = {tuple: list | tuple, float: int | float}  # as TOML writes them


def read_tables(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """The tables [read], [fit], [terms] and [report]. Paths are relative to this file."""
    path = Path(path).expanduser()
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the settings in {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path.name} is not valid TOML: {error}.") from None
    if stray := [k for k, v in tables.items() if k not in _TABLES or not isinstance(v, dict)]:
        raise InputError(
            f"{path.name} has {examples(stray, 10)} at its top level, where only these tables "
            f"belong: {', '.join(f'[{table}]' for table in _TABLES)}."
        )

    def beside(name: Any) -> Any:
        return path.parent / Path(name).expanduser() if isinstance(name, str) else name

    for table, key in _FILES:
        if (named := tables.get(table, {}).get(key)) is not None:
            many = key == "pair_covariate" and isinstance(named, list)
            tables[table][key] = list(map(beside, named)) if many else beside(named)
    return tables


def check_table(table: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    """``known`` has the type of each key."""
    if unknown := [key for key in given if key not in known]:
        raise InputError(
            f"[{table}] has no setting {examples(unknown, 10)}; "
            f"its settings are {', '.join(known)}."
        )
    for key, value in given.items():
        if not _is_instance(value, known[key]):
            raise InputError(f"The setting {key} in [{table}] cannot be {value!r}.")


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value not in (None, [])}


def keywords(function: Callable[..., Any]) -> dict[str, Any]:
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
