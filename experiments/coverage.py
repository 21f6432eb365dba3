"""How often 95% regions hold the truth, on networks simulated from the model."""

import argparse
from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes
from scipy.stats import chi2

import torchlsm as lsm
from torchlsm.inference import plan

INVESTIGATION = {"n_egos": 28, "n_alters": 2500}
PAPER, PLAIN = {"preset": "paper"}, {"activity": False}
# Each study's options for `simulate`, and for `fit`.
STUDIES = {
    "degree>=1, paper": (INVESTIGATION, PAPER),
    "degree>=1, no activity": (INVESTIGATION, PLAIN),
    "degree>=2, paper": (INVESTIGATION | {"min_degree": 2}, PAPER),
    "degree>=2, no activity": (INVESTIGATION | {"min_degree": 2}, PLAIN),
    "degree>=2, default": (INVESTIGATION | {"min_degree": 2}, {}),
    "activity data, paper": (INVESTIGATION | {"activity_scale": 0.7}, PAPER),
    "activity data, default": (INVESTIGATION | {"activity_scale": 0.7}, {}),
    "no alters, paper": ({"n_egos": 60, "n_alters": 0}, PAPER),
    "no alters, default": ({"n_egos": 60, "n_alters": 0}, {}),
}
# These are past the size limits of the full stage, or are made to be.
LARGE_STUDIES = {
    "local, sparse": ({"n_egos": 3000, "n_alters": 0, "alpha": -3.0}, {}),
    "local, spread out": (
        {"n_egos": 3000, "n_alters": 0, "alpha": -1.5, "prior_scale": 3.0},
        {},
    ),
    "local, alters": ({"n_egos": 300, "n_alters": 20_000, "alpha": -1.0, "beta": -3.0}, {}),
    "Laplace": (INVESTIGATION | {"min_degree": 2}, PLAIN),
}


def score(fit, truth):
    """The share of ego positions covered, after the truth is turned and shifted onto the map."""
    centres, true = fit.positions().to_numpy(), truth.positions.to_numpy()
    centres, true = centres - centres.mean(0), true - true.mean(0)
    errors = true @ orthogonal_procrustes(true, centres)[0] - centres
    squared = np.einsum("ia,iab,ib->i", errors, np.linalg.inv(fit.position_covariances()), errors)
    scores = {"positions": np.mean(squared <= chi2.ppf(0.95, centres.shape[1]))}
    for name, value in truth.coefficients.items():
        row = fit.coefficients().loc[name]
        scores |= {
            name: row["lower"] <= value <= row["upper"],
            f"{name}_error": row["mean"] - value,
        }
    return scores


def study(design, options, sets):
    simulated = (lsm.simulate(seed=seed, **design) for seed in range(sets))
    return pd.DataFrame([score(lsm.fit(net, **options), truth) for net, truth in simulated]).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "studies", nargs="*", default=list(STUDIES), help=f"also {list(LARGE_STUDIES)}"
    )
    parser.add_argument("--sets", type=int, default=100)
    arguments = parser.parse_args()
    for name in arguments.studies:
        limit = 0 if name == "Laplace" else plan.MAX_SAMPLED_DISTINCT_ALTERS
        with mock.patch.object(plan, "MAX_SAMPLED_DISTINCT_ALTERS", limit):
            means = study(*(STUDIES | LARGE_STUDIES)[name], arguments.sets)
        print(f"{name:26}", means.round(3).to_dict(), flush=True)
