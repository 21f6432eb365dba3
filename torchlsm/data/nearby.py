"""Drawing the ties of a large sparse network without visiting every pair.

A pair is tied if a Poisson process with its hazard, −log P(no tie), has an event. No hazard exceeds
exp(η), and η falls with distance. So events are proposed between cells of a grid, at that rate for
the cells' least distance, and then thinned.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

_LEAST_PAIRS = 20_000_000  # `simulate` keeps to this, so that a seed keeps its network
_PAIRS_PER_LINK = 40  # that cost as much to visit as two cells do
_SIDE = {1: 0.25, 2: 0.5, 3: 1.0}
_MISSED_EVENTS = 1e-3  # expected beyond the reach, in the whole network
_PROPOSALS_AT_ONCE = 2**21


def draw_nearby(
    rows: tuple[np.ndarray, np.ndarray],
    columns: tuple[np.ndarray, np.ndarray],
    hazard: Callable[[np.ndarray], np.ndarray],
    upper: bool,
    rng: np.random.Generator,
    profile: Callable[[np.ndarray], np.ndarray] = np.negative,
    least_pairs: int = _LEAST_PAIRS,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The tied (row, column) pairs, from each side's positions (n, D) and offsets (n,).

    ``hazard`` maps η to −log P(no tie), and ``profile`` a squared distance to its part of η.
    ``upper`` keeps only row < column. The result is None for a network so small, dense or
    high-dimensional that every pair should be visited.
    """
    n_pairs, dim = len(rows[0]) * len(columns[0]), rows[0].shape[1]
    if (
        n_pairs < least_pairs
        or dim not in _SIDE
        or not np.isfinite(rows[0].sum() + columns[0].sum())
    ):
        return None
    is_squared, side = profile is np.negative, _SIDE[dim]
    first, second = _Cells(*rows, side), _Cells(*columns, side)
    # Under a heavy tail every two cells are linked, so they must be few.
    while not is_squared and len(first.mass) * len(second.mass) > max(
        n_pairs / _PAIRS_PER_LINK, 64
    ):
        side *= 1.5
        first, second = _Cells(*rows, side), _Cells(*columns, side)
    reach = np.sqrt(max(1, np.log(first.mass.sum() * second.mass.sum() / _MISSED_EVENTS)))
    reach = reach if is_squared else np.inf
    near = KDTree(first.corner).sparse_distance_matrix(
        KDTree(second.corner), reach / side + np.sqrt(dim), output_type="ndarray"
    )
    i, j = near["i"], near["j"]
    least = np.square(side * (abs(first.corner[i] - second.corner[j]) - 1).clip(0)).sum(1)
    closest = profile(least)
    rates = first.mass[i] * second.mass[j] * np.exp(closest)
    if rates.sum() > n_pairs / 10:
        return None
    counts, tied = rng.poisson(rates), []
    for part in np.array_split(np.flatnonzero(counts), 1 + counts.sum() // _PROPOSALS_AT_ONCE):
        link = np.repeat(part, counts[part])
        row, column = first.draw(i[link], rng), second.draw(j[link], rng)
        if upper:
            link, row, column = (one[row < column] for one in (link, row, column))
        offset = rows[1][row] + columns[1][column]
        eta = offset + profile(np.square(rows[0][row] - columns[0][column]).sum(1))
        kept = rng.random(len(eta)) * np.exp(offset + closest[link]) < hazard(eta)
        tied.append(row[kept] * len(columns[0]) + column[kept])
    keys = np.sort(np.concatenate(tied))
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(columns[0]))


class _Cells:
    """The occupied cells, each with the total exp(offset) of its nodes."""

    def __init__(self, positions: np.ndarray, offsets: np.ndarray, side: float) -> None:
        corners = np.floor(positions / side)
        self.order = np.lexsort(corners.T)
        corners = corners[self.order]
        self.start = np.flatnonzero(np.r_[True, np.diff(corners, axis=0).any(1)])
        self.corner = corners[self.start]
        self.before = np.r_[0, np.exp(offsets[self.order], dtype=float).cumsum()]
        self.mass = np.diff(self.before[np.r_[self.start, len(corners)]])

    def draw(self, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A node of each of these cells, in proportion to exp(offset)."""
        point = self.before[self.start[cells]] + rng.random(len(cells)) * self.mass[cells]
        return self.order[np.searchsorted(self.before[1:-1], point, side="right")]
