"""An old number goes quiet, and a new one takes over its contacts.

Each number that turns up around then is weighed as the old one's successor against being just
another newcomer: by when it starts, by which of the old contacts it has, and by how much it calls
them. This needs the calls alone, and not the map.
"""

import numpy as np
import pandas as pd
from scipy.special import gammaln, logsumexp

from torchlsm.data.ledger import Ledger
from torchlsm.errors import InputError

LIKELY = 0.5
_MOST_LINES = 2000  # the busiest of those that stop
_STRAGGLERS = 0.02  # the share of a line's calls that may come after it has been given up
_STOPPING, _HANDING_OVER = 0.3, 0.3  # the prior chances that a line stops, and then has a successor
_MOST_SURE_DAYS = 20  # active days past which a silence gets no more telling
# The share of its regular contacts that a successor keeps, and that a mere neighbour has too.
_KEPT, _NEIGHBOURLY, _NEIGHBOURS = np.array([0.5, 0.7, 0.9]), 0.15, 0.2
_BURSTS = 0.5  # the shape of a contact's number of calls, given its earlier rate
_SPREAD = 1.0  # of the log of that number
_NEW_LINES = 0.3  # the chance that an untapped successor reaches one more line than before
_TAKEOVER = 0.03  # of the log's length: the usual overlap or pause
_SURE = 12.0  # log evidence past which more contacts add little, since they come in circles
_AS_GOOD = 2.0  # in log evidence
_MOST_NAMED = 10
_COLUMNS = ["old", "new", "probability", "tapped", "old_last_seen", "new_first_seen"]
_COLUMNS += ["shared_contacts", "old_contacts", "new_contacts", "shared"]


def handovers(ledger: Ledger, line: int | None, top: int) -> pd.DataFrame:
    if not ledger.has_times:
        raise InputError("Handovers need the time of each call; add the time or the period option.")
    weigher, network = _Weigher(ledger), ledger.network
    lines = np.arange(len(network.egos)) if line is None else np.array([line])
    lines = lines[~np.isnan(weigher.first[lines])]
    lines = lines[np.argsort(-weigher.degree[lines], kind="stable")]
    stops = [(old, *weigher.stop(old)) for old in lines]
    stops = [one for one in stops if line is not None or one[2] > LIKELY][:_MOST_LINES]
    found = [weigher.successors(*one).nlargest(top, "odds") for one in stops]
    if not (found := [table for table in found if len(table)]):
        return pd.DataFrame(columns=_COLUMNS)
    table = pd.concat(found).sort_values(["probability", "odds"], ascending=False).head(top)
    old, new = table["old"].to_numpy(), table["new"].to_numpy()
    shared = ledger.calls[old].minimum(ledger.calls[new])
    names = (network.labels[row.indices[np.argsort(-row.data, kind="stable")]] for row in shared)
    return pd.DataFrame(
        {
            "old": network.labels[old],
            "new": network.labels[new],
            "probability": table["probability"].to_numpy(),
            "tapped": new < len(network.egos),
            "old_last_seen": ledger.shown(weigher.last[old]),
            "new_first_seen": ledger.shown(weigher.first[new]),
            "shared_contacts": np.diff(shared.indptr),
            "old_contacts": weigher.degree[old],
            "new_contacts": weigher.degree[new],
            "shared": [", ".join(own[:_MOST_NAMED]) for own in names],
        }
    )


