"""Mixtures of round Gaussians, for points that are themselves uncertain.

A point's ``noise``, its variance along each axis, widens every group for that point alone. So
uncertain points count for less, and no group is tighter than its members are known to be.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

MOST_GROUPS = 20
_POINTS_PER_GROUP = 3  # on average, at least
_POOLING = 4.0  # each group's variance borrows this many points from the pooled one
_DISTINCT = 0.9  # the least mean probability of the points' own groups
_ROUNDS = 25
_TINY = 1e-9

Noise = np.ndarray | float  # (n, 1), or the same for all


@dataclass(frozen=True)
class Mixture:
    log_weights: np.ndarray
    centres: np.ndarray
    variances: np.ndarray

    @classmethod
    def fitted(cls, points: np.ndarray, groups: np.ndarray, noise: Noise, rounds: int) -> Self:
        """By rounds of EM, from each point's group number."""
        shares = np.eye(groups.max() + 1)[groups]
        mixture = cls._updated(points, shares, noise, 1.0)
        for _ in range(rounds):
            shares = softmax(mixture.log_joint(points, noise), 1)
            mixture = cls._updated(points, shares, noise, mixture.variances + noise)
        return mixture

    def log_joint(self, points: np.ndarray, noise: Noise = 0.0) -> np.ndarray:
        """(n, K): the log density of each point and group."""
        variances, squares = self.variances + noise, cdist(points, self.centres, "sqeuclidean")
        scales = points.shape[1] * np.log(2 * np.pi * variances)
        return self.log_weights - (scales + squares / variances) / 2

    @classmethod
    def _updated(cls, points: np.ndarray, shares: np.ndarray, noise: Noise, spread: Noise) -> Self:
        shares = shares + _TINY**2  # a group may have lost every point
        sizes, weights = shares.sum(0), shares / spread
        centres = weights.T @ points / weights.sum(0)[:, None]
        excess = cdist(points, centres, "sqeuclidean") / points.shape[1] - noise
        own = np.average(excess, 0, weights / spread).clip(0)
        variances = (sizes * own + _POOLING * np.average(own, weights=sizes)) / (sizes + _POOLING)
        return cls(np.log(sizes / sizes.sum()), centres, variances + _TINY)


def choose_mixture(points: np.ndarray, noise: np.ndarray) -> Mixture:
    """The best by BIC, with a Poisson(1) prior on the number of groups.

    Mixtures whose groups overlap are passed over: they describe one cloud that is not Gaussian.
    """
    (n, dim), most = points.shape, min(len(points) // _POINTS_PER_GROUP, MOST_GROUPS)
    best = Mixture.fitted(points, np.zeros(n, int), noise, _ROUNDS)
    if most < 2:
        return best
    cost = np.log(n) / 2  # of a parameter
    # One group may be elongated, or it would be cut into several round ones.
    spread = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T, bias=True))).clip(
        noise.min() + _TINY
    )
    top = max(
        best.log_joint(points, noise).sum() - cost * (dim + 1),
        -n / 2 * np.log(2 * np.pi * np.e * spread).sum() - cost * dim * (dim + 3) / 2,
    )
    tree = linkage(points, "ward")
    for k in range(2, most + 1):
        mixture = Mixture.fitted(points, fcluster(tree, k, "maxclust") - 1, noise, _ROUNDS)
        log_joint = mixture.log_joint(points, noise)
        score = logsumexp(log_joint, 1).sum() - cost * (k * (dim + 2) - 1) - math.lgamma(k + 1)
        if score > top and softmax(log_joint, 1).max(1).mean() >= _DISTINCT:
            best, top = mixture, score
    return best
