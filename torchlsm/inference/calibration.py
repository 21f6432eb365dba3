"""After the variational fit: intervals that mean what they say, by the method of the plan."""

from dataclasses import dataclass

import torch
from scipy.special import chdtri
from torch import Tensor

from torchlsm.errors import InputError, check_whole
from torchlsm.fast.integral import AlterIntegral
from torchlsm.inference.alignment import procrustes
from torchlsm.inference.ascent import Tick
from torchlsm.inference.coordinates import Whitening
from torchlsm.inference.curvature import collective_whitening
from torchlsm.inference.density import Density
from torchlsm.inference.hmc import Chains
from torchlsm.inference.local import with_spring_variances
from torchlsm.inference.modes import ModeSearch
from torchlsm.inference.plan import chain_count, plan_calibration
from torchlsm.inference.posterior import Posterior
from torchlsm.model.joint import JointModel
from torchlsm.model.latents import draws
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.tensors import Values, joined
from torchlsm.model.terms import ALTER_ACTIVITY
from torchlsm.progress import Progress

LEAST_EFFECTIVE_DRAWS = 25
_ALTER_DRAWS_KEPT = 100
_EXTENSIONS = 2  # times that chains which have not mixed are run for as long again
_SEGMENTS = 16
_LEAST_VARIANCE = 1e-9  # aligning very few egos can remove a direction's spread altogether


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
    model: JointModel, maps: Tensor, settings: Calibration, seed: int, progress: Progress
) -> Posterior:
    """``maps`` are the ego positions found by each variational start, best first."""
    method, integrated = plan_calibration(model)
    with progress.stage("Calibrating") as tick:
        stage = _Stage(model, settings, model.generator(seed), tick)
        if integrated:
            return stage.integrate_alters(method, maps)
        if method == "hmc":
            return stage.sample_everything()
    state = with_spring_variances(model, model.belief()) if method == "local" else {}
    return Posterior(model, method, state=state)


