"""What text files and sheets share: a grid of cells under a header becomes a table."""

import functools
from collections.abc import Callable, Sequence

import polars as pl

from slopewise.numerics import Array
from slopewise.numerics.parallel import Memo
from slopewise.sources.columns import Dialect
from slopewise.sources.conversion import ParsedCells, SheetCells
from slopewise.sources.layout import Row
from slopewise.sources.numerals import dissect, evident_decimal
from slopewise.sources.table import ROW_NAMES, Table

MAX_FILE_COLUMNS = 50_000
DECIMAL_ROWS = 2_000  # that speak for the file's decimal mark


def infer_decimal(columns: Sequence[pl.Series], separator: str | None) -> str | None:
    """What a file's other numbers say about a cell such as 1.234 or 1,234."""
    cells = pl.concat([column.head(DECIMAL_ROWS).rename("") for column in columns[:200]])
    cells = cells.drop_nulls().unique().str.strip_chars()
    parts = dissect(cells)
    mark = evident_decimal(parts)
    if separator == ",":
        # Here "1,2" is as likely to be a list as a number, so it raises doubt and proves nothing.
        return None if mark == "," else "."
    if mark is None and separator != ";" and not cells.str.contains(r"\d,\d").any():
        return "."
    return mark


def table_from_grid(
    columns: Sequence[pl.Series | SheetCells | ParsedCells],
    header: Row,
    numbers: Array,
    keep: Array,
    notices: Sequence[str],
    find_decimal: Callable[[], str | None],
) -> Table:
    """The kept rows of the columns that have a heading."""
    mask = None if keep.all() else pl.Series(keep)
    named = [
        (" ".join(name.split()), cells if mask is None else cells.filter(mask))
        for name, cells in zip(header, columns)
        if name and name.strip()
    ]
    frame = dict(named)
    if header and not (header[0] or "").strip():  # R's row names, which a dot must not pick up
        frame.setdefault(ROW_NAMES, columns[0] if mask is None else columns[0].filter(mask))
    return Table(
        frame,
        [name for name, _ in named],
        int(keep.sum()),
        index=numbers[keep],
        dialect=Dialect(True, infer_decimal=functools.partial(Memo().of, "mark", find_decimal)),
        notices=tuple(notices),
    )
