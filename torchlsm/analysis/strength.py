"""How strong a split is, beside two kinds of network that have no groups.

Degrees alone are an easy test: any map, even one cloud, keeps ties inside its regions. So the split
must also beat networks from the fitted model in which everyone is moved into one Gaussian cloud.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import stdtr

from torchlsm.analysis.partitions import Cuts, Graph, subsample, undirected_ties
from torchlsm.inference.posterior import Posterior
from torchlsm.model.sampling import sample_networks

_LEVEL = 0.05
_MOST_NETWORKS, _FEWEST_NETWORKS, _EGOS_IN_ALL = 30, 5, 4000
_MOST_SIMULATED_PAIRS = 30_000_000
_MOST_TIES, _MOST_ALTERS = 100_000, 3000  # past these, degrees are tested on a part of the network
_SMOOTHING, _SWEEPS = 10, 12
_BEYOND_DEGREES = "Ties keep inside the groups more than in networks with the same degrees"
VERDICTS = {
    "strong": f"The groups are strong. {_BEYOND_DEGREES}, and more than on a map without groups.",
    "gradual": f"There are no strong groups. {_BEYOND_DEGREES}, but no more than on a map without "
    "groups: they may be regions that shade into each other.",
    "weak": "There are no strong groups: networks with the same degrees and no groups can be split "
    "about as well. This is only the best split that there is.",
    "beyond degrees": f"{_BEYOND_DEGREES}. The network is too large to test whether they are more "
    "than regions that shade into each other.",
}


def strength(posterior: Posterior, labels: np.ndarray, maps: list[np.ndarray]) -> pd.Series:
    """``maps`` are posterior draws of the egos' positions."""
    network, rng, k = posterior.model.network, np.random.default_rng(0), int(labels.max()) + 1
    (among, contacts), n = undirected_ties(network), len(labels)
    count = int(np.clip(_EGOS_IN_ALL // n, _FEWEST_NETWORKS, _MOST_NETWORKS))
    egos = subsample(n, max(k, int(n * (_MOST_TIES / max(among.nnz / 2, 1)) ** 0.5)))
    shared = np.flatnonzero(contacts[egos].sum(axis=0) > 1)
    part = among[egos][:, egos], contacts[egos][:, shared[subsample(len(shared), _MOST_ALTERS)]]
    modularity = Graph.of_egos(*part).modularity(labels[None, egos])[0]
    rewired = (Graph.of_egos(*_rewired(*part, rng)) for _ in range(count))
    by_degrees = [_split(graph, _smoothed_noise(graph, k, rng), k, rng) for graph in rewired]
    p_value, by_cloud = _p_value(modularity, by_degrees), [np.nan]
    highest = cloud_p_value = np.nan
    verdict = "weak" if p_value > _LEVEL else "beyond degrees"
    if n * len(network.labels) <= _MOST_SIMULATED_PAIRS:
        # The data are split as the simulated networks are, so that neither has the better search.
        graph = Graph.of_egos(among, contacts)
        highest = float(np.mean([_split(graph, points, k, rng) for points in maps[: count // 5]]))
        by_cloud = [_split(*one, k, rng) for one in _without_groups(posterior, count)]
        cloud_p_value = _p_value(highest, by_cloud)
        verdict = "weak" if p_value > _LEVEL else "gradual" if cloud_p_value > _LEVEL else "strong"
    return pd.Series(
        {
            "clusters": k,
            "verdict": verdict,
            "modularity": modularity,
            "same_degrees": np.mean(by_degrees),
            "p_value": p_value,
            "highest_modularity": highest,
            "one_cloud": np.mean(by_cloud),
            "cloud_p_value": cloud_p_value,
        }
    )


def _p_value(observed: Any, by_chance: list[float]) -> float:
    """One-sided, from Student's t for one more of these."""
    n = len(by_chance)
    spread = np.std(by_chance, ddof=1) * np.sqrt(1 + 1 / n) + 1e-9
    return float(stdtr(n - 1, (np.mean(by_chance) - observed) / spread))


def _split(graph: Graph, points: np.ndarray, k: int, rng: Any) -> float:
    """The highest modularity that is found from a cut of these points."""
    cut = Cuts(points).into(k)[None]
    return graph.modularity(np.vstack([cut, graph.moved(cut, _SWEEPS, rng, "modularity")])).max()


def _rewired(among: sparse.csr_array, contacts: sparse.csr_array, rng: Any) -> tuple[Any, Any]:
    """Every tie's ends are paired anew. A pair that is drawn twice counts twice."""
    first, second = rng.permutation(among.tocoo().row).reshape(2, -1)
    ties = sparse.csr_array((1.0 * (first != second), (first, second)), among.shape)
    ego, alter = contacts.tocoo().coords
    others = sparse.csr_array(
        (np.ones(len(ego), int), (rng.permutation(ego), alter)), contacts.shape
    )
    return ties + ties.T, others


def _smoothed_noise(graph: Graph, k: int, rng: Any) -> np.ndarray:
    """A quick map, in place of a fitted one."""
    points = rng.normal(size=(graph.n, min(k - 1, 8)))
    damping = (graph.degree + graph.degree.mean() / 4 + 1e-9)[:, None]
    for _ in range(_SMOOTHING):
        points = graph.ties @ points / damping + points / 2
        points = np.linalg.qr(points - points.mean(0)).Q
    return points


def _without_groups(posterior: Posterior, count: int) -> Iterator[tuple[Graph, np.ndarray]]:
    """Networks and their maps. Each draw's cloud keeps its egos' centre and spread."""
    model, generator = posterior.model, posterior.model.generator(0)
    for values in posterior.states(count, generator, alters=True):
        centre = values["z"].mean(-2, keepdim=True)
        root = torch.linalg.qr(values["z"] - centre).R / (values["z"].shape[-2] - 1) ** 0.5
        for name in ("z", "w") if "w" in values else "z":
            noise = root.new_empty(*values[name].shape[:-1], root.shape[-2])
            values[name] = centre + noise.normal_(generator=generator) @ root
        networks = sample_networks(model, [values], generator)
        for network, egos in zip(networks, values["z"].cpu().numpy(), strict=True):
            yield Graph.of_egos(*undirected_ties(network)), egos
