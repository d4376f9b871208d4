"""Predictions for new rows, with a flag for extrapolation."""

from dataclasses import dataclass, field, replace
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
from slopewise.inference.margins import df_for, predict_block, spread_trust
from slopewise.inference.response_mean import ResponseMean
from slopewise.numerics import Array
from slopewise.numerics.factorisation import column_dots
from slopewise.numerics.parallel import map_ordered
from slopewise.sources.columns import Numbers, date_text
from slopewise.sources.frames import Records
from slopewise.sources.pieces import Piece
from slopewise.sources.scan import scan_of
from slopewise.sources.table import Request, Table


@dataclass(frozen=True)
class _Reach:
    """Squared distances of the fitted rows from the centre, in the design's own metric."""

    farthest: float
    # Rows with a level of their own stand apart: they would excuse every other combination.
    lone: Array = field(default_factory=lambda: np.zeros(0))

    def __add__(self, other: "_Reach") -> "_Reach":
        return _Reach(max(self.farthest, other.farthest), np.union1d(self.lone, other.lone))

    @classmethod
    def of(cls, fit: Fit) -> "_Reach":
        def step(rows: Rows) -> _Reach:
            z = fit.basis.whitening.T @ fit.design.matrix(rows.block, fit.basis.shift)
            distance, lone = column_dots(z, z), rows.leverage >= FULL_LEVERAGE
            return cls(float(distance[~lone].max(initial=0)), np.unique(distance[lone]))

        is_plain = fit.rows_of(fit.design.head(1)).root is None  # then distance is leverage
        if is_plain and (most := float(fit.extremes()[1].values[0])) < FULL_LEVERAGE:
            return cls(most)
        return fit.memo.of("reach", lambda: fit.fold(step))

    def is_passed_by(self, distance: Array) -> Array:
        far = distance > self.farthest * (1 + 1e-6)
        below, above = (np.searchsorted(self.lone, distance[far] * (1 + e)) for e in (-1e-6, 1e-6))
        far[np.flatnonzero(far)] = below == above
        return far


def _new_weights(name: str | None, new: Table) -> Array:
    if name is None:
        return np.ones(new.size)
    column = new.column(name, "numbers")
    if not isinstance(column, Numbers) or np.any(column.values <= 0):
        raise SlopewiseError(f"In the new data, the weights {name} must be numbers above 0.")
    return column.values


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
    reach: _Reach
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
            _Reach.of(fit) if len(design.predictors) > 1 else _Reach(np.inf),
            variance_function(fit, trust=spread_trust(fit))
            if individual and not estimates.is_classical
            else None,
            ResponseMean.of(fit) if scale == "original" else None,
            df_for(estimates, count) if interval else None,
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
        far = self.reach.is_passed_by(found[3])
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
        design = self.estimates.fit.design
        requests: list[Request] = [
            (r[0], "verbatim" if design.levels(r) else "numbers") for r in design.predictors
        ]
        if self.weights:
            requests.append((self.weights, "numbers"))
        if not (scan := scan_of(new, requests)):
            return None
        passes, source, dialect = scan.passes, scan.passes.source, new.dialect

        def step(piece: Piece) -> Records:
            table = scan.table(piece, dialect)
            return ({"row": table.index} if named else {}) | self(table)[0]

        if source.is_remote:  # workers must know where their rows start
            passes.measured()
        return source.tabulate(
            passes, step, step(replace(passes.head, frame=passes.head.frame[:0]))
        )
