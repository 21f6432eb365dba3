"""Updating a folder of outputs, without harm to anything else in it."""

import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from torchlsm.errors import InputError
from torchlsm.files import replacing

MANIFEST = ".torchlsm-outputs"  # lists the files that the last run wrote
PSEUDONYMISED = ".torchlsm-pseudonymised"  # an output, which vouches for the others of its run
_SCRATCH = ".torchlsm-"
_MOST_SEARCHED = 2**26  # bytes of a file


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
            _clear_scratch(folder)
            holder = TemporaryDirectory(prefix=_SCRATCH, dir=folder)
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder} ({error.strerror}); choose another output folder."
            ) from None
        with holder as scratch, _claimed(Path(scratch)):
            yield Path(scratch)
            with _uninterrupted():
                _move_in(Path(scratch), folder, names, earlier)
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


def check_no_labels(
    folder: Path, replaced: Collection[str], labels: Iterable[str], clean: Collection[str]
) -> None:
    """Refuse a folder in which a label would stay, beside outputs that are meant to hold none.

    ``replaced`` and ``clean`` are relative paths, of this run's outputs and of any without labels.
    """
    wanted, vouched = set(labels), {folder / name for name in replaced}
    for manifest in folder.rglob(MANIFEST):
        names = _read_manifest(own := manifest.parent)
        for name in names:
            if PSEUDONYMISED in names or name in clean:
                vouched.add(own / name)
            elif own / name not in vouched and (own / name).exists():
                raise _holds_labels(folder, own / name)
        vouched.add(manifest)
        _clear_scratch(own)
    for path in folder.rglob("*"):
        if path.is_file() and path not in vouched:
            with path.open("rb") as file:
                text = f"{path.stem}\n{file.read(_MOST_SEARCHED).decode(errors='replace')}"
            words = (re.split(marks, text) for marks in (r"[,;|\t\r\n\"<>]+", r"[^\w+@.-]+"))
            if path.suffix in (".lsm", ".xlsx", ".gz", ".zip") or any(
                wanted.intersection(one) for one in words
            ):
                raise _holds_labels(folder, path)


def _holds_labels(folder: Path, path: Path) -> InputError:
    return InputError(
        f"{path} may hold real labels, and would be passed on with {folder}; move it or choose "
        "another output folder."
    )


def _clear_scratch(folder: Path) -> None:
    """Of runs that were killed. They may hold labels, and nobody would think to look there."""
    for path in folder.glob(f"{_SCRATCH}*/"):
        with suppress(BlockingIOError, FileNotFoundError), _claimed(path):
            shutil.rmtree(path)


@contextmanager
def _claimed(scratch: Path) -> Iterator[None]:
    """A lock that the system drops when a run dies. Windows has none for a folder."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(scratch, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(handle)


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
    # An interrupted move leaves all of them ours.
    _write_manifest(folder, others | earlier | outputs)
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
