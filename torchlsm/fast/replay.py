"""Running a function's tensor operations again without its Python, as a CUDA graph would.

On a small network a gradient is several hundred operations on a few numbers each, and most of its
time goes to Python, autograd and views. One call is recorded. Later calls redo only the arithmetic
that depends on the argument, into the same buffers, so every view stays valid.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[[Tensor], tuple[Tensor, Tensor]]
Step = Callable[[], object]
_ARITHMETIC = "add", "sub", "mul", "div"


class Replayed:
    """``function`` of up to ``rows`` independent rows. No value may decide what it does next."""

    def __init__(self, function: Function, rows: int) -> None:
        self.function, self.rows = function, rows
        self._calls: list[_Call] = []
        self._steps: dict[tuple[int, ...], list[Step]] = {}

    def __call__(self, argument: Tensor) -> tuple[Tensor, Tensor]:
        first, second = self._run(argument, (0, 1))
        return first, second

    def only(self, number: int, argument: Tensor) -> Tensor:
        """One result, without the work that only the other needs."""
        return self._run(argument, (number,))[0]

    def _run(self, argument: Tensor, wanted: tuple[int, ...]) -> list[Tensor]:
        if not self._calls:
            self._argument = argument[:1].detach().repeat(self.rows, 1)
            self._argument[: len(argument)] = argument.detach()
            with _Recorder(self._calls):
                self._results = self.function(self._argument)
        else:
            if wanted not in self._steps:
                results = [self._results[number] for number in wanted]
                self._steps[wanted] = _steps(self._calls, self._argument, results)
            with torch.inference_mode():
                self._argument[: len(argument)] = argument
                for step in self._steps[wanted]:
                    step()
        return [self._results[number][: len(argument)].clone() for number in wanted]


@dataclass
class _Call:
    op: Any
    args: Any
    kwargs: dict[str, Any]
    outputs: list[Tensor]
    reads: set[int]  # addresses of storages, which stay distinct while the call holds them
    writes: set[int]

    @cached_property
    def step(self) -> Step:
        """By torch's public function where it takes ``out``, since that parses fastest."""
        name, args, kwargs, out = self.op._opname, self.args, self.kwargs, self.outputs[0]
        if name in _ARITHMETIC and not isinstance(args[1], Tensor) and out.is_floating_point():
            args = args[0], torch.tensor(args[1], dtype=out.dtype, device="cpu"), *args[2:]
        if self.op._schema.is_mutable:
            return partial(getattr(Tensor if name[-1] == "_" else torch, name), *args, **kwargs)
        if name in ("clone", "_to_copy"):
            return partial(out.copy_, args[0])
        with suppress(AttributeError, TypeError):
            getattr(torch, name)(*args, **kwargs, out=torch.empty_like(out))
            return partial(getattr(torch, name), *args, **kwargs, out=out)
        return self._copied

    def _copied(self) -> None:
        results = _tensors(self.op(*self.args, **self.kwargs))
        for out, result in zip(self.outputs, results, strict=True):
            out.copy_(result)


class _Recorder(TorchDispatchMode):
    def __init__(self, calls: list[_Call]) -> None:
        super().__init__()
        self.calls = calls

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        outputs = _tensors(result)
        reads, writes = _storages((args, kwargs)), _storages(outputs)
        if op is torch.ops.aten.lift_fresh.default:
            reads = set()
        changes_values = op._schema.is_mutable and torch.Tag.inplace_view not in op.tags
        if changes_values or not writes <= reads:
            if not reads or op._opname.endswith("_like") or op._opname.startswith("new_"):
                # A constant, which later operations may overwrite.
                op, args, kwargs, reads = torch.ops.aten.clone.default, [result.clone()], {}, set()
            args, kwargs, outputs = _aliased((args, kwargs, outputs))
            self.calls.append(_Call(op, args, kwargs, outputs, reads, writes))
        return result


def _steps(calls: list[_Call], argument: Tensor, results: Any) -> list[Step]:
    """Of the calls that lie between the argument and the results."""
    varying = _storages(argument)
    for call in calls:
        if call.reads & varying or call.op._schema.is_mutable:
            varying |= call.writes
    needed, steps = _storages(results), []
    for call in reversed(calls):
        if call.writes & needed & varying:
            needed |= call.reads
            steps.append(call.step)
    return steps[::-1]


def _aliased(nested: Any) -> Any:
    """Outside autograd, and safe from a later change of shape in place."""
    if isinstance(nested, dict):
        return {name: _aliased(one) for name, one in nested.items()}
    if isinstance(nested, list | tuple):
        return [_aliased(one) for one in nested]
    return nested.detach() if isinstance(nested, Tensor) else nested


def _tensors(nested: Any) -> list[Tensor]:
    nested = list(nested.values()) if isinstance(nested, dict) else nested
    if isinstance(nested, list | tuple):
        return [tensor for one in nested for tensor in _tensors(one)]
    return [nested] if isinstance(nested, Tensor) else []


def _storages(nested: Any) -> set[int]:
    return {one.untyped_storage().data_ptr() for one in _tensors(nested)} - {0}
