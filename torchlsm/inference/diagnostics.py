"""Whether chains have mixed: rank-normalised R-hat and bulk ESS (Vehtari et al., 2021)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri, stdtrit
from torch import Tensor

from torchlsm.model.joint import JointModel
from torchlsm.model.layers import LAYER_WEIGHTS, untagged
from torchlsm.model.tensors import Values

DISTANCES = "distances"
DISAGREEING = 1.25  # an R-hat from which chains are still on their way, or in different modes
_MOST_PAIRS = 1000
_WORST_SHARE = 0.05  # of the distances, which may fall short
MOST_DIVERGENT = 0.05
NORMAL_95 = 1.959964


@dataclass(frozen=True)
class Standard:
    """What every coefficient must reach; scales and distances need a quarter of its ESS."""

    r_hat: float
    ess: float
    binds_scales: bool = True


# Langevin's runs are short. Its intervals are widened for that, so its chains need only agree,
# and not on a scale that matters to nothing else, such as a tail that is all but absent.
STANDARDS = {"hmc": Standard(1.05, 400), "langevin": Standard(1.5, 0, False)}


def diagnose_posterior(
    model: JointModel, method: str, draws: Values, n_chains: int, divergences: int
) -> pd.DataFrame:
    if method not in STANDARDS:
        columns = ["r_hat", "ess", "divergences", "converged"]
        return pd.DataFrame(columns=columns, dtype=float).rename_axis("quantity")
    return diagnose(model, draws, n_chains, STANDARDS[method], divergences)


def diagnose(
    model: JointModel, draws: Values, n_chains: int, standard: Standard, divergences: int = 0
) -> pd.DataFrame:
    """A row for each coefficient and scale, and one for the worst twentieth of ego distances."""
    coefficients = model.coefficients
    scales = {name: one for name, (one, _) in scalars(model, draws).items()}
    scales = {name: one for name, one in scales.items() if (one != one[0]).any() or n_chains == 1}
    named = torch.cat([coefficients.of(draws), *(one[:, None] for one in scales.values())], 1)
    table = pd.DataFrame(mixing(named, n_chains), [*coefficients.labels, *scales], ["r_hat", "ess"])
    if len(model.network.egos) > 1:
        r_hat, ess = mixing(_distances(model, draws["z"]), n_chains).T
        worst = np.sort(r_hat)[int(len(r_hat) * (1 - _WORST_SHARE))], np.quantile(ess, _WORST_SHARE)
        table = pd.concat([table, pd.DataFrame([worst], [DISTANCES], table.columns)])
    needed = np.where(np.arange(len(table)) < len(coefficients.labels), 1, 0.25) * standard.ess
    is_sound = divergences <= MOST_DIVERGENT * len(draws["z"])
    converged = (table["r_hat"] <= standard.r_hat) & (table["ess"] >= needed)
    if not standard.binds_scales:
        converged |= table.index.isin(list(scales))
    converged &= is_sound
    return table.assign(divergences=divergences, converged=converged).rename_axis("quantity")


def scalars(model: JointModel, draws: Values) -> dict[str, tuple[Tensor, bool]]:
    """The scalar unknowns that are no coefficients, by the names under which they are reported,
    and whether each is held as a logarithm."""
    layers, factors = model.network.layers, model.coefficients.factors
    found = {
        untagged(name.replace("log_", ""), layers): (value, "log_" in name)
        for name, value in draws.items()
        if value.ndim == 1 and name not in factors
    }
    if LAYER_WEIGHTS in draws:
        slopes = model.layer_slopes(draws).to(draws["z"]).unbind(-1)
        found |= {f"slope[{k}]": (one, True) for k, one in zip(layers, slopes, strict=True)}
    return found


def mixing(draws: Tensor, n_chains: int) -> np.ndarray:
    """R-hat and ESS of each column, from rounds of all chains. Chains that never move fail."""
    from pyro.ops.stats import autocovariance, gelman_rubin  # Pyro is slow to import

    rounds = draws.detach().cpu().double().unflatten(0, (-1, n_chains))
    half = len(rounds) // 2
    split = torch.cat([rounds[:half], rounds[-half:]], 1)
    bulk = _normal_scores(split)
    folded = _normal_scores((split - split.flatten(0, 1).median(0).values).abs())
    r_hat = torch.maximum(gelman_rubin(bulk, 1, 0), gelman_rubin(folded, 1, 0))
    # Geyer's monotone sum. Pyro's own ESS comes out too high when correlations last long.
    shrink = 1 - torch.arange(half, device="cpu")[:, None] / half
    covariances = autocovariance(bulk).nan_to_num().mean(1) * shrink
    within = covariances[0] * half / (half - 1)
    correlations = 1 - (within - covariances) / (covariances[0] + bulk.mean(0).var(0))
    correlations[0] = 1
    pairs = correlations[: half // 2 * 2].unflatten(0, (-1, 2)).sum(1)
    time = 2 * pairs.clamp(min=0).cummin(0).values.sum(0) - 1
    ess = len(draws) / time.clamp(min=1 / np.log10(len(draws)))
    moves = (split != split[:1]).any(0).any(0)
    return torch.stack(
        [r_hat.where(moves & (r_hat > 0), torch.inf), ess.where(moves, 0)], 1
    ).numpy()


def widenings(table: pd.DataFrame, method: str, distinct: float) -> dict[str, float]:
    """For each row that has not converged, and for Langevin's few draws of any scalar.

    Chains that disagree are only as independent as their starts, of which a share is ``distinct``.
    """
    ess = table["ess"] * np.where(table["r_hat"] > DISAGREEING, distinct, 1)
    is_short = ~table["converged"] | ((table.index != DISTANCES) & (method == "langevin"))
    return dict(
        zip(table.index[is_short], widening(ess[is_short].to_numpy()).tolist(), strict=True)
    )


def widening(ess: np.ndarray) -> np.ndarray:
    """Of a 95% interval whose centre and width are themselves estimated from so few draws."""
    ess = np.maximum(ess, 3)
    return stdtrit(ess - 1, 0.975) * np.sqrt(1 + 1 / ess) / NORMAL_95


def _distances(model: JointModel, egos: Tensor) -> Tensor:
    n, rng = egos.shape[1], np.random.default_rng(0)
    if n * (n - 1) <= 2 * _MOST_PAIRS:
        first, second = np.triu_indices(n, 1)
    else:
        first = rng.integers(n, size=_MOST_PAIRS)
        second = (first + rng.integers(1, n, _MOST_PAIRS)) % n
    return model.geometry.distance(egos[:, first].to(model.like), egos[:, second].to(model.like))


def _normal_scores(draws: Tensor) -> Tensor:
    """Of their ranks among all chains."""
    flat = draws.flatten(0, 1).T.contiguous().numpy()
    ranks, scores = np.arange(1, flat.shape[1] + 1), np.empty_like(flat)
    np.put_along_axis(
        scores, flat.argsort(), ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4))[None], 1
    )
    return torch.from_numpy(scores).T.reshape(draws.shape)
