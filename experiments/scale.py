"""Large fits: time, peak memory and accuracy. Each case runs in a process of its own."""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from scipy.spatial import procrustes
from sklearn.metrics import roc_auc_score

import torchlsm as lsm
from experiments.coverage import score
from experiments.datasets import data_path
from experiments.timing import peak_gigabytes

SPREAD, MEAN_DEGREE = 3.0, 10
SIMPLE = {"restarts": 1, "activity": False}


def correlation(truth, estimate):
    return math.sqrt(1 - procrustes(truth, estimate)[2])


def sparse_network(n, seed=0, **options):
    alpha = math.log(MEAN_DEGREE * (1 + 4 * SPREAD**2) / n)
    return lsm.simulate(n, 0, seed, alpha=alpha, prior_scale=SPREAD, **options)


def simulated(n, device, **options):
    network, truth = sparse_network(n)
    start = time.perf_counter()
    fit = lsm.fit(network, device=device, **options)
    seconds, tied = time.perf_counter() - start, network.Y.sum(axis=1) > 0
    match, covered = correlation(truth.positions[tied], fit.positions()[tied]), score(fit, truth)
    alpha = f"alpha off by {covered['alpha_error']:.4f} with sd {covered['alpha_sd']:.4f}"
    return fit, seconds, f"correlation {match:.3f}, {covered['positions']:.1%} covered, {alpha}"


def split(name, device):
    train, test = (pd.read_csv(data_path(f"splits/{name}.{x}.csv.gz")) for x in ("train", "test"))
    nodes = range(max(train.max().max(), test.max().max()) + 1)
    network = lsm.read_edges(train, egos=nodes)
    start = time.perf_counter()
    fit = lsm.fit(network, restarts=1, device=device)
    seconds, test = time.perf_counter() - start, test[test["source"] != test["target"]]
    auc = roc_auc_score(test["tie"], fit.link_probabilities(test[["source", "target"]]))
    return fit, seconds, f"AUC {auc:.4f}"


def investigation(device):
    """2,000 egos and about 10⁶ seen alters, from a CSV file to the saved fit."""
    network, truth = lsm.simulate(2000, 1_500_000, alpha=-2.5, beta=-5.5, activity_scale=0.5)
    with tempfile.TemporaryDirectory() as folder:
        rows = []
        for ties, partners in ((network.Y, network.egos), (network.X, network.alters)):
            source, target = ties.tocoo().coords
            ends = {"source": pd.Index(network.egos)[source], "target": pd.Index(partners)[target]}
            rows.append(pd.DataFrame(ends))
        pd.concat(rows).to_csv(calls := Path(folder) / "calls.csv", index=False)
        egos = network.egos
        del network, rows, ends
        start = time.perf_counter()
        fit = lsm.fit(lsm.read_edges(calls, egos=egos), device=device)
        fit.save(Path(folder) / "fit.lsm")
        seconds = time.perf_counter() - start
    covered = score(fit, truth)["positions"]
    match, beta = (
        correlation(truth.positions, fit.positions()),
        fit.coefficients().loc["beta", "mean"],
    )
    return fit, seconds, f"correlation {match:.3f}, {covered:.1%} covered, beta {beta:.3f} for -5.5"


CASES = {
    "grqc": lambda device: split("grqc", device),
    "facebook": lambda device: split("facebook", device),
    "1e4": lambda device: simulated(10**4, device, **SIMPLE),
    "1e5": lambda device: simulated(10**5, device, **SIMPLE),
    "1e6": lambda device: simulated(10**6, device, **SIMPLE),
    "1e6-default": lambda device: simulated(10**6, device),
    "1e6-quick": lambda device: simulated(10**6, device, calibrate=False, **SIMPLE),
    "investigation": investigation,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if len(arguments.cases) > 1:
        for case in arguments.cases:
            command = [sys.executable, "-m", __spec__.name, case, "--device", arguments.device]
            subprocess.run(command, check=True)
    else:
        lsm.fit(lsm.simulate(10, 0)[0], calibrate=False)  # imports are not part of the fit
        fit, seconds, accuracy = CASES[arguments.cases[0]](arguments.device)
        print(
            f"{arguments.cases[0]}: {fit.network}, {seconds:.1f} s, {peak_gigabytes():.1f} GB, "
            f"{accuracy}, {len(fit.trace) - 1} iterations by {'/'.join(fit.search.plan.sums)}"
        )
