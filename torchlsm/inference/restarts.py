"""The variational fit: many starts at once in float32, then the best one to full precision."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from torchlsm.distributed import digest, share
from torchlsm.inference.alignment import principal_rotation, procrustes_correlation
from torchlsm.inference.flat import Layout
from torchlsm.inference.lbfgs import Ascent, maximise
from torchlsm.inference.whitening import Whitening
from torchlsm.model.block import Values
from torchlsm.model.factors import Effects
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.starts import starting_positions
from torchlsm.progress import Progress

# Gains in the ELBO below which a run stops: enough to rank starts, and then to finish one.
_SEARCH_TOLERANCE = 0.05
_FINAL_TOLERANCE = 1e-7
_NUMBERS_AT_ONCE = 2**22  # parameters in one batch of restarts


@dataclass
class Search:
    """How the variational fit went."""

    trace: np.ndarray  # the ELBO of the best start after each pass
    converged: bool
    elbos: np.ndarray  # of each start
    correlations: np.ndarray  # of each start's ego map with the best one's


def fit_variational(
    model: LatentSpaceModel,
    restarts: int,
    seed: int,
    max_iterations: int,
    progress: Progress,
    distributed: bool,
) -> tuple[Search, Tensor]:
    """Leave the best optimum in ``model``. Also returns every start's ego map, best first."""
    merged = model.merged()
    # A user's weights cannot be batched, so they wait at their starting values for the best start.
    own = {f"_factors.{name}" for name in merged.factors} | {"family_parameters"}
    batched = {name for name, _ in merged.named_parameters() if name.rpartition(".")[0] in own}

    def search_from(numbers: Sequence[int]) -> list[tuple[Values, Tensor]]:
        rough = copy.deepcopy(merged).float().requires_grad_(False)
        at_once = max(1, _NUMBERS_AT_ONCE // sum(part.numel() for part in merged.parameters()))
        passes, runs = max_iterations if model.encoder is None else 0, []
        with progress.stage("Searching") as tick:
            for first in range(0, len(numbers), at_once):
                starts = _starts(rough, batched, seed, numbers[first : first + at_once])
                found, ascent = _ascend(rough, starts, batched, _SEARCH_TOLERANCE, passes, tick)
                runs += [
                    ({name: value[k].cpu() for name, value in found.items()}, trace)
                    for k, trace in enumerate(ascent.trace.cpu().T)
                ]
        return runs

    n_runs = restarts if model.encoder is None else 1  # an encoder's weights are its start
    runs = share(
        search_from, n_runs, lambda: digest(model.network, seed, model.options), distributed
    )
    elbos = torch.stack([trace[-1] for _, trace in runs]).nan_to_num(-torch.inf)
    order = elbos.argsort(descending=True, stable=True)
    best, rough_trace = runs[int(order[0])]
    start = {
        name: best.get(name, part).detach().to(part)[None]
        for name, part in merged.named_parameters()
        if part.requires_grad
    }
    with progress.stage("Refining") as tick:
        found, ascent = _ascend(merged, start, batched, _FINAL_TOLERANCE, max_iterations, tick)
    _adopt(model, merged, {name: value[0] for name, value in found.items()})

    # The two stages meet at one point, so the step between them is float32 rounding alone.
    trace = ascent.trace[:, 0].cpu().double()
    rough_trace = rough_trace.cpu().double().unique_consecutive()
    trace = torch.cat([rough_trace[:-1] - rough_trace[-1] + trace[0], trace])
    ego_means = model.z.mean.detach()
    maps = torch.stack([found.get("_factors.z.mean", ego_means.cpu()) for found, _ in runs])
    maps = maps.to(ego_means)
    correlations = procrustes_correlation(maps.nan_to_num(), ego_means).cpu().numpy()
    search = Search(
        trace.numpy(), bool(ascent.converged), elbos.cpu().double().numpy(), correlations
    )
    return search, maps[order]


def _starts(model: LatentSpaceModel, names: set[str], seed: int, numbers: Sequence[int]) -> Values:
    starts = {
        name: part.detach().expand(len(numbers), *part.shape)
        for name, part in model.named_parameters()
        if name in names
    }
    for name, means in zip("zw", starting_positions(model, seed, numbers), strict=True):
        if (key := f"_factors.{name}.mean") in starts:
            starts[key] = torch.from_numpy(means).to(starts[key])
    return starts


def _ascend(
    model: LatentSpaceModel,
    starts: Values,
    batched: set[str],
    tolerance: float,
    max_passes: int,
    tick: Callable[[], object],
) -> tuple[Values, Ascent]:
    """Maximise over the parameters in ``starts``; those not in ``batched`` allow one start only."""
    layout = Layout({name: start[0] for name, start in starts.items()})
    events = max(1.0, sum(block.ties.total for block in model.blocks))
    curvature = {name: torch.full_like(start[0], events) for name, start in starts.items()}
    for name, factor in model.factors.items():
        along_mean, along_scale = factor.step_scales()
        along_prior = torch.full_like(model.alpha.mean, 2 * factor.n_elements)
        if isinstance(factor, Effects) and factor.log_prior_scale is not None:
            along_mean, along_prior = along_mean / factor.precision(), factor.scale_curvature()
        curvature.update(zip(_keys(name), (along_mean, along_scale, along_prior), strict=True))

    def elbo(values: Values) -> Tensor:
        values = _change_units(model, values, to_model=True)
        values = {name: value if name in batched else value[0] for name, value in values.items()}
        return functional_call(model, values, tie_weights=False)

    # Below this, a gain is lost in the rounding of the ELBO.
    tolerance = max(tolerance, 20 * events * torch.finfo(model.alpha.mean.dtype).eps)
    start = layout.pack(_change_units(model, starts, to_model=False))
    evaluate = layout.with_gradient(elbo)
    whitening = Whitening(layout.pack(curvature).rsqrt())
    ascent = maximise(evaluate, start, whitening, tolerance, max_passes, tick)
    return _change_units(model, layout.unpack(ascent.point), to_model=True), ascent


def _change_units(model: LatentSpaceModel, values: Values, to_model: bool) -> Values:
    """The optimiser sees effects with a learned scale in the units of ``Gaussian.log_unit``."""
    values = dict(values)
    for name, factor in model.factors.items():
        mean, raw_scale, log_scale = _keys(name)
        if isinstance(factor, Effects) and log_scale in values:
            log_unit = factor.log_unit(values[log_scale])
            log_unit = log_unit if to_model else -log_unit
            values[mean] = values[mean] * log_unit.exp()
            values[raw_scale] = values[raw_scale] + log_unit
    return values


def _keys(factor: str) -> list[str]:
    return [f"_factors.{factor}.{part}" for part in ("mean", "raw_scale", "log_prior_scale")]


@torch.no_grad()
def _adopt(model: LatentSpaceModel, merged: LatentSpaceModel, found: Values) -> None:
    """Give every alter its group's solution, and turn the map to its principal axes."""
    parameters = dict(model.named_parameters())
    if merged.groups is not None:
        group = torch.from_numpy(merged.groups.group).to(model.alpha.mean.device)
        per_alter = {f"_factors.{name}.mean" for name in model.per_alter}
        per_alter |= {f"_factors.{name}.raw_scale" for name in model.per_alter if name != "w"}
        found = {
            name: value[group] if name in per_alter else value for name, value in found.items()
        }
    for name, value in found.items():
        parameters[name].copy_(value)
    if model.encoder is not None:
        return
    rotation = principal_rotation(model.z.mean)
    for factor in (model.z, model.w):
        factor.assign_(factor.mean @ rotation, rotation.mT @ factor.covariance @ rotation)
