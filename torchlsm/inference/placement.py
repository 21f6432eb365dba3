"""Positions for alters that were not in a fit, with everything else held where the fit left it."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.data.network import EGO_BLOCK, EgoNetwork, Ties
from torchlsm.data.slices import Slice
from torchlsm.data.wording import examples
from torchlsm.errors import InputError
from torchlsm.fast.integral import AlterIntegral
from torchlsm.inference.ascent import ascend, key
from torchlsm.inference.plan import choose_sums_, integrates
from torchlsm.inference.posterior import Posterior
from torchlsm.model.joint import LOG_PRIOR_SCALE, JointModel
from torchlsm.model.latents import Effects
from torchlsm.model.quadrature import sobol_normal
from torchlsm.model.tensors import Values, means, strips
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE

_NODES, _ROUNDS, _WIDENING = 512, 4, 1.4


@torch.no_grad()
def place_alters(posterior: Posterior, newcomers: EgoNetwork) -> tuple[Tensor, Tensor]:
    """Means (M, D) and covariances (M, D, D) for the alters of ``newcomers``."""
    old, n_new, centre = posterior.model, len(newcomers.alters), posterior.centre()
    if not old.alter_blocks or not n_new:
        raise InputError("Placing alters needs a fit with alters, and at least one new alter.")
    if any(block.has_user_terms for block in old.alter_blocks):
        raise InputError("Your own term knows only the fit's alters; fit again instead.")
    if old.encoder and "w" in old.encoder.names:
        raise InputError("This fit's alters come from your encoder; use fit.model.embed(features).")
    scale = float(centre[LOG_PRIOR_SCALE].exp()) if old.learns_scale else old.options.scale
    options = replace(old.options, min_degree=0, prior_scale=scale)
    terms = [term for term in old.terms if term not in old.user_terms]
    parts: dict[str, Any] = old.parts() | {"terms": terms}
    parts |= {name: copy.deepcopy(parts[name]) for name in ("geometry", "prior")}
    # The old alters stay in, so that covariates keep their categories.
    model = JointModel(_joined(old.network, newcomers), options, **parts)
    choose_sums_(model.to(old.like).requires_grad_(False), "tiles")
    if model.coefficients.labels != old.coefficients.labels:
        raise InputError("A new alter has a category of a covariate that the fit has not seen.")
    values = centre | model.coefficients.from_reported(old.coefficients.of(centre), model.belief())
    if posterior.method == "variational" and old.has_closed_form and not posterior.covariances:
        return _variational(old, model, values, n_new)
    model.z.mean.copy_(values["z"])
    if not integrates(model):
        return _importance_sampled(model, values, n_new)
    integral = AlterIntegral(model)
    centres, covariances = integral.positions(integral.quadrature(values), values)
    return centres[-n_new:], covariances[-n_new:]


def _joined(network: EgoNetwork, newcomers: EgoNetwork) -> EgoNetwork:
    """A newcomer may share its label with an old alter; both then have that label's covariates."""
    if newcomers.directed != network.directed:
        raise InputError("The new alters' ties must be directed exactly if the fit's are.")
    rows = network.labels[: len(network.egos)].get_indexer(newcomers.egos)
    if (rows < 0).any():
        raise InputError(f"The fit has no ego {newcomers.egos[np.argmin(rows)]!r}.")
    ones = np.ones(len(rows), np.int64)
    spread = sparse.csr_array((ones, (rows, np.arange(len(rows)))), (len(network.egos), len(rows)))
    for axis in ("periods", "layers"):
        own, new = getattr(network, axis), getattr(newcomers, axis)
        if bool(own) != bool(new) or not set(new) <= set(own):
            raise InputError(
                f"The fit's {axis} are {examples(own, 12) or 'none'}, and those of the new alters "
                f"{examples(new, 12) or 'none'}; read and split them alike."
            )
    added = {newcomers.names_of(one): one for one in newcomers.every_slice}
    empty = Ties.of((len(rows), len(newcomers.alters)))

    def extended(one: Slice) -> Slice:
        new, blocks = added.get(network.names_of(one), one._replace(blocks={})), dict(one.blocks)
        if new.directed != one.directed:
            raise InputError("The new alters' layers must be directed exactly if the fit's are.")
        for name in blocks.keys() - {EGO_BLOCK}:
            both = zip(
                blocks[name].matrices[:2], new.blocks.get(name, empty).matrices, strict=False
            )
            blocks[name] = Ties.of(*(sparse.hstack([old, spread @ more]) for old, more in both))
        return one._replace(blocks=blocks)

    joined = network.with_slices(map(extended, network.every_slice))
    return replace(joined, alters=network.alters + newcomers.alters, events=None)


