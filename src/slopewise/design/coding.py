"""How variables and terms become columns."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError, quoted
from slopewise.formula.syntax import Node
from slopewise.formula.terms import INTERCEPT, MAX_COEFFICIENTS, Formula, Term
from slopewise.numerics import Array
from slopewise.numerics.sparse import SparseBlock

_ONE: Array = np.ones((1, 1))
_FEW_LEVELS = 12


@dataclass(frozen=True)
class Variable:
    node: Node
    name: str
    levels: tuple[str, ...] = ()  # empty for numbers
    reference: int = 0  # the level that gets no column
    sum_coded: bool = False
    suffixes: tuple[str, ...] = ("",)  # one for each column of a polynomial or spline

    def column_names(self, full: bool) -> list[str]:
        if not self.levels:
            return [self.name + suffix for suffix in self.suffixes]
        prefix = "" if full else "S." if self.sum_coded else "T."
        shown = [level for k, level in enumerate(self.levels) if full or k != self.reference]
        return [f"{self.name}[{prefix}{level}]" for level in shown]

    def columns(self, values: Array, full: bool) -> Array:
        """One row for each column of the design. A few indicators are quickest as booleans."""
        if not self.levels:
            return values if values.ndim == 2 else values[None]
        if len(self.levels) <= _FEW_LEVELS and self.is_indicator(full):
            shown = [[k] for k in range(len(self.levels)) if full or k != self.reference]
            return values.astype(np.int8) == np.array(shown, np.int8)
        indicators = np.zeros((len(self.levels), len(values)))
        if full:
            indicators[values, np.arange(len(values))] = 1
            return indicators
        last = len(self.levels) - 1
        place = np.where(values == self.reference, last, values - (values > self.reference))
        indicators[place, np.arange(len(values))] = 1
        return indicators[:last] - indicators[last] if self.sum_coded else indicators[:last]

    def is_indicator(self, full: bool) -> bool:
        return bool(self.levels) and (full or not self.sum_coded)

    def entries(self, values: Array, full: bool) -> tuple[Array, Array]:
        """The columns in which each row may differ from 0, and its values there."""
        if not self.is_indicator(full):
            columns = self.columns(values, full)
            return np.arange(len(columns))[:, None], columns
        if full:
            return values[None], _ONE
        return np.maximum(values - (values >= self.reference), 0)[None], (values != self.reference)[
            None
        ]


# Variables to multiply, each with whether it gets a column for every level.
Product = tuple[tuple[Variable, bool], ...]


@dataclass(frozen=True)
class Coding:
    products: tuple[Product, ...]
    names: tuple[str, ...]
    spans: Mapping[Term, slice]

    @functools.cached_property
    def _widths(self) -> list[list[int]]:
        return [[len(v.column_names(full)) for v, full in product] for product in self.products]

    @functools.cached_property
    def _plain(self) -> list[str | None]:
        """The name of each product that is one column of numbers as they stand."""
        return [
            v.name if v and not v.levels and v.suffixes == ("",) else None
            for v in (product[0][0] if len(product) == 1 else None for product in self.products)
        ]

    @functools.cached_property
    def entries(self) -> int:
        """The most columns in which one row can differ from 0."""
        return sum(
            math.prod(w for (v, full), w in zip(product, widths) if not v.is_indicator(full))
            for product, widths in zip(self.products, self._widths)
        )

    @functools.cached_property
    def indicated(self) -> Array:
        """Which columns are 0 outside one level or cell."""
        found = [any(v.is_indicator(full) for v, full in product) for product in self.products]
        return np.repeat(found, list(map(math.prod, self._widths)))

    def of_terms(self, terms: Sequence[Term]) -> "Coding":
        """Some terms' columns, coded as they are among all."""
        starts = np.cumsum([0, *map(math.prod, self._widths)])
        spans = [self.spans[term] for term in terms]
        own = [k for s in spans for k in range(*np.searchsorted(starts, [s.start, s.stop]))]
        names = tuple(name for span in spans for name in self.names[span])
        return Coding(tuple(self.products[k] for k in own), names, {})

    def sparse(
        self, values: Mapping[Any, Array], rows: slice, last: Array | None, shift: Array
    ) -> SparseBlock:
        """As `matrix`, for a `shift` that is 0 in the `indicated` columns."""
        size, count = rows.stop - rows.start, self.entries + (last is not None)
        columns, found = np.empty((count, size), np.intp), np.empty((count, size))
        entry = start = 0
        for product, widths in zip(self.products, self._widths):
            at, piece, stride = np.array([[start]]), _ONE, 1
            for (variable, full), width in zip(product, widths):
                own, part = variable.entries(values[variable.name][..., rows], full)
                at, piece = own[:, None] * stride + at, part[:, None] * piece
                at, piece = (a.reshape(len(a) * a.shape[1], a.shape[2]) for a in (at, piece))
                stride *= width
            columns[entry : entry + len(at)] = at
            found[entry : entry + len(at)] = piece if self.indicated[start] else piece - shift[at]
            entry, start = entry + len(at), start + stride
        if last is not None:
            columns[-1], found[-1] = start, last - shift[-1]
        return SparseBlock(start + (last is not None), columns, found)

    def matrix(
        self,
        values: Mapping[Any, Array],
        rows: slice,
        last: Array | None = None,
        shift: Array | None = None,
    ) -> Array:
        """The design's columns as rows of a new array, then `last` if given, less any `shift`."""
        size, at = rows.stop - rows.start, 0
        out = np.empty((len(self.names) + (last is not None), size))
        less = (np.zeros(len(out)) if shift is None else shift)[:, None]
        for product, name in zip(self.products, self._plain):
            if name:
                np.subtract(values[name][rows], less[at], out[at])
                at += 1
                continue
            piece = _ONE
            for variable, full in product:
                part = variable.columns(values[variable.name][..., rows], full)
                if piece is not _ONE:
                    part = (part[:, None] * piece).reshape(len(part) * len(piece), size)
                piece = part
            np.subtract(piece, less[at : at + len(piece)], out=out[at : at + len(piece)])
            at += len(piece)
        if last is not None:
            np.subtract(last, less[-1], out=out[-1])
        return out


