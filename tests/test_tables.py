"""Tables in memory: every type of column, row names, later changes, and new data."""

import datetime
import decimal
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from test_files import values

import slopewise as sw
from slopewise.design.blocks import Role
from slopewise.design.build import design_of
from slopewise.sources import conversion
from slopewise.sources.columns import Dialect, Place
from slopewise.sources.files import open_table
from slopewise.sources.table import table_in_memory

Y = [3.1, 4.0, 5.2, 5.8, 7.4, 7.7, 9.5, 9.9, 11.6, 11.8, 13.9, 14.1]
BASE = {"y": Y, "x": [float(k) for k in range(1, 13)], "g": list("abc") * 4}
WHOLE = [1, None, 3]
WORDS = ["b", None, "a"]
DAYS = [datetime.datetime(2024, 1, 31), None, datetime.datetime(1969, 7, 20, 12)]
SPANS = [datetime.timedelta(days=1), None, datetime.timedelta(days=3)]
DECIMALS = [decimal.Decimal("1.00"), None, decimal.Decimal("3.00")]
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "dict": dict}


def table_of(column):
    if isinstance(column, pd.Series):
        return pd.DataFrame({"v": column})
    if isinstance(column, pl.Series):
        return pl.DataFrame({"v": column})
    return pa.table({"v": column}) if isinstance(column, pa.Array) else {"v": column}


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series(WHOLE, dtype=t) for t in ("Int8", "UInt64", "Float32", "float64", object)),
        *(pd.Series(WHOLE, dtype=t) for t in ("int64[pyarrow]", "double[pyarrow]", "Sparse")),
        pd.Series([1, pd.NA, 3.0], dtype=object),
        pd.Series(DECIMALS),
        pd.Series(SPANS),
        pd.Series(["1", None, " 3.0 "]),
        *(pl.Series(WHOLE, dtype=t) for t in (pl.Int8, pl.UInt64, pl.Int128, pl.Float32)),
        pl.Series([1, np.nan, 3], strict=False),
        pl.Series(DECIMALS),
        pl.Series(SPANS),
        pl.Series(WHOLE, dtype=pl.Object),
        pa.array(WHOLE),
        pa.array(DECIMALS),
        pa.array(SPANS),
        WHOLE,
        SPANS,
        (np.int8(1), np.nan, np.float32(3)),
        np.ma.masked_array([1, 2, 3], [0, 1, 0]),
        np.array([1, np.nan, 3], ">f8"),
    ],
)
def test_numbers_of_every_type(column):
    assert values(table_of(column), "v") == [1, None, 3]


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        *((pd.Series(WORDS, dtype=t), "ab") for t in (None, object, "string", "category")),
        (pd.Series(WORDS, dtype=pd.ArrowDtype(pa.string())), "ab"),
        (pd.Series(pd.Categorical(WORDS, ["b", "a"])), "ba"),
        (pd.Series(pd.Categorical(WORDS, ["b", "a"], ordered=True)), "ba"),
        (pl.Series(WORDS), "ab"),
        (pl.Series(WORDS, dtype=pl.Categorical), "ab"),
        (pl.Series(WORDS, dtype=pl.Enum(["b", "a"])), "ba"),
        (pa.array(WORDS, pa.large_string()), "ab"),
        (pa.array(WORDS).dictionary_encode(), "ab"),
        (pa.DictionaryArray.from_arrays(pa.array([0, None, 1]), ["b", "a"], ordered=True), "ba"),
        (["b", np.nan, "a"], "ab"),
        (np.array([b"b", b"", b"a"]), "ab"),
    ],
)
def test_labels_of_every_type(column, levels):
    assert values(table_of(column), "v") == WORDS
    assert list(open_table(table_of(column), []).column("v").levels) == list(levels)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(DAYS),
        pd.Series(DAYS).astype("M8[s]"),
        pd.Series(DAYS, dtype=object),
        pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Series(DAYS).dt.to_period("h"),
        pd.Series(DAYS, dtype="timestamp[ms][pyarrow]"),
        pl.Series(DAYS),
        pl.Series(DAYS).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        pa.array(DAYS),
        DAYS,
        np.array(DAYS, "M8[m]"),
    ],
)
def test_dates_of_every_type(column):
    assert values(table_of(column), "v") == ["2024-01-31", None, "1969-07-20T12:00:00"]


