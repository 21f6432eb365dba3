"""Covariates with Gaussian coefficients, matched to nodes by label.

Each is centred and scaled before it enters the model, and has one coefficient across its blocks.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.data.labels import distinct_labels
from torchlsm.data.network import EGO_BLOCK, EgoNetwork
from torchlsm.errors import InputError, check_choice
from torchlsm.model.latents import Effects
from torchlsm.model.pairs import Pairs
from torchlsm.model.priors import Gaussian, MostlyZero, Prior
from torchlsm.model.tensors import Index, Values, at_ends, keep
from torchlsm.model.terms import BLOCK_CHOICES, Builder, Linear, Recipe

_PRIOR_VARIANCE = 2.0  # of a coefficient per standard deviation of its covariate


class _NodeDesign(Linear):
    """Coefficients times the features (K, n) of the row's node, the column's, or their sum."""

    rows: Tensor | None
    columns: Tensor | None

    def __init__(self, name: str, rows: np.ndarray | None, columns: np.ndarray | None) -> None:
        super().__init__(name)
        keep(self, rows=rows, columns=columns)
        self.tells_alters_apart = columns is not None

    def at_ends(self, values: Values) -> tuple[Tensor | None, Tensor | None]:
        mean, variance = self.belief(values)

        def added(x: Tensor | None) -> Tensor | None:
            if x is None:
                return None
            return mean @ x if variance is None else torch.add(mean @ x, variance @ x**2, alpha=0.5)

        return added(self.rows), added(self.columns)

    def has_pair_part(self, is_belief: bool) -> bool:
        """The variance of γ·(x_i + x_j) has a cross term."""
        return is_belief and self.rows is not None and self.columns is not None

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        assert self.rows is not None
        assert self.columns is not None
        products = torch.mul(*at_ends(self.rows, row, self.columns, column))
        return combined(values[f"{self.name}.variance"], products)


class _PairDesign(Linear):
    """One coefficient times a table's entry for the pair."""

    table: Tensor
    tells_alters_apart = True

    def __init__(self, name: str, table: np.ndarray) -> None:
        super().__init__(name)
        keep(self, table=table)

    def over_ties(self, pairs: Pairs, values: Values) -> Tensor:
        return values[self.name][..., 0] * self.tie_totals[pairs.period, pairs.layer]

    def attach_to(self, builder: Builder, kind: str) -> None:
        """To the blocks of one kind, in every period and layer."""
        blocks, unit = [one for one in builder.blocks if one.name == kind], self.table.new_ones(1)
        self.tie_totals = {
            (pairs.period, pairs.layer): float(Linear.over_ties(self, pairs, {self.name: unit}))
            for pairs in blocks
        }
        builder.add_term(self, blocks)

    def has_pair_part(self, is_belief: bool) -> bool:
        return True

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        (mean, variance), x = self.belief(values), self.table[row, column][None]
        if variance is None:
            return combined(mean, x)
        return combined(torch.cat([mean, variance / 2], -1), torch.cat([x, x * x]))


