"""After the variational fit: the exact posterior, for intervals that mean what they say."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.curvature import collective_whitening
from torchlsm.inference.density import Density
from torchlsm.inference.hmc import Chains
from torchlsm.inference.integration import AlterIntegral, can_integrate
from torchlsm.inference.modes import ModeSearch
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.sampled import IntegratedPosterior, SampledPosterior
from torchlsm.inference.whitening import Whitening
from torchlsm.model.block import Values
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.options import check_whole
from torchlsm.model.quadrature import Quadrature, make_quadrature
from torchlsm.model.selection import AlterKinds, log_seen
from torchlsm.progress import Progress

_ALTER_NUMBERS_KEPT = 2**21


@dataclass(frozen=True)
class Calibration:
    """Settings of the calibration stage.

    Args:
        draws: how many posterior draws to keep; by default, as many as the network's size allows.
        reach, density: multiply the extent and the fineness of the quadrature over alters.
    """

    draws: int | None = None
    reach: float = 1.0
    density: float = 1.0

    def __post_init__(self) -> None:
        if self.draws is not None:
            check_whole("draws", self.draws, 64)
        if not (0.5 <= self.reach <= 4 and 0.5 <= self.density <= 4):
            raise InputError("The quadrature's reach and density must lie between 0.5 and 4.")


def calibrate_posterior(
    model: LatentSpaceModel, maps: Tensor, settings: Calibration, seed: int, progress: Progress
) -> Posterior:
    """``maps`` are the ego positions found by each variational start, best first."""
    kinds = AlterKinds(model) if model.alter_blocks else None
    generator = model.generator(seed)
    with progress.stage("Calibrating") as tick:
        if kinds is not None and can_integrate(kinds):
            return _integrate_alters(model, maps, settings, generator, tick)
        return _sample_everything(model, settings, generator, tick)


def _integrate_alters(
    model: LatentSpaceModel,
    maps: Tensor,
    settings: Calibration,
    generator: torch.Generator,
    tick: Callable[[], object],
) -> Posterior:
    density = Density(model, integrated=True)
    integral = AlterIntegral(AlterKinds(density.model))
    modes = ModeSearch(density, integral, tick).find(maps, settings.reach, settings.density)
    n_chains, leaps = 8, 5
    # Chains start in every mode that carries weight, turned to where the whitening is valid.
    weights = modes.log_density.softmax(0).cumsum(0)
    shares = (torch.arange(n_chains, device=weights.device) + 0.5) / n_chains
    starts = density.values(modes.points[torch.searchsorted(weights[:-1], shares.to(weights))])
    mode = density.values(modes.points[0])
    starts["z"] = starts["z"] @ procrustes(starts["z"], mode["z"])[0]
    points = density.coordinates(starts)
    chains = Chains(density.evaluate, points, generator, tick)
    chains.warm_up(modes.whitening, 10, leaps)
    rounds = -(-(settings.draws or 400) // n_chains)
    draws = density.values(torch.cat(list(chains.run(modes.whitening, rounds, leaps))))
    return IntegratedPosterior.from_draws(model, draws, n_chains, mode, integral, modes.quadrature)


def _sample_everything(
    model: LatentSpaceModel,
    settings: Calibration,
    generator: torch.Generator,
    tick: Callable[[], object],
) -> Posterior:
    density = Density(model, integrated=False)
    pairs = sum(block.pairs.size for block in model.blocks)
    n_chains = 8 if pairs < 60_000 else 4 if pairs < 250_000 else 2
    leaps = 16 if model.alter_blocks else 10
    starts = torch.cat([density.coordinates(one) for one in model.states(n_chains, generator)])
    kinds = AlterKinds(density.model) if model.alter_blocks and model.options.min_degree else None
    chains = None
    whitening = Whitening(density.curvature.rsqrt())
    for rounds in (6, 12, 12) if model.alter_blocks else (6, 10):
        if kinds is not None:
            nodes = make_quadrature(
                model, density.values(starts), 0, settings.reach, 0.7 * settings.density
            )
            density.addition = partial(_selection_term, kinds, nodes)
        if chains is not None:
            whitening = collective_whitening(density, starts[:1])
        chains = Chains(density.evaluate, starts, generator, tick, chains and chains.step)
        chains.warm_up(whitening, rounds, leaps)
        starts = chains.point
    assert chains is not None
    rounds = -(-(settings.draws or 60 * n_chains) // n_chains)
    alter_numbers = sum(model.factors[name].mean.numel() for name in model.per_alter)
    every = max(1, min(rounds * n_chains * alter_numbers // _ALTER_NUMBERS_KEPT, rounds // 25))
    kept: list[Values] = []
    for done, point in enumerate(chains.run(whitening, rounds, leaps)):
        values = density.values(point)
        skipped = model.per_alter if done % every else ()
        kept.append({name: value.clone() for name, value in values.items() if name not in skipped})
    return SampledPosterior.from_rounds(model, kept)


def _selection_term(kinds: AlterKinds, nodes: Quadrature, values: Values) -> Tensor:
    return -log_seen(kinds, nodes, values)
