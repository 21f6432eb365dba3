"""Choosing how a block sums over its pairs."""

from torchlsm.errors import InputError
from torchlsm.model.block import Block
from torchlsm.model.options import ModelOptions
from torchlsm.pairs import mesh
from torchlsm.pairs.problem import PairSum
from torchlsm.pairs.sampled import PARTNERS, SampledSum
from torchlsm.pairs.tiles import tile_sum

# Rough costs in units of one pair of a tile, from experiments/pair_sums.py.
_MESH_TAP, _MESH_CELL, _SAMPLED_PAIR = 4, 30, 15
# Sampling gives up the safeguarded ascent and needs more iterations, so it must win by this much.
_SAMPLING_PENALTY = 20
_LAYERS = 45


def choose_sum_(block: Block, options: ModelOptions, seed: int, noisy: bool = True) -> None:
    """Set ``block.pair_sum`` and ``block.method`` as asked, or by cost for ``"auto"``.

    Without ``noisy``, the choice by cost leaves sampling out.
    """
    method = _cheapest(block, options, noisy) if options.pairs == "auto" else options.pairs
    if method == "mesh" and not _fits_mesh(block, options):
        raise InputError(
            f"The mesh needs dim ≤ {mesh.MAX_DIM} and no term that depends on both nodes of a "
            "pair; use pairs='tiles' or pairs='sampled'."
        )
    block.method = method
    sums: dict[str, PairSum] = {
        "tiles": tile_sum,
        "mesh": mesh.mesh_sum,
        "sampled": SampledSum(seed),
    }
    block.pair_sum = sums[method]


def _fits_mesh(block: Block, options: ModelOptions) -> bool:
    paired = block.varies_by_pair or any(one.pair_variance for one in block.loadings)
    return options.dim <= mesh.MAX_DIM and not paired


def _cheapest(block: Block, options: ModelOptions, noisy: bool) -> str:
    pairs, dim = block.pairs, options.dim
    copies = 2 if pairs.symmetric else 1
    costs = {"tiles": pairs.n_rows * pairs.n_columns / copies}
    if noisy:
        sampled = max(pairs.n_rows, pairs.n_columns) * PARTNERS
        costs["sampled"] = sampled * _SAMPLED_PAIR * _SAMPLING_PENALTY
    layered = len(list(block.loadings)) > 1 and not block.family.exponential
    # A learned σ is unknown here; sparse networks tend to reach about 3.
    width = 9 * (3.0 if options.prior_scale == "learn" else options.scale) + 6
    cells = (width / mesh.SPACING) ** dim * _LAYERS**layered
    if _fits_mesh(block, options) and cells < mesh.MAX_CELLS / 3:
        taps = (pairs.n_rows + pairs.n_columns) / copies * 4 ** (dim + layered)
        costs["mesh"] = taps * _MESH_TAP + cells * _MESH_CELL + 1e6
    return min(costs, key=costs.__getitem__)
