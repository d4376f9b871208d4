"""Small, tied and lopsided data give a result or a SlopewiseError, never another exception."""

import contextlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from test_contract import CALLS

import slopewise as sw
from slopewise.diagnostics.findings import Study
from slopewise.diagnostics.linearity import bend_features
from slopewise.document import terminal
from slopewise.report.full import full_report
from slopewise.result import Result

SHAPES = {
    "normal": lambda random, n: random.normal(size=n),
    "ties": lambda random, n: random.integers(1, 4, n) * 1.0,
    "binary": lambda random, n: random.integers(2, size=n) * 1.0,
    "mostly zero": lambda random, n: random.exponential(size=n) * (random.random(n) < 0.25),
    "wild": lambda random, n: np.exp(4 * random.normal(size=n)),
    "offset": lambda random, n: 1e9 + random.integers(50, size=n),
    "tiny": lambda random, n: 1e-12 * random.lognormal(size=n),
}
RIGHT_SIDES = ["x", "x + g", "x * g", "g", "1", "0 + x", "0 + g + x", "poly(x, 2) + w", "x + w + g"]
MORE_CALLS = [
    lambda m: [m.bootstrap(reps=99, seed=1).tidy(interval=k) for k in ("equal_t", "bca")],
    lambda m: m.bootstrap("wild", reps=99, seed=1).tidy(interval="inverted"),
    lambda m: m.with_se("adaptive"),
    lambda m: terminal.render(full_report(m.estimates, (), Study(), 99, 1, "r.html").document),
]


@st.composite
def odd_models(draw):
    n = draw(st.sampled_from([3, 4, 6, 9, 14, 30, 70]))
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    data = {name: SHAPES[draw(st.sampled_from(list(SHAPES)))](random, n) for name in "xyw"}
    data["g"] = random.choice(list("abc"), n, p=[0.6, 0.33, 0.07])
    name = draw(st.sampled_from(["ols", "ols", "logit", "lad"]))
    if name == "logit":
        data["y"] = random.random(n) < 0.4
    roles = {
        "cluster": random.integers(4, size=n),
        "weights": random.lognormal(size=n),
        "time": np.arange(n),
    }
    if draw(st.booleans()):
        roles["weights"] = np.ceil(roles["weights"])
    role = draw(st.sampled_from([None, None, "cluster", "weights", *["time"] * (name != "lad")]))
    options = {role: roles[role]} if role else {}
    return name, f"y ~ {draw(st.sampled_from(RIGHT_SIDES))}", data, options


def attempts(name, formula, data, options):
    with contextlib.suppress(sw.SlopewiseError):
        model = getattr(sw, name)(formula, data, **options)
        for call in [str, *CALLS.values(), *MORE_CALLS]:
            yield lambda call=call: shown(call, model)


def shown(call, model):
    try:
        result = call(model)
        if isinstance(result, Result):
            result.tidy(), str(result), result.chart()
    except sw.SlopewiseError as error:
        return str(error)
    return str(result)


@settings(max_examples=settings().max_examples // 2)
@given(odd_models())
@example(
    (
        "ols",
        "y ~ 0 + x",
        {"x": [1, 1, 0, 1, 0, 1, 0, 1, 0], "y": [0, 0, 1.05, 0, 0, 0, 0, 0, 1.03]},
        {},
    )
)
@example(("ols", "y ~ 0 + x", {"x": np.ones(3), "y": [0.6, 0.1, -0.5]}, {"cluster": [1, 2, 0]}))
def test_every_analysis(case):
    for attempt in attempts(*case):
        assert attempt()


def test_knots_that_rounding_joins_still_give_a_curve():
    x = np.r_[-1e9, -1e9, 1 + np.arange(12) * 1e-12]
    assert np.isfinite(bend_features(x, 5)).all()


@pytest.mark.parametrize("n", [9, 120])
def test_a_fit_that_is_perfect_but_for_its_outliers_can_be_checked(n):
    x, y = np.zeros((2, n))
    x[[3, 7, 8]], y[[2, 8]] = [0.01, 0.94, 0.22], 1
    g = np.resize(list("abcababaa"), n)
    assert "influence" in sw.ols("y ~ x + g", {"x": x, "y": y, "g": g}).check().serious
