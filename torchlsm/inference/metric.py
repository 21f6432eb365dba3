"""Whitenings that suit the exact posterior: from its curvature, or from a sampler's own draws."""

import math
from itertools import chain, combinations_with_replacement

import torch
from torch import Tensor

from torchlsm.inference.coordinates import Basis, Layout, Target, Whitening
from torchlsm.inference.density import Density

_STEP = 0.3  # of the finite differences, in rough standard deviations
_PRIOR_SHARE = 0.5  # less curvature than this share of the prior's is an artefact of a flat ridge
_MOST_DENSE = 450  # coordinates, past which only the slowest and stiffest directions are learned
_MOST_JOINED = 20_000  # coordinates, up to which one dense basis is quicker than its blocks
_LEAST_BENDING = 300  # nodes
_BENDS = {1: 4, 2: 2, 3: 1}  # the degree of a map's deformations, by its dimension
_SLOW, _STIFF = 60, 30
_SHRINKAGE = 0.2  # towards the diagonal, for each direction for each point


def curved_whitening(
    density: Density, target: Target, point: Tensor, unit: Tensor, mean: Tensor | None = None
) -> Whitening:
    """Each coordinate by its ``unit``, corrected along the directions in which many move as one.

    If ``point`` is a draw, they should follow a ``mean``: along a draw's own noise the curvature is
    far from its average.
    """
    basis = _collective_basis(density, point if mean is None else mean, unit)
    force, rows = target.force(point), []
    identity = torch.eye(sum(map(len, basis.blocks)), dtype=unit.dtype, device=unit.device)
    for part in identity.split(target.batch):
        steps = basis.add_(unit.new_zeros(len(part), unit.shape[1]), _STEP * part)
        rows.append(basis.project((force - target.force(point.addcmul(unit, steps))).mul_(unit)))
    curvature = torch.cat(rows).nan_to_num(0, 0, 0).double() / _STEP
    bends, axes = (one.to(unit) for one in torch.linalg.eigh(curvature + curvature.mT))
    by_prior = basis.beside((unit / density.prior_scales(point)).square_())
    floor = torch.block_diag(*((block * part) @ block.mT for part, block in by_prior))
    floor = _PRIOR_SHARE * (floor @ axes * axes).sum(0)
    basis.turn = axes
    basis = basis if unit.numel() > _MOST_JOINED else Basis([basis.dense()])
    return Whitening(unit, basis, (bends.abs() / 2).maximum(floor).rsqrt())


def learned_whitening(
    density: Density, points: Tensor, gradients: Tensor, generator: torch.Generator
) -> Whitening:
    """From (draws, chains, size) of each: the geometric mean of the points' covariance and the
    inverse of the gradients' (Seyboldt, Carlson and Carpenter). On a Gaussian that is exact from
    far fewer draws than either alone. Each chain is centred, so that modes do not widen it.
    """
    x, g = ((one - one.mean(0)).flatten(0, 1) for one in (points, gradients))
    unit = (x.std(0) / g.std(0)).sqrt()[None]
    unit = unit.where(unit.isfinite() & (unit > 0), density.curvature.rsqrt())
    x, g, basis = x / unit, g * unit, None
    if x.shape[1] > _MOST_DENSE:
        collective = _collective_basis(density, points[-1].mean(0, keepdim=True), unit).dense()
        leading = _leading(x, _SLOW, generator), _leading(g, _STIFF, generator)
        basis = _orthonormal(torch.cat([collective, *leading])).mT
        x, g = x @ basis, g @ basis
    n, k = x.shape
    ridge = _SHRINKAGE * k / n * torch.eye(k, dtype=torch.float64, device=x.device)
    products = (one.mT @ one / n for one in (x.double(), g.double().nan_to_num(0, 0, 0)))
    of_points, of_gradients = (one + ridge + 1e-9 * one.diag().diag() for one in products)
    root = torch.linalg.cholesky(of_gradients)
    values, vectors = torch.linalg.eigh(root.mT @ of_points @ root)
    half = torch.linalg.solve_triangular(root.mT, vectors * values.abs() ** 0.25, upper=True)
    variances, axes = torch.linalg.eigh(half @ half.mT)
    axes = axes.to(x) if basis is None else basis @ axes.to(x)
    return Whitening(unit, Basis([axes.mT]), variances.abs().sqrt().to(x))


def _leading(rows: Tensor, k: int, generator: torch.Generator) -> Tensor:
    """About the ``k`` widest directions, as rows. ``svd_lowrank`` would use the global seed."""
    found = rows.new_empty(rows.shape[1], k).normal_(generator=generator)
    for _ in range(3):
        found = torch.linalg.qr(rows.mT @ (rows @ found)).Q
    return found.mT


def _collective_basis(density: Density, point: Tensor, unit: Tensor) -> Basis:
    """The slow directions: each coefficient, and shifting, scaling or bending a factor."""
    coordinates, own_units = (density.layout.unpack(one[0]) for one in (point, unit))
    log_units = density.log_units(coordinates)
    blocks: list[Tensor] = []
    for name, value in coordinates.items():
        level = (-log_units[name]).exp() if name in log_units else torch.ones_like(value)
        own = own_units[name]
        if name in ("z", "w"):
            is_loose = len(value) >= _LEAST_BENDING and not density.model.alter_blocks
            shapes = _polynomials(value / level, _BENDS.get(value.shape[1], 0) * is_loose)
            axes = zip(value.mT, level.mT, own.mT, strict=True)
            moves = [torch.stack([x, *(one * y for y in shapes)]) / u for x, one, u in axes]
        elif name in log_units:
            moves = [Layout({name: value}).pack({name: torch.stack([value, level]) / own})]
        else:
            moves = [torch.eye(value.numel(), dtype=value.dtype, device=value.device)]
        blocks += map(_orthonormal, moves)
    return Basis(blocks)


def _polynomials(points: Tensor, degree: int) -> list[Tensor]:
    """Every monomial up to that degree, each (n,). A large sparse map bends most easily so."""
    axes = (points / points.square().mean().sqrt()).clamp(-2.5, 2.5).unbind(1)
    powers = (combinations_with_replacement(axes, k) for k in range(degree + 1))
    return [math.prod(factors, start=torch.ones_like(axes[0])) for factors in chain(*powers)]


def _orthonormal(directions: Tensor) -> Tensor:
    """A basis (k, size) of the span of these rows."""
    rows = torch.nn.functional.normalize(directions.nan_to_num(0, 0, 0))
    squares, mixes = torch.linalg.eigh((rows @ rows.mT).double())
    kept = squares > 1e-3
    return (mixes[:, kept] * squares[kept].rsqrt()).to(rows).mT @ rows
