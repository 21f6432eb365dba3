"""The variational fit beside Pyro's SVI, which needs no Jensen bound."""

import copy
from dataclasses import replace

import pandas as pd
import torch
from pyro.infer import Trace_ELBO
from torch import Tensor

from torchlsm.limits import check_dense
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.options import check_whole

_FIRST_RATE, _LAST_RATE = 0.03, 0.001
_ELBO_DRAWS = 20
_MAX_CELLS = 5_000_000


def cross_check(model: LatentSpaceModel, steps: int, seed: int) -> pd.DataFrame:
    """One row per quantity: its mean under each method, their largest gap and their correlation.

    Distances and link probabilities are those of all ego pairs, at the variational means.
    """
    check_whole("steps", steps, 1)
    cells = len(model.network.egos) * len(model.network.labels)
    check_dense(cells, "Each step of the cross-check", "check a part of the network", _MAX_CELLS)
    twin = copy.deepcopy(model)
    twin.options = replace(twin.options, min_degree=0)  # the bound ignores selection, too
    loss, device = Trace_ELBO(), model.alpha.mean.device
    optimiser = torch.optim.Adam(twin.parameters(), _FIRST_RATE)
    decay = (_LAST_RATE / _FIRST_RATE) ** (1 / steps)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, decay)
    # Pyro draws from the global generators, so they are put back afterwards.
    with torch.random.fork_rng([] if device.type == "cpu" else None), torch.enable_grad():
        torch.manual_seed(seed)
        for _ in range(steps):
            optimiser.zero_grad()
            loss.differentiable_loss(twin.pyro_model, twin.pyro_guide).backward()
            optimiser.step()
            schedule.step()
        exact_elbo = -Trace_ELBO(_ELBO_DRAWS).loss(twin.pyro_model, twin.pyro_guide)
    with torch.no_grad():
        ours, theirs = _quantities(model), _quantities(twin)
        ours["elbo"] = model.elbo()
        theirs["elbo"] = ours["elbo"].new_tensor(exact_elbo)
    rows = {name: _compare(ours[name], theirs[name]) for name in ours}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("quantity")


def _quantities(model: LatentSpaceModel) -> dict[str, Tensor]:
    means, block = model.moments().mean, model.blocks[0]
    chances = block.tie_probability(block.predictor(means), means)
    return dict(zip(model.coefficients.labels, model.coefficients.of(means), strict=True)) | {
        "distances": torch.pdist(means["z"]),
        "link_probabilities": chances[block.pairs.unhidden().mask()],
    }


def _compare(ours: Tensor, theirs: Tensor) -> dict[str, float]:
    both = pd.DataFrame(torch.stack([ours.flatten(), theirs.flatten()], 1).cpu().numpy())
    return {
        "em": both[0].mean(),
        "svi": both[1].mean(),
        "largest_difference": (both[1] - both[0]).abs().max(),
        "correlation": both.corr().iloc[0, 1],
    }
