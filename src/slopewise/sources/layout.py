"""Finding the table in a grid of text: the header, and the rows that are not data."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import Caution, quoted, rows_named
from slopewise.numerics import Array
from slopewise.sources.conversion import MISSING_NUMBERS
from slopewise.sources.numerals import plain_numbers

HEADER_SEARCH_ROWS = 200
_TOTAL = r"(?:grand |sub-? ?)?(?:totals?|totaal|totale|sum|summe|gesamt)"
_SUBTOTAL = rf"(?i-u:^ *{_TOTAL}\b|\b(?:sub)?total:? *$)"
_STATISTIC = re.compile(
    r"(mean|average|avg|median|min(imum)?|max(imum)?|count|sd|st(d|andard)?\.? ?dev\w*)[.:]?", re.I
)
_NUMBER = re.compile(r"\W{0,2}\d[\d.,' eE+-]*\W{0,2}")
_RULE = r"^(?:[-=_+:`~*]{3,})?$"  # nothing, or a line drawn with signs
_NOTE = re.compile(r"# |(sources?|notes?|quelle|key|legend): ", re.I)
Row = Sequence[str | None]


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells under a header. A column may hold numbers, with null for any other cell."""

    cells: pl.DataFrame

    def rows(self, rows: Array) -> pl.DataFrame:
        """Some rising rows, as text."""
        return self.cells[rows]

    def text(self, column: int) -> pl.Series:
        return self.cells.to_series(column)


