"""The formula language, against formulaic and statsmodels where they share it."""

import time

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise.design.build import design_of
from slopewise.formula.terms import parse_formula

_random = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "y": _random.normal(size=90),
        "x": _random.uniform(1, 5, 90),
        "z": _random.uniform(1, 5, 90),
        "g": np.tile(["c", "a", "b"], 30),
        "h": np.repeat(["v", "u"], 45),
        "k": _random.choice([1234567, 2, 10], 90),
        "b": _random.random(90) < 0.5,
    }
)


def columns(formula, data=DATA):
    design = design_of(formula, data)
    return dict(zip(design.names, design.matrix(design.take(np.arange(design.n)))))


def assert_same_columns(ours, names, matrix):
    assert sorted(ours) == sorted(names)
    for name, column in zip(names, np.asarray(matrix, float).T):
        np.testing.assert_allclose(ours[name], column, atol=1e-12, err_msg=name)


FACTORIAL = [
    *("g", "0 + g", "g - 1", "g + h", "0 + g + h", "g * h", "g:h", "0 + g:h", "g / h", "g / x"),
    *("x:g", "x * g", "x + x:g", "0 + x * g", "g + x:g:h", "g * h * x", "(g + h + x)**2"),
    *("x:z:g", "C(k) * h", "(x + z):(g + h)", "g * h - h", "C(g, Sum) * h", "np.log(x):g"),
]


@pytest.mark.parametrize(
    "right",
    [
        *FACTORIAL,
        *("b * x", "I(x > 3)", "I(x**2) + I(100*x/z)", "center(x) + standardize(z)"),
        *("C(g, Treatment('b'))", "C(g, Treatment(reference='c')):x", "bs(x, df=5)"),
        *("C(k, Treatment(1234567))", "np.power(x, 3) + np.sqrt(z)", "bs(x, knots=[2, 3])"),
    ],
)
def test_columns_and_names_match_statsmodels(right):
    model = smf.ols(f"y ~ {right}", DATA)
    assert_same_columns(columns(f"y ~ {right}"), model.exog_names, model.exog)


@pytest.mark.parametrize("right", [*FACTORIAL, "poly(x, 3)", "C(g, contr.sum)"])
def test_columns_span_what_formulaics_do(right):
    theirs = np.asarray(formulaic.model_matrix(right, DATA), float)
    ours = np.array(list(columns(f"y ~ {right}").values())).T
    assert ours.shape == theirs.shape
    assert np.linalg.matrix_rank(np.c_[ours, theirs]) == np.linalg.matrix_rank(ours) == len(ours.T)


@pytest.mark.parametrize(
    ("right", "expanded"),
    [
        ("a:b + c + a", "c + a + a:b"),
        ("a * b:c", "a + b:c + a:b:c"),
        ("(a + b) / c", "a + b + a:b:c"),
        ("a / (b + c)", "a + a:b + a:c"),
        ("(a + b + c)^2 - a:b", "a + b + c + a:c + b:c"),
        ("a:b + b:a + a + a", "a + a:b"),
        ("-1 + a", "0 + a"),
        ("0 + a + 1", "a"),
        (". - b", "a + c"),
        (". - y", "a + b + c"),
        (".^2 - .", "a:b + a:c + b:c"),
        ("a +\n b", "a + b"),
    ],
)
def test_expansion(right, expanded):
    assert str(parse_formula(f"y ~ {right}", ("y", "a", "b", "c"))) == f"y ~ {expanded}"


x, z = DATA.x.to_numpy(), DATA.z.to_numpy()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", x**2),
        ("I(-x^2)", -(x**2)),
        ("I(x^-1)", 1 / x),
        ("I(2^x^2)", 2 ** (x**2)),
        ("I(x - z - 1)", x - z - 1),
        ("I(x / z * 2 + 1e-3)", x / z * 2 + 0.001),
        ("I(k^4)", DATA.k.astype(float) ** 4),
        ("I(!x > 3)", x <= 3),
        ("I(x > 4 | x < 3 & !b)", (x > 4) | ((x < 3) & ~DATA.b)),
        ("I(x * (g == 'a'))", x * (DATA.g == "a")),
        ("log1p(abs(x - 3))", np.log1p(abs(x - 3))),
        ("I(log2(x) + log10(z) + exp(x))", np.log2(x) + np.log10(z) + np.exp(x)),
        ("scale(x)", (x - x.mean()) / x.std(ddof=1)),
        ("center(log(x))", np.log(x) - np.log(x).mean()),
        ("boxcox(x, 0.5)", (x**0.5 - 1) / 0.5),
        ("boxcox(x, -1)", 1 - 1 / x),
        ("power(x, exponent=z)", x**z),
        ("poly(x, 2, raw=T)", x**2),
        ("C(g, ref='c')", DATA.g == "b"),
        ("factor(k, ref=1234567)", DATA.k == 10),
        ("C(g, coding='sum')", (DATA.g == "b") * 1.0 - (DATA.g == "c")),
    ],
)
def test_values(term, expected):
    last = list(columns(f"y ~ {term}").values())[-1]
    np.testing.assert_allclose(last, np.asarray(expected, float), rtol=1e-12, atol=1e-14)


