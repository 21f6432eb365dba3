"""Ties that outlast their period."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.model.covariates import Covariate, combined
from torchlsm.model.pairs import Pairs, SparseTable
from torchlsm.model.tensors import Index, Values, keep
from torchlsm.model.terms import Builder, Linear

_SCALE = 0.5  # of the covariates, so that the prior allows odds some hundred times higher
LAST, EARLIER = 1, 2


@dataclass(frozen=True)
class History:
    """Which pairs of a block were tied when they were ``last`` observed, and which ``ever``."""

    last: sparse.csr_array
    ever: sparse.csr_array

    @classmethod
    def of(cls, shape: tuple[int, int], periods: Iterable[Pairs] = ()) -> Self:
        history = cls(*[sparse.csr_array(shape, dtype=bool)] * 2)
        for pairs in periods:
            history = history.after(pairs)
        return history

    @property
    def codes(self) -> sparse.csr_array:
        return EARLIER * self.ever - (EARLIER - LAST) * self.last

    def after(self, pairs: Pairs) -> Self:
        seen = self.last.multiply(pairs.observed[:, None]) > pairs.ties.hidden
        seen = seen.multiply(pairs.observed) if pairs.within else seen
        tied = pairs.ties.counts > 0
        return type(self)(tied + (self.last > seen), tied + self.ever)


class Remembering(Linear):
    """One coefficient for the pairs that were tied last time, and one for those tied earlier."""

    is_sparse, follows_ties = True, True

    def __init__(self, name: str, codes: sparse.sparray) -> None:
        super().__init__(name)
        self.codes, self.table = codes, SparseTable(codes)

    @staticmethod
    def designs(code: Tensor) -> Tensor:
        return torch.stack([code == LAST, code == EARLIER]).to(code)

    def support(self) -> tuple[Tensor, Tensor]:
        return self.table.support()

    def has_pair_part(self, is_belief: bool) -> bool:
        return True

    def added(self, values: Values) -> Tensor:
        """(..., 2)"""
        mean, variance = self.belief(values)
        return mean / _SCALE if variance is None else (mean + variance / (2 * _SCALE)) / _SCALE

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        return combined(self.added(values), self.designs(self.table(row, column)))


class Unacquainted(Linear):
    """A coefficient for the pairs that are observed for the first time, and so have no history."""

    weights: Tensor

    def __init__(self, name: str, is_new: np.ndarray, within: bool) -> None:
        super().__init__(name)
        self.within = within
        keep(self, weights=is_new / _SCALE)

    def at_ends(self, values: Values) -> tuple[Tensor, Tensor | None]:
        mean, variance = self.belief(values)
        added = mean * self.weights
        if variance is not None:  # for two ends, (x + y)² ≤ 2x² + 2y² keeps the bound a bound
            added = added + variance * self.weights.square() * (1 if self.within else 0.5)
        return added, added if self.within else None


class Persistence(Covariate):
    """Ties are likelier where there have been ties, in the same layer and direction.

    ``persistence`` is added to a pair that was tied in the period before, and ``recurrence`` to
    one that was tied only earlier. In an ego's first period, old ties cannot be told from new ones,
    so its pairs get ``first_period``. Pairs with alters have coefficients of their own.
    """

    def __init__(self, blocks: str = "all") -> None:
        super().__init__("persistence", blocks)

    def __repr__(self) -> str:
        return "Persistence" + f"({self.blocks!r})" * (self.blocks != "all")

    def settings(self) -> dict[str, Any]:
        return {"blocks": self.blocks}

    def attach(self, builder: Builder) -> None:
        if len(builder.network.periods) < 2:
            raise InputError("Persistence needs a network with at least two periods.")
        chosen = builder.chosen(self.blocks)
        for within, prefix in ((True, ""), (False, "alter_")):
            if not (blocks := [pairs for pairs in chosen if pairs.within == within]):
                continue
            self._remember(builder, blocks, prefix)
            self._introduce(builder, blocks, prefix)

    def _remember(self, builder: Builder, blocks: list[Pairs], prefix: str) -> None:
        latest: dict[str, History] = {}
        histories, repeats = [], np.zeros(2)
        for pairs in blocks:
            histories.append(history := latest.get(pairs.series) or History.of(pairs.shape))
            again = [pairs.ties.counts.multiply(one).nnz for one in (history.last, history.ever)]
            repeats += np.diff(again, prepend=0) / (1 + pairs.symmetric)
            latest[pairs.series] = history.after(pairs)
        labels = [f"{prefix}persistence", f"{prefix}recurrence"]
        factor = self._add_coefficients(builder, labels, _SCALE, {}, repeats / _SCALE**2 / 2)
        for pairs, history in zip(blocks, histories, strict=True):
            builder.terms.append((pairs, Remembering(factor, history.codes)))

    def _introduce(self, builder: Builder, blocks: list[Pairs], prefix: str) -> None:
        windows, within = builder.network.windows, blocks[0].within
        observed = windows.observed if within else windows.tapped
        is_new = observed * (observed.cumsum(0) == 1.0)
        # At the very start both ends of a pair are new, and it is still to count once.
        is_new = is_new / (1 + within * (observed.any(1).cumsum() == 1)[:, None])
        events = sum(is_new[pairs.period] @ pairs.row_degree for pairs in blocks)
        labels, information = [f"{prefix}first_period"], np.array([events / _SCALE**2])
        factor = self._add_coefficients(builder, labels, _SCALE, {}, information)
        for pairs in blocks:
            builder.terms.append((pairs, Unacquainted(factor, is_new[pairs.period], within)))
