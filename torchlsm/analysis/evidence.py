"""How well a split of the egos explains the ties: a log Bayes factor against no groups.

Each group sends its ties to the groups in its own proportions, and inside a group by degree. Those
proportions have a Dirichlet prior around "a share p stays inside, and the rest go anywhere". Each
alter belongs to one group, which is summed over, so an alter with one tie says nothing.
"""

import numpy as np
from scipy import sparse
from scipy.special import entr, gammaln, softmax

from torchlsm.analysis.partitions import subsample

_MOST_ALTER_TIES = 50_000
_CONCENTRATIONS = 4.0 ** np.arange(7)[:, None, None]  # for each group; the data choose among them


class Evidence:
    def __init__(self, among: sparse.csr_array, contacts: sparse.csr_array) -> None:
        self.ends, self.n = among.tocoo().coords, among.shape[0]
        shared = np.flatnonzero(contacts.sum(axis=0) > 1)
        most = len(shared) * _MOST_ALTER_TIES // max(contacts[:, shared].nnz, 1)
        self.alter_ends = contacts[:, shared[subsample(len(shared), most)]].tocoo().coords

    def __call__(self, labels: np.ndarray) -> float:
        n, sizes = self.n, np.bincount(labels)
        k = len(sizes)
        # Naming each ego's group, the groups' sizes, and their number under a Poisson(1) prior.
        members = gammaln(n + 1) - gammaln(sizes + 1).sum()
        return self.gain(labels) - members - (gammaln(n) - gammaln(k) - gammaln(n - k + 1))

    def gain(self, labels: np.ndarray) -> float:
        """Before the cost of describing the split."""
        k = labels.max() + 1
        return self._among_egos(labels, k) + self._with_alters(labels, k)

    def _among_egos(self, labels: np.ndarray, k: int) -> float:
        counts = _table(labels[self.ends[0]], labels[self.ends[1]], k, k)
        shares = _shares(counts)
        inside = _excess(counts.trace(), counts.sum(), shares)
        return _log_ratio(counts, shares, inside) / 2  # each tie was counted from both ends

    def _with_alters(self, labels: np.ndarray, k: int) -> float:
        ego, alter = self.alter_ends
        if not len(alter):
            return 0.0
        counts = _table(alter, labels[ego], alter.max() + 1, k)
        degrees, shares = counts.sum(1), _shares(counts)
        together = (counts * (counts - 1)).sum(1) / degrees
        inside = np.sqrt(_excess(together.sum(), (degrees - 1).sum(), shares))
        home = softmax(np.log(shares) + counts * np.log1p(inside / (1 - inside) / shares), 1)
        doubt = entr(home).sum() + home.sum(0) @ np.log(shares)
        return _log_ratio(home.T @ counts, shares, inside) + doubt


def _table(rows: np.ndarray, columns: np.ndarray, n: int, k: int) -> np.ndarray:
    return np.bincount(rows.astype(int) * k + columns, minlength=n * k).reshape(n, k)


def _shares(counts: np.ndarray) -> np.ndarray:
    totals = counts.sum(0) + 0.5
    return totals / totals.sum()


def _excess(inside: float, total: float, shares: np.ndarray) -> float:
    """p, from the pairs that lie inside a group."""
    by_chance = shares @ shares
    return max((inside + by_chance) / (total + 1) - by_chance, 0) / max(1 - by_chance, 1e-9)


def _log_ratio(counts: np.ndarray, shares: np.ndarray, inside: float) -> float:
    """Of ties from group to group, against their all going anywhere."""
    k = len(shares)
    prior = k * _CONCENTRATIONS * ((1 - inside) * shares + inside * np.eye(k))
    cells = (gammaln(prior + counts) - gammaln(prior)).sum((1, 2))
    rows = (gammaln(prior.sum(2) + counts.sum(1)) - gammaln(prior.sum(2))).sum(1)
    return (cells - rows).max() - counts.sum(0) @ np.log(shares)
