"""What a sum over pairs is asked to compute, and the interface of the ways to do it.

Every sum has the form  Σ_ij weight_j · f(a_i + b_j − dᵀPd + extra_ij),  d = u_i − v_j.
Points are stored as (..., D, n): with the long axis last, elementwise work vectorises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

# A pair of slices means a whole tile; a pair of two-dimensional tensors is broadcast.
Index = Tensor | slice


@dataclass
class Summand:
    """The tensors in one sum. Leading dimensions are a batch of independent sums."""

    rows: Tensor  # u, (..., D, n_rows)
    columns: Tensor  # v, (..., D, n_columns)
    row_offset: Tensor  # a, (..., n_rows) or (..., 1)
    column_offset: Tensor  # b, (..., n_columns) or (..., 1)
    precision: Tensor  # P, (..., D, D)
    function: Callable[[Tensor], Tensor]  # f, elementwise, with f(−∞) = 0
    slope: Callable[[Tensor], Tensor] | None = None  # f′; None leaves it to autograd
    extra: Callable[[Index, Index], Tensor] | None = None  # from rows and columns
    captured: Sequence[Tensor] = ()  # what `function` and `extra` depend on
    exponential: bool = False  # whether f is exp

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.rows, self.columns, self.row_offset, self.column_offset, self.precision

    def detached(self) -> "Summand":
        names = "rows", "columns", "row_offset", "column_offset", "precision"
        return replace(self, **{name: getattr(self, name).detach() for name in names})

    def first_derivative(self, argument: Tensor) -> Tensor:
        return self.slope(argument) if self.slope else derivative(self.function, argument)

    def argument(self, row: Tensor, column: Tensor) -> Tensor:
        """The argument of f for index tensors that are two-dimensional and broadcast."""
        difference = take(self.rows, row) - take(self.columns, column)
        scaled = (self.precision @ difference.flatten(-2)).unflatten(-1, difference.shape[-2:])
        return self.offset(row, column) - (scaled * difference).sum(-3)

    def offset(self, row: Tensor, column: Tensor) -> Tensor:
        """The argument without the distance."""
        total = pick(self.row_offset, row) + pick(self.column_offset, column)
        return total if self.extra is None else total + self.extra(row, column)


def derivative(function: Callable[[Tensor], Tensor], argument: Tensor) -> Tensor:
    """The derivative of an elementwise function; differentiable if ``argument`` is."""
    keep_graph = needs_gradient(argument)
    with torch.enable_grad():
        argument = argument if keep_graph else argument.detach().requires_grad_()
        return torch.autograd.grad(function(argument).sum(), argument, create_graph=keep_graph)[0]


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[..., index]``, whose gradient is several times slower."""
    flat = index.reshape(-1).expand(*values.shape[:-1], -1)
    return values.gather(-1, flat).view(*values.shape[:-1], *index.shape)


def at_ends(
    of_rows: Tensor, row: Index, of_columns: Tensor, column: Index
) -> tuple[Tensor, Tensor]:
    """Values (..., n) of each pair's two nodes, shaped to broadcast."""
    if isinstance(row, slice):
        return of_rows[..., row, None], of_columns[..., None, column]
    return of_rows[..., row], of_columns[..., column]


def pick(offset: Tensor, index: Tensor) -> Tensor:
    """Offsets of the indexed nodes; a single offset stands for every node."""
    return offset[..., None] if offset.shape[-1] == 1 else take(offset, index)


class PairSet(nn.Module):
    """The pairs that count: rows × columns, less the hidden ones.

    ``within`` says that rows and columns are the same nodes, so that a node is never paired with
    itself; if also ``symmetric``, only the pairs with row < column count.
    """

    hidden_row: Tensor
    hidden_column: Tensor
    weight: Tensor | None

    def __init__(
        self, hidden: sparse.sparray, within: bool, symmetric: bool, weight: np.ndarray | None
    ) -> None:
        super().__init__()
        self.n_rows, self.n_columns = hidden.shape
        self.within, self.symmetric = within, symmetric
        by_column = sparse.csc_array(sparse.triu(hidden, k=1) if symmetric else hidden)
        # Kept on the host, so that slicing the hidden pairs of a tile never waits for a device.
        self.hidden_before = by_column.indptr
        rows, columns = by_column.tocoo().coords
        keep(self, hidden_row=rows, hidden_column=columns, weight=weight)
        weights = np.ones(self.n_columns) if weight is None else weight
        possible = (self.n_rows - within) * weights.sum() / (2 if symmetric else 1)
        self.size = float(possible - weights[columns].sum())

    def unhidden(self) -> "PairSet":
        """The same set with its hidden pairs put back."""
        nothing = sparse.csc_array((self.n_rows, self.n_columns), dtype=bool)
        return PairSet(nothing, self.within, self.symmetric, None).to(self.hidden_row.device)

    def hidden_sum(self, summand: Summand) -> Tensor | float:
        """What the hidden pairs would add, for the sums that cannot skip them."""
        if not len(self.hidden_row):
            return 0.0
        values = summand.function(summand.argument(self.hidden_row[None], self.hidden_column[None]))
        return (values if self.weight is None else values * self.weight[self.hidden_column]).sum(
            (-2, -1)
        )

    def mask(self) -> Tensor:
        """Dense, true for the pairs that count."""
        device = self.hidden_row.device
        mask = torch.ones(self.n_rows, self.n_columns, dtype=torch.bool, device=device)
        mask[self.hidden_row, self.hidden_column] = False
        if self.symmetric:
            return mask.triu(1)
        return mask.fill_diagonal_(False) if self.within else mask


PairSum = Callable[[PairSet, Summand], Tensor]


def keep(module: nn.Module, **arrays: np.ndarray | None) -> None:
    """Give ``module`` data that follow ``.to()`` but stay out of its ``state_dict``."""
    for name, array in arrays.items():
        tensor = None
        if array is not None:
            dtype = np.int64 if array.dtype.kind in "iu" else np.float64
            tensor = torch.from_numpy(np.array(array, dtype, order="C"))
        module.register_buffer(name, tensor, persistent=False)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (
            gradient * upstream.reshape(upstream.shape + (1,) * (gradient.ndim - upstream.ndim))
            for gradient in ctx.gradients
        )
        return None, None, *scaled


def with_gradient(value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """``value`` as a function of ``inputs`` whose gradients were computed along with it."""
    return _KnownGradient.apply(value, gradients, *inputs)


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
