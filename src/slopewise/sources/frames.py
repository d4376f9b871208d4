"""The table libraries that data come in and go back out in. None but Polars is required."""

import datetime
import decimal
import numbers
import sys
from collections.abc import Mapping, Sequence, Set
from typing import Any, Literal

import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, quoted
from slopewise.numerics import Array
from slopewise.sources.conversion import Categories, ParsedCells, SheetCells, Stored
from slopewise.sources.forks import with_polars

Library = Literal["polars", "pandas", "pyarrow"]
Records = Mapping[str, Sequence[Any] | Array]


def is_from(value: object, module: str, *kinds: str) -> bool:
    """An `isinstance` test that never imports the library."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, k) for k in kinds))


def to_frame(records: Records, library: Library, index: Any = None, *, copy: bool = True) -> Any:
    if library == "pandas":
        import pandas

        if copy:
            records = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in records.items()}
        return pandas.DataFrame(records, index=index, copy=False)
    series = [
        pl.Series(name, _plain(values), nan_to_null=True, strict=False)
        for name, values in records.items()
    ]
    if library == "pyarrow":
        import pyarrow

        return pyarrow.table({column.name: column.to_arrow() for column in series})
    return pl.DataFrame(series)


def joined(frames: Sequence[Any]) -> Any:
    if isinstance(frames[0], pl.DataFrame):
        return pl.concat(frames)
    filled = [frame for frame in frames if len(frame)] or frames[:1]
    return sys.modules["pandas"].concat(filled, ignore_index=True)


def common_type(name: str, origins: Mapping[Any, str]) -> Any:
    """The type that holds a column from all files, given where each of its types was found."""

    def family(kind: Any) -> str:
        if kind in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
            return "labels"
        if kind in (pl.Date, pl.Datetime):
            return "dates"
        return "numbers" if kind.is_numeric() else "spans" if kind == pl.Duration else str(kind)

    first, *others = [kind for kind in origins if kind != pl.Null][::-1] or [pl.Null]
    for kind in others:
        if family(kind) != family(first):
            raise SlopewiseError(
                f"Column {quoted(name)} has the type {first} in {origins[first]} but {kind} in "
                f"{origins[kind]}. Convert it to one type everywhere."
            )
    if not others or family(first) == "labels":
        return pl.String if others else first
    if first.is_temporal():
        return pl.Duration("us") if first == pl.Duration else pl.Datetime("us")
    return pl.Int128 if all(kind.is_integer() for kind in (first, *others)) else pl.Float64


def _plain(values: Sequence[Any] | Array) -> Sequence[Any] | Array:
    """Polars turns NaN into null only in an array of floats."""
    if isinstance(values, np.ndarray):
        return values.tolist() if values.dtype == object else values
    kinds = set(map(type, values))
    has_floats = any(issubclass(kind, float | np.floating) for kind in kinds)
    is_numbers = all(issubclass(kind, numbers.Real | None) for kind in kinds)
    return np.array(values, float) if has_floats and is_numbers else values


def stored(values: Any, name: str, *, shared: bool = False) -> Stored:
    """One column from any library. Unless `shared`, later changes to `values` do not reach it."""
    if isinstance(values, SheetCells | ParsedCells):
        return values
    if isinstance(values, pl.Series):
        return (
            _from_objects(values.to_list(), name) if values.dtype == pl.Object else values.clone()
        )
    if is_from(values, "pandas", "Series", "Index", "Categorical"):
        return _from_pandas(values, name, shared)
    if is_from(values, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(values, name)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise SlopewiseError(f"Column {quoted(name)} is one value. Give a list, one for each row.")
    if isinstance(values, Mapping | Set):
        raise SlopewiseError(
            f"Column {quoted(name)} is a {type(values).__name__}. Give a list, in the rows' order."
        )
    array = values if isinstance(values, np.ndarray) else _objects(values)
    if array.ndim != 1:
        raise SlopewiseError(
            f"Column {quoted(name)} has the shape {array.shape}. Give a flat list."
        )
    if array.dtype.kind in "fiub":
        return array if shared else array.copy()
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind == "c":
        raise SlopewiseError(f"Column {quoted(name)} holds complex numbers. Give real ones.")
    return _from_objects(array.tolist(), name)


def _objects(values: Any) -> Array:
    if isinstance(values, list | tuple):
        return np.fromiter(values, object, len(values))
    return np.array(values, dtype=object)


def _texts(cells: list[Any], name: str) -> pl.Series:
    try:
        return pl.Series(cells, dtype=pl.String)
    except UnicodeEncodeError as error:
        raise SlopewiseError(
            f"Column {quoted(name)} has {quoted(error.object)}, which is not valid text. "
            "Read the data again in their own encoding."
        ) from None


def _from_objects(cells: list[Any], name: str) -> Array | pl.Series:
    kinds = set(map(type, cells))
    if kinds <= {str, type(None)}:
        return _texts(cells, name)
    for kind in kinds:
        if issubclass(kind, list | tuple | dict | set | np.ndarray | complex):
            cell = next(cell for cell in cells if type(cell) is kind)
            raise SlopewiseError(
                f"Column {quoted(name)} has the {kind.__name__} {quoted(cell)} in a cell. "
                "Give one real number, date or label for each row."
            )
    absent = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "NaTType")}
    cells = [None if type(cell) in absent or cell != cell else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if kinds and all(issubclass(k, datetime.timedelta | np.timedelta64) for k in kinds):
        return pl.Series(np.array(cells, "m8[us]"))
    if kinds == {datetime.time}:
        return pl.Series([cell and cell.replace(tzinfo=None) for cell in cells])
    if bool not in kinds and all(issubclass(k, numbers.Real | decimal.Decimal) for k in kinds):
        if not all(issubclass(kind, numbers.Integral) for kind in kinds):
            return np.array([np.nan if cell is None else _float(cell) for cell in cells])
        whole = [None if cell is None else int(cell) for cell in cells]
        if all(abs(cell or 0) < 2**127 for cell in whole):  # long identifiers stay exact
            return pl.Series(whole, dtype=pl.Int128)
        return np.array([np.nan if cell is None else _float(cell) for cell in whole])
    texts = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in cells]
    return _texts([None if text is None else str(text) for text in texts], name)


def _float(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return np.inf  # refused later, with its row


def _from_pandas(series: Any, name: str, shared: bool) -> Stored:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype):
        values = np.asarray(series.values)  # the quickest way to the array
        return values if shared and dtype.kind == "f" else stored(values, name, shared=shared)
    series = pandas.Series(series)
    if isinstance(dtype, pandas.CategoricalDtype):
        levels = [str(level) for level in dtype.categories]
        return Categories(series.cat.codes.to_numpy().astype(np.intp), levels)
    if isinstance(dtype, pandas.PeriodDtype):
        return stored(series.dt.to_timestamp().to_numpy(), name)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return stored(series.dt.tz_convert(None).to_numpy(), name)
    if getattr(dtype, "storage", None) == "pyarrow":
        return _from_arrow(sys.modules["pyarrow"].array(series), name)
    if dtype.kind == "f":
        return series.to_numpy(
            dtype=f"f{getattr(dtype, 'itemsize', 8)}", na_value=np.nan, copy=True
        )
    codes, distinct = pandas.factorize(series)
    positions = pl.Series(np.where(codes < 0, np.nan, codes), nan_to_null=True).cast(pl.Int64)
    return pl.Series(_from_objects(distinct.tolist(), name)).gather(positions)


def _from_arrow(array: Any, name: str) -> Stored:
    if not hasattr(array.type, "ordered"):
        try:
            return pl.Series(array)
        except pl.exceptions.PolarsError:
            raise SlopewiseError(
                f"Column {quoted(name)} has the type {array.type}, which is neither numbers nor "
                "labels. Convert it, or leave it out."
            ) from None
    return with_polars(_from_dictionary, array)


def _from_dictionary(array: Any) -> Categories:
    whole = array.combine_chunks() if hasattr(array, "chunks") else array
    codes = pl.Series(whole.indices).cast(pl.Int64).fill_null(-1).to_numpy()
    values = whole.dictionary.to_pylist()
    levels = ["" if value is None else str(value) for value in values]
    if array.type.ordered:
        return Categories(codes, levels)
    # An unordered dictionary lists its values as they were met, which declares nothing.
    order = pl.Series(whole.dictionary).arg_sort().to_numpy()
    return Categories(np.append(np.argsort(order), -1)[codes], [levels[k] for k in order])
