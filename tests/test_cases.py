"""Faults that people report against regression software, each on a small made-up input.

A folder of `cases` has `data.csv`, perhaps `new.csv` to predict, and `case.json`: the formula and
either the result (from 120-digit arithmetic) or the words that the error must contain.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_close, assert_columns

import slopewise as sw

READERS = {
    "path": lambda path: path,
    "pandas": lambda path: pd.read_csv(path, keep_default_na=False, na_values=[""]),
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None),
}


def assert_mentions(text, words):
    for word in words:
        assert word.lower() in text.lower()


def assert_within(found, expected, rtol):
    for got, want in zip(np.asarray(found, float), expected, strict=True):
        assert np.isnan(got) if want is None else abs(got - want) <= rtol * (abs(want) or 1)


@pytest.mark.parametrize("source", READERS)
@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "cases").iterdir()), ids=lambda path: path.name
)
def test_folder(folder, source):
    case, read = json.loads((folder / "case.json").read_text()), READERS[source]
    expect, new = case["expect"], folder / "new.csv"
    estimator = sw.logit if case.get("family") == "binomial" else sw.ols

    def fit():
        data = read(folder / "data.csv")
        return estimator(case["formula"], data, se="classical", weights=case.get("weights"))

    if "error_mentions" in expect:
        model = fit() if new.exists() else None
        with pytest.raises(sw.SlopewiseError) as error:
            model.predict(read(new)) if model else fit()
        assert_mentions(str(error.value), expect["error_mentions"])
        return
    model, rtol = fit(), expect["rtol"]
    assert model.glance()["n"][0] == expect["n"]
    assert_within(model.tidy()["estimate"], expect["estimates"], rtol)
    if "classical_se" in expect:
        assert_within(model.tidy()["std_error"], expect["classical_se"], rtol)
    if "r_squared" in expect:
        assert_within(model.glance()["r_squared"], [expect["r_squared"]], rtol)
    if "predictions" in expect:
        assert_within(model.predict(read(new))["estimate"], expect["predictions"], rtol)
    assert_mentions(" ".join(model.notices), expect.get("notice_mentions", []))


BASE_RESULT = [1.891111, 1.028889, 0.221111, 0.042222]
WITHOUT_THIRD_ROW = [1.930785, 1.034151]


@pytest.fixture
def base():
    y = [3.1, 4.0, 5.2, 5.8, 7.4, 7.7, 9.5, 9.9, 11.6, 11.8, 13.9, 14.1]
    columns = {"y": y, "x": range(1, 13), "w": range(1, 13), "g": list("abc" * 4)}
    return pd.DataFrame(columns, index=range(1, 13))


def assert_estimates(model, expected, n=12):
    assert_columns(model.tidy(), {"estimate": expected}, atol=5e-7)
    assert model.glance()["n"][0] == n


def test_nullable_integer(base):
    base["x"] = base.x.astype("Int64").mask(base.index == 3, pd.NA)
    assert_estimates(sw.ols("y ~ x", base), WITHOUT_THIRD_ROW, 11)


def test_nullable_string(base):
    base["g"] = base.g.astype("string").mask(base.index == 3, pd.NA)
    assert_estimates(sw.ols("y ~ x + g", base), [1.836111, 1.038889, 0.211111, -0.052778], 11)


def test_polars_nan(base):
    data = pl.DataFrame({"y": base.y.to_numpy(), "x": np.where(base.x == 3, np.nan, base.x)})
    assert_estimates(sw.ols("y ~ x", data), WITHOUT_THIRD_ROW, 11)


def test_duplicate_index(base):
    data = base.assign(x=base.x.mask(base.x == 3)).set_axis([0, 1, 2] * 4)
    assert_estimates(sw.ols("y ~ x", data), WITHOUT_THIRD_ROW, 11)


def test_unused_category(base):
    base["g"] = pd.Categorical(base.g, list("zabc"))
    assert_estimates(sw.ols("y ~ x + g", base), BASE_RESULT)


def test_narrow_integer(base):
    assert_estimates(sw.ols("y ~ I(x^2)", base.astype({"x": "int8"})), [4.591546, 0.075233])


def test_reordered_weights(base):
    assert_estimates(sw.ols("y ~ x", base, weights=base.w[::-1]), [1.925425, 1.035564])


def test_caller_variables(base):
    C, z = 5, np.arange(12.0)  # noqa: F841
    assert_estimates(sw.ols("y ~ x + C(g)", base), BASE_RESULT)
    with pytest.raises(sw.SlopewiseError, match="'z'"):
        sw.ols("y ~ x + z", base)


def test_cluster_with_missing(base):
    data = base.assign(x=base.x.mask(base.x == 3))
    model = sw.ols("y ~ x", data, se="CR1", cluster=np.arange(12) // 3)
    assert_columns(model.tidy(), {"std_error": [0.105036, 0.010532]}, atol=5e-7)


def test_leverage_one(base):
    base.loc[12, "g"] = "d"
    forward, backward = (sw.ols("y ~ x + g", data, se="HC3") for data in (base, base[::-1]))
    assert_mentions(" ".join(forward.notices), ["row 12", "leverage"])
    assert forward.notices == backward.notices
    assert np.isfinite(forward.vcov()).all()
    assert_close(forward.vcov(), backward.vcov())
    assert_close(forward.vcov()[:4, :4], sw.ols("y ~ x + g", base[:11], se="HC3").vcov())


def test_tiny_p_value(base):
    model = sw.ols("I(y + 20 * x) ~ x", base, se="classical")
    assert_close(model.tidy()["p_value"][1], 1.120612e-24, 1e-6)


def test_type_1_order(base):
    table = sw.ols("y ~ x + g", base).anova(type=1).tidy()
    assert list(table["term"]) == ["x", "g", "Residuals"]
    assert_close(table["sum_sq"][:2], [151.729, 0.110], atol=5e-4)


@pytest.mark.parametrize("terms", ["g * h", 'C(g, ref="c") * h', 'C(g, coding="sum") * h'])
def test_type_3_coding(base, terms):
    table = sw.ols(f"y ~ {terms}", base.assign(h=list("uuuuuvvvvvvv"))).anova(type=3).tidy()
    assert_close(table["sum_sq"][:3], [3.13, 100.83, 0.04], atol=5e-3)


def test_nested_anova(base):
    table = sw.ols("y ~ g + g:h", base.assign(h=list("pqrpqrstustu"))).anova()
    assert_columns(table, {"sum_sq": [8.927, 117.840, 26.320], "df": [2, 3, 6]}, atol=5e-4)


def test_spline_extrapolation(base):
    with pytest.warns(sw.SlopewiseWarning, match="x is outside.* 1 to 12"):
        assert sw.ols("y ~ bs(x, df=4)", base).predict({"x": [20]})["extrapolated"][0]
