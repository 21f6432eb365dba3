"""The exact sum over pairs, a strip of columns at a time.

Under a quadratic geometry, η for a whole tile is one product of augmented point matrices, and the
gradient is two more, so no tile outlives its turn.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchlsm.fast.eager import Eager, Parts, Tally
from torchlsm.model.block import Part, Predictor, strip_hazard
from torchlsm.model.families import Differentiated

# Below this, float32 exponentials and logarithms underflow inside and run three times slower.
# The floor adds 2e-9 to a pair, well under the rounding of the sum.
_FLOAT32_FLOOR = -20.0


class Tiles(Eager):
    name = "tiles"

    def parts(self, eta: Predictor) -> list[Part]:
        depth = 0 if eta.is_built_in else eta.rows.shape[-2]
        return [partial(strip_hazard, strip, False) for strip in eta.strips(depth)]

    @torch.no_grad()
    def with_gradients(self, eta: Predictor, parts: Parts) -> tuple[Tensor, list[Any]]:
        differentiate = any(one.requires_grad for one in eta.tensors)
        if eta.form is None:
            with torch.set_grad_enabled(differentiate):
                return super().with_gradients(eta, parts)
        pairs, (left, right), tally = eta.pairs, eta.factors(), Tally(eta.tensors[4:])
        weighted = right if pairs.weight is None else right * pairs.weight
        value, by_row, by_column = left.new_zeros(left.shape[:-2]), torch.zeros_like(left), []
        for strip in eta.strips():
            rows, weight = pairs.rows_of(strip), 1 if pairs.weight is None else pairs.weight[strip]
            tile = left[..., rows].mT @ right[..., strip]
            with torch.set_grad_enabled(bool(tally.leaves)):  # for pair terms and the family
                extras = eta.pair_parts(rows, strip)
                for extra in extras:
                    tile += extra.detach()
                pairs.mask_(tile, strip)
                if tile.dtype == torch.float32:
                    tile.clamp_(min=_FLOAT32_FLOOR)
                hazards = eta.hazard(tile).sum(-2)
                part = (hazards if pairs.weight is None else hazards * weight).sum(-1)
            value += part
            if differentiate:
                slope = eta.family.cumulant_derivative(tile, **eta.parameters)
                by_row[..., rows] += weighted[..., strip] @ slope.mT
                by_column.append(left[..., rows] @ slope)
                if tally.leaves:
                    slope = slope if pairs.weight is None else slope * weight
                    upstream = [(extra, slope.sum_to_size(extra.shape)) for extra in extras]
                    tally.add([(part, torch.ones_like(part)), *upstream])
        if not differentiate:
            return value, []
        columns = by_column[0] if len(by_column) == 1 else torch.cat(by_column, -1)
        columns = columns if pairs.weight is None else columns.mul_(pairs.weight)
        return value, [*_unaugmented(eta, by_row, columns), *tally.gradients]


def _unaugmented(eta: Predictor, by_row: Tensor, by_column: Tensor) -> list[Tensor]:
    """Gradients in u, v, a and b, from those in ``eta.factors()``."""
    assert eta.form
    (cross, own), (u, v, a, b), dim = eta.form, eta.tensors[:4], eta.rows.shape[-2]
    row_slopes, column_slopes = by_row[..., -1:, :], by_column[..., dim : dim + 1, :]
    return [
        (cross * by_row[..., :dim, :]).addcmul_(u, row_slopes, value=-2 * own),
        torch.addcmul(by_column[..., :dim, :], v, column_slopes, value=-2 * own),
        row_slopes[..., 0, :].sum_to_size(a.shape),
        column_slopes[..., 0, :].sum_to_size(b.shape),
    ]


@torch.no_grad()
def tile_hessians(eta: Predictor) -> tuple[Tensor, Tensor]:
    """Under squared distance, H = 4ΣA″ddᵀ − 2(ΣA′)I for each row's point and each column's."""
    points, first_derivative = (eta.rows, eta.columns), Differentiated(eta.family)
    lifted = [torch.cat([cloud, torch.ones_like(cloud[:1])]) for cloud in points]
    powers = [(one[:, None] * one[None]).flatten(0, 1) for one in lifted]
    second = [torch.zeros_like(power) for power in powers]
    first = [torch.zeros_like(cloud[0]) for cloud in points]
    for strip, tile in eta.tiles():
        n_rows, weight = len(tile), 1 if eta.pairs.weight is None else eta.pairs.weight[strip]
        slope = first_derivative.cumulant(tile, **eta.parameters) * weight
        bend = first_derivative.cumulant_derivative(tile, **eta.parameters) * weight
        first[0][:n_rows] += slope.sum(1)
        first[1][strip] = slope.sum(0)
        second[0][:, :n_rows] += powers[1][:, strip] @ bend.mT
        second[1][:, strip] = powers[0][:, :n_rows] @ bend

    def hessian(cloud: Tensor, slopes: Tensor, moments: Tensor) -> Tensor:
        dim = len(cloud)
        # d = [−I  u] (v, 1), so Σ A″ddᵀ follows from the moments of (v, 1).
        identity = torch.eye(dim, dtype=cloud.dtype, device=cloud.device)
        lift = torch.cat([-identity.expand(len(slopes), dim, dim), cloud.mT[..., None]], -1)
        scatter = lift @ moments.mT.unflatten(-1, (dim + 1, dim + 1)) @ lift.mT
        return 4 * scatter - 2 * slopes[:, None, None] * identity

    return hessian(points[0], first[0], second[0]), hessian(points[1], first[1], second[1])
