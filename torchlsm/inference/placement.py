"""Positions for alters that were not in a fit, with everything else held where the fit left it."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.data.network import EGO_BLOCK, EgoNetwork, Ties
from torchlsm.errors import InputError
from torchlsm.inference.ascent import ascend, factor_keys
from torchlsm.inference.integration import AlterIntegral, can_integrate
from torchlsm.inference.posterior import Posterior
from torchlsm.model.block import Moments, Values
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.quadrature import make_quadrature, sobol_normal
from torchlsm.model.selection import AlterKinds
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE
from torchlsm.pairs.tiles import strips

_NODES, _ROUNDS, _WIDENING = 512, 4, 1.4


@torch.no_grad()
def place_alters(posterior: Posterior, newcomers: EgoNetwork) -> tuple[Tensor, Tensor]:
    """Means (M, D) and covariances (M, D, D) for the alters of ``newcomers``."""
    old, n_new = posterior.model, len(newcomers.alters)
    if not old.alter_blocks or not n_new:
        raise InputError("Placing alters needs a fit with alters, and at least one new alter.")
    if any(block.offsets for block in old.alter_blocks) or (
        old.encoder and old.encoder.encodes_alters
    ):
        raise InputError("Your own term or encoder knows only the fit's alters; fit again instead.")
    options: dict[str, Any] = asdict(old.options) | {
        "min_degree": 0,
        "pairs": "tiles",
        "prior_scale": old.w.prior_variance**0.5,
    }
    terms = [term for term in old.terms if term not in old.user_terms]
    # The old alters stay in, so that covariates keep their categories.
    model = LatentSpaceModel(
        _joined(old.network, newcomers), family=old.family, terms=terms, **options
    )
    model.to(old.alpha.mean).requires_grad_(False)
    if model.coefficients.labels != old.coefficients.labels:
        raise InputError("A new alter has a category of a covariate that the fit has not seen.")
    values = posterior.centre() | model.coefficients.from_reported(
        old.coefficients.of(posterior.centre()), model.moments().mean
    )
    if type(posterior) is Posterior:
        return _variational(old, model, values, n_new)
    kinds = AlterKinds(model)
    if not can_integrate(kinds):
        return _importance_sampled(model, values, n_new)
    integral = AlterIntegral(kinds)
    means, covariances = integral.positions(
        make_quadrature(model, values, integral.top_degree), values
    )
    return means[-n_new:], covariances[-n_new:]


def _joined(network: EgoNetwork, newcomers: EgoNetwork) -> EgoNetwork:
    """A newcomer may share its label with an old alter; both then have that label's covariates."""
    if newcomers.directed != network.directed:
        raise InputError("The new alters' ties must be directed exactly if the fit's are.")
    rows = network.labels[: len(network.egos)].get_indexer(newcomers.egos)
    if (rows < 0).any():
        raise InputError(f"The fit has no ego {newcomers.egos[np.argmin(rows)]!r}.")
    ones = np.ones(len(rows), np.int64)
    spread = sparse.csr_array((ones, (rows, np.arange(len(rows)))), (len(network.egos), len(rows)))
    blocks = dict(network.blocks)
    for name, new in newcomers.blocks.items():
        if name != EGO_BLOCK:
            counts = sparse.hstack([blocks[name].counts, spread @ new.counts])
            blocks[name] = Ties.of(
                counts, sparse.hstack([blocks[name].hidden, spread @ new.hidden])
            )
    return replace(network, alters=network.alters + newcomers.alters, blocks=blocks)


