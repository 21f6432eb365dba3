"""What optimisers and samplers move in: named tensors as rows, in units of their spread."""

from collections.abc import Callable, Mapping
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
class Whitening:
    """x = unit · (u + basis·((stretch − 1)·basisᵀu)), for u standard normal."""

    unit: Tensor  # (1, size)
    basis: Tensor | None = None  # (size, k), orthonormal
    stretch: Tensor | None = None  # (k,)

    def move(self, whitened: Tensor) -> Tensor:
        """A step in u as a step in x."""
        return self.unit * self._stretched(whitened)

    def pull(self, gradient: Tensor) -> Tensor:
        """A gradient in x as a gradient in u."""
        return self._stretched(self.unit * gradient)

    def undo(self, step: Tensor) -> Tensor:
        """The inverse of ``move``."""
        stretch = None if self.stretch is None else 1 / self.stretch
        return Whitening(1 / self.unit, self.basis, stretch).pull(step)

    def variances(self) -> Tensor:
        """Of each coordinate of x."""
        if self.basis is None or self.stretch is None:
            return self.unit.square()
        return self.unit.square() * (1 + self.basis.square() @ (self.stretch.square() - 1))

    def _stretched(self, rows: Tensor) -> Tensor:
        if self.basis is None or self.stretch is None:
            return rows
        return torch.addmm(rows, (rows @ self.basis) * (self.stretch - 1), self.basis.mT)
