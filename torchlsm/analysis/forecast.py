"""The ties of the period after the last."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchlsm.analysis.chances import Chances
from torchlsm.analysis.estimates import COLUMNS, located, summarise_draws
from torchlsm.analysis.links import candidates, chosen_blocks
from torchlsm.data.slices import Rows
from torchlsm.errors import InputError
from torchlsm.inference.posterior import Posterior
from torchlsm.model.block import Block
from torchlsm.model.joint import JointModel
from torchlsm.model.persistence import History, Remembering, Unacquainted
from torchlsm.model.tensors import Values
from torchlsm.model.walks import ACTIVITY_DRIFTS, DRIFT, Drift, walk_basis

_RECENT = 3  # periods whose median gives the next one's intercepts, since the last may be cut short


def forecast(posterior: Posterior, pairs: Any) -> pd.Series:
    """For rows of two labels, and then a layer if the tie must be of that kind."""
    index, parts = located(posterior, pairs)
    if "period" in index.names:
        raise InputError("A forecast is for the period after the last; leave the period out.")
    means = np.zeros(len(index))
    for alters, at, rows in parts:
        means[at] = _chances(posterior.model, rows).mean(_next_states(posterior, alters))
    return pd.Series(means, index, name="probability")


def likeliest(posterior: Posterior, top: int, kind: str | None, new: bool) -> pd.DataFrame:
    """``new`` keeps to pairs that have had no tie."""
    network, blocks = posterior.model.network, _next_blocks(posterior.model)
    chosen = {block.pairs for block in chosen_blocks(posterior.model, kind)}
    table = candidates(posterior, [one for one in blocks if one.pairs in chosen], top, new)
    table = table.assign(probability=forecast(posterior, table[["source", "target"]]).to_numpy())
    table = table.nlargest(top, "probability")
    index, parts = located(posterior, table[["source", "target"]])
    spread, last = np.zeros((len(table), len(COLUMNS))), np.full(len(table), "", object)
    for alters, at, rows in parts:
        drawn = map(_chances(posterior.model, rows), _next_states(posterior, alters))
        spread[at] = summarise_draws(torch.cat(list(drawn)))
        for one, places in zip(
            network.slices, rows.by_slice(network.slices, len(network.egos)), strict=True
        ):
            for name, (own, row, column) in places.items():
                if len(own):
                    is_tied = one.blocks[name].counts[row, column] > 0
                    last[at[own[is_tied]]] = network.periods[one.period]
    found = pd.DataFrame(spread, index, COLUMNS).rename(columns={"mean": "probability"})
    return found.drop(columns="sd").assign(kind=table["kind"].to_numpy(), last_tied=last)


def _chances(model: JointModel, rows: Rows) -> Chances:
    last = np.full_like(rows.period, len(model.network.periods) - 1)
    return Chances(model, rows._replace(period=last), _next_blocks(model))


def _next_blocks(model: JointModel) -> list[Block]:
    """Those of the last period, remembering it too."""
    last, blocks = len(model.network.periods) - 1, []
    for block in (one for one in model.blocks if one.pairs.period == last):
        series = [one.pairs for one in model.blocks if one.pairs.series == block.pairs.series]
        terms = [
            Remembering(term.name, History.of(block.pairs.shape, series).codes).to(model.like)
            if isinstance(term, Remembering)
            else term
            for term in block.terms
            if not isinstance(term, Unacquainted)
        ]
        blocks.append(replace(block, terms=terms))
    return blocks


def _next_states(posterior: Posterior, alters: bool) -> Iterator[Values]:
    """Draws in which each walk, where it ends, is where it will be a period later."""
    model, generator = posterior.model, posterior.model.generator(0)
    basis = model.like.new_tensor(walk_basis(len(model.network.periods)))
    lift = basis[-1] / basis[-1].square().sum()  # the coefficients that move the end by 1
    for values in posterior.summary_states(alters):
        for name in (name for name in (DRIFT, *ACTIVITY_DRIFTS) if name in values):
            own, latent = values[name], model.latents[name]
            noise = torch.empty_like(own[:, :1]).normal_(generator=generator)
            if isinstance(latent, Drift):
                step = latent.own_steps(values)[:, None, :, None] * noise * lift[:, None, None]
            else:  # it leaves E exp(activity) as it is, as earlier intercepts have done
                size = values[latent.scale_name].exp()[:, None, None]
                step = size * (noise - size / 2) * lift[:, None]
            values[name] = own + step
        for name in model.intercept_walks:
            recent = values[name] @ basis[-_RECENT:].T
            values[name] = values[name] + (recent.quantile(0.5, 1) - recent[:, -1])[:, None] * lift
        yield values
