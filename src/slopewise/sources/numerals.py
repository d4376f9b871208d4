"""Numbers as people write them: 1,234.5, 1.234,5, $12, 12%, (12) and 12 kg."""

import numpy as np
import polars as pl

from slopewise.errors import Caution, SlopewiseError, listing, quoted
from slopewise.sources.columns import Dialect, Numbers, Place, number_text
from slopewise.sources.words import per_spelling

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_GROUPED = r"[1-9]\d{0,2}(?:[, '’]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"  # the second is Indian
_PATTERNS = {
    ".": rf"^(?:(?:\d+|{_GROUPED})(?:\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^(?:(?:\d+|[1-9]\d{{0,2}}(?:[. '’]\d{{3}})+)(?:,\d+)?|,\d+){_EXPONENT}$",
}
POINT_MAY_GROUP = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
MONEY_WORD = r"USD|EUR|GBP|CHF|kr\.?"
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{MONEY_WORD})"
_UNIT = r"(?: ?(?:[%‰]|\p{Sc}|°[CF]?)| [\p{L}][\p{L}/23.]{0,7}|[kmcμ]?[gm]|m[ls]|lbs?)"
_CELL = (
    rf"^(?P<open>\()?(?P<sign>[-+])? ?(?P<currency>{_CURRENCY})? ?(?P<inner>[-(])?"
    rf"(?P<digits>[\d.,](?:[\d., '’]*[\d.])?{_EXPONENT})(?P<after>-)?"
    rf"(?P<unit>{_UNIT})?(?P<close>\))?$"
)


def dissect(cells: pl.Series) -> pl.DataFrame:
    """For each cell, its value under either decimal mark (null if it has none) and its unit."""
    return per_spelling(cells, _dissect)


def _dissect(cells: pl.Series) -> pl.DataFrame:
    # Normalising would turn 10² into 102, so such a cell is first made unreadable.
    tidy = cells.str.replace(r"(?:^|\P{L})\p{No}", "?")
    tidy = tidy.str.normalize("NFKC").str.replace_all("[−–]", "-")
    parts = tidy.str.extract_groups(_CELL).struct.unnest()
    bracketed = pl.col("open").is_not_null() | pl.col("inner").eq_missing("(")
    negative = bracketed | pl.any_horizontal(pl.col("sign", "inner", "after").eq_missing("-"))
    values = {}
    for mark, pattern in _PATTERNS.items():
        plain = pl.col("digits").str.replace_all(rf"[^\deE+\-{mark}]", "").str.replace(",", ".")
        valid = pl.col("digits").str.contains(pattern) & (
            bracketed == pl.col("close").is_not_null()
        )
        sign = pl.when(negative).then(-1.0).otherwise(1.0)
        values[mark] = pl.when(valid).then(plain.cast(pl.Float64, strict=False) * sign)
    unit = pl.concat_str("currency", "unit", ignore_nulls=True).str.strip_chars()
    return parts.select(**values, unit=unit)


def evident_decimal(parts: pl.DataFrame) -> str | None:
    """The decimal mark, if some cells can be read only with it and none only with the other."""
    point, comma = parts["."].is_not_null(), parts[","].is_not_null()
    for_point, for_comma = (point & ~comma).any(), (comma & ~point).any()
    return None if for_point == for_comma else "." if for_point else ","


def _decimal_mark(cells: pl.Series, parts: pl.DataFrame, place: Place, dialect: Dialect) -> str:
    if dialect.decimal:
        return dialect.decimal
    counts = {mark: parts[mark].count() for mark in _PATTERNS}
    differing = (parts["."] != parts[","]).arg_true()
    if counts["."] != counts[","] or not len(differing):
        return max(counts, key=counts.__getitem__)
    if mark := dialect.infer_decimal() if dialect.infer_decimal else ".":
        return mark
    row = differing[0]
    if dialect.from_file:
        raise SlopewiseError(
            f"{place.name} has {place.cell(row, cells[row])}, which is {parts['.'][row]:g} with a "
            f"decimal point but {parts[','][row]:g} with a decimal comma. Say which with "
            "--decimal . or --decimal , (in Python, sw.read(path, decimal=...))."
        )
    return "."


