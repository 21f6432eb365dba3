"""The variational factors, their exact coordinate updates, and the ELBO."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchlsm.gap.factors import Dirichlet, bernoulli_entropy, log_ratio, pair, x_log_x
from torchlsm.gap.formulas import Formulas
from torchlsm.gap.problem import Problem
from torchlsm.gap.selection import Selection, reselect

_NOISE_BOUNDS = 0.001, 0.2
_MOST_NOISE_AT_FIRST = 0.02
REFIT_STEPS = 10
_SELECTION = "presence_rates", "top", "top_share", "gap"


class Clusters:
    """q(z), as ν: clusters × rows, with the q(π) that is best for it."""

    def __init__(self, problem: Problem, membership: Tensor) -> None:
        self.membership = membership
        self._weighted = (membership * problem.repeats).T
        self.sizes = self._weighted.sum(0)
        self.weights = Dirichlet(self.sizes + problem.priors.cluster_concentration)  # τ

    def tally(self, presence: Tensor) -> Tensor:
        """Groups × clusters × (present, absent)."""
        return pair(presence @ self._weighted, self.sizes)


class Noise:
    """ε, with the log probabilities of (one, zero) in an absent group and a present AND group."""

    def __init__(self, problem: Problem, rate: float) -> None:
        self.rate = rate
        self.log_absent = problem.log_pair(rate)
        self.log_and = self.log_absent.flip(0)

    @classmethod
    def first(cls, problem: Problem) -> Noise:
        density = float(problem.column_counts.mean() / problem.n_rows)
        return cls(problem, min(max(density / 10, _NOISE_BOUNDS[0]), _MOST_NOISE_AT_FIRST))


@dataclass(frozen=True, eq=False)
class State:
    """Groups are independent given the clusters and ε, so this also holds batches of candidates."""

    problem: Problem
    clusters: Clusters
    noise: Noise
    formulas: Formulas
    presence: Tensor  # o: groups × rows
    column_rates: Dirichlet  # u: members × 2, without effect in an AND group
    selection: Selection

    @classmethod
    def fitted(
        cls,
        problem: Problem,
        clusters: Clusters,
        noise: Noise,
        formulas: Formulas,
        steps: int = REFIT_STEPS,
    ) -> State:
        """Fit each group afresh, at fixed clusters and noise."""
        presence = formulas.holds(problem, and_needs=0.5)
        column_rates = fit_column_rates(problem, formulas, presence)
        selection = reselect(problem, clusters.tally(presence))
        state = cls(problem, clusters, noise, formulas, presence, column_rates, selection)
        for _ in range(steps):
            state = state.update_groups()
        return state.reselect()

    @classmethod
    def from_tensors(cls, problem: Problem, tensors: Mapping[str, Tensor]) -> State:
        return cls(
            problem,
            Clusters(problem, tensors["membership"]),
            Noise(problem, float(tensors["noise"])),
            Formulas(tensors["members"], tensors["is_and"]),
            tensors["presence"],
            Dirichlet(tensors["column_rates"]),
            Selection.of(*(tensors[name] for name in _SELECTION)),
        )

    def tensors(self) -> dict[str, Tensor]:
        return {
            "membership": self.clusters.membership,
            "noise": self.presence.new_tensor(self.noise.rate),
            **self.group_tensors(),
        }

    def group_tensors(self, groups: list[int] | None = None) -> dict[str, Tensor]:
        """The tensors that belong to all groups, or to these in this order."""
        formulas = self.formulas
        index = self.problem.tensor(range(len(formulas)) if groups is None else groups, torch.long)
        rates = self.presence.new_zeros(*formulas.members.shape, 2)
        rates[formulas.members] = self.column_rates.concentration
        whole = {"members": formulas.members, "is_and": formulas.is_and, "presence": self.presence}
        whole |= zip(_SELECTION, self.selection.tensors, strict=True)
        part = {name: tensor[index] for name, tensor in whole.items()}
        return part | {"column_rates": rates[index][part["members"]]}

    def ordered(self) -> State:
        """With the largest cluster first, and the groups in the order of their first columns."""
        sets = self.formulas.sets()
        tensors = self.tensors() | self.group_tensors(
            sorted(range(len(sets)), key=sets.__getitem__)
        )
        by_size = self.clusters.sizes.argsort(descending=True, stable=True)
        for name, axis in (("membership", 0), ("presence_rates", 1), ("top", 1)):
            tensors[name] = tensors[name].index_select(axis, by_size)
        return State.from_tensors(self.problem, tensors)

    def sampled(self, rng: np.random.Generator) -> State:
        """On a sample of the rows, which count for all the rest."""
        problem, rows = self.problem.sample(rng)
        clusters = Clusters(problem, self.clusters.membership[:, rows])
        return State.fitted(problem, clusters, self.noise, self.formulas)

    def sweep(self) -> State:
        return self.update_clusters().update_groups()

    def update_clusters(self) -> State:
        mean_log = self.selection.rates.mean_log
        if_all_absent = (self.clusters.weights.mean_log + mean_log[..., 1].sum(0)).unsqueeze(1)
        logits = torch.addmm(if_all_absent, log_ratio(mean_log).T, self.presence)
        return replace(self, clusters=Clusters(self.problem, logits.softmax(0)))

    def update_groups(self) -> State:
        problem, clusters, formulas = self.problem, self.clusters, self.formulas
        prior_odds = log_ratio(self.selection.rates.mean_log)
        by_outcome = self._log_present() - self.noise.log_absent
        # Memberships add up to 1, so they can carry what a row of zeros says.
        odds = (prior_odds + formulas.total(by_outcome[:, 1]).unsqueeze(1)) @ clusters.membership
        presence = formulas.add_cells_(odds, problem, log_ratio(by_outcome)).sigmoid_()
        column_rates = fit_column_rates(problem, formulas, presence)
        selection = self.selection.updated(problem, clusters.tally(presence))
        return State(problem, clusters, self.noise, formulas, presence, column_rates, selection)

    def update_noise(self) -> State:
        present, absent = self._cell_counts()
        in_and = (present * self.formulas.in_and).sum(0)
        flipped, intact = (absent.sum(0) + in_and.flip(0)).tolist()
        if flipped + intact <= 0:
            return self
        rate = min(max(flipped / (flipped + intact), _NOISE_BOUNDS[0]), _NOISE_BOUNDS[1])
        return replace(self, noise=Noise(self.problem, rate))

    def reselect(self) -> State:
        counts = self.clusters.tally(self.presence)
        return replace(self, selection=reselect(self.problem, counts, self.selection))

    def evidence(self, cells: Tensor) -> Tensor:
        """Groups × rows: the log likelihood of the cells if present, less that if absent."""
        by_outcome = self._log_present() - self.noise.log_absent
        if_zeros = self.formulas.total(by_outcome[:, 1]).unsqueeze(1).repeat(1, cells.shape[1])
        return self.formulas.add_cells_(if_zeros, cells, log_ratio(by_outcome))

    def cluster_probabilities(self, cells: Tensor) -> Tensor:
        """Clusters × rows, for any rows. Presence is summed out exactly, so no start is needed."""
        evidence = self.evidence(cells)
        by_cluster = [
            torch.logaddexp(evidence + mean_log[:, :1], mean_log[:, 1:]).sum(0)
            for mean_log in self.selection.rates.mean_log.unbind(1)
        ]
        return (torch.stack(by_cluster) + self.clusters.weights.mean_log.unsqueeze(1)).softmax(0)

    def distinguishing(self) -> Tensor:
        """The groups with a gap, and an occupied cluster on each side of it."""
        is_top = self.selection.top[:, self.clusters.sizes >= 1] > 0.5
        return (self.selection.gap[:, 0] > 0.5) & is_top.any(1) & ~is_top.all(1)

    def group_weights(self) -> Dirichlet:
        """q(κ), which keeps a slot for each column."""
        slots = self.presence.new_full((self.problem.n_columns,), self.problem.group_concentration)
        slots[: len(self.formulas)] += self.formulas.sizes
        return Dirichlet(slots)

    def scores(self) -> Tensor:
        """What each group adds to the ELBO, with q(κ) at its best."""
        prior = self.problem.group_concentration
        grouping = (self.formulas.sizes.to(self.presence.dtype) + prior).lgamma()
        return (
            torch.stack(list(self._group_terms().values())).sum(0) + grouping - math.lgamma(prior)
        )

    def terms(self) -> dict[str, Tensor]:
        problem, weights, slots = self.problem, self.clusters.weights, self.group_weights()
        by_group = self._group_terms()
        shared = dict(zip(by_group, torch.stack(list(by_group.values())).sum(1), strict=True))
        entropy = shared.pop("entropy") + weights.entropy() + slots.entropy()
        group_sizes = slots.concentration - problem.group_concentration
        return {
            "cluster_weights": _under_symmetric(weights, problem.priors.cluster_concentration),
            "clusters": self.clusters.sizes @ weights.mean_log,
            **shared,
            "grouping": group_sizes @ slots.mean_log
            + _under_symmetric(slots, problem.group_concentration),
            "entropy": entropy - x_log_x(self.clusters.membership).sum(0) @ problem.repeats,
        }

    def elbo(self) -> Tensor:
        return torch.stack(list(self.terms().values())).sum()

    def _group_terms(self) -> dict[str, Tensor]:
        problem, formulas, rates = self.problem, self.formulas, self.column_rates
        present, absent = self._cell_counts()
        cells = (present * self._log_present()).sum(1) + absent @ self.noise.log_absent
        in_or, (log_and, log_or) = ~formulas.in_and[:, 0], problem.log_and
        terms = self.selection.terms(problem, self.clusters.tally(self.presence))
        entropy = terms.pop("entropy") + formulas.total(rates.entropy() * in_or)
        return {
            "cells": formulas.total(cells),
            **terms,
            "formulas": torch.where(formulas.is_and, log_and, log_or)
            + formulas.total(rates.expected_log(problem.column_rate) * in_or),
            "entropy": entropy + bernoulli_entropy(self.presence) @ problem.repeats,
        }

    def _log_present(self) -> Tensor:
        return torch.where(self.formulas.in_and, self.noise.log_and, self.column_rates.mean_log)

    def _cell_counts(self) -> tuple[Tensor, Tensor]:
        """Members × (ones, zeros), where the group is present and where it is absent."""
        problem = self.problem
        present = self.formulas.tally(problem, self.presence)
        return present, pair(problem.column_counts[self.formulas.column], problem.n_rows) - present


def fit_column_rates(problem: Problem, formulas: Formulas, presence: Tensor) -> Dirichlet:
    return Dirichlet(problem.column_rate.concentration + formulas.tally(problem, presence))


def _under_symmetric(factor: Dirichlet, concentration: float) -> Tensor:
    return factor.expected_log(Dirichlet(torch.full_like(factor.concentration, concentration)))
