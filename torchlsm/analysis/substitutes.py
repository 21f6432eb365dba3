"""Pairs of egos that hold the same place in the network.

The score is a log Bayes factor for "one role under two labels" against "two unrelated egos". It
adds the evidence of their positions to that of the number of contacts they share.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import gammaln

from torchlsm.analysis.chances import Chances
from torchlsm.analysis.estimates import distances
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.data.slices import EVERY, Rows
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import batch_sizes

_TOLERANCE = 0.1  # near-equal positions differ by about this along each axis
_NEIGHBOURS = 40  # of each ego on the map; fewer when that would make too many pairs
_FEWEST_NEIGHBOURS, _MOST_PAIRS = 3, 200_000
_SHORTLIST = 300  # pairs by position, and as many by shared contacts
_DRAWS = 12
_SHAPES = np.geomspace(0.25, 1000, 25)[:, None]


def substitutes(posterior: Posterior, top: int) -> pd.DataFrame:
    network = posterior.model.network
    points, covariances = (part.cpu().double().numpy() for part in posterior.positions("z"))
    profiles = _profiles(network)
    pairs = _neighbours(points)
    by_position = _position_evidence(points, covariances, pairs)
    shared, tied = _shared(profiles, pairs), _ties_between(network, pairs)
    sizes = np.diff(profiles.indptr)[pairs] - tied  # not counting each other
    jaccard = shared / np.maximum(sizes.sum(0) - shared, 1)
    size = max(_SHORTLIST, top)
    kept = np.union1d(*(np.argsort(-key, kind="stable")[:size] for key in (by_position, jaccard)))
    pairs, shared = pairs[:, kept], shared[kept]
    expected = _expected_shared(posterior, profiles, pairs)
    by_contacts = _overlap_evidence(shared, expected, sizes[:, kept].min(0))
    table = pd.DataFrame(
        {
            "first": network.labels[pairs[0]],
            "second": network.labels[pairs[1]],
            "score": by_position[kept] + by_contacts,
            "shared_contacts": shared,
            "expected_shared": expected,
            "jaccard": jaccard[kept],
            "tied": tied[kept] > 0,
        }
    ).nlargest(top, "score")
    apart = distances(posterior, table[["first", "second"]])
    table = table.set_index(["first", "second"])
    for at, (name, column) in enumerate(
        {"distance": "mean", "lower": "lower", "upper": "upper"}.items()
    ):
        table.insert(1 + at, name, apart[column].to_numpy())
    return table.assign(stands_out=table["score"] > _threshold(len(points)))


def _threshold(n_egos: int) -> float:
    """The score at which an ego that has a double has this one with a chance of a third."""
    return float(np.log(max((n_egos - 1) / 2, 10)))


def _profiles(network: EgoNetwork) -> sparse.csr_array:
    """A row for each ego: its ties to egos, from egos if directed, and then with alters."""
    among = [network.Y, network.Y.T] if network.directed else [network.Y]
    return sparse.hstack([*among, *(ties.counts for ties in network.alter_blocks)], "csr").sign()


def _neighbours(points: np.ndarray) -> np.ndarray:
    """(2, pairs), each pair once and in order."""
    n = len(points)
    k = min(n, 1 + int(np.clip(_MOST_PAIRS // n, _FEWEST_NEIGHBOURS, _NEIGHBOURS)))
    own, near = np.arange(n)[:, None], KDTree(points).query(points, range(1, k + 1))[1]
    keys = np.sort((np.minimum(own, near) * n + np.maximum(own, near))[own != near])
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], n))


def _position_evidence(
    points: np.ndarray, covariances: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """The posterior density of "no gap" over its density for two egos taken at random."""
    first, second = pairs
    dim = points.shape[1]
    variances = covariances.trace(axis1=1, axis2=2) / dim
    noise = variances[first] + variances[second] + _TOLERANCE**2
    at_random = 2 * (points.var(0).mean() + variances.mean()) + _TOLERANCE**2
    gaps = np.square(points[first] - points[second]).sum(1)
    return (dim * np.log(at_random / noise) - gaps / noise) / 2


def _shared(profiles: sparse.csr_array, pairs: np.ndarray) -> np.ndarray:
    sizes = batch_sizes(pairs.shape[1], profiles.nnz // profiles.shape[0])
    parts = np.split(pairs, np.cumsum(sizes[:-1], dtype=int), axis=1)
    return np.concatenate([profiles[a].multiply(profiles[b]).sum(axis=1) for a, b in parts])


def _ties_between(network: EgoNetwork, pairs: np.ndarray) -> np.ndarray:
    ties = network.Y.sign()
    ties = ties + ties.T if network.directed else ties
    return ties[pairs[0], pairs[1]] if pairs.size else np.zeros(0, int)


def _expected_shared(
    posterior: Posterior, profiles: sparse.csr_array, pairs: np.ndarray
) -> np.ndarray:
    """How many of the smaller profile's contacts the model would give the other ego too."""
    model, network = posterior.model, posterior.model.network
    order = np.diff(profiles.indptr)[pairs].argsort(0)
    smaller, larger = np.take_along_axis(pairs, order, 0)
    parts = [
        (ties.counts, name != EGO_BLOCK, name == "incoming")
        for name, ties in network.blocks.items()
    ]
    parts += [(network.Y.T.tocsr(), False, True)] * network.directed
    expected = np.zeros(len(smaller))
    for ties, with_alters, received in parts:
        pair, contact = ties[smaller].nonzero()
        contact = contact + len(network.egos) * with_alters
        pair, contact = (one[contact != larger[pair]] for one in (pair, contact))
        if len(pair):
            ends, every = np.stack([larger[pair], contact]), np.full(len(pair), EVERY)
            chances = Chances(model, Rows(ends[::-1] if received else ends, every, every))
            states = posterior.states(_DRAWS, model.generator(0), with_alters)
            expected += np.bincount(pair, chances.mean(states), len(expected))
    return expected


def _overlap_evidence(shared: np.ndarray, expected: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Two labels of one role may share any number of contacts, from none to ``most``.

    Unrelated egos share a negative binomial number around the model's, with its level and
    dispersion taken from these pairs, most of which are unrelated.
    """
    mean = expected * (shared.sum() + 1) / (expected.sum() + 1) + 1e-3
    unrelated = (
        gammaln(shared + _SHAPES)
        - gammaln(_SHAPES)
        - gammaln(shared + 1)
        - _SHAPES * np.log1p(mean / _SHAPES)
        - shared * np.log1p(_SHAPES / mean)
    )
    return -np.log1p(most) - unrelated[unrelated.sum(1).argmax()]
