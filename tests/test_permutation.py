import itertools

import numpy as np
import pytest
from made_up import least_squares, matrix, table

import slopewise as sw
from slopewise.numerics import streams


def orders(n, reps):
    out = np.empty((reps, n))
    streams.fill_shuffles(out, 1, np.arange(reps), np.arange(n, dtype=float), np.array([n]))
    return out.astype(int)


def robust_statistic(x, y, tested):
    """HC2's t or F, with more weight for the rows that carry the tested columns."""

    def leverage(columns):
        return np.diag(columns @ np.linalg.pinv(columns))

    own = leverage(x) - leverage(np.delete(x, tested, axis=1))
    extra = np.minimum((1 - own.mean()) / (1 - own), 1 / 0.3) ** 4
    weights, residual = np.linalg.pinv(x)[tested], y - x @ least_squares(x, y)
    covariance = weights * (extra * residual**2 / (1 - leverage(x))) @ weights.T
    estimate = weights @ y
    if len(tested) == 1:
        return estimate[0] / covariance[0, 0] ** 0.5
    return estimate @ np.linalg.solve(covariance, estimate) / len(tested)


@pytest.mark.parametrize("n", [40, 700])
@pytest.mark.parametrize("term", ["x", "g", None])
def test_freedman_lane_equals_plain_refits(term, n):
    data = table(n)
    data |= {"b": data["g"] == "b", "c": data["g"] == "c"}
    x, y = matrix(data, "x", "b", "c"), data["y"]
    tested = {"x": [1], "g": [2, 3], None: [1, 2, 3]}[term]
    others = np.delete(x, tested, axis=1)
    fitted = others @ least_squares(others, y)

    def statistic(response):
        return robust_statistic(x, response, tested)

    expected = np.array([statistic(fitted + (y - fitted)[order]) for order in orders(n, 99)])
    result = sw.ols("y ~ x + g", data).permutation_test(term, reps=99, seed=1)
    assert result.draws == pytest.approx(expected, rel=1e-5, abs=1e-5)
    row = result.tidy().row(0, named=True)
    assert row["statistic"] == pytest.approx(statistic(y), rel=1e-5)
    assert row["p_value"] == (1 + np.sum(np.abs(expected) >= abs(statistic(y)))) / 100


