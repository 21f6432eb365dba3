"""Five-fold prediction of ego–ego pairs on real networks, averaged over three fold seeds."""

import argparse

import pandas as pd

import torchlsm as lsm
from experiments.datasets import real

MODELS = {
    "paper's preset": {"preset": "paper"},
    "default": {},
    "default + SharedAlters": {"terms": [lsm.SharedAlters()]},
}


def study(network, seeds):
    runs = [
        lsm.cross_validate(network, seed=seed, **options).rename(index={"model": name})
        for seed in range(seeds)
        for name, options in MODELS.items()
    ]
    return pd.concat(runs).groupby("model", sort=False)[["auc", "log_loss"]].mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["nodobo", "enron37"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.networks:
        print(name, study(real(name), arguments.seeds).round(3), sep="\n", flush=True)
