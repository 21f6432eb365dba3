"""How often 95% regions hold the truth, on networks simulated from the model.

python -m experiments.coverage [STUDY ...] [--sets N]
python -m experiments.coverage --thresholds
"""

import argparse
import warnings
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes
from scipy.stats import chi2

import torchlsm as lsm
from experiments.timing import timed
from torchlsm.inference import plan


@dataclass
class Study:
    design: dict  # for `simulate`
    sets: int
    options: dict = field(default_factory=dict)  # for `fit`
    hidden: float = 0  # ego–alter pairs: their share, or their number
    covariate: bool = False  # of the alters, with no effect

    def data(self, seed):
        """A network, its truth, and the options of its fit."""
        network, truth = lsm.simulate(seed=seed, **self.design)
        rng, options = np.random.default_rng([seed, 1]), dict(self.options)
        n, m = network.X.shape
        if self.hidden:
            cells = rng.choice(n * m, round(self.hidden * (n * m) ** (self.hidden < 1)), False)
            ends = network.labels[cells // m], network.labels[n + cells % m]
            network = network.hide(zip(*ends, strict=True))
        if self.covariate:
            noise = pd.Series(rng.normal(size=m), network.alters)
            options["terms"], truth.coefficients["noise"] = [lsm.NodeCovariate("noise", noise)], 0
        return network, truth, options


def case(n_egos, n_alters, alpha=1.5, beta=-1.0, scale=1.0, activity=0.5, **others):
    design = {"n_egos": n_egos, "n_alters": n_alters, "alpha": alpha, "beta": beta}
    return design | {"prior_scale": scale, "activity_scale": activity} | others


SMALL, MANY_EGOS = case(20, 800), case(210, 70_000, -1, -4.5)
STUDIES = {
    "alters, paper": Study(SMALL, 100, {"preset": "paper"}),
    "alters, uncalibrated": Study(SMALL, 20, {"calibrate": False}),
    "alters": Study(SMALL, 20),
    "alters, degree 2": Study(case(20, 800, activity=0, min_degree=2), 20),
    "alters, wide": Study(case(40, 3000, scale=3), 4),
    "alters, hidden": Study(SMALL, 10, hidden=0.1),
    "alters, covariate": Study(SMALL, 10, covariate=True),
    "60 nodes, paper": Study(case(60, 0), 100, {"preset": "paper"}),
    "60 nodes": Study(case(60, 0), 30),
    "300 nodes, wide": Study(case(300, 0, 0, scale=3), 10),
    "600 nodes": Study(case(600, 0, -2), 10),
    "600 nodes, wide": Study(case(600, 0, 0, scale=3, activity=0), 10),
    "3,000 nodes, wide": Study(case(3000, 0, -1.5, scale=3), 4),
    "6,000 nodes": Study(case(6000, 0, -4.5), 4),
    "6,000 nodes, wide": Study(case(6000, 0, -2, scale=3), 3),
    "210 egos": Study(MANY_EGOS, 4),
    "210 egos, hidden": Study(MANY_EGOS, 4, hidden=8),
    "210 egos, covariate": Study(MANY_EGOS, 4, covariate=True),
    "600 egos": Study(case(600, 50_000, -2, -5), 4),
    "300 egos, wide": Study(case(300, 25_000, 0, -2.5, scale=3), 4),
}
# One network, fitted with a limit moved to either side of it.
THRESHOLDS = {
    "HMC, with alters": (Study(case(201, 5000, -1, -4.5, activity=0.7), 1), "MAX_HMC_COST"),
    "HMC, without": (Study(case(520, 0, 0, scale=3), 1), "MAX_HMC_COST"),
    "heavy tail": (Study(case(1000, 0, -1, scale=3), 1), "MAX_HEAVY_TAILED_NODES"),
    "large search": (Study(case(1000, 0, -1, scale=3), 1), "LARGE_CELLS"),
    "integral": (Study(SMALL, 1), "MAX_EGO_NODES"),
}


def score(fit, truth):
    """The share of ego positions covered, after the truth is turned and shifted onto the map."""
    centres, true = fit.positions().to_numpy(), truth.positions.to_numpy()
    centres, true = centres - centres.mean(0), true - true.mean(0)
    errors = true @ orthogonal_procrustes(true, centres)[0] - centres
    squared = np.einsum("ia,iab,ib->i", errors, np.linalg.inv(fit.position_covariances()), errors)
    scores = {"positions": np.mean(squared <= chi2.ppf(0.95, centres.shape[1]))}
    scores["positions_sd"] = np.median(np.linalg.det(fit.position_covariances())) ** 0.25
    for name, value in truth.coefficients.items():
        row = fit.coefficients().loc[name]
        scores[name] = row["lower"] <= value <= row["upper"]
        scores |= {f"{name}_error": row["mean"] - value, f"{name}_sd": row["sd"]}
    return scores


def scores(study, seeds):
    rows = []
    for network, truth, options in map(study.data, seeds):
        fit, seconds = timed(lambda: lsm.fit(network, **options))  # noqa: B023
        run = {"converged": fit.converged, "hmc": fit.posterior.method == "hmc", "seconds": seconds}
        rows.append(score(fit, truth) | run)
    return pd.DataFrame(rows, dtype=float)


def across(study, limit):
    """Widths past the limit over those before it, and the coverage on each side."""
    sides = []
    for value in (10**12, 0):
        with mock.patch.object(plan, limit, value):
            sides.append(scores(study, range(study.sets)).mean())
    ratios = (sides[1] / sides[0]).filter(like="_sd")
    return pd.concat([ratios, pd.Series([one["positions"] for one in sides], ["before", "past"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"of {list(STUDIES)}, or {list(THRESHOLDS)}")
    parser.add_argument("--sets", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--thresholds", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # the share that converged is reported
    for name in arguments.studies or (THRESHOLDS if arguments.thresholds else STUDIES):
        if name in THRESHOLDS:
            means = across(*THRESHOLDS[name])
        else:
            seeds = arguments.first_seed + np.arange(arguments.sets or STUDIES[name].sets)
            means = scores(STUDIES[name], seeds.tolist()).mean()
        print(f"{name:22}", means.round(3).to_dict(), flush=True)
