"""What a fit knows about the unknowns, whatever method found it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.fast.integral import AlterIntegral
from torchlsm.inference.diagnostics import diagnose_posterior
from torchlsm.limits import batch_sizes
from torchlsm.model.joint import JointModel
from torchlsm.model.latents import draws
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.tensors import Values, as_batch, means
from torchlsm.model.walks import DRIFT

_MOST_DRAWN_EGOS = 2000
_DRAWS_WITH_ALTERS, _PLACED_ALTERS = (40, 200), 1_000_000  # the least and most; over all of them
_LEAST_DRAWS, _MOST_CELLS = 40, 500_000_000


@dataclass(eq=False)
class Posterior:
    """Joint draws if there are any, and otherwise independent Gaussians. Its fields are saved.

    Attributes:
        method: ``"variational"``, ``"hmc"`` or ``"langevin"``. Files of format version 1 also
            hold ``"local"`` and ``"laplace"``.
        integrated: whether the alters were integrated out.
        state: the central state, which the map shows; without draws, also the variances.
        covariances: of ``"z"`` and ``"w"``, (n, D, D), with rotation and shift taken out.
            Those of ``"drift"`` are of the egos in each period.
        draws: all but the alters' unknowns, round by round, each round with every chain. They are
            as sampled, so that the prior's centre keeps its meaning.
        alter_draws: the alters' unknowns in the draws that have these ``alter_draw_numbers``.
        nodes: otherwise, the fields of the quadrature on which alters are drawn given the egos.
    """

    model: JointModel
    method: str = "variational"
    integrated: bool = False
    state: Values = field(default_factory=dict)
    covariances: Values = field(default_factory=dict)
    draws: Values = field(default_factory=dict)
    n_chains: int = 1
    alter_draws: Values = field(default_factory=dict)
    alter_draw_numbers: Tensor | None = None
    nodes: dict[str, Any] | None = None
    divergences: int = 0  # among the trajectories that led to the draws
    widening: dict[str, float] = field(default_factory=dict)  # of intervals, by diagnostics' row

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Without chains it has no rows."""
        return diagnose_posterior(
            self.model, self.method, self.draws, self.n_chains, self.divergences
        )

    def belief(self) -> Values:
        self._follow_model_()
        return self.state or self.model.belief()

    def centre(self) -> Values:
        return means(self.belief())

    def positions(self, name: str) -> tuple[Tensor, Tensor]:
        """Centres (n, D) and covariances (n, D, D) of ``"z"`` or ``"w"``."""
        belief, like = self.belief(), self.model.like
        mean = belief.get(name, like[:0])
        if name in self.covariances:
            return mean, self.covariances[name]
        if (shared := belief.get(f"{name}.covariance")) is not None:
            return mean, shared.expand(len(mean), -1, -1)
        return mean, torch.diag_embed(belief.get(f"{name}.variance", mean).expand_as(mean))

    def positions_in(self, period: int) -> tuple[Tensor, Tensor]:
        """The same for the egos in one period."""
        belief, (centres, covariances) = self.belief(), self.positions("z")
        if not self.model.drifts:
            return centres, covariances
        if DRIFT in self.covariances:
            covariances = self.covariances[DRIFT][period]
        else:
            variances = belief[f"{DRIFT}.variance"].movedim(0, -1)
            covariances = covariances + torch.diag_embed(
                variances @ self.model.paths.basis[period] ** 2
            )
        return self.model.paths(belief)[period], covariances

    def states(self, n: int, generator: torch.Generator, alters: bool) -> Iterator[Values]:
        """``n`` joint draws in batches; the alters' unknowns are included only on request."""
        self._follow_model_()
        if self.draws:
            return self._stored_states(n, generator, alters and bool(self.model.alter_blocks))
        skipped = () if alters else self.model.per_alter
        belief = {k: v for k, v in self.belief().items() if k.partition(".")[0] not in skipped}
        # On a large network, normal numbers cost a quarter as much in float32.
        return draws(belief, n, generator, torch.float32 if self.method == "local" else None)

    def summary_states(self, alters: bool, cells: int = 1) -> Iterator[Values]:
        """The draws behind every reported average and interval; the same on each call.

        There are fewer if each must fill very many ``cells``, or place very many alters.
        """
        n = 400 if self._n_nodes(alters) < 20_000 else 100
        if self.draws:
            n = len(self.draws["z"])
            n = len(self._with_alters) if alters and self.model.network.alters else n
            n = min(n, max(_LEAST_DRAWS, _MOST_CELLS // cells))
        return self.states(n, self.model.generator(0), alters)

    def averaged(self, alters: bool, cells: int = 1) -> Iterator[Values]:
        """The batches of states, or one belief, over which a tie's probability is averaged."""
        model, is_guide = self.model, self.method == "variational"
        is_local = self.method == "local"
        if (is_guide and model.options.preset == "paper") or (is_local and self.integrated):
            return iter([as_batch(self.centre())])
        # Independent draws would pull apart neighbours that move together. Where ties are rare,
        # the bound's own log E[exp η] gives the average probability without any.
        is_large = is_local or (is_guide and len(model.network.egos) > _MOST_DRAWN_EGOS)
        if is_large and model.has_jensen_bound:
            return iter([as_batch(self.belief() if is_guide else model.belief())])
        return self.summary_states(alters, cells)

    def _follow_model_(self) -> None:
        """A user may move ``fit.model`` to another device."""
        device = self.model.like.device
        if self.state and self.state["z"].device != device:
            for own in (
                self.state,
                self.covariances,
                self.draws,
                self.alter_draws,
                self.nodes or {},
            ):
                own.update({k: one.to(device) for k, one in own.items() if isinstance(one, Tensor)})
            for cached in ("integral", "_placed"):
                vars(self).pop(cached, None)

    def _n_nodes(self, alters: bool) -> int:
        network = self.model.network
        return len(network.egos) * len(self.model.paths) + len(network.alters) * alters

    def _stored_states(self, n: int, generator: torch.Generator, alters: bool) -> Iterator[Values]:
        like = self.model.like
        pool = torch.arange(len(self.draws["z"]), device=like.device)
        if alters and self.alter_draw_numbers is not None:
            pool = self.alter_draw_numbers.to(like.device)
        elif alters and self.nodes is not None:
            pool = pool[self._with_alters]
        chosen = torch.arange(n, device="cpu") * len(pool) // n
        if n < len(pool):  # an even stride could keep hitting the same chains
            chosen = torch.randperm(len(pool), generator=generator, device=like.device)[:n].cpu()
        for part in chosen.split(batch_sizes(n, self._n_nodes(alters) * (like.shape[1] + 1))):
            values = {name: value[pool[part]].to(like) for name, value in self.draws.items()}
            if alters and self.nodes is not None:
                drawn = [self._alters_in(self._with_alters[k]) for k in part.tolist()]
                values |= {name: torch.stack([one[name] for one in drawn]) for name in drawn[0]}
            elif alters:
                values |= {name: value[part].to(like) for name, value in self.alter_draws.items()}
            yield values

    @cached_property
    def _with_alters(self) -> list[int]:
        """The draws to which alters are added, from all chains and all along them."""
        wanted = np.clip(_PLACED_ALTERS // len(self.model.network.alters), *_DRAWS_WITH_ALTERS)
        return np.random.default_rng(0).permutation(len(self.draws["z"]))[:wanted].tolist()

    def _alters_in(self, number: int) -> Values:
        """The same for every answer, so they are kept, unless there are very many."""
        if (drawn := self._placed.get(number)) is None:
            state = {name: one[number].to(self.model.like) for name, one in self.draws.items()}
            nodes = Quadrature(**self.nodes or {})
            drawn = self.integral.draw(nodes, state, self.model.generator(number))
            if len(self._placed) * len(drawn["w"]) < 4 * _PLACED_ALTERS:
                self._placed[number] = drawn
        return drawn

    @cached_property
    def _placed(self) -> dict[int, Values]:
        return {}

    @cached_property
    def integral(self) -> AlterIntegral:
        return AlterIntegral(self.model)
