"""Expectations and entropies of the variational factors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """A batch of distributions over the last axis. A Beta is the case (on, off)."""

    concentration: Tensor

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @cached_property
    def mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    @cached_property
    def log_normaliser(self) -> Tensor:
        return self.concentration.sum(-1).lgamma() - self.concentration.lgamma().sum(-1)

    @cached_property
    def exponents(self) -> Tensor:
        return self.concentration - 1

    def expected_log(self, prior: Dirichlet) -> Tensor:
        """The mean log density of ``prior``. A stack of priors adds a last axis."""
        return self.mean_log @ prior.exponents.t() + prior.log_normaliser

    def entropy(self) -> Tensor:
        return -(self.exponents * self.mean_log).sum(-1) - self.log_normaliser


def log_ratio(log_pair: Tensor) -> Tensor:
    on, off = log_pair.unbind(-1)
    return on - off


def pair(on: Tensor, total: Tensor | float = 1.0) -> Tensor:
    """``on`` and the rest of ``total``, along a new last axis."""
    return torch.stack([on, total - on], -1)


def x_log_x(x: Tensor) -> Tensor:
    return x.clamp_min(torch.finfo(x.dtype).tiny).log_().mul_(x)  # faster than torch.xlogy


def bernoulli_entropy(probability: Tensor) -> Tensor:
    return x_log_x(probability).add_(x_log_x(1 - probability)).neg_()
