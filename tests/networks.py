"""Small networks and models for the tests."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import torch
from scipy.spatial.distance import cdist

import torchlsm as lsm

KARATE = json.loads((Path(__file__).parent / "fixtures" / "karate_lvm4net.json").read_text())


def karate_model(state=None):
    model = lsm.LatentSpaceModel(
        lsm.EgoNetwork.from_networkx(nx.karate_club_graph()), preset="paper"
    )
    if state:
        model.z.assign_(state["z_mean"], state["z_covariance"])
        model.alpha.assign_(state["alpha_mean"], state["alpha_variance"])
    return model


def random_matrices(n=6, m=9, directed=False, hidden=0.1, seed=0):
    """Counts with NaN for unobserved pairs: Y, and a list of one or two X."""
    rng = np.random.default_rng(seed)

    def draw(columns):
        counts = rng.poisson(2.0, (n, columns)) * (rng.random((n, columns)) < 0.45)
        return np.where(rng.random((n, columns)) < hidden, np.nan, counts)

    y = draw(n)
    y = y if directed else np.triu(y, 1) + np.triu(y, 1).T
    np.fill_diagonal(y, 0)
    return y, [draw(m) for _ in range(1 + directed)]


def random_network(n=6, m=9, directed=False, hidden=0.1, seed=0):
    y, xs = random_matrices(n, m, directed, hidden, seed)
    x = tuple(xs) if directed else xs[0]
    return lsm.EgoNetwork.from_matrices(y, x if m else None, directed=directed)


def planted_groups(seed, n_egos=30, n_alters=1500, groups=3):
    """Groups 2.6 apart with a spread of 0.4, or one standard normal cloud; and each ego's group."""
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * np.arange(groups) / groups
    centres = 1.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    group = np.arange(n_egos + n_alters) % groups
    points = rng.normal(centres[group], 0.4 if groups > 1 else 1)
    logit = np.where(np.arange(len(points)) < n_egos, 0.5, -1.0)
    logit = logit - cdist(points[:n_egos], points, "sqeuclidean")
    among, towards = np.split(rng.logistic(size=logit.shape) < logit, [n_egos], axis=1)
    among, towards = np.triu(among, 1), towards[:, towards.any(0)]
    network = lsm.EgoNetwork.from_matrices(among | among.T, towards if n_alters else None)
    return network, group[:n_egos]


def quick_fit(network, **options):
    return lsm.fit(network, restarts=1, calibrate=False, **options)


@torch.no_grad()
def jitter(model, seed=0, size=0.3):
    """Move every parameter off its start, so that no term of a formula vanishes by accident."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        parameter += size * torch.randn(parameter.shape, generator=generator).to(parameter)
    return model
