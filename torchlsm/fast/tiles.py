"""The exact sum over pairs, a strip of columns at a time.

Under a quadratic geometry, η for a whole tile is one product of augmented point matrices, and the
gradient is two more, so no tile outlives its turn. A heavy tail adds a logarithm and a division.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchlsm.fast.eager import Eager, Parts, Tally
from torchlsm.model.block import Block, Part, Predictor, strip_hazard
from torchlsm.model.families import Bernoulli, Differentiated, NegativeBinomial
from torchlsm.model.geometries import HeavyTailed, Squared
from torchlsm.model.tensors import Values, at_ends

# Below this, float32 exponentials and logarithms underflow inside and run three times slower.
# The floor adds 2e-9 to a pair, well under the rounding of the sum.
_FLOAT32_FLOOR = -20.0
_LARGEST_LOG_ODDS = 40.0  # past which softplus is the identity
_SQUARED = Squared()
_SMALL_TILE, _LONGEST_PRODUCT = 10_000, 120


class Tiles(Eager):
    name = "tiles"
    skips_value = is_rough = False

    def parts(self, eta: Predictor) -> list[Part]:
        depth = 0 if eta.is_built_in else eta.rows.shape[-2]
        return [partial(strip_hazard, strip, False) for strip in eta.strips(depth)]

    @torch.no_grad()
    def with_gradients(self, eta: Predictor, parts: Parts) -> tuple[Tensor, list[Any]]:
        differentiate = any(one.requires_grad for one in eta.tensors)
        is_heavy = type(eta.geometry) is HeavyTailed
        if eta.form is None and not is_heavy:
            with torch.set_grad_enabled(differentiate):
                return super().with_gradients(eta, parts)
        kernel, pairs = (_HeavyTail if is_heavy else _Quadratic)(eta), eta.pairs
        values, tally = [], Tally(eta.tensors[4:])
        is_overdispersed = type(eta.family) is NegativeBinomial
        by_hand = *kernel.own, *["log_shape"] * is_overdispersed
        has_leaves = any(x.requires_grad for k, x in eta.values.items() if k not in by_hand)
        needs_value = not self.skips_value or eta.family.parameters
        # The last strip has every row, so the others can add to its sums.
        for strip in reversed(list(eta.strips(kernel.depth))):
            rows, weight = pairs.rows_of(strip), 1 if pairs.weight is None else pairs.weight[strip]
            tile = kernel.tile(rows, strip)
            with torch.set_grad_enabled(has_leaves):  # for pair terms and the family
                extras = eta.pair_parts(rows, strip)
                for extra in extras:
                    tile += extra.detach()
                pairs.mask_(tile, strip)
                if tile.dtype == torch.float32:
                    tile.clamp_(min=_FLOAT32_FLOOR)
                hazards, slope = _hazards_and_slopes(eta, tile, needs_value, differentiate)
                part = hazards.sum((-2, -1)) if pairs.weight is None else hazards.sum(-2) @ weight
            values.append(part.detach())
            if slope is not None and differentiate:
                kernel.add(rows, strip, slope)
                if has_leaves:
                    slope = slope if pairs.weight is None else slope * weight
                    upstream = [(extra, slope.sum_to_size(extra.shape)) for extra in extras]
                    tally.add([(part, torch.ones_like(part)), *upstream])
        value = torch.stack(values).sum(0) if values[1:] else values[0]
        if not differentiate:
            return value, []
        gradients, own = kernel.gradients()
        if is_overdispersed:  # A = k·f(η − log k)
            own["log_shape"] = value - gradients[2].sum(-1)
        others = zip(eta.values, tally.gradients, strict=True)
        return value, [*gradients, *(own.get(name, gradient) for name, gradient in others)]


def _hazards_and_slopes(
    eta: Predictor, tile: Tensor, needs_value: Any, differentiate: bool
) -> tuple[Tensor, Tensor | None]:
    """A and A′ on a tile, which may be overwritten. The rows of A may have been added up."""
    with torch.no_grad():
        if type(eta.family) is NegativeBinomial:
            log_shape = eta.parameters["log_shape"]
            odds = tile.sub_(log_shape).clamp(max=_LARGEST_LOG_ODDS).exp_()
            hazards = torch.maximum(odds.log1p(), tile, out=tile).sum(-2, keepdim=True)
            return hazards * log_shape.exp(), odds.div_(odds + 1).mul_(log_shape.exp())
        slope = eta.family.cumulant_derivative(tile, **eta.parameters) if differentiate else None
    if not needs_value:
        return tile[..., :0, :], slope
    is_large = tile.is_cpu and tile.numel() > _SMALL_TILE
    if slope is None or not is_large or type(eta.family) is not Bernoulli:
        return eta.hazard(tile), slope
    # A CPU's softplus takes five times as long as this: max(η, 0) − log max(p, 1 − p). Those
    # chances are at least ½, so a run of them multiplies without underflow.
    total = tile.relu_().sum(-2, keepdim=True)
    likelier = torch.sub(slope, 0.5, out=tile).abs_().add_(0.5)
    for run in likelier.split(_LONGEST_PRODUCT, -2):
        total -= run.prod(-2, keepdim=True).log_()
    return total, slope


@contextmanager
def gradients_only(blocks: list[Block]) -> Iterator[None]:
    """Within this, the likelihood of these blocks has any value, and a mesh may be rough."""
    tiles = [block.sums for block in blocks if isinstance(block.sums, Tiles)]
    for one in tiles:
        one.skips_value = one.is_rough = True
    try:
        yield
    finally:
        for one in tiles:
            one.skips_value = one.is_rough = False


class _Quadratic:
    """Makes tiles of η, and turns the slopes of A on them into gradients in u, v, a and b."""

    own: tuple[str, ...] = ()  # the other unknowns whose gradients it finds
    depth = 0
    by_row: Tensor

    def __init__(self, eta: Predictor) -> None:
        self.eta, self.weight, (self.left, self.right) = eta, eta.pairs.weight, eta.factors()
        self.weighted = self.right if self.weight is None else self.right * self.weight
        self.by_column: list[Tensor] = []

    def tile(self, rows: slice, strip: slice) -> Tensor:
        return self.left[..., rows].mT @ self.right[..., strip]

    def add(self, rows: slice, strip: slice, slope: Tensor) -> None:
        by_row = self.weighted[..., strip] @ slope.mT
        if self.by_column:
            self.by_row[..., rows].add_(by_row)
        else:
            self.by_row = by_row
        self.by_column.append(self.left[..., rows] @ slope)

    def gradients(self) -> tuple[list[Tensor], Values]:
        assert self.eta.form
        (cross, own), (u, v, a, b) = self.eta.form, self.eta.tensors[:4]
        dim, by_row, by_column = u.shape[-2], self.by_row, self._joined(self.by_column)
        row_slopes, column_slopes = by_row[..., -1:, :], by_column[..., dim : dim + 1, :]
        return [
            (cross * by_row[..., :dim, :]).addcmul_(u, row_slopes, value=-2 * own),
            torch.addcmul(by_column[..., :dim, :], v, column_slopes, value=-2 * own),
            row_slopes[..., 0, :].sum_to_size(a.shape),
            column_slopes[..., 0, :].sum_to_size(b.shape),
        ], {}

    def _joined(self, parts: list[Tensor]) -> Tensor:
        whole = parts[0] if len(parts) == 1 else torch.cat(parts[::-1], -1)
        return whole if self.weight is None else whole.mul_(self.weight)


class _HeavyTail(_Quadratic):
    """η = a + b − ν·log t with t = 1 + d²/ν. A step in d² moves it as it moves −d², over t."""

    own, depth = ("log_tail",), 2

    def __init__(self, eta: Predictor) -> None:
        self.a, self.b, self.tail = eta.row_offset, eta.column_offset, eta.values["log_tail"].exp()
        one = -self.tail[..., None]  # so that the product is −ν·t
        super().__init__(replace(eta, geometry=_SQUARED, row_offset=one, column_offset=0 * one))
        self.to_t = self.left / one[..., None]
        self.by_a, self.by_tail = (
            torch.zeros_like(self.left[..., 0, :]),
            torch.zeros_like(self.tail),
        )
        self.by_b: list[Tensor] = []

    def tile(self, rows: slice, strip: slice) -> Tensor:
        self.t = (self.to_t[..., rows].mT @ self.right[..., strip]).clamp_(min=1)
        self.log_t, (a, b) = self.t.log(), at_ends(self.a, rows, self.b, strip)
        return torch.addcmul(b, self.log_t, self.tail[..., None, None], value=-1).add_(a)

    def add(self, rows: slice, strip: slice, slope: Tensor) -> None:
        weight = self.weighted[..., -1, strip]
        self.by_a[..., rows] += (weight[..., None, :] @ slope.mT)[..., 0, :]
        self.by_b.append(slope.sum(-2))
        self.by_tail -= (self.log_t.mul_(slope).sum(-2) * weight).sum(-1)
        super().add(rows, strip, torch.div(slope, self.t, out=self.t))

    def gradients(self) -> tuple[list[Tensor], Values]:
        (by_u, by_v, over_t, _), _ = super().gradients()
        by_tail = self.tail * (self.by_tail + self.by_a.sum(-1) - over_t[..., 0])
        by_a, by_b = self.by_a, self._joined(self.by_b)
        offsets = by_a.sum_to_size(self.a.shape), by_b.sum_to_size(self.b.shape)
        return [by_u, by_v, *offsets], {"log_tail": by_tail}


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
