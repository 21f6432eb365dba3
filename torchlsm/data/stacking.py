"""Networks that become the periods, or the layers, of one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.labels import distinct_labels
from torchlsm.data.slices import Slice, added_up, blocks_of, check_slices, entries_of
from torchlsm.data.ties import EGO_BLOCK, Ties
from torchlsm.data.windows import NOT_GIVEN
from torchlsm.data.wording import examples
from torchlsm.errors import InputError


def stacked(networks: Mapping[Any, Any], axis: str) -> dict[str, Any]:
    """The arguments of ``EgoNetwork``. ``axis`` is ``"periods"`` or ``"layers"``."""
    parts = list(networks.values()) if isinstance(networks, Mapping) else []
    if not parts or not all(hasattr(one, "every_slice") for one in parts):
        raise InputError(f"Give a dict with the name and the EgoNetwork of each of the {axis}.")
    names, is_time = tuple(distinct_labels(list(networks), f"the {axis}")), axis == "periods"
    other = "layers" if is_time else "periods"
    if any(getattr(one, axis) for one in parts):
        raise InputError(f"One of the networks has {axis} already; take its whole().")
    for what, found in (
        (other, {getattr(one, other) for one in parts}),
        ("kinds of node", {one.two_mode for one in parts}),
        ("direction", {tuple(own.directed for own in one.every_slice) for one in parts * is_time}),
    ):
        if len(found) > 1:
            raise InputError(f"The networks differ in their {what}; read them all alike.")
    axes = {axis: names, other: getattr(parts[0], other)}
    check_slices(**axes)

    egos = pd.Index(list(dict.fromkeys(label for one in parts for label in one.egos)), object)
    labels = egos.append([one.labels for one in parts]).unique()
    shape, slices = (len(egos), len(labels) - len(egos)), []
    for number, one in enumerate(parts):
        position = labels.get_indexer(one.labels)
        if (demoted := position[len(one.egos) :] < len(egos)).any() and (
            one.two_mode or not is_time
        ):
            raise InputError(
                f"{examples(np.array(one.alters)[demoted])} is an alter in {names[number]!r} and "
                "an ego elsewhere; give them all the same egos."
            )
        for own in one.every_slice:
            place = (number, own.layer) if is_time else (own.period, number)
            slices.append(
                Slice(place[0], place[1], own.directed, _renumbered(own, position, shape))
            )
    slices.sort(key=lambda own: own[:2])
    taps = np.where([egos.isin(one.egos) for one in parts], NOT_GIVEN, 0).astype(np.int8)
    directed = any(one.directed for one in parts)
    return axes | {
        "egos": tuple(egos),
        "alters": tuple(labels[len(egos) :]),
        "blocks": added_up(slices, directed),
        "directed": directed,
        "notes": tuple(dict.fromkeys(note for one in parts for note in one.notes)),
        "slices": tuple(slices),
        "taps": taps if is_time else None,
    }


def _renumbered(own: Slice, position: np.ndarray, shape: tuple[int, int]) -> dict[str, Ties]:
    matrices = []
    for kind in zip(*(ties.matrices for ties in own.blocks.values()), strict=True):
        entries = entries_of(dict(zip(own.blocks, kind, strict=True)), own.directed)
        matrices.append(blocks_of(position[entries.ends], entries.counts, shape, own.directed))
    names = [name for name in matrices[0] if name != EGO_BLOCK or name in own.blocks]
    return {name: Ties.of(*(one[name] for one in matrices)) for name in names}
