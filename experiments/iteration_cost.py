"""The cost of one iteration with direction and three covariates, beside one without."""

from functools import partial

import numpy as np
import pandas as pd

import torchlsm as lsm
from experiments.timing import timed


def models(n_egos, n_alters):
    plain = lsm.simulate(n_egos, n_alters, min_degree=0)[0]
    other = lsm.simulate(n_egos, n_alters, seed=1, min_degree=0)[0]
    directed = lsm.EgoNetwork.from_matrices(plain.Y, (plain.X, other.X) if n_alters else None, True)
    rng, labels = np.random.default_rng(0), directed.labels
    terms = [
        lsm.NodeCovariate("age", pd.Series(rng.normal(size=len(labels)), labels), "sender"),
        lsm.Homophily("gang", pd.Series(rng.integers(4, size=len(labels)), labels)),
        lsm.PairCovariate(
            "km", pd.DataFrame(rng.random((n_egos, len(labels))), directed.egos, labels)
        ),
    ]
    return lsm.LatentSpaceModel(plain), lsm.LatentSpaceModel(directed, terms=terms)


def gradient(model):
    model.elbo().backward()


if __name__ == "__main__":
    for size in ((28, 2700), (200, 5000), (1000, 0)):
        for name, step in (("gradient", gradient), ("em_step", lsm.LatentSpaceModel.em_step)):
            both = models(*size)  # timed in turns, so that both meet the same noise
            seconds = [[timed(partial(step, model))[1] for model in both] for _ in range(20)]
            plain, rich = np.median(seconds, axis=0)
            print(f"{size}, {name}: {plain * 1e3:.1f} ms, ratio {rich / plain:.1f}")
