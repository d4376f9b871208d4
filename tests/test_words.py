"""Each sentence against the numbers that it quotes."""

import re

import numpy as np
import pytest
from made_up import table

import slopewise as sw
from slopewise.document.formats import interval, number, p_value, percent


@pytest.fixture(scope="module")
def meals():
    random = np.random.default_rng(1)
    bill, day = random.uniform(5, 60, 400), random.choice(["fri", "sat"], 400)
    tip = (1 + 0.15 * bill + (day == "sat") * 0.05 * bill) * random.lognormal(0, 0.15, 400)
    return {
        "bill": bill,
        "tip": tip,
        "day": day,
        "big": tip + random.normal(size=400) > 7,
        "noise": random.normal(size=400),
        "who": [f"p{k}" for k in range(400)],
    }


def first(model, **options):
    return model.explain(**options).sentences[0]


def test_a_slope_is_given_for_a_sensible_step_in_the_users_units(meals):
    model = sw.ols("tip ~ bill", meals)
    row = model.tidy().row(1, named=True)
    size, low, high = (f"${number(10 * row[key])}" for key in ("estimate", "conf_low", "conf_high"))
    said = first(model, units={"bill": "$", "tip": "$"}, labels={"bill": "the bill"})
    assert said == (
        f"Each extra $10 of the bill goes with a mean tip that is {size} higher (95% interval "
        f"{low} to {high})."
    )


def test_logs_on_either_side(meals):
    model = sw.ols("log(tip) ~ bill", meals)
    assert f"{100 * np.expm1(10 * model.params['bill']):.1f}% higher" in first(model)
    model = sw.ols("tip ~ log(bill)", meals)
    assert (
        "Each doubling of bill goes with a mean tip that is "
        f"{np.log(2) * model.params['log(bill)']:.2f}" in first(model)
    )
    model = sw.ols("log10(tip) ~ log(bill)", meals)
    assert f"{100 * (10 ** (np.log(2) * model.params['log(bill)']) - 1):.1f}% higher" in first(
        model
    )


def test_another_transform_is_said_in_the_original_units(meals):
    said = first(sw.ols("sqrt(tip) ~ bill", meals))
    assert float(re.search(r"mean tip that is ([\d.]+) higher", said)[1]) == pytest.approx(
        1.75, rel=0.15
    )


def test_factors_name_their_reference(meals):
    model = sw.ols('tip ~ C(day, ref="sat") + bill', meals)
    assert (
        "For day, fri rather than sat goes with a mean tip that is "
        f"{number(-list(model.params.values())[1])} lower" in first(model)
    )
    assert "other terms held fixed" in model.explain()


def test_curves_and_interactions_get_no_single_slope(meals):
    model = sw.ols("tip ~ poly(bill, 2)", meals)
    low, high = map(float, re.search(r"from ([\d.]+) to ([\d.]+) goes", first(model)).groups())
    assert number(np.diff(model.predict({"bill": [low, high]})["estimate"])[0]) in first(model)
    model = sw.ols("tip ~ bill * day", meals)
    slope = model.params["bill"] + model.params["bill:day[T.sat]"]
    assert (
        "Where day is sat, each increase of 10 in bill goes with a mean tip that is "
        f"{number(10 * slope)}" in model.explain()
    )


def test_odds_and_quantiles(meals):
    model = sw.logit("big ~ bill", meals)
    assert f"{number(np.exp(10 * model.params['bill']))} times the odds that big is True" in first(
        model
    )
    assert "90% quantile of tip" in first(sw.lad("tip ~ bill", meals, quantile=0.9))


def test_no_causes_and_no_absence_of_effect(meals):
    text = " ".join(sw.ols("tip ~ bill + noise", meals).explain().sentences)
    assert "no clear difference" in text
    assert not re.search(r"no effect|leads to|increases|affects|causes [^:]", text)
    said = sw.ols("tip ~ day + bill", meals).explain(
        randomized="day", random_sample=True, population="our diners"
    )
    assert "leads to" in said.sentences[0]
    assert "leads to" not in said.sentences[1]
    assert "apply to our diners" in said


def test_the_intercept_is_read_only_where_zero_is_in_the_data(meals):
    assert "0 lies outside the data for bill" in sw.ols("tip ~ bill", meals).explain()
    model = sw.ols("tip ~ noise", meals)
    assert (
        f"Where noise is 0, the mean tip is {number(model.params['Intercept'])}" in model.explain()
    )


