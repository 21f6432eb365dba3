"""What each kind of tie has of its own, on the map that all share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from torchlsm.data.labels import distinct_labels
from torchlsm.data.wording import examples
from torchlsm.errors import InputError
from torchlsm.model.families import Family, as_family
from torchlsm.model.tensors import Values, keep

LAYER_WEIGHTS = "log_layer_weights"
_TAG = re.compile(r"@(\d+)(.*)")


def layer_tag(layer: int, layers: Sequence[str]) -> str:
    """The end of the name of a layer's own unknown. A number, since a layer may be any text."""
    return f"@{layer}" * (len(layers) > 1)


def untagged(name: str, layers: Sequence[str]) -> str:
    """``alpha@1`` as ``alpha[meetings]``."""
    return _TAG.sub(lambda found: f"{found[2]}[{layers[int(found[1])]}]", name)


def as_families(family: Any, layers: Sequence[str]) -> list[Family]:
    """One for each layer. Those that a dict leaves out are Bernoulli."""
    if not isinstance(family, Mapping):
        return [as_family(family)] * (len(layers) or 1)
    given = dict(zip(distinct_labels(list(family), "the families"), family.values(), strict=True))
    if strays := [name for name in given if name not in layers]:
        raise InputError(
            f"A family is given for {examples(strays)}, but the network's layers are "
            f"{examples(layers, 10) or 'none'}."
        )
    return [as_family(given.get(layer, "bernoulli")) for layer in layers or [""]]


class LayerSlopes(nn.Module):
    """log ρ for each layer. Their mean over all ties is 1, or they would trade against σ."""

    log_share: Tensor

    def __init__(self, n_ties: np.ndarray) -> None:
        super().__init__()
        keep(self, log_share=np.log((n_ties + 1) / (n_ties + 1).sum()))

    def forward(self, values: Values) -> Tensor:
        weights = values[LAYER_WEIGHTS]
        return weights - (weights + self.log_share).logsumexp(-1, keepdim=True)


class InLayer(nn.Module):
    """A view of a state in which ``slope`` and the family's parameters are those of one layer."""

    def __init__(self, slopes: LayerSlopes, layer: int, slope: str, own: dict[str, str]) -> None:
        super().__init__()
        self.slopes, self.layer, self.slope, self.own = slopes, layer, slope, own

    def forward(self, values: Values) -> Values:
        log_slope = self.slopes(values)[..., self.layer]
        if self.slope in values:
            log_slope = log_slope + values[self.slope]
        return (
            values | {name: values[own] for name, own in self.own.items()} | {self.slope: log_slope}
        )
