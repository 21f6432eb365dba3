"""The ego–alter likelihood with every alter integrated out.

An alter with d ties whose egos have their centroid at c contributes, up to terms in the egos alone,

    ∫ exp(−d·|w − c|²) · table_d(w) dw,    table_d(w) = ∫ exp(d·b − hazard(w, b)) prior(w, b) db.

All alters of one kind and degree share a table, and on a grid the Gaussian splits by axis, so the
integrals are a few matrix products and no array has a cell for each alter and node.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.data.groups import equal_alters
from torchlsm.fast.eager import with_gradient
from torchlsm.fast.exposure import FastExposure
from torchlsm.model.geometries import Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.pairs import SparseRows
from torchlsm.model.quadrature import MAX_GRID_DIM, Quadrature
from torchlsm.model.selection import MAX_EXACT_KINDS, Exposure
from torchlsm.model.tensors import Values, strips
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE, slope_name

_MAX_EVENTS = 40  # past this many, a count makes an alter's posterior too narrow for the grid
_LOW_DEGREE = 32  # up to here, tables fit in the range of floating point numbers
_TINY = 1e-300


def can_integrate(model: JointModel) -> bool:
    family, blocks = model.family, model.alter_blocks
    return bool(
        blocks
        and type(model.geometry) is Squared
        and model.options.dim <= MAX_GRID_DIM
        and not (model.redefines_density or (model.encoder and "w" in model.encoder.names))
        and not any(slope_name(block.pairs) in model.latents for block in blocks)
        and not (family.tie_cumulant or family.parameters)
        and (family.binary or top_degree(model) <= _MAX_EVENTS)
        and len(model.selection()) <= MAX_EXACT_KINDS
    )


def top_degree(model: JointModel) -> float:
    """The most ties, or events, that an alter has."""
    return float(np.sum([block.pairs.column_degree for block in model.alter_blocks], 0).max())


class AlterIntegral:
    """Distinct alters sit in slots, in runs of equal length that each use one table."""

    def __init__(self, model: JointModel) -> None:
        self.model, network, like = model, model.network, model.like
        self.kinds = kinds = copy.copy(model.selection())
        kinds.exposure_class = FastExposure
        groups = equal_alters(network, self.model.family.binary, kinds.kind)
        counts = [ties.counts for ties in network.alter_blocks]
        counts = [one.sign() for one in counts] if self.model.family.binary else counts
        events = sum(counts[1:], counts[0])[:, groups.representative]
        degree, kind = events.sum(axis=0), kinds.kind[groups.representative]
        self.top_degree = float(degree.max())
        keys, table, n_members = np.unique(
            degree * len(kinds) + kind, return_inverse=True, return_counts=True
        )
        self.n_low_tables = int((keys // len(kinds) <= _LOW_DEGREE).sum())
        self.dtype = torch.float32 if self.top_degree <= _LOW_DEGREE else torch.float64
        self.run = int(np.clip(len(table) // (2 * len(keys)), 4, 1024))
        n_runs = -(-n_members // self.run)
        gaps = (np.cumsum(n_runs) - n_runs) * self.run - (np.cumsum(n_members) - n_members)
        slot = np.argsort(np.argsort(table, kind="stable")) + gaps[table]
        n_slots = n_runs.sum() * self.run
        placed = sparse.csr_array(
            (np.ones(len(slot)), (np.arange(len(slot)), slot)), (len(slot), n_slots)
        )
        by_kind = sparse.csr_array(
            (np.ones(len(kinds.kind)), (np.arange(len(kinds.kind)), kinds.kind))
        )

        def tensor(array: np.ndarray, dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.as_tensor(array, dtype=dtype, device=like.device)

        by_slot = events @ placed
        self.sparse = [SparseRows(one).to(like.device) for one in (by_slot.T, by_slot)]
        self.weight = tensor(groups.size @ placed)
        self.table_weight = tensor(np.bincount(table, groups.size))
        self.slot = tensor(slot[groups.group], torch.long)
        self.table_degree, self.table_kind = (
            tensor(keys // len(kinds)),
            tensor(keys % len(kinds), torch.long),
        )
        self.run_table = tensor(np.repeat(np.arange(len(keys)), n_runs), torch.long)
        self.degree = self.table_degree[self.run_table].repeat_interleave(self.run)
        # (kinds, blocks, egos)
        self.events = tensor(np.stack([(one @ by_kind).toarray().T for one in counts], 1))

    def quadrature(self, values: Values, **fineness: float) -> Quadrature:
        return self.kinds.quadrature(values, self.top_degree, **fineness)

    def log_likelihood(self, quadrature: Quadrature, values: Values) -> Tensor:
        """log p(X | egos, seen), without the terms that depend on the counts alone."""
        offsets = self.kinds.offsets(values)
        exposure = self.kinds.exposure(quadrature, values, offsets)
        tables, log_peak = self._tables(exposure)
        centroids = self._centroids(values["z"])
        total = self._sum_log_integrals(quadrature, tables.to(self.dtype), centroids)
        total = total + log_peak @ self.table_weight
        # Σ x|z − w|² = Σ x|z|² − d|c|² + d|w − c|²
        own = offsets.double() - values["z"].double().square().sum(-1)[..., None, None, :]
        total = total + (centroids.square() @ (self.degree * self.weight)).sum(-1)
        total = total + (own * self.events).sum((-3, -2, -1))
        if self.model.options.min_degree:
            total = total - exposure.log_seen() @ self.kinds.size
        return total

    @torch.no_grad()
    def positions(self, quadrature: Quadrature, values: Values) -> tuple[Tensor, Tensor]:
        """Each alter's posterior mean (M, D) and covariance (M, D, D), given one state."""
        tables, centroids = (
            self._tables(self._exposure(quadrature, values))[0],
            self._centroids(values["z"]),
        )
        dim = len(centroids)

        def moment(*axes: int) -> Tensor:
            return self._integrals(quadrature, tables, centroids, axes)

        mass = moment().clamp(min=_TINY)
        mean = torch.stack([moment(k) / mass for k in range(dim)], -1)
        second = torch.stack([moment(j, k) / mass for j in range(dim) for k in range(dim)], -1)
        covariance = second.unflatten(-1, (dim, dim)) - mean[:, :, None] * mean[:, None]
        # The grid cannot see a spread finer than its cells; the ties alone allow none smaller.
        floor = 1 / (2 * self.degree + self.kinds.spread(values) ** -2) / 2
        spreads, directions = torch.linalg.eigh(covariance)
        covariance = (directions * spreads.maximum(floor[:, None])[:, None]) @ directions.mT
        return mean[self.slot], covariance[self.slot]

    @torch.no_grad()
    def activities(self, quadrature: Quadrature, values: Values) -> tuple[Tensor, Tensor]:
        """The mean and variance of each alter's activity b, as a Gaussian with its E exp(±b/2)."""
        exposure, centroids = self._exposure(quadrature, values), self._centroids(values["z"])

        def log_integral(power: float) -> Tensor:
            tables, log_peak = self._tables(exposure, power)
            integrals = self._integrals(quadrature, tables, centroids).clamp(min=_TINY)
            return (integrals.log() + log_peak[self.run_table].repeat_interleave(self.run))[
                self.slot
            ]

        down, level, up = map(log_integral, (-0.5, 0.0, 0.5))
        return up - down, (4 * (up + down - 2 * level)).clamp(min=1e-6)

    @torch.no_grad()
    def draw(self, quadrature: Quadrature, values: Values, generator: torch.Generator) -> Values:
        """Each alter's position and activity from its posterior given one state, axis by axis."""
        exposure = self._exposure(quadrature, values)
        tables = self._tables(exposure)[0].to(self.dtype)
        bells = self._bells(quadrature, self._centroids(values["z"]), slice(None))
        axis, slot = quadrature.axis, self.slot
        table = self.run_table[slot // self.run]
        partial = [one.mT.flatten(0, 1) for one in self._contract(tables, bells, slice(None))]
        cell, coordinates = torch.zeros_like(slot), []
        for bell, later in zip(bells, [*partial[-2::-1], tables], strict=True):
            owner = table if later is tables else slot
            weights = (
                later.reshape(len(later), -1, len(axis))[owner, cell] * bell.mT.flatten(0, 1)[slot]
            )
            index = _categorical(weights, generator)
            cell = cell * len(axis) + index
            coordinates.append(axis[index])
        drawn = {"w": torch.stack(coordinates, -1)}
        if ALTER_ACTIVITY in self.model.factors:
            node = torch.searchsorted(quadrature.cells[:-1], cell)
            hazard = exposure.hazard[self.table_kind[table], :, node]
            level = _categorical((self._tilts(exposure)[table] - hazard).softmax(-1), generator)
            scale = values[ALTER_ACTIVITY_SCALE].exp()
            drawn[ALTER_ACTIVITY] = scale * quadrature.activities[level]
        return {name: value.to(values["z"]) for name, value in drawn.items()}

    def _exposure(self, quadrature: Quadrature, values: Values) -> Exposure:
        return self.kinds.exposure(quadrature, values, self.kinds.offsets(values))

    def _sum_log_integrals(
        self, quadrature: Quadrature, tables: Tensor, centroids: Tensor
    ) -> Tensor:
        """The weighted sum over slots, with its gradient taken a slab at a time to bound memory."""
        own_tables = tables.detach().requires_grad_()
        total, by_tables, by_centroids = centroids.new_zeros(()), torch.zeros_like(tables), []
        for runs, slots in self._slabs(quadrature, centroids):
            own = centroids.detach()[..., slots].requires_grad_()
            with torch.enable_grad():
                integrals = self._contract(own_tables, self._bells(quadrature, own, slots), runs)[
                    -1
                ]
                part = integrals.flatten(-3).double().clamp(min=_TINY).log() @ self.weight[slots]
                gradients = torch.autograd.grad(part.sum(), [own_tables, own])
            total, by_tables = total + part.detach(), by_tables + gradients[0]
            by_centroids.append(gradients[1])
        return with_gradient(total, [tables, centroids], [by_tables, torch.cat(by_centroids, -1)])

    def _integrals(
        self, quadrature: Quadrature, tables: Tensor, centroids: Tensor, axes: Sequence[int] = ()
    ) -> Tensor:
        """For each slot, the integral of its posterior times the coordinates along ``axes``."""
        axis, parts = quadrature.axis[:, None].to(self.dtype), []
        for runs, slots in self._slabs(quadrature, centroids):
            bells = self._bells(quadrature, centroids[:, slots], slots)
            weighted = [bell * axis ** axes.count(k) for k, bell in enumerate(bells)]
            parts.append(self._contract(tables.to(axis), weighted, runs)[-1].flatten())
        return torch.cat(parts).double()

    def _slabs(self, quadrature: Quadrature, centroids: Tensor) -> Iterator[tuple[slice, slice]]:
        """Consecutive runs, and their slots."""
        per_run = self.run * len(quadrature.axis) ** max(1, centroids.shape[-2] - 1)
        for runs in strips(per_run, len(self.run_table), centroids, centroids.shape[:-2].numel()):
            yield runs, slice(runs.start * self.run, runs.stop * self.run)

    def _tilts(self, exposure: Exposure, power: float = 0.0) -> Tensor:
        """(d + power)·b + log prior(b), as (..., tables, activities)."""
        tilts = (self.table_degree[:, None] + power) * exposure.activities[..., None, :]
        return tilts + exposure.nodes.activity_log_weight

    def _tables(self, exposure: Exposure, power: float = 0.0) -> tuple[Tensor, Tensor]:
        """Each table on the full grid, scaled to a peak of 1, and the log of that peak."""
        quadrature, tilts, low = (
            exposure.nodes,
            self._tilts(exposure, power),
            self.n_low_tables,
        )
        log_peak = tilts.detach().amax(-1, keepdim=True)
        own_kind = self.table_kind[:low, None] == torch.arange(len(self.kinds), device=tilts.device)
        weights = (tilts - log_peak)[..., :low, None, :].exp() * own_kind[..., None]
        tables = weights.flatten(-2) @ (-exposure.hazard).double().exp().flatten(-3, -2)
        if low < len(self.table_kind):  # too steep for float64, except as logarithms
            hazard = exposure.hazard[..., self.table_kind[low:], :, :]
            logs = (tilts[..., low:, :, None].to(hazard) - hazard).logsumexp(-2).double()
            log_peak[..., low:, :] = logs.detach().amax(-1, keepdim=True)
            tables = torch.cat([tables, (logs - log_peak[..., low:, :]).exp()], -2)
        tables = tables * exposure.log_weight.exp()[..., None, :]
        peak = tables.detach().amax(-1, keepdim=True).clamp(min=_TINY)
        empty = tables.new_zeros(*tables.shape[:-1], len(quadrature.axis) ** self.model.options.dim)
        return empty.index_copy(-1, quadrature.cells, tables / peak), (log_peak + peak.log())[
            ..., 0
        ]

    def _centroids(self, egos: Tensor) -> Tensor:
        return _LinearMap.apply(egos.double().mT, *self.sparse) / self.degree.clamp(min=1)

    def _bells(self, quadrature: Quadrature, centroids: Tensor, slots: slice) -> list[Tensor]:
        """exp(−d(w − c)²) along each axis, as (..., runs, coordinates, slots in a run)."""
        axis, slope = (
            quadrature.axis.to(self.dtype),
            (self.degree[slots] / -np.log(2)).to(self.dtype),
        )
        centroids, slope = (
            one.to(axis).unflatten(-1, (-1, 1, self.run)) for one in (centroids, slope)
        )
        return list(_Bells.apply(centroids, axis[:, None], slope).unbind(-4))

    def _contract(self, tables: Tensor, bells: list[Tensor], runs: slice) -> list[Tensor]:
        """The integrals over the last axis, the last two, and so on: (..., runs, cells, slots)."""
        n = bells[0].shape[-2]
        partial = [tables.index_select(-2, self.run_table[runs]).unflatten(-1, (-1, n)) @ bells[-1]]
        for bell in bells[-2::-1]:
            partial.append((partial[-1].unflatten(-2, (-1, n)) * bell[..., None, :, :]).sum(-2))
        return partial


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, matrix: SparseRows, transpose: SparseRows) -> Tensor:
        ctx.transpose = transpose
        return matrix(vectors)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(upstream), None, None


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
        mass, moment = (torch.cat([torch.ones_like(axis), axis], 1).T @ (upstream * bells)).chunk(
            2, -2
        )
        return 2 * np.log(2) * slope * (centres * mass - moment), None, None


def _categorical(weights: Tensor, generator: torch.Generator) -> Tensor:
    totals = weights.cumsum(-1)
    threshold = torch.empty_like(totals[:, -1:]).uniform_(generator=generator) * totals[:, -1:]
    return torch.searchsorted(totals, threshold)[:, 0]
