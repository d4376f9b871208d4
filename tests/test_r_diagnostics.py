"""Row measures and the usual tests against R's stats, car and lmtest."""

import polars as pl
import pytest
from reference import DATA, assert_close, assert_columns, from_r

import slopewise as sw

EXPECTED = from_r("diagnostics")
MODELS = {
    "plain": lambda: sw.ols("y ~ x + z + g", DATA),
    "weighted": lambda: sw.ols("y ~ x + z + g", DATA, weights="w"),
    "logit": lambda: sw.logit("yes ~ x + z + g", DATA),
}


@pytest.mark.parametrize("kind", MODELS)
def test_augment(kind):
    assert_columns(MODELS[kind]().augment(), EXPECTED[kind]["augment"])


@pytest.mark.parametrize("kind", ["plain", "weighted"])
def test_deletion_measures(kind):
    measures = MODELS[kind]().influence().measures()
    assert_close(measures["dffits"], EXPECTED[kind]["dffits"])
    assert_close(measures.select("^dfbetas_.*$"), EXPECTED[kind]["dfbetas"])


@pytest.mark.parametrize("kind", MODELS)
def test_variance_inflation(kind):
    found = MODELS[kind]().check().evidence().filter(pl.col("measure").is_in(["VIF", "GVIF"]))
    assert_close(found["statistic"], EXPECTED[kind]["gvif"])


@pytest.mark.parametrize("name", EXPECTED["evidence"])
def test_evidence(name):
    found = MODELS["plain"]().check(time="t").evidence().filter(measure=name)
    assert_columns(found, EXPECTED["evidence"][name])
