"""Accuracy on ill-conditioned data, and independence of things that should not matter."""

import mpmath
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import DATA, assert_close

import slopewise as sw


def exactly(x, y, weights):
    with mpmath.workdps(120):
        root = [mpmath.sqrt(weight) for weight in weights.tolist()]
        x = mpmath.matrix([[r * value for value in row] for r, row in zip(root, x.tolist())])
        y = mpmath.matrix([r * value for r, value in zip(root, y.tolist())])
        inverse = (x.T * x) ** -1
        estimates = inverse * (x.T * y)
        variance = mpmath.norm(y - x * estimates) ** 2 / (x.rows - x.cols)
        errors = [mpmath.sqrt(variance * inverse[k, k]) for k in range(x.cols)]
        return list(map(float, estimates)), list(map(float, errors))


def ill_conditioned(kind, random):
    t, noise = random.uniform(size=40), random.normal(size=(3, 40))
    return {
        "high degree": [(3 + 5 * t) ** k for k in range(1, 10)],
        "calendar years": [(1990 + 30 * t) ** k for k in range(1, 4)],
        "near copies": [t, t + 1e-9 * noise[0], t + 1e-5 * noise[1]],
        "mixed units": [1e-30 * t, 1e25 * noise[0], 1.7e12 + 1e3 * noise[1]],
    }[kind]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("noise", [1e-7, 1e3])
@pytest.mark.parametrize("kind", ["high degree", "calendar years", "near copies", "mixed units"])
def test_against_120_digits(kind, noise, weighted):
    random = np.random.default_rng(5)
    columns = ill_conditioned(kind, random)
    y = sum(column / column.std() for column in columns) + noise * random.normal(size=40)
    weights = random.uniform(0.1, 10, 40) if weighted else np.ones(40)
    data = {"y": y} | {f"x{k}": column for k, column in enumerate(columns)}
    table = sw.ols("y ~ .", data, se="classical", weights=weights if weighted else None).tidy()
    estimates, errors = exactly(np.c_[np.ones(40), *columns], y, weights)
    assert_close(table["estimate"], estimates, 1e-11)
    assert_close(table["std_error"], errors, 1e-11)


ESTIMATORS = st.sampled_from(
    [
        lambda terms, data: sw.ols(f"y ~ {terms}", data),
        lambda terms, data: sw.ols(f"y ~ {terms}", data, cluster="site", weights="w"),
        lambda terms, data: sw.ols(f"y ~ {terms}", data, time="t", lags=2),
        lambda terms, data: sw.logit(f"yes ~ {terms}", data),
        lambda terms, data: sw.lad(f"y ~ {terms}", data, quantile=0.43, se="kernel"),
    ]
)
UNITS = st.floats(-25, 25).map(lambda power: 10**power)


@given(ESTIMATORS, st.integers(0, 10**6))
def test_row_order_does_not_matter(fit, seed):
    shuffled = DATA.sample(fraction=1, shuffle=True, seed=seed)
    before, after = (fit("x * z + g", data).tidy().drop("term") for data in (DATA, shuffled))
    assert_close(after, before)


@given(ESTIMATORS, UNITS, UNITS, st.floats(-1e6, 1e6), st.floats(-1e5, 1e5))
def test_units_and_offsets_do_not_matter(fit, x_unit, y_unit, x_offset, y_offset):
    moved = DATA.with_columns((pl.col("x") + x_offset) * x_unit, (pl.col("y") + y_offset) * y_unit)
    before, after = (fit("x + z + g", data) for data in (DATA, moved))
    assert_close(after.tidy()["statistic", "df"][1:], before.tidy()["statistic", "df"][1:], 1e-7)
    assert_close(after.glance()["f_statistic"], before.glance()["f_statistic"], 1e-7)
    assert after.notices == before.notices


@given(ESTIMATORS, st.permutations(["a", "b", "c"]), st.sampled_from(["", "T.", "é ]"]))
def test_level_names_do_not_matter(fit, names, prefix):
    renamed = DATA.with_columns(pl.col("g").replace(list("abc"), [prefix + n for n in names]))
    before, after = (fit("x + g", data).anova().tidy().drop("term") for data in (DATA, renamed))
    assert_close(after, before)


@given(UNITS, UNITS, UNITS, st.floats(-1e7, 1e7), st.sampled_from([0, 1e-4]), st.integers(0, 99))
def test_rank_decisions_do_not_depend_on_units_or_offsets(a, b, c, offset, departure, seed):
    x, z, other, y = np.random.default_rng(seed).normal(size=(4, 30))
    total = x + z + departure * other
    data = {"y": y, "x": (x + offset) * a, "z": z * b, "total": (total - offset) * c, "u": other**2}
    aliased = sw.ols("y ~ x + z + total + u", data).tidy()["estimate"].to_numpy()
    assert np.isnan(aliased).tolist() == [False, False, False, departure == 0, False]
