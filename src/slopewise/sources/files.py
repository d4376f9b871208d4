"""Opening whatever was given as data: a table in memory, a path or standard input."""

import os
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from slopewise.errors import SlopewiseError, choose, first_line, quoted, suggestion
from slopewise.sources.delimited import read_delimited
from slopewise.sources.folders import POLARS_ERRORS, files_of, parquet_files
from slopewise.sources.forks import require_polars, with_polars
from slopewise.sources.frames import is_from
from slopewise.sources.lazy import Query
from slopewise.sources.long_text import LongText, opened
from slopewise.sources.parquet import ParquetFiles
from slopewise.sources.pieces import Source, most_held_cells
from slopewise.sources.table import Table, table_in_memory
from slopewise.sources.workbooks import read_workbook

MAX_TEXT_BYTES = 2**31  # of text that cannot be streamed
STRETCH_BYTES = 2**22  # enough to find the header in, and few enough to stay in cache
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


@dataclass(frozen=True)
class Reading:
    """Data with instructions for reading them."""

    data: Any
    sheet: str | int | None = None
    decimal: str | None = None
    dates: str | None = None
    stream: bool | None = None
    on_cluster: bool | None = None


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
    if is_file and reading.data == "-":
        require_polars("Reading standard input")
    table = with_polars(_read, reading, wanted) if is_file else _of_object(reading.data)
    if reading.on_cluster:
        table = _on_cluster(table)
    if table.source:
        table.source.streams = reading.stream
    if reading.decimal is None and reading.dates is None:
        return table
    dialect = replace(
        table.dialect,
        decimal=reading.decimal and choose("decimal", reading.decimal, [".", ","]),
        dates=reading.dates and choose("dates", reading.dates, ["dmy", "mdy"]),
    )
    return replace(table, dialect=dialect)


def _of_source(source: Source, **details: Any) -> Table:
    return Table(source, source.names, None, **details)


def _of_object(data: Any) -> Table:
    if isinstance(data, pl.LazyFrame):
        return _of_source(Query(data))
    if is_from(data, "dask.dataframe", "DataFrame"):
        from slopewise.sources.cluster import DaskFrame  # Dask is optional

        return _of_source(DaskFrame(data), library="pandas")
    return table_in_memory(data)


def _on_cluster(table: Table) -> Table:
    from slopewise.sources.cluster import OnCluster  # Dask is optional

    if not table.source or table.source.files[0].suffix.lower() == ".gz":
        raise SlopewiseError(
            "Workers can share only Parquet files or an unzipped UTF-8 text file. Save the data "
            "so, or leave --scheduler out."
        )
    return replace(table, frame=OnCluster(table.source))


def _read(reading: Reading, wanted: Collection[str]) -> Table:
    path, name = Path(os.path.expanduser(reading.data)), quoted(reading.data)
    try:
        if reading.data == "-":
            name = "standard input"
            return read_delimited(_stretches(sys.stdin.buffer, name), name, wanted)
        if files := parquet_files(path):
            table = _of_source(ParquetFiles(files, path))
        elif not path.exists() and (matches := files_of(path)):
            raise SlopewiseError(
                f"{name} matches '{matches[0]}', but a pattern must stand for Parquet files. Name "
                "one file or, in Python, pass pl.scan_csv(pattern)."
            )
        elif not path.exists():
            siblings = [entry.name for entry in path.parent.glob("*.*")]
            hint = suggestion(path.name, siblings, "files there") if siblings else "Check the path."
            raise SlopewiseError(f"There is no file {name}. {hint}")
        elif path.is_dir():
            raise SlopewiseError(f"{name} is a folder with no Parquet files. Name a file in it.")
        elif path.suffix.lower() in _WORKBOOKS:
            table = read_workbook(path, reading.sheet, wanted)
        else:
            table = _read_text(path, name, wanted, reading.on_cluster or reading.stream)
    except POLARS_ERRORS as error:
        raise SlopewiseError(
            f"Cannot read {name}: {first_line(error)}. Check that the file is whole."
        ) from None
    return replace(table, path=path.resolve())


def _read_text(path: Path, name: str, wanted: Collection[str], stream: bool | None) -> Table:
    zipped, size = path.suffix.lower() == ".gz", path.stat().st_size
    if stream is None:  # zipping shrinks a table to about a third
        stream = size * (3 if zipped else 1) > 8 * most_held_cells()
    with opened(path) as text:
        top = text.read(STRETCH_BYTES)
        if not (stream and path.is_file() and _can_cut(top)):
            return read_delimited(_stretches(text, name, top), name, wanted)
    source = LongText(path, top, wanted)
    return replace(
        _of_source(source, dialect=source.dialect, notices=source.notices), keys=source.keys
    )


def _can_cut(top: bytes) -> bool:
    """Only where one byte ends a row can the file be cut before it is decoded."""
    return b"\n" in top and b"\0" not in top


def _stretches(stream: IO[bytes], name: str, top: bytes = b"") -> Iterator[bytes]:
    """All that starts with `top`, as whole lines."""
    part, size = top or stream.read(STRETCH_BYTES), 0
    read_on = stream.readline if _can_cut(part) else stream.read
    while part:
        parts = [part]
        while (size := size + len(parts[-1])) <= MAX_TEXT_BYTES and parts[-1]:
            done = parts[-1].endswith(b"\n") and read_on == stream.readline
            parts.append(b"" if done else read_on(STRETCH_BYTES))
        if size > MAX_TEXT_BYTES:
            raise SlopewiseError(
                f"There are more than {MAX_TEXT_BYTES:,} bytes of text in {name}. Save it as a "
                "UTF-8 or Parquet file, which can be read in pieces."
            )
        yield b"".join(parts)
        part = stream.read(STRETCH_BYTES)
