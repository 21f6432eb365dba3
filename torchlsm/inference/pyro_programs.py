"""The model and its guide as Pyro programs. Neither keeps values in Pyro's global store."""

import weakref
from functools import partial
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from pyro.poutine.runtime import effectful
from torch import Tensor

from torchlsm.inference.ascent import Tick, ascend, trainable
from torchlsm.inference.lbfgs import Ascent
from torchlsm.limits import check_dense
from torchlsm.model.families import Family
from torchlsm.model.joint import LOG_PRIOR_SCALE, JointModel
from torchlsm.model.latents import Latent
from torchlsm.model.precision import full_precision
from torchlsm.model.priors import Gaussian
from torchlsm.model.tensors import Values
from torchlsm.model.walks import Drift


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


class _PriorDistribution(dist.TorchDistribution):
    """Any prior but a Gaussian, for all of a latent's elements together."""

    arg_constraints: ClassVar = {}

    def __init__(self, latent: Latent, values: Values) -> None:
        self.latent, self.values = latent, dict(values)
        super().__init__(event_shape=torch.Size(latent.shape), validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.independent(dist.constraints.real, len(self.event_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.latent.log_prior(self.values | {self.latent.name: value})

    def sample(self, sample_shape: Any = ()) -> Tensor:
        if isinstance(self.latent, Drift):
            return self.latent.draw_from_prior(self.values, sample_shape)
        one = self.latent.prior.given(self.values)
        each = self.event_shape[: len(self.event_shape) - len(one.batch_shape + one.event_shape)]
        return one.sample((*sample_shape, *each)).to(self.latent.information)


@full_precision
def generative_model(model: JointModel, prefix: str = "", selected: bool = True) -> None:
    """Sites: each unknown and each covariate's coefficient by its name, and ``BLOCK_ties``."""
    network, zero = model.network, model.like.new_zeros(())
    check_dense(len(network.egos) * len(network.labels), "The Pyro model", "use fit or elbo()")
    values = {LOG_PRIOR_SCALE: model.belief()[LOG_PRIOR_SCALE]} if model.learns_scale else {}
    for name, latent in _hyperparameters_first(model):
        values[name] = pyro.sample(prefix + name, _prior(latent, values))
    labels, taken = model.coefficients.labels, len({one.pairs.intercept for one in model.blocks})
    if labels[taken:]:
        in_own_units = model.coefficients.of(values).unbind(-1)
        for label, value in zip(labels[taken:], in_own_units[taken:], strict=True):
            pyro.deterministic(prefix + label + "_coefficient" * (label in values), value, 0)
    for block in model.blocks:
        pairs, eta, everyone = block.pairs, block.predictor(values), slice(block.pairs.n_columns)
        counted = pairs.counted(slice(0, pairs.n_columns))
        # Pairs that do not count get a harmless η, so that no overflow reaches a gradient.
        harmless = eta(slice(None), everyone).where(counted, 0.0)
        likelihood = TieDistribution(block.family, harmless, eta.parameters).mask(counted)
        with pyro.poutine.scale(scale=pairs.times):
            site = f"{prefix}{pairs.series}_ties" + f"_{pairs.period}" * bool(network.periods)
            pyro.sample(site, likelihood.to_event(2), obs=pairs.dense_counts())
    for number, term in enumerate(model.user_terms):
        pyro.factor(f"{prefix}term_{number}_prior", zero + term.log_prior())
    if model.redefines_density:  # whatever a subclass adds to the above, selection included
        stock = JointModel.log_prior(model, values) + JointModel.log_likelihood(model, values)
        pyro.factor(f"{prefix}own_density", model.log_joint(values) - stock)
    elif model.is_selected and selected:
        pyro.factor(f"{prefix}selection", zero + model.log_selection(values))


def variational_guide(model: JointModel, prefix: str = "") -> None:
    # Pyro's optimisers look a parameter's name up here, for their state and their settings.
    names = pyro.get_param_store()._param_to_name
    for name, parameter in trainable(model).items():
        _announce(parameter, name=f"{prefix}lsm.{name}")
        if parameter.is_leaf and parameter not in names:
            weakref.finalize(model, names.pop, parameter, None)
            names[parameter] = f"{prefix}lsm.{name}"
    belief = model.moments()
    for name, latent in _hyperparameters_first(model):
        mean, n_axes = belief[name], len(latent.shape)
        if (covariance := belief.get(f"{name}.covariance")) is not None:
            guide = dist.MultivariateNormal(mean, covariance).to_event(1)
        elif (variance := belief.get(f"{name}.variance")) is not None:
            guide = dist.Normal(mean, variance.sqrt()).to_event(n_axes)
        else:
            guide = dist.Delta(mean, event_dim=n_axes)
        pyro.sample(prefix + name, guide)


def ascend_by_svi(
    model: JointModel, starts: Values, max_passes: int, tick: Tick
) -> tuple[Values, Ascent]:
    """One start, up Pyro's own estimate of the ELBO. Like the bound, it leaves selection out."""
    programs = partial(generative_model, model, selected=False), partial(variational_guide, model)
    device, loss = model.like.device, Trace_ELBO().differentiable_loss
    # Pyro draws from the global generator, so it is put back afterwards.
    with torch.random.fork_rng([] if device.type == "cpu" else [device]):
        if device.type == "cpu":
            torch.set_rng_state(model.stream.generator(device).get_state())
        else:
            torch.cuda.set_rng_state(model.stream.generator(device).get_state(), device)
        return ascend(model, starts, 0.0, max_passes, tick, lambda: -loss(*programs))


def _hyperparameters_first(model: JointModel) -> list[tuple[str, Latent]]:
    return sorted(model.unknowns.items(), key=lambda item: item[1].is_gaussian)


def _prior(latent: Latent, values: Values) -> dist.TorchDistribution:
    prior, like, n_axes = latent.prior, latent.information, len(latent.shape)
    if not isinstance(prior, Gaussian) or isinstance(latent, Drift):
        return _PriorDistribution(latent, values)
    scale = (like.new_zeros(()) + prior.scale(values))[(..., *[None] * n_axes)]
    return dist.Normal(like.new_tensor(prior.mean).expand_as(like), scale).to_event(n_axes)


@effectful(type="param")
def _announce(parameter: Tensor) -> Tensor:
    """Show a parameter to ``SVI`` as ``pyro.param`` would, but without the store.

    The store is keyed by name across the process, so a second model would silently never train.
    """
    alias = parameter.view_as(parameter)
    alias.unconstrained = lambda: parameter  # type: ignore[attr-defined]
    return alias
