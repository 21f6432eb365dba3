"""The closed-form Taylor updates, one factor at a time, damped so that the ELBO never falls.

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
from torchlsm.pairs.tiles import tile_hessians, tile_sum

# A step must earn this share of its first-order gain; less lets a full step bounce to and fro.
_SUFFICIENT_GAIN = 0.1
_HALVINGS = 30


@torch.no_grad()
def em_step(model: LatentSpaceModel) -> Tensor:
    """Update every trainable factor in turn, and return the ELBO."""
    if any(block.method == "sampled" for block in model.blocks):
        raise InputError("em_step cannot safeguard a sampled ELBO; use a torch optimiser or fit.")
    model.update_prior_scale_()
    elbo = model.elbo()
    remaining: set[Tensor] = {
        parameter for parameter in model.parameters() if parameter.requires_grad
    }
    for name, factor in model.factors.items():
        if factor.mean in remaining and factor.raw_scale in remaining:
            remaining -= {factor.mean, factor.raw_scale}
            if name in model.used_factors:
                elbo = _update_factor(model, name, factor, elbo)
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


def _update_factor(model: LatentSpaceModel, name: str, factor: Gaussian, elbo: Tensor) -> Tensor:
    moments = model.moments().detach()
    mean, spread = moments.mean[name].clone(), moments.spread[name]
    moments.mean[name] = mean
    with torch.enable_grad():
        leaves = [mean.requires_grad_(), spread.requires_grad_()]
        by_mean, by_spread = torch.autograd.grad(model.expected_log_likelihood(moments), leaves)
    prior_precision = 1 / factor.current_prior_variance()
    weight = mean.new_ones(()) if factor.weight is None else factor.weight
    gradient = by_mean / weight - (mean - factor.prior_mean) * prior_precision
    if isinstance(factor, Positions):
        from_ties = factor.information[:, 0] + prior_precision
        identity = torch.eye(factor.dim, dtype=mean.dtype, device=mean.device)
        curvature = from_ties[:, None, None] * identity
        if _has_exact_curvature(model):
            curvature += position_hessian(model, name, moments) / weight[..., None]
        step = (_floored_inverse(curvature, from_ties[:, None] / 2) @ gradient[..., None])[..., 0]
        n_nodes = factor.n_elements / factor.dim
        precision = prior_precision * identity - (by_spread + by_spread.mT) / n_nodes
        # A floor below the present precision cannot move a fixed point.
        target = _floored_inverse(precision, 0.5 / torch.linalg.eigvalsh(spread)[-1])
    else:
        target = 1 / (prior_precision - 2 * by_spread / weight)
        bend = _bend(model, name, moments) if _has_exact_curvature(model) else -2 * by_spread
        step = gradient / (prior_precision + bend / weight)

    def move(share: float) -> None:
        factor.assign_(mean + share * step, torch.lerp(spread, target, share))

    slope = (gradient * step * weight).sum()
    if not (slope + target.sum()).isfinite():
        return elbo
    return _backtrack(model, [factor.mean, factor.raw_scale], move, slope, elbo)


def _update_prior_scale(model: LatentSpaceModel, factor: Gaussian, elbo: Tensor) -> Tensor:
    log_scale, best = factor.log_prior_scale, factor.best_log_prior_scale()
    assert log_scale is not None
    return _backtrack(model, [log_scale], lambda _: log_scale.copy_(best), 0 * elbo, elbo)


def _has_exact_curvature(model: LatentSpaceModel) -> bool:
    """Otherwise the ties stand in for A″: on a mesh, it would cost a visit to every pair."""
    return not model.family.tie_cumulant and all(one.method == "tiles" for one in model.blocks)


def _bend(model: LatentSpaceModel, name: str, moments: Moments) -> Tensor:
    """Σ A″(m)·design²: m holds half of each variance, so differentiate Σ A′(m) by those."""
    with torch.enable_grad():
        total = moments.mean["z"].new_zeros(())
        for block in model.blocks:
            if any(loading.factor == name for loading in block.loadings):
                summand = block.summand(moments)
                slopes = replace(summand, function=summand.first_derivative, slope=None)
                total = total + block.weight * tile_sum(block.pairs, slopes)
        return 2 * torch.autograd.grad(total, moments.spread[name])[0]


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
