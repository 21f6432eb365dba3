"""What a fit found, and how far to trust it, in sentences for someone who has one minute."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from torchlsm.analysis.changes import movers
from torchlsm.analysis.goodness import misfits
from torchlsm.analysis.handovers import LIKELY
from torchlsm.data.wording import counted
from torchlsm.report.contents import Contents

NOTICE = "Closeness on the map is a statistical pattern, not evidence of wrongdoing."
FEWEST_NETWORKS = 19  # for a verdict at 5%
_NAMED = 3
_LEAST_BROKERAGE = 0.05
_STRENGTHS = {
    "strong": "The egos fall into {} clear groups",
    "beyond degrees": "The egos fall into {} groups",
    "gradual": "There are no clear groups, but {} regions that shade into each other",
}
# What the model gets wrong, by a word in the name of the statistic.
_MISSES = {
    "alters per ego": "how many alters each ego has",
    "alter degree": "how many lines each alter reaches",
    "shared": "how many contacts people share",
    "degree": "how many ties people have",
    "triad": "how ties close into triangles",
    "geodesic": "how many steps apart people are",
    "reciprocity": "how often ties are returned",
    "tie count": "how many calls a tie has",
    "that last": "how long ties last",
    "ties in each": "the number of ties in each period or kind",
}


@dataclass(frozen=True)
class Sentence:
    section: str  # of the page, with the evidence
    text: str
    labels: tuple[str, ...] = ()  # of the people whom it names


def findings(contents: Contents) -> list[Sentence]:
    parts = _players, _groups, _targets, _handovers, _changes, _removal
    return [one for part in parts for one in part(contents)]


def trust(contents: Contents) -> list[Sentence]:
    parts = ("model", _convergence), ("checks", _fit), ("checks", _prediction)
    return [Sentence(section, contents.respell(part(contents))) for section, part in parts]


def in_text(contents: Contents) -> str:
    lines = ["Findings", *(f"- {one.text}" for one in findings(contents))]
    lines += ["", "How far to trust them", *(f"- {one.text}" for one in trust(contents))]
    return "\n".join([*lines, f"- {NOTICE}"])


def named(contents: Contents) -> list[str]:
    return list(dict.fromkeys(label for one in findings(contents) for label in one.labels))


def _listed(labels: Iterable[Any]) -> str:
    *first, last = map(str, labels)
    return f"{', '.join(first)} and {last}" if first else last


def _next(labels: pd.Index) -> str:
    return f" Next {'are' if len(labels) > 1 else 'is'} {_listed(labels)}." if len(labels) else ""


def _calls(contents: Contents, row: Any) -> str:
    return f" and {counted(row.calls, 'call')}" * contents.fit.ledger.has_counts


def _when(when: Any) -> str:
    return f"on {when:%Y-%m-%d}" if isinstance(when, pd.Timestamp) else f"in period {when}"


def _players(contents: Contents) -> Iterator[Sentence]:
    table = contents.key_players.head(_NAMED)
    first: Any = next(table.itertuples())
    text = f"{first.Index} is the most prominent, with {counted(first.contacts, 'contact')}"
    text += f"{_calls(contents, first)}.{_next(table.index[1:])}"
    yield Sentence("players", text, tuple(table.index))


def _groups(contents: Contents) -> Iterator[Sentence]:
    table, verdict = contents.key_players, contents.strength["verdict"]
    if contents.k is not None:
        yield Sentence("groups", f"As asked, the egos are split into {contents.k} clusters.")
    if verdict not in _STRENGTHS:
        yield Sentence("groups", "There are no clear groups.")
        return
    leading = table[table["rank_in_cluster"] == 1].sort_values("cluster").index[: 2 * _NAMED]
    text = _STRENGTHS[verdict].format(k := contents.strength["clusters"])
    whose = "Their" if len(leading) == k else f"In the largest {len(leading)}, the"
    text += f". {whose} most prominent members are {_listed(leading)}."
    yield Sentence("groups", text, tuple(leading))
    if (share := table["brokerage"].max()) >= _LEAST_BROKERAGE:
        broker = str(table["brokerage"].idxmax())
        text = f"{broker} does most to link them, and lies on {share:.0%} of the shortest routes"
        yield Sentence("players", f"{text} between them.", (broker,))


def _targets(contents: Contents) -> Iterator[Sentence]:
    if (table := contents.next_targets) is None:
        return
    if len(table := table[~table["likely_service"]].head(_NAMED)):
        what = "alter" if contents.fit.network.two_mode else "untapped number"
        first: Any = next(table.itertuples())
        text = f"The {what} that matters most is {first.Index}, with "
        text += f"{counted(first.lines, 'line')}{_calls(contents, first)}.{_next(table.index[1:])}"
        yield Sentence("targets", text, tuple(table.index))
    if n := len(services := contents.services):
        some = _listed([*services.index[:_NAMED], *[f"{n - _NAMED:,} more"] * (n > _NAMED)])
        look = "look like services" if n > 1 else "looks like a service"
        yield Sentence("targets", f"{some} {look}, such as voicemail.")


def _handovers(contents: Contents) -> Iterator[Sentence]:
    if (table := contents.handovers) is None:
        return
    likely = table[table["probability"] >= LIKELY]
    for row in likely.head(_NAMED).itertuples():
        untapped = "" if row.tapped else ", which is not tapped"
        text = (
            f"{row.old} has probably changed phone, to {row.new}{untapped}. It was last seen "
            f"{_when(row.old_last_seen)}; the new number was first seen "
            f"{_when(row.new_first_seen)}, and has {row.shared_contacts:,} of its contacts."
        )
        yield Sentence("handovers", text, (row.old, row.new))
    if not len(likely):
        yield Sentence("handovers", "No line is likely to have been replaced by a new number.")


def _changes(contents: Contents) -> Iterator[Sentence]:
    if contents.changes is not None:
        text, moved = contents.changes_in_words, tuple(movers(contents.changes)[:_NAMED])
        if moved:
            text += f" The clearest {'moves are' if moved[1:] else 'move is'} by {_listed(moved)}."
        yield Sentence("changes", text, moved)
    if contents.layers is not None:
        table = contents.layers.dropna(subset="closer")
        parts = ", ".join(f"{row.Index} {row.closer:.0%}" for row in table.itertuples())
        text = "How closely each kind of tie follows the map, where 50% is not at all"
        yield Sentence("layers", f"{text}: {parts}.")


def _removal(contents: Contents) -> Iterator[Sentence]:
    table, removed = contents.impact, contents.removed
    cut, first = table[table["finding"] == "cut off"], table[table["removed"] == removed[0]]
    kinds = {"ego": cut["tapped"].sum(), "alter": (~cut["tapped"]).sum()}
    lost = _listed([counted(n, kind) for kind, n in kinds.items() if n] or ["nobody"])
    text = f"Without {_listed(removed)}, {lost} would be cut off."
    if len(first):
        text += f" {first.index[0]} is best placed to replace {removed[0]}."
    yield Sentence("impact", text, (*removed, *first.index[:1]))


def _convergence(contents: Contents) -> str:
    fit = contents.fit
    if not fit.posterior.draws:
        return "The fit was not calibrated, so its intervals are too narrow."
    if fit.converged and fit.posterior.method == "langevin":  # which is held to a lower standard
        return "The sampler's runs agree, but they were short, so the intervals are approximate."
    if fit.converged:
        return "The fit converged."
    return (
        "The fit did not fully converge, so the map and its intervals are rough. Counts of "
        "contacts and calls are exact."
    )


def _fit(contents: Contents) -> str:
    if contents.goodness is None or contents.draws < FEWEST_NETWORKS:
        return "Whether the model fits these data was not checked; --draws 100 checks it."
    if not (missed := misfits(contents.goodness)):
        return "Networks simulated from the model look like these data."
    plain = (next((_MISSES[word] for word in _MISSES if word in name), name) for name in missed)
    return f"The model misses {_listed(dict.fromkeys(plain))}, so its intervals may be too narrow."


def _prediction(contents: Contents) -> str:
    if (scores := contents.prediction) is None:
        return "How well it predicts was not measured; torchlsm cross-validate measures that."
    return (
        f"Given two pairs of egos that it has not seen, one tied and one not, the model picks the "
        f"tied one about {scores['model']:.0%} of the time. Counting shared contacts gives "
        f"{scores['shared contacts']:.0%}, and chance 50%."
    )
