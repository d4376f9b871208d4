"""CSV and its relatives: from bytes to a header and a grid of text."""

import csv
import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import charset_normalizer
import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError, Unreadable, quoted, rows_named
from slopewise.numerics import Array
from slopewise.sources.grids import MAX_FILE_COLUMNS, infer_decimal, table_from_grid
from slopewise.sources.layout import HEADER_SEARCH_ROWS, data_rows, header_score, heading_key
from slopewise.sources.table import Table

_SEPARATORS = ["\t", ";", ",", "|", " "]  # in order of preference
_SPARE = 2  # columns that catch the cells of rows that are too long
_TYPED_BY_HAND = 100  # rows; in a longer file, one unfinished last row means that it was cut off
# One row, in which a quoted heading may span lines.
_RECORD = re.compile(rb'((?:(?<![^\t;,| \r\n])"(?:[^"]|""){0,500}+"(?![^\t;,| \n])|[^\n])*+)\n')


def as_utf8(content: bytes, name: str) -> bytes:
    matches = charset_normalizer.from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=1.0,
        preemptive_behaviour=False,
    )
    # The library ranks by looks, and can prefer garbled text. Chance rarely makes valid UTF-8.
    match = min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=None)
    text = b"" if match is None else content if match.encoding == "utf_8" else match.output()
    if match is None or b"\0" in text:
        raise SlopewiseError(
            f"Cannot read {name}: it has NUL or other bytes that are not text. "
            "Save it as CSV in UTF-8, or give a workbook or Parquet file its own extension."
        )
    text = text.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\x1a")
    if not text or text.isspace():
        raise SlopewiseError(f"There is nothing in {name}. It needs a header row and data.")
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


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

    @classmethod
    def of(cls, text: bytes, name: str, wanted: Collection[str]) -> "Heading":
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


def _regular(body: bytes, separator: str, name: str, first_row: int) -> bytes:
    """Rewrite what Polars would misread: aligned columns, padded quotes, and a 5" pipe."""
    mark = re.escape(separator)
    if separator != " ":
        well_quoted = rf'\A(?:(?:(?:"[^"]*")+|[^"{mark}\n]*)[{mark}\n])*\z'
        if b'"' not in body or pl.Series([body]).cast(pl.String).str.contains(well_quoted).item():
            return body
    text = body.decode()
    pad = "" if separator == " " else " *+"
    cell = rf'{pad}((?:"[^"]*+")++){pad}(?=[{mark}\n])|[^{mark}\n]+'
    if separator == " ":
        text = re.sub(r'("[^"\n]*")| +', lambda m: m[1] or " ", text)
        text = text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")

    def requoted(match: re.Match[str]) -> str:
        if match[1] or '"' not in match[0]:
            return match[1] or match[0]
        if match[0].lstrip().startswith('"') and match[0].count('"') % 2:
            row = first_row + text.count("\n", 0, match.start())
            raise SlopewiseError(
                f"A quotation mark is not closed in row {row} of {name}, at {quoted(match[0])}. "
                'Put quotes around the whole cell, and write "" for a mark inside it.'
            )
        return '"' + match[0].replace('"', '""') + '"'

    return (re.sub(cell, requoted, text) if '"' in text else text).encode()


def _parse(body: bytes, separator: str, width: int, name: str) -> pl.DataFrame:
    # Every row is filled out to the header's width, so memory could outgrow the file by far.
    if width > 20 and width * body.count(b"\n") > 20 * len(body) + 10_000_000:
        raise SlopewiseError(
            f"Most rows of {name} have far fewer cells than the header's {width:,}. "
            "Remove the empty rows and columns."
        )
    return pl.read_csv(body, separator=separator, infer_schema=False, truncate_ragged_lines=True)


