"""Gradients taken along with a sum, so that nothing of its size waits for ``backward()``."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from torchlsm.model.block import Part, Predictor, Sums, add_up, check_keepable, is_transformed
from torchlsm.model.families import FAMILIES
from torchlsm.model.precision import full_precision

Parts = Callable[[], list[Part]]
Plain = Callable[[Sequence[Tensor]], Tensor]


class Eager(Sums):
    """Adds up ``parts``, and frees the graph of each at once."""

    def over_ties(self, eta: Predictor) -> Tensor:
        """Under a quadratic geometry, two sparse products."""
        if eta.form is None or is_transformed():
            return super().over_ties(eta)
        pairs, (cross, own), (u, v, a, b) = eta.pairs, eta.form, eta.tensors[:4]
        rows, columns = pairs.by_row, pairs.by_column
        with torch.no_grad():
            by_u = by_v = rows(v).mul_(cross).addcmul_(u, rows.total, value=-2 * own)
            value = (by_u * u).sum((-2, -1))
            if not pairs.symmetric:
                by_v = columns(u).mul_(cross).addcmul_(v, columns.total, value=-2 * own)
                value = value.lerp_((by_v * v).sum((-2, -1)), 0.5)
            by_a, by_b = (
                side.whole if x.shape[-1] == 1 else side.total
                for x, side in ((a, rows), (b, columns))
            )
            value = value + a @ by_a + b @ by_b
            by_a, by_b = by_a.expand_as(a), by_b.expand_as(b)

        def plain(tensors: Sequence[Tensor]) -> Tensor:
            return Sums().over_ties(eta.without_terms().over([*tensors, *eta.tensors[4:]]))

        total = with_gradient(value, [u, v, a, b], [by_u, by_v, by_a, by_b], plain)
        return sum((term.over_ties(pairs, eta.values) for term in eta.terms), total)

    def over_pairs(self, eta: Predictor) -> Tensor:
        parts = cache(partial(self.parts, eta))  # a fast path may never need them
        if not has_known_inputs(eta):
            return add_up(eta, parts())

        def plain(tensors: Sequence[Tensor]) -> Tensor:
            check_keepable(eta.pairs, "A second derivative")
            return add_up(eta.over(tensors), parts())

        leaves = [one.detach().requires_grad_(needs_gradient(one)) for one in eta.tensors]
        value, gradients = self.with_gradients(eta.over(leaves), parts)
        return with_gradient(value, eta.tensors, gradients, plain)

    def with_gradients(self, eta: Predictor, parts: Parts) -> tuple[Tensor, list[Any]]:
        """The sum, and its gradient in each of ``eta.tensors`` that requires one."""
        tally, total = Tally(eta.tensors), eta.rows.new_zeros(())
        for part in parts():
            value = part(eta)
            tally.add([(value, torch.ones_like(value))])
            total = total + value.detach()
        return total, tally.gradients


class Tally:
    """Gradients in some leaves, added up over graphs that are each used once."""

    def __init__(self, leaves: Sequence[Tensor]) -> None:
        self.leaves = [leaf for leaf in leaves if leaf.requires_grad]
        self.gradients = [torch.zeros_like(leaf) if leaf.requires_grad else None for leaf in leaves]

    def add(self, outputs: list[tuple[Tensor, Tensor]]) -> None:
        """Each output comes with the gradient that reaches it."""
        outputs = [pair for pair in outputs if pair[0].requires_grad]
        if self.leaves and outputs:
            tensors, upstream = zip(*outputs, strict=True)
            found = torch.autograd.grad(tensors, self.leaves, upstream, materialize_grads=True)
            for total, part in zip(
                (g for g in self.gradients if g is not None), found, strict=True
            ):
                total += part


def has_known_inputs(eta: Predictor) -> bool:
    """Whether only ``eta.tensors`` can need a gradient. A user's code may read any tensor."""
    if is_transformed():
        return False
    if not torch.is_grad_enabled():
        return True
    if eta.runs_users_code:
        return False
    if type(eta.family) in FAMILIES.values():
        return True
    parameters = {name: value.detach() for name, value in eta.parameters.items()}
    return not eta.family.cumulant(eta.rows.new_zeros(1, 1), **parameters).requires_grad


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def with_gradient(
    value: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Any], plain: Plain
) -> Tensor:
    """``value`` as a function of ``inputs`` whose ``gradients`` were computed along with it.

    A second derivative goes through ``plain``, the same function under autograd.
    """
    return _Known.apply((value, gradients, plain), *inputs) if needs_gradient(*inputs) else value


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, known: tuple[Tensor, Any, Plain], *inputs: Tensor) -> Tensor:
        value, ctx.gradients, ctx.plain = known
        ctx.save_for_backward(*inputs)
        return value.detach()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        needed = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():
            # Views of their own keep apart two inputs that are one tensor.
            inputs = [one.view_as(one) for one in ctx.saved_tensors]
            wanted = [one for one, is_needed in zip(inputs, needed, strict=True) if is_needed]
            value = full_precision(ctx.plain)(inputs)
            found = iter(
                torch.autograd.grad(value, wanted, upstream, None, True, materialize_grads=True)
            )
        else:
            known = [one for one, is_needed in zip(ctx.gradients, needed, strict=True) if is_needed]
            found = iter(_scaled(known, upstream))
        return None, *(next(found) if is_needed else None for is_needed in needed)


def _scaled(gradients: list[Tensor], upstream: Tensor) -> Sequence[Tensor]:
    if not upstream.ndim:
        return torch._foreach_mul(gradients, upstream)
    return [one * upstream[(..., *[None] * (one.ndim - upstream.ndim))] for one in gradients]
