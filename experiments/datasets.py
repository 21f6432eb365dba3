"""The third-party networks, from the folder that TORCHLSM_DATA names."""

import os
from pathlib import Path

import pandas as pd

import torchlsm as lsm

# The options that leave out what `fit` adds for real networks.
NO_ADDITIONS = {"geometry": "squared", "prior_scale": 1, "ego_terms": False}


def data_path(name):
    if "TORCHLSM_DATA" not in os.environ:
        raise SystemExit("Set TORCHLSM_DATA to the folder of third-party networks.")
    return Path(os.environ["TORCHLSM_DATA"]) / name


def real(name, **options):
    egos = data_path(f"{name}/egos.csv")
    egos = egos if egos.exists() else None
    return lsm.read_edges(data_path(f"{name}/edges.csv"), egos=egos, **options)


def peer_case(name):
    """A simulated network, its test pairs (source, target, tie) and its true positions."""
    edges, test, truth = (
        pd.read_csv(data_path(f"peer_cases/{name}.{part}.csv.gz"))
        for part in ("edges", "test", "truth")
    )
    egos = range(28 if name == "ego28x2700" else len(truth))
    return lsm.read_edges(edges, egos=egos), test, truth.set_index("node").rename(index=str)
