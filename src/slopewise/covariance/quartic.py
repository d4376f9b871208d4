"""Satterthwaite degrees of freedom for very many directions, with no more passes over the rows.

For a unit direction u, and each row or cluster g with cross-products A_g and adjusted ones S_g,

    1 / df = sum_g (u' A_g u)^2 - sum_g (u' S_g^2 u)^2 + |sum_g S_g u u' S_g|^2.

That is a quadratic form in the distinct products of u's coordinates.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.covariance.base import Borrowing, unit_rows
from slopewise.numerics import Array
from slopewise.numerics.factorisation import column_dots, packed_places
from slopewise.numerics.parallel import spans

_MOST_PRODUCTS, _AFFORDABLE_WORK = 300, 1e10
_TILE_VALUES = 100_000


def is_affordable(units: int, rank: int) -> bool:
    products = rank * (rank + 1) // 2
    return products <= _MOST_PRODUCTS and units * products**2 <= _AFFORDABLE_WORK


def distinct_products(lines: Array) -> Iterator[tuple[slice, Array]]:
    """For a few columns at a time, so that they stay in cache."""
    size = len(lines) * (len(lines) + 1) // 2
    for part in spans(lines.shape[1], max(_TILE_VALUES // size, 512)):
        products = np.empty((size, part.stop - part.start))
        for k, line in enumerate(lines[:, part]):
            np.multiply(lines[: k + 1, part], line, products[k * (k + 1) // 2 :][: k + 1])
        yield part, products


@dataclass(frozen=True)
class QuarticDf:
    form: Array
    borrowing: Borrowing

    @classmethod
    def of(cls, own: Array, adjusted: Array, borrowing: Borrowing) -> "QuarticDf":
        """From cross-products of the lower triangles: of A less those of S^2, and of S."""
        place = packed_places(borrowing.rows.shape[1])
        spread = np.eye(len(own))[place.ravel()]  # from the distinct products to all of u u'
        times = spread.sum(axis=0)
        images = adjusted[place[:, None, :, None], place[None, :, None, :]]
        images = images.reshape(place.size, place.size) @ spread
        return cls(own * np.outer(times, times) + images.T @ images, borrowing)

    def __call__(self, directions: Array) -> Array:
        units = unit_rows(directions)
        inverse = np.empty(len(units))
        for part, products in distinct_products(np.ascontiguousarray(units.T)):
            inverse[part] = column_dots(self.form @ products, products)
        return self.borrowing.df(inverse, units)
