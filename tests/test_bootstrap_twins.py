"""Each fast path against plain refits on the same draws."""

import numpy as np
import pytest
import statsmodels.api as sm
from made_up import (
    cr2_errors,
    hc2_errors,
    least_squares,
    leverage,
    matrix,
    sandwich_errors,
    table,
    within_clusters,
)
from scipy import optimize

import slopewise as sw
from slopewise.numerics import batched, streams

REPS = 199
EACH = np.arange(REPS)


def drawn_rows(units, draws=None, reps=REPS):
    counts = streams.unit_counts(1, np.arange(reps), units, draws or units).astype(int)
    return [np.repeat(np.arange(units), row) for row in counts]


def multipliers(units, webb):
    out = np.empty((REPS, units))
    streams.fill_multipliers(out, 1, EACH, 0, np.ones(units), webb)
    return out


def assert_same_draws(result, expected, tolerance=1e-5):
    assert np.abs((result.draws - expected) / np.std(expected, axis=0)).max() < tolerance


def assert_t_interval(result, estimate, error, draws, errors):
    critical = np.sort(np.abs(draws - estimate) / errors, axis=0)[189]
    found = result.tidy(interval="t")
    assert found["conf_high"].to_numpy() - estimate == pytest.approx(critical * error, rel=1e-4)
    upper = np.sort((draws - estimate) / errors, axis=0)[194]
    found = result.tidy(interval="equal_t")
    assert estimate - found["conf_low"].to_numpy() == pytest.approx(upper * error, rel=1e-4)


@pytest.mark.parametrize("n", [20, 60, 500, 9000, 40_000])
def test_pairs(n):
    data = table(n)
    x, y = matrix(data, "x", "w"), data["y"]
    result = sw.ols("y ~ x + w", data).bootstrap(reps=REPS, seed=1)
    resamples, inflation = drawn_rows(n), 1 / (1 - leverage(x))
    draws = np.array([least_squares(x[rows], y[rows]) for rows in resamples])
    assert_same_draws(result, draws)
    if n < 10_000:
        errors = np.array([sandwich_errors(x[r], y[r], inflation[r]) for r in resamples])
        assert_t_interval(result, least_squares(x, y), hc2_errors(x, y), draws, errors)
        shares = [sm.OLS(y[rows], x[rows]).fit().rsquared for rows in resamples]
        assert result.r_squared().draws[:, 0] == pytest.approx(shares, abs=1e-6)


@pytest.mark.parametrize("hardship", ["offset", "nearly singular", "uneven", "wide", "weights"])
def test_pairs_keep_their_accuracy(hardship):
    data, random = table(400, seed=3), np.random.default_rng(4)
    names, weights = ["x", "w"], np.ones(400)
    if hardship == "nearly singular":
        data["w"] = np.r_[1e3, 2.0, random.normal(size=398) * 0.1]
    elif hardship == "uneven":
        data["w"] = (np.arange(400) < 200) * 1.0
        data["y"], names = random.normal(size=400) * np.where(data["w"], 1, 1e-4), ["w"]
    elif hardship == "wide":
        data |= {f"v{k}": random.lognormal(size=400) for k in range(28)}
        names += [f"v{k}" for k in range(28)]
    elif hardship == "weights":
        weights = data["weight"]
    x, y = matrix(data, *names) * weights[:, None] ** 0.5, data["y"] * weights**0.5
    expected = np.array([least_squares(x[rows], y[rows]) for rows in drawn_rows(400)])
    if hardship == "offset":
        data["x"] = data["x"] + 1e6
        expected[:, 0] -= 1e6 * expected[:, 1]
    model = sw.ols("y ~ " + " + ".join(names), data, weights=weights)
    assert_same_draws(model.bootstrap(reps=REPS, seed=1), expected)


@pytest.mark.parametrize("method", ["pairs", "wild", "residual"])
def test_draws_do_not_depend_on_threads_or_chunks(method, monkeypatch, in_pieces):
    data = table(70_000)

    def draws(threads, chunk_rows):
        monkeypatch.setenv("SLOPEWISE_THREADS", str(threads))
        source = in_pieces(data, chunk_rows) if chunk_rows else data
        return sw.ols("y ~ x + g", source).bootstrap(method, reps=300, seed=5).draws

    expected = draws(1, None)
    for threads, chunk_rows in [(2, None), (5, 7_001), (1, 16_384)]:
        assert np.array_equal(draws(threads, chunk_rows), expected)


