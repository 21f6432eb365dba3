"""One block of pairs: its linear predictor η, and its share of the likelihood."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchlsm.model.families import Family
from torchlsm.model.geometries import (
    BOUNDED,
    GEOMETRIES,
    QUADRATIC,
    Geometry,
    HeavyTailed,
    Radial,
    Squared,
    factors,
)
from torchlsm.model.pairs import Pairs
from torchlsm.model.precision import full_precision
from torchlsm.model.tensors import Index, Values, at_ends, means, strips, trace
from torchlsm.model.terms import Term, slope_name

# Autograd keeps several numbers for each pair. Past this many, it recomputes them strip by strip.
MAX_KEPT_PAIRS = 1_250_000


@dataclass
class Predictor:
    """η = a + b + ρ·geometry(u, v) + pair terms, for any pairs of one block.

    From a Gaussian belief it is m = log E exp η, which has the same form. Leading axes are a batch.
    """

    pairs: Pairs
    family: Family
    geometry: Geometry
    terms: list[Term]  # those with a part for each pair
    rows: Tensor  # u, (..., D, n_rows)
    columns: Tensor  # v, (..., D, n_columns)
    row_offset: Tensor  # a, (..., n_rows) or (..., 1)
    column_offset: Tensor  # b, (..., n_columns) or (..., 1)
    values: Values  # whatever else it depends on

    def __call__(self, row: Index, column: Index) -> Tensor:
        return self.offset(row, column) + self.closeness(row, column)

    def offset(self, row: Index, column: Index) -> Tensor:
        """η without the geometry."""
        ends = torch.add(*at_ends(self.row_offset, row, self.column_offset, column))
        return sum(self.pair_parts(row, column), ends)

    def pair_parts(self, row: Index, column: Index) -> list[Tensor]:
        return [term.at_pairs(self.pairs, self.values, row, column) for term in self.terms]

    def closeness(self, row: Index, column: Index) -> Tensor:
        """What the geometry adds. A built-in one gets a tile from one matrix product."""
        geometry, unknowns = self.geometry, self._shaped(self.geometry.unknowns)
        if isinstance(row, slice) and self.is_built_in:
            form = self.form or (-2.0, -1.0)  # the squared distance
            left, right = factors(self.rows[..., row], self.columns[..., column], 0.0, 0.0, form)
            added = left.mT @ right
            if not self.form and isinstance(geometry, Radial):
                added = geometry.profile(added.relu(), **unknowns)
        elif isinstance(geometry, Radial) and self.is_built_in:  # far faster with D not last
            gaps = torch.sub(*at_ends(self.rows, row, self.columns, column))
            added = geometry.profile(gaps.square().sum(-3), **unknowns)
        else:
            row, column = self.pairs.listed(row, column)
            ends = [one.movedim(-3, -1) for one in at_ends(self.rows, row, self.columns, column)]
            added = geometry(*ends[:: 1 if self.pairs.rows_send else -1], **unknowns)
        log_slope = self.values.get(slope_name(self.pairs))
        return added if log_slope is None else added * log_slope.exp()[..., None, None]

    def hazard(self, eta: Tensor) -> Tensor:
        """−log P(no tie), the family's cumulant."""
        return self.family.cumulant(eta, **self.parameters)

    def probability(self, eta: Tensor) -> Tensor:
        return self.family.tie_probability(eta, **self.parameters)

    def listed_hazard(self, row: Tensor, column: Tensor) -> Tensor:
        """Its sum over some pairs."""
        hazard, weight = self.hazard(self(row, column)), self.pairs.weight
        hazard = hazard * (row != column) if self.pairs.within else hazard
        if (presence := self.pairs.presence) is not None:
            hazard = hazard * (
                presence[row] * presence[column] if self.pairs.within else presence[row]
            )
        return (hazard if weight is None else hazard * weight[column]).sum((-2, -1))

    def strips(self, depth: int = 0) -> Iterator[slice]:
        """Runs of columns whose tiles leave room for ``depth`` more numbers for each pair."""
        depth += self.rows.shape[:-2].numel() + 3 * bool(self.terms)
        n_rows, n_columns = self.pairs.shape
        return strips(n_rows, n_columns, self.rows, depth, self.runs_users_code)

    def factors(self) -> tuple[Tensor, Tensor]:
        """Under a quadratic geometry, two matrices whose product is η less the pair terms."""
        assert self.form
        offsets = self.row_offset[..., None, :], self.column_offset[..., None, :]
        return factors(self.rows, self.columns, *offsets, self.form)

    @torch.no_grad()
    def tiles(
        self, cuts: Iterable[slice] = (), masked: bool = True
    ) -> Iterator[tuple[slice, Tensor]]:
        """Each strip with its η, down to its last row with a pair; −∞ where none counts."""
        for strip in cuts or self.strips():
            eta = self.tile(self.pairs.rows_of(strip), strip)
            yield strip, self.pairs.mask_(eta, strip) if masked else eta

    @torch.no_grad()
    def tile(self, rows: slice, strip: slice) -> Tensor:
        if self.form is None:
            return self(rows, strip).contiguous()
        eta = self._product[0][..., rows].mT @ self._product[1][..., strip]
        for part in self.pair_parts(rows, strip):
            eta += part
        return eta

    @cached_property
    def _product(self) -> tuple[Tensor, Tensor]:
        return self.factors()

    @property
    def form(self) -> tuple[float, float] | None:
        return QUADRATIC.get(type(self.geometry))

    @property
    def is_built_in(self) -> bool:
        return type(self.geometry) in GEOMETRIES.values()

    @property
    def runs_users_code(self) -> bool:
        return not self.is_built_in or any(term.unknown_names is None for term in self.terms)

    @property
    def parameters(self) -> Values:
        """The family's keywords."""
        return self._shaped(self.family.parameters)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.rows, self.columns, self.row_offset, self.column_offset, *self.values.values()]

    def over(self, tensors: Sequence[Tensor]) -> "Predictor":
        """The same function of other ``tensors``."""
        u, v, a, b, *others = tensors
        values = dict(zip(self.values, others, strict=True))
        return replace(self, rows=u, columns=v, row_offset=a, column_offset=b, values=values)

    def farther(self, squared: Tensor) -> "Predictor":
        """With this added to every squared distance, by one more coordinate."""
        lift = squared.sqrt()[..., None, None].expand_as(self.rows[..., :1, :])
        columns = torch.cat([self.columns, torch.zeros_like(self.columns[..., :1, :])], -2)
        return replace(self, rows=torch.cat([self.rows, lift], -2), columns=columns)

    def without_terms(self) -> "Predictor":
        return replace(self, terms=[])

    def _shaped(self, names: Any) -> Values:
        return {name: self.values[name][..., None, None] for name in names}


