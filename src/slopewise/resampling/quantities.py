"""What a bootstrap can follow: coefficients, contrasts, predictions, R-squared or a function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.design import cluster_codes
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.hypotheses import parse_hypothesis, usable_contrasts
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio
from slopewise.numerics.factorisation import row_dots
from slopewise.sources.files import open_table


@dataclass(frozen=True)
class Quantities:
    names: Sequence[str]
    values: Array
    directions: Array  # their gradients in the fit's orthonormal coordinates
    linear: bool = True
    influence: Callable[[Rows], Array] | None = None  # each row's, if the gradient does not give it

    @property
    def lengths(self) -> Array:
        return np.linalg.norm(self.directions, axis=1)

    def acceleration(self, fit: Fit, method: str) -> Array:
        """BCa's skewness term, from the jackknife. Symmetric errors make it 0."""
        if method not in ("pairs", "cluster"):
            return np.zeros(len(self.names))
        influence = self.influence or (
            lambda rows: self.directions @ rows.z * (rows.residual / rows.slack)
        )
        if method == "cluster":
            count = fit.design.clusters
            sums = _power_sums(fit.sums_by(count, cluster_codes, influence))
        else:
            count, sums = fit.n, fit.fold(lambda rows: _power_sums(influence(rows)))
        mean, square, cube = sums / count  # the mean is near 0, so nothing cancels
        skewness = ratio(cube - 3 * mean * square + 2 * mean**3, np.abs(square - mean**2) ** 1.5)
        return np.nan_to_num(skewness / (6 * count**0.5), posinf=0, neginf=0)


def _power_sums(values: Array) -> Array:
    squares = values * values
    return np.array([values.sum(axis=1), squares.sum(axis=1), row_dots(squares, values)])


def coefficients(fit: Fit) -> Quantities:
    return Quantities(fit.design.names, fit.estimates, fit.directions)


def stated(fit: Fit, text: str) -> tuple[Quantities, float, set[str]]:
    """The one combination in `text`, its null value, and any direction that it states."""
    contrasts, null, sides = parse_hypothesis(text, fit.design)
    usable_contrasts(fit, contrasts, text)
    if len(contrasts) > 1:
        raise SlopewiseError(
            f"{quoted(text)} holds {len(contrasts)} quantities. Give one at a time."
        )
    return (
        Quantities([text], fit.combine(contrasts), fit.basis.directions(contrasts)),
        float(null[0]),
        sides,
    )


def combinations(fit: Fit, texts: Sequence[str]) -> Quantities:
    if not texts:
        raise SlopewiseError("Name a combination of coefficients, such as 'a - b'.")
    parts = [stated(fit, text) for text in texts]
    values = np.array([one.values[0] - constant for one, constant, _ in parts])
    return Quantities(texts, values, np.vstack([one.directions for one, _, _ in parts]))


def predictions(fit: Fit, new: Any) -> Quantities:
    table = open_table(new, fit.design.formula.predictors)
    block = fit.design.encode(table)
    x, at = fit.design.matrix(block).T, block[Role.POSITION]
    values, directions = np.full(table.size, np.nan), np.zeros((table.size, fit.rank))
    values[at], directions[at] = (
        np.where(fit.basis.estimable(x), fit.combine(x), np.nan),
        fit.basis.directions(x),
    )
    return Quantities(
        [f"row {name}" for name in table.row_labels(np.arange(table.size))], values, directions
    )


@dataclass(frozen=True)
class _RSquaredInfluence:
    fit: Fit

    def __call__(self, rows: Rows) -> Array:
        fit, first = self.fit, int(self.fit.design.formula.intercept)
        about_mean = fit.effects[first:] @ rows.z[first:] + rows.residual
        return (fit.deviance / fit.null_deviance * about_mean**2 - rows.residual**2)[None]


def r_squared(fit: Fit) -> Quantities:
    value = np.array([1 - fit.deviance / fit.null_deviance])
    return Quantities(["R-squared"], value, np.zeros((1, fit.rank)), False, _RSquaredInfluence(fit))


def applied(
    base: Quantities, draws: Array, function: Callable[[Mapping[str, float]], Any], name: str | None
) -> tuple[Quantities, Array]:
    """A function's values at the estimates, and its deviations over the draws."""

    def at(point: Array) -> list[float]:
        answer = function(dict(zip(base.names, point)))
        return list(answer.values()) if isinstance(answer, Mapping) else [answer]

    first = function(dict(zip(base.names, base.values)))
    own_name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "statistic")
    names = list(map(str, first)) if isinstance(first, Mapping) else [name or own_name]
    values = np.array(at(base.values), float)
    if values.ndim != 1:
        raise SlopewiseError("The function must return one number, or a dict of numbers.")
    with np.errstate(all="ignore"):
        deviations = np.array([at(draw) for draw in draws], float).T - values[:, None]
        steps = 1e-4 * np.nan_to_num(np.nanmax(np.abs(np.nan_to_num(draws - base.values)), axis=0))
        slopes = [
            np.subtract(at(base.values + step), at(base.values - step)) for step in np.diag(steps)
        ]
        gradient = np.nan_to_num(np.array(slopes).T / (2 * steps))
    return Quantities(names, values, gradient @ base.directions, linear=False), deviations
