"""Alters with the same ties, which can share one solution."""

from dataclasses import dataclass

import numpy as np

from torchlsm.data.network import EgoNetwork


@dataclass(frozen=True)
class AlterGroups:
    representative: np.ndarray  # one alter of each group
    group: np.ndarray  # the group of each alter
    size: np.ndarray


def equal_alters(network: EgoNetwork, binary: bool, kind: np.ndarray | int = 0) -> AlterGroups:
    """Group alters by their counts (or only ties, if ``binary``), hidden pairs and ``kind``."""
    # A random 64-bit hash of each column: among 10⁶ columns, the odds of a collision are 10⁻⁷.
    rng = np.random.default_rng(0)
    digest = np.zeros(len(network.alters), dtype=np.int64) + kind
    for ties in network.alter_blocks:
        for matrix in (ties.counts.sign() if binary else ties.counts, ties.hidden):
            digest += rng.integers(-(2**63), 2**63, len(network.egos)) @ matrix
    _, *groups = np.unique(digest, return_index=True, return_inverse=True, return_counts=True)
    return AlterGroups(*groups)
