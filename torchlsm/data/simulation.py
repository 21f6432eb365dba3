"""Simulated wiretap investigations with a known truth."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

from torchlsm.data.labels import position_table
from torchlsm.data.nearby import draw_nearby
from torchlsm.data.network import EGO_BLOCK, EgoNetwork, Ties

_PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Truth:
    """What a simulated network was drawn from."""

    positions: pd.DataFrame
    alter_positions: pd.DataFrame
    coefficients: pd.Series


def simulate(
    n_egos: int = 28,
    n_alters: int = 6000,
    seed: int = 0,
    *,
    dim: int = 2,
    alpha: float = 1.5,
    beta: float = -1.0,
    prior_scale: float = 1.0,
    activity_scale: float = 0.0,
    min_degree: int = 1,
) -> tuple[EgoNetwork, Truth]:
    """Draw an undirected binary network from the model.

    ``n_alters`` counts people before selection: only those tied to at least ``min_degree`` egos
    enter the network. ``activity_scale`` is the standard deviation of every activity effect.
    """
    rng = np.random.default_rng(seed)
    z = rng.normal(0, prior_scale, (n_egos, dim))
    w = rng.normal(0, prior_scale, (n_alters, dim))
    among_egos, towards_alters = rng.normal(0, activity_scale, (2, n_egos))
    of_alters = rng.normal(0, activity_scale, n_alters)

    def ties(partners: np.ndarray, row_shift: np.ndarray, shift: np.ndarray) -> sparse.csr_array:
        sides = (z, row_shift), (partners, shift)
        found = draw_nearby(*sides, lambda eta: np.logaddexp(0, eta), partners is z, rng)
        if found is not None:
            return sparse.csr_array((np.ones(len(found[0]), bool), found), (n_egos, len(partners)))
        strips = []
        n_strips = 1 + n_egos * len(partners) // _PAIRS_AT_ONCE
        for part in np.array_split(np.arange(len(partners)), n_strips):
            logit = row_shift[:, None] + shift[part] - cdist(z, partners[part], "sqeuclidean")
            strips.append(sparse.csr_array(rng.logistic(size=logit.shape) < logit))
        return sparse.hstack(strips, format="csr")

    upper = sparse.triu(ties(z, alpha + among_egos, among_egos), k=1)
    contacts = ties(w, beta + towards_alters, of_alters)
    seen = np.flatnonzero(contacts.sum(axis=0) >= min_degree)
    network = EgoNetwork(
        egos=_numbered("E", n_egos),
        alters=_numbered("A", len(seen)),
        blocks={EGO_BLOCK: Ties.of(upper + upper.T), "alter": Ties.of(contacts[:, seen])},
        notes=(f"Simulated data (seed {seed}): these are not real people.",),
        min_degree=min_degree,
    )
    coefficients = {"alpha": alpha, "beta": beta} if len(seen) else {"alpha": alpha}
    return network, Truth(
        position_table(z, network.egos),
        position_table(w[seen], network.alters),
        pd.Series(coefficients),
    )


def _numbered(prefix: str, n: int) -> tuple[str, ...]:
    return tuple(map(f"{prefix}{{:0{len(str(n))}}}".format, range(1, n + 1)))
