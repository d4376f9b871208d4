"""Text files, workbooks and Parquet files as tables."""

import csv
import functools
import gzip
import os
import re
import sys
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, choose, listing, quoted, suggestion
from slopewise.sources.columns import Dialect
from slopewise.sources.layout import HEADER_SEARCH_ROWS, data_rows, find_header, header_score
from slopewise.sources.numerals import dissect, evident_decimal
from slopewise.sources.table import Table, table_in_memory

MAX_FILE_COLUMNS = 50_000
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_SEPARATORS = ["\t", ";", ",", "|", " "]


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
    if reading.data == "-":
        return _read_text(sys.stdin.buffer.read(), "standard input", wanted)
    path = Path(reading.data).expanduser()
    name, suffix = quoted(reading.data), path.suffix.lower()
    try:
        if not path.exists():
            siblings = [entry.name for entry in path.parent.glob("*.*")]
            hint = suggestion(path.name, siblings, "files there") if siblings else "Check the path."
            raise SlopewiseError(f"There is no file {name}. {hint}")
        if suffix in _WORKBOOKS:
            table = _read_workbook(path, reading.sheet, wanted)
        elif suffix in (".parquet", ".pq"):
            table = table_in_memory(pl.read_parquet(path, glob=False))
        else:
            content = path.read_bytes()
            table = _read_text(
                gzip.decompress(content) if suffix == ".gz" else content, name, wanted
            )
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise SlopewiseError(
            f"Cannot read {name}: {reason}. Check that the file is whole."
        ) from None
    return replace(table, path=path.resolve())


def _cells(line: str) -> tuple[str, list[str]]:
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    # Quoted names can hold any separator, and the closing space gives a lone column one.
    separator = sniffer.sniff(re.sub('"[^"]*"', "x", line) + " ", "".join(_SEPARATORS)).delimiter
    return separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_text(content: bytes, name: str, wanted: Collection[str]) -> Table:
    match = charset_normalizer.from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if match is None or "\0" in str(match):
        raise SlopewiseError(f"Cannot read {name} as text. Save it as CSV in UTF-8, or as .xlsx.")
    text = str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise SlopewiseError(f"There is nothing in {name}. It needs a header row and data.")
    lines = text.split("\n", HEADER_SEARCH_ROWS)
    try:
        heads = [
            _cells(line) for line in lines[:HEADER_SEARCH_ROWS][: _lines_to_search(lines, wanted)]
        ]
    except csv.Error as error:
        raise SlopewiseError(f"Cannot read {name} as a table: {error}. Save it as CSV.") from None
    start = find_header([cells for _, cells in heads], wanted)
    separator, header = heads[start]
    if len(header) > MAX_FILE_COLUMNS:
        raise SlopewiseError(f"{name} has more than {MAX_FILE_COLUMNS:,} columns. Keep fewer.")
    body = "\n".join(lines[start + 1 :])
    if separator == " " and len(header) > 1:
        header = [cell for cell in header if cell]
        body = re.sub(r'("[^"]*")| +', lambda m: m[1] or " ", re.sub(r"(?m)^ +| +$", "", body))
    elif separator == " ":
        separator = "\t"
    if f'{separator} "' in body:
        body = re.sub(rf'("[^"]*")|(?<=[{separator}]) +(?=")', r"\1", body)
    grid = _parse(body, separator, len(header), name)
    overflow = grid.to_series(-1).str.strip_chars().ne("").arg_true()
    if len(overflow):
        raise SlopewiseError(
            f"Row {overflow[0] + start + 2} of {name} has more cells than the header's "
            f"{len(header)}. Put quotes around values that contain {quoted(separator)}, or name "
            "every column."
        )
    return _table_from_grid(grid[:, :-1], header, start + 2, separator)


def _lines_to_search(lines: list[str], wanted: Collection[str]) -> int:
    """One, when the first line is plainly the header: sniffing is slow."""
    return (
        1
        if wanted and header_score(_cells(lines[0])[1], wanted) == (len(wanted), 2)
        else len(lines)
    )


