"""A Parquet file as the DataFrame that was saved in it."""

from pathlib import Path

import pandas as pd

from torchlsm.data.readers.files import opened
from torchlsm.data.readers.limits import check_size
from torchlsm.errors import InputError


def read_parquet(path: Path, cell_unit: str = "cells") -> pd.DataFrame:
    """A named index comes back as the first columns."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with opened(path) as file:
        try:
            stored = ParquetFile(file)
            n_rows, n_columns = stored.metadata.num_rows, stored.metadata.num_columns
            check_size(path.name, n_rows, "rows")
            check_size(path.name, n_rows * n_columns, cell_unit)
            # Beside a gap, long integers would otherwise be rounded to floats.
            frame = stored.read().to_pandas(integer_object_nulls=True)
        except pyarrow.ArrowException as error:
            raise InputError(f"{path.name} is not a valid Parquet file ({error}).") from error
    for name, column in frame.items():
        # Some programs store text as bytes.
        if column.dtype.kind == "O" and isinstance(next(iter(column.dropna()), None), bytes):
            frame[name] = column.astype(object).str.decode("utf-8", "backslashreplace")
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(named) if named else frame
