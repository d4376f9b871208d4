"""Covariances of a quantile fit, which need the density of the errors at that quantile.

"classical", "nid" and "kernel" are R's `summary.rq` with "iid", "nid" and "ker". Like it,
they scale each row by its whole weight, of which the fit's rows carry only the root.
"""

from dataclasses import replace

import numpy as np

from slopewise.covariance.base import Covariance, FixedDf, Reference, WishartDf
from slopewise.covariance.clustered import clustered
from slopewise.covariance.rowwise import exact_borrowing
from slopewise.covariance.satterthwaite import Satterthwaite
from slopewise.design.blocks import Role
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.common import root_weights
from slopewise.fitting.fit import Fit
from slopewise.fitting.least_squares import LeastSquares
from slopewise.fitting.quantile import minimise, problem, signs, tame_distance, typical_size
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile

# Differences cover better but take two more fits; with many rows the kernel is as good.
_DIFFERENCE_ROWS = 20_000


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
    return _density(np.clip(residual / width, -15, 15)) / width


def _difference_densities(z: Array, residual: Array, weights: Array, tau: float) -> Array:
    """Hendricks and Koenker's: from the gap between the fits at two nearby quantiles."""
    width = _inside(tau, _bandwidth(tau, len(residual)))
    above, below = (minimise(z, residual, weights, tau + shift)[0] for shift in (width, -width))
    gap = (above - below) @ z
    apart = gap > 1e-8 * typical_size(residual)
    return apart * 2 * width / np.where(apart, gap, 1.0)


def _clustered_meat(fit: Fit, scores: Array) -> Array:
    if (count := fit.design.clusters) < 2:
        raise SlopewiseError(
            f"The cluster column {quoted(fit.design.specification.cluster)} has one value. "
            "Leave it out."
        )
    sums = np.array([np.bincount(fit.design.whole(Role.CLUSTER), line) for line in scores])
    return sums @ sums.T * count / (count - 1) * (fit.n - 1) / fit.df_residual


def _of_signs(fit: Fit, scores: Array) -> Covariance:
    """CR2 of least squares on the scores, in the fit's own basis. They are its residuals."""
    nothing = np.zeros_like(fit.coefficients)
    as_least_squares = replace(
        fit,
        design=fit.design.with_response(scores),
        estimator=LeastSquares(),
        shifted_coefficients=nothing,
        offset=0.0,
        dispersion=float(np.mean((scores * root_weights(fit.design)) ** 2)),
        arrays=None,
    )
    return clustered(as_least_squares, "CR2")


def _curvature(
    name: str, z: Array, residual: Array, weights: Array, tau: float
) -> tuple[Array, str]:
    """Z' diag(density) Z, and whose estimate of the density it uses."""
    if name == "nid" or (name != "kernel" and len(residual) <= _DIFFERENCE_ROWS):
        curvature = (z * (_difference_densities(z, residual, weights, tau) * weights)) @ z.T
        if np.linalg.cond(curvature) < 1e12:
            return curvature, "Hendricks-Koenker sandwich"
        if name == "nid":
            raise SlopewiseError(
                "se='nid' finds no density here, as happens with many ties. Use se='robust'."
            )
    unit = weights if name == "kernel" else 1.0
    density = _kernel_densities(residual * unit, tau) * unit
    return (z * (density * weights)) @ z.T, "Powell kernel sandwich"


def quantile_covariance(fit: Fit, name: str) -> Covariance:
    tau = fit.estimator.tau
    assert tau is not None
    z, residual, weights = problem(fit)
    far = tame_distance(fit) * weights
    residual, weighted = np.clip(residual, -far, far), fit.design.specification.weights
    spread = (z * weights**2) @ z.T if weighted else np.eye(fit.rank)
    reference: Reference = FixedDf(fit.df_residual)
    if name == "classical":
        variance = tau * (1 - tau) * _sparsity(residual * weights, fit.rank, tau) ** 2
        return Covariance(name, "classical", variance * np.linalg.inv(spread), reference)
    curvature, label = _curvature(name, z, residual, weights, tau)
    meat = tau * (1 - tau) * spread
    notices: tuple[str, ...] = ()
    if name == "CR2":
        of_signs = _of_signs(fit, signs(residual, tau))
        meat, reference, notices = of_signs.matrix, of_signs.reference, of_signs.notices
        label += f", {of_signs.label}"
    elif name == "CR1":
        meat = _clustered_meat(fit, z * (weights * signs(residual, tau)))
        reference = WishartDf(fit.design.clusters - 1, fit.design.clusters - 1)
        label += f", {fit.design.clusters:,} clusters of {fit.design.specification.cluster}"
    elif name == "robust" and fit.n <= _DIFFERENCE_ROWS:
        reference = Satterthwaite(fit, exact_borrowing(fit)[0])
        label += " with Bell-McCaffrey df"
    bread = np.linalg.pinv(curvature, hermitian=True, rcond=0)
    return Covariance(name, label, bread @ meat @ bread, reference, notices)
