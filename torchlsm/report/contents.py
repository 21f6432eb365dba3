"""The costly parts of a report, computed once for both the page and the files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from torchlsm.analysis.changes import CHANGES
from torchlsm.analysis.clusters import ego_categories
from torchlsm.analysis.prediction import left_out_auc
from torchlsm.analysis.profiles import node_of
from torchlsm.analysis.strength import VERDICTS
from torchlsm.analysis.summary import components
from torchlsm.data.wording import counted
from torchlsm.plots.labels import most_tied_egos

if TYPE_CHECKING:
    from torchlsm.analysis.answers import Answers
    from torchlsm.data.network import EgoNetwork

_MOST_DRAWS, _FEWEST_DRAWS = 100, 40  # fewer could not show a 95% band
_PAIRS_TO_SIMULATE = 3e8  # at most, and a third of that if it gives enough draws
_SLICE = 50_000  # what building one more period or layer costs, in pairs
MOST_COMPARED, _REMOVED = 300, 3
_FAR_ON_THE_MAP = 4000  # pairs, of which the furthest in the posterior are shown
_TOP = 100  # rows of each ranked answer


class Contents:
    """``draws`` networks are simulated for goodness of fit; 0 leaves it out.

    ``colour`` is an attribute by label, and ``respell`` rewords advice for the reader. ``k``
    fixes the number of clusters. The impact is that of ``remove``, or of the most prominent.
    """

    def __init__(
        self,
        fit: Answers,
        draws: int | None = None,
        colour: Any = None,
        respell: Callable[[str], str] = str,
        k: int | None = None,
        remove: Sequence[str] = (),
    ) -> None:
        self.fit: Answers = fit
        self.draws: int = _affordable_draws(fit.network) if draws is None else draws
        self.colour = None if colour is None else ego_categories(fit.network, colour)
        self.colour_name = str(getattr(colour, "name", None) or "Attribute")
        self.respell, self.k, self.remove = respell, k, remove

    @cached_property
    def summary(self) -> str:
        return self.respell(self.fit.summary())

    @cached_property
    def strength(self) -> pd.Series:
        return self.fit.cluster_strength(self.k)

    @property
    def groups_in_words(self) -> str:
        if (k := self.strength["clusters"]) == 1:
            return "The egos are not split into clusters."
        split = "The best split has" if self.k is None else "As asked, the egos are split into"
        return f"{split} {k} clusters. {VERDICTS[self.strength['verdict']]}"

    @cached_property
    def key_players(self) -> pd.DataFrame:
        return self.fit.key_players(self.k)

    @cached_property
    def next_targets(self) -> pd.DataFrame | None:
        return self.fit.next_targets(_TOP, self.k) if self.fit.network.alters else None

    @cached_property
    def services(self) -> pd.DataFrame:
        return self.fit.service_numbers()

    @cached_property
    def handovers(self) -> pd.DataFrame | None:
        return self.fit.handovers(top=_TOP) if self.fit.ledger.has_times else None

    @cached_property
    def removed(self) -> list[str]:
        network = self.fit.network
        asked = [network.labels[node_of(network, label)] for label in self.remove]
        return asked or list(self.key_players.index[: min(_REMOVED, 1 + len(network.egos) // 10)])

    @cached_property
    def impact(self) -> pd.DataFrame:
        return self.fit.impact(self.removed)

    @cached_property
    def prediction(self) -> pd.Series | None:
        return left_out_auc(self.fit.posterior)

    @cached_property
    def centrality(self) -> pd.DataFrame:
        return self.fit.centrality()

    @cached_property
    def clusters(self) -> pd.DataFrame:
        return self.fit.clusters(self.k)

    @cached_property
    def agreement(self) -> pd.DataFrame | None:
        return None if self.colour is None else self.fit.cluster_agreement(self.colour, self.k)

    @cached_property
    def bridges(self) -> pd.DataFrame:
        return self.fit.bridges(_TOP, self.k)

    @cached_property
    def changes(self) -> pd.DataFrame | None:
        return self.fit.changes(k=self.k) if len(self.fit.network.periods) > 1 else None

    @property
    def changes_in_words(self) -> str:
        if self.changes is None:
            return ""
        counts = self.changes["change"].value_counts()
        parts = [f"{counted(counts[one], 'ego')} {one}" for one in CHANGES if one in counts]
        still = "No ego is likely to have moved. " * (
            self.fit.model.drifts and "moved" not in counts
        )
        return (
            f"{still}Probably, {'; '.join(parts)}."
            if parts
            else "No ego is likely to have changed."
        )

    @cached_property
    def forecast(self) -> pd.DataFrame | None:
        return None if self.changes is None else self.fit.forecast(top=_TOP, new=True)

    @cached_property
    def layers(self) -> pd.DataFrame | None:
        return self.fit.layer_agreement() if len(self.fit.network.layers) > 1 else None

    @cached_property
    def furthest(self) -> pd.DataFrame:
        """The longest distances among all egos, or the most tied of very many, largest first.

        Those between separate components mean nothing, and are left out unless there are no others.
        """
        network, piece = self.fit.network, components(self.fit.network)
        pairs = np.array([*combinations(most_tied_egos(network, MOST_COMPARED), 2)])
        if (is_joined := piece[pairs[:, 0]] == piece[pairs[:, 1]]).any():
            pairs = pairs[is_joined]
        centres = self.fit.posterior.positions("z")[0]
        apart = self.fit.model.geometry.distance(*centres[pairs.T]).detach().cpu().numpy()
        pairs = pairs[np.argsort(-apart, kind="stable")[:_FAR_ON_THE_MAP]]
        table = self.fit.distances(network.labels.to_numpy()[pairs])
        return table.sort_values("mean", ascending=False)

    @cached_property
    def substitutes(self) -> pd.DataFrame:
        return self.fit.substitutes(_TOP)

    @cached_property
    def missing_links(self) -> pd.DataFrame | None:
        return None if self.fit.network.two_mode else self.fit.missing_links(_TOP, "ego")

    @cached_property
    def missing_alter_links(self) -> pd.DataFrame | None:
        return self.fit.missing_links(_TOP, "alter") if self.fit.network.alters else None

    @cached_property
    def goodness(self) -> pd.DataFrame | None:
        return self.fit.goodness_of_fit(self.draws) if self.draws else None


def _affordable_draws(network: EgoNetwork) -> int:
    """A draw visits every pair, and its statistics every path of two ties, at less cost each."""
    paths = np.square(network.Y.sign().sum(axis=1), dtype=float).sum()
    pairs = (len(network.egos) * len(network.labels) + _SLICE) * len(network.every_slice) - _SLICE
    draws = int(_PAIRS_TO_SIMULATE / (pairs + paths / 4))
    return int(np.clip(draws // 3, _FEWEST_DRAWS, _MOST_DRAWS)) if draws >= _FEWEST_DRAWS else 0
