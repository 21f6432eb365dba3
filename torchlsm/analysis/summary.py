"""A fit in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import counted
from torchlsm.inference.sampled import IntegratedPosterior

if TYPE_CHECKING:
    from torchlsm.result import Fit

_METHODS = {
    "tiles": "exact tiles",
    "mesh": "a mesh",
    "sampled": "sampled, so the ELBO is an estimate",
}
_SAME_MAP = 0.95  # Procrustes correlation from which two starts tell the same story
_RIVAL_GAP = 2.0  # a start within this much of the best ELBO explains the data as well


def summarise(fit: Fit) -> str:
    lines = [*describe_data(fit.network), "", *describe_fit(fit), ""]
    lines.append(fit.coefficients().rename_axis(None).to_string(float_format="{:.4g}".format))
    if cautions := fit.warnings:
        lines += ["", *(f"Caution: {caution}" for caution in cautions)]
    return "\n".join(lines)


def describe_data(network: EgoNetwork) -> list[str]:
    kind = "directed" if network.directed else "undirected"
    sentence = f"{len(network.egos):,} egos with {network.n_ego_ties:,} {kind} ties among them"
    if network.alters:
        sentence += f"; {len(network.alters):,} alters with {network.n_alter_ties:,} ties to egos"
    return [f"{sentence}.", *network.notes]


def describe_fit(fit: Fit) -> list[str]:
    model, search = fit.model, fit.search
    options, terms = model.options, ", ".join(map(str, model.terms))
    agreeing = (search.correlations >= _SAME_MAP).sum()
    return [
        f"Model: {options.dim}-dimensional, {model.family.name.replace('_', ' ')} family"
        + (f", with {terms}" if terms else "")
        + ("; the paper's preset." if options.preset else "."),
        f"ELBO {fit.elbo:,.2f}, {'converged' if fit.converged else 'not converged'} after "
        f"{len(fit.trace) - 1} iterations. "
        f"{agreeing} of {len(search.elbos)} starts of the variational stage found its map.",
        f"Sums over pairs: {', '.join(dict.fromkeys(_METHODS[one] for one in search.methods))}.",
        *(
            [f"Learned prior scale: {model.z.prior_variance**0.5:.3g}."]
            * (options.prior_scale == "learn")
        ),
        *([_describe_selection(options.min_degree)] if model.alter_blocks else []),
        f"Intervals come from {fit.posterior.estimator}.",
    ]


def _describe_selection(min_degree: int) -> str:
    if not min_degree:
        return "Alters are treated as a random sample, whatever their ties."
    return f"Alters entered the data by having ties with at least {counted(min_degree, 'ego')}."


def cautions(fit: Fit) -> list[str]:
    search, found = fit.search, []
    if not fit.converged:
        found.append("The fit did not converge; raise max_iterations before relying on it.")
    searched_again = isinstance(fit.posterior, IntegratedPosterior)  # from every start's map
    differs = search.correlations < _SAME_MAP
    if (differs & (search.elbos > search.elbos.max() - _RIVAL_GAP)).any():
        found.append(
            "The restarts disagree: in the first, variational stage, different maps explained the "
            "data about equally well. Rely on the intervals and tables more than on the picture."
        )
    elif len(differs) > 1 and (~differs).sum() == 1 and not searched_again:
        found.append(
            "The restarts disagree: in the first, variational stage, only one start found this "
            f"map, so a better one may exist. Fit again with restarts={3 * len(differs)}, and "
            "trust the answers that stay the same."
        )
    found += fit.posterior.cautions
    if (components := count_components(fit.network)) > 1:
        found.append(
            f"The network falls into {components:,} components with no tie between them; "
            "distances between components rest on the prior."
        )
    return found


def count_components(network: EgoNetwork) -> int:
    """Of the egos, joined by their own ties and by the alters that they share."""
    below = sparse.csr_array((len(network.alters), len(network.labels)))
    graph = sparse.vstack([sparse.hstack([network.Y, network.contacts]), below])
    return len(np.unique(connected_components(graph, directed=False)[1][: len(network.egos)]))
