"""A network from the [read] settings. It needs no torch."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from torchlsm.cli.settings_file import keywords
from torchlsm.data.network import EgoNetwork
from torchlsm.data.node_table import read_node_table
from torchlsm.data.readers.edges import read_edges
from torchlsm.data.readers.matrix_file import read_matrix
from torchlsm.errors import InputError

_AFTERWARDS = {"filter_degree": int, "every": str, "at": list | str | date, "tapped": Path}
READ_KEYS = keywords(read_edges) | {"matrix": bool} | _AFTERWARDS
del READ_KEYS["data"]
_ALTERNATIVES = {"egos", "ego_column"}, {"every", "at"}


def with_flags(settings: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A flag replaces its setting, and any other way to say the same."""
    replaced = {key for keys in _ALTERNATIVES if keys & flags.keys() for key in keys}
    kept = {key: value for key, value in settings.items() if key not in replaced}
    return kept | {key: value for key, value in flags.items() if key in READ_KEYS}


def read_network(paths: Sequence[Path], settings: Mapping[str, Any]) -> EgoNetwork:
    options = {key: value for key, value in settings.items() if key not in _AFTERWARDS}
    if not options.pop("matrix", False):
        network = read_edges(paths, **options)
    else:
        options.pop("period_from_file_name", None)  # as they are anyway
        if extra := [key for key in options if key not in keywords(read_matrix)]:
            raise InputError(f"A matrix is no list of calls; leave out the {extra[0]} option.")
        network = read_matrix(paths, **options)
    if settings.keys() & {"every", "at"}:
        network = network.split(settings.get("every"), settings.get("at"))
    network = filtered(network, settings)
    if "tapped" not in settings:
        return network
    reading = {key: options[key] for key in ("encoding", "phone_region") if key in options}
    return network.tapped(read_node_table(settings["tapped"], allow_repeats=True, **reading))


def filtered(network: EgoNetwork, settings: Mapping[str, Any]) -> EgoNetwork:
    degree = settings.get("filter_degree")
    return network.filter_alters(degree) if degree else network
