"""Every choice that is made by size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError
from torchlsm.fast import mesh, sampled, shortcuts, stacks
from torchlsm.fast.bound import FlatBound
from torchlsm.fast.integral import AlterIntegral, can_integrate, top_degree
from torchlsm.fast.tiles import Tiles
from torchlsm.model.block import Block, Sums
from torchlsm.model.geometries import BOUNDED, Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.tensors import Stream, tile_pairs
from torchlsm.model.walks import DRIFT

METHODS = "lbfgs", "em", "svi"
# Cells of Y and of the distinct columns of X, past which the search economises.
LARGE_CELLS, HUGE_CELLS = 2_000_000, 200_000_000
MAX_HEAVY_TAILED_NODES = 5000
# The cost of a gradient is in units of one pair of a tile, about 5 ns on one core.
MAX_HMC_COST = 300_000
MAX_HMC_DRIFT = 1000  # numbers in the walks of positions, which add many unknowns for few pairs
MAX_LANGEVIN_PAIRS = 100_000_000  # that are visited one by one, where no mesh serves
MAX_EGO_NODES = 30_000_000  # egos × kinds of alter × nodes of the grid
HMC_BUDGET, LANGEVIN_BUDGET = 8e9, 4e9
_LANGEVIN_STEPS = 150, 1500  # the least and the most, whatever the budget
_MOST_SPARE = 4
_LANGEVIN_DRAWS, _KEPT_NUMBERS = (40, 400), 20_000_000
ROUGH_GRIDS = (0.8, 0.6), (0.8, 0.75)  # the reach and density of those that may give forces
_OVERHEAD = 300_000  # of an evaluation, however many chains share it
_MOST_REPLAYED = 4_000_000  # a replay keeps every intermediate array
_FLOAT32_EVENTS = 100_000  # past this many, its rounding shows in the Metropolis step
_ONE_THREAD_PAIRS = 100_000
# Rough costs in units of one pair of a tile, from experiments/pair_sums.py.
_MESH_TAP, _MESH_CELL, _MESH_LAYERS, _SAMPLED_PAIR = 4, 30, 45, 15
_TIE, _COORDINATE, _OWN_PARAMETERS = 5, 15, 3
# Sampling gives up the safeguarded ascent and needs more iterations, so it must win by this much.
_SAMPLING_PENALTY = 20


@dataclass(frozen=True)
class Plan:
    """How the variational stage runs. The posterior names how it was calibrated."""

    method: str
    restarts: int
    sums: list[str]  # how each block sums over its pairs
    distinct_alters: int = 0  # 0 unless equal alters are merged
    large: bool = False  # float32 throughout, and an earlier stop
    from_own_state: bool = False  # whether the first start is the module as it stands


@dataclass(frozen=True)
class Sampling:
    """How the calibration stage runs."""

    method: str  # "hmc" or "langevin"
    integrated: bool  # whether the alters are integrated out
    cost: float  # of one chain's gradient
    n_chains: int
    budget: float  # for HMC in units of cost, and for Langevin dynamics in steps
    draws: int = 0  # to keep, if that is not up to the diagnostics
    most_starts: int = 3  # that compete for the chains
    spare: int = 0  # times as long that Langevin's chains may run again, if they disagree

    def share_of_budget(self, cost: float) -> float:
        """That one evaluation of all of HMC's chains takes."""
        return (self.n_chains * cost + _OVERHEAD) / self.budget


