"""Finding the table in a grid of text: the header, and the rows that are not data."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from slopewise.errors import Caution, quoted, rows_named
from slopewise.numerics import Array
from slopewise.sources.conversion import MISSING_NUMBERS

HEADER_SEARCH_ROWS = 200
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average|gesamt|summe):?", re.IGNORECASE)
_NUMBER = re.compile(r"\W{0,2}\d[\d.,' eE+-]*\W{0,2}")
Row = Sequence[str | None]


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
    numeric = [k for k in range(len(row)) if all(_NUMBER.fullmatch(r[k] or "0") for r in below)]
    cells = _filled([row[k] for k in numeric if any(r[k] for r in below)])
    if not cells or any(_NUMBER.fullmatch(c) or c.casefold() in MISSING_NUMBERS for c in cells):
        return False
    bracketed = all(cell[0] in "([" for cell in cells)
    return bracketed or (len(cells) > 1 and max(map(len, cells)) <= 5)


def _is_footer(row: Row, above: pl.DataFrame, after_gap: bool) -> bool:
    cells = _filled(row)
    if len(cells) == 1 < len(row) and row[0] and not _NUMBER.fullmatch(cells[0]):
        return after_gap or ":" in cells[0][:12] or len(cells[0].split()) > 3
    labelled = [k for k, cell in enumerate(row) if cell and _SUMMARY.fullmatch(cell.strip())]
    if not labelled or any(not _NUMBER.fullmatch(cell) for cell in _filled(row[: labelled[0]])):
        return False
    column, label = above.to_series(labelled[0]), str(row[labelled[0]]).strip().casefold()
    if (column.str.to_lowercase() == label).any():
        return False  # a level like any other
    return label not in ("mean", "average") or column.n_unique() > len(column) // 2


def data_rows(body: pl.DataFrame, header: Row, numbers: Array) -> tuple[Array, list[str]]:
    """Which rows under the header hold data. `numbers` are the rows' numbers in the file."""
    cells = [pl.col(name).str.strip_chars() for name in body.columns]
    first = body.to_series(0).str.strip_chars().fill_null("")
    suspects = ((first == "") | (first == (header[0] or "").strip())).arg_true()
    blank = pl.all_horizontal(cell.fill_null("") == "" for cell in cells)
    repeated = pl.all_horizontal(
        cell.fill_null("") == (name or "").strip() for cell, name in zip(cells, header)
    )
    keep = np.ones(body.height, bool)
    keep[suspects] = ~body[suspects].select(blank | repeated).to_series().to_numpy()
    if body.width > 1:
        hashed = first.str.starts_with("# ").arg_true()
        alone = pl.all_horizontal(cell.fill_null("") == "" for cell in cells[1:])
        keep[hashed] &= ~body[hashed].select(alone).to_series().to_numpy()

    kept, skipped = np.flatnonzero(keep), []
    if len(kept) > 3 and _is_units(body.row(kept[0]), body[kept[1:20]].rows()):
        skipped.append(kept[0])
    tail = kept[max(3, len(kept) - 12) :]
    for row in tail[::-1]:
        after_gap = not keep[tail[0] - 1 : row].all()
        if not _is_footer(body.row(row), body.head(row), after_gap):
            break
        skipped.append(row)
    keep[skipped] = False
    return keep, [
        Caution(
            f"Left out {rows_named([numbers[row]])}, which starts {quoted(_filled(body.row(row))[0])}: "
            "it holds units, totals or a note."
        )
        for row in sorted(skipped)
    ]
