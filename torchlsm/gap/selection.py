"""Whether a group has a gap: q(β), q(t), q(γ) and q(y), given its counts in each cluster.

``counts`` is groups × clusters × (present, absent). Any leading axes are a batch.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from torchlsm.gap.factors import Dirichlet, bernoulli_entropy, log_ratio, pair
from torchlsm.gap.problem import Problem

_STEPS_FROM_A_START = 5


@dataclass(frozen=True, eq=False)
class Selection:
    rates: Dirichlet  # φ: groups × clusters × 2
    top: Tensor  # λ: groups × clusters
    top_share: Dirichlet  # ℓ: groups × 2
    gap: Tensor  # η: groups × 1

    @classmethod
    def of(cls, rates: Tensor, top: Tensor, top_share: Tensor, gap: Tensor) -> Selection:
        return cls(Dirichlet(rates), top, Dirichlet(top_share), gap)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.rates.concentration, self.top, self.top_share.concentration, self.gap

    def updated(self, problem: Problem, counts: Tensor) -> Selection:
        return _step(problem, counts, self.top, self.top_share, self.gap)

    def terms(self, problem: Problem, counts: Tensor) -> dict[str, Tensor]:
        """Each group's share of the ELBO's terms."""
        under_modes = self.rates.expected_log(problem.modes)
        under_prior = _mix(self.top, self.gap, *under_modes.unbind(-1))
        return {
            "presence": (counts * self.rates.mean_log).sum((-2, -1)),
            "presence_rates": under_prior.sum(-1),
            "modes": (_top_counts(self.top) * self.top_share.mean_log).sum(-1),
            "mode_shares": self.top_share.expected_log(problem.top_share),
            "gaps": pair(self.gap[..., 0]) @ problem.log_gap,
            "entropy": (self.rates.entropy() + bernoulli_entropy(self.top)).sum(-1)
            + self.top_share.entropy()
            + bernoulli_entropy(self.gap[..., 0]),
        }


def reselect(problem: Problem, counts: Tensor, current: Selection | None = None) -> Selection:
    """For each group the best of a start with a gap, one without, and ``current``.

    The updates alone cannot cross from one to the other, since φ and η hold each other in place.
    """
    top = (log_ratio(counts) > 0).to(counts.dtype)
    gap = counts.new_tensor([1, 0]).view(2, 1, 1)
    rivals = _step(problem, counts, top, fit_top_share(problem, top), gap)
    for _ in range(_STEPS_FROM_A_START - 1):
        rivals = rivals.updated(problem, counts)
    if current is not None:
        both = zip(rivals.tensors, current.tensors, strict=True)
        rivals = Selection.of(*(torch.cat([own[None], new]) for new, own in both))
    best = torch.stack(list(rivals.terms(problem, counts).values())).sum(0).argmax(0)
    groups = torch.arange(len(best), device=best.device)
    return Selection.of(*(tensor[best, groups] for tensor in rivals.tensors))


def fit_rates(problem: Problem, counts: Tensor, top: Tensor, gap: Tensor) -> Dirichlet:
    modes = problem.modes.concentration.unbind()
    return Dirichlet(_mix(top.unsqueeze(-1), gap.unsqueeze(-1), *modes) + counts)


def fit_top_share(problem: Problem, top: Tensor) -> Dirichlet:
    return Dirichlet(problem.top_share.concentration + _top_counts(top))


def _step(
    problem: Problem, counts: Tensor, top: Tensor, top_share: Dirichlet, gap: Tensor
) -> Selection:
    """The exact updates of φ, λ, ℓ and η, in that order."""
    rates = fit_rates(problem, counts, top, gap)
    upper, lower, unimodal = rates.expected_log(problem.modes).unbind(-1)
    top = log_ratio(top_share.mean_log).unsqueeze(-1).addcmul(gap, upper - lower).sigmoid_()
    advantage = (lower.lerp(upper, top) - unimodal).sum(-1, keepdim=True)
    gap = advantage.add_(log_ratio(problem.log_gap)).sigmoid_()
    return Selection(rates, top, fit_top_share(problem, top), gap)


def _mix(top: Tensor, gap: Tensor, upper: Tensor, lower: Tensor, unimodal: Tensor) -> Tensor:
    """The mean, over t and y, of a quantity that has one value under each prior of β."""
    return unimodal.lerp(lower.lerp(upper, top), gap)


def _top_counts(top: Tensor) -> Tensor:
    return pair(top.sum(-1), top.shape[-1])
