"""Whole processes: the command against the script that people write today."""

import inspect
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import baselines
import polars as pl
from jobs_resampling import batches, numpy_pairs, numpy_permutation
from tables import Job, Timed, close, made_up, with_roles

FIT_SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
data, formula = pandas.read_csv("data.csv"), sys.argv[1]
fit = smf.ols(formula, data).fit(cov_type="HC2")
fit.summary().as_text()
print(fit.bse.tolist())
"""
REPORT_SCRIPT = """
import numpy, statsmodels.api as sm
from matplotlib.figure import Figure
resamples = (data.sample(frac=1, replace=True) for _ in range(1000))
draws = numpy.array([smf.ols(formula, rows).fit().params for rows in resamples])
figure = Figure((12, 12))
axes = figure.subplots(4, 4).ravel()
for ax, column in zip(axes, draws.T[1:]):
    ax.hist(column, bins=40)
axes[-3].scatter(fit.fittedvalues, fit.resid)
axes[-2].hist(fit.resid)
sm.qqplot(fit.resid, ax=axes[-1])
figure.savefig("report.png")
"""
WELCH_SCRIPT = """
import polars as pl, scipy.stats
groups = [part["y"] for part in pl.read_csv("data.csv").partition_by("g")]
print(scipy.stats.f_oneway(*groups, equal_var=False))
"""
STATSMODELS = """
import pandas, statsmodels.formula.api as smf
data = pandas.read_csv("data.csv")
fit = smf.ols(formula, data).fit(cov_type="HC2")
"""
NUMPY = """
import polars as pl
data = pl.read_csv("data.csv")
x, y = data.select(pl.lit(1.0), pl.col("^x.*$")).to_numpy(), data["y"].to_numpy()
_, residual, inverse = least_squares(x, y)
"""
# The scripts hold their own copy of the baselines, so that they import no more than they use.
BASELINES = "\n".join(map(inspect.getsource, [baselines, batches, numpy_pairs, numpy_permutation]))
SCRIPTS = {
    "a statsmodels script": STATSMODELS,
    "a NumPy script": BASELINES + NUMPY,
}
# For each command and its flags, the script and the line that ends it.
OTHER_COMMANDS = {
    "check": (
        "a statsmodels script",
        "from statsmodels.stats import diagnostic as d; print(fit.summary(), "
        "d.linear_reset(fit), d.het_breuschpagan(fit.resid, fit.model.exog), "
        "fit.get_influence().cooks_distance[0].max())",
    ),
    "explain": ("a statsmodels script", "print(fit.summary())"),
    "anova": ("a statsmodels script", "print(fit.wald_test_terms(scalar=True))"),
    "predict": ("a statsmodels script", "print(fit.get_prediction(data).summary_frame().to_csv())"),
    "compare y~x1": (
        "a statsmodels script",
        "print(fit.summary(), smf.ols('y ~ x1', data).fit().summary(), fit.f_test('x2, x3, x4'))",
    ),
    "influence": ("a NumPy script", "print(row_measures(x, residual, inverse, True))"),
    "boxcox": ("a NumPy script", "print(boxcox_power(x, y, inverse))"),
    "select --criterion aic --reps 0": (
        "a NumPy script",
        "print(backward_aic(x, y, {k: slice(k, k + 1) for k in range(1, 5)}))",
    ),
    "bootstrap": (
        "a NumPy script",
        "print(np.quantile(numpy_pairs(x, y, 9999), [0.025, 0.975], 0))",
    ),
    "permute --term x1": ("a NumPy script", "print(numpy_permutation(x, y, 9999).std())"),
    "inference": (
        "a NumPy script",
        "print(robust_errors(x, y), numpy_pairs(x, y, 9999).std(0), "
        "numpy_permutation(x, y, 9999).std())",
    ),
    "simulate": ("a NumPy script", "print(np.std(sample_fits(x, y, 50, 9999), 1))"),
}
POLARS_DS = """
import polars as pl, polars_ds
names = "x1", "x2", "x3", "x4"
report = polars_ds.lin_reg_report(*names, target="y", add_bias=True, std_err="hc2")
"""
# For each first call: what is loaded beforehand, our call, and the peer with its call.
FIRST_CALLS = {
    "ols, pandas": (
        "import pandas; data = pandas.read_csv('data.csv')",
        "sw.ols(formula, data).tidy()",
        "statsmodels",
        "import statsmodels.formula.api as smf; smf.ols(formula, data).fit(cov_type='HC2').pvalues",
    ),
    "ols, Polars": (
        "import polars as pl; data = pl.read_csv('data.csv')",
        "sw.ols(formula, data).tidy()",
        "polars-ds",
        POLARS_DS + "data.select(report)",
    ),
    "ols, CSV": (
        "",
        "sw.ols(formula, 'data.csv').tidy()",
        "polars-ds",
        POLARS_DS + "pl.read_csv('data.csv').select(report)",
    ),
    "ols, Parquet": (
        "",
        "sw.ols(formula, 'data.parquet').tidy()",
        "polars-ds",
        POLARS_DS + "pl.read_parquet('data.parquet').select(report)",
    ),
    "logit, pandas": (
        "import pandas; data = pandas.read_csv('data.csv'); data['y'] = 1 * (data['y'] > 10)",
        "sw.logit(formula, data).tidy()",
        "statsmodels",
        "import statsmodels.formula.api as smf; smf.logit(formula, data).fit(disp=False).pvalues",
    ),
    "lad, pandas": (
        "import pandas; data = pandas.read_csv('data.csv')",
        "sw.lad(formula, data).tidy()",
        "statsmodels",
        "import statsmodels.formula.api as smf; smf.quantreg(formula, data).fit().pvalues",
    ),
}


def python_in(folder, *arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, check=True
    ).stdout


def commands():
    with tempfile.TemporaryDirectory() as folder:
        python = partial(python_in, folder)

        def our_errors():
            found = json.loads(
                python("-m", "slopewise", "fit", "data.csv", formula, "--format", "json")
            )
            return [row["std_error"] for row in found["coefficients"]]

        formula, table, _, _ = made_up(500, 13)
        table.write_csv(Path(folder, "data.csv"))
        yield Job(
            "slopewise fit, 500 x 13",
            our_errors,
            "a statsmodels script",
            lambda: json.loads(python("-c", FIT_SCRIPT, formula)),
            close(1e-8),
            "2.5x",
        )
        yield Job(
            "slopewise report, 500 x 13, 9,999",
            lambda: python("-m", "slopewise", "report", "data.csv", formula),
            "the same with plots and 1,000 replicates",
            lambda: python("-c", FIT_SCRIPT + REPORT_SCRIPT, formula),
            None,
            "4x",
        )


def write_data(folder, n):
    formula, table, _, _ = made_up(n, 5)
    table = with_roles(table).with_columns(pl.col("y") + 10)
    table.write_csv(Path(folder, "data.csv"))
    table.write_parquet(Path(folder, "data.parquet"))
    return formula


def other_commands():
    with tempfile.TemporaryDirectory() as folder:
        formula, python = write_data(folder, 500), partial(python_in, folder)

        def job(name, arguments, peer, script):
            ours = partial(python, "-m", "slopewise", *arguments)
            script = f"formula = {formula!r}\n{script}"
            return Job(f"slopewise {name}", ours, peer, partial(python, "-c", script), None)

        for words, (peer, line) in OTHER_COMMANDS.items():
            command, *flags = words.split()
            arguments = [command, "data.csv", formula, *flags]
            yield job(f"{command}, 500 x 5", arguments, peer, f"{SCRIPTS[peer]}\n{line}")
        yield job(
            "compare, 5 groups",
            ["compare", "data.csv", "y ~ g"],
            "a SciPy script",
            WELCH_SCRIPT,
        )
        yield job("--help", ["--help"], "importing Typer and Rich", "import typer.rich_utils")
        write_data(folder, 1_000_000)
        for kind in "csv", "parquet":
            yield job(
                f"fit, {kind}, 1,000,000 x 5",
                ["fit", f"data.{kind}", formula],
                "a polars-ds script",
                POLARS_DS + f"print(pl.scan_{kind}('data.{kind}').select(report).collect())",
            )


def first_calls():
    """The import and the first call in a new process, with the compiled code already on disk."""
    with tempfile.TemporaryDirectory() as folder:
        formula = write_data(folder, 500)

        def first(setup, call):
            lines = [f"import time; formula = {formula!r}", setup, "start = time.perf_counter()"]
            script = "\n".join([*lines, call, "print(time.perf_counter() - start)"])
            return lambda: Timed(None, float(python_in(folder, "-c", script)))

        for name, (setup, ours, peer, theirs) in FIRST_CALLS.items():
            ours = first(setup, f"import slopewise as sw; {ours}")
            yield Job(f"{name}, 500 x 5", ours, peer, first(setup, theirs), None)


GROUPS = {group.__name__: group for group in (commands, other_commands, first_calls)}
