"""Time and peak memory at ten times the rows. Neither should grow more than about tenfold.

Run: python benchmarks/growth.py [text ...]   (picks the analyses whose names hold the text)
Memory is the peak of Python's and NumPy's allocations, so it leaves out what Polars allocates.
"""

import sys
import tempfile
import tracemalloc
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import polars as pl
from tables import after, made_up, print_table, shown, with_roles

import slopewise as sw

SIZES = (10_000, 100_000, 1_000_000)
DRAWS = {"reps": 99, "seed": 1}  # fixed, since the defaults shrink as the rows grow


def report(model):
    with tempfile.TemporaryDirectory() as folder:
        model.report(Path(folder, "report.html"), **DRAWS)


FITS = {
    "ols": sw.ols,
    "ols, weights": partial(sw.ols, weights="w"),
    "ols, 50 clusters": partial(sw.ols, cluster="c"),
    "ols, clusters of 10": partial(sw.ols, cluster="tens"),
    "ols, time order": partial(sw.ols, time="t"),
    "ols, adaptive": partial(sw.ols, se="adaptive"),
    "logit": lambda formula, table: sw.logit(formula.replace("y", "event"), table),
    "lad": sw.lad,
    "compare_groups": lambda _, table: sw.compare_groups("y ~ g", table),
}
CALLS = {
    "glance": lambda m: m.glance(),
    "augment": lambda m: m.augment(),
    "predict, mean": lambda m: m.predict(interval="mean"),
    "predict, prediction": lambda m: m.predict(interval="prediction"),
    "anova": lambda m: m.anova().tidy(),
    "effects": lambda m: m.effects().tidy(),
    "means": lambda m: m.means("g").contrasts(),
    "bootstrap": lambda m: m.bootstrap(**DRAWS).tidy(),
    "permutation_test": lambda m: m.permutation_test("x1", **DRAWS).tidy(),
    "calibrate": lambda m: m.calibrate(methods=["classical"], **DRAWS).tidy(),
    "check": lambda m: m.check().tidy(),
    "influence": lambda m: m.influence().tidy(),
    "influence, flips": lambda m: m.influence().flips(),
    "boxcox": lambda m: m.boxcox().tidy(),
    "select": lambda m: m.select(reps=0).tidy(),
    "plot": lambda m: m.plot("diagnostics"),
    "report": report,
}


def data_of(n):
    formula, table, _, _ = made_up(n, 6)
    extra = {"y": pl.col("y") + 10, "event": pl.col("y") > 0, "tens": pl.col("t") // 10}
    return formula + " + g", with_roles(table).with_columns(**extra)


def measure(name, data):
    """Seconds and bytes. Tracing slows the work, so it has its own run, which also warms up."""

    def make():
        if name in FITS:
            return data
        model = sw.ols(*data)
        model.tidy()
        return model

    call, made = CALLS.get(name) or (lambda data: FITS[name](*data).tidy()), make()
    tracemalloc.start()
    call(made)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = [after(make, call)().seconds]
    while len(times) < 3 and sum(times) < 0.5:
        times.append(after(make, call)().seconds)
    return min(times), most


def row(name, tables):
    measure(name, data_of(500))  # so that imports and compiling are not counted as memory
    times, peaks = zip(*(measure(name, data) for data in tables))
    steps = [max(b / a for a, b in pairwise(values)) for values in (times, peaks)]
    costs = [f"{shown(time)}, {peak / 1e6:.1f} MB" for time, peak in zip(times, peaks)]
    return [name, *costs, *(f"{step:.1f}x" for step in steps)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = [data_of(n) for n in SIZES]
    names = [name for name in FITS | CALLS if any(text in name for text in sys.argv[1:] or [""])]
    print_table(
        ["Rows x 10", *(f"{n:,}" for n in SIZES), "Time, worst step", "Memory, worst step"],
        [row(name, tables) for name in names],
    )
