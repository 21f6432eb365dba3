"""Recovery of known coefficients, on networks simulated here without the library's own sampler."""

import argparse

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit

import torchlsm as lsm
from experiments.datasets import NO_ADDITIONS

# Family, direction and the number of alters before selection.
CASES = {
    "undirected": ("bernoulli", False, 0),
    "directed": ("bernoulli", True, 0),
    "poisson": ("poisson", False, 0),
    "negative binomial": ("negative_binomial", True, 0),
    "with alters": ("bernoulli", False, 400),
}


def simulate(family, directed, n_alters, seed, n=50):
    """A network, its terms and their true coefficients. Only senders' age matters if directed."""
    rng, total = np.random.default_rng(seed), n + n_alters
    labels = [str(k) for k in range(total)]
    age, gang = rng.normal(40, 10, total), rng.integers(3, size=total)
    seconds = rng.exponential(1800, (total, total))
    seconds += seconds.T
    truth = {"alpha": -0.5, "age": 0.03, "gang": 1.0, "seconds": -2e-4} | (
        {"beta": -2.0} if n_alters else {}
    )
    positions = rng.normal(size=(total, 2))
    eta = np.where(np.arange(total) < n, truth["alpha"], truth.get("beta", 0))
    eta = eta + truth["age"] * (age[:, None] + age * (not directed)) + truth["seconds"] * seconds
    eta = eta + truth["gang"] * (gang[:, None] == gang) - cdist(positions, positions, "sqeuclidean")
    if family == "bernoulli":
        ties = rng.random(eta.shape) < expit(eta)
    else:
        ties = rng.poisson(
            np.exp(eta) * (1 if family == "poisson" else rng.gamma(0.5, 2, eta.shape))
        )
    ties = ties * ~np.eye(total, dtype=bool)
    ties = ties if directed else np.triu(ties) + np.triu(ties).T
    network = lsm.EgoNetwork.from_matrices(
        ties[:n, :n], ties[:n, n:] if n_alters else None, directed
    )
    terms = [
        lsm.NodeCovariate("age", pd.Series(age, labels), "sender" if directed else "both"),
        lsm.Homophily("gang", pd.Series(gang, labels)),
        lsm.PairCovariate("seconds", pd.DataFrame(seconds, labels, labels)),
    ]
    return network.filter_alters(1), terms, pd.Series(truth)


def recover(case, seed, **options):
    """For each coefficient: the truth, the estimate and whether the 95% interval covers."""
    network, terms, truth = simulate(*CASES[case], seed)
    table = lsm.fit(network, family=CASES[case][0], terms=terms, **options).coefficients()
    table = table.assign(truth=truth).dropna()
    return table.assign(covered=table["truth"].between(table["lower"], table["upper"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--sets", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.cases:
        runs = pd.concat(recover(name, seed, **NO_ADDITIONS) for seed in range(arguments.sets))
        means = runs.groupby("term", sort=False)[["truth", "mean", "sd", "covered"]].mean()
        print(name, means.to_string(float_format="{:.3g}".format), sep="\n", flush=True)
