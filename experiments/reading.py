"""The time and memory of reading a large call log.

python -m experiments.reading FOLDER [--rows 10000000] [--times iso [--keep-times]]

The log is written to FOLDER once, so that several versions can be timed on the same file.
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import torchlsm as lsm

N_LABELS, N_EGOS = 10**6, 1000
TIME_FORMATS = {"iso": "%Y-%m-%d %H:%M:%S", "day-first": "%d/%m/%Y %H:%M:%S"}


def write_log(path, n_rows, times):
    rng = np.random.default_rng(0)
    labels = (393_000_000_000 + rng.choice(10**9, N_LABELS, replace=False)).astype(str)
    log = pd.DataFrame(
        {
            "caller": labels[rng.integers(N_EGOS, size=n_rows)],
            "callee": labels[rng.integers(N_LABELS, size=n_rows)],
        }
    )
    if times:
        seconds = np.sort(rng.integers(365 * 86400, size=n_rows))
        log["time"] = np.datetime64("2024-01-01", "s") + seconds
    log.to_csv(path, index=False, date_format=TIME_FORMATS.get(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--times", choices=TIME_FORMATS, help="give the log a column of times")
    parser.add_argument("--keep-times", action="store_true", help="and read it")
    given = parser.parse_args()
    path = given.folder / f"calls-{given.rows}-{given.times or 'untimed'}.csv"
    if not path.exists():
        with ProcessPoolExecutor(1) as pool:  # its memory must not count as the reader's
            pool.submit(write_log, path, given.rows, given.times).result()
    read, options = lsm.read_edges, {"time": "time"} if given.keep_times else {}
    start = time.process_time()
    network = read(path, ego_column="caller", **options)
    seconds = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"{path.name}: {network}, {seconds:.1f} CPU s, {peak:.1f} GB")


if __name__ == "__main__":
    main()
