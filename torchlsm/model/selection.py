"""The chance that an alter is seen: that it has ties with at least ``min_degree`` egos."""

import math
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchlsm.data.network import EgoNetwork
from torchlsm.model.block import Block
from torchlsm.model.geometries import Squared
from torchlsm.model.latents import Positions
from torchlsm.model.priors import Gaussian
from torchlsm.model.quadrature import Quadrature, activity_nodes, log_normal, make_quadrature
from torchlsm.model.tensors import Values
from torchlsm.model.terms import ALTER_ACTIVITY, ALTER_ACTIVITY_SCALE

MAX_EXACT_KINDS = 8
_INTERPOLATION_NODES = 6
_ABSENT = -1e4  # the offset of a hidden pair; finite, so that it can be multiplied by zero
_SURE = 25.0  # a hazard past which a tie is certain
_UNKNOWN_DEGREE = 5  # a grid that resolves such an alter resolves a mixture's components too


class Exposure:
    """What the egos mean for an alter at each node of a quadrature."""

    def __init__(
        self, selection: "Selection", nodes: Quadrature, values: Values, offsets: Tensor
    ) -> None:
        blocks, min_degree = selection.blocks, selection.min_degree
        self.family, self.min_degree, self.nodes = blocks[0].family, min_degree, nodes
        self.log_weight = selection.log_weight(nodes, values)
        # A strict rule leaves a small chance of being seen, as the difference of two large ones.
        egos = values["z"].double() if min_degree > 2 else values["z"]
        log_scale = values.get(ALTER_ACTIVITY_SCALE, egos.new_zeros(egos.shape[:-2]))
        self.activities = log_scale.exp()[..., None] * nodes.activities.to(egos)
        points, values = nodes.positions.to(egos), values | {"z": egos}
        tables = [block.closeness_to(points, values) for block in blocks]
        self.closeness = torch.stack(tables, -3)  # (..., blocks, egos, positions)
        # η at zero activity, as (..., kinds, blocks, egos, positions)
        self.eta = offsets[..., None] + self.closeness[..., None, :, :, :]
        self._parameters = {
            name: values[name][(..., *[None] * 5)] for name in self.family.parameters
        }

    @cached_property
    def hazard(self) -> Tensor:
        """−log P(no tie at all), as (..., kinds, activities, positions)."""
        return self.hazard_by_ego.sum(-3)

    @cached_property
    def hazard_by_ego(self) -> Tensor:
        eta = self.eta[..., None, :] + self.activities[..., None, None, None, :, None]
        return self.family.cumulant(eta, **self._parameters).sum(-4)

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
    """The alters before their ties are known. Covariates and hidden pairs sort them into kinds.

    ``probe`` is any state in which no coefficient is zero.
    """

    def __init__(
        self,
        network: EgoNetwork,
        blocks: list[Block],
        alters: Positions,
        min_degree: int,
        probe: Values,
    ) -> None:
        self.network, self.blocks, self.min_degree = network, blocks, min_degree
        self.prior = alters.prior
        self.exposure_class = Exposure
        _, first, self.kind, size = np.unique(
            self._digest(probe), return_index=True, return_inverse=True, return_counts=True
        )
        device = probe["z"].device
        self.first = torch.as_tensor(first, device=device)
        self.size = torch.as_tensor(size, dtype=torch.float64, device=device)
        self._hidden = None
        if any(len(block.pairs.hidden_row) for block in blocks):
            hidden = [ties.hidden[:, first].toarray().T for ties in network.alter_blocks]
            self._hidden = torch.as_tensor(np.stack(hidden, 1), device=device)
        # Until a caller chooses better, the nodes are wide enough for any likely state. They must
        # not follow the state, or the density would be no fixed function of it.
        egos = torch.zeros_like(probe["z"][:1])
        egos[0, 0] = 3.5 * self.spread(probe)
        widest = {ALTER_ACTIVITY_SCALE: egos.new_ones(())} if ALTER_ACTIVITY_SCALE in probe else {}
        self.nodes = self.quadrature(probe | widest | {"z": egos})

    def __len__(self) -> int:
        return len(self.first)

    def spread(self, values: Values) -> float:
        """The prior's root mean square along an axis."""
        if isinstance(self.prior, Gaussian):
            return float(
                torch.as_tensor(self.prior.scale(values), device=self.size.device).detach().max()
            )
        distribution = self.prior.given(values)
        try:
            squares = distribution.variance + distribution.mean.square()
        except NotImplementedError:
            squares = self.size.new_tensor(math.nan)
        return float(squares.detach().nan_to_num(4, 4).max().sqrt())

    def quadrature(
        self, values: Values, top_degree: float = 0, reach: float = 1, density: float = 1
    ) -> Quadrature:
        """Nodes that suit the states in ``values``, and resolve an alter of ``top_degree``."""
        block, activities = self.blocks[0], self.size.new_zeros(1)
        if ALTER_ACTIVITY_SCALE in values:
            scale = float(values[ALTER_ACTIVITY_SCALE].detach().max().exp())
            events = None if block.family.binary else top_degree
            activities = activity_nodes(scale, events, bool(self.min_degree), reach, density)
        is_gaussian = isinstance(self.prior, Gaussian)
        near_egos = bool(self.min_degree) and type(block.geometry) is Squared and is_gaussian
        top_degree = top_degree if is_gaussian else max(top_degree, _UNKNOWN_DEGREE)
        return make_quadrature(
            values["z"], self.spread(values), activities, top_degree, near_egos, reach, density
        )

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

    def offsets(self, values: Values) -> Tensor:
        """η without the geometry and the alter's activity, as (..., kinds, blocks, egos)."""
        egos, values = values["z"], self._without_alters(values)
        row, column = torch.arange(egos.shape[-2], device=egos.device)[None], self.first[:, None]
        shape = *egos.shape[:-2], len(self), egos.shape[-2]
        own = [block.predictor(values).offset(row, column).expand(shape) for block in self.blocks]
        offsets = torch.stack(own, -2)
        return offsets if self._hidden is None else offsets.masked_fill(self._hidden, _ABSENT)

    def exposure(self, nodes: Quadrature, values: Values, offsets: Tensor) -> Exposure:
        return self.exposure_class(self, nodes, values, offsets)

    def log_seen(self, values: Values) -> Tensor:
        """Σ over alters of log P(seen), with each one's position and activity integrated out.

        This is exact for up to ``MAX_EXACT_KINDS`` kinds. With more, each kind is taken as the
        average one, made more or less active so that it expects the same number of ties; that is
        exact for covariates of the alter alone, and right to first order for the rest.
        """
        offsets = self.offsets(values)
        if len(self) <= MAX_EXACT_KINDS:
            return self.exposure(self.nodes, values, offsets).log_seen() @ self.size
        share = (self.size / self.size.sum()).log().to(offsets)[:, None, None]
        average = (offsets + share).logsumexp(-3, keepdim=True)
        typical = self.exposure(self.nodes, values, average)
        log_weight = typical.log_weight.to(offsets)[..., None, None, :]
        nearness = (typical.closeness + log_weight).logsumexp(-1)
        rates = [
            (one + nearness[..., None, :, :]).logsumexp((-2, -1)) for one in (offsets, average)
        ]
        shift = (rates[0] - rates[1]).clamp(min=-12)
        low, high = shift.detach().aminmax(dim=-1, keepdim=True)
        middle, half_width = (high + low) / 2, (high - low) / 2 + 0.1
        order = torch.arange(_INTERPOLATION_NODES, dtype=shift.dtype, device=shift.device)
        angles = (order + 0.5) * math.pi / _INTERPOLATION_NODES
        shifted = average + (middle + half_width * angles.cos())[..., None, None]
        at_nodes = self.exposure(self.nodes, values, shifted).log_seen()
        # Chebyshev interpolation in the shift.
        basis = (((shift - middle) / half_width).acos()[..., None] * order).cos().double()
        weights = torch.linalg.inv_ex((angles[:, None] * order).cos().double()).inverse
        return ((self.size @ basis @ weights) * at_nodes).sum(-1)

    @staticmethod
    def _without_alters(values: Values) -> Values:
        return {name: values[name] for name in values if name != ALTER_ACTIVITY} | {
            "w": values["z"]
        }

    @torch.no_grad()
    def _digest(self, probe: Values) -> np.ndarray:
        """A random projection of each alter's offsets and hidden pairs."""
        rng, digest = np.random.default_rng(0), np.zeros(len(self.network.alters))
        for block, ties in zip(self.blocks, self.network.alter_blocks, strict=True):
            digest += rng.random(block.pairs.n_rows) @ ties.hidden
            if block.tells_alters_apart:
                eta = block.predictor(self._without_alters(probe))
                mix = probe["z"].new_tensor(rng.random((block.pairs.n_rows, 1))).double()
                parts = [
                    (eta.offset(slice(None), strip) * mix).sum(0).expand(strip.stop - strip.start)
                    for strip in eta.strips()
                ]
                digest += torch.cat(parts).cpu().numpy()
        return np.round(digest, 9)
