"""New responses like the user's, for which the fitted coefficients are the truth."""

from collections.abc import Callable

import numpy as np

from slopewise.covariance.choice import dependence
from slopewise.covariance.serial import Periods
from slopewise.design.blocks import Role
from slopewise.design.design import cluster_codes
from slopewise.fitting.fit import Fit
from slopewise.fitting.spread import variance_function
from slopewise.numerics import Array, streams
from slopewise.numerics.distributions import normal_quantile
from slopewise.numerics.factorisation import column_dots

Simulate = Callable[[np.random.Generator], Array]


def _dependent(fit: Fit, errors: Array, shape: Array) -> tuple[Simulate, str]:
    """Errors of variance 1 that are tied by cluster or over time as the data's are."""
    tied, n = dependence(fit.design.specification), fit.n
    if tied is None:
        return lambda random: random.choice(shape, n), ""
    if tied == "cluster":
        codes = fit.design.whole(Role.CLUSTER)
        sizes, totals = np.bincount(codes), np.bincount(codes, errors)
        # Fitting soaks up part of what a cluster shares; the sums of z say how much.
        lengths = fit.sums_by(len(sizes), cluster_codes, lambda rows: rows.z)
        pairs = sizes @ (sizes - 1) - (column_dots(lengths, lengths) @ sizes - fit.rank)
        share = float(
            np.clip((totals @ totals - errors @ errors) / max(pairs, 1) / errors.var(), 0, 0.95)
        )
        return (
            lambda random: (
                share**0.5 * random.standard_normal(len(sizes))[codes]
                + (1 - share) ** 0.5 * random.choice(shape, n)
            ),
            f", with a correlation of {share:.2f} within clusters",
        )
    from scipy.signal import lfilter  # slow to import

    periods = Periods.of(fit)
    places, count = periods(fit.design.head(n)), len(periods)
    series = np.bincount(places, errors) / np.bincount(places)
    rho = float(series[1:] @ series[:-1] / (series @ series))
    rho = float(np.clip(rho + (1 + 3 * rho) * fit.rank / count, -0.95, 0.97))
    common = min(1.0, series.var() / errors.var())

    def simulate(random: np.random.Generator) -> Array:
        path = lfilter([(1 - rho**2) ** 0.5], [1, -rho], random.choice(shape, count + 200))[200:]
        return common**0.5 * path[places] + (1 - common) ** 0.5 * random.choice(shape, n)

    return simulate, f", with a correlation of {rho:.2f} from one time to the next"


def world_of(fit: Fit) -> tuple[Simulate, str]:
    """A way to draw new responses for which the fitted coefficients are the truth."""
    linear, residual = fit.gather(2, lambda rows: [rows.linear, rows.residual])
    if not fit.traits.has_errors:
        normal = normal_quantile((np.arange(4096) + 0.5) / 4096)
        errors, words = _dependent(fit, residual, normal)
        limit = normal_quantile(fit.estimator.mean(linear))
        return lambda random: (errors(random) < limit).astype(
            float
        ), f"the fitted probabilities{words}"
    spread = variance_function(fit)
    sd = fit.design.gather(1, lambda block: [spread.sd(block)])[0]
    errors, words = _dependent(fit, residual / sd, spread.shape - spread.shape.mean())
    if fit.design.specification.weights:
        sd = sd / np.sqrt(fit.design.whole(Role.WEIGHTS))
    if tau := fit.estimator.tau:
        linear = linear - sd * np.quantile(
            [errors(streams.generator(k)) for k in range(1 + 50_000 // fit.n)], tau
        )
    return (
        lambda random: linear + sd * errors(random),
        f"the fitted spread and residual shape{words}",
    )
