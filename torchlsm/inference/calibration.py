"""After the variational fit: intervals that mean what they say, by the best method that scales."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchlsm.errors import InputError
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.curvature import collective_whitening
from torchlsm.inference.density import Density
from torchlsm.inference.hmc import Chains
from torchlsm.inference.integration import AlterIntegral, can_integrate
from torchlsm.inference.local import LocalPosterior
from torchlsm.inference.modes import ModeSearch
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.sampled import (
    LEAST_EFFECTIVE_DRAWS,
    IntegratedPosterior,
    LaplacePosterior,
    SampledPosterior,
    effective_draws,
)
from torchlsm.inference.whitening import Whitening
from torchlsm.model.block import Values
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.options import check_whole
from torchlsm.model.quadrature import make_quadrature
from torchlsm.model.selection import AlterKinds, log_seen
from torchlsm.progress import Progress

# Where each method stops being worth its time.
MAX_SAMPLED_PAIRS = 4_000_000
MAX_HESSIAN_EGOS = 200
MAX_SAMPLED_DISTINCT_ALTERS = 25_000

_ALTER_DRAWS_KEPT = 100
_PAIRS_AT_NO_COST = 400_000  # up to about here, an evaluation of all chains is mostly overhead
_EXTENSIONS = 2  # times that chains which have not mixed are run for as long again


@dataclass(frozen=True)
class Calibration:
    """Settings of the calibration stage.

    Args:
        draws: how many posterior draws to keep; by default a few hundred, and more if they mix
            slowly.
        reach, density: multiply the extent and the fineness of the quadrature over alters.
    """

    draws: int | None = None
    reach: float = 1.0
    density: float = 1.0

    def __post_init__(self) -> None:
        if self.draws is not None:
            check_whole("draws", self.draws, 128)
        if not (0.5 <= self.reach <= 4 and 0.5 <= self.density <= 4):
            raise InputError("The quadrature's reach and density must lie between 0.5 and 4.")


def calibrate_posterior(
    model: LatentSpaceModel, maps: Tensor, settings: Calibration, seed: int, progress: Progress
) -> Posterior:
    """``maps`` are the ego positions found by each variational start, best first."""
    with progress.stage("Calibrating") as tick:
        stage = _Stage(model, settings, model.generator(seed), tick)
        if model.alter_blocks and can_integrate(AlterKinds(model)):
            return stage.integrate_alters(maps)
        if sum(block.pairs.size for block in model.blocks) <= MAX_SAMPLED_PAIRS:
            return stage.sample_everything()
        return LocalPosterior.at_variational_means(model)


@dataclass
class _Stage:
    model: LatentSpaceModel
    settings: Calibration
    generator: torch.Generator
    tick: Callable[[], object]

    def integrate_alters(self, maps: Tensor) -> Posterior:
        model, settings = self.model, self.settings
        density = Density(model, integrated=True)
        integral = AlterIntegral(AlterKinds(density.model))
        search = ModeSearch(density, integral, self.tick)
        large = len(model.network.egos) > MAX_HESSIAN_EGOS
        points, log_density = search.rivals(maps[:1] if large else maps)
        fineness = {"reach": settings.reach, "density": settings.density}
        if large:
            nodes = search.regrid(points[:1], **fineness)
            best = search.finish(points[:1], collective_whitening(density, points[:1]), rough=True)
            return LocalPosterior.at_mode(model, density.values(best[0]), integral, nodes)

        best, whitening = search.summit(points[:1], self.generator)
        points = torch.cat([best, points[1:]])
        nodes = search.regrid(best, **fineness)
        best = search.finish(best, whitening)
        mode = density.values(best[0])
        if len(integral.weight) > MAX_SAMPLED_DISTINCT_ALTERS:
            noise = best.new_empty(settings.draws or 400, best.shape[1])
            draws = density.values(best + whitening.move(noise.normal_(generator=self.generator)))
            return LaplacePosterior.from_draws(model, draws, 1, mode, integral, nodes)

        # While an evaluation is mostly overhead, more chains are nearly free.
        work = len(model.network.egos) * len(nodes.positions) * len(nodes.activities)
        work += 400 * len(integral.weight)
        n_chains = 32 if work < 60_000 else 16 if work < 200_000 else 8
        # Chains start in every mode that carries weight, turned to where the whitening is valid.
        weights = log_density.softmax(0).cumsum(0)
        shares = (torch.arange(n_chains, device=weights.device) + 0.5) / n_chains
        starts = density.values(points[torch.searchsorted(weights[:-1], shares.to(weights))])
        starts["z"] = starts["z"] @ procrustes(starts["z"], mode["z"])[0]
        chains = Chains(density.evaluate, density.coordinates(starts), self.generator, self.tick)
        chains.warm_up(whitening, rounds=8, leaps=5)
        rounds = self._run(density, chains, whitening, rounds=32, leaps=5)
        draws = {name: torch.cat([one[name] for one in rounds]) for name in rounds[0]}
        return IntegratedPosterior.from_draws(model, draws, n_chains, mode, integral, nodes)

    def sample_everything(self) -> Posterior:
        model, settings = self.model, self.settings
        density = Density(model, integrated=False)
        pairs = sum(block.pairs.size for block in model.blocks)
        n_chains = 2 ** int(np.clip(np.log2(_PAIRS_AT_NO_COST / max(pairs, 1)), 1, 5))
        leaps = 16 if model.alter_blocks else 10
        states = model.states(n_chains, self.generator)
        points, step = torch.cat([density.coordinates(batch) for batch in states]), None
        selected = model.alter_blocks and model.options.min_degree
        kinds = AlterKinds(density.model) if selected else None
        whitening = Whitening(density.curvature.rsqrt())
        # Selection moves the posterior far from the variational fit, so it warms up for longer.
        for phase, rounds in enumerate((5, 10, 10, 10) if selected else (5, 10)):
            if kinds is not None:
                fineness = {"reach": settings.reach, "density": 0.7 * settings.density}
                nodes = make_quadrature(model, density.values(points), **fineness)
                density.addition = lambda values, nodes=nodes: -log_seen(kinds, nodes, values)
            if phase:
                whitening = collective_whitening(density, points[:1])
            chains = Chains(density.evaluate, points, self.generator, self.tick, step)
            chains.warm_up(whitening, rounds, leaps)
            points, step = chains.point, chains.step
        kept = self._run(density, chains, whitening, 32 if n_chains > 4 else 50, leaps)
        return SampledPosterior.from_rounds(model, kept)

    def _run(
        self, density: Density, chains: Chains, whitening: Whitening, rounds: int, leaps: int
    ) -> list[Values]:
        """The state of every chain after each round; only some rounds keep their alters."""
        n_chains, wanted = len(chains.point), self.settings.draws
        rounds = rounds if wanted is None else -(-wanted // n_chains)
        alters_every = max(1, rounds * n_chains // _ALTER_DRAWS_KEPT)
        kept: list[Values] = []
        for _ in range(1 + _EXTENSIONS if wanted is None else 1):
            for point in chains.run(whitening, rounds, leaps):
                skipped = self.model.per_alter if len(kept) % alters_every else ()
                values = density.values(point).items()
                kept.append({name: value.clone() for name, value in values if name not in skipped})
            names = [name for name in kept[0] if name not in self.model.per_alter]
            draws = {name: torch.cat([one[name] for one in kept]) for name in names}
            if effective_draws(self.model, draws, n_chains) >= LEAST_EFFECTIVE_DRAWS:
                break
        return kept
