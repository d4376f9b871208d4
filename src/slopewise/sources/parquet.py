"""Parquet files, folders and patterns. Only footers are read until a column is asked for."""

import contextlib
import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError, Unreadable, first_line, quoted
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.frames import common_type
from slopewise.sources.pieces import Piece, Source, Stamps, most_held_cells, piece_rows

_SUFFIXES = {".parquet", ".pq", ".parq"}
_FIRST_PIECE = 16_384  # rows; it is read twice, so it is short
POLARS_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def parquet_files(path: Path) -> list[Path]:
    """The files that a name, a folder or a pattern stands for, with part-2 before part-10."""
    found: Iterable[Path] = [path]
    if path.is_dir():
        found = [
            part
            for part in path.rglob("*")
            if not any(map(_is_scratch, part.relative_to(path).parts))
        ]
    elif not path.exists():
        found = map(Path, glob.glob(str(path), recursive=True))
    files = [part for part in found if part.suffix.lower() in _SUFFIXES and part.is_file()]
    return sorted(files, key=lambda part: re.sub(r"\d+", lambda m: m[0].zfill(20), str(part)))


def _is_scratch(name: str) -> bool:
    """Writers keep logs and unfinished files under such names."""
    return name.startswith((".", "_")) and "=" not in name


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except POLARS_ERRORS as error:
        raise Unreadable(
            f"Cannot read '{path}': {first_line(error)}. Check that the file is whole."
        ) from None


@dataclass(frozen=True)
class ParquetFile:
    path: Path
    stamps: Stamps
    schema: pl.Schema
    size: int
    hive: dict[str, Any]  # the types of columns that folders such as year=2024 give

    @classmethod
    def of(cls, path: Path, hive: dict[str, Any] | None = None) -> "ParquetFile":
        stamps, query = Stamps([path]), _scan(path, hive or {})
        with _reading(path):
            size = query.select(pl.len()).collect().item()
            return cls(path, stamps, query.collect_schema(), size, hive or {})

    def piece(self, types: dict[str, Any], start: int, stop: int) -> Piece:
        self.stamps.require_unchanged()
        try:
            with _reading(self.path):
                query = _scan(self.path, self.hive).select(list(map(_named, types)))
                frame = query.slice(start, stop - start).collect()
                if frame.dtypes != list(types.values()):
                    frame = pl.DataFrame([frame[name].cast(kind) for name, kind in types.items()])
        finally:
            self.stamps.require_unchanged()
        return Piece(frame, f"'{self.path}'")


def _named(name: str) -> pl.Expr:
    """Polars would take some names for patterns."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name == "*" or name.startswith("^") else name)


def _scan(path: Path, hive: dict[str, Any]) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=bool(hive), hive_schema=hive or None)


def _hive_types(files: Sequence[Path], root: Path) -> dict[str, Any]:
    """Such a column's type rests on all the folders' names."""
    keys = [re.findall(r"([^/\\=]+)=", os.path.relpath(path.parent, root)) for path in files]
    if not keys[0] or any(own != keys[0] for own in keys):
        return {}
    with _reading(files[0]):
        types = pl.scan_parquet(list(files), glob=False, hive_partitioning=True).collect_schema()
    return {key: types[key] for key in re.findall(r"([^/\\=]+)=", str(files[0].parent))}


class ParquetFiles(Source):
    def __init__(self, files: Sequence[Path], given: Path) -> None:
        super().__init__()
        self.files = [path.absolute() for path in files]
        root = next(p for p in (given, *given.parents) if p.is_dir())
        opened = functools.partial(ParquetFile.of, hive=_hive_types(self.files, root))
        everything = list(map_ordered(opened, self.files))
        # An empty file's columns may have no types, or be absent.
        self._files = [file for file in everything if file.size] or everything[:1]
        names = dict.fromkeys(name for file in self._files for name in file.schema)
        # pandas and Dask store row names as a column, which a dot in a formula must not pick up.
        self.names = [
            name
            for name in names
            if not re.fullmatch(r"__(index_level_\d+|null_dask_index)__", name)
        ]

    @property
    def size(self) -> int:
        return sum(file.size for file in self._files)

    def is_small(self, names: Sequence[str]) -> bool:
        return self.size * len(names) <= most_held_cells()

    def _type(self, name: str) -> Any:
        for file in self._files:
            if name not in file.schema:
                raise SlopewiseError(
                    f"The file '{file.path}' has no column {quoted(name)}, which other files "
                    "have. Add it there, or leave the file or the column out."
                )
        return common_type(
            name, {file.schema[name]: f"'{file.path}'" for file in self._files[::-1]}
        )

    def loaders(self, names: Sequence[str]) -> list[Callable[[], Piece]]:
        types, rows = {name: self._type(name) for name in names}, piece_rows(len(names))
        found: list[Callable[[], Piece]] = []
        for file in self._files:
            cuts = {*range(0, file.size, rows), min(0 if found else _FIRST_PIECE, file.size)}
            found += [
                functools.partial(file.piece, types, start, stop)
                for start, stop in itertools.pairwise(
                    [0, *sorted(cuts - {0, file.size}), file.size]
                )
            ]
        return found


class Suspects:
    """Files that a lazy table may read. The library hides them, but a message should name one."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files = [file for path in paths for file in parquet_files(path)]
        self._stamps = Stamps(self._files)

    def name_any_changed(self) -> None:
        self._stamps.require_unchanged()

    def name_any_broken(self) -> None:
        for path in self._files:
            ParquetFile.of(path)
        self.name_any_changed()
