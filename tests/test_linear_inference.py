"""Effects, predictions, comparisons and fits taken over from statsmodels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from reference import DATA, FOLDER, NEW, assert_close, bounds
from scipy import special, stats

import slopewise as sw

FRAME = pd.read_csv(FOLDER / "data.csv")


def average_changes(mean_of):
    """The average slope in x, and the average differences of g from its first level."""

    def at(**columns):
        return np.mean(mean_of(DATA.with_columns(**columns)))

    slope = (at(x=pl.col("x") + 1e-4) - at(x=pl.col("x") - 1e-4)) / 2e-4
    return np.array([slope, *(at(g=pl.lit(level)) - at(g=pl.lit("a")) for level in "bc")])


@pytest.mark.parametrize(
    "terms", ["x + g", "log(x) * g", "poly(x, 3) + g", "ns(x, df=3) + g:x + g", "x * g * z"]
)
@pytest.mark.parametrize(
    "response", ["y", "log(size)", "sqrt(size)", "boxcox(size, 0.2)", "log10(size + 1)"]
)
def test_effects_are_average_changes_of_predictions(response, terms):
    model = sw.ols(f"{response} ~ {terms}", DATA)
    expected = average_changes(
        lambda data: model.predict(data, scale="original")["estimate"].to_numpy()
    )
    assert_close(model.effects()["estimate"][:3], expected, 1e-6)


@pytest.mark.parametrize(
    ("fit", "response", "inverse"),
    [(sw.ols, "y", lambda v: v), (sw.ols, "log(size)", np.exp), (sw.logit, "yes", special.expit)],
)
def test_effects_have_the_delta_method_errors(fit, response, inverse):
    model = fit(f"{response} ~ log(x) * g", DATA)
    estimates = np.array(list(model.params.values()))

    def mean_of(data, coefficients):
        log, b, c = np.log(data["x"].to_numpy()), *(data["g"].to_numpy() == k for k in "bc")
        return inverse(np.c_[np.ones(len(data)), log, b, c, log * b, log * c] @ coefficients)

    factor = DATA["size"].mean() / mean_of(DATA, estimates).mean() if inverse is np.exp else 1

    def effects(coefficients):
        return factor * average_changes(lambda data: mean_of(data, coefficients))

    steps = np.eye(6) * 1e-4
    gradient = np.array([effects(estimates + s) - effects(estimates - s) for s in steps]) / 2e-4
    errors = np.sqrt(np.diag(gradient.T @ model.vcov() @ gradient))
    assert_close(model.effects()["estimate"], effects(estimates), 1e-6)
    if inverse is np.exp:  # smearing is uncertain too, beyond what the intercept carries
        residual = model.augment()["residual"].to_numpy()
        smeared = np.exp(residual) / np.exp(residual).mean()
        own = smeared.var() * (1 - np.corrcoef(smeared, residual)[0, 1] ** 2) / len(DATA)
        errors = np.hypot(errors, effects(estimates) * own**0.5)
    assert_close(model.effects()["std_error"], errors, 1e-5)


def test_effects_that_rest_on_an_empty_cell_are_missing():
    found = sw.ols("y ~ x + g * gap", DATA).effects()["estimate"].to_numpy()
    assert np.isnan(found).tolist() == [False, False, True, True]


def test_predictions_and_means_that_rest_on_an_empty_cell_are_missing():
    model = sw.ols("y ~ g * gap", DATA)
    with pytest.warns(sw.SlopewiseWarning, match="aliased"):
        found = model.predict({"g": ["c", "c"], "gap": ["u", "v"]})["estimate"]
    assert_close(found, [DATA.filter(g="c")["y"].mean(), None])
    assert np.isnan(model.means("g")["estimate"].to_numpy()).tolist() == [False, False, True]


def test_extrapolation_is_flagged_for_a_value_and_for_a_combination():
    model = sw.ols("y ~ x + near", DATA.with_columns(near=pl.col("x") + 0.1 * pl.col("z")))
    with pytest.warns(sw.SlopewiseWarning, match="x is outside.*combination"):
        found = model.predict({"x": [3, 30, 2, None], "near": [3, 30, 5, 1]})
    assert found["extrapolated"].to_list() == [False, True, True, False]
    assert not model.predict()["extrapolated"].any()


def test_robust_intervals_for_the_mean_are_those_of_the_contrast():
    model = sw.ols("y ~ x + z", DATA)
    expected = bounds(model.test("Intercept + 2.5 * x - z = 0").tidy())
    assert_close(bounds(model.predict(NEW, interval="mean"))[1], expected)


ERRORS = {
    "normal": (stats.norm(), lambda x: 1 + 0 * x),
    "fan": (stats.norm(), lambda x: 0.1 + 2 * x),
    "skewed": (stats.expon(-1), lambda x: 1 + 0 * x),
    "skewed fan": (stats.lognorm(0.7, -np.exp(0.245)), lambda x: 0.2 + x),
}


def coverage(kind, n, others, repeats):
    """The chance that a new response is inside its interval, in each fifth of the fitted values."""
    random, (errors, spread), shares = np.random.default_rng(n), ERRORS[kind], []
    for _ in range(repeats):
        seen, new = ({f"x{k}": random.uniform(size=m) for k in range(others + 1)} for m in (n, 100))
        seen["y"] = 10 * seen["x0"] + spread(seen["x0"]) * errors.rvs(n, random)
        found = bounds(sw.ols("y ~ .", seen).predict(new, interval="prediction"))
        low, high = errors.cdf((found[:, 1:].T - 10 * new["x0"]) / spread(new["x0"]))
        shares.append((high - low)[np.argsort(found[:, 0])].reshape(5, -1).mean(axis=1))
    return np.mean(shares, axis=0)


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("others", [0, 3])
def test_prediction_intervals_cover_in_each_fifth(kind, others):
    shares = coverage(kind, 500, others, 12)
    assert np.all((shares > 0.9) & (shares < 0.98)), shares


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize(("n", "others"), [(20, 0), (50, 3), (100, 8)])
def test_prediction_intervals_cover_in_small_samples(kind, n, others):
    assert 0.93 < coverage(kind, n, others, 60).mean() < 0.972


def test_models_of_different_rows_are_not_tested():
    gaps = DATA.with_columns(z=pl.when(pl.col("t") > 3).then("z"))
    models = sw.ols("y ~ x", gaps), sw.ols("y ~ x + z", gaps)
    with pytest.warns(sw.SlopewiseWarning, match="different rows"):
        assert np.isnan(sw.compare(*models)["p_value"].to_numpy()).all()
    with pytest.raises(sw.SlopewiseError, match="different rows"):
        sw.compare(*models, test=True)


def test_nesting_is_judged_by_span_and_not_by_name():
    line, curve = sw.ols("y ~ x", DATA), sw.ols("y ~ poly(x, 2)", DATA)
    expected = sw.ols("y ~ x + I(x^2)", DATA).tidy()["p_value"][2]
    assert_close(sw.compare(line, curve)["p_value"][1], expected)
    with pytest.raises(sw.SlopewiseError, match="nested"):
        sw.compare(sw.ols("y ~ log(x)", DATA), curve, test=True)


@pytest.mark.parametrize(
    "text",
    [
        "x * z = 0",
        "nothing = 1",
        "x = 1, x = 2",
        "x > 0, z > 0",
        "1 = 2",
        "",
        "x =",
        "`7` = 0",
        "`1` = 0",
    ],
)
def test_hypotheses_that_cannot_be_tested_are_refused(text):
    with pytest.raises(sw.SlopewiseError):
        sw.ols("y ~ x + z", DATA).test(text)


def test_a_column_named_by_a_number_is_not_confused_with_that_number():
    found = sw.ols("y ~ `2` + z", DATA.rename({"x": "2"})).test("`2` + 2 * z = 2")
    assert_close(found.p_value, sw.ols("y ~ x + z", DATA).test("x + 2 * z = 2").p_value)


def statsmodels_fits():
    gaps = FRAME.assign(z=FRAME.z.mask(FRAME.t < 5), w=FRAME.w.mask(FRAME.t == 9))
    gaps.index = [f"r{k}" for k in gaps.index]
    columns = sm.add_constant(FRAME[["x", "z"]], prepend=False)
    return {
        "formula": lambda: smf.ols("y ~ np.log(x) * C(g) + I(z ** 2)", FRAME),
        "own coding": lambda: smf.ols("y ~ C(g, Helmert) + x", FRAME),
        "missing": lambda: smf.ols("y ~ x + z + g", gaps),
        "repeated index": lambda: smf.ols("y ~ x + z + g", gaps.set_axis([0, 1] * 36)),
        "weighted": lambda: smf.wls("y ~ x + z", gaps, weights=gaps.w),
        "frame": lambda: sm.OLS(FRAME.y, columns),
        "arrays": lambda: sm.WLS(FRAME.y.to_numpy(), columns.to_numpy(), FRAME.w.to_numpy()),
        "no intercept": lambda: sm.OLS(FRAME.y, FRAME[["x", "z"]]),
        "unnamed": lambda: sm.OLS(FRAME.y, pd.DataFrame(columns.to_numpy())),
    }


@pytest.mark.parametrize("kind", statsmodels_fits())
def test_from_statsmodels(kind):
    result = statsmodels_fits()[kind]().fit()
    model = sw.from_statsmodels(result, se="classical")
    assert_close(np.sort(model.tidy()["estimate"]), np.sort(result.params))
    assert_close(np.sort(model.tidy()["std_error"]), np.sort(result.bse))
    assert_close(model.glance()["r_squared"], result.rsquared)
    assert_close(model.augment()["residual"], result.resid)


@pytest.mark.parametrize("kind", ["missing", "repeated index", "weighted"])
def test_from_statsmodels_takes_a_cluster_column_despite_dropped_rows(kind):
    fit = statsmodels_fits()[kind]()
    used = fit.data.frame.dropna(subset=["z", "w"] if kind == "weighted" else ["z"])
    result = fit.fit(cov_type="cluster", cov_kwds={"groups": pd.factorize(used.site)[0]})
    for model in (
        sw.from_statsmodels(result, se="CR1"),
        sw.from_statsmodels(fit.fit(), se="CR1", cluster="site"),
    ):
        assert_close(np.sort(model.tidy()["std_error"]), np.sort(result.bse))


def test_from_statsmodels_refuses_other_models():
    with pytest.raises(sw.SlopewiseError, match="Logit"):
        sw.from_statsmodels(smf.logit("yes ~ x", FRAME).fit(disp=False))


def rejected(p_value, sets=150):
    return np.mean([p_value(np.random.default_rng(seed)) < 0.05 for seed in range(sets)])


@pytest.mark.parametrize("cluster", [None, "site"])
def test_a_main_effect_inside_a_wide_interaction_is_not_found_in_noise(cluster):
    def p_value(random):
        x, y = random.normal(size=(2, 120))
        data = {"x": x, "y": y, "g": np.arange(120) % 15, "site": random.integers(12, size=120)}
        return sw.ols("y ~ x * C(g)", data, cluster=cluster).anova()["p_value"][0]

    assert 0 < rejected(p_value) < 0.1


def test_a_type_2_test_under_hc2_is_that_of_the_slope_without_the_interaction():
    random = np.random.default_rng(0)
    (x, y), g = random.normal(size=(2, 60)), np.arange(60) % 3
    groups = np.eye(3)[g]
    along = np.linalg.pinv(np.c_[x, groups])[0]
    hat = (full := np.c_[groups * x[:, None], groups]) @ np.linalg.pinv(full)
    variance = along**2 @ ((y - hat @ y) ** 2 / (1 - np.diag(hat)))
    found = sw.ols("y ~ x * C(g)", {"x": x, "y": y, "g": g}).anova()["statistic"][0]
    assert found == pytest.approx((along @ y) ** 2 / variance)


def test_joint_tests_from_few_sums_keep_their_level():
    def months(random):
        data = {"y": random.normal(size=240), "month": np.arange(240) % 12}
        return sw.ols("y ~ C(month)", data, time=np.arange(240)).anova()["p_value"][0]

    def medians(random):
        data = {"y": random.normal(size=300), "g": random.integers(6, size=300)}
        return sw.lad("y ~ C(g)", data, cluster=np.arange(300) % 10).anova()["p_value"][0]

    assert 0 < rejected(months) < 0.1
    assert 0 < rejected(medians) < 0.1


@pytest.mark.parametrize("rows_each", [1, 3])
def test_default_hac_does_not_depend_on_the_coding(rows_each):
    random = np.random.default_rng(0)
    x, z, y = random.normal(size=(3, 90)).cumsum(axis=1)
    data = {"x": x, "z": z, "y": y, "g": list("abc") * 30, "t": np.arange(90) // rows_each}
    one, other = (
        sw.ols(formula, data, time="t").test("x = 0").tidy().select("std_error", "p_value").row(0)
        for formula in ("y ~ x + z + g", "y ~ C(g, ref='c') + I(5 * z + 100) + x")
    )
    assert one == pytest.approx(other, rel=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_fitted_row_with_its_own_level_is_no_extrapolation(weights):
    x, y, w = np.random.default_rng(0).uniform(0.2, 3, size=(3, 40))
    data = {"x": x, "y": y, "w": w, "g": ["lone", *"abc" * 13]}
    model = sw.ols("y ~ x + g", data, weights=weights)
    assert not model.predict()["extrapolated"].any()
    assert model.predict({"x": x.max(), "g": "lone"})["extrapolated"].all()


@pytest.mark.parametrize("streamed", [False, True])
def test_periods_with_their_own_terms_borrow_the_pooled_variance(streamed, in_pieces):
    x, y = np.random.default_rng(1).normal(size=(2, 600))
    data = {"x": x, "y": y, "t": np.arange(600) % 20}
    model = sw.ols("y ~ C(t) + x", in_pieces(data, 200) if streamed else data, time="t")
    classical = model.with_se("classical").tidy()["std_error"].to_numpy()
    assert model.tidy()["std_error"].to_numpy()[:20] == pytest.approx(classical[:20], rel=0.02)
    assert any("single periods of t" in notice for notice in model.notices)
