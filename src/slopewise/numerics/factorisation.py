"""Least squares from cross-products that add up over blocks of rows.

The columns A = [X y] are made orthogonal by a unit triangular T: factor the cross-products of
A T, update T, and repeat until rounding no longer matters. Well-conditioned data need one pass.
Hard data get further passes, in extended precision where plain arithmetic would lose digits.
"""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.numerics import Array
from slopewise.numerics.extended import exact_combinations, exact_dots, power_of_two_above, two_sum
from slopewise.numerics.parallel import spans

EPSILON = float(np.finfo(float).eps)
_MOST_PASSES = 8


@dataclass(frozen=True)
class Basis:
    """Coordinates in which the kept columns are orthonormal: Z = (X - shift) @ whitening."""

    shift: Array
    whitening: Array
    root: Array  # the inverse map: X - shift = Z @ root
    aliased: Array
    null_space: Array  # a column for each aliased term: (X - shift) @ null_space = 0
    scale: Array  # norms of the shifted columns
    origin: Array | None = None  # the intercept's direction, where plain arithmetic would blur it

    @property
    def rank(self) -> int:
        return int(self.whitening.shape[1])

    @functools.cached_property
    def is_well_conditioned(self) -> bool:
        """Then it is as accurate to whiten sums over rows as to whiten the rows."""
        return bool(np.abs(self.whitening * self.scale[:, None]).max() < 100)

    def shifted(self, contrasts: Array) -> Array:
        """Rows of X, or contrasts of the coefficients, in terms of the shifted columns."""
        return contrasts - contrasts[:, :1] * self.shift

    def directions(self, contrasts: Array) -> Array:
        return self.shifted(contrasts) @ self.whitening

    def estimable(self, contrasts: Array) -> Array:
        if not self.null_space.size:
            return np.ones(len(contrasts), bool)
        shifted = self.shifted(contrasts)
        size = np.abs(contrasts) + np.abs(contrasts[:, :1] * self.shift)
        allowed = (1e-8 * np.abs(shifted) + 1e-13 * size) @ np.abs(self.null_space)
        return np.all(np.abs(shifted @ self.null_space) <= allowed, axis=1)

    def lost_without(self, columns: list[int]) -> Array:
        """Orthonormal directions that the span loses without the given columns."""
        if not len(columns):
            return self.whitening[:0]
        dropped = np.zeros(len(self.aliased), bool)
        dropped[columns] = True
        lost = self.whitening[dropped & ~self.aliased]
        # An aliased column that stays can stand in for a dropped one.
        stand_ins = self.null_space[dropped & ~self.aliased][:, ~dropped[self.aliased]]
        if stand_ins.any():
            scale = self.scale[dropped & ~self.aliased, None]
            stand_ins = (stand_ins * scale)[:, stand_ins.any(axis=0)]
            axes, values, _ = np.linalg.svd(stand_ins / np.linalg.norm(stand_ins, axis=0))
            lost = axes[:, np.sum(values > 1e-9) :].T @ (lost * scale)
        return orthonormal(lost)

    def reweighted(self, curvature: Array) -> "Basis":
        """The basis that is orthonormal under new row weights, given Z' diag(weights) Z."""
        upper = np.linalg.cholesky(curvature).T
        whitening = self.whitening @ inverse_of_upper(upper)
        return Basis(
            self.shift, whitening, upper @ self.root, self.aliased, self.null_space, self.scale
        )


@dataclass(frozen=True)
class Solution:
    basis: Basis
    coefficients: Array  # for the columns as given; zero where aliased
    shifted_coefficients: Array  # for the shifted columns and response
    effects: Array  # Z'y
    residual_ss: float
    exact_fit: bool


def cross_products(columns: Array, root_weights: Array | None, transform: Array | None) -> Array:
    """One block's share of (A T)' W (A T). `columns` has a row per column, and is overwritten."""
    if transform is not None:
        columns = transform.T @ columns
    if root_weights is not None:
        columns *= root_weights
    return dots(columns, columns)


