"""The largest inputs that are read, so that a wrong file is refused before it fills the memory."""

from torchlsm.errors import InputError

MOST = {
    "bytes": 8 * 10**9,
    "bytes of XML": 2 * 10**9,  # workbooks and graph files take far more memory for each byte
    "rows": 5 * 10**7,
    "cells": 10**9,
    "matrix cells": 2 * 10**8,
}


def check_size(origin: str, size: int, unit: str) -> None:
    if size > MOST[unit]:
        advice = "give it as a list of calls" if unit == "matrix cells" else "read a part of it"
        raise InputError(
            f"{origin} is over the limit of {MOST[unit]:,} {unit}; {advice}, or sum the calls of "
            "each pair into one row of a CSV or Parquet file and use the count option."
        )
