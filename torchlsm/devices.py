"""Where the work runs."""

import torch

from torchlsm.errors import InputError


def check_device(device: str | torch.device) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):  # which one depends on the backend
        raise InputError(f"The device {device!r} is not available here; use 'cpu'.") from None
