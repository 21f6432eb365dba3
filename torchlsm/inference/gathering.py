"""From a sampler's draws to one map with its ellipses."""

import numpy as np
import torch
from scipy.special import chdtri, fdtri
from torch import Tensor

from torchlsm.inference.alignment import procrustes
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import batch_sizes
from torchlsm.model.quadrature import Quadrature
from torchlsm.model.walks import DRIFT

_ALTER_DRAWS_KEPT = 100
_MOST_ALIGNED = 100_000  # egos, which fix a rotation well enough
_SEGMENTS = 8  # of the chains, whose means tell how many independent draws a node has
_SAME_MODE = 2.0  # times the lower quartile of the draws' squared distances from the map
_LEAST_VARIANCE = 1e-9  # aligning very few egos can remove a direction's spread altogether


@torch.no_grad()
def complete_(posterior: Posterior, nodes: Quadrature | None) -> None:
    """Given only draws, of every unknown, with the best chain first in each round.

    The map is the mean of the aligned draws in the main mode. The ellipses hold all the draws.
    """
    model, draws = posterior.model, posterior.draws
    stride = 1 + draws["z"].shape[1] // _MOST_ALIGNED
    egos, guide = draws["z"][:, ::stride], model.belief()["z"][::stride].to(draws["z"])
    symmetries = model.geometry.symmetries(model.like)
    shown = torch.arange(len(egos), device=egos.device) % posterior.n_chains == 0
    centre = egos[0]
    for _ in range(3):
        rotation, shift = procrustes(egos, centre, *symmetries)
        aligned = egos @ rotation + shift
        centre = aligned[shown].mean(0)
        gaps = (aligned - centre).square_().sum((1, 2))
        shown = gaps <= _SAME_MODE * gaps.quantile(0.25)
    # Turned like the variational map, and placed where the draws lie against a fixed prior.
    turn, move = procrustes(centre, guide, *symmetries)
    if not model.prior.unknowns(1):
        move = -shift[shown].mean(0) @ turn
    rotation, shift = rotation @ turn, shift @ turn + move
    egos, shares = draws["z"], (shown / shown.sum()).to(egos)
    clouds = {"z": (aligned := torch.baddbmm(shift, egos, rotation))}

    def mean(values: Tensor) -> Tensor:
        return torch.tensordot(shares.to(values), values, 1)

    state = {name: mean(value) for name, value in draws.items() if name not in ("z", "w")}
    if DRIFT in draws:
        drift = draws[DRIFT] @ rotation[:, None]
        state[DRIFT], paths = mean(drift), model.paths({"z": aligned, DRIFT: drift.to(model.like)})
        paths = paths.to(egos).flatten(1, 2)
        covariances = _covariances(paths, mean(paths), posterior.n_chains)
        posterior.covariances[DRIFT] = covariances.unflatten(0, (-1, egos.shape[1])).to(model.like)
    if "w" in draws:
        clouds["w"] = draws["w"] @ rotation + shift
        step = posterior.n_chains * max(1, len(egos) // _ALTER_DRAWS_KEPT)
        numbers = torch.arange(len(egos), device="cpu")
        posterior.alter_draw_numbers = numbers = numbers[numbers % step < posterior.n_chains]
        posterior.alter_draws = {name: draws.pop(name)[numbers] for name in model.per_alter}
    for name, cloud in clouds.items():
        state[name] = mean(cloud)
        covariances = _covariances(cloud, state[name], posterior.n_chains)
        posterior.covariances[name] = covariances.to(model.like)
    # A prior's own unknowns are in the map's frame, which is that of the variational fit.
    state |= {name: model.belief()[name] for name in model.prior.unknowns(1)}
    posterior.state = {name: value.to(model.like) for name, value in state.items()}
    if posterior.integrated and nodes:
        posterior.nodes = dict(vars(nodes))
        alters, covariances = posterior.integral.means(nodes, posterior.state)
        posterior.state |= alters
        posterior.covariances["w"] = covariances.to(model.like)


def _covariances(draws: Tensor, centre: Tensor, n_chains: int) -> Tensor:
    """About ``centre``, widened where a 95% ellipse would hold fewer of the draws, and by
    Hotelling's factor for a new draw after only so many independent ones."""
    dim, parts = centre.shape[1], []
    floor = _LEAST_VARIANCE * torch.eye(dim, dtype=torch.float64, device=centre.device)
    n = np.maximum(np.arange(len(draws) + 1), 2 * dim + 2)
    hotelling = (n * n - 1) * dim / (n * (n - dim)) * fdtri(dim, n - dim, 0.95) / chdtri(dim, 0.05)
    runs = batch_sizes(len(centre), 8 * len(draws))
    for points, middle in zip(draws.split(runs, 1), centre.split(runs), strict=True):
        own = (points - middle).transpose(0, 1).to(floor, memory_format=torch.contiguous_format)
        covariances = own.mT @ own / len(draws) + floor
        squared = (own @ covariances.inverse() * own).sum(-1)
        needed = squared.kthvalue(len(draws) * 95 // 100 + 1).values / chdtri(dim, 0.05)
        worth = _effective_draws(own.unflatten(1, (-1, n_chains))).nan_to_num()
        factor = floor.new_tensor(hotelling)[worth.clamp(0, len(draws)).long()]
        parts.append(covariances * (needed.clamp(min=1) * factor)[:, None, None])
    return torch.cat(parts)


def _effective_draws(draws: Tensor) -> Tensor:
    """For each node of (nodes, rounds, chains, D), by the means of segments of its chains."""
    draws = draws - draws.mean((1, 2), keepdim=True)
    runs = draws.tensor_split(-(-_SEGMENTS // draws.shape[2]), 1)
    means = torch.stack([run.mean(1) for run in runs], 1)
    between = means.square().mean((1, 2, 3))
    worth = (means.shape[1:3].numel() - 1) * draws.square().mean((1, 2, 3)) / between
    # A slow node's segments are not independent either.
    lasting = ((means[:, 1:] * means[:, :-1]).mean((1, 2, 3)) / between).nan_to_num().clamp(0, 1)
    return worth * (1 - lasting) / (1 + lasting)
