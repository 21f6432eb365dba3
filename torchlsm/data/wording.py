"""Pieces of the sentences in notes and error messages."""

from collections.abc import Iterable
from typing import SupportsInt


def counted(n: SupportsInt, noun: str) -> str:
    """``1 row``, ``1,200 rows``."""
    return f"{int(n):,} {noun}{'' if n == 1 else 's'}"


def examples(values: Iterable[object], limit: int = 3) -> str:
    """The first few values, quoted."""
    texts = [str(value) for value in values]
    shown = ", ".join(repr(text) for text in texts[:limit])
    return f"{shown} and {len(texts) - limit:,} more" if len(texts) > limit else shown
