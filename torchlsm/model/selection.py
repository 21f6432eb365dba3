"""The chance that an alter is seen: that it has ties with at least ``min_degree`` egos."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from torchlsm.model.block import Block, Predictor
from torchlsm.model.families import FAMILIES, Family
from torchlsm.model.geometries import Squared
from torchlsm.model.held_out import HeldOut
from torchlsm.model.pairs import ABSENT
from torchlsm.model.priors import Gaussian, Prior
from torchlsm.model.quadrature import (
    Quadrature,
    activity_nodes,
    following,
    log_normal,
    make_quadrature,
)
from torchlsm.model.tensors import Values, detached, take
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE, slope_name
from torchlsm.model.walks import DRIFT, Paths

MAX_EXACT_KINDS = 8
_MOST_SHIFTS = 6
_SURE = 25.0  # a hazard past which a tie is certain
_WHOLE_PRIOR = 3.6  # in standard deviations
_UNKNOWN_DEGREE = 5  # a grid that resolves such an alter resolves a mixture's components too


def common_family(blocks: list[Block]) -> Family | None:
    """The one family of these blocks, if it has no parameters."""
    first = blocks[0].family
    is_shared = all(
        one.family is first
        or (type(one.family) is type(first) and type(first) in FAMILIES.values())
        for one in blocks
    )
    return first if is_shared and not first.parameters else None


def _by_block(blocks: list[Block], tables: Iterable[Tensor]) -> Tensor:
    """(..., blocks, rows, columns), with each period of a stack as a block."""
    both = zip(blocks, tables, strict=True)
    return torch.cat([table if one.pairs.depth else table.unsqueeze(-3) for one, table in both], -3)


class Exposure:
    """What the egos mean for an alter at each node of a quadrature.

    ``offsets`` is (..., kinds, blocks, egos). If those are shifts of one kind, ``mix`` holds each
    true kind's weights on them.
    """

    def __init__(
        self,
        selection: "Selection",
        nodes: Quadrature,
        values: Values,
        offsets: Tensor,
        mix: Tensor | None = None,
    ) -> None:
        self.mix = mix
        blocks, min_degree = selection.summed, selection.min_degree
        self.blocks, self.min_degree, self.nodes = blocks, min_degree, nodes
        self.family = common_family(blocks)
        self.log_weight = selection.log_weight(nodes, values)
        # A strict rule leaves a small chance of being seen, as the difference of two large ones.
        egos = values["z"].double() if min_degree > 2 else values["z"]
        log_scale = values.get(ALTER_ACTIVITY_SCALE, egos.new_zeros(egos.shape[:-2]))
        self.activities = log_scale.exp()[..., None] * nodes.activities.to(egos)
        points, values = nodes.positions.to(egos), values | {"z": egos}
        self.closeness = _by_block(blocks, (block.closeness_to(points, values) for block in blocks))
        self._offsets, self._values = offsets, values

    @cached_property
    def eta(self) -> Tensor:
        """At zero activity, as (..., kinds, blocks, egos, positions)."""
        return self._offsets[..., None] + self.closeness[..., None, :, :, :]

    @cached_property
    def hazard(self) -> Tensor:
        """−log P(no tie at all), as (..., kinds, activities, positions)."""
        return self.hazard_by_ego.sum(-3)

    @cached_property
    def hazard_by_ego(self) -> Tensor:
        eta = self.eta[..., None, :] + self.activities[..., None, None, None, :, None]
        if self.family is not None:
            return self.family.cumulant(eta).sum(-4)
        hazards = []
        for block, own in zip(self.blocks, eta.unbind(-4), strict=True):
            names, seen = block.family.parameters, block.seen(self._values)
            parameters = {name: seen[name][(..., *[None] * 4)] for name in names}
            hazards.append(block.family.cumulant(own, **parameters))
        return sum(hazards[1:], hazards[0])

    def odds(self) -> tuple[Tensor, Tensor | float]:
        """Each ego's odds of any tie, as a product whose second factor is the same for all."""
        return self.hazard_by_ego.clamp(max=_SURE).expm1(), 1.0

    def log_seen(self) -> Tensor:
        """log P(seen) for each kind, in float64."""
        log_unseen = -self.hazard
        if self.min_degree > 1:
            # P(some egos, but too few) / P(none): elementary symmetric polynomials of the odds.
            odds, factor = self.odds()
            ending_here, too_few = odds, odds.sum(-3) * factor
            for count in range(2, self.min_degree):
                ending_here = odds * F.pad(
                    ending_here.cumsum(-3)[..., :-1, :, :], (0, 0, 0, 0, 1, 0)
                )
                too_few = too_few + ending_here.sum(-3) * factor**count
            log_unseen = too_few.log1p() + log_unseen
        seen = -torch.expm1(log_unseen).double()
        by_position = self.nodes.activity_log_weight.exp() @ seen
        return (by_position * self.log_weight.exp()[..., None, :]).sum(-1).log()


