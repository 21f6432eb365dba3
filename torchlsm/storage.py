"""Saving and loading fits."""

from __future__ import annotations

import copy
import os
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import nn

from torchlsm.archive import read_archive, write_archive
from torchlsm.data.network import EgoNetwork, Ties
from torchlsm.devices import check_device
from torchlsm.errors import InputError
from torchlsm.gap import module as gap
from torchlsm.inference.local import LocalPosterior
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.restarts import Search
from torchlsm.inference.sampled import IntegratedPosterior, LaplacePosterior, SampledPosterior
from torchlsm.model import covariates  # noqa: F401  (defining a term registers it)
from torchlsm.model.families import FAMILIES
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.terms import BuiltInTerm
from torchlsm.model.user_terms import Term
from torchlsm.result import Fit

_KIND = "latent space fit"
_FAMILIES = {family.__name__: name for name, family in FAMILIES.items()}
_POSTERIORS = Posterior, SampledPosterior, IntegratedPosterior, LaplacePosterior, LocalPosterior


def save_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    model = fit.model
    content = {
        "network": _pack_network(fit.network),
        "options": asdict(model.options),
        "family": type(model.family).__name__,
        "terms": [_pack_term(term) for term in model.terms],
        "encoder": model.encoder and type(model.encoder.module).__name__,
        "parameters": model.state_dict(),
        "search": asdict(fit.search),
        "posterior": _pack_posterior(fit.posterior),
        "settings": fit.settings,
        "frame": fit.frame,
    }
    write_archive(path, _KIND, content)


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu", **own: Any) -> Any:
    """Open a saved :class:`Fit` or :class:`MindTheGap`.

    A file holds no code, so a fit with the user's own ``terms``, ``family`` or ``encoder`` (and
    ``features``) needs new instances of them under those keywords. Their weights are restored.
    """
    check_device(device)
    kind, content = read_archive(path)
    if kind == gap.KIND:
        return gap.MindTheGap.from_archive(content, device)
    own = copy.deepcopy(own)
    user_terms = [term for term in own.pop("terms", ()) if isinstance(term, Term)]
    needed = {
        "terms": [term["class"] for term in content["terms"] if "settings" not in term],
        "family": [content["family"]] * (content["family"] not in _FAMILIES),
        "encoder": [content["encoder"]] * (content["encoder"] is not None),
    }
    given = {"terms": user_terms} | {
        key: [own[key]] if key in own else [] for key in ("family", "encoder")
    }
    for keyword, classes in needed.items():
        if classes != [type(one).__name__ for one in given[keyword]]:
            raise InputError(
                f"{path} was fitted with {', '.join(classes) or 'none'} as your own {keyword}; "
                f"open it with the same in load(path, {keyword}=...)."
            )
    terms = [
        BuiltInTerm.by_name[term["class"]].from_settings(term["settings"])
        if "settings" in term
        else user_terms.pop(0)
        for term in content["terms"]
    ]
    own.setdefault("family", _FAMILIES.get(content["family"]))
    model = LatentSpaceModel(
        _unpack_network(content["network"]), terms=terms, **own, **content["options"]
    )
    model.eval()
    parameters = {name: torch.from_numpy(array) for name, array in content["parameters"].items()}
    model.to(device, parameters["_factors.alpha.mean"].dtype).load_state_dict(parameters)
    model.update_prior_scale_()
    frame = content["frame"] and tuple(content["frame"])
    posterior = _unpack_posterior(model, content["posterior"])
    return Fit(model, Search(**content["search"]), posterior, content["settings"], frame)


def _pack_posterior(posterior: Posterior) -> dict[str, Any]:
    saved = {field.name: getattr(posterior, field.name) for field in fields(posterior)[1:]}
    return {"class": type(posterior).__name__, "fields": saved}


def _unpack_posterior(model: LatentSpaceModel, packed: dict[str, Any]) -> Posterior:
    def tensors(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: tensors(part) for name, part in value.items()}
        if isinstance(value, list):
            return tuple(map(tensors, value))
        if isinstance(value, np.ndarray):
            return torch.as_tensor(value, device=model.alpha.mean.device)
        return value

    classes = {one.__name__: one for one in _POSTERIORS}
    return classes[packed["class"]](model, **tensors(packed["fields"]))


def _pack_term(term: nn.Module) -> dict[str, Any]:
    settings = {"settings": term.settings()} if isinstance(term, BuiltInTerm) else {}
    return {"class": type(term).__name__} | settings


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
    egos, alters, notes = (tuple(packed[name]) for name in ("egos", "alters", "notes"))
    return EgoNetwork(egos, alters, blocks, packed["directed"], notes)
