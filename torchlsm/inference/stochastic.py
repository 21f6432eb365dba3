"""Ascent on a noisy objective, for sampled pairs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from torchlsm.inference.lbfgs import Ascent
from torchlsm.inference.whitening import Whitening

STEPS = 500
_RATE = 0.15
_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.99


@torch.no_grad()
def maximise_noisy(
    evaluate: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    whitening: Whitening,
    max_passes: int,
    on_pass: Callable[[], object],
) -> Ascent:
    """Adam with a rate that falls to zero. The trace holds noisy estimates.

    It has converged if it ran in full and its last two tenths agree to within their noise or 0.1%.
    """
    # An unknown that the data pin down gets a smaller rate, though not in full proportion.
    point, rates = start.clone(), _RATE * whitening.unit.sqrt().clamp(0.1, 1)
    first, second = torch.zeros_like(point), torch.zeros_like(point)
    steps, trace = min(STEPS, max_passes), [evaluate(point)[0]]
    for step in range(1, steps + 1):
        value, gradient = evaluate(point)
        gradient.nan_to_num_(0, 0, 0)
        first.lerp_(gradient, 1 - _FIRST_DECAY)
        second.lerp_(gradient.square_(), 1 - _SECOND_DECAY)
        size = (second / (1 - _SECOND_DECAY**step)).sqrt_().add_(1e-8)
        cooling = (1 + math.cos(math.pi * step / steps)) / 2
        point.addcdiv_(first * rates, size, value=cooling / (1 - _FIRST_DECAY**step))
        trace.append(value)
        on_pass()
    values, tenth = torch.stack(trace), STEPS // 10
    converged = torch.zeros_like(values[0], dtype=torch.bool)
    if steps == STEPS:
        earlier, last = values[-2 * tenth :].chunk(2)
        noise = 4 * last.std(0) * math.sqrt(2 / tenth) + 1e-3 * last.mean(0).abs()
        converged = (last.mean(0) - earlier.mean(0)).abs() <= noise
        values[-1] = last.mean(0)
    return Ascent(point, values[-1], converged, values)
