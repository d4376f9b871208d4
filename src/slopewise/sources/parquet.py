"""Parquet files, folders and patterns. Only footers are read until a column is asked for."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError, quoted
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.folders import reading, root_of
from slopewise.sources.frames import common_type
from slopewise.sources.pieces import Piece, Source, Stamps, most_held_cells, piece_rows

_FIRST_PIECE = 16_384  # rows; it is read twice, so it is short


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
        with reading(path):
            size = query.select(pl.len()).collect().item()
            return cls(path, stamps, query.collect_schema(), size, hive or {})

    def piece(self, types: dict[str, Any], start: int, stop: int) -> Piece:
        self.stamps.require_unchanged()
        try:
            with reading(self.path):
                query = _scan(self.path, self.hive).select(list(map(_named, types)))
                frame = query.slice(start, stop - start).collect()
                if frame.dtypes != list(types.values()):
                    frame = pl.DataFrame([_cast(frame[name], kind) for name, kind in types.items()])
        finally:
            self.stamps.require_unchanged()
        return Piece(frame, f"'{self.path}'")

    def declared_order(self, name: str) -> tuple[str, ...]:
        """That of a pandas categorical. Polars forgets it, so this needs pyarrow, as pandas did."""
        with contextlib.suppress(ImportError, ValueError), reading(self.path):
            if "pandas" in pl.read_parquet_metadata(self.path):
                from pyarrow import parquet

                for batch in parquet.ParquetFile(self.path).iter_batches(1, columns=[name]):
                    return tuple(batch[0].dictionary.to_pylist())
        return ()

    def has_values(self, name: str) -> bool:
        with reading(self.path):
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
    with reading(files[0]):
        types = pl.scan_parquet(list(files), glob=False, hive_partitioning=True).collect_schema()
    return {key: types[key] for key in re.findall(r"([^/\\=]+)=", str(files[0].parent))}


class ParquetFiles(Source):
    def __init__(self, files: Sequence[Path], given: Path) -> None:
        super().__init__()
        self.files = [path.absolute() for path in files]
        self._types: dict[str, Any] = {}
        root = root_of(given)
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

    def _types_of(self, names: Sequence[str]) -> dict[str, Any]:
        for name in (name for name in names if name not in self._types):
            kind = self._type(name)
            orders = {file.declared_order(name) for file in self._files if kind == pl.Categorical}
            self._types[name] = pl.Enum(*orders) if len(orders) == 1 and all(orders) else kind
        return {name: self._types[name] for name in names}

    def frames(self, names: Sequence[str]) -> list[Any]:
        types = self._types_of(names)
        return list(map_ordered(lambda file: file.piece(types, 0, file.size).frame, self._files))

    def loaders(self, names: Sequence[str]) -> list[Callable[[], Piece]]:
        types, rows = self._types_of(names), piece_rows(len(names))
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
