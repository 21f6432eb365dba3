"""A network from the [read] settings. It needs no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torchlsm.data.network import EgoNetwork
from torchlsm.data.readers.edges import read_edges
from torchlsm.data.readers.matrix_file import read_matrix
from torchlsm.errors import InputError
from torchlsm.settings_file import keywords

READ_KEYS = keywords(read_edges) | {"matrix": bool, "filter_degree": int}
del READ_KEYS["data"]
_EGO_SOURCES = {"egos", "ego_column"}


def with_flags(settings: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """A flag replaces its setting, and one that names the egos replaces both ways to do so."""
    replaced = _EGO_SOURCES if _EGO_SOURCES & flags.keys() else set()
    kept = {key: value for key, value in settings.items() if key not in replaced}
    return kept | {key: value for key, value in flags.items() if key in READ_KEYS}


def read_network(paths: Sequence[Path], settings: Mapping[str, Any]) -> EgoNetwork:
    options = {key: value for key, value in settings.items() if key != "filter_degree"}
    if not options.pop("matrix", False):
        return filtered(read_edges(paths, **options), settings)
    if extra := [key for key in options if key not in keywords(read_matrix)]:
        raise InputError(f"A matrix is no list of calls; leave out the {extra[0]} option.")
    if paths[1:]:
        raise InputError("A matrix is one file; give only one.")
    return filtered(read_matrix(paths[0], **options), settings)


def filtered(network: EgoNetwork, settings: Mapping[str, Any]) -> EgoNetwork:
    degree = settings.get("filter_degree")
    return network.filter_alters(degree) if degree else network
