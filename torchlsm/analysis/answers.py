"""A fitted model, read through labelled tables."""

from dataclasses import dataclass, replace
from functools import cached_property
from inspect import isfunction
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis import chances, estimates, forecast, summary
from torchlsm.analysis.arviz_export import to_arviz
from torchlsm.analysis.centrality import centrality
from torchlsm.analysis.changes import changes
from torchlsm.analysis.clusters import Clustering, check_number_of_clusters, service_numbers
from torchlsm.analysis.cross_check import cross_check
from torchlsm.analysis.goodness import goodness_of_fit
from torchlsm.analysis.handovers import handovers
from torchlsm.analysis.impact import impact
from torchlsm.analysis.layers import layer_agreement
from torchlsm.analysis.links import missing_links
from torchlsm.analysis.players import key_players
from torchlsm.analysis.profiles import node_of, profile
from torchlsm.analysis.substitutes import substitutes
from torchlsm.analysis.targets import next_targets
from torchlsm.data.labels import as_labels, position_table
from torchlsm.data.ledger import Ledger
from torchlsm.data.network import EgoNetwork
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

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.network)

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

    def positions(self, period: Any = None) -> pd.DataFrame:
        """In one period, or on average. All periods share one frame.

        In a period in which an ego was not observed, its position is only the walk's best guess.
        """
        return position_table(self._egos(period)[0], self.network.egos)

    def alter_positions(self) -> pd.DataFrame:
        return position_table(self._cloud("w")[0], self.network.alters)

    def position_covariances(self, period: Any = None) -> np.ndarray:
        """(N, D, D), in the order and orientation of ``positions()``."""
        return self._egos(period)[1]

    def alter_covariances(self) -> np.ndarray:
        """(M, D, D), in the order and orientation of ``alter_positions()``."""
        return self._cloud("w")[1]

    def coefficients(self) -> pd.DataFrame:
        """Mean, standard deviation and 95% interval of the intercepts and covariate effects.

        With periods, an intercept is its mean over them, and each period's own follow.
        """
        table = estimates.coefficients(self.posterior)
        if not self.model.intercept_walks:
            return table
        return pd.concat([table, estimates.period_intercepts(self.posterior)])

    def scales(self) -> pd.DataFrame:
        """The same for the learned scales: of activity, slopes, a family's shape and so on."""
        return estimates.scales(self.posterior)

    def distances(self, pairs: Any = None) -> pd.DataFrame:
        """Latent distances with 95% intervals, for (label, label) rows or for all ego pairs.

        A row may add a period.
        """
        return estimates.distances(self.posterior, pairs)

    def link_probabilities(self, pairs: Any = None) -> Any:
        """The chance of a tie: a Series with one per pair, or the table from ego (row) to ego.

        A two-mode network's table is from ego to alter. A row may add a period, a layer or both;
        without them it asks for a tie in any.
        """
        if pairs is None:
            return chances.link_table(self.posterior)
        return chances.link_probabilities(self.posterior, pairs)

    def changes(self, least: float = 0.5, k: int | None = None) -> pd.DataFrame:
        """Who changed group, moved, went quiet or appeared, in that order, and in which period.

        It lists the changes with a probability of at least ``least``. Groups are those of
        ``clusters(k)``; if they are weak and ``k`` is not given, nobody changes group.
        """
        self.network.period_number(None)
        if not 0 <= least <= 1:
            raise InputError(f"least must be a probability, from 0 to 1, not {least!r}.")
        clustering = self._clustering(k)
        has_groups = k is not None or clustering.strength["verdict"] != "weak"
        return changes(self.posterior, clustering.groups * has_groups, least)

    def forecast(
        self, pairs: Any = None, top: int = 20, kind: str | None = None, new: bool = False
    ) -> Any:
        """The chance of a tie in the period after the last: a Series with one for each pair.

        Without ``pairs``, a table of the ``top`` likeliest. ``kind`` keeps to ``"ego"`` or
        ``"alter"``, and ``new`` to pairs that have had no tie.
        """
        if len(self.network.periods) < 2:
            raise InputError("A forecast needs at least two periods; split the network by time.")
        if pairs is not None:
            return forecast.forecast(self.posterior, pairs)
        check_whole("top", top, 1, MAX_TOP)
        return forecast.likeliest(self.posterior, top, kind, new)

    def layer_agreement(self) -> pd.DataFrame:
        """How well each layer follows the shared map, with 95% intervals.

        ``slope`` is 1 on average, and 0 for a layer that ignores the map. ``closer`` is how often
        a tie's two ends are closer than the ends of two different ties; chance gives one half.
        """
        return layer_agreement(self.posterior)

    def key_players(self, k: int | None = None) -> pd.DataFrame:
        """The egos, the most prominent first, with their activity, brokerage and group."""
        return key_players(self.posterior, self._clustering(k).groups)

    def next_targets(self, top: int = 20, k: int | None = None) -> pd.DataFrame:
        """The alters that matter most, with the evidence."""
        check_whole("top", top, 1, MAX_TOP)
        return next_targets(self.ledger, self._clustering(k).groups, top)

    def profile(self, label: Any, k: int | None = None) -> pd.DataFrame:
        """One number: a row for itself, for each contact, and for others who are near it."""
        node = node_of(self.network, label)
        return profile(self.posterior, self.ledger, self._clustering(k).groups, node)

    def handovers(self, line: Any = None, top: int = 20) -> pd.DataFrame:
        """New numbers that may have taken over from an ego that went quiet, or from ``line``."""
        check_whole("top", top, 1, MAX_TOP)
        return handovers(self.ledger, None if line is None else node_of(self.network, line), top)

    def impact(self, labels: Any) -> pd.DataFrame:
        """If these are removed: who could replace each, who is cut off, and who loses most."""
        removed = [node_of(self.network, label) for label in as_labels(labels)]
        if not removed:
            raise InputError("Name at least one person to remove.")
        return impact(self.ledger, pd.unique(np.array(removed)))

    def centrality(self) -> pd.DataFrame:
        """The middle of the map: each ego's root mean squared distance to the others."""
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
        counts = not any(family.binary for family in self.model.families)
        return goodness_of_fit(self.network, networks, counts)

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
        points, goal = (torch.from_numpy(np.array(one.loc[shared], float)) for one in (own, wanted))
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

    def _egos(self, period: Any) -> tuple[np.ndarray, np.ndarray]:
        if period is None:
            return self._cloud("z")
        return self._framed(*self.posterior.positions_in(self.network.period_number(period)))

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
