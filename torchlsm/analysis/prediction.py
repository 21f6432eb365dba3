"""How well a fit predicts pairs that it was not shown, without fitting it again."""

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis.chances import Chances
from torchlsm.analysis.players import calls_of_egos
from torchlsm.analysis.scores import auc
from torchlsm.data.slices import Rows
from torchlsm.inference.posterior import Posterior

_PAIRS = 4000  # of each kind, tied and not
_FEWEST = 10


@torch.no_grad()
def left_out_auc(posterior: Posterior) -> pd.Series | None:
    """The AUC for ties among egos, of the ``model`` and of their ``shared contacts``.

    Weighting each draw by the inverse of a pair's likelihood takes that pair out of the posterior.
    So it needs joint draws, and binary ties.
    """
    model, rng = posterior.model, np.random.default_rng(0)
    if not (posterior.draws and model.is_binary and model.ego_blocks):
        return None
    totals = np.sum([(one.pairs.row.numel(), one.pairs.size) for one in model.ego_blocks], 0)
    parts, ties = [], []
    for pairs in (block.pairs for block in model.ego_blocks if block.pairs.size):
        tied = np.vstack([pairs.row.cpu().numpy(), pairs.column.cpu().numpy()])
        tied = tied[:, rng.random(tied.shape[1]) < _PAIRS / max(totals[0], 1)]
        anyone = rng.choice(
            np.flatnonzero(pairs.observed), (2, 1 + int(_PAIRS * pairs.size / totals[1]))
        )
        is_untied = (pairs.ties.counts[tuple(anyone)] == 0) & ~pairs.ties.hidden[tuple(anyone)]
        ends = np.hstack([tied, anyone[:, is_untied & (anyone[0] != anyone[1])]])
        parts.append(Rows(ends, *np.repeat([[pairs.period], [pairs.layer]], ends.shape[1], 1)))
        ties.append(np.arange(ends.shape[1]) < tied.shape[1])
    tie = np.concatenate([np.zeros(0, bool), *ties])
    if min(tie.sum(), (~tie).sum()) < _FEWEST:
        return None
    rows = Rows(*(np.concatenate(axis, -1) for axis in zip(*parts, strict=True)))
    chances, is_tied = Chances(model, rows), torch.as_tensor(tie, device=model.like.device)
    drawn = torch.cat([chances(values) for values in posterior.summary_states(alters=False)])
    weights = 1 / drawn.where(is_tied, 1 - drawn).clamp(min=1e-12)
    left_out = ((weights * drawn).sum(0) / weights.sum(0)).cpu().numpy()
    contacts = calls_of_egos(model.network).sign()
    shared = contacts[rows.ends[0]].multiply(contacts[rows.ends[1]]).sum(axis=1)
    return pd.Series({"model": auc(tie, left_out), "shared contacts": auc(tie, shared)})
