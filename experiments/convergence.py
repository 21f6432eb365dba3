"""Whether default fits of real networks converge, and agree between seeds and between halves.

python -m experiments.convergence seeds [NETWORK ...]
python -m experiments.convergence halves [NETWORK ...]
"""

import argparse
import warnings
from itertools import combinations

import arviz
import numpy as np
from sklearn.metrics import adjusted_rand_score

import torchlsm as lsm
from experiments.datasets import data_path, real
from experiments.timing import timed

NETWORKS = {
    "demo": lambda: (lsm.read_edges((case := lsm.simulate_case()).log, case.egos), {}),
    "nodobo": lambda: (real("nodobo"), {}),
    "enron37": lambda: (real("enron37"), {}),
    "lazega": lambda: (real("lazega", directed=True), {}),
    "football": lambda: (lsm.read_edges(data_path("groups/football.edges.csv")), {}),
    "nodobo-poisson": lambda: (real("nodobo"), {"family": "poisson"}),
    "nodobo-negative-binomial": lambda: (real("nodobo"), {"family": "negative_binomial"}),
    "eu_core": lambda: (lsm.read_edges(data_path("groups/eu_core.edges.csv")), {}),
}
_MOST_PAIRS = 1000


def distance_draws(z):
    """From positions (chains, draws, egos, D), those of up to 1,000 pairs."""
    pairs = np.column_stack(np.triu_indices(z.shape[2], 1))
    first, second = np.random.default_rng(1).permutation(pairs)[:_MOST_PAIRS].T
    return arviz.convert_to_dataset(np.linalg.norm(z[:, :, first] - z[:, :, second], axis=-1))


def by_arviz(fit):
    draws = fit.to_arviz().posterior
    coefficients = draws[list(fit.coefficients().index)]
    return {
        "r_hat": float(arviz.rhat(coefficients).to_array().max()),
        "ess": float(arviz.ess(coefficients).to_array().min()),
        "distances_mixed": float(
            (arviz.rhat(distance_draws(draws["z"].values))["x"] <= 1.05).mean()
        ),
    }


def disjoint(first, second):
    """The share of distances whose two intervals do not meet."""
    one, other = first.distances(), second.distances()
    return float(((one["lower"] > other["upper"]) | (other["lower"] > one["upper"])).mean())


def agreeing(first, second):
    """The share of distances whose difference is within 1.96 of its own standard deviations."""
    one, other = first.distances(), second.distances()
    return float(
        (abs(one["mean"] - other["mean"]) <= 1.96 * np.hypot(one["sd"], other["sd"])).mean()
    )


def seeds(network, options):
    fits = []
    for seed in (0, 1):
        fit, seconds = timed(lambda: lsm.fit(network, seed=seed, **options))  # noqa: B023
        fits.append(fit)
        figures = {name: round(value, 3) for name, value in by_arviz(fit).items()}
        yield f"seed {seed}: {seconds:.1f} s, converged {fit.converged}, {figures}"
    groups = adjusted_rand_score(*(fit.clusters()["cluster"] for fit in fits))
    yield f"{disjoint(*fits):.2%} of distance intervals disjoint; ARI of groups {groups:.2f}"


def split(network, seed):
    """Two networks with half of the alters each, and half of the ego pairs hidden."""
    rng = np.random.default_rng(seed)
    alters, pairs = rng.permutation(len(network.alters)), list(combinations(network.egos, 2))
    pairs = rng.permutation(np.array(pairs, object))
    return [network.select_alters(np.sort(alters[k::2])).hide(pairs[k::2]) for k in (0, 1)]


def halves(network, options):
    for seed in range(3):
        fits = [lsm.fit(half, **options) for half in split(network, seed)]
        yield (
            f"split {seed}: {agreeing(*fits):.1%} agree, {disjoint(*fits):.1%} disjoint, "
            f"converged {[fit.converged for fit in fits]}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["seeds", "halves"])
    parser.add_argument("networks", nargs="*", help=f"of {list(NETWORKS)}")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # convergence is reported
    lsm.fit(lsm.simulate(5, 0)[0], calibrate=lsm.Calibration(128))  # imports are no part of a fit
    check, usual = (
        (seeds, NETWORKS) if arguments.check == "seeds" else (halves, ["nodobo", "enron37"])
    )
    for name in arguments.networks or usual:
        for line in check(*NETWORKS[name]()):
            print(f"{name}, {line}", flush=True)
