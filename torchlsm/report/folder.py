"""Updating a folder of outputs, without harm to anything else in it."""

import os
import shutil
import signal
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torchlsm.errors import InputError
from torchlsm.files import replacing

MANIFEST = ".torchlsm-outputs"  # lists the files that the last run wrote


@contextmanager
def updating(folder: Path, names: Collection[str], inputs: Collection[Path] = ()) -> Iterator[Path]:
    """Yields a scratch folder, whose files move into ``folder`` if the block succeeds.

    ``names`` are the relative paths of all possible outputs; their places are checked first.
    Those that an earlier run wrote are replaced, or removed if the block does not write them.
    """
    created: list[Path] = []
    try:
        try:
            created = [path for path in (folder, *folder.parents) if not path.exists()]
            earlier = _read_manifest(folder) & set(names)
            _check_places(folder, names, earlier, inputs)
            folder.mkdir(parents=True, exist_ok=True)
            holder = TemporaryDirectory(prefix=".torchlsm-", dir=folder)
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder} ({error.strerror}); choose another output folder."
            ) from None
        with holder as scratch:
            yield Path(scratch)
            with _uninterrupted():
                _move_in(Path(scratch), folder, names, earlier)
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore Ctrl-C during the last renames, which would otherwise mix two runs' files."""
    is_main = threading.current_thread() is threading.main_thread()  # only it gets signals
    signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _check_places(
    folder: Path, names: Iterable[str], earlier: set[str], inputs: Collection[Path]
) -> None:
    for name in names:
        path = folder / name
        if os.path.lexists(path.parent) and not path.parent.is_dir():
            fault = f"{path.parent} is not a folder"
        elif path.parent.exists() and not os.access(path.parent, os.W_OK | os.X_OK):
            fault = f"{path.parent} is not writable"
        elif path.exists() and any(path.samefile(given) for given in inputs if given.exists()):
            fault = f"{path} is an input, and an output has the same name"
        elif os.path.lexists(path) and (name not in earlier or path.is_dir()):
            fault = f"{path} is not from an earlier run, and an output would replace it"
        else:
            continue
        raise InputError(f"{fault}; move it or choose another output folder.")


def _move_in(scratch: Path, folder: Path, names: Collection[str], earlier: set[str]) -> None:
    written = {p.relative_to(scratch).as_posix() for p in scratch.rglob("*") if p.is_file()}
    outputs = written & set(names)
    others = _read_manifest(folder) - set(names)  # those of another command
    _write_manifest(
        folder, others | earlier | outputs
    )  # an interrupted move leaves all of them ours
    for name in sorted(written):
        target = folder / name
        target.parent.mkdir(exist_ok=True)
        if target.exists():
            shutil.copymode(target, scratch / name)  # a private file stays private
        (scratch / name).replace(target)
    for name in earlier - outputs:
        (folder / name).unlink(missing_ok=True)
    _write_manifest(folder, others | outputs)


def _read_manifest(folder: Path) -> set[str]:
    path = folder / MANIFEST
    return set(path.read_text("utf-8", "replace").splitlines()) if path.is_file() else set()


def _write_manifest(folder: Path, names: set[str]) -> None:
    with replacing(folder / MANIFEST) as scratch:
        scratch.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