@pytest.mark.parametrize(
    "make", [list, pl.Series, pa.array, pd.Series, lambda v: pd.Series(v, dtype="boolean")]
)
def test_booleans_of_every_type(make):
    table = table_of(make([True, None, False]))
    assert values(table, "v") == ["True", None, "False"]
    assert values(table, "v", "numbers") == [1, None, 0]


def test_categories_of_numbers_are_levels():
    for column in (pa.array([10, 2, 10]).dictionary_encode(), pd.Series([10, 2], dtype="category")):
        assert open_table(table_of(column), []).column("v").levels == ["2", "10"]


@pytest.mark.parametrize("make", [list, pl.Series, np.array, lambda v: [*map(np.int64, v)]])
def test_long_identifiers_stay_apart(make):
    ids = [2**60, 2**60 + 1]
    assert values(table_of(make(ids)), "v", "labels") == [str(k) for k in ids]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [1, 2], "x": [1]}, "'x' has 1 values"),
        ({"y": [1, 2], "x": [[1], [2, 3]]}, "has the list"),
        ({"y": [1, 2], "x": np.eye(2)}, "has the shape"),
        ({"y": [1, 2], "x": np.array([1j, 2])}, "complex"),
        ({"y": [1, 2], "x": {0: 1, 1: 2}}, "is a dict"),
        ({"y": [1, 2], "x": [1, 10**400]}, "infinite value inf in row 1"),
        ({"y": [1, 2], "x": ["a", "\udce9"]}, "not valid text"),
        ({"y": pd.Series([1, 2]), "x": pd.Series([1, 2], [1, 0])}, "differ in their index"),
        (pl.DataFrame({"y": [1], "x": [[1]]}), "neither numbers nor labels"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "More than one column"),
        (pd.DataFrame({"y": [1, 2, 3], "x": [1, 2, "?!"]}, list("pqr")), "'\\?!' in row r"),
        (pd.DataFrame({"y": 1, "x": np.inf}, pd.DatetimeIndex(DAYS[:1], dtype="M8[ns]")), "2024"),
        (pd.DataFrame(BASE).set_index("x"), "reset_index"),
        (pl.LazyFrame(BASE).select("absent"), "Cannot collect"),
        (pa.table({"y": [1], "x": [pa.MonthDayNano([1, 2, 3])]}), "neither numbers nor labels"),
        (np.eye(2), "cannot be a ndarray"),
        (None, "cannot be a NoneType"),
    ],
)
def test_unusable_tables(data, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.ols("y ~ x", data)


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (pd.DataFrame(BASE), pd.DataFrame),
        (pl.DataFrame(BASE), pl.DataFrame),
        (pl.LazyFrame(BASE), pl.DataFrame),
        (pa.table(BASE), pa.Table),
        (pa.record_batch(BASE), pa.Table),
        (BASE, pl.DataFrame),
        (pl.DataFrame(BASE).to_dicts(), pl.DataFrame),
    ],
)
def test_results_come_back_in_the_callers_library(data, kind):
    model = sw.ols("y ~ x + g", data)
    for result in (model.tidy(), model.glance()):
        assert isinstance(result, kind)
    for result in (model.augment(), model.predict(data)):
        assert isinstance(result, pl.LazyFrame if isinstance(data, pl.LazyFrame) else kind)
    expected = [1.891111, 1.028889, 0.221111, 0.042222]
    assert np.asarray(model.tidy()["estimate"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "index",
    [
        list("lkjihgfedcba"),
        [0, 1, 2] * 4,
        pd.date_range("2024-01-01", periods=12, tz="Asia/Tokyo"),
        pd.MultiIndex.from_product([list("ab"), range(6)]),
        pd.CategoricalIndex(list("abcdefghijkl")),
    ],
)
def test_rows_keep_their_pandas_labels(index):
    frame = pd.DataFrame(BASE | {"y": [Y[0], None, *Y[2:]]}, index=index)
    model = sw.ols("y ~ x", frame)
    assert model.augment()["row"].tolist() == frame.index.delete(1).tolist()
    assert model.predict(frame).index.equals(frame.index)


def test_column_names_need_not_be_text():
    frame = pd.DataFrame({0: Y, 2.5: BASE["x"], ("a", 1): BASE["g"]})
    assert design_of("`0` ~ .", frame).names[1:3] == ("2.5", "('a', 1)[T.b]")


@pytest.mark.parametrize("library", ["pandas", "polars", "lists", "arrays", "series"])
def test_later_changes_to_the_data_do_not_reach_the_model(library):
    make = {"lists": list, "arrays": np.array, "series": pd.Series}.get(library)
    data = {k: make(v) for k, v in BASE.items()} if make else LIBRARIES[library](BASE)
    weights = np.arange(1.0, 13)
    model, twin = (sw.ols("y ~ x", d, weights=w) for d, w in [(data, weights), (BASE, [*weights])])
    weights[0] = 50
    for name, value in [("y", 99.0), ("x", -5.0), ("g", "c")]:
        if library == "pandas":
            data.loc[0, name] = value
        elif library == "polars":
            data[0, name] = value
        else:
            data[name][0] = value
    for look in (
        lambda m: m.augment()["residual"],
        lambda m: m.predict()["estimate"],
        lambda m: m.without([5]).tidy()["estimate"],
        lambda m: m.estimates.fit.design.table.column("g").codes,
    ):
        assert np.array_equal(look(model), look(twin))


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_long_float_columns_are_not_copied(library):
    frame = LIBRARIES[library]({name: values * 2_000 for name, values in BASE.items()})
    design = design_of("y ~ x", frame)
    own = (lambda name: frame[name].chunk(0)) if library == "arrow" else frame.__getitem__
    assert np.shares_memory(design.whole("x"), own("x").to_numpy())
    assert np.shares_memory(design.whole(Role.RESPONSE), own("y").to_numpy())


def predictions(term, fitted, new):
    model = sw.ols(f"y ~ {term}", pd.DataFrame({"y": Y, "v": fitted}))
    return model.predict({"v": new})["estimate"], model.predict()["estimate"]


DATES = pd.to_datetime(["2024-01-01", "2024-01-20"] * 6)


@pytest.mark.parametrize(
    ("term", "fitted", "new"),
    [
        ("v", [1.0, 2.0] * 6, ["1", "2"]),
        ("v", [1.0, 2.0] * 6, pd.Categorical([1, 2], [2, 1])),
        ("v", [1.0, 2.0] * 6, pl.Series(["1", "2"], dtype=pl.Categorical)),
        ("v", [1, 0] * 6, np.array([True, False])),
        ("v", [True, False] * 6, [1, 0]),
        ("v", [True, False] * 6, ["TRUE", "false"]),
        ("C(v)", [10, 20] * 6, [10.0, 20.0]),
        ("C(v)", [10, 20] * 6, ["10.0", "20"]),
        ("v", pd.Categorical([1.0, 2.5] * 6), [1, 2.5]),
        ("v", ["1", "2"] * 6, [1, 2]),
        ("v", ["a", "b"] * 6, pd.Categorical(["a", "b"], ["z", "b", "a"])),
        ("v", ["a", "b"] * 6, ["A ", "b"]),
        ("v", DATES, ["2024-01-01", "20 Jan 2024"]),
        ("v", DATES, pl.Series(DATES[:2].date.tolist())),
        ("C(v)", DATES, ["2024-01-01", "2024-01-20"]),
        ("v", pd.Categorical(DATES), DATES[:2]),
    ],
)
def test_new_data_of_another_type(term, fitted, new):
    got, expected = predictions(term, fitted, new)
    assert np.asarray(got) == pytest.approx(np.asarray(expected)[:2])


@pytest.mark.parametrize(
    ("term", "fitted", "new", "message"),
    [
        ("v", BASE["x"], [None, "big"], "held numbers.*'big' in row 1"),
        ("v", BASE["x"], DATES[:1], "held numbers.*'2024-01-01' in row 0"),
        ("v", DATES, [2024], "held dates.*'2024' in row 0"),
        ("v", ["$1", "$2"] * 6, ["€1"], "in '\\$'.*'1 €'"),
        ("v", BASE["g"], ["a", "z"], "level 'z' in row 1"),
        ("C(v, case='keep')", ["AA", "Aa"] * 6, ["aa"], "level 'aa'"),
        ("log(v)", BASE["x"], [1, 0], "row 1, where v = 0"),
    ],
)
def test_new_data_that_cannot_be_coded(term, fitted, new, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        predictions(term, fitted, new)


@pytest.mark.parametrize("formula", ["y ~ x * g", "y ~ bs(x, df=4) + C(g, Sum)", "y ~ ns(x, 2)"])
@pytest.mark.parametrize("cells", [[], [None], pl.Series([None], dtype=pl.String)])
def test_new_data_without_values(formula, cells):
    result = sw.ols(formula, BASE).predict({"x": cells, "g": cells})
    assert result["estimate"].to_list() == [None] * len(cells)


CELLS = [
    st.floats(),
    st.integers(),
    st.booleans(),
    st.text(max_size=3),
    st.sampled_from(["a", "A", "b ", "1", "1,5", "NA", "", "$2", "1/2/24", "3:15", "٣", pd.NA]),
    st.decimals(-9, 9, places=2),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.binary(max_size=2),
]
COLUMNS = st.one_of(
    st.lists(cell | st.none(), min_size=5, max_size=5) for cell in [*CELLS, st.one_of(CELLS)]
)


@given(COLUMNS, COLUMNS, st.sampled_from(list(LIBRARIES)), st.sampled_from(["v", "C(v)", "abs(v)"]))
def test_any_table_gives_a_design_or_a_message(fitted, new, library, term):
    try:
        tables = [LIBRARIES[library]({"y": Y[:5], "v": v}) for v in (fitted, new)]
    except Exception:  # the library itself cannot hold these values
        return
    try:
        design = design_of(f"y ~ {term}", tables[0])
        block = design.encode(open_table(tables[1], []))
    except sw.SlopewiseError:
        return
    assert np.isfinite(design.matrix(block)).all()


def test_overwriting_the_array_behind_a_frame_never_changes_a_result():
    def fitted(n):
        x, y = np.random.default_rng(0).normal(size=(2, n))
        model = sw.ols("y ~ x", pl.DataFrame({"x": x, "y": y}), se="classical")
        return model, x, sw.ols("y ~ x", {"x": x, "y": y}, se="HC3").tidy()

    model, x, expected = fitted(500)
    x[7] = 50
    assert model.with_se("HC3").tidy().equals(expected)
    model, x, _ = fitted(30_000)
    x += 1
    with pytest.raises(sw.SlopewiseError, match="'x' was overwritten after the fit"):
        model.with_se("HC3")


@pytest.mark.parametrize(
    "cells",
    [
        ["b", "B", "b", None, "a"],
        ["1", "2", "10", None, "2"],
        ["1.5", "n/a", "2.5", "7", "7"],
        ["2024-01-31", "2023-05-06", None, "2024-01-31", "2020-02-02"],
        [5, -3, None, 2**40, 5],
        [2**62 + 5, 2**62 + 1, None, 2**62 + 3, 2**62 + 1],
    ],
)
@pytest.mark.parametrize("use", ["natural", "labels"])
def test_long_columns_are_typed_as_short_ones(cells, use):
    short, long = (
        table_in_memory({"v": pl.Series(cells * k)}).column("v", use) for k in (40, 8_000)
    )
    assert type(short) is type(long)
    for name, value in vars(long.take(slice(0, 200))).items():
        np.testing.assert_equal(value, getattr(short, name))


PIECES = [
    "a",
    "Site",
    "é",
    " ",
    "-",
    ".",
    "/",
    ":",
    "1",
    "12",
    "2024",
    "e5",
    "kg",
    "NA",
    "nan",
    "Inf",
]
PIECES += ["infinity", "USD", "kr", "$", "%", "jan", "Mon", "pm", "²", "True", "?", "\n"]
SPELLINGS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)


@given(st.lists(SPELLINGS | st.none(), min_size=1, max_size=3), st.booleans())
@example(["jan 12 2024"], True)
@example(["USD 12", "kr12"], True)
@example(["Inf", "-nan"], False)
@example(["Site 1", "site 1", "NA", None], True)
def test_the_short_cut_for_words_changes_nothing(spellings, from_file):
    def outcome(use):
        cells, place = pl.Series(spellings * 3, dtype=pl.String), Place("v", int)
        try:
            return repr(conversion.typed(cells, use, place, Dialect(from_file)))
        except sw.SlopewiseError as error:
            return str(error)

    for use in "natural", "labels", "verbatim":
        quick = outcome(use)
        with mock.patch.object(conversion, "_plain_words", lambda *_: None):
            assert outcome(use) == quick
