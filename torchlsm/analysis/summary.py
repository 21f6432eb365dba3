"""A fit in words."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from torchlsm.analysis.estimates import coefficients, scales
from torchlsm.analysis.explained import explained
from torchlsm.data.described import describe_slices
from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import counted, examples
from torchlsm.inference.diagnostics import DISTANCES, MOST_DIVERGENT, Standard
from torchlsm.inference.plan import Plan
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.search import Search
from torchlsm.model.geometries import GEOMETRIES
from torchlsm.model.joint import JointModel
from torchlsm.model.priors import Gaussian
from torchlsm.model.terms import slope_name
from torchlsm.model.walks import DRIFT

_SUMS = {"plain": "plain", "tiles": "exact tiles", "mesh": "a mesh", "sampled": "sampled"}
_GEOMETRIES = {
    "squared": "squared distance",
    "distance": "distance",
    "heavy_tailed": "a heavy tail",
    "dot": "dot products",
}
_ESTIMATORS = {
    "variational": "the variational approximation, which makes them too narrow",
    "hmc": "Hamiltonian Monte Carlo on the exact posterior",
    "langevin": "short runs of Langevin dynamics on the exact posterior",
    "laplace": "a Laplace approximation",
    "local": "each node's own ties, which makes those of coefficients too narrow",
}
_ROUGH = Standard(1.1, 80)  # short of convergence, but enough for intervals to about a fifth
_SAME_MAP = 0.95  # Procrustes correlation from which two starts tell the same story
_RIVAL_GAP = 2.0  # a start within this much of the best ELBO explains the data as well


def summarise(posterior: Posterior, search: Search) -> str:
    unmixed = _unmixed(posterior)
    lines = [line for caution in unmixed for line in (f"Caution: {caution}", "")]
    lines += [*describe_data(posterior.model.network), "", *describe_fit(posterior, search), ""]
    lines.append(coefficients(posterior).rename_axis(None).to_string(float_format="{:.4g}".format))
    if found := cautions(posterior, search)[len(unmixed) :]:
        lines += ["", *(f"Caution: {caution}" for caution in found)]
    return "\n".join(lines)


def describe_data(network: EgoNetwork) -> list[str]:
    kind = "directed" if network.directed else "undirected"
    sentence = f"{len(network.egos):,} egos with {network.n_ego_ties:,} {kind} ties among them"
    if network.two_mode:
        sentence = f"A two-mode network of {len(network.egos):,} egos"
    if network.alters:
        sentence += f"; {len(network.alters):,} alters with {network.n_alter_ties:,} ties to egos"
    return [f"{sentence}.", *network.notes, *describe_slices(network)]


def describe_fit(posterior: Posterior, search: Search) -> list[str]:
    model, agreeing = posterior.model, (search.correlations >= _SAME_MAP).sum()
    learned = scales(posterior)
    is_estimate = model.is_noisy or search.plan.method == "svi"
    lines = [
        _describe_model(model),
        f"ELBO {'about ' * is_estimate}{search.trace[-1]:,.2f}, "
        f"{'converged' if search.converged else 'not converged'} after "
        f"{len(search.trace) - 1} iterations. "
        f"{agreeing} of {len(search.elbos)} starts of the variational stage found its map.",
        _describe_plan(search.plan, model),
    ]
    if model.learns_scale:
        lines.append(f"Learned prior scale: {learned.loc['prior_scale', 'mean']:.3g}.")
    if model.drifts:
        step = learned.loc[f"{DRIFT}_step", "mean"]
        lines.append(f"From one period to the next, a typical ego moves {step:.2f} on each axis.")
    if len(model.network.layers) > 1:
        lines.append(_describe_layers(posterior, learned))
    if model.network.n_ego_ties and len(model.network.egos) > 2:
        lines.append(_describe_explained(posterior, learned))
    if model.alter_blocks:
        lines.append(_describe_selection(model.options.min_degree))
    if model.encoder is not None and posterior.method != "variational":
        lines.append(
            "The encoder's output centres each node's prior, and its ties move it from there."
        )
    integrated = ", with the alters integrated out" * (
        posterior.integrated and bool(posterior.draws)
    )
    once = ", and each pair counted once" * bool(model.options.preset and posterior.draws)
    lines.append(f"Intervals come from {_ESTIMATORS[posterior.method]}{integrated}{once}.")
    if len(table := posterior.diagnostics):
        lines.append(
            f"{len(posterior.draws['z']):,} draws from {counted(posterior.n_chains, 'chain')}: "
            f"R-hat at most {table['r_hat'].max():.2f}, and at least {table['ess'].min():.0f} "
            "effective draws."
        )
    return lines


def _describe_model(model: JointModel) -> str:
    names = {kind: _GEOMETRIES[name] for name, kind in GEOMETRIES.items()}
    geometry = names.get(type(model.geometry), f"your {type(model.geometry).__name__} geometry")
    families = [(one.name, f" for {layer!r}") for layer, one in model.family_by_layer.items()]
    families = families or [(model.family.name, "")]
    parts = [_name(term) for term in model.terms]
    parts += [f"the prior {_name(model.prior)}"] * (not isinstance(model.prior, Gaussian))
    parts += [f"the encoder {_name(model.encoder.module)}"] if model.encoder else []
    return (
        f"Model: {model.options.dim}-dimensional, {geometry}, "
        + " and ".join(f"{name.replace('_', ' ')} family{where}" for name, where in families)
        + (f", with {', '.join(parts)}" if parts else "")
        + ("; the paper's preset." if model.options.preset else ".")
    )


def _name(part: object) -> str:
    return type(part).__name__ if "\n" in repr(part) else repr(part).removesuffix("()")


def _describe_plan(plan: Plan, model: JointModel) -> str:
    methods = {"lbfgs": "Adam" if model.is_noisy else "L-BFGS", "em": "EM", "svi": "Pyro's SVI"}
    steps = [methods[plan.method] + " from the module's own state" * plan.from_own_state]
    steps += ["in float32, with an early stop, for its size"] * plan.large
    if plan.distinct_alters:
        steps.append(f"alters merged into {counted(plan.distinct_alters, 'distinct one')}")
    sums = ", ".join(dict.fromkeys(_SUMS[one] for one in plan.sums))
    return f"Plan: {'; '.join(steps)}. Sums over pairs: {sums}."


def _describe_explained(posterior: Posterior, learned: pd.DataFrame) -> str:
    model, shares = posterior.model, explained(posterior)
    causes = {
        "alters": "their alters, and how many they share,",
        "rest": "activity and any other terms",
    }
    others = [f"{causes[k]} {shares[k]:.0%}" for k in causes if shares[k] >= 0.005]
    text = (
        f"Of what the model explains about which egos are tied, the map gives {shares['map']:.0%}"
    )
    text = "; ".join([text, *others]) + "."
    sloped = {
        block.pairs.within for block in model.blocks if slope_name(block.pairs) in model.latents
    }
    if model.alter_blocks and sloped == {True}:
        slope = learned.loc["slope_in_ego", "mean"]
        text += f" Ties among egos fade with distance {slope:.2f} times as fast as ties to alters."
    return text


def _describe_layers(posterior: Posterior, learned: pd.DataFrame) -> str:
    parts = []
    for layer in posterior.model.network.layers:
        mean, _, lower, upper = learned.loc[f"slope[{layer}]"]
        parts.append(
            f"{layer!r} {mean:.2f}" + f" ({lower:.2f} to {upper:.2f})" * bool(posterior.draws)
        )
    return f"How steeply each layer follows the map, where 0 is not at all: {', '.join(parts)}."


def _describe_selection(min_degree: int) -> str:
    if not min_degree:
        return "Alters are treated as a random sample, whatever their ties."
    return f"Alters entered the data by having ties with at least {counted(min_degree, 'ego')}."


def cautions(posterior: Posterior, search: Search) -> list[str]:
    model, found = posterior.model, _unmixed(posterior)
    if not search.converged:
        found.append("The fit did not converge; raise max_iterations before relying on it.")
    # Chains start from the rival maps, and then their own diagnostics speak for them.
    differs = (search.correlations < _SAME_MAP) & posterior.diagnostics.empty
    if (differs & (search.elbos > search.elbos.max() - _RIVAL_GAP)).any():
        found.append(
            "The restarts disagree: in the first, variational stage, different maps explained the "
            "data about equally well. Rely on the intervals and tables more than on the picture."
        )
    elif len(differs) > 1 and (~differs).sum() == 1:
        found.append(
            "The restarts disagree: in the first, variational stage, only one start found this "
            f"map, so a better one may exist. Fit again with restarts={3 * len(differs)}, and "
            "trust the answers that stay the same."
        )
    if model.redefines_bound_alone:
        found.append(
            "Your subclass changes elbo() and not the density, so only the variational stage can "
            "obey it. Put the change in log_prior or log_likelihood to have it calibrated."
        )
    if posterior.method == "local" and model.is_selected and not posterior.integrated:
        found.append("This fit ignores how alters were selected: beta is too high. Fit it again.")
    if (piece := components(model.network)).max() > 0:
        outside = model.network.labels[np.flatnonzero(piece != np.bincount(piece).argmax())]
        found.append(
            f"The network falls into {piece.max() + 1:,} components with no tie between them. "
            f"Outside the largest: {examples(outside, 5)}. Their distances from the rest mean "
            "nothing."
        )
    return found


def _unmixed(posterior: Posterior) -> list[str]:
    """Which answers the sampler has left unsure, if any."""
    table = posterior.diagnostics
    if table["converged"].all():
        return []
    is_rough = (table["r_hat"] <= _ROUGH.r_hat) & (table["ess"] >= _ROUGH.ess)
    is_sound = table["divergences"] <= MOST_DIVERGENT * len(posterior.draws["z"])
    failed = list(table.index[~table["converged"] & ~(is_rough & is_sound)])
    names = [str(name) for name in failed if name != DISTANCES]
    answers = [f"the intervals of {', '.join(names)}"] * bool(names)
    answers += ["distances, ellipses, ranks or the chances of single ties"] * (DISTANCES in failed)
    advice = "Its chains agree, but on few draws, so the intervals were widened a little."
    advice = f"Do not rely on {', or on '.join(answers)}." if answers else advice
    return [
        f"The sampler stopped before it converged. {advice} "
        "fit.diagnostics() has the figures, and calibrate=Calibration(effort=5) runs it for longer."
    ]


def components(network: EgoNetwork) -> np.ndarray:
    """Of the egos, joined by their own ties and by the alters that they share."""
    below = sparse.csr_array((len(network.alters), len(network.labels)))
    graph = sparse.vstack([sparse.hstack([network.Y, network.contacts]), below])
    pieces = connected_components(graph, directed=False)[1][: len(network.egos)]
    return np.unique(pieces, return_inverse=True)[1]
