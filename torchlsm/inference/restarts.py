"""The variational fit: many starts at once in float32, then the best one to full precision."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torchlsm.distributed import digest, share
from torchlsm.inference.alignment import principal_rotation, procrustes_correlation
from torchlsm.inference.annealing import anneal
from torchlsm.inference.ascent import ascend, factor_keys, own_parameters
from torchlsm.model.block import Values
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.starts import starting_positions
from torchlsm.progress import Progress

# Gains in the ELBO below which a run stops: enough to rank starts, and then to finish one.
_SEARCH_TOLERANCE = 0.1
_FINAL_TOLERANCE, _FINAL_TOLERANCE_PER_NODE = 1e-7, 2e-9
# A large network stays in float32, and stops when nodes move by about a hundredth of their spread.
_LARGE_PAIRS = 2_000_000
_LARGE_TOLERANCE, _TOLERANCE_PER_NODE = 2.0, 1e-5
_NUMBERS_AT_ONCE = 2**20  # parameters in one batch of restarts


@dataclass
class Search:
    """How the variational fit went."""

    trace: np.ndarray  # the ELBO of the best start after each pass
    converged: bool
    elbos: np.ndarray  # of each start, before the best was refined
    correlations: np.ndarray  # of each start's ego map with the best one's
    methods: list[str]  # how each block summed over its pairs


def fit_variational(
    model: LatentSpaceModel,
    restarts: int | None,
    seed: int,
    max_iterations: int,
    progress: Progress,
    distributed: bool,
) -> tuple[Search, Tensor]:
    """Leave the best optimum in ``model``. Also returns every start's ego map, best first."""
    merged = model.merged()
    pairs = sum(block.pairs.n_rows * block.pairs.n_columns for block in merged.blocks)
    large = pairs > _LARGE_PAIRS
    coarsest = _TOLERANCE_PER_NODE * len(model.network.labels) * large
    finest = max(_FINAL_TOLERANCE, _FINAL_TOLERANCE_PER_NODE * len(model.network.labels))
    tolerance = max(_LARGE_TOLERANCE, coarsest) if large else _SEARCH_TOLERANCE
    rough = copy.deepcopy(merged).float().requires_grad_(False)
    if not large:  # σ is learned only once a map has formed; on a tangled one it would collapse
        rough.options = replace(rough.options, prior_scale=rough.options.scale)

    def search_from(numbers: Sequence[int]) -> list[tuple[Values, Tensor, bool]]:
        at_once = max(1, _NUMBERS_AT_ONCE // sum(part.numel() for part in rough.parameters()))
        passes, runs = max_iterations if model.encoder is None else 0, []
        with progress.stage("Searching") as tick:
            for first in range(0, len(numbers), at_once):
                starts = _starts(rough, seed, numbers[first : first + at_once])
                if large:
                    starts = anneal(
                        rough, starts, max(_LARGE_TOLERANCE / 4, coarsest), passes, tick
                    )
                found, ascent = ascend(rough, starts, tolerance, passes, tick)
                for k, trace in enumerate(ascent.trace.cpu().double().T):
                    state = {name: value[k].cpu() for name, value in found.items()}
                    runs.append((state, trace, bool(ascent.converged[k])))
        return runs

    if model.encoder is not None:  # its weights are its one start
        restarts = 1
    elif restarts is None:
        restarts = 1 if pairs > 100 * _LARGE_PAIRS else 3 if large else 10
    runs = share(
        search_from, restarts, lambda: digest(model.network, seed, model.options), distributed
    )
    elbos = torch.stack([trace[-1] for _, trace, _ in runs]).nan_to_num(-torch.inf)
    order = elbos.argsort(descending=True, stable=True)
    best, trace, converged = runs[int(order[0])]
    trace = trace.unique_consecutive()

    # A user's weights cannot be batched, so they have waited at their starting values until now.
    trainable = {name for name, part in merged.named_parameters() if part.requires_grad}
    exact = not large and all(block.method == "tiles" for block in merged.blocks)
    if exact or trainable - best.keys() or model.options != rough.options:
        rough.options, fine = model.options, merged if exact else rough
        start = {
            name: best.get(name, part).detach().to(part)[None]
            for name, part in fine.named_parameters()
            if name in trainable
        }
        with progress.stage("Refining") as tick:
            found, ascent = ascend(fine, start, max(finest, coarsest), max_iterations, tick)
        best, converged = {name: value[0] for name, value in found.items()}, bool(ascent.converged)
        # The stages meet at one point, so the step between them is no gain of any iteration.
        later = ascent.trace[:, 0].cpu().double()
        trace = torch.cat([trace[:-1] - trace[-1] + later[0], later])
    _adopt(model, merged, best)
    if not exact and all(block.method != "sampled" for block in model.blocks):
        with torch.no_grad():  # take out the rounding of float32
            trace += model.elbo().cpu() - trace[-1]

    ego_means, key = model.z.mean.detach(), factor_keys("z")[0]
    maps = torch.stack([state.get(key, ego_means.cpu()) for state, _, _ in runs]).to(ego_means)
    correlations = procrustes_correlation(maps.nan_to_num(), maps[order[0]]).cpu().numpy()
    methods = [block.method for block in merged.blocks]
    return Search(trace.numpy(), converged, elbos.numpy(), correlations, methods), maps[order]


def _starts(model: LatentSpaceModel, seed: int, numbers: Sequence[int]) -> Values:
    own = own_parameters(model).items()
    starts = {name: part.detach().expand(len(numbers), *part.shape) for name, part in own}
    for name, means in zip("zw", starting_positions(model, seed, numbers), strict=True):
        if (key := factor_keys(name)[0]) in starts:
            starts[key] = torch.from_numpy(means).to(starts[key])
    return starts


@torch.no_grad()
def _adopt(model: LatentSpaceModel, merged: LatentSpaceModel, found: Values) -> None:
    """Give every alter its group's solution, and turn the map to its principal axes."""
    parameters = dict(model.named_parameters())
    for name, value in found.items():
        if merged.groups is not None and _is_per_alter(model, name):
            value = value[merged.groups.group]
        parameters[name].copy_(value)
    model.update_prior_scale_()
    if model.encoder is None:
        rotation = principal_rotation(model.z.mean)
        for factor in (model.z, model.w):
            factor.assign_(factor.mean @ rotation, rotation.mT @ factor.covariance @ rotation)


def _is_per_alter(model: LatentSpaceModel, key: str) -> bool:
    """Effects have a variance each, while the positions share their covariance."""
    return any(key in factor_keys(name)[: 1 if name == "w" else 2] for name in model.per_alter)
