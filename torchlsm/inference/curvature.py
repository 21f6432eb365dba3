"""Whitenings from the curvature of the exact posterior."""

import itertools

import torch
from torch import Tensor

from torchlsm.inference.coordinates import Whitening
from torchlsm.inference.density import Density

_STEP = 0.1  # of the finite differences, in rough standard deviations
_ROWS_AT_ONCE = 8
_PRIOR_SHARE = 0.5  # less curvature than this share of the prior's is an artefact of a flat ridge
_STIFFNESS = 1e3  # given to rotations, so that the map's orientation holds still


def laplace_whitening(density: Density, mode: Tensor) -> Whitening:
    """From the whole Hessian at ``mode`` (one row)."""
    identity = torch.eye(mode.shape[1], dtype=mode.dtype, device=mode.device)
    unit = density.prior_scales(mode)
    rescale = unit * density.curvature.sqrt()
    curvature = (rescale.mT * _curvature(density, mode, identity) * rescale).double()
    turns = _orthonormal([turn / unit for turn in _rotations(density, mode)], mode).double()
    others = identity - turns @ turns.mT
    stiff = _STIFFNESS * curvature.diagonal().abs().max() * turns @ turns.mT
    return _whitening(unit, identity, others @ curvature @ others + stiff, unit)


def collective_whitening(density: Density, point: Tensor) -> Whitening:
    """Each unknown by its own ties, corrected along the directions in which many move as one.

    Those are the slow ones: every coefficient, and shifting or scaling a whole factor.
    """
    unit, directions = density.curvature.rsqrt(), []
    coordinates = density.layout.unpack(point[0])
    for name, value in coordinates.items():
        if name in density.scaled:
            latent = density.scaled[name]
            moves = [value, (-latent.log_unit(coordinates[latent.scale_name])).exp()]
        elif name in ("z", "w"):
            axes = torch.eye(value.shape[1], dtype=value.dtype, device=value.device)
            moves = [value, *(axis.expand_as(value) for axis in axes)]
        else:
            axes = torch.eye(value.numel(), dtype=value.dtype, device=value.device)
            moves = [axis.view(value.shape) for axis in axes]
        directions += [_direction(density, point, name, move) / unit for move in moves]
    basis = _orthonormal(directions, point)
    return _whitening(unit, basis, _curvature(density, point, basis), density.prior_scales(point))


def _whitening(unit: Tensor, basis: Tensor, curvature: Tensor, prior_scales: Tensor) -> Whitening:
    bends, axes = torch.linalg.eigh(curvature.double())
    basis = basis @ axes.to(basis)
    floor = _PRIOR_SHARE * (unit / prior_scales).square()[0] @ basis.square()
    return Whitening(unit, basis, bends.abs().to(basis).maximum(floor).rsqrt())


def _curvature(density: Density, point: Tensor, basis: Tensor) -> Tensor:
    """The negative Hessian on ``basis``, in rough standard deviations, from gradients nearby."""
    unit = density.curvature.rsqrt()
    rows = []
    # Large networks gain nothing from a batch, and cannot spare its memory.
    for part in basis.mT.split(_ROWS_AT_ONCE if len(density.model.network.labels) < 50_000 else 1):
        steps = _STEP * unit * torch.cat([-part, part])
        behind, ahead = density.evaluate(point + steps)[1].chunk(2)
        rows.append(((behind - ahead) * unit / (2 * _STEP)) @ basis)
    curvature = torch.cat(rows).nan_to_num(0, 0, 0)
    return (curvature + curvature.mT) / 2


def _rotations(density: Density, point: Tensor) -> list[Tensor]:
    egos, directions = density.layout.unpack(point[0])["z"], []
    for first, second in itertools.combinations(range(egos.shape[1] * density.turns_freely), 2):
        turn = torch.zeros_like(egos)
        turn[:, first], turn[:, second] = egos[:, second], -egos[:, first]
        directions.append(_direction(density, point, "z", turn))
    return directions


def _direction(density: Density, point: Tensor, name: str, move: Tensor) -> Tensor:
    return density.layout.pack(density.layout.unpack(torch.zeros_like(point[0])) | {name: move})


def _orthonormal(directions: list[Tensor], like: Tensor) -> Tensor:
    """A basis (size, k) of their span."""
    stacked = torch.nn.functional.normalize(torch.cat([like[:0], *directions]))
    basis, sizes, _ = torch.linalg.svd(stacked.mT, full_matrices=False)
    return basis[:, sizes > 1e-3]
