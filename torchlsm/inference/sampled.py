"""Posteriors held as draws of the exact one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from scipy.special import chdtri
from torch import Tensor

from torchlsm.inference.alignment import procrustes
from torchlsm.inference.integration import AlterIntegral
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import batch_sizes
from torchlsm.model.block import Values
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.selection import AlterKinds
from torchlsm.model.terms import ALTER_ACTIVITY

LEAST_EFFECTIVE_DRAWS = 25
_SEGMENTS = 16
_LEAST_VARIANCE = 1e-9  # aligning very few egos can remove a direction's spread altogether
_ALTER_SUMMARY_DRAWS = 200


@dataclass(eq=False)
class DrawnPosterior(Posterior):
    """``draws`` hold all but the alters' unknowns: round by round, each with every chain.

    They are as sampled, so that the prior's centre keeps its meaning. ``clouds`` has the centres
    and covariances of ``"z"`` and ``"w"``, with rotation and shift taken out.
    """

    draws: Values
    n_chains: int
    clouds: dict[str, tuple[Tensor, Tensor]]
    central_state: Values

    @property
    def cautions(self) -> list[str]:
        if effective_draws(self.model, self.draws, self.n_chains) >= LEAST_EFFECTIVE_DRAWS:
            return []
        return [
            "The sampler moved slowly or its chains disagree, so the intervals are rough. "
            "More draws help: calibrate=Calibration(draws=...)."
        ]

    @property
    def chain_count(self) -> int:
        return self.n_chains

    def centre(self) -> Values:
        return self.central_state

    def positions(self, name: str) -> tuple[Tensor, Tensor]:
        return self.clouds[name]

    def summary_states(self, alters: bool) -> Iterator[Values]:
        n = len(self.draws["z"])
        return self.states(
            min(n, _ALTER_SUMMARY_DRAWS) if alters else n, self.model.generator(0), alters
        )

    def states(self, n: int, generator: torch.Generator, alters: bool) -> Iterator[Values]:
        alters = alters and bool(self.model.alter_blocks)
        pool = self._with_alters() if alters else self._every_draw()
        chosen = torch.arange(n, device="cpu") * len(pool) // n
        if n < len(pool):  # an even stride could keep hitting the same chains
            chosen = torch.randperm(len(pool), generator=generator, device=generator.device)[
                :n
            ].cpu()
        nodes = len(self.model.network.labels if alters else self.model.network.egos)
        for part in chosen.split(batch_sizes(n, nodes * (self.model.options.dim + 1))):
            values = {name: value[pool[part]] for name, value in self.draws.items()}
            values |= self._alters(part, values, generator) if alters else {}
            yield {name: value.to(self.model.alpha.mean) for name, value in values.items()}

    def _every_draw(self) -> Tensor:
        return torch.arange(len(self.draws["z"]), device=self.draws["z"].device)

    def _with_alters(self) -> Tensor:
        """The numbers of the draws for which alters can be had."""
        return self._every_draw()

    def _alters(self, chosen: Tensor, values: Values, generator: torch.Generator) -> Values:
        """The alters' unknowns for those at positions ``chosen`` among them."""
        raise NotImplementedError


@dataclass(eq=False)
class SampledPosterior(DrawnPosterior):
    """Every unknown was sampled. To save space, only some draws keep their alters."""

    alter_draws: Values
    alter_draw_numbers: Tensor

    estimator = "Hamiltonian Monte Carlo on the exact posterior"

    @classmethod
    def from_rounds(cls, model: LatentSpaceModel, rounds: list[Values]) -> Self:
        n_chains, like = len(rounds[0]["z"]), model.z.mean.detach()
        joined = {
            name: torch.cat([one[name] for one in rounds if name in one]) for name in rounds[0]
        }
        alter_draws = {name: joined.pop(name) for name in model.per_alter if name in joined}
        has_alters = torch.tensor(["w" in one for one in rounds], device="cpu")
        numbers = has_alters.repeat_interleave(n_chains).nonzero()[:, 0]
        egos = joined["z"].to(like)
        centre = _aligned(egos, like)[0].mean(0)
        aligned, rotation, shift = _aligned(egos, centre)
        alters = like.new_zeros(1, 0, like.shape[1])
        if alter_draws:
            alters = alter_draws["w"].to(like) @ rotation[numbers] + shift[numbers]
        clouds = {"z": _cloud(aligned, aligned.mean(0)), "w": _cloud(alters, alters.mean(0))}
        means = {name: value.mean(0).to(like) for name, value in (joined | alter_draws).items()}
        means |= {name: clouds[name][0] for name in "zw"}
        return cls(model, joined, n_chains, clouds, means, alter_draws, numbers)

    def _with_alters(self) -> Tensor:
        return self.alter_draw_numbers.to(self.draws["z"].device)

    def _alters(self, chosen: Tensor, values: Values, generator: torch.Generator) -> Values:
        return {name: value[chosen] for name, value in self.alter_draws.items()}


