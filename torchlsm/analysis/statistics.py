"""Statistics of one network, for comparing it with simulated ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import comb

import numpy as np
from scipy import sparse

from torchlsm.data.network import EGO_BLOCK, EgoNetwork

MOST_BINS = 40
MOST_SOURCES = 250
DIRECTED_TRIADS = (
    *("003", "012", "102", "021D", "021U", "021C", "111D", "111U"),
    *("030T", "030C", "201", "120D", "120U", "120C", "210", "300"),
)


def even_bins(lowest: int, highest: int) -> np.ndarray:
    """Bin edges of one width, which is 1 unless that makes too many."""
    width = 1 + (highest - lowest) // MOST_BINS
    return np.arange(lowest, highest + width + 1, width)


def doubling_bins(lowest: int, highest: int) -> np.ndarray:
    """Bin edges 0, 1, 2, 4, 8, …"""
    return np.append(0, 2 ** np.arange(highest.bit_length() + 1))[lowest:]


def skewed_bins(lowest: int, highest: int) -> np.ndarray:
    """A bin for each value or, if that makes too many, doubling bins."""
    return (even_bins if highest - lowest < MOST_BINS else doubling_bins)(lowest, highest)


@dataclass(frozen=True)
class Statistic:
    """A distribution of whole numbers, still to be binned, or named quantities, or both."""

    values: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    frequencies: np.ndarray = field(default_factory=lambda: np.zeros(0))
    bins: Callable[[int, int], np.ndarray] | None = None
    lowest: int = 0
    names: Sequence[str] = ()
    named: Sequence[float] | np.ndarray = ()


def network_statistics(network: EgoNetwork, counts: bool = False) -> dict[str, Statistic]:
    """Every statistic that applies, by name. A tie is a positive count."""
    arcs = network.Y.sign()
    statistics: dict[str, Statistic] = {}
    if not network.two_mode:
        statistics |= _undirected((arcs + arcs.T).sign() if network.directed else arcs)
        statistics["geodesic distance"] = _geodesics(arcs, network.directed)
        statistics |= _directed(arcs) if network.directed else {}
    if network.alters:
        statistics |= _alters(network.contacts, network.egos)
    if counts:
        for name, ties in network.blocks.items():
            if ties.counts.shape[1]:
                is_mirrored = ties.counts is network.Y and not network.directed
                statistics[f"{name} tie count"] = _tie_counts(ties.counts, 2 if is_mirrored else 1)
    return statistics | _by_slice(network)


def _by_slice(network: EgoNetwork) -> dict[str, Statistic]:
    slices, statistics = network.slices, {}
    for axis, names in network.axes.items():
        if len(names) > 1:
            totals = np.bincount(
                [getattr(one, axis) for one in slices], [one.n_ties for one in slices]
            )
            statistics[f"ties in each {axis}"] = Statistic(names=names, named=totals)
    if len(network.periods) > 1:
        kept = np.zeros((2, 2))  # for egos and alters: the ties that lasted, and all
        for earlier, later in zip(slices, slices[len(network.layers) or 1 :], strict=False):
            for name, ties in earlier.blocks.items():
                lasting = ties.counts.multiply(later.blocks[name].counts)
                kept[int(name != EGO_BLOCK)] += lasting.nnz, ties.counts.nnz
        has = np.array([not network.two_mode, bool(network.alters)])
        shares, kinds = kept[:, 0] / kept[:, 1].clip(1), np.array(["with egos", "with alters"])
        statistics["share of ties that last"] = Statistic(
            names=kinds[has].tolist(), named=shares[has]
        )
    return statistics


def _distribution(
    histogram: np.ndarray, bins: Callable[[int, int], np.ndarray] = even_bins
) -> Statistic:
    values = np.flatnonzero(histogram)
    return Statistic(values, histogram[values], bins)


def _over_pairs(matrix: sparse.csr_array, n_pairs: int) -> np.ndarray:
    """The histogram of a symmetric matrix over ``n_pairs`` pairs; those not stored are 0."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    histogram = np.bincount(matrix.data[rows < matrix.indices], minlength=1)
    histogram[0] += n_pairs - histogram.sum()
    return histogram


def _undirected(ties: sparse.csr_array) -> dict[str, Statistic]:
    n, n_ties = ties.shape[0], ties.nnz // 2
    degrees = np.diff(ties.indptr).astype(np.int64)
    partners = ties @ ties
    on_ties = partners.multiply(ties)
    three = on_ties.data.sum() // 6
    two = _pairs_among(degrees) - 3 * three
    one = n_ties * (n - 2) - 2 * two - 3 * three
    return {
        "degree": _distribution(np.bincount(degrees)),
        "edgewise shared partners": _distribution(_over_pairs(on_ties, n_ties)),
        "dyadwise shared partners": _distribution(_over_pairs(partners, comb(n, 2))),
        "triad census": Statistic(
            names=("0 ties", "1 tie", "2 ties", "3 ties"),
            named=(comb(n, 3) - one - two - three, one, two, three),
        ),
    }


def _geodesics(arcs: sparse.csr_array, directed: bool) -> Statistic:
    """Pairs at each distance; in a large network, scaled up from evenly spaced sources."""
    n = arcs.shape[0]
    sources = np.linspace(0, n - 1, min(n, MOST_SOURCES)).round().astype(int)
    scale = n / len(sources) / (1 if directed else 2)
    histogram = _reached_at_each_step(arcs, sources)
    return Statistic(
        1 + np.arange(len(histogram)),
        scale * histogram,
        even_bins,
        lowest=1,
        names=("unreachable",),
        named=(scale * (len(sources) * (n - 1) - histogram.sum()),),
    )


