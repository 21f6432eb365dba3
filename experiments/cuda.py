"""A GPU's results beside the CPU's, and the time that each takes.

python -m experiments.cuda [--device cuda] [--scale 1]
"""

import argparse
import math
import sys
import warnings
from copy import deepcopy
from functools import partial

import pandas as pd
import torch

import torchlsm as lsm
from experiments.timing import timed

ROUNDING = 1e-6  # relative, in float64, with sums in another order
SAMPLING = 0.75  # posterior standard deviations, between two runs of different random numbers


def models(scale):
    """One for each way of summing pairs that draws no random numbers."""
    egos = lsm.simulate(round(100 * scale), round(20_000 * scale))[0]
    n = round(20_000 * scale)
    plain = lsm.simulate(n, 0, alpha=math.log(50 / n))[0]
    yield "tiles", lsm.LatentSpaceModel(egos, terms=[lsm.Activity()])
    yield "selection", lsm.LatentSpaceModel(egos, family="poisson", min_degree=1)
    yield "mesh", lsm.LatentSpaceModel(plain, pairs="mesh")


def density_and_gradient(model, state):
    """Back on the host, so that the device has finished when the clock stops."""
    state = {name: one.to(model.like).requires_grad_() for name, one in state.items()}
    density = model.log_joint(state)
    parts = density, *torch.autograd.grad(density, list(state.values()))
    return [one.detach().cpu() for one in parts]


def compare_densities(device, scale):
    for name, model in models(scale):
        generator, model = torch.Generator().manual_seed(0), model.double()
        state = {
            key: torch.randn(one.shape, generator=generator) / 2
            for key, one in model.unknowns.items()
        }
        (ours, on_cpu), (theirs, on_device) = (
            timed(partial(density_and_gradient, deepcopy(model).to(where), state), 3)
            for where in ("cpu", device)
        )
        gap = max(float((a - b).norm() / a.norm()) for a, b in zip(ours, theirs, strict=True))
        yield f"gradient, {name}", on_cpu, on_device, gap, ROUNDING


def compare_fits(device, scale):
    network = lsm.simulate(round(100 * scale), round(20_000 * scale))[0]
    for name, options in {"paper's preset": {"preset": "paper"}, "default": {}}.items():
        (ours, on_cpu), (theirs, on_device) = (
            timed(partial(lsm.fit, network, device=where, **options)) for where in ("cpu", device)
        )
        ours, theirs = ours.coefficients(), theirs.coefficients()
        gap = ((ours["mean"] - theirs["mean"]).abs() / ours["sd"]).max()
        yield f"fit, {name}", on_cpu, on_device, gap, SAMPLING


def table(rows):
    columns = ["work", "CPU seconds", "device seconds", "difference", "allowed"]
    found = pd.DataFrame(rows, columns=columns).set_index("work")
    speed = found["CPU seconds"] / found["device seconds"]
    return found.assign(speed=speed, agrees=found["difference"] <= found["allowed"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of nodes")
    given = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    found = table(
        row
        for compare in (compare_densities, compare_fits)
        for row in compare(given.device, given.scale)
    )
    print(found.to_string())
    sys.exit(not found["agrees"].all())
