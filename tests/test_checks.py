import json

import numpy as np
import pytest
from made_up import table
from scipy import signal, stats

import slopewise as sw
from slopewise.diagnostics.evidence import shapiro_wilk


def verdicts(model, **study):
    found = model.check(**study).tidy()
    return dict(zip(found["condition"], found["verdict"]))


def finding(model, condition, **study):
    return next(f for f in model.check(**study).findings if f.condition == condition)


@pytest.mark.parametrize("n", [100, 3000, 60_000])
@pytest.mark.parametrize(
    ("kind", "condition"),
    [
        ("linear", None),
        ("curved", "linearity"),
        ("fan", "equal_variance"),
        ("leverage", "influence"),
    ],
)
def test_each_pattern_is_blamed_on_its_own_condition(kind, condition, n):
    found = verdicts(sw.ols("y ~ x", sw.patterns.generate(kind, n=n, seed=1)))
    assert list(found) == [
        "linearity",
        "independence",
        "normality",
        "equal_variance",
        "collinearity",
        "influence",
    ]
    assert [name for name, verdict in found.items() if verdict == "serious"] == [condition] * bool(
        condition
    )


def test_skew_is_serious_only_in_a_small_sample():
    small, large = (
        sw.ols("y ~ x", sw.patterns.generate("skewed", n=n, seed=2)) for n in (40, 4000)
    )
    assert (verdicts(small)["normality"], verdicts(large)["normality"]) == ("serious", "minor")


def test_a_slight_departure_in_many_rows_is_no_concern():
    random = np.random.default_rng(0)
    x = random.normal(size=50_000)
    checks = sw.ols(
        "y ~ x", {"x": x, "y": x + 0.03 * x**2 + random.standard_t(8, len(x)) * np.exp(0.03 * x)}
    ).check()
    evidence = checks.evidence()
    assert (
        evidence.filter(evidence["measure"].is_in(["RESET", "Shapiro-Wilk", "White"]))[
            "p_value"
        ].max()
        < 0.01
    )
    assert set(checks["verdict"]) == {"no_concern", "not_assessed"}
    assert "sample" in checks.notices[0]


@pytest.mark.parametrize("kind", ["curved", "fan", "skewed", "leverage"])
def test_every_remedy_runs(kind):
    data = sw.patterns.generate(kind, n=200, seed=1)
    model = sw.ols("y ~ x", data, se="classical")
    codes = [code for code in model.check()["code"] if code]
    assert codes
    for code in codes:
        if code.startswith(("m.", "sw.")):
            assert str(eval(code, {"m": model, "sw": sw, "data": data}))
        else:
            assert verdicts(sw.ols(code, data))["linearity"] == "no_concern"


@pytest.mark.parametrize("n", [8, 11, 12, 50, 4000])
def test_shapiro_wilk_equals_scipy(n):
    values = np.random.default_rng(n).standard_t(9, n)
    found = shapiro_wilk(values)
    assert (found.value, found.p_value) == pytest.approx(tuple(stats.shapiro(values)), rel=1e-4)


@pytest.mark.parametrize(
    ("study", "verdict", "words"),
    [
        ({}, "not_assessed", "Were the rows"),
        ({"random_sample": True, "population_size": 10_000}, "no_concern", "under 10%"),
        ({"random_sample": True, "population_size": 120}, "minor", "50%"),
        ({"random_sample": False}, "minor", "not a random sample"),
        ({"census": True}, "not_assessed", "whole population"),
    ],
)
def test_independence_follows_what_is_stated(study, verdict, words):
    found = finding(sw.ols("y ~ x", table(60)), "independence", **study)
    assert found.verdict == verdict
    assert words in found.size


def test_serial_correlation_is_found_in_the_order_of_time():
    random = np.random.default_rng(0)
    x, error = signal.lfilter([1], [1, -0.7], random.normal(size=(2, 300)))
    order = random.permutation(300)
    data = {"x": x[order], "y": (x + error)[order], "t": order}
    ignored, allowed = (
        finding(sw.ols("y ~ x", data), "independence", time="t"),
        finding(sw.ols("y ~ x", data, time="t"), "independence"),
    )
    assert (ignored.verdict, ignored.allowed_for, allowed.allowed_for) == ("serious", False, True)
    assert "time='t'" in ignored.code


