"""Starting values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse, special
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from torchlsm.data.network import EgoNetwork
from torchlsm.model.block import Block
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import means

# Restart 0 is the spectral embedding. The others are noise, averaged over neighbours for this many
# rounds: enough to unfold faster, and few enough to reach other optima.
_SMOOTHING = (4, 8, 2, 16)
_DENSE_EIGENVECTORS = 200  # egos up to which a dense solver is the quicker
_SAMPLED_PAIRS = 4096  # on which an intercept is matched to the density


@torch.no_grad()
def start_(model: JointModel, seed: int) -> None:
    """Random egos, alters among their egos, small covariances, intercepts to match the density."""
    maps, narrowing = starting_positions(model, seed, [0], use_ties=False), _narrowing(model)
    for factor, (mean,) in zip((model.z, model.w), maps, strict=True):
        variance = min(0.2, 1 / float(factor.precision().mean())) if mean.size else 0.2
        variance *= narrowing**2
        if model.encoder and factor.name in model.encoder.names:
            # A new network's outputs are tiny, and more noise than that would keep them so.
            spread = float(model.belief()[factor.name].var(0, correction=0).mean())
            variance = min(variance, max(spread / 4, 1e-4))
        factor.assign_(mean, variance * np.eye(factor.dim))
    start_prior_(model)
    belief, rng = model.belief(), np.random.default_rng(seed)
    series: dict[str, list[Block]] = {}
    for block in model.blocks:
        series.setdefault(block.pairs.intercept, []).append(block)
    for name, blocks in series.items():
        block, pairs = blocks[0], blocks[0].pairs
        ends = (torch.from_numpy(rng.integers(n, size=(1, _SAMPLED_PAIRS))) for n in pairs.shape)
        eta = replace(block, terms=[]).predictor(
            belief if model.has_jensen_bound else means(belief)
        )
        log_rate = eta(*ends).logsumexp(-1).item() - np.log(_SAMPLED_PAIRS)
        total, size = np.sum([(one.pairs.total, one.pairs.size) for one in blocks], 0)
        density = (total + 0.5) / (size + 1)
        model.latents[name].mean.fill_(np.log(density) - log_rate)


@torch.no_grad()
def start_prior_(model: JointModel) -> None:
    """Give the prior's own unknowns values that suit the map."""
    if model.prior.unknowns(1):
        for name, start in model.prior.start(model.belief()["z"].cpu().numpy()).items():
            model.latents[name].mean.copy_(torch.from_numpy(start))


def _narrowing(model: JointModel) -> float:
    """Distances grow with the dimension, so beyond three a start is drawn in to undo that."""
    return min(1.0, 3 / model.options.dim) ** 0.5


def starting_positions(
    model: JointModel, seed: int, numbers: Sequence[int], use_ties: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Egos (R, N, D) and alters (R, M, D) for the restarts with these numbers."""
    network, dim, scale = model.network, model.options.dim, model.options.scale
    n, groups = len(network.egos), model.groups
    contacts = network.contacts if groups is None else network.contacts[:, groups.representative]
    contacts = sparse.csr_array(contacts.T, dtype=float)
    alter_degree = contacts.sum(axis=1)[:, None]
    # An alter sits at the mean of its egos, drawn in a little by its prior.
    pull = 1 / (alter_degree + 0.5 / scale**2)
    rngs = (np.random.default_rng([seed, number]) for number in numbers)
    egos = np.stack([rng.standard_normal((n, dim)) for rng in rngs])
    if use_ties and n > dim + 1:
        sizes = 1 if groups is None else groups.size[:, None]
        # Only shared alters say anything about which egos are close.
        walk = _Walk(network, contacts, pull * sizes * (alter_degree > 1))
        rounds = np.array([number and _SMOOTHING[number % len(_SMOOTHING)] for number in numbers])
        for own in np.unique(rounds):
            noise = egos[rounds == own]
            egos[rounds == own] = walk.smoothed(noise, own) if own else walk.spectral(noise[0])
    egos *= scale * _narrowing(model)
    return egos, np.stack([pull * (contacts @ one) for one in egos])


class _Walk:
    """Steps between egos, along their own ties or through an alter."""

    def __init__(self, network: EgoNetwork, contacts: sparse.csr_array, weight: np.ndarray) -> None:
        ties = network.Y + network.Y.T if network.directed else network.Y
        self.ties, self.through = ties.sign().astype(float), None
        if contacts.nnz:
            self.through = contacts, sparse.csr_array(contacts.multiply(weight).T)
            self.staying = contacts.T @ weight
        self.degree = self.neighbours(np.ones((ties.shape[0], 1))).clip(0)
        # Regularising keeps the leading vectors from settling on small dangling groups.
        self.damping = self.degree + self.degree.mean() / 4 + 1e-9

    def neighbours(self, points: np.ndarray) -> np.ndarray:
        total = self.ties @ points
        if self.through:
            total += self.through[1] @ (self.through[0] @ points) - self.staying * points
        return total

    def smoothed(self, points: np.ndarray, rounds: int) -> np.ndarray:
        """Several maps (R, N, D) at once."""
        for _ in range(rounds):
            around = self.neighbours(np.hstack([*points])) / self.damping
            points = _whitened(np.stack(np.hsplit(around, len(points))) + points / 2)
        return points.clip(-3, 3)

    def spectral(self, noise: np.ndarray) -> np.ndarray:
        (n, dim), root = noise.shape, self.damping**-0.5

        def product(vectors: np.ndarray) -> np.ndarray:
            return root * self.neighbours(root * vectors.reshape(n, -1))

        if n <= max(_DENSE_EIGENVECTORS, 4 * dim):
            vectors = np.linalg.eigh(product(np.eye(n))).eigenvectors[:, -dim - 1 :]
        else:
            operator = LinearOperator((n, n), product, dtype=float)
            try:
                vectors = eigsh(operator, dim + 1, which="LA", v0=noise[:, 0], tol=3e-3)[1]
            except ArpackError:  # such as for a network with no ties
                return noise
        # Dividing by the leading vector undoes the fading of the others towards the periphery.
        leading = abs(vectors[:, -1:])
        points = vectors[:, :-1] / (leading + 0.05 * leading.mean())
        return _as_gaussian(points + 1e-3 * abs(points).mean() * noise + 1e-12 * noise)


def _whitened(points: np.ndarray) -> np.ndarray:
    return np.linalg.qr(points - points.mean(-2, keepdims=True)).Q * np.sqrt(points.shape[-2])


def _as_gaussian(points: np.ndarray) -> np.ndarray:
    """Each point keeps its direction and the rank of its radius, as in a standard normal cloud."""
    n, dim = points.shape
    points = _whitened(points)
    radius = np.linalg.norm(points, axis=1)
    quantiles = np.linspace(0.5 / n, 1 - 0.5 / n, min(n, 2000))
    wanted = np.interp(
        (radius.argsort().argsort() + 0.5) / n, quantiles, special.chdtri(dim, 1 - quantiles)
    )
    return points * (np.sqrt(wanted) / radius.clip(1e-300))[:, None]
