"""A simulated investigation, as a call log, with a story planted in it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

_GROUPS, _GROUP_SIZE, _PEOPLE, _DAYS = 3, 8, 1200, 120
_CHANGE, _OVERLAP = 70, 4  # the day on which a phone is changed, and days on which both are used


@dataclass(frozen=True)
class Case:
    """``log`` has the columns caller, callee and time. The rest is what was planted."""

    log: pd.DataFrame
    egos: list[str]
    groups: list[list[str]]
    leader: str
    broker: str
    supplier: str
    service: str
    handover: tuple[str, str]

    @property
    def story(self) -> str:
        groups = "; ".join(f"{group[0]} to {group[-1]}" for group in self.groups)
        return (
            f"Simulated data: these are not real people. Planted in them are three groups "
            f"({groups}), a leader ({self.leader}), a broker between the groups ({self.broker}), "
            f"a change of phone (from {' to '.join(self.handover)}), an untapped supplier "
            f"({self.supplier}) and a voicemail number ({self.service})."
        )


def simulate_case(seed: int = 0) -> Case:
    """Four months of calls on 26 tapped lines."""
    rng, n = np.random.default_rng(seed), _GROUPS * _GROUP_SIZE + 1
    leader, changer, broker, supplier, service = 0, _GROUP_SIZE + 1, n - 1, n, n + 1
    group = np.r_[np.arange(n) // _GROUP_SIZE, rng.integers(_GROUPS, size=_PEOPLE)]
    angles = 2 * np.pi * group / _GROUPS
    points = rng.normal(1.9 * np.column_stack([np.cos(angles), np.sin(angles)]), 0.45)
    points[n:] += rng.normal(0, 0.4, (_PEOPLE, 2))
    activity = np.r_[rng.normal(0, 0.25, n), rng.normal(0, 0.6, _PEOPLE)]
    activity[leader], points[leader] = 1.2, points[:_GROUP_SIZE].mean(0)
    points[broker] = 0
    logit = np.where(np.arange(len(points)) < n, 0.8, -2.4) + activity + activity[:n, None]
    tied = rng.logistic(size=logit.shape) < logit - cdist(points[:n], points, "sqeuclidean")
    tied[:broker, broker] = np.arange(broker) % _GROUP_SIZE < 3
    tied[:, supplier], tied[:, service] = np.arange(n) < 6, np.arange(n) % 5 > 0
    first, second = np.nonzero(np.triu(tied, 1))
    usual = np.select([second == supplier, second < n], [25, 20], 3) * np.exp(activity[first])
    calls = np.repeat(np.arange(len(first)), 1 + rng.negative_binomial(1, 1 / usual))
    is_outgoing = (rng.random(len(calls)) < 0.5) | (second[calls] == service)
    ends = np.stack([first[calls], second[calls]])
    ends, day = np.where(is_outgoing, ends, ends[::-1]), rng.uniform(0, _DAYS, len(calls))

    egos = [f"E{number:02}" for number in range(1, n + 2)]
    labels = np.array([*egos[:n], *(f"A{number:04}" for number in rng.permutation(_PEOPLE) + 1)])
    names = labels[ends]
    names[(ends == changer) & (day + rng.uniform(0, _OVERLAP, len(day)) > _CHANGE)] = egos[n]
    time = np.datetime64("2024-01-01T00:00:00") + (day * 86_400).astype("timedelta64[s]")
    log = pd.DataFrame({"caller": names[0], "callee": names[1], "time": time})
    groups = [egos[start : start + _GROUP_SIZE] for start in range(0, broker, _GROUP_SIZE)]
    planted = labels[[leader, broker, supplier, service]].tolist()
    log = log.sort_values("time", kind="stable", ignore_index=True)
    return Case(log, egos, groups, *planted, handover=(egos[changer], egos[n]))  # type: ignore[misc]
