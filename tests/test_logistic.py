"""Logistic regression against R's glm, sandwich, car and brglm2."""

import numpy as np
import polars as pl
import pytest
from reference import DATA, NEW, assert_close, assert_columns, bounds, from_r, options_for
from scipy import optimize, special

import slopewise as sw

EXPECTED, FORMULA = from_r("logistic"), "yes ~ x + z + g"
WEIGHTS = {"plain": None, "weighted": "count"}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_fit(kind):
    model, expected = sw.logit(FORMULA, DATA, weights=WEIGHTS[kind]), EXPECTED[kind]
    assert_columns(model.tidy(), expected["classical"])
    assert_columns(model.glance(), expected["glance"])
    assert_columns(model.tidy(interval="profile"), expected["profile"])
    assert_close(bounds(model.predict(NEW, interval="mean")), expected["mean"])
    assert_close(model.odds_ratios()["conf_low"], np.exp(expected["classical"]["conf_low"]))


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("se", EXPECTED["plain"]["vcov"])
def test_covariances(se, kind):
    model = sw.logit(FORMULA, DATA, weights=WEIGHTS[kind], **options_for(se))
    assert_close(model.vcov(), EXPECTED[kind]["vcov"][se])


@pytest.mark.parametrize("kind", EXPECTED["anova"])
def test_analysis_of_deviance(kind):
    table = sw.logit("yes ~ x * h + g", DATA).anova(type=kind).tidy()
    assert_columns(table[:-1], EXPECTED["anova"][kind])


def test_nested_models():
    assert_columns(
        sw.compare(sw.logit("yes ~ x", DATA), sw.logit(FORMULA, DATA)), EXPECTED["nested"]
    )


def test_level_probabilities():
    assert_columns(sw.logit(FORMULA, DATA).means("g"), EXPECTED["means"])


@pytest.mark.parametrize("formula", EXPECTED["firth"])
def test_firth(formula):
    table, expected = sw.logit(formula, DATA, firth=True).tidy(), EXPECTED["firth"][formula]
    assert_columns(table, expected["wald"], 1e-7)
    assert_columns(table, expected["profile"], 1e-6)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    data = {"y": [0] * 5 + [1] * 7, "g": ["a"] * 5 + ["b"] * 7}
    low, high = np.log(0.5 / 5.5), np.log(7.5 / 0.5)
    assert_close(sw.logit("y ~ g", data, firth=True).tidy()["estimate"], [low, high - low])


@pytest.mark.parametrize(
    ("formula", "named"),
    [("split ~ x + g", r"'g' can predict.*'c'"), ("I(x + z > 3) ~ x + z + u1", "'x' and 'z' can")],
)
def test_separation_names_its_terms(formula, named):
    with pytest.raises(sw.SlopewiseError, match=f"{named}.*firth=True"):
        sw.logit(formula, DATA)
    assert np.isfinite(bounds(sw.logit(formula, DATA, firth=True).tidy())).all()


def is_separated(x, y):
    signed = x * (2 * y - 1)[:, None]
    return (
        optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(len(y)), bounds=(-1, 1)).fun < -1e-7
    )


@pytest.mark.parametrize("seed", range(40))
def test_separation_is_found_exactly_and_firth_always_converges(seed):
    random = np.random.default_rng(seed)
    x = np.c_[np.ones(14), random.integers(0, 4, 14), random.lognormal(size=14)]
    y = np.r_[0, 1, random.random(12) < special.expit(x[2:] @ [-4, 2, 1])]
    data = {"y": y, "a": x[:, 1], "b": x[:, 2]}
    if is_separated(x, y):
        with pytest.raises(sw.SlopewiseError, match="separation"):
            sw.logit("y ~ a + b", data)
    else:
        model = sw.logit("y ~ a + b", data)
        assert_close(model.augment()["residual"].to_numpy() @ x, np.zeros(3), atol=1e-9)
        assert np.isfinite(bounds(model.tidy(interval="profile"))).all()
    estimate, low, high = bounds(sw.logit("y ~ a + b", data, firth=True).tidy()).T
    assert np.all((low < estimate) & (estimate < high))


