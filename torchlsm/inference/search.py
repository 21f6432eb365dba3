"""The variational fit: many starts at once in float32, then the best one to full precision."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torchlsm.distributed import digest, share
from torchlsm.fast.mesh import Mesh
from torchlsm.fast.shortcuts import frozen, per_alter_parameters
from torchlsm.inference.alignment import principal_rotation, procrustes_correlation
from torchlsm.inference.ascent import Tick, ascend, assign_, key, trainable
from torchlsm.inference.em import ascend_by_em
from torchlsm.inference.lbfgs import Ascent
from torchlsm.inference.plan import Plan, choose_sums_, plan_search
from torchlsm.inference.starts import start_prior_, starting_positions
from torchlsm.model.families import NegativeBinomial, Poisson
from torchlsm.model.joint import JointModel
from torchlsm.model.priors import Gaussian
from torchlsm.model.tensors import Values, as_batch, detached, joined, member, tile_pairs
from torchlsm.model.walks import DRIFT
from torchlsm.progress import Progress

# Gains in the ELBO below which a run stops: enough to rank starts, and then to finish one.
_SEARCH_TOLERANCE = 0.1
_FINAL_TOLERANCE, _FINAL_TOLERANCE_PER_NODE = 1e-7, 2e-9
# A large network, or a fit that calibration follows, stops when nodes move by about a hundredth
# of their spread. Among very many egos, the few without a firm place would creep on for ever.
_LARGE_TOLERANCE, _TOLERANCE_PER_NODE, _TOLERANCE_PER_EGO = 2.0, 1e-5, 2e-4
_SQUEEZE = 0.3  # of σ; in a tight prior, groups can still pass through one another
_SQUEEZED_PASSES = 80

Run = tuple[Values, Tensor, bool]  # where a start ended, its trace, and whether it converged


@dataclass
class Search:
    """How the variational fit went."""

    plan: Plan
    trace: np.ndarray  # the ELBO of the best start after each pass
    converged: bool
    elbos: np.ndarray  # of each start, before the best was refined
    correlations: np.ndarray  # of each start's ego map with the best one's


def climb(
    method: str, model: JointModel, starts: Values, tolerance: float, passes: int, tick: Tick
) -> tuple[Values, Ascent]:
    if method == "em":
        return ascend_by_em(model, starts, tolerance, passes, tick)
    if method == "svi":
        from torchlsm.inference.pyro_programs import ascend_by_svi  # Pyro is slow to import

        return ascend_by_svi(model, starts, passes, tick)
    return ascend(model, starts, tolerance, passes, tick)


@dataclass
class Searcher:
    model: JointModel
    seed: int
    max_passes: int
    progress: Progress
    distributed: bool | None
    is_final: bool  # whether this is the answer, and not where calibration starts

    def run(
        self, method: str, restarts: int | None, from_own_state: bool
    ) -> tuple[Search, list[Values]]:
        """Leave the best optimum in ``model``. Also returns every start's means, best first."""
        model, nodes = self.model, len(self.model.network.labels)
        plan, working = plan_search(model, method, restarts, from_own_state)
        coarsest = _TOLERANCE_PER_NODE * nodes + _TOLERANCE_PER_EGO * len(model.network.egos)
        coarsest *= plan.large
        finest = max(_FINAL_TOLERANCE, _FINAL_TOLERANCE_PER_NODE * nodes, coarsest)
        finest = finest if self.is_final else max(finest, _TOLERANCE_PER_NODE * nodes)
        free = trainable(working)
        rough = self._rough(plan, working)
        runs = share(
            lambda numbers: self._search(plan, rough, free, numbers, coarsest),
            plan.restarts,
            lambda: digest(model.network, self.seed, plan, model),
            self.distributed,
        )
        elbos = torch.stack([trace[-1] for _, trace, _ in runs]).nan_to_num(-torch.inf)
        order = elbos.argsort(descending=True, stable=True)
        best, trace, converged = runs[int(order[0])]
        trace = trace.unique_consecutive()
        assign_(working, best)

        exact = not plan.large and not working.is_noisy and "mesh" not in plan.sums
        # A user's weights cannot be batched, so they have waited at their starting values.
        is_partial = not best or free.keys() - best.keys() or repr(rough.prior) != repr(model.prior)
        if is_partial or (exact and method != "svi"):
            if not plan.from_own_state:
                start_prior_(working)
            fine = copy.deepcopy(working).float() if plan.large and best else working
            with self.progress.stage("Refining") as tick:
                start = as_batch(detached(trainable(fine)))
                found, ascent = climb(method, fine, start, finest, self.max_passes, tick)
            assign_(working, member(found, 0))
            # The stages meet at one point, so the step between them is no gain of any iteration.
            later, converged = ascent.trace[:, 0].cpu().double(), bool(ascent.converged)
            trace = torch.cat([trace[:-1] - trace[-1] + later[0], later])
            elbos = elbos if best else trace[-1:]
        _adopt(model, working, turn=model.turns_freely and not plan.from_own_state)
        if not (exact or working.is_noisy or model.is_noisy or method == "svi"):
            with torch.no_grad():  # take out the rounding of float32
                trace += model.elbo().cpu() - trace[-1]

        egos = model.belief()["z"]
        maps = torch.stack([state.get(key("z"), egos.cpu()) for state, _, _ in runs]).to(egos)
        correlations = procrustes_correlation(maps.nan_to_num(), maps[order[0]]).cpu().numpy()
        names = [name for name in model.unknowns if name not in model.prior.unknowns(1)]
        states = (runs[number][0] for number in order if runs[number][1][-1].isfinite())
        means = (
            {name: state[key(name)] for name in names if key(name) in state} for state in states
        )
        search = Search(plan, trace.numpy(), converged, elbos.numpy(), correlations)
        return search, list(map(working.for_every_alter, means))

    def _rough(self, plan: Plan, working: JointModel) -> JointModel:
        """What the starts are compared on. A prior that adapts would collapse on a tangled map,
        so a fixed one stands in until a map has formed."""
        if plan.from_own_state and plan.restarts == 1:
            return working
        rough = frozen(working) if plan.method == "lbfgs" else copy.deepcopy(working)
        if plan.large and plan.method == "lbfgs":
            _roughen_(rough)
        adapts = rough.prior.unknowns(1) or (rough.learns_scale and not plan.large)
        if adapts and not plan.from_own_state:
            rough.use_prior_(Gaussian(0.0, rough.options.scale**2))
        return rough

    def _search(
        self, plan: Plan, rough: JointModel, free: Values, numbers: Sequence[int], coarsest: float
    ) -> list[Run]:
        own = {name: part for name, part in rough.named_parameters() if name.startswith("latents.")}
        searched = detached({name: own[name] for name in own if name in free})
        if (plan.from_own_state and plan.restarts == 1) or not searched:
            return [({}, torch.zeros(1, dtype=torch.float64, device="cpu"), True) for _ in numbers]
        at_once = max(1, 2 * tile_pairs(rough.like) // sum(part.numel() for part in own.values()))
        if not (plan.method == "lbfgs" and rough.is_stock and len(searched) == len(own)):
            at_once = 1
        tolerance = max(_LARGE_TOLERANCE, coarsest) if plan.large else _SEARCH_TOLERANCE
        runs = []
        with self.progress.stage("Searching") as tick:
            for first in range(0, len(numbers), at_once):
                own_numbers = numbers[first : first + at_once]
                starts = _starts(rough, plan, searched, self.seed, own_numbers)
                if plan.large and plan.method == "lbfgs" and not plan.from_own_state:
                    slack = max(_LARGE_TOLERANCE / 4, coarsest)
                    each = (member(starts, slice(k, k + 1)) for k in range(len(own_numbers)))
                    starts = joined([_anneal(rough, x, slack, self.max_passes, tick) for x in each])
                found, ascent = climb(plan.method, rough, starts, tolerance, self.max_passes, tick)
                for k, trace in enumerate(ascent.trace.cpu().double().T):
                    state = {name: value[k].cpu() for name, value in found.items()}
                    runs.append((state, trace, bool(ascent.converged[k])))
        return runs


def _starts(
    model: JointModel, plan: Plan, own: Values, seed: int, numbers: Sequence[int]
) -> Values:
    starts = {name: part.expand(len(numbers), *part.shape) for name, part in own.items()}
    for name, means in zip("zw", starting_positions(model, seed, numbers), strict=True):
        if key(name) in starts:
            starts[key(name)] = torch.from_numpy(means).to(own[key(name)])
            if plan.from_own_state and numbers[0] == 0:
                starts[key(name)][0] = own[key(name)]
    return starts


def _anneal(model: JointModel, starts: Values, tolerance: float, passes: int, tick: Tick) -> Values:
    """Settle a large map's layout with a Poisson stand-in, whose mesh needs no axis for activity.

    Where ties are rare the two families nearly agree. Models that no such mesh serves are left.
    """
    if not all(x.binary or x.exponential or type(x) is NegativeBinomial for x in model.families):
        return starts
    twin = copy.deepcopy(model, {id(buffer): buffer for buffer in model.buffers()})
    for block in twin.blocks:
        block.family = Poisson()
    choose_sums_(twin, "auto")
    if not _roughen_(twin):
        return starts
    prior = twin.prior
    twin.use_prior_(Gaussian(0.0, (_SQUEEZE * model.options.scale) ** 2))
    # Activity would take over all that a squeezed map cannot explain, and be slow to give it back.
    moving = {name: start for name, start in starts.items() if "activity" not in name}
    squeezed = starts | ascend(twin, moving, 10 * tolerance, min(_SQUEEZED_PASSES, passes), tick)[0]
    # A sparse map shrinks almost to a point there, where its gradient is too small to free it.
    for name in (name for name in map(key, "zw") if name in starts and starts[name].numel()):
        size = squeezed[name].square().mean((-2, -1), keepdim=True).sqrt()
        squeezed[name] = squeezed[name] * (starts[name].std() / size.clamp(min=1e-20))
    twin.use_prior_(prior)
    return ascend(twin, squeezed, tolerance, passes, tick)[0]


def _roughen_(model: JointModel) -> bool:
    """Returns whether it has a mesh."""
    meshes = [block.sums for block in model.blocks if isinstance(block.sums, Mesh)]
    for mesh in meshes:
        mesh.is_rough = True
    return bool(meshes)


@torch.no_grad()
def _adopt(model: JointModel, working: JointModel, turn: bool) -> None:
    """Give every alter its group's solution, and turn the map to its principal axes."""
    if working.groups is not None:
        found: Values = dict(working.named_parameters())
        spread = {name: found[name][working.groups.group] for name in per_alter_parameters(model)}
        assign_(model, found | spread)
    if turn and model.z.shared:  # a variance for each axis would not turn with the map
        rotation = principal_rotation(model.z.mean)
        for factor in (model.z, model.w):
            factor.assign_(factor.mean @ rotation, rotation.mT @ factor.covariance @ rotation)
        if model.drifts:
            model.latents[DRIFT].mean.copy_(model.latents[DRIFT].mean @ rotation)