def test_residual():
    data = table(80)
    x, y = matrix(data, "x", "w"), data["y"]
    estimate = least_squares(x, y)
    pool = (y - x @ estimate) / np.sqrt(1 - leverage(x))
    errors = np.empty((REPS, 80))
    streams.fill_picks(errors, 1, EACH, 0, pool - pool.mean(), np.ones(80))
    refits = [sm.OLS(x @ estimate + error, x).fit() for error in errors]
    result = sw.ols("y ~ x + w", data).bootstrap("residual", reps=REPS, seed=1)
    draws = np.array([refit.params for refit in refits])
    assert_same_draws(result, draws)
    assert_t_interval(result, estimate, sm.OLS(y, x).fit().bse, draws, [r.bse for r in refits])


def test_parametric_gives_the_classical_interval():
    model = sw.ols("y ~ x + w", table(15), se="classical")
    found, expected = model.bootstrap("parametric", reps=200_000, seed=1).tidy(), model.tidy()
    gap = (found["conf_low"] - expected["conf_low"]) / found["simulation_error"]
    assert gap.abs().max() < 4
    assert found["std_error"].to_numpy() == pytest.approx(expected["std_error"], rel=0.01)


@pytest.mark.parametrize("weights", ["rademacher", "webb"])
@pytest.mark.parametrize("clustered", [False, True])
def test_wild(weights, clustered):
    data = table(90)
    x, y = matrix(data, "x", "w"), data["y"]
    groups = data["cluster"] if clustered else np.arange(90)
    estimate, signs = least_squares(x, y), multipliers(groups.max() + 1, weights == "webb")
    model = sw.ols("y ~ x + w", data, cluster="cluster" if clustered else None)
    result = model.bootstrap("wild" + "_cluster" * clustered, reps=REPS, seed=1, weights=weights)

    responses = x @ estimate + signs[:, groups] * within_clusters(x, groups, y - x @ estimate, 0.5)
    draws = np.array([least_squares(x, response) for response in responses])
    assert_same_draws(result, draws)
    errors = np.array([cr2_errors(x, response, groups) for response in responses])
    assert_t_interval(result, estimate, cr2_errors(x, y, groups), draws, errors)

    def p_value(null):
        def statistic(response):
            return abs(least_squares(x, response)[1] - null) / cr2_errors(x, response, groups)[1]

        others = x[:, [0, 2]]
        fitted = null * x[:, 1] + others @ least_squares(others, y - null * x[:, 1])
        made = fitted + signs[:, groups] * within_clusters(others, groups, y - fitted, 1.0)
        return (1 + np.sum(np.array(list(map(statistic, made))) >= statistic(y))) / (REPS + 1)

    found = result.test("x = 0.3").row(0, named=True)
    assert found["p_value"] == pytest.approx(p_value(0.3))
    if clustered:
        assert p_value(found["conf_high"] + 1e-3) <= 0.05 < p_value(found["conf_high"] - 1e-3)
        assert result.tidy()["conf_low"][1] == found["conf_low"]


def test_wild_clusters_with_an_effect_each_test_the_slope_as_if_those_were_absorbed():
    data = table(90)
    groups = data["cluster"]
    means = {name: np.bincount(groups, data[name]) / np.bincount(groups) for name in "yxw"}
    within = {name: data[name] - mean[groups] for name, mean in means.items()}
    found, expected = (
        sw.ols(formula, rows, cluster=groups).bootstrap("wild_cluster", reps=REPS, seed=1).tidy()
        for formula, rows in [("y ~ x + w + C(cluster)", data), ("y ~ 0 + x + w", within)]
    )
    for name in ("std_error", "conf_low", "conf_high"):
        assert found[name][1:3].to_numpy() == pytest.approx(expected[name].to_numpy(), rel=1e-5)


def test_clusters():
    data = table(90)
    x, y, groups = matrix(data, "x", "w"), data["y"], data["cluster"]
    draws, errors = [], []
    for drawn in drawn_rows(12):
        members = [np.flatnonzero(groups == group) for group in drawn]
        rows, copies = np.concatenate(members), np.repeat(np.arange(12), list(map(len, members)))
        draws.append(least_squares(x[rows], y[rows]))
        errors.append(sandwich_errors(x[rows], y[rows], groups=copies))
    result = sw.ols("y ~ x + w", data, cluster="cluster").bootstrap("cluster", reps=REPS, seed=1)
    assert_same_draws(result, np.array(draws), 1e-9)
    observed = sandwich_errors(x, y, groups=groups)
    assert_t_interval(result, least_squares(x, y), observed, np.array(draws), errors)