def plan_search(
    model: JointModel, method: str, restarts: int | None, from_own_state: bool
) -> tuple[Plan, JointModel]:
    """The plan, and the model that it optimises: ``model`` or its merged twin."""
    working = model
    if shortcuts.can_merge(model) and not (
        from_own_state or method == "svi" or model.options.pairs == "plain"
    ):
        working = shortcuts.merged(model)
        choose_sums_(working, model.options.pairs, noisy=method == "lbfgs")
    cells = sum(block.pairs.n_rows * block.pairs.n_columns for block in working.blocks)
    if model.encoder is not None:  # its weights are its one start
        restarts, from_own_state = 1, True
    elif restarts is None and (from_own_state or method == "svi" or cells > HUGE_CELLS):
        restarts = 1
    elif restarts is None:  # only closed forms make a batch of ten nearly free
        is_dear = cells > LARGE_CELLS or method == "em" or working.is_noisy or model.drifts
        restarts = 3 if is_dear else 10
    sums = [block.sums.name for block in working.blocks]
    distinct = 0 if working is model else working.w.shape[0]
    return Plan(method, restarts, sums, distinct, cells > LARGE_CELLS, from_own_state), working


def plan_calibration(model: JointModel, effort: float = 1.0) -> Sampling | None:
    """None if the network is too large for any sampler."""
    integral = AlterIntegral(model) if integrates(model) else None
    blocks = model.ego_blocks if integral else model.blocks
    ways = [sums_for(one, "auto", model.options.dim, model.stream, 3.0, False) for one in blocks]
    visited = sum(
        one.pairs.size for one, way in zip(blocks, ways, strict=True) if way.name != "mesh"
    )
    if visited > MAX_LANGEVIN_PAIRS:
        return None
    nodes, (reach, density) = None, ROUGH_GRIDS[0]
    if integral or model.is_selected:
        nodes = (integral or model.selection()).quadrature(
            model.belief(), reach=reach, density=density
        )
    cost = gradient_cost(model, integral, nodes)
    if cost > MAX_HMC_COST or (model.drifts and model.latents[DRIFT].size > MAX_HMC_DRIFT):
        affordable = LANGEVIN_BUDGET / (cost + _OVERHEAD)
        steps = np.clip(affordable, *_LANGEVIN_STEPS)
        spare = min(int(affordable / steps), _MOST_SPARE)
        draws = int(np.clip(_KEPT_NUMBERS / _size(model, integral), *_LANGEVIN_DRAWS))
        return Sampling(
            "langevin", bool(integral), cost, 3, max(round(steps * effort), 60), draws, spare=spare
        )
    # While an evaluation is mostly overhead, more chains are nearly free.
    n_chains, budget = 16 if cost < _OVERHEAD / 12 else 8, effort * HMC_BUDGET
    if model.redefines_density:
        n_chains = 4
    elif model.like.device.type != "cpu":  # where all are mostly overhead
        n_chains, budget = 16, budget * 16 / n_chains
    return Sampling("hmc", bool(integral), cost, n_chains, budget, most_starts=10)


def integrates(model: JointModel) -> bool:
    if model.options.pairs == "plain" or not can_integrate(model):
        return False
    nodes = model.selection().quadrature(model.belief(), top_degree(model))
    return _ego_nodes(model, nodes) <= MAX_EGO_NODES


def replays(
    model: JointModel,
    batch: int,
    integral: AlterIntegral | None = None,
    nodes: Quadrature | None = None,
) -> bool:
    """Whether a gradient is small enough to record, and sure to take the same steps each time."""
    blocks = model.ego_blocks if integral else model.blocks
    is_fixed = model.is_built_in and all(block.sums.name == "tiles" for block in blocks)
    return is_fixed and batch * gradient_cost(model, integral, nodes) <= _MOST_REPLAYED


def precise_dtype(model: JointModel) -> torch.dtype:
    """For a sampler. Rounding in float32 is mostly far below its noise, and it halves the time."""
    events = sum(block.pairs.total - block.pairs.row.numel() for block in model.blocks)
    return torch.float64 if events > _FLOAT32_EVENTS else torch.float32


def gradient_cost(
    model: JointModel, integral: AlterIntegral | None, nodes: Quadrature | None
) -> float:
    total = integral.cost(nodes, rough=True) if integral and nodes else 0.0
    for block in model.ego_blocks if integral else model.blocks:
        costs, pairs = _costs(block, model.options.dim, 3.0), block.pairs
        own = costs["mesh" if block.sums.name == "mesh" else "tiles"] + _TIE * pairs.row.numel()
        total += own * (1 if type(block.geometry) is Squared else 2)
    total += _ego_nodes(model, nodes) * (4 + len(nodes.activities) / 2) if nodes else 0
    total *= _OWN_PARAMETERS if any(family.parameters for family in model.families) else 1
    return total + _COORDINATE * _size(model, integral)


