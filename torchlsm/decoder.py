"""The likelihood of a graph, for embeddings from anywhere."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torchlsm.data.network import EGO_BLOCK, Ties
from torchlsm.errors import InputError, check_choice
from torchlsm.inference.plan import sums_for
from torchlsm.model.block import Block
from torchlsm.model.families import Family, as_family
from torchlsm.model.geometries import Geometry, Radial, as_geometry
from torchlsm.model.options import WAYS_TO_SUM
from torchlsm.model.pairs import Pairs
from torchlsm.model.precision import full_precision
from torchlsm.model.tensors import Stream, Values
from torchlsm.model.terms import AtEnds, Term

_ENDS = {"sender": (True, False), "receiver": (False, True)}


class Decoder(nn.Module):
    """η = intercept + activity of both ends + geometry(z_i, z_j), over every pair of nodes.

    It follows PyG's conventions: ``z`` is (n, D), and ``edge_index`` is (2, E) with senders first.
    Results have the dtype and device of ``z``, or float32 if that is less precise.

    Args:
        family, geometry: as for :class:`LatentSpaceModel`. Their unknowns are parameters here.
        directed: otherwise a tie may be listed in one direction or in both.
        pairs: ``"tiles"`` is exact. ``"mesh"``, ``"sampled"`` and ``"auto"`` are for large graphs.
        intercept: its starting value.

    Example::

        loss = -decoder.log_prob(encoder(x, edge_index), edge_index) / len(x)
    """

    def __init__(
        self,
        family: str | Family = "bernoulli",
        geometry: str | Geometry = "squared",
        directed: bool = False,
        *,
        pairs: str = "tiles",
        intercept: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_choice("pairs", pairs, WAYS_TO_SUM)
        self.family, self.geometry = as_family(family), as_geometry(geometry)
        self.directed, self.pairs, self.stream = directed, pairs, Stream(seed)
        self.intercept = nn.Parameter(torch.tensor(float(intercept)))
        starts = self.family.parameters | {k: v for k, (v, _) in self.geometry.unknowns.items()}
        self.unknowns = nn.ParameterDict({k: torch.tensor(float(v)) for k, v in starts.items()})
        self._last: tuple[Any, list[Any], list[tuple[Any, Pairs]]] = None, [], []

    def forward(self, z: Tensor, edge_index: Tensor, sigmoid: bool = True) -> Tensor:
        """Each listed pair's chance of a tie, or its η, as PyG's ``GAE`` expects of a decoder."""
        eta = self.logits(z, edge_index)
        parameters = {name: self.unknowns[name].to(eta) for name in self.family.parameters}
        return self.family.tie_probability(eta, **parameters) if sigmoid else eta

    @full_precision
    def logits(self, z: Tensor, edge_index: Tensor, activity: Tensor | None = None) -> Tensor:
        """η for the listed pairs."""
        values = self._values(z, activity)
        _check_index("edge_index", edge_index, len(z))
        nothing = Ties.of(sparse.csr_array((len(z), len(z))))
        block = self._block(Pairs(EGO_BLOCK, nothing, self.family, True), values)
        block.pairs.within = False  # so that a node may be asked about itself
        return block.predictor(values)(*edge_index.to(z.device).long()[:, None])[0]

    @full_precision
    def log_prob(
        self,
        z: Tensor,
        edge_index: Tensor,
        activity: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        """The log-likelihood of the graph, summed over all pairs, each once. Loops are ignored.

        Args:
            activity: (n,), or (n, 2) for senders and receivers of a directed graph.
            edge_weight: the count on each edge. Repeated edges add up; an undirected tie that is
                listed both ways gets the larger of its two counts.
            batch: each node's graph, as in PyG. Pairs from different graphs do not count.
            hidden: (2, H) pairs that are unobserved, such as those held out for testing.
        """
        values = self._values(z, activity)
        total = values["z"][:0].sum() + 0 * values["alpha"]
        for nodes, pairs in self._graphs(values["z"], edge_index, edge_weight, batch, hidden):
            own = {name: value[nodes] if value.ndim else value for name, value in values.items()}
            if isinstance(self.geometry, Radial):  # far from the origin, products lose digits
                own["z"] = own["z"] - own["z"].detach().mean(0)
            block = self._block(pairs, own)
            block.sums = sums_for(block, self.pairs, z.shape[1], self.stream, 3.0, noisy=True)
            total = total + block.log_likelihood(own)
        return total

    def _values(self, z: Tensor, activity: Tensor | None) -> Values:
        if not isinstance(z, Tensor) or z.ndim != 2 or not z.is_floating_point():
            raise InputError("z must be a floating-point tensor with a row for each node.")
        z = z.to(torch.promote_types(z.dtype, torch.float32))
        values = {"alpha": self.intercept, **self.unknowns, "z": z}
        if activity is not None:
            shapes = [(len(z),), (len(z), 1)] + [(len(z), 2)] * self.directed
            if activity.shape not in shapes:
                raise InputError(f"activity has shape {tuple(activity.shape)}, not {shapes[0]}.")
            ends = activity.reshape(len(z), -1)
            values |= {"sender": ends[:, 0], "receiver": ends[:, -1]}
        return {name: value.to(z) for name, value in values.items()}

    def _block(self, pairs: Pairs, values: Values) -> Block:
        terms: list[Term] = [AtEnds(name, *ends) for name, ends in _ENDS.items() if name in values]
        return Block(pairs, self.family, self.geometry, [AtEnds("alpha", one=True), *terms])

    def _graphs(self, z: Tensor, *data: Any) -> list[tuple[Any, Pairs]]:
        """Each graph's nodes and pairs. Training asks for the same again and again."""
        last_key, last_data, graphs = self._last
        key = len(z), z.dtype, z.device, [one is None for one in data]
        present = [one for one in data if one is not None]
        if key != last_key or not all(map(_equal, present, last_data)):
            graphs = [(nodes, pairs.to(z)) for nodes, pairs in self._split(len(z), *data)]
            self._last = key, [one.detach().clone() for one in present], graphs
        return graphs

    def _split(self, n: int, edges: Tensor, weight: Any, batch: Any, hidden: Any) -> list[Any]:
        _check_index("edge_index", edges, n)
        counts = np.ones(edges.shape[1]) if weight is None else weight.detach().cpu().numpy()
        if counts.shape != edges.shape[1:] or not ((counts >= 0) & (counts % 1 == 0)).all():
            raise InputError("edge_weight must hold a whole number, 0 or more, for each edge.")
        hidden = edges[:, :0] if hidden is None else hidden
        _check_index("hidden", hidden, n)
        matrices = self._matrix(n, edges, counts), self._matrix(n, hidden, np.ones(hidden.shape[1]))
        parts: list[Any] = [slice(None)] * (n > 1)
        if batch is not None:
            graph = batch.cpu().numpy()
            if graph.shape != (n,) or np.diff(graph[edges.cpu().numpy()], axis=0).any():
                raise InputError("batch must name each node's graph, and no edge may join two.")
            members = np.split(graph.argsort(kind="stable"), np.bincount(graph).cumsum()[:-1])
            parts = [nodes for nodes in members if len(nodes) > 1]
        ties = [Ties.of(*(matrix[nodes][:, nodes] for matrix in matrices)) for nodes in parts]
        pairs = [Pairs(EGO_BLOCK, one, self.family, self.directed) for one in ties]
        return list(zip(parts, pairs, strict=True))

    def _matrix(self, n: int, index: Tensor, values: np.ndarray) -> sparse.csr_array:
        row, column = index.cpu().numpy()
        matrix = sparse.csr_array((values * (row != column), (row, column)), (n, n))
        return matrix if self.directed else matrix.maximum(matrix.T)


def _equal(one: Tensor, other: Tensor) -> bool:
    return (one.device, one.dtype) == (other.device, other.dtype) and torch.equal(one, other)


def _check_index(name: str, index: Any, n: int) -> None:
    is_integer = isinstance(index, Tensor) and index.dtype in (torch.int32, torch.int64)
    if not is_integer or index.ndim != 2 or len(index) != 2:
        raise InputError(f"{name} must be an integer tensor of shape (2, E).")
    if index.numel() and not 0 <= index.min() <= index.max() < n:
        raise InputError(
            f"{name} names a node outside the {n:,} rows of z. For a subgraph, renumber its nodes "
            "from 0."
        )
