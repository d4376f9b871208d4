"""Typing the columns of a table that comes in pieces, so that all pieces agree."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, Unreadable, quoted
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import map_ordered, merge_all
from slopewise.sources.columns import AS_LABELS, Column, Dialect, Labels, Numbers, Place
from slopewise.sources.conversion import Categories, Stored, in_proportion, numbers_like, typed
from slopewise.sources.frames import common_type, stored
from slopewise.sources.numerals import dissect, evident_decimal
from slopewise.sources.pieces import Passes, Piece
from slopewise.sources.table import Chunk, Request, Table, table_of_piece

_MOST_SPELLINGS = 500_000  # of a column that was not asked for as labels
_JUDGED_CELLS = 100_000
_LONG_RUN = 50_000  # rows


def _place(piece: Piece, name: str) -> Place:
    return Place(name, lambda row: piece.row_label((piece.start or 0) + row))


@dataclass(frozen=True)
class _Measured:
    """Each piece is read by itself, and must count what the first rows did."""

    first: Numbers
    dialect: Dialect

    def __call__(self, cells: Stored, place: Place, origin: str) -> Column:
        try:
            column = typed(cells, "numbers", place, self.dialect)
        except SlopewiseError:
            typed(cells, "numbers", place, replace(self.dialect, decimal=None))
            raise SlopewiseError(
                f"{place.name} of {origin} has numbers that do not suit the decimal mark "
                f"{quoted(self.dialect.decimal)}. Give the right one with --decimal (in Python, "
                "sw.read(data, decimal=...))."
            ) from None
        column = numbers_like(self.first, column, place, "in its first rows", f"{origin} has")
        units = {self.first.unit, column.unit}
        bare = len(units) > 1 and re.search(r"[^\W\d]$|^[%‰]$", max(units))  # but 5 may be $5
        if bare and len(present := np.flatnonzero(~column.missing())):
            raise SlopewiseError(
                f"{place.name} mixes units (none and {quoted(max(units))}), as in row "
                f"{place.row_label(int(present[0]))}. Write the whole column in one unit."
            )
        return replace(column, notices=column.notices or self.first.notices)

    @classmethod
    def of(cls, column: Numbers, cells: Stored, dialect: Dialect) -> "_Measured":
        """One decimal mark holds for all pieces, or 1,234 could mean two things."""
        if dialect.decimal is None and (text := _as_series(cells)[0]).dtype == pl.String:
            mark = evident_decimal(dissect(text.head(_JUDGED_CELLS).drop_nulls().str.strip_chars()))
            usual = dialect.infer_decimal() if dialect.infer_decimal else "."
            dialect = replace(dialect, decimal=mark or usual)
        return cls(column.take(slice(0, 0)), dialect)


def _as_series(cells: Any) -> tuple[pl.Series, list[str] | None]:
    """The cells, and their order if one was declared."""
    if isinstance(cells, Categories):
        return pl.Series([*cells.levels, None], dtype=pl.String).gather(cells.codes), cells.levels
    series = cells if isinstance(cells, pl.Series) else pl.Series(cells, nan_to_null=True)
    if isinstance(series.dtype, pl.Enum):
        return series.cast(pl.String), series.dtype.categories.to_list()
    return (series.fill_nan(None) if series.dtype.is_float() else series), None


def _cast(series: pl.Series, kind: Any) -> pl.Series:
    """Where a partition has gaps, Dask gives true and false as text."""
    if not series.count():
        return pl.Series(series.name, dtype=kind).clear(len(series))
    if series.dtype == pl.String and kind == pl.Boolean:
        return series.replace_strict({"True": True, "False": False}, default=None)
    if series.dtype == pl.Boolean and kind == pl.String:
        return series.cast(kind).str.to_titlecase()
    return series.cast(kind, strict=False)


@dataclass(frozen=True)
class _Spellings:
    """A column's distinct values, each with its count and the first row that has it."""

    request: Request
    table: pl.DataFrame
    origin: str
    declared: list[str] | None
    is_categorical: bool

    @classmethod
    def of(cls, request: Request, cells: Stored, piece: Piece) -> "_Spellings | None":
        series, declared = _as_series(cells)
        if not series.count():
            return None
        categorical = declared is not None or series.dtype == pl.Categorical
        rows = piece.row_labels(piece.positions)
        frame = pl.DataFrame(
            {"value": series.cast(pl.String) if categorical else series, "row": rows}
        )
        table = (
            frame.drop_nulls()
            .group_by("value", maintain_order=True)
            .agg(pl.first("row"), count=pl.len().cast(pl.Int64))
        )
        partition = pl.lit(piece.number if piece.start is None and piece.numbers is None else -1)
        return cls(
            request, table.with_columns(piece=partition), piece.origin, declared, categorical
        )

    @property
    def is_cut_short(self) -> bool:
        return self.request[1] not in AS_LABELS and self.table.height > _MOST_SPELLINGS

    def __add__(self, later: "_Spellings") -> "_Spellings":
        if self.is_cut_short:
            return self
        name, both = self.request[0], (self, later)
        kind = common_type(name, {one.table["value"].dtype: one.origin for one in both[::-1]})
        require_memory(
            20 * self.table.height,
            f"Telling apart the {self.table.height:,} or more values of {quoted(name)}",
            "Use a column with fewer, larger groups.",
        )
        table = pl.concat([one.table.with_columns(_cast(one.table["value"], kind)) for one in both])
        table = table.group_by("value", maintain_order=True).agg(
            pl.first("row"), pl.sum("count"), pl.first("piece")
        )
        return replace(
            self, table=table, declared=self.declared if self.declared == later.declared else None
        )

    def column(self, dialect: Dialect) -> Column:
        """One entry for each value."""
        (name, use), counts = self.request, self.table["count"].to_numpy()
        which, first = in_proportion(counts, _JUDGED_CELLS)
        cells = self.table["value"].gather(which)
        if self.is_categorical:
            cells = cells.cast(pl.Categorical if self.declared is None else pl.Enum(self.declared))

        def row_label(at: int) -> object:
            row, piece = self.table.select("row", "piece").row(int(which[at]))
            return row if piece < 0 else f"{row} of partition {piece}"

        return typed(cells, use, Place(name, row_label), dialect).take(first)


