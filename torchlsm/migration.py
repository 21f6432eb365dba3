"""What was saved in format version 1, in the terms of version 2."""

import re
from typing import Any

import numpy as np
import torch

from torchlsm.data.network import INFERRED
from torchlsm.model.joint import LOG_PRIOR_SCALE

_FAMILIES = {
    "Bernoulli": "bernoulli",
    "Poisson": "poisson",
    "NegativeBinomial": "negative_binomial",
}
_TERMS = {
    "Activity": "activity",
    "SharedAlters": "shared_alters",
    "PairCovariate": "pair_covariate",
    "NodeCovariate": "node_covariate",
    "Homophily": "homophily",
}
_METHODS = {
    "Posterior": "variational",
    "LocalPosterior": "local",
    "SampledPosterior": "hmc",
    "IntegratedPosterior": "hmc",
    "LaplacePosterior": "laplace",
}
_PARAMETERS = {
    r"_factors\.(\w+)\.log_prior_scale": r"latents.\1_log_scale.mean",
    r"_factors\.(\w+)\.(mean|raw_scale)": r"latents.\1.\2",
    r"family_parameters\.(\w+)": r"latents.\1.mean",
}


def upgrade_state_dict_(state: dict[str, Any], prefix: str = "") -> None:
    """A module's ``state_dict``, which users may have saved on its own."""
    for old in [key for key in state if key.startswith(prefix)]:
        for pattern, new in _PARAMETERS.items():
            if found := re.fullmatch(pattern, old.removeprefix(prefix)):
                state[prefix + found.expand(new)] = state.pop(old)
                state.setdefault(
                    f"{prefix}stream._extra_state", torch.zeros(2, device="cpu").long()
                )


def upgrade_fit(old: dict[str, Any]) -> dict[str, Any]:
    """The content of a saved fit. Its parameters are left as a ``state_dict`` under ``weights``."""
    family, search = old["family"], dict(old["search"])
    terms = [
        {"name": _TERMS[term["class"]], "settings": term["settings"]}
        if "settings" in term
        else {"own": term["class"]}
        for term in old["terms"]
    ]
    plan = {"method": "lbfgs", "restarts": len(search["elbos"]), "sums": search.pop("methods")}
    return {
        "network": old["network"] | {"min_degree": old["options"]["min_degree"] or INFERRED},
        "model": {
            "options": old["options"],
            "dtype": str(old["parameters"]["_factors.alpha.mean"].dtype),
            "family": {"name": _FAMILIES[family]} if family in _FAMILIES else {"own": family},
            "geometry": {"name": "squared"},
            "prior": None,
            "terms": terms,
            "encoder": old["encoder"] and {"own": old["encoder"]},
            "subclass": None,
            "random_state": [0, 0],
        },
        "guide": {},
        "weights": old["parameters"],
        "search": search | {"plan": plan},
        "posterior": _posterior(old["posterior"]["class"], old["posterior"]["fields"]),
        "settings": old["settings"],
        "frame": old["frame"],
    }


def complete_posterior_(posterior: Any) -> None:
    """Version 1 kept a learned σ out of its states."""
    if posterior.model.learns_scale and posterior.state:
        log_scale = posterior.model.belief()[LOG_PRIOR_SCALE]
        posterior.state.setdefault(LOG_PRIOR_SCALE, log_scale)
        if posterior.draws:
            posterior.draws.setdefault(LOG_PRIOR_SCALE, log_scale.expand(len(posterior.draws["z"])))


def _posterior(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    new = {"method": _METHODS[kind], "integrated": fields.get("integrated", "nodes" in fields)}
    if "mean" in fields:
        kept = {name: one for name, one in fields["variance"].items() if name in fields["mean"]}
        new["state"] = fields["mean"] | {f"{name}.variance": one for name, one in kept.items()}
    if "draws" in fields:
        new |= {"state": fields["central_state"], "draws": fields["draws"]}
        new["covariances"] = {name: cloud[1] for name, cloud in fields["clouds"].items()}
        new |= {name: fields[name] for name in ("n_chains", "nodes") if name in fields}
    if fields.get("alter_draws"):
        new |= {name: fields[name] for name in ("alter_draws", "alter_draw_numbers")}
    if nodes := new.get("nodes"):
        # Its weights are under N(0, σ²), and the ratio of two of them gives that σ.
        squares, log_weight = np.square(nodes["positions"]).sum(1), nodes["log_weight"]
        new["nodes"] = nodes | {"scale": float(np.sqrt(np.ptp(squares) / np.ptp(log_weight) / 2))}
    return new
