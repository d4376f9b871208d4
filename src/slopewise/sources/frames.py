"""The table libraries that data come in and go back out in. None but Polars is required."""

import decimal
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from slopewise.errors import SlopewiseError, quoted
from slopewise.numerics import Array
from slopewise.sources.conversion import Categories, Stored

Library = Literal["polars", "pandas", "pyarrow"]
Records = Mapping[str, Sequence[Any] | Array]


def is_from(value: object, module: str, *kinds: str) -> bool:
    """An `isinstance` test that never imports the library."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, k) for k in kinds))


def to_frame(records: Records, library: Library, index: Any = None) -> Any:
    if library == "pandas":
        fresh = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in records.items()}
        import pandas

        return pandas.DataFrame(fresh, index=index, copy=False)
    series = [
        pl.Series(name, _plain(values), nan_to_null=True, strict=False)
        for name, values in records.items()
    ]
    frame = pl.DataFrame(
        [
            s if isinstance(v, np.ndarray) or not s.dtype.is_float() else s.fill_nan(None)
            for s, v in zip(series, records.values())
        ]
    )
    return frame.to_arrow() if library == "pyarrow" else frame


def _plain(values: Sequence[Any] | Array) -> Sequence[Any] | Array:
    return values.tolist() if isinstance(values, np.ndarray) and values.dtype == object else values


def stored(values: Any, name: str, *, shared: bool = False) -> Stored:
    """One column from any library. Unless `shared`, later changes to `values` do not reach it."""
    if isinstance(values, pl.Series):
        return _from_objects(values.to_list()) if values.dtype == pl.Object else values
    if is_from(values, "pandas", "Series", "Index", "Categorical"):
        return _from_pandas(values, name, shared)
    if is_from(values, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
        raise SlopewiseError(f"Column {quoted(name)} is one value. Give a list, one for each row.")
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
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
    return _from_objects(array.tolist())


def _from_objects(cells: list[Any]) -> Stored:
    kinds = set(map(type, cells))
    if kinds <= {str, type(None)}:
        return pl.Series(cells, dtype=pl.String)
    if kinds <= {int, type(None)} and all(abs(cell or 0) < 2**63 for cell in cells):
        return pl.Series(cells, dtype=pl.Int64)
    absent = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType", "NaTType")}
    cells = [None if type(cell) in absent or cell != cell else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if bool not in kinds and all(issubclass(k, numbers.Real | decimal.Decimal) for k in kinds):
        return np.array([np.nan if cell is None else float(cell) for cell in cells])
    texts = [c.decode(errors="replace") if isinstance(c, bytes) else c for c in cells]
    return pl.Series([None if text is None else str(text) for text in texts], dtype=pl.String)


def _from_pandas(series: Any, name: str, shared: bool) -> Stored:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype):
        return stored(series.to_numpy(), name, shared=shared)
    series = pandas.Series(series)
    if isinstance(dtype, pandas.CategoricalDtype):
        levels = [str(level) for level in dtype.categories]
        return Categories(series.cat.codes.to_numpy().astype(np.intp), levels)
    if isinstance(dtype, pandas.PeriodDtype):
        return stored(series.dt.to_timestamp().to_numpy(), name)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return stored(series.dt.tz_convert(None).to_numpy(), name)
    if isinstance(dtype, pandas.ArrowDtype):
        return _from_arrow(sys.modules["pyarrow"].array(series))
    if dtype.kind == "f":
        return series.to_numpy(
            dtype=f"f{getattr(dtype, 'itemsize', 8)}", na_value=np.nan, copy=True
        )
    codes, distinct = pandas.factorize(series)
    positions = pl.Series(codes).replace(-1, None)
    return pl.Series(_from_objects(distinct.tolist())).gather(positions)


def _from_arrow(array: Any) -> Stored:
    series = pl.Series(array)
    if not getattr(array.type, "ordered", False):
        return series
    whole = array.combine_chunks() if hasattr(array, "chunks") else array
    codes = pl.Series(whole.indices).cast(pl.Int64).fill_null(-1).to_numpy()
    return Categories(codes, [str(level) for level in whole.dictionary.to_pylist()])
