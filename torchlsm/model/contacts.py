"""Terms of the ego–ego block that are computed from the egos' alters.

The model stays a joint one, p(X)·p(Y | X), so a predictive draw makes X first and then asks each
of these terms for its version ``given`` that.
"""

import copy
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.data.groups import shared_alters
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError
from torchlsm.model.covariates import Covariate, combined, usable_scale
from torchlsm.model.pairs import Pairs, SparseTable
from torchlsm.model.tensors import Index, Values, keep
from torchlsm.model.terms import Builder, Linear

_MOST_DENSE = 5_000_000  # pairs, up to which a whole table is kept too, for speed


class FromContacts(Linear):
    """One coefficient times (x − centre) / scale, where x comes from the ego–alter ties."""

    def __init__(self, name: str, centre: float, scale: float, contacts: sparse.csr_array) -> None:
        super().__init__(name)
        self.centre, self.scale = centre, scale
        self.read_(contacts)

    def read_(self, contacts: sparse.csr_array) -> None:
        raise NotImplementedError

    def given(self, contacts: sparse.csr_array, like: Tensor) -> Self:
        twin = copy.copy(self)
        twin._buffers, twin._modules = {}, {}
        twin.read_(contacts)
        return twin.to(like)


class _Busyness(FromContacts):
    design: Tensor

    def read_(self, contacts: sparse.csr_array) -> None:
        keep(self, design=(np.log1p(contacts.sum(axis=1))[None] - self.centre) / self.scale)

    def at_ends(self, values: Values) -> tuple[Tensor, Tensor]:
        mean, variance = self.belief(values)
        added = mean @ self.design
        # (x + y)² ≤ 2x² + 2y², which keeps the bound a bound and spares it a term for each pair.
        added = added if variance is None else added + variance @ self.design.square()
        return added, added


class _Overlap(FromContacts):
    """Only the pairs that share an alter are stored."""

    is_sparse = True

    def read_(self, contacts: sparse.csr_array) -> None:
        self.excess = SparseTable(shared_alters(contacts).log1p() / self.scale, _MOST_DENSE)

    def support(self) -> tuple[Tensor, Tensor]:
        return self.excess.support()

    def at_ends(self, values: Values) -> tuple[Tensor, None]:
        (mean, variance), base = self.belief(values), -self.centre / self.scale
        return base * mean if variance is None else base * mean + base**2 / 2 * variance, None

    def has_pair_part(self, is_belief: bool) -> bool:
        return True

    def at_pairs(self, pairs: Pairs, values: Values, row: Index, column: Index) -> Tensor:
        (mean, variance), x = self.belief(values), self.excess(row, column)[None]
        if variance is None:
            return combined(mean, x)
        slope = torch.add(mean, variance, alpha=-self.centre / self.scale)
        return combined(torch.cat([slope, variance / 2], -1), torch.cat([x, x * x]))


class _OfEgoPairs(Covariate):
    def __init__(self, name: str, optional: bool) -> None:
        super().__init__(name, "ego")
        self.optional = optional

    def __repr__(self) -> str:
        return type(self).__name__

    def settings(self) -> dict[str, Any]:
        return {"name": self.name, "optional": self.optional}

    def _pairs(self, builder: Builder) -> tuple[list[Pairs], EgoNetwork]:
        if not builder.network.alters:
            raise InputError(f"{self} needs a network with alters.")
        return builder.chosen("ego"), builder.network


class SharedAlters(_OfEgoPairs):
    """log(1 + alters in common), as a covariate of ego–ego ties.

    If ``optional``, its prior gives even odds that it has no effect.
    """

    def __init__(self, name: str = "shared_alters", optional: bool = False) -> None:
        super().__init__(name, optional)

    def attach(self, builder: Builder) -> None:
        blocks, network = self._pairs(builder)
        x = np.log1p(shared_alters(network.contacts).data)
        n_pairs = len(network.egos) * (len(network.egos) - 1)
        centre, squares = x.sum() / max(n_pairs, 1), x @ x / max(n_pairs, 1)
        scale = float(usable_scale(np.sqrt(max(squares - centre**2 - 1e-12, 0))))
        factor = self._add_coefficients(builder, [self.name], scale, dict.fromkeys(blocks, centre))
        builder.add_term(_Overlap(factor, centre, scale, network.contacts), blocks)


class AlterCount(_OfEgoPairs):
    """log(1 + an ego's alters), less its mean, for both ends of an ego–ego pair."""

    def __init__(self, name: str = "alter_count", optional: bool = False) -> None:
        super().__init__(name, optional)

    def attach(self, builder: Builder) -> None:
        blocks, network = self._pairs(builder)
        x = np.log1p(network.contacts.sum(axis=1))
        scale = float(usable_scale(np.round(x.std(), 9)))
        factor = self._add_coefficients(builder, [self.name], scale, dict.fromkeys(blocks, 0.0))
        builder.add_term(_Busyness(factor, x.mean(), scale, network.contacts), blocks)
