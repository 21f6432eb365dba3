"""The latent space model as a PyTorch module."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.data.groups import AlterGroups, equal_alters
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.errors import InputError
from torchlsm.limits import batch_sizes
from torchlsm.model.block import Block, Moments, Values
from torchlsm.model.coefficients import Coefficients
from torchlsm.model.encoder import EncodedPositions, Encoder
from torchlsm.model.factors import Effects, Gaussian, Positions
from torchlsm.model.families import Family, as_family
from torchlsm.model.loadings import Intercept
from torchlsm.model.options import ModelOptions, check_whole
from torchlsm.model.sampling import sample_networks
from torchlsm.model.starts import start_
from torchlsm.model.summation import choose_sum_
from torchlsm.model.terms import BuiltInTerm
from torchlsm.model.user_terms import Term
from torchlsm.pairs.precision import full_precision

# Ties hold a map open only while σ² × mean degree is above about 1. A learned σ stays well above.
_LEAST_OPENING = 3.0
FAMILY_PRIOR_SCALE = 3.0  # of the Gaussian prior around each family parameter's starting value


class LatentSpaceModel(nn.Module):
    """η = intercept + terms − squared distance, with a Gaussian variational posterior.

    Args:
        network: the data.
        family: ``"bernoulli"``, ``"poisson"``, ``"negative_binomial"`` or a :class:`Family`.
        terms: additions to η, such as ``Activity()``.
        encoder, features: the position means are ``encoder(features)``, or ``encoder(*features)``
            for a tuple: a row for each ego, and then optionally for each alter.
        seed: for the starting positions.
        groups: lets each group of equal alters share one position; ``fit`` uses this.
        dim: D, the number of latent dimensions (2).
        preset: ``"paper"`` counts each undirected ego pair twice.
        prior_scale: σ, the prior standard deviation of positions (1), or ``"learn"``.
        alpha_prior, beta_prior: mean and variance of the intercepts' priors (0, 2).
        min_degree: the rule by which alters entered the data (0, none). ``pyro_model`` and
            ``sample`` obey it; the bound does not.
        pairs: how the bound sums over pairs: ``"tiles"`` (exact), ``"mesh"``, ``"sampled"``
            (an unbiased estimate, new at each call) or ``"auto"``.
    """

    def __init__(
        self,
        network: EgoNetwork,
        dim: int = ModelOptions.dim,
        family: str | Family = "bernoulli",
        terms: Iterable[nn.Module] = (),
        *,
        encoder: nn.Module | None = None,
        features: Any = None,
        seed: int = 0,
        groups: AlterGroups | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_network(network)
        self.network, self.groups = network, groups
        self.options = ModelOptions(dim, **options)
        if network.alters and self.options.min_degree > smallest_degree(network):
            raise InputError(
                f"min_degree is {self.options.min_degree}, but some alters are tied to fewer egos; "
                f"use network.filter_alters({self.options.min_degree}) first."
            )
        self.family = as_family(family)
        self.family_parameters = nn.ParameterDict(
            {
                name: torch.tensor(start, dtype=torch.float64, device="cpu")
                for name, start in self.family.parameters.items()
            }
        )
        self._blocks = nn.ModuleList(self._make_blocks())
        self._factors = nn.ModuleDict()
        self.per_alter: list[str] = []
        self.coefficients = Coefficients()
        self.encoder = None if encoder is None else Encoder(encoder, features, network, dim)
        self._add_positions_and_intercepts()
        self.terms = nn.ModuleList(checked := as_terms(terms)).double()
        for term in checked:
            term.attach(self)
        for block in self.blocks:
            choose_sum_(block, self.options, seed)
        start_(self, seed)

    @property
    def blocks(self) -> list[Block]:
        return cast(list[Block], list(self._blocks))

    @property
    def alter_blocks(self) -> list[Block]:
        return self.blocks[1:]

    @property
    def factors(self) -> dict[str, Gaussian]:
        return cast(dict[str, Gaussian], self._factors._modules)

    @property
    def z(self) -> Positions:
        return cast(Positions, self.factors["z"])

    @property
    def w(self) -> Positions:
        return cast(Positions, self.factors["w"])

    @property
    def alpha(self) -> Effects:
        return cast(Effects, self.factors["alpha"])

    @property
    def beta(self) -> Effects:
        return cast(Effects, self.factors["beta"])

    @property
    def user_terms(self) -> list[Term]:
        return [term for term in self.terms if isinstance(term, Term)]

    @property
    def used_factors(self) -> dict[str, Gaussian]:
        """Without alters, w is empty and β stays at its prior; this leaves them out."""
        unused = () if self.network.alters else ("w", "beta")
        return {name: factor for name, factor in self.factors.items() if name not in unused}

    def moments(self) -> Moments:
        factors, means = self.factors.items(), dict(self.family_parameters)
        if self.encoder is not None and self.encoder.encodes_alters:  # one pass serves both
            means["z"], means["w"] = self.encoder().tensor_split([len(self.network.egos)])
        means |= {name: factor.mean for name, factor in factors if name not in means}
        return Moments(means, {name: factor.spread for name, factor in factors})

    @full_precision()
    def elbo(self) -> Tensor:
        """The Jensen lower bound on the log evidence, differentiable once."""
        moments = self.moments()
        total = self.expected_log_likelihood(moments) + self.point_log_prior(moments.mean)
        for term in self.user_terms:
            total = total + term.log_prior()
        for name, factor in self.factors.items():
            total = total - factor.kl(moments.mean[name], moments.spread[name])
        if self.options.prior_scale == "learn":
            # The KL terms above used the σ last stored; trade it for the best one.
            best, squares, n = self._best_position_variance(moments)
            stored = self.z.prior_variance
            total = total + (squares * (1 / stored - 1 / best) + n * (stored / best).log()) / 2
        return total

    @torch.no_grad()
    def update_prior_scale_(self) -> None:
        """If σ is learned, store its best value for EM, Pyro and calibration to use."""
        if self.options.prior_scale == "learn":
            variance = float(self._best_position_variance(self.moments())[0])
            self.z.prior_variance = self.w.prior_variance = variance

    def _best_position_variance(self, moments: Moments) -> tuple[Tensor, Tensor, float]:
        of_z, of_w = (
            self.factors[name].expected_squares(moments.mean[name], moments.spread[name])
            for name in "zw"
        )
        squares, n = of_z + of_w, self.z.n_elements + self.w.n_elements
        n_ties = sum(len(block.ties.row) for block in self.blocks)
        mean_degree = 2 * n_ties / (len(self.z.information) + len(self.w.information))
        least = _LEAST_OPENING / max(mean_degree, _LEAST_OPENING)
        return (squares.detach() / n).clamp(min=least), squares, n

    def forward(self) -> Tensor:
        """The ELBO."""
        return self.elbo()

    def expected_log_likelihood(self, moments: Moments) -> Tensor:
        first, *others = (block.expected_log_likelihood(moments) for block in self.blocks)
        return sum(others, first)

    def point_log_prior(self, values: Values) -> Tensor | float:
        """The log prior density of the unknowns that have no Gaussian factor."""
        constant = math.log(FAMILY_PRIOR_SCALE * math.sqrt(2 * math.pi))
        return -sum(
            ((values[name] - centre) / FAMILY_PRIOR_SCALE).square() / 2 + constant
            for name, centre in self.family.parameters.items()
        )

    def em_step(self) -> Tensor:
        """One round of the closed-form updates, in place. Returns the ELBO, which never falls."""
        from torchlsm.inference.em import em_step

        return em_step(self)

    def pyro_model(self) -> None:
        """The exact generative model, conditioned on the network."""
        from torchlsm.inference.pyro_programs import generative_model

        generative_model(self)

    def pyro_guide(self) -> None:
        """q, on this module's own parameters."""
        from torchlsm.inference.pyro_programs import variational_guide

        variational_guide(self)

    @torch.no_grad()
    def states(self, n: int, generator: torch.Generator, alters: bool = True) -> Iterator[Values]:
        """``n`` draws from q, in batches stacked on a first axis."""
        skipped = () if alters else self.per_alter
        factors = {name: one for name, one in self.used_factors.items() if name not in skipped}
        for size in batch_sizes(n, sum(one.information.numel() for one in factors.values())):
            values = {name: value.expand(size) for name, value in self.family_parameters.items()}
            for name, factor in factors.items():
                noise = factor.information.new_empty(size, *factor.information.shape)
                values[name] = factor.draw(noise.normal_(generator=generator))
            yield values

    def sample(self, n: int = 1, seed: int = 0) -> list[EgoNetwork]:
        """``n`` posterior-predictive networks, with the same labels and hidden pairs."""
        check_whole("The number of networks", n, 0)
        generator = self.generator(seed)
        return list(sample_networks(self, self.states(n, generator), generator))

    def generator(self, seed: int) -> torch.Generator:
        """A random stream on the module's device that leaves the global one alone."""
        return torch.Generator(self.alpha.mean.device).manual_seed(seed)

    def merged(self) -> LatentSpaceModel:
        """A fresh model in which equal alters share a position, or this one if none can."""
        told_apart = any(block.singles_out_columns for block in self.alter_blocks)
        if told_apart or self.encoder is not None or not self.alter_blocks:
            return self
        groups = equal_alters(self.network, self.family.binary)
        options = asdict(self.options)
        twin = LatentSpaceModel(
            self.network, family=self.family, terms=self.terms, groups=groups, **options
        )
        return twin.to(self.alpha.mean)

    def add_factor(self, name: str, factor: Gaussian, per_alter: bool = False) -> None:
        if name in self._factors:
            raise InputError(f"Two terms both add {name!r}; give each term once.")
        self._factors[name] = factor
        if per_alter:
            self.per_alter.append(name)
            if self.groups is not None:
                factor.set_weight_(self.groups.size)

    def _make_blocks(self) -> Iterable[Block]:
        network, groups = self.network, self.groups
        twice = self.options.preset == "paper" and not network.directed
        for name, ties in network.blocks.items():
            if name == EGO_BLOCK:
                yield Block(name, ties, self.family, network.directed, 2.0 if twice else 1.0)
            elif groups is not None:
                merged = ties.columns(groups.representative)
                yield Block(name, merged, self.family, network.directed, 1.0, groups.size * 1.0)
            elif network.alters:
                yield Block(name, ties, self.family, network.directed)

    def _add_positions_and_intercepts(self) -> None:
        options, among_egos = self.options, self.blocks[0]
        ego_degree = sum(block.weight * block.row_degree for block in self.blocks)
        if not among_egos.pairs.symmetric:
            ego_degree = ego_degree + among_egos.column_degree
        alter_degree = sum(block.column_degree for block in self.alter_blocks)
        degrees = {"z": ego_degree, "w": alter_degree if self.alter_blocks else np.zeros(0)}
        encoded = {}
        if (encoder := self.encoder) is not None:
            encoded = {"z": encoder.egos} | (
                {"w": encoder.alters} if encoder.encodes_alters else {}
            )
        for name, degree in degrees.items():
            arguments = np.asarray(degree), options.dim, options.scale**2
            factor = (
                EncodedPositions(encoded[name], *arguments)
                if name in encoded
                else Positions(*arguments)
            )
            self.add_factor(name, factor, per_alter=name == "w")
        for block in self.blocks:
            name = block.intercept
            prior = options.alpha_prior if block is among_egos else options.beta_prior
            events = block.row_degree.sum() / (2 if block.pairs.symmetric else 1)
            self.add_factor(name, Effects(events * block.weight, *prior))
            self.coefficients.add(name, [name])
            block.add(Intercept(name))
        if not self.network.alters:
            self.add_factor("beta", Effects(0.0, *options.beta_prior))


def as_terms(terms: Any) -> list[BuiltInTerm | Term]:
    """One term or several, as a list."""
    listed = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    for term in listed:
        if not isinstance(term, BuiltInTerm | Term):
            raise InputError(f"{term!r} is no term; give Activity(), a covariate or a Term.")
    return listed


def check_network(network: EgoNetwork) -> None:
    if not isinstance(network, EgoNetwork):
        raise InputError("Expected an EgoNetwork; see read_edges and EgoNetwork.from_matrices.")
    if len(network.egos) < (1 if network.alters else 2):
        raise InputError(f"N = {len(network.egos)} egos and no alters leave no pair to model.")


def smallest_degree(network: EgoNetwork) -> int:
    """The selection rule that the data suggest."""
    return int(network.alter_degrees.min()) if network.alters else 0
