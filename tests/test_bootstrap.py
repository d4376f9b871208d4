import json
import tracemalloc

import numpy as np
import pytest
from made_up import least_squares, matrix, table
from scipy import stats

import slopewise as sw


@pytest.fixture(scope="module")
def model():
    return sw.ols("y ~ x + w", table(80))


def test_intervals_follow_their_definitions(model):
    result = model.bootstrap(reps=1999, seed=1)
    estimate, draws = model.params["x"], np.sort(result.draws[:, 1])

    def ends(kind):
        return result.tidy(interval=kind).row(1, named=True)

    assert (ends("percentile")["conf_low"], ends("percentile")["conf_high"]) == pytest.approx(
        draws[[49, 1949]]
    )
    assert (ends("basic")["conf_high"], ends("basic")["conf_low"]) == pytest.approx(
        2 * estimate - draws[[49, 1949]]
    )
    assert ends("t")["conf_high"] + ends("t")["conf_low"] == pytest.approx(2 * estimate)

    x, y = matrix(table(80), "x", "w"), table(80)["y"]
    left_out = np.array([least_squares(np.delete(x, k, 0), np.delete(y, k))[1] for k in range(80)])
    pull = left_out.mean() - left_out
    acceleration = (pull**3).sum() / (6 * (pull**2).sum() ** 1.5)
    bias = stats.norm.ppf(np.mean(draws < estimate))
    z = bias + stats.norm.ppf([0.025, 0.975])
    expected = np.quantile(
        draws, stats.norm.cdf(bias + z / (1 - acceleration * z)), method="weibull"
    )
    assert (ends("bca")["conf_low"], ends("bca")["conf_high"]) == pytest.approx(expected)


def test_simulation_error_is_the_spread_over_seeds(model):
    found = [model.bootstrap(reps=999, seed=seed).tidy().row(1, named=True) for seed in range(60)]
    stated = np.mean([row["simulation_error"] for row in found])
    assert stated == pytest.approx(np.std([row["conf_low"] for row in found]), rel=0.3)


def test_an_unseeded_result_records_its_seed(model):
    first = model.bootstrap(reps=99)
    assert np.array_equal(model.bootstrap(reps=99, seed=first.seed).draws, first.draws)
    assert model.bootstrap(reps=99).seed != first.seed


def test_derived_quantities_use_the_same_resamples(model):
    result = model.bootstrap(reps=499, seed=1)
    draws = result.draws
    assert result.contrast("x - 2 * w").draws[:, 0] == pytest.approx(draws[:, 1] - 2 * draws[:, 2])
    predicted = result.predict({"x": [1.0, None], "w": 2.0})
    assert predicted.draws[:, 0] == pytest.approx(draws @ [1, 1, 2])
    assert predicted.tidy()["conf_low"].is_null().to_list() == [False, True]
    ratio = result.apply(lambda b: b["x"] / b["w"], name="ratio")
    assert ratio.draws[:, 0] == pytest.approx(draws[:, 1] / draws[:, 2])
    same = result.apply(lambda b: {"slope": b["x"]}).tidy(interval="bca")
    assert same["conf_low"][0] == pytest.approx(result.tidy(interval="bca")["conf_low"][1])
    with pytest.raises(sw.SlopewiseError, match="percentile"):
        ratio.tidy(interval="t")


@pytest.mark.parametrize("rare", ["d", "A first"])
def test_a_vanished_level_is_counted_and_never_zero(rare):
    y = [3.1, 4.0, 5.2, 5.8, 7.4, 7.7, 9.5, 9.9, 11.6, 11.8, 13.9, 14.1]
    data = {"y": y * 5, "x": list(range(60)), "g": [*("abc" * 20)[:59], rare]}
    model = sw.ols("y ~ x + g" if rare == "d" else 'y ~ x + C(g, ref="A first")', data)
    with pytest.warns(sw.SlopewiseWarning, match="singular"):
        result = model.bootstrap(reps=4000, seed=1)
    lost = np.isnan(result.draws)
    assert lost[:, -1].mean() == pytest.approx((59 / 60) ** 60, abs=0.025)
    assert result.n_singular == lost[:, -1].sum()
    assert not lost[:, 1].any()
    assert lost[:, 2].any() == (rare != "d")  # without its reference, no level has a meaning
    assert not (result.draws == 0).any()
    assert np.isfinite(result.tidy()["conf_low"].to_numpy()).all()


