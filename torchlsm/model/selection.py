"""The chance that an alter is seen: that it has ties with at least ``min_degree`` egos."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchlsm.model.block import Moments, Values
from torchlsm.model.families import Bernoulli
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE
from torchlsm.pairs.softplus import shifted_softplus_sums
from torchlsm.pairs.tiles import tile_arguments

if TYPE_CHECKING:
    from torchlsm.model.module import LatentSpaceModel

MAX_EXACT_KINDS = 8
_INTERPOLATION_NODES = 6
_ABSENT = -1e4  # the offset of a hidden pair; finite, so that it can be multiplied by zero
_SURE = 25.0  # a hazard past which a tie is certain


class AlterKinds:
    """Alters that the model treats alike before their ties are known.

    Covariates and hidden pairs make kinds. Without them there is one.
    """

    def __init__(self, model: LatentSpaceModel) -> None:
        self.model, blocks = model, model.alter_blocks
        device, n_alters = model.alpha.mean.device, blocks[0].pairs.n_columns
        digest = np.zeros(n_alters)
        if any(block.singles_out_columns or len(block.pairs.hidden_row) for block in blocks):
            digest = self._digest()
        _, first, self.kind, size = np.unique(
            digest, return_index=True, return_inverse=True, return_counts=True
        )
        self.first = torch.as_tensor(first, device=device)
        self.size = torch.as_tensor(size, device=device)
        self._hidden = None
        if any(len(block.pairs.hidden_row) for block in blocks):
            hidden = [model.network.blocks[b.name].hidden[:, first].toarray().T for b in blocks]
            self._hidden = torch.as_tensor(np.stack(hidden, 1), device=device)

    def __len__(self) -> int:
        return len(self.first)

    def offsets(self, values: Values) -> Tensor:
        """η without the distance and the alter's activity, as (..., kinds, blocks, egos)."""
        blocks, egos = self.model.alter_blocks, values["z"]
        if any(block.singles_out_columns for block in blocks):
            moments = self._at_origin(values)
            row, column = torch.arange(egos.shape[-2], device=egos.device), self.first[:, None]
            own = [block.summand(moments).offset(row[None], column) for block in blocks]
        else:
            own = [block.row_offset(values)[..., None, :] for block in blocks]
        shape = *egos.shape[:-2], len(self), egos.shape[-2]
        offsets = torch.stack([one.expand(shape) for one in own], -2)
        return offsets if self._hidden is None else offsets.masked_fill(self._hidden, _ABSENT)

    def _at_origin(self, values: Values) -> Moments:
        egos, n_alters = values["z"], len(self.model.network.alters)
        zero = egos.new_zeros(())
        origin = {
            "z": zero.expand(egos.shape),
            "w": zero.expand(*egos.shape[:-2], n_alters, egos.shape[-1]),
        }
        return Moments(values | origin | {ALTER_ACTIVITY: zero.expand(*egos.shape[:-2], 1)})

    @torch.no_grad()
    def _digest(self) -> np.ndarray:
        """A random projection of each alter's offsets, at random coefficients."""
        generator = self.model.generator(0)
        moments = self._at_origin(next(self.model.states(1, generator, alters=False)))
        digest = 0
        for block in self.model.alter_blocks:
            mix = moments.mean["z"].new_empty(block.pairs.n_rows, 1).normal_(generator=generator)
            tiles = tile_arguments(block.pairs, block.summand(moments))
            parts = [(eta[0].nan_to_num(neginf=-7).double() * mix).sum(0) for _, eta in tiles]
            digest = digest + torch.cat(parts).cpu().numpy()
        return np.round(digest, 9)


