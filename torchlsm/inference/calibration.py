"""After the variational fit: intervals that mean what they say, by the method of the plan."""

from torchlsm.inference.convergence import by_hmc
from torchlsm.inference.density import Density
from torchlsm.inference.diagnostics import widenings
from torchlsm.inference.gathering import complete_
from torchlsm.inference.langevin import by_langevin
from torchlsm.inference.plan import plan_calibration, threads_for
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.selected import selected_posterior
from torchlsm.inference.stage import Calibration, Stage
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Values
from torchlsm.progress import Progress

__all__ = ["Calibration", "calibrate_posterior"]


def calibrate_posterior(
    model: JointModel, starts: list[Values], settings: Calibration | None, seed: int, bars: Progress
) -> Posterior:
    """``starts`` are the means found by each variational start, best first."""
    plan, quick = settings and plan_calibration(model, settings.effort), Posterior(model)
    if model.is_selected and not (plan and plan.integrated):
        with bars.stage("Allowing for selection") as tick:
            quick = selected_posterior(model, tick)
    if not (settings and plan):
        return quick
    with bars.stage("Calibrating") as tick, threads_for(plan.cost * plan.n_chains):
        is_hmc = plan.method == "hmc"
        density = Density(model, plan.integrated, straighten=is_hmc)
        stage = Stage(density, plan, settings, model.generator(seed), tick)
        points = stage.first_points(quick.belief(), starts)
        drawn = (by_hmc if is_hmc else by_langevin)(stage, points)
        posterior = Posterior(model, plan.method, plan.integrated, divergences=drawn.divergences)
        posterior.draws = density.draws(drawn.rounds)
        posterior.n_chains, nodes = drawn.rounds.shape[1], drawn.nodes
        posterior.widening = widenings(posterior.diagnostics, plan.method, drawn.distinct)
        del drawn, density, stage  # on a large network, each copy is hundreds of megabytes
        complete_(posterior, nodes)
    return posterior
