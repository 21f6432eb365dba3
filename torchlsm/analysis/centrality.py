"""Who is central: near everyone else in the latent space."""

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis.estimates import COLUMNS, ego_draws, summarise_draws
from torchlsm.inference.posterior import Posterior
from torchlsm.model.geometries import Geometry
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import strips

_MOST_PARTNERS = 500  # egos against which a geometry's own distance is averaged


def centrality(posterior: Posterior) -> pd.DataFrame:
    network = posterior.model.network
    n = len(network.egos)
    remoteness, ranks = [], []
    for points in ego_draws(posterior):
        squares = _squared_distances(posterior.model, points)
        remoteness.append(np.sqrt(squares / max(n - 1, 1), dtype=np.float32))
        ranks.append(_ranks(squares))
    table = pd.DataFrame(
        summarise_draws(torch.from_numpy(np.stack(remoteness))),
        pd.Index(network.egos, name="label"),
        COLUMNS,
    )
    best, worst = np.quantile(np.stack(ranks), [0.025, 0.975], axis=0, method="nearest")
    # Whoever is always fairly central can lead on average, and yet in no single draw.
    rank = _ranks(table["mean"].to_numpy())
    return table.assign(
        rank=rank,
        rank_lower=np.minimum(best, rank),
        rank_upper=np.maximum(worst, rank),
        ego_ties=(network.Y + network.Y.T).sign().sum(axis=1),
        alter_ties=network.contacts.sum(axis=1),
    ).sort_values("rank")


@torch.no_grad()
def _squared_distances(model: JointModel, points: np.ndarray) -> np.ndarray:
    """From each point to all, summed. Straight ones follow from distances to the centroid."""
    n, geometry = len(points), model.geometry
    if type(geometry).distance is Geometry.distance:
        squares = np.square(points - points.mean(0)).sum(1)
        return n * squares + squares.sum()
    cloud = model.like.new_tensor(points)
    others = cloud[:: 1 + n // _MOST_PARTNERS]
    parts = (
        geometry.distance(cloud[run, None], others) for run in strips(others.numel(), n, cloud)
    )
    return n * torch.cat([part.square().mean(1) for part in parts]).cpu().numpy()


def _ranks(values: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(values), np.int32)
    ranks[values.argsort()] = np.arange(1, len(values) + 1)
    return ranks
