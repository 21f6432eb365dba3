"""Terms: additions to the linear predictor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from torch import nn

from torchlsm.errors import InputError
from torchlsm.model.block import Block
from torchlsm.model.factors import Effects
from torchlsm.model.loadings import ColumnEffects, RowEffects

if TYPE_CHECKING:
    from torchlsm.model.module import LatentSpaceModel

ALTER_ACTIVITY = "alter_activity"
ALTER_ACTIVITY_SCALE = f"{ALTER_ACTIVITY}_log_scale"


class BuiltInTerm(nn.Module):
    """A recipe with no state of its own: its Gaussian factors belong to the model."""

    by_name: ClassVar[dict[str, type[BuiltInTerm]]] = {}  # for loading a saved fit

    def __init_subclass__(cls) -> None:
        BuiltInTerm.by_name[cls.__name__] = cls

    def attach(self, model: LatentSpaceModel) -> None:
        """Add this term's factors to ``model`` and its loadings to the blocks."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return type(self).__name__

    def settings(self) -> dict[str, Any]:
        """What a saved fit keeps. Node labels go under ``"labels"``, as a list of lists."""
        return {}

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        return cls(**settings)


class Activity(BuiltInTerm):
    """Gaussian effects for how many ties each node has, with learned variances.

    An ego has one effect in each block, and two (as sender and as receiver) in a directed
    ego–ego block. An alter has one effect.
    """

    def attach(self, model: LatentSpaceModel) -> None:
        for block in model.blocks:
            name = f"activity_in_{block.name}"
            if block.pairs.within and not block.pairs.symmetric:
                model.add_factor("sender_activity", _effects(block.row_degree))
                model.add_factor("receiver_activity", _effects(block.column_degree))
                block.add(RowEffects("sender_activity"), ColumnEffects("receiver_activity"))
            else:
                model.add_factor(name, _effects(block.row_degree * block.weight))
                block.add(RowEffects(name))
                block.add(ColumnEffects(name if block.pairs.within else ALTER_ACTIVITY))
        if model.alter_blocks:
            degree = np.sum([block.column_degree for block in model.alter_blocks], axis=0)
            model.add_factor(ALTER_ACTIVITY, _effects(degree), per_alter=True)


def check_blocks(blocks: str) -> None:
    if blocks not in ("ego", "alter", "all"):
        raise InputError(f"blocks must be 'ego', 'alter' or 'all', not {blocks!r}.")


def chosen_blocks(model: LatentSpaceModel, blocks: str) -> list[Block]:
    check_blocks(blocks)
    chosen = {"ego": model.blocks[:1], "alter": model.alter_blocks, "all": model.blocks}[blocks]
    if not chosen:
        raise InputError("A term of the ego–alter block needs a network with alters.")
    return chosen


def _effects(degree: np.ndarray) -> Effects:
    return Effects(degree, prior_mean=0.0, prior_variance=0.25, learned=True)
