"""The exact sum over pairs, a strip of columns at a time.

The argument of f for a whole tile is one product of augmented point matrices, and the gradient
is two more, so no tile outlives its turn and memory is bounded in both directions.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchlsm.pairs.problem import PairSet, Summand, derivative, needs_gradient, with_gradient

# Pairs in one tile, over the whole batch. A CPU wants them in cache; a GPU wants few launches.
TILE_PAIRS = {"cpu": 2**19, "accelerator": 2**26}
# Below this, float32 exponentials and logarithms underflow inside and run three times slower.
# The floor adds 2e-9 to a pair, well under the rounding of the sum.
_FLOAT32_FLOOR = -20.0


def tile_sum(pairs: PairSet, summand: Summand) -> Tensor:
    """The sum, differentiable once in every tensor of ``summand``."""
    captured = [tensor for tensor in summand.captured if needs_gradient(tensor)]
    differentiate = needs_gradient(*summand.inputs, *captured)
    with torch.no_grad():
        left, right = _augment(summand)
        weighted = right if pairs.weight is None else right * pairs.weight
        value = left.new_zeros(left.shape[:-2])
        row_sums, column_sums = torch.zeros_like(left), []
        captured_gradients = [torch.zeros_like(tensor) for tensor in captured]
        for n_rows, strip, argument in _tiles(pairs, left, right, summand.extra is not None):
            weight = None if pairs.weight is None else pairs.weight[strip]
            with torch.set_grad_enabled(bool(captured)):
                extra = summand.extra and summand.extra(slice(0, n_rows), strip)
            if extra is not None:
                argument += extra
            if argument.dtype == torch.float32:
                argument.clamp_(min=_FLOAT32_FLOOR)
            with torch.set_grad_enabled(bool(captured)):  # for a function with parameters
                part = _total(summand.function(argument), weight)
            slope = summand.first_derivative(argument) if differentiate else argument
            outputs = [(part, torch.ones_like(part))] if part.requires_grad else []
            if extra is not None and extra.requires_grad:
                outputs.append(
                    (extra, (slope if weight is None else slope * weight).sum_to_size(extra.shape))
                )
            if outputs:
                tensors, upstream = zip(*outputs, strict=True)
                parts = torch.autograd.grad(tensors, captured, upstream, materialize_grads=True)
                for gradient, increment in zip(captured_gradients, parts, strict=True):
                    gradient += increment
            value += part
            if differentiate:
                row_sums[..., :n_rows] += weighted[..., strip] @ slope.mT
                column_sums.append(left[..., :n_rows] @ slope)
        if not differentiate:
            return value
        by_column = column_sums[0] if len(column_sums) == 1 else torch.cat(column_sums, -1)
        if pairs.weight is not None:
            by_column *= pairs.weight
        gradients = _gradients(summand, row_sums, by_column)
    return with_gradient(value, [*summand.inputs, *captured], [*gradients, *captured_gradients])


@torch.no_grad()
def tile_hessians(pairs: PairSet, summand: Summand) -> tuple[Tensor, Tensor]:
    """H = 4P(Σ f″ddᵀ)P − 2(Σ f′)P for each row's point and each column's, as (n, D, D)."""
    points = summand.rows, summand.columns
    powers = [_powers(cloud) for cloud in points]
    second = [torch.zeros_like(power) for power in powers]
    first = [torch.zeros_like(cloud[0]) for cloud in points]
    for strip, argument in tile_arguments(pairs, summand):
        n_rows, weight = len(argument), 1 if pairs.weight is None else pairs.weight[strip]
        slope = summand.first_derivative(argument) * weight
        bend = derivative(summand.first_derivative, argument) * weight
        first[0][:n_rows] += slope.sum(1)
        first[1][strip] = slope.sum(0)
        second[0][:, :n_rows] += powers[1][:, strip] @ bend.mT
        second[1][:, strip] = powers[0][:, :n_rows] @ bend

    def hessian(cloud: Tensor, slopes: Tensor, moments: Tensor) -> Tensor:
        dim, precision = len(cloud), summand.precision
        # d = [−I  u] (v, 1), so Σ f″ddᵀ follows from the moments of (v, 1).
        identity = torch.eye(dim, dtype=cloud.dtype, device=cloud.device)
        lift = torch.cat([-identity.expand(len(slopes), dim, dim), cloud.mT[..., None]], -1)
        lift = precision @ lift
        scatter = lift @ moments.mT.unflatten(-1, (dim + 1, dim + 1)) @ lift.mT
        return 4 * scatter - 2 * slopes[:, None, None] * precision

    return hessian(points[0], first[0], second[0]), hessian(points[1], first[1], second[1])


def tile_arguments(pairs: PairSet, summand: Summand) -> Iterator[tuple[slice, Tensor]]:
    """Each strip of columns with the argument of f, which is −∞ where a pair does not count.

    A symmetric block's tiles stop at the last row that has a pair in the strip.
    """
    for n_rows, strip, argument in _tiles(pairs, *_augment(summand)):
        yield (
            strip,
            argument + summand.extra(slice(0, n_rows), strip) if summand.extra else argument,
        )


def dense_arguments(summand: Summand, columns: slice) -> Tensor:
    """The argument of f for every row against ``columns``, unmasked and under plain autograd."""
    left, right = _augment(summand)
    argument = left.mT @ right[..., columns]
    return argument + summand.extra(slice(None), columns) if summand.extra else argument


def strips(n_rows: int, n_columns: int, like: Tensor, batch: int = 1) -> Iterator[slice]:
    """Runs of columns that each make one tile on the device of ``like``."""
    budget = TILE_PAIRS["cpu" if like.device.type == "cpu" else "accelerator"]
    width = max(1, budget // (batch * n_rows))
    return (slice(start, min(start + width, n_columns)) for start in range(0, n_columns, width))


def _augment(summand: Summand) -> tuple[Tensor, Tensor]:
    """(2Pu, 1, a − uᵀPu) and (v, b − vᵀPv, 1), whose product is a + b − dᵀPd."""
    u, v, a, b, precision = summand.inputs
    pulled = precision @ u
    own_u = a[..., None, :] - (pulled * u).sum(-2, keepdim=True)
    own_v = b[..., None, :] - ((precision @ v) * v).sum(-2, keepdim=True)
    return (
        torch.cat([2 * pulled, torch.ones_like(own_u), own_u], -2),
        torch.cat([v, own_v, torch.ones_like(own_v)], -2),
    )


def _tiles(
    pairs: PairSet, left: Tensor, right: Tensor, narrow: bool = False
) -> Iterator[tuple[int, slice, Tensor]]:
    """Each tile's row count, columns and argument, which is −∞ for pairs that do not count."""
    # A narrow tile leaves room in the cache for the designs of pair terms.
    depth = left.shape[:-2].numel() + 3 * narrow
    for strip in strips(pairs.n_rows, pairs.n_columns, left, depth):
        n_rows = strip.stop if pairs.symmetric else pairs.n_rows
        argument = left[..., :n_rows].mT @ right[..., strip]
        if pairs.symmetric:
            square = argument[..., strip, :]
            square += square.new_full(square.shape[-2:], -torch.inf).tril_()
        elif pairs.within:
            argument.diagonal(-strip.start, -2, -1).fill_(-torch.inf)
        hidden = slice(pairs.hidden_before[strip.start], pairs.hidden_before[strip.stop])
        if hidden.start < hidden.stop:
            width = argument.shape[-1]
            cells = pairs.hidden_row[hidden] * width + (pairs.hidden_column[hidden] - strip.start)
            argument.flatten(-2).index_fill_(-1, cells, -torch.inf)
        yield n_rows, strip, argument


