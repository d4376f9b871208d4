"""A table, and its typed columns."""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, quoted, suggestion
from slopewise.numerics import Array
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.columns import Column, Dialect, Labels, Numbers, Place, Use
from slopewise.sources.conversion import typed
from slopewise.sources.frames import Library, is_from, stored
from slopewise.sources.layout import heading_key
from slopewise.sources.pieces import Piece, Source

Request = tuple[str, Use]
COPIED_ROWS = 20_000  # a frame may wrap the user's own array, but copying long ones is slow
ROW_NAMES = "row_name"  # a file's first column, if it has no heading


@dataclass(frozen=True)
class Chunk:
    positions: Array  # of its rows in the whole table
    columns: Mapping[Request, Column]
    row_label: Callable[[int], object] | None = None  # by position, for messages

    def take(self, rows: Array) -> "Chunk":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        apply = map_ordered if len(rows) > 50_000 else map
        columns = dict(
            zip(self.columns, list(apply(lambda c: c.take(rows), self.columns.values())))
        )
        return Chunk(self.positions[rows], columns, self.row_label)

    def name_row(self, row: int) -> object:
        position = int(self.positions[row])
        return self.row_label(position) if self.row_label else position


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Columns are typed when first asked for, so a flaw in an unused one does no harm."""

    frame: Any  # gives a column for each of its keys, and is out of the caller's reach
    keys: Sequence[Any]
    height: int | None  # None if the frame is a `Source`, which counts its rows when it must
    library: Library = "polars"
    index: Any = None  # the rows' names, where these are not their positions
    dialect: Dialect = field(default_factory=Dialect)
    path: Path | None = None
    sheet: str | None = None
    notices: tuple[str, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    _typed: dict[Request, Column] = field(default_factory=dict, init=False)

    @property
    def source(self) -> Source | None:
        return self.frame if isinstance(self.frame, Source) else None

    @property
    def size(self) -> int:
        return self.frame.size if self.height is None else self.height

    @property
    def files(self) -> list[Path | None]:
        return [self.path, *(self.source.files if self.source else ())]

    @property
    def is_lazy(self) -> bool:
        return bool(self.source and self.source.is_lazy)

    def as_given(self, frame: Any) -> Any:
        """A result with a row for each row, lazy if the data were."""
        return frame.lazy() if self.is_lazy and self.library == "polars" else frame

    def streamed(self, names: Sequence[str]) -> Source | None:
        """The source, if these columns are to be read in pieces. Otherwise they are in memory."""
        if not (source := self.source):
            return None
        own = [self.resolve(name) for name in names if name not in self.extra]
        if len(own) < len(names):  # values that came apart are matched to whole columns
            source.load(own)
            return None
        return None if source.holds(own or source.names[:1]) else source

    @cached_property
    def _key_of(self) -> dict[str, Any]:
        return {str(key): key for key in self.keys}

    @property
    def names(self) -> list[str]:
        return list(self._key_of)

    def resolve(self, name: str) -> str:
        """The column that `name` means. A file's headings may differ in case and spacing."""
        if name in self.extra or (
            name == ROW_NAMES and self.dialect.from_file and name in self.frame
        ):
            return name
        found = [name] if name in self._key_of else []
        if not found and self.dialect.from_file:
            found = [known for known in self._key_of if heading_key(known) == heading_key(name)]
        if not found:
            hint = suggestion(name, self.names, "columns")
            if spaced := [n for n in self._key_of if n.startswith(name) and not n.isidentifier()]:
                hint = f"Did you mean `{spaced[0]}`? Such names need backticks in a formula."
            if name in getattr(self.index, "names", ()):
                hint = "It is in the index: pass data.reset_index()."
            raise SlopewiseError(f"There is no column {quoted(name)}. {hint}")
        if len(found) > 1 or found[0] in self._repeated:
            raise SlopewiseError(
                f"More than one column is named {quoted(name)}. Rename the others."
            )
        return found[0]

    @cached_property
    def _repeated(self) -> set[str]:
        return {name for name, count in Counter(map(str, self.keys)).items() if count > 1}

    @cached_property
    def _rows_alone(self) -> "Table":
        """Enough to name a row, and light to send to another process."""
        return Table(self.source, (), self.height, index=self.index, dialect=self.dialect)

    def column(self, name: str, use: Use = "natural") -> Column:
        if (name, use) not in self._typed:
            if name in self.extra:
                values = self.extra[name]
            else:
                key = self._key_of.get(self.resolve(name), name)
                values = stored(self.frame[key], name, shared=True)
            column = typed(values, use, Place(name, self._rows_alone.row_label), self.dialect)
            if isinstance(column, Numbers) and self.size <= COPIED_ROWS:
                column = replace(column, values=column.values.copy())
            self._typed[name, use] = column
        return self._typed[name, use]

    def chunk(self, requests: Sequence[Request]) -> Chunk:
        """All rows of some columns."""
        apply = map_ordered if self.size > 100_000 else map
        columns = dict(zip(requests, list(apply(lambda request: self.column(*request), requests))))
        return Chunk(np.arange(self.size), columns, self.row_label)

    def labels_at(self, name: str, positions: Array) -> Labels:
        """A column's values in a few rows, spelt exactly."""
        column: Any
        if source := self.streamed([name]):
            distinct, order = np.unique(positions, return_inverse=True)
            frame = source.passes([self.resolve(name)]).rows_at(distinct)
            column, positions = (
                table_of_piece(Piece(frame, ""), self.dialect).column(name, "verbatim"),
                order,
            )
        else:
            column = self.column(name, "verbatim")
        return column.take(positions)

    def row_labels(self, positions: Array) -> Array:
        if self.source and self.dialect.from_file:
            return self.source.counted.row_labels(positions)
        return positions if self.index is None else np.asarray(self.index[positions])

    def row_label(self, position: int) -> object:
        if self.index is None:
            return int(self.row_labels(np.array([position]))[0])
        return self.index[position : position + 1].tolist()[0]

    def with_column(self, name: str, values: Any) -> "Table":
        """Add a column that came apart from the table. A pandas Series is matched by its index."""
        labelled = is_from(values, "pandas", "Series") and is_from(self.index, "pandas", "Index")
        if labelled and not values.index.equals(self.index):
            if not (values.index.is_unique and self.index.isin(values.index).all()):
                raise SlopewiseError(
                    f"The index of {name} does not match the table's index. Put {name} in the "
                    "table as a column, and pass that column's name."
                )
            values = values.reindex(self.index)
        if isinstance(values, np.ndarray) and not values.ndim:
            values = values.item()
        column = stored(values, name)
        if len(values) != self.size:
            raise SlopewiseError(
                f"{name} has {len(values):,} values but the table has {self.size:,} rows. "
                "Give one for each row, or the name of a column."
            )
        return replace(self, extra={**self.extra, name: column})


