"""Starting values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse

if TYPE_CHECKING:
    from torchlsm.model.module import LatentSpaceModel

# Rounds of averaging over neighbours, by restart. The first start is close to the spectral
# embedding; the others keep enough noise to reach other optima.
_FIRST_SMOOTHING = 40
_SMOOTHING = (2, 4, 0, 8)
_UNSMOOTHED = 2  # the number of a restart that is pure noise


def start_(model: LatentSpaceModel, seed: int) -> None:
    """Random egos, alters among their egos, small covariances, intercepts to match the density."""
    ego_means, alter_means = starting_positions(model, seed, [_UNSMOOTHED])
    for factor, means in ((model.z, ego_means), (model.w, alter_means)):
        variance = min(0.2, 1 / float(factor.precision().mean())) if means.size else 0.2
        factor.assign_(means[0], variance * np.eye(factor.dim))
    dim, scale = model.options.dim, model.options.scale
    for block in model.blocks:
        density = (block.ties.total + 0.5) / (block.pairs.size + 1)
        # Under the prior, E[exp(−|d|²)] = (1 + 4σ²)^(−D/2).
        level = np.log(density) + dim / 2 * np.log1p(4 * scale**2)
        with torch.no_grad():
            model.factors[block.intercept].mean.fill_(level)


def starting_positions(
    model: LatentSpaceModel, seed: int, numbers: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Egos (R, N, D) and alters (R, M, D) for the restarts with these numbers."""
    smoothing = [_SMOOTHING[k % len(_SMOOTHING)] if k else _FIRST_SMOOTHING for k in numbers]
    network, dim, scale = model.network, model.options.dim, model.options.scale
    n, groups = len(network.egos), model.groups
    contacts = network.contacts if groups is None else network.contacts[:, groups.representative]
    contacts = sparse.csr_array(contacts, dtype=float)
    alter_degree = contacts.sum(axis=0)
    to_alters = sparse.csr_array((contacts / (alter_degree + 0.5 / scale**2)).T)
    egos = np.stack([np.random.default_rng([seed, k]).standard_normal((n, dim)) for k in numbers])
    if any(smoothing) and n > dim + 1:
        ties = network.blocks["ego"].counts
        ties = (ties + ties.T).sign().astype(float)
        # Only shared alters say anything about which egos are close.
        shared = contacts * ((alter_degree > 1) * (1 if groups is None else groups.size))
        egos = _smooth(egos, smoothing, ties, sparse.csr_array(shared), to_alters)
    egos *= scale
    return egos, np.stack([to_alters @ points for points in egos])


def _smooth(
    egos: np.ndarray,
    smoothing: list[int],
    ties: sparse.csr_array,
    shared: sparse.csr_array,
    to_alters: sparse.csr_array,
) -> np.ndarray:
    """Subspace iteration with a lazy random walk on the egos."""
    n = egos.shape[1]
    walk = ties + shared @ to_alters
    walk = walk - sparse.diags_array(walk.diagonal())
    degree = walk.sum(axis=1)[:, None]
    # Regularising keeps the leading vectors from settling on small dangling groups.
    damping = degree + degree.mean() / 4 + 1e-9
    rounds = np.array(smoothing)
    for step in range(rounds.max()):
        going = rounds > step
        points = egos[going].transpose(1, 0, 2)
        moved = (walk @ points.reshape(n, -1) / damping).reshape(points.shape) + points / 2
        moved = (moved - moved.mean(axis=0)).transpose(1, 0, 2)
        egos[going] = np.linalg.qr(moved).Q * np.sqrt(n)
    return egos.clip(-3, 3)
