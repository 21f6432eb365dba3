"""Every public call and command, at one size and at ten times that, with peak memory (on Linux)."""

import argparse
import math
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse

import torchlsm as lsm
from experiments.timing import timed
from torchlsm.plots.canvas import as_png

# Sizes grow tenfold at the same number of ties for each node.
SHAPES = {
    "investigation": lambda k: {
        "n_egos": 16 * k,
        "n_alters": 2500 * k,
        "alpha": 1.5 - math.log(k),
        "beta": -0.8 - math.log(k),
        "activity_scale": 0.6,
    },
    "no alters": lambda k: {"n_egos": 500 * k, "n_alters": 0, "alpha": -2.0 - math.log(k)},
}
PLOTS = "positions", "ego_ties", "alter_ties", "alter_positions", "link_probabilities", "trace"
MAIN = "from torchlsm.cli import main; main()"
ANSWERS = (
    *("distances", "centrality", "clusters", "substitutes", "missing_links", "bridges"),
    *("diagnostics", "scales", "cluster_strength", "co_clustering", "key_players"),
)


def calls(network, folder):
    """Each name with its call. The caller sends each result back."""
    ties = sparse.hstack([sparse.triu(network.Y), network.X]).tocoo()
    log = pd.DataFrame({"source": network.labels[ties.row], "target": network.labels[ties.col]})
    days = np.random.default_rng(0).integers(90, size=len(log))
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    log["kind"] = np.where(days % 2, "call", "text")
    log.to_csv(folder / "calls.csv", index=False)
    (folder / "egos.csv").write_text("\n".join(["ego", *network.egos]))
    quick = {"calibrate": False, "restarts": 1}
    yield "read_edges", partial(lsm.read_edges, folder / "calls.csv", folder / "egos.csv")
    yield "fit, paper's preset", partial(lsm.fit, network, preset="paper")
    yield "fit, calibrate=False", partial(lsm.fit, network, calibrate=False)
    yield (
        "fit, Poisson, one start, uncalibrated",
        partial(lsm.fit, network, family="poisson", **quick),
    )
    yield (
        "fit, negative binomial, likewise",
        partial(lsm.fit, network, family="negative_binomial", **quick),
    )
    fit = yield "fit", partial(lsm.fit, network)
    yield "cross_check, 20 steps", partial(fit.cross_check, steps=20)
    yield "sample(20)", partial(fit.sample, 20)
    yield "goodness_of_fit(40)", partial(fit.goodness_of_fit, 40)
    for name in ("summary", "link_probabilities", *ANSWERS, "to_arviz"):
        yield name, getattr(fit, name)
    yield "profile", partial(fit.profile, network.egos[0])
    yield "impact", partial(fit.impact, network.egos[:3])
    if network.alters:
        yield "next_targets", fit.next_targets
        yield "place_alters", partial(fit.place_alters, network.filter_alters(4))
        yield "MindTheGap(4), one start", partial(lsm.MindTheGap(4, restarts=1).fit, network)
    yield "cross_validate, 2 quick folds", partial(lsm.cross_validate, network, 2, **quick)
    yield "six plots", lambda: [as_png(getattr(lsm.plots, name)(fit).figure) for name in PLOTS]
    yield "report", partial(fit.report, folder / "report.html")
    yield "save", partial(fit.save, folder / "fit.lsm")
    yield "load", partial(lsm.load, folder / "fit.lsm")
    yield "fit, D = 5, one start, uncalibrated", partial(lsm.fit, network, dim=5, **quick)
    z = torch.randn(len(network.egos), 16, requires_grad=True)
    edges = torch.tensor(np.array(network.Y.nonzero())).long()
    yield "Decoder, one gradient", lambda: lsm.Decoder().log_prob(z, edges).backward()

    read = partial(lsm.read_edges, folder / "calls.csv", folder / "egos.csv")
    timed_calls = yield "read_edges, with times", partial(read, time="time")
    months = yield "split", partial(timed_calls.split, "month")
    fit = yield "fit by month, likewise", partial(lsm.fit, months, **quick)
    for name in ("handovers", "changes", "forecast"):
        yield name, getattr(fit, name)
    fit = yield "fit by kind, likewise", partial(lsm.fit, read(layer="kind"), **quick)
    yield "layer_agreement", fit.layer_agreement


def commands(network):
    files = ["calls.csv", "--egos", "egos.csv", "--out", "out"]
    yield "import", ["import torchlsm; torchlsm.fit"]
    yield "torchlsm --help", [MAIN, "--help"]
    yield "torchlsm inspect", [MAIN, "inspect", *files[:3]]
    yield "torchlsm fit", [MAIN, "fit", *files]
    quick = ["--no-calibrate", "--restarts", "1", "--folds", "2"]
    yield "torchlsm cross-validate", [MAIN, "cross-validate", *files, *quick]
    if network.alters:
        yield "torchlsm segments", [MAIN, "segments", *files, "--clusters", "4", "--restarts", "1"]


def measure_call(call):
    """The result, and the seconds and the process's peak GB, or "refused"."""
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own peak
    try:
        result, seconds = timed(call)
    except lsm.InputError:
        return None, "refused"
    return result, _figures(seconds, Path("/proc/self/status").read_text())


def measure_command(arguments, folder):
    # A child's `ru_maxrss` starts from its parent's size, so the child reports its own peak.
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    run = partial(subprocess.run, cwd=folder, capture_output=True, text=True, check=True)
    done, seconds = timed(
        partial(run, [sys.executable, "-c", f"{report}; {arguments[0]}", *arguments[1:]])
    )
    return _figures(seconds, done.stdout)


def _figures(seconds, status):
    return f"{seconds:.2f} s, {int(status.split('VmHWM:')[1].split()[0]) / 1e6:.1f}"


def measure(network):
    with tempfile.TemporaryDirectory() as name:
        steps, result = calls(network, Path(name)), None
        while True:
            try:
                label, call = steps.send(result)
            except StopIteration:
                break
            result, figures = measure_call(call)
            yield label, figures
        for label, arguments in commands(network):
            yield label, measure_command(arguments, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    with tempfile.TemporaryDirectory() as scratch:
        print(f"torchlsm demo: {measure_command([MAIN, 'demo'], scratch)}", flush=True)
    columns = {}
    for shape in parser.parse_args().shapes:
        for size in (1, 10):
            network = lsm.simulate(seed=11, **SHAPES[shape](size))[0]
            print(network, flush=True)
            for label, figures in measure(network):
                print(f"  {label}: {figures}", flush=True)
                columns.setdefault(f"{shape} × {size}", {})[label] = figures
    print(pd.DataFrame(columns).fillna("").to_csv(sep="|"))
