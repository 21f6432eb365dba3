"""Groups of egos, how firm they are, what they agree with, and the alters between them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.special import softmax

from torchlsm.analysis.estimates import COLUMNS, ego_draws, summarise_draws
from torchlsm.analysis.evidence import Evidence
from torchlsm.analysis.partitions import Cuts, Graph, nearest_group, subsample, undirected_ties
from torchlsm.analysis.scores import adjusted_rand
from torchlsm.analysis.strength import strength
from torchlsm.data.labels import distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.services import likely_service_numbers
from torchlsm.data.wording import examples
from torchlsm.errors import InputError, check_whole
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense

MOST_GROUPS = 100
# Each number up to 12, and then steps of about a sixth.
_NUMBERS = *range(2, 13), 14, 16, 18, 21, 24, 28, 32, 37, 43, 50
_PATIENCE = 4  # numbers of groups that are tried past the best so far
# Starts and draws, each within a budget of egos, and no fewer than its last number.
_STARTS, _DRAWS = (7, 5000, 1), (200, 40_000, 10)
_SWEEPS, _SWEEPS_PER_DRAW = 12, 4
_MOST_MOVED = 20_000  # egos past which only the chosen split has its nodes moved
_MOST_COMPARED = 20_000  # egos on which agreement is measured
_MOST_CODES = 12  # a numeric attribute with more values is a quantity
_NEIGHBOURS, _PERMUTATIONS = 5, 999


@dataclass(frozen=True)
class Clustering:
    """Each ego's group, from 0 and largest first, and other splits that the data allow."""

    posterior: Posterior
    groups: np.ndarray
    draws: np.ndarray
    maps: list[np.ndarray]  # the central map, then some posterior draws

    @classmethod
    def of(cls, posterior: Posterior, k: int | None = None) -> Self:
        """Cut the map into each number of groups, move egos by their ties, and keep the best."""
        network, rng = posterior.model.network, np.random.default_rng(0)
        n, centre = len(network.egos), posterior.positions("z")[0].cpu().double().numpy()
        drawn = list(islice(ego_draws(posterior), 2 * _affordable(_DRAWS, n)))[::2]
        maps = [centre, *drawn[:: -(-len(drawn) // 10)]]
        if k == 1 or (k is None and n < 4):
            return cls(posterior, np.zeros(n, int), np.zeros((2, n), np.int8), maps)
        ties, is_large = undirected_ties(network), n > _MOST_MOVED
        graph, evidence = Graph.of_egos(*ties), Evidence(*ties)
        numbers = [k] if k else [one for one in _NUMBERS if one <= n // 2]
        splits, scores = zip(*_splits(graph, evidence, maps, numbers, rng), strict=True)
        if max(scores) < 0:  # no split pays for itself, and the cheapest would be one ego alone
            fewest = np.stack([one for one in splits if one.max() < numbers[0]])
            splits = *fewest, *graph.moved(fewest, _SWEEPS, rng, "modularity")
            scores = tuple(map(evidence.gain, splits))
        found = graph.moved(splits[np.argmax(scores)][None], _SWEEPS_PER_DRAW * is_large, rng)[0]
        settled = graph.settled(found, drawn)
        # A group may lose all its members here, unless that leaves fewer than were asked for.
        found = settled if len(np.unique(settled)) >= (k or 2) else found
        groups = pd.Series(found).value_counts().index.get_indexer(found)
        return cls(posterior, groups, _other_splits(graph, splits, scores, drawn, rng), maps)

    @property
    def network(self) -> EgoNetwork:
        return self.posterior.model.network

    def table(self) -> pd.DataFrame:
        """An ego stays if it is in the drawn group that is matched, one to one, with its own."""
        stays, k = np.zeros(len(self.groups)), self.groups.max() + 1
        for draw in self.draws:
            overlap = np.bincount(self.groups * MOST_GROUPS + draw, minlength=k * MOST_GROUPS)
            match = linear_sum_assignment(overlap.reshape(k, -1), maximize=True)[1]
            stays += draw == match[self.groups]
        columns = {"cluster": self.groups + 1, "probability": stays / len(self.draws)}
        table = pd.DataFrame(columns, pd.Index(self.network.egos, name="label"))
        return table.assign(strength=self.strength["verdict"])

    @cached_property
    def strength(self) -> pd.Series:
        if not self.groups.any():
            return pd.Series({"clusters": 1, "verdict": "weak"})
        return strength(self.posterior, self.groups, self.maps[1:])

    def together(self) -> pd.DataFrame:
        egos = pd.Index(self.network.egos, name="label")
        check_dense(len(egos) ** 2, "The co-clustering table", "use the probability in clusters()")
        total = np.zeros((len(egos), len(egos)))
        for group in range(self.draws.max() + 1):
            inside = (self.draws == group).astype(np.float32)
            total += inside.T @ inside
        return pd.DataFrame(total / len(self.draws), egos, egos)

    def agreement(self, attribute: pd.Series | Mapping[Any, Any]) -> pd.DataFrame:
        values = ego_categories(self.network, attribute)
        known = np.flatnonzero(values.notna())
        known = known[subsample(len(known), _MOST_COMPARED)]
        codes, groups = pd.factorize(values)[0][known], self.groups[known]
        index, rng = adjusted_rand(groups, codes), np.random.default_rng(0)
        by_chance = [adjusted_rand(groups, rng.permutation(codes)) for _ in range(_PERMUTATIONS)]
        drawn = [adjusted_rand(draw[known], codes) for draw in self.draws]
        lower, upper = np.quantile(drawn, [0.025, 0.975])
        row = {"ari": index, "lower": lower, "upper": upper}
        row["p_value"] = _p_value(index, np.array(by_chance))
        row |= _agreement_with_map(self.maps[0][known], codes, rng)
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
        shape, pairs = (ties.shape[0], int(groups.max()) + 1), ties.tocoo()
        return sparse.csr_array((pairs.data, (pairs.row, groups[pairs.col])), shape)


def check_number_of_clusters(k: Any, network: EgoNetwork) -> None:
    if k is not None:
        check_whole("The number of clusters", k, 1, min(len(network.egos), MOST_GROUPS))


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


def _p_value(observed: Any, by_chance: np.ndarray) -> float:
    return (1 + np.sum(by_chance >= observed - 1e-12)) / (1 + len(by_chance))


def _affordable(limits: tuple[int, int, int], n: int) -> int:
    most, budget, least = limits
    return int(np.clip(budget // n, least, most))


def _splits(
    graph: Graph, evidence: Evidence, maps: list[np.ndarray], numbers: list[int], rng: Any
) -> Iterator[tuple[np.ndarray, float]]:
    trees = [Cuts(points) for points in maps[: _affordable(_STARTS, graph.n)]]
    best: list[float] = []
    for k in numbers:
        cuts = np.stack([tree.into(k) for tree in trees])
        # Moves go by a simpler model than the evidence, so the map's own cut competes too.
        moved = graph.moved(cuts, _SWEEPS, rng) if graph.n <= _MOST_MOVED else ()
        scored = [(labels, evidence(labels)) for labels in (cuts[0], *moved)]
        yield from scored
        best.append(max(score for _, score in scored))
        if len(best) - 1 - np.argmax(best) >= _PATIENCE:
            return


def _other_splits(
    graph: Graph, splits: Any, scores: Any, maps: list[np.ndarray], rng: Any
) -> np.ndarray:
    """For each map: a candidate drawn by its evidence, laid on that map, and then resampled."""
    # Differences of evidence vary from sample to sample, about as the root of its size.
    weights = softmax(np.array(scores) / max(1, np.sqrt(max(*scores, 0)) / 2))
    chosen, draws = rng.choice(len(splits), len(maps), p=weights), []
    sweeps = 1 if graph.n > _MOST_MOVED else _SWEEPS_PER_DRAW
    for number in np.unique(chosen):
        own = (points for points, one in zip(maps, chosen, strict=True) if one == number)
        starts = np.stack([nearest_group(points, points, splits[number]) for points in own])
        for part in np.array_split(starts, min(len(starts), 1 + starts.size // 100_000)):
            draws.append(graph.moved(part, sweeps, rng, "sampling").astype(np.int8))
    return np.concatenate(draws)


def _agreement_with_map(points: np.ndarray, codes: np.ndarray, rng: Any) -> dict[str, float]:
    """How often an ego's nearest neighbours share its value."""
    count = min(_NEIGHBOURS, len(points) // 4 + 1, len(points) - 1)
    if count < 1:
        return dict.fromkeys(("neighbours", "neighbours_by_chance", "map_p_value"), np.nan)
    near = KDTree(points).query(points, range(1, count + 2))[1]
    is_other = near != np.arange(len(points))[:, None]
    own, other = np.nonzero(is_other)[0], near[is_other]
    shuffled = (rng.permutation(codes) for _ in range(_PERMUTATIONS))
    observed, *by_chance = (np.mean(one[own] == one[other]) for one in (codes, *shuffled))
    return {
        "neighbours": float(observed),
        "neighbours_by_chance": float(np.mean(by_chance)),
        "map_p_value": _p_value(observed, np.array(by_chance)),
    }


def _pairs_across(ties_by_group: sparse.csr_array) -> np.ndarray:
    """For each alter, the pairs of its egos that lie in different groups."""
    return (ties_by_group.sum(axis=1) ** 2 - ties_by_group.power(2).sum(axis=1)) // 2
