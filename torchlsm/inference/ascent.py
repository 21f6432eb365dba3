"""Maximising a module's ELBO from a batch of starting values, without changing the module."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.func import functional_call

from torchlsm.inference.flat import Layout
from torchlsm.inference.lbfgs import Ascent, maximise
from torchlsm.inference.stochastic import maximise_noisy
from torchlsm.inference.whitening import Whitening
from torchlsm.model.block import Values
from torchlsm.model.factors import Effects
from torchlsm.model.module import LatentSpaceModel


def ascend(
    model: LatentSpaceModel,
    starts: Values,
    tolerance: float,
    max_passes: int,
    tick: Callable[[], object] = lambda: None,
) -> tuple[Values, Ascent]:
    """Maximise over the parameters in ``starts``; for several starts, all ``own_parameters``."""
    layout = Layout({name: start[0] for name, start in starts.items()})
    events = max(1.0, sum(block.ties.total for block in model.blocks))
    curvature = {name: torch.full_like(start[0], events) for name, start in starts.items()}
    scaled = {}
    for name, factor in model.factors.items():
        along_mean, along_scale = factor.step_scales()
        along_prior = torch.ones_like(model.alpha.mean)
        if isinstance(factor, Effects) and factor_keys(name)[2] in starts:
            scaled[name] = factor
            along_mean, along_prior = along_mean / factor.precision(), factor.scale_curvature()
        curvature.update(
            zip(factor_keys(name), (along_mean, along_scale, along_prior), strict=True)
        )

    def change_units(values: Values, sign: int) -> Values:
        """The optimiser sees effects with a learned scale in the units of ``log_unit``."""
        values = dict(values)
        for name, factor in scaled.items():
            mean, raw_scale, log_scale = factor_keys(name)
            log_unit = sign * factor.log_unit(values[log_scale])
            values[mean], values[raw_scale] = (
                values[mean] * log_unit.exp(),
                values[raw_scale] + log_unit,
            )
        return values

    def elbo(values: Values) -> Tensor:
        batch = next(iter(values.values())).shape[:1]
        if batch == (1,):  # without its batch axis, one start mixes freely with the other tensors
            values = {name: value[0] for name, value in values.items()}
        return functional_call(model, change_units(values, 1), tie_weights=False).view(batch)

    problem = (
        layout.with_gradient(elbo),
        layout.pack(change_units(starts, -1)),
        Whitening(layout.pack(curvature).rsqrt()),
    )
    if any(block.method == "sampled" for block in model.blocks):
        ascent = maximise_noisy(*problem, max_passes, tick)
    else:
        # Below this, a gain is lost in the rounding of the ELBO.
        rounding = 20 * events * torch.finfo(model.alpha.mean.dtype).eps
        ascent = maximise(*problem, max(tolerance, rounding), max_passes, tick)
    return change_units(layout.unpack(ascent.point), 1), ascent


def own_parameters(model: LatentSpaceModel) -> Values:
    """Those of the factors and the family, all of which allow a batch dimension."""
    named = model.named_parameters()
    return {
        name: part for name, part in named if name.startswith(("_factors.", "family_parameters."))
    }


def factor_keys(factor: str) -> list[str]:
    """The names of a factor's mean, scale and prior scale among the module's parameters."""
    return [f"_factors.{factor}.{part}" for part in ("mean", "raw_scale", "log_prior_scale")]
