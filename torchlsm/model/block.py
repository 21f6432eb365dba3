"""One block of pairs (ego–ego or ego–alter) and its share of the likelihood."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torchlsm.data.network import EGO_BLOCK, Ties
from torchlsm.model.factors import trace
from torchlsm.model.families import Family
from torchlsm.model.loadings import Loading
from torchlsm.pairs.problem import Index, PairSet, PairSum, Summand, keep
from torchlsm.pairs.ties import TieList
from torchlsm.pairs.tiles import dense_arguments, tile_sum

Values = dict[str, Tensor]
INTERCEPTS = {EGO_BLOCK: "alpha", "alter": "beta", "outgoing": "beta", "incoming": "beta_in"}


class Offset(Protocol):
    """A deterministic addition to η, from row and column indices."""

    def __call__(self, row: Index, column: Index, /) -> Tensor: ...

    def weights(self) -> list[Tensor]: ...


@dataclass
class Moments:
    """Means and variances (covariances, for positions) by name, with any batch dimensions.

    Without ``spread`` this is one exact state, and the bound is the log-likelihood itself.
    ``mean`` also holds the family's parameters.
    """

    mean: Values
    spread: Values = field(default_factory=dict)

    def detach(self) -> "Moments":
        return self._mapped(Tensor.detach)

    def as_batch(self) -> "Moments":
        return self._mapped(lambda value: value[None])

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Moments":
        parts = self.mean, self.spread
        return Moments(*({name: change(value) for name, value in part.items()} for part in parts))


class Block(nn.Module):
    """Egos (rows) against egos or alters (columns).

    ``weight`` is the number of times that each pair counts, and ``column_weight`` the number of
    equal alters for which each column stands.
    """

    def __init__(
        self,
        name: str,
        ties: Ties,
        family: Family,
        directed: bool,
        weight: float = 1.0,
        column_weight: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        self.name, self.family, self.weight = name, family, weight
        within = name == EGO_BLOCK
        symmetric = within and not directed
        self.partner = "z" if within else "w"
        self.intercept = INTERCEPTS[name]
        self.rows_send = name != "incoming"
        counts = ties.counts.sign() if family.binary else ties.counts
        self.ties = TieList(sparse.triu(counts, k=1) if symmetric else counts, column_weight)
        self.pairs = PairSet(ties.hidden, within, symmetric, column_weight)
        self.method = "tiles"
        self.pair_sum: PairSum = tile_sum
        self._loadings = nn.ModuleList()
        self.offsets: list[Offset] = []
        # Distinct ties per node; a merged column is counted as one of its alters.
        present = ties.counts.sign()
        self.column_degree = present.sum(axis=0)
        self.row_degree = present.sum(axis=1) if column_weight is None else present @ column_weight
        if not family.binary and not family.parameters:
            # Without overdispersion, every event informs.
            self.column_degree = counts.sum(axis=0)
            self.row_degree = counts @ (
                np.ones(counts.shape[1]) if column_weight is None else column_weight
            )

    @property
    def loadings(self) -> Iterator[Loading]:
        return cast(Iterator[Loading], iter(self._loadings))

    def add(self, *loadings: Loading) -> None:
        self._loadings.extend(loadings)
        ties = self.ties
        for one in loadings:
            if one.pair_mean:
                design = one.at_pairs(ties.row[None], ties.column[None])[:, 0]
                keep(one, tie_total=(design @ (ties.count * ties.weight)).numpy())

    @property
    def varies_by_pair(self) -> bool:
        """Whether η holds more than a distance and one offset for each end."""
        return bool(self.offsets) or any(loading.pair_mean for loading in self.loadings)

    @property
    def singles_out_columns(self) -> bool:
        return bool(self.offsets) or any(loading.singles_out_columns for loading in self.loadings)

    def expected_log_likelihood(self, moments: Moments) -> Tensor:
        """Σ y·E[η] − A(log E[exp η]) over the block's pairs."""
        mean, ties, family = moments.mean, self.ties, self.family
        row_mean, column_mean = node_means = self.node_offsets(mean)
        spread = self._difference_covariance(moments)
        summand = self._summand(moments, node_means, spread)
        total = _dot(row_mean, ties.by_row.total, ties.total)
        total = total + _dot(column_mean, ties.by_column.total, ties.total)
        total = total - ties.squared_distances(summand.rows, summand.columns)
        if spread is not None:
            total = total - ties.total * trace(spread)
        parameters = self.family_parameters(mean)
        row, column = ties.row[None], ties.column[None]
        for one in self.loadings:
            if one.pair_mean:
                total = total + mean[one.factor] @ one.tie_total
        for offset in self.offsets:
            total = total + offset(row, column)[0] @ (ties.count * ties.weight)
        if family.log_base:
            base = family.log_base(ties.distinct_count[None], **parameters)
            total = total + (base * ties.distinct_weight).sum((-2, -1))
        if family.tie_cumulant:
            cost = family.tie_cumulant(summand.argument(row, column), ties.count, **parameters)
            total = total - (cost * ties.weight).sum((-2, -1))
        total = total - self.pair_sum(self.pairs, summand)
        return total if self.weight == 1 else self.weight * total

    def summand(self, moments: Moments) -> Summand:
        """The sum of A(m) over pairs, where m = log E[exp η]; for an exact state, m is η."""
        node_means = self.node_offsets(moments.mean)
        return self._summand(moments, node_means, self._difference_covariance(moments))

    def predictor(self, values: Values, columns: slice = slice(None)) -> Tensor:
        """η for every row against a run of columns, as (..., rows, columns)."""
        return dense_arguments(self.summand(Moments(values)), columns)

    def tie_probability(self, eta: Tensor, values: Values) -> Tensor:
        return self.family.tie_probability(eta, **self.family_parameters(values))

    def family_parameters(self, values: Values) -> Values:
        """The family's keywords, shaped to broadcast against a tile."""
        return {name: values[name][..., None, None] for name in self.family.parameters}

    def row_offset(self, values: Values, power: int = 1) -> Tensor:
        """What the loadings add for each row; (..., 1) if all get the same."""
        present = [one for one in self.loadings if one.factor in values]
        return cast(Tensor, _add([one.at_rows(values[one.factor], power) for one in present]))

    def node_offsets(self, values: Values, power: int = 1) -> tuple[Tensor, Tensor]:
        """That, and the same for each column."""
        rows = self.row_offset(values, power)
        columns = _add([one.at_columns(values[one.factor], power) for one in self.loadings])
        return rows, rows.new_zeros(*rows.shape[:-1], 1) if columns is None else columns

    def _difference_covariance(self, moments: Moments) -> Tensor | None:
        return moments.spread["z"] + moments.spread[self.partner] if moments.spread else None

    def _summand(
        self, moments: Moments, node_means: tuple[Tensor, Tensor], spread: Tensor | None
    ) -> Summand:
        rows, columns = moments.mean["z"].mT, moments.mean[self.partner].mT
        row_offset, column_offset = node_means
        precision = torch.eye(rows.shape[-2], dtype=rows.dtype, device=rows.device)
        if spread is not None:
            widened = torch.add(precision, spread, alpha=2)
            precision = torch.linalg.inv_ex(widened).inverse
            row_variance, column_variance = self.node_offsets(moments.spread, power=2)
            row_offset = row_offset.add(row_variance - widened.logdet()[..., None], alpha=0.5)
            column_offset = column_offset.add(column_variance, alpha=0.5)
        parameters = self.family_parameters(moments.mean)
        captured = list(parameters.values())
        extra = None
        paired = [one for one in self.loadings if one.pair_variance]
        if self.varies_by_pair or (paired and moments.spread):
            # Views of their own, so that a tile's backward pass stops at them.
            own = Moments(
                {one.factor: moments.mean[one.factor][...] for one in paired},
                {one.factor: moments.spread[one.factor][...] for one in paired if moments.spread},
            )
            extra = partial(self._pair_offset, own)
            captured += [*own.mean.values(), *own.spread.values()]
            captured += [weight for offset in self.offsets for weight in offset.weights()]
        return Summand(
            rows,
            columns,
            row_offset,
            column_offset,
            precision,
            partial(self.family.cumulant, **parameters),
            self.family.slope and partial(self.family.slope, **parameters),
            extra,
            captured,
            self.family.exponential,
        )

    def _pair_offset(self, moments: Moments, row: Index, column: Index) -> Tensor:
        """The mean plus half the variance of everything that belongs to neither end alone."""
        coefficients, designs = [], []
        for one in self.loadings:
            if one.pair_mean:
                coefficients.append(moments.mean[one.factor])
                designs.append(one.at_pairs(row, column))
            if one.pair_variance and moments.spread:
                coefficients.append(moments.spread[one.factor] / 2)
                designs.append(designs[-1].square() if one.pair_mean else one.at_pairs(row, column))
        parts: list[Tensor | None] = [offset(row, column) for offset in self.offsets]
        if designs:
            design = torch.cat(designs)
            total = torch.cat(coefficients, -1) @ design.flatten(1)
            parts.append(total.unflatten(-1, design.shape[1:]))
        return cast(Tensor, _add(parts))


def _add(parts: list[Tensor | None]) -> Tensor | None:
    present = [part for part in parts if part is not None]
    return sum(present[1:], present[0]) if present else None


def _dot(offset: Tensor, counts: Tensor, total: float) -> Tensor:
    return offset[..., 0] * total if offset.shape[-1] == 1 else offset @ counts
