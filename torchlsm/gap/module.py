"""``MindTheGap``: the module that users hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from torchlsm.archive import write_archive
from torchlsm.devices import check_device
from torchlsm.errors import InputError, check_seed, check_whole
from torchlsm.gap.description import Description, sparsity_warnings
from torchlsm.gap.problem import Priors, Problem
from torchlsm.gap.restarts import History, fit_restarts
from torchlsm.gap.sampling import sample_rows
from torchlsm.gap.state import State
from torchlsm.gap.table import Table, as_table
from torchlsm.progress import Progress

KIND = "mind the gap"


class MindTheGap(nn.Module):
    """Clusters the rows of a binary table, and finds AND/OR groups of columns that tell them apart.

    The variational factors are buffers, so ``to`` moves the model before or after ``fit``.

    Args:
        n_clusters: a number, or several to choose from by ELBO. By default the number rises
            from 1, up to 12, until two more clusters have not raised the ELBO.
        restarts: the number of starts; the one with the highest ELBO is kept.
        min_degree: rows with fewer ones are left out. By default 2 for a network, else 0.
        priors: a :class:`torchlsm.gap.problem.Priors`.
        progress: whether to show progress bars; by default, only on a terminal.
    """

    noise: Tensor

    def __init__(
        self,
        n_clusters: int | Iterable[int] | None = None,
        *,
        restarts: int = 4,
        seed: int = 0,
        min_degree: int | None = None,
        priors: Priors | None = None,
        device: str | torch.device = "cpu",
        dtype: torch.dtype = torch.float64,
        progress: bool | None = None,
    ) -> None:
        super().__init__()
        check_whole("restarts", restarts, 1)
        check_seed(seed)
        check_whole("min_degree", 0 if min_degree is None else min_degree, 0)
        if dtype not in (torch.float32, torch.float64):
            raise InputError(f"dtype must be torch.float32 or torch.float64, not {dtype!r}.")
        self.cluster_counts = None if n_clusters is None else _as_counts(n_clusters)
        self.n_restarts, self.seed, self.min_degree = restarts, seed, min_degree
        self.priors, self.progress = priors or Priors(), progress
        self._fitted: tuple[Table, History] | None = None
        check_device(device)
        self.register_buffer("noise", torch.zeros((), device=device, dtype=dtype))

    def fit(self, data: Any) -> Self:
        """Fit a DataFrame, a dense or sparse matrix, or the alters × egos of an ``EgoNetwork``."""
        table = as_table(data)
        usual_degree = 2 if table.noun == "alter" else 0
        table = table.with_min_degree(usual_degree if self.min_degree is None else self.min_degree)
        if self.cluster_counts and self.cluster_counts[-1] > len(table.distinct):
            raise InputError(
                f"{self.cluster_counts[-1]} clusters need as many different {table.noun}s, and "
                f"there are {len(table.distinct)}; ask for fewer clusters."
            )
        for warning in sparsity_warnings(table):
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        state, history = fit_restarts(
            self._problem(table),
            self.cluster_counts,
            self.n_restarts,
            self.seed,
            Progress(self.progress),
        )
        self._fitted = table, history
        self._store(state.ordered().tensors())
        return self

    @property
    def table(self) -> Table:
        return self._results[0]

    @property
    def history(self) -> History:
        return self._results[1]

    @property
    def state(self) -> State:
        """The variational factors, with their updates."""
        return State.from_tensors(self._problem(self.table), dict(self.named_buffers()))

    def elbo(self) -> Tensor:
        return self.state.elbo()

    def elbo_terms(self) -> dict[str, Tensor]:
        """The eleven terms whose sum is the ELBO."""
        return self.state.terms()

    def sweep(self) -> None:
        """One round of the exact coordinate updates, in place. The groups and ε stay fixed."""
        self._store(self.state.sweep().tensors())

    @property
    def elbo_(self) -> float:
        return float(self.elbo())

    @property
    def n_clusters_(self) -> int:
        return len(self.state.clusters.sizes)

    @property
    def labels_(self) -> np.ndarray:
        """The cluster of each row that was fitted. Clusters count from 0, largest first."""
        return self._probabilities(self.table).argmax(axis=1)

    @property
    def groups_(self) -> np.ndarray:
        """The group of each column. Groups count from 0, in the order of their first columns."""
        return self.state.formulas.members.int().argmax(0).cpu().numpy()

    @property
    def distinguishing_(self) -> np.ndarray:
        """For each column, whether its group tells clusters apart."""
        return self.state.distinguishing().cpu().numpy()[self.groups_]

    def predict(self, data: Any) -> np.ndarray:
        """The most probable cluster of each row. No row is left out for its degree."""
        return self.predict_proba(data).argmax(axis=1)

    def predict_proba(self, data: Any) -> np.ndarray:
        """Rows × clusters. Labelled columns are matched by name."""
        return self._probabilities(as_table(data, self.table.columns))

    def sample(self, n_rows: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
        """A table from the posterior predictive distribution, and the cluster of each row."""
        check_whole("n_rows", n_rows, 1)
        check_whole("seed", seed, 0)
        cells, clusters = sample_rows(self.state, n_rows, np.random.default_rng(seed))
        return pd.DataFrame(cells, columns=list(self.table.columns)), clusters

    def describe(self) -> Description:
        """The result as labelled tables."""
        return Description(self.state, self.table, self.history, self._probabilities(self.table))

    def summary(self) -> str:
        return self.describe().summary()

    def pyro_model(self) -> None:
        """The generative story, with the table, the groups and their formulas observed."""
        from torchlsm.gap import pyro_programs

        pyro_programs.model(self.state)

    def pyro_guide(self) -> None:
        from torchlsm.gap import pyro_programs

        pyro_programs.guide(self.state)

    def save(self, path: str | os.PathLike[str]) -> None:
        options = {
            "n_clusters": self.cluster_counts,
            "restarts": self.n_restarts,
            "seed": self.seed,
            "min_degree": self.min_degree,
        }
        content = {
            "options": options,
            "priors": asdict(self.priors),
            "table": vars(self.table),
            "history": vars(self.history),
            "factors": self.state_dict(),
        }
        write_archive(path, KIND, content)

    @classmethod
    def from_archive(cls, content: Mapping[str, Any], device: str | torch.device = "cpu") -> Self:
        """The model that ``save`` wrote, from the content that ``read_archive`` returns."""
        model = cls(**content["options"], priors=Priors(**content["priors"]), device=device)
        model._fitted = Table(**content["table"]), History(**content["history"])
        model._store({k: torch.as_tensor(v, device=device) for k, v in content["factors"].items()})
        return model

    @property
    def _results(self) -> tuple[Table, History]:
        if self._fitted is None:
            raise InputError("The model has no table yet; call fit(table) first.")
        return self._fitted

    def _problem(self, table: Table) -> Problem:
        cells, repeats = map(self.noise.new_tensor, (table.distinct.T, table.repeats))
        return Problem(cells.contiguous(), repeats, self.priors)

    def _store(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.clone())  # a clone leaves inference mode

    def _probabilities(self, table: Table) -> np.ndarray:
        cells = self.noise.new_tensor(table.distinct.T)
        return self.state.cluster_probabilities(cells).T.cpu().numpy()[table.index]


def _as_counts(n_clusters: Any) -> list[int]:
    is_many = np.iterable(n_clusters) and not isinstance(n_clusters, str)
    counts = list(n_clusters) if is_many else [n_clusters]
    for count in counts or [n_clusters]:
        check_whole("n_clusters", count, 1)
    return sorted({int(count) for count in counts})
