"""What optimisers and samplers move in: named tensors as rows, in units of their spread."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from torchlsm.model.tensors import Values


class Layout:
    """Matrices are stored transposed, since the pair sums want the node axis last."""

    def __init__(self, templates: Mapping[str, Tensor]) -> None:
        self.shapes = {name: tensor.shape for name, tensor in templates.items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]

    def pack(self, values: Mapping[str, Tensor]) -> Tensor:
        """(rows, size), from tensors that all have, or all lack, one leading batch axis."""
        parts = []
        for (name, shape), size in zip(self.shapes.items(), self.sizes, strict=True):
            value = values[name]
            rows = len(value) if value.ndim > len(shape) else 1
            parts.append((value.mT if len(shape) == 2 else value).reshape(rows, size))
        return torch.cat(parts, 1)

    def unpack(self, flat: Tensor) -> Values:
        """Views of ``flat``, with its leading axes."""
        values, batch = {}, flat.shape[:-1]
        for (name, shape), part in zip(
            self.shapes.items(), flat.split(self.sizes, -1), strict=True
        ):
            if len(shape) == 2:
                values[name] = part.view(*batch, shape[1], shape[0]).mT
            else:
                values[name] = part.view((*batch, *shape))
        return values

    def with_gradient(
        self, function: Callable[[Values], Tensor]
    ) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """``function`` of batched values as a map from rows to values and gradient rows."""

        def evaluate(flat: Tensor) -> tuple[Tensor, Tensor]:
            leaves = {
                name: part.requires_grad_() for name, part in self.unpack(flat.detach()).items()
            }
            with torch.enable_grad():
                value = function(leaves)
                gradients = torch.autograd.grad(
                    value.sum(), list(leaves.values()), materialize_grads=True
                )
            return value.detach(), self.pack(dict(zip(leaves, gradients, strict=True)))

        return evaluate


@dataclass(frozen=True)
class Target:
    """A log density for up to ``batch`` rows at once: with its gradient, and each alone."""

    evaluate: Callable[[Tensor], tuple[Tensor, Tensor]]
    value: Callable[[Tensor], Tensor]
    force: Callable[[Tensor], Tensor]
    batch: int


@dataclass
class Basis:
    """k orthonormal directions: the rows of a block-diagonal matrix, mixed by ``turn`` (k, k).

    On a large network most move one set of nodes along one axis, so the zeros would be most of it.
    """

    blocks: list[Tensor]
    turn: Tensor | None = None

    def dense(self) -> Tensor:
        """(k, size)"""
        rows = torch.block_diag(*self.blocks) if self.blocks[1:] else self.blocks[0]
        return rows if self.turn is None else self.turn.mT @ rows

    def project(self, rows: Tensor) -> Tensor:
        parts = [part @ block.mT for part, block in self.beside(rows)]
        found = torch.cat(parts, 1) if parts[1:] else parts[0]
        return found if self.turn is None else found @ self.turn

    def add_(self, rows: Tensor, weights: Tensor) -> Tensor:
        """To ``rows``, the directions times these weights."""
        weights = weights if self.turn is None else weights @ self.turn.mT
        own = weights.split([len(block) for block in self.blocks], 1)
        for (part, block), weight in zip(self.beside(rows), own, strict=True):
            part.addmm_(weight, block)
        return rows

    def beside(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each block, after its own columns of ``rows``."""
        parts = rows.split([block.shape[1] for block in self.blocks], 1)
        return zip(parts, self.blocks, strict=True)


@dataclass
class Whitening:
    """x = unit · u, for u standard normal but stretched along the directions of ``basis``."""

    unit: Tensor  # (1, size)
    basis: Basis | None = None
    stretch: Tensor | None = None  # (k,)

    def move(self, whitened: Tensor) -> Tensor:
        """A step in u as a step in x."""
        if self.basis is None:
            return self.unit * whitened
        return self._stretch_(whitened.clone()).mul_(self.unit)

    def pull(self, gradient: Tensor) -> Tensor:
        """A gradient in x as a gradient in u."""
        return self._stretch_(self.unit * gradient)

    def undo(self, step: Tensor) -> Tensor:
        """The inverse of ``move``."""
        stretch = None if self.stretch is None else 1 / self.stretch
        return Whitening(1 / self.unit, self.basis, stretch).pull(step)

    def variances(self) -> Tensor:
        """Of each coordinate of x."""
        if self.basis is None or self.stretch is None:
            return self.unit.square()
        return self.unit.square() * (1 + (self.stretch.square() - 1) @ self.basis.dense().square())

    def _stretch_(self, rows: Tensor) -> Tensor:
        if self.basis is None or self.stretch is None:
            return rows
        return self.basis.add_(rows, self.basis.project(rows) * (self.stretch - 1))
