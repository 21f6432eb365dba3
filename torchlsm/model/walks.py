"""Random walks over the periods: of positions, of activity and of intercepts.

Each unknown keeps its name for its mean over time, and a walk adds a path that averages zero. That
path is held by its cosine coefficients. They are independent under the prior, like the steps, and
unlike the steps they nearly stay so given the data, which suits both the guide and the samplers.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchlsm.model.latents import Effects, Latent
from torchlsm.model.priors import Gaussian, LogScale
from torchlsm.model.tensors import Values, keep

DRIFT, ACTIVITY_DRIFTS = "drift", ("activity_in_ego_drift", "activity_in_alter_drift")
_START_STEP = 0.25
_FREEDOM = 4.0  # the degrees of freedom of the egos' own steps


def walk_basis(n_periods: int) -> np.ndarray:
    """B, (periods, periods − 1): if c is standard normal, so are the steps of B·c."""
    angles = np.pi * np.arange(1, n_periods) / n_periods
    cosines = np.cos((np.arange(n_periods)[:, None] + 0.5) * angles) * np.sqrt(2 / n_periods)
    return cosines / (2 * np.sin(angles / 2))


def walk(name: str, information: Any, kind: type[Effects] = Effects) -> tuple[Effects, Latent]:
    """A walk's coefficients and its log step, from the ``information`` (periods, ...) on it."""
    information = np.asarray(information, float)
    on_coefficients = np.tensordot(walk_basis(len(information)).T ** 2, information, 1)
    step = f"{name}_log_step"
    return (
        kind(name, Gaussian(0.0, _START_STEP**2, step), on_coefficients),
        Latent(step, LogScale(), 0.0, np.log(_START_STEP)),
    )


class Drift(Effects):
    """The walks of positions, (periods − 1, N, D). The bound needs egos to share variances.

    Each ego has a step of its own around the learned one, so that one can jump while the others
    stand still. With that integrated out, an ego's coefficients follow a multivariate Student's t.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.raw_scale = nn.Parameter(self.pooled(self.raw_scale.detach()))

    def log_prior(self, values: Values) -> Tensor:
        """It is convex in the squares, so given variances this is a lower bound."""
        log_step, n = values[self.scale_name], self._numbers
        ratio = self._own_squares(values) * (-2 * log_step).exp()[..., None] / _FREEDOM
        each = (
            math.lgamma((_FREEDOM + n) / 2)
            - math.lgamma(_FREEDOM / 2)
            - n / 2 * math.log(_FREEDOM * math.pi)
        )
        return (each - (_FREEDOM + n) / 2 * ratio.log1p()).sum(-1) - self.size * log_step

    def own_steps(self, values: Values) -> Tensor:
        """(..., N), given each ego's path."""
        typical = _FREEDOM * (2 * values[self.scale_name]).exp()[..., None]
        return ((typical + self._own_squares(values)) / (_FREEDOM + self._numbers)).sqrt()

    def squares(self, values: Values) -> Tensor:
        """With each ego weighted as EM weights it for the common step."""
        weights = (values[self.scale_name].exp()[..., None] / self.own_steps(values)).square()
        return (self._own_squares(values) * weights).sum(-1)

    def draw_from_prior(self, values: Values, batch: tuple[int, ...]) -> Tensor:
        chi_squared = torch.distributions.Chi2(_FREEDOM).sample((*batch, 1, self.shape[1], 1))
        noise = torch.randn(*batch, *self.shape) * (_FREEDOM / chi_squared).sqrt()
        return noise.to(self.information) * values[self.scale_name].exp()[..., None, None, None]

    @property
    def _numbers(self) -> int:
        return self.shape[0] * self.shape[2]

    def _own_squares(self, values: Values) -> Tensor:
        squares, variance = values[self.name].square(), values.get(f"{self.name}.variance")
        return (squares if variance is None else squares + variance).sum((-3, -1))

    def pooled(self, by_element: Tensor) -> Tensor:
        return by_element.mean((-2, -1), keepdim=True)

    @property
    def variance(self) -> Tensor:
        return (2 * self.raw_scale).exp().expand(*self.raw_scale.shape[:-2], *self.shape[1:])

    def entropy(self, values: Values) -> Tensor:
        return self.raw_scale.sum((-3, -2, -1)) * (self.size / self.shape[0])

    def curvatures(self) -> Values:
        shared = torch.full_like(self.pooled(self.information), 2 * self.size / self.shape[0])
        return super().curvatures() | {"raw_scale": shared}


class InPeriod(nn.Module):
    """A view of a state, or a belief, in which ``z`` is where the egos are in one period."""

    weights: Tensor

    def __init__(self, weights: np.ndarray) -> None:
        super().__init__()
        keep(self, weights=weights)

    def forward(self, values: Values) -> Values:
        if (drift := values.get(DRIFT)) is None:
            return values
        seen = {
            "z": values["z"] + (self.weights @ drift.flatten(-2)).unflatten(-1, drift.shape[-2:])
        }
        if "z.covariance" in values:
            variance = self.weights.square() @ values[f"{DRIFT}.variance"].mean(-2)
            seen["z.covariance"] = values["z.covariance"] + torch.diag_embed(variance)
        return values | seen


class Paths(nn.Module):
    """The egos' positions in every period, (..., periods, N, D). Without drift there is one."""

    basis: Tensor
    tapped: Tensor | None

    def __init__(self, tapped: np.ndarray | None) -> None:
        super().__init__()
        keep(self, basis=walk_basis(1 if tapped is None else len(tapped)))
        keep(self, tapped=None if tapped is None else tapped[..., None] * 1.0)

    def __len__(self) -> int:
        return len(self.basis)

    def forward(self, values: Values) -> Tensor:
        egos = values["z"][..., None, :, :]
        if (drift := values.get(DRIFT)) is None:
            return egos
        return egos + (self.basis @ drift.flatten(-2)).unflatten(-1, drift.shape[-2:])

    def facing_alters(self, values: Values) -> Tensor:
        """As one cloud, period after period. An ego that is not tapped waits at the origin."""
        if DRIFT not in values:
            return values["z"]
        return (self(values) * self.tapped).flatten(-3, -2)


def turned(values: Values, rotation: Tensor) -> Values:
    """With every map turned, each by its own rotation if there is a batch of those."""
    turns = {"z": rotation, "w": rotation, DRIFT: rotation[..., None, :, :]}
    return values | {name: values[name] @ turn for name, turn in turns.items() if name in values}
