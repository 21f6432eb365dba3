"""Keeping float32 matrix products at full precision, whatever a user allows for their own.

Squared distances come out of a product as a difference of large terms, so TF32 and bfloat16 would
leave them with two or three digits.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
_FULL = ("ieee", "none")
_backends: Any = torch.backends
_PRODUCTS = _backends.cuda.matmul, _backends.mkldnn.matmul


def full_precision(function: Function) -> Function:
    """Run ``function``, and the backward pass of its result, without autocast or TF32."""

    @wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        cast_on = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
        with ExitStack() as stack:
            for kind in cast_on:
                stack.enter_context(torch.autocast(kind, enabled=False))
            if any(one.fp32_precision not in _FULL for one in _PRODUCTS):
                stack.enter_context(_ieee_products())
            result = function(*arguments, **options)
        if cast_on and isinstance(result, Tensor):
            _never_cast_backward(result, cast_on)
        return result

    return cast(Function, guarded)


@contextmanager
def _ieee_products() -> Iterator[None]:
    """Parents go first, so that a setting which was only inherited is never written back."""
    with ExitStack() as stack:
        for backend in (_backends, _backends.cudnn, _backends.mkldnn, *_PRODUCTS):
            if backend.fp32_precision not in _FULL:
                stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        yield


def _never_cast_backward(result: Tensor, kinds: list[str]) -> None:
    """``backward()`` inside an autocast block casts too. The engine undoes this after each node."""

    def switch_off(_: Any) -> None:
        for kind in kinds:
            torch.set_autocast_enabled(kind, False)

    seen, waiting = set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen and node.next_functions:
            seen.add(node)
            node.register_prehook(switch_off)
            waiting += [parent for parent, _ in node.next_functions]