Part = Callable[[Predictor], Tensor]


class Sums:
    """The plain way to sum over a block: ``Geometry.forward`` and autograd, a strip at a time."""

    name = "plain"

    def over_ties(self, eta: Predictor) -> Tensor:
        """Σ y·η."""
        pairs = eta.pairs
        return (eta(pairs.row, pairs.column) * (pairs.count * pairs.tie_weight)).sum((-2, -1))

    def over_pairs(self, eta: Predictor) -> Tensor:
        """Σ −log P(no tie)."""
        return add_up(eta, self.parts(eta))

    def parts(self, eta: Predictor) -> list[Part]:
        return [partial(strip_hazard, strip, True) for strip in eta.strips(eta.rows.shape[-2])]


def strip_hazard(strip: slice, listed: bool, eta: Predictor) -> Tensor:
    pairs, counted = eta.pairs, eta.pairs.counted(strip)
    where = pairs.rows_of(strip), strip
    # A pair that does not count gets a harmless η, so that no overflow reaches a gradient.
    harmless = eta(*(pairs.listed(*where) if listed else where)).where(counted, 0.0)
    weight = counted if pairs.weight is None else counted * pairs.weight[strip]
    return (eta.hazard(harmless) * weight).sum((-2, -1))


def less_hidden(eta: Predictor, parts: list[Part]) -> list[Part]:
    """For parts that cannot skip the hidden pairs."""
    row, column = eta.pairs.hidden_row[None], eta.pairs.hidden_column[None]
    return [*parts, lambda eta: -eta.listed_hazard(row, column)] if row.numel() else parts


