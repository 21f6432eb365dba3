"""A fit as the content of an archive, in public terms; docs/format.md describes it."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from scipy import sparse

from torchlsm.analysis.answers import Answers
from torchlsm.archive import write_archive
from torchlsm.data.network import EgoNetwork, Ties
from torchlsm.data.slices import Slice
from torchlsm.data.ties import Events
from torchlsm.distributed import digest
from torchlsm.errors import InputError
from torchlsm.inference.plan import Plan
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.search import Search
from torchlsm.model.contacts import AlterCount, SharedAlters
from torchlsm.model.covariates import Homophily, NodeCovariate, PairCovariate
from torchlsm.model.families import FAMILIES
from torchlsm.model.geometries import GEOMETRIES
from torchlsm.model.layers import as_families
from torchlsm.model.persistence import Persistence
from torchlsm.model.priors import Gaussian, Given, Mixture
from torchlsm.model.terms import Activity, Recipe, Slope
from torchlsm.module import LatentSpaceModel

KIND = "latent space fit"
_BUILT_IN: dict[str, dict[str, Any]] = {
    "family": FAMILIES,
    "geometry": GEOMETRIES,
    "prior": {"mixture": Mixture},
    "encoder": {},
    "terms": {
        "activity": Activity,
        "slope": Slope,
        "persistence": Persistence,
        "shared_alters": SharedAlters,
        "alter_count": AlterCount,
        "pair_covariate": PairCovariate,
        "node_covariate": NodeCovariate,
        "homophily": Homophily,
    },
}
_GUIDE_PARTS = {"mean": "mean", "raw_scale": "log_scale"}  # by their names in the module
_STREAM = "stream._extra_state"


def save_fit(fit: Answers, path: Any) -> None:
    model, weights = fit.model, fit.model.state_dict()
    parts = {
        "family": model.family,
        "geometry": model.geometry,
        "prior": None if isinstance(model.prior, Gaussian) else model.prior,
        "encoder": model.encoder and model.encoder.module,
    }
    guide: dict[str, dict[str, Any]] = {}
    for key in [key for key in weights if key.startswith("latents.")]:
        _, name, part = key.split(".")
        guide.setdefault(name, {})[_GUIDE_PARTS[part]] = weights.pop(key)
    content = {
        "network": _pack_network(fit.network),
        "model": {role: _describe(role, part) for role, part in parts.items()}
        | {
            "options": asdict(model.options),
            "dtype": str(model.like.dtype).removeprefix("torch."),
            "terms": [_describe("terms", term) for term in model.terms],
            "families": [_describe("family", one) for one in model.family_by_layer.values()],
            "subclass": None if type(model) is LatentSpaceModel else type(model).__name__,
            "random_state": weights.pop(_STREAM).tolist(),
        },
        "guide": guide,
        "weights": weights,
        "search": asdict(fit.search),
        "posterior": {one.name: getattr(fit.posterior, one.name) for one in fields(Posterior)[1:]},
        "settings": fit.settings,
        "frame": fit.frame,
    }
    write_archive(path, KIND, content)


def unpack_fit(content: dict[str, Any], path: Any, device: Any, own: dict[str, Any]) -> tuple:
    """The fields of a fit. ``own`` holds new instances of the user's own parts."""

    def tensors(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: tensors(part) for name, part in value.items()}
        return torch.as_tensor(value, device=device) if isinstance(value, np.ndarray) else value

    described = content["model"]
    model = _rebuild(_unpack_network(content["network"]), described, path, own).eval()
    state = content["weights"] | {_STREAM: np.array(described["random_state"])}
    for name, stored in content["guide"].items():
        present = {part: public for part, public in _GUIDE_PARTS.items() if public in stored}
        state |= {f"latents.{name}.{part}": stored[public] for part, public in present.items()}
    try:
        model.to(device, getattr(torch, described["dtype"])).load_state_dict(tensors(state))
    except RuntimeError as error:
        raise InputError(f"The weights in {path} do not fit the parts given: {error}") from None
    posterior = Posterior(model, **tensors(content["posterior"]))
    search = Search(**content["search"] | {"plan": Plan(**content["search"]["plan"])})
    return (
        model,
        search,
        posterior,
        content["settings"],
        content["frame"] and tuple(content["frame"]),
    )


