"""On the real networks: time of the default fit, its alter degrees, and the quadrature's error."""

import numpy as np

import torchlsm as lsm
from experiments.datasets import peer_case, real
from experiments.timing import timed


def degree_distance(fit, draws=50):
    """Total variation between the observed and the predicted distribution of alter degrees."""

    def shares(network):
        return np.bincount(network.alter_degrees, minlength=len(network.egos) + 1) / len(
            network.alters
        )

    predicted = np.mean([shares(network) for network in fit.sample(draws)], axis=0)
    return abs(predicted - shares(fit.network)).sum() / 2


def largest_move(fit, **fineness):
    finer = lsm.fit(fit.network, calibrate=lsm.Calibration(draws=128, **fineness))
    return np.linalg.norm(finer.align(fit).positions() - fit.positions(), axis=1).max()


def timed_fit(network):
    return timed(lambda: lsm.fit(network), repeats=3)


if __name__ == "__main__":
    print(f"ego28x2700: {timed_fit(peer_case('ego28x2700')[0])[1]:.1f} s")
    for name in ("nodobo", "enron37"):
        fit, seconds = timed_fit(network := real(name))
        print(
            f"{name}: {seconds:.1f} s; alter degrees off by {degree_distance(fit):.3f} "
            f"(paper: {degree_distance(lsm.fit(network, preset='paper')):.3f}); an ego moves by "
            f"{largest_move(fit, reach=2):.3f} with twice the reach and "
            f"{largest_move(fit, density=2):.3f} with twice the density",
            flush=True,
        )
