"""Coverage of every 95% interval, and the size of every 5% test, by simulation.

Run: python benchmarks/intervals.py [part ...] [--sets 4000]
Parts: rows, unseen, tests, clusters, time, logit, lad. Bootstraps get an eighth of the data sets.
"""

import argparse
import itertools
import warnings

import numpy as np
from scipy.signal import lfilter
from tables import on_all_cores, print_table

import slopewise as sw

REPS = 399
PREDICTORS = {
    "normal": lambda random, n: random.normal(size=n),
    "lognormal": lambda random, n: random.lognormal(size=n),
    "binary": lambda random, n: (np.arange(n) < max(3, n // 10)) * 1.0,
    "geometric": lambda random, n: 1.0 + random.geometric(0.5, n),
    "uniform": lambda random, n: random.uniform(size=n),
    "t(3)": lambda random, n: random.standard_t(3, n),
    "quarter": lambda random, n: (np.arange(n) < n // 4) * 1.0,
}
ERRORS = {
    "normal": lambda random, n: random.normal(size=n),
    "t(4)": lambda random, n: random.standard_t(4, n),
    "exponential": lambda random, n: random.exponential(size=n) - 1,
    "uniform": lambda random, n: random.uniform(-1, 1, n),
    "chi-squared(5)": lambda random, n: 5 - random.chisquare(5, n),
}
SPREADS = {
    "constant": lambda z, w: 1.0,
    "rising": lambda z, w: 0.5 + z,
    "falling": lambda z, w: 1 / (0.5 + z),
    "bowl": lambda z, w: 0.5 + np.abs(z - z.mean()),
    "by covariate": lambda z, w: np.exp(w / 2),
}
MEDIANS = {"normal": 0.0, "t(4)": 0.0, "exponential": np.log(2) - 1}


def grid(sizes, *choices):
    return list(itertools.product(sizes, *choices))


def independent(design, random, shift=0.0):
    """The slope of x is 0 in every simulation here, so a miss is also a false rejection."""
    n, predictor, error, spread = design
    x, w = PREDICTORS[predictor](random, n), random.normal(size=n)
    sd = SPREADS[spread]((x - x.min()) / x.std(ddof=1), w)
    return {"y": w + sd * (ERRORS[error](random, n) - shift), "x": x, "w": w}


def rows_model(design, random):
    return sw.ols("y ~ x + w", independent(design, random))


def cluster_model(design, random):
    count, level, uneven = design
    sizes = np.maximum(2, np.geomspace(1, uneven, count) * 24 / (1 + uneven)).astype(int)
    group = np.repeat(np.arange(count), random.permutation(sizes))
    x, error = random.normal(size=(2, count))[:, group] + random.normal(size=(2, len(group)))
    if level == "treatment":
        x = (group < max(2, count // 3)) * 1.0
    w = random.normal(size=len(x))
    return sw.ols("y ~ x + w", {"y": w + error, "x": x, "w": w, "g": group}, cluster="g")


def time_model(design, random):
    n, rho = design
    x, error = lfilter([1], [1, -rho], random.normal(size=(2, n + 100)))[:, 100:]
    w = random.normal(size=n)
    return sw.ols("y ~ x + w", {"y": w + error, "x": x, "w": w, "t": np.arange(n)}, time="t")


def logit_model(design, random):
    n, predictor, intercept = design
    x, w = PREDICTORS[predictor](random, n), random.normal(size=n)
    return sw.logit("y ~ x + w", {"y": intercept + w + random.logistic(size=n) > 0, "x": x, "w": w})


def lad_model(design, random):
    return sw.lad("y ~ x + w", independent(design, random, MEDIANS[design[2]]), se="kernel")


def ends(records):
    return records["conf_low"][1], records["conf_high"][1]


def theory(se, **options):
    return lambda m, drawn: ends(m.with_se(se, **options).records())


def resampled(method, interval):
    return lambda m, drawn: ends(drawn(method).summary(interval)[0])


def tested(p_value):
    """A test as an interval that holds 0 unless it rejects."""
    return lambda m, drawn: (np.inf, np.inf) if p_value(m) <= 0.05 else (-np.inf, np.inf)


def firth(m, drawn):
    return ends(sw.logit(m.formula, m.estimates.fit.design.table, firth=True).records())


def permuted(*term):
    return tested(lambda m: m.permutation_test(*term, reps=199, seed=1).p_values[0])


def null_model(design, random):
    data = independent(design, random)
    return sw.ols("y ~ x + w", data | {"y": data["y"] - data["w"]})


def bootstraps(*pairs):
    return {
        f"{method} bootstrap, {interval}": resampled(method, interval) for method, interval in pairs
    }


def theories(*names):
    return {name: theory(name) for name in names}


JOINT = tested(lambda m: m.test("x = 0, w = 1").p_value)
USUAL = grid((20, 50, 200), list(PREDICTORS)[:4], list(ERRORS)[:3], list(SPREADS)[:3])
PAIRS = [("pairs", kind) for kind in ("t", "equal_t", "percentile", "basic", "bca")]
OTHERS = [("wild", "t"), ("wild", "inverted"), ("residual", "t"), ("parametric", "t")]
PARTS = {
    "rows": (
        rows_model,
        USUAL,
        theories("classical", "HC0", "HC1", "HC2", "HC3", "HC4", "adaptive"),
        bootstraps(*PAIRS, *OTHERS),
    ),
    "unseen": (
        rows_model,
        grid((30, 100), list(PREDICTORS)[4:], list(ERRORS)[3:], ["constant", *list(SPREADS)[3:]]),
        theories("classical", "HC2", "adaptive"),
        {},
    ),
    "tests": (
        null_model,
        grid((20, 50, 200), list(PREDICTORS)[:3], ["normal", "exponential"], list(SPREADS)[:2]),
        {},
        {
            "classical F": tested(lambda m: m.estimates.using("classical").overall.p_value),
            "HC2 F (HTZ)": tested(lambda m: m.estimates.overall.p_value),
            "permutation, one term": permuted("x"),
            "permutation, whole model": permuted(),
            "permutation, max-t": tested(
                lambda m: m.permutation_test("each", reps=199, seed=1).p_adjusted.min()
            ),
        },
    ),
    "clusters": (
        cluster_model,
        grid((5, 10, 20, 50), ("continuous", "treatment"), (2, 10)),
        theories("classical", "CR1", "CR2", "CR3"),
        bootstraps(
            ("wild_cluster", "inverted"),
            ("wild_cluster", "t"),
            ("cluster", "t"),
            ("cluster", "percentile"),
        )
        | {"permutation": permuted("x"), "CR2 F (HTZ)": JOINT},
    ),
    "time": (
        time_model,
        grid((50, 200, 1000), (0, 0.5, 0.8)),
        theories("classical", "HAC") | {"HAC, lags=4": theory("HAC", lags=4), "HAC F": JOINT},
        bootstraps(("block", "t"), ("block", "percentile")),
    ),
    "logit": (
        logit_model,
        grid((50, 200), ("normal", "lognormal", "quarter"), (0, -1.5)),
        theories("classical", "HC2"),
        {
            "profile": lambda m, drawn: ends(m.records("profile")),
            "Firth": firth,
            "permutation": permuted("x"),
        }
        | bootstraps(("pairs", "t"), ("pairs", "percentile"), ("parametric", "t")),
    ),
    "lad": (
        lad_model,
        grid((30, 200), list(PREDICTORS)[:3], list(MEDIANS)[::2], list(SPREADS)[:2]),
        theories("classical", "nid", "kernel"),
        theories("robust")
        | bootstraps(("pairs", "t"), ("pairs", "percentile"))
        | {"permutation": permuted("x")},
    ),
}


def simulate(job):
    """For each method, its coverage and its median width against the classical interval."""
    part, number, sets, only = job
    warnings.simplefilter("ignore", sw.SlopewiseWarning)
    make, designs, quick, slow = PARTS[part]
    methods = {
        name: method
        for name, method in (quick | slow).items()
        if not only or name in only or name == "classical"
    }
    random, found = np.random.default_rng([number, *part.encode()]), {name: [] for name in methods}
    for index in range(sets if methods.keys() & quick.keys() else sets // 8):
        try:
            model, kept = make(designs[number], random), {}
        except sw.SlopewiseError:  # separated
            continue

        def drawn(method, model=model, kept=kept, index=index):
            return kept.get(method) or kept.setdefault(
                method, model.bootstrap(method, reps=REPS, seed=index)
            )

        low, high = theory("classical")(model, None)
        for name, method in methods.items():
            if name in quick or index < sets // 8:
                try:
                    own = method(model, drawn)
                except sw.SlopewiseError:
                    continue
                with np.errstate(all="ignore"):
                    found[name].append(
                        (own[0] <= 0 <= own[1], np.divide(own[1] - own[0], high - low))
                    )
    return {
        name: (100 * np.mean([hit for hit, _ in own]), np.median([width for _, width in own]))
        for name, own in found.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--sets", type=int, default=4000, help="data sets for each design")
    parser.add_argument("--only", action="append", help="a method's name, to run just that")
    arguments = parser.parse_args()
    for part in arguments.parts:
        designs = PARTS[part][1]
        found = on_all_cores(
            simulate, [(part, k, arguments.sets, arguments.only) for k in range(len(designs))]
        )
        textbook = [k for k, design in enumerate(designs) if design[2:] == ("normal", "constant")]
        rows = []
        for name in found[0]:
            coverage, width = np.array([one[name] for one in found]).T
            width = np.mean(width[textbook]) if textbook else np.nan
            worst = ", ".join(map(str, designs[coverage.argmin()]))
            summary = [
                f"{coverage.min():.0f}%",
                np.sum(coverage < 93),
                f"{np.abs(coverage - 95).mean():.2f}",
                f"{coverage.mean():.1f}%",
            ]
            rows.append([name, *summary, f"{width:.2f}" if np.isfinite(width) else "", worst])
        print_table(
            [
                f"{part} ({len(designs)} designs)",
                "Worst",
                "Under 93%",
                "Mean distance",
                "Mean",
                "Width",
                "Worst design",
            ],
            rows,
        )


if __name__ == "__main__":
    main()
