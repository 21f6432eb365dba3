"""Groups of egos, how firm they are, what they agree with, and the alters between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from torchlsm.analysis.estimates import COLUMNS, ego_draws, summarise_draws
from torchlsm.analysis.mixture import Mixture, choose_mixture
from torchlsm.data.labels import distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.services import likely_service_numbers
from torchlsm.data.wording import examples
from torchlsm.errors import InputError
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense

_MOST_FITTED = 2000  # egos to which the mixture is fitted; the rest are assigned to its groups
_MOST_COMPARED = 20_000  # egos on which agreement is measured
_MOST_CODES = 12  # a numeric attribute with more values is a quantity
_ROUNDS_PER_DRAW = 3
_PERMUTATIONS = 999


@dataclass(frozen=True)
class Clustering:
    """Each ego's group on the map, from 0 and largest first, and in each posterior draw."""

    network: EgoNetwork
    groups: np.ndarray
    draws: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior) -> Self:
        network = posterior.model.network
        points, covariances = (part.cpu().double().numpy() for part in posterior.positions("z"))
        fitted = _subsample(len(points), _MOST_FITTED)
        noise = covariances.diagonal(0, 1, 2).mean(1, keepdims=True)
        mixture = choose_mixture(points[fitted], noise[fitted])
        found = mixture.log_joint(points, noise).argmax(1)
        groups = pd.Series(found).value_counts().index.get_indexer(found)
        if not groups.any():
            return cls(network, groups, np.zeros((2, len(groups)), np.int8))
        # Refitting from the map's groups keeps their numbers, whatever the draw's rotation.
        draws = []
        for drawn in ego_draws(posterior):
            own = Mixture.fitted(drawn[fitted], groups[fitted], 0.0, _ROUNDS_PER_DRAW)
            draws.append(own.log_joint(drawn).argmax(1).astype(np.int8))
        return cls(network, groups, np.stack(draws))

    def table(self) -> pd.DataFrame:
        columns = {"cluster": self.groups + 1, "probability": (self.draws == self.groups).mean(0)}
        return pd.DataFrame(columns, pd.Index(self.network.egos, name="label"))

    def together(self) -> pd.DataFrame:
        egos = pd.Index(self.network.egos, name="label")
        check_dense(len(egos) ** 2, "The co-clustering table", "use the probability in clusters()")
        total = np.zeros((len(egos), len(egos)))
        for group in range(self.groups.max() + 1):
            inside = (self.draws == group).astype(np.float32)
            total += inside.T @ inside
        return pd.DataFrame(total / len(self.draws), egos, egos)

    def agreement(self, attribute: pd.Series | Mapping[Any, Any]) -> pd.DataFrame:
        values = ego_categories(self.network, attribute)
        known = np.flatnonzero(values.notna())
        known = known[_subsample(len(known), _MOST_COMPARED)]
        codes, groups = pd.factorize(values)[0][known], self.groups[known]
        index, rng = _adjusted_rand(groups, codes), np.random.default_rng(0)
        by_chance = [_adjusted_rand(groups, rng.permutation(codes)) for _ in range(_PERMUTATIONS)]
        drawn = [_adjusted_rand(draw[known], codes) for draw in self.draws]
        lower, upper = np.quantile(drawn, [0.025, 0.975])
        p_value = (1 + np.sum(np.array(by_chance) >= index - 1e-12)) / (1 + _PERMUTATIONS)
        row = {"ari": index, "lower": lower, "upper": upper, "p_value": p_value}
        name = "attribute" if values.name is None else str(values.name)
        return pd.DataFrame(row | {"egos": len(known)}, pd.Index([name], name="attribute"))

    def bridges(self, top: int) -> pd.DataFrame:
        network = self.network
        shared = np.flatnonzero(network.alter_degrees > 1)
        ties = network.contacts[:, shared].T.tocsr()
        joined = _pairs_across(self._ties_by_group(ties, self.groups))
        best = np.argsort(-joined, kind="stable")[: min(top, np.count_nonzero(joined))]
        ties, labels = ties[best], network.labels[len(network.egos) + shared[best]]
        drawn = np.stack([_pairs_across(self._ties_by_group(ties, draw)) for draw in self.draws])
        by_group = self._ties_by_group(ties, self.groups).toarray()
        spread = pd.DataFrame(summarise_draws(torch.from_numpy(drawn)), columns=COLUMNS)
        columns = {
            "pairs_bridged": joined[best],
            "lower": spread["lower"].to_numpy(),
            "upper": spread["upper"].to_numpy(),
            "probability": (drawn > 0).mean(0),
            "egos": by_group.sum(1),
            "clusters": [" + ".join(map(str, 1 + np.flatnonzero(row))) for row in by_group],
            "likely_service": labels.isin(likely_service_numbers(network).index),
        }
        return pd.DataFrame(columns, labels.rename("label"))

    def _ties_by_group(self, ties: sparse.csr_array, groups: np.ndarray) -> sparse.csr_array:
        shape, pairs = (ties.shape[0], self.groups.max() + 1), ties.tocoo()
        return sparse.csr_array((pairs.data, (pairs.row, groups[pairs.col])), shape)


def ego_categories(network: EgoNetwork, attribute: pd.Series | Mapping[Any, Any]) -> pd.Series:
    """Each ego's value as a category, or missing. A quantity is cut at its quartiles."""
    if not isinstance(attribute, pd.Series | Mapping):
        raise InputError("An attribute must be a Series or a dict, by node label.")
    given = pd.Series(attribute)
    values = given.set_axis(distinct_labels(given.index, "the attribute")).reindex(network.egos)
    if values.isna().all():
        raise InputError(
            f"The attribute has a value for no ego; its labels are such as "
            f"{examples(given.index)}, and the egos' such as {examples(network.egos)}."
        )
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > _MOST_CODES:
        quarters = pd.qcut(values.replace([np.inf, -np.inf], np.nan), 4, duplicates="drop")
        names = [f"up to {quarter.right:.10g}" for quarter in quarters.cat.categories]
        return quarters.cat.rename_categories(names)
    return values.convert_dtypes().astype("category")


def service_numbers(network: EgoNetwork) -> pd.DataFrame:
    egos = likely_service_numbers(network).rename_axis("label")
    return pd.DataFrame({"egos": egos, "share": egos / len(network.egos)})


def _subsample(n: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def _pairs_across(ties_by_group: sparse.csr_array) -> np.ndarray:
    """For each alter, the pairs of its egos that lie in different groups."""
    return (ties_by_group.sum(axis=1) ** 2 - ties_by_group.power(2).sum(axis=1)) // 2


def _adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """From codes. scikit-learn's checks cost too much for a thousand calls."""

    def pairs_within(codes: np.ndarray) -> float:
        sizes = np.bincount(codes)
        return float(sizes @ (sizes - 1))

    both = pairs_within(first.astype(int) * (second.max() + 1) + second)
    one, other = pairs_within(first), pairs_within(second)
    by_chance = one * other / max(len(first) * (len(first) - 1), 1)
    room = (one + other) / 2 - by_chance
    return (both - by_chance) / room if room else 1.0
