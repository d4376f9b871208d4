"""Parquet files, folders and patterns. Only footers are read until a column is asked for."""

import contextlib
import functools
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError, Unreadable, first_line, listing, quoted
from slopewise.numerics.parallel import map_ordered, spans
from slopewise.sources.frames import common_type
from slopewise.sources.pieces import Piece, Source, Stamps, most_held_cells, piece_rows

_SUFFIXES = {".parquet", ".pq", ".parq"}
_FIRST_PIECE = 16_384  # rows; it is read twice, so it is short
POLARS_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def parquet_files(path: Path) -> list[Path]:
    """The files that a name, a folder or a pattern stands for, with part-2 before part-10."""
    if path.exists() and not path.is_dir():
        return [path] * (path.suffix.lower() in _SUFFIXES and path.is_file())
    found = files_of(path)
    named = [file for file in found if file.suffix.lower() in _SUFFIXES]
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
    root = _root(path)
    found = {
        file
        for match in ([path] if path.exists() else map(Path, glob.glob(str(path), recursive=True)))
        if not _is_scratch(*set(match.relative_to(root).parts) - set(path.parts))
        for file in _walk(match)
    }
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda m: m[0].zfill(20), str(file)))


def _root(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def _walk(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike `rglob`, it follows links and does not pass over a folder that it cannot list."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        with _reading(path):
            entries = [entry for entry in path.iterdir() if not _is_scratch(entry.name)]
        for entry in entries:
            yield from _walk(entry, (*above, real))


def _starts_as_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with _reading(path), path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _is_scratch(*names: str) -> bool:
    """Writers keep logs and unfinished files under such names."""
    return any(name.startswith((".", "_")) and "=" not in name for name in names)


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
                    frame = pl.DataFrame([_cast(frame[name], kind) for name, kind in types.items()])
        finally:
            self.stamps.require_unchanged()
        return Piece(frame, f"'{self.path}'")

    def has_values(self, name: str) -> bool:
        with _reading(self.path):
            query = _scan(self.path, self.hive).select(_named(name).count())
            return bool(query.collect(engine="streaming").item())


def _cast(column: pl.Series, kind: Any) -> pl.Series:
    if column.count():
        return column.cast(kind)
    return pl.Series(column.name, dtype=kind).clear(len(column))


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
        self._types: dict[str, Any] = {}
        root = _root(given)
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

        def common(files: Sequence[ParquetFile]) -> Any:
            return common_type(name, {file.schema[name]: f"'{file.path}'" for file in files[::-1]})

        try:
            return common(self._files)
        except SlopewiseError:  # a writer that met no values had to guess their type
            return common([file for file in self._files if file.has_values(name)])

    def loaders(self, names: Sequence[str]) -> list[Callable[[], Piece]]:
        self._types |= {name: self._type(name) for name in names if name not in self._types}
        types, rows = {name: self._types[name] for name in names}, piece_rows(len(names))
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
    """Files that a lazy table reads. The library hides them, but a message should name one."""

    def __init__(self, certain: Sequence[Path], possible: Sequence[Path] = ()) -> None:
        files = [file.absolute() for file in dict.fromkeys([*certain, *possible])]
        self._parquet = [file for file in files if file.suffix.lower() in _SUFFIXES]
        self._stamps, self._certain = Stamps(files), Stamps(map(Path.absolute, certain))

    def require_unchanged(self) -> None:
        self._certain.require_unchanged()

    def name_any_changed(self) -> None:
        self._stamps.require_unchanged()

    def name_any_broken(self, error: BaseException) -> None:
        self.name_any_changed()
        files, said = list(map_ordered(ParquetFile.of, self._parquet)), first_line(error)
        for name in dict.fromkeys(name for file in files for name in file.schema):
            kinds: dict[str, Path] = {}
            for file in files:
                kinds.setdefault(str(file.schema.get(name, "absent")), file.path)
            if len(kinds) > 1 and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said):
                where = listing(f"{kind} in '{path}'" for kind, path in kinds.items())
                raise Unreadable(
                    f"Column {quoted(name)} is {where}. Make the files agree, or pass their path, "
                    "which widens types that are alike."
                )
        # Only reading the rows finds a damaged page, so that needs some sign of one.
        if isinstance(error, OSError) or "parquet" in said.lower():
            for file in files:
                for rows in spans(file.size, piece_rows(len(file.schema))):
                    file.piece(dict(file.schema), rows.start, rows.stop)
