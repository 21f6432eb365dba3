"""Rotations and shifts, which the likelihood cannot see."""

import torch
from torch import Tensor


def principal_rotation(points: Tensor) -> Tensor:
    """The R for which ``points @ R`` has its widest axis first and every skew positive."""
    centred = points - points.mean(0)
    axes = torch.linalg.eigh(centred.mT @ centred).eigenvectors.flip(-1)
    return axes * torch.where((centred @ axes).pow(3).sum(0) < 0, -1, 1)


def procrustes(
    points: Tensor, target: Tensor, turns: bool = True, shifts: bool = True
) -> tuple[Tensor, Tensor]:
    """The R (a rotation or reflection) and t that bring ``points @ R + t`` nearest ``target``."""
    centre, target_centre = (cloud.mean(-2, keepdim=True) * shifts for cloud in (points, target))
    rotation = torch.diag_embed(torch.ones_like(points[..., 0, :]))
    if turns:
        left, _, right = torch.linalg.svd((points - centre).mT @ (target - target_centre))
        rotation = left @ right
    return rotation, target_centre - centre @ rotation


def procrustes_correlation(points: Tensor, target: Tensor) -> Tensor:
    """1 for maps that differ only by rotation, reflection, shift and scale."""
    points, target = (cloud - cloud.mean(-2, keepdim=True) for cloud in (points, target))
    sizes = torch.linalg.matrix_norm(points) * torch.linalg.matrix_norm(target)
    return torch.linalg.svdvals(points.mT @ target).sum(-1) / sizes.clamp(min=1e-30)
