"""Resampling jobs, and the best that an expert writes by hand in NumPy."""

import numpy as np
import statsmodels.formula.api as smf
from scipy import stats
from tables import Job, made_up, same_spread
from wildboottest.wildboottest import wildboottest

import slopewise as sw

PAIRS_SHAPES = [
    (50, 2, 10_000),
    (157, 2, 10_000),
    (60, 8, 10_000),
    (506, 13, 10_000),
    (2_000, 30, 2_000),
    (10_000, 10, 2_000),
    (100_000, 3, 256),
    (100_000, 20, 256),
    (100_000, 30, 256),
]
OTHER_SHAPES = [(50, 2, 10_000), (506, 13, 10_000), (10_000, 10, 2_000), (100_000, 30, 256)]


def batches(reps, n):
    size = max(32, 1_000_000 // n)
    return [min(size, reps - start) for start in range(0, reps, size)]


def numpy_pairs(x, y, reps, groups=None, length=1):
    """bincount for counts, one product with the rows' outer products, and a batched solve."""
    random, p = np.random.default_rng(1), x.shape[1]
    both, (first, second) = np.vstack([x.T, y]), np.triu_indices(p + 1)
    products = (both[first] * both[second]).T
    if groups is not None:
        products = np.column_stack([np.bincount(groups, column) for column in products.T])
    if length > 1:
        products = sum(np.roll(products, -lag, axis=0) for lag in range(length))
    n, draws = len(products), []
    for size in batches(reps, n):
        picks = (
            random.integers(n, size=(size, n // length), dtype=np.int32)
            + n * np.arange(size)[:, None]
        )
        counts = np.bincount(picks.ravel(), minlength=size * n).reshape(size, n)
        gram = np.empty((size, p + 1, p + 1))
        gram[:, first, second] = gram[:, second, first] = counts.astype(float) @ products
        draws.append(np.linalg.solve(gram[:, :p, :p], gram[:, :p, p:])[..., 0])
    return np.concatenate(draws)


def numpy_errors(x, y, reps, method, groups=None):
    random, n = np.random.default_rng(1), len(y)
    solver = np.linalg.solve(x.T @ x, x.T)
    estimate = solver @ y
    residual = y - x @ estimate
    adjusted = residual / np.sqrt(1 - np.einsum("ij,ji->i", x, solver))
    scores = solver * adjusted
    if groups is not None:
        scores = np.array([np.bincount(groups, line) for line in scores])
    units = scores.shape[1]
    deviations = {
        "residual": lambda size: (
            (adjusted - adjusted.mean())[random.integers(n, size=(size, n), dtype=np.int32)]
            @ solver.T
        ),
        "wild": lambda size: (
            (2.0 * random.integers(2, size=(size, units), dtype=np.int8) - 1) @ scores.T
        ),
        "parametric": lambda size: (
            random.standard_normal((size, n)) @ solver.T * residual.std(ddof=len(solver))
        ),
    }[method]
    return estimate + np.concatenate([deviations(size) for size in batches(reps, units)])


def numpy_permutation(x, y, reps):
    """Freedman-Lane with the HC2 t statistic of the first slope."""
    random, q = np.random.default_rng(1), np.linalg.qr(np.roll(x, -2, axis=1))[0]
    reduced = y - q[:, :-1] @ (q[:, :-1].T @ y)
    weights, draws = q[:, -1] ** 2 / (1 - np.square(q).sum(axis=1)), []
    weights *= ((1 - 1 / len(y)) / (1 - q[:, -1] ** 2)) ** 4
    for size in batches(reps, len(y)):
        errors = random.permuted(np.tile(reduced, (size, 1)), axis=1)
        effects = errors @ q
        draws.append(effects[:, -1] / np.sqrt(np.square(errors - effects @ q.T) @ weights))
    return np.concatenate(draws)


def shaped(shapes):
    for n, p, reps in shapes:
        formula, table, x, y = made_up(n, p)
        yield f"{n:,} x {p}, {reps:,}", sw.ols(formula, table), x, y, reps


def draws(model, method, reps, **options):
    return lambda: model.bootstrap(method, reps=reps, seed=1, **options).draws


def pairs():
    for name, model, x, y, reps in shaped(PAIRS_SHAPES):
        yield Job(
            name,
            draws(model, "pairs", reps),
            "tuned NumPy",
            lambda x=x, y=y, reps=reps: numpy_pairs(x, y, reps),
            same_spread,
        )


def t_interval():
    for name, model, _, _, reps in shaped(OTHER_SHAPES):
        yield Job(
            name,
            lambda m=model, reps=reps: m.bootstrap(reps=reps, seed=1).tidy(),
            "our own draws",
            draws(model, "pairs", reps),
            None,
            "0.33x",
        )


def fixed_design():
    for name, model, x, y, reps in shaped(OTHER_SHAPES):
        for method in ("residual", "wild", "parametric"):
            yield Job(
                f"{method}, {name}",
                draws(model, method, reps),
                "batched NumPy",
                lambda a=(x, y, reps, method): numpy_errors(*a),
                same_spread,
            )
        yield Job(
            f"permutation, {name}",
            lambda m=model, reps=reps: m.permutation_test("x1", reps=reps, seed=1).draws,
            "batched NumPy",
            lambda a=(x, y, reps): numpy_permutation(*a),
            same_spread,
        )


def dependent():
    formula, table, x, y = made_up(5_000, 8)
    groups = np.arange(5_000) // 10
    clustered, timed = (
        sw.ols(formula, table, cluster=groups),
        sw.ols(formula, table, time=np.arange(5_000)),
    )
    shape = "5,000 x 8, 9,999"
    yield Job(
        f"cluster, {shape}",
        draws(clustered, "cluster", 9_999),
        "tuned NumPy",
        lambda: numpy_pairs(x, y, 9_999, groups),
        same_spread,
    )
    yield Job(
        f"wild cluster, {shape}",
        draws(clustered, None, 9_999),
        "batched NumPy",
        lambda: numpy_errors(x, y, 9_999, "wild", groups),
        same_spread,
    )
    yield Job(
        f"block, {shape}",
        draws(timed, None, 9_999, block_length=20),
        "tuned NumPy",
        lambda: numpy_pairs(x, y, 9_999, length=20),
        same_spread,
    )


def p_values():
    formula, table, x, y = made_up(500, 5)
    table = table.with_columns(y=np.random.default_rng(3).normal(size=500))
    model, theirs = sw.ols(formula, table), smf.ols(formula, table.to_pandas())
    yield Job(
        "wild bootstrap p-value, 500 x 5, 9,999",
        lambda: model.bootstrap("wild", seed=1).test("x1 = 0")["p_value"][0],
        "wildboottest",
        lambda: wildboottest(theirs, param="x1", B=9_999, seed=1, show=False)["p-value"].iloc[0],
        lambda a, b: abs(a - b) < 0.04,
        "10x",
    )
    x, y = np.random.default_rng(2).normal(size=(2, 366))
    simple, centred = sw.ols("y ~ x", {"x": x, "y": y}), x - x.mean()
    yield Job(
        "permutation p-value, 366, 100,000",
        lambda: simple.permutation_test("x", reps=100_000, seed=1)["p_value"][0],
        "SciPy, raw slope",
        lambda: (
            stats.permutation_test(
                (y,),
                lambda v, axis: v @ centred,
                permutation_type="pairings",
                n_resamples=100_000,
                batch=2_000,
                vectorized=True,
            ).pvalue
        ),
        lambda a, b: abs(a - b) < 0.04,
        "4x",
    )


GROUPS = {group.__name__: group for group in (pairs, t_interval, fixed_design, dependent, p_values)}
