"""Sharing independent jobs among the processes that ``torchrun`` starts."""

import hashlib
import os
import pickle
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from torchlsm.data.network import EgoNetwork
from torchlsm.errors import InputError

Result = TypeVar("Result")


def share(
    work: Callable[[Sequence[int]], list[Result]],
    n_jobs: int,
    task: Callable[[], str],
    wanted: bool | None,
) -> list[Result]:
    """The results of jobs 0 … ``n_jobs`` − 1, on every process. They must hold no GPU tensors.

    ``task`` gives a digest of the problem, which must be the same everywhere. If ``wanted`` is
    None, a caller who has a process group is left to divide the work: one rank may be alone here.
    """
    has_group = dist.is_available() and dist.is_initialized()
    if not (_under_torchrun() and not has_group if wanted is None else wanted):
        return work(range(n_jobs))
    if not (has_group or _under_torchrun()):
        return work(range(n_jobs))
    rank, size = _group().rank(), _group().size()
    if len(set(_gather((task(), n_jobs)))) > 1:
        raise InputError(
            "The processes were given different networks or options. To fit a different one on "
            "each, pass distributed=False."
        )
    parts = _gather(work(range(rank, n_jobs, size)))
    return [parts[job % size][job // size] for job in range(n_jobs)]


def is_first_process() -> bool:
    """Whether this process is the one that should write files."""
    return not _under_torchrun() or os.environ["RANK"] == "0"


def digest(network: EgoNetwork, *parts: Any) -> str:
    """Of a network and any options. A module counts by its structure and its buffers."""
    named = network.egos, network.alters, network.min_degree, network.periods, network.layers
    hashed = hashlib.sha256(repr(named).encode())
    hashed.update(b"" if network.taps is None else network.taps.tobytes())
    for ties in (ties for one in network.every_slice for ties in one.blocks.values()):
        for matrix in ties.matrices:
            for array in (matrix.data, matrix.indices, matrix.indptr):
                hashed.update(array.astype(np.int64).tobytes())
    for part in parts:
        hashed.update(repr(part).encode())
        for buffer in part.buffers() if isinstance(part, torch.nn.Module) else ():
            hashed.update(buffer.cpu().double().numpy().tobytes())
    return hashed.hexdigest()


def _under_torchrun() -> bool:
    launched = dist.is_available() and dist.is_torchelastic_launched()
    return launched and int(os.environ.get("WORLD_SIZE", 1)) > 1


@cache
def _group() -> Any:
    """Our own, unknown to torch's registry, so the default group stays the caller's to make.

    Results are small and live on the host, so gloo serves whatever the devices are.
    """
    if _under_torchrun():
        store, rank, size = next(dist.rendezvous("env://"))
    else:
        store = dist.distributed_c10d._get_default_store()
        rank, size = dist.get_rank(), dist.get_world_size()
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    own = dist.PrefixStore(f"torchlsm/{attempt}", store)
    return dist.ProcessGroupGloo(own, rank, size, dist.constants.default_pg_timeout)


def _gather(own: Any) -> list[Any]:
    def everyone(tensor: torch.Tensor) -> list[torch.Tensor]:
        parts = [torch.empty_like(tensor) for _ in range(_group().size())]
        _group().allgather([parts], [tensor]).wait()
        return parts

    data = torch.frombuffer(bytearray(pickle.dumps(own)), dtype=torch.uint8)
    longest = int(max(everyone(data.new_tensor([len(data)], dtype=torch.long))))
    padded = everyone(torch.nn.functional.pad(data, (0, longest - len(data))))
    return [pickle.loads(part.numpy().tobytes()) for part in padded]  # pickle ignores the padding
