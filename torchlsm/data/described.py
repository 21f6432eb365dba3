"""A network's periods and layers, in words."""

import numpy as np

from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import counted, examples


def describe_slices(network: EgoNetwork) -> list[str]:
    lines, periods, slices = [], network.periods, network.slices
    if layers := network.layers:
        sizes = np.bincount([one.layer for one in slices], [one.n_ties for one in slices])
        parts = (
            f"{name!r} ({counted(size, 'undirected ' * (own.directed < network.directed) + 'tie')})"
            for name, size, own in zip(layers, sizes, slices, strict=False)
        )
        lines.append(f"{counted(len(layers), 'layer')} on one map: {', '.join(parts)}.")
    if periods:
        windows = network.windows
        names = (
            examples(periods, 12) if len(periods) <= 12 else f"{periods[0]!r} to {periods[-1]!r}"
        )
        lines.append(f"{counted(len(periods), 'period')}, in this order: {names}.")
        if len(empty := np.array(periods)[~windows.observed.any(1)]):
            lines.append(f"There is no call in {examples(empty, 5)}, which is taken as unobserved.")
        given = windows.is_given.any(0).sum()
        partial = (~windows.observed[windows.observed.any(1)]).any(0).sum()
        lines.append(
            f"The tapped periods of {counted(given, 'ego')} were given. Otherwise, a " * bool(given)
            + "A " * (not given)
            + "line counts as observed from the period of its first tie to that of its last, and "
            f"its silence at other times is no evidence. {partial:,} of {len(network.egos):,} egos "
            "were observed for only part of the time."
        )
    return lines
