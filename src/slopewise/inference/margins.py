"""The intervals around predictions, for a mean or for one new row."""

import numpy as np

from slopewise.covariance.base import Df
from slopewise.design.blocks import Block
from slopewise.fitting.fit import Fit
from slopewise.fitting.spread import VarianceFunction
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile, t_critical
from slopewise.numerics.factorisation import row_dots, stepped_product

_EXACT_DF_WORK, _FEW_ROWS = 2e9, 64


def _df_by_distance(estimates: Estimates, most: int) -> Df:
    """Degrees of freedom like those of fitted rows that are as far from the centre."""
    fit, design = estimates.fit, estimates.fit.design
    block = design.take(np.union1d(design.sampled_rows(20_000), fit.extremes()[1].rows))
    directions = stepped_product(fit.basis.whitening.T, design.matrix(block, fit.basis.shift)).T
    order = np.argsort(row_dots(directions, directions))
    directions = directions[
        order[np.unique(len(order) - np.geomspace(1, len(order), most).astype(int))]
    ]
    # New rows may lie farther out than any fitted one.
    stretch = np.where(np.arange(fit.rank) < design.formula.intercept, 1, [[2], [8], [64]])
    directions = np.vstack([directions, directions[-1] * stretch])
    lengths, inverse = (
        row_dots(directions, directions),
        1 / estimates.covariance.reference.df(directions),
    )
    return lambda new: 1 / np.interp(row_dots(new, new), lengths, inverse)


def df_for(estimates: Estimates, count: float) -> Df:
    """Exact where that is affordable for `count` new rows."""
    fit, reference = estimates.fit, estimates.covariance.reference
    most = max(_FEW_ROWS, int(_EXACT_DF_WORK / (fit.n * fit.rank * (10 + min(fit.rank, 40)))))
    if count > _FEW_ROWS and (in_bulk := reference.df_in_bulk()):
        return in_bulk
    return reference.df if count <= most else _df_by_distance(estimates, most)


def error_quantiles(shape: Array, level: float) -> tuple[float, float]:
    """Bounds for a new standardised error, from those seen.

    Order statistics at (n + 1) p cover at the stated rate on average. A sample too small to have
    them that far out borrows the tails of Student's t.
    """
    tail, count = (1 - level) / 2, len(shape)
    low, high = np.quantile(shape, [tail, 1 - tail], method="weibull")
    trust = min(1.0, (count + 1) * tail / 2)
    textbook = float(t_critical(level, max(count - 2, 1)))
    if trust < 1:
        low, high = (
            trust * end + (1 - trust) * sign * max(textbook, sign * end)
            for sign, end in ((-1, low), (1, high))
        )
    return float(low), float(high)


def spread_trust(fit: Fit) -> float:
    """A spread fitted to few rows is mostly noise, and would make some intervals too short."""
    return fit.df_residual**2 / (fit.df_residual**2 + 30**2)


def _spread_parameters(fit: Fit) -> float:
    """About how many parameters the fitted spread spends; each makes the errors seen look smaller.

    Its penalty relaxes as rows accrue. The constants were set by simulated coverage.
    """
    return 1 + min(fit.df_model, 12) * min(0.9 * (1 + fit.n / 40) ** 0.5, 3.0) * spread_trust(fit)


def _individual_margins(
    estimates: Estimates,
    spread: VarianceFunction | None,
    block: Block,
    mean_margin: Array,
    weights: Array,
) -> tuple[Array, Array]:
    fit, level = estimates.fit, estimates.level
    if spread is None:
        own = t_critical(level, fit.df_residual) * np.sqrt(fit.dispersion / weights)
        return np.hypot(own, mean_margin), np.hypot(own, mean_margin)
    sd = spread.sd(block) / np.sqrt(weights)
    low, high = error_quantiles(spread.shape, level)
    middle = float(np.median(spread.shape))
    allowance = 1 + _spread_parameters(fit) / (2 * fit.df_residual) * normal_quantile(
        (1 + level) / 2
    )
    below = np.hypot((middle - low) * sd * allowance, mean_margin) - middle * sd
    return below, np.hypot((high - middle) * sd * allowance, mean_margin) + middle * sd


def predict_block(
    estimates: Estimates,
    block: Block,
    interval: str | None,
    *,
    spread: VarianceFunction | None = None,
    weights: Array | None = None,
    df: Df | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The linear predictor, its bounds, and each row's squared distance from the data's centre."""
    fit = estimates.fit
    x = fit.design.matrix(block, fit.basis.shift)
    directions = stepped_product(fit.basis.whitening.T, x).T
    linear = fit.offset + fit.shifted_coefficients @ x
    if fit.basis.aliased.any():
        linear[~fit.basis.estimable(fit.design.matrix(block).T)] = np.nan
    below = above = np.full(block.size, np.nan)
    if interval:
        std_error = np.sqrt(estimates.covariance.variances(directions))
        below = above = std_error * t_critical(
            estimates.level, (df or df_for(estimates, block.size))(directions)
        )
    if interval == "prediction":
        weights = np.ones(block.size) if weights is None else weights
        below, above = _individual_margins(estimates, spread, block, below, weights)
    return linear, linear - below, linear + above, row_dots(directions, directions)
