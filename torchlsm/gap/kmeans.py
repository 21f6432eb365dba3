"""Weighted k-means on the model's device, to propose clusters."""

import numpy as np
import torch
from torch import Tensor

_STARTS = 3
_MOST_STEPS = 15


def kmeans(features: Tensor, weights: Tensor, k: int, rng: np.random.Generator) -> Tensor:
    """One-hot clusters × rows for ``features`` × rows: the best of a few k-means++ starts."""
    points, norms = features.T.contiguous(), features.square().sum(0)

    def distances(centres: Tensor) -> Tensor:
        """Squared, starts × rows × centres."""
        cross = points @ (-2 * centres.mT) + centres.square().sum(-1).unsqueeze(1)
        return cross.add_(norms.unsqueeze(1))

    centres = points.new_empty(_STARTS, k, len(features))
    nearest = (4 * norms.max()).expand(_STARTS, len(points))  # no two points are further apart
    for index, draw in enumerate(weights.new_tensor(rng.random((k, _STARTS, 1)))):
        running = (nearest * weights).cumsum(1)
        centres[:, index] = points[(running < draw * running[:, -1:]).sum(1)]
        nearest = nearest.minimum(distances(centres[:, index : index + 1])[..., 0].clamp_min(0))

    one_hot, labels = torch.eye(k, dtype=points.dtype, device=points.device), None
    for _ in range(_MOST_STEPS):
        earlier, (nearest, labels) = labels, distances(centres).min(-1)
        if earlier is not None and labels.equal(earlier):
            break
        shares = torch.nn.functional.embedding(labels, one_hot).mT * weights
        sizes = shares.sum(-1, keepdim=True)
        centres = torch.where(sizes > 0, shares @ points / sizes, centres)
    assert labels is not None
    return one_hot[:, labels[(nearest @ weights).argmin()]]
