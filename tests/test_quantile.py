"""Quantile regression against R's quantreg and against linear programming."""

import numpy as np
import pytest
from reference import DATA, assert_close, from_r
from scipy import optimize

import slopewise as sw

WEIGHTS = {"plain": None, "weighted": "w"}


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize("tau", from_r("quantile")["plain"])
@pytest.mark.parametrize("se", ["classical", "kernel", "nid"])
def test_against_quantreg(se, tau, kind):
    expected = from_r("quantile")[kind][tau]
    model = sw.lad("y ~ x + z", DATA, quantile=float(tau), se=se, weights=WEIGHTS[kind])
    assert_close(model.tidy()["estimate"], expected["estimate"])
    assert_close(model.glance()["loss"], expected["loss"])
    if kind == "plain":  # quantreg's likelihood ignores weights
        assert_close(model.glance()["aic"], expected["aic"])
    # quantreg takes 1.5e-8 off each gap between the two fits that "nid" compares.
    assert_close(
        model.tidy()["std_error"], expected["std_error"][se], 1e-6 if se == "nid" else 1e-8
    )
    assert not model.notices


def test_the_units_of_the_weights_make_no_difference():
    one, other = (sw.lad("y ~ x", DATA, weights=DATA["w"] * unit) for unit in (1, 1000))
    assert_close(one.vcov(), other.vcov(), 1e-6)
    assert_close(one.glance()["aic"], other.glance()["aic"])


def least_loss(x, y, weights, tau):
    """By the dual problem, which has only as many constraints as coefficients."""
    limits = np.outer(weights, [tau - 1, tau])
    return -optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=limits).fun


def made_up(kind, n, random):
    x = np.c_[np.ones(n), random.normal(size=(n, 3))]
    y = x @ [1, 2, 0, -1] + random.standard_t(2, n)
    if kind in ("discrete", "mostly zero"):
        x, y = x.round(), y.round()
    if kind == "mostly zero":
        y *= random.random(n) < 0.3
    if kind == "rare level":
        x[:, 3] = np.isin(np.arange(n), [1, 2, 7])
    if kind == "repeated rows":
        x, y = x[np.arange(n) % 9], y[np.arange(n) % 9]
    if kind == "wild":
        y[3], x[5, 1] = 1e7, 1e4
    return x, y


@pytest.mark.parametrize(
    "kind", ["smooth", "discrete", "mostly zero", "rare level", "repeated rows", "wild"]
)
@pytest.mark.parametrize(
    ("n", "tau", "weighted"),
    [
        (12, 0.5, False),
        (40, 0.1, True),
        (300, 0.5, False),
        (3_500, 0.97, True),
        (20_000, 0.5, False),
    ],
)
def test_the_loss_is_the_least_possible(kind, n, tau, weighted):
    random = np.random.default_rng(n)
    x, y = made_up(kind, n, random)
    weights = random.integers(1, 5, n) if weighted else np.ones(n)
    data = {"y": y, "a": x[:, 1], "b": x[:, 2], "c": x[:, 3]}
    model = sw.lad("y ~ a + b + c", data, quantile=tau, weights=weights if weighted else None)
    residual = y - x @ list(model.params.values())
    loss = weights @ (residual * (tau - (residual < 0)))
    assert_close([loss, model.glance()["loss"][0]], [least_loss(x, y, weights, tau)] * 2, 1e-10)
    assert np.isfinite(model.vcov()).all()


@pytest.mark.parametrize(
    ("y", "unique"),
    [
        ([1, 2, 4, 9, 12], True),
        ([1, 2, 4, 9], False),
        ([1, 4, 4, 9], True),
        ([1, 1, 4, 4.5], False),
    ],
)
def test_the_notice_that_a_median_is_not_unique(y, unique):
    assert any("not unique" in notice for notice in sw.lad("y ~ 1", {"y": y}).notices) != unique