def test_polynomials_are_orthonormal_unless_raw():
    for term in ("poly(x, 3)", "poly(x, 3, raw=F)"):
        basis = np.array(list(columns(f"y ~ 0 + {term}").values()))
        np.testing.assert_allclose(basis @ basis.T, np.eye(3), atol=1e-12)


@pytest.mark.parametrize(
    "name", ["class", "lambda", "Sepal.Length", "C", "I", "log", "体重", "größe", "आयु", "_a", ".a"]
)
def test_bare_names(name):
    assert list(columns(f"y ~ {name}", DATA.rename(columns={"x": name}))) == ["Intercept", name]


@pytest.mark.parametrize("name", ["plot size", "a~b", "2020", "CO2 (ppm)", "it's", "a+b:c"])
def test_quoted_names(name):
    data = DATA.rename(columns={"x": name})
    for spelling in (f"`{name}`", f'Q("{name}")'):
        assert list(columns(f"y ~ {spelling}", data)) == ["Intercept", name]
    again = str(design_of("y ~ .", data).formula)
    assert list(columns(again, data)) == list(columns("y ~ .", data))


def test_a_dot_leaves_out_the_response_and_the_roles():
    data = DATA[["y", "x", "z", "g"]]
    assert design_of("I(y / x) ~ .", data, cluster="g").names == ("Intercept", "z")
    assert design_of("y ~ . - z - g", data, weights="z").names == ("Intercept", "x")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ weigth", "no column 'weigth'. Did you mean 'weight'"),
        ("y ~ . - weigth", "Did you mean 'weight'"),
        ("y ~ plot size", "backticks"),
        ("y ~ plot", "Did you mean `plot size`"),
        ("y ~ ln(x)", "Did you mean 'log'"),
        ("y ~ __import__('os')", "no function"),
        ("y = x", "one ~"),
        ("y ~ x +", "lacks a term"),
        ("y ~ log(x", "closing bracket"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x * x", "For arithmetic"),
        ("y ~ 2 * x", "For arithmetic"),
        ("y ~ x - z", "Cannot remove 'z'"),
        ("y ~ (x - 1)", "outside the brackets"),
        ("y ~ (0 + g) * x", "outside the brackets"),
        ("y ~ x + (1 | g)", "cluster="),
        ("y ~ x + y", "both sides"),
        ("y ~ 0", "no terms"),
        ("y ~ log(g)", "holds labels"),
        ("y ~ log(x - 3)", r"no finite value in row \d+, where x ="),
        ("y ~ log(x, 10)", "takes a column"),
        ("y ~ C(g, ref='d')", "no level 'd'"),
        ("y ~ C(g, ref='a', ref='b')", "takes a column"),
        ("y ~ I(x == 'a')", "holds numbers"),
        ("y ~ poly(k, 3)", "at least 4"),
        ("y ~ poly(x, 2, raw='no')", "True or False"),
        ("y ~ bs(x, knots=[9])", "strictly between"),
        ("y ~ offset(x)", "Subtract it"),
        ("y ~ lag(x)", "add that column"),
        ("y ~ log(x, base=2)", r"use log2\(\)"),
        ("y ~ I(g %in% c('a', 'd'))", "no level 'd'"),
        ("y ~ I(x %in% c('a', 1))", "holds numbers"),
        ("y ~ h + g %in% h", "write h / g"),
        ("y ~ I(g == TRUE)", "holds labels"),
        ("y ~ I(1 < x < 3)", "Join comparisons with &"),
        ("y ~ I(g == “a”)", 'plain "'),
        ("y ~ ifelse(b, x)", "yes= and no="),
        ("y ~ ifelse(b, log(x - 3), 0)", "no finite value"),
        ("y ~ relevel(g)", "ref="),
        (DATA, "formula comes first"),
    ],
)
def test_messages(formula, message):
    with pytest.raises(sw.SlopewiseError, match=message):
        sw.ols(formula, DATA.assign(**{"weight": x, "plot size": z}))


SPELLINGS = {
    "I(b == TRUE)": DATA.b,
    "I(False != b)": DATA.b,
    "I(b == FALSE && x > 2 || z > 4)": ~DATA.b & (DATA.x > 2) | (DATA.z > 4),
    "I('a' == g)": DATA.g == "a",
    "I(g == ifelse(b, 'A', 'c'))": DATA.g.eq(np.where(DATA.b, "a", "c")),
    "I(g %in% c('a', 'c'))": DATA.g != "b",
    "I(!g %in% 'a')": DATA.g != "a",
    "I(k %in% [2, 10])": DATA.k < 11,
    "I(C(k) %in% c(2, 10))": DATA.k < 11,
    "I(k %% 4 %in% c(-1, 3))": DATA.k == 1234567,
    "I(2 * -x %% 3)": 2 * (-DATA.x % 3),
    "ifelse(x > 3, log(x - 3), z)": np.log((DATA.x - 3).where(DATA.x > 3)).fillna(DATA.z),
    "ifelse(x > 3, no='low', yes='high')": DATA.x <= 3,
    "np.where(b, FALSE, TRUE)": ~DATA.b,
    "pmax(x - 3, 0)": (DATA.x - 3).clip(lower=0),
    "np.minimum(x, z)": DATA[["x", "z"]].min(axis=1),
    "as.numeric(b)": DATA.b,
    "relevel(h, 'v')": DATA.h == "u",
    "relevel(factor(h), ref='v')": DATA.h == "u",
    "sin(2 * pi * x / 12)": np.sin(2 * np.pi * DATA.x / 12),
    "np.cos(1 + (x - 1) * (np.pi / 6))": np.cos(1 + (DATA.x - 1) * np.pi / 6),
    "base::log(x)": np.log(DATA.x),
}


