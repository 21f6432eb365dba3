"""The data behind the page's interactive map, which ``map.js`` draws."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.plots.labels import featured_egos, most_tied_egos
from torchlsm.plots.maps import MOST_TIES, RADIUS_95
from torchlsm.report.contents import Contents

MOST_EGOS, MOST_ALTERS = 10_000, 10_000  # beyond these, those with the most ties
_MOST_COLOURS = 20  # rarer values share one


def map_data(contents: Contents) -> dict[str, Any]:
    """Lists with an entry for each ego or alter shown. For D = 1, y is an ego's rank along z1."""
    fit, network = contents.fit, contents.fit.network
    egos = most_tied_egos(network, MOST_EGOS)
    alters = np.argsort(-network.alter_degrees, kind="stable")[:MOST_ALTERS]
    points = fit.positions().to_numpy()[egos, :2]
    others = fit.alter_positions().to_numpy()[alters, :2]
    variances, directions = np.linalg.eigh(fit.position_covariances()[egos, :2, :2])
    axes = RADIUS_95[points.shape[1]] * directions * np.sqrt(variances.clip(0))[:, None]
    if is_line := points.shape[1] == 1:
        points = np.column_stack([points, 1 + points[:, 0].argsort().argsort()])
        others, axes = np.pad(others, [(0, 0), (0, 1)]), np.pad(axes, [(0, 0), (0, 1), (0, 1)])
    ties = sparse.triu((network.Y + network.Y.T)[egos][:, egos], format="coo")
    clusters = contents.clusters.iloc[egos]
    centrality = contents.centrality.loc[clusters.index]
    colourings = [_colouring("Cluster", clusters["cluster"].astype("category"))]
    if contents.colour is not None:
        colourings.insert(0, _colouring(contents.colour_name, contents.colour.iloc[egos]))
    return {
        "isLine": is_line,
        "egos": _points(clusters.index, points),
        "axes": axes.reshape(-1, 4).round(3).tolist(),
        "rank": centrality["rank"].tolist(),
        "egoTies": centrality["ego_ties"].tolist(),
        "alterTies": centrality["alter_ties"].tolist(),
        "featured": np.flatnonzero(np.isin(egos, featured_egos(network))).tolist(),
        "ties": np.column_stack([ties.row, ties.col]).tolist() if ties.nnz <= MOST_TIES else [],
        "alters": _points(network.labels[len(network.egos) + alters], others),
        "alterDegrees": network.alter_degrees[alters].tolist(),
        "colourings": colourings,
    }


def _points(labels: pd.Index, points: np.ndarray) -> dict[str, Any]:
    x, y = points.astype(float).round(3).T.tolist()
    return {"label": labels.tolist(), "x": x, "y": y}


def _colouring(name: str, values: pd.Series) -> dict[str, Any]:
    counts = values.value_counts(sort=False)
    common = counts.index[counts.index.isin(counts[counts > 0].nlargest(_MOST_COLOURS).index)]
    codes = pd.Index(list(common)).get_indexer(values.astype(object))
    return {"name": name, "levels": [*map(str, common)], "codes": codes.tolist()}
