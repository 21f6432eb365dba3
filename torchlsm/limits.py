"""Size limits, checked before the work starts."""

from torchlsm.errors import InputError

MAX_DENSE_CELLS = 50_000_000


def check_dense(cells: int, what: str, alternative: str, limit: int = MAX_DENSE_CELLS) -> None:
    """Refuse to build an array with a cell for every pair of a large network."""
    if cells > limit:
        raise InputError(
            f"{what} would need {cells:,} cells, over the limit of {limit:,}; {alternative}."
        )


def batch_sizes(n: int, numbers_each: int) -> list[int]:
    """Split ``n`` items into batches of a few million numbers."""
    size = max(1, 2**21 // max(1, numbers_each))
    return [min(size, n - start) for start in range(0, n, size)]
