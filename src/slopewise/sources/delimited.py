"""CSV and its relatives: from bytes to a header and a grid of text."""

import csv
import functools
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import charset_normalizer
import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError, Unreadable, quoted, rows_named
from slopewise.numerics import Array
from slopewise.sources.cells import Parser, TextGrid
from slopewise.sources.conversion import ParsedCells
from slopewise.sources.grids import DECIMAL_ROWS, MAX_FILE_COLUMNS, infer_decimal, table_from_grid
from slopewise.sources.layout import HEADER_SEARCH_ROWS, data_rows, header_score, heading_key
from slopewise.sources.table import Table

_SEPARATORS = ["\t", ";", ",", "|", " "]  # in order of preference
_TYPED_BY_HAND = 100  # rows; in a longer file, one unfinished last row means that it was cut off
# One row, in which a quoted heading may span lines.
_RECORD = re.compile(rb'((?:(?<![^\t;,| \r\n])"(?:[^"]|""){0,500}+"(?![^\t;,| \n])|[^\n])*+)\n')


def as_utf8(content: bytes, name: str) -> bytes:
    """Whole lines, each ending in a line feed."""
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"],
        threshold=1.0,
        preemptive_behaviour=False,
    )
    # The library ranks by looks, and can prefer garbled text. Chance rarely makes valid UTF-8.
    match = min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=None)
    if match is None or "\0" in (text := str(match)):
        raise SlopewiseError(
            f"Cannot read {name}: it has NUL or other bytes that are not text. "
            "Save it as CSV in UTF-8, or give a workbook or Parquet file its own extension."
        )
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    lines = newlines.decode(text.removeprefix("\ufeff").removesuffix("\x1a"), final=True)
    lines += "" if lines.endswith("\n") else "\n"
    is_as_given = lines == text and match.encoding in ("ascii", "utf_8") and not match.bom
    return content if is_as_given else lines.encode()