def log_seen(kinds: AlterKinds, quadrature: Quadrature, values: Values) -> Tensor:
    """Σ over alters of log P(seen), with each one's position and activity integrated out.

    This is exact for up to ``MAX_EXACT_KINDS`` kinds. With more, each kind is taken as the average
    one, made more or less active so that it expects the same number of ties; that is exact for
    covariates of the alter alone, and right to first order for the rest.
    """
    model, offsets = kinds.model, kinds.offsets(values)
    if len(kinds) <= MAX_EXACT_KINDS:
        return Exposure(model, quadrature, values, offsets).log_seen() @ kinds.size.double()
    share = (kinds.size / kinds.size.sum()).log().to(offsets)[:, None, None]
    average = (offsets + share).logsumexp(-3, keepdim=True)
    nearness = -values["z"].square().sum(-1) / (1 + 2 * model.z.current_prior_variance().detach())
    rates = [(one + nearness[..., None, None, :]).logsumexp((-2, -1)) for one in (offsets, average)]
    shift = (rates[0] - rates[1]).clamp(min=-12)
    low, high = shift.detach().aminmax(dim=-1, keepdim=True)
    middle, half_width = (high + low) / 2, (high - low) / 2 + 0.1
    order = torch.arange(_INTERPOLATION_NODES, dtype=shift.dtype, device=shift.device)
    angles = (order + 0.5) * math.pi / _INTERPOLATION_NODES
    shifted = average + (middle + half_width * angles.cos())[..., None, None]
    at_nodes = Exposure(model, quadrature, values, shifted).log_seen()
    # Chebyshev interpolation in the shift.
    basis = (((shift - middle) / half_width).acos()[..., None] * order).cos().double()
    weights = torch.linalg.inv_ex((angles[:, None] * order).cos().double()).inverse
    return ((kinds.size.double() @ basis @ weights) * at_nodes).sum(-1)


class Exposure:
    """What the egos mean for an alter at each node of the quadrature."""

    def __init__(
        self, model: LatentSpaceModel, quadrature: Quadrature, values: Values, offsets: Tensor
    ) -> None:
        self.model, self.quadrature = model, quadrature
        # A strict rule leaves a small chance of being seen, as the difference of two large ones.
        egos = values["z"].double() if model.options.min_degree > 2 else values["z"]
        nodes = quadrature.positions.to(egos)
        log_scale = values.get(ALTER_ACTIVITY_SCALE, egos.new_zeros(egos.shape[:-2]))
        self.activities = log_scale.exp()[..., None] * quadrature.activities.to(egos)
        nearness = 2 * egos @ nodes.T - nodes.square().sum(-1)
        own = offsets - egos.square().sum(-1)[..., None, None, :]
        # η at zero activity, as (..., kinds, blocks, egos, positions)
        self._eta = own[..., None] + nearness[..., None, None, :, :]
        self._parameters = {
            name: values[name][(..., *[None] * 5)] for name in model.family.parameters
        }
        self._bernoulli = type(model.family) is Bernoulli
        # −log P(no tie at all), as (..., kinds, activities, positions)
        if self._bernoulli:
            self.hazard = shifted_softplus_sums(
                self._eta.flatten(-3, -2), self.activities[..., None, :]
            )
        elif model.family.exponential:
            rates = self._eta.exp().sum((-3, -2))
            self.hazard = self.activities.exp()[..., None, :, None] * rates[..., None, :]
        else:
            self.hazard = self._hazard_by_ego.sum(-3)

    def log_seen(self) -> Tensor:
        """log P(seen) for each kind, in float64."""
        quadrature, log_unseen = self.quadrature, -self.hazard
        if self.model.options.min_degree > 1:
            log_unseen = self._odds_of_too_few().log1p() - self.hazard
        seen = -torch.expm1(log_unseen).double()
        return (seen @ quadrature.log_weight.exp() @ quadrature.activity_log_weight.exp()).log()

    @cached_property
    def _hazard_by_ego(self) -> Tensor:
        eta = self._eta[..., None, :] + self.activities[..., None, None, None, :, None]
        return self.model.family.cumulant(eta, **self._parameters).sum(-4)

    def _odds_of_too_few(self) -> Tensor:
        """P(some egos, but too few) / P(none): elementary symmetric polynomials of the odds."""
        min_degree = self.model.options.min_degree
        if self._bernoulli and len(self.model.alter_blocks) == 1:
            # The odds are exp(η), so the activity factors out.
            odds = self._eta[..., 0, :, None, :].exp()
            factor = self.activities.exp()[..., None, :, None]
        else:
            odds, factor = self._hazard_by_ego.clamp(max=_SURE).expm1(), self.hazard.new_ones(())
        ending_here, total = odds, odds.sum(-3) * factor
        for count in range(2, min_degree):
            before = F.pad(ending_here.cumsum(-3)[..., :-1, :, :], (0, 0, 0, 0, 1, 0))
            ending_here = odds * before
            total = total + ending_here.sum(-3) * factor**count
        return total
