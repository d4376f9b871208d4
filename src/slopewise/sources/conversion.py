"""From stored values to a typed column. Every cell counts: nothing is decided from a sample."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError, listing, quoted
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
    date_text,
    number_text,
)
from slopewise.sources.dates import CALENDAR_WORD, from_temporal, read_dates, sheet_times
from slopewise.sources.forks import is_stranded, with_polars
from slopewise.sources.numerals import (
    MONEY_WORD,
    POINT_MAY_GROUP,
    plain_numbers,
    plain_with_commas,
    read_numbers,
)
from slopewise.sources.words import factorise, read_labels

MISSING_NUMBERS = (
    *("", "na", "n/a", "#n/a", "#na", "n.a.", "n.a", "nan", "-nan", "null", "none", "nil", "<na>"),
    *("nat", "missing", ".", "..", "-", "--", "---", "–", "—", "?", "\\n"),
)
_PLAIN_WORD = re.compile(
    r"(?i)(?![-+]?(?:inf|infinity|nan)$)"
    rf"(?:[ -/:-~À-ɏ]+|(?!{CALENDAR_WORD}|{MONEY_WORD})[a-z][a-z0-9 _-]*)"
)


@dataclass(frozen=True)
class Categories:
    """Labels whose order the user declared."""

    codes: Array
    levels: list[str]


@dataclass(frozen=True)
class SheetCells:
    """A workbook's column. Cells that are stored as numbers have no decimal mark to guess."""

    text: pl.Series  # every cell
    numbers: pl.Series  # null where the cell is not stored as a number

    def filter(self, keep: pl.Series) -> "SheetCells":
        return SheetCells(self.text.filter(keep), self.numbers.filter(keep))

    def unambiguous(self) -> pl.Series:
        """The text, with the number 1.25 written as 125e-2, which either mark reads alike."""
        parts = self.text.str.extract_groups(r"^(-?\d+)\.(\d+)(?:e([-+]?\d+))?$").struct.unnest()
        whole, decimals, exponent = parts
        power = exponent.cast(pl.Int64, strict=False).fill_null(0)
        power -= decimals.str.len_chars().cast(pl.Int64)
        shifted = whole + decimals + "e" + power.cast(pl.String)
        return shifted.zip_with(self.numbers.is_not_null() & shifted.is_not_null(), self.text)


@dataclass(frozen=True)
class ParsedCells:
    """A text file's column that was parsed as numbers, with null for any other cell."""

    numbers: pl.Series
    read_text: Callable[[], pl.Series]
    keep: pl.Series | None = None

    def filter(self, keep: pl.Series) -> "ParsedCells":
        return ParsedCells(self.numbers.filter(keep), self.read_text, keep)

    def text(self) -> pl.Series:
        return self.read_text() if self.keep is None else self.read_text().filter(self.keep)


Stored = Array | pl.Series | Categories | SheetCells | ParsedCells


def typed(stored: Stored, use: Use, place: Place, dialect: Dialect) -> Column:
    if isinstance(stored, pl.Series) and use not in AS_LABELS and stored.dtype.is_float():
        return _from_array(stored.to_numpy())
    if (use in AS_LABELS or not _is_numbers(stored)) and is_stranded():
        return with_polars(typed, stored, use, place, dialect)
    if isinstance(stored, ParsedCells):
        stored = stored.text() if use in AS_LABELS or stored.numbers.has_nulls() else stored.numbers
    if isinstance(stored, SheetCells):
        return _from_sheet(stored, use, place, dialect)
    if isinstance(stored, Categories) and use == "numbers":
        stored = pl.Series([*stored.levels, None], dtype=pl.String).gather(stored.codes)
    if isinstance(stored, Categories):
        verbatim = use == "verbatim"
        return read_labels(
            stored.codes, stored.levels, place, declared=True, from_file=False, verbatim=verbatim
        )
    if use == "numbers" and isinstance(stored, pl.Series) and stored.dtype == pl.Categorical:
        stored = stored.cast(pl.String)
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
        for short_cut in _by_spelling, _plain_words:
            if quickly := short_cut(stored, use, place, dialect):
                return quickly
        column = _from_text(stored, use, place, dialect)
    elif use in AS_LABELS and stored.dtype.is_integer():
        return _whole_labels(stored)
    else:
        column = _from_series(stored, place)
    if use == "numbers" and isinstance(column, Labels) and (column.is_boolean or not column.levels):
        values = [*(float(level == "True") for level in column.levels), np.nan]
        return Numbers(np.array(values)[column.codes])
    return as_labels(column) if use in AS_LABELS else column


