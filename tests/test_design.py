"""A fit does not depend on how its rows are cut into chunks, and a design knows its limits."""

import functools
import time

import numpy as np
import polars as pl
import pytest

import slopewise as sw
from slopewise.design.build import design_of

N = 20_000


@functools.cache
def data():
    random = np.random.default_rng(2)
    x = np.sort(random.uniform(1, 9, N))  # so that no chunk is like another
    g = random.choice(["m", "z"], N)
    g[-5:] = "a"  # the reference level appears last
    y = np.sin(x) + (g == "z") + random.normal(size=N)
    y[1000:3000] = np.nan  # whole chunks are lost
    return pl.DataFrame(
        {"y": y, "x": x, "g": g, "w": random.integers(0, 4, N), "site": np.arange(N) // 300}
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ center(x) * g", {}),
        ("scale(y) ~ scale(log(x)) + I(x > 8.9)", {"weights": "w"}),
        ("y ~ poly(x, 4) + C(g, coding='sum')", {"se": "HC3"}),
        ("y ~ bs(x, df=6) + g", {"cluster": "site"}),
        ("y ~ ns(x, df=3) + C(-5 * (x > 3) + 10 * (x > 8))", {"se": "classical"}),
    ],
)
def test_chunks_do_not_change_the_fit(formula, options, in_pieces):
    whole, new = sw.ols(formula, data(), **options), data()[::4999]
    assert whole.glance()["n"][0] > 4096
    for rows in (777, 16_384, N - 3):
        model = sw.ols(formula, in_pieces(data(), rows), **options)
        assert model.tidy()["term"].equals(whole.tidy()["term"])
        assert model.notices == whole.notices
        for look in (lambda m: m.tidy()[:, 1:4], lambda m: m.predict(new)["estimate"]):
            np.testing.assert_allclose(look(model), look(whole), rtol=1e-8)


@pytest.mark.parametrize("rows", [None, 777, 16_385])
def test_blocks_lie_on_a_fixed_grid(rows, in_pieces):
    design = design_of("y ~ x + g", in_pieces(data(), rows) if rows else data())
    assert design.fold(lambda block: [(block.start, block.size)]) == [(0, 16_384), (16_384, 1616)]
    assert design.names == ("Intercept", "x", "g[T.m]", "g[T.z]")


def test_one_row_in_each_chunk(in_pieces):
    small = data().tail(30)
    formula = "y ~ poly(x, 2) + g + C(w * 5)"
    cut = design_of(formula, in_pieces(small, 1))
    whole = design_of(formula, small)
    assert cut.names == whole.names
    np.testing.assert_allclose(*(d.matrix(d.head()) for d in (cut, whole)), atol=1e-10)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 3)", "bs(x, 5)", "ns(x, 3)"])
def test_new_data_use_what_was_learnt(term):
    model = sw.ols(f"y ~ {term}", data().head(500))
    expected = model.augment()["fitted"][[7, 300]]
    np.testing.assert_allclose(model.predict(data()[[7, 300]])["estimate"], expected, rtol=1e-9)


@pytest.mark.parametrize("term", ["name", "C(number)", "C(y)"])
def test_an_identifier_as_a_factor_is_refused_quickly(term):
    frame = pl.select(number=pl.int_range(200_000)).with_columns(
        name="id" + pl.col("number").cast(pl.String), y=pl.col("number").sqrt()
    )
    start = time.process_time()
    with pytest.raises(sw.SlopewiseError, match="200,000 levels.*If it is an ID"):
        sw.ols(f"y ~ {term}", frame)
    assert time.process_time() - start < 4


def test_too_many_coefficients():
    with pytest.raises(sw.SlopewiseError, match="limit of 2,000 coefficients"):
        sw.ols("y ~ C(site) * bs(x, df=50)", data())
