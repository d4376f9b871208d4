"""Sampling distributions, calibration, adaptive errors and the side-by-side verdict."""

import numpy as np
import pytest
from made_up import least_squares, matrix, table

import slopewise as sw
from slopewise.fitting.spread import variance_function
from slopewise.numerics import streams
from slopewise.numerics.distributions import t_critical


def test_samples_are_plain_refits_on_drawn_rows():
    data = table(300)
    rows = np.empty((50, 25))
    streams.fill_picks(rows, 1, np.arange(50), 0, np.arange(300.0), np.ones(25))
    x, y = matrix(data, "x", "w"), data["y"]
    expected = [least_squares(x[r], y[r]) for r in rows.astype(int)]
    result = sw.sampling_distribution("y ~ x + w", data, n=25, reps=50, seed=1)
    assert result.draws == pytest.approx(np.array(expected))
    row, slopes = result.tidy().row(1, named=True), np.array(expected)[:, 1]
    assert row["true_value"] == pytest.approx(least_squares(x, y)[1])
    assert (row["sd"], row["wrong_sign"]) == pytest.approx(
        (slopes.std(ddof=1), np.mean(slopes < 0))
    )


def test_theory_matches_only_where_its_conditions_hold():
    def slopes(kind, **options):
        population = sw.patterns.generate(kind, n=20_000, seed=1)
        found = sw.sampling_distribution("y ~ x", population, n=[50, 400], seed=1, **options).tidy()
        return found.filter(found["term"] == "x")

    linear, fan, apart = slopes("linear"), slopes("fan"), slopes("linear", scheme="separate")
    assert linear["matches"].all()
    assert linear["coverage"].to_numpy() == pytest.approx(0.95, abs=0.01)
    assert not fan["matches"].any()
    assert fan["sd"].to_numpy() == pytest.approx(fan["robust_sd"].to_numpy(), rel=0.05)
    assert apart["mean"].to_numpy() == pytest.approx(0, abs=0.004)


def fan_shaped(seed, x):
    return {"x": x, "y": x + (0.3 + x) * np.random.default_rng(seed).normal(size=len(x))}


def test_calibration_predicts_real_coverage():
    x = np.random.default_rng(0).gamma(2, size=300)
    hits = {"classical": [], "HC2": []}
    for seed in range(500):
        model = sw.ols("y ~ x", fan_shaped(seed, x))
        for method, own in hits.items():
            found = model.estimates.using(method).coefficients
            own.append(found.conf_low[1] <= 1 <= found.conf_high[1])
    predicted = [
        sw.ols("y ~ x", fan_shaped(s, x)).calibrate(methods=["classical"], seed=s) for s in range(8)
    ]
    assert np.mean(hits["classical"]) < 0.8
    for method, own in hits.items():
        assert np.mean([p.coverage(method)[0][1] for p in predicted]) == pytest.approx(
            np.mean(own), abs=0.05
        )


@pytest.mark.parametrize("tied", ["cluster", "time"])
def test_calibration_sees_dependence(tied):
    random = np.random.default_rng(1)
    cluster = np.arange(300) // 10
    x, error = random.normal(size=(2, 30))[:, cluster] + 0.5 * random.normal(size=(2, 300))
    data = {"x": x, "y": x + error, "cluster": cluster, "time": np.arange(300)}
    model = sw.ols("y ~ x", data, **{tied: tied})
    result = model.calibrate(methods=["classical"], reps=300, seed=1)
    assert result.coverage("classical")[0][1] < 0.75 < 0.88 < result.coverage(result.own)[0][1]


def test_calibration_covers_every_method_by_default():
    found = (
        sw.ols("y ~ x", sw.patterns.generate("linear", n=60, seed=1))
        .calibrate(reps=150, seed=1)
        .tidy()
    )
    assert {"classical", "HC2", "adaptive", "bootstrap_t"} <= set(found["method"])
    assert found["coverage"].to_numpy() == pytest.approx(0.95, abs=0.07)


def test_adaptive_errors_equal_their_matrix_formulas():
    data = table(40)
    model = sw.ols("y ~ x + w", data, se="adaptive")
    fit, x = model.estimates.fit, matrix(data, "x", "w")
    spread = variance_function(fit)
    s, m, a = (
        spread.sd(fit.sample(40).block) ** 2,
        np.eye(40) - x @ np.linalg.pinv(x),
        np.linalg.pinv(x)[1],
    )
    v, total, shared = (m * s) @ m, a**2 @ s, m @ (s * a)
    w = a**2 * s / v.diagonal()
    rho = w @ shared**2 / total**2
    rest = w @ (v - np.outer(shared, shared) / total) ** 2 @ w / (total * (1 - rho)) ** 2
    skewness = np.mean((spread.shape - spread.shape.mean()) ** 3) * (a**3 @ s**1.5) / total**1.5
    plain, trusted = (
        t_critical(0.95, 1 / (0.75 * rest + (0.5 + 70 / 40) * skewness**2)),
        0.62 * rho * 40 / 98,
    )
    row = model.tidy().row(1, named=True)
    assert row["std_error"] == pytest.approx(np.sqrt(w @ (m @ data["y"]) ** 2))
    assert t_critical(0.95, row["df"]) == pytest.approx(
        plain / np.sqrt(1 - trusted + trusted * plain**2)
    )


def test_the_verdict_names_the_cause_and_keeps_the_headline():
    x = np.random.default_rng(0).lognormal(size=800)
    result = sw.ols("y ~ x", fan_shaped(1, x)).inference(seed=1)
    found = result.tidy()
    assert found.filter(found["term"] == "x")["method"].to_list() == [
        "classical",
        "robust",
        "bootstrap",
        "permutation",
    ]
    assert set(found.filter(found["headline"])["method"]) == {"robust"}
    assert not result.agree
    assert "unequal spread" in result.verdict
    assert sw.ols("y ~ x", sw.patterns.generate("linear", n=500, seed=1)).inference(seed=1).agree


def test_real_data_agree_and_disagree(shared_data):
    assert not sw.ols("price ~ beds", shared_data / "airbnb_chicago.csv").inference(seed=1).agree
    assert (
        sw.ols("waist_girth ~ age + pelvic_breadth", shared_data / "bdims.csv")
        .inference(seed=1)
        .agree
    )
    found = sw.sampling_distribution(
        "price ~ beds", shared_data / "airbnb_chicago.csv", n=692, seed=1
    ).tidy()
    assert (found["mean"][1], found["sd"][1], found["theory_sd"][1]) == pytest.approx(
        (63.03, 10.62, 5.47), rel=0.03
    )
    assert not found["matches"][1]
