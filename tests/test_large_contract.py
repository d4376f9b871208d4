"""Every kind of source, however it is cut, gives the answer of the table in memory."""

import re

import large
import numpy as np
import polars as pl
import pytest

import slopewise as sw
from slopewise.design.design import Design
from slopewise.plots import relations

KINDS = ["file", "folder", "glob", "csv", "zipped", "lazy", "dask"]
CASES = [(kind, "ragged") for kind in KINDS] + [(kind, "even") for kind in ("folder", "dask")]


@pytest.mark.parametrize("analysis", large.ANALYSES)
@pytest.mark.parametrize(("kind", "chunking"), CASES)
def test_the_answer_is_that_in_memory(kind, chunking, analysis, tmp_path, monkeypatch):
    expected = large.in_memory(analysis)
    for holding in ("hold", "gather"):
        monkeypatch.setattr(Design, holding, lambda *_: pytest.fail("it held all rows"))
    found = dict(analysis(large.source(kind, chunking, tmp_path, monkeypatch)))
    large.assert_same(found, expected, first_row=2 * (kind in ("csv", "zipped")))


@pytest.mark.parametrize("kind", ["folder", "dask"])
def test_the_report_is_that_in_memory(kind, tmp_path, monkeypatch):
    def text(data):
        path = sw.ols(large.FORMULA, data).report(tmp_path / "report.md", seed=1, reps=99)
        return path.read_text().partition("To reproduce")[0]

    assert text(large.source(kind, "ragged", tmp_path, monkeypatch)) == text(large.table())


@pytest.mark.parametrize("kind", ["folder", "dask"])
def test_whole_columns_are_held_if_they_fit(kind, tmp_path, monkeypatch):
    def analysis(data):
        m = sw.ols(large.FORMULA, data)
        yield "intervals", m.predict(interval="prediction")
        yield "permuted", sw.ols(large.FORMULA, data).permutation_test("x", reps=99, seed=1).tidy()
        yield "residual", sw.ols(large.FORMULA, data).bootstrap("residual", reps=99, seed=1)
        yield "median", sw.lad(large.FORMULA, data).tidy()
        yield "flips", sw.ols("y ~ x + noise", data).influence().flips()
        yield "groups", sw.compare_groups("y ~ g", data).tidy()
        yield "reweighted", m.reweighted().tidy()
        yield "given", sw.ols(large.FORMULA, data, weights=large.table()["z"].to_numpy()).tidy()

    data = large.source(kind, "ragged", tmp_path, monkeypatch)
    large.assert_same(dict(analysis(data)), dict(analysis(large.table())))


@pytest.mark.parametrize(
    ("call", "way_out"),
    [
        (lambda data: sw.lad(large.FORMULA, data), "sw.ols"),
        (lambda data: sw.ols(large.FORMULA, data).permutation_test("x"), "bootstrap"),
        (lambda data: sw.ols(large.FORMULA, data).bootstrap("residual"), "wild"),
        (lambda data: sw.ols(large.FORMULA, data).calibrate(), "sample"),
        (lambda data: sw.ols(large.FORMULA, data).select(reps=5).inclusion(), "reps=0"),
        (lambda data: sw.ols(large.FORMULA, data, weights=np.ones(large.N)), "names of columns"),
        (lambda data: sw.ols(large.FORMULA, data, cluster="day"), "CR1"),
    ],
)
def test_whole_columns_are_refused_if_they_do_not(call, way_out, in_pieces, monkeypatch):
    monkeypatch.setenv("SLOPEWISE_MEMORY_GB", "0.0005")
    with pytest.raises(
        sw.SlopewiseError, match=f"needs about .* GB of memory.*{re.escape(way_out)}"
    ):
        call(in_pieces(large.table(), 4_000))


def test_a_report_leaves_out_only_what_does_not_fit(in_pieces, tmp_path, monkeypatch):
    monkeypatch.setenv("SLOPEWISE_MEMORY_GB", "0.0005")
    model = sw.ols(large.FORMULA, in_pieces(large.table(), 4_000))
    text = " ".join(model.report(tmp_path / "report.md", seed=1, reps=99).read_text().split())
    assert "One method was left out. A permutation test" in text
    assert "pairs bootstrap, 99 replicates" in text


def test_samples_are_the_same_and_are_named(in_pieces):
    random = np.random.default_rng(2)
    x = random.uniform(1, 3, 130_000)
    data = pl.DataFrame({"x": x, "y": np.exp(x + x * random.normal(size=len(x)) / 9)})
    streamed, held = sw.ols("y ~ x", in_pieces(data, 50_000)), sw.ols("y ~ x", data)
    assert str(streamed.check()) == str(held.check())
    assert "fixed random sample of 20,000 rows" in " ".join(str(streamed.check()).split())
    for chart in (streamed.check(), streamed.influence(), streamed.variance_function()):
        assert "fixed random" in chart.chart().caption
    assert "fixed random sample of 20,000" in " ".join(str(streamed.influence()).split())
    assert sum("fixed random" in notice for notice in streamed.boxcox().notices) == 2
    assert "fixed random 20,000" in relations.coefficients(streamed.estimates).caption
    assert "fixed random sample" in " ".join(sw.ols("log(y) ~ x", data).effects().notices)
    weak = data.with_columns(a=pl.col("y").sin(), b=pl.Series(random.normal(size=len(x))))
    found, expected = (
        sw.ols("y ~ x + a + b + I(b^2)", d).influence().flips()
        for d in (in_pieces(weak, 50_000), weak)
    )
    assert found["rows"].to_list() == expected["rows"].to_list() != []
    found, expected = (large.plain(m.predict(interval="mean")) for m in (streamed, held))
    np.testing.assert_allclose(found["conf_low"], expected["conf_low"], rtol=1e-7)


def test_tables_with_a_row_for_each_row_stay_lazy(tmp_path, monkeypatch):
    for kind, lazy in [("folder", "LazyFrame"), ("lazy", "LazyFrame"), ("dask", "DataFrame")]:
        data = large.source(kind, "even", tmp_path, monkeypatch)
        m = sw.ols(large.FORMULA, data)
        small = sw.ols(large.FORMULA, large.table())
        for found in (m.augment(), m.predict(), m.influence().measures(), small.predict(data)):
            assert type(found).__name__ == lazy
            assert hasattr(found, "compute") == (kind == "dask")
            assert len(found.head(3) if kind == "dask" else found.head(3).collect()) == 3
    few = sw.ols(large.FORMULA, large.table().lazy()).augment()
    wild = few.filter(pl.col("leverage") > 0.03).select("row").collect()
    assert wild["row"].to_list() == [11, 5_000]
