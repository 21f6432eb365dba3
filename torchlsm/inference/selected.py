"""Selection for a variational fit, whose own bound leaves it out."""

import copy

import torch
from torch import Tensor

from torchlsm.fast.exposure import FastExposure
from torchlsm.inference.ascent import Tick, ascend, assign_, trainable
from torchlsm.inference.density import Density
from torchlsm.inference.lbfgs import maximise
from torchlsm.inference.metric import curved_whitening
from torchlsm.inference.plan import integrates, plan_search
from torchlsm.inference.posterior import Posterior
from torchlsm.inference.stage import CLIMBS, released
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Values, as_batch, detached, means, member

_ROUNDS, _PASSES = 4, 40  # the grid is fitted to the map anew in each round
_TOLERANCE_PER_NODE = 1e-5


def selected_posterior(model: JointModel, tick: Tick) -> Posterior:
    """The guide, moved to where it would be had the bound allowed for selection."""
    if model.redefines_density:  # its ELBO is estimated from `log_joint`, selection and all
        return Posterior(model)
    parameters = (part for latent in model.latents.values() for part in latent.parameters())
    is_free = model.encoder is None and all(part.requires_grad for part in parameters)
    if is_free and model.is_stock and integrates(model):
        return _at_integrated_mode(model, tick)
    return Posterior(model, state=_with_term(model, is_free, tick))


def _at_integrated_mode(model: JointModel, tick: Tick) -> Posterior:
    """Effects in the ego block stay as they are, since a joint mode would overfit them."""
    density, belief = Density(model, integrated=True), model.belief()
    terms = [term for block in model.ego_blocks for term in block.terms]
    held = {name for term in terms for name in term.unknown_names or () if name in density.scaled}
    held |= {density.scaled[name].scale_name for name in held} | model.prior.unknowns(1).keys()
    is_free = {name: torch.full_like(one, name not in held) for name, one in density.start.items()}
    unit = density.curvature.rsqrt() * density.layout.pack(is_free)
    point = density.coordinates(released({"z": belief["z"][None]}))
    for tolerance, passes in (*CLIMBS, CLIMBS[-1]):
        target = density.target(nodes := density.quadrature(point), 1, rough=True)
        whitening = curved_whitening(density, target, point, unit)
        point = maximise(target.evaluate, point, whitening, tolerance / 10, passes, tick).point
    assert density.integral
    assert nodes
    mode = density.values(point[0])
    alters, covariances = density.integral.means(nodes, mode)
    state = belief | {k: v.to(model.like) for k, v in (mode | alters).items() if k in belief}
    return Posterior(model, state=state, covariances={"w": covariances.to(model.like)})


def _with_term(model: JointModel, is_free: bool, tick: Tick) -> Values:
    """Maximises the bound plus the selection term at its means. The bound's slack leaves β low."""
    twin = plan_search(copy.deepcopy(model), "lbfgs", 1, from_own_state=not is_free)[1]
    for name, part in twin.named_parameters():  # a user's weights stay as they are
        part.requires_grad_(part.requires_grad and name.startswith("latents."))
    if not trainable(twin):
        return {}
    selection = twin.selection()
    selection.exposure_class = FastExposure

    def term() -> Tensor:
        return selection.log_factor(means(twin.moments())).to(twin.like)

    tolerance = _TOLERANCE_PER_NODE * len(model.network.labels)
    for _ in range(1 if twin.is_noisy else _ROUNDS):
        selection.nodes = selection.quadrature(twin.belief())
        start, passes = as_batch(detached(trainable(twin))), _PASSES * 20**twin.is_noisy
        found, ascent = ascend(twin, start, tolerance, passes, tick, added=term)
        assign_(twin, member(found, 0))
        if ascent.converged:
            break
    return twin.for_every_alter(twin.belief())
