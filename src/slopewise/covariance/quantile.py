"""Covariances of a quantile fit, which need the density of the errors at that quantile.

"classical", "nid" and "kernel" are R's `summary.rq` with "iid", "nid" and "ker". Like it,
they scale each row by its whole weight, of which the fit's rows carry only the root.
"""

import numpy as np

from slopewise.covariance.base import Covariance, FixedDf
from slopewise.covariance.clustered import cluster_count
from slopewise.design.blocks import Role
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.fitting.quantile import minimise, problem, signs, typical_size, untied
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile

_BOOTSTRAP_WORK = 200_000  # rows x rank^2 up to which "robust" resamples
_BOOTSTRAP_REPS = 400


def _density(x: Array) -> Array:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def _bandwidth(tau: float, n: int) -> float:
    """Hall and Sheather's, on the scale of probability."""
    x = normal_quantile(tau)
    return float(
        (normal_quantile(0.975) ** 2 * 1.5 * _density(x) ** 2 / (2 * x * x + 1) / n) ** (1 / 3)
    )


def _inside(tau: float, width: float) -> float:
    while not width < min(tau, 1 - tau):
        width /= 2
    return width


def _sparsity(residual: Array, rank: int, tau: float) -> float:
    """The slope of the residuals' quantile function near zero."""
    n = len(residual)
    on_line = int(np.sum(np.abs(residual) <= 1e-9 * typical_size(residual)))
    count = max(rank + 1, int(np.ceil(n * _bandwidth(tau, n))))
    ranks = np.arange(min(on_line, n - 2), min(on_line + count + 1, n))
    nearest = np.sort(residual[np.argsort(np.abs(residual), kind="stable")[ranks]])
    line = np.array([np.ones(len(ranks)), (ranks + 1) / (n - rank)])
    return float(minimise(line, nearest, np.ones(len(ranks)), 0.5)[0][1])


def _kernel_densities(residual: Array, tau: float) -> Array:
    width = _inside(tau, _bandwidth(tau, len(residual)))
    first, third = np.quantile(residual, [0.25, 0.75])
    spread = min(residual.std(ddof=1), (third - first) / 1.34)
    if spread <= 1e-9 * typical_size(residual):  # most rows lie on the line
        spread = np.abs(residual).mean() + 1e-100
    width = (normal_quantile(tau + width) - normal_quantile(tau - width)) * spread
    return _density(np.clip(residual / width, -30, 30)) / width


def _difference_densities(z: Array, residual: Array, weights: Array, tau: float) -> Array:
    """Hendricks and Koenker's: from the gap between the fits at two nearby quantiles."""
    width = _inside(tau, _bandwidth(tau, len(residual)))
    above, below = (minimise(z, residual, weights, tau + shift)[0] for shift in (width, -width))
    gap = (above - below) @ z
    apart = gap > 1e-8 * typical_size(residual)
    return apart * 2 * width / np.where(apart, gap, 1.0)


def _resampled(z: Array, residual: Array, weights: Array, tau: float, units: Array) -> Array:
    """The covariance of refits under exponential weights, which never lose a rare level."""
    from slopewise.numerics.simplex import descend_each  # Numba is slow to import

    mass = np.random.default_rng(0).standard_exponential((_BOOTSTRAP_REPS, units.max() + 1))
    moves = np.empty((_BOOTSTRAP_REPS, len(z)))
    descend_each(z, untied(residual), np.ascontiguousarray(mass[:, units] * weights), tau, moves)
    return np.atleast_2d(np.cov(moves[np.isfinite(moves[:, 0])].T))


def quantile_covariance(fit: Fit, name: str) -> Covariance:
    tau: float = fit.estimator.tau  # type: ignore[attr-defined]
    z, residual, weights = problem(fit)
    df: float = fit.df_residual
    if name == "classical":
        variance = tau * (1 - tau) * _sparsity(residual * weights, fit.rank, tau) ** 2
        matrix = variance * np.linalg.inv((z * weights**2) @ z.T)
        return Covariance(name, "classical", matrix, FixedDf(df))
    label, meat = "Powell's kernel sandwich", tau * (1 - tau) * (z * weights**2) @ z.T
    if name == "CR1":
        count, scores = cluster_count(fit), z * (weights * signs(residual, tau))
        if count < 2:
            raise SlopewiseError(
                f"The cluster column {quoted(fit.design.specification.cluster)} has one value. "
                "Leave it out."
            )
        sums = np.array([np.bincount(fit.design.whole(Role.CLUSTER), line) for line in scores])
        meat, df = sums @ sums.T * count / (count - 1) * (fit.n - 1) / df, count - 1
        label += f", {count:,} clusters of {fit.design.specification.cluster}"
    if name == "nid":
        label, density = (
            "Hendricks and Koenker's sandwich",
            _difference_densities(z, residual, weights, tau),
        )
    elif name == "kernel":
        density = _kernel_densities(residual * weights, tau) * weights
    else:
        density = _kernel_densities(residual, tau)
    curvature = (z * (density * weights)) @ z.T
    if np.linalg.cond(curvature) > 1e12:
        raise SlopewiseError(
            f"se={quoted(name)} finds no density here, as happens with many ties. Use se='robust'."
        )
    bread = np.linalg.inv(curvature)
    matrix = bread @ meat @ bread
    if name == "robust" and fit.n * fit.rank**2 <= _BOOTSTRAP_WORK:
        resampled = _resampled(z, residual, weights, tau, np.arange(fit.n))
        matrix, label = (matrix + resampled) / 2, "mean of kernel and bootstrap covariances"
    return Covariance(name, label, matrix, FixedDf(df))