def _is_numbers(stored: Stored) -> bool:
    if isinstance(stored, pl.Series):
        return stored.dtype.is_integer()
    return isinstance(stored, np.ndarray)


def numbers_like(known: Numbers, column: Column, place: Place, when: str, who: str) -> Numbers:
    """More rows of a column, which must count what the `known` ones counted."""
    if isinstance(column, Numbers):
        other_unit = known.unit and column.unit and known.unit != column.unit
        if known.is_date == column.is_date and not other_unit:
            return column
    if not len(present := np.flatnonzero(~column.missing())):
        return Numbers(np.full(len(column.missing()), np.nan))
    if isinstance(column, Labels):
        spelt = [column.levels[code] for code in column.codes[present].tolist()]
        first = next((k for k, text in enumerate(spelt) if not text[-1].isdigit()), 0)
        row, value = present[first], spelt[first]
    else:
        row, number = present[0], column.values[present[0]]
        value = date_text(number) if column.is_date else f"{number_text(number)} {column.unit}"
    kind = f"numbers in {quoted(known.unit)}" if known.unit else "numbers"
    kind = "dates" if known.is_date else kind
    raise SlopewiseError(
        f"{place.name} held {kind} {when}, but {who} {place.cell(row, value.strip())}. Give {kind}."
    )


def in_proportion(counts: Array, most: int) -> tuple[Array, Array]:
    """Some rules go by majority, so let each spelling recur about as often as it does in the data.

    Gives a spelling's number for each of some `most` cells, and each spelling's first cell.
    """
    times = np.ceil(counts * min(1, most / counts.sum())).astype(int)
    return np.repeat(np.arange(len(times)), times), np.cumsum(times) - times


