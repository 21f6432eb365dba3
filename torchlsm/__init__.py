"""Latent space models of targeted networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchlsm.data.network import EgoNetwork as EgoNetwork
    from torchlsm.data.simulation import simulate as simulate
    from torchlsm.errors import InputError as InputError

# Loaded on first use, so that the command line can answer without importing torch.
_HOMES = {
    "EgoNetwork": "data.network",
    "InputError": "errors",
    "read_edges": "data.edges",
    "read_matrix": "data.matrix_file",
    "simulate": "data.simulation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("torchlsm.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'torchlsm' has no attribute {name!r}")
    return getattr(import_module(f"torchlsm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "plots"]
