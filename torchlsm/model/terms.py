"""Terms: additions to the linear predictor, built in or a user's own."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError, check_choice
from torchlsm.model.coefficients import Coefficients
from torchlsm.model.latents import Effects, Latent
from torchlsm.model.pairs import Pairs
from torchlsm.model.priors import Gaussian, LogScale, MostlyZero
from torchlsm.model.tensors import Index, Values, keep
from torchlsm.model.walks import ACTIVITY_DRIFTS, walk, walk_basis

ALTER_ACTIVITY = "alter_activity"
ALTER_ACTIVITY_SCALE = f"{ALTER_ACTIVITY}_log_scale"
BLOCK_CHOICES = "ego", "alter", "all"
_START_SCALE = 0.5  # of activity effects
_SLOPE_EDGE = 4  # a slope may be anything below 1, but a few ties must not make it far steeper


@dataclass
class Builder:
    """A model under construction, to which terms attach their unknowns and themselves."""

    network: EgoNetwork
    blocks: list[Pairs]
    drifts: bool = False  # whether the egos change from period to period
    latents: dict[str, Latent] = field(default_factory=dict)
    per_alter: list[str] = field(default_factory=list)
    coefficients: Coefficients = field(default_factory=Coefficients)
    terms: list[tuple[Pairs, Any]] = field(default_factory=list)

    def chosen(self, blocks: str) -> list[Pairs]:
        check_choice("blocks", blocks, BLOCK_CHOICES)
        chosen = [one for one in self.blocks if blocks in ("all", "ego" if one.within else "alter")]
        if not chosen:
            lacking = "alters" if blocks == "alter" else "that block, which a two-mode one lacks"
            raise InputError(f"A term of the ego–{blocks} block needs a network with {lacking}.")
        return chosen

    def by(self, attribute: str, blocks: str = "all") -> dict[Any, list[Pairs]]:
        """The chosen blocks, grouped by an attribute such as ``name`` or ``series``."""
        groups: dict[Any, list[Pairs]] = {}
        for pairs in self.chosen(blocks):
            groups.setdefault(getattr(pairs, attribute), []).append(pairs)
        return groups

    def add_term(self, term: "Term", blocks: Iterable[Pairs]) -> None:
        self.terms += [(pairs, term) for pairs in blocks]

    def add_walk(self, name: str, blocks: list[Pairs], by_ego: bool) -> None:
        """An effect that walks from period to period: one for each ego, or one for all."""
        n_periods = len(self.network.periods)
        degrees = ego_degrees(blocks, n_periods)
        events = np.bincount([one.period for one in blocks], [one.events for one in blocks])
        for latent in walk(name, degrees if by_ego else events):
            self.add_latent(latent)
        basis = walk_basis(n_periods)
        for pairs in blocks:
            term = AlongWalk(name, basis[pairs.period], by_ego, by_ego and pairs.within)
            self.terms.append((pairs, term))

    def add_latent(self, latent: Latent, per_alter: bool = False) -> None:
        if latent.name in self.latents:
            raise InputError(f"Two terms both add {latent.name!r}; give each term once.")
        self.latents[latent.name] = latent
        self.per_alter += [latent.name] * per_alter


class Term(nn.Module):
    """Any differentiable function of a pair, trained with the rest of the model.

    Subclasses write ``forward``. Their weights are point estimates, under ``log_prior``.

    The model itself calls ``at_ends`` and ``at_pairs``, which the built-in terms write instead.
    Given a Gaussian belief in place of a state, those two return log E exp of the addition.
    """

    blocks: Any = "all"  # or "ego", or "alter": the pairs to which the term applies
    # The only tensors that it depends on, by name. None means any, which rules out fast paths.
    unknown_names: tuple[str, ...] | None = None
    tells_alters_apart = True  # whether alters with equal ties may still differ in it
    is_sparse = False  # whether ``at_pairs`` is zero outside the pairs that ``support()`` lists
    follows_ties = False  # whether it is zero until a pair has had a tie

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The addition to η for each pair, which is never a node and itself.

        ``source`` and ``target`` are equally long vectors of positions in ``network.labels``:
        egos first, then alters. An undirected pair gets the mean of its two orders.
        """
        raise NotImplementedError

    def log_prior(self) -> Tensor | float:
        """Added to the ELBO: by default N(0, 1) on every weight, up to a constant."""
        return -sum(weight.square().sum() for weight in self.parameters()) / 2

    def attach(self, builder: Builder) -> None:
        """Add any unknowns to the model, and this term or simpler ones to its blocks."""
        builder.add_term(self, builder.chosen(self.blocks))

    def at_ends(self, values: Values) -> tuple[Tensor | None, Tensor | None]:
        """What it adds for each row, and for each column, as (..., n) or (..., 1)."""
        return None, None

    def has_pair_part(self, is_belief: bool) -> bool:
        return True

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        """What belongs to neither end alone."""
        egos, others = torch.broadcast_tensors(*pairs.listed(row, column))
        ends = (egos.flatten(), others.flatten() + pairs.n_rows * (not pairs.within))[
            :: 1 if pairs.rows_send else -1
        ]
        added = self(*ends) if pairs.directed else (self(*ends) + self(*ends[::-1])) / 2
        if added.numel() != egos.numel():
            raise InputError(
                f"{type(self).__name__}.forward must give one number per pair: "
                f"{egos.numel()} pairs gave shape {tuple(added.shape)}."
            )
        return added.reshape(egos.shape).to(pairs.count)

    def over_ties(self, pairs: Pairs, values: Values) -> Tensor:
        """Σ y·``at_pairs``, at a state."""
        added = self.at_pairs(pairs, values, pairs.row, pairs.column)
        return (added * (pairs.count * pairs.tie_weight)).sum((-2, -1))


