"""Every method of a model and every function, on several shapes. The fit is not counted.

A peer whose name starts with "baseline" does less than we do, and sets no target. The NumPy peers
start from a ready matrix and return bare arrays, which is most of their lead on small data.
"""

import io
import tempfile
from pathlib import Path

import baselines
import numpy as np
import polars as pl
import statsmodels.formula.api as smf
from jobs_resampling import numpy_errors, numpy_pairs, numpy_permutation
from matplotlib.figure import Figure
from scipy import stats
from statsmodels.stats import diagnostic
from statsmodels.stats.stattools import durbin_watson
from tables import Job, after, close, made_up, with_roles

import slopewise as sw

EXACT = close(1e-6)
PLOTS = (
    "fit coefficients diagnostics residuals predictors scale_location histogram qq "
    "added_variable partial_residual response pairs influence spread lineup"
)


def job(name, ours, peer, theirs, agree=None):
    return Job(name, ours, peer, theirs, agree, "" if peer.startswith("baseline") else "2x")


def fitted(fit, *arguments, **options):
    """Makes a new model. Its table is part of the fit, and is timed with the fits."""

    def make():
        model = fit(*arguments, **options)
        model.tidy()
        return model

    return make


def usual_checks(result):
    """The usual tests and measures, with no verdicts. White's test is left out, as it is slow."""
    x, residual = result.model.wexog, np.asarray(result.wresid)
    powers = stats.zscore(np.asarray(result.fittedvalues))[:, None] ** [2, 3]
    return (
        baselines.least_squares(np.c_[x, powers], residual),
        diagnostic.het_breuschpagan(residual, result.model.exog),
        durbin_watson(residual),
        stats.shapiro(residual[:5_000]),
        np.diag(np.linalg.inv(np.corrcoef(x[:, 1:].T))),
        baselines.row_measures(x, residual, np.asarray(result.normalized_cov_params)),
    )


def saved(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=100)


def scatters(x, y, panels):
    """As many panels as ours has, each with at most the 3,000 rows that ours would show."""
    side = int(np.ceil(panels**0.5))
    figure = Figure((4 * side, 3 * side), layout="constrained")
    for k in range(panels):
        figure.add_subplot(side, side, k + 1).scatter(x[:3_000, 1], y[:3_000], s=8)
    saved(figure)


