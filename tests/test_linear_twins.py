"""The fast paths of the covariances and distributions, against their textbook formulas."""

import numpy as np
import polars as pl
import pytest
from reference import assert_close
from scipy import stats

import slopewise as sw
from slopewise.covariance import satterthwaite
from slopewise.design.design import Design
from slopewise.numerics import tukey
from slopewise.numerics.distributions import t_critical
from slopewise.numerics.interpolation import from_even_grid


def made_up(n, columns, levels=0):
    random = np.random.default_rng(n + columns)
    x = random.lognormal(0, 0.7, (n, columns))
    data = {f"x{k}": column for k, column in enumerate(x.T)}
    if levels:
        codes = np.r_[np.arange(2 * levels) // 2, random.integers(levels, size=n - 2 * levels)]
        data["g"] = [f"g{code:03}" for code in codes]
        x = np.c_[x, np.eye(levels)[codes, 1:]]
    data["y"] = random.normal(size=n) * x[:, 0]
    return data, np.c_[np.ones(n), x]


def bell_mccaffrey(x, columns):
    """tr(G)^2 / tr(G^2), where the HC2 variance is the quadratic form G of the errors."""
    q = np.linalg.qr(x)[0]
    slack = 1 - np.square(q).sum(axis=1)
    weights = np.linalg.pinv(x)[columns] ** 2 / slack
    if len(x) > 3000:
        inside = np.array([np.square(q.T * w @ q).sum() for w in weights])
        return (weights @ slack) ** 2 / (weights**2 @ (2 * slack - 1) + inside)
    annihilator = np.eye(len(x)) - q @ q.T
    return (weights @ slack) ** 2 / np.sum(weights @ annihilator**2 * weights, axis=1)


@pytest.mark.parametrize(
    ("n", "columns", "levels", "path"),
    [
        (500, 4, 0, "_over_columns"),
        (600, 200, 0, "_over_row_pairs"),
        (900, 2, 150, "_over_row_pairs"),
        (8_000, 55, 0, "_probed"),
        (4_000, 2, 80, "_probed"),
        (150_000, 11, 0, None),
    ],
)
def test_degrees_of_freedom(n, columns, levels, path, monkeypatch):
    taken = set()
    for name in ("_over_columns", "_over_row_pairs", "_probed"):
        method = getattr(satterthwaite.Satterthwaite, name)
        monkeypatch.setattr(
            satterthwaite.Satterthwaite,
            name,
            lambda *given, name=name, method=method: taken.add(name) or method(*given),
        )
    data, x = made_up(n, columns, levels)
    checked = np.unique(np.linspace(0, x.shape[1] - 1, 12).astype(int))
    found = sw.ols("y ~ .", data).tidy()["df"].to_numpy()[checked]
    expected = bell_mccaffrey(x, checked)
    assert path in taken if path else "_probed" not in taken
    if n <= 1000:
        assert_close(found, expected)
    assert_close(stats.t.ppf(0.975, found), stats.t.ppf(0.975, expected), 3e-5)


def hotelling_df(x, columns):
    """Pustejovsky and Tipton's denominator df, from the variance of every entry of C V C'."""
    annihilator = np.eye(len(x)) - x @ np.linalg.pinv(x)
    along = np.linalg.qr(np.linalg.pinv(x)[columns].T)[0] / np.sqrt(annihilator.diagonal())[:, None]
    products, size = along @ along.T, len(columns)
    total = 2 * np.sum((annihilator * products) ** 2)
    return size * (size + 1) / total - size + 1


@pytest.mark.parametrize(
    ("n", "columns", "levels", "rtol"),
    [(300, 6, 0, 1e-8), (600, 200, 0, 1e-8), (3000, 2, 130, 0.01)],
)
def test_joint_degrees_of_freedom(n, columns, levels, rtol):
    data, x = made_up(n, columns, levels)
    found = sw.ols("y ~ .", data).glance()["f_df_denominator"]
    assert_close(found, hotelling_df(x, range(1, x.shape[1])), rtol)


def test_a_row_with_leverage_one_leaves_other_terms_alone():
    data, x = made_up(40, 2)
    others = sw.ols("y ~ .", {name: values[1:] for name, values in data.items()})
    model = sw.ols("y ~ .", data | {"alone": np.arange(40) == 0})
    for name in ("std_error", "df"):
        assert_close(model.tidy()[name][:3], others.tidy()[name])
    assert_close(model.test("x0, x1").p_value, others.test("x0, x1").p_value)
    variance = x[0] @ others.vcov() @ x[0] + others.glance()["sigma"][0] ** 2
    assert_close(model.vcov()[3, 3], variance)


def test_a_row_with_leverage_one_borrows_its_variance_over_time_too():
    data = made_up(40, 1)[0] | {"alone": np.arange(40) == 7}
    model = sw.ols("y ~ .", data, time=np.arange(40), lags=0)
    assert_close(model.vcov(), sw.ols("y ~ .", data, se="HC0").vcov())
    assert "leverage of row 7" in model.notices[0]


def clustered(x, y, codes, power):
    """The covariance, and Satterthwaite's df, one cluster at a time."""
    q, r = np.linalg.qr(x)
    residual, to_coefficients = y - q @ (q.T @ y), np.linalg.inv(r).T
    scores, lengths, images = [], [], []
    for rows in np.split(np.argsort(codes), np.cumsum(np.bincount(codes))[:-1]):
        axes, values, _ = np.linalg.svd(q[rows], full_matrices=False)
        adjusted = axes * (1 - values**2) ** -power @ (axes.T @ q[rows] @ to_coefficients)
        scores.append(residual[rows] @ adjusted)
        lengths.append(np.square(adjusted).sum(axis=0))
        images.append(q[rows].T @ adjusted)
    df = []
    for length, image in zip(np.transpose(lengths), np.transpose(images, (2, 0, 1))):
        inside = np.square(image).sum(axis=1)
        square = length @ (length - 2 * inside) + np.square(image.T @ image).sum()
        df.append((length - inside).sum() ** 2 / square)
    return np.transpose(scores) @ scores, df


@pytest.mark.parametrize(("n", "count"), [(9_000, 3_000), (60_000, 6), (400, 60)])
def test_many_clusters_and_huge_ones(n, count):
    data, x = made_up(n, 3)
    codes = np.unique(
        (count * np.random.default_rng(0).random(n) ** 2).astype(int), return_inverse=True
    )[1]
    count, model = codes.max() + 1, sw.ols("y ~ .", data, cluster=codes)
    matrix, df = clustered(x, data["y"], codes, 0.5)
    assert_close(model.vcov(), matrix)
    assert_close(model.tidy()["df"], df)
    assert_close(model.with_se("CR3").vcov(), clustered(x, data["y"], codes, 1)[0])
    stata = count / (count - 1) * (n - 1) / (n - 4)
    assert_close(model.with_se("CR1").vcov(), clustered(x, data["y"], codes, 0)[0] * stata)


def test_cluster_degrees_of_freedom_are_bracketed_closely_where_they_are_costly():
    data, x = made_up(30_000, 40)
    codes = np.arange(30_000) % 2_000
    found = sw.ols("y ~ .", data, cluster=codes).tidy()["df"].to_numpy()
    expected = clustered(x, data["y"], codes, 0.5)[1]
    assert_close(stats.t.ppf(0.975, found), stats.t.ppf(0.975, expected), 3e-6)


@pytest.mark.parametrize("lone", [None, 7, 11_998])
def test_a_long_table_has_its_rows_with_leverage_one_found(lone):
    data, codes = made_up(12_000, 2)[0], np.arange(12_000) // 40
    data["alone"] = np.arange(12_000) == lone if lone else np.arange(12_000) % 3 == 0
    over_time = sw.ols("y ~ .", data, time=np.arange(12_000), lags=0)
    assert_close(over_time.vcov(), sw.ols("y ~ .", data, se="HC0").vcov())
    assert bool(over_time.notices) == bool(lone)
    assert bool(sw.ols("y ~ .", data, cluster=codes, se="CR1").notices) == bool(lone)


@pytest.mark.parametrize("is_in_order", [True, False])
def test_a_long_series_sums_its_lags(is_in_order):
    (data, x), lags = made_up(70_000, 2), 9
    scores = np.linalg.pinv(x) * (data["y"] - x @ np.linalg.lstsq(x, data["y"])[0])
    half = sum(
        (1 - lag / (lags + 1)) * scores[:, lag:] @ scores[:, :-lag].T for lag in range(1, lags + 1)
    )
    table = (
        pl.DataFrame(data).with_row_index("t").sample(fraction=1, shuffle=not is_in_order, seed=1)
    )
    found = sw.ols("y ~ x0 + x1", table, time="t", lags=lags).vcov()
    assert_close(found, scores @ scores.T + half + half.T)


def test_cluster_effects_leave_the_slope_as_if_they_were_absorbed():
    data, x = made_up(120, 1, 12)
    model = sw.ols("y ~ x0 + g", data, cluster="g")
    groups = np.delete(x, 1, axis=1)
    within = {
        name: data[name] - groups @ np.linalg.lstsq(groups, data[name])[0] for name in ("y", "x0")
    }
    absorbed = sw.ols("y ~ 0 + x0", within, cluster=data["g"])
    for name in ("std_error", "df"):
        assert_close(model.tidy()[name][1], absorbed.tidy()[name])


@pytest.mark.parametrize(("groups", "df"), [(3, 2.5), (4, 17.0), (12, 60.0), (40, 900.0)])
def test_studentised_range(groups, df):
    t, dfs = np.array([0.5, 2.0, 3.5, 5.0]), np.full(4, df)
    expected = stats.studentized_range.sf(t * 2**0.5, groups, df)
    assert_close(tukey.tukey_p_value(t, dfs, groups), expected, 1e-7, 1e-11)
    critical = tukey.tukey_critical(0.95, dfs[:1], groups)
    assert_close(stats.studentized_range.sf(critical * 2**0.5, groups, df), 0.05, 1e-7)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_degrees_of_freedom_in_bulk_are_those_one_by_one(cluster):
    random = np.random.default_rng(3)
    x, site = random.lognormal(size=(2, 90)), random.integers(0, 12, 90)
    data = {
        "y": random.normal(size=90),
        "a": x[0],
        "b": x[1],
        "site": site,
        "g": ["lone"] + ["p", "q"] * 44 + ["q"],
    }
    reference = sw.ols("y ~ a + b + g", data, cluster=cluster).estimates.covariance.reference
    directions = random.normal(size=(50, 5))
    np.testing.assert_allclose(
        reference.df_in_bulk()(directions), reference.df(directions), rtol=1e-9
    )


def test_degrees_of_freedom_in_bulk_have_four_digits_where_no_row_has_leverage():
    x, y = np.random.default_rng(3).uniform(size=(2, 30_000))
    model = sw.ols("y ~ x + I(x ** 2)", {"x": x, "y": y})
    assert model.augment()["leverage"].max() < 5e-4
    z, directions = model.estimates.fit.whole()[0], np.random.default_rng(0).normal(size=(9, 3))
    h = np.square(z).sum(axis=0)
    exact = []
    for a in directions @ z / np.linalg.norm(directions, axis=1)[:, None]:
        w = a**2 / (1 - h)
        exact.append(1 / (sum(a**4) + np.square((z * w) @ z.T).sum() - sum((w * h) ** 2)))
    found = model.estimates.covariance.reference.df_in_bulk()(directions)
    np.testing.assert_allclose(found, exact, rtol=5e-4)


def test_interpolation_on_an_even_grid():
    x = np.random.default_rng(0).uniform(-1, 3, 1_000)
    curve = from_even_grid(-1, 3, np.exp(np.linspace(-1, 3, 201)))
    np.testing.assert_allclose(curve(np.r_[x, -1, 3]), np.exp(np.r_[x, -1, 3]), rtol=1e-11)
    assert np.isnan(curve(np.array([np.nan]))).all()


@pytest.mark.parametrize("level", [0.5, 0.95, 0.9999])
@pytest.mark.parametrize("ends", [(1, 1e9), (1, 3), (40, 41), (600, 1e7), (7, 7)])
def test_many_critical_values_are_those_one_by_one(ends, level):
    df = np.geomspace(*ends, 3_000)
    np.testing.assert_allclose(t_critical(level, df), stats.t.isf((1 - level) / 2, df), rtol=1e-8)


@pytest.mark.parametrize(
    "formula",
    ["y ~ x + g", "y ~ 0 + g + poly(x, 2)", "y ~ x * g + C(h, coding='sum')", "y ~ h:g + bs(x, 4)"],
)
@pytest.mark.parametrize("fit", [sw.ols, sw.logit])
def test_sparse_rows_give_what_dense_ones_do(fit, formula, monkeypatch):
    random, n = np.random.default_rng(5), 6_000
    x, g, h = random.normal(9, 1, n), random.integers(0, 45, n), random.integers(0, 2, n)
    y = x - 9 + random.logistic(size=n)
    g[0] += 50 * (fit is sw.ols)  # a level seen once
    data = {"y": y if fit is sw.ols else y > 0, "x": x, "g": [f"g{k}" for k in g], "h": h > 0}
    data |= {"w": random.uniform(1, 2, n), "c": random.integers(0, 30, n)}

    def results():
        m = fit(formula, data, se="HC2", weights="w")
        tables = (
            m.tidy(),
            m.glance(),
            m.augment(),
            fit(formula, data, cluster="c").tidy(),
            fit(formula, data, cluster="c", se="CR1").tidy(),
            m.bootstrap(reps=8, seed=1).tidy(),
            m.effects().tidy(),
        )
        if fit is sw.ols:
            by_level = fit(formula, data, cluster="g")
            tables += (by_level.tidy(), by_level.with_se("CR1").tidy())
        return m.estimates.fit.is_sparse, [
            t.select(pl.selectors.numeric()).to_numpy() for t in tables
        ]

    is_sparse, found = results()
    monkeypatch.setattr(Design, "is_sparse", False)
    assert is_sparse or "x * g" in formula
    for own, expected in zip(found, results()[1]):
        np.testing.assert_allclose(own, expected, rtol=1e-6, atol=1e-9)