def _has_row_names(grid: pl.DataFrame, body: bytes, separator: str, width: int) -> bool:
    """R's write.table starts each row with a name, and gives those no heading."""
    if grid.to_series(width).null_count() == grid.height:
        return False
    rows = grid.filter(grid.to_series(0).is_not_null())
    names = rows.to_series(0)
    if rows.to_series(width).has_nulls() or names.n_unique() < len(names):
        return False
    start = body.index(b"\n") + 1
    first_row = body[start : body.find(b"\n", start)]
    if first_row.startswith(b'"'):
        return not re.search(rb'[\t;,| ]"-?[\d.]+"', first_row)  # R quotes no numbers
    counted = names.equals(pl.int_range(1, len(names) + 1, eager=True).cast(pl.String))
    worded = separator == "\t" and names.str.contains(r"^\p{L}").all()
    return separator != "," and (counted or worded)


def _cell_counts(body: bytes, separator: str) -> pl.Series:
    bare = pl.Series([body[:-1]]).cast(pl.String).str.replace_all('"[^"]*"', "")
    return bare.str.split("\n")[0][1:].str.count_matches(separator, literal=True) + 1


def read_delimited(content: bytes, name: str, wanted: Collection[str]) -> Table:
    text = as_utf8(content, name)
    heading = Heading.of(text, name, wanted)
    closed = b"\n" in content[-2:] or b"\r" in content[-2:]
    return read_rows(
        memoryview(text)[heading.end :], name, heading, heading.row, (True, True), closed
    )


def read_rows(
    text: bytes | memoryview,
    name: str,
    heading: Heading,
    number: int,
    ends: tuple[bool, bool],
    closed: bool,
) -> Table:
    """The rows after row `number`. `ends` says if they are the first, and if the last."""
    separator, header = heading.separator, heading.cells
    # Numbers stand in for the headings, which may be empty or repeated.
    numbered = separator.join(map(str, range(len(header) + _SPARE))).encode() + b"\n"
    body = _regular(numbered + text, separator, name, number)
    grid, notices = _parse(body, separator, len(header), name), list[str]()
    if ends[0] and _has_row_names(grid, body, separator, len(header)):
        header = ["", *header]
        notices.append(
            Caution("Each row has one cell more than the header: the first was taken for its name.")
        )
    width, numbers = len(header), np.arange(grid.height) + number + 1
    spare, grid = grid[:, width:], grid[:, :width]
    keep, skipped = data_rows(grid, header, numbers, *ends)
    for column in spare:
        if column.count() and len(long := numbers[keep & _filled(column)]):
            raise SlopewiseError(
                f"Row {long[0]} of {name} has more cells than the header's {width}. Put quotes "
                f"around values that contain {quoted(separator)}, or name every column."
            )
    named = max((k + 1 for k, heading in enumerate(header) if heading.strip()), default=1)
    if grid.to_series(named - 1).is_null().to_numpy()[keep].any():
        short = numbers[keep & (_cell_counts(body, separator) < named).to_numpy()].tolist()
        if short == [numbers[-1]] and not closed and numbers[-1] > _TYPED_BY_HAND:
            raise Unreadable(
                f"The last row of {name}, row {short[0]}, stops after fewer cells than the "
                f"header's {named}. Check that the file is whole, or remove that row."
            )
        if short and separator == " ":
            raise SlopewiseError(
                f"Row {short[0]} of {name} has fewer cells than the header's {named}, and spaces "
                "do not show which is missing. Write NA for it, and quote names that have spaces."
            )
        if short:
            notices.append(
                Caution(
                    f"There are fewer cells than headings in {rows_named(short)}. "
                    "The last columns were taken to be the empty ones."
                )
            )
    table = table_from_grid(grid.get_columns(), header, numbers, keep, [*notices, *skipped])
    infer = functools.cache(functools.partial(infer_decimal, grid.get_columns(), separator))
    return replace(table, dialect=replace(table.dialect, infer_decimal=infer))


def _filled(cells: pl.Series) -> Array:
    return cells.str.strip_chars().ne("").fill_null(False).to_numpy()