def test_a_named_row(meals):
    model = sw.ols("tip ~ bill", meals)
    residual = model.augment()["residual"][7]
    way = "underestimates" if residual > 0 else "overestimates"
    assert f"For p7 the model {way} tip by {number(abs(residual), 4)}" in model.explain(
        row="p7", label="who"
    )


def test_a_slope_that_changes_with_its_company():
    data = table(300)
    data["proxy"] = data["w"] + 0.3 * data["weight"]
    data["y"] = data["y"] + 5 * data["w"]
    alone = sw.ols("y ~ proxy", data).params["proxy"]
    assert (
        f"On its own, proxy has a slope of {number(alone)}"
        in sw.ols("y ~ proxy + w", data).explain()
    )


def test_number_formats():
    assert [number(v) for v in (0.0001234, 1234567.8, -0.99996, 1e-9, 0)] == [
        "0.000123",
        "1,234,568",
        "-1.00",
        "1.00e-09",
        "0",
    ]
    assert [p_value(p) for p in (0.0, 0.04996, 0.5)] == ["<0.0001", "0.0500", "0.500"]
    assert [percent(share) for share in (0.0002, 0.9996, 0.5)] == ["0.02%", "99.96%", "50%"]
    assert interval((1e12 + 0.35, 1e12 + 0.45)) == "1,000,000,000,000.35 to 1,000,000,000,000.45"
    assert interval((2000.01, 2000.03)) == "2,000.010 to 2,000.030"


def test_a_powerless_overall_test_is_not_read_as_chance():
    random = np.random.default_rng(3)
    data = {f"x{k}": random.lognormal(size=26) for k in range(10)}
    data["y"] = sum(data.values()) + 2.5 * random.normal(size=26)
    model = sw.ols("y ~ .", data)
    assert model.glance()["f_p_value"][0] > 0.05
    assert "little power" in model.explain()


def test_an_effect_that_varies_by_row_is_called_an_average(meals):
    assert first(sw.ols("sqrt(tip) ~ bill", meals)).startswith("Averaged over these rows, each")
    assert "Averaged" not in first(sw.ols("log(tip) ~ bill", meals))


def test_an_interaction_is_tested_in_words(meals):
    assert "The association with bill depends on day (p < 0.0001)." in (
        sw.ols("tip ~ bill * day", meals).explain()
    )
    model = sw.ols("y ~ x * g", table(60))
    assert f"with x depends on g (p = {p_value(model.test('x:g = 0')['p_value'][0])})" in (
        model.explain()
    )
    assert "It is not clear whether" in sw.ols("tip ~ noise * day", meals).explain()
    for formula in ("tip ~ day / bill", "tip ~ bill * day * noise", "sqrt(tip) ~ bill * day"):
        assert "depends on" not in sw.ols(formula, meals).explain()


@pytest.mark.parametrize(
    "stated",
    [
        *({"random_sample": "no"}, {"census": "False"}, {"randomized": True}, {"time": 3}),
        *({"label": ["who"]}, {"labels": "bill"}, {"units": {"bill": 3}}, {"population": 3}),
    ],
)
def test_a_statement_of_the_wrong_kind_is_refused(meals, stated):
    with pytest.raises(sw.SlopewiseError, match=f"{next(iter(stated))} must be"):
        sw.ols("tip ~ bill", meals).explain(**stated)


def finding(model, condition):
    return next(found for found in model.check().findings if found.condition == condition)


def test_predictors_that_interact_can_still_overlap():
    data = table(200)
    data["twin"] = data["x"] + 0.05 * data["x"].std() * np.random.default_rng(9).normal(size=200)
    found = finding(sw.ols("y ~ x * twin", data), "collinearity")
    assert found.verdict == "serious"
    correlation = np.corrcoef(data["x"], data["twin"])[0, 1]
    assert found.measures[-1].value == pytest.approx(1 / (1 - correlation**2))
    data["year"] = 2000 + data["x"]
    assert finding(sw.ols("y ~ year * g", data), "collinearity").verdict == "no_concern"


def test_the_joint_test_for_overlap_takes_whole_terms():
    data = table(200)
    data["a code"] = np.searchsorted(["a", "b", "c"], data["g"]) + 0.2 * data["w"] / data["w"].std()
    model = sw.ols("y ~ x + g + `a code`", data)
    code = finding(model, "collinearity").code
    assert code == "m.test('`a code` = 0, g = 0')"
    assert model.test(code[8:-2])["df"][0] == 3