class Selection:
    """The alters before their ties are known. Covariates, and pairs that were never seen, sort them
    into kinds. ``probe`` is any state in which no coefficient is zero.

    An alter that could not have met the rule got into the data in some other way, and is exempt.
    """

    def __init__(
        self, blocks: list[Block], prior: Prior, min_degree: int, probe: Values, paths: Paths
    ) -> None:
        self.blocks, self.prior, self.min_degree, self.paths = blocks, prior, min_degree, paths
        self.summed = blocks
        self.exposure_class, device = Exposure, probe["z"].device
        never_seen = [block.pairs.ties.never_seen for block in blocks]
        _, first, self.kind = np.unique(
            self._digest(probe, never_seen), return_index=True, return_inverse=True
        )
        self.held_out = HeldOut([block.pairs for block in blocks], min_degree, device)
        sizes = blocks[0].pairs.column_sizes
        self.first = torch.as_tensor(first, device=device)
        self.population, self.size = (
            torch.as_tensor(np.bincount(self.kind, weight), device=device)
            for weight in (sizes, sizes * self.held_out.can_enter)
        )
        self._never_seen = None
        if any(mask.nnz for mask in never_seen):
            masks = [mask[:, first].toarray().T for mask in never_seen]
            self._never_seen = torch.as_tensor(np.stack(masks, 1), device=device)
        # Until a caller chooses better, the nodes are wide enough for any likely state. They must
        # not follow the state, or the density would be no fixed function of it.
        egos, probe = torch.zeros_like(probe["z"][:1]), {k: probe[k] for k in probe if k != DRIFT}
        egos[0, 0] = 3.5 * self.spread(probe)
        widest = {ALTER_ACTIVITY_SCALE: egos.new_ones(())} if ALTER_ACTIVITY_SCALE in probe else {}
        self.nodes = replace(self.quadrature(probe | widest | {"z": egos}), shifts=_MOST_SHIFTS)

    def __len__(self) -> int:
        return len(self.first)

    def use_(self, stand_ins: list[Block]) -> None:
        """Take the exposure from these, if it does not matter which block is which."""
        if self.is_exact and self._never_seen is None and common_family(self.blocks):
            self.summed = stand_ins

    @property
    def is_exact(self) -> bool:
        """Otherwise each kind is taken as the average one, made more or less active so that it
        expects the same number of ties, and interpolated between a few such shifts. That is exact
        for covariates of the alter alone, and right to first order for the rest."""
        return len(self) <= MAX_EXACT_KINDS

    def spread(self, values: Values) -> float:
        """The prior's root mean square along an axis."""
        if isinstance(self.prior, Gaussian):
            return float(
                torch.as_tensor(self.prior.scale(values), device=self.size.device).detach().median()
            )
        distribution = self.prior.given(values)
        try:
            squares = distribution.variance + distribution.mean.square()
        except NotImplementedError:
            squares = self.size.new_tensor(math.nan)
        return float(squares.detach().nan_to_num(4, 4).max().sqrt())

    def quadrature(
        self,
        values: Values,
        top_degree: float = 0,
        reach: float = 1,
        density: float = 1,
        beyond: float = 0,
    ) -> Quadrature:
        """Nodes that suit the states in ``values``, and resolve an alter of ``top_degree``."""
        block, activities = self.blocks[0], self.size.new_zeros(1)
        if ALTER_ACTIVITY_SCALE in values:
            scale = float(values[ALTER_ACTIVITY_SCALE].detach().median().exp())
            events = None if all(one.family.binary for one in self.blocks) else top_degree
            activities = activity_nodes(
                scale, events, bool(self.min_degree), reach, density, beyond
            )
        is_gaussian = isinstance(self.prior, Gaussian)
        near_egos = bool(self.min_degree) and type(block.geometry) is Squared and is_gaussian
        near_egos &= not block.pairs.tag  # a layer may hardly follow the map
        top_degree = top_degree if is_gaussian else max(top_degree, _UNKNOWN_DEGREE)
        nodes = make_quadrature(
            self.paths.facing_alters(values),
            self.spread(values),
            activities,
            top_degree,
            near_egos,
            reach,
            density,
        )
        if self.is_exact:
            return nodes
        low, high = self._shifts(nodes, detached(values))[1].aminmax()
        return replace(nodes, shifts=min(3 + round(float(high - low) / 2), _MOST_SHIFTS))

    def log_weight(self, nodes: Quadrature, values: Values) -> Tensor:
        """The log prior mass at each position of ``nodes``."""
        prior, points, egos = self.prior, nodes.positions, values["z"]
        if isinstance(prior, Gaussian) and not prior.log_scale:
            return nodes.log_weight
        cell = nodes.log_weight - log_normal(points, nodes.scale)
        log_mass = cell + prior.log_density(
            points.to(egos).expand(*egos.shape[:-2], -1, -1), values
        )
        # A Gaussian's grid may stop where alters stop being seen; any other covers the whole prior.
        return log_mass if isinstance(prior, Gaussian) else log_mass.log_softmax(-1)

    def log_factor(self, values: Values) -> Tensor:
        """Σ over alters of log P(seen | its observed ties, position and activity) − log P(seen)."""
        exposure = self.exposure(self._covering(values), values)
        if self._has_known_masses and self.nodes.width:
            self._match_masses_(exposure, values)
        total = -self.log_seen(exposure)
        if self.held_out.has_short:
            row, column = self.held_out.row[None], self.held_out.column[None]
            etas = (block.predictor(values) for block in self.blocks)
            hazards = torch.cat([eta.hazard(eta(row, column)) for eta in etas], -2)
            total = total + self.held_out.log_enough(hazards)
        return total

    def log_seen(self, exposure: Exposure) -> Tensor:
        """Σ over alters of log P(seen), with each one's position and activity integrated out."""
        sizes = self.size if exposure.mix is None else self.size @ exposure.mix
        return (sizes * exposure.log_seen()).sum(-1)

    def exposure(self, nodes: Quadrature, values: Values) -> Exposure:
        """For each kind or, unless ``is_exact``, for each shift of the average kind."""
        if self.is_exact:
            return self.exposure_class(self, nodes, values, self._offsets(values))
        average, shift = self._shifts(nodes, values)
        low, high = shift.detach().aminmax(dim=-1, keepdim=True)
        middle, half_width = (high + low) / 2, (high - low) / 2 + 0.1
        order = torch.arange(nodes.shifts, dtype=shift.dtype, device=shift.device)
        angles = (order + 0.5) * math.pi / nodes.shifts
        shifted = average + (middle + half_width * angles.cos())[..., None, None]
        # Chebyshev interpolation in the shift.
        basis = (((shift - middle) / half_width).acos()[..., None] * order).cos().double()
        mix = basis @ torch.linalg.inv_ex((angles.double()[:, None] * order).cos()).inverse
        return self.exposure_class(self, nodes, values, shifted, mix)

    def predictors(self, values: Values, blocks: Iterable[Block] = ()) -> list[Predictor]:
        """Their offsets are η without the geometry and the alter's activity."""
        values = {name: values[name] for name in values if name != ALTER_ACTIVITY}
        # An alter enters by its first ties, so what follows from earlier ones plays no part.
        values["w"] = values["z"]
        etas = [block.afresh().predictor(values) for block in blocks or self.blocks]
        for eta in etas:
            if eta.pairs.presence is not None:
                eta.row_offset = eta.row_offset + ABSENT * (1 - eta.pairs.presence)
        return etas

    @property
    def _has_known_masses(self) -> bool:
        is_squared = type(self.blocks[0].geometry) is Squared
        return is_squared and isinstance(self.prior, Gaussian)

    def _match_masses_(self, exposure: Exposure, values: Values) -> None:
        """Shift each ego's η so that the nodes give it exactly its E exp(−ρ|z − w|²).

        Every alter multiplies an error in P(seen). Egos would otherwise gain by slipping between
        the nodes, or past them.
        """

        def log_mass(block: Block) -> Tensor:
            seen = block.seen(values)
            egos, log_slope = seen["z"], seen.get(slope_name(block.pairs))
            slope = egos.new_ones(egos.shape[:-2]) if log_slope is None else log_slope.exp()
            width = (1 + 2 * slope * cast(Gaussian, self.prior).scale(seen) ** 2)[..., None, None]
            squares = egos.square().sum(-1, keepdim=True) * slope[..., None, None]
            return -squares / width - egos.shape[-1] / 2 * width.log()

        closeness, exact = exposure.closeness, _by_block(self.summed, map(log_mass, self.summed))
        log_weight = exposure.log_weight.to(closeness)[..., None, None, :]
        lacking = exact - (closeness + log_weight).logsumexp(-1, keepdim=True)
        exposure.closeness = closeness + lacking

    def _covering(self, values: Values) -> Quadrature:
        """The nodes, stretched for any state whose egos have outgrown them.

        Otherwise a map could gain without limit by leaving the grid, where nobody seems to be seen.
        """
        nodes, egos = self.nodes, values["z"]
        if not nodes.width and self._has_known_masses:
            scale = cast(Gaussian, self.prior).scale(values) + egos.new_zeros(egos.shape[:-2])
            rows = (eta.row_offset.expand_as(egos[..., 0]) for eta in self.predictors(values))
            peaks = torch.stack(list(rows)).logsumexp(0)
            if ALTER_ACTIVITY_SCALE in values:  # the alters that are seen are the more active
                peaks = peaks + values[ALTER_ACTIVITY_SCALE].exp()[..., None]
            return following(nodes, egos, peaks, scale)
        if not nodes.width:
            return nodes
        farthest = egos.square().sum(-1).amax(-1).sqrt()
        needed = farthest + 1
        if isinstance(self.prior, Gaussian):
            scale = self.prior.scale(values)
            if self._has_known_masses:  # one stray ego must not thin the nodes out for all
                needed = (farthest + 2.5).clamp(max=3 * scale)
            else:  # under a long tail, alters are seen wherever the prior puts them
                needed = needed.clamp(min=_WHOLE_PRIOR * scale)
        stretch = (needed.double() * (2 / nodes.width)).clamp(min=1)[..., None]
        points = nodes.positions * stretch[..., None]
        moved = log_normal(points, nodes.scale) - log_normal(nodes.positions, nodes.scale)
        log_weight = nodes.log_weight + moved + egos.shape[-1] * stretch.log()
        return replace(nodes, positions=points, log_weight=log_weight)

    def _offsets(self, values: Values) -> Tensor:
        """(..., kinds, blocks, egos)"""
        egos = values["z"]
        row, column = torch.arange(egos.shape[-2], device=egos.device)[None], self.first[:, None]
        own = (
            eta.offset(row, column).expand(*eta.rows.shape[:-2], len(self), egos.shape[-2])
            for eta in self.predictors(values, self.summed)
        )
        offsets, never_seen = _by_block(self.summed, own).transpose(-3, -2), self._never_seen
        return offsets if never_seen is None else offsets.masked_fill(never_seen, ABSENT)

    def _shifts(self, nodes: Quadrature, values: Values) -> tuple[Tensor, Tensor]:
        """The average kind's offsets (..., 1, blocks, egos), and each kind's shift from them."""
        etas, like = self.predictors(values), values["z"]
        share = (self.population / self.population.sum()).log().to(like)[:, None, None]
        closeness = [block.closeness_to(nodes.positions.to(like), values) for block in self.blocks]
        log_weight = self.log_weight(nodes, values).to(like)[..., None, None, :]
        nearness = (torch.stack(closeness, -3) + log_weight).logsumexp(-1)[..., None, :, :]
        if self._never_seen is not None or any(eta.terms for eta in etas):
            offsets = self._offsets(values)
            average = (offsets + share).logsumexp(-3, keepdim=True)
            rates = (offsets + nearness).logsumexp((-2, -1))
        else:  # a sum of two ends, so no array needs a cell for each alter and ego
            egos, alters = etas[0].pairs.shape
            rows = [eta.row_offset.expand(*like.shape[:-2], egos) for eta in etas]
            columns = [eta.column_offset.expand(*like.shape[:-2], alters) for eta in etas]
            of_egos = torch.stack(rows, -2)[..., None, :, :]
            of_kinds = torch.stack([take(one, self.first) for one in columns], -1)
            average = of_egos + (of_kinds[..., None] + share).logsumexp(-3, keepdim=True)
            rates = (of_kinds + (of_egos + nearness).logsumexp(-1)).logsumexp(-1)
        return average, (rates - (average + nearness).logsumexp((-2, -1))).clamp(min=-12)

    @torch.no_grad()
    def _digest(self, probe: Values, never_seen: list[sparse.csr_array]) -> np.ndarray:
        """A random projection of each alter's offsets and unseen pairs."""
        rng, digest = np.random.default_rng(0), np.zeros(self.blocks[0].pairs.n_columns)
        for block, eta, mask in zip(self.blocks, self.predictors(probe), never_seen, strict=True):
            digest += rng.random(block.pairs.n_rows) @ mask
            if block.tells_alters_apart and not eta.terms:
                digest += rng.random() * eta.column_offset.double().cpu().numpy()
            elif block.tells_alters_apart:
                mix = probe["z"].new_tensor(rng.random((block.pairs.n_rows, 1))).double()
                parts = [
                    (eta.offset(slice(None), strip) * mix).sum(0).expand(strip.stop - strip.start)
                    for strip in eta.strips()
                ]
                digest += torch.cat(parts).cpu().numpy()
        return np.round(digest, 9)
