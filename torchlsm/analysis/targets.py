"""The untapped numbers that matter most."""

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.ledger import Ledger
from torchlsm.data.network import EgoNetwork
from torchlsm.data.services import likely_service_numbers

_MOST_NAMED = 10


def target_scores(network: EgoNetwork) -> np.ndarray:
    """For each alter, log(1 + calls) over its lines, times √(1 + ties among those lines).

    A line counts for more if more of its contacts are tapped, since it then lies inside the case.
    """
    among, contacts = (network.Y + network.Y.T).sign(), network.contacts
    tapped = among.sum(axis=1)
    weight = ((1 + tapped) / (1 + tapped + contacts.sum(axis=1))) ** 0.25
    closed, shared = np.zeros(len(network.alters)), np.flatnonzero(network.alter_degrees > 1)
    closed[shared] = (among @ contacts[:, shared]).multiply(contacts[:, shared]).sum(axis=0) / 2
    return weight @ network.alter_calls.log1p() * np.sqrt(1 + closed)


def next_targets(ledger: Ledger, groups: np.ndarray, top: int) -> pd.DataFrame:
    """``groups`` has each ego's cluster, from 0. It is evidence, and plays no part in the rank."""
    network, scores = ledger.network, target_scores(ledger.network)
    best = np.argsort(-scores, kind="stable")[:top]
    nodes = len(network.egos) + best
    lines, labels = ledger.calls[nodes], network.labels[nodes].rename("label")
    reached = sparse.csr_array(
        (lines.data, groups[lines.indices], lines.indptr),
        copy=True,
        shape=(len(nodes), groups.max() + 1),
    )
    reached.sum_duplicates()
    table = pd.DataFrame(
        {"score": scores[best], "lines": np.diff(lines.indptr), "groups": np.diff(reached.indptr)}
    )
    named = (network.labels[row.indices[np.argsort(-row.data, kind="stable")]] for row in lines)
    table = table.join(ledger.totals(nodes)).assign(
        likely_service=labels.isin(likely_service_numbers(network).index),
        busiest_lines=[", ".join(own[:_MOST_NAMED]) for own in named],
    )
    return table.set_axis(labels)