def _reached_at_each_step(arcs: sparse.csr_array, sources: np.ndarray) -> np.ndarray:
    """Breadth-first search from all sources at once, with one bit for each."""
    word, bit = np.divmod(np.arange(len(sources), dtype=np.uint64), np.uint64(64))
    seen = np.zeros((arcs.shape[0], int(word[-1]) + 1), np.uint64)
    seen[sources, word] = np.uint64(1) << bit
    nodes, fresh, counts = sources, seen[sources], []
    while len(nodes):
        degree = arcs.indptr[nodes + 1] - arcs.indptr[nodes]
        owner = np.repeat(np.arange(len(nodes)), degree)
        targets = arcs.indices[
            np.arange(len(owner)) + (arcs.indptr[nodes + 1] - degree.cumsum())[owner]
        ]
        order = targets.argsort()
        firsts = np.flatnonzero(np.diff(targets[order], prepend=-1))
        nodes = targets[order[firsts]]
        fresh = np.bitwise_or.reduceat(fresh[owner[order]], firsts) & ~seen[nodes]
        seen[nodes] |= fresh
        counts.append(np.bitwise_count(fresh).sum())
        going = fresh.any(axis=1)
        nodes, fresh = nodes[going], fresh[going]
    return np.array(counts[:-1], dtype=int)


def _directed(arcs: sparse.csr_array) -> dict[str, Statistic]:
    mutual = arcs.multiply(arcs.T)
    census = _directed_triads(mutual, arcs - mutual)
    paths, n = arcs @ arcs, arcs.shape[0]
    paths = paths - sparse.diags_array(paths.diagonal(), dtype=paths.dtype)

    def over(counts: sparse.csr_array, n_pairs: int) -> Statistic:
        histogram = np.bincount(counts.data, minlength=1)
        histogram[0] += n_pairs - histogram.sum()
        return _distribution(histogram)

    return {
        # Outgoing two-paths, as in ergm. They take the place of the undirected ones.
        "edgewise shared partners": over(paths.multiply(arcs), arcs.nnz),
        "dyadwise shared partners": over(paths, n * (n - 1)),
        "in-degree": _distribution(np.bincount(arcs.sum(axis=0))),
        "out-degree": _distribution(np.bincount(arcs.sum(axis=1))),
        "reciprocity": Statistic(names=("share of ties",), named=(mutual.nnz / max(arcs.nnz, 1),)),
        "directed triad census": Statistic(
            names=DIRECTED_TRIADS, named=[census[name] for name in DIRECTED_TRIADS]
        ),
    }


def _directed_triads(mutual: sparse.csr_array, one_way: sparse.csr_array) -> dict[str, int]:
    """A class's digits count its mutual, one-way and empty pairs."""
    n = mutual.shape[0]
    backward = one_way.T.tocsr()
    two_mutual, two_forward = mutual @ mutual, one_way @ one_way
    # Triangles: two-step paths, closed by a third pair.
    t = {
        "300": two_mutual.multiply(mutual).sum() // 6,
        "210": two_mutual.multiply(one_way).sum(),
        "120D": (backward @ one_way).multiply(mutual).sum() // 2,
        "120U": (one_way @ backward).multiply(mutual).sum() // 2,
        "120C": two_forward.multiply(mutual).sum(),
        "030T": two_forward.multiply(one_way).sum(),
        "030C": two_forward.multiply(backward).sum() // 3,
    }
    # Open triads: two pairs that meet at a node, less those that lie in a triangle.
    both, sent, received = (m.sum(axis=1) for m in (mutual, one_way, backward))
    t["201"] = _pairs_among(both) - 3 * t["300"] - t["210"]
    t["021D"] = _pairs_among(sent) - t["030T"] - t["120D"]
    t["021U"] = _pairs_among(received) - t["030T"] - t["120U"]
    t["021C"] = sent @ received - t["030T"] - 3 * t["030C"] - t["120C"]
    t["111D"] = both @ received - 2 * t["120D"] - t["120C"] - t["210"]
    t["111U"] = both @ sent - 2 * t["120U"] - t["120C"] - t["210"]
    # Each pair lies in n − 2 triads, and is alone in those not yet counted.
    for name, digit, n_pairs in (("102", 0, mutual.nnz // 2), ("012", 1, one_way.nnz)):
        t[name] = n_pairs * (n - 2) - sum(int(other[digit]) * t[other] for other in t)
    t["003"] = comb(n, 3) - sum(t.values())
    return t


def _pairs_among(sizes: np.ndarray) -> int:
    return int(sizes @ (sizes - 1)) // 2


def _alters(contacts: sparse.csr_array, egos: Sequence[str]) -> dict[str, Statistic]:
    degrees = np.bincount(contacts.indices, minlength=contacts.shape[1])
    shared = _over_pairs(contacts @ contacts.T, comb(len(egos), 2))
    return {
        "alters per ego": Statistic(names=egos, named=np.diff(contacts.indptr)),
        "alter degree": _distribution(np.bincount(degrees), skewed_bins),
        "alters shared per ego pair": _distribution(shared, skewed_bins),
    }


def _tie_counts(counts: sparse.csr_array, times_stored: int) -> Statistic:
    # Rounded down to a power of two here, since a count can be too large to index a histogram.
    histogram = np.bincount(np.frexp(counts.data)[1] - 1)
    return Statistic(2 ** np.arange(len(histogram)), histogram / times_stored, doubling_bins, 1)
