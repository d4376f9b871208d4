"""The studentised range, for many pairs at once; SciPy's takes milliseconds for each."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from slopewise.numerics import Array
from slopewise.numerics.distributions import t_critical
from slopewise.numerics.interpolation import from_even_grid
from slopewise.numerics.parallel import spans

_WIDEST = 40.0


@functools.lru_cache(maxsize=16)
def _range_tail(groups: int) -> Callable[[Array], Array]:
    """P(range of `groups` standard normals > w), by the trapezoid rule on the maximum."""
    widths = np.linspace(0, _WIDEST, 801)[:, None]
    top = widths / 2 + np.linspace(-9, 9, 181)
    below = special.ndtr(top)
    share = np.minimum(special.ndtr(top - widths) / below, 1 - 1e-16)
    outside = -np.expm1((groups - 1) * np.log1p(-share))
    density = groups * np.exp(-top * top / 2) / np.sqrt(2 * np.pi) * below ** (groups - 1)
    log_tail = from_even_grid(0, _WIDEST, np.log((density * outside).sum(axis=1) * 0.1))
    return lambda width: np.exp(log_tail(np.minimum(width, _WIDEST)))


def tukey_p_value(statistic: Array, df: Array, groups: int) -> Array:
    """P(the largest pairwise |t| among `groups` means exceeds |statistic|)."""
    p_values = np.empty(len(statistic))
    for part in spans(len(statistic), 2048):
        size, nu = np.abs(statistic[part, None]), np.minimum(df[part, None], 1e9)
        # Integrate over log(s / sigma), on a grid that reaches the peak of a far tail.
        spread = np.sqrt(0.5 / nu)
        low = -0.5 * np.log1p(np.minimum(size, 1e8) ** 2 / nu) - 8 * spread - 22 / nu
        log_s = low + (np.minimum(8 * spread, 2.5) - low) * np.linspace(0, 1, 400)
        weight = np.exp(nu * (log_s - np.expm1(2 * log_s) / 2))
        tail = _range_tail(groups)(np.sqrt(2) * size * np.exp(log_s))
        p_values[part] = (weight * tail).sum(axis=1) / weight.sum(axis=1)
    return np.minimum(p_values, 1.0)


def tukey_critical(level: float, df: Array, groups: int) -> Array:
    """The |t| that all pairs stay under with probability `level`, by the secant method."""
    distinct, index = np.unique(df, return_inverse=True)

    def excess(log_t: Array) -> Array:
        return np.log(tukey_p_value(np.exp(log_t), distinct, groups) / (1 - level))

    here = np.log(t_critical(1 - (1 - level) / (groups * (groups - 1) / 2), distinct))
    before = here - 0.05
    error_before = excess(before)
    for _ in range(30):
        error = excess(here)
        moving = np.abs(error) > 1e-11
        if not moving.any():
            break
        step = np.zeros_like(here)
        step[moving] = (error * (here - before))[moving] / (error - error_before)[moving]
        before, error_before, here = here, error, here - step
    return np.exp(here)[index]
