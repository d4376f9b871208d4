"""Linear models against R's lm, sandwich, clubSandwich, car, lmtest and emmeans."""

import numpy as np
import pytest
from reference import DATA, NEW, assert_close, assert_columns, bounds, from_r, options_for

import slopewise as sw

WEIGHTS = {"plain": None, "weighted": "w"}
HYPOTHESES = from_r("hypotheses")


def classical(formula, **options):
    return sw.ols(formula, DATA, se="classical", **options)


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("se", from_r("covariances")["plain"])
def test_covariances(se, kind):
    expected = from_r("covariances")[kind][se]
    model = sw.ols("y ~ x + z + g", DATA, weights=WEIGHTS[kind], **options_for(se))
    assert_close(model.vcov(), expected["vcov"])
    assert_columns(model.tidy(), expected["tidy"])
    assert_columns(model.glance(), expected["overall"])
    if "g" in expected:
        assert_columns(model.test("g").tidy(), expected["g"])
        assert_columns(model.anova().tidy()[2], expected["g"])
        assert_columns(
            sw.compare(sw.ols("y ~ x + z", DATA, weights=WEIGHTS[kind]), model).tidy()[1],
            expected["g"],
        )


def test_the_defaults_are_hc2_and_cr2():
    expected = from_r("covariances")["plain"]
    assert_columns(sw.ols("y ~ x + z + g", DATA).tidy(), expected["HC2"]["tidy"])
    assert_columns(sw.ols("y ~ x + z + g", DATA, cluster="site").tidy(), expected["CR2"]["tidy"])


@pytest.mark.parametrize(
    ("kind", "formula"), [(kind, formula) for kind in WEIGHTS for formula in from_r("models")[kind]]
)
def test_fits_and_predictions(kind, formula):
    expected, model = from_r("models")[kind][formula], classical(formula, weights=WEIGHTS[kind])
    assert_columns(model.tidy(), expected["tidy"])
    assert_columns(model.glance(), expected["glance"])
    for interval in ("mean", "prediction"):
        assert_close(bounds(model.predict(NEW, interval=interval)), expected[interval])


@pytest.mark.parametrize(
    ("formula", "kind"), [(f, kind) for f, tables in HYPOTHESES["anova"].items() for kind in tables]
)
def test_anova(formula, kind):
    table, expected = classical(formula).anova(type=int(kind)).tidy(), HYPOTHESES["anova"][formula]
    if "gap" in formula:
        assert table["df"].to_list() == [1, 2, 1, 1, 66]
    assert_columns(table, expected[kind])


@pytest.mark.parametrize("kind", ["1", "2", "3"])
def test_weighted_anova(kind):
    table = classical("y ~ x + g * h", weights="w").anova(type=kind).tidy()
    assert_columns(table, HYPOTHESES["weighted_anova"][kind])


def test_robust_anova():
    assert_columns(sw.ols("y ~ x + g * h", DATA, se="HC3").anova(), HYPOTHESES["robust_anova"])


def test_type_3_refuses_an_empty_cell():
    with pytest.raises(sw.SlopewiseError, match="empty cell"):
        classical("y ~ g * gap").anova(type=3)


def test_overall_anova():
    table, expected = classical("y ~ x + z + g").anova(type="overall"), HYPOTHESES["overall"]
    gain, rest = expected["Sum of Sq"], expected["RSS"]
    assert_columns(table, {"sum_sq": [gain, rest, gain + rest], "df": [4, 67, 71]})
    assert_close(table["statistic"][0], expected["F"])


@pytest.mark.parametrize("text", HYPOTHESES["tests"])
def test_stated_hypotheses(text):
    found, expected = classical("y ~ x * g + I(x^2)").test(text), HYPOTHESES["tests"][text]
    assert_close(found.statistic ** (1 if found.joint else 2), expected["f"])
    assert_close(found.p_value, expected["p_value"])


@pytest.mark.parametrize(
    ("side", "sign", "end"), [("less", "<", "conf_high"), ("greater", ">", "conf_low")]
)
def test_one_sided(side, sign, end):
    model, expected = classical("y ~ 1"), HYPOTHESES["one_sided"][side]
    for found in (model.test(f"Intercept {sign} 5"), model.test("Intercept = 5", alternative=side)):
        assert_close([found.statistic, found.p_value, found[end][0]], list(expected.values()))


@pytest.mark.parametrize(("se", "key"), [("classical", "nested"), ("HC3", "nested_hc3")])
def test_nested_models(se, key):
    models = [sw.ols(formula, DATA, se=se) for formula in ("y ~ x", "y ~ x + z + g")]
    assert_columns(sw.compare(*models), HYPOTHESES[key])
    assert_columns(sw.compare(*models[::-1]), HYPOTHESES[key])


def test_welch():
    assert_columns(sw.compare_groups("y ~ h", DATA), HYPOTHESES["welch_t"])
    several = sw.compare_groups("y ~ g", DATA)
    assert_columns(several, HYPOTHESES["welch_f"])
    assert_columns(several.anova(), HYPOTHESES["one_way"])


@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "none"])
@pytest.mark.parametrize("formula", [*from_r("means")["classical"], "HC3"])
def test_means(formula, adjust):
    if formula == "HC3":
        model, expected = sw.ols("y ~ x + g * h", DATA, se="HC3"), from_r("means")["HC3"]
    else:
        model, expected = classical(formula), from_r("means")["classical"][formula]
    means, pairs = model.means("g", adjust=adjust), dict(expected[adjust])
    assert_columns(means, expected["means"])
    if adjust == "tukey":  # R's qtukey stops at four decimals; test_linear_twins.py goes further
        ends = {name: pairs.pop(name) for name in ("conf_low", "conf_high")}
        assert_columns(means.contrasts(), ends, atol=1e-5)
    assert_columns(means.contrasts(), pairs, atol=1e-9 * (adjust == "tukey"))
    assert np.array_equal(means.contrasts()["contrast"], ["b - a", "c - a", "c - b"])
