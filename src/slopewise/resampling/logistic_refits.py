"""The bootstrap of a logistic fit: Newton's method on many replicates at once, from the fit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.tallies import SumsByCode
from slopewise.fitting.fit import Fit
from slopewise.numerics import Array, batched, streams
from slopewise.numerics.factorisation import row_dots
from slopewise.numerics.grouping import order_by
from slopewise.numerics.parallel import Memo, spans
from slopewise.resampling.engine import batch_size
from slopewise.resampling.grouped import Grouping, RowCounts

_NEWTON_STEPS, _FIRTH_STEPS = 22, 300
_AT_ONCE, _PASS_VALUES = 8, 1_000_000


@dataclass(frozen=True)
class _Rows:
    block: Block
    columns: batched.Columns | batched.SparseColumns
    linear: Array
    prior: Array

    @classmethod
    def of(cls, fit: Fit, block: Block) -> "_Rows":
        design, basis = fit.design, fit.basis
        columns: batched.Columns | batched.SparseColumns
        if fit.is_sparse and fit.n > 10 * fit.rank:
            x = design.coding.sparse(block.values, block.rows, None, basis.shift)
            columns = batched.SparseColumns(x, basis.whitening)
        else:
            columns = batched.Columns.of(basis.whitening.T @ design.matrix(block, basis.shift))
        prior = np.ones(block.size) if block.weights is None else block.weights
        return cls(block, columns, columns.combined(fit.effects), prior)

    def excess(self, moves: Array) -> Array:
        """Each row's p - 1/2 in each replicate."""
        excess = self.columns.combined(moves.T)
        excess += self.linear
        np.exp(np.minimum(excess, 700, out=excess), out=excess)
        excess += 1
        return np.subtract(0.5, np.reciprocal(excess, out=excess), out=excess)


# Given some rows, some of a batch's replicates, and their weights and responses less one half.
Step = Callable[[_Rows, Array, Array, Array], Array]
# Adds up a step over all rows for the chosen replicates, which are its last axis.
Fold = Callable[[Array, Step], Array]


