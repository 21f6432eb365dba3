"""A guide for positions that is a user's network."""

from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from torchlsm.data.labels import distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError
from torchlsm.model.tensors import Values


class Encoding(nn.Module):
    """``module(*features)``: a row for each ego, or for each ego and then each alter.

    The module is never cast or changed here. Its inputs take its dtype and device, and its outputs
    take the model's.
    """

    like: Tensor

    def __init__(self, module: nn.Module, features: Any, network: EgoNetwork, dim: int) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(f"The encoder must be an nn.Module, not {type(module).__name__}.")
        self.module, self.n_egos = module, len(network.egos)
        self.features = _Features(_as_tensor(one, network) for one in _listed(features))
        self.register_buffer("like", torch.empty(0, dtype=torch.float64, device="cpu"), False)
        mean, variance = self.at_rest(self.features)
        allowed = sorted({(len(network.egos), dim), (len(network.labels), dim)})
        if mean.shape not in allowed:
            raise InputError(
                f"The encoder gave shape {tuple(mean.shape)}, not {' or '.join(map(str, allowed))}."
            )
        self.names = "zw" if len(mean) > self.n_egos else "z"
        self.gives_variances = variance is not None

    def forward(self) -> Values:
        return self._named(*self.embed(self.features))

    def embed(self, features: Any) -> tuple[Tensor, Tensor | None]:
        """Means, and variances if the module gives them, for any nodes."""
        weight = next(
            (one for one in self.module.parameters() if one.is_floating_point()), self.like
        )
        inputs = (_as_tensor(one, None) for one in _listed(features))
        output = self.module(
            *(one.to(weight if one.is_floating_point() else weight.device) for one in inputs)
        )
        if isinstance(output, Tensor):
            return output.to(self.like), None
        is_pair = isinstance(output, tuple | list) and len(output) == 2
        if not (is_pair and all(isinstance(one, Tensor) for one in output)):
            raise InputError(
                "An encoder must return the means, or the pair (means, log variances)."
            )
        mean, log_variance = (one.to(self.like) for one in output)
        if log_variance.shape not in (mean.shape, mean.shape[:1], (*mean.shape[:1], 1)):
            raise InputError(
                f"The encoder's log variances have shape {tuple(log_variance.shape)}; they need "
                f"that of its means, {tuple(mean.shape)}, or one number for each node."
            )
        return mean, log_variance.reshape(len(mean), -1).exp().expand_as(mean)

    @torch.no_grad()
    def at_rest(self, features: Any) -> tuple[Tensor, Tensor | None]:
        """In ``eval`` mode, so that no running statistic or random state moves."""
        modes = [(part, part.training) for part in self.module.modules()]
        try:
            self.module.eval()
            return self.embed(features)
        finally:
            for part, training in modes:
                part.training = training

    def resting_values(self) -> Values:
        return self._named(*self.at_rest(self.features))

    def _named(self, mean: Tensor, variance: Tensor | None) -> Values:
        outputs = {"": mean} if variance is None else {"": mean, ".variance": variance}
        return {
            name + suffix: part
            for suffix, output in outputs.items()
            for name, part in zip(self.names, output.tensor_split([self.n_egos]), strict=False)
        }

    def _apply(self, move: Any, recurse: bool = True) -> Self:
        """Features follow ``.to()``, except those that a gradient must still reach."""
        self.features = _Features(one if one.requires_grad else move(one) for one in self.features)
        return super()._apply(move, recurse)


class _Features(tuple):
    def __deepcopy__(self, memo: Any) -> Self:
        return self  # they are data, and may be part of a caller's graph


def _listed(features: Any) -> tuple[Any, ...]:
    if getattr(features, "edge_index", None) is not None and not isinstance(features, pd.DataFrame):
        return features.x, features.edge_index  # PyG's Data
    return features if isinstance(features, tuple) else () if features is None else (features,)


def _as_tensor(feature: Any, network: EgoNetwork | None) -> Tensor:
    """With a network, a DataFrame is matched to its nodes by label."""
    if isinstance(feature, pd.DataFrame) and network is not None:
        table = feature.set_axis(distinct_labels(feature.index, "the encoder's features"))
        labels = network.labels if table.index.isin(network.alters).any() else network.egos
        feature = table.reindex(labels).apply(pd.to_numeric, errors="coerce").astype(float)
        if len(missing := feature.index[~np.isfinite(feature).all(axis=1)]):
            raise InputError(f"The encoder's features lack a number for the node {missing[0]!r}.")
    try:
        return feature if isinstance(feature, Tensor) else torch.from_numpy(np.array(feature))
    except (TypeError, ValueError):
        raise InputError(
            f"The encoder's features cannot be a {type(feature).__name__}; give a tensor, an array "
            "or a DataFrame of numbers, a tuple of those, or PyG's Data with x and edge_index."
        ) from None
