"""Every choice that is made by size."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from torchlsm.data.groups import equal_alters
from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError
from torchlsm.fast import mesh, sampled, shortcuts
from torchlsm.fast.integral import can_integrate, top_degree
from torchlsm.fast.tiles import Tiles
from torchlsm.model.block import Block, Sums
from torchlsm.model.geometries import BOUNDED, Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Stream

METHODS = "lbfgs", "em", "svi"
# Cells of Y and of the distinct columns of X, past which the search economises.
LARGE_CELLS, HUGE_CELLS = 2_000_000, 200_000_000
MAX_HEAVY_TAILED_NODES = 5000
# Where each way to calibrate stops being worth its time.
MAX_SAMPLED_PAIRS = 4_000_000
MAX_HESSIAN_EGOS = 200
MAX_SAMPLED_DISTINCT_ALTERS = 25_000
MAX_EGO_NODES = 30_000_000  # egos × kinds of alter × nodes of the grid
_PAIRS_AT_NO_COST = 400_000  # up to about here, an evaluation of all chains is mostly overhead
_ONE_THREAD_PAIRS = 100_000
# Rough costs in units of one pair of a tile, from experiments/pair_sums.py.
_MESH_TAP, _MESH_CELL, _MESH_LAYERS, _SAMPLED_PAIR = 4, 30, 45, 15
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
        restarts = 3 if cells > LARGE_CELLS or method == "em" or working.is_noisy else 10
    sums = [block.sums.name for block in working.blocks]
    distinct = 0 if working is model else working.w.shape[0]
    return Plan(method, restarts, sums, distinct, cells > LARGE_CELLS, from_own_state), working


def plan_calibration(model: JointModel) -> tuple[str, bool]:
    """The method, and whether alters are integrated out."""
    n_egos = len(model.network.egos)
    if model.options.pairs != "plain" and integrates(model):
        if n_egos > MAX_HESSIAN_EGOS:
            return "local", True
        groups = equal_alters(model.network, model.family.binary, model.selection().kind)
        return "laplace" if len(groups.size) > MAX_SAMPLED_DISTINCT_ALTERS else "hmc", True
    if sum(block.pairs.size for block in model.blocks) <= MAX_SAMPLED_PAIRS:
        return "hmc", False
    has_springs = type(model.geometry) in BOUNDED and not (model.redefines_density or model.encoder)
    return "local" if has_springs else "variational", False


def integrates(model: JointModel) -> bool:
    if not can_integrate(model):
        return False
    selection = model.selection()
    nodes = selection.quadrature(model.belief(), top_degree(model))
    return len(model.network.egos) * len(selection) * len(nodes.positions) <= MAX_EGO_NODES


def chain_count(model: JointModel, integral_work: int | None = None) -> int:
    """While an evaluation is mostly overhead, more chains are nearly free."""
    if model.redefines_density:  # it takes one state at a time
        return 4
    if integral_work is not None:
        return 32 if integral_work < 60_000 else 16 if integral_work < 200_000 else 8
    spare = _PAIRS_AT_NO_COST / max(sum(block.pairs.size for block in model.blocks), 1)
    return max([2, *(count for count in (4, 8, 16, 32) if count <= spare)])


def default_geometry(network: EgoNetwork) -> str:
    """The heavy tail, except where squared distance has a far faster path: alters, and the mesh."""
    is_dear = network.alters or len(network.egos) > MAX_HEAVY_TAILED_NODES
    return "squared" if is_dear else "heavy_tailed"


@contextmanager
def threads_for(n_pairs: int) -> Iterator[None]:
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
    on_mesh = taps * _MESH_TAP + cells * _MESH_CELL + 1e6
    return {
        "tiles": pairs.n_rows * pairs.n_columns / copies,
        "sampled": max(pairs.shape) * sampled.PARTNERS * _SAMPLED_PAIR * _SAMPLING_PENALTY,
        "mesh": on_mesh if cells < mesh.MAX_CELLS / 3 else torch.inf,
    }
