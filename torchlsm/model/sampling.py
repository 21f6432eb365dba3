"""Networks drawn from given states of the model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchlsm.data.nearby import draw_nearby
from torchlsm.data.network import EgoNetwork, Ties
from torchlsm.data.slices import Slice
from torchlsm.model.block import Block, Predictor
from torchlsm.model.contacts import FromContacts
from torchlsm.model.families import FAMILIES
from torchlsm.model.geometries import BOUNDED, Radial, Squared
from torchlsm.model.joint import JointModel
from torchlsm.model.pairs import Pairs
from torchlsm.model.persistence import Remembering
from torchlsm.model.tensors import Values, member

_SURE = 30.0  # a hazard −log P(no tie) past which a tie is certain to rounding
_PAIRS_AT_ONCE = 2**20

Counts = dict[tuple[int, int, str], list[sparse.csr_array]]  # by period, layer and block; by state


def sample_networks(
    model: JointModel, states: Iterable[Values], generator: torch.Generator
) -> Iterator[EgoNetwork]:
    """One network for each state. Alters are drawn given that they pass the selection rule."""
    network = replace(model.network, notes=("Simulated from a fitted model.",), events=None)
    cells = len(network.egos) * len(network.labels) * len(network.every_slice)
    at_once, alter_blocks = (
        max(1, _PAIRS_AT_ONCE // cells),
        list(map(_as_collected, model.alter_blocks)),
    )
    of_contacts = {term for term in model.modules() if isinstance(term, FromContacts)}
    for batch in states:
        for start in range(0, len(batch["z"]), at_once):
            values = member(batch, slice(start, start + at_once))
            drawn = [network] * len(values["z"])
            drawn = _with(drawn, _draw(alter_blocks, values, model.options.min_degree, generator))
            if not of_contacts:
                yield from _with(drawn, _among_egos(model.ego_blocks, values, generator))
                continue
            for k, one in enumerate(drawn):
                given: Any = {term: term.given(one.contacts, model.like) for term in of_contacts}
                blocks = [
                    replace(block, terms=[given.get(term, term) for term in block.terms])
                    for block in model.ego_blocks
                ]
                yield from _with(
                    [one], _among_egos(blocks, member(values, slice(k, k + 1)), generator)
                )


def _as_collected(block: Block) -> Block:
    """With its held-out pairs back, since an alter could enter through those."""
    pairs, ties = block.pairs, block.pairs.ties
    if not ties.held_out.nnz:
        return block
    place = {name: getattr(pairs, name) for name in ("period", "layer", "tag", "observed")}
    whole = Pairs(
        pairs.name, Ties.of(ties.counts, ties.never_seen), block.family, pairs.directed, **place
    )
    return replace(block, pairs=whole.to(pairs.count))


def _with(networks: list[EgoNetwork], counts: Counts) -> list[EgoNetwork]:
    """Each network with the counts that were drawn from its own state."""

    def renewed(one: Slice, k: int) -> Slice:
        drawn = (name for name in one.blocks if (*one[:2], name) in counts)
        new = {name: one.blocks[name].with_counts(counts[*one[:2], name][k]) for name in drawn}
        return one._replace(blocks={**one.blocks, **new})

    if not counts:
        return networks
    return [
        network.with_slices(renewed(one, k) for one in network.every_slice)
        for k, network in enumerate(networks)
    ]


def _among_egos(blocks: list[Block], values: Values, generator: torch.Generator) -> Counts:
    counts: Counts = {}
    for layer in dict.fromkeys(block.pairs.layer for block in blocks):
        counts |= _draw([one for one in blocks if one.pairs.layer == layer], values, 0, generator)
    return counts


@torch.no_grad()
def _draw(
    blocks: list[Block], values: Values, min_degree: int, generator: torch.Generator
) -> Counts:
    """For blocks of one shape, in the order of their periods."""
    predictors = [block.afresh().predictor(values) for block in blocks]
    persistence = {
        block.pairs.series: term.added(values)
        for block in blocks
        for term in block.terms
        if isinstance(term, Remembering)
    }
    found: list[list[tuple[Tensor, Tensor]]] = []
    if len(values["z"]) == 1 and not (min_degree or persistence):
        found = [_nearby(eta, generator) for eta in predictors]
    if not (found and all(found)):
        found = _visit_every_pair(predictors, min_degree, persistence, generator)
    return {
        (eta.pairs.period, eta.pairs.layer, eta.pairs.name): _matrices(eta, own, generator)
        for eta, own in zip(predictors, found, strict=True)
    }


def _visit_every_pair(
    predictors: list[Predictor], min_degree: int, persistence: Values, generator: torch.Generator
) -> list[list[tuple[Tensor, Tensor]]]:
    found: list[list[tuple[Tensor, Tensor]]] = [[] for _ in predictors]
    others = sum(len(eta.rows) for eta in predictors[1:])
    cuts = list(predictors[0].strips(others)) if predictors else []
    for parts in zip(*(eta.tiles(cuts) for eta in predictors), strict=True):
        strip, etas = parts[0][0], [eta for _, eta in parts]
        chances = torch.stack(
            [one.probability(eta) for one, eta in zip(predictors, etas, strict=True)]
        )
        tied = _uniform(chances, generator) < chances
        if min_degree:
            unseen = tied.any(0).sum(-2) < min_degree
            tied.mT[:, unseen] = _ties_given_degree(chances.mT[:, unseen], min_degree, generator)
        if persistence:
            _persist_(predictors, etas, tied, persistence, generator)
        for own, mask, eta in zip(found, tied, etas, strict=True):
            where = mask.nonzero()
            at_ties = eta[tuple(where.T)]
            where[:, 2] += strip.start
            own.append((where, at_ties))
    return found


def _persist_(
    predictors: list[Predictor],
    etas: list[Tensor],
    tied: Tensor,
    added: Values,
    generator: torch.Generator,
) -> None:
    """Draw each pair again in the periods after its first tie, which alone decides who is seen."""
    history: dict[str, tuple[Tensor, Tensor]] = {}
    for one, eta, now in zip(predictors, etas, tied, strict=True):
        series = one.pairs.series
        last, ever = history.get(series, (torch.zeros_like(now),) * 2)
        if series in added:
            if_last, if_earlier = added[series].T[..., None, None]
            eta += ever * torch.where(last, if_last, if_earlier)
            now.copy_(torch.where(ever, _uniform(eta, generator) < one.probability(eta), now))
        history[series] = now | (last & eta.isinf()), now | ever


def _nearby(eta: Predictor, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
    """The ties of one state without visiting every pair; nothing if the block is unsuited."""
    if eta.terms or type(eta.geometry) not in BOUNDED or type(eta.family) not in FAMILIES.values():
        return []
    like, pairs = eta.rows, eta.pairs
    sides = [
        (points[0].T.cpu().numpy(), offset[0].expand(points.shape[-1]).cpu().numpy())
        for points, offset in ((eta.rows, eta.row_offset), (eta.columns, eta.column_offset))
    ]

    def hazard(values: np.ndarray) -> np.ndarray:
        return eta.hazard(like.new_tensor(values)).flatten().cpu().numpy()

    def tail(squared: np.ndarray) -> np.ndarray:
        unknowns = {name: eta.values[name].cpu() for name in eta.geometry.unknowns}
        return cast(Radial, eta.geometry).profile(torch.from_numpy(squared), **unknowns).numpy()

    seed = int(torch.randint(2**62, (), generator=generator, device=like.device))
    rng, profile = (
        np.random.default_rng(seed),
        np.negative if type(eta.geometry) is Squared else tail,
    )
    found = draw_nearby(sides[0], sides[1], hazard, pairs.symmetric, rng, profile, _PAIRS_AT_ONCE)
    if found is None:
        return []
    row, column = (torch.as_tensor(one, device=like.device) for one in found)
    hidden = pairs.hidden_row * pairs.n_columns + pairs.hidden_column
    counted = ~torch.isin(row * pairs.n_columns + column, hidden)
    counted &= (row != column) | (not pairs.within)
    if pairs.presence is not None:
        counted &= pairs.presence[row] * (pairs.presence[column] if pairs.within else 1) > 0
    row, column = row[counted], column[counted]
    where = torch.stack([torch.zeros_like(row), row, column], 1)
    return [(where, eta(row[None], column[None]).flatten())]


def _ties_given_degree(chances: Tensor, min_degree: int, generator: torch.Generator) -> Tensor:
    """Ties (blocks, alters, egos), given that each alter has ``min_degree`` distinct egos.

    The first ``min_degree`` contacts are placed one after another, each with the odds that the
    rest can still follow; later egos are free. No draw is rejected, however unlikely the rule.
    """
    hazards = -torch.log1p(-chances.double()).clamp(-_SURE, 0)
    contact = hazards.sum(0)
    odds = contact.expm1()
    # ahead[k][i] ∝ P(no contact before ego i, and at least k + 1 contacts from i on)
    later, ahead = (-contact.cumsum(-1)).exp(), []
    for _ in range(min_degree):
        ahead.append((odds * later).flip(-1).cumsum(-1).flip(-1))
        later = torch.nn.functional.pad(ahead[-1][:, 1:], (0, 1))
    n_egos = contact.shape[-1]
    forced = torch.zeros_like(contact, dtype=torch.bool)
    first_free = torch.zeros_like(contact[:, :1], dtype=torch.long)
    for mass in reversed(ahead):
        available = mass.gather(-1, first_free.clamp(max=n_egos - 1))
        chosen = ((mass > _uniform(available, generator) * available).sum(-1, True) - 1).clamp(0)
        forced.scatter_(-1, chosen, True)
        first_free = chosen + 1
    allowed = forced | (torch.arange(n_egos, device=forced.device) >= first_free)
    tied = []
    for hazard, remaining in zip(hazards, hazards.flip(0).cumsum(0).flip(0), strict=True):
        chance = -torch.expm1(-hazard)
        given_contact = chance / -torch.expm1(-remaining)
        tied.append(allowed & (_uniform(chance, generator) < chance.where(~forced, given_contact)))
        forced &= ~tied[-1]
    return torch.stack(tied)


def _matrices(
    predictor: Predictor, ties: list[tuple[Tensor, Tensor]], generator: torch.Generator
) -> list[sparse.csr_array]:
    """From each tile's (state, row, column) of its ties, and η at them."""
    where, eta = map(torch.cat, zip(*ties, strict=True))
    family, pairs = predictor.family, predictor.pairs
    parameters = {name: predictor.values[name][where[:, 0]] for name in family.parameters}
    counts = family.count_given_tie(eta, _uniform(eta, generator), **parameters).cpu().numpy()
    state, row, column = where.T.cpu().numpy()
    if pairs.symmetric:
        state, counts = np.tile(state, 2), np.tile(counts, 2)
        row, column = np.concatenate([row, column]), np.concatenate([column, row])
    n_states, n_rows = len(predictor.rows), pairs.n_rows
    shape = n_states * n_rows, pairs.n_columns
    stacked = sparse.csr_array((counts, (state * n_rows + row, column)), shape)
    return [stacked[k * n_rows : (k + 1) * n_rows] for k in range(n_states)]


def _uniform(like: Tensor, generator: torch.Generator) -> Tensor:
    return like.new_empty(like.shape).uniform_(generator=generator)
