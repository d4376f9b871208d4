"""Delimited rows to a grid of cells, a few megabytes at a time so that they stay in cache."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, quoted
from slopewise.numerics import Array
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.layout import Grid
from slopewise.sources.numerals import POINT_MAY_GROUP

JUDGED_BYTES = 200_000  # that choose the columns to parse as numbers; every cell is still checked
_SPARE = 2  # columns that catch the cells of rows that are too long


def places(text: bytes | memoryview, mark: str) -> Array:
    if isinstance(text, bytes) and mark.encode() not in text:  # ten times as fast as the search
        return np.zeros(0, int)
    return np.flatnonzero(np.frombuffer(text, np.uint8) == ord(mark))


def unquoted(text: bytes | memoryview, mark: str, quotes: Array) -> Array:
    found = places(text, mark)
    return found[np.searchsorted(quotes, found) & 1 == 0] if len(quotes) else found


def is_well_quoted(text: bytes | memoryview, separator: str) -> bool:
    """Whether quotation marks only open cells, close them, or are doubled inside them."""
    quotes, may_adjoin = places(text, '"'), np.zeros(256, bool)
    may_adjoin[list(f'{separator}\n"'.encode())] = True
    quotes[::2] -= 1
    quotes[1::2] += 1
    return len(quotes) % 2 == 0 and bool(may_adjoin[np.frombuffer(text, np.uint8)[quotes]].all())


def _rewritten(body: bytes, separator: str, name: str, first_row: int) -> bytes:
    """Mend what Polars would misread: aligned columns, padded quotes, and a 5" pipe."""
    text, mark = body.decode(), re.escape(separator)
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


def _number_types(head: pl.DataFrame) -> dict[str, Any]:
    """The columns whose first cells are all plain numbers, with no doubt about the decimal mark."""
    cells = pl.all()
    tests = [
        cells.cast(pl.Int64, strict=False).is_not_null().all(),
        cells.cast(pl.Float64, strict=False).is_not_null().all(),
        (cells.str.contains(".", literal=True) & ~cells.str.contains(POINT_MAY_GROUP)).any(),
    ]
    found = zip(head.columns, *(head.select(test).row(0) for test in tests))
    return {
        name: pl.Int64 if whole else pl.Float64
        for name, whole, plain, has_decimals in found
        if whole or (plain and has_decimals)
    }


@dataclass(frozen=True)
class Parser:
    separator: str
    width: int  # of the header
    name: str

    def parse(self, body: bytes, **options: Any) -> pl.DataFrame:
        # Every row is filled out to the header's width, so memory could outgrow the file by far.
        if self.width > 20 and self.width * len(places(body, "\n")) > 20 * len(body) + 10_000_000:
            raise SlopewiseError(
                f"Most rows of {self.name} have far fewer cells than the header's {self.width:,}. "
                "Remove the empty rows and columns."
            )
        return pl.read_csv(
            body,
            separator=self.separator,
            infer_schema=False,
            truncate_ragged_lines=True,
            **options,
        )

    def grid(self, stretches: Iterable[bytes], first_row: int, *, numbers: bool) -> "TextGrid":
        """The `stretches` end where lines do. With `numbers`, plain ones skip being text."""
        # Numbers stand in for the headings, which may be empty or repeated.
        headings = self.separator.join(map(str, range(self.width + _SPARE))).encode() + b"\n"
        later = (headings + stretch for stretch in stretches)
        first, options = next(later), dict[str, Any]()

        def read(body: bytes) -> tuple[bytes, pl.DataFrame | None]:
            regular = self.separator != " " and is_well_quoted(body, self.separator)
            return body, self.parse(body, **options) if regular else None

        if numbers and len(first) > JUDGED_BYTES and self.width <= 2_000:
            head = read(first[: first.index(b"\n", JUDGED_BYTES) + 1])[1]
            if head is not None and head.height > 1:
                options = {"schema_overrides": _number_types(head), "ignore_errors": True}
        bodies, frames = zip(*map_ordered(read, itertools.chain([first], later)))
        if any(frame is None for frame in frames):  # perhaps a line ended inside a cell
            whole = b"".join([first, *(memoryview(body)[len(headings) :] for body in bodies[1:])])
            if self.separator == " " or not is_well_quoted(whole, self.separator):
                whole = _rewritten(whole, self.separator, self.name, first_row)
            bodies, frames = (whole,), (self.parse(whole),)
        starts = np.cumsum([0, *map(len, frames)])
        return TextGrid(pl.concat(frames, rechunk=False), self, bodies, starts)


@dataclass(frozen=True, eq=False)
class TextGrid(Grid):
    """Cells that were parsed as numbers are parsed again if their spelling is asked for."""

    parser: Parser
    bodies: Sequence[bytes] = field(repr=False)  # each is a row of headings, then whole rows
    starts: Array  # the rows before each body

    @functools.cached_property
    def has_numbers(self) -> bool:
        return any(kind != pl.String for kind in self.cells.dtypes)

    def rows(self, rows: Array) -> pl.DataFrame:
        if not self.has_numbers:
            return super().rows(rows)

        def among(k: int) -> pl.DataFrame:
            own = rows[owners == k] - self.starts[k]
            return self.parser.parse(self.bodies[k], n_rows=int(own[-1]) + 1)[own]

        owners = np.searchsorted(self.starts, rows, "right") - 1
        return pl.concat(map_ordered(among, np.unique(owners).tolist()))[:, : self.cells.width]

    def text(self, column: int) -> pl.Series:
        if (cells := super().text(column)).dtype == pl.String:
            return cells
        parse = functools.partial(self.parser.parse, columns=[column])
        return pl.concat(map_ordered(parse, self.bodies), rechunk=False).to_series()

    def cell_counts(self) -> Array:
        def count(body: bytes) -> Array:
            quotes = places(body, '"')
            marks, ends = (unquoted(body, mark, quotes) for mark in (self.parser.separator, "\n"))
            return np.diff(np.searchsorted(marks, ends)) + 1

        return np.concatenate(list(map_ordered(count, self.bodies)))
