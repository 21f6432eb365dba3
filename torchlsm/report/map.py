"""The data behind the page's interactive map, which ``map.js`` draws."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.analysis.answers import Answers
from torchlsm.analysis.profiles import groups_of_all
from torchlsm.data.ledger import Ledger
from torchlsm.plots.canvas import COLOURS
from torchlsm.plots.labels import featured_egos, most_tied_egos
from torchlsm.plots.maps import MOST_TIES, RADIUS_95
from torchlsm.report.contents import Contents
from torchlsm.report.findings import named

MOST_EGOS, MOST_ALTERS = 10_000, 10_000  # beyond these, those with the most ties
_MOST_POINTS = 100_000  # egos × periods
MOST_CONTACTS = 100_000  # pairs, for the profiles


def map_data(contents: Contents) -> dict[str, Any]:
    """Lists with an entry for each ego or alter shown. For D = 1, y is an ego's rank along z1."""
    fit, network = contents.fit, contents.fit.network
    egos = most_tied_egos(network, min(MOST_EGOS, _MOST_POINTS // max(len(network.periods), 1)))
    alters = np.argsort(-network.alter_degrees, kind="stable")[:MOST_ALTERS]
    others = fit.alter_positions().to_numpy()[alters, :2]
    if is_line := others.shape[1] == 1:
        others = np.pad(others, [(0, 0), (0, 1)])
    periods = [
        _view(fit, egos, period) | {"name": period, "observed": observed[egos].astype(int).tolist()}
        for period, observed in zip(network.periods, network.windows.observed, strict=False)
    ]
    clusters = contents.clusters.iloc[egos]
    players, shown = (
        contents.key_players.loc[clusters.index],
        np.r_[egos, len(network.egos) + alters],
    )
    colourings = [_colouring("Cluster", clusters["cluster"].astype("category"))]
    if contents.colour is not None:
        colourings.insert(0, _colouring(contents.colour_name, contents.colour.iloc[egos]))
    groups = groups_of_all(fit.ledger, contents.clusters["cluster"].to_numpy() - 1)[shown] + 1
    labels = network.labels[shown]
    return {
        "isLine": is_line,
        "labels": labels.tolist(),
        "clusters": groups.tolist(),
        "whole": _view(fit, egos, None),
        "periods": periods if len(periods) > 1 else [],
        "alters": _points(others),
        "prominence": players["prominence"].round(2).tolist(),
        "rank": (contents.key_players.index.get_indexer(players.index) + 1).tolist(),
        "featured": np.flatnonzero(np.isin(egos, featured_egos(network))).tolist(),
        "named": [k for k in labels.get_indexer(pd.Index(named(contents))).tolist() if k >= 0],
        "services": np.flatnonzero(labels.isin(contents.services.index)).tolist(),
        "contacts": _contacts(fit.ledger, shown),
        "colourings": colourings,
        "colours": COLOURS,
    }


def _contacts(ledger: Ledger, shown: np.ndarray) -> dict[str, Any]:
    """A list for each column of the busiest pairs. Calls go out from ``first``."""
    ties = sparse.triu(ledger.calls[shown][:, shown], format="coo")
    first, second = np.array(ties.coords)[:, np.argsort(-ties.data, kind="stable")[:MOST_CONTACTS]]
    table = ledger.pairs(shown[first], shown[second]).drop(columns="calls_in", errors="ignore")
    for name in table.filter(like="_seen"):
        table[name] = (
            table[name].dt.strftime("%Y-%m-%d") if ledger.has_dates else table[name]
        ).fillna("")
    ends = {"first": first.tolist(), "second": second.tolist()}
    return ends | table.to_dict("list") | {"areAll": bool(2 * len(first) == ledger.calls.nnz)}


def _view(fit: Answers, egos: np.ndarray, period: str | None) -> dict[str, Any]:
    """The egos' points, the axes of their ellipses and their ties, in one period or in all."""
    points = fit.positions(period).to_numpy()[egos, :2]
    variances, directions = np.linalg.eigh(fit.position_covariances(period)[egos, :2, :2])
    axes = RADIUS_95[points.shape[1]] * directions * np.sqrt(variances.clip(0))[:, None]
    if points.shape[1] == 1:
        points = np.column_stack(
            [points, 1 + fit.positions().to_numpy()[egos, 0].argsort().argsort()]
        )
        axes = np.pad(axes, [(0, 0), (0, 1), (0, 1)])
    among = (fit.network if period is None else fit.network.during(period)).Y
    ties = sparse.triu((among + among.T)[egos][:, egos], format="coo")
    return _points(points) | {
        "axes": axes.reshape(-1, 4).round(3).tolist(),
        "ties": np.column_stack([ties.row, ties.col]).tolist() if ties.nnz <= MOST_TIES else [],
    }


def _points(points: np.ndarray) -> dict[str, Any]:
    x, y = points.astype(float).round(3).T.tolist()
    return {"x": x, "y": y}


def _colouring(name: str, values: pd.Series) -> dict[str, Any]:
    """The commonest ``levels`` come first, and only those have a colour of their own."""
    counts = values.value_counts(sort=False)
    is_common = counts.index.isin(counts[counts > 0].nlargest(len(COLOURS)).index)
    levels = [*counts.index[is_common], *counts.index[~is_common & (counts > 0)]]
    codes = pd.Index(levels).get_indexer(values.astype(object))
    return {"name": name, "levels": [*map(str, levels)], "codes": codes.tolist()}