@pytest.mark.parametrize("term", SPELLINGS)
def test_spellings_from_r_and_numpy(term):
    _, column = columns(f"y ~ {term}").values()
    np.testing.assert_allclose(column, np.asarray(SPELLINGS[term], float), atol=1e-12)
    model = sw.ols(f"y ~ {term}", DATA)
    assert sw.ols(model.formula, DATA).params == model.params
    predicted = model.predict(DATA[:1])["estimate"].to_numpy()
    assert predicted == pytest.approx(model.augment()["fitted"].to_numpy()[:1])


def test_columns_may_have_the_names_of_constants():
    data = DATA.assign(pi=DATA.z, TRUE=DATA.h == "u")
    found = columns("y ~ 0 + I(2 * pi) + sin(pi) + sin(x * `pi`) + I(1 * (b == `TRUE`))", data)
    expected = [2 * data.z, np.sin(data.z), np.sin(data.x * data.z), data.b == data.TRUE]
    assert_same_columns(found, list(found), np.transpose(expected))
    assert list(found)[2:] == ["sin(x * `pi`)", "I(1 * (b == `TRUE`))"]
    assert list(columns("y ~ pi + TRUE", data)) == ["Intercept", "pi", "TRUE[T.True]"]


WIDE = {f"v{k}": np.arange(3.0) for k in range(1000)} | {"y": np.arange(3.0)}
LIMITS = {
    "length": ("v0 + " * 30_000 + "v1", "100,000 characters"),
    "brackets": ("(" * 31 + "v0" + ")" * 31, "30 levels"),
    "calls": ("abs(" * 9000 + "v0" + ")" * 9000, "30 levels"),
    "signs": ("I(" + "-" * 9000 + "v0)", "30 levels"),
    "powers": ("I(" + "v0^" * 9000 + "2)", "30 levels"),
    "terms": (".^3", "2,000 terms"),
    "repeats": (".+" * 20_000 + ".", "2,000 terms"),
    "interaction": (":".join(f"v{k}" for k in range(9)), "8 variables"),
    "degree": ("poly(v0, 1e9)", "from 1 to 20"),
    "df": ("bs(v0, df=1e9)", "to 100"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits_are_refused_quickly(limit):
    right, message = LIMITS[limit]
    start = time.process_time()
    with pytest.raises(sw.SlopewiseError, match=message):
        design_of(f"y ~ {right}", WIDE)
    assert time.process_time() - start < 3


def test_formulas_within_the_limits():
    assert len(columns("y ~ " + "abs(1 + " * 29 + "x" + ")" * 29)) == 2
    assert len(design_of("y ~ " + " + ".join(list(WIDE)[:-1]), WIDE).names) == 1001


ATOMS = [*"xzghkby.01", "2", "0.5", "1e999", "'a'", "[2, 3]", "TRUE", "Sum", "Sum()", "c()", "`x`"]
ATOMS += ["pi", "c('a', 2)", "c(TRUE, [1])", "`TRUE`"]
FUNCTIONS = ["I", "C", "log", "exp", "scale", "center", "poly", "bs", "ns", "boxcox", "power", "Q"]
FUNCTIONS += ["sin", "pmax", "relevel", "as.numeric", "c", "splines::ns"]
OPTIONS = ["", "df=", "ref=", "knots=", "raw=", "degree=", "coding=", "case=", "exponent="]
SIGNS = [*"++-*/:^>&|", "**", "==", "!=", "%%", "%in%", "&&"]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS) | st.sampled_from("xzg"),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(SIGNS), inner),
        st.builds("ifelse({}, {}, {})".format, inner, inner, inner),
        st.builds("I({})".format, inner),
        st.builds("{}({})".format, st.sampled_from([*FUNCTIONS, "", "-", "!"]), inner),
        st.builds(
            "{}({}, {}{})".format,
            st.sampled_from(FUNCTIONS),
            inner,
            st.sampled_from(OPTIONS),
            inner,
        ),
    ),
    max_leaves=5,
)


@given(st.just("y") | EXPRESSIONS, EXPRESSIONS | st.text("xg()`'\"~+-., 1[]é", max_size=8))
def test_any_formula_gives_a_design_or_a_message(left, right):
    try:
        found = columns(f"{left} ~ {right}")
    except sw.SlopewiseError:
        return
    assert np.isfinite(list(found.values())).all()
    again = str(design_of(f"{left} ~ {right}", DATA).formula)
    assert list(columns(again)) == list(found)
