"""From stored values to a typed column. Every cell counts: nothing is decided from a sample."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError
from slopewise.numerics import Array
from slopewise.sources.columns import (
    AS_LABELS,
    Column,
    Dialect,
    Labels,
    Numbers,
    Place,
    Use,
    as_labels,
    booleans,
)
from slopewise.sources.dates import from_temporal, read_dates
from slopewise.sources.numerals import read_numbers
from slopewise.sources.words import factorise, read_labels

MISSING_NUMBERS = (
    *("", "na", "n/a", "#n/a", "#na", "n.a.", "n.a", "nan", "-nan", "null", "none", "nil", "<na>"),
    *("nat", "missing", ".", "..", "-", "--", "---", "–", "—", "?", "\\n"),
)


@dataclass(frozen=True)
class Categories:
    """Labels whose order the user declared."""

    codes: Array
    levels: list[str]


Stored = Array | pl.Series | Categories


def typed(stored: Stored, use: Use, place: Place, dialect: Dialect) -> Column:
    if isinstance(stored, Categories):
        verbatim = use == "verbatim"
        return read_labels(
            stored.codes, stored.levels, place, declared=True, from_file=False, verbatim=verbatim
        )
    if isinstance(stored, pl.Series) and use == "numbers" and stored.dtype == pl.Boolean:
        stored = stored.cast(pl.Float64)
    if isinstance(stored, np.ndarray):
        if use in AS_LABELS and stored.dtype.kind in "iu":
            return _whole_labels(pl.Series(stored))
        column = _from_array(stored)
    elif stored.dtype == pl.Enum:
        codes = stored.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        levels = stored.dtype.categories.to_list()  # type: ignore[attr-defined]
        return typed(Categories(codes, levels), use, place, dialect)
    elif stored.dtype == pl.Categorical:
        return _from_words(stored.cast(pl.String), use, place, dialect)
    elif stored.dtype == pl.String:
        column = _from_text(stored, use, place, dialect)
    elif use in AS_LABELS and stored.dtype.is_integer():
        return _whole_labels(stored)
    else:
        column = _from_series(stored, place)
    return as_labels(column) if use in AS_LABELS else column


def _from_array(values: Array) -> Column:
    if values.dtype == bool:
        return booleans(values)
    column = Numbers(values.astype(float, copy=False))
    if values.dtype.kind == "f" and values.itemsize < 8:
        return replace(column, precision=float(np.finfo(values.dtype).eps))
    return column


def _from_series(series: pl.Series, place: Place) -> Column:
    if series.dtype == pl.Boolean:
        return booleans(series.fill_null(False).to_numpy(), series.is_null().to_numpy())
    if series.dtype.is_temporal():
        return from_temporal(series, place)
    if series.dtype.is_float():
        return _from_array(series.to_numpy())
    if series.dtype.is_numeric() or series.dtype == pl.Null:
        return Numbers(series.cast(pl.Float64).to_numpy())
    raise SlopewiseError(
        f"{place.name} has the type {series.dtype}, which is neither numbers nor labels. "
        "Convert it, or leave it out."
    )


def _whole_labels(series: pl.Series) -> Labels:
    """Long identifiers would collide if they went through floating point."""
    codes = series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    return Labels(codes, series.drop_nulls().unique().sort().cast(pl.String).to_list())


def _from_words(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Labels:
    codes, levels = factorise(cells)
    verbatim = use == "verbatim"
    return read_labels(
        codes, levels, place, declared=False, from_file=dialect.from_file, verbatim=verbatim
    )


def _from_text(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Column:
    if use not in AS_LABELS:
        column = _measurements(cells, place, dialect)
        if column and use == "natural" and not dialect.from_file and not column.is_date:
            return _numbers_kept_as_text(cells, column, place)
        return column or _from_words(cells, use, place, dialect)
    if (whole := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
        if whole.n_unique() == cells.n_unique():
            return _whole_labels(whole)
    elif dialect.from_file and not cells.str.contains(r"\d{16}|\d[eE]\d|\d ?\p{L}+$").any():
        with contextlib.suppress(SlopewiseError):  # as labels, any mixture will do
            if column := _measurements(cells, place, dialect):
                return column
    return _from_words(cells, use, place, dialect)


def _numbers_kept_as_text(cells: pl.Series, column: Numbers, place: Place) -> Column:
    """In a table that has types, a few whole numbers stored as text are codes for groups."""
    whole = cells.cast(pl.Int64, strict=False)
    if whole.count() == cells.count() > 0 and 2 * whole.n_unique() <= min(len(cells), 120):
        notice = (
            f"{place.name} holds digits stored as text, so each value is a level. "
            "Convert it to numbers to get one slope."
        )
        return replace(_whole_labels(whole), notices=(Caution(notice),))
    notice = f"{place.name} holds numbers stored as text. Write C({place.column}) for levels."
    return replace(column, notices=column.notices or (notice,))


def _measurements(cells: pl.Series, place: Place, dialect: Dialect) -> Numbers | None:
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() > cells.null_count():
        if not cells.unique().str.contains(r"\d").any():
            return None
        cells = cells.str.strip_chars()
        cells = cells.set(cells.str.to_lowercase().is_in(MISSING_NUMBERS).fill_null(True), None)
        plain = cells.cast(pl.Float64, strict=False)
    points_are_decimal = dialect.decimal == "." or not (dialect.decimal or dialect.infer_decimal)
    if plain.null_count() == cells.null_count() and (
        points_are_decimal or not _could_group_with_points(cells)
    ):
        return Numbers(plain.to_numpy())
    return read_dates(cells, place, dialect) or read_numbers(cells, place, dialect)


def _could_group_with_points(cells: pl.Series) -> bool:
    pointed = cells.filter(cells.str.contains(".", literal=True))
    return len(pointed) > 0 and bool(pointed.str.contains(r"^-?[1-9]\d{0,2}\.\d{3}$").all())
