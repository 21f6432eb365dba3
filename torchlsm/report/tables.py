"""The tables that a fit exports."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from torchlsm.analysis.profiles import contact_table
from torchlsm.report.contents import Contents

MOST_EGOS_IN_PAIR_TABLES = 300
MOST_CONTACTS = 1_000_000


def _has_pair_tables(contents: Contents) -> bool:
    return 1 < len(contents.fit.network.egos) <= MOST_EGOS_IN_PAIR_TABLES


def _link_probabilities(contents: Contents) -> pd.DataFrame | None:
    network = contents.fit.network
    cells = len(network.egos) * len(network.alters) * network.two_mode
    is_small = _has_pair_tables(contents) and cells <= MOST_EGOS_IN_PAIR_TABLES**2
    return contents.fit.link_probabilities() if is_small else None


def _covariances(contents: Contents) -> pd.DataFrame:
    positions, covariances = contents.fit.positions(), contents.fit.position_covariances()
    entries = zip(*np.triu_indices(positions.shape[1]), strict=True)
    columns = {f"z{i + 1}_z{j + 1}": covariances[:, i, j] for i, j in entries}
    return pd.DataFrame(columns, positions.index)


def _positions_by_period(contents: Contents) -> pd.DataFrame | None:
    fit, network = contents.fit, contents.fit.network
    if contents.changes is None:
        return None
    tables = {}
    for number, period in enumerate(network.periods):
        centres = fit.positions(period)
        spreads = np.sqrt(fit.position_covariances(period).diagonal(0, 1, 2))
        tables[period] = centres.assign(
            **dict(zip(centres.columns + "_sd", spreads.T, strict=True)),
            observed=network.windows.observed[number],
            ties=network.windows.ties[number],
        )
    return pd.concat(tables, names=["period"]).swaplevel()


# By file name; None where a table does not apply.
TABLES: dict[str, Callable[[Contents], pd.DataFrame | None]] = {
    "key_players": lambda c: c.key_players,
    "next_targets": lambda c: c.next_targets,
    "handovers": lambda c: c.handovers,
    "impact": lambda c: c.impact,
    "contacts": lambda c: (
        contact_table(c.fit.ledger) if c.fit.ledger.calls.nnz <= 2 * MOST_CONTACTS else None
    ),
    "centrality": lambda c: c.centrality,
    "clusters": lambda c: c.clusters,
    "cluster_strength": lambda c: c.strength.to_frame().T.set_index("clusters"),
    "co_clustering": lambda c: c.fit.co_clustering(c.k) if _has_pair_tables(c) else None,
    "cluster_agreement": lambda c: c.agreement,
    "substitutes": lambda c: c.substitutes,
    "missing_links": lambda c: c.missing_links,
    "missing_alter_links": lambda c: c.missing_alter_links,
    "bridges": lambda c: c.bridges if c.fit.network.alters else None,
    "service_numbers": lambda c: c.services if c.fit.network.alters else None,
    "changes": lambda c: c.changes,
    "forecast": lambda c: c.forecast,
    "layer_agreement": lambda c: c.layers,
    "positions": lambda c: c.fit.positions(),
    "positions_by_period": _positions_by_period,
    "position_covariances": _covariances,
    "alter_positions": lambda c: c.fit.alter_positions() if c.fit.network.alters else None,
    "coefficients": lambda c: c.fit.coefficients(),
    "scales": lambda c: c.fit.scales(),
    "distances": lambda c: c.fit.distances() if _has_pair_tables(c) else None,
    "link_probabilities": _link_probabilities,
    "goodness_of_fit": lambda c: c.goodness,
    "diagnostics": lambda c: c.fit.diagnostics(),
    "restarts": lambda c: c.fit.restarts(),
    "trace": lambda c: pd.DataFrame({"elbo": c.fit.trace}).rename_axis("iteration"),
}
