"""A linear map that makes a posterior roughly standard normal."""

from dataclasses import dataclass

import torch
from torch import Tensor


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

    def _stretched(self, rows: Tensor) -> Tensor:
        if self.basis is None or self.stretch is None:
            return rows
        return torch.addmm(rows, (rows @ self.basis) * (self.stretch - 1), self.basis.mT)
