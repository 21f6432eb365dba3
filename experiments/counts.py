"""A predictive check of the distribution of call counts, for each count family."""

import numpy as np
from scipy import sparse

import torchlsm as lsm
from experiments.datasets import NO_ADDITIONS, real


def tie_counts(network):
    return np.concatenate([sparse.triu(network.Y).data, network.X.data])


def shares(network):
    """Of ties, by doubling bins of their count: 1, 2–3, 4–7 and so on."""
    counts = tie_counts(network)
    return np.bincount(np.log2(counts).astype(int), minlength=22) / len(counts)


if __name__ == "__main__":
    for name, options in (("nodobo", {}), ("montagna", {"count": "weight"})):
        network = real(name, **options)
        print(f"{name}: {len(tie_counts(network))} ties, largest count {tie_counts(network).max()}")
        for family in ("poisson", "negative_binomial"):
            fit = lsm.fit(network, family=family, **NO_ADDITIONS)
            drawn = fit.sample(100)
            distance = abs(np.mean([shares(one) for one in drawn], 0) - shares(network)).sum() / 2
            ties = np.quantile([one.n_ego_ties + one.n_alter_ties for one in drawn], [0.025, 0.975])
            largest = np.quantile([tie_counts(one).max() for one in drawn], [0.025, 0.975])
            print(
                f"  {family}: counts off by {distance:.3f} in total variation; 95% of draws have "
                f"{ties.round()} ties and a largest count in {largest.round()}",
                *(caution for caution in fit.warnings if "sampler" in caution),
                flush=True,
            )
