"""Terms from a file of settings or from flags."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from torchlsm.data.node_table import read_node_table
from torchlsm.data.readers.spellings import Speller
from torchlsm.errors import InputError
from torchlsm.model.contacts import SharedAlters
from torchlsm.model.covariates import Homophily, NodeCovariate, PairCovariate
from torchlsm.model.terms import Recipe

# The keys of the [terms] table. Most list columns of the node table.
TERM_KEYS: dict[str, Any] = {
    "nodes": Path,
    "covariate": list[str],
    "sender": list[str],
    "receiver": list[str],
    "homophily": list[str],
    "categorical": list[str],
    "pair_covariate": list[Path],
    "shared_alters": bool,
}
_ROLES = {"covariate": "both", "sender": "sender", "receiver": "receiver"}


@dataclass(frozen=True)
class Attributes:
    """The node table, and each pair covariate's name and table."""

    nodes: pd.DataFrame | None
    pairs: list[tuple[str, pd.DataFrame]]

    @classmethod
    def read(cls, settings: Mapping[str, Any], reading: Mapping[str, Any]) -> Self:
        """``reading`` holds the options of ``read_node_table``."""
        nodes = read_node_table(settings["nodes"], **reading) if "nodes" in settings else None
        pairs = []
        for path in settings.get("pair_covariate", ()):
            table = read_node_table(path, header=True, **reading)  # labels can look like data
            columns = Speller(reading.get("phone_region")).respell(table.columns)
            pairs.append((path.name.partition(".")[0], table.set_axis(columns, axis=1)))
        attributes = cls(nodes, pairs)
        for name in settings.get("categorical", ()):
            codes = attributes.column(name)
            nodes[codes.name] = codes.convert_dtypes().astype("category")  # type: ignore[index]
        return attributes

    def column(self, name: str) -> pd.Series:
        """The node table's column of that name, in any letter case."""
        if self.nodes is None:
            raise InputError(f"{name!r} must be a column of a node table; give the nodes option.")
        found = [one for one in self.nodes if one.casefold() == name.strip().casefold()]
        if not found:
            columns = ", ".join(self.nodes.columns)
            raise InputError(f"The node table has no column {name!r}; its columns are {columns}.")
        return self.nodes[name if name in found else found[0]]


def make_terms(settings: Mapping[str, Any], attributes: Attributes) -> list[Recipe]:
    terms: list[Recipe] = [SharedAlters()] if settings.get("shared_alters") else []
    terms += [PairCovariate(name, table) for name, table in attributes.pairs]
    for key, role in _ROLES.items():
        for values in map(attributes.column, settings.get(key, ())):
            label = str(values.name) if key == "covariate" else f"{key}_{values.name}"
            terms.append(NodeCovariate(label, values, role))
    for values in map(attributes.column, settings.get("homophily", ())):
        terms.append(Homophily(f"same_{values.name}", values))
    return terms
