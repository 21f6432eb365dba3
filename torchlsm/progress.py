"""Progress bars for long loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm


@dataclass(frozen=True)
class Progress:
    """``shown=None`` shows bars only on a terminal."""

    shown: bool | None = None

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Callable[[], object]]:
        """Yields the function to call after each step."""
        hidden = None if self.shown is None else not self.shown
        with tqdm(desc=name, total=total, disable=hidden, leave=False, unit=" steps") as bar:
            yield bar.update
