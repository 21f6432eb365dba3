"""Maximising a module's ELBO from a batch of starting values, without changing the module."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from torchlsm.fast.replay import Replayed
from torchlsm.inference.coordinates import Layout, Whitening
from torchlsm.inference.lbfgs import Ascent, maximise
from torchlsm.inference.plan import replays
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Values, member, replaceable_parameters

NOISY_STEPS = 500
_RATE = 0.15
_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.99

Tick = Callable[[], object]


def ascend(
    model: JointModel,
    starts: Values,
    tolerance: float,
    max_passes: int,
    tick: Tick = lambda: None,
    estimate: Callable[[], Tensor] | None = None,
    added: Callable[[], Tensor] | None = None,
) -> tuple[Values, Ascent]:
    """Maximise over the parameters in ``starts``; for several starts, all those of the latents.

    ``estimate`` is a noisy objective to use in place of ``model.elbo``; ``added`` is added.
    """
    layout = Layout(member(starts, 0))
    events = max(1.0, sum(block.pairs.total for block in model.blocks))
    curvature = {name: torch.full_like(start[0], events) for name, start in starts.items()}
    for name, latent in model.latents.items():
        curvature |= {key(name, part): one for part, one in latent.curvatures().items()}
    scaled = {
        name: latent
        for name, latent in model.factors.items()
        if {key(name), key(name, "raw_scale"), key(latent.scale_name)} <= starts.keys()
    }
    for name, latent in scaled.items():
        curvature[key(name)] = curvature[key(name)] / latent.precision()
        curvature[key(latent.scale_name)] = latent.scale_curvature()

    def change_units(values: Values, sign: int) -> Values:
        """The optimiser sees effects with a learned scale in the units of ``log_unit``."""
        values = dict(values)
        for name, latent in scaled.items():
            log_unit = sign * latent.log_unit(values[key(latent.scale_name)])
            values[key(name)] = values[key(name)] * log_unit.exp()
            values[key(name, "raw_scale")] = values[key(name, "raw_scale")] + latent.pooled(
                log_unit
            )
        return values

    with replaceable_parameters(model) as put:

        def elbo(values: Values) -> Tensor:
            batch = next(iter(values.values())).shape[:1]
            # Without its batch axis, one start mixes freely with the other tensors.
            put(change_units({name: one.squeeze(0) for name, one in values.items()}, 1))
            total = (estimate or model.elbo)()
            return (total + added() if added else total).view(batch)

        evaluate, start = layout.with_gradient(elbo), layout.pack(change_units(starts, -1))
        if not (estimate or model.is_noisy) and replays(model, len(start)):
            evaluate = Replayed(evaluate, len(start))
        problem = evaluate, start, Whitening(layout.pack(curvature).rsqrt())
        if estimate or model.is_noisy:
            ascent = _maximise_noisy(*problem, max_passes, tick)
        else:
            # Below this, a gain is lost in the rounding of the ELBO.
            rounding = 20 * events * torch.finfo(model.like.dtype).eps
            ascent = maximise(*problem, max(tolerance, rounding), max_passes, tick)
    return change_units(layout.unpack(ascent.point), 1), ascent


def key(latent: str, part: str = "mean") -> str:
    """The name of a latent's parameter in the module."""
    return f"latents.{latent}.{part}"


def trainable(model: nn.Module) -> Values:
    return {name: part for name, part in model.named_parameters() if part.requires_grad}


@torch.no_grad()
def assign_(model: nn.Module, values: Values) -> None:
    for name, value in values.items():
        model.get_parameter(name).copy_(value)


@torch.no_grad()
def _maximise_noisy(
    evaluate: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    whitening: Whitening,
    max_passes: int,
    tick: Tick,
) -> Ascent:
    """Adam with a rate that falls to zero. The trace holds noisy estimates.

    It has converged if it ran in full and its last two tenths agree to within their noise or 0.1%.
    """
    # An unknown that the data pin down gets a smaller rate, though not in full proportion.
    point, rates = start.clone(), _RATE * whitening.unit.sqrt().clamp(0.1, 1)
    first, second = torch.zeros_like(point), torch.zeros_like(point)
    steps, trace = min(NOISY_STEPS, max_passes), [evaluate(point)[0]]
    for step in range(1, steps + 1):
        value, gradient = evaluate(point)
        gradient.nan_to_num_(0, 0, 0)
        first.lerp_(gradient, 1 - _FIRST_DECAY)
        second.lerp_(gradient.square_(), 1 - _SECOND_DECAY)
        size = (second / (1 - _SECOND_DECAY**step)).sqrt_().add_(1e-8)
        cooling = (1 + math.cos(math.pi * step / steps)) / 2
        point.addcdiv_(first * rates, size, value=cooling / (1 - _FIRST_DECAY**step))
        trace.append(value)
        tick()
    values, tenth = torch.stack(trace), NOISY_STEPS // 10
    converged = torch.zeros_like(values[0], dtype=torch.bool)
    if steps == NOISY_STEPS:
        earlier, last = values[-2 * tenth :].chunk(2)
        noise = 4 * last.std(0) * math.sqrt(2 / tenth) + 1e-3 * last.mean(0).abs()
        converged = (last.mean(0) - earlier.mean(0)).abs() <= noise
        values[-1] = last.mean(0)
    return Ascent(point, values[-1], converged, values)
