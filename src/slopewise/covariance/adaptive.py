"""HC2 under a fitted variance function instead of a constant one.

With S the fitted variances and M = I - H, the residuals have covariance V = M S M. Each squared
residual is scaled by S_ii / V_ii, which makes the sandwich unbiased if S is right and leaves it
consistent if not. The critical value then allows for three things:

- the Satterthwaite degrees of freedom under S;
- skewed errors, through the second-order Edgeworth term of a studentised mean;
- the share rho of the variance estimate that moves with the estimate itself, which shortens the
  tails of t.

The weights on these were chosen by simulation; see `benchmarks/intervals.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from slopewise.covariance.base import Covariance, Reference, unit_rows
from slopewise.covariance.rowwise import heteroskedastic
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.fitting.spread import VarianceFunction, variance_function
from slopewise.numerics import Array
from slopewise.numerics.distributions import t_critical
from slopewise.numerics.factorisation import column_dots, dots, row_dots
from slopewise.numerics.parallel import Memo, spans

_AFFORDABLE_WORK = 4e9


@dataclass(frozen=True, eq=False)
class _Working:
    fit: Fit
    spread: VarianceFunction
    mean: float  # of the fitted variances
    expected: Array  # Z' S Z, with S relative to that mean
    skewness: float
    plain: Reference
    _known: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def of(cls, fit: Fit, spread: VarianceFunction, plain: Reference) -> "_Working":
        def step(rows: Rows) -> tuple[Array, Array]:
            sd = spread.sd(rows.block)
            return sd @ sd, dots(rows.z * sd**2, rows.z)

        total, expected = fit.fold(step)
        mean, skewness = (
            float(total) / fit.n,
            float(np.mean((spread.shape - spread.shape.mean()) ** 3)),
        )
        return cls(
            fit, spread, mean, expected / mean if mean else np.eye(fit.rank), skewness, plain
        )

    def variance(self, rows: Rows) -> Array:
        def fitted() -> Array:
            return (
                self.spread.sd(rows.block) ** 2 / self.mean
                if self.mean
                else np.ones(rows.block.size)
            )

        return (
            fitted()
            if self.fit.design.streams
            else self._known.of((rows.block.start, rows.block.size), fitted)
        )

    def residual_variance(self, rows: Rows) -> Array:
        own = self.variance(rows)
        return own * (1 - 2 * rows.leverage) + column_dots(self.expected @ rows.z, rows.z)

    def inflation(self, rows: Rows) -> Array:
        regular = rows.slack < np.inf
        return regular * self.variance(rows) / np.where(regular, self.residual_variance(rows), 1.0)

    def _moments(self, units: Array, crossed: bool) -> tuple[Array, Array, Array]:
        """For each direction: the skewness of its estimate, rho, and 1 / df of the rest."""
        rank, pulled = self.fit.rank, units @ self.expected
        total = row_dots(pulled, units)

        def step(rows: Rows) -> tuple[Array, ...]:
            s, own = self.variance(rows), self.residual_variance(rows)
            a = units @ rows.z
            w, shared = a * a * self.inflation(rows), a * s - pulled @ rows.z
            y, both = w * shared, np.vstack([rows.z, rows.z * s])
            diagonal = (w * w) @ (s * (2 * own - s) if crossed else own**2)
            products = np.array([(both * line) @ both.T for line in w]) if crossed else np.zeros(1)
            return a**3 @ s**1.5, row_dots(y, shared), (y * y) @ s, y @ both.T, diagonal, products

        cubes, moving, squares, images, spread, products = self.fit.fold(step)
        if crossed:  # V = S + [Z, SZ] K [Z, SZ]'
            eye = np.eye(rank)
            turned = products @ np.block([[self.expected, -eye], [-eye, 0 * eye]])
            spread = spread + (turned * turned.mT).sum(axis=(1, 2))
        plain, weighted = images[:, :rank], images[:, rank:]
        through = squares + row_dots(plain @ self.expected - 2 * weighted, plain)
        rho = np.minimum(moving / total**2, 0.99)
        rest = np.maximum(spread / total**2 - 2 * through / total**3 + rho**2, 0) / (1 - rho) ** 2
        return self.skewness * cubes / total**1.5, rho, rest

    def df(self, directions: Array) -> Array:
        """Degrees of freedom whose 95% critical value is the corrected one."""
        fit, units = (
            self.fit,
            unit_rows(np.where(directions.any(axis=1, keepdims=True), directions, 1.0)),
        )
        crossed = 4 * fit.n * fit.rank**2 * len(units) <= _AFFORDABLE_WORK
        parts = [self._moments(units[part], crossed) for part in spans(len(units), 128)]
        skewness, rho, rest = map(np.concatenate, zip(*parts))
        rows = fit.df_residual + 3
        critical = t_critical(
            0.95, 1 / np.clip(0.75 * rest + (0.5 + 70 / rows) * skewness**2, 1e-12, 1.5)
        )
        trusted = 0.62 * rho * rows / (rows + 58)
        critical /= np.sqrt(1 - trusted + trusted * critical**2)
        return special.stdtridf(
            0.975, np.maximum(critical, t_critical(0.95, min(fit.df_residual, 1e6)))
        )

    def joint(self, sets: Sequence[Array]) -> list[tuple[float, float]]:
        return self.plain.joint(sets)

    def df_in_bulk(self) -> None:
        return None


def adaptive(fit: Fit) -> Covariance:
    plain = heteroskedastic(fit, "HC2")
    working = _Working.of(fit, variance_function(fit), plain.reference)

    def step(rows: Rows) -> Array:
        scores = rows.z * (rows.residual * np.sqrt(working.inflation(rows)))
        return dots(scores, scores)

    assert plain.borrowing
    matrix = fit.fold(step) + plain.borrowing.matrix(fit.dispersion)
    label = "HC2 under a fitted variance function"
    return Covariance("adaptive", label, matrix, working, plain.notices, borrowing=plain.borrowing)
