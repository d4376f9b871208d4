"""Whole processes: the command against the script that people write today."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tables import Job, close, made_up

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


def commands():
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments):
            return subprocess.run(
                [sys.executable, *arguments], cwd=folder, capture_output=True, check=True
            ).stdout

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


GROUPS = {"commands": commands}
