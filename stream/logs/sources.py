"""Which files a replay reads, and how it knows one that it has read before."""

import glob
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import pyarrow as pa

from stream.duration import NEVER
from stream.errors import InputError
from stream.logs.mapping import InputMapping

Role = Literal["log", "users", "items"]
Format = Literal["csv", "json", "parquet", "archive"]

_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
}


@dataclass(frozen=True)
class Source:
    """A file to read. Its events up to and including the time `after` are already learned."""

    path: Path
    role: Role
    digest: str
    after: int = NEVER


def find_sources(
    patterns: Sequence[str | Path], mapping: InputMapping, ignored: Sequence[Path] = ()
) -> list[Source]:
    """The logs that `patterns` name, then the mapping's tables. Equal files are listed once."""
    logs = [path for pattern in patterns for path in _expand(str(pattern))]
    folders = {folder.resolve() for folder in ignored}
    logs = [path for path in logs if folders.isdisjoint(path.resolve().parents)]
    if not logs:
        raise InputError("no log was given")
    first = Path(patterns[0]).expanduser()
    log_dir = first.absolute() if first.is_dir() else logs[0].parent
    tables = _table_files(mapping, log_dir)
    taken = {path.resolve() for path, _ in tables}
    files: list[tuple[Path, Role]] = [(path, "log") for path in logs if path.resolve() not in taken]
    if not files:
        raise InputError(f"{logs[0]} is a table in the config, and no log was given beside it")
    return _distinct(files + tables)


def find_tables(mapping: InputMapping, log_dir: Path) -> list[Source]:
    return _distinct(_table_files(mapping, log_dir))


def _table_files(mapping: InputMapping, log_dir: Path) -> list[tuple[Path, Role]]:
    tables: list[tuple[Path, Role]] = []
    for role in get_args(Role):
        if table := mapping.table(role):
            try:
                paths = _expand(table.path.replace("{log_dir}", str(log_dir)))
            except InputError as error:
                raise InputError(f"input.{role}.path: {error}") from None
            tables += [(path, role) for path in paths]
    return tables


def _distinct(files: Sequence[tuple[Path, Role]]) -> list[Source]:
    sources: dict[tuple[Role, str], Source] = {}
    for path, role in files:
        source = Source(path, role, _digest(path))
        sources.setdefault((role, source.digest), source)
    return list(sources.values())


def named_format(path: Path) -> Format | None:
    """The format that a file's name declares, as in `a.csv`, `a.csv.gz` and `a.csv.1`."""
    formats = (_FORMATS.get(suffix.lower()) for suffix in reversed(path.suffixes))
    return next(filter(None, formats), None)


@contextmanager
def opened(path: Path) -> Iterator[pa.NativeFile]:
    """A file's content, decompressed. A failure to read it becomes an InputError."""
    try:
        with pa.input_stream(path, compression=_CODECS.get(path.suffix.lower())) as stream:
            yield stream
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


def _expand(pattern: str) -> list[Path]:
    literal = Path(pattern).expanduser()
    try:
        if literal.exists():
            matches = [literal]
        else:
            # Path.glob takes no absolute pattern.
            found = glob.glob(str(literal), recursive=True)  # noqa: PTH207
            matches = [
                path
                for path in map(Path, sorted(found))
                if not any(_is_hidden(up) and up.name not in literal.parts for up in path.parents)
            ]
            if literal.name in ("*", "**"):
                matches = [path for path in matches if _is_data(path) or _is_data_folder(path)]
        files = [file.absolute() for match in matches for file in _files(match)]
    except OSError as error:
        raise InputError(f"{pattern} cannot be read: {error.strerror}") from None
    if not matches:
        raise InputError(f"no file matches {pattern}")
    if not files:
        raise InputError(f"{pattern} holds no {', '.join(_FORMATS)} file")
    return files


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        children = (c for c in sorted(path.iterdir()) if _is_data(c) or _is_data_folder(c))
        return [file for child in children for file in _files(child)]
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; a log is read twice, so save it first")
    return [path]


def _is_data(path: Path) -> bool:
    return not _is_hidden(path) and named_format(path) is not None and path.suffix != ".crc"


def _is_data_folder(path: Path) -> bool:
    return not _is_hidden(path) and path.is_dir()


def _is_hidden(path: Path) -> bool:
    """Spark, Hive and Delta keep their bookkeeping under such names."""
    return path.name.startswith((".", "_"))


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with opened(path) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
