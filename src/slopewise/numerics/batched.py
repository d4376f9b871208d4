"""Many small least-squares problems at once, with replicates across the vector lanes.

A symmetric matrix is packed by rows of its lower triangle, one column for each replicate.
"""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise.numerics import Array
from slopewise.numerics.compiled import kernel
from slopewise.numerics.factorisation import dots, inverse_of_upper, packed_places, row_dots
from slopewise.numerics.parallel import spans
from slopewise.numerics.sparse import SparseBlock

_LANES = 64  # loops take it from an array's length: a constant would be unrolled, not vectorised
_WIDE = 90  # columns
SINGULAR = 1e-10  # a pivot of the whitened cross-products, which are near the identity


def packed_size(width: int) -> int:
    return width * (width + 1) // 2


def pack(matrices: Array) -> Array:
    """From replicates x width x width."""
    width = matrices.shape[-1]
    flat = matrices.reshape(*matrices.shape[:-2], width * width)
    return np.ascontiguousarray(flat.take(np.flatnonzero(np.tri(width, dtype=bool)), axis=-1).T)


@kernel
def fill_products(out: Array, columns: Array) -> None:
    """Each pair of rows of `columns`, multiplied."""
    for j in range(len(columns)):
        for k in range(j + 1):
            product, left, right = out[j * (j + 1) // 2 + k], columns[j], columns[k]
            for i in range(len(product)):
                product[i] = left[i] * right[i]


@kernel
def add_products(out: Array, codes: Array, rows: Array) -> None:
    """Add each row's packed products to the line of its code."""
    for i in range(len(rows)):
        row, line = rows[i], out[codes[i]]
        for j in range(len(row)):
            own = line[j * (j + 1) // 2 :]
            for k in range(j + 1):
                own[k] += row[j] * row[k]


@kernel
def _factor(lower: Array, width: int, weakest: Array, total: Array) -> None:
    """Cholesky in place, with reciprocals on the diagonal: 0 for a pivot that is left out."""
    for j in range(width):
        row = j * (j + 1) // 2
        for k in range(j + 1):
            other = k * (k + 1) // 2
            for b in range(len(total)):
                total[b] = lower[row + k, b]
            for i in range(k):
                for b in range(len(total)):
                    total[b] -= lower[row + i, b] * lower[other + i, b]
            if k < j:
                for b in range(len(total)):
                    lower[row + k, b] = total[b] * lower[other + k, b]
            elif j == width - 1:  # the response: what is left is the residual sum of squares
                for b in range(len(total)):
                    lower[row + k, b] = total[b]
            else:
                for b in range(len(total)):
                    weakest[b] = min(weakest[b], total[b])
                    lower[row + k, b] = 1 / np.sqrt(total[b]) if total[b] > SINGULAR else 0.0


@kernel
def _back_substitute(lower: Array, values: Array, total: Array) -> None:
    for j in range(len(values) - 1, -1, -1):
        for b in range(len(total)):
            total[b] = values[j, b]
        for i in range(j + 1, len(values)):
            at = i * (i + 1) // 2 + j
            for b in range(len(total)):
                total[b] -= lower[at, b] * values[i, b]
        for b in range(len(total)):
            values[j, b] = total[b] * lower[j * (j + 3) // 2, b]


@kernel
def _load(lanes: Array, packed: Array, start: int) -> None:
    count = min(_LANES, packed.shape[1] - start)
    for k in range(len(packed)):
        source = packed[k, start:]
        for b in range(count):
            lanes[k, b] = source[b]


@kernel
def _solve(products: Array, out: Array, directions: Array, meat: Array, variances: Array) -> None:
    rank, replicates = len(out) - 2, products.shape[1]
    lower, middle = np.zeros((len(products), _LANES)), np.zeros((len(meat), _LANES))
    values = np.zeros((rank, _LANES))
    total, weakest, variance = np.zeros(_LANES), np.zeros(_LANES), np.zeros(_LANES)
    for start in range(0, replicates, _LANES):
        count = min(_LANES, replicates - start)
        _load(lower, products, start)
        for b in range(len(total)):
            weakest[b] = 1.0
        _factor(lower, rank + 1, weakest, total)
        for j in range(rank):
            for b in range(len(total)):
                values[j, b] = lower[rank * (rank + 1) // 2 + j, b]
        _back_substitute(lower, values, total)
        for b in range(count):
            out[rank, start + b], out[rank + 1, start + b] = lower[len(lower) - 1, b], weakest[b]
        for j in range(rank):
            for b in range(count):
                out[j, start + b] = values[j, b]

        _load(middle, meat, start)
        for d in range(len(directions)):
            for b in range(len(total)):
                variance[b] = 0.0
            zeros = 0  # the direction of the k-th coefficient starts with k of them
            while zeros < rank and directions[d, zeros] == 0:
                zeros += 1
            for j in range(rank):
                row = j * (j + 1) // 2
                for b in range(len(total)):
                    total[b] = directions[d, j]
                for i in range(zeros, j):
                    for b in range(len(total)):
                        total[b] -= lower[row + i, b] * values[i, b]
                for b in range(len(total)):
                    values[j, b] = total[b] * lower[row + j, b]
                    # What is left at a missing pivot is the part that the resample cannot estimate.
                    variance[b] += (
                        np.nan if lower[row + j, b] == 0 and abs(total[b]) > 1e-7 else 0.0
                    )
            if len(meat):
                _back_substitute(lower, values, total)
            for j in range(rank):
                row = j * (j + 1) // 2
                for b in range(len(total)):
                    total[b] = values[j, b] * (middle[row + j, b] if len(meat) else 1.0)
                for i in range(j if len(meat) else 0):
                    for b in range(len(total)):
                        total[b] += 2 * middle[row + i, b] * values[i, b]
                for b in range(len(total)):
                    variance[b] += total[b] * values[j, b]
            for b in range(count):
                variances[d, start + b] = variance[b]


def _solved_one_by_one(
    products: Array, out: Array, directions: Array, meat: Array, variances: Array
) -> bool:
    """As `_solve`, by LAPACK, which is faster for wide problems. False if one is singular."""
    rank = len(out) - 2
    places = packed_places(rank + 1)
    for b, packed in enumerate(np.ascontiguousarray(products.T)):
        try:
            lower = np.linalg.cholesky(packed[places[:-1, :-1]])
        except np.linalg.LinAlgError:
            return False
        if (weakest := min(1.0, lower.diagonal().min() ** 2)) <= SINGULAR:
            return False
        inverse = inverse_of_upper(lower.T)
        effects, images = packed[places[-1, :-1]] @ inverse, directions @ inverse
        out[:, b] = [*(inverse @ effects), packed[-1] - effects @ effects, weakest]
        weighted = images
        if len(meat):
            images = images @ inverse.T
            weighted = images @ meat[:, b].copy()[places[:-1, :-1]]
        variances[:, b] = row_dots(images, weighted)
    return True


@dataclass(frozen=True)
class Solutions:
    coefficients: Array  # rank x replicates
    residual_ss: Array
    weakest_pivot: Array
    variances: Array  # directions x replicates, NaN where a direction cannot be estimated


def solve_all(
    products: Array, directions: Array | None = None, meat: Array | None = None
) -> Solutions:
    """Regress the last column on the others, given their packed cross-products.

    For unit `directions` u, the variances are u' G^-1 meat G^-1 u, or without a meat u' G^-1 u.
    """
    rank, replicates = int((2 * len(products)) ** 0.5) - 1, products.shape[1]
    directions = np.empty((0, rank)) if directions is None else np.array(directions, order="C")
    out, variances = np.empty((rank + 2, replicates)), np.empty((len(directions), replicates))
    meat = np.empty((0, replicates)) if meat is None else np.ascontiguousarray(meat, float)
    if rank <= _WIDE or not _solved_one_by_one(products, out, directions, meat, variances):
        _solve(np.ascontiguousarray(products, float), out, directions, meat, variances)
    return Solutions(out[:rank], out[rank], out[rank + 1], variances)


def along(products: Array, solutions: Solutions, directions: Array) -> Array:
    """The coefficients along each direction, NaN where a singular problem cannot estimate it."""
    values = directions @ solutions.coefficients
    if len(singular := np.flatnonzero(solutions.weakest_pivot <= SINGULAR)):
        values[:, singular] += 0 * solve_all(products[:, singular], directions).variances
    return values


@dataclass(frozen=True, eq=False)
class Columns:
    """Whole columns, and sums of their products under many weightings."""

    z: Array
    kept: Array | None

    @classmethod
    def of(cls, z: Array) -> "Columns":
        fits = z.shape[1] * packed_size(len(z)) <= 8_000_000
        return cls(z, cls._products(z) if fits else None)

    @staticmethod
    def _products(z: Array) -> Array:
        products = np.empty((packed_size(len(z)), z.shape[1]))
        fill_products(products, np.ascontiguousarray(z))
        return products

    def combined(self, weights: Array) -> Array:
        return weights @ self.z

    def bordered(self, weights: Array, residual: Array | None = None) -> Array:
        """Packed Z' W Z with Z' residual below it, ready for `solve_all`."""
        rank, n = self.z.shape
        out = np.zeros((packed_size(rank + 1), len(weights)))
        for part in spans(n, n if self.kept is not None else 1_000_000 // len(out)):
            products = self._products(self.z[:, part]) if self.kept is None else self.kept
            out[: -rank - 1] += dots(products, weights[:, part])
        if residual is not None:
            out[-rank - 1 : -1] = dots(self.z, residual)
        return out


@dataclass(frozen=True, eq=False)
class SparseColumns:
    """The same for z = whitening.T @ x, where x has few entries in a row."""

    x: SparseBlock
    whitening: Array

    @functools.cached_property
    def z(self) -> Array:
        return self.x.combined(self.whitening.T)

    def combined(self, weights: Array) -> Array:
        return np.ascontiguousarray(self.x.combined(weights @ self.whitening.T))

    def bordered(self, weights: Array, residual: Array | None = None) -> Array:
        rank = self.whitening.shape[1]
        out, lower = np.zeros((len(weights), packed_size(rank + 1))), np.tri(rank, dtype=bool)
        for packed, line in zip(out, weights):
            packed[: -rank - 1] = (self.whitening.T @ self.x.gram(line) @ self.whitening)[lower]
        if residual is not None:
            out[:, -rank - 1 : -1] = self.x.dots(residual) @ self.whitening
        return out.T