def _doubtful(cells: pl.Series, parts: pl.DataFrame, mark: str) -> pl.Series:
    """The rows whose value is not what the cell says as a plain number."""
    return (parts[mark].is_not_null() & parts[mark].ne_missing(plain_numbers(cells))).arg_true()


def plain_numbers(cells: pl.Series) -> pl.Series:
    """The cells that a program would write, as floats; null for all others."""
    if len(cells) < 100_000:
        return cells.cast(pl.Float64, strict=False)
    query = cells.to_frame().lazy().select(pl.first().cast(pl.Float64, strict=False))
    return query.collect(engine="streaming").to_series()  # on all cores


def plain_with_commas(cells: pl.Series, place: Place, dialect: Dialect) -> Numbers | None:
    """A short cut for what programs write in much of the world: 0,5 and nothing fancier."""
    evidence = cells.head(1000).str.contains(r",(?:\d\d?|\d{4,})$").arg_true()
    pattern = rf"^-?[0-9]+(?:,[0-9]+)?{_EXPONENT}$"
    if dialect.decimal == "." or not len(evidence) or not cells.str.contains(pattern).all():
        return None
    values, row = plain_numbers(cells.str.replace(",", ".", literal=True)), evidence[0]
    return Numbers(values.to_numpy(), notices=(_example(place, cells[row], values[row]),))


def _example(place: Place, cell: str, value: float) -> str:
    return f"{place.name} was read as numbers: {quoted(cell)} is {number_text(value)}."


def read_numbers(
    cells: pl.Series, place: Place, dialect: Dialect, *, wanted: bool
) -> Numbers | None:
    """The cells as numbers, or None if they are mostly words. A stray word is an error."""
    if column := plain_with_commas(cells, place, dialect):
        return column
    parts = dissect(cells)
    readable = parts["."].is_not_null() | parts[","].is_not_null()
    found = cells.filter(readable)
    if 2 * len(found) <= cells.count() and found.n_unique() <= max(12, cells.n_unique() // 2):
        return None
    units = parts["unit"].filter(readable).unique(maintain_order=True).to_list()
    worded = [unit for unit in units if unit[-1:].isalpha()]
    if worded and not wanted and "" not in units and found.n_unique() <= 12:
        return None  # a few labels, such as doses
    mark = _decimal_mark(cells, parts, place, dialect)
    strays = (parts[mark].is_null() & cells.is_not_null()).arg_true()
    if len(strays):
        others = f" and {len(strays) - 1:,} more like it" if len(strays) > 1 else ""
        raise SlopewiseError(
            f"{place.name} holds numbers, but also {place.cell(strays[0], cells[strays[0]])}"
            f"{others}. Correct or empty the cell, or write C({place.column}) if the column "
            "holds labels."
        )
    signs = [unit for unit in units if unit]
    if len(signs) > 1 or (len(units) > 1 and (worded or signs[0] in "%‰")):
        row = (readable & (parts["unit"] != units[0])).arg_true()[0]
        raise SlopewiseError(
            f"{place.name} mixes units ({listing(quoted(u) if u else 'none' for u in units)}), as "
            f"with {place.cell(row, cells[row])}. Write the whole column in one unit."
        )
    notices: list[str] = []
    if signs:
        row = (parts["unit"] == signs[0]).arg_true()[0]
        notice = _example(place, cells[row], parts[mark][row])
        notices.append(Caution(notice) if worded else notice)
    elif len(doubtful := _doubtful(cells, parts, mark)):
        notices.append(_example(place, cells[doubtful[0]], parts[mark][doubtful[0]]))
    values = parts[mark].fill_null(np.nan).to_numpy()
    return Numbers(values, unit="".join(signs), notices=tuple(notices))
