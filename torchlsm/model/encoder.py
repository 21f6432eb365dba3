"""Position means that come from a user's network."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from torchlsm.data.labels import distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError
from torchlsm.model.factors import Positions


class Encoder(nn.Module):
    """``module(*features)``, which gives a row for each ego, or for each ego and then each alter.

    A DataFrame among the features is matched to the nodes by label.
    """

    def __init__(self, module: nn.Module, features: Any, network: EgoNetwork, dim: int) -> None:
        super().__init__()
        self.module, self.n_egos = module, len(network.egos)
        inputs = (
            features if isinstance(features, tuple) else () if features is None else (features,)
        )
        for number, one in enumerate(inputs):
            self.register_buffer(f"feature_{number}", _as_tensor(one, network), persistent=False)
        self.double()
        with torch.no_grad():
            shape = tuple(self().shape)
        allowed = sorted({(len(network.egos), dim), (len(network.labels), dim)})
        if shape not in allowed:
            raise InputError(
                f"The encoder gave shape {shape}, not {' or '.join(map(str, allowed))}."
            )
        self.encodes_alters = shape[0] > len(network.egos)

    def forward(self) -> Tensor:
        return self.module(*self.buffers(recurse=False))

    def egos(self) -> Tensor:
        return self()[: self.n_egos]

    def alters(self) -> Tensor:
        return self()[self.n_egos :]


class EncodedPositions(Positions):
    """Positions whose means are computed, not stored."""

    def __init__(self, encode: Callable[[], Tensor], *arguments: Any) -> None:
        super().__init__(*arguments)
        del self.mean
        self.encode = encode

    def __getattr__(self, name: str) -> Any:
        return (
            self.encode()
            if name == "mean" and "encode" in vars(self)
            else super().__getattr__(name)
        )

    def _assign_mean(self, mean: Tensor) -> None:
        """Only the encoder's weights can move the means."""


def _as_tensor(feature: Any, network: EgoNetwork) -> Tensor:
    if isinstance(feature, pd.DataFrame):
        table = feature.set_axis(distinct_labels(feature.index, "the encoder's features"))
        labels = network.labels if table.index.isin(network.alters).any() else network.egos
        table = table.reindex(labels).astype(float)
        if len(missing := table.index[~np.isfinite(table).all(axis=1)]):
            raise InputError(f"The encoder's features lack a value for the node {missing[0]!r}.")
        feature = table.to_numpy(copy=True)
    return torch.as_tensor(feature).detach()
