"""How much of the difference between ego pairs the map explains."""

from dataclasses import replace

import numpy as np
import torch

from torchlsm.inference.posterior import Posterior
from torchlsm.model.contacts import FromContacts

_PAIRS, _DRAWS = 2000, 10
_WEIGHTS = 0.25, 0.5, 0.75, 1.0  # alone, a part may do best with less than its weight in the model


@torch.no_grad()
def explained(posterior: Posterior) -> dict[str, float]:
    """The shares of the ``map``, the egos' ``alters`` and the ``rest`` in telling ties from other
    pairs. Each is measured alone, as the log-likelihood that it gains for an average tie."""
    model, rng = posterior.model, np.random.default_rng(0)
    block = max(model.ego_blocks, key=lambda one: one.pairs.row.numel())  # of any period or layer
    n = len(egos := np.flatnonzero(block.pairs.observed))
    first = rng.integers(n, size=(1, _PAIRS))
    ends = egos[first], egos[(first + rng.integers(1, n, _PAIRS)) % n]
    step = 1 + block.pairs.row.numel() // _PAIRS
    row, column = (
        torch.cat([tied.new_tensor(anyone), tied[:, ::step]], 1)
        for anyone, tied in zip(ends, (block.pairs.row, block.pairs.column), strict=True)
    )
    values = next(posterior.states(_DRAWS, model.generator(0), alters=False))
    eta = block.predictor(values)
    of_alters = replace(block, terms=[t for t in block.terms if isinstance(t, FromContacts)])
    parts = {"map": eta.closeness(row, column)}
    parts["alters"] = of_alters.predictor(values).offset(row, column)
    parts["rest"] = eta.offset(row, column) - parts["alters"]
    gains = np.array([_gain(part.expand_as(parts["map"])) for part in parts.values()]).clip(0)
    return dict(zip(parts, gains / max(gains.sum(), 1e-9), strict=True))


def _gain(part: torch.Tensor) -> float:
    anyone, tied = part.tensor_split([_PAIRS], -1)
    gains = (w * tied.mean(-1) - (w * anyone).logsumexp(-1) for w in _WEIGHTS)
    return max(float(gain.mean()) for gain in gains) + np.log(_PAIRS)