def _variational(
    old: JointModel, model: JointModel, values: Values, n_new: int
) -> tuple[Tensor, Tensor]:
    """The bound's own optimum, under the fit's shared covariance."""
    for name, latent in model.latents.items():
        if name not in model.per_alter:
            latent.mean.copy_(values[name])
            if isinstance(latent, Effects):
                latent.raw_scale.copy_(old.latents[name].raw_scale)
    model.w.assign_(_centroids(model, values), old.w.covariance)
    free = [key("w"), key(ALTER_ACTIVITY), key(ALTER_ACTIVITY, "raw_scale")]
    starts = {name: part[None] for name, part in model.named_parameters() if name in free}
    found, _ = ascend(model, starts, tolerance=1e-7, max_passes=500)
    return found[free[0]][0, -n_new:], old.w.covariance.expand(n_new, -1, -1)


def _importance_sampled(model: JointModel, values: Values, n_new: int) -> tuple[Tensor, Tensor]:
    """Each alter's own posterior, by importance sampling from a Gaussian that adapts to it."""
    dim, first, egos = model.options.dim, len(model.network.alters) - n_new, values["z"]
    active = ALTER_ACTIVITY in model.latents
    scales = egos.new_full((dim + active,), model.prior_scale)
    scales[dim:] = values[ALTER_ACTIVITY_SCALE].exp() if active else 1.0
    noise = sobol_normal(_NODES, dim + active).to(egos)
    start = torch.nn.functional.pad(_centroids(model, values)[first:], (0, active))
    values = {name: value for name, value in means(values).items() if name != ALTER_ACTIVITY}
    observed = []
    for block in model.alter_blocks:
        ties = block.pairs.ties
        counts = ties.counts.sign() if block.family.binary else ties.counts
        by_alter = sparse.csr_array(counts.T), sparse.csr_array(ties.hidden.T)
        observed.append((block, block.predictor(values), *by_alter))
    centres, covariances = start.new_empty(n_new, dim), start.new_empty(n_new, dim, dim)
    every_ego = torch.arange(len(egos), device=egos.device)[None]
    for strip in strips(_NODES * len(egos), n_new, egos):
        own, mean = slice(first + strip.start, first + strip.stop), start[strip]
        alters = torch.arange(own.start, own.stop, device=egos.device)[:, None]
        covariance = torch.diag(scales.clamp(max=2) ** 2).expand(len(mean), -1, -1)
        for _ in range(_ROUNDS):
            points = mean[:, None] + _WIDENING * noise @ torch.linalg.cholesky(covariance).mT
            places, activity = points[..., :dim].flatten(0, 1), points[..., dim:]
            log_weight = model.prior.log_density(places, values).view(points.shape[:2])
            log_weight += (noise.square().sum(-1) - (activity / scales[dim:]).square().sum(-1)) / 2
            for block, eta, *matrices in observed:
                counts, hidden = (egos.new_tensor(one[own].toarray())[:, None] for one in matrices)
                full = block.closeness_to(places, values).mT.unflatten(0, points.shape[:2])
                full = full + eta.offset(every_ego, alters)[..., None, :] + activity.sum(-1, True)
                counted = (1 - hidden) * egos.new_tensor(block.pairs.observed)
                log_weight += (eta.family.log_prob(full, counts, **eta.parameters) * counted).sum(
                    -1
                )
            weight = log_weight.softmax(-1)[..., None]
            mean = (weight * points).sum(1)
            centred = points - mean[:, None]
            # A little of the old spread keeps a round with one dominant point from collapsing.
            kept = weight.square().sum(1, keepdim=True) / 20
            covariance = (weight * centred).mT @ centred + kept * covariance
        centres[strip], covariances[strip] = mean[:, :dim], covariance[:, :dim, :dim]
    return centres, covariances


def _centroids(model: JointModel, values: Values) -> Tensor:
    contacts = model.network.contacts.T
    sums = contacts @ values["z"].cpu().numpy()
    return values["z"].new_tensor(
        sums / (contacts.sum(axis=1)[:, None] + 0.5 / model.prior_scale**2)
    )
