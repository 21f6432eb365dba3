"""An unbiased estimate of the sum over pairs, from a fresh random sample at each call."""

from functools import partial

import torch
from torch import Tensor

from torchlsm.fast.eager import Eager
from torchlsm.model.block import Part, Predictor, less_hidden
from torchlsm.model.tensors import Stream, strips

PARTNERS = 32
_LEAST_PAIRS = 2**18
_CHUNKS_PER_TILE = 4  # gathering a pair's two ends takes more memory than a tile's cell


class Sampled(Eager):
    """Each node of the larger side meets a few random partners, so that every one gets a gradient.

    The partners are cyclic shifts of one random order, which also spreads them evenly.
    """

    name = "sampled"

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def parts(self, eta: Predictor) -> list[Part]:
        pairs, device = eta.pairs, eta.rows.device
        generator, (few, many) = self.stream.generator(device), sorted(pairs.shape)
        partners = min(few, max(PARTNERS, _LEAST_PAIRS // many))
        order, shifts = (torch.randperm(few, generator=generator, device=device) for _ in range(2))

        def part(strip: slice, eta: Predictor) -> Tensor:
            node = torch.arange(strip.start, strip.stop, device=device)[None]
            partner = order[(node + shifts[:partners, None]) % few]
            row, column = (partner, node) if many == pairs.n_columns else (node, partner)
            return eta.listed_hazard(row, column) * (few / partners / (1 + pairs.symmetric))

        batch = _CHUNKS_PER_TILE * eta.rows.shape[:-2].numel()
        runs = strips(partners, many, eta.rows, batch, eta.runs_users_code)
        return less_hidden(eta, [partial(part, one) for one in runs])
