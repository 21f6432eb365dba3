"""The latent space model as a PyTorch module."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from torch import Tensor, nn

from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError, check_whole
from torchlsm.inference.em import em_step
from torchlsm.inference.plan import choose_sums_
from torchlsm.inference.starts import start_
from torchlsm.migration import upgrade_state_dict_
from torchlsm.model.families import Family
from torchlsm.model.geometries import Geometry
from torchlsm.model.joint import JointModel
from torchlsm.model.latents import draws
from torchlsm.model.options import ModelOptions
from torchlsm.model.precision import full_precision
from torchlsm.model.sampling import sample_networks


class LatentSpaceModel(JointModel):
    """η = intercept + terms + geometry(u, v), with a Gaussian variational posterior.

    Args:
        network: the data.
        dim: D, the number of latent dimensions.
        family: ``"bernoulli"``, ``"poisson"``, ``"negative_binomial"`` or a :class:`Family`; or
            a dict of those by layer.
        terms: additions to η, such as ``Activity()``.
        geometry: ``"squared"``, ``"distance"``, ``"heavy_tailed"``, ``"dot"`` or a
            :class:`Geometry`.
        prior: on positions, in place of N(0, σ²I): ``Mixture(k)``, a :class:`Prior` or a torch
            ``Distribution``.
        encoder, features: the guide of the positions is ``encoder(features)``, or
            ``encoder(*features)`` for a tuple: the means, or (means, log variances), with a row for
            each ego, and then optionally for each alter.
        seed: for the starting positions, and for any noise in ``elbo()``.
        preset: ``"paper"`` counts each undirected ego pair twice.
        prior_scale: σ, the prior standard deviation of positions (1), or ``"learn"``.
        alpha_prior, beta_prior: mean and variance of the intercepts' priors (0, 2).
        min_degree: the rule by which alters entered the data (0, none). ``log_joint``,
            ``pyro_model`` and ``sample`` obey it; the bound does not.
        variance: ``"shared"``, one covariance for all egos and one for all alters, or ``"node"``.
        pairs: how to sum over pairs: ``"tiles"`` (exact), ``"mesh"``, ``"sampled"`` (an unbiased
            estimate, new at each call), ``"auto"``, or ``"plain"`` for no fast path at all.
        drift: whether each ego's position and activity change from period to period (True).

    Example::

        model = lsm.LatentSpaceModel(net, geometry="distance", prior=lsm.Mixture(3))
        (-model.elbo()).backward()
    """

    def __init__(
        self,
        network: EgoNetwork,
        dim: int = ModelOptions.dim,
        family: str | Family | Mapping[str, str | Family] = "bernoulli",
        terms: Iterable[nn.Module] = (),
        *,
        geometry: str | Geometry = "squared",
        prior: Any = None,
        encoder: nn.Module | None = None,
        features: Any = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        settings = ModelOptions(dim, **options)
        super().__init__(network, settings, family, terms, geometry, prior, encoder, features, seed)
        choose_sums_(self, settings.pairs)
        start_(self, seed)

    def em_step(self) -> Tensor:
        """One round of the closed-form updates, in place. Returns the ELBO, which never falls."""
        return em_step(self)

    def pyro_model(self, prefix: str = "") -> None:
        """The exact generative model, conditioned on the network. ``prefix`` goes on each site."""
        from torchlsm.inference.pyro_programs import generative_model  # Pyro is slow to import

        generative_model(self, prefix)

    def pyro_guide(self, prefix: str = "") -> None:
        """q, on this module's own parameters."""
        from torchlsm.inference.pyro_programs import variational_guide

        variational_guide(self, prefix)

    @full_precision
    def sample(self, n: int = 1, seed: int = 0) -> list[EgoNetwork]:
        """``n`` posterior-predictive networks, with the same labels and hidden pairs."""
        check_whole("The number of networks", n, 0)
        generator = self.generator(seed)
        return list(sample_networks(self, draws(self.belief(), n, generator), generator))

    def embed(self, features: Any) -> tuple[Tensor, Tensor]:
        """The encoder's means and variances, each (n, D), for any nodes, seen or not."""
        if self.encoder is None:
            raise InputError("Only a model with an encoder can embed nodes from their features.")
        mean, variance = self.encoder.embed(features)
        return mean, self.z.variance[:1].expand_as(mean) if variance is None else variance

    def _apply(self, move: Any, recurse: bool = True) -> Self:
        before = self.like.device.type
        super()._apply(move, recurse)
        if self.options.pairs == "auto" and self.like.device.type != before:
            choose_sums_(self, "auto")  # the cheapest way depends on the device
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        upgrade_state_dict_(state, prefix)
        super()._load_from_state_dict(state, prefix, *rest)
