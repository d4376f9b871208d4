"""The frozen design: how the formula's terms turn rows into a matrix."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from slopewise.design.blocks import Block, Role, Values
from slopewise.design.coding import Coding, Variable, code_terms
from slopewise.design.complete import gaps
from slopewise.design.encoding import Encoding
from slopewise.design.kept import KeptRows
from slopewise.design.stores import Edit, Held, Stream
from slopewise.errors import SlopewiseError
from slopewise.formula.evaluate import requests_of
from slopewise.formula.terms import Formula, Term
from slopewise.numerics import Array
from slopewise.numerics.factorisation import cross_products
from slopewise.sources.columns import Column, Labels, Place
from slopewise.sources.conversion import numbers_like
from slopewise.sources.table import Chunk, Request, Table

_BLOCK_CELLS = 800_000


@dataclass(frozen=True)
class Specification:
    """A formula and the columns that go with it."""

    formula: Formula
    weights: str | None = None
    cluster: str | None = None
    time: str | None = None
    excluded: tuple[int, ...] = ()  # positions of rows that the user left out


@dataclass(frozen=True, eq=False)
class Design(KeptRows):
    specification: Specification
    encoding: Encoding
    coding: Coding
    response: Variable
    clusters: int
    dropped: int
    notices: tuple[str, ...]
    # The shift and the summed `products`, if the pass that counted the rows found them too.
    first_sums: tuple[Array, Array] | None = field(default=None, repr=False)

    @property
    def formula(self) -> Formula:
        return self.specification.formula

    @property
    def names(self) -> tuple[str, ...]:
        return self.coding.names

    @functools.cached_property
    def variables(self) -> list[Variable]:
        return [self.encoding.variables[node] for node in self.formula.variables]

    @functools.cached_property
    def predictors(self) -> list[Request]:
        """The raw columns that the right side reads."""
        return list(dict.fromkeys(r for node in self.formula.variables for r in requests_of(node)))

    @functools.cached_property
    def block_rows(self) -> int:
        """Multiples of the random streams' block. Long ones spare Python's overhead, but a block's
        matrix must stay in cache, and each thread must get a few."""
        width = len(self.names)
        rows = 16_384 if width <= 32 else 4_096
        while rows < 65_536 and 2 * rows * width <= _BLOCK_CELLS and self.n > 8 * rows:
            rows *= 2
        return rows

    @functools.cached_property
    def is_sparse(self) -> bool:
        width = len(self.names)
        return width >= 40 and width >= 6 * self.coding.entries

    def shift(self) -> Array:
        """Rough means of the columns and the response. Sums taken from there keep their digits."""
        if self.first_sums:
            return self.first_sums[0]
        shift = self.matrix(self.head(), with_response=True).mean(axis=1) * self.formula.intercept
        shift[0] = 0.0
        if self.is_sparse:
            shift[:-1][self.coding.indicated] = 0.0
        return shift

    def products(self, block: Block, shift: Array, transform: Array | None = None) -> Array:
        """The block's cross-products of the shifted columns and response."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.is_sparse and transform is None:
                shifted = self.coding.sparse(block.values, block.rows, block[Role.RESPONSE], shift)
                return shifted.gram(1.0 if block.weights is None else block.weights)
            return cross_products(
                self.matrix(block, shift, with_response=True), block.root_weights, transform
            )

    def matrix(
        self, block: Block, shift: Array | None = None, *, with_response: bool = False
    ) -> Array:
        """The block's design matrix, less any `shift`, with a row for each coefficient."""
        response = block[Role.RESPONSE] if with_response else None
        return self.coding.matrix(block.values, block.rows, response, shift)

    def levels(self, request: Request) -> Sequence[str]:
        """A raw column's levels; none if it holds numbers."""
        column = self.encoding.columns[request]
        return column.levels if isinstance(column, Labels) else ()

    def columns_of(self, terms: Sequence[Term]) -> list[int]:
        return [k for term in terms for k in range(len(self.names))[self.coding.spans[term]]]

    def subset(self, terms: Sequence[Term]) -> "Design":
        """Fewer terms on the same rows."""
        formula = replace(self.formula, terms=tuple(terms))
        return replace(
            self,
            specification=replace(self.specification, formula=formula),
            coding=code_terms(formula, self.encoding.variables),
            first_sums=None,
        )

    def sum_coded(self) -> "Design":
        variables = {n: replace(v, sum_coded=True) for n, v in self.encoding.variables.items()}
        return replace(self, coding=code_terms(self.formula, variables), first_sums=None)

    def edited(self, edit: Edit) -> "Design":
        return replace(self, store=self._rows.edited(edit), first_sums=None)

    def with_response(self, response: Array) -> "Design":
        values = {**self.hold("Changing the response").values, Role.RESPONSE: response}
        return replace(self, store=Held(values), first_sums=None)

    def on_rows(self, rows: Array) -> "Design":
        """The same columns on some of the kept rows, perhaps repeated, in memory."""
        return self._on(Held(self.take(rows).values))

    def without(self, rows: Array) -> "Design":
        return self._on(self._rows.without(np.sort(rows)))

    def _on(self, store: Held | Stream) -> "Design":
        design = replace(self, store=store, first_sums=None)
        if not self.clusters:
            return design
        sizes = design.sums_by(
            self.clusters, cluster_codes, lambda _, codes: np.bincount(codes)[:, None]
        )
        numbers = np.cumsum(sizes[:, 0] > 0)
        renumbered = design.edited(functools.partial(_renumbered, numbers - 1))
        return replace(renumbered, clusters=int(numbers[-1]))

    def required_of(self, new: Table) -> list[str]:
        try:
            return [new.resolve(name) for name, _ in self.predictors]
        except SlopewiseError as error:
            raise SlopewiseError(f"The new data need every predictor. {error}") from None

    def encode(self, new: Table) -> Block:
        """The complete rows of new data, coded as the fitted rows were."""
        columns: dict[Request, Column] = {}
        self.required_of(new)
        for name, use in self.predictors:
            known = self.encoding.columns[name, use]
            if isinstance(known, Labels):
                columns[name, use] = new.column(name, "verbatim")
            else:
                column, place = new.column(name, "numbers"), Place(name, new.row_label)
                when = "when the model was fitted"
                columns[name, use] = numbers_like(known, column, place, when, "the new data have")
        chunk = Chunk(np.arange(new.size), columns, new.row_label)
        if missing := gaps(chunk):
            chunk = chunk.take(~np.logical_or.reduce(list(missing.values())))
        used = {node: self.encoding.variables[node] for node in self.formula.variables}
        encoding = replace(self.encoding, variables=used)
        return Block.of(encoding.encode(encoding.conform(chunk)))


def cluster_codes(block: Block) -> Array:
    return block[Role.CLUSTER]


def _renumbered(numbers: Array, values: Values) -> Values:
    return {**values, Role.CLUSTER: numbers[values[Role.CLUSTER]]}
