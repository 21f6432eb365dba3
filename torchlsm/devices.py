"""Where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from torchlsm.errors import InputError

_SMALL_PAIRS = 100_000


def check_device(device: str | torch.device) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):  # which one depends on the backend
        raise InputError(f"The device {device!r} is not available here; use 'cpu'.") from None


@contextmanager
def threads_for(n_pairs: int) -> Iterator[None]:
    """Run a small problem on one thread, and then put torch's setting back.

    Its operations are too short to share: waking a second thread costs more than it saves, and
    several times more if another program is using that core.
    """
    threads = torch.get_num_threads()
    if threads == 1 or n_pairs > _SMALL_PAIRS:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
