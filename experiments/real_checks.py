"""On the real networks: the default fit's alter degrees, and the quadrature's error."""

import numpy as np
import torch

import torchlsm as lsm
from experiments.datasets import real
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.tensors import member


def degree_distance(fit, draws=50):
    """Total variation between the observed and the predicted distribution of alter degrees."""

    def shares(network):
        return np.bincount(network.alter_degrees, minlength=len(network.egos) + 1) / len(
            network.alters
        )

    predicted = np.mean([shares(network) for network in fit.sample(draws)], axis=0)
    return abs(predicted - shares(fit.network)).sum() / 2


def grid_error(fit):
    """Over some draws, the spread of the log density's change on a grid twice as wide and fine."""
    integral, draws = fit.posterior.integral, member(fit.posterior.draws, slice(None, None, 50))
    draws = {name: value.double() for name, value in draws.items()}
    grids = Quadrature(**fit.posterior.nodes), integral.quadrature(draws, reach=2, density=2)
    with torch.no_grad():
        return float(torch.sub(*(integral.log_likelihood(one, draws) for one in grids)).std())


if __name__ == "__main__":
    for name in ("nodobo", "enron37"):
        fit = lsm.fit(network := real(name))
        print(
            f"{name}: alter degrees off by {degree_distance(fit):.3f} "
            f"(paper: {degree_distance(lsm.fit(network, preset='paper')):.3f}); "
            f"the grid's error is {grid_error(fit):.3f}",
            flush=True,
        )