def add_up(eta: Predictor, parts: list[Part]) -> Tensor:
    """The sum of ``parts``, differentiable in every tensor that they use, in bounded memory."""
    if is_transformed():
        check_keepable(eta.pairs, "torch.func")
    elif torch.is_grad_enabled() and eta.pairs.size * eta.rows.shape[:-2].numel() > MAX_KEPT_PAIRS:
        parts = [partial(_recomputed, part) for part in parts]
    return torch.stack([part(eta) for part in parts]).sum(0)


def is_transformed() -> bool:
    """Whether ``torch.func`` or forward-mode autograd is at work."""
    forward_level = torch.autograd.forward_ad._current_level
    return torch._C._are_functorch_transforms_active() or forward_level >= 0


def check_keepable(pairs: Pairs, what: str) -> None:
    if pairs.size > MAX_KEPT_PAIRS:
        raise RuntimeError(
            f"{what} serves up to {MAX_KEPT_PAIRS:,} pairs in a block, and this one has "
            f"{pairs.size:,.0f}. First derivatives by backward() have no limit."
        )


def _recomputed(part: Part, eta: Predictor) -> Tensor:
    results: list[Tensor] = []

    @full_precision
    def run(_: Tensor) -> Tensor:
        results.append((result := part(eta)).detach())
        if results[1:] and not results[0].allclose(results[-1], equal_nan=True):
            raise RuntimeError(
                "A term or geometry changed between elbo() and backward(), which calls it again "
                "on a large network. Inside functional_call, take the gradient there too."
            )
        return result

    return checkpoint(run, eta.rows, use_reentrant=False, early_stop=False)


