"""The map from the model's scaled coefficients to the user's units."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from torchlsm.errors import InputError


class Coefficients:
    """Intercepts and covariate effects by label. Covariates are centred and scaled inside."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self.factors: list[str] = []
        self.matrix = np.zeros((0, 0))

    def add(
        self,
        factor: str,
        labels: Sequence[str],
        scale: np.ndarray | float = 1.0,
        centres: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Record a factor whose design is (x − centre) / scale, with a centre per intercept.

        The intercepts come first, with one label each.
        """
        if repeated := set(labels) & set(self.labels):
            raise InputError(f"Two terms are called {min(repeated)!r}; give each its own name.")
        new = slice(len(self.labels), len(self.labels) + len(labels))
        self.labels += labels
        self.factors.append(factor)
        self.matrix = np.pad(self.matrix, (0, len(labels)))
        self.matrix[new, new] = np.eye(len(labels)) / scale
        for intercept, centre in (centres or {}).items():
            self.matrix[self.factors.index(intercept), new] = -centre / scale

    def of(self, values: Mapping[str, Tensor], variances: bool = False) -> Tensor:
        """The coefficients, or their variances, on the last axis."""
        parts = [values[name + ".variance" * variances] for name in self.factors]
        scaled = torch.cat([part.reshape(*parts[0].shape, -1) for part in parts], -1)
        return scaled @ scaled.new_tensor(self.matrix.T ** (1 + variances))

    def from_reported(self, reported: Tensor, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inverse of ``of`` for one state, in the shapes of ``like``."""
        scaled = torch.linalg.solve(reported.new_tensor(self.matrix), reported)
        parts = scaled.split([like[name].numel() for name in self.factors])
        return {
            name: part.view_as(like[name]) for name, part in zip(self.factors, parts, strict=True)
        }