@pytest.mark.parametrize("groups", ["ab", "abc"])
def test_a_balanced_design_gives_the_hc2_statistic(groups):
    model = sw.ols("y ~ g", {"y": table(12)["y"], "g": list(groups) * (12 // len(groups))})
    found = model.permutation_test("g", reps=99, seed=1).statistics[0]
    t = np.array(model.tidy()["estimate"][1:])
    wald = t @ np.linalg.solve(model.vcov()[1:, 1:], t) / len(t)
    assert found ** (2 if groups == "ab" else 1) == pytest.approx(wald, rel=1e-5)


def test_a_few_noisy_rows_that_carry_the_slope_do_not_fake_one():
    rejected = []
    for seed in range(300):
        random = np.random.default_rng(seed)
        x = random.lognormal(size=20)
        data = {"x": x, "y": (0.5 + (x - x.min()) / x.std()) * random.normal(size=20)}
        test = sw.ols("y ~ x", data).permutation_test("x", reps=199, seed=seed)
        rejected.append(test.p_values[0] <= 0.05)
    assert np.mean(rejected) < 0.13  # plain HC2 rejects a fifth


def test_the_p_value_is_never_zero():
    data = {"y": [*range(15), *range(100, 115)], "g": ["a"] * 15 + ["b"] * 15}
    assert sw.ols("y ~ g", data).permutation_test("g", reps=99, seed=1)["p_value"][0] == 0.01


@pytest.mark.parametrize(("alternative", "count"), [("two-sided", 2), ("greater", 1), ("less", 70)])
def test_a_small_test_is_exact_and_ties_survive_rounding(alternative, count):
    data = {"y": [0.1, 0.2, 0.3, 0.4, 1.1, 1.3, 1.7, 1.9], "g": list("aaaabbbb")}
    row = (
        sw.ols("y ~ g", data)
        .permutation_test("g", alternative=alternative)
        .tidy()
        .row(0, named=True)
    )
    assert (row["p_value"], row["reps"], row["exact"]) == (pytest.approx(count / 70), 70, True)


def test_exact_test_of_a_slope_within_strata():
    data = {key: values[:7] for key, values in table().items()} | {"s": list("uvuvuvu")}
    x, y = matrix(data, "x"), data["y"]
    strata = np.array(data["s"])
    allowed = [
        list(p) for p in itertools.permutations(range(7)) if (strata[list(p)] == strata).all()
    ]
    expected = sorted(robust_statistic(x, y[p], [1]) for p in allowed)
    result = sw.ols("y ~ x", data).permutation_test("x", within="s")
    assert np.sort(result.draws) == pytest.approx(expected)


def test_strata_remove_a_confounded_association():
    random = np.random.default_rng(0)
    site = np.repeat([0, 1], 60)
    data = {
        "x": 3 * site + random.normal(size=120),
        "y": 3 * site + random.normal(size=120),
        "site": site,
    }
    model = sw.ols("y ~ x", data)
    assert model.permutation_test("x", seed=1)["p_value"][0] == 1e-4
    assert model.permutation_test("x", seed=1, within="site")["p_value"][0] > 0.1


def test_max_t_is_the_step_down_of_the_draws():
    result = sw.ols("y ~ x + w + weight", table(40)).permutation_test("each", reps=999, seed=1)
    found, draws = result.tidy(), np.abs(result.draws)
    sizes, running = found["statistic"].abs().to_numpy(), 0.0
    for k in np.argsort(-sizes):
        running = max(
            running, (1 + np.sum(draws[:, sizes <= sizes[k]].max(axis=1) >= sizes[k])) / 1000
        )
        assert found["p_adjusted"][int(k)] == pytest.approx(running)


def test_clusters_move_whole_or_flip():
    data = table(96, clusters=8)
    data["treated"] = data["cluster"] % 2
    data["y"] = data["y"] + 30 * data["treated"]
    model = sw.ols("y ~ treated + x", data, cluster="cluster")
    between, within = model.permutation_test("treated"), model.permutation_test("x")
    assert (between.reps, between["p_value"][0]) == (70, pytest.approx(2 / 70))
    assert within.reps == 2**8
    assert np.isclose(within.draws, within["statistic"][0]).sum() == 1


def test_time_order_and_the_intercept_are_refused():
    with pytest.raises(sw.SlopewiseError, match="time order"):
        sw.ols("y ~ x", table(), time="t").permutation_test("x")
    with pytest.raises(sw.SlopewiseError, match="intercept"):
        sw.ols("y ~ x", table()).permutation_test("Intercept")
    with pytest.raises(sw.SlopewiseError, match="Did you mean 'weight'"):
        sw.ols("y ~ weight", table()).permutation_test("wieght")


@pytest.mark.parametrize(
    ("fit", "roles"),
    [(sw.ols, {}), (sw.logit, {}), (sw.lad, {"se": "kernel"}), (sw.ols, {"cluster": "cluster"})],
)
def test_true_nulls_are_rejected_at_about_the_stated_rate(fit, roles):
    rejected = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        cluster = np.arange(80) // 5
        shared = random.normal(size=(2, 16))[:, cluster] * ("cluster" in roles)
        w = random.normal(size=80)
        x = 0.7 * w + random.normal(size=80) + shared[0]
        y = w + shared[1] + random.normal(size=80) * (1.5 if fit is sw.logit else 0.5 + np.abs(x))
        data = {"y": y > 0 if fit is sw.logit else y, "x": x, "w": w, "cluster": cluster}
        rejected.append(
            fit("y ~ x + w", data, **roles).permutation_test("x", reps=99, seed=seed).p_values[0]
            <= 0.1
        )
    assert 0.04 <= np.mean(rejected) <= 0.165


def test_draft_lotteries(shared_data):
    first, second = (
        sw.ols("draft_number ~ day_of_year", shared_data / f"draft_{y}.csv") for y in (1970, 1971)
    )
    assert first.params["day_of_year"] == pytest.approx(-0.226, abs=5e-4)
    assert first.permutation_test("day_of_year", seed=1)["p_value"][0] < 0.001
    assert second.permutation_test("day_of_year", seed=1)["p_value"][0] > 0.7