class _MatchDesign(_PairDesign):
    """Its table has two entries: for nodes with different codes, and with the same."""

    row_code: Tensor
    column_code: Tensor

    def __init__(self, name: str, table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        super().__init__(name, table[None])
        # Codes as floats compare straight into a float tile, with no pass to convert it.
        keep(self, row_code=rows * 1.0, column_code=columns * 1.0)

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        other, own = super().at_pairs(pairs, values, slice(None), slice(None)).split(1, -1)
        same = torch.sub(*at_ends(self.row_code, row, self.column_code, column)).eq_(0)
        return other + combined((own - other)[..., 0], same[None])


def combined(coefficients: Tensor, designs: Tensor) -> Tensor:
    """(..., K) times (K, rows, columns). As a matrix product, its gradient is one pass."""
    return (coefficients @ designs.flatten(1)).unflatten(-1, designs.shape[1:])


class Covariate(Recipe):
    """``blocks`` is ``"ego"``, ``"alter"`` or ``"all"``; by default, those that the data cover."""

    optional = False  # whether its prior gives even odds that it has no effect

    def __init__(self, name: str, blocks: str | None) -> None:
        super().__init__()
        if blocks is not None:
            check_choice("blocks", blocks, BLOCK_CHOICES)
        self.name, self.blocks = str(name), blocks

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _add_coefficients(
        self,
        builder: Builder,
        labels: Sequence[str],
        scale: Any,
        centres: Mapping[Pairs, Any],
        information: Any = None,
    ) -> str:
        """Returns the name of the new factor."""
        factor = f"covariate_{len(builder.coefficients.factors) - len(builder.by('intercept'))}"
        by_intercept = {block.intercept: centre for block, centre in centres.items()}
        builder.coefficients.add(factor, labels, scale, by_intercept)
        events = sum(block.times * block.row_degree.sum() for block in centres)
        prior: Prior = Gaussian(0.0, _PRIOR_VARIANCE)
        prior = MostlyZero(prior) if self.optional else prior
        information = np.full(len(labels), events) if information is None else information
        builder.add_latent(Effects(factor, prior, information))
        return factor


class PairCovariate(Covariate):
    """A number for each pair: a DataFrame with senders as its index and receivers as its columns.

    Rows for the egos are enough; alter→ego pairs then take the value of ego→alter.
    """

    def __init__(self, name: str, table: pd.DataFrame, blocks: str | None = None) -> None:
        super().__init__(name, blocks)
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"The covariate {name!r} must be a DataFrame labelled by node.")
        rows, columns = (distinct_labels(axis, f"the covariate {name!r}") for axis in table.axes)
        numbers = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
        self.table = pd.DataFrame(numbers, rows, columns)

    def attach(self, builder: Builder) -> None:
        network, table = builder.network, self.table
        blocks = self.blocks or _covered(network, table.columns, self.name)
        tables = {}
        for kind, own in builder.by("name", blocks).items():
            block = own[0]
            partners = network.egos if block.within else network.alters
            has_own = not block.rows_send and table.index.isin(network.alters).any()
            part = (table.T if has_own else table).reindex(index=network.egos, columns=partners)
            values = part.to_numpy(copy=True)
            if block.within:
                np.fill_diagonal(values, 0)
            self._refuse(part, ~np.isfinite(values), "has no number for")
            if any(one.symmetric for one in own):
                self._refuse(part, ~np.isclose(values, values.T), "differs by direction for")
            tables[kind] = values
        self._add_tables(builder, tables)

    def settings(self) -> dict[str, Any]:
        table = self.table
        labelled = {"labels": [list(axis) for axis in table.axes], "values": table.to_numpy()}
        return {"name": self.name, "blocks": self.blocks} | labelled

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        table = pd.DataFrame(settings["values"], *settings["labels"])
        return cls(settings["name"], table, settings["blocks"])

    def _add_tables(self, builder: Builder, tables: Mapping[str, np.ndarray]) -> None:
        cells = {
            kind: table[~np.eye(len(table), dtype=bool)] if kind == EGO_BLOCK else table.ravel()
            for kind, table in tables.items()
        }
        centres = {kind: values.mean() if values.size else 0.0 for kind, values in cells.items()}
        scale = usable_scale(np.concatenate([cells[kind] - centres[kind] for kind in cells]).std())
        by_block = {pairs: centres[pairs.name] for pairs in builder.blocks if pairs.name in centres}
        factor = self._add_coefficients(builder, [self.name], scale, by_block)
        for kind, table in tables.items():
            _PairDesign(factor, (table - centres[kind]) / scale).attach_to(builder, kind)

    def _refuse(self, table: pd.DataFrame, faulty: np.ndarray, why: str) -> None:
        if faulty.any():
            row, column = np.argwhere(faulty)[0]
            pair = table.index[row], table.columns[column]
            raise InputError(f"The covariate {self.name!r} {why} the pair {pair}.")


class NodeAttribute(Covariate):
    """A covariate built from one value per node."""

    def __init__(self, name: str, series: pd.Series | Mapping, blocks: str | None = None) -> None:
        super().__init__(name, blocks)
        if not isinstance(series, pd.Series | Mapping):
            raise InputError(f"The covariate {name!r} must be a Series or a dict, by node label.")
        series = pd.Series(series).infer_objects()
        self.series = series.set_axis(distinct_labels(series.index, f"the covariate {name!r}"))

    def settings(self) -> dict[str, Any]:
        series = self.series
        values = series.astype(object).where(series.notna(), None).tolist()
        categorical = isinstance(series.dtype, pd.CategoricalDtype)
        return {
            "name": self.name,
            "blocks": self.blocks,
            "labels": [list(series.index)],
            "values": [one if isinstance(one, int | float | None) else str(one) for one in values],
            "levels": series.cat.categories.tolist() if categorical else None,
        }

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        options = dict(settings)
        values, (labels,), levels = (options.pop(key) for key in ("values", "labels", "levels"))
        series = pd.Series(values if levels is None else pd.Categorical(values, levels), labels)
        return cls(series=series, **options)

    def _values(self, labels: Sequence[str]) -> pd.Series:
        values = self.series.reindex(labels).replace([np.inf, -np.inf], np.nan)
        if values.isna().any():
            node = values.index[values.isna()][0]
            raise InputError(f"The covariate {self.name!r} has no value for the node {node!r}.")
        return values.infer_objects()