def _codings(factors: Sequence[str], spanned: set[frozenset[str]]) -> list[dict[str, bool]]:
    """Codings that add just what earlier terms lack. A factor maps to whether it is in full.

    The cells of a set of factors split into one orthogonal piece for each subset. A piece
    without a factor and the piece with it make up that factor's full coding together.
    """
    if not factors and not spanned:
        spanned.add(frozenset())
        return [{}]
    sizes = range(len(factors) + 1)
    subsets = [subset for size in sizes for subset in itertools.combinations(factors, size)]
    pieces = [
        dict.fromkeys(subset, False) for subset in subsets if frozenset(subset) not in spanned
    ]
    spanned.update(map(frozenset, subsets))
    merged = True
    while merged:
        merged = False
        for small, large in itertools.combinations(pieces, 2):
            if len(large) == len(small) + 1 and small.items() <= large.items():
                (added,) = large.keys() - small.keys()
                if not large[added]:
                    large[added], merged = True, True
                    pieces.remove(small)
                    break
    return pieces


def code_terms(formula: Formula, variables: Mapping[Node, Variable]) -> Coding:
    products: list[Product] = []
    names: list[str] = []
    spans = {}
    spanned: dict[frozenset[str], set[frozenset[str]]] = {}
    for term in (INTERCEPT,) * formula.intercept + formula.terms:
        members = [variables[node] for node in term.variables]
        numeric = frozenset(v.name for v in members if not v.levels)
        start = len(names)
        for coding in _codings(
            [v.name for v in members if v.levels], spanned.setdefault(numeric, set())
        ):
            product = tuple(
                (v, coding.get(v.name, False)) for v in members if v.name in coding or not v.levels
            )
            parts = [variable.column_names(full) for variable, full in product]
            if len(names) + math.prod(map(len, parts)) > MAX_COEFFICIENTS:
                raise SlopewiseError(
                    f"With {quoted(term.name)} the model passes the limit of "
                    f"{MAX_COEFFICIENTS:,} coefficients. Merge rare levels or drop interactions."
                )
            products.append(product)
            # The first variable varies fastest.
            names += [":".join(c[::-1]) or "Intercept" for c in itertools.product(*parts[::-1])]
        spans[term] = slice(start, len(names))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise SlopewiseError(
            f"Two coefficients would be named {quoted(repeated)}. Rename a column."
        )
    return Coding(tuple(products), tuple(names), spans)
