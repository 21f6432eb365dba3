"""Time and peak memory of one ELBO and its gradient, against size, for each way to sum pairs."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import torchlsm as lsm
from experiments.scale import SPREAD, sparse_network
from experiments.timing import peak_gigabytes, timed

SIZES = [1_000, 3_000, 10_000, 30_000, 100_000, 1_000_000]
WAYS = {
    "tiles": {"pairs": "tiles"},
    "mesh": {"pairs": "mesh"},
    "mesh with activity": {"pairs": "mesh", "terms": [lsm.Activity()]},
    "sampled": {"pairs": "sampled"},
}


def measure(n, way, device):
    model = lsm.LatentSpaceModel(sparse_network(n)[0], prior_scale=SPREAD, **WAYS[way])
    model.float().to(device)
    _, seconds = timed(lambda: model.elbo().backward(), 3)
    return {"nodes": n, "way": way, "seconds": seconds, "gigabytes": peak_gigabytes()}


def draw(table, path):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    titles = {
        "seconds": "Seconds for the ELBO and its gradient",
        "gigabytes": "Peak GB of the process",
    }
    for ax, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        wide = table.pivot(index="nodes", columns="way", values=column)[list(WAYS)]
        wide.plot(ax=ax, marker="o", logx=True, logy=column == "seconds", title=title, grid=True)
        ax.get_legend().remove()
    ax.legend(loc="upper left")
    ax.set_ylim(bottom=0)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("docs/pair-sums.png"))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    jobs = [(n, way) for n in SIZES for way in WAYS if way != "tiles" or n <= 30_000]
    # A process for each, since a peak never falls.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        table = pd.DataFrame(pool.submit(measure, *job, arguments.device).result() for job in jobs)
    print(table.pivot(index="nodes", columns="way").round(3).to_string())
    draw(table, arguments.plot)
