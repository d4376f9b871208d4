"""A block of the design with few entries in each row, as when a factor has many levels."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.numerics import Array


@dataclass(frozen=True)
class SparseBlock:
    """Stands for a matrix X with a line for each of `width` columns, as dense blocks have."""

    width: int
    columns: Array  # entries x rows
    values: Array

    @functools.cached_property
    def _by_row(self) -> Any:
        from scipy import sparse  # slow to import

        entries, rows = self.values.shape
        parts = self.values.T.ravel(), self.columns.T.ravel(), np.arange(rows + 1) * entries
        return sparse.csr_array(parts, (rows, self.width))

    def scaled(self, factors: Array) -> "SparseBlock":
        return SparseBlock(self.width, self.columns, self.values * factors)

    def combined(self, weights: Array) -> Array:
        """weights @ X"""
        return (self._by_row @ weights.T).T

    def dots(self, lines: Array) -> Array:
        """lines @ X.T"""
        return (self._by_row.T @ lines.T).T

    def sums_by(self, codes: Array) -> Array:
        """For each code from 0 up, the sum of its rows."""
        cells, count = codes * self.width + self.columns, (codes.max() + 1) * self.width
        return np.bincount(cells.ravel(), self.values.ravel(), count).reshape(-1, self.width)

    @functools.cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """Each pair of entries' cell in the cross-products, and its product. Squares are halved."""
        first, second = np.triu_indices(len(self.values))
        products = self.values[first] * self.values[second]
        products[first == second] /= 2
        return (self.columns[first] * self.width + self.columns[second]).ravel(), products

    def gram(self, weights: Array | float = 1.0) -> Array:
        """X diag(weights) X.T"""
        cells, products = self._pairs
        half = np.bincount(cells, (products * weights).ravel(), self.width**2)
        return half.reshape(self.width, -1) + half.reshape(self.width, -1).T

    def forms(self, matrix: Array) -> Array:
        """x' matrix x for each row x, given a symmetric matrix."""
        total, flat = np.zeros(self.values.shape[1]), matrix.ravel()
        for k, (columns, values) in enumerate(zip(self.columns, self.values)):
            cells = flat[columns * self.width + self.columns[: k + 1]] * self.values[: k + 1]
            total += (2 * cells.sum(axis=0) - cells[k]) * values
        return total
