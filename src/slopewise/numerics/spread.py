"""How the spread of regression errors changes from row to row.

The log of the standard deviation is a penalised regression on the normal scores of the columns,
fitted by gamma quasi-likelihood to absolute residuals. Scores keep a far-out row from bending the
curve, and the penalty keeps it nearly flat until the data say otherwise.
"""

from dataclasses import dataclass

import numpy as np

from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile
from slopewise.numerics.factorisation import column_dots

_SCORE_KNOTS = 200
_BENDS = np.array([-1.8, -1.2, -0.6, 0.0, 0.6, 1.2, 1.8])
_SLOPE_PRIOR, _BEND_PRIOR = 0.4, 0.3  # standard deviations of the coefficients
_NOISE = 0.7  # variance of |e| / E|e|: 0.57 for normal errors and 1 for Laplace
_ROUNDS = 4


@dataclass(frozen=True)
class Scores:
    """Maps one column to normal scores, or to a standardised indicator if it has two values."""

    values: Array
    scores: Array

    @classmethod
    def of(cls, column: Array) -> "Scores":
        values, counts = np.unique(column, return_counts=True)
        if len(values) <= 2:
            return cls(values, 2 * (np.arange(len(values)) - 1 + counts[0] / len(column)))
        scores = normal_quantile((np.cumsum(counts) - counts / 2) / len(column))
        if len(values) > _SCORE_KNOTS:
            grid = np.unique(
                np.searchsorted(scores, np.linspace(scores[0], scores[-1], _SCORE_KNOTS))
            )
            values, scores = values[grid], scores[grid]
        return cls(values, scores)


def _features(maps: list[Scores], columns: Array) -> tuple[Array, Array]:
    """A constant, each column's scores and their bends; and the prior variance of each."""
    crowding = max(1.0, len(maps) / 4)
    parts, priors = [np.ones((1, columns.shape[1]))], [1e6]
    for order, (scores, column) in enumerate(zip(maps, columns)):
        score = np.interp(column, scores.values, scores.scores)
        share = crowding if order else 1.0
        parts.append(score[None])
        priors.append(_SLOPE_PRIOR**2 / share)
        if len(scores.values) > 2 and (order == 0 or len(maps) <= 12):
            parts.append(np.abs(score - _BENDS[:, None]) / 2)
            priors += [_BEND_PRIOR**2 / share] * len(_BENDS)
    return np.concatenate(parts), np.array(priors)


@dataclass(frozen=True)
class Spread:
    maps: list[Scores]
    coefficients: Array
    limits: tuple[float, float]
    standardised: Array  # residuals over their own standard deviation, with mean square 1

    def __call__(self, columns: Array) -> Array:
        """The standard deviation for each column of `columns`."""
        return np.exp(np.clip(self.coefficients @ _features(self.maps, columns)[0], *self.limits))


def _reweighted(z: Array, residual: Array, sd: Array) -> tuple[Array, Array]:
    """Residuals and 1 - leverage of the weighted refit, in which noisy rows smear less."""
    weighted = z / sd
    basis = np.linalg.inv(np.linalg.cholesky(weighted @ weighted.T)) @ weighted
    scaled = residual / sd
    return (scaled - (basis @ scaled) @ basis) * sd, 1 - column_dots(basis, basis)


def fit_spread(z: Array, residual: Array, columns: Array, trust: float = 1.0) -> Spread:
    """`z` spans the design with independent rows; the first of `columns` gets the freest curve.

    A `trust` under 1 flattens the result by that factor on the log scale.
    """
    maps = [Scores.of(column) for column in columns]
    features, priors = _features(maps, columns)
    typical = max(float(np.abs(residual).mean()), 1e-100)
    coefficients = np.zeros(len(features))
    coefficients[0] = np.log(typical)
    limits = (coefficients[0] - 6, coefficients[0] + 6)
    sd = np.full(len(residual), typical)
    for _ in range(_ROUNDS):
        refitted, slack = _reweighted(z, residual, sd)
        size = np.abs(refitted) / np.sqrt(np.maximum(slack, 1e-6))
        weight = np.maximum(slack, 0) / _NOISE
        for _ in range(2):
            excess = size / sd
            curvature = (features * (weight * np.maximum(excess, 1))) @ features.T + np.diag(
                1 / priors
            )
            penalty = np.r_[0, coefficients[1:] / priors[1:]]
            coefficients += np.linalg.solve(curvature, features @ (weight * (excess - 1)) - penalty)
            sd = np.exp(np.clip(coefficients @ features, *limits))
    if trust < 1:
        coefficients *= trust
        sd = sd**trust
        refitted, slack = _reweighted(z, residual, sd)
    free = slack > 1e-6
    standardised = refitted[free] / (sd[free] * np.sqrt(slack[free]))
    scale = max(float(np.sqrt(np.mean(standardised**2))), 1e-100)
    coefficients[0] += np.log(scale)
    limits = (float(np.log(sd.min() * scale)), float(np.log(sd.max() * scale)))
    return Spread(maps, coefficients, limits, standardised / scale)
