"""Warming HMC's chains up, and running them until they converge or the budget is spent."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.inference.diagnostics import DISAGREEING, DISTANCES, Standard, diagnose
from torchlsm.inference.hmc import MOST_LEAPS, Chains
from torchlsm.inference.jumps import Jumps
from torchlsm.inference.metric import curved_whitening, learned_whitening
from torchlsm.inference.plan import ROUGH_GRIDS
from torchlsm.inference.stage import MODE_GAP, Drawn, Stage, rivals
from torchlsm.model.quadrature import Quadrature

_WINDOWS = (8, 8), (10, 10), (14, 20)  # of the warm-up: rounds, and the most leaps
_LATER_WINDOW, _LAST_TUNING = (12, 32), 6
_LEAST_ROUNDS, _FIRST_ROUNDS, _MOST_DRAWS = 16, 64, 1600
_ATTEMPTS = 0.25, 0.5  # shares of the budget by which chains that disagree are warmed up again
_LAST_WARM_UP = 0.6  # the share after which none is
_FORCE_GRIDS = *ROUGH_GRIDS, (0.8, 1.0), (1.0, 1.0)
_HOPELESS = 3.0  # times the budget that the distances alone would need
# The sampler stops a little past the standard, since other estimates of R-hat and ESS differ.
_WITH_MARGIN = Standard(1.046, 430)


def by_hmc(stage: Stage, starts: Tensor) -> Drawn:
    sampler, wanted = _Sampler(stage, starts), stage.settings.draws
    for number, window in enumerate(_WINDOWS):
        # In the first window the chains are still on their way.
        sampler.adapt(*window, gap=stage.spread * (2 if number else 4), regrid=number == 1)
    run = sampler.start()
    if wanted:
        run.extend(math.ceil(wanted / stage.plan.n_chains), lambda: True)
        return sampler.drawn(run)
    jumps = None
    for share in _ATTEMPTS:
        is_whole = run.extend(_FIRST_ROUNDS, lambda end=share: sampler.spent < end)  # type: ignore[misc]
        r_hat = sampler.diagnose(run)["r_hat"]
        if r_hat.max() <= DISAGREEING or sampler.spent > _LAST_WARM_UP:
            break
        heights, error = run.heights()
        is_settled = r_hat.drop(DISTANCES, errors="ignore").max() <= DISAGREEING
        if is_settled:  # and so in different modes
            sampler.keep(rivals(heights, MODE_GAP + 2 * error, sampler.origin))
        points = sampler.adapt(*_LATER_WINDOW, gap=math.inf, regrid=not is_settled)
        # A jump costs ten rounds, which chains that ran out of budget cannot spare.
        jumps = Jumps(points, sampler.chains.whitening) if is_settled and is_whole else None
        run = sampler.start(jumps)
    goal: float = _FIRST_ROUNDS
    while run.extend(math.ceil(goal), lambda: sampler.spent < 1):
        table = sampler.diagnose(run)
        # R-hat − 1 falls in inverse proportion to the length of the chains.
        excess = (table["r_hat"].max() - 1) / (_WITH_MARGIN.r_hat - 1)
        failed = list(table.index[~table["converged"]])
        if not failed or (failed == [DISTANCES] and excess * run.cost() > _HOPELESS):
            break
        if jumps:
            run.jumps = Jumps(run.rounds[len(run.rounds) // 2 :], sampler.chains.whitening)
        goal = len(run.rounds) * np.clip(excess, 1.15, 1.5)
    return sampler.drawn(run)


class _Sampler:
    """Forces come from a rough grid. Any force leads to the exact posterior, if the values that
    the Metropolis step compares are exact; during the warm-up they need not be."""

    def __init__(self, stage: Stage, starts: Tensor) -> None:
        self.stage, self.density = stage, stage.density
        self._every_chain = torch.arange(stage.plan.n_chains, device=starts.device)
        self.origin = self._every_chain % len(starts)  # the start from which each chain descends
        self.density.hold_orientation_(starts[:1])
        self._spent = self._counted = 0.0
        self._use(stage.nodes(starts, *ROUGH_GRIDS[0]))
        unit = self.density.curvature.rsqrt()
        whitening = curved_whitening(self.density, self.rough, starts[:1], unit)
        self.chains = Chains(
            self.rough, starts[self.origin], whitening, stage.generator, stage.tick
        )

    @property
    def spent(self) -> float:
        """The share of the budget."""
        return self._spent + (self.chains.evaluations - self._counted) * self._price

    def adapt(self, rounds: int, most_leaps: int, gap: float, regrid: bool) -> Tensor:
        """One window of the warm-up. Returns the points visited, as (points, chains, size)."""
        chains = self.chains
        if chains.target is not self.rough:
            chains.restart(self.rough)
        is_first, visited = not chains.rounds, chains.warm_up(rounds, most_leaps)
        kept = rivals(torch.stack(visited.values[rounds // 2 :]).mean(0), gap, self.origin)
        first = len(visited.points) // 2 * is_first
        points, gradients = (
            torch.stack(one[first:])[:, kept] for one in (visited.points, visited.gradients)
        )
        chains.adapt(
            learned_whitening(self.density, points, gradients, self.stage.generator), points
        )
        if regrid and self.rough_nodes:
            self._spent, self._counted = self.spent, chains.evaluations
            self._regrid(points[[0, -1]].flatten(0, 1)[:16])
        self.keep(kept)
        return points

    def keep(self, rows: Tensor) -> None:
        """Copies of these chains replace the others."""
        rows = rows[self._every_chain % len(rows)]
        self.origin = self.origin[rows]
        self.chains.restart(self.rough, rows)

    def start(self, jumps: Jumps | None = None) -> "_Run":
        self.chains.warm_up(_LAST_TUNING, MOST_LEAPS // 2)
        self.nodes = self.stage.nodes(self.chains.point)
        if self.nodes:
            self.chains.restart(replace(self.rough, value=partial(self.density.value, self.nodes)))
        before = self.spent
        return _Run(self.chains, jumps, lambda: self.spent - before)

    def diagnose(self, run: "_Run") -> pd.DataFrame:
        draws = self.density.draws(run.rounds)
        return diagnose(self.density.model, draws, len(self.origin), _WITH_MARGIN)

    def drawn(self, run: "_Run") -> Drawn:
        order = run.heights()[0].argsort(descending=True)
        distinct = len(self.origin.unique()) / len(self.origin)
        return Drawn(run.rounds[:, order], self.nodes, run.divergences, distinct)

    def _regrid(self, points: Tensor) -> None:
        """To the nodes that move the chains furthest for their cost."""
        density = self.density
        exact = density.value(self.stage.nodes(points), points)

        def worth(nodes: Quadrature | None) -> float:
            error = float((density.value(nodes, points, rough=True) - exact).std().nan_to_num(9))
            # Errors of this spread at both ends of a trajectory leave this chance of acceptance.
            # It counts twice, since a chain sticks where the error is in its favour.
            return math.erfc(error / 2) ** 2 / self.stage.plan.share_of_budget(density.cost(nodes))

        self._use(max((self.stage.nodes(points, *grid) for grid in _FORCE_GRIDS), key=worth))

    def _use(self, nodes: Quadrature | None) -> None:
        plan = self.stage.plan
        self.rough_nodes, self.rough = nodes, self.density.target(nodes, plan.n_chains, rough=True)
        self._price = plan.share_of_budget(self.density.cost(nodes))


class _Run:
    """The draws of warm chains, thinned as they grow."""

    def __init__(self, chains: Chains, jumps: Jumps | None, cost: Callable[[], float]) -> None:
        self.chains, self.jumps, self.cost = chains, jumps, cost
        self._points: list[Tensor] = []
        self._values: list[Tensor] = []
        self._stride, self._rounds = 1, 0
        chains.divergences.zero_()

    @property
    def rounds(self) -> Tensor:
        return torch.stack(self._points)

    @property
    def divergences(self) -> int:
        """Among as many trajectories as there are draws."""
        return round(int(self.chains.divergences) * len(self._points) / self._rounds)

    def extend(self, goal: int, has_budget: Callable[[], bool]) -> bool:
        """To ``goal`` rounds, before any thinning. Returns whether the budget allowed that."""
        if self._points and goal * len(self.chains.point) > _MOST_DRAWS:
            self._points, self._values = self._points[1::2], self._values[1::2]
            goal, self._stride = goal // 2, 2 * self._stride
        while len(self._points) < goal:
            if len(self._points) >= _LEAST_ROUNDS and not has_budget():
                return False
            for _ in range(self._stride):
                if self.jumps:
                    self.chains.jump(self.jumps)
                self.chains.advance(MOST_LEAPS)
                self._rounds += 1
            self._points.append(self.chains.point)
            self._values.append(self.chains.value)
        return True

    def heights(self) -> tuple[Tensor, float]:
        """Each chain's mean log density, and about their standard error."""
        values = torch.stack(self._values).double()
        return values.mean(0), float(values.var(0).median() * 2 / len(values)) ** 0.5
