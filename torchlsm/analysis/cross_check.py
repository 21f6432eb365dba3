"""The paper's EM beside Pyro's SVI, which needs no Jensen bound."""

import copy

import pandas as pd
import torch
from torch import Tensor

from torchlsm.errors import check_whole
from torchlsm.fast.shortcuts import can_merge, merged
from torchlsm.inference.ascent import assign_, trainable
from torchlsm.inference.plan import choose_sums_
from torchlsm.inference.search import climb
from torchlsm.limits import check_dense
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Stream, as_batch, means, member

_MAX_CELLS = 5_000_000
_DISTURBANCE = 0.1  # enough that each method must find its own optimum, and not another mode


def cross_check(model: JointModel, steps: int, seed: int) -> pd.DataFrame:
    """One row per quantity: its mean under each method, their largest gap and their correlation.

    Distances and link probabilities are those of the first block, at the variational means.
    Where EM has no closed form, Adam takes its place.
    """
    check_whole("steps", steps, 1)
    cells = len(model.network.egos) * len(model.network.labels)
    check_dense(cells, "Each step of the cross-check", "check a part of the network", _MAX_CELLS)
    results = {}
    for method in ("em" if model.has_closed_form else "adam", "svi"):
        twin, generator, start = copy.deepcopy(model), model.generator(seed), {}
        twin = merged(twin) if method == "em" and can_merge(twin) and twin.ego_blocks else twin
        twin.stream = Stream(seed)
        choose_sums_(twin, "tiles")
        for name, part in trainable(twin).items():
            noise = torch.empty_like(part).normal_(generator=generator)
            start[name] = part.detach() + _DISTURBANCE * noise * name.startswith("latents.")
        found, ascent = climb(method, twin, as_batch(start), 0.0, steps, lambda: None)
        assign_(twin, member(found, 0))
        results[method] = _quantities(twin) | {"elbo": ascent.value}
    ours, theirs = results.values()
    rows = {name: _compare(ours[name], theirs[name]) for name in ours}
    columns = [*results, "largest_difference", "correlation"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("quantity")


@torch.no_grad()
def _quantities(model: JointModel) -> dict[str, Tensor]:
    centre, block = means(model.belief()), model.blocks[0]
    eta, egos = block.predictor(centre), centre["z"]
    first, second = torch.triu_indices(len(egos), len(egos), 1, device=egos.device)
    chances = [eta.probability(tile[None])[0][tile.isfinite()] for _, tile in eta.tiles()]
    return dict(zip(model.coefficients.labels, model.coefficients.of(centre), strict=True)) | {
        "distances": model.geometry.distance(egos[first], egos[second]),
        "link_probabilities": torch.cat(chances),
    }


def _compare(ours: Tensor, theirs: Tensor) -> list[float]:
    both = pd.DataFrame(torch.stack([ours.flatten(), theirs.flatten()], 1).cpu().numpy())
    return [*both.mean(), (both[1] - both[0]).abs().max(), both.corr().iloc[0, 1]]
