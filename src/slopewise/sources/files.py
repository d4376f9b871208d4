"""Opening whatever was given as data: a table in memory, a path or standard input."""

import glob
import gzip
import os
import sys
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from slopewise.errors import SlopewiseError, choose, quoted, suggestion
from slopewise.sources.delimited import read_delimited
from slopewise.sources.table import Table, table_in_memory
from slopewise.sources.workbooks import read_workbook

MAX_TEXT_BYTES = 2**31
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq"}


@dataclass(frozen=True)
class Reading:
    """Data with instructions for reading them."""

    data: Any
    sheet: str | int | None = None
    decimal: str | None = None
    dates: str | None = None


def open_table(data: Any, wanted: Collection[str]) -> Table:
    """Any supported input as a table. In a file, the header is the row that names `wanted`."""
    if isinstance(data, Table):
        return data
    reading = data if isinstance(data, Reading) else Reading(data)
    while isinstance(inner := reading.data, Reading):  # as from sw.read(...) with sheet=
        given = {k: v for k, v in vars(reading).items() if k != "data" and v is not None}
        reading = replace(inner, **given)
    is_file = isinstance(reading.data, str | os.PathLike)
    if reading.sheet is not None and not (
        is_file and Path(reading.data).suffix.lower() in _WORKBOOKS
    ):
        raise SlopewiseError("Only a workbook (.xlsx, .xls or .ods) has sheets. Leave sheet out.")
    table = _read(reading, wanted) if is_file else table_in_memory(reading.data)
    if reading.decimal is None and reading.dates is None:
        return table
    dialect = replace(
        table.dialect,
        decimal=reading.decimal and choose("decimal", reading.decimal, [".", ","]),
        dates=reading.dates and choose("dates", reading.dates, ["dmy", "mdy"]),
    )
    return replace(table, dialect=dialect)


def _read(reading: Reading, wanted: Collection[str]) -> Table:
    path = Path(os.path.expanduser(reading.data))
    name, suffix = quoted(reading.data), path.suffix.lower()
    try:
        if reading.data == "-":
            name = "standard input"
            return read_delimited(_all_of(sys.stdin.buffer, name), name, wanted)
        if parts := _parquet_parts(path):
            frame = pl.read_parquet(parts, glob=False, hive_partitioning=path.is_dir())
            # pandas stores its row names as a column, which a dot in a formula must not pick up.
            table = table_in_memory(frame.select(pl.exclude(r"^__index_level_\d+__$")))
        elif not path.exists():
            siblings = [entry.name for entry in path.parent.glob("*.*")]
            hint = suggestion(path.name, siblings, "files there") if siblings else "Check the path."
            raise SlopewiseError(f"There is no file {name}. {hint}")
        elif path.is_dir():
            raise SlopewiseError(f"{name} is a folder with no Parquet files. Name a file in it.")
        elif suffix in _WORKBOOKS:
            table = read_workbook(path, reading.sheet, wanted)
        else:
            _check_size(path.stat().st_size, name)
            content = _unpacked(path, name) if suffix == ".gz" else path.read_bytes()
            table = read_delimited(content, name, wanted)
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise SlopewiseError(
            f"Cannot read {name}: {reason}. Check that the file is whole."
        ) from None
    return replace(table, path=path.resolve())


def _parquet_parts(path: Path) -> list[Path]:
    """The Parquet files that a name, a folder or a pattern stands for."""
    if path.is_dir():
        return sorted(part for part in path.rglob("*") if part.suffix.lower() in _PARQUET)
    if path.suffix.lower() not in _PARQUET:
        return []
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))


def _check_size(size: int, name: str) -> None:
    if size > MAX_TEXT_BYTES:
        raise SlopewiseError(
            f"There are more than {MAX_TEXT_BYTES:,} bytes of text in {name}. Save it as Parquet."
        )


def _all_of(stream: Any, name: str) -> bytes:
    pieces, size = [], 0
    while piece := stream.read(1 << 20):
        pieces.append(piece)
        _check_size(size := size + len(piece), name)
    return b"".join(pieces)


def _unpacked(path: Path, name: str) -> bytes:
    with gzip.open(path) as stream:
        return _all_of(stream, name)
