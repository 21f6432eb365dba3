"""The closed-form Taylor updates, a kind of factor at a time, damped so the ELBO never falls.

Each update is written as an increment from the gradient of the expected log density, which the
pair sums deliver in closed form (G for means, J for covariances).
"""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from torchlsm.errors import InputError
from torchlsm.fast.tiles import Tiles, tile_hessians
from torchlsm.inference.ascent import Tick, assign_
from torchlsm.inference.lbfgs import Ascent
from torchlsm.model.families import Differentiated
from torchlsm.model.geometries import Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.latents import Effects, Latent, Positions
from torchlsm.model.precision import full_precision
from torchlsm.model.priors import Gaussian
from torchlsm.model.tensors import MOST_DECOMPOSED, Values, as_batch, detached, member
from torchlsm.model.walks import DRIFT, Drift

# A step must earn this share of its first-order gain; less lets a full step bounce to and fro.
_SUFFICIENT_GAIN = 0.1
_HALVINGS = 30
# EM creeps, so a step's gain understates what is left, and the last digits would take too long.
_CREEP, _LEAST_GAIN = 10, 1e-5


def check_closed_form(model: JointModel) -> None:
    if model.is_noisy:
        raise InputError(
            "EM needs the closed-form bound: squared distance or a heavy tail, a shared "
            "covariance, a Gaussian or mixture prior, and no sampled pairs. Use a torch optimiser, "
            "or fit's default method."
        )


@torch.no_grad()
@full_precision
def em_step(model: JointModel) -> Tensor:
    """Update every trainable factor in turn, and return the ELBO."""
    check_closed_form(model)
    elbo = model.elbo()
    remaining: set[Tensor] = {one for one in model.parameters() if one.requires_grad}
    free = {
        name: factor
        for name, factor in model.factors.items()
        if len(remaining.intersection(factor.parameters())) == 2
    }
    remaining -= {part for factor in free.values() for part in factor.parameters()}
    coefficients = model.coefficients.factors
    effects = [name for name in free if name not in ("z", "w", DRIFT, *coefficients)]
    for group in (["z"], ["w"], [DRIFT], coefficients, effects):
        if names := [name for name in group if name in free and name in model.unknowns]:
            elbo = _update_factors(model, names, elbo)
    for factor in model.factors.values():
        scale = model.unknowns.get(factor.scale_name)
        if scale is not None and scale.mean in remaining:
            remaining.remove(scale.mean)
            elbo = _update_prior_scale(model, factor, scale.mean, elbo)
    # What has no closed form, such as a family's shape or a user's network, follows its gradient.
    others = [parameter for parameter in model.parameters() if parameter in remaining]
    return _gradient_step(model, others, elbo) if others else elbo


@torch.no_grad()
def ascend_by_em(
    model: JointModel, start: Values, tolerance: float, max_steps: int, tick: Tick
) -> tuple[Values, Ascent]:
    """From a batch of one start, on a copy."""
    twin = copy.deepcopy(model)
    assign_(twin, member(start, 0))
    trace, converged = [twin.elbo()], False
    while len(trace) <= max_steps and not converged:
        trace.append(em_step(twin))
        converged = bool(trace[-1] - trace[-2] < max(tolerance / _CREEP, _LEAST_GAIN))
        tick()
    values = torch.stack(trace)[:, None]
    found = as_batch({name: twin.get_parameter(name).detach() for name in start})
    return found, Ascent(values[:0], values[-1], values.new_full((1,), converged).bool(), values)


def position_hessian(model: JointModel, name: str, belief: Values) -> Tensor:
    """H for each node of ``"z"`` or ``"w"``: the Hessian of Σ A(m) in that node's mean."""
    total = belief[name].new_zeros(*belief[name].shape, model.options.dim)
    for block in model.blocks:
        if name in (sides := ("z", block.pairs.partner)):
            hessians, stretch = (
                tile_hessians(block.predictor(belief)),
                block.stretch(block.seen(belief)),
            )
            assert stretch
            own = sum(one for one, side in zip(hessians, sides, strict=True) if side == name)
            total += block.pairs.times * stretch[0].mT @ own @ stretch[0]
    return total


