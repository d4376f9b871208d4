"""A text file that is too long to hold, cut between rows and read as short ones are."""

import contextlib
import functools
import gzip
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from slopewise.errors import SlopewiseError, Unreadable, first_line
from slopewise.sources.cells import is_well_quoted, places, unquoted
from slopewise.sources.columns import Dialect
from slopewise.sources.delimited import Heading, as_utf8, table_of
from slopewise.sources.pieces import Piece, Source, Stamps
from slopewise.sources.table import ROW_NAMES, Table

PIECE_BYTES = 2**22
_LONGEST_ROW = 2**26  # bytes


@contextlib.contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise Unreadable(
            f"Cannot read '{path}': {first_line(error)}. Check that the file is whole."
        ) from None


def _whole_rows(data: memoryview, separator: str) -> tuple[int, int]:
    """The length and the number of the complete rows that `data` starts with."""
    quotes = places(data, '"')
    ends = unquoted(data, "\n", quotes)
    length = int(ends[-1]) + 1 if len(ends) else 0
    if not len(quotes) or (length and is_well_quoted(data[:length], separator + "\r")):
        return length, len(ends)
    mark = re.escape(separator)
    cell = rf'(?: *(?:"[^"]*")+[^{mark}\n]*| *[^ "{mark}\n][^{mark}\n]*| *)'
    row = rf"(?:{cell}[{mark}])*{cell}\n"
    text = pl.Series([bytes(data).translate(bytes(range(128)) + b"x" * 128)]).cast(pl.String)
    rows = text.str.extract(rf"\A((?:{row})*)")
    return rows.str.len_bytes().item(), rows.str.count_matches(row).item()


@dataclass(frozen=True)
class _Stretch:
    start: int
    length: int
    row: int  # the number of the row before its first
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class _Reader:
    path: Path
    stamps: Stamps
    heading: Heading

    def table(self, stretch: _Stretch, content: bytes | memoryview | None) -> Table:
        self.stamps.require_unchanged()
        if content is None:
            with opened(self.path) as stream:
                stream.seek(stretch.start)
                content = stream.read(stretch.length)
            self.stamps.require_unchanged()
        name, content = f"'{self.path}'", bytes(content)
        grid = self.heading.parser(name).grid([as_utf8(content, name)], stretch.row, numbers=False)
        ends = stretch.is_first, stretch.is_last
        return table_of(grid, self.heading.cells, stretch.row, ends, content.endswith(b"\n"))

    def piece(
        self, names: Sequence[str], stretch: _Stretch, content: bytes | memoryview | None
    ) -> Piece:
        table = self.table(stretch, content)
        frame = pl.DataFrame([table.frame[name].rename(name) for name in names])
        return Piece(frame, f"'{self.path}'", table.index, table.notices)


class LongText(Source):
    has_light_pieces = True

    def __init__(self, path: Path, top: bytes, wanted: Collection[str]) -> None:
        super().__init__()
        self.files, text = [path.absolute()], as_utf8(top[: top.rfind(b"\n") + 1], f"'{path}'")
        heading = Heading.of(text, f"'{path}'", wanted)
        lines = text.count(b"\n", 0, heading.end)
        self._body = len(top) - len(top.split(b"\n", lines)[-1])
        self._reader = _Reader(self.files[0], Stamps(self.files), heading)
        self._stretches: list[_Stretch] = []
        first = self._reader.table(*next(self._cut()))
        if ROW_NAMES in first.frame and heading.cells[0].strip():  # only the first rows show that
            self._reader = replace(
                self._reader, heading=replace(heading, cells=["", *heading.cells])
            )
        self.notices, self.keys, self.names = first.notices, first.keys, list(first.frame)
        infer = first.dialect.infer_decimal
        self.dialect = Dialect(True, infer_decimal=functools.partial(_given, infer and infer()))

    def _cut(self) -> Iterator[tuple[_Stretch, bytes | memoryview]]:
        path, heading = self.files[0], self._reader.heading
        start, row, data = self._body, heading.row, b""
        with opened(path) as stream:
            stream.seek(start)
            while True:
                # The last stretch is never short, so that it has all the notes under the table.
                wanted = PIECE_BYTES + PIECE_BYTES // 4
                data += (fresh := stream.read(wanted - len(data) % wanted))
                if len(data) % wanted or not fresh:
                    yield _Stretch(start, len(data), row, start == self._body, True), data
                    return
                view = memoryview(data)
                length, count = _whole_rows(view[: -PIECE_BYTES // 4], heading.separator)
                if length:
                    yield _Stretch(start, length, row, start == self._body, False), view[:length]
                elif len(data) > _LONGEST_ROW:
                    raise SlopewiseError(
                        f"Row {row + 1} of '{path}' does not end. Close its quotation mark."
                    )
                start, row, data = start + length, row + count, data[length:]

    def loaders(self, names: Sequence[str]) -> Iterator[Callable[[], Piece]]:
        """A plain file is cut once and then read anywhere; a zipped one only from its start."""
        zipped, found = self.files[0].suffix.lower() == ".gz", []
        known = [(stretch, None) for stretch in self._stretches]
        for stretch, content in known or self._cut():
            found.append(stretch)
            yield functools.partial(self._reader.piece, names, stretch, content if zipped else None)
        self._stretches = [] if zipped else found


def _given(value: str | None) -> str | None:
    return value
