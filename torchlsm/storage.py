"""Saving and loading fits."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

import torch
from scipy import sparse
from torch import nn

from torchlsm.archive import read_archive, write_archive
from torchlsm.data.network import EgoNetwork, Ties
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.restarts import Search
from torchlsm.model.families import FAMILIES
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.terms import BuiltInTerm
from torchlsm.result import Fit

_KIND = "latent space fit"


def save_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    model = fit.model
    content = {
        "network": _pack_network(fit.network),
        "options": asdict(model.options),
        "family": type(model.family).__name__,
        "terms": [_pack_term(term) for term in model.terms],
        "parameters": model.state_dict(),
        "search": asdict(fit.search),
        "settings": fit.settings,
        "frame": fit.frame,
    }
    write_archive(path, _KIND, content)


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Fit:
    """Open a saved fit."""
    _, content = read_archive(path)
    families = {family.__name__: family for family in FAMILIES.values()}
    model = LatentSpaceModel(
        _unpack_network(content["network"]),
        family=families[content["family"]](),
        terms=[_unpack_term(term) for term in content["terms"]],
        **content["options"],
    )
    parameters = {name: torch.from_numpy(array) for name, array in content["parameters"].items()}
    model.to(device, parameters["_factors.alpha.mean"].dtype).load_state_dict(parameters)
    frame = content["frame"] and tuple(content["frame"])
    return Fit(model, Search(**content["search"]), Posterior(model), content["settings"], frame)


def _pack_term(term: Any) -> dict[str, Any]:
    return {"class": type(term).__name__, "settings": term.settings()}


def _unpack_term(packed: dict[str, Any]) -> nn.Module:
    classes = {term.__name__: term for term in BuiltInTerm.__subclasses__()}
    return classes[packed["class"]](**packed["settings"])


def _pack_network(network: EgoNetwork) -> dict[str, Any]:
    def pack(matrix: sparse.csr_array) -> list[Any]:
        return [matrix.data, matrix.indices, matrix.indptr, matrix.shape]

    blocks = network.blocks.items()
    packed = {name: [pack(ties.counts), pack(ties.hidden)] for name, ties in blocks}
    plain = ("egos", "alters", "directed", "notes")
    return {name: getattr(network, name) for name in plain} | {"blocks": packed}


def _unpack_network(packed: dict[str, Any]) -> EgoNetwork:
    def unpack(parts: list[Any]) -> sparse.csr_array:
        matrix = sparse.csr_array(tuple(parts[:3]), tuple(parts[3]))
        matrix.check_format()
        return matrix

    blocks = {name: Ties(*map(unpack, parts)) for name, parts in packed["blocks"].items()}
    labels = {name: tuple(packed[name]) for name in ("egos", "alters", "notes")}
    return EgoNetwork(blocks=blocks, directed=packed["directed"], **labels)
