"""The fitted model as plain data, and what an estimator must provide."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.design.tallies import Largest
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.factorisation import Basis, column_dots, stepped_product
from slopewise.numerics.parallel import Memo, add, map_ordered, merge_all
from slopewise.sources.frames import Records

Out = TypeVar("Out")
Target = Literal["mean", "probability", "quantile"]
CACHED_CELLS = 2_000_000
_EXTREMES = 10


@dataclass(frozen=True)
class Traits:
    """What the layers above may assume of an estimator."""

    name: str  # the function that users call
    target: Target  # what the linear predictor describes
    standard_errors: tuple[str, ...]  # the first that suits the design is the default
    schemes: tuple[str, ...]  # the valid bootstraps
    projects: bool  # the fit is a projection, so refits and sums of squares have closed forms
    has_errors: bool  # the response is the linear predictor plus an error of free shape
    refit_cost: float  # of one bootstrap replicate, with that of least squares as 1


class Estimator(Protocol):
    @property
    def traits(self) -> Traits: ...

    @property
    def title(self) -> str: ...

    @property
    def firth(self) -> bool:
        """Whether the likelihood is penalised."""

    @property
    def tau(self) -> float | None:
        """The quantile that is fitted, if one is."""

    def solve(self, design: Design) -> "Fit": ...

    def working(self, fit: "Fit", linear: Array, response: Array) -> tuple[Array | None, Array]:
        """For unweighted rows, the root of the curvature (None for 1) and the score over that root.

        `linear` and `response` are both measured from `fit.offset`.
        """

    def mean(self, linear: Array) -> Array:
        """The inverse link."""

    def mean_slope(self, linear: Array) -> Array: ...

    def outcome(self, design: Design, response: str) -> str:
        """Words for what is modelled, such as 'mean Tip'."""

    def deviance_without(self, fit: "Fit", columns: list[int]) -> float:
        """The deviance of the refit without the given columns of the design."""

    def scores_without(self, fit: "Fit", columns: list[int]) -> tuple[Array, Array]:
        """For that refit, each row's weighted root curvature and residual."""

    def scores(self, residual: Array) -> Array:
        """How hard each row pulls on the fit, from its weighted residual."""

    def studentised(self, fit: "Fit", rows: Rows, slack: Array) -> tuple[Array, Array]:
        """Each residual over the scale without its row, and its statistic as an outlier."""

    def losses(self, linear: Array, response: Array) -> Array:
        """Each unweighted row's share of the deviance."""

    def misfit(self, fit: "Fit", deviance: float) -> float:
        """Minus twice the log-likelihood at that deviance, up to a constant."""

    def statistics(self, fit: "Fit") -> dict[str, float]:
        """This estimator's columns of `glance()`."""


