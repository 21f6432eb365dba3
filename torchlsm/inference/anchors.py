"""Where an alter's ties put it, so that a sampler can measure it from there.

Egos then carry their alters along, and a large count no longer ties an alter's activity to its
position along a thin curved ridge. Both are shears, so neither needs a Jacobian.
"""

import torch
from torch import Tensor

from torchlsm.model.joint import JointModel
from torchlsm.model.pairs import SparseRows
from torchlsm.model.tensors import Values
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE


class Anchors:
    def __init__(self, model: JointModel) -> None:
        contacts = model.network.contacts
        self._egos = SparseRows((contacts / (contacts.sum(axis=0) + 0.5)).T).to(model.like)
        # A binary tie, or an overdispersed count, says too little to pin an activity down.
        is_pinned = (
            all(one.exponential for one in model.families) and ALTER_ACTIVITY in model.latents
        )
        self._blocks = model.alter_blocks * is_pinned
        self._events = model.latents[ALTER_ACTIVITY].information if is_pinned else model.like

    def added(self, values: Values) -> Values:
        """A state, from one whose alters are measured from their anchors."""
        values = values | {"w": values["w"] + self._position(values)}
        return self._with_activity(values, 1)

    def removed(self, values: Values) -> Values:
        return self._with_activity(values, -1) | {"w": values["w"] - self._position(values)}

    def _position(self, values: Values) -> Tensor:
        return self._egos(values["z"].mT).mT

    def _with_activity(self, values: Values, sign: int) -> Values:
        """The anchor is what would leave η at the alter's ties as it is, whatever else changes."""
        if not self._blocks:
            return values
        rest = dict(values)
        pull = torch.zeros_like(activity := rest.pop(ALTER_ACTIVITY))
        for block in self._blocks:
            pairs = block.pairs
            eta = block.predictor(rest)(pairs.row, pairs.column) * pairs.count
            pull = pull.index_add(-1, pairs.column[0], eta[..., 0, :])
        precision = self._events + (-2 * values[ALTER_ACTIVITY_SCALE]).exp()[..., None]
        return values | {ALTER_ACTIVITY: activity - sign * pull / precision}