def _variational(
    old: LatentSpaceModel, model: LatentSpaceModel, values: Values, n_new: int
) -> tuple[Tensor, Tensor]:
    """The bound's own optimum, under the fit's shared covariance."""
    for name, factor in model.factors.items():
        if name not in model.per_alter:
            factor.assign_(values[name], old.factors[name].spread)
        if factor.log_prior_scale is not None:
            factor.log_prior_scale.copy_(old.factors[name].current_prior_variance().log() / 2)
    model.family_parameters.load_state_dict(old.family_parameters.state_dict())
    model.w.assign_(_centroids(model, values), old.w.covariance)
    free = [factor_keys("w")[0], *factor_keys(ALTER_ACTIVITY)[:2]]
    starts = {name: part[None] for name, part in model.named_parameters() if name in free}
    found, _ = ascend(model, starts, tolerance=1e-7, max_passes=500)
    return found[free[0]][0, -n_new:], old.w.covariance.expand(n_new, -1, -1)


def _importance_sampled(
    model: LatentSpaceModel, values: Values, n_new: int
) -> tuple[Tensor, Tensor]:
    """Each alter's own posterior, by importance sampling from a Gaussian that adapts to it."""
    dim, first, egos = model.options.dim, len(model.network.alters) - n_new, values["z"]
    active = ALTER_ACTIVITY in model.factors
    scales = egos.new_full((dim + active,), model.w.prior_variance**0.5)
    if active:
        scales[-1] = values[ALTER_ACTIVITY_SCALE].exp()
    noise = sobol_normal(_NODES, dim + active).to(egos)
    start = torch.nn.functional.pad(_centroids(model, values)[first:], (0, active))
    at_origin = values | {"z": 0 * egos, "w": 0 * model.w.mean, ALTER_ACTIVITY: egos.new_zeros(1)}
    observed = []
    for block in model.alter_blocks:
        ties = model.network.blocks[block.name]
        counts = ties.counts.sign() if model.family.binary else ties.counts
        by_alter = sparse.csr_array(counts.T), sparse.csr_array(ties.hidden.T)
        observed.append((block.summand(Moments(at_origin)), *by_alter))
    means, covariances = start.new_empty(n_new, dim), start.new_empty(n_new, dim, dim)
    every_ego = torch.arange(len(egos), device=egos.device)[None]
    for strip in strips(_NODES * len(egos), n_new, egos):
        own, data = slice(first + strip.start, first + strip.stop), []
        alters = torch.arange(own.start, own.stop, device=egos.device)[:, None]
        for summand, *matrices in observed:
            counts, hidden = (egos.new_tensor(one[own].toarray())[:, None] for one in matrices)
            data.append((counts, 1 - hidden, summand.offset(every_ego, alters)[..., None, :]))
        mean = start[strip]
        covariance = torch.diag(scales.clamp(max=2) ** 2).expand(len(mean), -1, -1)
        parameters = {name: values[name] for name in model.family.parameters}
        for _ in range(_ROUNDS):
            points = mean[:, None] + _WIDENING * noise @ torch.linalg.cholesky(covariance).mT
            eta = (
                points[..., dim:].sum(-1, keepdim=True) - torch.cdist(points[..., :dim], egos) ** 2
            )
            log_weight = (noise.square() - (points / scales).square()).sum(-1) / 2
            for counts, seen, offsets in data:
                log_weight += (
                    model.family.log_prob(eta + offsets, counts, **parameters) * seen
                ).sum(-1)
            weight = log_weight.softmax(-1)[..., None]
            mean = (weight * points).sum(1)
            centred = points - mean[:, None]
            # A little of the old spread keeps a round with one dominant point from collapsing.
            kept = weight.square().sum(1, keepdim=True) / 20
            covariance = (weight * centred).mT @ centred + kept * covariance
        means[strip], covariances[strip] = mean[:, :dim], covariance[:, :dim, :dim]
    return means, covariances


def _centroids(model: LatentSpaceModel, values: Values) -> Tensor:
    contacts = model.network.contacts.T
    sums = contacts @ values["z"].cpu().numpy()
    return values["z"].new_tensor(
        sums / (contacts.sum(axis=1)[:, None] + 0.5 / model.w.prior_variance)
    )
