"""The closed-form Taylor updates, a kind of factor at a time, damped so the ELBO never falls.

Each update is written as an increment from the gradient of the expected log-likelihood, which the
pair sums deliver in closed form (G for means, J for covariances).
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.model.block import Moments
from torchlsm.model.factors import Gaussian, Positions
from torchlsm.model.module import LatentSpaceModel
from torchlsm.pairs.precision import full_precision
from torchlsm.pairs.tiles import tile_hessians, tile_sum

# A step must earn this share of its first-order gain; less lets a full step bounce to and fro.
_SUFFICIENT_GAIN = 0.1
_HALVINGS = 30


@torch.no_grad()
@full_precision()
def em_step(model: LatentSpaceModel) -> Tensor:
    """Update every trainable factor in turn, and return the ELBO."""
    if any(block.method == "sampled" for block in model.blocks):
        raise InputError("em_step cannot safeguard a sampled ELBO; use a torch optimiser or fit.")
    model.update_prior_scale_()
    elbo = model.elbo()
    remaining: set[Tensor] = {
        parameter for parameter in model.parameters() if parameter.requires_grad
    }
    free = {
        name: factor
        for name, factor in model.factors.items()
        if factor.mean in remaining and factor.raw_scale in remaining
    }
    remaining -= {part for factor in free.values() for part in (factor.mean, factor.raw_scale)}
    coefficients = model.coefficients.factors
    effects = [name for name in free if name not in ("z", "w", *coefficients)]
    for group in (["z"], ["w"], coefficients, effects):
        if names := [name for name in group if name in free and name in model.used_factors]:
            elbo = _update_factors(model, names, elbo)
    for factor in model.factors.values():
        if factor.log_prior_scale in remaining:
            remaining.remove(factor.log_prior_scale)
            elbo = _update_prior_scale(model, factor, elbo)
    # What has no closed form, such as a family's shape or a user's network, follows its gradient.
    others = [parameter for parameter in model.parameters() if parameter in remaining]
    return _gradient_step(model, others, elbo) if others else elbo


def position_hessian(model: LatentSpaceModel, name: str, moments: Moments) -> Tensor:
    """H for each node of ``"z"`` or ``"w"``: the Hessian of Σ A(m) in that node's mean."""
    mean = moments.mean[name]
    total = mean.new_zeros(*mean.shape, mean.shape[-1])
    for block in model.blocks:
        if name in ("z", block.partner):
            of_rows, of_columns = tile_hessians(block.pairs, block.summand(moments))
            if name == "z":
                total += block.weight * of_rows
            if name == block.partner:
                total += block.weight * of_columns
    return total


def _update_factors(model: LatentSpaceModel, names: list[str], elbo: Tensor) -> Tensor:
    """One damped step for a set of positions, or for several sets of effects at once."""
    moments, factors = model.moments().detach(), [model.factors[name] for name in names]
    moments.mean |= {name: moments.mean[name].clone() for name in names}
    means, spreads = (
        [part[name].requires_grad_() for name in names] for part in (moments.mean, moments.spread)
    )
    with torch.enable_grad():
        gradients = torch.autograd.grad(model.expected_log_likelihood(moments), means + spreads)
    by_means, by_spreads = gradients[: len(names)], gradients[len(names) :]
    bends: list[Tensor | None]
    if not _has_exact_curvature(model):
        bends = [None] * len(names)
    elif isinstance(factors[0], Positions):
        bends = [position_hessian(model, names[0], moments)]
    else:
        bends = _bends(model, moments, spreads)
    proposals = list(map(_proposal, factors, by_means, by_spreads, bends))

    def move(share: float) -> None:
        for factor, mean, spread, (step, target, _) in zip(
            factors, means, spreads, proposals, strict=True
        ):
            factor.assign_(mean + share * step, torch.lerp(spread, target, share))

    slope = torch.stack([slope + 0 * target.sum() for _, target, slope in proposals]).sum()
    if not slope.isfinite():
        return elbo
    parameters = [part for factor in factors for part in (factor.mean, factor.raw_scale)]
    return _backtrack(model, parameters, move, slope, elbo)