def exact_cross_products(
    columns: Array, shift: Array, root_weights: Array | None, transform: Array
) -> Array:
    """The same in extended precision, from columns that have not yet been shifted."""
    high, low = two_sum(columns, -shift[:, None])
    high, small = exact_combinations(transform.T, high)
    high, low = two_sum(high, small + transform.T @ low)
    if root_weights is not None:
        high, low = high * root_weights, low * root_weights
    main, error = exact_dots(high, high)
    mixed = high @ low.T
    return main + (error + mixed + mixed.T)


def _eliminate(gram: Array, floor: Array) -> tuple[Array, Array, Array]:
    """gram = U' diag(pivots) U, except that pivots at or below `floor` are never divided by."""
    size = len(gram)
    with contextlib.suppress(np.linalg.LinAlgError):  # with many columns, try it in one call
        if size > 32 and ((lower := np.linalg.cholesky(gram)).diagonal() ** 2 > floor).all():
            return (lower / lower.diagonal()).T, lower.diagonal() ** 2, np.zeros(size, bool)
    upper, scaled = np.eye(size), np.zeros((size, size))
    pivots, skipped = np.empty(size), np.zeros(size, bool)
    for j in range(size):
        row = gram[j, j:] - upper[:j, j] @ scaled[:j, j:]
        pivots[j] = pivot = max(row[0], 0.0)
        if pivot > floor[j]:
            scaled[j, j:] = row
            upper[j, j:] = row / pivot
        else:
            skipped[j] = True
    return upper, pivots, skipped


def inverse_of_upper(upper: Array) -> Array:
    """By halves, which takes a fraction of the time of a general inverse."""
    if len(upper) <= 48:
        return np.linalg.inv(upper)
    half, inverse = len(upper) // 2, np.zeros(upper.shape)
    inverse[:half, :half] = top = inverse_of_upper(upper[:half, :half])
    inverse[half:, half:] = bottom = inverse_of_upper(upper[half:, half:])
    inverse[:half, half:] = -top @ upper[:half, half:] @ bottom
    return inverse


def _noise(transform: Array, scale: Array, raw: Array, precision: Array) -> Array:
    """For each column, the largest remainder that rounding in the data could explain.

    Each part scales with the column's units. An offset matters only once it has really cost the
    column its digits: a remainder above 1e-4 of the column's own spread is never put down to it.
    """
    size = np.abs(transform)
    stored = np.minimum((16 * precision * raw) @ size, 1e-4 * scale)
    return np.maximum(np.maximum(1e-13 * (scale @ size), stored), EPSILON / 2 * raw)


