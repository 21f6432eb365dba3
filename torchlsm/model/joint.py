"""The model: its unknowns, their joint density with the data, and the bound on its evidence."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from torchlsm.data.groups import AlterGroups
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError, check_seed, check_whole
from torchlsm.model import assembly
from torchlsm.model.block import Block
from torchlsm.model.encoder import Encoding
from torchlsm.model.families import FAMILIES, Family
from torchlsm.model.geometries import BOUNDED, GEOMETRIES, Geometry, as_geometry
from torchlsm.model.latents import Effects, Latent, Positions, draw
from torchlsm.model.layers import LayerSlopes, as_families
from torchlsm.model.options import ModelOptions
from torchlsm.model.precision import full_precision
from torchlsm.model.priors import Gaussian, Mixture, Prior, as_prior
from torchlsm.model.selection import Selection
from torchlsm.model.tensors import Stream, Values, detached, means
from torchlsm.model.terms import Builder, Term, as_terms
from torchlsm.model.walks import Paths

LOG_PRIOR_SCALE = "log_prior_scale"  # a learned log σ, which is a function of the guide
# Ties hold a map open only while σ² × mean degree is above about 1. A learned σ stays well above.
_LEAST_OPENING = 3.0
MAX_COUNT = 10**9


class JointModel(nn.Module):
    """The definition alone. ``LatentSpaceModel`` has the arguments, and adds ways to fit it.

    ``groups`` lets each group of equal alters share one position.
    """

    _selection: Selection | None

    def __init__(
        self,
        network: EgoNetwork,
        options: ModelOptions,
        family: Any = "bernoulli",
        terms: Iterable[nn.Module] = (),
        geometry: str | Geometry = "squared",
        prior: Any = None,
        encoder: nn.Module | None = None,
        features: Any = None,
        seed: int = 0,
        groups: AlterGroups | None = None,
    ) -> None:
        super().__init__()
        self.network, self.options, self.groups = network, options, groups
        check_network(network)
        self.families, self.stream = as_families(family, network.layers), Stream(seed)
        self.family = self.families[0]  # the first layer's, if they differ
        _check(network, options, self.families, prior)
        self.terms = nn.ModuleList(as_terms(terms)).double()
        self.geometry = as_geometry(geometry).double()
        learned = LOG_PRIOR_SCALE * (options.prior_scale == "learn")
        default = Gaussian(0.0, options.scale**2, learned)
        self.prior = default if prior is None else as_prior(prior, options.dim).double()
        self.encoder = (
            None if encoder is None else Encoding(encoder, features, network, options.dim)
        )

        self.drifts = options.drift and len(network.periods) > 1
        families, blocks = self.families, assembly.pairs_of(network, options, self.families, groups)
        builder = Builder(network, list(blocks), self.drifts)
        assembly.add_positions(builder, options, self.prior, self.encoder)
        self.intercept_walks = assembly.add_intercepts(builder, options)
        for term in as_terms(self.terms):
            term.attach(builder)
        assembly.add_unknowns_of_parts(builder, options.dim, families, self.geometry, self.prior)
        self.latents = cast(dict[str, Latent], nn.ModuleDict(builder.latents))
        self.per_alter, self.coefficients = builder.per_alter, builder.coefficients
        for name in self.per_alter if groups else ():
            self.latents[name].set_weight_(cast(AlterGroups, groups).size)
        self.paths = Paths(network.windows.tapped if self.drifts else None)
        self.layer_slopes = LayerSlopes(assembly.ties_by_layer(builder))
        self.blocks = list(assembly.blocks_of(builder, families, self.geometry, self.layer_slopes))
        self.bound_by: Callable[[JointModel, float], Tensor] = JointModel.closed_bound
        self.sum_by_(self.blocks)

    @full_precision
    def log_joint(self, values: Values) -> Tensor:
        """log p(unknowns, ties | the alters were seen), exactly.

        ``values`` has a tensor for each name in ``unknowns``, all with the same batch axes.
        """
        values = self.completed(values)
        return self.log_prior(values) + self.log_likelihood(values) + self.log_selection(values)

    def log_selection(self, values: Values) -> Tensor | float:
        """What it adds to the likelihood that each alter is in the data because it was seen."""
        return self.selection().log_factor(values).to(self.like) if self.is_selected else 0.0

    def log_prior(self, values: Values) -> Tensor:
        """Of the unknowns in ``values``, and the weights of a user's terms."""
        parts = [
            one.log_prior(values)
            for name, one in self.latents.items()
            if name in values and one.size
        ]
        total: Any = torch.stack(parts).sum(0)
        return cast(Tensor, sum((term.log_prior() for term in self.user_terms), total))

    def log_likelihood(self, values: Values) -> Tensor:
        """Of the ties, without selection."""
        first, *others = (block.log_likelihood(values) for block in self.summed)
        return sum(others, first)

    @full_precision
    def elbo(self, draws: int = 1, kl_weight: float = 1.0) -> Tensor:
        """A lower bound on the log evidence, which leaves selection out.

        With closed forms it is the paper's Jensen bound. Otherwise it is an unbiased estimate
        from ``draws`` reparameterised draws, new at each call. ``kl_weight`` multiplies the
        KL divergence, as in a β-VAE; below 1 the result is no bound.
        """
        check_whole("draws", draws, 1)
        if self.has_closed_form:
            return self.bound_by(self, kl_weight)
        belief = self.moments()
        generator, total = (
            self.stream.generator(self.like.device),
            kl_weight * self._entropy(belief),
        )

        def noise(name: str) -> Tensor:  # the same for a whole batch, so that restarts compare
            return torch.empty_like(self.latents[name].information).normal_(generator=generator)

        for _ in range(draws):
            state = draw(belief, noise)
            if self.redefines_density:
                prior = self.log_prior(state)
                likelihood = self.log_joint(state) - prior
            else:
                prior = self.log_prior(belief if self.prior.closed_form else state)
                likelihood = self.log_likelihood(belief if self.has_jensen_bound else state)
            total = total + (likelihood + kl_weight * prior) / draws
        return total

    def closed_bound(self, kl_weight: float) -> Tensor:
        """The paper's Jensen bound, by plain autograd. ``bound_by`` may be a fast path for it."""
        belief = self.moments()
        minus_kl = self._entropy(belief) + self.log_prior(belief)
        return torch.add(self.log_likelihood(belief), minus_kl, alpha=kl_weight)

    def forward(self) -> Tensor:
        """The ELBO."""
        return self.elbo()

    def moments(self, at_rest: bool = False) -> Values:
        """The guide, as a Gaussian belief. ``at_rest`` runs an encoder in ``eval`` mode."""
        belief: Values = {}
        if self.encoder is not None:
            belief = self.encoder.resting_values() if at_rest else self.encoder()
        for latent in self.latents.values():
            belief |= latent.moments()
        if self.learns_scale and LOG_PRIOR_SCALE not in belief:
            squares = self.z.squares(belief) + self.w.squares(belief)
            belief[LOG_PRIOR_SCALE] = self.best_prior_variance(squares).log() / 2
        return belief

    def best_prior_variance(self, squares: Tensor) -> Tensor:
        """σ², given the expected sum of the squares of all coordinates."""
        network = self.network
        degree = 2 * (network.n_ego_ties + network.n_alter_ties) / len(network.labels)
        least = _LEAST_OPENING / max(degree, _LEAST_OPENING)
        # With no tie at all, the bound would rise for ever as the map grew.
        return (squares / (self.z.size + self.w.size)).clamp(least, None if degree else least)

    @torch.no_grad()
    def belief(self) -> Values:
        """The guide as it stands, outside any graph, without the unknowns that no tie informs."""
        belief = self.moments(at_rest=True).items()
        idle = self.latents.keys() - self.unknowns.keys()
        return {key: value.clone() for key, value in belief if key.partition(".")[0] not in idle}

    def completed(self, values: Values) -> Values:
        """A checked state, with a learned σ added if it lacks one."""
        batch = values["z"].shape[:-2] if "z" in values else ()
        for name, latent in self.unknowns.items():
            if name not in values or values[name].shape != (*batch, *latent.shape):
                raise InputError(f"A state needs {name!r}, of shape {(*batch, *latent.shape)}.")
        if self.learns_scale and LOG_PRIOR_SCALE not in values:
            values = values | {LOG_PRIOR_SCALE: self.belief()[LOG_PRIOR_SCALE].expand(batch)}
        return means(values)

    def selection(self) -> Selection:
        """Kept between calls, unless a user's weights decide which alters are alike."""
        if self._selection is None or any(block.has_user_terms for block in self.alter_blocks):
            probe, generator = means(detached(self.belief())), self.generator(0)
            for name in self.coefficients.factors:
                probe[name] = torch.empty_like(probe[name]).uniform_(1, 2, generator=generator)
            rule = self.options.min_degree
            self._selection = Selection(self.alter_blocks, self.w.prior, rule, probe, self.paths)
            self._selection.use_([block for block in self.summed if not block.pairs.within])
        return self._selection

    def generator(self, seed: int) -> torch.Generator:
        """A random stream on the module's device that leaves the global one alone."""
        check_seed(seed)
        return torch.Generator(self.like.device).manual_seed(seed)

    def parts(self) -> dict[str, Any]:
        """The arguments that build this model on another network."""
        prior = None if isinstance(self.prior, Gaussian) else self.prior
        own = {
            "family": self.family_by_layer or self.family,
            "terms": list(self.terms),
            "geometry": self.geometry,
        }
        return own | {"prior": prior, "seed": self.stream.seed}

    def for_every_alter(self, values: Values) -> Values:
        """A state or belief in which each alter has its group's values."""
        if self.groups is None:
            return values
        own = [key for name in self.per_alter for key in (name, f"{name}.variance")]
        return values | {key: values[key][self.groups.group] for key in own if key in values}

    def sum_by_(self, blocks: list[Block]) -> None:
        """Take the likelihood from these: ``self.blocks``, or a fast path's stand-ins for them."""
        self.summed = blocks
        self._selection = None
        parts = (
            part for one in (*self.blocks, *blocks) for part in (one.pairs, *one.views, *one.terms)
        )
        owned = set(self.terms)
        self._data = nn.ModuleList(
            {part: 0 for part in parts if isinstance(part, nn.Module) and part not in owned}
        )

    def use_prior_(self, prior: Prior) -> None:
        self.prior, self._selection = prior, None
        self.z.use_prior_(prior)
        self.w.use_prior_(prior)

    @property
    def like(self) -> Tensor:
        """A tensor with the module's dtype and device."""
        return self.z.information

    @property
    def z(self) -> Positions:
        return cast(Positions, self.latents["z"])

    @property
    def w(self) -> Positions:
        return cast(Positions, self.latents["w"])

    @property
    def alpha(self) -> Effects:
        return self._intercept("alpha")

    @property
    def beta(self) -> Effects:
        return self._intercept("beta")

    @property
    def family_by_layer(self) -> dict[str, Family]:
        """Empty if all layers have the same."""
        differ = any(family is not self.family for family in self.families)
        return dict(zip(self.network.layers, self.families, strict=True)) if differ else {}

    @property
    def is_binary(self) -> bool:
        return all(family.binary for family in self.families)

    @property
    def factors(self) -> dict[str, Effects]:
        """The unknowns whose guide is Gaussian."""
        return {name: one for name, one in self.latents.items() if isinstance(one, Effects)}

    @property
    def unknowns(self) -> dict[str, Latent]:
        """Without alters, w is empty and β stays at its prior; this leaves them out."""
        idle = () if self.network.alters else ("w", "beta")
        return {name: latent for name, latent in self.latents.items() if name not in idle}

    @property
    def user_terms(self) -> list[Term]:
        return [term for term in as_terms(self.terms) if term.unknown_names is None]

    @property
    def alter_blocks(self) -> list[Block]:
        return [block for block in self.blocks if not block.pairs.within]

    @property
    def ego_blocks(self) -> list[Block]:
        return [block for block in self.blocks if block.pairs.within]

    @property
    def learns_scale(self) -> bool:
        return getattr(self.prior, "log_scale", "") == LOG_PRIOR_SCALE

    @property
    def prior_scale(self) -> float:
        """σ, as given or as learned so far."""
        if self.learns_scale:
            return float(self.belief()[LOG_PRIOR_SCALE].exp())
        return self.z.rough_prior_variance**0.5

    @property
    def turns_freely(self) -> bool:
        """Whether turning the whole map leaves the density as it is."""
        return isinstance(self.prior, Gaussian) and self.likelihood_turns

    @property
    def likelihood_turns(self) -> bool:
        """Whether only the prior could mind a turn of the whole map."""
        return self.is_stock and self.encoder is None and self.geometry.symmetries(self.like)[0]

    @property
    def is_noisy(self) -> bool:
        """Whether ``elbo()`` differs from call to call."""
        return not self.has_closed_form or any(one.sums.name == "sampled" for one in self.blocks)

    @property
    def is_selected(self) -> bool:
        return bool(self.options.min_degree and self.network.alters)

    @property
    def has_jensen_bound(self) -> bool:
        return type(self.geometry) in BOUNDED and self.z.shared and self.w.shared

    @property
    def has_closed_form(self) -> bool:
        return self.has_jensen_bound and self.prior.closed_form and not self.redefines_density

    @cached_property
    def redefines_density(self) -> bool:
        return self._redefines("log_joint", "log_prior", "log_likelihood")

    @property
    def is_stock(self) -> bool:
        """Whether no subclass has changed the density or the bound."""
        return not (self.redefines_density or self._redefines("elbo"))

    @property
    def is_built_in(self) -> bool:
        """Whether none of a user's code runs in the density."""
        is_known = all(type(family) in FAMILIES.values() for family in self.families)
        is_known &= type(self.prior) in (Gaussian, Mixture)
        is_known &= type(self.geometry) in GEOMETRIES.values()
        return is_known and self.is_stock and not (self.user_terms or self.encoder)

    @property
    def redefines_bound_alone(self) -> bool:
        return not (self.is_stock or self.redefines_density)

    def _entropy(self, belief: Values) -> Tensor:
        factors = self.factors.values()
        entropy = torch.stack([one.entropy(belief) for one in factors]).sum(0)
        return entropy + sum(one.entropy_constant for one in factors)

    def _redefines(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(JointModel, name) for name in methods)

    def extra_repr(self) -> str:
        names = "/".join(dict.fromkeys(family.name for family in self.families))
        return f"{self.network}, family={names}, {self.options}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("z", "w", "alpha", "beta"):
            raise AttributeError(
                f"A model's {name} cannot be replaced. To share it, assign its parameters: "
                f"b.{name}.mean = a.{name}.mean and b.{name}.raw_scale = a.{name}.raw_scale."
            )
        super().__setattr__(name, value)

    def _apply(self, move: Any, recurse: bool = True) -> Self:
        self._selection = None
        return super()._apply(move, recurse)

    def _intercept(self, name: str) -> Effects:
        if name not in self.factors:  # in a two-mode network, or with one for each layer
            raise AttributeError(name)
        return self.factors[name]