class Linear(Term):
    """A term that is linear in one Gaussian unknown, and by default in a pair's ends alone."""

    tells_alters_apart = False

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.unknown_names = name, (name, f"{name}.variance")

    def has_pair_part(self, is_belief: bool) -> bool:
        return False

    def belief(self, values: Values) -> tuple[Tensor, Tensor | None]:
        return values[self.name], values.get(f"{self.name}.variance")


class AtEnds(Linear):
    """An effect for each row, each column or both, or one intercept for all."""

    def __init__(
        self, name: str, rows: bool = True, columns: bool = False, one: bool = False
    ) -> None:
        super().__init__(name)
        self.rows, self.columns, self.one = rows, columns, one

    def at_ends(self, values: Values) -> tuple[Tensor | None, Tensor | None]:
        if self.name not in values:  # such as an alter's, when alters are integrated out
            return None, None
        mean, variance = self.belief(values)
        effect = mean if variance is None else torch.add(mean, variance, alpha=0.5)
        effect = effect[..., None] if self.one else effect
        return effect if self.rows else None, effect if self.columns else None


class AlongWalk(Linear):
    """Where a walk is in one period, given that period's ``weights`` on its coefficients."""

    weights: Tensor

    def __init__(self, name: str, weights: np.ndarray, by_ego: bool, columns: bool) -> None:
        super().__init__(name)
        self.by_ego, self.columns = by_ego, columns
        keep(self, weights=weights)

    def at_ends(self, values: Values) -> tuple[Tensor, Tensor | None]:
        def at_period(coefficients: Tensor, weights: Tensor) -> Tensor:
            return (
                weights @ coefficients if self.by_ego else (coefficients @ weights.t())[..., None]
            )

        mean, variance = self.belief(values)
        effect = at_period(mean, self.weights)
        if variance is not None:
            effect = effect + at_period(variance, self.weights.square() / 2)
        return effect, effect if self.columns else None


class Recipe(Term):
    """A built-in term as users give it. It has no state, so several models can share it."""

    unknown_names = ()

    def __repr__(self) -> str:
        return type(self).__name__

    def settings(self) -> dict[str, Any]:
        """What a saved fit keeps. Node labels go under ``"labels"``, as a list of lists."""
        return {}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)


class Activity(Recipe):
    """Gaussian effects for how many ties each node has, with learned variances.

    An ego has one effect in each block, and two (as sender and as receiver) in a directed
    ego–ego block. An alter has one effect. Each layer gives an ego effects of its own, and over
    the periods they move along one random walk among egos, and another with alters.
    """

    def attach(self, builder: Builder) -> None:
        def effects(name: str, degree: Any, rows: bool, columns: bool) -> AtEnds:
            scale = f"{name}_log_scale"
            latent = Effects(name, Gaussian(0.0, _START_SCALE**2, scale), degree)
            builder.add_latent(latent, per_alter=name == ALTER_ACTIVITY)
            builder.add_latent(Latent(scale, LogScale(), 0.0, np.log(_START_SCALE)))
            return AtEnds(name, rows, columns)

        for series, blocks in builder.by("series").items():
            pairs = blocks[0]
            sent = sum(one.row_degree for one in blocks)
            if pairs.within and pairs.directed:
                received = sum(one.column_degree for one in blocks)
                builder.add_term(effects(f"sender_activity{pairs.tag}", sent, True, False), blocks)
                own = effects(f"receiver_activity{pairs.tag}", received, False, True)
            else:
                own = effects(f"activity_in_{series}", sent * pairs.times, True, pairs.within)
            builder.add_term(own, blocks)
        if blocks := [pairs for pairs in builder.blocks if not pairs.within]:
            term = effects(ALTER_ACTIVITY, sum(one.column_degree for one in blocks), False, True)
            builder.add_term(term, blocks)
        # A tap that fades takes a line's alters away, but not the calls that other lines log.
        for within, blocks in builder.by("within").items() if builder.drifts else ():
            builder.add_walk(ACTIVITY_DRIFTS[not within], blocks, by_ego=True)


class Slope(Recipe):
    """A learned weight ρ on the geometry in each of ``blocks``.

    With even odds it is about 1, or has a density ∝ exp(−ρ⁴/4).
    """

    def __init__(self, blocks: str = "ego") -> None:
        super().__init__()
        check_choice("blocks", blocks, BLOCK_CHOICES)
        self.blocks = blocks

    def settings(self) -> dict[str, Any]:
        return {"blocks": self.blocks}

    def attach(self, builder: Builder) -> None:
        prior = MostlyZero(LogScale(_SLOPE_EDGE))
        for blocks in builder.by("name", self.blocks).values():
            n_ties = sum(pairs.row.numel() for pairs in blocks)
            builder.add_latent(Latent(slope_name(blocks[0]), prior, n_ties))


def ego_degrees(blocks: list[Pairs], n_periods: int) -> np.ndarray:
    """(periods, egos): what informs about each."""
    degrees = np.zeros((n_periods, blocks[0].n_rows))
    for pairs in blocks:
        degrees[pairs.period] += pairs.times * pairs.row_degree
        if pairs.within and pairs.directed:
            degrees[pairs.period] += pairs.column_degree
    return degrees


def slope_name(pairs: Pairs) -> str:
    return f"log_slope_in_{pairs.name}"


def as_terms(terms: Any) -> list[Term]:
    """One term or several, as a list."""
    listed = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    for term in listed:
        if not isinstance(term, Term):
            raise InputError(f"{term!r} is no term; give Activity(), a covariate or a Term.")
    return listed
