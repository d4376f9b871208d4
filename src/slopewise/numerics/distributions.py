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
    return -t_quantile((1 - level) / 2, df)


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
