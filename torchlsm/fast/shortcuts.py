"""Stand-ins for a model that have the same density at less cost."""

import copy
from typing import cast

import torch
from torch import Tensor

from torchlsm.data.groups import equal_alters
from torchlsm.limits import MAX_DENSE_CELLS
from torchlsm.model.joint import JointModel
from torchlsm.model.pairs import Pairs
from torchlsm.model.tensors import Index, Values, strips
from torchlsm.model.terms import Term


def can_merge(model: JointModel) -> bool:
    """Whether alters with equal ties have equal optima, in a bound that nothing has changed."""
    told_apart = any(block.tells_alters_apart for block in model.alter_blocks)
    is_plain = model.is_stock and model.has_closed_form and model.encoder is None
    return bool(model.alter_blocks) and is_plain and not told_apart


def merged(model: JointModel) -> JointModel:
    """A model in which equal alters share their unknowns. It shares the user's own parts."""
    groups = equal_alters(model.network, model.is_binary)
    twin = JointModel(model.network, model.options, **model.parts(), groups=groups).to(model.like)
    state = model.state_dict()
    for key in per_alter_parameters(model):
        state[key] = state[key][groups.representative]
    twin.load_state_dict(state)
    return twin


def per_alter_parameters(model: JointModel) -> list[str]:
    shared = ["latents.w.raw_scale"] * model.w.shared
    keys = [f"latents.{name}.{part}" for name in model.per_alter for part in ("mean", "raw_scale")]
    return [key for key in keys if key not in shared]


def frozen(model: JointModel, dtype: torch.dtype = torch.float32) -> JointModel:
    """A copy without gradients, in which a user's terms are worked out once."""
    # Nothing changes the ties, so the copy shares them.
    data = {id(one): one for block in model.blocks for one in block.pairs.buffers()}
    twin = copy.deepcopy(model, data).to(dtype).requires_grad_(False)
    for block in twin.blocks:
        if block.pairs.size <= MAX_DENSE_CELLS:
            block.terms = [
                _Table(term, block.pairs) if term.unknown_names is None else term
                for term in block.terms
            ]
    return twin


class _Table(Term):
    unknown_names = ()

    def __init__(self, term: Term, pairs: Pairs) -> None:
        super().__init__()
        with torch.no_grad():
            n_rows, n_columns = pairs.shape
            runs = strips(n_rows, n_columns, pairs.count, for_user=True)
            self.table = torch.cat([term.at_pairs(pairs, {}, slice(None), run) for run in runs], 1)

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        return cast(Tensor, self.table[row, column])
