"""Running a function's tensor operations again without its Python, as a CUDA graph would.

On a small network a gradient is several hundred operations on a few numbers each, and most of its
time goes to Python, autograd and views. One call is recorded. Later calls redo only the arithmetic
that depends on the argument, into the same buffers, so every view stays valid.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[[Tensor], tuple[Tensor, Tensor]]
Step = Callable[[], object]
_ARITHMETIC = "add", "sub", "mul", "div"
_INTO_ZEROS: dict[str, Any] = {
    "diagonal_backward": Tensor.diagonal,
    "select_backward": Tensor.select,
}
_LISTS = list, tuple
_TAKES_OUT: dict[tuple[Any, ...], bool] = {}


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
            self._argument[: len(argument)] = argument.detach()
            with torch.inference_mode():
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
        if _traits(self.op).is_mutable:
            return partial(getattr(Tensor if name[-1] == "_" else torch, name), *args, **kwargs)
        if name in ("clone", "_to_copy"):
            return partial(out.copy_, args[0])
        if name in _INTO_ZEROS:
            return partial(self._placed, _INTO_ZEROS[name](out, *args[2:]))
        if (key := (self.op, *kwargs, *map(type, args))) not in _TAKES_OUT:
            _TAKES_OUT[key] = False
            with suppress(AttributeError, TypeError):
                getattr(torch, name)(*args, **kwargs, out=torch.empty_like(out))
                _TAKES_OUT[key] = True
        if _TAKES_OUT[key]:
            return partial(getattr(torch, name), *args, **kwargs, out=out)
        return self._copied

    def _placed(self, place: Tensor) -> None:
        self.outputs[0].zero_()
        place.copy_(self.args[0])

    def _copied(self) -> None:
        results = _tensors([self.op(*self.args, **self.kwargs)])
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
        if op is torch.ops.aten._foreach_mul.Tensor:  # singly, each can write to its own buffer
            with self:
                return [one * args[1] for one in args[0]]
        result, traits = op(*args, **(kwargs := kwargs or {})), _traits(op)
        if traits.keeps_values:
            return result
        outputs = _tensors([result])
        reads, writes = _storages([*args, *kwargs.values()]), _storages(outputs)
        if traits.is_mutable or traits.is_constant or not writes <= reads:
            if traits.is_constant or not reads:  # later operations may overwrite it
                op, args, kwargs, reads = torch.ops.aten.clone.default, [result.clone()], {}, set()
            kwargs = dict(zip(kwargs, _aliased(kwargs.values()), strict=True))
            self.calls.append(_Call(op, _aliased(args), kwargs, _aliased(outputs), reads, writes))
        return result


class _Traits(NamedTuple):
    is_mutable: bool
    is_constant: bool
    keeps_values: bool


@cache
def _traits(op: Any) -> _Traits:
    name = op._opname
    is_constant = name == "lift_fresh" or name.endswith("_like") or name.startswith("new_")
    keeps_values = (op.is_view and not is_constant) or torch.Tag.inplace_view in op.tags
    return _Traits(op._schema.is_mutable, is_constant, keeps_values)


def _steps(calls: list[_Call], argument: Tensor, results: Any) -> list[Step]:
    """Of the calls that lie between the argument and the results."""
    varying = _storages([argument])
    for call in calls:
        if call.reads & varying or _traits(call.op).is_mutable:
            varying |= call.writes
    needed, steps = _storages(results), []
    for call in reversed(calls):
        if call.writes & needed & varying:
            needed |= call.reads
            steps.append(call.step)
    return steps[::-1]


def _aliased(items: Iterable[Any]) -> list[Any]:
    """Outside autograd, and safe from a later change of shape in place."""
    return [
        one.detach() if isinstance(one, Tensor) else _aliased(one) if type(one) in _LISTS else one
        for one in items
    ]


def _tensors(items: Iterable[Any]) -> list[Tensor]:
    found = []
    for one in items:
        if isinstance(one, Tensor):
            found.append(one)
        elif isinstance(one, _LISTS):
            found += _tensors(one)
    return found


def _storages(items: Iterable[Any]) -> set[int]:
    return {one.untyped_storage().data_ptr() for one in _tensors(items)} - {0}
