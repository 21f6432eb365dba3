"""How well each kind of tie follows the map that all share."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.analysis.estimates import scales, summarise_draws
from torchlsm.errors import InputError
from torchlsm.inference.posterior import Posterior
from torchlsm.model.block import Block
from torchlsm.model.tensors import Values

_COMPARISONS = 4000  # in each layer


@torch.no_grad()
def layer_agreement(posterior: Posterior) -> pd.DataFrame:
    model, network, rng = posterior.model, posterior.model.network, np.random.default_rng(0)
    if len(network.layers) < 2:
        raise InputError(
            "Comparing layers needs at least two; read the data with the layer option."
        )
    slopes = scales(posterior).loc[[f"slope[{layer}]" for layer in network.layers]]
    n_ties = np.bincount(
        [one.layer for one in network.slices], [one.n_ties for one in network.slices]
    )
    compared = [
        (block, *_comparisons(block, _COMPARISONS / n_ties[block.pairs.layer], rng))
        for block in model.blocks
        if block.pairs.row.numel()
    ]

    def shares(values: Values) -> Tensor:
        closer, totals = values["z"].new_zeros(2, len(values["z"]), len(n_ties))
        for block, row, columns in compared:
            tied, other = block.predictor(values).closeness(row, columns).unbind(1)
            closer[:, block.pairs.layer] += ((tied - other).sign().sum(-1) + row.shape[1]) / 2
            totals[:, block.pairs.layer] += row.shape[1]
        return closer / totals

    closer = summarise_draws(torch.cat(list(map(shares, posterior.summary_states(alters=True)))))
    columns = {"ties": n_ties.astype(int), "family": [family.name for family in model.families]}
    columns |= {
        name: slopes[own].to_numpy()
        for name, own in (("slope", "mean"), ("lower", "lower"), ("upper", "upper"))
    }
    columns |= dict(
        zip(("closer", "closer_lower", "closer_upper"), closer.T[[0, 2, 3]], strict=True)
    )
    return pd.DataFrame(columns, pd.Index(network.layers, name="layer"))


def _comparisons(block: Block, each: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Rows (1, n), and for each its own partner and that of another tie (2, n)."""
    pairs, n_ties = block.pairs, block.pairs.row.numel()
    ends = torch.cat([pairs.row, pairs.column])
    ends = torch.cat([ends, ends.flip(0)], 1) if pairs.symmetric else ends
    own, other = ends.new_tensor(rng.integers(ends.shape[1], size=(2, 1 + int(each * n_ties))))
    row, columns = ends[:1, own], torch.stack([ends[1, own], ends[1, other]])
    is_pair = (columns[1] != row[0]) | (not pairs.within)
    return row[:, is_pair], columns[:, is_pair]
