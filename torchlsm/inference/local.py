"""Intervals for large networks, in time linear in the ties.

Each tie is a spring between two nodes. A node is pinned down by its springs only as far as the
nodes at their other ends are pinned by theirs: Gaussian belief propagation on the graph of ties.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from torchlsm.inference.alignment import procrustes
from torchlsm.inference.integration import AlterIntegral
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import batch_sizes
from torchlsm.model.block import Moments, Values
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.terms import ALTER_ACTIVITY

_ROUNDS = 6


@dataclass(eq=False)
class LocalPosterior(Posterior):
    """Independent Gaussians; a position has one variance, the same along every axis."""

    mean: Values
    variance: Values
    integrated: (
        bool  # whether `mean` is the mode with alters integrated out, or the variational one
    )

    estimator = (
        "each node's own ties, as the network is too large for the full stage. In simulations, "
        "these 95% regions held 84–90% of positions, and coefficients' intervals were too narrow"
    )

    @classmethod
    def at_variational_means(cls, model: LatentSpaceModel) -> Self:
        moments = model.moments().detach()
        mean, variance = (
            {
                name: part[name]
                for name in part
                if name in model.used_factors or name not in model.factors
            }
            for part in (moments.mean, moments.spread)
        )
        for name, factor in model.factors.items():
            if factor.log_prior_scale is not None:
                mean[f"{name}_log_scale"] = factor.log_prior_scale.detach()
        return cls(model, mean, variance | _spring_variances(model, mean), integrated=False)

    @classmethod
    def at_mode(
        cls, model: LatentSpaceModel, mode: Values, integral: AlterIntegral, nodes: Quadrature
    ) -> Self:
        like = model.z.mean.detach()
        alters, covariances = integral.positions(nodes, mode)
        mean = {name: value.to(like) for name, value in (mode | {"w": alters}).items()}
        variance = {name: one.spread.detach() for name, one in model.factors.items()}
        if ALTER_ACTIVITY in model.factors:
            moments = integral.activities(nodes, mode)
            mean[ALTER_ACTIVITY], variance[ALTER_ACTIVITY] = (part.to(like) for part in moments)
        variance |= _spring_variances(model, mean)
        variance["w"] = covariances.diagonal(0, 1, 2).mean(1, keepdim=True).to(like)
        rotation = procrustes(mean["z"], like)[0]
        return cls(model, mean | {name: mean[name] @ rotation for name in "zw"}, variance, True)

    @property
    def cautions(self) -> list[str]:
        ignored = (
            "At this size, and with this model, the fit ignores how alters were selected: "
            "beta is too high."
        )
        return [ignored] * bool(
            self.model.alter_blocks and self.model.options.min_degree and not self.integrated
        )

    def centre(self) -> Values:
        return self.mean

    def moments(self) -> Moments:
        return Moments(self.mean, self.variance)

    def averaged(self, alters: bool) -> Iterator[Moments]:
        # Independent draws would pull apart neighbours that move together. Where ties are rare,
        # the bound's own log E[exp η] gives the average probability without any.
        moments = Moments(self.mean) if self.integrated else self.model.moments().detach()
        return iter([moments.as_batch()])

    def positions(self, name: str) -> tuple[Tensor, Tensor]:
        if name not in self.mean:
            return super().positions(name)
        return self.mean[name], torch.diag_embed(self.variance[name].expand_as(self.mean[name]))

    def states(self, n: int, generator: torch.Generator, alters: bool) -> Iterator[Values]:
        skipped = () if alters else self.model.per_alter
        means = {name: mean for name, mean in self.mean.items() if name not in skipped}
        scales = {name: self.variance[name].sqrt() for name in means if name in self.variance}
        for size in batch_sizes(n, sum(mean.numel() for mean in means.values())):
            values = {name: mean.expand(size, *mean.shape) for name, mean in means.items()}
            for name, scale in scales.items():
                # Normal numbers cost a quarter as much in float32.
                noise = scale.new_empty(values[name].shape, dtype=torch.float32)
                values[name] = torch.addcmul(
                    values[name], noise.normal_(generator=generator), scale
                )
            yield values


@torch.no_grad()
def _spring_variances(model: LatentSpaceModel, values: Values) -> Values:
    """The variance (n, 1) of each ego's position, and of each alter's."""
    n_egos, ends, stiffness = len(model.network.egos), [], []
    for block in model.blocks:
        ties, summand = block.ties, block.summand(Moments(values))
        eta = summand.argument(ties.row[None], ties.column[None])[0]
        # A tie that was certain anyway tells little; counts tell more, unless overdispersed.
        if model.family.binary:
            strength = 1 - summand.first_derivative(eta)
        else:
            strength = torch.ones_like(eta) if model.family.tie_cumulant else ties.count
        stiffness.append((2 * block.weight * strength).float())
        ends.append(torch.stack([ties.row, ties.column + (0 if block.pairs.within else n_egos)]))
    receiver, slack = torch.cat(ends, 1), 1 / torch.cat(stiffness)
    messages = (1 / slack).expand(2, -1)
    for _ in range(_ROUNDS):
        total = slack.new_zeros(len(model.network.labels))
        total.index_add_(0, receiver.flatten(), messages.flatten())
        # The prior is left out of what a node passes on: a node with one tie anchors nobody.
        others = (total[receiver] - messages).clamp_(min=0)
        messages = others.reciprocal_().add_(slack).reciprocal_().flip(0)
    variance = 1 / (total.to(values["z"]) + 1 / model.z.current_prior_variance())[:, None]
    return {"z": variance[:n_egos], "w": variance[n_egos:]}