def _size(model: JointModel, integral: AlterIntegral | None) -> float:
    skipped = model.per_alter if integral else ()
    return sum(latent.size for name, latent in model.unknowns.items() if name not in skipped)


def _ego_nodes(model: JointModel, nodes: Quadrature) -> int:
    kinds = len(model.selection()) if model.selection().is_exact else nodes.shifts
    return kinds * len(model.alter_blocks) * len(model.network.egos) * len(nodes.positions)


def default_geometry(network: EgoNetwork) -> str:
    """The heavy tail, except where squared distance has a far faster path: alters, and the mesh."""
    is_dear = network.alters or len(network.egos) > MAX_HEAVY_TAILED_NODES
    return "squared" if is_dear else "heavy_tailed"


@contextmanager
def threads_for(n_pairs: float) -> Iterator[None]:
    """Run a small problem on one thread, and then put torch's setting back.

    Its operations are too short to share: waking a second thread costs more than it saves, and
    several times more if another program is using that core.
    """
    threads = torch.get_num_threads()
    if threads == 1 or n_pairs > _ONE_THREAD_PAIRS:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def choose_sums_(model: JointModel, way: str, noisy: bool = True) -> None:
    """Give each block its way to sum. Without ``noisy``, ``"auto"`` leaves sampling out."""
    scale = 3.0 if model.learns_scale else model.options.scale  # sparse networks reach about 3
    for block in model.blocks:
        block.sums = sums_for(block, way, model.options.dim, model.stream, scale, noisy)
    model.bound_by = JointModel.closed_bound if way == "plain" else FlatBound()
    model.sum_by_(stacks.stacked(model) if model.network.periods else model.blocks)


def sums_for(block: Block, way: str, dim: int, stream: Stream, scale: float, noisy: bool) -> Sums:
    fits_mesh = (
        type(block.geometry) in BOUNDED and dim <= mesh.MAX_DIM and not block.has_dense_terms
    )
    if way == "auto":
        costs = _costs(block, dim, scale)
        allowed = ["tiles", *["mesh"] * fits_mesh, *["sampled"] * noisy]
        way = min(allowed, key=costs.__getitem__)
    if way == "mesh" and not fits_mesh:
        raise InputError(
            f"The mesh needs squared distance or a heavy tail, dim ≤ {mesh.MAX_DIM} and no "
            "covariate that depends on both nodes of a pair; use "
            "pairs='tiles' or pairs='sampled'."
        )
    if way == "sampled":
        return sampled.Sampled(stream)
    return {"plain": Sums, "tiles": Tiles, "mesh": mesh.Mesh}[way]()


def _costs(block: Block, dim: int, scale: float) -> dict[str, float]:
    pairs, copies = block.pairs, 1 + block.pairs.symmetric
    layered = len(block.terms) > 1 and not block.family.exponential
    # A heavy tail needs the grid twice over, and finer.
    width = 9 * scale + 6 if type(block.geometry) is Squared else 27 * scale
    cells = (width / mesh.SPACING) ** dim * _MESH_LAYERS**layered
    taps = sum(pairs.shape) / copies * 4 ** (dim + layered)
    on_mesh = taps * _MESH_TAP + cells * _MESH_CELL + 2 * tile_pairs(pairs.count)  # its launches
    return {
        "tiles": pairs.n_rows * pairs.n_columns / copies,
        "sampled": max(pairs.shape) * sampled.PARTNERS * _SAMPLED_PAIR * _SAMPLING_PENALTY,
        "mesh": on_mesh if cells < mesh.MAX_CELLS / 3 else torch.inf,
    }