def block_rows(n, length):
    return [
        ((starts[:, None] + np.arange(length)) % n).ravel() for starts in drawn_rows(n, n // length)
    ]


def test_moving_blocks_follow_the_time_column():
    data = table(90)
    x, y = matrix(data, "x", "w"), data["y"]
    shuffled = {
        name: values[np.random.default_rng(0).permutation(90)] for name, values in data.items()
    }
    result = sw.ols("y ~ x + w", shuffled, time="t").bootstrap(reps=REPS, seed=1, block_length=6)
    assert result.method == "block"
    assert_same_draws(
        result, np.array([least_squares(x[r], y[r]) for r in block_rows(90, 6)]), 1e-9
    )


@pytest.mark.parametrize("method", ["pairs", "cluster", "block"])
def test_logistic(method):
    data = table(180)
    x, y = matrix(data, "x", "w"), data["event"]
    resamples = {
        "pairs": drawn_rows(180),
        "block": block_rows(180, 6),
        "cluster": [
            np.concatenate([np.flatnonzero(data["cluster"] == g) for g in d])
            for d in drawn_rows(12)
        ],
    }[method]
    roles = {"cluster": {"cluster": "cluster"}, "block": {"time": "t"}}.get(method, {})
    length = 6 if method == "block" else None
    result = sw.logit("event ~ x + w", data, **roles).bootstrap(
        reps=REPS, seed=1, block_length=length
    )
    refits = [sm.Logit(y[rows], x[rows]).fit(disp=0, cov_type="HC0") for rows in resamples]
    draws = np.array([refit.params for refit in refits])
    assert_same_draws(result, draws)
    if method == "pairs":
        own = sm.Logit(y, x).fit(disp=0, cov_type="HC0")
        assert_t_interval(result, own.params, own.bse, draws, [refit.bse for refit in refits])


def test_firth():
    data = table(25)
    result = sw.logit("event ~ x + w", data, firth=True).bootstrap(reps=40, seed=1)
    resampled = [
        {name: values[rows] for name, values in data.items()} for rows in drawn_rows(25, reps=40)
    ]
    expected = [
        list(sw.logit("event ~ x + w", one, firth=True).params.values()) for one in resampled
    ]
    assert_same_draws(result, np.array(expected))


def test_separated_resamples_are_counted():
    data = table(22, seed=2)
    data["event"] = (data["x"] > 0) ^ (np.arange(22) < 3)
    result, separated = sw.logit("event ~ x + w", data).bootstrap(reps=120, seed=1), []
    for rows in drawn_rows(22, reps=120):
        try:
            sw.logit("event ~ x + w", {name: values[rows] for name, values in data.items()})
            separated.append(False)
        except sw.SlopewiseError:
            separated.append(True)
    assert 0 < sum(separated) == result.n_singular
    assert np.array_equal(np.isnan(result.draws[:, 1]), separated)
    assert "separated" in result.notices[0]


@pytest.mark.parametrize("quantile", [0.5, 0.8])
def test_quantile(quantile):
    data = table(70)
    data["y"] = data["y"].round()
    x, y = matrix(data, "x", "w"), data["y"]
    result = sw.lad("y ~ x + w", data, quantile=quantile).bootstrap(reps=40, seed=1)
    for rows, draw in zip(drawn_rows(70, reps=40), result.draws):
        dual = optimize.linprog(
            -y[rows], A_eq=x[rows].T, b_eq=np.zeros(3), bounds=(quantile - 1, quantile)
        )
        residual = y[rows] - x[rows] @ draw
        assert residual @ (quantile - (residual < 0)) == pytest.approx(-dual.fun, rel=1e-7)


@pytest.mark.parametrize("with_meat", [False, True])
def test_wide_problems_are_solved_as_narrow_ones(with_meat, monkeypatch):
    random = np.random.default_rng(4)
    columns = random.normal(size=(2, 3, 101, 300)) / 300**0.5
    products, meat = map(batched.pack, columns @ columns.mT)
    problem = products, random.normal(size=(4, 100)), meat if with_meat else None
    found = batched.solve_all(*problem)
    monkeypatch.setattr(batched, "_WIDE", 1_000)
    for name, expected in vars(batched.solve_all(*problem)).items():
        np.testing.assert_allclose(getattr(found, name), expected, rtol=1e-8)