def _proposal(
    factor: Gaussian, by_mean: Tensor, by_spread: Tensor, bend: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The step of the mean, the new spread, and the step's first-order gain."""
    prior_precision = 1 / factor.current_prior_variance()
    weight = by_mean.new_ones(()) if factor.weight is None else factor.weight
    gradient = by_mean / weight - (factor.mean - factor.prior_mean) * prior_precision
    if isinstance(factor, Positions):
        from_ties = factor.information[:, 0] + prior_precision
        identity = torch.eye(factor.dim, dtype=by_mean.dtype, device=by_mean.device)
        curvature = from_ties[:, None, None] * identity + (
            0 if bend is None else bend / weight[..., None]
        )
        step = (_floored_inverse(curvature, from_ties[:, None] / 2) @ gradient[..., None])[..., 0]
        n_nodes = factor.n_elements / factor.dim
        precision = prior_precision * identity - (by_spread + by_spread.mT) / n_nodes
        # A floor below the present precision cannot move a fixed point.
        target = _floored_inverse(precision, 0.5 / torch.linalg.eigvalsh(factor.spread)[-1])
    else:
        target = 1 / (prior_precision - 2 * by_spread / weight)
        step = gradient * target if bend is None else gradient / (prior_precision + bend / weight)
    return step, target, (gradient * step * weight).sum()


def _update_prior_scale(model: LatentSpaceModel, factor: Gaussian, elbo: Tensor) -> Tensor:
    log_scale, best = factor.log_prior_scale, factor.best_log_prior_scale()
    assert log_scale is not None
    return _backtrack(model, [log_scale], lambda _: log_scale.copy_(best), 0 * elbo, elbo)


def _has_exact_curvature(model: LatentSpaceModel) -> bool:
    """Otherwise the ties stand in for A″: on a mesh, it would cost a visit to every pair."""
    return not model.family.tie_cumulant and all(one.method == "tiles" for one in model.blocks)


def _bends(
    model: LatentSpaceModel, moments: Moments, variances: list[Tensor]
) -> list[Tensor | None]:
    """Σ A″(m)·design²: m holds half of each variance, so differentiate Σ A′(m) by those."""
    with torch.enable_grad():
        total = moments.mean["z"].new_zeros(())
        for block in model.blocks:
            summand = block.summand(moments)
            slopes = replace(summand, function=summand.first_derivative, slope=None)
            total = total + block.weight * tile_sum(block.pairs, slopes)
        return list(torch.autograd.grad(2 * total, variances))


def _gradient_step(model: LatentSpaceModel, parameters: list[nn.Parameter], elbo: Tensor) -> Tensor:
    with torch.enable_grad():
        gradients = torch.autograd.grad(model.elbo(), parameters, materialize_grads=True)
    squared_norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum()
    rate = 1 / (1 + squared_norm.sqrt())
    origins = [parameter.clone() for parameter in parameters]

    def move(share: float) -> None:
        for parameter, origin, gradient in zip(parameters, origins, gradients, strict=True):
            parameter.copy_(origin + share * rate * gradient)

    return _backtrack(model, parameters, move, rate * squared_norm, elbo)


def _backtrack(
    model: LatentSpaceModel,
    parameters: list[Tensor] | list[nn.Parameter],
    move: Callable[[float], object],
    slope: Tensor,
    elbo: Tensor,
) -> Tensor:
    """Halve the step until it pays; if it never does, leave the parameters as they were."""
    origins = [parameter.clone() for parameter in parameters]
    rounding = 8 * torch.finfo(elbo.dtype).eps * elbo.abs()
    for halvings in range(_HALVINGS):
        share = 0.5**halvings
        move(share)
        trial = model.elbo()
        if trial - elbo >= _SUFFICIENT_GAIN * share * slope:
            return trial
        if (trial - elbo).abs() <= rounding and share * slope <= rounding:
            break
    for parameter, origin in zip(parameters, origins, strict=True):
        parameter.copy_(origin)
    return elbo


def _floored_inverse(matrices: Tensor, floor: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrices)
    return (vectors / torch.maximum(values, floor)[..., None, :]) @ vectors.mT
