"""Clocks and memory gauges for the benchmarks."""

import resource
import statistics
import sys
import time

import torch


def timed(call, repeats=1):
    """The last result, and the median of the seconds taken."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def peak_gigabytes():
    """Of this process so far, on the host."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
