"""Predictions for new rows, with intervals and a flag for extrapolation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.covariance.base import Df
from slopewise.design.blocks import Block, Role, cut
from slopewise.design.tallies import Tally
from slopewise.document.formats import short
from slopewise.errors import Caution, SlopewiseError, choose, counted, listing, rows_named
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.fitting.spread import VarianceFunction, variance_function
from slopewise.inference.estimates import Estimates
from slopewise.inference.response_mean import ResponseMean
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile, t_critical
from slopewise.numerics.factorisation import column_dots, row_dots
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.columns import Numbers, date_text
from slopewise.sources.frames import Records
from slopewise.sources.pieces import Piece
from slopewise.sources.table import Request, Table, table_of_piece

_EXACT_DF_WORK, _FEW_ROWS = 2e9, 64


def _farthest(fit: Fit) -> float:
    """The largest squared distance of a fitted row from the centre, in the design's own metric.

    Rows with a level of their own are passed over: they would excuse every other combination.
    """

    def step(rows: Rows) -> float:
        x = fit.design.matrix(rows.block, fit.basis.shift)
        z = fit.basis.whitening.T @ x
        return float(column_dots(z, z)[rows.leverage < FULL_LEVERAGE].max(initial=0))

    return fit.memo.of("farthest", lambda: fit.fold(step, max))


def _df_by_distance(estimates: Estimates, most: int) -> Df:
    """Degrees of freedom like those of fitted rows that are as far from the centre."""
    fit, design = estimates.fit, estimates.fit.design
    block = design.take(np.union1d(design.sampled_rows(20_000), fit.extremes()[1].rows))
    directions = fit.basis.directions(design.matrix(block).T)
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


def _df_for(estimates: Estimates, count: float) -> Df:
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


def _new_weights(name: str | None, new: Table) -> Array:
    if name is None:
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
    df: Df | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The linear predictor, its bounds, and each row's squared distance from the data's centre."""
    fit = estimates.fit
    x = fit.design.matrix(block).T
    directions = fit.basis.directions(x)
    linear = np.where(fit.basis.estimable(x), fit.combine(x), np.nan)
    below = above = np.full(block.size, np.nan)
    if interval:
        std_error = np.sqrt(estimates.covariance.variances(directions))
        below = above = std_error * t_critical(
            estimates.level, (df or _df_for(estimates, block.size))(directions)
        )
    if interval == "prediction":
        weights = np.ones(block.size) if weights is None else weights
        below, above = _individual_margins(estimates, spread, block, below, weights)
    return linear, linear - below, linear + above, row_dots(directions, directions)


def _checked_interval(fit: Fit, interval: str | None) -> str | None:
    if interval is not None:
        spelt = "mean" if interval == "confidence" else interval
        interval = choose("interval", spelt, ["mean", "prediction"])
    if interval == "prediction" and not fit.traits.projects:
        raise SlopewiseError(
            "A new yes/no outcome has no interval. Use interval='mean' for its probability."
            if not fit.traits.has_errors
            else "One quantile says nothing of an individual's spread. Use interval='mean' for the "
            "fitted quantile, or fit quantile=0.025 and quantile=0.975."
        )
    return interval


@dataclass(frozen=True)
class Predictor:
    """All that predictions need of the fitted rows, so that new ones can come in pieces."""

    estimates: Estimates
    interval: str | None
    scale: str
    columns: list[str]  # of the new data
    weights: str | None
    ranges: dict[Request, Tally]
    farthest: float
    spread: VarianceFunction | None
    averaged: ResponseMean | None
    df: Df | None
    notices: list[str]

    @classmethod
    def of(cls, estimates: Estimates, new: Table, interval: str | None, scale: str) -> "Predictor":
        fit, design = estimates.fit, estimates.fit.design
        scale = choose("scale", scale, ["model", "original", "link"])
        interval, notices = _checked_interval(fit, interval), list[str]()
        individual, weights = interval == "prediction", design.specification.weights
        if individual and weights and weights not in new.names:
            notices.append(
                Caution(f"The new data have no weights ({weights}), so each row has weight 1.")
            )
        weights = weights if individual and not notices else None
        columns = [*design.required_of(new), *filter(None, [weights])]
        count = np.inf if new.streamed(columns) else new.size
        return cls(
            estimates,
            interval,
            scale,
            columns,
            weights,
            {r: design.tally(r) for r in design.predictors if not design.levels(r)},
            _farthest(fit) if len(design.predictors) > 1 else np.inf,
            variance_function(fit, trust=_trust(fit))
            if individual and not estimates.is_classical
            else None,
            ResponseMean.of(fit) if scale == "original" else None,
            _df_for(estimates, count) if interval else None,
            notices,
        )

    def _values(self, block: Block, weights: Array) -> list[Array]:
        """The estimates, their bounds, and each row's squared distance from the data's centre."""
        fit, averaged = self.estimates.fit, self.averaged
        *on_link, distance = predict_block(
            self.estimates,
            block,
            self.interval,
            spread=self.spread,
            weights=weights[block[Role.POSITION]],
            df=self.df,
        )
        if not averaged:
            return [
                *(on_link if self.scale == "link" else map(fit.estimator.mean, on_link)),
                distance,
            ]
        back = averaged.scale.back if self.interval == "prediction" else averaged.at
        bounds = [back(bound) for bound in on_link[1:]]
        return [averaged.at(on_link[0]), np.minimum(*bounds), np.maximum(*bounds), distance]

    def _outside_ranges(self, block: Block) -> tuple[Array, list[str]]:
        outside, reasons = np.zeros(block.size, bool), []
        for request, seen in self.ranges.items():
            if (beyond := (block[request] < seen.low) | (block[request] > seen.high)).any():
                column = self.estimates.fit.design.encoding.columns[request]
                spell = date_text if getattr(column, "is_date", False) else short
                reasons.append(
                    f"{request[0]} is outside its fitted range, {spell(seen.low)} to "
                    f"{spell(seen.high)}"
                )
                outside |= beyond
        return outside, reasons

    def __call__(self, new: Table) -> tuple[dict[str, Array], list[str]]:
        design, notices = self.estimates.fit.design, list(self.notices)
        whole, weights = design.encode(new), _new_weights(self.weights, new)
        found, blocks = np.full((4, new.size), np.nan), list(cut([whole], design.block_rows))
        for block, values in zip(blocks, map_ordered(lambda b: self._values(b, weights), blocks)):
            found[:, block[Role.POSITION]] = values
        extrapolated = np.zeros(new.size, bool)
        extrapolated[whole[Role.POSITION]], reasons = self._outside_ranges(whole)
        far = (found[3] > self.farthest * (1 + 1e-6)) & ~np.isclose(found[3], 1, rtol=1e-6)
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

    def lazily(self, new: Table, *, named: bool = False) -> Any:
        """A lazy table if `new` comes in pieces, with the rows' names if they are wanted."""
        if not (source := new.streamed(self.columns)):
            return None
        passes, dialect = source.passes(map(new.resolve, self.columns)), new.dialect

        def step(piece: Piece) -> Records:
            table = table_of_piece(piece, dialect)
            return ({"row": table.index} if named else {}) | self(table)[0]

        if source.is_remote:  # workers must know where their rows start
            passes.measured()
        return source.tabulate(
            passes, step, step(replace(passes.head, frame=passes.head.frame[:0]))
        )
