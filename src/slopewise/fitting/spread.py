"""The fitted variance function sigma(x) of a model."""

from dataclasses import dataclass

import numpy as np

from slopewise.design.blocks import Block
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.spread import Spread, fit_spread

_SAMPLE_CELLS = 400_000
_MOST_COLUMNS = 120


def spread_columns(fit: Fit, block: Block) -> Array:
    """What the spread may depend on: the fitted value, and each column unless they are many."""
    x = fit.design.matrix(block, fit.basis.shift)
    if fit.df_model == 1:
        return x[fit.slopes]
    centre = fit.effects[0] / fit.basis.root[0, 0] if fit.design.formula.intercept else 0.0
    # Rounding must not split rows that have the same fitted value.
    linear = ((fit.shifted_coefficients @ x) - centre).astype(np.float32).astype(float)
    return np.vstack([linear, x[fit.slopes]]) if 0 < fit.df_model <= _MOST_COLUMNS else linear[None]


@dataclass(frozen=True)
class VarianceFunction:
    fit: Fit
    spread: Spread

    def sd(self, block: Block) -> Array:
        """The error's standard deviation in each row, for a weight of 1."""
        return self.spread(spread_columns(self.fit, block))

    @property
    def shape(self) -> Array:
        """Residuals with the changing spread divided out."""
        return self.spread.standardised


def spread_sample(fit: Fit) -> Rows:
    """All rows, or a fixed sample of a large table."""
    return fit.sample(max(5_000, min(20_000, _SAMPLE_CELLS // fit.rank), 10 * fit.rank))


def variance_function(
    fit: Fit, rows: Rows | None = None, residual: Array | None = None, trust: float = 1.0
) -> VarianceFunction:
    """By default, of the fit's own residuals in its usual sample."""

    def fitted() -> VarianceFunction:
        own = rows or spread_sample(fit)
        errors = own.residual if residual is None else residual
        return VarianceFunction(
            fit, fit_spread(fit.span(own), errors, spread_columns(fit, own.block), trust)
        )

    return fitted() if rows else fit.memo.of(("spread", trust), fitted)
