"""The exact log posterior, in coordinates that suit an optimiser or a sampler."""

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchlsm.inference.flat import Layout
from torchlsm.limits import MAX_DENSE_CELLS
from torchlsm.model.block import Moments, Values
from torchlsm.model.factors import Effects
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.summation import choose_sum_
from torchlsm.model.user_terms import FrozenOffset


class Density:
    """log p(unknowns | data), up to a constant, as a function of rows of coordinates.

    The unknowns are the Gaussian factors, the log scales of the activity effects
    (``NAME_log_scale``) and the family's parameters. Weights of a user's networks, and a learned
    σ, stay at their variational estimates. Effects with a learned scale are measured in the units
    of ``Gaussian.log_unit``.

    With ``integrated``, alters are no unknowns, and ``addition`` must be the whole ego–alter
    likelihood. Otherwise it is the selection term, if any.
    """

    def __init__(self, model: LatentSpaceModel, integrated: bool) -> None:
        # Rounding in float32 is far below the Monte Carlo noise, and it halves the time.
        self.model = model = copy.deepcopy(model).float().requires_grad_(False)
        self.addition: Callable[[Values], Tensor] | None = None
        self.blocks = model.blocks[:1] if integrated else model.blocks
        for block in self.blocks:
            choose_sum_(block, replace(model.options, pairs="auto"), seed=0, noisy=False)
        for block in model.blocks:
            if block.pairs.size <= MAX_DENSE_CELLS:
                block.offsets = [FrozenOffset(offset, block) for offset in block.offsets]
        factors = model.used_factors
        self.factors = {
            name: factor
            for name, factor in factors.items()
            if not (integrated and name in model.per_alter)
        }
        self.scaled = {
            name: factor
            for name, factor in factors.items()
            if isinstance(factor, Effects) and factor.log_prior_scale is not None
        }
        means = model.moments().mean
        self.start = {name: means[name] for name in [*self.factors, *model.family.parameters]}
        curvature = {name: factor.precision() for name, factor in self.factors.items()}
        for name in model.family.parameters:
            curvature[name] = torch.full_like(means[name], 1 + len(model.blocks[-1].ties.row) / 4)
        for name, factor in self.scaled.items():
            self.start[f"{name}_log_scale"] = factor.current_prior_variance().log() / 2
            curvature[f"{name}_log_scale"] = factor.scale_curvature()
            curvature[name] = torch.ones_like(factor.information)
        self.layout = Layout(self.start)
        self.curvature = self.layout.pack(curvature)
        self.evaluate = self.layout.with_gradient(self._log_density)

    def coordinates(self, values: Values) -> Tensor:
        """Rows of coordinates for states; what ``values`` lacks is taken from the model."""
        n = len(values["z"])
        full = {name: start.expand(n, *start.shape) for name, start in self.start.items()}
        full |= {name: value.to(self.curvature) for name, value in values.items() if name in full}
        return self.layout.pack(self._convert(full, -1)[0])

    def values(self, coordinates: Tensor) -> Values:
        return self._convert(self.layout.unpack(coordinates), 1)[0]

    def prior_scales(self, point: Tensor) -> Tensor:
        """The prior's standard deviation along each coordinate, at one row."""
        coordinates = self.layout.unpack(point[0])
        scales = {name: torch.ones_like(value) for name, value in coordinates.items()}
        for name, factor in self.factors.items():
            if name in self.scaled:
                log_scale = coordinates[f"{name}_log_scale"]
                scales[name] = (log_scale - factor.log_unit(log_scale)).exp()
            else:
                scales[name] *= factor.current_prior_variance().sqrt()
        return self.layout.pack(scales)

    def _convert(self, values: Values, sign: int) -> tuple[Values, Tensor | float]:
        """Into the model's units (``sign=1``) or out of them, with the log Jacobian."""
        values = dict(values)
        log_jacobian: Tensor | float = 0.0
        for name, factor in self.scaled.items():
            if name in values:
                log_unit = sign * factor.log_unit(values[f"{name}_log_scale"])
                values[name] = values[name] * log_unit.exp()
                log_jacobian = log_jacobian + log_unit.sum(-1)
        return values, log_jacobian

    def _log_density(self, coordinates: Values) -> Tensor:
        values, total = self._convert(coordinates, 1)
        total = total + self.model.point_log_prior(values)
        for name, factor in self.factors.items():
            log_scale = values.get(f"{name}_log_scale", factor.log_prior_scale)
            total = total + factor.log_prior(factor.squares(values[name]), log_scale)
        for name, factor in self.scaled.items():
            if name not in self.factors:
                total = total + factor.log_hyperprior(values[f"{name}_log_scale"])
        for block in self.blocks:
            total = total + block.expected_log_likelihood(Moments(values))
        assert isinstance(total, Tensor)
        return total + self.addition(values) if self.addition else total
