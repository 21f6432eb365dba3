"""Who is central: near everyone else in the latent space."""

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis.estimates import COLUMNS, ego_draws, summarise_draws
from torchlsm.inference.posterior import Posterior


def centrality(posterior: Posterior) -> pd.DataFrame:
    network = posterior.model.network
    n = len(network.egos)
    remoteness, ranks = [], []
    for points in ego_draws(posterior):
        # The mean squared distance to the others follows from distances to the centroid.
        squares = np.square(points - points.mean(0)).sum(1)
        remoteness.append(np.sqrt((n * squares + squares.sum()) / max(n - 1, 1), dtype=np.float32))
        ranks.append(_ranks(squares))
    table = pd.DataFrame(
        summarise_draws(torch.from_numpy(np.stack(remoteness))),
        pd.Index(network.egos, name="label"),
        COLUMNS,
    )
    best, worst = np.quantile(np.stack(ranks), [0.025, 0.975], axis=0, method="nearest")
    return table.assign(
        rank=_ranks(table["mean"].to_numpy()),
        rank_lower=best,
        rank_upper=worst,
        ego_ties=(network.Y + network.Y.T).sign().sum(axis=1),
        alter_ties=network.contacts.sum(axis=1),
    ).sort_values("rank")


def _ranks(values: np.ndarray) -> np.ndarray:
    ranks = np.empty(len(values), np.int32)
    ranks[values.argsort()] = np.arange(1, len(values) + 1)
    return ranks
