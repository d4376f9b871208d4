"""What all covariances share. They live in the fit's orthonormal coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from slopewise.errors import listing
from slopewise.fitting.fit import Fit
from slopewise.numerics import Array
from slopewise.numerics.factorisation import column_dots, row_dots

Df = Callable[[Array], Array]


class Reference(Protocol):
    """How far the estimated variances can be trusted."""

    def df(self, directions: Array) -> Array:
        """Degrees of freedom for the t statistic along each row."""

    def joint(self, sets: Sequence[Array]) -> list[tuple[float, float]]:
        """For each set of orthonormal rows, a factor for its Wald F and the denominator df."""

    def df_in_bulk(self) -> Df | None:
        """`df` as a function that needs no rows, if one is affordable."""


@dataclass(frozen=True)
class FixedDf:
    value: float

    def df(self, directions: Array) -> Array:
        return np.full(len(directions), float(self.value))

    def joint(self, sets: Sequence[Array]) -> list[tuple[float, float]]:
        return [(1.0, self.value)] * len(sets)

    def df_in_bulk(self) -> Df:
        return self.df


@dataclass(frozen=True)
class WishartDf(FixedDf):
    """For a covariance that rests on few sums, whose noise inflates a joint test."""

    sums: float  # their degrees of freedom; what `value` lacks of them is an error of scale

    def joint(self, sets: Sequence[Array]) -> list[tuple[float, float]]:
        found = [hotelling(len(d), len(d) * (len(d) + 1) / self.sums) for d in sets]
        of_scale = max(1 / self.value - 1 / self.sums, 0)
        return [(factor, df / (1 + max(df, 0) * of_scale)) for factor, df in found]


@dataclass(frozen=True, eq=False)
class Covariance:
    name: str
    label: str
    matrix: Array
    reference: Reference
    notices: tuple[str, ...] = ()
    lags: int | None = None
    borrowing: "Borrowing | None" = None

    def borrowed(self, units: Array) -> Array:
        """The share of each direction that rests on the pooled variance."""
        return self.borrowing.share(units) if self.borrowing else np.zeros(len(units))

    def variances(self, directions: Array) -> Array:
        return np.maximum(column_dots(self.matrix @ directions.T, directions.T), 0)


def unit_rows(directions: Array) -> Array:
    lengths = np.sqrt(row_dots(directions, directions))
    return directions / np.where(lengths > 0, lengths, 1.0)[:, None]


def hotelling(size: int, total_variance: float) -> tuple[float, float]:
    """Pustejovsky and Tipton's HTZ: match a Wishart to the covariance's total variance."""
    df = size * (size + 1) / total_variance
    return (df - size + 1) / df, df - size + 1


def direction_pairs(directions: Array, most: int) -> tuple[Array, Array, Array]:
    """Pairs of rows, with weights such that a weighted sum over them is the sum over all pairs.

    Past `most` pairs they are a fixed sample in a random rotation, which evens out their sizes
    and leaves the total unchanged.
    """
    size = len(directions)
    first, second = np.triu_indices(size)
    if len(first) <= most:
        return directions[first], directions[second], np.where(first == second, 1.0, 2.0)
    # Probing the projection makes the sample independent of the basis that was passed in.
    probes = np.random.default_rng(0).standard_normal((2, most, directions.shape[1]))
    left, right = probes @ directions.T @ directions
    left, same = unit_rows(left), np.arange(most) < max(1, most // 4)
    right = unit_rows(right - left * row_dots(left, right)[:, None])
    weights = np.where(same, size / same.sum(), size * (size - 1) / (~same).sum())
    return left, np.where(same[:, None], left, right), weights


@dataclass(frozen=True)
class Borrowing:
    """Directions that have no residual of their own, and so borrow the pooled variance."""

    rows: Array
    df_residual: int

    def matrix(self, dispersion: float) -> Array:
        return dispersion * self.rows.T @ self.rows

    def share(self, units: Array) -> Array:
        return np.square(units @ self.rows.T).sum(axis=1)

    def df(self, inverse: Array, units: Array) -> Array:
        """Degrees of freedom from the other rows' 1 / df, and what borrowing adds to that."""
        share = self.share(units)
        inverse = inverse + share * (2 - share) / self.df_residual
        return np.clip(1 / np.maximum(inverse, 1e-300), 1.0, self.df_residual)

    def added_total_variance(self, directions: Array) -> float:
        part = directions @ self.rows.T
        share = part @ part.T
        trace, square = np.trace(share), np.square(share).sum()
        return float(2 * trace - square + trace * (2 * len(directions) - trace)) / self.df_residual

    def terms(self, fit: Fit) -> str:
        resting = self.share(unit_rows(fit.directions[fit.kept])) > 1e-8
        return listing((fit.design.names[k] for k in fit.kept[resting]), most=4)