@dataclass(frozen=True, eq=False)
class Fit:
    design: Design
    estimator: Estimator
    basis: Basis
    coefficients: Array  # zero where aliased
    shifted_coefficients: Array  # the linear predictor is offset + (X - shift) @ these
    offset: float
    effects: Array  # the same in the orthonormal basis
    deviance: float
    null_deviance: float
    dispersion: float
    reference_df: float  # infinite where tests use the normal curve
    exact: bool = False  # nothing but rounding is left in the residuals
    notices: tuple[str, ...] = ()
    arrays: tuple[Array, Array] | None = field(default=None, repr=False)  # `whole()`, if at hand
    memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @property
    def traits(self) -> Traits:
        return self.estimator.traits

    @property
    def n(self) -> int:
        return self.design.n

    @property
    def rank(self) -> int:
        return self.basis.rank

    @property
    def df_residual(self) -> int:
        return self.n - self.rank

    @property
    def df_model(self) -> int:
        return self.rank - self.design.formula.intercept

    @property
    def weights_are_counts(self) -> bool:
        """Whether a weight repeats its row, and so enters averages, rather than sharpening it."""
        return not self.traits.has_errors and bool(self.design.specification.weights)

    @property
    def kept(self) -> Array:
        return np.flatnonzero(~self.basis.aliased)

    @property
    def slopes(self) -> Array:
        """The estimable coefficients but the intercept, unless it is the only one."""
        return self.kept[1:] if self.design.formula.intercept and self.rank > 1 else self.kept

    @property
    def estimates(self) -> Array:
        return np.where(self.basis.aliased, np.nan, self.coefficients)

    @functools.cached_property
    def directions(self) -> Array:
        """Row k gives coefficient k from the orthonormal coordinates. Never change it."""
        basis, directions = self.basis, self.basis.whitening.copy()
        directions[0] -= basis.shift @ basis.whitening
        if basis.origin is not None:
            directions[0] = basis.origin
        return directions

    @property
    def coordinates(self) -> Array:
        """The linear predictor in the orthonormal basis, with the offset put back."""
        return self.effects + self.offset * self.basis.root[:, 0]

    def combine(self, contrasts: Array) -> Array:
        """`contrasts @ coefficients`, without the cancellation that large offsets cause."""
        shifted = self.basis.shifted(contrasts)
        return contrasts[:, 0] * self.offset + shifted @ self.shifted_coefficients

    @functools.cached_property
    def is_sparse(self) -> bool:
        return self.design.is_sparse and self.basis.is_well_conditioned

    @functools.cached_property
    def _inverse(self) -> Array:
        return self.basis.whitening @ self.basis.whitening.T

    def prepared(self, directions: Array) -> Array:
        """Directions in the form that `Rows.along` takes."""
        return (self.basis.whitening @ directions.T).T if self.is_sparse else directions

    def whitened(self, total: Array, *, both_sides: bool = False) -> Array:
        """A total of `Rows.images` or, on both sides, of cross-products."""
        if not self.is_sparse:
            return total
        total = total @ self.basis.whitening
        return self.basis.whitening.T @ total if both_sides else total

    def _predicted(self, block: Block) -> tuple[Any, Array, Array, Array | None]:
        """The shifted columns, and the `linear`, `residual` and `root` of `Rows`."""
        design, shift = self.design, self.basis.shift
        x: Any
        if self.is_sparse:
            x = design.coding.sparse(block.values, block.rows, None, shift)
            linear = column_dots(self.shifted_coefficients[x.columns], x.values)
        else:
            x = design.matrix(block, shift)
            linear = self.shifted_coefficients @ x
        root, residual = self.estimator.working(self, linear, block[Role.RESPONSE] - self.offset)
        if (root_weights := block.root_weights) is not None:
            root = root_weights if root is None else root * root_weights
            residual = residual * root_weights
        linear += self.offset
        return x, linear, residual, root

    def rows_of(self, block: Block) -> Rows:
        (x, linear, residual, root), whitening = self._predicted(block), self.basis.whitening
        if self.is_sparse:
            x = x if root is None else x.scaled(root)
            leverage = np.maximum(x.forms(self._inverse), 0)
            return Rows(block, x, linear, residual, leverage, root, whitening)
        z = stepped_product(whitening.T, x)
        if root is not None:
            z *= root
        return Rows(block, z, linear, residual, column_dots(z, z), root, whitening)

    def fold(self, step: Callable[[Rows], Out], merge: Callable[[Out, Out], Out] = add) -> Out:
        """`step` on each block, merged in order. A small fit works its rows out only once."""
        if self.design.streams or self.n * self.rank > CACHED_CELLS:
            return self.design.fold(lambda block: step(self.rows_of(block)), merge)
        return merge_all(merge, map_ordered(step, self._blocks()))

    def _blocks(self) -> list[Rows]:
        return self.memo.of("rows", lambda: self.design.fold(lambda block: [self.rows_of(block)]))

    def gather(self, width: int, step: Callable[[Rows], Sequence[Array] | Array]) -> Array:
        """`width` values for every row."""
        if self.design.streams or self.n * self.rank > CACHED_CELLS:
            return self.design.gather(width, lambda block: step(self.rows_of(block)))
        return np.hstack(self.fold(lambda rows: [np.asarray(step(rows))]))

    def whole(self) -> tuple[Array, Array]:
        """The basis and the residuals of all rows at once. Never change the arrays."""
        if self.arrays:
            return self.arrays
        both = self.gather(self.rank + 1, lambda rows: [*rows.z, rows.residual])
        return both[:-1], both[-1]

    def tabulate(self, step: Callable[[Rows, Array], Records]) -> Any:
        """A table with a row for each fitted row. `step` is also given the rows' names."""
        return self.design.tabulate(lambda block, names: step(self.rows_of(block), names))

    def sums_by(
        self, count: int, codes: Callable[[Block], Array], lines: Callable[[Rows], Iterable[Array]]
    ) -> Array:
        """For each row-wise quantity that `lines` gives, its sum over the rows with each code."""

        def sums(block: Block, local: Array) -> Array:
            return np.array([np.bincount(local, line) for line in lines(self.rows_of(block))]).T

        return self.design.sums_by(count, codes, sums).T

    def scores_by(self, count: int, codes: Callable[[Block], Array]) -> Array:
        """For each code, the sum of its rows' scores."""
        whitening, late = self.basis.whitening, self.basis.is_well_conditioned

        def sums(block: Block, local: Array) -> Array:
            x, _, residual, root = self._predicted(block)
            residual = residual if root is None else residual * root
            if self.is_sparse:
                return x.scaled(residual).sums_by(local)
            x = x if late else whitening.T @ x
            return np.array([np.bincount(local, line * residual) for line in x]).T

        found = self.design.sums_by(count, codes, sums)
        return found @ whitening if late else found

    def extremes(self) -> tuple[Largest, Largest]:
        """The rows with the largest residuals, and with the most leverage."""

        def step(rows: Rows) -> tuple[Largest, Largest]:
            found = functools.partial(Largest.of, _EXTREMES, rows.block.places)
            return found(np.abs(rows.residual)), found(rows.leverage)

        return self.memo.of("extremes", lambda: self.fold(step))

    def span(self, rows: Rows) -> Array:
        """An orthonormal basis of the design on a sample, which may have missed a rare level."""
        if rows.block.size == self.n:
            return rows.z
        strength, axes = np.linalg.eigh(rows.z @ rows.z.T)
        present = strength > 1e-8 * strength[-1]
        return (axes[:, present] / np.sqrt(strength[present])).T @ rows.z

    def sample(self, most: int) -> Rows:
        """All rows, or a fixed random `most` of them."""
        if self.n <= min(most, self.design.block_rows) and not self.design.streams:
            return self._blocks()[0]
        return self.rows_of(self.design.sample(most))
