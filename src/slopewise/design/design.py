"""The frozen design, and the fold over its rows."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from slopewise.design.blocks import Block, Role, Values, cut, join
from slopewise.design.coding import Coding, Variable, code_terms
from slopewise.design.complete import gaps
from slopewise.design.encoding import Encoding
from slopewise.errors import SlopewiseError, quoted
from slopewise.formula.evaluate import requests_of
from slopewise.formula.terms import Formula, Term
from slopewise.numerics import Array
from slopewise.numerics.parallel import add, map_ordered
from slopewise.sources.columns import Column, Labels, Numbers, date_text, number_text
from slopewise.sources.table import Chunk, Request, Table

Out = TypeVar("Out")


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
    chunks: tuple[Values, ...]
    n: int
    dropped: int
    notices: tuple[str, ...]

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

    def blocks(self) -> Iterator[Block]:
        return cut(self.chunks, self.block_rows)

    def fold(self, step: Callable[[Block], Out], merge: Callable[[Out, Out], Out] = add) -> Out:
        """Run `step` on each block, on all cores, and merge the results in row order."""
        return functools.reduce(merge, map_ordered(step, self.blocks()))

    def whole(self, key: Any) -> Array:
        """One column for all kept rows."""
        parts = [values[key] for values in self.chunks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def all_rows(self) -> Block:
        return join([Block.of(values) for values in self.chunks])

    def collect(self, width: int, step: Callable[[Block], Sequence[Array] | Array]) -> Array:
        """`width` values for every row, each block written straight into its place."""
        out = np.empty((width, self.n))

        def fill(block: Block) -> None:
            for line, values in zip(out, step(block)):
                line[block.start : block.start + block.size] = values

        for _ in map_ordered(fill, self.blocks()):
            pass
        return out

    def take(self, rows: Array) -> Block:
        """The given kept rows, which must be in rising order."""
        pieces, start = [], 0
        for block in map(Block.of, self.chunks):
            pieces.append(block.take(rows[(rows >= start) & (rows < start + block.size)] - start))
            start += block.size
        return join(pieces)

    def sampled_rows(self, most: int) -> Array:
        """All kept rows or, if there are more than `most`, a fixed random choice of them."""
        if self.n <= most:
            return np.arange(self.n)
        return np.sort(np.random.default_rng(0).choice(self.n, most, replace=False))

    def row_labels(self, rows: Array | None = None) -> Array:
        positions = self.whole(Role.POSITION)
        return self.table.row_labels(positions if rows is None else positions[rows])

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
        )

    def sum_coded(self) -> "Design":
        variables = {n: replace(v, sum_coded=True) for n, v in self.encoding.variables.items()}
        return replace(self, coding=code_terms(self.formula, variables))

    def with_response(self, response: Array) -> "Design":
        ends = np.cumsum([len(values[Role.POSITION]) for values in self.chunks])
        parts = zip(self.chunks, np.split(response, ends[:-1]))
        return replace(self, chunks=tuple({**values, Role.RESPONSE: y} for values, y in parts))

    def on_rows(self, rows: Array) -> "Design":
        """The same columns on some of the kept rows, in rising order and perhaps repeated."""
        values = dict(self.take(rows).values)
        if self.specification.cluster:
            values[Role.CLUSTER] = np.unique(values[Role.CLUSTER], return_inverse=True)[1]
        return replace(self, chunks=(values,), n=len(rows))

    def encode(self, new: Table) -> Block:
        """The complete rows of new data, coded as the fitted rows were."""
        columns: dict[Request, Column] = {}
        for name, use in self.predictors:
            try:
                new.resolve(name)
            except SlopewiseError as error:
                raise SlopewiseError(f"The new data need every predictor. {error}") from None
            known = self.encoding.columns[name, use]
            if isinstance(known, Labels):
                columns[name, use] = new.column(name, "verbatim")
            else:
                columns[name, use] = _numbers_like(known, new, name)
        chunk = Chunk(np.arange(new.size), columns)
        if missing := gaps(chunk, new):
            chunk = chunk.take(~np.logical_or.reduce(list(missing.values())))
        used = {node: self.encoding.variables[node] for node in self.formula.variables}
        encoding = replace(self.encoding, variables=used)
        return Block.of(encoding.encode(encoding.conform(chunk, new.row_label), new.row_label))


def _numbers_like(known: Numbers, new: Table, name: str) -> Numbers:
    """A column of new data, which must count what the fitted column counted."""
    column = new.column(name, "numbers")
    present = np.flatnonzero(~column.missing())
    if isinstance(column, Labels):
        spelt = [column.levels[code] for code in column.codes[present].tolist()]
        if not spelt:
            return Numbers(np.full(new.size, np.nan))
        first = next((k for k, text in enumerate(spelt) if not text[-1].isdigit()), 0)
        row, value = present[first], spelt[first]
    else:
        other_unit = known.unit and column.unit and known.unit != column.unit
        if not len(present) or (known.is_date == column.is_date and not other_unit):
            return column
        row, number = present[0], column.values[present[0]]
        value = date_text(number) if column.is_date else f"{number_text(number)} {column.unit}"
    kind = f"numbers in {quoted(known.unit)}" if known.unit else "numbers"
    kind = "dates" if known.is_date else kind
    raise SlopewiseError(
        f"Column {quoted(name)} held {kind} when the model was fitted, but the new data have "
        f"{quoted(value.strip())} in row {new.row_label(row)}. Give {kind}."
    )
