"""The one file format: a NumPy ``.npz`` archive of plain arrays, with a JSON header.

Nothing in it is pickled, so opening a file runs no code from it.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchlsm.errors import InputError
from torchlsm.files import replacing

FORMAT_VERSION = 2
_ARRAY = "$array"


def write_archive(path: str | os.PathLike[str], kind: str, content: Mapping[str, Any]) -> None:
    """Save ``content``: anything that JSON holds, with arrays and tensors at any depth."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().numpy()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A {type(value).__name__} cannot be saved.")
        arrays[name := f"array_{len(arrays)}"] = value
        return {_ARRAY: name}

    header = {"format": "torchlsm", "version": FORMAT_VERSION, "kind": kind, "content": content}
    text = json.dumps(header, default=set_aside)
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def damaged(path: str | os.PathLike[str]) -> InputError:
    return InputError(f"{path} is not a torchlsm file, or it is cut short or damaged.")


def read_archive(path: str | os.PathLike[str]) -> tuple[str, int, dict[str, Any]]:
    """The kind of thing that was saved, its format version, and its content, with NumPy arrays."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(
                archive["header"].tobytes(),
                object_hook=lambda part: archive[part[_ARRAY]] if _ARRAY in part else part,
            )
            version, kind, content = header["version"], header["kind"], header["content"]
        except MemoryError:
            raise
        except Exception:  # a flipped bit can raise anything, even a demand for a password
            raise damaged(path) from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this torchlsm reads up to version "
            f"{FORMAT_VERSION}; upgrade torchlsm."
        )
    return kind, version, content
