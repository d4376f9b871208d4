"""A block as a fit sees it. Over all rows, z @ z.T is the identity."""

import functools
from dataclasses import dataclass

import numpy as np

from slopewise.design.blocks import Block
from slopewise.numerics import Array
from slopewise.numerics.factorisation import dots, stepped_product
from slopewise.numerics.parallel import spans
from slopewise.numerics.sparse import SparseBlock

# A row this close to leverage 1 is fitted exactly, so its residual says nothing about its variance.
FULL_LEVERAGE = 1 - 1e-6
_SCRATCH = 125_000  # values


@dataclass(frozen=True)
class Rows:
    """Totals of `images`, `grams` and `squares` need the fit's `whitened`."""

    block: Block
    x: Array | SparseBlock  # z itself, or else the weighted columns that `whitening` turns into z
    linear: Array
    residual: Array  # weighted, so that a row's score is z * residual
    leverage: Array
    root: Array | None  # of each row's weight in z, curvature included
    whitening: Array

    @functools.cached_property
    def z(self) -> Array:
        """Rank x rows."""
        return self.x.combined(self.whitening.T) if isinstance(self.x, SparseBlock) else self.x

    @property
    def place(self) -> slice:
        """Where these rows are among all kept rows."""
        return slice(self.block.start, self.block.start + self.block.size)

    @property
    def unweighted(self) -> Array:
        """The residual in the units of the linear predictor."""
        return self.residual if self.root is None else self.residual / self.root

    @functools.cached_property
    def slack(self) -> Array:
        """1 - leverage, or infinity for a row that is fitted exactly, so that dividing drops it."""
        slack = 1 - self.leverage
        slack[self.leverage >= FULL_LEVERAGE] = np.inf
        return slack

    @functools.cached_property
    def df_weights(self) -> Array:
        """1 and leverage / slack, or 0 twice for a row that is fitted exactly."""
        weights = np.empty((2, len(self.leverage)))
        np.less(self.leverage, FULL_LEVERAGE, out=weights[0])
        np.divide(self.leverage, self.slack, out=weights[1])
        return weights

    def along(self, prepared: Array) -> Array:
        """directions @ z, given the fit's `prepared(directions)`."""
        if isinstance(self.x, SparseBlock):
            return self.x.combined(prepared)
        return stepped_product(prepared, self.x)

    def images(self, lines: Array, factors: Array) -> Array:
        """lines @ (z * factors).T"""
        if isinstance(self.x, SparseBlock):
            return self.x.scaled(factors).dots(lines)
        return dots(lines, self.x * factors)

    def grams(self, weights: Array) -> Array:
        """z diag(w) z.T for each line w."""
        if isinstance(x := self.x, SparseBlock):
            return np.array(list(map(x.gram, weights)))
        parts = spans(len(weights), _SCRATCH // x.size)
        return np.concatenate([(weights[part, None] * x) @ x.T for part in parts])

    def squares(self, factors: Array) -> Array:
        """The cross-products of z * factors."""
        if isinstance(self.x, SparseBlock):
            return self.x.gram(factors**2)
        scaled = self.x * factors
        return dots(scaled, scaled)
