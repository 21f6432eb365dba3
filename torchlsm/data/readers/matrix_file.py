"""A network from a table of ties: square, or with two kinds of node."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.network import EgoNetwork
from torchlsm.data.periods import in_order
from torchlsm.data.readers.building import network_of
from torchlsm.data.readers.calls import Calls, apart_from, two_mode_error
from torchlsm.data.readers.directions import UNKNOWN
from torchlsm.data.readers.files import PARQUET, Source, distinct_sources, format_of, stem_of
from torchlsm.data.readers.graph_file import read_matrix_market
from torchlsm.data.readers.headers import has_header_word
from torchlsm.data.readers.matrix_grid import check_no_list, read_grid
from torchlsm.data.readers.options import Reading
from torchlsm.data.readers.parquet import read_parquet
from torchlsm.data.readers.spellings import Speller
from torchlsm.data.slices import entries_of
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError


def read_matrix(
    data: Source | Iterable[Source],
    directed: bool | None = None,
    *,
    egos: Source | Iterable[Any] | None = None,
    exclude: Iterable[Any] = (),
    two_mode: bool | None = None,
    phone_region: str | None = None,
    period_order: Iterable[Any] = (),
    layer_from_file_name: bool = False,
    header: bool | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
) -> EgoNetwork:
    """Read counts from row to column: a DataFrame, or a text, xlsx, Parquet or Matrix Market file.

    Columns are matched to rows by label. If they have labels of their own the table is
    ``two_mode``: its rows are egos and its columns alters. Otherwise it is ``directed``, unless
    the file says that it is symmetric. ``NA`` is an unobserved pair, and so is a blank cell,
    unless the table has no zeros and blanks stand for them. ``header`` says whether the first row
    holds labels. Each of several files is a period, or with ``layer_from_file_name`` a layer, and
    is named after its file. The other options are those of ``read_edges``.
    """
    reading = Reading(two_mode=two_mode, header=header, encoding=encoding, separator=separator)
    egos = list(egos) if isinstance(egos, Iterator) else egos
    roles, sources = (egos, as_labels(exclude), Speller(phone_region)), distinct_sources(data)
    networks = [_read_one(*source, directed, reading, *roles) for source in sources]
    if len(networks) == 1:
        return networks[0]
    names = [
        stem_of(one) if isinstance(one, Path) else str(k) for k, (one, _) in enumerate(sources, 1)
    ]
    named = dict(zip(distinct_labels(names, "the names of the files"), networks, strict=True))
    if layer_from_file_name:
        return EgoNetwork.from_layers(named)
    order = in_order(list(named), np.arange(len(named)), period_order)
    return EgoNetwork.from_periods({name: named[name] for name in order if name in named})


def _read_one(
    path: pd.DataFrame | Path,
    origin: str,
    directed: bool | None,
    reading: Reading,
    egos: Source | Iterable[Any] | None,
    excluded: pd.Index,
    speller: Speller,
) -> EgoNetwork:
    two_mode, encoding = reading.two_mode, reading.encoding
    notes: list[str] = []
    if isinstance(path, pd.DataFrame):
        network = _of_table(_labelled(path, origin), origin, directed, two_mode)
    else:
        kind = format_of(path, encoding)
        if kind == ".mtx":
            network = _of_matrix_market(path, encoding, directed, two_mode)
        else:
            if kind in PARQUET:
                table = _labelled(read_parquet(path, "matrix cells"), origin)
            else:
                table, notes = read_grid(path, reading)
            network = _of_table(table, origin, directed, two_mode)
    shape = f"{len(network.egos):,} × {len(network.alters or network.egos):,}"
    read = f"Read a {shape} matrix from {origin}"
    read += ", as two-mode: its rows are egos and its columns alters." if network.two_mode else "."
    network = replace(network, notes=(read, *notes, *network.notes))
    if egos is None and not len(excluded) and speller.region is None:
        return network
    return _with_roles(network, origin, egos, excluded, speller, encoding)


def _of_counts(counts: Any, origin: str, directed: bool | None, two_mode: bool) -> EgoNetwork:
    if not two_mode:
        return EgoNetwork.from_matrices(counts, directed=directed is not False)
    if directed:
        raise two_mode_error(origin)
    return EgoNetwork.from_matrices(None, counts)


def _of_matrix_market(
    path: Path, encoding: str, directed: bool | None, two_mode: bool | None
) -> EgoNetwork:
    entries, is_symmetric = read_matrix_market(path, path.name, encoding)
    rows, columns = (as_labels(range(1, size + 1)) for size in entries.shape)
    two_mode = len(rows) != len(columns) if two_mode is None else two_mode
    directed = False if is_symmetric and directed is None else directed
    network = _of_counts(entries, path.name, directed, two_mode)
    alters = tuple(apart_from(rows, columns)) if two_mode else ()
    return replace(network, egos=tuple(rows), alters=alters)


def _of_table(
    table: pd.DataFrame, origin: str, directed: bool | None, two_mode: bool | None
) -> EgoNetwork:
    rows, columns = as_labels(table.index), as_labels(table.columns)
    if not two_mode:
        rows, columns = _matched(table, rows, columns, two_mode is False)
    if two_mode is None:
        two_mode = _is_two_mode(table, rows, columns, origin)
    columns = apart_from(rows, columns) if two_mode else columns
    return _of_counts(table.set_axis(rows).set_axis(columns, axis=1), origin, directed, two_mode)


def _with_roles(
    network: EgoNetwork,
    origin: str,
    egos: Source | Iterable[Any] | None,
    exclude: pd.Index,
    speller: Speller,
    encoding: str,
) -> EgoNetwork:
    """Each tie of the matrix is taken as a call, so that it is accounted for as in a log."""
    n_first, blocks = len(network.egos) * network.two_mode, network.blocks.items()
    ties = entries_of({name: own.counts for name, own in blocks}, network.directed)
    unseen = entries_of({name: own.hidden for name, own in blocks}, network.directed)
    labels = network.labels
    unknown, owners = np.full(len(ties.counts), UNKNOWN), labels[:n_first] if n_first else None
    calls = Calls(labels, ties, unknown, origin, [*network.notes], "cell", owners, network.two_mode)
    reading = Reading(directed=network.directed, encoding=encoding)
    network = network_of(calls, [calls], {}, reading, egos, exclude, speller)
    hidden = network.labels.get_indexer(speller.respell(labels))[unseen.ends]
    first, last = np.sort(hidden, axis=0)
    hidden = hidden[:, (first >= 0) & (first < len(network.egos)) & (first < last)]
    return network.hide(network.labels.to_numpy()[hidden.T])


def _labelled(frame: pd.DataFrame, origin: str) -> pd.DataFrame:
    """With its labels as its index, if they are in its first column."""
    if frame.empty:
        raise InputError(f"There are no rows or no columns in {origin}.")
    check_no_list(list(as_labels(frame.columns)), origin)
    first = frame.iloc[:, 0]
    if isinstance(frame.index, pd.RangeIndex):
        is_label = first.is_unique and has_header_word(pd.DataFrame([frame.columns[:1]]))
        is_label |= frame.shape[1] == len(frame) + 1 and first.is_unique
    else:
        is_label = set(as_labels(frame.columns[1:])) == set(as_labels(first))
    is_text = pd.to_numeric(first, errors="coerce").isna().all() and first.notna().all()
    return frame.set_index(frame.columns[0]) if is_label or is_text else frame


def _matched(
    table: pd.DataFrame, rows: pd.Index, columns: pd.Index, is_one_mode: bool
) -> tuple[pd.Index, pd.Index]:
    """The labels, spelled alike where rows and columns are the same nodes."""
    if len(rows) != len(columns) or set(rows) == set(columns):
        return rows, columns
    # Headers are often capitalised differently, and R makes X101 of 101 and A.B of A B.
    for spell in (str.casefold, _as_in_r):
        as_in_rows = dict(zip(rows.map(spell), rows, strict=True))
        if len(as_in_rows) == len(rows) and set(as_in_rows) == set(columns.map(spell)):
            return rows, columns.map(spell).map(as_in_rows)
    numbered = [_is_numbering(rows), _is_numbering(columns)]
    if any(numbered) and (all(numbered) or not columns.isin(rows).any()):
        is_symmetric, is_hollow = _signs_of_one_mode(table)
        if is_one_mode or is_symmetric or (is_hollow and all(numbered)):
            return (rows, rows) if numbered[1] else (columns, columns)
    return rows, columns


def _is_two_mode(table: pd.DataFrame, rows: pd.Index, columns: pd.Index, origin: str) -> bool:
    (shorter, longer), n_shared = sorted(table.shape), columns.isin(rows).sum()
    if shorter == longer:
        if n_shared:
            return False  # any label that is on one side only is then named in an error
        is_unclear = any(_signs_of_one_mode(table)) or all(map(_is_numbering, (rows, columns)))
    elif _is_numbering(columns):  # the same number on both sides means little
        is_unclear = n_shared and longer - shorter <= max(1, longer / 10)
    else:
        is_unclear = n_shared > shorter / 2
    if is_unclear:
        stray = [*rows.difference(columns), *columns.difference(rows), *rows[rows.duplicated()]]
        raise InputError(
            f"{origin} has {counted(len(rows), 'row')} and {counted(len(columns), 'column')}, "
            f"and the labels differ at {examples(stray)}. A matrix needs a row and a column for "
            "each node; if the columns are another kind of node, pass two_mode=True, and if they "
            "are the rows' nodes in order, under numbers, pass two_mode=False."
        )
    return True


def _as_in_r(label: str) -> str:
    return re.sub(r"^x(?=[\d.])", "", re.sub(r"\W", ".", label.casefold()))


def _is_numbering(labels: pd.Index) -> bool:
    """Whether they are 0, 1, … or 1, 2, … or R's V1, V2, …, which name nothing."""
    numbers = [label.lstrip("VX") for label in labels]
    return any(numbers == list(map(str, range(k, k + len(labels)))) for k in (0, 1))


def _signs_of_one_mode(table: pd.DataFrame) -> tuple[bool, bool]:
    """Whether a square table is symmetric, and whether its diagonal is empty."""
    values = table.apply(pd.to_numeric, errors="coerce").fillna(0).to_numpy(float)
    return np.array_equal(values, values.T), not values.diagonal().any()
