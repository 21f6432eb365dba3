"""An unbiased estimate of the sum over pairs, from a fresh random sample at each call."""

import torch
from torch import Tensor

from torchlsm.pairs.problem import PairSet, Summand, needs_gradient, with_gradient
from torchlsm.pairs.tiles import strips

PARTNERS = 32
_LEAST_PAIRS = 2**18
_CHUNKS_PER_TILE = 4  # gathering a pair's two ends takes more memory than a tile's cell


class SampledSum:
    """Each node of the larger side meets a few random partners, so that every one gets a gradient.

    The partners are cyclic shifts of one random order, which also spreads them evenly.
    """

    def __init__(self, seed: int) -> None:
        self.seed, self.calls = seed, 0

    def __call__(self, pairs: PairSet, summand: Summand) -> Tensor:
        device = summand.rows.device
        self.calls += 1
        generator = torch.Generator(device).manual_seed(hash((self.seed, self.calls)) % 2**63)
        few, many = sorted([pairs.n_rows, pairs.n_columns])
        partners = min(few, max(PARTNERS, _LEAST_PAIRS // many))
        order, shifts = (torch.randperm(few, generator=generator, device=device) for _ in range(2))
        # Leaves of their own let each chunk's graph be freed at once.
        own = summand.detached()
        wanted = needs_gradient(*summand.inputs, *summand.captured)
        captured = [one for one in summand.captured if needs_gradient(one)]
        leaves = [*(one.requires_grad_(wanted) for one in own.inputs), *captured]
        total, gradients = 0, [torch.zeros_like(leaf) for leaf in leaves]
        batch = _CHUNKS_PER_TILE * summand.rows.shape[:-2].numel()
        for strip in strips(partners, many, summand.rows, batch):
            node = torch.arange(strip.start, strip.stop, device=device)[None]
            partner = order[(node + shifts[:partners, None]) % few]
            row, column = (partner, node) if many == pairs.n_columns else (node, partner)
            part = _listed(pairs, own, row, column) * few / partners
            if wanted:
                increments = torch.autograd.grad(part.sum(), leaves, materialize_grads=True)
                for gradient, increment in zip(gradients, increments, strict=True):
                    gradient += increment
            total = total + part.detach()
        assert isinstance(total, Tensor)
        total = with_gradient(total, [*summand.inputs, *captured], gradients)
        return total - pairs.hidden_sum(summand)


def _listed(pairs: PairSet, summand: Summand, row: Tensor, column: Tensor) -> Tensor:
    argument = summand.argument(row, column)
    if pairs.within:
        argument = argument.masked_fill(row == column, -torch.inf)
    values = summand.function(argument)
    total = (values if pairs.weight is None else values * pairs.weight[column]).sum((-2, -1))
    return total / 2 if pairs.symmetric else total