@dataclass
class Block:
    """Pairs, and how their ties depend on the unknowns. The model owns all these parts.

    Through its ``views`` it sees a state as that is in its own period and layer.
    """

    pairs: Pairs
    family: Family
    geometry: Geometry
    terms: list[Term]
    sums: Sums = field(default_factory=Sums)
    views: Sequence[Callable[[Values], Values]] = ()

    def seen(self, values: Values) -> Values:
        for view in self.views:
            values = view(values)
        return values

    def log_likelihood(self, values: Values) -> Tensor:
        """Σ log p(y | η) at a state. For a Gaussian belief, the bound Σ y·E[η] − A(log E exp η)."""
        values = self.seen(values)
        pairs, family, covariance = self.pairs, self.family, self._covariance(values)
        eta = self._predictor(values, covariance)
        if covariance is None:
            total = self.sums.over_ties(eta)
        elif type(self.geometry) is Squared:
            total = self.sums.over_ties(self._predictor(means(values)))
            total = pairs.less_over_ties(total, trace(covariance))
        else:  # a convex profile is at least its value at the mean squared distance
            total = self.sums.over_ties(self._predictor(means(values)).farther(trace(covariance)))
        if family.log_base:
            base = family.log_base(pairs.distinct_count, **eta.parameters)
            total = total + (base * pairs.distinct_weight).sum((-2, -1))
        if family.tie_cumulant:
            cost = family.tie_cumulant(eta(pairs.row, pairs.column), pairs.count, **eta.parameters)
            total = total - (cost * pairs.tie_weight).sum((-2, -1))
        total = total - self.sums.over_pairs(eta)
        return total if pairs.times == 1 else pairs.times * total

    def predictor(self, values: Values) -> Predictor:
        values = self.seen(values)
        return self._predictor(values, self._covariance(values))

    def afresh(self) -> "Block":
        """As it is for pairs that have had no tie."""
        return replace(self, terms=[term for term in self.terms if not term.follows_ties])

    def _predictor(self, values: Values, covariance: Tensor | None = None) -> Predictor:
        pairs, geometry = self.pairs, self.geometry
        rows, columns = values["z"].mT, values[pairs.partner].mT
        terms = [term for term in self.terms if term.has_pair_part(covariance is not None)]
        ends = [term.at_ends(values) for term in self.terms]
        row_offset, column_offset = (_total([end[side] for end in ends], rows) for side in (0, 1))
        names = list(self.family.parameters)
        names += [name for term in terms for name in term.unknown_names or ()]
        if type(geometry) not in (*QUADRATIC, *BOUNDED):
            names.append(slope_name(pairs))
        elif (stretch := self._stretch(values, covariance)) is not None:
            rows, row_offset = stretch[0] @ rows, row_offset + stretch[1][..., None]
            columns = rows if pairs.within else stretch[0] @ columns
        used = {name: values[name] for name in names if name in values} | self._unknowns(values)
        return Predictor(
            pairs, self.family, geometry, terms, rows, columns, row_offset, column_offset, used
        )

    def closeness_to(self, points: Tensor, values: Values) -> Tensor:
        """What the geometry would add for each ego and an alter at each point: (..., N, G)."""
        points = points.expand(*values["z"].shape[:-2], -1, -1) if self.pairs.depth else points
        eta = replace(self, terms=[]).predictor(values | {"w": points})
        return eta.closeness(slice(None), slice(points.shape[-2]))

    def stretch(self, values: Values) -> tuple[Tensor, Tensor] | None:
        """Most built-in geometries take in a slope, and a shared covariance, as a linear map of
        the points and a shift of η. ``values`` are as it has ``seen`` them."""
        return self._stretch(values, self._covariance(values))

    def _stretch(self, values: Values, covariance: Tensor | None) -> tuple[Tensor, Tensor] | None:
        log_slope, geometry = values.get(slope_name(self.pairs)), cast(Any, self.geometry)
        if covariance is not None:
            whitening, shift = geometry.blurred(covariance, **self._unknowns(values))
        elif log_slope is not None:
            whitening = torch.diag_embed(torch.ones_like(values["z"][..., 0, :]))
            shift = torch.zeros_like(log_slope)
        else:
            return None
        if log_slope is not None:
            whitening = (log_slope / 2).exp()[..., None, None] * whitening
        return whitening, shift

    @property
    def has_user_terms(self) -> bool:
        return any(term.unknown_names is None for term in self.terms)

    @property
    def has_dense_terms(self) -> bool:
        """Whether most pairs may have an addition of their own."""
        return any(term.has_pair_part(True) and not term.is_sparse for term in self.terms)

    @property
    def tells_alters_apart(self) -> bool:
        return any(term.tells_alters_apart for term in self.terms)

    def _unknowns(self, values: Values) -> Values:
        """The geometry's. ρ times a heavy tail is the tail ρν, on points stretched by √ρ."""
        unknowns = {name: values[name] for name in self.geometry.unknowns}
        if type(self.geometry) is HeavyTailed and slope_name(self.pairs) in values:
            unknowns["log_tail"] = unknowns["log_tail"] + values[slope_name(self.pairs)]
        return unknowns

    def _covariance(self, values: Values) -> Tensor | None:
        """Of √ρ·(u − v)."""
        if "z.covariance" not in values:
            return None
        covariance = values["z.covariance"] + values[f"{self.pairs.partner}.covariance"]
        log_slope = values.get(slope_name(self.pairs))
        return covariance if log_slope is None else covariance * log_slope.exp()[..., None, None]


def _total(parts: Sequence[Tensor | None], points: Tensor) -> Tensor:
    present = [part for part in parts if part is not None]
    return sum(present[1:], present[0]) if present else points.new_zeros(*points.shape[:-2], 1)
