"""All that is known about one number."""

import re
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchlsm.data.labels import as_labels
from torchlsm.data.ledger import Ledger
from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import examples
from torchlsm.errors import InputError
from torchlsm.inference.posterior import Posterior

_NEAREST = 5
_PHONE = re.compile(r"\+?[\d ()./-]{7,}")
_LONGEST_PREFIX = 3  # digits of a country code


def node_of(network: EgoNetwork, label: Any) -> int:
    """Its position. A phone number may be spelled in any way that fits only one label."""
    text = as_labels([label])[0]
    if text in network.labels:
        return int(network.labels.get_indexer([text])[0])
    matches = [k for k, one in enumerate(network.labels) if _is_same_number(text, one)]
    if len(matches) != 1:
        fitting = f"; it could be {examples(network.labels[matches])}" * bool(matches)
        raise InputError(f"The network has no node {text!r}{fitting}.")
    return matches[0]


def groups_of_all(ledger: Ledger, groups: np.ndarray) -> np.ndarray:
    """An alter is in the group of most of its lines, or in none (−1) if it has no tie."""
    lines = ledger.calls[len(groups) :, : len(groups)].log1p()
    weights = lines @ np.eye(groups.max() + 1)[groups]
    return np.r_[groups, np.where(weights.any(1), weights.argmax(1), -1)]


@torch.no_grad()
def profile(posterior: Posterior, ledger: Ledger, groups: np.ndarray, node: int) -> pd.DataFrame:
    network, own = ledger.network, ledger.calls[[node]]
    points = torch.cat([posterior.positions(name)[0] for name in "zw"])
    distances = posterior.model.geometry.distance(points[node], points).cpu().numpy()
    contacts = own.indices[np.argsort(-own.data, kind="stable")]
    # Alters with one tie sit wherever their line does, so only their nearness to it would show.
    is_known = np.r_[np.ones(len(groups), bool), network.alter_degrees > 1]
    is_known[[node, *contacts]] = False
    nearest = np.flatnonzero(is_known)[np.argsort(distances[is_known], kind="stable")[:_NEAREST]]
    others = np.r_[contacts, nearest]
    calls = [ledger.totals(np.array([node])), ledger.pairs(np.full(len(others), node), others)]
    nodes = np.r_[node, others]
    columns = {
        "relation": np.repeat(["self", "contact", "nearby"], [1, len(contacts), len(nearest)]),
        "tapped": nodes < len(groups),
        "cluster": groups_of_all(ledger, groups)[nodes] + 1,
        "distance": distances[nodes],
    }
    table = pd.DataFrame(columns).join(pd.concat(calls, ignore_index=True))
    return table.set_axis(network.labels[nodes].rename("label"))


def contact_table(ledger: Ledger) -> pd.DataFrame:
    """Every pair with a call, from its ego."""
    first, second = ledger.calls.nonzero()
    ends = first[first < second], second[first < second]
    index = pd.MultiIndex.from_arrays(
        [ledger.network.labels[end] for end in ends], names=["label", "contact"]
    )
    return ledger.pairs(*ends).set_axis(index)


def _is_same_number(first: str, second: str) -> bool:
    if not (_PHONE.fullmatch(first) and _PHONE.fullmatch(second)):
        return False
    digits = (re.sub(r"\(0\)|\D", "", one).lstrip("0") for one in (first, second))
    short, long = sorted(digits, key=len)
    return len(short) > 5 and long.endswith(short) and len(long) - len(short) <= _LONGEST_PREFIX + 1
