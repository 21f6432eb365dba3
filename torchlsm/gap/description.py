"""A fit for people: rules in the columns' own names, labelled tables and a summary."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torchlsm.analysis.scores import adjusted_rand
from torchlsm.data.wording import counted
from torchlsm.gap.restarts import History
from torchlsm.gap.state import State
from torchlsm.gap.table import Table

_LEAST_AGREEMENT = 0.5
_LONGEST_RULE = 5  # columns
_MOST_IF_RARE = 0.25  # a small cluster can be in the lower mode though half its rows meet the rule


@dataclass(frozen=True, eq=False)
class Description:
    state: State
    table: Table
    history: History
    probabilities: np.ndarray  # rows × clusters

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Each row's most probable cluster, and its probability."""
        columns = {
            "cluster": self.probabilities.argmax(axis=1),
            "probability": self.probabilities.max(axis=1),
        }
        return pd.DataFrame(columns, pd.Index(self.table.rows, name="label"))

    @cached_property
    def groups(self) -> pd.DataFrame:
        """Each group's rule, whether it distinguishes clusters, and the probability of a gap."""
        formulas = self.state.formulas
        operators = ["and" if is_and else "or" for is_and in formulas.is_and.tolist()]
        rules = [
            f" {operator} ".join(self.table.columns[column] for column in columns)
            for operator, columns in zip(operators, formulas.sets(), strict=True)
        ]
        columns = {
            "rule": rules,
            "operator": operators,
            "columns": formulas.sizes.tolist(),
            "distinguishing": self.state.distinguishing().tolist(),
            "gap_probability": self.state.selection.gap[:, 0].tolist(),
        }
        return pd.DataFrame(columns).rename_axis("group")

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """The size of each cluster that has rows, and the distinguishing rules on each side."""
        sizes = self.rows["cluster"].value_counts().sort_index()
        shares = self.observed.loc[:, self.groups["distinguishing"]]
        is_top = self._by_cluster(self.state.selection.top).reindex_like(shares) > 0.5

        def rules(cluster: int, chosen: pd.Series) -> str:
            listed = shares.loc[cluster, chosen].sort_values(ascending=False, kind="stable").items()
            return "; ".join(f"{self._in_brief(group)} ({share:.0%})" for group, share in listed)

        sides = {"typical": is_top, "rare": ~is_top & (shares <= _MOST_IF_RARE)}
        described = {
            name: [rules(*row) for row in chosen.iterrows()] for name, chosen in sides.items()
        }
        return pd.DataFrame({"size": sizes, **described})

    @cached_property
    def presence(self) -> pd.DataFrame:
        """Clusters × groups: the posterior mean of β, the chance that the group is present."""
        return self._by_cluster(self.state.selection.rates.mean[..., 0])

    @cached_property
    def observed(self) -> pd.DataFrame:
        """Clusters × groups: the share of rows that meet the rule to the letter."""
        holds = self.state.formulas.holds(self.state.problem).T.cpu().numpy()
        shares = pd.DataFrame(holds[self.table.index]).groupby(self.rows["cluster"].to_numpy())
        return shares.mean().rename_axis(index="cluster", columns="group")

    @cached_property
    def restarts(self) -> pd.DataFrame:
        """``agreement`` is the adjusted Rand index with the clusters of the best restart."""
        history = self.history
        labels = history.labels[:, self.table.index]
        columns = {
            "elbo": [trace[-1] for trace in history.traces],
            "rounds": [len(trace) - 1 for trace in history.traces],
            "converged": history.converged,
            "agreement": [adjusted_rand(labels[history.best], one) for one in labels],
        }
        return pd.DataFrame(columns).rename_axis("restart")

    @property
    def cluster_counts(self) -> pd.DataFrame:
        """The best ELBO for each number of clusters that was tried."""
        counts = pd.Index(self.history.counts, name="n_clusters")
        return pd.DataFrame({"elbo": self.history.elbos}, counts)

    @property
    def agreement(self) -> float:
        """The mean agreement of the other restarts with the best; NaN if there are none."""
        return float(self.restarts["agreement"].drop(self.history.best).mean())

    @property
    def doubt(self) -> str:
        """Why the clusters should not be read as segments; empty if nothing speaks against it."""
        if len(self.clusters) < 2:
            why = f"all {self.table.noun}s are in one cluster"
        elif not self.groups["distinguishing"].any():
            why = "no group of columns tells the clusters apart"
        elif self.agreement < _LEAST_AGREEMENT:
            why = f"the restarts disagree (adjusted Rand index {self.agreement:.2f})"
        else:
            return ""
        return f"Found no stable segments: {why}."

    @property
    def warnings(self) -> list[str]:
        lines = sparsity_warnings(self.table)
        if self.groups["distinguishing"].sum() == 1:
            lines.append("Only one group distinguishes the clusters, as happens in noise too.")
        if not self.history.converged[self.history.best]:
            lines.append("The ELBO was still rising when the search stopped.")
        return lines

    def summary(self) -> str:
        table, tried = self.table, self.history.counts
        chosen = f", chosen by ELBO from {tried[0]} to {tried[-1]}" if len(tried) > 1 else ""
        lines = [
            self.doubt,
            f"{counted(len(table.rows), table.noun)} in {counted(len(self.clusters), 'cluster')}"
            f"{chosen}; ELBO {float(self.state.elbo()):,.1f}.",
            f"{counted(len(table.columns), 'column')} in {counted(len(self.groups), 'group')}, "
            f"{self.groups['distinguishing'].sum()} distinguishing.",
            "With one restart, stability is unknown."
            if np.isnan(self.agreement)
            else f"Agreement between restarts: {self.agreement:.2f} (1 is full, 0 is chance).",
            *table.notes,
            *self.warnings,
        ]
        if not self.doubt:
            lines.append(
                f"Percentages are the share of a cluster's {table.noun}s that meet a rule."
                + " A rule names the egos to which they are tied." * (table.noun == "alter")
            )
            for cluster, size, typical, rare in self.clusters.itertuples():
                lines.append(f"Cluster {cluster}, {counted(size, table.noun)}")
                lines += [typical and f"  typical: {typical}", rare and f"  rare: {rare}"]
        return "\n".join(filter(None, lines))

    def _in_brief(self, group: Any) -> str:
        """A long rule by its commonest columns; ``groups`` has it whole."""
        columns = list(self.state.formulas.sets()[group])
        if len(columns) <= _LONGEST_RULE:
            return str(self.groups["rule"][group])
        ones = self.state.problem.column_counts.tolist()
        names = [self.table.columns[k] for k in sorted(columns, key=lambda k: -ones[k])]
        how = "all" if self.groups["operator"][group] == "and" else "any"
        shown = names[: _LONGEST_RULE - 1]
        return f"{how} of {', '.join(shown)} and {len(names) - len(shown)} more"

    def _by_cluster(self, by_group: Tensor) -> pd.DataFrame:
        return pd.DataFrame(by_group.T.cpu().numpy()).rename_axis(index="cluster", columns="group")


def sparsity_warnings(table: Table) -> list[str]:
    if (share := np.mean(table.degrees <= 1)) <= 0.5:
        return []
    return [
        f"{share:.0%} of the {table.noun}s hold at most one 1, and the model fails on such "
        "tables; set min_degree to 2."
    ]
