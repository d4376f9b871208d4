"""Dates and times as numbers: days since 1970-01-01, or hours since midnight."""

from dataclasses import replace

import polars as pl

from slopewise.errors import Caution, SlopewiseError, quoted
from slopewise.sources.columns import Dialect, Numbers, Place, date_text
from slopewise.sources.words import per_spelling

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES, 1)}
_WEEKDAY = "mon|tue|wed|thu|fri|sat|sun"
CALENDAR_WORD = "|".join([_WEEKDAY, *_MONTHS])  # how one begins
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?\s?(?P<half>[ap]m)?"
)
_FIELD = r"\d{1,4}|" + "|".join(f"{name}[a-z]*" for name in _MONTHS)
_DATE = (
    rf"^(?:(?:{_WEEKDAY})[a-z]*,? )?"
    rf"(?P<a>{_FIELD})(?:st|nd|rd|th)?[-/. ]+(?P<b>{_FIELD})(?:st|nd|rd|th)?[-/., ]+"
    r"(?P<c>\d{1,4})"
    rf"(?:[t, ]+{_CLOCK} ?(?:z|utc|(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_SHEET_DAY_ZERO = -25_568  # 1899-12-31
_ORDERS = {"ymd": "abc", "dmy": "cba", "mdy": "cab"}  # the fields that hold year, month and day


def from_temporal(series: pl.Series, place: Place) -> Numbers:
    if series.dtype == pl.Time:
        return _hours(series.to_physical() / 3.6e12, place)
    if series.dtype == pl.Date:
        return _days(series.to_physical().cast(pl.Float64), place)
    ticks = {"ms": 8.64e7, "us": 8.64e10, "ns": 8.64e13}[series.dtype.time_unit]  # type: ignore[attr-defined]
    days = series.to_physical().cast(pl.Float64) / ticks
    if series.dtype == pl.Duration:
        notice = f"{place.name} holds durations, counted in days."
        return Numbers(days.to_numpy(), unit="day", notices=(notice,))
    return _days(days, place)


def _days(days: pl.Series, place: Place) -> Numbers:
    notice = f"{place.name} holds dates, counted in days since 1970-01-01."
    return Numbers(days.to_numpy(), unit="day", is_date=True, notices=(notice,))


def _hours(hours: pl.Series, place: Place) -> Numbers:
    notice = f"{place.name} holds times, read as hours and minutes and counted in hours."
    return Numbers(hours.to_numpy(), unit="hour", notices=(notice,))


def sheet_times(column: Numbers, place: Place) -> Numbers:
    """A workbook stores a time of day, or a duration, as a date counted from its day zero."""
    days = pl.Series(column.values - _SHEET_DAY_ZERO, nan_to_null=True)
    if column.is_date and days.is_between(0, 60).all() and (days < 1).any():
        return _hours((days * 8.64e7).round() / 3.6e6, place)
    return column


def _number(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.Float64, strict=False).fill_null(0)


def _clock_hours() -> pl.Expr:
    twelve_hour = _number("hour") % 12 + 12 * (pl.col("half") == "pm")
    hour = pl.when(pl.col("half").is_null()).then(_number("hour")).otherwise(twelve_hour)
    return hour + _number("minute") / 60 + _number("second") / 3600


def _dates_in_order(parts: pl.DataFrame, order: str) -> pl.Series:
    year, month, day = (pl.col(field) for field in _ORDERS[order])
    century = pl.when(year.str.len_chars() == 2).then(
        pl.when(year < "69").then(pl.lit("20")).otherwise(pl.lit("19"))
    )
    month = month.str.slice(0, 3).replace({name: str(n) for name, n in _MONTHS.items()})
    text = pl.concat_str(pl.concat_str(century, year, ignore_nulls=True), month, day, separator="-")
    date = pl.when(year.str.len_chars().is_in([4] if order == "ymd" else [2, 4])).then(text)
    days = date.str.to_date("%Y-%m-%d", strict=False).to_physical()
    zone = _number("zone") + _number("zone_minute") / 60 * _number("zone").sign()
    return parts.select(days + (_clock_hours() - zone) / 24).to_series()


def _readings(cells: pl.Series) -> pl.DataFrame:
    """The days that each cell stands for if the day comes first, and if the month does."""
    parts = cells.str.to_lowercase().str.extract_groups(_DATE).struct.unnest()
    year_first = _dates_in_order(parts, "ymd")
    if year_first.count() == cells.count():
        return pl.DataFrame({"dmy": year_first, "mdy": year_first})
    orders = ("dmy", "mdy")
    return pl.DataFrame({o: year_first.fill_null(_dates_in_order(parts, o)) for o in orders})


def _mostly(cells: pl.Series, pattern: str) -> bool:
    return 2 * cells.str.contains(f"(?i){pattern}").sum() > cells.count()


def _refuse_strays(cells: pl.Series, values: pl.Series, place: Place, kind: str) -> None:
    if len(strays := (values.is_null() & cells.is_not_null()).arg_true()):
        raise SlopewiseError(
            f"{place.name} holds {kind}, but also {place.cell(strays[0], cells[strays[0]])}. "
            f"Correct or empty the cell, or write C({place.column}) if the column holds labels."
        )


def _read_times(cells: pl.Series, place: Place) -> Numbers:
    clock = cells.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    hours = clock.select(pl.when(pl.col("hour").is_not_null()).then(_clock_hours())).to_series()
    _refuse_strays(cells, hours, place, "times")
    return _hours(hours, place)


def read_dates(cells: pl.Series, place: Place, dialect: Dialect, *, wanted: bool) -> Numbers | None:
    """The cells as dates or times, or None if most are neither.

    A few distinct times are levels, unless numbers are `wanted`.
    """
    if _mostly(cells, f"^{_CLOCK}$") and (wanted or cells.n_unique() > 12):
        return _read_times(cells, place)
    if not _mostly(cells, _DATE):
        return None
    day_first, month_first = readings = per_spelling(cells, _readings)
    if 2 * day_first.fill_null(month_first).count() <= cells.count():
        return None
    days = readings[dialect.dates] if dialect.dates else max(readings, key=pl.Series.count)
    _refuse_strays(cells, days, place, f"dates ({dialect.dates})" if dialect.dates else "dates")
    differing = (day_first != month_first).arg_true()
    if not dialect.dates and day_first.count() == month_first.count() and len(differing):
        raise SlopewiseError(
            f"{place.name} has {place.cell(differing[0], cells[differing[0]])}, where the day or "
            "the month could come first. Say which with --dates dmy or --dates mdy (in Python, "
            "sw.read(data, dates=...)), or write dates like 2024-01-31."
        )
    column = _days(days, place)
    if len(short := (~cells.str.contains(r"^[^:]*\d{4}")).arg_true()):
        guess = Caution(
            f"{place.name} has years of two digits: {quoted(cells[short[0]])} was read as "
            f"{date_text(days[short[0]])}. If that is wrong, write dates like 2024-01-31."
        )
        return replace(column, notices=(*column.notices, guess))
    return column