def test_bca_with_equal_replicates_says_why():
    result = sw.ols("y ~ x", {"x": range(12), "y": np.arange(12) * 1.8 + 32}).bootstrap(
        seed=1, reps=199
    )
    with pytest.warns(sw.SlopewiseWarning, match="all equal"):
        found = result.tidy(interval="bca")
    assert found["conf_low"].to_list() == pytest.approx([32, 1.8])


def test_an_aliased_term_keeps_its_column():
    data = table(50)
    result = sw.ols("y ~ x + I(2 * x) + w", data).bootstrap(reps=99, seed=1)
    assert np.isnan(result.draws).all(axis=0).tolist() == [False, False, True, False]
    assert result.n_singular == 0


@pytest.mark.parametrize(
    ("fit", "roles", "default", "refused", "reason"),
    [
        (sw.ols, {}, "pairs", "cluster", "needs a model fitted with cluster="),
        (sw.ols, {"weights": "weight"}, "pairs", "block", "time="),
        (sw.ols, {"cluster": "cluster"}, "wild_cluster", "pairs", "ignore the dependence"),
        (sw.ols, {"time": "t"}, "block", "wild", "ignore the dependence"),
        (sw.logit, {}, "pairs", "residual", "additive errors"),
        (sw.logit, {"cluster": "cluster"}, "cluster", "wild_cluster", "additive errors"),
        (sw.lad, {"cluster": "cluster"}, "cluster", "pairs", "ignore the dependence"),
    ],
)
def test_the_model_picks_a_valid_scheme(fit, roles, default, refused, reason):
    model = fit("event ~ x" if fit is sw.logit else "y ~ x", table(120), **roles)
    assert model.bootstrap(reps=99, seed=1).method == default
    with pytest.raises(sw.SlopewiseError, match=reason):
        model.bootstrap(refused)


@pytest.mark.parametrize("options", [{"reps": 0}, {"reps": 1.5}, {"seed": -1}, {"method": "jack"}])
def test_bad_options_are_named(model, options):
    with pytest.raises(sw.SlopewiseError, match=next(iter(options))):
        model.bootstrap(**options)


@pytest.mark.parametrize("method", ["pairs", "wild", "residual"])
def test_scratch_memory_does_not_grow_with_replicates(method):
    model = sw.ols("y ~ x", table(1000))
    model.bootstrap(method, reps=99).tidy()
    tracemalloc.start()
    model.bootstrap(method, reps=100_000, seed=1).tidy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # all the counts at once would take 400 MB


def test_tips_intervals(shared_data):
    examples = json.loads((shared_data / "worked_examples.json").read_text())
    figures = [f for f in examples["figures"] if f["id"].startswith("tips") and "_ci_" in f["id"]]
    assert len(figures) == 10
    for figure in figures:
        model = sw.ols(figure["formula"], shared_data / figure["dataset"])
        model = model.without("PctTip > 30") if "rows" in figure else model
        found = model.bootstrap(reps=100_000, seed=1).tidy(interval="percentile")
        end = found["conf_low" if "lower" in figure["id"] else "conf_high"][
            int("slope" in figure["id"])
        ]
        assert end == pytest.approx(figure["r_value"], abs=0.5 * figure["sd_at_1000_replicates"])


@pytest.mark.parametrize(
    ("fit", "roles", "method"),
    [
        (sw.ols, {}, "pairs"),
        (sw.ols, {"cluster": "cluster"}, "cluster"),
        (sw.ols, {"time": "t"}, "block"),
        (sw.lad, {}, "pairs"),
    ],
)
def test_a_term_that_rests_on_leverage_one_keeps_an_honest_interval(fit, roles, method):
    data = table(200)
    data["g"] = np.where(np.arange(200) < 2, "(pair)", data["g"])
    with pytest.warns(sw.SlopewiseWarning, match="cannot vary"):
        result = fit("y ~ x * g", data, **roles).bootstrap(method, reps=1999, seed=1)
    slope = result.terms.index("x")
    width, expected = (
        (found["conf_high"] - found["conf_low"])[slope]
        for found in (result.tidy(), sw.ols("y ~ x * g", data).tidy())
    )
    assert np.nanstd(result.draws[:, slope]) < 1e-6
    assert width == pytest.approx(expected, rel=0.35)
