"""Bell and McCaffrey's degrees of freedom for HC2.

Along a unit direction u, let a = Z u and w = a^2 / (1 - h). Then

    1 / df = sum_i a_i^4 + sum_{i != j} w_i w_j H_ij^2.

The second sum is the costly one. It lies between 0 and sum_i a_i^4 h_i / (1 - h_i), and is worked
out only as closely as the interval needs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.covariance.base import Borrowing, direction_pairs, hotelling, unit_rows
from slopewise.covariance.quartic import QuarticDf, distinct_products, is_affordable
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.factorisation import column_dots, dots, row_dots
from slopewise.numerics.parallel import add, merge_all, spans

Weigh = Callable[[Rows, Array | slice], Array]  # w for some of the directions, one to a row
FREE_WORK, _AFFORDABLE_WORK = 2e8, 1e9  # in multiplications
# An error of x in 1 / df moves the end of a 95% interval by 0.6 x of its width.
ALLOWED_ERROR = 1e-6 / 0.6
UNSEEN = 5e-4  # a share of the degrees of freedom, which are then in the thousands
_PROBES = 4
_SCRATCH = 1_000_000  # values


def bracket_sums(rows: Rows, prepared: Array) -> Array:
    """For each direction, the first sum and the bound on the second."""
    fourth = rows.along(prepared)
    fourth *= fourth
    fourth *= fourth
    return dots(rows.df_weights, fourth)


def overall_sums(fit: Fit, rows: Rows) -> Array:
    """The same for the test of all slopes, whose leverage is a row's less the intercept's."""
    length = rows.leverage
    if fit.design.formula.intercept:
        length = length - fit.basis.whitening[0, 0] ** 2 * (
            1.0 if rows.root is None else rows.root**2
        )
    return dots(rows.df_weights, length * length)


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    fit: Fit
    borrowing: Borrowing
    known: tuple[Array, Array] | None = None  # directions whose `bracket_sums` are at hand
    overall: Array | None = None  # `overall_sums`, if they are

    def df(self, directions: Array) -> Array:
        units = unit_rows(directions)
        prepared = self.fit.prepared(units)
        if self.known and np.array_equal(units, self.known[0]):
            sums = self.known[1]
        else:
            parts = spans(len(units), 256)
            sums = self.fit.fold(
                lambda rows: np.hstack([bracket_sums(rows, prepared[p]) for p in parts])
            )

        def weigh(rows: Rows, which: Array | slice) -> Array:
            w = rows.along(prepared[which])
            w *= w
            w /= rows.slack
            return w

        return self.borrowing.df(sums[0] + self._cross_sums(weigh, *sums), units)

    def df_in_bulk(self) -> QuarticDf | None:
        fit = self.fit
        if not is_affordable(fit.n, fit.rank):
            return None
        needs_cross_sums = fit.extremes()[1].values[0] > UNSEEN

        def sums(rows: Rows, part: slice, products: Array) -> tuple[Array, Array]:
            if not needs_cross_sums:
                return dots(products, products), np.zeros((len(products), len(products)))
            regular, lean = rows.df_weights[:, part]
            own = dots(products * (regular - lean**2), products)
            products *= rows.slack[part] ** -0.5
            return own, dots(products, products)

        def step(rows: Rows) -> tuple[Array, Array]:
            return merge_all(add, (sums(rows, *tile) for tile in distinct_products(rows.z)))

        return QuarticDf.of(*fit.fold(step), self.borrowing)

    def joint(self, sets: Sequence[Array]) -> list[tuple[float, float]]:
        """The same two sums, with a_i a_j read as the dot product of two rows' coordinates."""
        slopes = np.eye(self.fit.rank)[self.fit.design.formula.intercept :]
        if self.overall is not None and len(sets) == 1 and np.array_equal(sets[0], slopes):
            return [self._joint(slopes, *self.overall)]
        prepared = list(map(self.fit.prepared, sets))

        def brackets(rows: Rows) -> Array:
            lengths = [column_dots(along, along) for along in map(rows.along, prepared)]
            return dots(np.square(lengths), rows.df_weights)

        return [self._joint(d, *sums) for d, sums in zip(sets, self.fit.fold(brackets))]

    def _joint(self, directions: Array, own: float, bound: float) -> tuple[float, float]:
        n, rank, size = self.fit.n, self.fit.rank, len(directions)
        pairs, each = size * (size + 1) / 2, n * rank**2
        free = each * pairs <= FREE_WORK and bound > UNSEEN * own
        if not free and bound / 2 <= ALLOWED_ERROR * pairs:
            cross = bound / 2
        elif n * n * (rank + size) / 2 <= min(each * pairs, _AFFORDABLE_WORK):
            cross = self._joint_over_row_pairs(directions)
        else:
            left, right, weights = direction_pairs(directions, max(8, int(_AFFORDABLE_WORK / each)))
            left, right = self.fit.prepared(left), self.fit.prepared(right)

            def weigh(rows: Rows, which: Array | slice) -> Array:
                return rows.along(left[which]) * rows.along(right[which]) / rows.slack

            cross = np.clip(weights @ self._exact(weigh, np.arange(len(left))), 0, bound)
        return hotelling(size, 2 * (own + cross) + self.borrowing.added_total_variance(directions))

    def _joint_over_row_pairs(self, directions: Array) -> float:
        rows = self.fit.sample(self.fit.n)
        z, along, total = rows.z, directions @ rows.z / np.sqrt(rows.slack), 0.0
        for part in spans(self.fit.n, 256):
            later = slice(part.start, None)
            terms = z[:, part].T @ z[:, later]
            terms *= along[:, part].T @ along[:, later]
            terms[:, : len(terms)] = np.triu(terms[:, : len(terms)], 1)
            total += 2 * float(np.vdot(terms, terms))
        return total

    def _cross_sums(self, weigh: Weigh, own: Array, bound: Array) -> Array:
        """sum_{i != j} w_i w_j H_ij^2 for each direction, given its upper bound."""
        n, rank = self.fit.n, self.fit.rank
        sums = bound / 2
        free = (n * rank**2 * len(bound) <= FREE_WORK) & (bound > UNSEEN * own)
        unsure = np.flatnonzero(free | (sums > ALLOWED_ERROR))
        if min(n * rank**2 * len(unsure), n * n * (rank + len(unsure))) > _AFFORDABLE_WORK:
            sums[unsure], error = self._probed(weigh, unsure, bound[unsure])
            unsure = unsure[error > 5 * ALLOWED_ERROR]
        if len(unsure):
            sums[unsure] = np.maximum(self._exact(weigh, unsure), 0)
        return sums

    def _probed(self, weigh: Weigh, which: Array, bound: Array) -> tuple[Array, Array]:
        """Estimates, with their errors, from the share of W Z g that stays in the span of Z."""
        probes = self.fit.prepared(
            np.random.default_rng(0).standard_normal((_PROBES, self.fit.rank))
        )

        def step(rows: Rows) -> tuple[Array, Array, Array]:
            w, along = weigh(rows, which), rows.along(probes)
            images = np.stack([rows.images(w, line) for line in along])
            w *= w
            return images, along**2 @ w.T, w @ rows.leverage**2

        images, lengths, diagonal = self.fit.fold(step)
        images = self.fit.whitened(images)
        inside = np.square(images).sum(axis=2)
        share = inside.sum(axis=0) / lengths.sum(axis=0)
        error = (inside - share * lengths).std(axis=0, ddof=1) / lengths.mean(axis=0) / _PROBES**0.5
        upper = bound + diagonal
        return np.clip(share * upper - diagonal, 0, bound), error * upper

    def _exact(self, weigh: Weigh, which: Array) -> Array:
        fit = self.fit
        if fit.n * (fit.rank + len(which)) < fit.rank**2 * len(which) and fit.n <= 20_000:
            return self._over_row_pairs(weigh, which)
        parts = spans(len(which), min(_SCRATCH // fit.rank**2, 256))
        return np.concatenate([self._over_columns(weigh, which[part]) for part in parts])

    def _over_columns(self, weigh: Weigh, which: Array) -> Array:
        """The squared norm of Z' W Z, less the terms with i = j."""

        def step(rows: Rows) -> tuple[Array, Array]:
            w = weigh(rows, which)
            return rows.grams(w), np.square(w * rows.leverage).sum(axis=1)

        products, diagonal = self.fit.fold(step)
        products = self.fit.whitened(products, both_sides=True).reshape(len(which), -1)
        return row_dots(products, products) - diagonal

    def _over_row_pairs(self, weigh: Weigh, which: Array) -> Array:
        rows = self.fit.sample(self.fit.n)
        z, w = rows.z, weigh(rows, which)
        sums = np.zeros(len(w))
        for part in spans(self.fit.n, 256):
            hat = z[:, part].T @ z[:, part.start :]
            hat[:, : len(hat)] = np.triu(hat[:, : len(hat)], 1)
            sums += 2 * row_dots(w[:, part], w[:, part.start :] @ (hat * hat).T)
        return sums