def _parse(body: str, separator: str, width: int, name: str) -> pl.DataFrame:
    """All cells as text, with a spare column that catches rows that are too long."""
    header = separator.join(map(str, range(width + 1)))
    try:
        return pl.read_csv(
            f"{header}\n{body}".encode(),
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        line = next((line for line in body.split("\n") if line.count('"') % 2), "")
        raise SlopewiseError(
            f"Cannot read {name}: a quotation mark is not closed, near {quoted(line)}. "
            'Put quotes around the whole cell, and write "" for a mark inside it.'
        ) from None


def _infer_decimal(body: pl.DataFrame, separator: str) -> str | None:
    """What the file's other numbers say about a cell such as 1.234 or 1,234."""
    cells = pl.concat([column.head(2000).rename("") for column in body.get_columns()[:200]])
    cells = cells.drop_nulls().unique().str.strip_chars()
    mark = evident_decimal(dissect(cells))
    if mark is None and separator != ";" and not cells.str.contains(r"\d,\d").any():
        return "."
    return mark


def _table_from_grid(
    body: pl.DataFrame, header: list[Any], first_row: int, separator: str
) -> Table:
    numbers = np.arange(body.height) + first_row
    keep, notices = data_rows(body, header, numbers)
    body = body.filter(keep)
    named = [(" ".join(name.split()), cells) for name, cells in zip(header, body) if name]
    infer = None if separator == "," else functools.partial(_infer_decimal, body, separator)
    return Table(
        dict(named),
        [name for name, _ in named if name],
        body.height,
        index=numbers[keep],
        dialect=Dialect(from_file=True, infer_decimal=infer),
        notices=tuple(notices),
    )


def _read_workbook(path: Path, sheet: str | int | None, wanted: Collection[str]) -> Table:
    import fastexcel  # only workbooks need it

    try:
        book = fastexcel.read_excel(path)

        def load(name: str, kind: Any, rows: int | None = None) -> pl.DataFrame:
            loaded = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)
            return loaded.to_polars()

        names = _sheets_named(book.sheet_names, sheet)
        tops = {name: load(name, "string", HEADER_SEARCH_ROWS).rows() or [()] for name in names}
        named = {name: max(header_score(row, wanted)[0] for row in tops[name]) for name in names}
        chosen = max(names, key=named.__getitem__)
        texts, values = load(chosen, "string"), load(chosen, "float")
    except fastexcel.FastExcelError as error:
        reason = str(error).partition("\n")[0]
        raise SlopewiseError(f"Cannot read {quoted(path)} as a workbook: {reason}.") from None
    if texts.is_empty():
        raise SlopewiseError(f"The sheet {quoted(chosen)} is empty. Choose another with --sheet.")
    start = find_header(tops[chosen], wanted)
    # Read as text, a number keeps only nine decimals, so those cells come from the second reading.
    grid = pl.DataFrame(
        value.cast(pl.String)
        .zip_with(
            text.str.contains(r"^-?(\d+\.\d{9}|\d*\.\d*[1-9]|0|[1-9]\d{0,14})$").fill_null(False),
            text,
        )
        .str.replace(r"^(-?\d+)\.0$", "$1")
        .fill_null(text)
        for text, value in zip(texts, values)
    )
    table = _table_from_grid(grid[start + 1 :], list(tops[chosen][start]), start + 2, ",")
    table = replace(table, sheet=chosen)
    if others := [name for name in names if name != chosen and named[name] == named[chosen]]:
        notice = f"Read the sheet {quoted(chosen)}, not {listing(map(quoted, others), last='or')}."
        return replace(table, notices=(*table.notices, f"{notice} Choose with --sheet or sheet=."))
    return table


def _sheets_named(names: list[str], sheet: str | int | None) -> list[str]:
    if sheet is None:
        return names
    if found := [name for name in names if name.casefold() == str(sheet).casefold()]:
        return found
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return [names[int(sheet) - 1]]
    raise SlopewiseError(
        f"There is no sheet {quoted(sheet)}. The sheets, counted from 1, are "
        f"{listing(map(quoted, names), most=20)}."
    )