class NodeCovariate(NodeAttribute):
    """A number or a category for each node, added at the ``role`` end of a pair.

    ``role`` is ``"sender"``, ``"receiver"`` or ``"both"`` (one coefficient on the sum of the two
    ends). Text or a pandas categorical gives ``name[level]`` for each level but the first.
    """

    def __init__(
        self, name: str, series: pd.Series | Mapping, role: str = "both", blocks: str | None = None
    ) -> None:
        super().__init__(name, series, blocks)
        if role not in ("sender", "receiver", "both"):
            raise InputError(f"role must be 'sender', 'receiver' or 'both', not {role!r}.")
        self.role = role

    def attach(self, builder: Builder) -> None:
        network = builder.network
        if self.role != "both" and not network.directed:
            raise InputError(f"The covariate {self.name!r} needs a directed network for its role.")
        covered = _covered(network, self.series.index, self.name)
        kinds = {"z": network.egos * (covered != "alter"), "w": network.alters * (covered != "ego")}
        labels, design = self._design(self._values(kinds["z"] + kinds["w"]))
        centre, scale = design.mean(0), usable_scale(design.std(0))
        parts = np.split(((design - centre) / scale).T, [len(kinds["z"])], axis=1)
        features = {kind: part for kind, part in zip(kinds, parts, strict=True) if part.size}
        ends = {}
        # A two-mode network's egos have only their ties with alters in which to show a covariate.
        for block in builder.chosen(self.blocks or ("all" if network.two_mode else covered)):
            own, other = ("sender", "receiver") if block.rows_send else ("receiver", "sender")
            if self.role != "both" and not block.directed:  # a layer without senders
                continue
            rows = features.get("z") if self.role != other else None
            columns = features.get(block.partner) if self.role != own else None
            if rows is not None or columns is not None:
                ends[block] = rows, columns
        if not ends:
            raise InputError(f"The covariate {self.name!r} has no values for its blocks' nodes.")
        centres = {block: centre * sum(end is not None for end in ends[block]) for block in ends}
        factor = self._add_coefficients(builder, labels, scale, centres)
        for block, (rows, columns) in ends.items():
            builder.terms.append((block, _NodeDesign(factor, rows, columns)))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"role": self.role}

    def _design(self, values: pd.Series) -> tuple[list[str], np.ndarray]:
        if pd.api.types.is_numeric_dtype(values):
            return [self.name], values.to_numpy(float)[:, None]
        values = values if isinstance(values.dtype, pd.CategoricalDtype) else values.astype(str)
        categories = values.astype("category").cat.remove_unused_categories()
        levels = categories.cat.categories
        if not 2 <= len(levels) <= 100:
            raise InputError(
                f"The covariate {self.name!r} has {len(levels)} categories, such as {levels[0]!r}; "
                "it needs from 2 to 100, or numbers."
            )
        design = np.eye(len(levels))[categories.cat.codes, 1:]
        return [f"{self.name}[{level}]" for level in levels[1:]], design


class Homophily(NodeAttribute):
    """1 for a pair whose nodes have the same value."""

    def attach(self, builder: Builder) -> None:
        network, n = builder.network, len(builder.network.egos)
        blocks = self.blocks or _covered(network, self.series.index, self.name)
        codes, levels = pd.factorize(
            self._values(network.egos if blocks == "ego" else network.labels)
        )
        sides = {"z": codes[:n], "w": codes[n:]}
        sizes = {name: np.bincount(side, minlength=len(levels)) for name, side in sides.items()}
        centres = {}
        for block in builder.chosen(blocks):
            selves = n * block.within
            pairs = n * len(sides[block.partner]) - selves
            centres[block] = (sizes["z"] @ sizes[block.partner] - selves) / max(pairs, 1)
        scale = usable_scale(np.sqrt(np.mean([share * (1 - share) for share in centres.values()])))
        factor = self._add_coefficients(builder, [self.name], scale, centres)
        for kind, (block, *_) in builder.by("name", blocks).items():
            levels = (np.arange(2) - centres[block]) / scale
            _MatchDesign(factor, levels, sides["z"], sides[block.partner]).attach_to(builder, kind)


def _covered(network: EgoNetwork, labels: pd.Index, name: str) -> str:
    """``"ego"``, ``"alter"`` or ``"all"``: which kinds of node appear among ``labels``."""
    egos, alters = labels.isin(network.egos).any(), labels.isin(network.alters).any()
    if not (egos or alters):
        raise InputError(
            f"The covariate {name!r} has labels such as {list(labels[:3])}, but the network has "
            f"{list(network.labels[:3])}."
        )
    return "all" if egos and alters else "ego" if egos else "alter"


def usable_scale(deviation: Any) -> Any:
    """A constant covariate is left unscaled; its coefficient then keeps its prior."""
    return np.where(deviation > 0, deviation, 1.0)[()]
