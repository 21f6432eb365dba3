"""Who is prominent, who links the groups, and who leads each."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from torchlsm.analysis.estimates import summarise_draws
from torchlsm.data.network import EgoNetwork
from torchlsm.data.services import likely_service_numbers
from torchlsm.inference.posterior import Posterior
from torchlsm.model.terms import ALTER_ACTIVITY
from torchlsm.model.walks import ACTIVITY_DRIFTS

MOST_BROKERED_TIES = 200_000
_SEARCHED_TIES, _FEWEST_SOURCES = 1_500_000, 2  # ties × sources of paths, and sources in a group


def calls_of_egos(network: EgoNetwork) -> sparse.csr_array:
    """Egos × everybody: their calls, in both directions."""
    first, *others = (ties.counts for ties in network.alter_blocks)
    among = network.Y + network.Y.T if network.directed else network.Y
    return sparse.hstack([among, sum(others, first)], "csr")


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
    import networkx as nx  # slow to import

    n, is_person = len(groups), ~network.labels.isin(likely_service_numbers(network).index)
    is_link = is_person & np.r_[np.ones(n, bool), network.alter_degrees > 1]
    ties = sparse.triu(calls[:, np.flatnonzero(is_link | (np.arange(len(is_link)) < n))], 1)
    if ties.nnz > MOST_BROKERED_TIES:
        return np.full(n, np.nan)
    graph, total, rng = nx.empty_graph(n), np.zeros(n), np.random.default_rng(0)
    graph.add_edges_from(zip(ties.row.tolist(), ties.col.tolist(), strict=True))
    share, sizes = min(1, _SEARCHED_TIES / (n * (ties.nnz + n))), np.bincount(groups)
    for group in range(len(sizes)) if len(sizes) > 1 else ():
        inside, outside = np.flatnonzero(groups == group), np.flatnonzero(groups != group)
        sources = rng.permutation(inside)[: max(_FEWEST_SOURCES, round(share * len(inside)))]
        found = nx.betweenness_centrality_subset(graph, sources.tolist(), outside.tolist())
        total += np.array([found[ego] for ego in range(n)]) * len(inside) / len(sources)
    return total / max(float(n * n - sizes @ sizes) / 2, 1)
