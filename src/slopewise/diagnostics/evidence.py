"""The usual tests, on all rows, as in R's lmtest and stats. They inform but never decide."""

from collections.abc import Callable

import numpy as np

from slopewise.diagnostics.findings import Measure
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.distributions import (
    chi2_p_value,
    f_p_value,
    normal_cdf,
    normal_quantile,
    ratio,
)
from slopewise.numerics.factorisation import dots

_WHITE_WORK = 4e9


def _explained(
    fit: Fit, lines: Callable[[Rows], list[Array]], first: int
) -> tuple[float, float, int]:
    """Regress the last line on the others: the gain after the `first`, the rest, and its df."""

    def step(rows: Rows) -> Array:
        table = np.vstack(lines(rows))
        return dots(table, table)

    return _from_products(fit.fold(step), first)


def _from_products(gram: Array, first: int) -> tuple[float, float, int]:
    scale = np.sqrt(gram.diagonal()).clip(1e-150)
    gram = gram / np.outer(scale, scale)
    left = gram[first:, first:] - gram[first:, :first] @ np.linalg.solve(
        gram[:first, :first], gram[:first, first:]
    )
    strength, axes = np.linalg.eigh(left[:-1, :-1])
    real = strength > 1e-11
    gain = float(np.sum((axes.T @ left[:-1, -1])[real] ** 2 / strength[real]))
    return gain, max(float(left[-1, -1]) - gain, 0.0), int(real.sum())


def _standard_fitted(fit: Fit) -> Callable[[Rows], Array]:
    linear = fit.sample(2_000).linear
    centre, spread = linear.mean() * fit.design.formula.intercept, linear.std() or 1.0
    return lambda rows: (rows.linear - centre) / spread


def reset(fit: Fit) -> list[Measure]:
    """Ramsey's test, with the squares and cubes of the fitted values."""
    fitted = _standard_fitted(fit)

    def lines(rows: Rows) -> list[Array]:
        x = fitted(rows)
        square = x * x if rows.root is None else x * x * rows.root
        return [rows.z, square, square * x, rows.residual]

    gain, rest, df = _explained(fit, lines, fit.rank)
    if not 0 < df < fit.df_residual:
        return []
    statistic = float(ratio(gain / df, rest / (fit.df_residual - df)))
    return [Measure("RESET", statistic, f_p_value(statistic, df, fit.df_residual - df))]


def variance_tests(fit: Fit) -> list[Measure]:
    """Koenker's form: n times the R-squared of the squared residuals on some features."""
    fitted, first = _standard_fitted(fit), int(fit.design.formula.intercept)
    count = fit.rank * (fit.rank + 1) // 2
    in_full = count < min(fit.n - 1, 400) and fit.n * count**2 <= _WHITE_WORK

    def step(rows: Rows) -> Array:
        z = (rows.z if rows.root is None else rows.z / rows.root)[first:]
        # Adding z keeps a product that is only rounding, as of two levels, from counting.
        products = (z[k] * (z[: k + 1] + fit.n**-0.5) for k in range(len(z)))
        more = products if in_full else [fitted(rows), fitted(rows) ** 2]
        table = np.vstack([np.ones(rows.block.size), z, *more, rows.residual**2])
        return dots(table, table)

    gram, tests = fit.fold(step), []
    plain = np.r_[: fit.rank - first + 1, -1]
    white = (
        ("White", np.arange(len(gram))) if in_full else ("White (on fitted values)", np.r_[0, -3:0])
    )
    for name, lines in (("Breusch-Pagan", plain), white):
        gain, rest, df = _from_products(gram[np.ix_(lines, lines)], 1)
        statistic = fit.n * float(ratio(gain, gain + rest))
        if 0 < df < fit.n - 1:
            tests.append(Measure(name, statistic, float(chi2_p_value(statistic, df))))
    return tests


def shapiro_wilk(residual: Array) -> Measure:
    """Royston's (1992) approximation, for up to 5,000 values; SciPy's is slow to import."""
    ordered = np.sort(residual[:: -(-len(residual) // 5_000)])
    n = len(ordered)
    scores, u = normal_quantile((np.arange(1, n + 1) - 0.375) / (n + 0.25)), n**-0.5
    ends = scores[:-3:-1] / np.linalg.norm(scores) + [
        np.polyval([-2.706056, 4.434685, -2.07119, -0.147981, 0.221157, 0], u),
        np.polyval([-3.582633, 5.682633, -1.752461, -0.293762, 0.042981, 0], u),
    ]
    ends = ends[: 1 + (n > 5)]
    inner = scores[len(ends) : -len(ends)]
    weights = np.r_[-ends, inner / np.linalg.norm(inner) * np.sqrt(1 - 2 * ends @ ends), ends[::-1]]
    statistic = min(float(ratio((weights @ ordered) ** 2, n * ordered.var())), 1 - 1e-15)
    distance = np.log1p(-statistic)
    if n < 12:
        distance = -np.log(max(0.459 * n - 2.273 - distance, 1e-99))
        mean, log_sd = (
            np.polyval([-6.714e-4, 0.025054, -0.39978, 0.544], n),
            np.polyval([-0.0020322, 0.062767, -0.77857, 1.3822], n),
        )
    else:
        mean, log_sd = (
            np.polyval([0.0038915, -0.083751, -0.31082, -1.5861], np.log(n)),
            np.polyval([0.0030302, -0.082676, -0.4803], np.log(n)),
        )
    return Measure("Shapiro-Wilk", statistic, float(normal_cdf((mean - distance) / np.exp(log_sd))))


def serial_tests(fit: Fit, order: Array) -> list[Measure]:
    """Durbin and Watson's statistic, and Breusch and Godfrey's test of one lag."""
    residual = fit.gather(1, lambda rows: [rows.residual])[0]
    ordered, lagged = residual[order], np.zeros(fit.n)
    lagged[order[1:]] = ordered[:-1]
    gain, rest, _ = _explained(
        fit, lambda rows: [rows.z, lagged[rows.place], rows.residual], fit.rank
    )
    statistic = fit.n * float(ratio(gain, gain + rest))
    return [
        Measure(
            "Durbin-Watson", float(ratio(np.square(np.diff(ordered)).sum(), ordered @ ordered))
        ),
        Measure("Breusch-Godfrey", statistic, float(chi2_p_value(statistic, 1))),
    ]