class _Weigher:
    def __init__(self, ledger: Ledger) -> None:
        self.calls, self.n_egos = ledger.calls, len(ledger.network.egos)
        (self.first, self.last), self.degree = ledger.spans(), np.diff(ledger.calls.indptr)
        self.start, self.end = np.nanmin(self.first), np.nanmax(self.last)
        self.length = self.end - self.start + 1
        self.takeover = max(_TAKEOVER * self.length, 0.0 if ledger.has_dates else 1.0)
        owner, when = ledger.ends.ravel(), np.tile(ledger.when, 2)
        order = np.lexsort([when, owner])
        self.times, self.before = when[order], owner[order].searchsorted(np.arange(ledger.size + 1))
        dated = np.bincount(owner[~np.isnan(when)], minlength=ledger.size)
        self.middle = self.times[(self.before[:-1] + dated // 2).clip(max=len(when) - 1)]
        # Among all ties, the density of the log of the number of calls, by its whole part.
        sizes = np.bincount(np.log1p(self.calls.data).astype(int)) + 0.5
        self.log_sizes = np.log(sizes / sizes.sum())
        reach = np.bincount(self.degree[self.n_egos :], minlength=self.degree.max() + 1) + 0.5
        self.log_reach = np.log(reach / reach.sum())
        starts = np.split(self.first, [self.n_egos])
        self.arrivals = [np.sort(own[~np.isnan(own)]) for own in starts]

    def stop(self, old: int) -> tuple[float, float]:
        """When a line fell quiet, and the chance that this was no mere pause."""
        times = self.times[self.before[old] : self.before[old + 1]]
        times = times[~np.isnan(times)]
        quiet = times[-1 - int(_STRAGGLERS * len(times))]
        days = min(len(np.unique(np.floor(times))), _MOST_SURE_DAYS)
        by_chance = (1 + (self.end - times[-1] / 2 - quiet / 2) / (quiet - times[0] + 1)) ** -days
        return quiet, _STOPPING / (_STOPPING + (1 - _STOPPING) * by_chance)

    def successors(self, old: int, quiet: float, stopped: float) -> pd.DataFrame:
        contacts = self.calls[[old]].indices
        others = np.unique(self.calls[contacts].indices)
        others = others[(others != old) & ~np.isnan(self.first[others])]
        parts = []
        for tapped in (True, False):
            new = others[(others < self.n_egos) == tapped]
            seen = contacts if tapped else contacts[contacts < self.n_egos]
            if len(new):
                parts.append(self._log_ratio(old, quiet, new, seen, tapped))
        # They may overlap, but not for most of the calls of either.
        is_later = (self.first[others] > self.middle[old]) & (self.middle[others] > quiet)
        odds, others = np.concatenate([[], *parts])[is_later], others[is_later]
        odds += np.log(_HANDING_OVER * stopped / 2)
        total = logsumexp(np.append(odds, np.log(1 - _HANDING_OVER * stopped)))
        columns = {"old": old, "new": others, "odds": odds, "probability": np.exp(odds - total)}
        return pd.DataFrame(columns)

    def _log_ratio(
        self, old: int, quiet: float, new: np.ndarray, contacts: np.ndarray, tapped: bool
    ) -> np.ndarray:
        """For each ``new`` number, from those of the old one's ``contacts`` that it could show."""
        before, after = (
            self.calls[[old]][:, contacts].toarray(),
            self.calls[new][:, contacts].toarray(),
        )
        life = quiet - self.first[old] + 1
        left = np.maximum(self.last[new] - self.first[new], (self.end - self.first[new]) / 4) + 1
        expected = before * (left / life)[:, None] * (contacts != new[:, None])
        recurs, is_shared = 1 - (1 + expected / _BURSTS) ** -_BURSTS, after > 0
        n_shared, reach = is_shared.sum(1), self.degree[new]

        # What a newcomer that knew nothing of the old line would need, to have these contacts.
        popularity = self.degree[contacts] - 1 - is_shared + 0.5
        ties = self.degree[: self.n_egos].sum()
        by_chance = (is_shared * np.log(popularity.clip(0.5) / ties)).sum(1)
        by_chance += gammaln(reach + 1) - gammaln(reach - n_shared + 1)
        sizes = np.log1p(after)
        miss = (sizes - np.log1p(expected / recurs.clip(1e-9))) / _SPREAD
        volume = -(miss**2 + np.log(2 * np.pi * _SPREAD**2)) / 2 - self.log_sizes[sizes.astype(int)]
        volume = (is_shared * np.logaddexp(volume + np.log(0.8), np.log(0.2))).sum(1)

        def keeping(share: float) -> np.ndarray:
            chance = (share * recurs).clip(1e-9)
            return np.log(np.where(is_shared, chance, 1 - chance)).sum(1) - by_chance

        as_successor = (
            logsumexp([keeping(share) for share in _KEPT], 0) - np.log(len(_KEPT)) + volume
        )
        as_neighbour = keeping(_NEIGHBOURLY)
        if not tapped:  # most alters reach one line, so the number itself is telling
            extra = reach - n_shared
            as_successor += (
                extra * np.log(_NEW_LINES) + np.log1p(-_NEW_LINES) - self.log_reach[reach]
            )
            as_neighbour += self.log_reach[extra.clip(1)] - self.log_reach[reach]
        as_stranger = np.logaddexp(np.log1p(-_NEIGHBOURS), np.log(_NEIGHBOURS) + as_neighbour)
        # Where people move in close circles, other numbers match as well, and a match says less.
        evidence = as_successor - as_stranger
        evidence = np.minimum(evidence, _SURE) + np.log1p((evidence - _SURE).clip(0))
        rivals = len(new) - 1 - np.sort(evidence).searchsorted(evidence - _AS_GOOD)
        evidence = -np.logaddexp(-evidence, np.log(rivals / len(self.arrivals[not tapped]) + 1e-30))
        pause = life / np.sqrt(before).sum().clip(1)
        return evidence + self._timing(self.first[new], quiet, pause, tapped)

    def _timing(self, first: np.ndarray, quiet: float, pause: float, tapped: bool) -> np.ndarray:
        """The density of a successor's start, over the rate at which such numbers turn up then."""
        gap = first - quiet
        at_once = (gap >= 0) * pause / (pause + abs(gap)) ** 2
        around = self.takeover / np.pi / (self.takeover**2 + gap**2)
        arrivals, width = self.arrivals[not tapped], 2 * self.takeover
        nearby = arrivals.searchsorted(first + width, "right") - arrivals.searchsorted(
            first - width
        )
        rate = (nearby - 1) / (2 * width) + 1 / self.length
        return np.log((at_once + around) / 2 / rate)