@functools.lru_cache(maxsize=64)
def _separator(shape: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    return sniffer.sniff(shape, "".join(_SEPARATORS)).delimiter


def _split(line: str, wanted: Collection[str]) -> tuple[str, list[str]]:
    # Quotes and brackets can hold any separator, and the closing space gives a lone column one.
    shape = re.sub(r'"[^"]*"|\([^()\t]*\)|[^\t;,| "(]+|["(]', "x", line[:2000]) + " "
    separator = _separator(shape)
    if separator == " " and heading_key(line) in map(heading_key, wanted):
        separator = "\t"
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    if separator != " ":
        return separator, cells
    cells = [cell for cell in cells if cell]
    return " " if len(cells) > 1 else "\t", cells


def _first_rows(text: bytes) -> Iterator[tuple[str, int]]:
    """Each row that could be the header, with the place where it ends."""
    for _, record in zip(range(HEADER_SEARCH_ROWS), _RECORD.finditer(text)):
        yield record[1].decode(), record.end()


@dataclass(frozen=True)
class Heading:
    row: int
    end: int  # where it ends in the text
    separator: str
    cells: list[str]

    def parser(self, name: str) -> Parser:
        return Parser(self.separator, len(self.cells), name)

    @classmethod
    def of(cls, text: bytes, name: str, wanted: Collection[str]) -> "Heading":
        if text.isspace():
            raise SlopewiseError(f"There is nothing in {name}. It needs a header row and data.")
        best, found = (-1, -1), cls(1, 0, ",", [""])
        for number, (line, end) in enumerate(_first_rows(text), 1):
            try:
                separator, cells = _split(line, wanted)
            except csv.Error as error:
                raise SlopewiseError(f"Cannot read row {number} of {name}: {error}.") from None
            if len(cells) > MAX_FILE_COLUMNS:
                raise SlopewiseError(
                    f"{name} has more than {MAX_FILE_COLUMNS:,} columns. Keep fewer."
                )
            if (score := header_score(cells, wanted)) > best:
                best, found = score, cls(number, end, separator, cells or [""])
            if wanted and best == (len(wanted), 2):
                break
        return found


def _has_row_names(grid: TextGrid, width: int) -> bool:
    """R's write.table starts each row with a name, and gives those no heading."""
    if not (extra := grid.cells.to_series(width)).count():
        return False
    names, body, separator = grid.text(0), grid.bodies[0], grid.parser.separator
    extra, names = extra.filter(names.is_not_null()), names.drop_nulls()
    if extra.has_nulls() or names.n_unique() < len(names):
        return False
    start = body.index(b"\n") + 1
    first_row = body[start : body.find(b"\n", start)]
    if first_row.startswith(b'"'):
        return not re.search(rb'[\t;,| ]"-?[\d.]+"', first_row)  # R quotes no numbers
    counted = names.equals(pl.int_range(1, len(names) + 1, eager=True).cast(pl.String))
    worded = separator == "\t" and names.str.contains(r"^\p{L}").all()
    return separator != "," and (counted or worded)


def read_delimited(stretches: Iterator[bytes], name: str, wanted: Collection[str]) -> Table:
    """The file comes in `stretches` of whole lines, of which the first holds the header."""
    last = next(stretches, b"")
    top = as_utf8(last, name)
    heading = Heading.of(top, name, wanted)

    def texts() -> Iterator[bytes]:
        nonlocal last
        yield top[heading.end :]
        for last in stretches:
            yield as_utf8(last, name)

    grid = heading.parser(name).grid(texts(), heading.row, numbers=True)
    closed = b"\n" in last[-2:] or b"\r" in last[-2:]
    return table_of(grid, heading.cells, heading.row, (True, True), closed)


def _short_rows(short: list[int], named: int, grid: TextGrid, cut_off: bool) -> Caution:
    name = grid.parser.name
    if cut_off:
        raise Unreadable(
            f"The last row of {name}, row {short[0]}, stops after fewer cells than the "
            f"header's {named}. Check that the file is whole, or remove that row."
        )
    if grid.parser.separator == " ":
        raise SlopewiseError(
            f"Row {short[0]} of {name} has fewer cells than the header's {named}, and spaces "
            "do not show which is missing. Write NA for it, and quote names that have spaces."
        )
    return Caution(
        f"There are fewer cells than headings in {rows_named(short)}. "
        "The last columns were taken to be the empty ones."
    )


def table_of(
    grid: TextGrid, header: list[str], number: int, ends: tuple[bool, bool], closed: bool
) -> Table:
    """The rows after row `number`. `ends` says if they are the first, and if the last."""
    separator, notices = grid.parser.separator, list[str]()
    if ends[0] and _has_row_names(grid, len(header)):
        header = ["", *header]
        notices.append(
            Caution("Each row has one cell more than the header: the first was taken for its name.")
        )
    width, numbers = len(header), np.arange(number + 1, number + 1 + grid.cells.height)
    columns = grid.cells.get_columns()
    grid = replace(grid, cells=pl.DataFrame(columns[:width]))
    keep, skipped = data_rows(grid, header, numbers, *ends)
    for spare in columns[width:]:
        if spare.count() and len(long := numbers[keep & _filled(spare)]):
            raise SlopewiseError(
                f"Row {long[0]} of {grid.parser.name} has more cells than the header's {width}. "
                f"Put quotes around values that contain {quoted(separator)}, or name every column."
            )
    named = max((k + 1 for k, heading in enumerate(header) if heading.strip()), default=1)
    in_doubt = (last := columns[named - 1]).has_nulls() and last.is_null().to_numpy()[keep].any()
    if in_doubt and (short := numbers[keep & (grid.cell_counts() < named)].tolist()):
        cut_off = short == [numbers[-1]] and not closed and numbers[-1] > _TYPED_BY_HAND
        notices.append(_short_rows(short, named, grid, cut_off))
    if not grid.has_numbers:
        grid = replace(grid, bodies=())
    cells: list[pl.Series | ParsedCells] = [
        column
        if column.dtype == pl.String
        else ParsedCells(column, functools.partial(grid.text, k))
        for k, column in enumerate(columns[:width])
    ]
    find_decimal = functools.partial(_decimal_of, grid)
    return table_from_grid(cells, header, numbers, keep, [*notices, *skipped], find_decimal)


def _decimal_of(grid: TextGrid) -> str | None:
    head = grid.rows(np.arange(min(grid.cells.height, DECIMAL_ROWS)))
    return infer_decimal(head.get_columns(), grid.parser.separator)


def _filled(cells: pl.Series) -> Array:
    return cells.str.strip_chars().ne("").fill_null(False).to_numpy()
