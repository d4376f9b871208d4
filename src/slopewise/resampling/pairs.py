"""The pairs bootstrap of least squares. A replicate is a count for each row, never a copy of X.

The cross-products of a resample are those of the data, which whitening makes the identity, plus
(counts - 1) times each row's products. That difference is small, so single precision gets it
to well within 1e-5 standard errors. Resamples that are nearly singular are redone in double.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.covariance.base import Covariance
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array, batched, streams
from slopewise.numerics.parallel import Memo, spans
from slopewise.resampling.engine import batch_size, fold_batches, for_one_pass, stream_blocks

_WEAK_PIVOT = 0.1
_TILE_VALUES = 1_000_000
_KEPT_VALUES = 8_000_000


def residual_scale(fit: Fit) -> float:
    """Dividing residuals by this keeps them in the range of single precision."""
    return float(np.sqrt(fit.deviance)) or 1.0


def explained_share(fit: Fit, products: Array) -> Array:
    """R-squared from packed cross-products of the basis and the scaled residual."""
    response = np.r_[fit.effects / residual_scale(fit), 1.0]
    rows, columns = np.tril_indices(len(response))
    total = (response[rows] * response[columns] * np.where(rows == columns, 1, 2)) @ products
    if fit.design.formula.intercept:
        total -= (response @ products[columns == 0]) ** 2 / products[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 - batched.solve_all(products).residual_ss / total


@dataclass(frozen=True, eq=False)
class Pairs:
    fit: Fit
    seed: int
    robust: Covariance
    label: str = "pairs bootstrap"
    _kept: Memo = field(default_factory=Memo, init=False, repr=False)

    @property
    def _size(self) -> int:
        return batched.packed_size(self.fit.rank + 1)

    @property
    def _is_sparse(self) -> bool:
        """Whether each replicate's own product beats one with all rows' products."""
        return self.fit.is_sparse and self.fit.n > 10 * self.fit.rank

    @property
    def batch(self) -> int:
        return for_one_pass(self.fit, self._at_once, self._size)

    @property
    def _at_once(self) -> int:
        if self._is_sparse:
            return max(1, 1_000_000 // self._size)
        # Large batches share the cost of making the rows' products; small ones stay in cache.
        fewest = 64 if self.fit.n <= streams.BLOCK else 128
        by_rows = batch_size(
            min(self.fit.n, streams.BLOCK) + 4 * self._size,
            1_200_000,
            max(fewest, min(self._size, 256)),
        )
        return min(by_rows, batch_size(self._size, 4_000_000))

    @functools.cached_property
    def _precision(self) -> Any:
        """Single, unless most resamples would be redone or the variances are very uneven."""
        variances = np.linalg.eigvalsh(self.robust.matrix)
        even = variances[0] > 0.004 * variances[-1]
        steady = self.fit.extremes()[1].values[0] < 1 - _WEAK_PIVOT
        ample = self.fit.n >= 12 * self.fit.rank and not self._is_sparse
        return np.float32 if even and steady and ample else np.float64

    def _columns(self, rows: Rows, part: slice, precision: Any) -> Array:
        columns = np.empty((self.fit.rank + 1, part.stop - part.start), precision)
        columns[:-1], columns[-1] = rows.z[:, part], rows.residual[part] / residual_scale(self.fit)
        return columns

    def _tiles(
        self, rows: Rows, block: int, part: slice, precision: Any
    ) -> Iterator[tuple[slice, Array]]:
        """The products of one block's rows, a few rows at a time."""
        keep = self.fit.n * self._size <= _KEPT_VALUES // 4
        for tile in spans(part.stop - part.start, max(_TILE_VALUES // self._size, 32)):
            key = (block, tile.start, precision)
            if (products := self._kept.get(key)) is None:
                at = slice(part.start + tile.start, part.start + tile.stop)
                products = np.empty((self._size, tile.stop - tile.start), precision)
                batched.fill_products(products, self._columns(rows, at, precision))
                if keep:
                    self._kept[key] = products
            yield tile, products

    def _sums(self, replicates: Array, precision: Any, coefficients: Array | None = None) -> Array:
        """The rows' products weighted by counts - 1 or, given a fit, by counts x residual^2."""
        totals = streams.BlockTotals(self.seed, replicates, self.fit.n, self.fit.n)
        if self._is_sparse:
            return self._sparse_sums(totals, len(replicates), coefficients)
        size = self._size
        if coefficients is not None:
            size = batched.packed_size(self.fit.rank)  # the residual's own products are not needed
            to_residual = np.vstack([-coefficients, np.ones(len(replicates))]).T.astype(precision)

        def step(rows: Rows, batch: slice) -> Array:
            own = replicates[batch]
            total = np.zeros((size, len(own)))
            for block, part in stream_blocks(rows):
                if coefficients is None:
                    weights = np.empty((len(own), part.stop - part.start), precision)
                else:
                    inflate = (rows.slack[part] ** -0.5).astype(precision)
                    weights = to_residual[batch] @ (self._columns(rows, part, precision) * inflate)
                draws, squared = totals(block)[batch], coefficients is not None
                streams.fill_counts(weights, self.seed, own, block, draws, 1.0, squared)
                for tile, products in self._tiles(rows, block, part, precision):
                    total += products[:size] @ weights[:, tile].T
            return total

        return fold_batches(self.fit, replicates, self._at_once, step)

    def _sparse_sums(
        self, totals: streams.BlockTotals, count: int, coefficients: Array | None
    ) -> Array:
        fit = self.fit
        moves = None if coefficients is None else fit.prepared(coefficients.T)

        def step(rows: Rows) -> tuple[Array, Array, Array]:
            counts = totals.counts(np.arange(count), rows.place.start, rows.place.stop)
            residual = rows.residual / residual_scale(fit)
            weights = (
                counts - 1
                if moves is None
                else counts * (residual - rows.along(moves)) ** 2 / rows.slack
            )
            return rows.grams(weights), rows.images(weights, residual), weights @ residual**2

        grams, images, squares = fit.fold(step)
        return np.vstack(
            [batched.pack(fit.whitened(grams, both_sides=True)), fit.whitened(images).T, squares]
        )

    def _products(self, replicates: Array, precision: Any) -> Array:
        products = self._sums(replicates, precision)
        diagonal = np.cumsum(np.arange(1, self.fit.rank + 2)) - 1
        products[diagonal] += 1.0
        return products

    def _solved(self, replicates: Array) -> tuple[Array, batched.Solutions]:
        key = (int(replicates[0]), len(replicates))
        if key in self._kept:
            return self._kept[key]
        products = self._products(replicates, self._precision)
        solutions = batched.solve_all(products)
        if len(weak := self._weak(solutions)):
            products[:, weak] = self._products(replicates[weak], np.float64)
            again = batched.solve_all(products[:, weak])
            solutions.coefficients[:, weak] = again.coefficients
            solutions.weakest_pivot[weak] = again.weakest_pivot
        if replicates[-1] * self._size < _KEPT_VALUES:  # saves the t interval a pass
            self._kept[key] = products, solutions
        return products, solutions

    def _weak(self, solutions: batched.Solutions) -> Array:
        limit = _WEAK_PIVOT if self._precision is np.float32 else -np.inf
        return np.flatnonzero(solutions.weakest_pivot < limit)

    def deviations(self, replicates: Array, units: Array) -> Array:
        return batched.along(*self._solved(replicates), units) * residual_scale(self.fit)

    def variances(self, replicates: Array, units: Array) -> Array:
        """The sandwich within each resample, with the data's own HC2 inflation for each row."""
        products, solutions = self._solved(replicates)
        meat = self._sums(replicates, self._precision, solutions.coefficients)
        if len(weak := self._weak(solutions)):
            meat[:, weak] = self._sums(
                replicates[weak], np.float64, solutions.coefficients[:, weak]
            )
        return batched.solve_all(products, units, meat).variances * residual_scale(self.fit) ** 2

    def observed_variances(self, units: Array) -> Array:
        pooled = self.robust.borrowed(units) * self.fit.dispersion
        return np.maximum(self.robust.variances(units) - pooled, 0)

    def r_squared(self, replicates: Array) -> Array:
        return explained_share(self.fit, self._solved(replicates)[0])
