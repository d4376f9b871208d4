"""Tail areas and quantiles, from `scipy.special` because `scipy.stats` is slow to import."""

from typing import Any

import numpy as np
from scipy import special

from slopewise.numerics import Array

ALTERNATIVES = ("two-sided", "less", "greater")


def _finite(df: Any) -> Any:
    """Infinite degrees of freedom mean the normal curve, which this matches to every digit."""
    return np.minimum(df, 1e18)


def t_quantile(probability: Any, df: Any) -> Array:
    return special.stdtrit(_finite(df), probability)


def t_critical(level: float, df: Any) -> Array:
    tail = (1 - level) / 2
    if np.size(df) < 2_000 or level < 0.5:
        return -t_quantile(tail, df)
    # A quantile takes microseconds, but is a very smooth function of 1 / df.
    inverse = 1 / _finite(np.asarray(df, float))
    if not (low := inverse.min()) < (high := inverse.max()) * (1 - 1e-12) <= 1:
        return (
            -t_quantile(tail, df)
            if low != high
            else np.full(inverse.shape, -t_quantile(tail, 1 / low))
        )
    degree = 6 if high < 0.002 else 24
    curve = np.polynomial.Chebyshev.interpolate(
        lambda x: np.log(-t_quantile(tail, 1 / x)), degree, [low, high]
    )
    return np.exp(curve(inverse))


def t_p_value(statistic: Any, df: Any, alternative: str = "two-sided") -> Array:
    if alternative == "two-sided":
        return 2 * special.stdtr(_finite(df), -np.abs(statistic))
    return special.stdtr(_finite(df), statistic if alternative == "less" else -statistic)


def t_density(x: Array, df: float) -> Array:
    df = min(df, 1e7)
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(df * np.pi) / 2
    return np.exp(constant - (df + 1) / 2 * np.log1p(x * x / df))


def chi2_p_value(statistic: Any, df: Any) -> Any:
    return special.chdtrc(df, np.maximum(statistic, 0))


def chi2_critical(level: float, df: float) -> float:
    return float(special.chdtri(df, 1 - level))


def f_p_value(statistic: float, df: float, df_denominator: float) -> float:
    if df_denominator > 1e12:
        return float(chi2_p_value(statistic * df, df))
    return float(special.fdtrc(df, df_denominator, statistic))


def normal_quantile(probability: Any) -> Any:
    return special.ndtri(probability)


def normal_cdf(x: Any) -> Any:
    return special.ndtr(x)


def ratio(numerator: Any, denominator: Any) -> Any:
    """Division that gives infinity or NaN without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(numerator, denominator)
