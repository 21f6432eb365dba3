"""Sharing independent jobs among the processes that ``torchrun`` starts."""

import atexit
import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import torch.distributed as dist

from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError

Result = TypeVar("Result")


def share(
    work: Callable[[Sequence[int]], list[Result]],
    n_jobs: int,
    task: Callable[[], str],
    wanted: bool,
) -> list[Result]:
    """The results of jobs 0 … ``n_jobs`` − 1, on every process. They must hold no GPU tensors.

    ``task`` gives a digest of the problem, which must be the same everywhere.
    """
    if not (wanted and dist.is_available() and (dist.is_initialized() or _under_torchrun())):
        return work(range(n_jobs))
    group = _group()
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    if len(set(_gather((task(), n_jobs), group))) > 1:
        raise InputError(
            "The processes were given different networks or options. To fit a different one on "
            "each, pass distributed=False."
        )
    parts = _gather(work(range(rank, n_jobs, size)), group)
    return [parts[job % size][job // size] for job in range(n_jobs)]


def is_first_process() -> bool:
    """Whether this process is the one that should write files."""
    return not _under_torchrun() or os.environ["RANK"] == "0"


def digest(network: EgoNetwork, *options: object) -> str:
    hashed = hashlib.sha256(repr((network.egos, options)).encode())
    for ties in network.blocks.values():
        for matrix in (ties.counts, ties.hidden):
            for array in (matrix.data, matrix.indices, matrix.indptr):
                hashed.update(array.tobytes())
    return hashed.hexdigest()


def _under_torchrun() -> bool:
    return dist.is_torchelastic_launched() and int(os.environ.get("WORLD_SIZE", 1)) > 1


@cache
def _group() -> Any:
    """Results are small and live on the host, so gloo serves whatever the devices are."""
    if dist.is_initialized():
        return None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
    dist.init_process_group("gloo")
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return None


def _gather(own: Any, group: Any) -> list[Any]:
    parts: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(parts, own, group)
    return parts
