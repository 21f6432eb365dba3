"""Ten restarts beside ten starts of the dense baseline, and the peers' test cases."""

import argparse
import math
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import procrustes
from sklearn.metrics import log_loss, roc_auc_score

import torchlsm as lsm
from experiments.baseline import dense_fit
from experiments.datasets import peer_case
from experiments.timing import timed


def against_baseline(case, options, device):
    network = peer_case(case)[0]
    fit_here = partial(lsm.fit, network, device=device, **options)
    fit_here()  # imports are not part of the fit
    ours, theirs = [], []
    for seed in range(options["restarts"]):  # in turns, so that both meet the same noise
        theirs.append(timed(partial(dense_fit, network, seed)))
        ours.append(timed(partial(fit_here, seed=seed)))
    (elbo, egos), fit = max((result for result, _ in theirs), key=lambda r: r[0]), ours[0][0]
    slow, fast = sum(seconds for _, seconds in theirs), np.median([s for _, s in ours])
    print(
        f"{case}: baseline {slow:.1f} s, ELBO {elbo:.2f}; torchlsm {fast:.3f} s, ELBO "
        f"{fit.elbo:.2f}; {slow / fast:.0f} times faster; Procrustes correlation "
        f"{math.sqrt(1 - procrustes(egos, fit.positions())[2]):.5f}"
    )


def on_peer_case(case, estimators, device):
    network, test, _ = peer_case(case)
    pairs = test[["source", "target"]]
    for name, options in estimators.items():
        fit, seconds = timed(partial(lsm.fit, network.hide(pairs), device=device, **options), 3)
        chances = fit.link_probabilities(pairs)
        auc, loss = roc_auc_score(test["tie"], chances), log_loss(test["tie"], chances)
        print(f"{case}, {name}: {seconds:.2f} s, AUC {auc:.4f}, log-loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, default=Path("configs/benchmarks/speed.toml"))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    config = tomllib.loads(arguments.config.read_text())
    against_baseline(config["baseline"]["case"], config["baseline"]["fit"], arguments.device)
    for case in config["peers"]["cases"]:
        on_peer_case(case, config["peers"]["fit"], arguments.device)