def _total(values: Tensor, weight: Tensor | None) -> Tensor:
    by_column = values.sum(-2)
    return (by_column if weight is None else by_column * weight).sum(-1)


def _gradients(summand: Summand, by_row: Tensor, by_column: Tensor) -> list[Tensor]:
    """From Σ f′·(augmented partner) for each row and column, in the order of ``inputs``."""
    u, v, a, b, precision = summand.inputs
    dim = u.shape[-2]
    row_slopes, column_slopes = by_row[..., -1:, :], by_column[..., dim : dim + 1, :]
    row_pull = torch.addcmul(by_row[..., :dim, :], u, row_slopes, value=-1)  # −Σ f′d
    doubled = 2 * precision
    # `by_column` already holds 2P Σ f′u.
    column_gradient = torch.addcmul(by_column[..., :dim, :], doubled @ v, column_slopes, value=-1)
    # −Σ f′ddᵀ = Σ_i (−Σ f′d) uᵀ + Σ_j (Σ f′d) vᵀ, with the second expanded around the rows.
    cross = u @ by_row[..., :dim, :].mT
    scatter = row_pull @ u.mT + cross - (v * column_slopes) @ v.mT
    return [
        doubled @ row_pull,
        column_gradient,
        _like(row_slopes[..., 0, :], a),
        _like(column_slopes[..., 0, :], b),
        scatter,
    ]


def _like(slopes: Tensor, offset: Tensor) -> Tensor:
    return slopes.sum(-1, keepdim=True) if offset.shape[-1] == 1 else slopes


def _powers(cloud: Tensor) -> Tensor:
    lifted = torch.cat([cloud, torch.ones_like(cloud[:1])])
    return (lifted[:, None] * lifted[None]).flatten(0, 1)
