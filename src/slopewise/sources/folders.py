"""Which files a name, a folder or a pattern stands for."""

import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from slopewise.errors import SlopewiseError, Unreadable, first_line

PARQUET_SUFFIXES = {".parquet", ".pq", ".parq"}


POLARS_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def parquet_files(path: Path) -> list[Path]:
    """The files that a name, a folder or a pattern stands for, with part-2 before part-10."""
    if path.exists() and not path.is_dir():
        return [path] * (path.suffix.lower() in PARQUET_SUFFIXES and path.is_file())
    found = files_of(path)
    named = [file for file in found if file.suffix.lower() in PARQUET_SUFFIXES]
    for file in filter(_starts_as_parquet, sorted(set(found) - set(named))):
        if not named:  # Hive and Athena give no extensions
            return found
        raise SlopewiseError(
            f"'{file}' holds Parquet too, but is not named like the other files. Rename it "
            "*.parquet if it is part of the data, and otherwise move it or give a pattern."
        )
    return named


def files_of(path: Path) -> list[Path]:
    """The files in a folder, or those of a pattern, less any scratch files."""
    root = root_of(path)
    found = {
        file
        for match in ([path] if path.exists() else map(Path, glob.glob(str(path), recursive=True)))
        if not _is_scratch(*set(match.relative_to(root).parts) - set(path.parts))
        for file in _walk(match)
    }
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda m: m[0].zfill(20), str(file)))


def root_of(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, it follows links and does not pass over a folder that it cannot list."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        with reading(path):
            entries = [entry for entry in path.iterdir() if not _is_scratch(entry.name)]
        for entry in entries:
            yield from _walk(entry, (*above, real))


def _starts_as_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _is_scratch(*names: str) -> bool:
    """Writers keep logs and unfinished files under such names."""
    return any(name.startswith((".", "_")) and "=" not in name for name in names)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except POLARS_ERRORS as error:
        raise Unreadable(
            f"Cannot read '{path}': {first_line(error)}. Check that the file is whole."
        ) from None
