"""The frozen design, and the fold over its rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from slopewise.design.blocks import Block, Role, Values
from slopewise.design.coding import Coding, Variable, code_terms
from slopewise.design.complete import gaps
from slopewise.design.encoding import Encoding
from slopewise.design.stores import Edit, Held, Stream
from slopewise.design.tallies import SumsByCode, Tally, scrambled
from slopewise.errors import SlopewiseError
from slopewise.formula.evaluate import requests_of
from slopewise.formula.terms import Formula, Term
from slopewise.numerics import Array
from slopewise.numerics.factorisation import cross_products
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import add
from slopewise.sources.columns import Column, Labels, Place
from slopewise.sources.conversion import numbers_like
from slopewise.sources.frames import Records, to_frame
from slopewise.sources.table import Chunk, Request, Table

Out = TypeVar("Out")
SAMPLE_INSTEAD = "Fit a random sample of the rows for this."
_NESTED_SAMPLE, _USUAL_SAMPLE, _HEAD = 100_000, 50_000, 1_024  # rows


@dataclass(frozen=True)
class Specification:
    """A formula and the columns that go with it."""

    formula: Formula
    weights: str | None = None
    cluster: str | None = None
    time: str | None = None
    excluded: tuple[int, ...] = ()  # positions of rows that the user left out


@dataclass(frozen=True, eq=False)
class Design:
    specification: Specification
    table: Table
    encoding: Encoding
    coding: Coding
    response: Variable
    store: Held | Stream
    clusters: int
    dropped: int
    notices: tuple[str, ...]
    first_sums: tuple[Array, Array] | None = field(
        default=None, repr=False
    )  # a shift, and `products`

    @functools.cached_property
    def n(self) -> int:
        return self.store.n

    @property
    def _rows(self) -> Held | Stream:
        return (getattr(self.store, "held", None) or [self.store])[0]

    @property
    def streams(self) -> bool:
        """Whether each fold reads the source again."""
        return isinstance(rows := self._rows, Stream) and not rows.is_light

    @property
    def formula(self) -> Formula:
        return self.specification.formula

    @property
    def names(self) -> tuple[str, ...]:
        return self.coding.names

    @property
    def variables(self) -> list[Variable]:
        return [self.encoding.variables[node] for node in self.formula.variables]

    @property
    def predictors(self) -> list[Request]:
        """The raw columns that the right side reads."""
        return list(dict.fromkeys(r for node in self.formula.variables for r in requests_of(node)))

    @property
    def block_rows(self) -> int:
        """Multiples of the random streams' block, sized so that a block's matrix stays in cache."""
        return 16_384 if len(self.names) <= 32 else 4_096

    def fold(self, step: Callable[[Block], Out], merge: Callable[[Out, Out], Out] = add) -> Out:
        """Run `step` on each block, on all cores or workers, and merge the results in row order."""
        return self._rows.fold(step, merge, self.block_rows)

    def total(self, name: str, step: Callable[[Block], Out]) -> Out:
        """A fold that rests on the rows alone, and so is done once."""
        return self.store.memo.of(name, lambda: self.fold(step))

    def tally(self, key: Any) -> Tally:
        """A pass over a source is dear, so one tallies every column."""
        if key not in (memo := self.store.memo):
            every = self.head(0).values if self.streams else {}
            keys = [
                k
                for k, v in every.items()
                if v.ndim == 1 and k not in (Role.POSITION, Role.CLUSTER)
            ]
            owners = {id(every.get(k)): k for k in [*keys, key]}
            found = self.fold(lambda b: tuple(Tally.of(b[k], b.start) for k in owners.values()))
            by_column = dict(zip(owners, found))
            memo.update({k: by_column[id(every.get(k))] for k in [*keys, key]})
        return memo[key]

    def sums_by(
        self, count: int, codes: Callable[[Block], Array], sums: Callable[[Block, Array], Array]
    ) -> Array:
        """A row for each code. `sums` gives them for a block, whose codes then run from 0."""

        def step(block: Block) -> SumsByCode:
            present, local = np.unique(codes(block), return_inverse=True)
            return SumsByCode(count, present, sums(block, local))

        return self.fold(step).full()

    def digest(self, keys: Sequence[Any]) -> int:
        """A 64-bit hash of some columns' values and their order, however they were stored."""

        def step(block: Block) -> Array:
            state = block.places.astype(np.uint64)
            for key in keys:
                state = scrambled(state) + (block[key] + 0.0).view(np.uint64)
            return scrambled(state).sum(keepdims=True)

        return int(self.total(f"digest of {keys}", step)[0])

    def hold(self, what: str, way_out: str = SAMPLE_INSTEAD, per_row: float = 0) -> Block:
        """All rows, in memory from now on, for a job that needs `per_row` more values for each."""
        what = f"{what} of all {self.n:,} rows at once"
        if isinstance(self.store, Stream):
            return Block.of(self.store.hold(what, way_out, per_row).values)
        require_memory(self.n * per_row, what, way_out)
        return Block.of(self.store.values)

    def gather(self, width: int, step: Callable[[Block], Sequence[Array] | Array]) -> Array:
        """`width` values for every row."""
        what = f"Holding {width:,} values for each of {self.n:,} rows"
        require_memory(self.n * width * (1 + self.streams), what, SAMPLE_INSTEAD)
        if self.streams:
            return np.hstack(self.fold(lambda block: [np.array(step(block), float)]))
        out = np.empty((width, self.n))

        def fill(block: Block) -> int:
            for line, values in zip(out, step(block)):
                line[block.start : block.start + block.size] = values
            return block.size

        self.fold(fill)
        return out

    def whole(self, key: Any) -> Array:
        """One column for all kept rows."""
        if not self.streams:
            return self.hold("Holding the columns")[key]
        kind = self.head(0)[key].dtype
        return self.gather(1, lambda block: [block[key]])[0].astype(kind, copy=False)

    def tabulate(self, step: Callable[[Block, Array], Records]) -> Any:
        """A table with a row for each kept row. `step` is also given the rows' names."""
        if isinstance(self.store, Stream) and (self.table.is_lazy or not self.store.is_light):
            return self.store.tabulate(step)
        labels = self.table.row_labels(self.whole(Role.POSITION))
        parts = self.fold(lambda block: [step(block, labels[block.start :][: block.size])])
        records = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        frame = to_frame(records, self.table.library)
        return self.table.as_given(frame)

    def take(self, rows: Array) -> Block:
        return self._rows.take(rows)

    def head(self, most: int = _HEAD) -> Block:
        if isinstance(rows := self._rows, Held):
            return Block(rows.values, slice(0, min(most, self.n)))
        return rows.take(np.arange(min(most, self.n)))

    def sampled_rows(self, most: int) -> Array:
        """All kept rows or, if there are more than `most`, a fixed random choice of them."""
        if self.n <= most:
            return np.arange(self.n)
        # In a large table each sample holds the smaller ones, so that one pass serves them all.
        return np.sort(_drawn(self.n, max(most, _NESTED_SAMPLE * (self.n > _NESTED_SAMPLE)))[:most])

    def sample(self, most: int) -> Block:
        if self.streams and most < _USUAL_SAMPLE:
            self.take(self.sampled_rows(_USUAL_SAMPLE))
        if self.n <= most and isinstance(rows := self._rows, Held):
            return Block.of(rows.values)
        return self.take(self.sampled_rows(most))

    def positions(self, rows: Array) -> Array:
        """Where kept rows are in the table."""
        if isinstance(store := self._rows, Held):
            return store.values[Role.POSITION][rows]
        if self.n == self.table.size:
            return rows
        if len(rows) < _NESTED_SAMPLE:
            return self.take(rows)[Role.POSITION]
        rising, order = np.unique(rows, return_inverse=True)
        found = self.fold(lambda b: [b[Role.POSITION][_among(b.places, rising)]])
        return np.concatenate(found)[order]

    def rows_at(self, positions: Array) -> Array:
        """The kept rows among some rising positions in the table."""
        if self.n == self.table.size:
            return positions
        return np.concatenate(self.fold(lambda b: [b.places[_among(b[Role.POSITION], positions)]]))

    def row_labels(self, rows: Array) -> Array:
        return self.table.row_labels(self.positions(rows))

    def shift(self) -> Array:
        """Rough means of the columns and the response. Sums taken from there keep their digits."""
        if self.first_sums:
            return self.first_sums[0]
        shift = self.matrix(self.head(), with_response=True).mean(axis=1) * self.formula.intercept
        shift[0] = 0.0
        return shift

    def products(self, block: Block, shift: Array, transform: Array | None = None) -> Array:
        """The block's cross-products of the shifted columns and response."""
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = self.matrix(block, shift, with_response=True)
            return cross_products(shifted, block.root_weights, transform)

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


def _among(values: Array, wanted: Array) -> Array:
    """Both rise."""
    first, last = np.searchsorted(wanted, [values[0], values[-1] + 1])
    return np.isin(values, wanted[first:last])


@functools.lru_cache(maxsize=8)
def _drawn(n: int, size: int) -> Array:
    return np.random.default_rng(0).choice(n, size, replace=False)