def model_calls(n, p, levels=5, reps=999, only=None, **roles):
    """p - 1 numbers and a factor. `only` names the calls to time, where all would take minutes."""
    formula, plain, _, _ = made_up(n, p)
    table = with_roles(plain, levels, n // 20).with_columns(pl.col("y") + 10)
    formula, frame, codes = formula + " + g", table.to_pandas(), table["c"].to_numpy()
    weights, clustered = frame["w"] if "weights" in roles else 1.0, "cluster" in roles
    peer = (
        smf.wls(formula, frame, weights=weights) if "weights" in roles else smf.ols(formula, frame)
    )
    # statsmodels has no CR2, so with clusters it does less and the answers differ.
    covariance = ("cluster", {"groups": codes}) if clustered else ("HC2", None)
    library = "baseline: statsmodels CR1" if clustered else "statsmodels"
    x, y, terms = peer.wexog, peer.wendog, dict(peer.data.model_spec.term_name_slices)
    del terms["Intercept"]
    _, residual, inverse = baselines.least_squares(x, y)
    ours, small = fitted(sw.ols, formula, frame, **roles), fitted(sw.ols, "y ~ x1", frame, **roles)
    pairs = numpy_pairs if x.shape[1] < 50 and n < 500_000 else baselines.looped_pairs
    extra = np.eye(x.shape[1])[[name not in ("Intercept", "x1") for name in peer.exog_names]]

    def theirs(call):
        return after(lambda: peer.fit("pinv", *covariance, use_t=True), call)

    def draws():
        return numpy_errors(x, y, reps, "wild", codes) if clustered else pairs(x, y, reps)

    def side_by_side():
        # One set of arrangements serves every term in the best hand-written version.
        return baselines.robust_errors(x, y), draws(), numpy_permutation(x, y, reps)

    def refit():
        return baselines.robust_errors(x[1:], y[1:])

    def whole(result):
        return usual_checks(result), str(result.summary()), side_by_side(), scatters(x, y, 8)

    def report(model):
        with tempfile.TemporaryDirectory() as folder:
            model.report(Path(folder, "report.html"), reps=reps, seed=1)

    calls = {
        "params, vcov, formula, notices": (
            lambda m: (m.params, m.vcov(), m.formula, m.notices),
            library,
            theirs(lambda r: (r.params.to_dict(), r.cov_params())),
        ),
        "glance": (
            lambda m: m.glance()["r_squared"],
            library,
            theirs(lambda r: (r.rsquared, r.rsquared_adj, r.f_pvalue, r.aic, r.bic)[0]),
            EXACT,
        ),
        "print": (str, library, theirs(lambda r: str(r.summary()))),
        "to_markdown": (lambda m: m.to_markdown(), library, theirs(lambda r: str(r.summary()))),
        "to_html": (lambda m: m.to_html(), library, theirs(lambda r: r.summary().as_html())),
        "to_latex": (lambda m: m.to_latex(), library, theirs(lambda r: r.summary().as_latex())),
        "augment": (
            lambda m: m.augment()["cooks_distance"],
            "NumPy",
            lambda: baselines.row_measures(x, residual, inverse)["cooks_distance"],
            EXACT,
        ),
        "with_se": (
            lambda m: np.sort(m.with_se("HC3").tidy()["std_error"]),
            "NumPy",
            lambda: np.sort(baselines.robust_errors(x, y, 2)),
            EXACT,
        ),
        "without": (
            lambda m: np.sort(m.without([0]).tidy()["std_error"]),
            "NumPy",
            lambda: np.sort(refit()),
            EXACT,
        ),
        "with_and_without": (lambda m: m.with_and_without([0]).tidy(), "NumPy", refit),
        "variance_function": (
            lambda m: m.variance_function().tidy(),
            "baseline: NumPy, one regression",
            lambda: baselines.fitted_spread(x, residual, inverse),
        ),
        "reweighted": (
            lambda m: m.reweighted().tidy(),
            "baseline: NumPy, two regressions",
            lambda: baselines.reweighted_errors(x, y, residual, inverse),
        ),
        "predict": (
            lambda m: m.predict(frame)["estimate"],
            "statsmodels",
            theirs(lambda r: r.predict(frame)),
            EXACT,
        ),
        "predict, mean": (
            lambda m: m.predict(frame, interval="mean"),
            library,
            theirs(lambda r: r.get_prediction(frame).conf_int()),
        ),
        "predict, one row": (
            lambda m: m.predict(frame[:1], interval="prediction"),
            "baseline: statsmodels, normal errors",
            theirs(lambda r: r.get_prediction(frame[:1]).conf_int(obs=True)),
        ),
        "test": (
            lambda m: m.test("x1 = 0.1")["statistic"],
            library,
            theirs(lambda r: r.t_test("x1 = 0.1").tvalue),
            EXACT,
        ),
        "anova": (
            lambda m: m.anova().tidy(),
            library,
            theirs(lambda r: r.wald_test_terms(scalar=True).table),
        ),
        "effects": (
            lambda m: m.effects().tidy(),
            "baseline: statsmodels, the slopes' tests",
            theirs(lambda r: r.t_test(np.eye(x.shape[1])[1:]).summary_frame()),
        ),
        "means": (
            lambda m: m.means("g", adjust="holm").contrasts(),
            library,
            theirs(lambda r: r.t_test_pairwise("g", method="holm").result_frame),
        ),
        "compare": (
            lambda m: sw.compare(smaller, m).tidy(),
            library,
            theirs(lambda r: (r.f_test(extra).pvalue, r.rsquared, r.aic)),
        ),
        "bootstrap": (lambda m: m.bootstrap(reps=reps, seed=1).draws, "NumPy", draws),
        "bootstrap, BCa": (
            lambda m: m.bootstrap(reps=reps, seed=1).tidy(interval="bca"),
            "NumPy draws and jackknife",
            lambda: (np.sort(draws(), axis=0), baselines.row_measures(x, residual, inverse, True)),
        ),
        "permutation_test": (
            lambda m: m.permutation_test("x1", reps=reps, seed=1).tidy(),
            "NumPy",
            lambda: numpy_permutation(x, y, reps),
        ),
        "inference": (
            lambda m: m.inference(reps=reps, seed=1).tidy(),
            "baseline: NumPy draws, one term permuted",
            side_by_side,
        ),
        "calibrate": (
            lambda m: m.calibrate(methods=["classical"], reps=reps, seed=1).tidy(),
            "NumPy",
            lambda: baselines.coverage(x, residual, inverse, reps),
        ),
        "check": (lambda m: m.check().tidy(), "baseline: the usual tests", theirs(usual_checks)),
        "explain": (
            lambda m: str(m.explain()),
            "baseline: the usual tests and summary",
            theirs(lambda r: (usual_checks(r), str(r.summary()))),
        ),
        "influence": (
            lambda m: m.influence().tidy(),
            "baseline: NumPy, the measures",
            lambda: baselines.row_measures(x, residual, inverse, True),
        ),
        "boxcox": (
            lambda m: m.boxcox().power,
            "NumPy and SciPy",
            lambda: baselines.boxcox_power(x, y, inverse)[0],
            lambda ours, theirs: abs(ours - theirs) < 1e-3,
        ),
        "select": (
            lambda m: m.select(criterion="aic", reps=0).dropped,
            "NumPy",
            lambda: baselines.backward_aic(x, y, terms),
            lambda ours, theirs: list(ours) == theirs,
        ),
        "report": (report, "baseline: tests, draws and 8 plots", theirs(whole)),
    }
    smaller = small()
    shape = ", ".join([f"{n:,} x {x.shape[1]}", *roles])
    for name in only.split("; ") if only else calls:
        call, peer_name, peer_call, *agree = calls[name]
        agree = agree[0] if agree and not clustered else None
        yield job(f"{name}, {shape}", after(ours, call), peer_name, peer_call, agree)


def calls():
    return model_calls(500, 6)


def calls_short():
    return model_calls(20, 2, 2, only="glance; augment; anova; inference; check; influence; boxcox")


def calls_long():
    only = (
        "glance; augment; without; predict, mean; anova; effects; means; check; "
        "influence; boxcox; select"
    )
    return model_calls(1_000_000, 6, only=only)


def calls_wide():
    only = "glance; predict, mean; anova; effects; bootstrap; check; influence; boxcox; select"
    return model_calls(3_000, 196, reps=99, only=only)


def calls_levels():
    only = "glance; augment; predict, mean; anova; effects; check; influence"
    return model_calls(2_500, 3, 500, only=only)


def calls_roles():
    yield from model_calls(
        50_000, 6, reps=199, only="glance; augment; bootstrap; check", weights="w"
    )
    only = "glance; predict, mean; test; anova; means; bootstrap; check; influence"
    yield from model_calls(50_000, 6, reps=199, only=only, cluster="c")


def logit_calls():
    formula, table, _, y = made_up(20_000, 10)
    frame = table.with_columns(y=(y > 0) * 1.0).to_pandas()
    ours, peer = fitted(sw.logit, formula, frame), smf.logit(formula, frame)

    def theirs(call):
        return after(lambda: peer.fit(disp=False), call)

    def deviances():
        fewer = (np.delete(peer.exog, k, axis=1) for k in range(1, 10))
        return [type(peer)(peer.endog, x, check_rank=False).fit(disp=False).llf for x in fewer]

    calls = {
        "odds_ratios": (
            lambda m: m.odds_ratios(),
            "statsmodels",
            theirs(lambda r: (np.exp(r.params), np.exp(r.conf_int()), r.pvalues)),
        ),
        "profile intervals": (
            lambda m: m.tidy(interval="profile"),
            "baseline: a statsmodels refit for each slope",
            deviances,
        ),
        "anova": (lambda m: m.anova().tidy(), "statsmodels refits", deviances),
        "effects": (
            lambda m: m.effects()["estimate"],
            "statsmodels",
            theirs(lambda r: r.get_margeff().margeff),
            close(1e-4),
        ),
        "predict, mean": (
            lambda m: m.predict(frame, interval="mean"),
            "statsmodels",
            theirs(lambda r: r.get_prediction(frame).conf_int()),
        ),
    }
    for name, (call, *rest) in calls.items():
        yield job(f"{name}, 20,000 x 10", after(ours, call), *rest)


def plots():
    formula, table, x, y = made_up(100_000, 4)
    ours = fitted(sw.ols, formula, table)
    for kind in PLOTS.split():
        panels = len(ours().plot(kind, seed=1).axes)
        yield job(
            f"{kind}, as PNG, 100,000 x 4",
            after(ours, lambda m, kind=kind: saved(m.plot(kind, seed=1))),
            "baseline: as many Matplotlib scatters",
            lambda panels=panels: scatters(x, y, panels),
        )


def functions_on(n):
    formula, table, x, y = made_up(n, 5)
    table = with_roles(table)
    peer = smf.ols(formula, table.to_pandas())

    def welch():
        groups = [part["y"].to_numpy() for part in table.select("y", "g").partition_by("g")]
        return stats.f_oneway(*groups, equal_var=False).statistic

    def line():
        random = np.random.default_rng(1)
        along = random.uniform(0, 10, n)
        return pl.DataFrame({"x": along, "y": 2 + 0.5 * along + random.standard_normal(n)})

    yield job(
        f"compare_groups, {n:,} rows",
        lambda: sw.compare_groups("y ~ g", table)["statistic"],
        "Polars, SciPy",
        welch,
        EXACT,
    )
    yield job(
        f"from_statsmodels, {n:,} x 5",
        after(peer.fit, lambda r: sw.from_statsmodels(r).tidy()["std_error"]),
        "statsmodels, its own HC2",
        after(peer.fit, lambda r: r.get_robustcov_results("HC2").bse),
        EXACT,
    )
    yield job(
        f"sampling_distribution, {n:,} x 5, 9,999 of 50",
        lambda: sw.sampling_distribution(formula, table, seed=1).tidy(),
        "batched NumPy",
        lambda: np.sort(baselines.sample_fits(x, y, 50, 9_999), axis=1),
    )
    yield job(
        f"patterns.generate, {n:,} rows",
        lambda: sw.patterns.generate("linear", n=n, seed=1),
        "baseline: NumPy, the same draws",
        line,
        EXACT,
    )


def functions():
    yield from functions_on(100)
    yield from functions_on(1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        for load in sw.datasets.penguins, sw.datasets.engel:
            load().write_csv(path := Path(folder, "data.csv"))
            yield job(
                f"datasets.{load.__name__}",
                load,
                "baseline: Polars read_csv",
                lambda path=path: pl.read_csv(path),
            )


SHAPES = (calls, calls_short, calls_long, calls_wide, calls_levels, calls_roles)
GROUPS = {group.__name__: group for group in (*SHAPES, logit_calls, plots, functions)}
