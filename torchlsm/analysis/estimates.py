"""Coefficients and distances, summarised over the posterior."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchlsm.data.rows import as_table, named_axes
from torchlsm.data.slices import Rows
from torchlsm.inference.diagnostics import DISTANCES, NORMAL_95, scalars
from torchlsm.inference.posterior import Posterior
from torchlsm.limits import batch_sizes, check_dense
from torchlsm.model.geometries import Radial
from torchlsm.model.joint import JointModel
from torchlsm.model.tensors import Values, as_batch
from torchlsm.model.walks import DRIFT, walk_basis

COLUMNS = ["mean", "sd", "lower", "upper"]
_MANY_DRAWS = 100
_NUMBERS_AT_ONCE = 2**22
_PAIRS_AT_ONCE = 2**16  # whose values in every draw are held together

PairQuantity = Callable[[Rows], Callable[[Values], Tensor]]  # gives (states, pairs)


def ego_draws(posterior: Posterior) -> Iterator[np.ndarray]:
    """The egos' positions in one draw after another, each in its own rotation."""
    for values in posterior.summary_states(alters=False):
        yield from values["z"].detach().cpu().numpy()


def summarise_draws(draws: Tensor) -> np.ndarray:
    """Mean, standard deviation and 95% interval of each column of (draws, quantities)."""
    # Among few draws, only this rule leaves a further one its 95% chance of lying inside.
    rows: list[np.ndarray] = []
    rule: Any = "weibull" if len(draws) < _MANY_DRAWS else "linear"
    places = np.quantile(np.arange(len(draws)), [0.025, 0.975], method=rule)  # sorting is quicker
    for part in draws.split(_NUMBERS_AT_ONCE // len(draws), dim=1):
        values = np.sort(part.T.contiguous().cpu().numpy()).astype(float)
        low, high = values[:, np.floor(places).astype(int)], values[:, np.ceil(places).astype(int)]
        interval = low + (high - low) * (places % 1)
        rows.append(np.column_stack([values.mean(1), values.std(1, ddof=1), interval]))
    return np.concatenate(rows)


def coefficients(posterior: Posterior) -> pd.DataFrame:
    model = posterior.model
    if posterior.draws:
        values = _widened(
            posterior,
            model.coefficients.labels,
            summarise_draws(model.coefficients.of(posterior.draws)),
        )
    else:
        belief = posterior.belief()
        mean, sd = model.coefficients.of(belief), model.coefficients.of(belief, True).sqrt()
        table = torch.stack([mean, sd, mean - NORMAL_95 * sd, mean + NORMAL_95 * sd], 1)
        values = table.cpu().numpy()
    return pd.DataFrame(values, pd.Index(model.coefficients.labels, name="term"), COLUMNS)


def period_intercepts(posterior: Posterior) -> pd.DataFrame:
    """Each intercept in each period, as ``alpha[period]``."""
    model, periods = posterior.model, posterior.model.network.periods
    labels = model.coefficients.labels[: len(model.intercept_walks)]
    basis = model.like.new_tensor(walk_basis(len(periods)))

    def by_period(values: Values) -> Tensor:
        means = model.coefficients.of(values).unbind(-1)
        walks = (values[name] @ basis.T for name in model.intercept_walks)
        return torch.cat(
            [mean[:, None] + path for mean, path in zip(means, walks, strict=False)], 1
        )

    table = summarise_draws(torch.cat(list(map(by_period, posterior.summary_states(alters=False)))))
    table = _widened(posterior, [label for label in labels for _ in periods], table)
    names = [f"{label}[{period}]" for label in labels for period in periods]
    return pd.DataFrame(table, pd.Index(names, name="term"), COLUMNS)


def scales(posterior: Posterior) -> pd.DataFrame:
    """Every scalar unknown that is no coefficient. Without draws, each is a point estimate."""
    values, rows = as_batch(posterior.centre()) | posterior.draws, {}
    for name, (own, is_log) in scalars(posterior.model, values).items():
        drawn, undo = own.expand(max(len(own), 2))[:, None], torch.exp if is_log else torch.clone
        row = summarise_draws(undo(drawn))[0]
        row[2:] = undo(torch.from_numpy(_widened(posterior, [name], summarise_draws(drawn))[0, 2:]))
        rows[name] = row if row[2] < row[3] else [row[0], *[np.nan] * 3]
    return pd.DataFrame.from_dict(rows, "index", columns=COLUMNS).rename_axis("scale")


def _widened(posterior: Posterior, names: list[str], table: np.ndarray) -> np.ndarray:
    """Rows of ``summarise_draws``, allowing for the error that few effective draws leave."""
    factor = np.array([posterior.widening.get(name, 1.0) for name in names])[:, None]
    mean, sd, interval = np.split(table, [1, 2], axis=1)
    return np.hstack([mean, sd * factor, interval + (factor - 1) * (interval - mean)])


def distances(posterior: Posterior, pairs: Any) -> pd.DataFrame:
    if pairs is None:
        egos = np.array(posterior.model.network.egos, dtype=object)
        check_dense(len(egos) ** 2 * 10, "A table of all distances", "name the pairs that you need")
        pairs = egos[np.column_stack(np.triu_indices(len(egos), 1))]

    table = pair_table(posterior, pairs, partial(_distances, posterior.model), any_egos=True)
    if DISTANCES in posterior.widening:
        table[:] = _widened(posterior, [DISTANCES], table.to_numpy()).clip(0)
    return table


@torch.no_grad()
def fading(posterior: Posterior) -> list[float]:
    """What is left of exp(η) in the first block at distances 1 and 2, if only distance matters."""
    model = posterior.model
    centre = {name: value for name, value in posterior.centre().items() if name != DRIFT}
    if not isinstance(model.geometry, Radial):
        return []
    points = model.like.new_zeros(3, model.options.dim)
    points[:, 0] = points.new_tensor([0, 1, 2])
    block = replace(model.blocks[0], terms=[])
    eta = block.predictor(centre | {"z": points, "w": points}).closeness(slice(1), slice(3))[0]
    return (eta[1:] - eta[0]).exp().tolist()


def _distances(model: JointModel, rows: Rows) -> Callable[[Values], Tensor]:
    """Without a period, an ego is at its mean position."""
    n, frames = len(model.network.egos), len(model.paths) * model.drifts
    frame = np.where(model.drifts, rows.period + 1, 0)
    ends = np.sort(rows.ends, 0) if (rows.ends >= n).any() else rows.ends
    first, second = torch.as_tensor(
        ends + n * np.where(ends < n, frame, frames), device=model.like.device
    )

    def distances(values: Values) -> Tensor:
        clouds = [values["z"], *[model.paths(values).flatten(1, 2)] * model.drifts]
        points = torch.cat([*clouds, values["w"]] if "w" in values else clouds, 1)
        runs = batch_sizes(len(first), len(points))
        parts = zip(first.split(runs), second.split(runs), strict=True)
        return torch.cat([model.geometry.distance(points[:, i], points[:, j]) for i, j in parts], 1)

    return distances


def located(
    posterior: Posterior, pairs: Any, any_egos: bool = False
) -> tuple[pd.MultiIndex, list[tuple[bool, np.ndarray, Rows]]]:
    """The pairs as an index; and those without an alter and those with one, and where they are."""
    network = posterior.model.network
    table = as_table(pairs)
    rows, axes = network.rows(table, any_egos), named_axes(table, network.axes)
    levels = [*table.iloc[:, :2].astype(str).to_numpy().reshape(-1, 2).T]
    levels += [np.array(network.axes[axis], object)[getattr(rows, axis)] for axis in axes]
    has_alter = rows.ends.max(0) >= len(network.egos)
    parts = ((alters, np.flatnonzero(has_alter == alters)) for alters in (False, True))
    return (
        pd.MultiIndex.from_arrays(levels, names=["source", "target", *axes]),
        [(alters, at, rows.take(at)) for alters, at in parts if len(at)],
    )


@torch.no_grad()
def pair_table(
    posterior: Posterior, pairs: Any, quantity: PairQuantity, any_egos: bool = False
) -> pd.DataFrame:
    index, parts = located(posterior, pairs, any_egos)
    table = np.zeros((len(index), len(COLUMNS)))
    for alters, at, rows in parts:
        for start in range(0, len(at), _PAIRS_AT_ONCE):
            own = quantity(rows.take(run := slice(start, start + _PAIRS_AT_ONCE)))
            drawn = [own(values).float() for values in posterior.summary_states(alters)]
            table[at[run]] = summarise_draws(torch.cat(drawn))
    return pd.DataFrame(table, index, COLUMNS)