def table_of_piece(
    piece: Piece, dialect: Dialect, known: Mapping[Request, Column] | None = None
) -> Table:
    frame, index = piece.frame, piece.row_labels(piece.positions)
    table = Table(frame, list(frame.columns), piece.size, index=index, dialect=dialect)
    table._typed.update(known or {})
    return table


def table_in_memory(data: Any) -> Table:
    if isinstance(data, pl.DataFrame):
        return Table(data.clone(), data.columns, data.height)
    if is_from(data, "pandas", "DataFrame"):
        copies_on_write = int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3
        frame = data.copy(deep=not copies_on_write)
        return Table(frame, frame.columns.tolist(), len(frame), "pandas", frame.index)
    if is_from(data, "pyarrow", "Table", "RecordBatch"):
        return Table(data, data.column_names, data.num_rows, "pyarrow")
    if isinstance(data, Mapping):
        return _table_of_lists(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _table_of_lists({name: data[name] for name in data.dtype.names})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _table_of_lists({name: [row.get(name) for row in data] for name in names})
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return table_in_memory(pl.DataFrame(data))
    raise SlopewiseError(
        f"The data cannot be a {type(data).__name__}. Pass a pandas, Polars, Arrow or Dask table, "
        "a dict of columns, or the path of a file."
    )


def _table_of_lists(data: Mapping[Any, Any]) -> Table:
    """A single value stands for every row, which suits new data for predictions."""
    data = {k: v[()] if isinstance(v, np.ndarray) and not v.ndim else v for k, v in data.items()}
    single = {k for k, v in data.items() if isinstance(v, str) or not hasattr(v, "__len__")}
    sizes = {key: len(values) for key, values in data.items() if key not in single}
    size = max(sizes.values(), default=1)
    for key, length in sizes.items():
        if length != size:
            raise SlopewiseError(
                f"Column {quoted(key)} has {length:,} values but "
                f"{quoted(max(sizes, key=sizes.__getitem__))} has {size:,}. Make them equally long."
            )
    indexes = [values.index for values in data.values() if is_from(values, "pandas", "Series")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise SlopewiseError("The Series differ in their index. Join them in one DataFrame first.")
    columns = {k: [v] * size if k in single else _snapshot(v) for k, v in data.items()}
    return Table(columns, list(columns), size)


def _snapshot(values: Any) -> Any:
    """Columns are read when first needed, by which time the caller may have changed theirs."""
    if is_from(values, "pandas", "Series", "Categorical"):
        return values.copy()
    return list(values) if isinstance(values, ValuesView) else copy.copy(values)