def _describe(role: str, part: Any) -> dict[str, Any] | None:
    if part is None:
        return None
    for name, built_in in _BUILT_IN[role].items():
        if type(part) is built_in:
            has_settings = isinstance(part, Recipe | Mixture)
            return {"name": name} | ({"settings": part.settings()} if has_settings else {})
    return {"own": type(part.distribution if isinstance(part, Given) else part).__name__}


def _rebuild(network: EgoNetwork, described: dict[str, Any], path: Any, own: Any) -> Any:
    own = copy.deepcopy(own)
    if described["subclass"] or "model" in own:
        model = own.get("model")
        name = described["subclass"] or LatentSpaceModel.__name__
        if type(model).__name__ != name or digest(model.network) != digest(network):
            raise InputError(
                f"{path} is a fit of your own {name}; open it with a new one, built on the same "
                "network, in load(path, model=...)."
            )
        return model
    parts: dict[str, Any] = {}
    for role, built_in in _BUILT_IN.items():
        is_list = role == "terms"
        wanted = described[role] if is_list else [described[role]] * bool(described[role])
        offered = own.get(role, ()) if is_list else [own[role]] if role in own else []
        if by_layer := role == "family" and described.get("families"):
            wanted, offered = by_layer, as_families(own.get(role, {}), network.layers)
        given = [one for one in offered if not isinstance(one, (str, *built_in.values()))]
        needed = [one["own"] for one in wanted if "own" in one]
        if needed != [type(one).__name__ for one in given]:
            raise InputError(
                f"{path} was fitted with {', '.join(needed) or 'none'} as your own {role}; "
                f"open it with the same in load(path, {role}=...)."
            )
        made = [given.pop(0) if "own" in one else _make(built_in, **one) for one in wanted]
        parts[role] = made if is_list else made[0] if made else None
        if by_layer:
            parts[role] = dict(zip(network.layers, made, strict=True))
    if parts["encoder"] is not None:
        parts["encoder"].to(getattr(torch, described["dtype"]))
    return LatentSpaceModel(network, features=own.get("features"), **parts, **described["options"])


def _make(built_in: dict[str, Any], name: str, settings: dict[str, Any] | None = None) -> Any:
    kind = built_in[name]
    return kind.from_settings(settings) if issubclass(kind, Recipe) else kind(**settings or {})


def _pack_network(network: EgoNetwork) -> dict[str, Any]:
    def pack(matrix: sparse.csr_array) -> list[Any]:
        return [matrix.data, matrix.indices, matrix.indptr, matrix.shape]

    def pack_all(blocks: Mapping[str, Ties]) -> dict[str, Any]:
        return {name: list(map(pack, ties.matrices)) for name, ties in blocks.items()}

    return {one.name: getattr(network, one.name) for one in fields(network)} | {
        "blocks": pack_all(network.blocks),
        "slices": [one._asdict() | {"blocks": pack_all(one.blocks)} for one in network.slices],
        "events": network.events and network.events._asdict(),
    }


def _unpack_network(packed: dict[str, Any]) -> EgoNetwork:
    def unpack(parts: list[Any]) -> sparse.csr_array:
        matrix = sparse.csr_array(tuple(parts[:3]), tuple(parts[3]))
        matrix.check_format()
        return matrix

    def restored(stored: dict[str, Any]) -> dict[str, Any]:
        own: dict[str, Any] = {
            k: tuple(part) if isinstance(part, list) else part for k, part in stored.items()
        }
        if "blocks" in stored:
            own["blocks"] = {k: Ties.of(*map(unpack, x)) for k, x in stored["blocks"].items()}
        return own

    network, events = restored(packed), packed.get("events")
    network["events"] = events and Events(**restored(events))
    network["slices"] = tuple(Slice(**restored(one)) for one in packed.get("slices", ()))
    return EgoNetwork(**network)
