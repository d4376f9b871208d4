"""Predictions for new rows, with intervals and a flag for extrapolation."""

import numpy as np

from slopewise.design.blocks import Block, Role, cut
from slopewise.document.formats import short
from slopewise.errors import Caution, SlopewiseError, choose, counted, listing, rows_named
from slopewise.fitting.fit import FULL_LEVERAGE, Fit, Rows
from slopewise.fitting.spread import VarianceFunction, variance_function
from slopewise.inference.estimates import Estimates
from slopewise.inference.response_mean import ResponseMean
from slopewise.inference.scales import response_scale
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile, t_critical
from slopewise.numerics.factorisation import column_dots, row_dots
from slopewise.sources.columns import Numbers, date_text
from slopewise.sources.table import Table

_EXACT_DF_WORK = 2e9


def _outside_ranges(fit: Fit, block: Block) -> tuple[Array, list[str]]:
    outside, reasons = np.zeros(block.size, bool), []
    for request in fit.design.predictors:
        if isinstance(column := fit.design.encoding.columns[request], Numbers):
            seen = fit.design.whole(request)
            low, high = seen.min(), seen.max()
            if (beyond := (block[request] < low) | (block[request] > high)).any():
                spell = date_text if column.is_date else short
                reasons.append(
                    f"{request[0]} is outside its fitted range, {spell(low)} to {spell(high)}"
                )
                outside |= beyond
    return outside, reasons


def _farthest(fit: Fit) -> float:
    """The largest squared distance of a fitted row from the centre, in the design's own metric.

    Rows with a level of their own are passed over: they would excuse every other combination.
    """

    def step(rows: Rows) -> float:
        x = fit.design.matrix(rows.block, fit.basis.shift)
        z = fit.basis.whitening.T @ x
        return float(column_dots(z, z)[rows.leverage < FULL_LEVERAGE].max(initial=0))

    return fit.fold(step, max)


def _df(estimates: Estimates, directions: Array) -> Array:
    """Degrees of freedom for each row. For very many, those of the most similar of a sample."""
    fit, reference = estimates.fit, estimates.covariance.reference
    most = max(64, int(_EXACT_DF_WORK / (fit.n * fit.rank * (10 + min(fit.rank, 40)))))
    if len(directions) <= most or estimates.is_classical:
        return reference.df(directions)
    length = row_dots(directions, directions)
    order = np.argsort(length)
    picked = order[np.unique(len(order) - np.geomspace(1, len(order), most).astype(int))]
    return 1 / np.interp(length, length[picked], 1 / reference.df(directions[picked]))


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


def _trust(fit: Fit) -> float:
    """A spread fitted to few rows is mostly noise, and would make some intervals too short."""
    return fit.df_residual**2 / (fit.df_residual**2 + 30**2)


def _spread_parameters(fit: Fit) -> float:
    """About how many parameters the fitted spread spends; each makes the errors seen look smaller.

    Its penalty relaxes as rows accrue. The constants were set by simulated coverage.
    """
    return 1 + min(fit.df_model, 12) * min(0.9 * (1 + fit.n / 40) ** 0.5, 3.0) * _trust(fit)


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


def _new_weights(fit: Fit, new: Table, notices: list[str]) -> Array:
    name = fit.design.specification.weights
    if name is None:
        return np.ones(new.size)
    if name not in new.names:
        notices.append(Caution(f"The new data have no weights ({name}), so each row has weight 1."))
        return np.ones(new.size)
    column = new.column(name, "numbers")
    if not isinstance(column, Numbers) or np.any(column.values <= 0):
        raise SlopewiseError(f"In the new data, the weights {name} must be numbers above 0.")
    return column.values


def predict_block(
    estimates: Estimates,
    block: Block,
    interval: str | None,
    *,
    spread: VarianceFunction | None = None,
    weights: Array | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The linear predictor, its bounds, and each row's squared distance from the data's centre."""
    fit = estimates.fit
    x = fit.design.matrix(block).T
    directions = fit.basis.directions(x)
    linear = np.where(fit.basis.estimable(x), fit.combine(x), np.nan)
    below = above = np.full(block.size, np.nan)
    if interval:
        std_error = np.sqrt(estimates.covariance.variances(directions))
        below = above = std_error * t_critical(estimates.level, _df(estimates, directions))
    if interval == "prediction":
        weights = np.ones(block.size) if weights is None else weights
        below, above = _individual_margins(estimates, spread, block, below, weights)
    return linear, linear - below, linear + above, row_dots(directions, directions)


def predict(
    estimates: Estimates, new: Table, interval: str | None, scale: str
) -> tuple[dict[str, Array], list[str]]:
    fit = estimates.fit
    notices: list[str] = []
    scale = choose("scale", scale, ["model", "original", "link"])
    if interval is not None:
        interval = choose(
            "interval", "mean" if interval == "confidence" else interval, ["mean", "prediction"]
        )
    if interval == "prediction" and not fit.traits.projects:
        raise SlopewiseError(
            "A new yes/no outcome has no interval. Use interval='mean' for its probability."
            if not fit.traits.has_errors
            else "One quantile says nothing of an individual's spread. Use interval='mean' for the "
            "fitted quantile, or fit quantile=0.025 and quantile=0.975."
        )
    whole = fit.design.encode(new)
    individual = interval == "prediction"
    weights = _new_weights(fit, new, notices) if individual else np.ones(new.size)
    spread = (
        variance_function(fit, trust=_trust(fit))
        if individual and not estimates.is_classical
        else None
    )
    response = response_scale(fit)
    averaged = ResponseMean.of(fit) if scale == "original" else None

    found = np.full((4, new.size), np.nan)
    for block in cut(
        [whole.values], max(fit.design.block_rows, 4_000_000 // len(fit.coefficients))
    ):
        at = block[Role.POSITION]
        linear, low, high, found[3, at] = predict_block(
            estimates, block, interval, spread=spread, weights=weights[at]
        )
        if averaged:
            bounds = [response.back(b) if individual else averaged.at(b) for b in (low, high)]
            found[:3, at] = [averaged.at(linear), np.minimum(*bounds), np.maximum(*bounds)]
        else:
            on_link = np.array([linear, low, high])
            found[:3, at] = on_link if scale == "link" else fit.estimator.mean(on_link)

    extrapolated = np.zeros(new.size, bool)
    extrapolated[whole[Role.POSITION]], reasons = _outside_ranges(fit, whole)
    if len(fit.design.predictors) > 1:
        far = (found[3] > _farthest(fit) * (1 + 1e-6)) & ~np.isclose(found[3], 1, rtol=1e-6)
        if (far & ~extrapolated).any():
            reasons.append("the combination of values is unlike any fitted row")
        extrapolated |= far
    if (unknown := np.isnan(found[0]) & ~np.isnan(found[3])).any():
        named = rows_named(new.row_labels(np.flatnonzero(unknown)).tolist())
        notices.append(
            Caution(f"No prediction for {named}: it would rest on an aliased coefficient.")
        )
    if reasons:
        count = counted(int(extrapolated.sum()), "prediction")
        notices.append(Caution(f"Extrapolation in {count}: {listing(reasons, most=3)}."))
    records = {"estimate": found[0], "conf_low": found[1], "conf_high": found[2]}
    return records | {"extrapolated": extrapolated | unknown}, notices