def solve(
    fold: Callable[[Array | None, bool], Array], shift: Array, precision: Array, *, small: bool
) -> Solution:
    """Regress the last column on the others, dropping the later of any dependent set.

    `fold(transform, exact)` sums `cross_products` over the data. A non-zero `shift` needs a first
    column of ones. Small problems are refined to the last digits and large ones to about eleven.
    """
    allowed_loss = 30.0 if small else 1e5
    gram = fold(None, False)
    scale = np.sqrt(gram.diagonal())
    raw = np.hypot(scale, scale[0] * shift)
    transform, exact = np.eye(len(gram)), False
    for passes in range(1, _MOST_PASSES + 1):
        diagonal, noise = gram.diagonal(), _noise(transform, scale, raw, precision)
        upper, pivots, skipped = _eliminate(gram, np.maximum(1e-10 * diagonal, noise**2))
        step = inverse_of_upper(upper)
        previous, transform = transform, transform @ step if passes > 1 else step.copy()
        settled = not np.any(skipped & (pivots + 1e-13 * diagonal > noise**2))
        for j in np.flatnonzero(skipped[:-1]):
            if transform[j, j + 1 :].any():  # an earlier pass leant on what is only noise
                transform[:, j + 1 :] -= np.outer(transform[:, j], transform[j, j + 1 :])
                settled = False
        remainder = np.where(skipped, np.inf, np.sqrt(pivots))
        parts = np.sqrt(diagonal)[:, None] * np.abs(step) / remainder
        # Hundreds of rounding errors do not all fall the same way.
        loss = np.max(np.minimum(parts.sum(axis=0) ** 2, 30 * column_dots(parts, parts)))
        cancellation = np.max(scale @ np.abs(transform) / remainder)
        needs_exact = cancellation > allowed_loss or skipped[-1]
        if passes == 1:
            done = settled and not small and not needs_exact and loss <= allowed_loss
        else:
            done = settled and loss <= allowed_loss and (exact or not needs_exact)
        if done or passes == _MOST_PASSES:
            break
        exact = exact or bool(needs_exact)
        gram = fold(transform, exact)

    kept = np.flatnonzero(~skipped[:-1])
    norms = np.sqrt(pivots[kept])
    root = norms[:, None] * (upper if passes == 1 else inverse_of_upper(transform))[kept]
    null_space = transform[:-1, :-1][:, skipped[:-1]]
    parts = np.abs(null_space) * np.where(scale[:-1] > 0, scale[:-1], 1.0)[:, None]
    null_space[parts < 1e-11 * parts.max(axis=0, initial=0)] = 0
    shifted = 0.0 - transform[:-1, -1]
    coefficients, origin = shifted.copy(), None
    if exact and shift.any():
        # The intercept is a difference of large numbers, so it needs the last step unrounded.
        unit = power_of_two_above(scale)
        main, error = exact_dots(np.r_[1.0, -shift[1:]][None] / unit, previous.T * unit)
        at_zero = (main + error)[0] @ step
        coefficients[0], origin = 0.0 - at_zero[-1], at_zero[kept] / norms
    else:
        coefficients[0] += shift[-1] - shift[:-1] @ shifted
    whitening = transform[:-1, kept] / norms
    basis = Basis(shift[:-1], whitening, root[:, :-1], skipped[:-1], null_space, scale[:-1], origin)
    return Solution(basis, coefficients, shifted, root[:, -1], float(pivots[-1]), bool(skipped[-1]))


def whitener(matrix: Array, most_condition: float) -> Array | None:
    """W with W' matrix W = I, if the matrix is surely that well conditioned.

    It takes a tenth of the time of eigenvalues, to which the caller can then fall back.
    """
    with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        inverse = inverse_of_upper(np.linalg.cholesky(matrix).T)
        if np.square(inverse).sum() * np.linalg.norm(matrix) < most_condition:
            return inverse
    return None


def orthonormal(rows: Array) -> Array:
    """An orthonormal basis, as rows, of the span of `rows`, whatever their lengths."""
    lengths = np.sqrt(row_dots(rows, rows))
    rows = rows[lengths > 0] / lengths[lengths > 0, None]
    if len(rows) < 2:
        return rows
    if rows.size > 2_000 and (mixing := whitener(dots(rows, rows), 1e6)) is not None:
        return mixing.T @ rows
    _, values, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[values > 1e-13 * values[0] * len(rows)]


def dots(left: Array, right: Array) -> Array:
    """`left @ right.T`, which for a small result would keep other threads waiting for the GIL."""
    if left.ndim == right.ndim == 2 and 0 < len(left) <= 2 and left.shape[1] > 8_000:
        return np.array([np.dot(right, line) for line in left])  # spares BLAS its repacking
    return np.dot(left, right.T)


def stepped_product(left: Array, right: Array) -> Array:
    """`left @ right`, skipping the zeros at the ends of the rows of a large triangular `left`."""
    if left.shape[1] < 96 or len(left) < 64 or right.shape[1] < 512:
        return left @ right
    out = np.empty((len(left), right.shape[1]))
    for part in spans(len(left), max(32, len(left) // 5)):
        used = np.asarray(left[part].any(axis=0))
        own = slice(used.argmax(), len(used) - used[::-1].argmax())
        np.matmul(left[part, own], right[own], out=out[part])
    return out


def row_dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->i", left, right)


def column_dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)


@functools.lru_cache(maxsize=4)
def packed_places(width: int) -> Array:
    """Where each cell of a symmetric matrix is, among the rows of its lower triangle. Shared."""
    low, high = np.sort(np.indices((width, width)), axis=0)
    return high * (high + 1) // 2 + low


def complement(rows: Array) -> Array:
    """Orthonormal rows that span all that the given orthonormal rows do not."""
    return np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :].T
