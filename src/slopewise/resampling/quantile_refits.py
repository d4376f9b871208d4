"""The bootstrap of a quantile fit."""

from dataclasses import dataclass

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.fitting.quantile import problem, untied
from slopewise.numerics import Array, batched, simplex
from slopewise.numerics.factorisation import row_dots
from slopewise.resampling.engine import batch_size
from slopewise.resampling.grouped import Grouping, RowCounts


@dataclass(frozen=True, eq=False)
class QuantileRefits:
    """The simplex method on each replicate, from the data's own solution."""

    fit: Fit
    seed: int
    label: str
    grouping: Grouping | None
    columns: batched.Columns
    residual: Array
    prior: Array

    @classmethod
    def of(cls, fit: Fit, seed: int, label: str, grouping: Grouping | None) -> "QuantileRefits":
        z, residual, prior = problem(fit)
        return cls(fit, seed, label, grouping, batched.Columns.of(z), untied(residual), prior)

    @property
    def batch(self) -> int:
        return batch_size(self.fit.n, 60_000)

    def deviations(self, replicates: Array, units: Array) -> Array:
        counts = RowCounts(self.fit, self.seed, replicates, self.grouping)
        weights = (
            counts.of_rows(self.fit.design.head(self.fit.n), np.arange(len(replicates)))
            * self.prior
        )
        moves = np.empty((len(replicates), self.fit.rank))
        assert self.fit.estimator.tau is not None
        simplex.descend_each(self.columns.z, self.residual, weights, self.fit.estimator.tau, moves)
        return (
            units @ moves.T + 0 * batched.solve_all(self.columns.bordered(weights), units).variances
        )

    def variances(self, replicates: Array, units: Array) -> Array:
        """A constant: a density estimate in each resample adds more noise than it removes."""
        return np.repeat(self.observed_variances(units)[:, None], len(replicates), axis=1)

    def observed_variances(self, units: Array) -> Array:
        return row_dots(units, units) * self.fit.dispersion
