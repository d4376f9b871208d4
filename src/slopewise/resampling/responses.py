"""Bootstraps that keep the design and draw new errors: residual, wild and parametric."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.covariance.base import Covariance
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.numerics import Array, streams
from slopewise.resampling.engine import batch_size, fold_batches, for_one_pass, stream_blocks


def error_scale(fit: Fit) -> float:
    return float(np.sqrt(fit.dispersion)) or 1.0


@dataclass(frozen=True, eq=False)
class NewErrors(ABC):
    """A refit is then one product with the errors. They are in units of `error_scale`."""

    fit: Fit
    seed: int

    @abstractmethod
    def fill(self, out: Array, replicates: Array, block: int, rows: Rows, part: slice) -> None:
        """Write the errors of one block of rows."""

    @property
    def batch(self) -> int:
        return for_one_pass(self.fit, self._at_once, self.fit.rank)

    @property
    def _at_once(self) -> int:
        fewest = 32 if self.fit.n <= streams.BLOCK else 64 if self.fit.n < 60_000 else 256
        return batch_size(min(self.fit.n, streams.BLOCK), 800_000, fewest)

    def _weighted_sums(
        self, replicates: Array, weights: Callable[[Rows], Array], refit: Array | None = None
    ) -> Array:
        """Sums of the errors or, given the `refit` coefficients, of the squared residuals."""
        # Each sum is on its own scale, so single precision is ample, except where a refit cancels.
        precision: Any = np.float32 if self.fit.n >= 20 * self.fit.rank else np.float64

        def step(rows: Rows, batch: slice) -> Array:
            table, own = weights(rows).astype(precision), replicates[batch]
            total = np.zeros((len(table), len(own)))
            for block, part in stream_blocks(rows):
                errors = np.empty((len(own), part.stop - part.start), precision)
                self.fill(errors, own, block, rows, part)
                if refit is not None:
                    errors -= refit[:, batch].T.astype(precision) @ rows.z[:, part].astype(
                        precision
                    )
                    errors *= errors
                total += table[:, part] @ errors.T
            return total

        return fold_batches(self.fit, replicates, self._at_once, step)

    def deviations(self, replicates: Array, units: Array) -> Array:
        return self._weighted_sums(replicates, lambda rows: units @ rows.z) * error_scale(self.fit)

    def residual_squares(self, replicates: Array, weights: Callable[[Rows], Array]) -> Array:
        """Weighted sums of each replicate's squared residuals."""
        refit = self._weighted_sums(replicates, lambda rows: rows.z)
        return self._weighted_sums(replicates, weights, refit) * error_scale(self.fit) ** 2

    def pooled_weights(self, rows: Rows) -> Array:
        return np.full((1, rows.block.size), 1 / self.fit.df_residual)


@dataclass(frozen=True, eq=False)
class Residuals(NewErrors):
    """Errors are picked from a pool and, if `sd` is given, scaled to each row's own spread."""

    pool: Array
    sd: Array | None = None
    label: str = "residual bootstrap"

    @classmethod
    def of(cls, fit: Fit, seed: int) -> "Residuals":
        fit.design.hold("The residual bootstrap", "Use method='wild' or 'pairs', which stream.", 4)
        adjusted, leverage = fit.gather(
            2, lambda rows: [rows.residual / np.sqrt(rows.slack), rows.leverage]
        )
        pool = adjusted[leverage < FULL_LEVERAGE]
        return cls(fit, seed, (pool - pool.mean()) / error_scale(fit))

    def fill(self, out: Array, replicates: Array, block: int, rows: Rows, part: slice) -> None:
        start = block * streams.BLOCK
        sd = np.ones(out.shape[1]) if self.sd is None else self.sd[start : start + out.shape[1]]
        streams.fill_picks(out, self.seed, replicates, block, self.pool, sd)

    def variances(self, replicates: Array, units: Array) -> Array:
        return np.repeat(self.residual_squares(replicates, self.pooled_weights), len(units), axis=0)

    def observed_variances(self, units: Array) -> Array:
        return np.full(len(units), self.fit.dispersion)


@dataclass(frozen=True, eq=False)
class Wild(NewErrors):
    """Each row keeps its own leverage-adjusted residual, times a random weight."""

    robust: Covariance
    webb: bool

    @property
    def label(self) -> str:
        return f"wild bootstrap with {'Webb' if self.webb else 'Rademacher'} weights"

    def fill(self, out: Array, replicates: Array, block: int, rows: Rows, part: slice) -> None:
        own = rows.residual[part] / np.sqrt(rows.slack[part]) / error_scale(self.fit)
        own[rows.leverage[part] >= FULL_LEVERAGE] = 1.0  # borrow the pooled variance
        streams.fill_multipliers(out, self.seed, replicates, block, own, self.webb)

    def variances(self, replicates: Array, units: Array) -> Array:
        def weights(rows: Rows) -> Array:
            return np.vstack([np.square(units @ rows.z) / rows.slack, self.pooled_weights(rows)])

        sums = self.residual_squares(replicates, weights)
        return sums[:-1] + self.robust.borrowed(units)[:, None] * sums[-1]

    def observed_variances(self, units: Array) -> Array:
        return self.robust.variances(units)


@dataclass(frozen=True, eq=False)
class NormalErrors:
    """With normal errors a refit is exactly normal and its variance chi-squared: no rows needed."""

    fit: Fit
    seed: int
    label: str = "parametric bootstrap with normal errors"
    batch: int = 2_048

    def deviations(self, replicates: Array, units: Array) -> Array:
        random = streams.generator(self.seed, int(replicates[0]), 0)
        return (
            units
            @ random.standard_normal((len(replicates), self.fit.rank)).T
            * self.fit.dispersion**0.5
        )

    def variances(self, replicates: Array, units: Array) -> Array:
        random, df = streams.generator(self.seed, int(replicates[0]), 1), self.fit.df_residual
        return np.tile(
            random.chisquare(df, len(replicates)) / df * self.fit.dispersion, (len(units), 1)
        )

    def observed_variances(self, units: Array) -> Array:
        return np.full(len(units), self.fit.dispersion)
