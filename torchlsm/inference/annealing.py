"""A cheap first ascent for large networks, which settles the map's overall layout."""

import copy
from collections.abc import Callable
from dataclasses import replace

from torchlsm.inference.ascent import ascend, factor_keys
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

    def climb(values: Values, prior_scale: float | str, slack: float, passes: int) -> Values:
        twin.options = replace(model.options, prior_scale=prior_scale)
        twin.z.prior_variance = twin.w.prior_variance = twin.options.scale**2
        return ascend(twin, values, slack * tolerance, min(passes, max_passes), tick)[0]

    scale = model.options.scale
    squeezed = climb(starts, _SQUEEZE * scale, 10, _SQUEEZED_PASSES)
    # A sparse map shrinks almost to a point there, where its gradient is too small to free it.
    keys = [key for name in "zw" if (key := factor_keys(name)[0]) in starts and starts[key].numel()]
    for key in keys:
        size = squeezed[key].square().mean((-2, -1), keepdim=True).sqrt()
        squeezed[key] = squeezed[key] * (starts[key].std() / size.clamp(min=1e-20))
    return climb(squeezed, model.options.prior_scale, 1, max_passes)