@pytest.mark.parametrize("seed", range(40))
def test_uniqueness_with_ties_agrees_with_linear_programming(seed):
    random = np.random.default_rng(seed)
    x, y = np.c_[np.ones(12), random.integers(0, 3, (12, 2))], random.integers(0, 4, 12) * 1.0
    model = sw.lad("y ~ a + b", {"y": y, "a": x[:, 1], "b": x[:, 2]})
    # Among all the best fits, how far can a generic combination of the coefficients move?
    best = {
        "A_ub": [np.r_[np.zeros(3), np.full(24, 0.5)]],
        "b_ub": [least_loss(x, y, np.ones(12), 0.5) + 1e-9],
        "A_eq": np.c_[x, np.eye(12), -np.eye(12)],
        "b_eq": y,
        "bounds": [(None, None)] * 3 + [(0, None)] * 24,
    }
    combination = np.r_[1, np.pi, -np.e, np.zeros(24)]
    width = -sum(optimize.linprog(sign * combination, **best).fun for sign in (1, -1))
    assert any("not unique" in notice for notice in model.notices) == (width > 1e-5)


@pytest.mark.parametrize("se", ["robust", "classical", "kernel", "nid"])
def test_how_wild_an_outlier_is_makes_no_difference(se):
    def fitted(outlier):
        y = DATA["y"].to_numpy().copy()
        y[10] = outlier
        return sw.lad("y ~ x + z", DATA.with_columns(y=y), se=se)

    mild, wild = fitted(1e3), fitted(1e12)
    assert_close(wild.tidy()["estimate"], mild.tidy()["estimate"])
    assert_close(wild.tidy()["std_error"], mild.tidy()["std_error"], 1e-6)
    assert not wild.notices


def test_a_slope_that_rests_on_one_row_still_has_an_overall_test():
    model = sw.lad("y ~ 0 + x", {"y": [1.0, -2, 3, 0.5, -1, 8], "x": [0, 0, 0, 0, 0, 2]})
    assert model.glance()["f_p_value"][0] == pytest.approx(model.tidy()["p_value"][0])


def test_of_equally_good_fits_the_lowest_is_chosen_in_any_order():
    y, g = np.array([3.0, 1, 4, 2, 10, 30, 20, 40]), np.repeat(["a", "b"], 4)
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(8)
        found = sw.lad("y ~ g", {"y": y[order], "g": g[order]}).params
        assert list(found.values()) == pytest.approx([2, 18])


@pytest.mark.parametrize("size", [1e12, 1e15, 1e30])
def test_the_size_of_a_wild_response_changes_nothing(size):
    x = np.arange(101.0)
    y = 0.001 * (x + np.random.default_rng(0).normal(size=101))
    mild, wild = (sw.lad("y ~ x", {"x": x, "y": np.where(x == 50, v, y)}) for v in (10, size))
    for column in "estimate", "std_error":
        assert_close(wild.tidy()[column], mild.tidy()[column], 1e-7)
    assert wild.notices == mild.notices
    assert wild.glance()["loss"][0] == pytest.approx(size / 2)


def test_a_huge_response_on_the_line_is_not_pulled_in():
    x = np.r_[np.arange(30.0), 1e9]
    y = 2 * x + np.random.default_rng(0).normal(size=31)
    assert sw.lad("y ~ x", {"x": x, "y": y}).params["x"] == pytest.approx(2)


def test_few_clusters_keep_a_test_between_them_near_its_level():
    site = np.arange(240) % 12

    def p_value(random):
        y = random.normal(size=240) + 0.7 * random.normal(size=12)[site]
        return sw.lad("y ~ C(k)", {"y": y, "k": site % 4}, cluster=site).anova()["p_value"][0]

    assert 0 < np.mean([p_value(np.random.default_rng(k)) < 0.05 for k in range(150)]) < 0.1


def test_a_group_on_a_far_larger_scale_keeps_its_own_error():
    large = np.arange(300) % 3 == 0
    noise = np.random.default_rng(0).normal(size=300)
    errors = [
        sw.lad("y ~ g", {"y": noise * np.where(large, 1, small) + 3 * large, "g": large}).vcov()
        for small in (1e-4, 1e-8)
    ]
    assert errors[1][1, 1] == pytest.approx(errors[0][1, 1], rel=1e-3)
