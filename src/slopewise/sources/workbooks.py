"""Excel and OpenDocument workbooks."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, listing, quoted
from slopewise.sources.conversion import SheetCells
from slopewise.sources.grids import infer_decimal, table_from_grid
from slopewise.sources.layout import HEADER_SEARCH_ROWS, Grid, data_rows, find_header, header_score
from slopewise.sources.table import Table


def _sheets_named(names: list[str], sheet: str | int | None) -> list[str]:
    if sheet is None:
        return names
    if found := [name for name in names if name.casefold() == str(sheet).casefold()]:
        return found
    if str(sheet).isdecimal() and 1 <= int(sheet) <= len(names):
        return [names[int(sheet) - 1]]
    raise SlopewiseError(
        f"There is no sheet {quoted(sheet)}. The sheets, counted from 1, are "
        f"{listing(map(quoted, names), most=20)}."
    )


def _cells(text: pl.Series, value: pl.Series, truth: pl.Series) -> SheetCells:
    """Join three readings of one column.

    As text, a number keeps only nine decimals; as a float, the text 1.234 passes for a number.
    Only cells that are stored as numbers or booleans have a truth value, which tells them apart.
    """
    is_number = truth.is_not_null() & ~text.is_in(["true", "false"]).fill_null(False)
    numbers = value.set(~is_number, None)
    return SheetCells(numbers.cast(pl.String).str.strip_suffix(".0").fill_null(text), numbers)


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    import fastexcel

    try:
        yield
    except BaseException as error:
        # A cut-off file can make the Rust reader panic, and that class cannot be imported.
        panicked = type(error).__name__ == "PanicException"
        if not (panicked or isinstance(error, fastexcel.FastExcelError)):
            raise
        reason = (
            "it is damaged" if panicked else str(error).partition("\n")[0].rpartition("error: ")[2]
        )
        raise SlopewiseError(
            f"Cannot read {what} ({reason}). Save it again as .xlsx or CSV."
        ) from None


def read_workbook(path: Path, sheet: str | int | None, wanted: Collection[str]) -> Table:
    import fastexcel  # only workbooks need it

    def load(name: str, kind: Any, rows: int | None = None) -> pl.DataFrame:
        with _reading(f"the sheet {quoted(name)} of {quoted(path)}"):
            loaded = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)
            return loaded.to_polars()

    with _reading(f"{quoted(path)} as a workbook"):
        book = fastexcel.read_excel(path.read_bytes())  # bytes are known by content, not by name
    tops, unread = {}, {}
    for name in _sheets_named(book.sheet_names, sheet):
        try:
            tops[name] = load(name, "string", HEADER_SEARCH_ROWS).rows() or [()]
        except SlopewiseError as error:
            unread[name] = error
    named = {name: max(header_score(row, wanted)[0] for row in top) for name, top in tops.items()}
    if unread and max(named.values(), default=-1) < len(wanted):
        raise next(iter(unread.values()))  # the columns may be there
    if not tops:
        raise SlopewiseError(f"{quoted(path)} has no sheets. Save it again as .xlsx or CSV.")
    chosen = max(tops, key=lambda name: (named[name], tops[name] != [()]))
    readings = [load(chosen, kind) for kind in ("string", "float", "boolean")]
    if readings[0].is_empty():
        raise SlopewiseError(f"The sheet {quoted(chosen)} is empty. Choose another with --sheet.")
    start = find_header(tops[chosen], wanted)
    header = tops[chosen][start]
    columns = [_cells(*three) for three in zip(*(frame[start + 1 :] for frame in readings))]
    numbers = np.arange(len(columns[0].text)) + start + 2
    keep, notices = data_rows(Grid(pl.DataFrame([c.text for c in columns])), header, numbers)
    if others := [name for name in named if name != chosen and named[name] == named[chosen]] + [
        *unread
    ]:
        notices.append(
            f"Read the sheet {quoted(chosen)}, not {listing(map(quoted, others), last='or')}. "
            "Choose with --sheet or sheet=."
        )
    typed_in = [cells.text.filter(cells.numbers.is_null()) for cells in columns]
    find_decimal = functools.partial(infer_decimal, typed_in, None)
    table = table_from_grid(columns, header, numbers, keep, notices, find_decimal)
    return replace(table, sheet=chosen)
