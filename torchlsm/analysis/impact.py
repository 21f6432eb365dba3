"""What the removal of some people would do to the network as it was recorded."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from torchlsm.data.ledger import Ledger
from torchlsm.data.services import likely_service_numbers

_REPLACEMENTS = 3


def impact(ledger: Ledger, removed: np.ndarray) -> pd.DataFrame:
    network, calls = ledger.network, ledger.calls
    # Calling the same voicemail holds nobody together.
    is_person = ~network.labels.isin(likely_service_numbers(network).index)
    is_left = is_person & ~np.isin(np.arange(ledger.size), removed)
    before, after = (_pieces(ledger, kept) for kept in (is_person, is_left))
    sizes = np.bincount(after, is_left)
    largest = pd.Series(sizes[after] * is_left).groupby(before).transform("idxmax").to_numpy()
    cut_off, lost = is_left & (after != after[largest]), calls[:, removed]
    table = pd.DataFrame(
        {
            "tapped": np.arange(ledger.size) < len(network.egos),
            "lost_contacts": np.diff(lost.indptr),
            "lost_calls": lost.sum(axis=1),
            "lost_share": lost.sum(axis=1) / calls.sum(axis=1).clip(1),
            "cut_off": cut_off,
            "piece": pd.Series(after).rank(method="dense").astype(int),
            "piece_size": sizes[after].astype(int),
        }
    )
    hurt = table[is_left & (cut_off | (table["lost_contacts"] > 0))]
    hurt = hurt.sort_values(["lost_calls", "piece_size"], ascending=False, kind="stable")
    hurt = hurt.assign(finding=np.where(hurt["cut_off"], "cut off", "loses"))
    parts = [_replacements(ledger, one, is_left) for one in removed]
    parts = [part.join(table).assign(finding="replaces") for part in parts]
    table = pd.concat([*parts, hurt])
    table["piece"] = pd.factorize(table["piece"].where(table["cut_off"]))[0] + 1
    table = table[["finding", "removed", "overlap", *hurt.columns.drop(["finding", "cut_off"])]]
    return table.set_axis(network.labels[table.index].rename("label"))


def _pieces(ledger: Ledger, kept: np.ndarray) -> np.ndarray:
    ties = ledger.calls.multiply(kept).multiply(kept[:, None]) > 0
    return connected_components(ties, directed=False)[1]


def _replacements(ledger: Ledger, node: int, is_left: np.ndarray) -> pd.DataFrame:
    """By the share of that person's remaining contacts, weighted by log calls, that each has."""
    weights = ledger.calls[[node]].log1p().toarray()[0] * is_left
    # A contact counts as having itself, or the closest associate would be the worst placed.
    overlap = (ledger.calls.sign() @ weights + weights) / max(weights.sum(), 1e-9)
    is_placed = is_left & (overlap * weights.sum() > weights + 1e-9)
    best = pd.Series(overlap)[is_placed].nlargest(_REPLACEMENTS)
    return pd.DataFrame({"removed": ledger.network.labels[node], "overlap": best})