@dataclass(frozen=True, eq=False)
class LogisticRefits:
    fit: Fit
    seed: int
    label: str
    grouping: Grouping | None
    parametric: bool
    whole: _Rows | None  # None if the rows are taken a block at a time
    failure: str = "separated or singular"
    _kept: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def of(
        cls, fit: Fit, seed: int, label: str, grouping: Grouping | None, parametric: bool
    ) -> "LogisticRefits":
        design, whole = fit.design, None
        is_long = fit.n > (1_000_000 if fit.is_sparse else 4 * design.block_rows)
        if parametric or not (design.streams or is_long):
            way_out = "Use method='pairs', which streams."
            whole = _Rows.of(
                fit, design.hold("The parametric bootstrap", way_out, 2 * fit.rank + 8)
            )
        return cls(fit, seed, label, grouping, parametric, whole)

    @property
    def batch(self) -> int:
        if self.whole:
            widest = max(self.fit.n, self.fit.rank**2 * self.fit.is_sparse)
            return batch_size(widest, 40_000, max(1, min(32, 1_000_000 // widest)))
        groups = self.grouping.segments if self.grouping else 0
        return max(1, _PASS_VALUES // (self.fit.rank * (self.fit.rank + groups)))

    def _folder(self, counts: RowCounts, replicates: Array) -> Fold:
        def data(rows: _Rows, which: Array) -> tuple[Array, Array]:
            if self.parametric:
                uniform = streams.generator(self.seed, int(replicates[0])).random(
                    (len(replicates), self.fit.n)
                )
                drawn = (uniform < self.fit.estimator.mean(rows.linear)) - 0.5
                return np.broadcast_to(rows.prior, drawn.shape), drawn
            weights = counts.of_rows(rows.block, which) * rows.prior
            return weights, np.broadcast_to(rows.block[Role.RESPONSE] - 0.5, weights.shape)

        def by_blocks(which: Array, step: Step) -> Array:
            def each(block: Block) -> Array:
                rows, parts = _Rows.of(self.fit, block), spans(len(which), _AT_ONCE)
                return np.hstack([step(rows, which[p], *data(rows, which[p])) for p in parts])

            return self.fit.design.fold(each)

        if not (whole := self.whole):
            return by_blocks
        known = data(whole, np.arange(len(replicates)))
        return lambda which, step: step(
            whole, which, *(part if len(which) == len(part) else part[which] for part in known)
        )

    def _solved(self, replicates: Array) -> tuple[Array, Array]:
        if (key := int(replicates[0])) not in self._kept:
            fold = self._folder(
                RowCounts(self.fit, self.seed, replicates, self.grouping), replicates
            )
            moves, every = np.zeros((self.fit.rank, len(replicates))), np.arange(len(replicates))
            singular = self._newton(fold, moves, every)
            # From all coefficients 0, Newton's method does not overshoot.
            if len(failed := np.flatnonzero(np.isnan(moves[0]))):
                moves[:, failed] = -self.fit.effects[:, None]
                self._newton(fold, moves, failed)
            drawn = fold(singular, _plain_products) if len(singular) else np.zeros(0)
            self._kept[key] = moves, (singular, drawn)
        return self._kept[key]

    def _newton(self, fold: Fold, moves: Array, active: Array) -> Array:
        """Move the `active` replicates to their peaks, or to NaN. Gives those that are singular."""
        firth, reach = self.fit.estimator.firth, 4 + np.linalg.norm(moves[:, active[0]])
        at_start = np.zeros(moves.shape[1], bool)
        for count in range(_FIRTH_STEPS if firth else _NEWTON_STEPS):
            products = fold(active, functools.partial(_newton_products, moves, None))
            if firth:
                plain = np.zeros((len(products), moves.shape[1]))
                plain[:, active] = products
                products = fold(active, functools.partial(_newton_products, moves, plain))
            solved = batched.solve_all(products)
            size = np.linalg.norm(solved.coefficients, axis=0)
            moves[:, active] += solved.coefficients / np.maximum(size / (reach + count), 1)
            singular = solved.weakest_pivot <= batched.SINGULAR
            if count == 0:
                at_start[active] = singular
            moves[:, active[singular & ~at_start[active]]] = np.nan  # the curvature faded away
            active = active[(size > (1e-8 if firth else 1e-4)) & np.isfinite(moves[0, active])]
            if not len(active):
                break
        moves[:, active] = np.nan
        return np.flatnonzero(at_start)

    def deviations(self, replicates: Array, units: Array) -> Array:
        moves, (singular, products) = self._solved(replicates)
        values = units @ moves
        if len(singular):
            values[:, singular] += 0 * batched.solve_all(products, units).variances
        return values

    def _variances(self, moves: Array, counts: RowCounts, fold: Fold, units: Array) -> Array:
        """The sandwich within each resample, with each drawn row or group as a unit."""
        sandwich = not self.parametric and not self.grouping

        def step(rows: _Rows, which: Array, weights: Array, response: Array) -> Array:
            excess = rows.excess(moves[:, which])
            bread = rows.columns.bordered((0.25 - excess * excess) * weights)
            if not sandwich:
                return bread
            squares = np.square(response - excess) * weights * rows.prior
            return np.vstack([bread, rows.columns.bordered(squares)])

        bread, *meat = np.split(fold(np.arange(moves.shape[1]), step), 1 + sandwich)
        if self.grouping:
            sums = self.grouping.over_units(self._group_scores(self.grouping, moves))
            meat = [batched.pack((sums * counts.of_units[:, None]) @ sums.mT)]
        return batched.solve_all(bread, units, *meat).variances

    def _group_scores(self, grouping: Grouping, moves: Array) -> Array:
        """Replicates x rank x segments."""

        def sums(block: Block, codes: Array) -> Array:
            rows, order = self.whole or _Rows.of(self.fit, block), order_by(codes)
            (present, starts), found = np.unique(codes[order], return_index=True), []
            for part in spans(moves.shape[1], self.batch if self.whole else _AT_ONCE):
                score = (block[Role.RESPONSE] - 0.5 - rows.excess(moves[:, part])) * rows.prior
                score = score[:, order]
                lines = [
                    np.add.reduceat(score * z, starts, axis=1) for z in rows.columns.z[:, order]
                ]
                found.append(np.stack(lines, axis=1))
            by_code = np.concatenate(found).reshape(-1, len(starts)).T
            return SumsByCode(present[-1] + 1, present, by_code).full()

        if self.whole:
            found = sums(self.whole.block, grouping.segment_of(self.whole.block))
        else:
            found = self.fit.design.sums_by(grouping.segments, grouping.segment_of, sums)
        return found.T.reshape(moves.shape[1], self.fit.rank, -1)

    def variances(self, replicates: Array, units: Array) -> Array:
        counts = RowCounts(self.fit, self.seed, replicates, self.grouping)
        moves = np.nan_to_num(self._solved(replicates)[0])
        return self._variances(moves, counts, self._folder(counts, replicates), units)

    def observed_variances(self, units: Array) -> Array:
        if self.parametric:
            return np.square(units).sum(axis=1)

        if not self.grouping:
            meat = self.fit.fold(lambda rows: rows.squares(rows.residual))
            return row_dots(units @ self.fit.whitened(meat, both_sides=True), units)
        scores = self._group_scores(self.grouping, np.zeros((self.fit.rank, 1)))[0]
        along = units @ self.grouping.over_units(scores)
        return row_dots(along, along) / self.grouping.length


def _plain_products(rows: _Rows, which: Array, weights: Array, response: Array) -> Array:
    return rows.columns.bordered(weights)


def _newton_products(
    moves: Array, plain: Array | None, rows: _Rows, which: Array, weights: Array, response: Array
) -> Array:
    """The curvature and the score; with Firth's penalty if the `plain` ones are given."""
    excess = rows.excess(moves[:, which])
    curvature, score = (0.25 - excess * excess) * weights, (response - excess) * weights
    if (
        plain is not None
    ):  # each row gains a pseudo-row of the weight of its leverage, half an event
        spread = batched.solve_all(plain[:, which], rows.columns.z.T).variances.T
        leverage = curvature * np.nan_to_num(spread)
        score -= leverage * excess
        curvature += leverage * (0.25 - excess * excess)
    return rows.columns.bordered(curvature, score)
