"""The model's exact density, in coordinates that suit a sampler."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchlsm.fast.exposure import FastExposure
from torchlsm.fast.integral import AlterIntegral
from torchlsm.fast.replay import Replayed
from torchlsm.fast.shortcuts import frozen
from torchlsm.fast.tiles import gradients_only
from torchlsm.inference.anchors import Anchors
from torchlsm.inference.coordinates import Layout, Target
from torchlsm.inference.plan import choose_sums_, gradient_cost, precise_dtype, replays
from torchlsm.limits import batch_sizes
from torchlsm.model.geometries import Radial, Squared
from torchlsm.model.joint import LOG_PRIOR_SCALE, JointModel
from torchlsm.model.latents import Latent
from torchlsm.model.priors import Gaussian, LogScale, Mixture
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.tensors import Values, means, member

_START_RESIDUAL = 0.3  # how far positions lie from where an encoder puts them
_LOG_SCALE_SD = 0.75  # of the prior on log σ, so that σ is most likely from ¼ to 4
_SHARP_PRIOR = 0.15  # the width of the spikes and walls in the priors that are not Gaussian
_HOLD = 0.3  # the curvature that holds the map's orientation, beside about 1 in other directions


class Density:
    """``model.log_joint`` as a function of rows of coordinates, with each pair counted once.

    A user's weights stay at their variational estimates, and a learned σ joins the unknowns. An
    encoder's output becomes the centre of its nodes' prior, with a learned spread. With
    ``integrated``, alters are no unknowns.

    Unknowns with a learned scale are measured in the units of ``Latent.log_unit``. Alters are
    measured from their anchors. Under a geometry that leaves the map's size loose, a small network
    has a long curved ridge; ``straighten`` puts positions in units of σ, so that σ runs along it.
    """

    def __init__(self, model: JointModel, integrated: bool, straighten: bool = False) -> None:
        self.model = model = frozen(model, precise_dtype(model))
        for block in model.blocks:
            block.pairs.times = 1.0
        if model.options.pairs != "plain":
            choose_sums_(model, "auto", noisy=False)
        self.integral = AlterIntegral(model) if integrated else None
        self.selection = model.selection() if model.is_selected else None
        if self.selection and model.options.pairs != "plain":
            self.selection.exposure_class = FastExposure
        self.turns = isinstance(model.prior, Gaussian | Mixture) and model.likelihood_turns
        for name in model.encoder.names if model.encoder else ():
            _centre_on_encoder(model, name)
            if name == "w" and self.selection:
                self.selection.prior = _Population(model.w.prior)
        if model.learns_scale:
            prior, start = Gaussian(0.0, _LOG_SCALE_SD**2), math.log(model.prior_scale)
            _add_unknown(model, Latent(LOG_PRIOR_SCALE, prior, 0.0, start))
        skipped = model.per_alter if integrated else ()
        self.latents = {name: one for name, one in model.unknowns.items() if name not in skipped}
        self.scaled = {name: one for name, one in self.latents.items() if one.scale_name}
        self._in_sigmas = straighten and type(model.geometry) is not Squared
        for name, latent in self.latents.items():
            if name in ("z", "w"):
                latent.information += 1  # even a node without ties is hemmed in by the others
            elif model.is_binary and name in self.scaled:
                latent.information /= 2  # a tie that was likely anyway tells little
        is_near = isinstance(model.geometry, Radial) and model.encoder is None
        self._anchors = Anchors(model) if is_near and "w" in self.latents else None
        centre = means(model.belief())
        self.start = {name: centre[name] for name in self.latents}
        self._held: tuple[Tensor, Tensor] | None = None
        curvature = {name: latent.precision() for name, latent in self.latents.items()}
        for latent in (one for one in model.unknowns.values() if one.scale_name):
            more = latent.scale_curvature()
            if self._is_in_sigmas(latent):
                more = more + latent.information.sum()
            curvature[latent.scale_name] = curvature[latent.scale_name] + more
        curvature |= {name: torch.ones_like(one.information) for name, one in self.scaled.items()}
        self.layout = Layout(self.start)
        self.curvature = self.layout.pack(curvature)

    def quadrature(self, points: Tensor, **fineness: float) -> Quadrature | None:
        """Nodes for the alters that suit these rows, if the density needs any."""
        if self.integral:
            beyond = self.integral.activity_beyond(values := self.values(points))
            return self.integral.quadrature(values, beyond=beyond, **fineness)
        owner = self.selection
        return None if owner is None else owner.quadrature(self.values(points), **fineness)

    def cost(self, nodes: Quadrature | None) -> float:
        return gradient_cost(self.model, self.integral, nodes)

    def target(self, nodes: Quadrature | None, batch: int, rough: bool = False) -> Target:
        """For up to ``batch`` rows at once. See ``AlterIntegral.log_likelihood`` for ``rough``."""
        evaluate = self.layout.with_gradient(partial(self._log_density, nodes, rough))
        if replays(self.model, batch, self.integral, nodes):
            tape = Replayed(evaluate, batch)
            return Target(tape, partial(tape.only, 0), partial(tape.only, 1), batch)
        value = partial(self.value, nodes, rough=rough)

        def force(rows: Tensor) -> Tensor:
            with gradients_only(self.model.summed * self.model.is_stock):
                return evaluate(rows)[1]

        return Target(evaluate, value, force, batch)

    @torch.no_grad()
    def value(self, nodes: Quadrature | None, points: Tensor, rough: bool = False) -> Tensor:
        return self._log_density(nodes, rough, self.layout.unpack(points))

    def coordinates(self, values: Values) -> Tensor:
        """Rows of coordinates for states; what ``values`` lacks is taken from the model."""
        n = len(values["z"])
        full = {name: start.expand(n, *start.shape) for name, start in self.start.items()}
        full |= {name: value.to(self.curvature) for name, value in values.items() if name in full}
        full = self._anchors.removed(full) if self._anchors else full
        for name, log_unit in self.log_units(full).items():
            full[name] = (full[name] - self.latents[name].centre) / log_unit.exp()
        return self.layout.pack(full)

    def values(self, coordinates: Tensor) -> Values:
        return self._state(self.layout.unpack(coordinates))[0]

    def draws(self, rounds: Tensor) -> Values:
        """The states of (rounds, chains, size), a few at a time to spare memory."""
        rows, draws, done = rounds.flatten(0, 1), {}, 0
        for part in rows.split(batch_sizes(*rows.shape)):
            for name, value in self.values(part).items():
                if not done:
                    draws[name] = value.new_empty(len(rows), *value.shape[1:])
                draws[name][done : done + len(part)] = value
            done += len(part)
        return draws

    def prior_scales(self, point: Tensor) -> Tensor:
        """The prior's standard deviation along each coordinate, at one row."""
        values, scales = self.values(point[0]), {}
        for name, latent in self.latents.items():
            scale = latent.prior.scale(values) if isinstance(latent.prior, Gaussian) else None
            scale = (1.0 if name in ("z", "w") else _SHARP_PRIOR) if scale is None else scale
            scales[name] = torch.ones_like(latent.information) * scale
        for name, log_unit in self.log_units(values).items():
            scales[name] = scales[name] / log_unit.exp()
        return self.layout.pack(scales)

    def hold_orientation_(self, points: Tensor) -> None:
        """Keep the maps of later targets turned like these, so that chains can share a metric.

        The penalty depends on the map's orientation alone, so all else keeps its distribution.
        """
        if self.turns and min(self.latents["z"].shape) > 1:
            egos = self.layout.unpack(points)["z"].mean(0)
            left, sizes, right = torch.linalg.svd(egos, full_matrices=False)
            self._held = left[:, :-1], _HOLD * (right.mT * sizes**2)[:, :-1]

    def log_units(self, values: Values) -> Values:
        units = {}
        for name, latent in self.scaled.items():
            log_scale = values[latent.scale_name]
            if self._is_in_sigmas(latent):
                offset = (
                    latent.log_unit(self.start[latent.scale_name]) - self.start[latent.scale_name]
                )
                units[name] = log_scale[..., None, None] + offset
            else:
                units[name] = latent.log_unit(log_scale)
        return units

    def _is_in_sigmas(self, latent: Latent) -> bool:
        return self._in_sigmas and latent.scale_name == LOG_PRIOR_SCALE

    def _state(self, coordinates: Values) -> tuple[Values, Any]:
        """In the model's units, with the log Jacobian."""
        log_jacobian: Any = 0
        values = dict(coordinates)
        for name, log_unit in self.log_units(values).items():
            values[name] = values[name] * log_unit.exp()
            if isinstance(centre := self.latents[name].centre, Tensor):
                values[name] = values[name] + centre
            log_jacobian = log_jacobian + self.latents[name].total(log_unit)
        return self._anchors.added(values) if self._anchors else values, log_jacobian

    def _log_density(self, nodes: Quadrature | None, rough: bool, coordinates: Values) -> Tensor:
        model, (values, total) = self.model, self._state(coordinates)
        if self._held is not None:
            total = total + _alignment(coordinates["z"], *self._held)
        if self.integral and nodes:
            total = (
                total + model.log_prior(values) + self.integral.log_likelihood(nodes, values, rough)
            )
            among_egos = (block for block in model.summed if block.pairs.within)
            return sum((block.log_likelihood(values) for block in among_egos), total)
        if self.selection and nodes:
            model.selection().nodes = nodes
        if model.redefines_density:  # a subclass need not allow for a batch
            states = (member(values, k) for k in range(len(values["z"])))
            return total + torch.stack([model.log_joint(state) for state in states])
        return total + model.log_joint(values)


