"""Which rows can be used, and a sentence about those that cannot."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from slopewise.document.formats import short
from slopewise.errors import Caution, SlopewiseError, counted, listing, quoted
from slopewise.numerics import Array
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.columns import Column, Labels
from slopewise.sources.table import Chunk, Request


def _looks_whole(column: Column) -> bool:
    if isinstance(column, Labels):
        return bool(column.codes.min(initial=0) >= 0)
    if len(column.values) < 10_000:
        return bool(np.isfinite(column.values).all())
    with np.errstate(all="ignore"):
        return math.isfinite(column.values.sum())  # needs no array of flags


def gaps(chunk: Chunk) -> dict[str, Array]:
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
                f"{chunk.name_row(row)}. Correct the cell, or empty it."
            )
        found[name] = column.missing()
    return found


def _zero_weights(chunk: Chunk, request: Request) -> Array:
    name, column = request[0], chunk.columns[request]
    if isinstance(column, Labels):
        raise SlopewiseError(f"The weights {quoted(name)} are labels. Give a column of numbers.")
    if (negative := column.values < 0).any():
        row = int(negative.argmax())
        raise SlopewiseError(
            f"The weights {quoted(name)} have the negative value {short(column.values[row])} in "
            f"row {chunk.name_row(row)}. Weights must be 0 or more."
        )
    return column.values == 0


def _topic(notice: str) -> str:
    """Each piece of a table gives its own example of one thing; the first will do."""
    return notice if notice.startswith("Left out") else re.sub(r"'[^']*'|[\d.,-]+", "", notice)


@dataclass(frozen=True)
class Census:
    """What a screen saw: how many rows it kept and dropped, and what the kept ones hold."""

    kept: int = 0
    incomplete: int = 0
    weightless: int = 0
    by_column: Counter[str] = field(default_factory=Counter)
    columns: Mapping[Request, Column] = field(default_factory=dict)  # with no rows
    in_use: Mapping[Request, Array] = field(default_factory=dict)  # for each level
    remarks: tuple[str, ...] = ()  # on the layout of a file

    def __add__(self, later: "Census") -> "Census":
        return Census(
            self.kept + later.kept,
            self.incomplete + later.incomplete,
            self.weightless + later.weightless,
            self.by_column + later.by_column,
            {r: _noted(r[0], self.columns.get(r, c), c) for r, c in later.columns.items()},
            {r: self.in_use.get(r, used) | used for r, used in later.in_use.items()},
            _joined(self.remarks, later.remarks),
        )

    def columns_in_use(self) -> dict[Request, Column]:
        """The columns without the levels that no kept row has."""
        return {
            request: replace(
                column,
                levels=tuple(itertools.compress(column.levels, self.in_use[request].tolist())),
            )
            if isinstance(column, Labels)
            else column
            for request, column in self.columns.items()
        }

    def notices(self) -> list[str]:
        """Refuses a table with no rows left."""
        counts = self.by_column.most_common()
        where = listing(f"{count:,} in {name}" for name, count in counts if count)
        notices: list[str] = []
        if self.incomplete:
            dropped = counted(self.incomplete, "row")
            notices.append(Caution(f"Dropped {dropped} with missing values ({where})."))
        if self.weightless:
            notices.append(f"Dropped {counted(self.weightless, 'row')} with a weight of 0.")
        if not self.kept:
            cause = " ".join(notices) or "The table has no data rows."
            raise SlopewiseError(
                f"No rows are left to fit. {cause} Give rows that have every value."
            )
        return notices


def _joined(earlier: tuple[str, ...], later: tuple[str, ...]) -> tuple[str, ...]:
    known = set(map(_topic, earlier))
    return (*earlier, *(notice for notice in later if _topic(notice) not in known))


def _noted(name: str, earlier: Column, later: Column) -> Column:
    if isinstance(earlier, Labels) or isinstance(later, Labels):
        return earlier
    if earlier.unit and later.unit and earlier.unit != later.unit:
        raise SlopewiseError(
            f"Column {quoted(name)} mixes units ({quoted(earlier.unit)} and {quoted(later.unit)}). "
            "Write the whole column in one unit."
        )
    return replace(
        earlier,
        unit=earlier.unit or later.unit,
        precision=max(earlier.precision, later.precision),
        notices=_joined(earlier.notices, later.notices),
    )


@dataclass(frozen=True)
class Screen:
    """Keeps the rows that have every value and a weight, and that the user has not left out."""

    weights: Request | None
    excluded: Array  # rising positions

    def complete(self, chunk: Chunk) -> tuple[Chunk, Census]:
        if len(self.excluded) and len(chunk.positions):
            first, last = np.searchsorted(self.excluded, chunk.positions[[0, -1]] + [0, 1])
            chunk = chunk.take(~np.isin(chunk.positions, self.excluded[first:last]))
        size, missing = len(chunk.positions), gaps(chunk)
        if missing:
            chunk = chunk.take(~np.logical_or.reduce(list(missing.values())))
        whole = len(chunk.positions)
        if self.weights and whole and (zero := _zero_weights(chunk, self.weights)).any():
            chunk = chunk.take(~zero)
        kept, by_column = len(chunk.positions), {k: int(v.sum()) for k, v in missing.items()}
        return chunk, Census(kept, size - whole, whole - kept, Counter(by_column))

    def __call__(self, chunk: Chunk, remarks: tuple[str, ...] = ()) -> tuple[Chunk, Census]:
        chunk, census = self.complete(chunk)
        in_use = {
            request: np.bincount(column.codes, minlength=len(column.levels)) > 0
            for request, column in chunk.columns.items()
            if isinstance(column, Labels)
        }
        columns = chunk.take(np.zeros(0, int)).columns
        return chunk, replace(census, columns=columns, in_use=in_use, remarks=remarks)
