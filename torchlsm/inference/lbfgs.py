"""L-BFGS on a batch of independent problems, each with its own step length.

``torch.optim.LBFGS`` would join them into one, with one line search and one history. Here every
pass costs one evaluation of the batch: a problem whose trial point is no better stays where it
is and tries a shorter step on the next pass, so no objective ever falls.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchlsm.inference.coordinates import Whitening

_SUFFICIENT_GAIN = 1e-4
_LARGEST_MOVE = 2.0  # of any one coordinate in a step
_MEMORY, _VAST = 10, 10**6  # steps; and coordinates past which reading them rivals a gradient
_PATIENCE = 3  # passes in a row that must promise less than the tolerance


@dataclass
class Ascent:
    point: Tensor  # (problems, size)
    value: Tensor
    converged: Tensor
    trace: Tensor  # (passes, problems)


@torch.no_grad()
def maximise(
    evaluate: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    whitening: Whitening,
    tolerance: float,
    max_passes: int,
    on_pass: Callable[[], object] = lambda: None,
) -> Ascent:
    """Maximise from each row of ``start``; ``evaluate`` gives values and gradients for rows.

    ``whitening`` stands for a rough Hessian. A problem has converged when the
    gain that its next step promises stays below ``tolerance``.
    """
    point, largest_move = start.clone(), whitening.unit.clamp(min=1) * _LARGEST_MOVE
    value, gradient = evaluate(point)
    gradient = whitening.pull(gradient)
    result = Ascent(point.clone(), value.clone(), torch.zeros_like(value, dtype=torch.bool), value)
    history = _History(point, _MEMORY if point.shape[1] < _VAST else _MEMORY // 2)
    problem = torch.arange(len(point), device=point.device)
    length, calm = torch.ones_like(point[:, 0]), torch.zeros_like(value)
    trace = [value]
    for _ in range(max_passes):
        direction = history.direction(gradient)
        move = whitening.move(direction)
        slope = (direction * gradient).sum(-1)
        step = torch.minimum(length, move.abs().div_(largest_move).amax(-1).reciprocal_())
        trial = torch.addcmul(point, move, step[:, None])
        trial_value, trial_gradient = evaluate(trial)
        trial_gradient = whitening.pull(trial_gradient)
        change = gradient - trial_gradient
        promised = step * slope
        better = (trial_value - value >= _SUFFICIENT_GAIN * promised) & change.sum(-1).isfinite()
        history.add(direction.mul_(step[:, None]), change, better)
        point = torch.where(better[:, None], trial, point)
        gradient = torch.where(better[:, None], trial_gradient, gradient)
        value = torch.where(better, trial_value, value)
        length = torch.where(better, 1.0, step / 3)
        calm = (calm + 1) * (promised < tolerance)
        trace.append(trace[-1].index_put((problem,), value))
        on_pass()
        done = calm >= _PATIENCE
        if done.any():  # the only wait for the device
            result.point[problem] = point
            result.converged[problem] = done
            going = (~done).nonzero()[:, 0]
            problem, point, gradient, value, length, calm = (
                tensor[going] for tensor in (problem, point, gradient, value, length, calm)
            )
            history.select(going)
            if not len(going):
                break
    result.point[problem] = point
    result.value, result.trace = trace[-1], torch.stack(trace)
    return result


class _History:
    """The last steps s and gradient changes y, used in the compact form of Byrd et al. (1994).

    A rejected step is stored as zeros, which drops out of every product.
    """

    def __init__(self, like: Tensor, memory: int) -> None:
        problems, size = like.shape
        self.memory, self.count = memory, 0
        self.vectors = like.new_zeros(problems, 2 * memory, size)  # the s, then the y
        # Each stored vector's product with each y. Among the s, only with the y not before it.
        self.products = like.new_zeros(problems, 2 * memory, memory)
        self.identity = torch.eye(memory, dtype=like.dtype, device=like.device)
        self.scale = like.new_full((problems, 1, 1), 0.5)

    def add(self, step: Tensor, change: Tensor, accepted: Tensor) -> None:
        memory, slot = self.memory, self.count % self.memory
        self.count += 1
        bend = (step * change).sum(-1)
        useful = accepted & (bend > 0)
        pair = torch.stack([step, change], 1).masked_fill_(~useful[:, None, None], 0)
        self.vectors[:, slot::memory] = pair
        products = (pair[:, 1:] @ self.vectors.mT)[:, 0]
        self.products[:, slot] = 0
        self.products[:, :, slot] = products
        self.products[:, memory + slot] = products[:, memory:]
        ratio = (bend / products[:, memory + slot])[:, None, None]
        self.scale = torch.where(useful[:, None, None], ratio, self.scale)

    def direction(self, gradient: Tensor) -> Tensor:
        memory = self.memory
        with_steps, with_changes = (gradient[:, None] @ self.vectors.mT).mT.split(memory, 1)
        cross, changes = self.products.split(memory, 1)
        bends = cross.diagonal(0, 1, 2)[..., None]
        # `cross` is triangular in the order of age, which the ring of slots permutes.
        inverse = torch.linalg.inv_ex(cross + self.identity * (bends == 0)).inverse
        inner = inverse @ with_steps
        outer = inverse.mT @ (bends * inner + self.scale * (changes @ inner - with_changes))
        weights = torch.cat([outer, -self.scale * inner], 1)
        return torch.baddbmm(self.scale * gradient[:, None], weights.mT, self.vectors)[:, 0]

    def select(self, problems: Tensor) -> None:
        self.vectors, self.products = self.vectors[problems], self.products[problems]
        self.scale = self.scale[problems]
