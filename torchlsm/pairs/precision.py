"""Keeping float32 matrix products at full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend TF32 and bfloat16 products, which a user may have allowed for their own networks.

    Squared distances come out of a product as a difference of large terms, so those formats would
    leave them with two or three digits.
    """
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    allowed = [(one, one.fp32_precision) for one in backends]
    reduced = [(one, setting) for one, setting in allowed if setting not in ("ieee", "none")]
    try:
        for backend, _ in reduced:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, setting in reduced:
            backend.fp32_precision = setting
