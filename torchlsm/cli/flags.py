"""The library's messages, respelled for someone at the command line."""

import ast
import re
import shlex

_OPTION = (
    "egos|ego_column|source|target|count|directed|direction|exclude|phone_region|header"
    "|encoding|separator|nodes|restarts|incoming|outgoing|ego_from_file_name|two_mode"
    "|list_separator|time|since|until|day_first|time_format|time_zone|layer|every|at|family"
    "|period|period_from_file_name|period_order|layer_from_file_name|undirected|tapped"
)
QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_USERS_TEXT = re.compile(rf"(?<= )({QUOTED})(?!\w)")  # stays as it is
_ASSIGNED = re.compile(rf"(?<= )({_OPTION})=\[?(True|False|\d+|{QUOTED})\]?")
# "the encoding option", "the source and target options", "the source and the target option"
_NAMED = re.compile(rf"(?<= )({_OPTION})(?=(?: and (?:the )?\w+)? options?\b)")
_BARE = re.compile(r"\b(max_iterations|min_degree|filter_degree)\b(?! in \[|,)")
_FUNCTIONS = {
    "use read_matrix": "add --matrix",
    "; split it by time": "; add --every",
    "use read_edges": "leave out --matrix",
    r"calibrate=Calibration\(effort=(\d+)\)": r"--effort \1",
    r"fit\.diagnostics\(\)": "diagnostics.csv",
    r"use network\.filter_alters\((\d+)\) first": r"add --filter-degree \1",
}


def as_flags(message: str) -> str:
    """``exclude=['9']`` becomes ``--exclude 9``, and the ``header`` option ``--header``."""
    pieces = _USERS_TEXT.split(message)
    return "".join(piece if k % 2 else _respelled(piece) for k, piece in enumerate(pieces))


def _respelled(message: str) -> str:
    message = _ASSIGNED.sub(lambda found: _assignment(*found.groups()), message)
    for names in (_NAMED, _BARE):
        message = names.sub(lambda found: _flag(found[1]), message)
    for advice, flag in _FUNCTIONS.items():
        message = re.sub(advice, flag, message)
    return message


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _assignment(name: str, literal: str) -> str:
    value = ast.literal_eval(literal)
    if isinstance(value, bool):
        return _flag(name if value else f"no_{name}")
    return f"{_flag(name)} {shlex.quote(str(value))}"
