"""Bootstrap intervals and the p-values that go with them, for one quantity at a time."""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_cdf, normal_quantile, ratio
from slopewise.resampling.engine import share_error, simulated_p, tail_count


@dataclass(frozen=True)
class Interval:
    conf_low: float = np.nan
    conf_high: float = np.nan
    p_value: float = np.nan
    simulation_error: float = np.nan  # standard error of the less certain end


def _quantiles(ordered: Array, shares: list[float]) -> tuple[list[float], float]:
    """Order statistics at (B + 1) x share, and the larger of their simulation errors."""
    count, at = len(ordered), np.array(shares)
    step = 2 * share_error(at, count)
    places = np.clip((count + 1) * np.array([at, at - step, at + step]) - 1, 0, count - 1).round(9)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    with np.errstate(invalid="ignore"):
        values = np.where(below == above, below, below + (above - below) * (places % 1))
        return values[0].tolist(), float(np.max(values[2] - values[1]) / 4)


def _two_sided(ordered: Array, value: float) -> float:
    fewer = min(tail_count(ordered, value), tail_count(-ordered, -value))
    return min(1.0, 2 * simulated_p(fewer, len(ordered)))


def symmetric_t(estimate: float, std_error: float, statistics: Array, level: float) -> Interval:
    sizes = np.sort(np.abs(statistics))
    (critical,), error = _quantiles(sizes, [level])
    p_value = simulated_p(tail_count(sizes, abs(ratio(estimate, std_error))), len(sizes))
    return Interval(
        estimate - critical * std_error, estimate + critical * std_error, p_value, error * std_error
    )


def equal_tailed_t(estimate: float, std_error: float, statistics: Array, level: float) -> Interval:
    """With a standard error of 1 and plain deviations, this is the basic interval."""
    ordered = np.sort(statistics)
    (low, high), error = _quantiles(ordered, [(1 - level) / 2, (1 + level) / 2])
    p_value = _two_sided(ordered, ratio(estimate, std_error))
    return Interval(
        estimate - high * std_error, estimate - low * std_error, p_value, error * std_error
    )


def opened(found: Interval, estimate: float, std_error: float) -> Interval:
    """A resample that is fitted exactly has an infinite t, which rounding makes merely huge."""
    for end, limit in ("conf_low", -np.inf), ("conf_high", np.inf):
        if abs(getattr(found, end) - estimate) > 1e6 * std_error > 0:
            found = replace(found, **{end: limit, "simulation_error": np.nan})
    return found


def basic(estimate: float, deviations: Array, level: float) -> Interval:
    spread = float(deviations.std()) or 1.0
    return equal_tailed_t(estimate, spread, deviations / spread, level)


def percentile(estimate: float, deviations: Array, level: float) -> Interval:
    return basic(estimate, -deviations, level)


def bca(estimate: float, deviations: Array, acceleration: float, level: float) -> Interval | None:
    """Efron's bias-corrected and accelerated interval, or None where it is not defined."""
    ordered = np.sort(deviations)
    count = len(ordered)
    tie = 1e-5 * ordered.std()  # the precision of a draw
    bias = normal_quantile((np.sum(ordered < -tie) + np.sum(ordered <= tie)) / (2 * count))
    shifted = bias + normal_quantile(np.array([(1 - level) / 2, (1 + level) / 2]))
    if ordered[0] == ordered[-1] or not np.isfinite(bias) or np.any(acceleration * shifted >= 1):
        return None
    shares = normal_cdf(bias + shifted / (1 - acceleration * shifted))
    (low, high), error = _quantiles(ordered, shares.tolist())
    at_zero = normal_quantile((np.sum(ordered < -estimate) + 0.5) / (count + 1)) - bias
    tail = normal_cdf(-abs(at_zero / max(1 + acceleration * at_zero, 1e-9) - bias))
    return Interval(estimate + low, estimate + high, max(2 * float(tail), 1 / (count + 1)), error)
