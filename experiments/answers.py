"""How often substitutes() finds what was planted.

python -m experiments.answers splits
TORCHLSM_DATA=... python -m experiments.answers nodobo --repeats 8
"""

import argparse

import numpy as np
import pandas as pd
from scipy import sparse

import torchlsm as lsm
from experiments.datasets import real

TWIN = "twin"
LEAST_CONTACTS = 10  # of an ego that is split


def split_ego(network, seed, calls_per_tie=1):
    """A coin gives each call of a random ego to it or to ``TWIN``. Returns the ego too.

    ``calls_per_tie`` is the mean of a geometric number that multiplies each count.
    """
    rng = np.random.default_rng(seed)
    ties = sparse.hstack([sparse.triu(network.Y), network.X], format="csr").tocoo()
    ends = network.labels.to_numpy()[np.column_stack([ties.row, ties.col])]
    degrees = pd.Series(ends.ravel()).value_counts().reindex(network.egos)
    ego = str(rng.choice(degrees.index[degrees >= LEAST_CONTACTS]))
    counts = ties.data * rng.geometric(1 / calls_per_tie, len(ends))
    moved = rng.binomial(counts, 0.5) * (ends == ego).any(1)
    calls = pd.DataFrame(np.vstack([ends, np.where(ends == ego, TWIN, ends)]), columns=["a", "b"])
    calls["n"] = np.concatenate([counts - moved, moved])
    return lsm.read_edges(calls[calls["n"] > 0], [*network.egos, TWIN], "a", "b", "n"), ego


def rank_of_twin(fit, ego):
    """From 1; infinite if the pair is not among the first 50."""
    pairs = [set(pair) for pair in fit.substitutes(50).index]
    return pairs.index({ego, TWIN}) + 1 if {ego, TWIN} in pairs else np.inf


def measure_splits(name, splits, **options):
    ranks = [rank_of_twin(lsm.fit(network, **options), ego) for network, ego in splits]
    hits = sum(rank <= 3 for rank in ranks)
    print(f"{name}: {hits} of {len(ranks)} in the top three; ranks {ranks}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["splits", "nodobo", "enron37"])
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--preset")
    given = parser.parse_args()
    seeds = range(given.repeats)
    if given.what == "splits":
        for calls in (1, 3):
            splits = (split_ego(lsm.simulate(seed=seed)[0], seed, calls) for seed in seeds)
            measure_splits(f"Simulated, {calls} calls per tie", splits, preset=given.preset)
    else:
        network = real(given.what)
        splits = (split_ego(network, seed) for seed in seeds)
        measure_splits(given.what, splits, preset=given.preset)


if __name__ == "__main__":
    main()
