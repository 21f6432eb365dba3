"""Random names in place of labels. They go in before the fit, so no output ever sees a label."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from torchlsm.cli.flags import QUOTED
from torchlsm.cli.term_settings import Attributes
from torchlsm.data.network import EgoNetwork
from torchlsm.data.services import is_placeholder
from torchlsm.data.ties import EGO_BLOCK, Events, Ties
from torchlsm.distributed import share
from torchlsm.errors import InputError
from torchlsm.files import replacing
from torchlsm.report.spreadsheets import FORMULA

_HEADER = ["pseudonym", "label"]
_PSEUDONYM = r"P\d{4,}"
_ESCAPED = re.compile(rf"'|{FORMULA}")  # in the key, these gain an apostrophe
_QUOTED_LIST = re.compile(rf"(?<!\w){QUOTED}(?:, {QUOTED})*")
_TELLING = 5  # characters from which a label inside a name, or a number, is no coincidence
_ABSENT = "someone outside the network"
_UNKNOWN = "'…'"
_SAFE_TEXT = ("encoding", "separator", "phone_region", "since", "until", "time_zone", "every", "at")
_NOTE = "Labels are pseudonyms. Only the key turns them back, as the exclude option needs."


def check_key_path(path: Path, out: Path) -> None:
    if path.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"The key {path} would be passed on with the outputs; keep it outside {out}."
        )


@dataclass(frozen=True)
class Pseudonyms:
    """The pseudonym of each label."""

    names: dict[str, str]

    @classmethod
    def keyed(cls, data: EgoNetwork | pd.DataFrame, path: Path) -> Self:
        """A key that is already at ``path`` keeps all its rows, and gains any new labels.

        A word such as ``withheld`` names nobody, and stays, since the answers depend on it.
        """
        labels = data.labels if isinstance(data, EgoNetwork) else data.index.unique()
        people = labels[~is_placeholder(labels)]

        def update(jobs: Sequence[int]) -> list[dict[str, str]]:
            return [_update_key(path, people) for _ in jobs]

        # One job, so that under torchrun the first process draws the names for all.
        names = share(update, 1, lambda: "key", True)[0]
        return cls({label: names.get(label, label) for label in labels})

    def network(self, network: EgoNetwork, files: Sequence[Path]) -> EgoNetwork:
        """In the order of the pseudonyms, since that of the labels would give them away."""
        egos, alters = (
            np.array([self.names[label] for label in labels], str)
            for labels in (network.egos, network.alters)
        )
        rows, columns = egos.argsort(), alters.argsort()

        def reordered(name: str, ties: Ties) -> Ties:
            by_ego = Ties.of(*(matrix[rows] for matrix in ties.matrices))
            return by_ego.columns(rows if name == EGO_BLOCK else columns)

        return network.with_ties(
            reordered,
            egos=tuple(egos[rows].tolist()),
            alters=tuple(alters[columns].tolist()),
            events=network.events and self._events(network.events, rows, columns),
            notes=(*self._notes(network.notes, files), _NOTE),
            taps=None if network.taps is None else network.taps[:, rows],
            **self._axes(network),
        )

    def attributes(self, attributes: Attributes, absent: Iterable[str] = ()) -> Attributes:
        """Rows outside the network are dropped. A text cell that is a label is replaced too, even
        that of such a row, or of someone else who is ``absent``."""
        nodes = attributes.nodes
        if nodes is not None:
            names = dict.fromkeys([*nodes.index, *absent], _ABSENT) | self.names
            nodes = self.rows(nodes)
            for name, cells in nodes.items():
                # Plain text, since the order of categories would keep that of the labels.
                if (text := cells.astype(object)).isin(names).any():
                    nodes[name] = text.map(lambda cell: names.get(cell, cell))
        pairs = [
            (f"pair_covariate_{number}", self.rows(self.rows(table).T).T)
            for number, (_, table) in enumerate(attributes.pairs, 1)
        ]
        return Attributes(nodes, pairs)

    @staticmethod
    def settings(reading: Mapping[str, Any]) -> dict[str, Any]:
        """Those that can hold neither a label nor a file's name."""
        return {k: v for k, v in reading.items() if isinstance(v, int) or k in _SAFE_TEXT}

    @property
    def secrets(self) -> list[str]:
        return [label for label, name in self.names.items() if label != name]

    @contextmanager
    def revealed_in_errors(self) -> Iterator[None]:
        """An error is for the person who holds the data, who needs the label to correct it."""
        try:
            yield
        except InputError as error:
            labels = {name: label for label, name in self.names.items()}
            message = re.sub(_PSEUDONYM, lambda found: labels.get(found[0], found[0]), str(error))
            raise InputError(message) from None

    def _events(self, events: Events, egos: np.ndarray, alters: np.ndarray) -> Events:
        """In a new order too, since a log may be sorted by label."""
        events = events.among(np.r_[egos, len(egos) + alters], len(egos) + len(alters))
        events = events._replace(**self._axes(events))
        keys = (events.counts, events.kinds, events.phases, events.times, *events.ends[::-1])
        return events.take(np.lexsort([key for key in keys if key is not None]))

    def _axes(self, owner: EgoNetwork | Events) -> dict[str, Any]:
        """Periods and layers keep their names, unless one would give a label away."""

        def disguised(name: str, plain: str) -> str:
            if name in self.names and (len(name) >= _TELLING or not name.isdecimal()):
                return self.names[name]
            ends = range(_TELLING, len(name) + 1)
            parts = (name[start:end] for end in ends for start in range(end - _TELLING + 1))
            return name if self.names.keys().isdisjoint(parts) else plain

        return {
            f"{axis}s": tuple(disguised(name, f"{axis} {k}") for k, name in enumerate(names, 1))
            for axis, names in (("period", owner.periods), ("layer", owner.layers))
        }

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        return (
            table[table.index.isin(self.names)].rename(index=self.names).sort_index(kind="stable")
        )

    def _notes(self, notes: Sequence[str], files: Sequence[Path]) -> list[str]:
        """Notes quote whatever they take from the data; only file names go unquoted."""
        quoted = {repr(label): repr(name) for label, name in self.names.items()}
        # Files are often named after their line. Longer names go first, as one may hold another.
        names = sorted({*map(str, files), *(path.name for path in files)}, key=len, reverse=True)
        file = rf"(?<!\w)(?P<file>{'|'.join(map(re.escape, names))})(?!\w)"

        def hide(found: re.Match[str]) -> str:
            if found["file"]:
                return "a file"
            return ", ".join(
                sorted(quoted.get(one, _UNKNOWN) for one in re.findall(QUOTED, found[0]))
            )

        return [re.sub(f"{file}|{_QUOTED_LIST.pattern}", hide, note) for note in notes]


def _update_key(path: Path, labels: pd.Index) -> dict[str, str]:
    names = read_key(path) if path.exists() else {}
    if not (new := [label for label in labels if label not in names]):
        return names
    total, taken = len(names) + len(new), set(names.values())
    width = max(4, len(str(total)) + 1)
    numbers = np.random.default_rng().choice(10**width, total, replace=False)  # never seeded
    free = (name for number in numbers if (name := f"P{number:0{width}}") not in taken)
    names |= dict(zip(new, free, strict=False))
    rows = sorted(
        (name, "'" * bool(_ESCAPED.match(label)) + label) for label, name in names.items()
    )
    with replacing(path) as scratch:
        scratch.chmod(0o600)
        with scratch.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows([_HEADER, *rows])
    return names


def read_key(path: Path) -> dict[str, str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        names = {label.removeprefix("'"): name for name, label in rows}
        is_key = header == _HEADER and len(set(names.values())) == len(rows)
    except (ValueError, csv.Error):
        is_key = False
    if not (is_key and all(re.fullmatch(_PSEUDONYM, name) for name in names.values())):
        raise InputError(f"{path} exists and is not a key of pseudonyms; choose another path.")
    return names
