"""How states and points are held.

A state is a dict of tensors by name, with any leading batch axes. A Gaussian belief is a state of
means that also has ``NAME.variance``, or ``NAME.covariance`` where all nodes share one. Inside a
block, points are (..., D, n): with the long axis last, elementwise work vectorises.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.errors import check_seed

Values = dict[str, Tensor]
# A pair of slices means a whole tile; a pair of two-dimensional tensors is broadcast.
Index = Tensor | slice

# Pairs in one tile, over the whole batch. A CPU wants them in cache; a GPU wants few launches.
TILE_PAIRS = {"cpu": 2**19, "accelerator": 2**26}
USER_PAIRS = 2**19  # at once for a user's network, which may keep hundreds of numbers for each
MOST_DECOMPOSED = 4096  # matrices at once; cuSOLVER is reported to fail on tens of thousands


class Stream(nn.Module):
    """Fresh random numbers for each call. Its place is part of a ``state_dict``."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        check_seed(seed)
        self.seed, self.calls = int(seed), 0

    def generator(self, device: torch.device) -> torch.Generator:
        self.calls += 1
        return torch.Generator(device).manual_seed(hash((self.seed, self.calls)) % 2**63)

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.seed, self.calls], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.seed, self.calls = map(int, state)


def means(values: Values) -> Values:
    return {name: value for name, value in values.items() if "." not in name}


def detached(values: Values) -> Values:
    return {name: value.detach() for name, value in values.items()}


def as_batch(values: Values) -> Values:
    return {name: value[None] for name, value in values.items()}


def member(values: Values, index: int | slice | Tensor) -> Values:
    return {name: value[index] for name, value in values.items()}


def joined(batches: list[Values]) -> Values:
    return {name: torch.cat([one[name] for one in batches if name in one]) for name in batches[0]}


def tile_pairs(like: Tensor) -> int:
    return TILE_PAIRS["cpu" if like.device.type == "cpu" else "accelerator"]


def strips(
    n_rows: int, n_columns: int, like: Tensor, batch: int = 1, for_user: bool = False
) -> Iterator[slice]:
    """Runs of columns that each make one tile on the device of ``like``."""
    pairs = tile_pairs(like) // batch
    width = max(1, (min(pairs, USER_PAIRS) if for_user else pairs) // n_rows)
    return (slice(start, min(start + width, n_columns)) for start in range(0, n_columns, width))


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[..., index]``, whose gradient is several times slower."""
    flat = index.reshape(-1).expand(*values.shape[:-1], -1)
    return values.gather(-1, flat).view(*values.shape[:-1], *index.shape)


def at_ends(
    of_rows: Tensor, row: Index, of_columns: Tensor, column: Index
) -> tuple[Tensor, Tensor]:
    """Values (..., n) of each pair's two nodes, shaped to broadcast. One value serves all nodes."""

    def pick(values: Tensor, index: Index, axis: int) -> Tensor:
        if values.shape[-1] == 1:
            return values[..., None]
        if isinstance(index, slice):
            return values[..., index].unsqueeze(axis)
        return take(values, index)

    return pick(of_rows, row, -1), pick(of_columns, column, -2)


def trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1).sum(-1)


def eigenvalues(matrices: Tensor) -> Tensor:
    """Of symmetric matrices, ascending. Up to 2 × 2 by formula, which never waits for a device."""
    diagonal, dim = matrices.diagonal(0, -2, -1), matrices.shape[-1]
    if dim == 1:
        return diagonal
    if dim > 2:
        parts = matrices.reshape(-1, dim, dim).split(MOST_DECOMPOSED)
        return torch.cat(list(map(torch.linalg.eigvalsh, parts))).view_as(diagonal)
    middle = diagonal.mean(-1)
    squares = (diagonal[..., 0] - middle).square() + matrices[..., 0, 1] * matrices[..., 1, 0]
    half_gap = (squares + 1e-30).sqrt()  # so that equal ones have a gradient
    return torch.stack([middle - half_gap, middle + half_gap], -1)


def keep(module: nn.Module, **arrays: np.ndarray | None) -> None:
    """Give ``module`` data that follow ``.to()`` but stay out of its ``state_dict``."""
    for name, array in arrays.items():
        tensor = None
        if array is not None:
            dtype = np.int64 if array.dtype.kind in "iu" else np.float64
            tensor = torch.from_numpy(np.array(array, dtype, order="C"))
        module.register_buffer(name, tensor, persistent=False)


@contextmanager
def replaceable_parameters(model: nn.Module) -> Iterator[Callable[[Values], None]]:
    """Like ``functional_call``, but a replacement lasts through the backward pass, and tied
    weights are found once and not at each call."""
    originals: dict[str, Any] = dict(model.named_parameters())
    slots: dict[int, list[tuple[Any, str]]] = {}
    for owner in model.modules():
        for name, parameter in owner._parameters.items():
            slots.setdefault(id(parameter), []).append((owner._parameters, name))

    def put(values: Values) -> None:
        for name, value in values.items():
            for table, own_name in slots[id(originals[name])]:
                table[own_name] = value

    try:
        yield put
    finally:
        put(originals)
