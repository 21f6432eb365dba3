"""Terms from a file of settings or from flags."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from torchlsm.data.node_table import read_node_table
from torchlsm.errors import InputError
from torchlsm.model.covariates import Homophily, NodeCovariate, PairCovariate, SharedAlters
from torchlsm.model.terms import BuiltInTerm

# The keys of the [terms] table. Most list columns of the node table.
TERM_KEYS: dict[str, Any] = {
    "nodes": Any,
    "covariate": list,
    "sender": list,
    "receiver": list,
    "homophily": list,
    "categorical": list,
    "pair_covariate": list,
    "shared_alters": bool,
}
_ROLES = {"covariate": "both", "sender": "sender", "receiver": "receiver"}


def make_terms(settings: Mapping[str, Any], reading: Mapping[str, Any]) -> list[BuiltInTerm]:
    """``reading`` holds the options with which the tables are read."""
    terms: list[BuiltInTerm] = [SharedAlters()] if settings.get("shared_alters") else []
    for path in settings.get("pair_covariate", ()):
        terms.append(PairCovariate(path.name.partition(".")[0], read_node_table(path, **reading)))
    uses = [(key, str(name)) for key in (*_ROLES, "homophily") for name in settings.get(key, ())]
    if not uses:
        return terms
    if "nodes" not in settings:
        raise InputError(f"{uses[0][1]!r} must be a column of a node table; give the nodes option.")
    table = read_node_table(settings["nodes"], **reading)
    categorical = {node_column(table, name).name for name in settings.get("categorical", ())}
    for key, name in uses:
        values = node_column(table, name)
        if values.name in categorical:
            values = values.convert_dtypes().astype("category")
        if key == "homophily":
            terms.append(Homophily(f"same_{values.name}", values))
        else:
            label = str(values.name) if key == "covariate" else f"{key}_{values.name}"
            terms.append(NodeCovariate(label, values, _ROLES[key]))
    return terms


def node_column(table: pd.DataFrame, name: str) -> pd.Series:
    """The column of that name, in any letter case."""
    found = [column for column in table if str(column).casefold() == str(name).strip().casefold()]
    if not found:
        columns = ", ".join(map(str, table.columns))
        raise InputError(f"The node table has no column {name!r}; its columns are {columns}.")
    return table[name if name in found else found[0]]
