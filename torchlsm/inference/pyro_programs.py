"""The model and its guide as Pyro programs. Neither touches Pyro's global parameter store."""

from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import effectful
from torch import Tensor

from torchlsm.limits import check_dense
from torchlsm.model.block import Values
from torchlsm.model.families import Family
from torchlsm.model.module import FAMILY_PRIOR_SCALE, LatentSpaceModel
from torchlsm.model.quadrature import make_quadrature
from torchlsm.model.selection import AlterKinds, log_seen
from torchlsm.model.terms import ALTER_ACTIVITY_SCALE


class TieDistribution(dist.TorchDistribution):
    """A :class:`Family` at a given linear predictor."""

    arg_constraints: ClassVar = {}
    support = dist.constraints.nonnegative_integer

    def __init__(self, family: Family, eta: Tensor, parameters: Values) -> None:
        self.family, self.eta, self.parameters = family, eta, parameters
        super().__init__(eta.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.family.log_prob(self.eta, value, **self.parameters)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        eta = self.eta.expand(*sample_shape, *self.eta.shape)
        tied = torch.rand_like(eta) < self.family.tie_probability(eta, **self.parameters)
        own = {name: value.expand_as(eta)[tied] for name, value in self.parameters.items()}
        counts = self.family.count_given_tie(eta[tied], torch.rand_like(eta[tied]), **own)
        return torch.zeros_like(eta).masked_scatter(tied, counts.to(eta.dtype))


def generative_model(model: LatentSpaceModel) -> None:
    """Sites: each factor by its name, ``NAME_log_scale`` if learned, and ``BLOCK_ties``."""
    network, zero = model.network, model.alpha.mean.new_zeros(())
    check_dense(len(network.egos) * len(network.labels), "The Pyro model", "use fit or elbo()")
    values = {
        name: pyro.sample(name, dist.Normal(zero + centre, FAMILY_PRIOR_SCALE))
        for name, centre in model.family.parameters.items()
    }
    for name, factor in model.used_factors.items():
        if factor.log_prior_scale is not None:
            log_half_normal = dist.TransformedDistribution(
                dist.HalfNormal(zero + 1),
                [dist.transforms.ExpTransform().inv],
            )
            values[f"{name}_log_scale"] = pyro.sample(f"{name}_log_scale", log_half_normal)
            scale = values[f"{name}_log_scale"].exp()[(..., *[None] * factor.event_ndim)]
        else:
            scale = zero + factor.prior_variance**0.5
        prior = dist.Normal(torch.zeros_like(factor.information) + factor.prior_mean, scale)
        values[name] = pyro.sample(name, prior.to_event(factor.event_ndim))
    for block in model.blocks:
        mask, ties = block.pairs.mask(), block.ties
        counts = zero.new_zeros(mask.shape).index_put((ties.row, ties.column), ties.count)
        # Pairs that do not count get a harmless η, so that no overflow reaches a gradient.
        eta = block.predictor(values) * mask
        likelihood = TieDistribution(model.family, eta, block.family_parameters(values))
        with pyro.poutine.scale(scale=block.weight):
            pyro.sample(f"{block.name}_ties", likelihood.mask(mask).to_event(2), obs=counts)
    for number, term in enumerate(model.user_terms):
        pyro.factor(f"term_{number}_prior", zero + term.log_prior())
    if model.alter_blocks and model.options.min_degree:
        # The nodes must not follow the state, or the density would be no fixed function of it.
        widest = {
            "z": zero.new_ones(1, 1) * 3.5 * model.options.scale,
            ALTER_ACTIVITY_SCALE: zero + 1,
        }
        nodes = make_quadrature(model, {name: widest[name] for name in widest if name in values})
        pyro.factor("selection", -log_seen(AlterKinds(model), nodes, values).to(zero))


def variational_guide(model: LatentSpaceModel) -> None:
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            _announce(parameter, name=f"lsm.{name}")
    for name, value in model.family_parameters.items():
        pyro.sample(name, dist.Delta(value))
    for name, factor in model.used_factors.items():
        if factor.log_prior_scale is not None:
            pyro.sample(f"{name}_log_scale", dist.Delta(factor.log_prior_scale))
        pyro.sample(name, factor.distribution())


@effectful(type="param")
def _announce(parameter: Tensor) -> Tensor:
    """Show a parameter to ``SVI`` as ``pyro.param`` would, but without the store.

    The store is keyed by name across the process, so a second model would silently never train.
    """
    alias = parameter.view_as(parameter)
    alias.unconstrained = lambda: parameter  # type: ignore[attr-defined]
    return alias