@pytest.mark.parametrize("firth", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_profile_bounds_despite_far_out_rows(seed, firth):
    random = np.random.default_rng(seed)
    x, z = random.lognormal(0, 3, 40), random.normal(size=40)
    y = random.random(40) < special.expit(z + np.log(x) - 1)
    model = sw.logit("y ~ x + z", {"y": y, "x": x, "z": z}, firth=firth)
    columns = np.c_[np.ones(40), x, z]

    def objective(coefficients):
        linear = columns @ coefficients
        information = columns.T * (special.expit(linear) * special.expit(-linear)) @ columns
        deviance = -2 * special.log_expit((2 * y - 1) * linear).sum()
        return deviance - (np.linalg.slogdet(information)[1] if firth else 0)

    estimates, *ends = bounds(model.tidy(interval="profile")).T
    for end in ends:
        least = optimize.minimize(
            lambda rest, end=end: objective(np.insert(rest, 1, end[1])),
            estimates[[0, 2]],
            method="Nelder-Mead",
        )
        assert_close(least.fun - objective(estimates), 3.841459, 1e-4)


def test_one_overlapping_pair_is_not_separation():
    x = np.r_[np.linspace(-1, 1, 400), -1e-4, 1e-4]
    y = np.r_[x[:400] > 0, True, False]
    assert 100 < sw.logit("y ~ x", {"x": x, "y": y}).params["x"] < 1e5


@pytest.mark.parametrize(
    ("values", "first"), [((0, 1), 0), ((False, True), False), (("no", "si"), "no"), ((1, 2), 1)]
)
def test_event(values, first):
    data = DATA.with_columns(yes=pl.Series([values[k] for k in DATA["yes"]]))
    estimate = np.array(EXPECTED["plain"]["classical"]["estimate"])
    assert_close(sw.logit(FORMULA, data).tidy()["estimate"], estimate)
    flipped = sw.logit(FORMULA, data, event=first)
    assert_close(flipped.tidy()["estimate"], -estimate)
    assert f"yes is {first}" in str(flipped)
    assert flipped.without([0]).params["x"] < 0


@pytest.mark.parametrize("firth", [False, True])
def test_a_weight_counts_its_row_that_many_times(firth):
    repeated = DATA[np.repeat(np.arange(len(DATA)), DATA["count"])]
    weighted = sw.logit(FORMULA, DATA, weights="count", firth=firth)
    plain = sw.logit(FORMULA, repeated, firth=firth)
    assert_close(bounds(weighted.tidy()), bounds(plain.tidy()), 1e-6)
    assert_close(weighted.effects()["estimate"], plain.effects()["estimate"], 1e-6)
    assert_close(weighted.means("g")["estimate"], plain.means("g")["estimate"], 1e-6)


@pytest.mark.parametrize("clustered", [False, True])
def test_counts_are_checked_and_resampled_as_repeated_rows(clustered, tmp_path):
    data = DATA.with_columns(site=pl.int_range(len(DATA)) % 15)
    repeated = data[np.repeat(np.arange(len(data)), data["count"])]
    roles = {"cluster": "site"} if clustered else {}
    counted = sw.logit(FORMULA, data, weights="count", **roles)
    plain = sw.logit(FORMULA, repeated, **roles)
    for call, column in (
        (lambda m: m.check().evidence(), "statistic"),
        (lambda m: m.inference(reps=99, seed=1).tidy(), "p_value"),
        (lambda m: m.bootstrap(reps=99, seed=1).tidy(), "conf_low"),
        (lambda m: m.permutation_test("x", reps=99, seed=1, within="g").tidy(), "p_value"),
        (lambda m: m.calibrate(reps=4, seed=1).tidy(), "coverage"),
    ):
        assert_close(call(counted)[column], call(plain)[column], 1e-5)
    report = counted.report(tmp_path / "r.md", reps=99, label="site").read_text()
    assert f"each of the {len(repeated)} cases" in report
    assert "weights='count'" in report


def test_an_aliased_term_and_a_far_offset_change_nothing():
    data = DATA.with_columns(x=pl.col("x") + 1e6, twice=2 * pl.col("z"))
    found = sw.logit(FORMULA + " + twice", data).tidy()
    assert_close(found["std_error"][1:], [*EXPECTED["plain"]["classical"]["std_error"][1:], None])


def test_a_large_fit_reaches_the_maximum_despite_a_rare_level():
    random = np.random.default_rng(1)
    x, rare = random.normal(size=130_000), np.isin(np.arange(130_000), [1, 2, 3, 5])
    y = random.random(130_000) < special.expit(x - 1)
    y[rare] = [True, False, True, False]
    residual = sw.logit("y ~ x + rare", {"y": y, "x": x, "rare": rare}).augment()["residual"]
    assert_close(np.array([x * 0 + 1, x, rare]) @ residual.to_numpy(), np.zeros(3), atol=1e-7)


def test_wald_intervals_of_a_firth_fit_need_no_profiles(monkeypatch):
    monkeypatch.setattr("slopewise.inference.estimates.profile", None)
    model = sw.logit("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}, firth=True)
    found = model.tidy(interval="wald")
    margin = (found["conf_high"] - found["estimate"]) / found["std_error"]
    assert margin.to_list() == pytest.approx([1.959964] * 2)


def test_the_cases_of_a_counted_row_are_told_apart(tmp_path):
    counts = [40, 10, 30, 20, 20, 30, 10, 40, 14, 3]
    model = sw.logit("y ~ x", {"x": np.repeat([0, 1, 2, 3, 8], 2), "y": [0, 1] * 5}, weights=counts)
    text = model.report(tmp_path / "r.md", reps=99, seed=1).read_text()
    assert "8 (case" in text
    assert "8, 8" not in text
    assert "check() measures single cases" in " ".join(str(model.influence()).split())
