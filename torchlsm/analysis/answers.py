"""A fitted model, read through labelled tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from inspect import isfunction
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis import estimates, summary
from torchlsm.analysis.arviz_export import to_arviz
from torchlsm.analysis.centrality import centrality
from torchlsm.analysis.clusters import Clustering, check_number_of_clusters, service_numbers
from torchlsm.analysis.cross_check import cross_check
from torchlsm.analysis.goodness import goodness_of_fit
from torchlsm.analysis.links import missing_links
from torchlsm.analysis.substitutes import substitutes
from torchlsm.data.network import EgoNetwork
from torchlsm.data.tables import position_table
from torchlsm.errors import InputError, check_whole
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.search import Search
from torchlsm.model.precision import full_precision
from torchlsm.model.sampling import sample_networks
from torchlsm.module import LatentSpaceModel

MAX_TOP = 10_000  # rows of a ranked answer


def _at_full_precision(cls: Any) -> Any:
    for name, member in list(vars(cls).items()):
        if isfunction(member) and not name.startswith("_"):
            setattr(cls, name, full_precision(member))
    return cls


@_at_full_precision
@dataclass(eq=False, repr=False)
class Answers:
    """What plots and reports read. ``Fit`` adds the methods that need those, or files."""

    model: LatentSpaceModel
    search: Search
    posterior: Posterior
    settings: dict[str, Any]
    frame: tuple[np.ndarray, np.ndarray] | None = None  # rotation and shift, from `align`

    def __repr__(self) -> str:
        return self.summary()

    @property
    def network(self) -> EgoNetwork:
        return self.model.network

    @property
    def elbo(self) -> float:
        return float(self.trace[-1])

    @property
    def trace(self) -> np.ndarray:
        """The ELBO of the best start after each iteration."""
        return self.search.trace

    @property
    def converged(self) -> bool:
        """Whether the variational stage did, and every row of ``diagnostics()``."""
        return self.search.converged and bool(self.posterior.diagnostics["converged"].all())

    @property
    def warnings(self) -> list[str]:
        """Reasons for caution, in sentences; the summary ends with them."""
        return summary.cautions(self.posterior, self.search)

    def summary(self) -> str:
        return summary.summarise(self.posterior, self.search)

    def restarts(self) -> pd.DataFrame:
        """Each start's ELBO, and the Procrustes correlation of its ego map with the best."""
        columns = {"elbo": self.search.elbos, "correlation": self.search.correlations}
        return pd.DataFrame(columns).rename_axis("restart")

    def diagnostics(self) -> pd.DataFrame:
        """R-hat, effective sample size and divergences, for each coefficient and scale.

        The row ``distances`` is for the worst twentieth of those between egos. A fit that was not
        calibrated has no rows.
        """
        return self.posterior.diagnostics.copy()

    def positions(self) -> pd.DataFrame:
        return position_table(self._cloud("z")[0], self.network.egos)

    def alter_positions(self) -> pd.DataFrame:
        return position_table(self._cloud("w")[0], self.network.alters)

    def position_covariances(self) -> np.ndarray:
        """(N, D, D), in the order and orientation of ``positions()``."""
        return self._cloud("z")[1]

    def alter_covariances(self) -> np.ndarray:
        """(M, D, D), in the order and orientation of ``alter_positions()``."""
        return self._cloud("w")[1]

    def coefficients(self) -> pd.DataFrame:
        """Mean, standard deviation and 95% interval of the intercepts and covariate effects."""
        return estimates.coefficients(self.posterior)

    def scales(self) -> pd.DataFrame:
        """The same for the learned scales: of activity, slopes, a family's shape and so on."""
        return estimates.scales(self.posterior)

    def distances(self, pairs: Any = None) -> pd.DataFrame:
        """Latent distances with 95% intervals, for (label, label) rows or for all ego pairs."""
        return estimates.distances(self.posterior, pairs)

    def link_probabilities(self, pairs: Any = None) -> Any:
        """The chance of a tie: a Series with one per pair, or the table from ego (row) to ego.

        A two-mode network's table is from ego to alter.
        """
        if pairs is None:
            return estimates.link_table(self.posterior)
        return estimates.link_probabilities(self.posterior, pairs)

    def centrality(self) -> pd.DataFrame:
        """Each ego's root mean squared distance to the others, most central (smallest) first."""
        return centrality(self.posterior)

    def clusters(self, k: int | None = None) -> pd.DataFrame:
        """Each ego's ``cluster``, from 1, in the best split, and the ``probability`` of that.

        ``k`` fixes the number of groups. ``strength`` is the verdict of ``cluster_strength``.
        """
        return self._clustering(k).table()

    def cluster_strength(self, k: int | None = None) -> pd.Series:
        """The split's modularity, beside that of networks without groups."""
        return self._clustering(k).strength.copy()

    def co_clustering(self, k: int | None = None) -> pd.DataFrame:
        """N × N: the probability that two egos are in one cluster."""
        return self._clustering(k).together()

    def cluster_agreement(self, attribute: Any, k: int | None = None) -> pd.DataFrame:
        """How a Series or dict by label agrees with the clusters, and with the map itself."""
        return self._clustering(k).agreement(attribute)

    def substitutes(self, top: int = 20) -> pd.DataFrame:
        """The pairs of egos, tied or not, most likely to hold one place in the network."""
        check_whole("top", top, 1, MAX_TOP)
        return substitutes(self.posterior, top)

    def missing_links(self, top: int = 20, kind: str | None = None) -> pd.DataFrame:
        """The likeliest ties that the data lack; ``kind`` keeps to ``"ego"`` or ``"alter"``."""
        check_whole("top", top, 1, MAX_TOP)
        return missing_links(self.posterior, top, kind)

    def bridges(self, top: int = 20, k: int | None = None) -> pd.DataFrame:
        """The alters that join the most pairs of egos from different clusters."""
        check_whole("top", top, 1, MAX_TOP)
        return self._clustering(k).bridges(top)

    def service_numbers(self) -> pd.DataFrame:
        """Alters that are probably not people, with the number and share of egos tied to each."""
        return service_numbers(self.network)

    def sample(self, n: int = 1, seed: int = 0) -> list[EgoNetwork]:
        """``n`` posterior-predictive networks."""
        return list(self._networks(n, seed))

    def goodness_of_fit(self, draws: int = 200, seed: int = 0) -> pd.DataFrame:
        """Network statistics beside those of ``draws`` posterior-predictive networks."""
        networks = self._networks(draws, seed)
        return goodness_of_fit(self.network, networks, counts=not self.model.family.binary)

    def cross_check(self, steps: int = 600, seed: int = 0) -> pd.DataFrame:
        """Run the paper's EM and Pyro's SVI from near this fit, and compare where they end."""
        return cross_check(self.model, steps, seed)

    def to_arviz(self) -> Any:
        """Draws of the coefficients, ego positions (aligned to the map) and effects, by label."""
        return to_arviz(self.posterior, self._cloud("z")[0])

    def align(self, target: "Answers | pd.DataFrame") -> Self:
        """This fit with its map turned and shifted onto another's, matching egos by label."""
        wanted = target.positions() if isinstance(target, Answers) else target.rename(index=str)
        own = replace(self, frame=None).positions()
        shared = own.index.intersection(wanted.index)
        if wanted.shape[1] != own.shape[1] or len(shared) < 2:
            raise InputError("Maps to be aligned need equal dimensions and two egos in common.")
        points, goal = (torch.tensor(table.loc[shared].to_numpy(float)) for table in (own, wanted))
        rotation, shift = procrustes(points, goal)
        return replace(self, frame=(rotation.numpy(), shift.numpy()))

    def _clustering(self, k: int | None) -> Clustering:
        check_number_of_clusters(k, self.network)
        if k not in self._clusterings:
            self._clusterings[k] = Clustering.of(self.posterior, k)
        return self._clusterings[k]

    @cached_property
    def _clusterings(self) -> dict[int | None, Clustering]:
        return {}

    def _cloud(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._framed(*self.posterior.positions(name))

    def _framed(self, *cloud: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        centres, covariances = (part.cpu().numpy() for part in cloud)
        if self.frame is None:
            return centres, covariances.copy()
        rotation, shift = self.frame
        return centres @ rotation + shift, rotation.T @ covariances @ rotation

    def _networks(self, n: int, seed: int) -> Any:
        check_whole("The number of networks", n, 1)
        generator = self.model.generator(seed)
        return sample_networks(self.model, self.posterior.states(n, generator, True), generator)
