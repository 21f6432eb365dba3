"""Posterior draws for ArviZ."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import check_dense
from torchlsm.model.block import Block
from torchlsm.model.layers import LAYER_WEIGHTS, untagged
from torchlsm.model.tensors import Values, joined
from torchlsm.model.walks import ACTIVITY_DRIFTS, DRIFT

_MOST_LOG_LIKELIHOODS = 20_000_000


@torch.no_grad()
def to_arviz(posterior: Posterior, positions: np.ndarray) -> Any:
    """Everything but the alters, with each draw of ``z`` aligned to ``positions``."""
    try:
        import arviz
    except ImportError:
        raise InputError("to_arviz needs ArviZ: install torchlsm with its [arviz] extra.") from None

    model, network = posterior.model, posterior.model.network
    egos = list(network.egos)
    check_dense(
        100 * positions.size * len(model.paths),
        "Draws of every position",
        "use position_covariances()",
    )
    values, coefficients = joined(list(posterior.summary_states(alters=False))), model.coefficients
    # The map may have been turned by `align`, whatever the geometry allows.
    centre = posterior.centre()["z"]
    rotation, shift = procrustes(values["z"], centre, *model.geometry.symmetries(centre))
    turn, move = procrustes(centre, centre.new_tensor(positions))
    draws = dict(zip(coefficients.labels, coefficients.of(values).T, strict=True))
    # A prior's own unknowns lie in the frame of each draw, and not in that of the map.
    # A walk's coefficients mean little, so its path stands in for those of the positions.
    walks = DRIFT, *ACTIVITY_DRIFTS, *model.intercept_walks
    skipped = *coefficients.factors, *model.prior.unknowns(1), *walks, LAYER_WEIGHTS
    for name, value in (values | {"z": (values["z"] @ rotation + shift) @ turn + move}).items():
        if name not in skipped and (not posterior.draws or (value != value[:1]).any()):
            draws[untagged(name, network.layers)] = value
    coords = {"ego": egos, "axis": [f"z{axis + 1}" for axis in range(positions.shape[1])]}
    dims = {name: ["ego", "axis"][: value.ndim - 1] for name, value in draws.items()}
    if model.drifts:
        draws["path"] = (model.paths(values) @ rotation[:, None] + shift[:, None]) @ turn + move
        coords["period"], dims["path"] = list(network.periods), ["period", "ego", "axis"]
    if LAYER_WEIGHTS in values:
        draws["slope"] = model.layer_slopes(values).exp()
        coords["layer"], dims["slope"] = list(network.layers), ["layer"]
    groups = {"posterior": draws}
    n_pairs = sum(block.pairs.size for block in model.ego_blocks)
    if 0 < len(values["z"]) * n_pairs <= _MOST_LOG_LIKELIHOODS:
        coords["pair"], parts = [], []
        for block in model.ego_blocks:
            ends, log_likelihood = _pointwise(block, values)
            place = network.names_of(block.pairs)
            coords["pair"] += [
                ", ".join([f"{egos[i]} – {egos[j]}", *place]) for i, j in ends.tolist()
            ]
            parts.append(log_likelihood)
        groups["log_likelihood"], dims["ego_ties"] = {"ego_ties": torch.cat(parts, 1)}, ["pair"]

    def by_chain(value: Tensor) -> np.ndarray:
        return value.unflatten(0, (-1, posterior.n_chains)).transpose(0, 1).cpu().numpy()

    arrays: Any = {key: {k: by_chain(v) for k, v in group.items()} for key, group in groups.items()}
    if arviz.__version__.startswith("0."):  # the last series for Python 3.11
        return arviz.from_dict(**arrays, coords=coords, dims=dims)
    return arviz.from_dict(arrays, coords=coords, dims=dims)


def _pointwise(block: Block, values: Values) -> tuple[Tensor, Tensor]:
    """The observed pairs (P, 2), and the log-likelihood of each in each draw."""
    pairs, eta = block.pairs, block.predictor(values)
    ends = pairs.counted(slice(0, pairs.n_columns)).nonzero()
    row, column = ends.T[:, None]
    counts = pairs.dense_counts()[row, column]
    return ends, block.family.log_prob(eta(row, column), counts, **eta.parameters)[:, 0]
