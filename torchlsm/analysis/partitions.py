"""Splitting a weighted graph into groups, under a degree-corrected planted partition.

Nodes i and j expect ω·d_i·d_j/2m of tie, with one ω inside groups and another between them.
Labels are arrays (splits, n), so that many splits of one graph are handled at once.
"""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import vq

from torchlsm.data.groups import shared_alters
from torchlsm.data.network import EgoNetwork

_MAP_DOUBT = 0.01  # a group that no draw of the map puts a node in is still this likely
_MOST_LINKED = 1000  # points in a tree of merges; the rest join the nearest of its groups


class Graph:
    def __init__(self, ties: sparse.csr_array) -> None:
        self.ties, self.degree = ties.astype(np.float32), ties.sum(axis=1) * 1.0
        self.total, self.n = max(self.degree.sum() / 2, 1e-9), ties.shape[0]
        upper = sparse.triu(ties, 1, "coo")
        (self.first, self.second), self.weight = upper.coords, upper.data

    @classmethod
    def of_egos(cls, among: sparse.csr_array, contacts: sparse.csr_array) -> Self:
        """An alter with d egos is worth d − 1 ties, spread over their pairs."""
        return cls(among + shared_alters(contacts, 2 / contacts.sum(axis=0).clip(1)))

    def shares_inside(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The share of ties that lie inside groups, and the share that the degrees alone give."""
        inside = [self.weight @ (one[self.first] == one[self.second]) for one in labels]
        expected = np.square(_totals(labels, self.degree) / (2 * self.total)).sum(1)
        return np.array(inside) / self.total, expected

    def modularity(self, labels: np.ndarray) -> np.ndarray:
        return np.subtract(*self.shares_inside(labels))

    def moved(
        self, labels: np.ndarray, sweeps: int, rng: Any, by: str = "likelihood"
    ) -> np.ndarray:
        """Move nodes to their best groups ``by`` likelihood or modularity, or by ``"sampling"``.

        A random half moves at a time, so that neighbours do not keep swapping. No group empties,
        and a node without ties stays where it is.
        """
        k, ones = labels.max() + 1, np.ones(self.n)
        for _ in range(sweeps):
            scores = self._scores(labels, by == "modularity")
            if by == "sampling":
                scores -= np.log(rng.standard_exponential(scores.shape, np.float32) + 1e-30)
            best = np.where(self.degree > 0, scores.argmax(-1).T, labels)
            if by != "sampling" and (best == labels).all():
                break
            moved = np.where(rng.random(labels.shape) < 0.5, best, labels)
            while (emptied := np.take_along_axis(_totals(moved, ones, k) == 0, labels, 1)).any():
                moved = np.where(emptied, labels, moved)
            labels = moved
        return labels

    def settled(self, labels: np.ndarray, maps: list[np.ndarray]) -> np.ndarray:
        """One split, with each node where its ties and these maps together make likeliest."""
        nearest = np.zeros((self.n, labels.max() + 1), np.float32)
        for points in maps:
            nearest[np.arange(self.n), nearest_group(points, points, labels)] += 1 / len(maps)
        return (self._scores(labels[None], False)[:, 0] + np.log(nearest + _MAP_DOUBT)).argmax(1)

    def _scores(self, labels: np.ndarray, plain: bool) -> np.ndarray:
        """(n, splits, groups): the log odds of each node's group, given everyone else's."""
        member = np.eye(labels.max() + 1, dtype=np.float32)[labels.T]
        degree, sizes = self.degree[:, None, None].astype(np.float32), member.sum(0)
        ties = (self.ties @ member.reshape(self.n, -1)).reshape(member.shape)
        volumes = _totals(labels, self.degree).astype(np.float32) - degree * member
        by_chance = volumes * (degree / np.float32(2 * self.total))
        if plain:
            return np.where(sizes > 0, ties - by_chance, -np.inf)
        observed, expected = (share.clip(1e-9, 1 - 1e-9) for share in self.shares_inside(labels))
        # One imagined tie at the expected rates keeps a perfect split from having infinite odds.
        observed = (np.maximum(observed, expected) * self.total + expected) / (self.total + 1)
        rates = np.array([observed / expected, (1 - observed) / (1 - expected)], np.float32)
        inside, between = rates[..., None]
        scores = ties * np.log(inside / between) - by_chance * (inside - between)
        return np.where(sizes > 0, scores + np.log(sizes - member + 1), -np.inf)


class Cuts:
    """Ward's tree of a cloud of points, which gives a split for each number of groups."""

    def __init__(self, points: np.ndarray) -> None:
        self.points, self.linked = points, subsample(len(points), _MOST_LINKED)
        self.tree = linkage(points[self.linked], "ward")

    def into(self, k: int) -> np.ndarray:
        # By the order of merging and not by height, so that equal points can be parted too.
        order = np.column_stack([self.tree[:, :2], np.arange(len(self.tree)), self.tree[:, 3]])
        labels = fcluster(order, k, "maxclust") - 1
        if len(labels) == len(self.points):
            return labels
        everyone = nearest_group(self.points, self.points[self.linked], labels)
        everyone[self.linked] = labels
        return everyone


def nearest_group(points: np.ndarray, members: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each point, the group of ``members`` whose centre is nearest."""
    sums = np.column_stack([np.bincount(labels, axis) for axis in members.T])
    return vq(points, (sums / np.bincount(labels).clip(1)[:, None]).astype(points.dtype))[0]


def undirected_ties(network: EgoNetwork) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Among egos, and with alters."""
    return (network.Y + network.Y.T).sign(), network.contacts


def subsample(n: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(n, min(n, most), replace=False))


def _totals(labels: np.ndarray, values: np.ndarray, k: int = 0) -> np.ndarray:
    """(splits, groups): the sum of ``values`` over each group's nodes."""
    k = k or labels.max() + 1
    own = labels + k * np.arange(len(labels))[:, None]
    return np.bincount(own.ravel(), np.tile(values, len(labels)), k * len(labels)).reshape(-1, k)