@dataclass(frozen=True)
class _LookedUp:
    """Each cell is read as its spelling was when all spellings were judged together."""

    spellings: pl.Series
    column: Column  # for each spelling

    @functools.cached_property
    def _meanings(self) -> Any:
        if isinstance(self.column, Labels):
            return np.append(self.column.codes, -1)
        return np.append(self.column.values, np.nan)

    def __call__(self, cells: Stored, place: Place, origin: str) -> Column:
        series = _cast(_as_series(cells)[0], self.spellings.dtype)
        known = self.spellings.to_frame("value").with_row_index()
        at = series.to_frame("value").join(known, on="value", how="left", maintain_order="left")
        if at["index"].null_count() > series.null_count():
            raise Unreadable(
                f"{place.name} of {origin} changed between two passes over the data, so there is "
                "no result. Fit the model again once the data stay as they are."
            )
        found = self._meanings[at["index"].fill_null(len(known)).to_numpy()]
        if isinstance(self.column, Labels):
            return replace(self.column, codes=found)
        return replace(self.column, values=found)


@dataclass(frozen=True, eq=False)
class Scan:
    passes: Passes
    rules: Mapping[Request, tuple[str, _Measured | _LookedUp]]  # each with the column's heading

    def chunks(self, piece: Piece) -> Iterator[Chunk]:
        """The piece's typed rows, cut where that spares a copy of its columns."""
        for part in self._runs(piece):
            yield Chunk(part.positions, self._columns(part), piece.row_label)

    def table(self, piece: Piece, dialect: Dialect) -> Table:
        """The piece, with its columns typed as in the whole table."""
        return table_of_piece(piece, dialect, self._columns(piece))

    def _columns(self, piece: Piece) -> dict[Request, Column]:
        def column(request: Request) -> Column:
            (key, rule), name = self.rules[request], request[0]
            return rule(_cells(piece, key, name), _place(piece, name), piece.origin)

        is_text = piece.numbers is not None  # other columns need next to no work
        return dict(zip(self.rules, list((map_ordered if is_text else map)(column, self.rules))))

    def _runs(self, piece: Piece) -> list[Piece]:
        if not isinstance(piece.frame, pl.DataFrame) or piece.numbers is not None:
            return [piece]
        sizes = piece.frame.to_series().chunk_lengths()
        many = any(
            isinstance(r, _LookedUp) and len(r.spellings) > 9_999 for _, r in self.rules.values()
        )
        if many or piece.start is None or piece.size < _LONG_RUN * len(sizes):
            return [piece]
        return [
            replace(
                piece, frame=piece.frame.slice(end - size, size), start=piece.start + end - size
            )
            for size, end in zip(sizes, np.cumsum(sizes).tolist())
        ]