def test_collinearity_spares_polynomials_and_never_says_to_drop():
    data = table(200)
    data["twin"], data["year"] = data["x"] + 0.05 * data["weight"], 2000 + data["x"]
    assert verdicts(sw.ols("y ~ year + I(year^2) + w", data))["collinearity"] == "no_concern"
    found = finding(sw.ols("y ~ x + twin + w", data), "collinearity")
    assert found.verdict == "serious"
    assert "drop" not in found.remedy.lower()


def test_a_cap_and_a_sparse_level_are_reported():
    data = table(300)
    data["y"], data["g"][:2] = np.minimum(data["y"], 1), "z"
    model = sw.ols("y ~ x + w + g", data)
    assert "highest value" in finding(model, "normality").size
    assert "Fewer than 5 rows inform g at z" in "".join(model.check().tidy().row(5)[2:4])


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(sw.SlopewiseError, match="random_sample"):
        sw.ols("y ~ x", table()).check(randomsample=True)


def test_the_fitted_spread_recovers_the_truth_and_sharpens_the_fit():
    data = sw.patterns.generate("fan", n=3000, seed=1)
    model = sw.ols("y ~ x", data)
    error = model.variance_function()["sigma"] / (0.2 * np.exp(0.3 * data["x"]))
    assert (error - 1).abs().mean() < 0.06
    assert model.reweighted().tidy()["std_error"][1] < 0.5 * model.tidy()["std_error"][1]
    assert verdicts(model.reweighted())["equal_variance"] == "no_concern"


def test_logistic_checks():
    random = np.random.default_rng(0)
    x = random.normal(size=1500)
    straight, bent = (
        sw.logit("y ~ x", {"x": x, "y": x + k * x**2 + random.logistic(size=1500) > 0})
        for k in (0, 0.8)
    )
    assert (verdicts(straight)["linearity"], verdicts(bent)["linearity"]) == (
        "no_concern",
        "serious",
    )
    assert verdicts(straight)["normality"] == "not_assessed"
    assert "rarer outcome" in finding(sw.logit("event ~ x + w + g", table(50)), "influence").size


def test_the_claims_of_the_worked_examples(shared_data):
    claims = {
        c["id"]: c for c in json.loads((shared_data / "worked_examples.json").read_text())["claims"]
    }

    def model(name, **options):
        return sw.ols(claims[name]["formula"], shared_data / claims[name]["dataset"], **options)

    curved = verdicts(model("boston.curvature"))
    assert curved["linearity"] == "serious" != curved["equal_variance"]
    assert verdicts(model("airbnb.theory_mismatch"))["equal_variance"] == "serious"
    assert verdicts(model("college.sat"))["equal_variance"] == "serious"
    for name in ("bdims.full.assumptions", "bdims.reduced.assumptions"):
        assert "serious" not in [
            verdicts(model(name))[c] for c in ("equal_variance", "normality", "collinearity")
        ]
    assert model("bdims.multicollinearity").inference(seed=1).agree
    assert model("college.tuition").check().findings[0].verdict != "no_concern"
    assert model("tips.pct.significance").inference(seed=1).conclusion_differs[1]
    assert (
        model("tips.pct.significance", se="classical")
        .with_and_without("PctTip > 30")
        .conclusion_changed
    )


def test_a_missing_interaction_is_not_answered_with_a_spline():
    random = np.random.default_rng(0)
    time, group = np.tile(np.arange(12.0), 30), np.repeat(np.arange(30), 12)
    y = time * random.uniform(3, 13, 30)[group] + 0.1 * time**2 + random.normal(size=360)
    found = finding(
        sw.ols("y ~ time + C(group)", {"y": y, "time": time, "group": group}), "linearity"
    )
    assert (found.verdict, "interaction" in found.remedy) == ("serious", True)


def test_small_harmless_samples_are_seldom_called_serious():
    alarms = []
    for seed in range(300):
        x, w, error = np.random.default_rng(seed).standard_t(20, size=(3, 25))
        alarms.append(bool(sw.ols("y ~ x + w", {"y": x + error, "x": x, "w": w}).check().serious))
    assert np.mean(alarms) <= 0.05


def test_a_smoother_does_not_leap_across_a_gap():
    model = sw.ols("y ~ x", sw.patterns.generate("leverage", n=150, seed=1))
    points, trend = model.plot("residuals").axes[0].lines[1:]
    assert trend.get_ydata().max() < points.get_ydata().max()
