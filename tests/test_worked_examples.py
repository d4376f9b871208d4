"""Figures from course notes, as R computes them. The simulated ones are left to other tests."""

import json

import numpy as np
import polars as pl
import pytest
from reference import assert_close

import slopewise as sw


@pytest.fixture(scope="module")
def examples(shared_data):
    return json.loads((shared_data / "worked_examples.json").read_text())


def fitted(shared_data, example, formula=None):
    data = shared_data / example["dataset"]
    model = sw.ols(formula or example["formula"], data, se="classical")
    return model.without("PctTip > 30") if "rows" in example else model


def cell(model, term, column="estimate"):
    return model.tidy().filter(term=term)[column].item()


def of_state(model, data, state, column):
    return model.augment()[column][data["state"].index_of(state)]


def figure_of(model, data, figure):
    name, quantity = figure["id"].split(".", 1)[1], figure["quantity"]
    glanced = {"n": "n", "r": "r", "r2": "r_squared", "df_regression": "df_model"}
    glanced |= dict.fromkeys(["adj_r2", "final_adj_r2"], "adj_r_squared")
    of_slope = {"t": "statistic", "p": "p_value", "ci_lower": "conf_low", "ci_upper": "conf_high"}
    states = {"ri": "Rhode Island", "dc": "District of Columbia"}
    others = {
        "n_outliers": lambda: len(data) - model.without("PctTip > 30").glance()["n"][0],
        "sep14": lambda: data.filter(month=9, day=14)["draft_number"].item(),
        "apr24": lambda: data.filter(month=4, day=24)["draft_number"].item(),
        "intercept_p": lambda: cell(model, "Intercept", "p_value"),
        "df_total": lambda: model.anova(type="overall")["df"][-1],
        "west_minus_east": lambda: model.params["region2[T.west]"],
        "region4_west": lambda: model.predict({"region4": ["west"]})["estimate"][0],
        "lambda": lambda: model.boxcox().power,
    }
    if name in others:
        return others[name]()
    if name in glanced:
        return model.glance()[glanced[name]][0]
    if name in of_slope:
        return model.tidy()[of_slope[name]][1]
    if name[:2] in states:
        return of_state(model, data, states[name[:2]], name[3:])
    term = "Intercept" if quantity.startswith("intercept") else quantity.split()[0]
    return cell(model, term, "std_error" if "standard error" in quantity else "estimate")


def test_every_figure(shared_data, examples):
    figures = [figure for figure in examples["figures"] if "replicates" not in figure]
    assert len(figures) > 40
    for figure in figures:
        data = pl.read_csv(shared_data / figure["dataset"])
        found = figure_of(fitted(shared_data, figure), data, figure)
        rtol = 1e-5 if figure["id"] == "boston.lambda" else 1e-8  # R's optimiser stops there
        assert_close(found, figure["r_value"], rtol, label=figure["id"])


@pytest.fixture
def claim(shared_data, examples):
    def model_and_values(name, formula=None):
        (example,) = (example for example in examples["claims"] if example["id"] == name)
        return fitted(shared_data, example, formula), example["r_values"]

    return model_and_values


def test_backward_elimination(claim):
    model, values = claim("boston.backward")
    selection = model.select()
    assert selection.dropped == values["dropped"]
    assert_close(selection["p_value"][1:], values["p_when_dropped"])


def test_boxcox(claim):
    model, values = claim("boston.boxcox")
    simple = claim("boston.boxcox", "MEDV ~ RM")[0]
    for found, suffix in ((model.boxcox(), ""), (simple.boxcox(), "_medv_on_rm")):
        expected = [values[f"lambda{suffix}"], *values[f"profile_ci{suffix}"]]
        assert_close([found.power, found.conf_low, found.conf_high], expected, atol=1e-5)
    assert model.boxcox().rounded == 0


def test_slope_tests(claim):
    for name in ("tips.pct.significance", "draft.permutation", "draft.1971"):
        model, values = claim(name)
        assert_close(model.tidy()["p_value"][1], values["t_test_p"])
    model, values = claim("tips.pct.significance")
    assert_close(cell(model.with_se("HC3"), "Bill", "p_value"), values["hc3_p"])
    assert_close(cell(model.without("PctTip > 30"), "Bill", "p_value"), values["trimmed_t_test_p"])


def test_stars_without_the_giants(claim):
    model, values = claim("stars.influence")
    assert_close(model.tidy()["estimate"], values["coefficients_all"])
    for condition, key in (("< 3.6", "without_four_giants"), ("<= 4", "log_temp_above_4")):
        found = model.without(f"log_temp {condition}").tidy()["estimate"]
        assert_close(found, values[f"coefficients_{key}"])


@pytest.mark.parametrize(
    "name",
    [
        *("boston.curvature", "bdims.full.assumptions", "bdims.reduced.assumptions"),
        *("airbnb.theory_mismatch", "college.sat"),
    ],
)
def test_evidence(claim, name):
    model, values = claim(name)
    evidence = model.check().evidence()
    for measure in ("RESET", "Breusch-Pagan", "White", "Shapiro-Wilk"):
        if expected := values.get(f"{measure.lower().replace('-', '_')}_p"):
            assert_close(evidence.filter(measure=measure)["p_value"], expected, label=measure)


def test_colleges(shared_data, claim):
    model, values = claim("college.two_groups")
    assert_close(model.means("private")["estimate"], values["group_means"])
    welch = sw.compare_groups(model.formula, shared_data / "college_scorecard.csv")
    assert_close(welch["p_value"], values["welch_p"])
    model, values = claim("college.tuition", "retention ~ tuition_out + I(tuition_out^2)")
    assert_close(model.tidy()["estimate", "p_value"].row(2), list(values.values()))


def test_spam(shared_data, claim):
    linear, values = claim("spam.logistic")
    model = sw.logit(linear.formula, shared_data / "spam.csv")
    assert_close(model.tidy()["estimate"], values["coefficients"])
    assert_close(model.glance()["deviance"], values["deviance"])
    # By default glm takes its standard errors from the last iteration but one.
    assert np.allclose(model.tidy()["std_error"], values["standard_errors"], 1e-4, 0)
