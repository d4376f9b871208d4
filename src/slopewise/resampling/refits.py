"""Bootstraps of estimators that iterate: each replicate is new row counts or a new response."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.fitting.fit import Fit
from slopewise.fitting.quantile import problem, untied
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array, batched, simplex, streams
from slopewise.numerics.factorisation import row_dots
from slopewise.resampling.engine import batch_size, require_memory
from slopewise.resampling.grouped import Grouping, clusters, moving_blocks

_NEWTON_STEPS, _FIRTH_STEPS = 22, 300


def _row_counts(
    fit: Fit, seed: int, replicates: Array, grouping: Grouping | None
) -> tuple[Array, Array]:
    """How often each unit, and so each row, is drawn."""
    if grouping is None:
        counts = streams.unit_counts(seed, replicates, fit.n, fit.n)
        return counts, counts
    counts = streams.unit_counts(seed, replicates, grouping.segments, grouping.draws)
    covering = np.roll(grouping.over_units(counts), grouping.length - 1, axis=1)
    return counts, np.ascontiguousarray(covering[:, grouping.segment_of_row])


@dataclass(frozen=True, eq=False)
class LogisticRefits:
    """Newton's method on all replicates of a batch at once, from the data's own solution."""

    fit: Fit
    seed: int
    label: str
    grouping: Grouping | None
    parametric: bool
    columns: batched.Columns
    linear: Array
    prior: Array
    failure: str = "separated or singular"
    _kept: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, fit: Fit, seed: int, label: str, grouping: Grouping | None, parametric: bool
    ) -> "LogisticRefits":
        block = fit.design.all_rows()
        z = fit.design.collect(
            fit.rank, lambda part: fit.basis.whitening.T @ fit.design.matrix(part, fit.basis.shift)
        )
        prior = np.ones(fit.n) if block.weights is None else block.weights
        return cls(
            fit, seed, label, grouping, parametric, batched.Columns.of(z), fit.effects @ z, prior
        )

    @property
    def batch(self) -> int:
        return batch_size(self.fit.n, 40_000, max(1, min(32, 1_000_000 // self.fit.n)))

    def _data(self, replicates: Array) -> tuple[Array, Array, Array]:
        """Unit counts, row weights and responses less one half, each with a row per replicate."""
        shape = (len(replicates), self.fit.n)
        if self.parametric:
            uniform = streams.generator(self.seed, int(replicates[0])).random(shape)
            return (
                np.ones(shape),
                np.broadcast_to(self.prior, shape),
                (uniform < self.fit.estimator.mean(self.linear)) - 0.5,
            )
        units, rows = _row_counts(self.fit, self.seed, replicates, self.grouping)
        return (
            units,
            rows * self.prior,
            np.broadcast_to(self.fit.design.whole(Role.RESPONSE) - 0.5, shape),
        )

    def _local(self, moves: Array, weights: Array, response: Array) -> tuple[Array, Array, Array]:
        """Each row's p - 1/2, curvature and score."""
        excess = moves.T @ self.columns.z
        excess += self.linear
        np.exp(np.minimum(excess, 700, out=excess), out=excess)
        excess += 1
        np.subtract(0.5, np.reciprocal(excess, out=excess), out=excess)
        return excess, (0.25 - excess * excess) * weights, (response - excess) * weights

    def _solved(self, replicates: Array) -> tuple[Array, Array]:
        if (key := int(replicates[0])) not in self._kept:
            _, weights, response = self._data(replicates)
            moves, singular = self._newton(np.zeros(self.fit.rank), weights, response)
            # From all coefficients 0, Newton's method does not overshoot.
            if (failed := np.isnan(moves[0])).any():
                moves[:, failed] = self._newton(
                    -self.fit.effects, weights[failed], response[failed]
                )[0]
            self._kept[key] = moves, singular
        return self._kept[key]

    def _newton(self, start: Array, weights: Array, response: Array) -> tuple[Array, Array]:
        """Each replicate's move from the fit, NaN if it has none; and which are singular."""
        z, firth = self.columns.z, self.fit.estimator.firth
        moves, active = np.tile(start[:, None], len(weights)), np.arange(len(weights))
        for count in range(_FIRTH_STEPS if firth else _NEWTON_STEPS):
            excess, curvature, score = self._local(moves[:, active], weights, response)
            if firth:  # each row gains a pseudo-row of the weight of its leverage, half an event
                leverage = curvature * np.nan_to_num(
                    batched.solve_all(self.columns.bordered(curvature), z.T).variances.T
                )
                score -= leverage * excess
                curvature += leverage * (0.25 - excess * excess)
            solved = batched.solve_all(self.columns.bordered(curvature, score))
            size = np.linalg.norm(solved.coefficients, axis=0)
            moves[:, active] += solved.coefficients / np.maximum(
                size / (4 + count + np.linalg.norm(start)), 1
            )
            singular = solved.weakest_pivot <= batched.SINGULAR
            if count == 0:
                at_start = singular
            moves[:, active[singular & ~at_start[active]]] = np.nan  # the curvature faded away
            going = (size > (1e-8 if firth else 1e-4)) & np.isfinite(moves[0, active])
            if not going.all():
                active, weights, response = active[going], weights[going], response[going]
            if not len(active):
                break
        moves[:, active] = np.nan
        return moves, at_start

    def deviations(self, replicates: Array, units: Array) -> Array:
        moves, singular = self._solved(replicates)
        values = units @ moves
        if singular.any():
            values[:, singular] += (
                0
                * batched.solve_all(
                    self.columns.bordered(self._data(replicates)[1][singular]), units
                ).variances
            )
        return values

    def _variances(
        self, moves: Array, counts: Array, weights: Array, response: Array, units: Array
    ) -> Array:
        excess, curvature, _ = self._local(np.nan_to_num(moves), weights, response)
        score = (response - excess) * self.prior
        if self.parametric:
            meat = None
        elif self.grouping is None:
            meat = self.columns.bordered(counts * score * score)
        else:
            order = np.argsort(self.grouping.segment_of_row, kind="stable")
            starts = np.unique(self.grouping.segment_of_row[order], return_index=True)[1]
            sums = np.stack(
                [
                    np.add.reduceat((score * line)[:, order], starts, axis=1)
                    for line in self.columns.z
                ],
                axis=1,
            )
            sums = self.grouping.over_units(sums)
            meat = batched.pack((sums * counts[:, None]) @ sums.mT)
        return batched.solve_all(self.columns.bordered(curvature), units, meat).variances

    def variances(self, replicates: Array, units: Array) -> Array:
        return self._variances(self._solved(replicates)[0], *self._data(replicates), units)

    def observed_variances(self, units: Array) -> Array:
        counts = (
            np.full((1, self.grouping.segments), 1 / self.grouping.length)
            if self.grouping
            else np.ones((1, 1))
        )
        response = self.fit.design.whole(Role.RESPONSE)[None] - 0.5
        return self._variances(
            np.zeros((self.fit.rank, 1)), counts, self.prior[None], response, units
        )[:, 0]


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
        weights = _row_counts(self.fit, self.seed, replicates, self.grouping)[1] * self.prior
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


def refitting(
    estimates: Estimates, method: str, seed: int, block_length: int | None
) -> LogisticRefits | QuantileRefits:
    fit = estimates.fit
    require_memory(fit, 2 * fit.n * fit.rank)
    grouping = (
        clusters(fit)
        if method == "cluster"
        else moving_blocks(fit, block_length)
        if method == "block"
        else None
    )
    label = grouping.label if grouping else f"{method} bootstrap"
    if fit.traits.target == "quantile":
        return QuantileRefits.of(fit, seed, label, grouping)
    return LogisticRefits.of(fit, seed, label, grouping, method == "parametric")
