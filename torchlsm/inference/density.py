"""The model's exact density, in coordinates that suit an optimiser or a sampler."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchlsm.fast.exposure import FastExposure
from torchlsm.fast.shortcuts import frozen
from torchlsm.inference.coordinates import Layout
from torchlsm.inference.plan import choose_sums_
from torchlsm.model.joint import LOG_PRIOR_SCALE, JointModel
from torchlsm.model.latents import Latent
from torchlsm.model.priors import Gaussian, LogScale
from torchlsm.model.tensors import Values, means, member, trace

_START_RESIDUAL = 0.3  # how far positions lie from where an encoder puts them
_LOG_SCALE_SD = 0.75  # of the prior on log σ, so that σ is most likely from ¼ to 4


class Density:
    """``model.log_joint`` as a function of rows of coordinates.

    A user's weights stay at their variational estimates, and a learned σ joins the unknowns. An
    encoder's output becomes the centre of its nodes' prior, with a learned spread. Unknowns with a
    learned scale are measured in the units of ``Latent.log_unit``.

    With ``integrated``, alters are no unknowns, and ``alters`` must give their whole likelihood.
    """

    def __init__(self, model: JointModel, integrated: bool) -> None:
        # Rounding in float32 is far below the Monte Carlo noise, and it halves the time.
        self.model = model = frozen(model)
        self.integrated, self.turns_freely = integrated, model.turns_freely
        self.alters: Callable[[Values], Tensor]
        if model.options.pairs != "plain":
            choose_sums_(model, "auto", noisy=False)
        if model.alter_blocks:
            selection = model.selection()  # made now, so that it keeps the population's prior
            if model.options.pairs != "plain":
                selection.exposure_class = FastExposure
        for name in model.encoder.names if model.encoder else ():
            _centre_on_encoder(model, name)
        if model.learns_scale:
            prior, start = Gaussian(0.0, _LOG_SCALE_SD**2), math.log(model.prior_scale)
            _add_unknown(model, Latent(LOG_PRIOR_SCALE, prior, 0.0, start))
        skipped = model.per_alter if integrated else ()
        self.latents = {name: one for name, one in model.unknowns.items() if name not in skipped}
        self.scaled = {
            name: one for name, one in model.unknowns.items() if one.scale_name in self.latents
        }
        centre = means(model.belief())
        self.start = {name: centre[name] for name in self.latents}
        self._gauge: Tensor | None = None
        curvature = {name: latent.precision() for name, latent in self.latents.items()}
        for name, latent in self.scaled.items():
            curvature[latent.scale_name] = curvature[latent.scale_name] + latent.scale_curvature()
            curvature[name] = torch.ones_like(latent.information)
        self.layout = Layout(self.start)
        self.curvature = self.layout.pack(curvature)
        self.evaluate = self.layout.with_gradient(self._log_density)

    def coordinates(self, values: Values) -> Tensor:
        """Rows of coordinates for states; what ``values`` lacks is taken from the model."""
        n = len(values["z"])
        full = {name: start.expand(n, *start.shape) for name, start in self.start.items()}
        full |= {name: value.to(self.curvature) for name, value in values.items() if name in full}
        for name, latent, log_unit in self._units(full):
            full[name] = (full[name] - _centre(latent)) / log_unit.exp()
        return self.layout.pack(full)

    def values(self, coordinates: Tensor) -> Values:
        return self._state(self.layout.unpack(coordinates))[0]

    def prior_scales(self, point: Tensor) -> Tensor:
        """The prior's standard deviation along each coordinate, at one row."""
        values, scales = self.values(point[0]), {}
        for name, latent in self.latents.items():
            scale = latent.prior.scale(values) if isinstance(latent.prior, Gaussian) else 1.0
            scales[name] = torch.ones_like(latent.information) * scale
        for name, _, log_unit in self._units(values):
            scales[name] = scales[name] / log_unit.exp()
        return self.layout.pack(scales)

    def hold_orientation_(self, point: Tensor) -> None:
        """For a sampler whose steps never turn the map away from ``point``.

        Each map that it visits then stands for all its rotations, and a larger map has more.
        """
        if self.turns_freely and self.model.options.dim > 1:
            scales = self.layout.unpack(self.prior_scales(point)[0])["z"]
            self._gauge = self.layout.unpack(point[0])["z"] / scales**2

    def _log_orbit(self, egos: Tensor, gauge: Tensor) -> Tensor:
        """The Jacobian of a rotation, across the held orientation, in two or three dimensions."""
        overlap = egos.mT @ gauge
        if egos.shape[-1] == 2:
            return trace(overlap).abs().log()
        return (torch.diag_embed(trace(overlap)[..., None].expand(-1, 3)) - overlap).slogdet()[1]

    def _units(self, values: Values) -> list[tuple[str, Latent, Tensor]]:
        present = ((name, latent) for name, latent in self.scaled.items() if name in values)
        return [(name, one, one.log_unit(values[one.scale_name])) for name, one in present]

    def _state(self, coordinates: Values) -> tuple[Values, Any]:
        """In the model's units, with the log Jacobian."""
        log_jacobian: Any = 0
        values = dict(coordinates)
        for name, latent, log_unit in self._units(coordinates):
            values[name] = values[name] * log_unit.exp()
            if isinstance(centre := _centre(latent), Tensor):
                values[name] = values[name] + centre
            log_jacobian = log_jacobian + latent.total(log_unit)
        return values, log_jacobian

    def _log_density(self, coordinates: Values) -> Tensor:
        model, (values, total) = self.model, self._state(coordinates)
        if self._gauge is not None:
            total = total + self._log_orbit(coordinates["z"], self._gauge)
        if self.integrated:
            total = total + model.log_prior(values) + self.alters(values)
            return sum((block.log_likelihood(values) for block in model.ego_blocks), total)
        if model.redefines_density:  # a subclass need not allow for a batch
            states = (member(values, k) for k in range(len(values["z"])))
            return total + torch.stack([model.log_joint(state) for state in states])
        return total + model.log_joint(values)


def _centre(latent: Latent) -> Any:
    return getattr(latent.prior, "mean", 0.0)


def _centre_on_encoder(model: JointModel, name: str) -> None:
    scale = f"{name}_log_scale"
    model.latents[name].use_prior_(Gaussian(model.belief()[name], _START_RESIDUAL**2, scale))
    _add_unknown(model, Latent(scale, LogScale(), 0.0, math.log(_START_RESIDUAL)))


def _add_unknown(model: JointModel, latent: Latent) -> None:
    model.latents[latent.name] = latent.to(model.like).requires_grad_(False)
