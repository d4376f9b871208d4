"""Fits and diagnostics. Jobs whose peer is R are passed over where R's quantreg is missing."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars_ds
import statsmodels.formula.api as smf
from sklearn.linear_model import LogisticRegression
from tables import Job, Timed, after, close, made_up, same_spread

import slopewise as sw


def polars_ds_errors(table, kind):
    report = polars_ds.lin_reg_report(*table.columns[1:], target="y", add_bias=True, std_err=kind)
    return np.roll(table.select(report).to_series().struct.unnest().to_series(2).to_numpy(), 1)


def statsmodels_errors(formula, frame):
    result = smf.ols(formula, frame).fit(cov_type="HC2")
    return (result.bse, result.params, result.pvalues, result.conf_int())[0]


def errors(formula, data, **options):
    return lambda: sw.ols(formula, data, **options).tidy()["std_error"]


def fit():
    formula, table, _, _ = made_up(1_000_000, 20)
    frame, exact = table.to_pandas(), close(1e-8)
    yield Job(
        "classical, 1,000,000 x 20",
        errors(formula, table, se="classical"),
        "polars-ds",
        lambda: polars_ds_errors(table, "se"),
        exact,
    )
    yield Job(
        "default, 1,000,000 x 20",
        errors(formula, table),
        "polars-ds HC2",
        lambda: polars_ds_errors(table, "hc2"),
        exact,
        "1x",
    )
    yield Job(
        "the same from pandas",
        errors(formula, frame),
        "statsmodels HC2",
        lambda: statsmodels_errors(formula, frame),
        exact,
        "12x",
    )
    formula, table, _, _ = made_up(500, 5)
    frame = table.to_pandas()
    yield Job(
        "default, 500 x 5, pandas",
        errors(formula, frame),
        "statsmodels HC2",
        lambda: statsmodels_errors(formula, frame),
        exact,
        "4x",
    )
    for n in (2_000, 20_000):
        formula, table, _, _ = made_up(n, 200)
        yield Job(
            f"default, {n:,} x 200",
            errors(formula, table),
            "our classical fit",
            errors(formula, table, se="classical"),
            None,
            "",
        )


def influence():
    formula, table, _, _ = made_up(500, 5)
    result = smf.ols(formula, table.to_pandas()).fit()
    yield Job(
        "all measures, 500 x 5",
        after(lambda: sw.ols(formula, table), lambda m: m.influence().measures()["dfbetas_x1"]),
        "statsmodels",
        lambda: result.get_influence().summary_frame()["dfb_x1"],
        close(1e-8),
        "50x",
    )


def scikit_learn(x, y):
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8).fit(x[:, 1:], y)
    return np.r_[model.intercept_, model.coef_[0]]


def logistic():
    formula, table, x, y = made_up(1_000_000, 20)
    events = table.with_columns(y=(y > 0) * 1.0)
    yield Job(
        "fit, 1,000,000 x 20",
        lambda: sw.logit(formula, events).tidy()["estimate"],
        "scikit-learn",
        lambda: scikit_learn(x, y > 0),
        close(1e-5),
        "3x",
    )
    formula, table, x, y = made_up(500, 5)
    model = sw.logit(formula, table.with_columns(y=y > 0))
    resamples = np.random.default_rng(1).integers(500, size=(999, 500))
    yield Job(
        "bootstrap, 500 x 5, 999",
        lambda: model.bootstrap(reps=999, seed=1).draws,
        "a scikit-learn loop",
        lambda: [scikit_learn(x[rows], y[rows] > 0) for rows in resamples],
        same_spread,
        "20x",
    )


def in_r(x, y, call):
    """The best of three runs of an R call on x and y, without R's start-up."""
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([y, x]).T.tofile(Path(folder, "data"))
        script = (
            "suppressMessages(library(quantreg)); d <- matrix(readBin('data', 'double', "
            f"{x.size + len(y)}), {len(y)});x <- d[, -1]; y <- d[, 1];seconds <- min(sapply(1:3, "
            f"function(i) system.time(answer <<- {call})[['elapsed']]));cat(format(c(seconds, "
            "t(answer)), digits = 15))"
        )
        output = subprocess.run(
            ["Rscript", "-e", script], cwd=folder, capture_output=True, check=True
        ).stdout
    seconds, *answer = map(float, output.split())
    return Timed(np.reshape(answer, (-1, x.shape[1])).squeeze(), seconds)


def median():
    formula, table, x, y = made_up(100_000, 10)
    try:
        in_r(x[:50], y[:50], "rq.fit(x, y)$coef")
    except (OSError, subprocess.CalledProcessError):
        print("The median jobs need R with quantreg.", file=sys.stderr)
        return
    yield Job(
        "fit and errors, 100,000 x 10",
        lambda: sw.lad(formula, table).tidy()["estimate"],
        "R quantreg pfn, fit only",
        lambda: in_r(x, y, "suppressWarnings(rq.fit(x, y, method = 'pfn')$coef)"),
        close(1e-4),
    )
    formula, table, x, y = made_up(500, 5)
    model = sw.lad(formula, table)
    yield Job(
        "bootstrap, 500 x 5, 2,000",
        lambda: model.bootstrap(reps=2_000, seed=1).draws,
        "R boot.rq",
        lambda: in_r(x, y, "boot.rq(x, y, R = 2000)$B"),
        same_spread,
    )


GROUPS = {group.__name__: group for group in (fit, influence, logistic, median)}
