"""A cheap first ascent for large networks, which settles the map's overall layout."""

import copy
from collections.abc import Callable
from dataclasses import replace

from torchlsm.inference.ascent import ascend
from torchlsm.model.block import Values
from torchlsm.model.families import Poisson
from torchlsm.model.module import LatentSpaceModel
from torchlsm.model.summation import choose_sum_

_SQUEEZE = 0.3  # of σ; in a tight prior, groups can still pass through one another
_SQUEEZED_PASSES = 80


def anneal(
    model: LatentSpaceModel,
    starts: Values,
    tolerance: float,
    max_passes: int,
    tick: Callable[[], object],
) -> Values:
    """Better starts, from a Poisson stand-in whose mesh needs no axis for activity.

    Where ties are rare the two families nearly agree. Models that no such mesh serves are left.
    """
    if not (model.family.binary or model.family.exponential):
        return starts
    twin = copy.deepcopy(model, {id(buffer): buffer for buffer in model.buffers()})
    for block in twin.blocks:
        block.family = Poisson()
        choose_sum_(block, replace(model.options, pairs="auto"), seed=0)
    if all(block.method != "mesh" for block in twin.blocks):
        return starts
    scale = model.options.scale
    for prior_scale in (_SQUEEZE * scale, model.options.prior_scale):
        twin.options = replace(model.options, prior_scale=prior_scale)
        twin.z.prior_variance = twin.w.prior_variance = twin.options.scale**2
        last = twin.options == model.options
        limits = (
            (tolerance, max_passes) if last else (10 * tolerance, min(_SQUEEZED_PASSES, max_passes))
        )
        starts, _ = ascend(twin, starts, *limits, tick)
    return starts
