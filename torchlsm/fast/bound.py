"""The closed-form bound, with the guide and its KL divergence differentiated by hand.

Autograd spends some twenty operations on each unknown, however small, and on a GPU each is a
launch. Here all Gaussian effects lie in one vector, and the two covariances in one batch.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchlsm.fast.eager import needs_gradient, with_gradient
from torchlsm.model.block import is_transformed
from torchlsm.model.joint import JointModel
from torchlsm.model.latents import Effects, Latent, Positions
from torchlsm.model.priors import Gaussian, LogScale
from torchlsm.model.tensors import Values, replaceable_parameters, take, trace


class FlatBound:
    """Stands in for ``JointModel.closed_bound``."""

    def __init__(self) -> None:
        self._layout: _Layout | None = None

    def __call__(self, model: JointModel, kl_weight: float) -> Tensor:
        named = dict(model.named_parameters())
        if kl_weight != 1 or not (needs_gradient(*named.values()) and _applies(model)):
            return model.closed_bound(kl_weight)
        if self._layout is None or not self._layout.suits(model.like):
            self._layout = _Layout(model)

        def plain(tensors: Sequence[Tensor]) -> Tensor:
            with replaceable_parameters(model) as put:
                put(dict(zip(named, tensors, strict=True)))
                return model.closed_bound(kl_weight)

        value, found = _bound(model, self._layout)
        gradients = [found[name.removeprefix("latents.")] for name in named]
        return with_gradient(value, list(named.values()), gradients, plain)


def _applies(model: JointModel) -> bool:
    latents = model.latents.values()
    if not model.is_built_in or any(type(x) not in (Latent, Effects, Positions) for x in latents):
        return False
    own = sum(1 + one.is_gaussian for one in latents)
    batches = {one.mean.shape[: one.mean.ndim - len(one.shape)] for one in latents}
    is_plain = isinstance(model.prior, Gaussian) and not is_transformed()
    return is_plain and len(batches) == 1 and own == len([*model.parameters()])


@torch.no_grad()
def _bound(model: JointModel, layout: "_Layout") -> tuple[Tensor, Values]:
    """With its gradient in each ``NAME.mean`` and ``NAME.raw_scale``."""
    effects, positions = _Effects(model, layout), _Positions(model, layout.counts)
    belief = {name: one.mean for name, one in model.latents.items()}
    belief |= effects.spreads | positions.spreads
    leaves = {name: one.detach().requires_grad_() for name, one in belief.items()}
    with torch.enable_grad():
        priors = (model.latents[name].log_prior(leaves) for name in layout.left_out)
        total = sum(priors, model.log_likelihood(leaves))
        ones = torch.ones_like(total)
        found = torch.autograd.grad(total, list(leaves.values()), ones, allow_unused=True)
    by_belief = {
        name: layout.zero.expand_as(leaves[name]) if one is None else one
        for name, one in zip(leaves, found, strict=True)
    }
    gradients = {f"{name}.mean": by_belief[name] for name in model.latents}
    for part in (effects, positions):
        minus_kl, own = part.finish(by_belief)
        total, gradients = total + minus_kl, gradients | own
    return total, gradients


class _Layout:
    """The effects end to end. Each number has a weight, a centre and a place among the scales."""

    def __init__(self, model: JointModel) -> None:
        factors, like = model.factors.items(), model.like
        effects = {name: one for name, one in factors if type(one) is Effects}
        self.names, self.sizes = list(effects), [math.prod(one.shape) for one in effects.values()]
        self.scales = [one.scale_name for one in effects.values() if one.scale_name]
        gaussian = {name for name, one in factors if isinstance(one.prior, Gaussian)}
        self.left_out = [name for name in model.latents if name not in {*gaussian, *self.scales}]
        columns = []
        fixed: list[float] = []
        for name, one in effects.items():
            prior: Any = one.prior if name in gaussian else Gaussian()
            place = len(self.scales) + len(fixed)
            place = self.scales.index(one.scale_name) if one.scale_name else place
            fixed.append(math.log(prior.variance) / 2)
            weight = torch.ones_like(one.information) * (1 if one.weight is None else one.weight)
            row = weight, weight * (name in gaussian), 0 * weight + prior.mean, 0 * weight + place
            columns.append(torch.stack(row).reshape(4, -1))
        self.weight, self.prior_weight, self.centre, place = torch.cat(columns, 1)
        self.place, self.fixed, self.zero = place.long(), like.new_tensor(fixed), like.new_zeros(())
        self.counts = like.new_tensor([model.z.size, model.w.size]) / model.options.dim
        self.constant = len(self.scales) * LogScale().constant + sum(
            one.size / 2 if name in gaussian else one.entropy_constant for name, one in factors
        )

    def suits(self, like: Tensor) -> bool:
        return (self.zero.dtype, self.zero.device) == (like.dtype, like.device)


class _Effects:
    """−KL is Σ log sd − log τ − (deviation² + sd²)/2τ², and each learned τ is half-normal."""

    def __init__(self, model: JointModel, layout: _Layout) -> None:
        self.latents, self.layout, self.batch = model.latents, layout, model.z.mean.shape[:-2]
        self.log_sd = self._joined(self.latents[name].raw_scale for name in layout.names)
        self.variance = (2 * self.log_sd).exp_()
        self.spreads = self._parted(self.variance, "variance")

    def finish(self, by_belief: Values) -> tuple[Tensor, Values]:
        layout, k, fixed = self.layout, len(self.layout.scales), self.layout.fixed
        learned = (self.latents[name].mean for name in layout.scales)
        log_scales = self._joined([*learned, fixed.expand(*self.batch, -1)])
        log_scale = take(log_scales, layout.place)
        precision = take((-2 * log_scales).exp_(), layout.place) * layout.prior_weight
        deviation = self._joined(self.latents[name].mean for name in layout.names) - layout.centre
        squares = torch.addcmul(self.variance, deviation, deviation).mul_(precision)
        by_element = (self.log_sd * layout.weight).addcmul_(
            log_scale, layout.prior_weight, value=-1
        )
        value = by_element.sub_(squares, alpha=0.5).sum(-1) + layout.constant

        by_mean = self._joined(by_belief[name] for name in layout.names)
        by_variance = self._joined(by_belief[name] for name in self.spreads)
        by_variance.sub_(precision, alpha=0.5)
        by_log_sd = torch.addcmul(layout.weight, by_variance, self.variance, value=2)
        gradients = self._parted(by_mean.addcmul_(precision, deviation, value=-1), "mean")
        gradients |= self._parted(by_log_sd, "raw_scale")
        if k:
            variances = (2 * log_scales[..., :k]).exp_()
            value += log_scales[..., :k].sub(variances, alpha=0.5).sum(-1)
            by_scale = torch.ones_like(log_scales)
            by_scale.index_add_(-1, layout.place, squares.sub_(layout.prior_weight))
            own = (by_scale[..., :k] - variances).unbind(-1)
            gradients |= {f"{name}.mean": one for name, one in zip(layout.scales, own, strict=True)}
        return value, gradients

    def _joined(self, parts: Iterable[Tensor]) -> Tensor:
        return torch.cat([part.reshape(*self.batch, -1) for part in parts], -1)

    def _parted(self, flat: Tensor, kind: str) -> Values:
        parts = zip(self.layout.names, flat.split(self.layout.sizes, -1), strict=True)
        return {f"{k}.{kind}": one.view((*self.batch, *self.latents[k].shape)) for k, one in parts}


class _Positions:
    """The same with Σ = LLᵀ. A learned σ is at its optimum, so no gradient passes through it."""

    def __init__(self, model: JointModel, counts: Tensor) -> None:
        self.model, self.counts = model, counts
        self.raw = torch.stack([model.z.raw_scale, model.w.raw_scale], -3)
        self.root = self.raw.tril()
        self.root.diagonal(0, -2, -1).exp_()
        self.covariance = self.root @ self.root.mT
        self.spreads = {f"{k}.covariance": one for k, one in _by_kind(self.covariance)}

    def finish(self, by_belief: Values) -> tuple[Tensor, Values]:
        model, counts, gradients = self.model, self.counts, {}
        clouds = model.z, model.w
        weighted = [one.mean if one.weight is None else one.mean * one.weight for one in clouds]
        sums = ((one * x.mean).sum((-2, -1)) for one, x in zip(weighted, clouds, strict=True))
        squares = sum(sums, trace(self.covariance) @ counts)
        if model.learns_scale:
            variance = model.best_prior_variance(squares)
        else:
            variance = torch.full_like(squares, model.z.rough_prior_variance)
        value = torch.add(squares / variance, variance.log(), alpha=model.z.size + model.w.size)
        value = torch.sub(trace(self.raw) @ counts, value, alpha=0.5)

        precision = variance.reciprocal()[..., None, None]
        for name, one in zip("zw", weighted, strict=True):
            gradients[f"{name}.mean"] = torch.addcmul(by_belief[name], one, precision, value=-1)
        by_spread = torch.stack([by_belief[name] for name in self.spreads], -3)
        by_spread = by_spread + by_spread.mT
        by_spread.diagonal(0, -2, -1).addcmul_(counts[:, None], precision, value=-1)
        by_raw = (by_spread @ self.root).tril_()
        by_raw.diagonal(0, -2, -1).mul_(self.root.diagonal(0, -2, -1)).add_(counts[:, None])
        return value, gradients | {f"{k}.raw_scale": one for k, one in _by_kind(by_raw)}


def _by_kind(matrices: Tensor) -> Iterable[tuple[str, Tensor]]:
    return zip("zw", matrices.unbind(-3), strict=True)
