"""The two kinds of column: numbers and labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from slopewise.errors import quoted
from slopewise.numerics import Array
from slopewise.numerics.factorisation import EPSILON

# How a column is asked for: as whatever it holds, as numbers if it can be read so, as labels,
# or as labels spelt exactly.
Use = Literal["natural", "numbers", "labels", "verbatim"]
AS_LABELS = ("labels", "verbatim")


@dataclass(frozen=True)
class Numbers:
    values: Array  # float64, NaN where missing
    unit: str = ""  # a sign found in the cells, or "day" or "hour" for times
    is_date: bool = False  # days since 1970-01-01
    precision: float = EPSILON  # of the type that the values were stored in
    notices: tuple[str, ...] = ()

    def take(self, rows: slice | Array) -> "Numbers":
        return Numbers(self.values[rows], self.unit, self.is_date, self.precision, self.notices)

    def missing(self) -> Array:
        return np.isnan(self.values)


@dataclass(frozen=True)
class Labels:
    codes: Array  # positions in `levels`, -1 where missing
    levels: Sequence[str]
    notices: tuple[str, ...] = ()

    @property
    def is_boolean(self) -> bool:
        return 0 < len(self.levels) <= 2 and set(self.levels) <= {"False", "True"}

    def take(self, rows: slice | Array) -> Self:
        return replace(self, codes=self.codes[rows])

    def missing(self) -> Array:
        return self.codes < 0


Column = Numbers | Labels


@dataclass(frozen=True)
class Dialect:
    """What is known about how a table writes numbers and dates as text."""

    from_file: bool = False
    decimal: str | None = None  # as the user stated it
    dates: str | None = None
    infer_decimal: Callable[[], str | None] | None = None


@dataclass(frozen=True)
class Place:
    """Where cells came from, for messages."""

    column: str
    row_label: Callable[[int], object]

    @property
    def name(self) -> str:
        return f"Column {quoted(self.column)}"

    def cell(self, position: int, value: object) -> str:
        return f"{quoted(value)} in row {self.row_label(int(position))}"


def date_text(days: float) -> str:
    return str(np.datetime64(round(days * 86400), "s")).removesuffix("T00:00:00")


def number_text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def as_labels(column: Column) -> Labels:
    """Each distinct number as a level, in numeric order."""
    if isinstance(column, Labels):
        return column
    distinct, codes = np.unique(column.values, return_inverse=True)
    spell = date_text if column.is_date else number_text
    levels = [spell(value) for value in distinct[~np.isnan(distinct)].tolist()]
    return Labels(np.where(column.missing(), -1, codes), levels)


def booleans(truth: Array, missing: Array | None = None) -> Labels:
    codes = truth.astype(np.intp)
    return Labels(codes if missing is None else np.where(missing, -1, codes), ("False", "True"))
