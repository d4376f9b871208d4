"""Box-Cox and stepwise selection against R's MASS, car, step and drop1."""

import numpy as np
import polars as pl
import pytest
from reference import DATA, assert_close, assert_columns, from_r

import slopewise as sw

EXPECTED = from_r("selection")
TERMS = "x + z + g + h + u1 + u2 + k + x:h + z:g"
MODELS = {
    "ols": lambda: sw.ols(f"y ~ {TERMS}", DATA, se="classical"),
    "logit": lambda: sw.logit(f"yes ~ {TERMS}", DATA),
    "lad": lambda: sw.lad("y ~ x + z + u1 + u2 + t", DATA),
}


def test_boxcox():
    found = sw.ols("size ~ x + z + g", DATA).boxcox()
    assert_columns(found, EXPECTED["boxcox"], atol=1e-4)  # the step of R's grid
    assert (found.rounded, found.formula) == (0, "log(size) ~ x + z + g")
    assert_close(sw.ols(found.formula, DATA).boxcox().power, found.power)


def test_weighted_boxcox_and_yeo_johnson():
    weighted = sw.ols("size ~ x + z + g", DATA, weights="w").boxcox()
    assert_columns(weighted, EXPECTED["weighted_boxcox"], atol=1e-5)
    signed = sw.ols("y ~ x + z + g", DATA.with_columns(pl.col("y") - 4)).boxcox()
    assert_columns(signed, EXPECTED["yeo_johnson"], atol=1e-5)


def assert_same_path(selection, expected):
    path = selection.tidy()[1:]
    signs = {"add": "+", "drop": "-"}
    steps = [
        (signs[action], set(term.split(":"))) for action, term in path["action", "term"].rows()
    ]
    assert steps == [(step[0], set(step[2:].split(":"))) for step in expected["steps"]]
    assert_close(selection["aic"][-1], expected["aic"])


@pytest.mark.parametrize(
    ("kind", "method", "criterion"),
    [(k, method, rule) for k in MODELS for method, rules in EXPECTED[k].items() for rule in rules],
)
def test_against_step(kind, method, criterion):
    found = MODELS[kind]().select(method, criterion=criterion)
    assert_same_path(found, EXPECTED[kind][method][criterion])


def test_pinned_terms_stay():
    assert_same_path(MODELS["ols"]().select(criterion="aic", keep=["u1", "k"]), EXPECTED["pinned"])
    assert {"z", "g", "z:g"} <= set(MODELS["ols"]().select("forward", keep="z:g").kept)


@pytest.mark.parametrize("kind", EXPECTED["by_p"])
def test_against_drop1(kind):
    found, expected = MODELS[kind]().select(), EXPECTED["by_p"][kind]
    assert found.dropped == expected["terms"]
    assert_close(found["p_value"][1:], expected["p_value"])


@pytest.mark.parametrize("options", [{}, {"se": "HC3"}, {"cluster": "site"}, {"weights": "w"}])
def test_the_path_describes_the_refitted_models(options):
    model = sw.ols(f"y ~ {TERMS}", DATA, **options)
    found = model.select()
    final = sw.ols(found.formula, DATA, **options).glance()
    for name in ("r_squared", "adj_r_squared", "aic", "bic"):
        assert_close(found[name][-1], final[name])
    for step, term in enumerate(found.dropped, 1):
        assert_close(found["p_value"][step], model.test(term).p_value)
        model = sw.ols(f"{model.formula} - {term}", DATA, **options)


def test_rows_stay_fixed_when_a_term_with_gaps_leaves():
    gaps = DATA.with_columns(u1=pl.when(pl.col("t") > 8).then("u1"))
    found = sw.ols("y ~ x + z + u1", gaps).select()
    assert found.dropped == ["u1"]
    complete = sw.ols(found.formula, gaps.drop_nulls())
    assert_close(found["r_squared"][-1], complete.glance()["r_squared"])


def test_an_aliased_term_leaves_first():
    data = DATA.with_columns(total=pl.col("x") + pl.col("z"))
    for criterion in ("p", "aic"):
        assert sw.ols("y ~ x + z + total", data).select(criterion=criterion).dropped == ["total"]


@pytest.mark.parametrize("kind", MODELS)
def test_repeating_the_search(kind):
    fit, response = getattr(sw, kind), "yes" if kind == "logit" else "y"
    model = fit(f"{response} ~ x + u1 + u2 + k", DATA)
    found = model.select(reps=20, seed=1)
    frequency = dict(found.inclusion()["term", "frequency"].rows())
    assert frequency["x"] > 0.8 > 0.6 > frequency["u1"]
    assert 0 < found.corrected_r_squared < found["r_squared"][-1]
    assert "no longer hold" in str(found)
    assert model.select(reps=20, seed=1).corrected_r_squared == found.corrected_r_squared


def test_correction_removes_what_noise_explains():
    random = np.random.default_rng(0)
    data = {name: random.normal(size=50) for name in ["y", *(f"x{k}" for k in range(12))]}
    found = sw.ols("y ~ .", data, se="classical").select(criterion="aic", reps=30, seed=1)
    assert found.corrected_r_squared < 0 < found["r_squared"][-1]
