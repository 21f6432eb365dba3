"""A network from matrices, dense or sparse, labelled or not."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torchlsm.data.counts import as_counts
from torchlsm.data.labels import as_labels, distinct_labels
from torchlsm.data.ties import EGO_BLOCK, Parts, Ties, alter_block_names
from torchlsm.data.wording import counted, examples
from torchlsm.errors import InputError


def matrix_parts(Y: Any, X: Any, directed: bool) -> Parts:
    """See :meth:`EgoNetwork.from_matrices`."""
    if Y is None and X is None:
        raise InputError("Give Y, X or both.")
    among_egos = None if Y is None else _as_square(Y)
    given = _name_alter_matrices(X, 0 if among_egos is None else among_egos.shape[0], directed)
    to_alters = {name: _as_sparse(matrix, name) for name, matrix in given.items()}
    frames = {name: x for name, x in given.items() if isinstance(x, pd.DataFrame)}
    n = (next(iter(to_alters.values())) if among_egos is None else among_egos).shape[0]

    egos = as_labels(range(n))
    if among_egos is not None and isinstance(Y, pd.DataFrame):
        egos = distinct_labels(Y.index, "the rows of Y")
        among_egos = among_egos[:, _order(Y.columns, egos, "the columns of Y")]
    elif among_egos is None and frames:
        egos = distinct_labels(next(iter(frames.values())).index, "the rows of X")
    m = next(iter(to_alters.values())).shape[1]
    alters = as_labels(range(n, n + m))
    # Default column numbers are not labels: they would clash with egos 0 … N−1.
    headers = {
        name: frame.columns
        for name, frame in frames.items()
        if not (isinstance(frame.columns, pd.RangeIndex) and frame.columns.start == 0)
    }
    if headers:
        alters = distinct_labels(next(iter(headers.values())), "the columns of X")
    if len(both := egos.intersection(alters)):
        raise InputError(
            f"{examples(both)} would be both ego and alter; give the columns of X labels of "
            "their own, and keep ties between egos in Y."
        )

    blocks: dict[str, Ties] = {}
    notes: tuple[str, ...] = ()
    if among_egos is not None:
        blocks[EGO_BLOCK], notes = _ego_ties(among_egos, egos, directed)
    elif not n * m:
        raise InputError(f"X is {n} × {m}, but a two-mode network needs a row and a column.")
    for block, (name, matrix) in zip(alter_block_names(directed), to_alters.items(), strict=True):
        if name in frames:
            matrix = matrix[_order(frames[name].index, egos, f"the rows of {name}")]
        if name in headers:
            matrix = matrix[:, _order(headers[name], alters, f"the columns of {name}")]
        if matrix.shape != (n, m):
            raise InputError(
                f"{name} is {matrix.shape[0]} × {matrix.shape[1]}, but it must be {n} × {m}, "
                "with a row for each ego and a column for each alter."
            )
        blocks[block] = Ties.of(*_counts_and_hidden(matrix, egos, alters))
    return Parts(tuple(egos), tuple(alters), blocks, directed, notes)


def _as_square(Y: Any) -> sparse.csr_array:
    matrix = _as_sparse(Y, "Y")
    n, m = matrix.shape
    if not n or n != m:
        raise InputError(
            f"Y is {n} × {m}, but it must be square, with a row and a column for each ego; "
            "ego–alter ties go in X."
        )
    return matrix


def _name_alter_matrices(X: Any, n_egos: int, directed: bool) -> dict[str, Any]:
    if X is None:
        X = np.zeros((2, n_egos, 0) if directed else (n_egos, 0))
    is_pair = isinstance(X, tuple | list | np.ndarray) and len(X) == 2 and np.ndim(X[0]) == 2
    if is_pair != directed:
        raise InputError(
            "X is one matrix when directed=False, and the pair (outgoing, incoming) when "
            "directed=True; change X or the directed option."
        )
    return {"outgoing X": X[0], "incoming X": X[1]} if directed else {"X": X}


def _as_sparse(matrix: Any, name: str) -> sparse.csr_array:
    """Floats, with NaN stored where a pair is unobserved."""
    torch = sys.modules.get("torch")  # a tensor can only come from a torch already imported
    try:
        if torch and isinstance(matrix, torch.Tensor):
            entries = matrix.detach().cpu().to_sparse_coo().double().coalesce()
            matrix = sparse.coo_array(
                (entries.values().numpy(), tuple(entries.indices().numpy())), tuple(entries.shape)
            )
        elif isinstance(matrix, pd.DataFrame):
            fills = {getattr(dtype, "fill_value", None) for dtype in matrix.dtypes}
            matrix = (
                matrix.sparse.to_coo() if fills == {0} else matrix.to_numpy(float, na_value=np.nan)
            )
        elif not sparse.issparse(matrix):
            matrix = np.ma.asarray(matrix, float).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only numbers, with any labels as a DataFrame's index ({error})."
        ) from error
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix, but its shape is {matrix.shape}.")
    return sparse.csr_array(matrix.astype(float))


def _order(given: pd.Index, wanted: pd.Index, where: str) -> np.ndarray:
    """The position in ``given`` of each wanted label."""
    given = distinct_labels(given, where)
    faults = [
        f"{verb} {examples(labels)}"
        for verb, labels in (("lack", wanted.difference(given)), ("add", given.difference(wanted)))
        if len(labels)
    ]
    if faults:
        raise InputError(
            f"Matrices are matched by label, but {where} {' and '.join(faults)}; "
            "use the same labels throughout."
        )
    return given.get_indexer(wanted)


def _counts_and_hidden(
    matrix: sparse.csr_array, rows: pd.Index, columns: pd.Index
) -> tuple[sparse.csr_array, sparse.csr_array]:
    matrix.sum_duplicates()  # also sorts, so that an error names the first faulty pair
    entries = matrix.tocoo()
    hidden = np.isnan(entries.data)
    counts = as_counts(
        np.where(hidden, 0, entries.data),
        lambda k: f"The pair {rows[entries.row[k]], columns[entries.col[k]]} is {entries.data[k]}",
    )
    return (
        sparse.csr_array((counts, entries.coords), matrix.shape),
        sparse.csr_array((hidden, entries.coords), matrix.shape),
    )


def _ego_ties(
    matrix: sparse.csr_array, egos: pd.Index, directed: bool
) -> tuple[Ties, tuple[str, ...]]:
    notes = []
    if n_loops := np.count_nonzero(np.nan_to_num(matrix.diagonal())):
        notes.append(f"Left out {counted(n_loops, 'value')} on the diagonal (self-calls).")
    off_diagonal = sparse.triu(matrix, 1, "csr") + sparse.tril(matrix, -1, "csr")
    counts, hidden = _counts_and_hidden(off_diagonal, egos, egos)
    if directed:
        return Ties.of(counts, hidden), tuple(notes)

    ties = Ties.of(counts, hidden + hidden.T)
    if n_one_sided := ties.hidden.nnz - hidden.count_nonzero():
        if len(egos) > 2 and ties.hidden.nnz == len(egos) * (len(egos) - 1):
            raise InputError("Y is missing one side of every pair; fill in both of its triangles.")
        notes.append(f"Hid both sides of {counted(n_one_sided, 'pair')} missing on one side.")
    rows, columns = (ties.counts != ties.counts.T).nonzero()
    if len(rows):
        i, j = min(zip(rows, columns, strict=True))
        raise InputError(
            f"Y is not symmetric: {egos[i], egos[j]} is {counts[i, j]} but {egos[j], egos[i]} is "
            f"{counts[j, i]}; pass directed=True, or add Y to its transpose."
        )
    return ties, tuple(notes)
