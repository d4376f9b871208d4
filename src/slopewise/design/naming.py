"""Rows as users name them: by number, index label, a label column, a condition or a mask."""

import bisect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, cast

import numpy as np
import polars as pl

from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, quoted
from slopewise.formula.evaluate import Evaluator, learning_calls, requests_of
from slopewise.formula.syntax import columns_in, parse_expression
from slopewise.numerics import Array
from slopewise.sources.columns import Labels
from slopewise.sources.frames import is_from
from slopewise.sources.pieces import Passes, Piece
from slopewise.sources.scan import scan_of
from slopewise.sources.table import Chunk, Table, table_of_piece


def row_names(design: Design, rows: Array, label: str | None) -> list[Any]:
    """What the user calls the given kept rows: a label column's values, or else the rows' names."""
    if label is None:
        return design.row_labels(rows).tolist()
    return spelt(design.table.labels_at(label, design.positions(rows)))


def spelt(column: Labels) -> list[Any]:
    return [column.levels[code] if code >= 0 else "(no label)" for code in column.codes.tolist()]


def _found_in_pieces(passes: Passes, find: Callable[[Piece], Array]) -> Array:
    """Positions in the table, from those that `find` gives within each piece."""

    def work(pieces: Iterable[Piece]) -> list[Array]:
        return [find(piece) - (piece.start or 0) for piece in pieces]

    found = passes.fold(work)
    return np.concatenate([own + start for own, start in zip(found, passes.starts)])


def _by_condition(table: Table, text: str) -> Array:
    node = parse_expression(text)
    requests = list(dict.fromkeys(requests_of(node)))
    refusal = f"{quoted(text)} is not a condition on plain columns. Write one like 'x > 30'."
    if not columns_in(node) or list(learning_calls(node)):
        raise SlopewiseError(refusal)

    def meeting(chunk: Chunk) -> Array:
        chunk = chunk.take(~np.any([column.missing() for column in chunk.columns.values()], axis=0))
        value = Evaluator(chunk, {}).value(node)
        if not isinstance(value, Labels) or not value.is_boolean:
            raise SlopewiseError(refusal)
        return chunk.positions[np.array(value.levels)[value.codes] == "True"]

    if not (scan := scan_of(table, requests)):
        return meeting(table.chunk(requests))
    return _found_in_pieces(scan.passes, lambda p: np.concatenate([*map(meeting, scan.chunks(p))]))


def _no_such_row(name: object, where: str) -> SlopewiseError:
    return SlopewiseError(f"There is no row {quoted(name)} {where}. Check its name.")


def _by_label(table: Table, label: str, wanted: list[str]) -> Array:
    def matching(rows: Table) -> Array:
        column: Any = rows.column(label, "verbatim")
        return np.flatnonzero(np.append(np.isin(column.levels, wanted), False)[column.codes])

    if source := table.streamed([label]):
        dialect, passes = table.dialect, source.passes([table.resolve(label)])
        found = _found_in_pieces(
            passes, lambda p: p.positions[matching(table_of_piece(p, dialect))]
        )
    else:
        found = matching(table)
    for missing in set(wanted).difference(spelt(table.labels_at(label, found))):
        raise _no_such_row(missing, f"in {quoted(label)}")
    return found


def _by_name(table: Table, wanted: Sequence[Any]) -> Array:
    if table.source:  # its names are rising numbers, and may be too many to list
        every, label = range(table.size), cast(Callable[[int], int], table.row_label)
        numbers = [name for name in wanted if isinstance(name, int | float | np.number)]
        near = [bisect.bisect_left(every, name, key=label) for name in numbers]
        positions = np.unique(np.array(near, int).clip(max=table.size - 1))
    else:
        positions = np.arange(table.size)
    names = table.row_labels(positions)
    if names.dtype.kind in "iu" and all(isinstance(name, int | np.integer) for name in wanted):
        present = np.isin(names, wanted)  # spares listing every row's name
        positions, names = positions[present], names[present]
    names = np.array(list(table.index), object) if names.dtype.kind in "mM" else names
    sought, known = set(wanted), names.tolist()
    for missing in sought.difference(known):
        first, last = map(table.row_label, (0, table.size - 1))
        where = f"(they run from {first} to {last}; for names in a column, pass label=)"
        raise _no_such_row(missing, where)
    return positions[np.array([name in sought for name in known], bool)]


def positions_of(table: Table, rows: Any, label: str | None) -> Array:
    """Rising positions in the table of the rows that the user means."""
    if isinstance(rows, str) and set(rows) & set("<>="):
        return _by_condition(table, rows)
    if is_from(rows, "pandas", "Series") and rows.dtype.kind == "b":
        rows = table.with_column("rows", rows).extra["rows"]
    is_mask = str(getattr(rows, "dtype", "")) in ("bool", "Boolean") and np.ndim(rows) == 1
    wanted: Any = rows
    if not is_mask:
        wanted = [rows] if isinstance(rows, str) or not hasattr(rows, "__iter__") else list(rows)
        if not all(isinstance(row, Hashable) and not isinstance(row, pl.Expr) for row in wanted):
            raise SlopewiseError(
                "Give the rows' names, a mask, or a condition as text like 'x > 30'."
            )
        is_mask = wanted and all(isinstance(row, bool | np.bool_) or row is None for row in wanted)
    if is_mask:
        if len(wanted) != table.size:
            raise SlopewiseError(
                f"The mask has {len(wanted):,} values but the table has {table.size:,} rows. Give "
                "one each."
            )
        return np.flatnonzero(np.array(wanted, bool))
    return (
        _by_name(table, wanted) if label is None else _by_label(table, label, [*map(str, wanted)])
    )
