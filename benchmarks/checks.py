"""How often check() cries wolf on harmless data, and how often it finds a planted fault.

Run: python benchmarks/checks.py [--sets 200]
"""

import argparse
import warnings

import numpy as np
from scipy.signal import lfilter
from tables import on_all_cores, print_table

import slopewise as sw

SIZES = (20, 50, 200, 1_000, 10_000, 100_000)


def harmless(kind, n, random):
    x, w = random.normal(size=(2, n))
    error = random.normal(size=n)
    if kind == "t(8) errors":
        error = random.standard_t(8, n)
    elif kind == "slight skew":
        error = random.gamma(16, size=n) / 4
    elif kind == "lognormal x":
        x = random.lognormal(size=n)
    elif kind == "correlation 0.6":
        w = 0.6 * x + 0.8 * w
    elif kind == "slight fan":
        error *= np.exp(0.05 * x)
    elif kind == "slight curve":
        error += 0.04 * x**2
    data = {"y": 1 + x + 0.5 * w + error, "x": x, "w": w, "g": np.resize(["a", "b", "c"], n)}
    return "y ~ x + w" + " + g" * (kind == "a factor"), data, {}


def faulty(kind, n, random):
    """Each fault is large enough to matter, which in 20 rows means very large."""
    boost = 1 + 40 / n
    x, error = random.uniform(-1.7, 1.7, n), random.normal(size=n)
    formula, options, w = "y ~ x", {}, random.normal(size=n)
    if kind == "curve":
        error += 0.6 * boost * x**2
    elif kind == "fan":
        error *= np.exp(0.45 * boost * x)
    elif kind == "skew":
        error = np.exp(error * min(0.7 * boost, 1.4))
    elif kind == "one far row":
        x[0] = 1.5 * np.sqrt(n)
        error[0] = -1.5 * x[0]
    elif kind == "masked group":
        group = max(3, n // 20)
        x[:group] = random.normal(6, 0.2, group)
        error[:group] -= 11
    elif kind == "near copy":
        formula, w = "y ~ x + w", x + 0.1 * w
    elif kind == "drift":
        x, error = lfilter([1], [1, -min(0.55 * boost, 0.95)], random.normal(size=(2, n + 50)))[
            :, 50:
        ]
        options = {"time": "t"}
    return formula, {"y": 1 + x + error, "x": x, "w": w, "t": np.arange(n)}, options


HARMLESS = (
    "normal",
    "t(8) errors",
    "slight skew",
    "lognormal x",
    "correlation 0.6",
    "slight fan",
    "slight curve",
    "a factor",
)
FAULTS = {
    "curve": "linearity",
    "fan": "equal_variance",
    "skew": "normality",
    "one far row": "influence",
    "masked group": "influence",
    "near copy": "collinearity",
    "drift": "independence",
}


def verdicts(job):
    kind, n, sets = job
    warnings.simplefilter("ignore", sw.SlopewiseWarning)
    random, found = np.random.default_rng([n, *kind.encode()]), []
    for _ in range(max(6, sets // (1 + n // 1500))):
        formula, data, options = (faulty if kind in FAULTS else harmless)(kind, n, random)
        found.append(
            {f.condition: f.verdict for f in sw.ols(formula, data).check(**options).findings}
        )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sets", type=int, default=200, help="data sets per cell; fewer for large n"
    )
    sets = parser.parse_args().sets
    jobs = [(kind, n, sets) for kind in (*HARMLESS, *FAULTS) for n in SIZES]
    found = {job[:2]: result for job, result in zip(jobs, on_all_cores(verdicts, jobs))}

    def share(kinds, n, test):
        return f"{np.mean([test(kind, one) for kind in kinds for one in found[kind, n]]):.0%}"

    def alarmed(kind, one):
        return any(v == "serious" for name, v in one.items() if name != FAULTS.get(kind))

    def seen(kind, one):
        return one[FAULTS[kind]] in ("serious", "minor")

    sizes = [f"{n:,}" for n in SIZES]
    rows = [[kind, *(share([kind], n, alarmed) for n in SIZES)] for kind in HARMLESS]
    print_table(
        ["False 'serious', n =", *sizes],
        [*rows, ["all", *(share(HARMLESS, n, alarmed) for n in SIZES)]],
    )
    rows = [
        [f"{kind} ({FAULTS[kind]})", *(share([kind], n, seen) for n in SIZES)] for kind in FAULTS
    ]
    print_table(["Found, n =", *sizes], [*rows, ["all", *(share(FAULTS, n, seen) for n in SIZES)]])
    rows = [[kind, *(share([kind], n, alarmed) for n in SIZES)] for kind in FAULTS]
    print_table(["'Serious' under another name too, n =", *sizes], rows)


if __name__ == "__main__":
    main()