def _update_factors(model: JointModel, names: list[str], elbo: Tensor) -> Tensor:
    """One damped step for a set of positions, or for several sets of effects at once."""
    belief, factors = detached(model.moments()), [model.factors[name] for name in names]
    kind = "covariance" if isinstance(factors[0], Positions) else "variance"
    keys = [*names, *(f"{name}.{kind}" for name in names)]
    belief |= {key: belief[key].clone().requires_grad_() for key in keys}
    leaves, n = [belief[key] for key in keys], len(names)
    with torch.enable_grad():
        total = sum((one.log_prior(belief) for one in factors), model.log_likelihood(belief))
        gradients = torch.autograd.grad(total, leaves)
    bends: list[Tensor | None]
    if names == [DRIFT] or not _has_exact_curvature(model):
        bends = [None] * n
    elif isinstance(factors[0], Positions):
        bends = [position_hessian(model, names[0], belief)]
    else:
        bends = _bends(model, belief, leaves[n:])
    proposals = list(map(_proposal, factors, [belief] * n, gradients[:n], gradients[n:], bends))

    def move(share: float) -> None:
        for k, (factor, (step, target, _)) in enumerate(zip(factors, proposals, strict=True)):
            factor.assign_(leaves[k] + share * step, torch.lerp(leaves[n + k], target, share))

    slope = torch.stack([slope + 0 * target.sum() for _, target, slope in proposals]).sum()
    if not slope.isfinite():
        return elbo
    parameters = [part for factor in factors for part in (factor.mean, factor.raw_scale)]
    return _backtrack(model, parameters, move, slope, elbo)


def _proposal(
    factor: Effects, belief: Values, by_mean: Tensor, by_spread: Tensor, bend: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The step of the mean, the new spread, and the step's first-order gain."""
    prior = factor.prior
    prior_precision = prior.scale(belief) ** -2 if isinstance(prior, Gaussian) else 1.0
    weight = by_mean.new_ones(()) if factor.weight is None else factor.weight
    gradient = by_mean / weight
    if isinstance(factor, Positions):
        from_ties = factor.information[:, 0] + prior_precision
        curvature = torch.diag_embed(from_ties[:, None].expand_as(by_mean))
        curvature = curvature if bend is None else curvature + bend / weight[..., None]
        step = (_floored_inverse(curvature, from_ties[:, None] / 2) @ gradient[..., None])[..., 0]
        precision = -(by_spread + by_spread.mT) * factor.dim / factor.size
        # A floor below the present precision cannot move a fixed point.
        target = _floored_inverse(precision, 0.5 / torch.linalg.eigvalsh(factor.covariance)[-1])
    else:
        target = -weight / (2 * by_spread)
        if isinstance(factor, Drift):  # distance is not convex, so ties can take precision away
            target = 1 / (1 / target).clamp(min=prior_precision)
        step = gradient * target if bend is None else gradient / (prior_precision + bend / weight)
    return step, target, (by_mean * step).sum()


def _update_prior_scale(
    model: JointModel, factor: Latent, log_scale: Tensor, elbo: Tensor
) -> Tensor:
    """Under its half-normal prior, the best τ solves τ⁴ + (n − 1)τ² = E Σ θ²."""
    squares, half = (
        factor.squares(factor.moments() | {factor.scale_name: log_scale}),
        (factor.size - 1) / 2,
    )
    best = (squares / (half + (half**2 + squares).sqrt())).log() / 2
    return _backtrack(model, [log_scale], lambda _: log_scale.copy_(best), 0 * elbo, elbo)


def _has_exact_curvature(model: JointModel) -> bool:
    """Otherwise the ties stand in for A″: on a mesh, it would cost a visit to every pair."""
    is_simple = type(model.geometry) is Squared and not any(
        one.tie_cumulant for one in model.families
    )
    return is_simple and all(one.sums.name != "mesh" for one in model.blocks)


def _bends(model: JointModel, belief: Values, variances: list[Tensor]) -> list[Tensor | None]:
    """Σ A″(m)·design²: m holds half of each variance, so differentiate Σ A′(m) by those."""
    with torch.enable_grad():
        total = belief["z"].new_zeros(())
        for block in model.blocks:
            slopes = replace(block.predictor(belief), family=Differentiated(block.family))
            total = total + block.pairs.times * Tiles().over_pairs(slopes)
        return list(torch.autograd.grad(2 * total, variances))


def _gradient_step(model: JointModel, parameters: list[nn.Parameter], elbo: Tensor) -> Tensor:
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
    model: JointModel,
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
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    parts = zip(*map(torch.linalg.eigh, flat.split(MOST_DECOMPOSED)), strict=True)
    values, vectors = map(torch.cat, parts)
    return (vectors / torch.maximum(values, floor)[..., None, :] @ vectors.mT).view_as(matrices)