def test_a_suggested_median_fit_keeps_the_clusters():
    data = table(600, clusters=40)
    data["y"] = np.random.default_rng(0).laplace(size=300).repeat(2) * np.tile([1, -1], 300)
    found = finding(sw.ols("y ~ x", data, cluster="cluster"), "normality")
    assert found.code == "sw.lad('y ~ x', data, cluster='cluster')"


def test_an_equation_breaks_between_terms(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lines = str(sw.ols("y ~ x * g + w", table())).split("\n\n")[1].splitlines()
    assert len(lines) > 2
    assert all(re.match(r"    [-+] [\d.]+ \w", line) and len(line) <= 40 for line in lines[1:])


@pytest.mark.parametrize("response", ["y", "log(y)"])
def test_a_narrow_interval_gets_the_figures_that_it_needs(response):
    x = np.linspace(1, 9, 400)
    data = {"x": x, "y": (np.exp if "log" in response else np.abs)(x / 8 + np.sin(99 * x) / 1e4)}
    text = sw.ols(f"{response} ~ x", data).explain().sentences[0]
    size, low, high = (float(n) for n in re.findall(r"\d+\.\d+", text))
    assert low < size < high


def test_levels_that_differ_only_from_each_other_are_said_to_differ(tmp_path):
    noise = np.tile([-3.0, -1, 0, 1, 3], 6)
    data = {"g": np.repeat(["a", "b", "c"], 10), "y": np.repeat([0, -1.8, 1.8], 10) + noise}
    model = sw.ols("y ~ g", data)
    assert min(model.tidy()["p_value"]) > 0.05
    said = f"differ among themselves (p = {p_value(model.test('g')['p_value'][0])}): c is highest"
    assert said in model.explain()
    assert said in model.report(tmp_path / "r.md", reps=99).read_text().partition("\n## ")[0]


def test_a_comparison_names_what_it_averages_over():
    data = table(80) | {"a": np.arange(80) % 2, "b": np.arange(80) // 40}
    model = sw.ols("y ~ x * a + x * b", data)
    assert first(model).startswith("Averaged over b, where a is 0, each increase of 1 in x")
    assert number(model.params["x"] + model.params["x:b"] / 2) in first(model)


def test_the_verdict_says_when_ignoring_clusters_would_mislead():
    random = np.random.default_rng(2)
    site = np.repeat(np.arange(20), 30)
    x, y = random.normal(size=(2, 20))[:, site] + 0.1 * random.normal(size=(2, 600))
    found = sw.ols("y ~ x", {"x": x, "y": y}, cluster=site).inference(reps=999, seed=1)
    classical, *others = found.tidy().filter(term="x")["p_value"]
    assert classical < 0.01 < 0.1 < min(others)
    assert "For x, only the classical test" in found.verdict
    assert "no conclusion" not in (found.verdict + found.brief).lower()


def test_slopes_that_ties_make_zero_are_zero_and_come_with_a_caution():
    data = table(300)
    data["y"] = np.maximum(data["weight"] - 1.6, 0)
    with pytest.warns(sw.SlopewiseWarning, match=f"{percent(np.mean(data['y'] == 0))} of the rows"):
        model = sw.lad("y ~ x + w", data)
    assert list(model.params.values()) == [0, 0, 0]
    assert "the estimate is 0," in first(model)


def test_a_t_interval_from_exact_resamples_has_no_end():
    data = {"g": list("aabbcc"), "y": [1.0, 2, 4, 7, 8, 9]}
    found = sw.ols("y ~ g", data).bootstrap(reps=999, seed=1)
    with pytest.warns(sw.SlopewiseWarning, match="has no end"):
        assert found.tidy()["conf_high"].to_list() == [np.inf] * 3
    assert sw.ols("y ~ g", data).inference(reps=999, seed=1).plot().axes


def test_one_term_is_never_called_too_many():
    y = np.sin(np.arange(400) / 21) + 0.1 * np.random.default_rng(3).normal(size=400)
    model = sw.ols("y ~ t", {"y": y, "t": np.arange(400)}, time="t")
    assert model.tidy()["p_value"][1] > 0.05 > model.with_se("classical").tidy()["p_value"][1]
    assert "little power" not in str(model)
