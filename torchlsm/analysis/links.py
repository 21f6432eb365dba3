"""The likeliest ties among the pairs that have none in the data."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.spatial import KDTree

from torchlsm.analysis.chances import link_intervals, link_probabilities
from torchlsm.errors import InputError
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import MAX_DENSE_CELLS
from torchlsm.model.block import Block
from torchlsm.model.geometries import Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Values

_SHORTLIST = 10_000  # pairs of a block, chosen on the map, that are averaged over the posterior
_MOST_SCANNED = 2_000_000  # pairs, above which a tree finds the shortlist
_COLUMNS_AT_ONCE = 20_000
_COLUMNS = ["source", "target", "kind", "hidden"]
_SPARE = 3  # times as many pairs as were asked for


def missing_links(posterior: Posterior, top: int, kind: str | None) -> pd.DataFrame:
    blocks = [block.afresh() for block in chosen_blocks(posterior.model, kind)]
    table, columns = candidates(posterior, blocks, top), _COLUMNS
    if posterior.draws:  # the same draws give the mean and the interval
        spread = link_intervals(posterior, table[columns[:2]])
        chances = spread["mean"].to_numpy()
    else:
        chances = link_probabilities(posterior, table[columns[:2]]).to_numpy()
        best = np.argsort(-chances, kind="stable")[:top]
        table, chances = table.iloc[best], chances[best]
        spread = link_intervals(posterior, table[columns[:2]])
    marks = {name: table[name].to_numpy() for name in columns[2:]}
    links = spread.assign(probability=chances, **marks).nlargest(top, "probability")
    return links[["probability", "lower", "upper", *marks]]


def chosen_blocks(model: JointModel, kind: str | None) -> list[Block]:
    kinds = {None: model.blocks, "ego": model.ego_blocks, "alter": model.alter_blocks}
    if kind not in kinds:
        raise InputError(f"kind must be 'ego', 'alter' or None, not {kind!r}.")
    return kinds[kind]


def candidates(
    posterior: Posterior, blocks: list[Block], top: int, new: bool = True
) -> pd.DataFrame:
    """Far more than ``top`` pairs, each the likeliest of a block. ``new`` ones have had no tie."""
    shares = len({(block.pairs.period, block.pairs.layer) for block in blocks}) or 1
    size = max(_SHORTLIST // shares, _SPARE * top)
    lists = [_labelled_shortlist(posterior, block, size, new) for block in blocks]
    table = pd.concat(lists) if lists else pd.DataFrame(columns=_COLUMNS)
    return table.drop_duplicates(ignore_index=True)


def _labelled_shortlist(posterior: Posterior, block: Block, size: int, new: bool) -> pd.DataFrame:
    network = posterior.model.network
    # An undirected layer of a directed network has a block of another name.
    ties, within = network.blocks.get(block.pairs.name, network.alter_blocks[0]), block.pairs.within
    best = Shortlist(block, ties.counts * new, size)
    # A pair's own covariates are beyond a tree, which can only shortlist by the rest.
    scanned = (
        MAX_DENSE_CELLS if any(term.has_pair_part(False) for term in block.terms) else _MOST_SCANNED
    )
    by_tree = type(block.geometry) is Squared and block.pairs.size > scanned
    (best.search if by_tree else best.scan)(posterior.centre())
    ends = network.labels[best.row], network.labels[best.column + len(network.egos) * (not within)]
    source, target = ends if block.pairs.rows_send else ends[::-1]
    return pd.DataFrame(
        {
            "source": source,
            "target": target,
            "kind": "ego" if within else "alter",
            "hidden": ties.hidden[best.row, best.column] if len(source) else np.zeros(0, bool),
        }
    )


class Shortlist:
    """The ``size`` untied pairs of a block with the highest η in one state."""

    def __init__(self, block: Block, counts: sparse.csr_array, size: int) -> None:
        self.block, self.counts, self.size = block, counts, size
        self.row = self.column = np.zeros(0, int)
        self.eta = np.zeros(0)

    @property
    def threshold(self) -> float:
        return self.eta.min() if len(self.eta) == self.size else -np.inf

    @torch.no_grad()
    def scan(self, state: Values) -> None:
        """Visit every pair, a strip at a time."""
        for strip, tile in self.block.predictor(state).tiles(masked=False):
            eta = tile.cpu().numpy()
            row, column = np.nonzero(eta > self.threshold)
            self._offer(row, column + strip.start, eta[row, column])

    @torch.no_grad()
    def search(self, state: Values) -> None:
        """With the rows' offsets as one more coordinate, a higher η is a nearer neighbour."""
        parts = self.block.predictor(state).tensors[:4]
        rows, columns, row_offset, column_offset = (part.cpu().numpy().T for part in parts)
        lift = np.sqrt(row_offset.max() - np.broadcast_to(row_offset, len(rows)))
        tree = KDTree(np.column_stack([rows, lift]))
        ceiling = row_offset.max() + np.broadcast_to(column_offset, len(columns))
        order = np.argsort(-ceiling, kind="stable")
        for chunk in np.array_split(order, 1 + len(order) // _COLUMNS_AT_ONCE):
            seen, wanted = 0, 4
            # A column stays while its furthest neighbour so far would still make the list.
            while len(chunk := chunk[ceiling[chunk] > self.threshold]) and seen < len(rows):
                ranks = np.arange(seen, min(wanted, len(rows))) + 1
                reach = np.sqrt(ceiling[chunk].max() - self.threshold)
                queries = np.column_stack([columns[chunk], np.zeros(len(chunk))])
                distance, row = tree.query(queries, ranks, distance_upper_bound=reach)
                eta = ceiling[chunk, None] - np.square(distance)
                at = np.nonzero(eta > self.threshold)
                self._offer(row[at], chunk[at[0]], eta[at])
                chunk, seen, wanted = chunk[eta[:, -1] > self.threshold], wanted, 2 * wanted

    def _offer(self, row: np.ndarray, column: np.ndarray, eta: np.ndarray) -> None:
        if not len(row):
            return
        is_open = (self.counts[row, column] == 0) & self.block.pairs.observed[row]
        if self.block.pairs.within:
            is_open &= self.block.pairs.observed[column]
            is_open &= row < column if self.block.pairs.symmetric else row != column
        row, column, eta = (
            np.concatenate([old, new[is_open]])
            for old, new in ((self.row, row), (self.column, column), (self.eta, eta))
        )
        kept = (
            np.sort(np.argpartition(-eta, self.size)[: self.size]) if len(eta) > self.size else ...
        )
        self.row, self.column, self.eta = row[kept], column[kept], eta[kept]
