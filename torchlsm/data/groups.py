"""What alters have in common: equal ties, and the egos that share them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from torchlsm.data.network import EgoNetwork
from torchlsm.data.ties import alter_block_names

_MOST_SHARING_PAIRS = 20_000_000


@dataclass(frozen=True)
class AlterGroups:
    representative: np.ndarray  # one alter of each group
    group: np.ndarray  # the group of each alter
    size: np.ndarray


def equal_alters(network: EgoNetwork, binary: bool) -> AlterGroups:
    """Group alters by their counts (or only ties, if ``binary``) and hidden pairs."""
    matrices = []
    for one in network.every_slice:
        for ties in map(one.blocks.__getitem__, alter_block_names(one.directed)):
            matrices += [ties.counts.sign() if binary else ties.counts, ties.hidden, ties.held_out]
    return equal_columns(matrices)


def equal_columns(matrices: list[sparse.csr_array], kind: np.ndarray | int = 0) -> AlterGroups:
    """Group the columns that agree in every matrix, and in ``kind``."""
    # A random 64-bit hash of each column: among 10⁶ columns, the odds of a collision are 10⁻⁷.
    rng = np.random.default_rng(0)
    digest = sum(rng.integers(-(2**63), 2**63, one.shape[0]) @ one for one in matrices) + kind
    _, *groups = np.unique(digest, return_index=True, return_inverse=True, return_counts=True)
    return AlterGroups(*groups)


def shared_alters(contacts: sparse.csr_array, weight: np.ndarray | int = 1) -> sparse.csr_array:
    """N × N: how many alters two egos share, each with its ``weight``. The diagonal is empty.

    Past 4,472 egos, alters are left out from the most widely tied down, until the rest join at
    most 2·10⁷ pairs. One service number could otherwise fill the matrix.
    """
    degree = contacts.sum(axis=0)
    counted = degree > 1
    if contacts.shape[0] ** 2 > _MOST_SHARING_PAIRS:
        alters = np.bincount(degree)
        joined = (alters * np.arange(len(alters)) * (np.arange(len(alters)) - 1.0)).cumsum()
        counted &= joined[degree] <= _MOST_SHARING_PAIRS
    shared = sparse.csr_array(contacts.multiply(counted * weight) @ contacts.T, dtype=float)
    shared = shared - sparse.diags_array(shared.diagonal(), format="csr")
    shared.eliminate_zeros()
    shared.sort_indices()
    return shared