def _cells(piece: Piece, key: str, name: str) -> Stored:
    return stored(piece.frame[key], name, shared=True)


def _measured(head: Piece, key: str, request: Request, dialect: Dialect) -> _Measured | None:
    """The rule for a column whose first rows are plainly numbers."""
    name, use = request
    try:
        cells = _cells(head, key, name)
        column = None if use in AS_LABELS else typed(cells, use, _place(head, name), dialect)
    except SlopewiseError:  # later rows may settle it
        return None
    if not isinstance(column, Numbers) or column.missing().all():
        return None
    # Written dates are few, and only all of them together show whether the day comes first.
    # So too whether digits that a typed table keeps as text are codes for groups.
    if (column.is_date or not dialect.from_file) and _as_series(cells)[0].dtype == pl.String:
        return None
    return _Measured.of(column, cells, dialect)


def _from_spellings(
    found: _Spellings | None, request: Request, dialect: Dialect
) -> _Measured | _LookedUp:
    if found is None:
        nothing = Labels(np.zeros(0, int), ()) if request[1] in AS_LABELS else Numbers(np.zeros(0))
        return _LookedUp(pl.Series([], dtype=pl.String), nothing)
    column = found.column(dialect)
    if not found.is_cut_short:
        return _LookedUp(found.table["value"], column)
    if isinstance(column, Numbers):
        return _Measured.of(column, found.table["value"], dialect)
    raise SlopewiseError(
        f"{quoted(request[0])} has more than {_MOST_SPELLINGS:,} levels "
        f"({quoted(column.levels[0])}, ...). If it is an ID, leave it out or pass it as cluster=."
    )


def _merged(left: Sequence[Any], right: Sequence[Any]) -> list[Any]:
    return [a + b if a and b else a or b for a, b in zip(left, right)]


def scan_of(table: Table, requests: Sequence[Request]) -> Scan | None:
    """None if the columns are in memory. Labels cost a pass over just their own columns."""
    source = table.streamed([name for name, _ in requests])
    if source is None:
        return None
    keys, dialect = {request: table.resolve(request[0]) for request in requests}, table.dialect
    passes = source.passes(keys.values())
    rules: dict[Request, Any] = {r: _measured(passes.head, keys[r], r, dialect) for r in requests}
    if spelt := [request for request, rule in rules.items() if rule is None]:

        def spellings(pieces: Iterable[Piece]) -> Any:
            each = (
                [_Spellings.of(r, _cells(piece, keys[r], r[0]), piece) for r in spelt]
                for piece in pieces
            )
            return merge_all(_merged, each)

        found = source.passes(keys[r] for r in spelt).fold(spellings, _merged)
        rules |= {r: _from_spellings(own, r, dialect) for r, own in zip(spelt, found)}
    return Scan(passes, {request: (keys[request], rule) for request, rule in rules.items()})
