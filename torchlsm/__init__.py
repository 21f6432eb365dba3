"""Latent space models of targeted networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchlsm import plots as plots
    from torchlsm.data.case import simulate_case as simulate_case
    from torchlsm.data.network import EgoNetwork as EgoNetwork
    from torchlsm.data.node_table import read_node_table as read_node_table
    from torchlsm.data.readers.edges import read_edges as read_edges
    from torchlsm.data.readers.matrix_file import read_matrix as read_matrix
    from torchlsm.data.simulation import simulate as simulate
    from torchlsm.decoder import Decoder as Decoder
    from torchlsm.errors import InputError as InputError
    from torchlsm.fitting import fit as fit
    from torchlsm.gap.module import MindTheGap as MindTheGap
    from torchlsm.inference.calibration import Calibration as Calibration
    from torchlsm.model.contacts import AlterCount as AlterCount
    from torchlsm.model.contacts import SharedAlters as SharedAlters
    from torchlsm.model.covariates import Homophily as Homophily
    from torchlsm.model.covariates import NodeCovariate as NodeCovariate
    from torchlsm.model.covariates import PairCovariate as PairCovariate
    from torchlsm.model.families import Family as Family
    from torchlsm.model.geometries import Geometry as Geometry
    from torchlsm.model.persistence import Persistence as Persistence
    from torchlsm.model.priors import Mixture as Mixture
    from torchlsm.model.priors import Prior as Prior
    from torchlsm.model.terms import Activity as Activity
    from torchlsm.model.terms import Slope as Slope
    from torchlsm.model.terms import Term as Term
    from torchlsm.module import LatentSpaceModel as LatentSpaceModel
    from torchlsm.result import Fit as Fit
    from torchlsm.result import load as load
    from torchlsm.validation import cross_validate as cross_validate

__version__ = "0.1.0"

# Loaded on first use, so that the command line can answer without importing torch.
_HOMES = {
    "Activity": "model.terms",
    "AlterCount": "model.contacts",
    "Calibration": "inference.calibration",
    "Decoder": "decoder",
    "EgoNetwork": "data.network",
    "Family": "model.families",
    "Fit": "result",
    "Geometry": "model.geometries",
    "Homophily": "model.covariates",
    "InputError": "errors",
    "LatentSpaceModel": "module",
    "MindTheGap": "gap.module",
    "Mixture": "model.priors",
    "NodeCovariate": "model.covariates",
    "PairCovariate": "model.covariates",
    "Persistence": "model.persistence",
    "Prior": "model.priors",
    "SharedAlters": "model.contacts",
    "Slope": "model.terms",
    "Term": "model.terms",
    "cross_validate": "validation",
    "fit": "fitting",
    "load": "result",
    "read_edges": "data.readers.edges",
    "read_matrix": "data.readers.matrix_file",
    "read_node_table": "data.node_table",
    "simulate": "data.simulation",
    "simulate_case": "data.case",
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