def _by_spelling(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Column | None:
    """A short cut for a long column of few spellings, which judges each of them once."""
    if (
        len(cells) < 30_000
        or not 0 < cells.gather_every(len(cells) // 5_000).drop_nulls().n_unique() < 2_000
    ):
        return None
    codes, spellings = factorise(cells)
    which, first = in_proportion(np.bincount(codes + 1)[1:], 5_000)
    if len(which) < 20_000:
        with contextlib.suppress(SlopewiseError):  # the long way will name the row
            few = pl.Series([*spellings, None], dtype=pl.String).gather(np.append(which, -1))
            return typed(few, use, place, dialect).take(np.append(first, -1)).take(codes)
    return None


def _plain_words(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Labels | None:
    """A short cut for labels such as male or site 3, of which none could be a number or a date."""
    if (
        use == "numbers"
        or not 0 < len(cells) <= 30_000
        or not _PLAIN_WORD.fullmatch(cells[0] or "")
    ):
        return None
    codes, levels = factorise(cells)
    if not all(map(_PLAIN_WORD.fullmatch, levels)):
        return None
    return _labels(codes, levels, use, place, dialect)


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
    low, high = cast(tuple[int, int], (series.min(), series.max()))
    if series.count() > 1_000 and high - low < 4 * len(series) and abs(low) < 2**62:  # no sorting
        places = series.cast(pl.Int64).fill_null(low - 1).to_numpy() - low
        seen = np.zeros(high - low + 2, bool)
        seen[places] = True
        ranks = np.append(np.cumsum(seen[:-1]) - 1, -1)
        levels = list(map(str, (low + np.flatnonzero(seen[:-1])).tolist()))
        return Labels(places if seen[:-1].all() else ranks[places], levels)
    codes = series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    return Labels(codes, series.drop_nulls().unique().sort().cast(pl.String).to_list())


def _from_words(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Labels:
    return _labels(*factorise(cells), use, place, dialect)


def _labels(codes: Array, levels: list[str], use: Use, place: Place, dialect: Dialect) -> Labels:
    verbatim = use == "verbatim"
    return read_labels(
        codes, levels, place, declared=False, from_file=dialect.from_file, verbatim=verbatim
    )


def _from_sheet(cells: SheetCells, use: Use, place: Place, dialect: Dialect) -> Column:
    if cells.numbers.count() == cells.text.count():
        return typed(cells.numbers, use, place, dialect)
    if use in AS_LABELS:
        return typed(cells.text, use, place, dialect)
    text = cells.unambiguous() if cells.numbers.count() else cells.text
    if column := _measurements(text, use, place, dialect):
        return sheet_times(column, place)
    return _words_after_all(cells.text, use, place, dialect)


def _from_text(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Column:
    if use in AS_LABELS:
        return _labels_from_text(cells, use, place, dialect)
    column = _measurements(cells, use, place, dialect)
    if column and use == "natural" and not dialect.from_file and not column.is_date:
        return _numbers_kept_as_text(cells, column, place)
    return column or _words_after_all(cells, use, place, dialect)


def _words_after_all(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Labels:
    """Measurements that are mostly "ND" or "<5" become a factor, which the user may not expect."""
    labels = _from_words(cells, use, place, dialect)
    is_number = (
        plain_numbers(pl.Series(labels.levels, dtype=pl.String)).is_finite().fill_null(False)
    )
    if not 1 < is_number.sum() < len(is_number):
        return labels
    number, word = (labels.levels[rows.arg_true()[0]] for rows in (is_number, ~is_number))
    notice = Caution(
        f"{place.name} mixes numbers such as {number} with text such as {quoted(word)}, so each "
        f"value is a level. Empty those cells to get one slope, or write C({place.column})."
    )
    return replace(labels, notices=(*labels.notices, notice))


def _labels_from_text(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Labels:
    """Levels that are all numbers or dates get their order, and the names that those would have."""
    whole = cells.cast(pl.Int64, strict=False)
    if whole.count() == cells.count() and whole.n_unique() == cells.n_unique():
        return _whole_labels(whole)
    words = _from_words(cells, use, place, dialect)
    spellings = pl.Series(words.levels, dtype=pl.String)
    # Long codes would collide as floats, and the likes of 2E1 and 5 mg are names.
    if not dialect.from_file or spellings.str.contains(r"\d{16}|\d[eE]\d|\d ?\p{L}+$").any():
        return words
    with contextlib.suppress(SlopewiseError):  # as labels, any mixture will do
        column = _measurements(spellings, "natural", place, dialect)
        if column and not column.missing().any():
            values = as_labels(column)
            if len(values.levels) == len(words.levels):
                return Labels(
                    np.append(values.codes, -1)[words.codes], values.levels, words.notices
                )
            notice = Caution(
                f"{place.name} spells one value in several ways, as with 1.1 and 1.10. Each "
                "spelling was kept as a level. If they are one group, spell them alike."
            )
            return replace(words, notices=(*words.notices, notice))
    return words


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


def _measurements(cells: pl.Series, use: Use, place: Place, dialect: Dialect) -> Numbers | None:
    """The cells as numbers or dates, or None if they are words."""
    if len(cells) > 10_000 and (with_commas := plain_with_commas(cells, place, dialect)):
        return with_commas
    plain, absent = plain_numbers(cells), list[str]()
    if plain.null_count() > cells.null_count():
        odd = cells.filter(plain.is_null() | plain.is_nan()).drop_nulls().unique()
        if not plain.count() and use != "numbers" and not odd.str.contains(r"\d").any():
            return None
        gaps = odd.filter(odd.str.strip_chars().str.to_lowercase().is_in(MISSING_NUMBERS))
        absent = sorted({gap.strip() for gap in gaps} - {""})
        if len(gaps):
            cells = cells.set(cells.is_in(gaps.to_list()).fill_null(True), None)
            plain = plain.fill_nan(None)
        if len(gaps) < len(odd):
            cells = cells.str.strip_chars()
            plain = plain_numbers(cells)
    points_are_decimal = dialect.decimal == "." or not (dialect.decimal or dialect.infer_decimal)
    column: Numbers | None
    if plain.null_count() == cells.null_count() and (
        points_are_decimal or not _could_group_with_points(cells)
    ):
        column = Numbers(plain.to_numpy())
    else:
        column = read_dates(cells, place, dialect, wanted=use == "numbers")
        column = column or read_numbers(cells, place, dialect, wanted=use == "numbers")
    if column and absent:
        notice = f"{place.name}: {listing(map(quoted, absent))} was read as missing."
        return replace(column, notices=(*column.notices, notice))
    return column


def _could_group_with_points(cells: pl.Series) -> bool:
    """Whether every cell with a point looks like 1.234. One that does not settles it."""
    first = cells.head(100).to_list()
    if any("." in cell and not re.match(POINT_MAY_GROUP, cell) for cell in first if cell):
        return False
    if len(first) == len(cells):
        return any("." in cell for cell in first if cell)
    pointed = cells.filter(cells.str.contains(".", literal=True))
    return len(pointed) > 0 and pointed.str.contains(POINT_MAY_GROUP).all()
