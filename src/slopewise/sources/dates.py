"""Dates and times as numbers: days since 1970-01-01, or hours since midnight."""

import calendar

import polars as pl

from slopewise.errors import SlopewiseError
from slopewise.sources.columns import Dialect, Numbers, Place

_MONTHS = {calendar.month_abbr[number].lower(): number for number in range(1, 13)}
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_FIELD = r"\d{1,4}|" + "|".join(f"{name}[a-z]*" for name in _MONTHS)
_DATE = (
    rf"^(?P<a>{_FIELD})(?:st|nd|rd|th)?[-/. ]+(?P<b>{_FIELD})(?:st|nd|rd|th)?[-/., ]+(?P<c>\d{{1,4}})"
    rf"(?:[t, ]+{_CLOCK} ?(?:z|utc|(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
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


def _number(field: str) -> pl.Expr:
    return pl.col(field).cast(pl.Float64).fill_null(0)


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


def read_dates(cells: pl.Series, place: Place, dialect: Dialect) -> Numbers | None:
    """The cells as dates or times, or None if most are neither."""
    lowered = cells.str.to_lowercase()
    clock = lowered.str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    if clock["hour"].count() == cells.count() and cells.n_unique() > 12:
        hours = pl.when(pl.col("hour").is_not_null()).then(_clock_hours())
        return _hours(clock.select(hours).to_series(), place)
    parts = lowered.str.extract_groups(_DATE).struct.unnest()
    if 2 * parts["a"].count() <= cells.count():
        return None
    year_first = _dates_in_order(parts, "ymd")
    orders = [dialect.dates] if dialect.dates else ["dmy", "mdy"]
    readings = [year_first.fill_null(_dates_in_order(parts, order)) for order in orders]
    days = max(readings, key=pl.Series.count)
    if 2 * days.count() <= cells.count():
        return None
    if len(strays := (days.is_null() & cells.is_not_null()).arg_true()):
        raise SlopewiseError(
            f"{place.name} holds dates, but also {place.cell(strays[0], cells[strays[0]])}. "
            f"Correct or empty the cell, or write C({place.column}) if the column holds labels."
        )
    differing = (readings[0] != readings[-1]).arg_true()
    if readings[0].count() == readings[-1].count() and len(differing):
        raise SlopewiseError(
            f"{place.name} has {place.cell(differing[0], cells[differing[0]])}, where the day or "
            "the month could come first. Say which with --dates dmy or --dates mdy (in Python, "
            "sw.read(data, dates=...)), or write dates like 2024-01-31."
        )
    return _days(days, place)
