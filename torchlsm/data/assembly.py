"""From a list of calls to a network, with an account of every call."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.slices import Slice, blocks_of
from torchlsm.data.ties import Events, Parts, Ties
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError


def assemble(
    nodes: pd.Index,
    events: Events,
    egos: pd.Index | None,
    directed: bool,
    *,
    excluded: pd.Index | None = None,
    omitted: Mapping[str, np.ndarray] | None = None,
    unit: str = "row",
) -> Parts:
    """Sum the counts of ``events``, whose ends are positions in ``nodes``, for each pair.

    Alters keep the order of ``nodes``. ``omitted`` flags the calls to leave out, by the reason
    for it, and ``unit`` is what the notes call one call.
    """
    ends, counts = events.ends, events.counts
    is_excluded = nodes.isin([] if excluded is None else excluded)
    egos = nodes if egos is None else egos
    is_listed = nodes.isin(egos)
    is_ego = is_listed & ~is_excluded
    if not is_listed.any():
        raise InputError(
            f"No ego appears in the data: the egos are {examples(egos) or 'none'}, while the "
            f"data has {examples(nodes) or 'no nodes'}; spell them the same way in both."
        )
    if not is_ego.any():
        raise InputError("Every ego in the data is excluded; shorten the exclude option.")
    egos = egos if excluded is None else egos[~egos.isin(excluded)]

    used = np.ones(len(counts), bool)
    omissions = []
    for reason, applies in (
        *(omitted or {}).items(),
        ("with an excluded label", is_excluded[ends].any(axis=0)),
        ("from a node to itself (self-calls)", ends[0] == ends[1]),
        ("between two non-egos", ~is_ego[ends].any(axis=0)),
        ("with a count of 0", counts == 0),
    ):
        if n_omitted := np.count_nonzero(used & applies):
            omissions.append(f"Left out {counted(n_omitted, unit)} {reason}.")
        used &= ~applies
    events = events if used.all() else events.take(used)
    ends, counts = events.ends, events.counts

    has_tie = np.bincount(ends.ravel(), minlength=len(nodes)) > 0
    alters = nodes[has_tie & ~is_ego]
    position = len(egos) + np.cumsum(has_tie & ~is_ego) - 1
    position[is_ego] = egos.get_indexer(nodes[is_ego])
    events = events._replace(ends=position[ends])
    matrices = blocks_of(events.ends, counts, (len(egos), len(alters)), directed)
    blocks = {name: Ties.of(matrix) for name, matrix in matrices.items()}
    n_ties = Slice(0, 0, directed, blocks).n_ties
    merged = f", after merging {counted(len(counts) - n_ties, 'repeat')} of a pair into its count"
    notes = [
        f"Used {len(counts):,} of {counted(len(used), unit)}, which gave {counted(n_ties, 'tie')}"
        f"{merged if len(counts) > n_ties else ''}.",
        *omissions,
    ]
    if len(silent := egos[~egos.isin(nodes[has_tie & is_ego])]):
        notes.append(f"Kept {counted(len(silent), 'ego')} with no calls: {examples(silent, 10)}.")
    if len(strangers := nodes[~has_tie & ~is_ego & ~is_excluded]):
        notes.append(f"Left out {counted(len(strangers), 'node')} with no tie to an ego.")
    kept: Events | None = events
    if events.times is events.kinds is events.phases is None:
        kept = None
        # Who called whom is then all that the ties do not hold.
        if len(alters) and not directed and unit == "row":
            size = len(egos) + len(alters)
            sent = sparse.csr_array((counts, tuple(events.ends)), (size, size)).tocoo()
            kept = Events(np.stack(sent.coords).astype(np.int64), sent.data)
    return Parts(tuple(egos.tolist()), tuple(alters.tolist()), blocks, directed, tuple(notes), kept)