def check_network(network: EgoNetwork) -> None:
    if not isinstance(network, EgoNetwork):
        raise InputError("Expected an EgoNetwork; see read_edges and EgoNetwork.from_matrices.")
    if (not network.alters and (network.two_mode or len(network.egos) < 2)) or not network.egos:
        raise InputError(f"N = {len(network.egos)} egos and no alters leave no pair to model.")


def _check(network: EgoNetwork, options: ModelOptions, families: list[Family], prior: Any) -> None:
    counted = (one for one in network.every_slice if not families[one.layer].binary)
    counts = (ties.counts.data.max(initial=0) for one in counted for ties in one.blocks.values())
    if (largest := max(counts, default=0)) > MAX_COUNT:
        raise InputError(
            f"A pair has a count of {largest:,}, over the limit of {MAX_COUNT:,}; check that the "
            "counts are no identifiers or times, or use the Bernoulli family."
        )
    is_stricter = options.min_degree > network.min_degree
    if is_stricter and (network.alter_degrees < options.min_degree).any():
        raise InputError(
            f"min_degree is {options.min_degree}, but some alters are tied to fewer egos; "
            f"use network.filter_alters({options.min_degree}) first."
        )
    if prior is not None and options.prior_scale != ModelOptions.prior_scale:
        raise InputError("prior_scale belongs to the default prior; leave out one of the two.")
