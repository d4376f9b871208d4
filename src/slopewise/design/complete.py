"""Which rows can be used, and a sentence about those that cannot."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from slopewise.document.formats import short
from slopewise.errors import Caution, SlopewiseError, counted, listing, quoted
from slopewise.numerics import Array
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.columns import Column, Labels
from slopewise.sources.table import Chunk, Request, Table


def _looks_whole(column: Column) -> bool:
    if isinstance(column, Labels):
        return bool(column.codes.min(initial=0) >= 0)
    if len(column.values) < 10_000:
        return bool(np.isfinite(column.values).all())
    with np.errstate(all="ignore"):
        return math.isfinite(column.values.sum())  # needs no array of flags


def gaps(chunk: Chunk, table: Table) -> dict[str, Array]:
    """For each column that has missing values, where they are. Infinity is an error."""
    apply = map_ordered if len(chunk.positions) > 100_000 else map
    found = {}
    for ((name, _), column), whole in zip(
        chunk.columns.items(), list(apply(_looks_whole, chunk.columns.values()))
    ):
        if whole:
            continue
        if not isinstance(column, Labels) and (infinite := np.isinf(column.values)).any():
            row = int(infinite.argmax())
            raise SlopewiseError(
                f"Column {quoted(name)} has the infinite value {column.values[row]} in row "
                f"{table.row_label(chunk.positions[row])}. Correct the cell, or empty it."
            )
        found[name] = column.missing()
    return found


@dataclass(frozen=True)
class CompleteRows:
    chunks: list[Chunk]
    dropped: int
    notices: list[str]


def _zero_weights(chunk: Chunk, request: Request, table: Table) -> Array:
    name, column = request[0], chunk.columns[request]
    if isinstance(column, Labels):
        raise SlopewiseError(f"The weights {quoted(name)} are labels. Give a column of numbers.")
    if (negative := column.values < 0).any():
        row = int(negative.argmax())
        raise SlopewiseError(
            f"The weights {quoted(name)} have the negative value {short(column.values[row])} in "
            f"row {table.row_label(chunk.positions[row])}. Weights must be 0 or more."
        )
    return column.values == 0


def complete_rows(
    table: Table, requests: Iterable[Request], weights: Request | None, excluded: tuple[int, ...]
) -> CompleteRows:
    chunks, incomplete, weightless = [], 0, 0
    by_column: Counter[str] = Counter()
    for chunk in table.chunks(requests):
        if excluded:
            chunk = chunk.take(~np.isin(chunk.positions, excluded))
        if missing := gaps(chunk, table):
            by_column.update({name: int(where.sum()) for name, where in missing.items()})
            unusable = np.logical_or.reduce(list(missing.values()))
            incomplete += int(unusable.sum())
            chunk = chunk.take(~unusable)
        if (
            weights
            and len(chunk.positions)
            and (zero := _zero_weights(chunk, weights, table)).any()
        ):
            weightless += int(zero.sum())
            chunk = chunk.take(~zero)
        if len(chunk.positions):
            chunks.append(chunk)
    where = listing(f"{count:,} in {name}" for name, count in by_column.most_common() if count)
    notices: list[str] = []
    if incomplete:
        notices.append(
            Caution(f"Dropped {counted(incomplete, 'row')} with missing values ({where}).")
        )
    if weightless:
        notices.append(f"Dropped {counted(weightless, 'row')} with a weight of 0.")
    if not chunks:
        cause = " ".join(notices) or "The table has no data rows."
        raise SlopewiseError(f"No rows are left to fit. {cause} Give rows that have every value.")
    return CompleteRows(chunks, incomplete + weightless, notices)
