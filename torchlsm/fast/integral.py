"""The ego–alter likelihood with every alter integrated out.

An alter with d ties whose egos have their centroid at c contributes, up to terms in the egos alone,

    ∫ exp(−d·|w − c|²) · table_d(w) dw,    table_d(w) = ∫ exp(d·b − hazard(w, b)) prior(w, b) db.

All alters of one kind and degree share a table, and on a grid the Gaussian splits by axis, so the
integrals are a few matrix products and no array has a cell for each alter and node.

A held-out pair may be a tie or not, and the ratio of those two integrals is its odds. An alter's
held-out pairs are taken to be independent, so the result is exact if it has one binary pair.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchlsm.fast.exposure import FastExposure
from torchlsm.fast.slots import Slots
from torchlsm.model.block import Predictor
from torchlsm.model.geometries import Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.quadrature import MAX_GRID_DIM, Quadrature
from torchlsm.model.selection import Exposure, common_family
from torchlsm.model.tensors import Values, eigenvalues, strips, take
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE, slope_name

_MAX_EVENTS = 40  # past this many, a count makes an alter's posterior too narrow for the grid
# Up to these degrees, a table fits in the range of float32, and its terms in that of float64.
_FLOAT32_DEGREE, _LOW_DEGREE = 4, 32
_TINY = 1e-300
_MOST_KEPT_CELLS = 2**26  # for autograd; past this it recomputes them
_LATTICE_SPACING = 0.06
# Standard deviations that may be added to the tail of activity, and the log of an alter's integral
# that may lie past them.
_BEYOND, _MOST_CUT_OFF = (0.0, 1.5, 3.0, 4.5, 6.5, 9.0), 0.1
_HELD_OUT_PAIR = 30  # its cost, in pairs of a tile


def can_integrate(model: JointModel) -> bool:
    blocks = model.alter_blocks
    family = common_family(blocks) if blocks else None
    return bool(
        family
        and type(model.geometry) is Squared
        and model.options.dim <= MAX_GRID_DIM
        and not (model.redefines_density or (model.encoder and "w" in model.encoder.names))
        and not any(slope_name(block.pairs) in model.latents for block in blocks)
        and not (family.tie_cumulant or blocks[0].pairs.tag)  # a layer has a slope too
        and not any(term.follows_ties for block in blocks for term in block.terms)
        and not (model.network.periods and any(one.pairs.ties.held_out.nnz for one in blocks))
        and ((family.binary and not model.network.periods) or top_degree(model) <= _MAX_EVENTS)
    )


def top_degree(model: JointModel) -> float:
    """The most ties, or events, that an alter has."""
    return float(np.sum([block.pairs.column_degree for block in model.alter_blocks], 0).max())


class AlterIntegral:
    """Arrays by table or slot have an axis before that one for the selection's shifts."""

    def __init__(self, model: JointModel) -> None:
        self.model, self.selection = model, copy.copy(model.selection())
        self.selection.exposure_class = FastExposure
        self.slots, self.held_out = Slots(self.selection, model.like), self.selection.held_out

    def quadrature(self, values: Values, **fineness: float) -> Quadrature:
        return self.selection.quadrature(values, float(self.slots.degrees[-1]), **fineness)

    @torch.no_grad()
    def activity_beyond(self, values: Values) -> float:
        """How far past its usual tail the activity's nodes must go, for a batch of states.

        A service number, tied to egos all over the map, can be more active than any person.
        """
        if ALTER_ACTIVITY_SCALE not in values:
            return 0.0
        centroids = self._centroids(values)

        def logs(beyond: float) -> Tensor:
            nodes = self.quadrature(values, reach=0.8, density=0.75, beyond=beyond)
            found = self._log_integrals(self.selection.exposure(nodes, values), centroids)
            return take(found.mean(-2), self.slots.of_alter)

        for (beyond, near), (_, far) in pairwise(zip(_BEYOND, map(logs, _BEYOND), strict=True)):
            if not (far - near).amax(-1).median() > _MOST_CUT_OFF:
                return beyond
        return _BEYOND[-1]

    def cost(self, nodes: Quadrature, rough: bool) -> float:
        """Of the slots' integrals and their gradient, in units of one pair of a tile."""
        n, slots = len(nodes.axis), self.slots
        exact = slots.size * n * (2 + n ** (self.model.options.dim - 1) / 20)
        on_lattice = 4 * len(slots.degrees) * _lattice_size(nodes) ** 2 + 15 * slots.size
        has_choice = rough and self.model.options.dim == 2
        own = min(exact, on_lattice) if has_choice else exact
        return nodes.shifts * (own + _HELD_OUT_PAIR * len(self.held_out))

    def log_likelihood(self, nodes: Quadrature, values: Values, rough: bool = False) -> Tensor:
        """log p(X | egos, seen), without the terms that depend on the counts alone.

        ``rough`` allows many slots to be interpolated, to about 0.001 each.
        """
        slots, exposure = self.slots, self.selection.exposure(nodes, values)
        centroids, etas = self._centroids(values), self.selection.predictors(values)
        on_lattice = self.cost(nodes, rough) < self.cost(nodes, False)
        logs = self._log_integrals(exposure, centroids, on_lattice=on_lattice)
        if exposure.mix is None:
            total = logs[..., 0, :] @ slots.weight
        else:
            total = self._mixed(exposure, logs, slots.of_alter, slots.kind).sum(-1)
        total = sum((_over_ties(eta) for eta in etas), total)
        if len(self.held_out):
            hazards = self.model.family.cumulant(self._log_odds(exposure, logs, etas))
            total = total + (hazards * self.held_out.in_block).sum((-2, -1))
            total = total + self.held_out.log_enough(hazards)
        return total - self.selection.log_seen(exposure) if self.selection.min_degree else total

    def means(self, nodes: Quadrature, values: Values) -> tuple[Values, Tensor]:
        """The alters' part of a state, given the rest of it; and their positions' covariances."""
        positions, covariances = self.positions(nodes, values)
        found = {"w": positions}
        if ALTER_ACTIVITY in self.model.latents:
            found[ALTER_ACTIVITY] = self.activities(nodes, values)
        return {name: value.to(values["z"]) for name, value in found.items()}, covariances

    @torch.no_grad()
    def positions(self, nodes: Quadrature, values: Values) -> tuple[Tensor, Tensor]:
        """Each alter's posterior mean (M, D) and covariance (M, D, D), given one state."""
        slots, exposure = self.slots, self.selection.exposure(nodes, values)
        tables, centroids = self._tables(exposure)[0], self._centroids(values)
        dim = len(centroids)
        powers = [
            (),
            *((k,) for k in range(dim)),
            *((j, k) for j in range(dim) for k in range(dim)),
        ]
        moments = torch.stack([self._integrals(nodes, tables, centroids, one) for one in powers])
        moments = self._by_alter(exposure, values, moments[1:] / moments[0].clamp(min=_TINY)).T
        mean, second = moments[:, :dim], moments[:, dim:].unflatten(-1, (dim, dim))
        # The grid cannot see a spread finer than its cells; the ties alone allow none smaller.
        degree = slots.degree[slots.of_alter].clamp(min=self.selection.min_degree)
        floor = 1 / (2 * degree + self.selection.spread(values) ** -2) / 2
        covariance = second - mean[:, :, None] * mean[:, None]
        lacking = (floor - eigenvalues(covariance)[:, 0]).clamp(min=0)
        return mean, covariance + torch.diag_embed(lacking[:, None].expand_as(mean))

    @torch.no_grad()
    def activities(self, nodes: Quadrature, values: Values) -> Tensor:
        """The mean of each alter's activity b, as that of a Gaussian with its E exp(±b/2)."""
        exposure = self.selection.exposure(nodes, values)
        centroids = self._centroids(values)
        down, up = (self._log_integrals(exposure, centroids, power) for power in (-0.5, 0.5))
        return self._by_alter(exposure, values, (up - down)[None])[0]

    @torch.no_grad()
    def draw(self, nodes: Quadrature, values: Values, generator: torch.Generator) -> Values:
        """Each alter's position and activity from its posterior given one state, axis by axis."""
        slots, exposure = self.slots, self.selection.exposure(nodes, values)
        tables, axis = self._tables(exposure)[0], nodes.axis
        slot, shift = self._drawn_slots(exposure, values, generator)
        bells = self._bells(nodes, self._centroids(values), slice(None), tables.dtype)
        sums = [one.mT.flatten(1, 2) for one in self._contract(tables, bells, slice(None))]
        table, cell, coordinates = slots.table[slot], torch.zeros_like(slot), []
        for bell, later in zip(bells, [*sums[-2::-1], tables], strict=True):
            along = later.unflatten(-1, (-1, len(axis)))[
                shift, table if later is tables else slot, cell
            ]
            index = _categorical(along * bell.mT.flatten(0, 2)[slot], generator)
            cell = cell * len(axis) + index
            coordinates.append(axis[index])
        drawn = {"w": torch.stack(coordinates, -1)}
        if ALTER_ACTIVITY in self.model.factors:
            node = torch.searchsorted(nodes.cells[:-1], cell)
            hazard = exposure.hazard[slots.table_kind[table] + shift, :, node]
            level = _categorical((self._tilts(exposure)[table] - hazard).softmax(-1), generator)
            drawn[ALTER_ACTIVITY] = values[ALTER_ACTIVITY_SCALE].exp() * nodes.activities[level]
        return {name: value.to(values["z"]) for name, value in drawn.items()}

    def _centroids(self, values: Values) -> Tensor:
        return self.slots.centroids(self.model.paths.facing_alters(values))

    def _mixed(self, exposure: Exposure, by_slot: Tensor, slot: Tensor, kind: Tensor) -> Tensor:
        """At these slots, for alters of these kinds."""
        found = take(by_slot, slot)
        if exposure.mix is None:
            return found[..., 0, :]
        return (found * take(exposure.mix.mT, kind)).sum(-2)

    def _log_odds(self, exposure: Exposure, logs: Tensor, etas: list[Predictor]) -> Tensor:
        """Of a tie at each held-out pair, given its alter's observed ties: (..., blocks, pairs)."""
        slots, row, column = self.slots, self.held_out.row, self.held_out.column
        gain = take(logs, slots.of_added) - take(logs, slots.of_alter[column])
        if exposure.mix is not None:
            gain = (gain * take(exposure.mix.mT, slots.kind[column])).sum(-2, keepdim=True)
        gain = gain - take(etas[0].rows.square().sum(-2, keepdim=True), row)
        return torch.cat([gain + eta.offset(row[None], column[None]) for eta in etas], -2)

    def _shares(self, exposure: Exposure, values: Values) -> tuple[Tensor, Tensor]:
        """An alter's posterior as a mixture: of its own slot, and of those with one more tie."""
        logs = self._log_integrals(exposure, self._centroids(values))
        log_odds = self._log_odds(exposure, logs, self.selection.predictors(values))
        added = (log_odds.exp() * self.held_out.in_block).sum(0).clamp(_TINY, 1 / _TINY)
        own = added.new_tensor(~self.held_out.is_short)
        total = own.index_add(0, self.held_out.column, added)
        return own / total, added / total[self.held_out.column]

    def _by_alter(self, exposure: Exposure, values: Values, by_slot: Tensor) -> Tensor:
        """Posterior means (k, M), from those of each slot (k, shifts, slots)."""
        slots, column = self.slots, self.held_out.column
        found = self._mixed(exposure, by_slot, slots.of_alter, slots.kind)
        if not len(column):
            return found
        own, added = self._shares(exposure, values)
        others = self._mixed(exposure, by_slot, slots.of_added, slots.kind[column])
        return (found * own).index_add(-1, column, others * added)

    def _drawn_slots(
        self, exposure: Exposure, values: Values, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """For each alter, a slot of its mixture and the nearest shift."""
        slot, column = self.slots.of_alter, self.held_out.column
        if len(column):
            own, added = self._shares(exposure, values)
            beyond = torch.empty_like(own).uniform_(generator=generator) - own
            before = (1 - own).cumsum(0) - (1 - own)
            pair = torch.searchsorted(added.cumsum(0)[:-1], before + beyond)
            slot = slot.where(beyond < 0, self.slots.of_added[pair])
        if exposure.mix is None:
            return slot, torch.zeros_like(slot)
        return slot, exposure.mix.argmax(-1)[self.slots.kind]

    def _log_integrals(
        self, exposure: Exposure, centroids: Tensor, power: float = 0.0, on_lattice: bool = False
    ) -> Tensor:
        """With d|c|² added, since Σ x|z − w|² = Σ x|z|² − d|c|² + d|w − c|²."""
        slots, (tables, log_peak) = self.slots, self._tables(exposure, power)
        if on_lattice:
            logs = self._interpolated(exposure.nodes, tables, centroids)
        else:
            logs = self._integrals(exposure.nodes, tables, centroids).clamp(min=_TINY).log()
        by_run = logs.unflatten(-1, (-1, slots.run)) + take(log_peak, slots.run_table)[..., None]
        return by_run.flatten(-2).addcmul(centroids.square().sum(-2, keepdim=True), slots.degree)

    def _integrals(
        self, nodes: Quadrature, tables: Tensor, centroids: Tensor, axes: Sequence[int] = ()
    ) -> Tensor:
        """For each slot, the integral of its posterior times the coordinates along ``axes``."""

        def slab(runs: slice, tables: Tensor, centroids: Tensor) -> Tensor:
            bells = self._bells(nodes, centroids, runs, tables.dtype)
            for k in axes:
                bells[k] = bells[k] * nodes.axis[:, None].to(tables)
            return self._contract(tables, bells, runs)[-1].flatten(-3).double()

        per_slot = len(nodes.axis) ** max(1, centroids.shape[-2] - 1) * tables.shape[:-2].numel()
        is_large = per_slot * self.slots.size > _MOST_KEPT_CELLS and tables.requires_grad
        run = partial(checkpoint, slab, use_reentrant=False) if is_large else slab
        slabs = list(self._slabs(tables, per_slot))
        sizes = [(runs.stop - runs.start) * self.slots.run for runs, _ in slabs]
        parts = zip(slabs, centroids.split(sizes, -1), strict=True)
        return torch.cat([run(*one, own) for one, own in parts], -1)

    def _slabs(self, tables: Tensor, per_slot: int) -> Iterator[tuple[slice, Tensor]]:
        """Consecutive runs, with the tables at the precision that they need."""
        degrees = self.slots.run_degrees
        low = int(np.searchsorted(degrees, _FLOAT32_DEGREE, "right"))
        for first, last, own in ((0, low, tables.float()), (low, len(degrees), tables)):
            for runs in strips(self.slots.run * per_slot, last - first, tables):
                yield slice(first + runs.start, first + runs.stop), own

    def _interpolated(self, nodes: Quadrature, tables: Tensor, centroids: Tensor) -> Tensor:
        """In the plane, the log integrals for a fine lattice of centroids, read off at each."""
        slots, n, edge = self.slots, _lattice_size(nodes), nodes.axis[-1]
        lattice = torch.linspace(-1, 1, n, dtype=edge.dtype, device=edge.device) * edge
        bells = (
            slots.table_degree[:, None, None] * -(lattice[:, None] - nodes.axis).square()
        ).exp()
        logs = (bells @ tables.unflatten(-1, (len(nodes.axis), -1)) @ bells.mT).add(_TINY).log()
        # The tables lie one below the other in one image, whose corners are at ±1.
        down, across = (centroids / edge).clamp(-1, 1).unbind(-2)
        down = ((down + 1) * ((n - 1) / 2) + n * slots.table) * (2 / (n * len(bells) - 1)) - 1
        image = logs.reshape(-1, logs.shape[-4], n * len(bells), n)
        where = torch.stack([across, down], -1).view(len(image), 1, -1, 2)
        found = F.grid_sample(image, where, align_corners=True)
        return found.view(*logs.shape[:-3], -1)

    def _tilts(self, exposure: Exposure, power: float = 0.0) -> Tensor:
        """(d + power)·b + log prior(b), as (..., tables, activities)."""
        tilts = (self.slots.table_degree[:, None] + power) * exposure.activities[..., None, :]
        return tilts + exposure.nodes.activity_log_weight

    def _tables(self, exposure: Exposure, power: float = 0.0) -> tuple[Tensor, Tensor]:
        """Each table on the full grid, scaled to a peak of 1, and the log of that peak."""
        nodes, kind = exposure.nodes, self.slots.table_kind
        low = int(np.searchsorted(self.slots.degrees, _LOW_DEGREE, "right"))
        tilts = self._tilts(exposure, power)[..., None, :, :]
        hazard = exposure.hazard.unsqueeze(-4 if exposure.mix is None else -3)
        log_peak = tilts.detach().amax(-1, keepdim=True)
        own_kind = kind[:low, None] == torch.arange(hazard.shape[-3], device=tilts.device)
        weights = (tilts - log_peak)[..., :low, None, :].exp() * own_kind[..., None]
        tables = weights.flatten(-2) @ (-hazard).double().exp().flatten(-3, -2)
        if low < len(kind):  # too steep for float64, except as logarithms
            logs = tilts[..., low:, :, None].to(hazard) - hazard[..., kind[low:], :, :]
            logs = logs.logsumexp(-2).double()
            log_peak = log_peak.expand(*logs.shape[:-2], -1, 1).clone()
            log_peak[..., low:, :] = logs.detach().amax(-1, keepdim=True)
            tables = torch.cat([tables, (logs - log_peak[..., low:, :]).exp()], -2)
        tables = tables * exposure.log_weight.exp()[..., None, None, :]
        peak = tables.detach().amax(-1, keepdim=True).clamp(min=_TINY)
        empty = tables.new_zeros(*tables.shape[:-1], len(nodes.axis) ** self.model.options.dim)
        return empty.index_copy(-1, nodes.cells, tables / peak), (log_peak + peak.log())[..., 0]

    def _bells(
        self, nodes: Quadrature, centroids: Tensor, runs: slice, dtype: torch.dtype
    ) -> list[Tensor]:
        """exp(−d(w − c)²) along each axis, as (..., 1, runs, coordinates, slots in a run)."""
        slope = (self.slots.table_degree[self.slots.run_table[runs]] / -math.log(2)).to(dtype)
        centres = centroids.to(dtype).unflatten(-1, (1, -1, 1, self.slots.run))
        bells = _Bells.apply(centres, nodes.axis.to(dtype)[:, None], slope[:, None, None])
        return list(bells.unbind(-5))

    def _contract(self, tables: Tensor, bells: list[Tensor], runs: slice) -> list[Tensor]:
        """The integrals over the last axis, the last two, and so on: (..., runs, cells, slots)."""
        n, own = bells[0].shape[-2], tables.index_select(-2, self.slots.run_table[runs])
        sums = [own.unflatten(-1, (-1, n)) @ bells[-1]]
        for bell in bells[-2::-1]:
            sums.append((sums[-1].unflatten(-2, (-1, n)) * bell[..., None, :, :]).sum(-2))
        return sums


def _over_ties(eta: Predictor) -> Tensor:
    """Σ y·η with every alter at the origin, and of no activity."""
    pairs = eta.pairs
    ends = eta.row_offset - eta.rows.square().sum(-2), eta.column_offset
    total: Any = sum(
        one[..., 0] * pairs.total if one.shape[-1] == 1 else one.double() @ side.total.double()
        for one, side in zip(ends, (pairs.by_row, pairs.by_column), strict=True)
    )
    return sum((term.over_ties(pairs, eta.values) for term in eta.terms), total)


def _lattice_size(nodes: Quadrature) -> int:
    return 2 + round(nodes.width / _LATTICE_SPACING)


class _Bells(torch.autograd.Function):
    """2^(slope·(c − w)²), with half the passes over memory that autograd would make."""

    @staticmethod
    def forward(ctx: Any, centres: Tensor, axis: Tensor, slope: Tensor) -> Tensor:
        bells = (centres - axis).square_().mul_(slope).exp2_()
        ctx.save_for_backward(bells, centres, axis, slope)
        return bells

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        bells, centres, axis, slope = ctx.saved_tensors
        powers = torch.cat([torch.ones_like(axis), axis], 1).T
        mass, moment = (powers @ (upstream * bells)).chunk(2, -2)
        return 2 * math.log(2) * slope * (centres * mass - moment), None, None


def _categorical(weights: Tensor, generator: torch.Generator) -> Tensor:
    totals = weights.cumsum(-1)
    threshold = torch.empty_like(totals[:, -1:]).uniform_(generator=generator) * totals[:, -1:]
    return torch.searchsorted(totals, threshold)[:, 0]
