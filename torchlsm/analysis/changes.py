"""Who appeared, went quiet, moved or changed group."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.data.network import EgoNetwork
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.posterior import Posterior

CHANGES = "changed group", "moved", "went quiet", "appeared"
MOVE = 1.0  # on the map; over this distance the odds of a tie fall to about a third
_COLUMNS = ["change", "period", "probability", "distance", "from_cluster", "to_cluster"]


def changes(posterior: Posterior, groups: np.ndarray, least: float) -> pd.DataFrame:
    """``groups`` has each ego's cluster over the whole time, from 0."""
    network = posterior.model.network
    parts = [*_moves(posterior, groups)] if posterior.model.drifts else []
    table = pd.concat([*parts, *_comings_and_goings(network)]).reindex(columns=_COLUMNS)
    table = table[(table["probability"] >= least) & (table["probability"] > 0)]
    # Among changes that are about as sure, the larger move or the busier line comes first.
    sizes = np.where(
        table["distance"].isna(), network.windows.ties.sum(0)[table.index], table["distance"]
    )
    order = np.lexsort([-sizes, -table["probability"].round(2), table["change"].map(CHANGES.index)])
    table = table.iloc[order].astype({"from_cluster": "Int64", "to_cluster": "Int64"})
    table["period"] = np.array(network.periods, object)[table["period"]]
    return table.set_axis(network.labels[table.index].rename("label"))


def movers(table: Any) -> pd.Index:
    """The egos in a table of changes that moved or changed group."""
    return table.index[table["change"].isin(CHANGES[:2])].unique()


def _comings_and_goings(network: EgoNetwork) -> Iterator[pd.DataFrame]:
    """A line has also gone quiet if its own alters have, while other lines still call it."""
    windows = network.windows
    egos, n_periods = np.arange(len(network.egos)), len(network.periods)
    for change, step in (("went quiet", 1), ("appeared", -1)):
        at_end = np.stack([windows.presence[::step][-1], windows.tap_presence[::step][-1]])
        inside = np.stack([windows.observed, windows.tapped])[at_end.argmin(0), :, egos]
        beyond = inside[:, ::-step].argmax(1)  # periods between its window and that end
        period = (n_periods - beyond) % n_periods if step == 1 else beyond
        yield pd.DataFrame({"change": change, "period": period, "probability": 1 - at_end.min(0)})


@torch.no_grad()
def _moves(posterior: Posterior, groups: np.ndarray) -> Iterator[pd.DataFrame]:
    """Between the two periods, among those in which an ego has ties, that lie furthest apart."""
    model, centre = posterior.model, posterior.centre()
    mean, egos = model.paths(centre), torch.arange(len(groups), device=centre["z"].device)
    ends, period = _widest_stretch(
        mean, torch.as_tensor(model.network.windows.ties > 0, device=egos.device)
    )
    shift = mean[ends[1], egos] - mean[ends[0], egos]
    # Only a move in the direction of the mean counts, so that mere doubt is no evidence of one.
    direction, symmetries = (
        torch.nn.functional.normalize(shift),
        model.geometry.symmetries(model.like),
    )
    member = model.like.new_tensor(
        np.eye(groups.max() + 1)[groups].T / np.bincount(groups)[:, None]
    )
    moved, nearest = [], []
    for values in posterior.summary_states(alters=False):
        places = model.paths(values)[:, ends, egos]  # (draws, 2, N, D)
        rotation = procrustes(values["z"], centre["z"], *symmetries)[0]
        moved.append(((places[:, 1] - places[:, 0]) @ rotation * direction).sum(-1) > MOVE)
        nearest.append(torch.cdist(places, (member @ values["z"])[:, None]).argmin(-1).byte())
    both = {"period": period.cpu().numpy(), "distance": shift.norm(dim=-1).cpu().numpy()}
    yield pd.DataFrame(
        {"change": "moved", "probability": torch.cat(moved).double().mean(0).cpu(), **both}
    )
    drawn = torch.cat(nearest).long().cpu()
    before, after = usual = drawn.mode(0).values
    probability = (drawn == usual).all(1).double().mean(0) * (before != after)
    clusters = {"from_cluster": before + 1, "to_cluster": after + 1}
    yield pd.DataFrame({"change": "changed group", "probability": probability, **both, **clusters})


def _widest_stretch(paths: Tensor, has_ties: Tensor) -> tuple[Tensor, Tensor]:
    """For paths (periods, N, D): the two ends of each, and the period in which it is half done."""
    egos, periods = (torch.arange(n, device=paths.device) for n in paths.shape[1::-1])

    def furthest(points: Tensor) -> Tensor:
        return (paths - points).norm(dim=-1).where(has_ties, -1).argmax(0)

    one = furthest(paths.mean(0))
    ends = torch.stack([one, furthest(paths[one, egos])]).sort(0).values
    from_start, to_end = ((paths - paths[end, egos]).norm(dim=-1) for end in ends)
    is_past = (from_start >= to_end) & (periods[:, None] > ends[0]) & has_ties
    return ends, is_past.byte().argmax(0)