def heading_key(heading: str) -> str:
    """A heading without its letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", heading).casefold())


def header_score(row: Row, wanted: Collection[str]) -> tuple[int, int]:
    """How many of the wanted columns a row names; failing that, how many words it has."""
    cells = [cell.strip() for cell in row if cell and cell.strip()]
    named = len(set(map(heading_key, cells)) & set(map(heading_key, wanted)))
    words = sum(not _NUMBER.fullmatch(cell) for cell in cells)
    return named, min(words, 2) if named == len(wanted) > 0 else words


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> int:
    scores = [header_score(row, wanted) for row in rows]
    return scores.index(max(scores))


def _filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell and cell.strip()]


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    """Short words or bracketed text above every column of numbers."""
    columns = [[c for c in _filled(k) if c.casefold() not in MISSING_NUMBERS] for k in zip(*below)]
    numeric = [bool(cells) and all(map(_NUMBER.fullmatch, cells)) for cells in columns]
    cells = _filled([cell for cell, is_numeric in zip(row, numeric) if is_numeric])
    cells = [cell for cell in cells if cell.casefold() not in MISSING_NUMBERS]
    if not cells or any(map(_NUMBER.fullmatch, cells)):
        return False
    marked = all(cell[0] in "([%°$€£¥" for cell in cells)
    return marked or (len(cells) > 1 and max(map(len, cells)) <= 5)


def _is_note(row: Row, after_gap: bool) -> bool:
    """Words in the first cell, which may run on over the separators, and no numbers."""
    cells = _filled(row)
    if len(row) < 2 or not (row[0] or "").strip() or _NUMBER.fullmatch(cells[0]):
        return False
    if len(cells) == 1 and (after_gap or len(cells[0].split()) > 3 or ":" in cells[0][:12]):
        return True
    return bool(_NOTE.match(cells[0])) and not any(map(_NUMBER.fullmatch, cells[1:]))


def _adds_up(row: Row, grid: Grid, above: int) -> bool:
    """Whether each number in the row is the sum of its column, which no row of data would be."""
    values = plain_numbers(pl.Series([cell and cell.strip() for cell in row], dtype=pl.String))
    sums = {k: value for k, value in enumerate(values.to_list()) if value is not None}
    for k, value in sums.items():
        column = plain_numbers(grid.cells.to_series(k).head(above))
        if column.has_nulls():
            column = plain_numbers(grid.text(k).head(above).str.strip_chars())
        total = float(column.sum())
        if not abs(total - value) < 1e-6 * abs(total) or column.n_unique() < 5:
            return False
    return len(sums) > 1


def _is_summary(row: Row, grid: Grid, above: int) -> bool:
    cells = [(cell or "").strip() for cell in row]
    at = next((k for k, cell in enumerate(cells) if cell and not _NUMBER.fullmatch(cell)), None)
    if at is not None:
        is_total = re.fullmatch(rf"(?i){_TOTAL}(:| \(.*\))?", cells[at])
        if is_total or _STATISTIC.fullmatch(cells[at]):
            column = grid.text(at).head(above).str.strip_chars().str.to_lowercase()
            if (column == cells[at].lower()).any():
                return False  # a level like any other
            # "Average" can be a rating, and "Max" a name: those need more than the word.
            numeric = 2 * column.cast(pl.Float64, strict=False).count() >= column.count()
            is_mean = cells[at].lower().startswith(("mean", "av"))
            if is_total or numeric or (is_mean and column.n_unique() > len(column) // 2):
                return True
    return _adds_up(row, grid, above)


def _first_cells(grid: Grid, header: Row) -> tuple[Array, pl.Series]:
    """The rows whose first cell may be more than a value, and those cells. Most files have none."""
    first, heading = grid.cells.to_series(), (header[0] or "").strip()
    if first.dtype != pl.String and not _NUMBER.fullmatch(heading):
        rows = np.flatnonzero(first.is_null()) if first.has_nulls() else np.zeros(0, int)
        return rows, (grid.rows(rows).to_series() if len(rows) else pl.Series(dtype=pl.String))
    first = grid.text(0)
    matching = pl.first().str.contains(f"{_empty_pattern(header)}|{_SUBTOTAL}").fill_null(True)
    query = first.to_frame().lazy().select(matching)
    engine: Any = "in-memory" if len(first) < 50_000 else "streaming"  # which uses all cores
    rows = np.flatnonzero(query.collect(engine=engine).to_series().to_numpy())
    return rows, first.gather(rows) if len(rows) else first.clear()


def _empty_pattern(header: Row) -> str:
    return rf"^\s*(?:[-=_+:`~*]{{3,}}|{pl.escape_regex((header[0] or '').strip())})?\s*$|^# "


def _matching(rows: Array, cells: pl.Series, pattern: str) -> Array:
    return rows[cells.fill_null("").str.contains(pattern).to_numpy()] if len(rows) else rows


def _are_empty(rows: pl.DataFrame, header: Row) -> Array:
    """Blank rows, rules, comments and repeats of the header."""
    cells = [pl.col(name).str.strip_chars().fill_null("") for name in rows.columns]
    blank = pl.all_horizontal(cell.str.contains(_RULE) for cell in cells)
    repeated = pl.all_horizontal(c == (name or "").strip() for c, name in zip(cells, header))
    alone = pl.all_horizontal(rows.width > 1, *(cell == "" for cell in cells[1:]))
    comment = cells[0].str.starts_with("# ") & alone
    return rows.select(blank | repeated | comment).to_series().to_numpy()


def _subtotals(grid: Grid, rows: Array, numbers: Array) -> list[str]:
    """Among the data, "Total" may be a level, so such rows stay; but the user should know."""
    if not len(rows):
        return []
    return [
        Caution(
            f"Kept {rows_named(numbers[rows].tolist())}, labelled like "
            f"{quoted(grid.rows(rows[:1])[0, 0])}. If such rows are sums of others, remove them."
        )
    ]


def data_rows(
    grid: Grid, header: Row, numbers: Array, top: bool = True, bottom: bool = True
) -> tuple[Array, list[str]]:
    """Which rows under the header hold data. `numbers` are the rows' numbers in the file.

    Units can stand only at the table's `top`, and totals or notes only at its `bottom`.
    """
    keep, marked = np.ones(grid.cells.height, bool), _first_cells(grid, header)
    if len(doubtful := _matching(*marked, _empty_pattern(header))):
        keep[doubtful] = ~_are_empty(grid.rows(doubtful), header)
    kept, skipped = np.flatnonzero(keep), dict[int, Row]()
    if top and len(kept) > 3:
        first, *below = grid.rows(kept[:20]).rows()
        if _is_units(first, below):
            skipped[kept[0]] = first
    if bottom and len(tail := kept[max(3, len(kept) - 12) :]):
        for row, cells in zip(tail[::-1], grid.rows(tail).rows()[::-1]):
            after_gap = not keep[tail[0] - 1 : row].all()
            if not (_is_note(cells, after_gap) or _is_summary(cells, grid, row)):
                break
            skipped[row] = cells
    keep[list(skipped)] = False
    notices: list[str] = [
        Caution(
            f"Left out row {numbers[row]}, which starts {quoted(_filled(skipped[row])[0])}: "
            "it holds units, totals or a note."
        )
        for row in sorted(skipped)
    ]
    labelled = _matching(*marked, _SUBTOTAL)
    return keep, notices + _subtotals(grid, labelled[keep[labelled]], numbers)