class _Population(Gaussian):
    """One Gaussian as wide as all the encoded alters' priors together, for their selection.

    Under a prior that had nothing to do with theirs, the map could gain by moving out of its way.
    """

    def __init__(self, own: Any) -> None:
        super().__init__(0.0, 1.0, own.log_scale)
        self.squares = float(own.mean.square().mean())

    def scale(self, values: Values) -> Tensor:
        return ((2 * values[self.log_scale]).exp() + self.squares).sqrt()

    def log_density(self, points: Tensor, values: Values, variance: Tensor | None = None) -> Tensor:
        return super().log_density(points, {self.log_scale: self.scale(values).log()})


def _alignment(egos: Tensor, patterns: Tensor, axes: Tensor) -> Tensor:
    """At most 0: how well the directions in which the egos show these patterns meet the axes."""
    frame: list[Tensor] = []
    for direction in (egos.mT @ patterns).unbind(-1):
        for earlier in frame:
            direction = direction - earlier * (earlier * direction).sum(-1, keepdim=True)
        frame.append(direction * direction.square().sum(-1, keepdim=True).rsqrt())
    return (torch.stack(frame, -1) * axes).sum((-2, -1)) - axes.norm(dim=0).sum()


def _centre_on_encoder(model: JointModel, name: str) -> None:
    scale = f"{name}_log_scale"
    model.latents[name].use_prior_(Gaussian(model.belief()[name], _START_RESIDUAL**2, scale))
    _add_unknown(model, Latent(scale, LogScale(), 0.0, math.log(_START_RESIDUAL)))


def _add_unknown(model: JointModel, latent: Latent) -> None:
    model.latents[latent.name] = latent.to(model.like).requires_grad_(False)
