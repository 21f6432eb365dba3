"""Who is prominent, who links the groups, and who leads each."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from torchlsm.analysis.estimates import summarise_draws
from torchlsm.data.network import EgoNetwork
from torchlsm.data.services import likely_service_numbers
from torchlsm.inference.posterior import Posterior
from torchlsm.model.terms import ALTER_ACTIVITY
from torchlsm.model.walks import ACTIVITY_DRIFTS

MOST_BROKERED_TIES = 200_000
_SEARCHED_TIES, _FEWEST_SOURCES = 4_000_000, 2  # ties × sources of paths, and sources in a group


def calls_of_egos(network: EgoNetwork) -> sparse.csr_array:
    """Egos × everybody: their calls, in both directions."""
    among = network.Y + network.Y.T if network.directed else network.Y
    return sparse.hstack([among, network.alter_calls], "csr")


def prominence(network: EgoNetwork) -> np.ndarray:
    """Each ego's log₂(1 + calls), summed over its contacts: with single calls, their number."""
    return calls_of_egos(network).log1p().sum(axis=1) / np.log(2)


def key_players(posterior: Posterior, groups: np.ndarray) -> pd.DataFrame:
    network = posterior.model.network
    calls = calls_of_egos(network)
    columns = {"prominence": prominence(network), "contacts": np.diff(calls.indptr)}
    columns |= {"calls": calls.sum(axis=1)} | _activity(posterior)
    columns |= {"brokerage": _brokerage(network, calls, groups), "cluster": groups + 1}
    table = pd.DataFrame(columns, pd.Index(network.egos, name="label"))
    table = table.sort_values("prominence", ascending=False, kind="stable")
    return table.assign(rank_in_cluster=table.groupby("cluster").cumcount() + 1)


def _activity(posterior: Posterior) -> dict[str, np.ndarray]:
    """The factor on an ego's odds of a tie: its effects, each weighted by its ties."""
    latents, n = posterior.model.unknowns, len(posterior.model.network.egos)
    names = [k for k in latents if "activity" in k and latents[k].shape == (n,)]
    names = [name for name in names if name not in (ALTER_ACTIVITY, *ACTIVITY_DRIFTS)]
    table = np.full((n, 4), np.nan)
    if names:
        weights = torch.stack([latents[name].information.sum() + 1e-9 for name in names])
        effects = [
            torch.stack([values[name] for name in names], -1) @ (weights / weights.sum())
            for values in posterior.summary_states(alters=False)
        ]
        table = np.exp(summarise_draws(torch.cat(effects)))
    return dict(
        zip(("activity", "activity_lower", "activity_upper"), table.T[[0, 2, 3]], strict=True)
    )


def _brokerage(network: EgoNetwork, calls: sparse.csr_array, groups: np.ndarray) -> np.ndarray:
    """The share of the shortest paths between egos of different groups that pass through each."""
    n, is_person = len(groups), ~network.labels.isin(likely_service_numbers(network).index)
    nodes = np.flatnonzero(np.r_[np.ones(n, bool), (network.alter_degrees > 1) & is_person[n:]])
    ties = sparse.triu(calls[:, nodes].sign(), 1, "csr").astype(np.float32)
    if ties.nnz > MOST_BROKERED_TIES:
        return np.full(n, np.nan)
    ties.resize(len(nodes), len(nodes))
    ties, total, rng = ties + ties.T, np.zeros(n), np.random.default_rng(0)
    share, sizes = min(1, _SEARCHED_TIES / (n * (ties.nnz / 2 + n))), np.bincount(groups)
    for group in range(len(sizes)) if len(sizes) > 1 else ():
        inside = np.flatnonzero(groups == group)
        sources = rng.permutation(inside)[: max(_FEWEST_SOURCES, round(share * len(inside)))]
        passing = _passing(ties, sources, np.flatnonzero(groups != group))
        total += passing[:n] * len(inside) / len(sources)
    return total / max(float(n * n - sizes @ sizes), 1)


def _passing(ties: sparse.csr_array, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each node's shares of the shortest paths, by Brandes's sums for all sources at once.

    networkx has the same for one source at a time, twenty times as slowly.
    """
    steps = shortest_path(ties, unweighted=True, indices=sources).T
    last = int(steps[np.isfinite(steps)].max())
    paths, passing, ending = np.zeros((3, *steps.shape))
    paths[sources, np.arange(len(sources))] = ending[targets] = 1
    rings = [np.flatnonzero((steps == step).any(1)) for step in range(last + 1)]
    for step, ring in enumerate(rings[1:], 1):
        paths[ring] += (ties[ring] @ paths) * (steps[ring] == step)
    onward = np.zeros_like(paths)
    for step in range(last, 0, -1):
        ring, is_here = rings[step], steps[rings[step]] == step
        passing[ring] += (ties[ring] @ onward) * paths[ring] * is_here
        onward[ring] += (ending[ring] + passing[ring]) / paths[ring].clip(1) * is_here
    return passing.sum(1)