@dataclass
class _Stage:
    model: JointModel
    settings: Calibration
    generator: torch.Generator
    tick: Tick

    def integrate_alters(self, method: str, maps: Tensor) -> Posterior:
        model, settings = self.model, self.settings
        density = Density(model, integrated=True)
        integral = AlterIntegral(density.model)
        search = ModeSearch(density, integral, self.tick)
        points, log_density = search.rivals(maps[:1] if method == "local" else maps)
        fineness = {"reach": settings.reach, "density": settings.density}
        if method == "local":
            nodes = search.regrid(points[:1], **fineness)
            whitening = collective_whitening(density, points[:1])
            best = search.finish(points[:1], whitening, rough=True)
            state, of_alters = self._with_alters(density.values(best[0]), integral, nodes)
            belief = with_spring_variances(model, model.belief() | state)
            belief["w.variance"] = of_alters.diagonal(0, 1, 2).mean(1, keepdim=True)
            # The guide's own variances ignore how coefficients move with the slope and the scales.
            variances = density.layout.unpack(whitening.variances()[0].to(model.like))
            belief |= {f"{name}.variance": variances[name] for name in model.coefficients.factors}
            return Posterior(model, method, True, belief)

        best, whitening = search.summit(points[:1], self.generator)
        points = torch.cat([best, points[1:]])
        nodes = search.regrid(best, **fineness)
        best = search.finish(best, whitening)
        mode, n_chains = density.values(best[0]), 1
        if method == "laplace":
            noise = best.new_empty(settings.draws or 400, best.shape[1])
            drawn = density.values(best + whitening.move(noise.normal_(generator=self.generator)))
        else:
            work = len(model.network.egos) * len(nodes.positions) * len(nodes.activities)
            n_chains = chain_count(model, work + 400 * len(integral.weight))
            # Chains start in every mode that carries weight, turned to where the whitening holds.
            weights = log_density.softmax(0).cumsum(0)
            shares = (torch.arange(n_chains, device=weights.device) + 0.5) / n_chains
            starts = density.values(points[torch.searchsorted(weights[:-1], shares.to(weights))])
            if density.turns_freely:
                starts["z"] = starts["z"] @ procrustes(starts["z"], mode["z"])[0]
            density.hold_orientation_(best)
            chains = Chains(
                density.evaluate, density.coordinates(starts), self.generator, self.tick
            )
            chains.warm_up(whitening, rounds=8, leaps=5)
            drawn = joined(self._run(density, chains, whitening, rounds=32, leaps=5))
        state, of_alters = self._with_alters(mode, integral, nodes)
        state.pop(f"{ALTER_ACTIVITY}.variance", None)
        rotation, shift = procrustes(egos := drawn["z"].to(model.like), state["z"])
        covariances = {"z": _covariances(egos @ rotation + shift, state["z"]), "w": of_alters}
        drawn = {name: value.contiguous() for name, value in drawn.items()}
        return Posterior(
            model, method, True, state, covariances, drawn, n_chains, nodes=vars(nodes)
        )

    def sample_everything(self) -> Posterior:
        model, settings = self.model, self.settings
        density, n_chains = Density(model, integrated=False), chain_count(model)
        leaps = 16 if model.alter_blocks else 10
        states = draws(model.belief(), n_chains, self.generator)
        points, step = torch.cat([density.coordinates(batch) for batch in states]), None
        whitening = Whitening(density.curvature.rsqrt())
        # Selection moves the posterior far from the variational fit, so it warms up for longer.
        for phase, rounds in enumerate((5, 10, 10, 10) if model.is_selected else (5, 10)):
            if model.is_selected:
                fineness = {"reach": settings.reach, "density": 0.7 * settings.density}
                selection = density.model.selection()
                selection.nodes = selection.quadrature(density.values(points), **fineness)
            if phase:
                whitening = collective_whitening(density, points[:1])
            chains = Chains(density.evaluate, points, self.generator, self.tick, step)
            chains.warm_up(whitening, rounds, leaps)
            points, step = chains.point, chains.step
        kept = self._run(density, chains, whitening, 32 if n_chains > 4 else 50, leaps)
        return self._summarised(kept)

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
            if effective_draws(self.model, joined(kept), n_chains) >= LEAST_EFFECTIVE_DRAWS:
                break
        return kept

    def _with_alters(
        self, mode: Values, integral: AlterIntegral, nodes: Quadrature
    ) -> tuple[Values, Tensor]:
        """The mode with the alters' means, turned onto the variational map; their covariances."""
        model, (alters, covariances) = self.model, integral.positions(nodes, mode)
        state = mode | {"w": alters}
        if ALTER_ACTIVITY in model.latents:
            names = ALTER_ACTIVITY, f"{ALTER_ACTIVITY}.variance"
            state |= dict(zip(names, integral.activities(nodes, mode), strict=True))
        state = {name: value.to(model.like) for name, value in state.items()}
        rotation = procrustes(state["z"], model.belief()["z"])[0]
        state |= {name: state[name] @ rotation for name in "zw"} | self._unknowns_of_prior()
        return state, rotation.mT @ covariances.to(rotation) @ rotation

    def _summarised(self, rounds: list[Values]) -> Posterior:
        """From draws of every unknown. The map is their mean, once they are aligned."""
        model, drawn, n_chains = self.model, joined(rounds), len(rounds[0]["z"])
        state = {name: value.mean(0).to(model.like) for name, value in drawn.items()}
        alter_draws = {name: drawn.pop(name) for name in model.per_alter if name in drawn}
        has_alters = torch.tensor(["w" in one for one in rounds], device="cpu")
        numbers = has_alters.repeat_interleave(n_chains).nonzero()[:, 0]
        egos, target = drawn["z"].to(model.like), model.belief()["z"]
        symmetries = model.geometry.symmetries(target)
        for _ in range(2):
            rotation, shift = procrustes(egos, target, *symmetries)
            aligned = {"z": egos @ rotation + shift}
            target = aligned["z"].mean(0)
        if alter_draws:
            aligned["w"] = alter_draws["w"].to(egos) @ rotation[numbers] + shift[numbers]
        state |= {name: one.mean(0) for name, one in aligned.items()} | self._unknowns_of_prior()
        covariances = {name: _covariances(one, state[name]) for name, one in aligned.items()}
        kept = (alter_draws, numbers) if alter_draws else ()
        return Posterior(model, "hmc", False, state, covariances, drawn, n_chains, *kept)

    def _unknowns_of_prior(self) -> Values:
        """In the map's own frame, which is that of the variational fit."""
        return {name: self.model.belief()[name] for name in self.model.prior.unknowns(1)}


def effective_draws(model: JointModel, draws: Values, n_chains: int) -> float:
    """How many independent draws these are worth, by the means of runs within the chains.

    This is the figure for the worst coefficient, or for the worst tenth of ego distances.
    """
    egos = draws["z"][:, :60].to(model.like)
    first, second = torch.triu_indices(egos.shape[1], egos.shape[1], 1, device=egos.device)
    distances = model.geometry.distance(egos[:, first], egos[:, second]).detach()
    per_chain = -(-_SEGMENTS // n_chains)

    def worth(quantities: Tensor) -> Tensor:
        runs = quantities.unflatten(0, (-1, n_chains)).tensor_split(per_chain)
        means = torch.cat([run.mean(0) for run in runs])
        return (len(means) * quantities.var(0) / means.var(0)).nan_to_num(0).sort().values

    typical = worth(distances)[len(first) // 10 :] if len(first) else distances[0]
    return float(torch.cat([worth(model.coefficients.of(draws)), typical]).min())


def _covariances(draws: Tensor, centre: Tensor) -> Tensor:
    """About ``centre``, widened where a 95% ellipse would hold fewer of the draws."""
    offsets, dim = (draws - centre).transpose(0, 1), centre.shape[1]
    floor = _LEAST_VARIANCE * torch.eye(dim, dtype=centre.dtype, device=centre.device)
    covariances = offsets.mT @ offsets / len(draws) + floor
    squared = (offsets @ covariances.inverse() * offsets).sum(-1)
    needed = squared.sort().values[:, len(draws) * 95 // 100] / chdtri(dim, 0.05)
    return covariances * needed.clamp(min=1)[:, None, None]
