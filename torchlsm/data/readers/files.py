"""Which files are read, and opening them. Libraries get open files, so none can fetch a URL."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from os.path import realpath
from pathlib import Path
from typing import IO, Any, TypeAlias
from zipfile import BadZipFile

import pandas as pd

from torchlsm.data.readers.limits import check_size
from torchlsm.errors import InputError

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_URL = re.compile(r"[a-z][a-z\d+.-]+://|(https?|ftp|s3|gs):/", re.IGNORECASE)  # Path drops a slash
_FROM_UCINET = "export it from UCINET as an Excel matrix, or open it in Gephi and export GraphML"
_HOW_TO_EXPORT = {
    ".dl .##h .##d": f"a UCINET file; {_FROM_UCINET}",
    ".gdf .dot .gv .vna .tlp .gephi": "a graph file; open it in Gephi and export GraphML",
    ".xls .xlsb .ods .numbers": "a spreadsheet; save it as xlsx or CSV",
    ".rds .rda .rdata .sav .dta .mat .npy .npz .pkl .pickle .json .jsonl .feather .anb .db "
    ".sqlite .mdb .accdb": "another program's data; export the table from there as CSV",
    ".pdf .doc .docx .html .xml": "a document; save its table as CSV or xlsx",
    ".zip .7z .rar .tar .tgz .bz2 .xz": "an archive; unpack it first",
}
GRAPH_FORMATS = (".graphml", ".gexf", ".gml", ".net", ".paj", ".mtx", ".adjlist", "networkx")
WORKBOOKS, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
# These are often saved as .txt or .dat.
_OPENINGS = {
    ".dl": r"\W*dl\s*(,\s*)?\b(n|nr|nc|nm|format)\s*[=\s]\s*\w",
    ".net": r"(\s*%.*\n)*\s*\*(vertices|network)\b",
    ".mtx": r"%+MatrixMarket",
    "networkx": r"(#.*\n)*[^\s,;]+[ \t][^\s,;]+[ \t]\{('.*)?\}(\n|$)",
}
_OPENING_LENGTH = 2**16


def local_path(source: str | PathLike[str]) -> Path:
    """The path of a file on this machine, in a format that is read."""
    if _URL.match(fspath(source)):
        raise InputError(f"{source} is a URL; download the file, and give its path.")
    path = Path(source).expanduser()
    _check_format(path, _suffix(path))
    return path


def format_of(path: Path, encoding: str) -> str:
    """The usual suffix of the file's format."""
    if (suffix := _suffix(path)) in (*GRAPH_FORMATS, *WORKBOOKS, *PARQUET):
        return suffix
    with opened(path, encoding) as file:
        text = file.read(_OPENING_LENGTH).removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError  # the parser would cut each cell short at the NUL
    suffix = next((one for one, start in _OPENINGS.items() if re.match(start, text, re.I)), suffix)
    _check_format(path, suffix)
    return suffix


def _suffix(path: Path) -> str:
    """``.csv`` for ``calls.CSV.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _check_format(path: Path, suffix: str) -> None:
    for suffixes, advice in _HOW_TO_EXPORT.items():
        if suffix in suffixes.split():
            raise InputError(f"{path.name} is in a format that is not read. It is {advice}.")


@contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[IO[Any]]:
    """The unpacked file, as text if given an encoding, with its failures turned into messages."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        check_size(path.name, path.stat().st_size, "bytes")
        with opener(path, "rb" if encoding is None else "rt", encoding=encoding) as file:
            yield file
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} ({reason}); check the path and the file.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path.name} is not {encoding} text; name its encoding with the encoding option, "
            "such as 'cp1252' or 'utf-16'."
        ) from error


def read_text(path: Path, origin: str, encoding: str) -> tuple[str, int]:
    """The whole text, and its number of lines."""
    with opened(path, encoding) as file:
        n_lines = count_lines(file, origin, "bytes")
        return file.read().removeprefix("\ufeff"), n_lines


def count_lines(file: IO[Any], origin: str, unit: str) -> int:
    """Check a file's unpacked size and its lines in one quick pass, and rewind it."""
    size = n_lines = 0
    while block := file.read(2**20):
        size += len(block)
        n_lines += block.count("\n" if isinstance(block, str) else b"\n")
        check_size(origin, size, unit)
        check_size(origin, n_lines, "rows")
    file.seek(0)
    return n_lines


def stem_of(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def distinct_sources(data: Source | Iterable[Source]) -> list[tuple[pd.DataFrame | Path, str]]:
    """Each DataFrame or path, and what messages call it."""
    given = [data] if isinstance(data, str | PathLike | pd.DataFrame) else list(data)
    if not given or not all(isinstance(one, str | PathLike | pd.DataFrame) for one in given):
        raise InputError("Give a path or a DataFrame, or a list of one or more of them.")
    names = Counter(Path(one).name for one in given if not isinstance(one, pd.DataFrame))
    sources: dict[object, tuple[pd.DataFrame | Path, str]] = {}
    for number, one in enumerate(given, 1):
        key: object = id(one)
        if isinstance(one, pd.DataFrame):
            source, origin = one, f"DataFrame {number}" if len(given) > 1 else "the DataFrame"
        else:
            source = local_path(one)
            key = realpath(source)
            origin = source.name if names[source.name] == 1 else str(source)
        if key in sources:
            raise InputError(f"{sources[key][1]} is given twice; give it once.")
        sources[key] = source, origin
    return list(sources.values())