@dataclass(eq=False)
class IntegratedPosterior(DrawnPosterior):
    """The alters were integrated out, and are drawn given the egos when they are needed.

    The map is the posterior mode, which has no Monte Carlo noise; covariances are about it.
    """

    nodes: dict[str, Any]  # the fields of the quadrature

    estimator = "Hamiltonian Monte Carlo on the exact posterior, with the alters integrated out"

    @classmethod
    def from_draws(
        cls,
        model: LatentSpaceModel,
        draws: Values,
        n_chains: int,
        mode: Values,
        integral: AlterIntegral,
        quadrature: Quadrature,
    ) -> Self:
        like = model.z.mean.detach()
        rotation = procrustes(mode["z"].to(like), like)[0]
        centre = mode["z"].to(like) @ rotation
        means, covariances = (part.to(like) for part in integral.positions(quadrature, mode))
        clouds = {
            "z": _cloud(_aligned(draws["z"].to(like), centre)[0], centre),
            "w": (means @ rotation, rotation.mT @ covariances @ rotation),
        }
        draws = {name: value.contiguous() for name, value in draws.items()}
        state = {name: value.to(like) for name, value in mode.items()}
        state |= {name: clouds[name][0] for name in "zw"}
        if ALTER_ACTIVITY in model.factors:
            state[ALTER_ACTIVITY] = integral.activities(quadrature, mode)[0].to(like)
        return cls(model, draws, n_chains, clouds, state, vars(quadrature))

    @cached_property
    def _integral(self) -> AlterIntegral:
        return AlterIntegral(AlterKinds(self.model))

    def _alters(self, chosen: Tensor, values: Values, generator: torch.Generator) -> Values:
        quadrature, like = Quadrature(**self.nodes), self.model.alpha.mean
        states = (
            {name: value[k].to(like) for name, value in values.items()} for k in range(len(chosen))
        )
        drawn = [self._integral.draw(quadrature, state, generator) for state in states]
        return {name: torch.stack([one[name] for one in drawn]) for name in drawn[0]}


class LaplacePosterior(IntegratedPosterior):
    """The draws are independent ones from a Gaussian at the mode."""

    estimator = "a Laplace approximation, with the alters integrated out"


def effective_draws(model: LatentSpaceModel, draws: Values, n_chains: int) -> float:
    """How many independent draws these are worth, by the means of runs within the chains.

    This is the figure for the worst coefficient, or for the worst tenth of ego distances.
    """
    egos = draws["z"][:, :60]
    first, second = torch.triu_indices(egos.shape[1], egos.shape[1], 1, device=egos.device)
    distances = (egos[:, first] - egos[:, second]).norm(dim=-1)
    per_chain = -(-_SEGMENTS // n_chains)

    def worth(quantities: Tensor) -> Tensor:
        runs = quantities.unflatten(0, (-1, n_chains)).tensor_split(per_chain)
        means = torch.cat([run.mean(0) for run in runs])
        return (len(means) * quantities.var(0) / means.var(0)).nan_to_num(0).sort().values

    typical = worth(distances)[len(first) // 10 :] if len(first) else distances[0]
    return float(torch.cat([worth(model.coefficients.of(draws)), typical]).min())


def _aligned(egos: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    rotation, shift = procrustes(egos, target)
    return egos @ rotation + shift, rotation, shift


def _cloud(draws: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """Covariances about ``centre``, widened where a 95% ellipse would hold fewer of the draws."""
    offsets, dim = (draws - centre).transpose(0, 1), centre.shape[1]
    floor = _LEAST_VARIANCE * torch.eye(dim, dtype=centre.dtype, device=centre.device)
    covariances = offsets.mT @ offsets / len(draws) + floor
    squared = (offsets @ covariances.inverse() * offsets).sum(-1)
    needed = squared.sort().values[:, len(draws) * 95 // 100] / chdtri(dim, 0.05)
    return centre, covariances * needed.clamp(min=1)[:, None, None]
