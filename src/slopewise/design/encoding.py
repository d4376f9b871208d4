"""What was learnt from the fitted rows, and its use on any rows."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Block, Role, Values
from slopewise.design.coding import Variable
from slopewise.errors import SlopewiseError, choose, listing, quoted
from slopewise.formula.evaluate import Evaluator, direct_request, find_level, learning_calls
from slopewise.formula.options import FACTORS, options_of
from slopewise.formula.syntax import Call, Node, label
from slopewise.formula.transforms import LEARNERS, Transform
from slopewise.numerics import Array
from slopewise.sources.columns import Column, Labels, Numbers
from slopewise.sources.table import Chunk, Request
from slopewise.sources.words import spelling_key, value_key

RowLabel = Callable[[int], object]
# Applies a function to each chunk of the fitted rows, in one pass.
EachChunk = Callable[[Callable[[Chunk], Any]], list[Any]]


def _levels_in_use(column: Labels) -> Labels:
    return replace(column, codes=np.flatnonzero(np.bincount(column.codes)))


def _all_levels(parts: Sequence[Labels]) -> tuple[str, ...]:
    """The levels that occur, in their chunks' order if they share one and otherwise sorted."""
    if all(part.levels == parts[0].levels for part in parts[1:]):
        codes = np.unique(np.concatenate([part.codes for part in parts]))
        return tuple(parts[0].levels[k] for k in codes.tolist())
    used = {part.levels[k] for part in parts for k in part.codes.tolist()}
    try:
        return tuple(sorted(used, key=float))
    except ValueError:
        return tuple(sorted(used, key=str.casefold))


def recode(column: Labels, levels: tuple[str, ...], name: str, name_row: RowLabel | None) -> Array:
    """The column's codes as positions in `levels`. A level that is not there is an error."""
    if len(column.levels) == len(levels) and tuple(column.levels) == levels:
        return column.codes
    known = {level: k for k, level in enumerate(levels)}
    found = [known.get(level, -1) for level in column.levels]
    strangers = np.unique(column.codes[np.array(found, np.intp)[column.codes] < 0]).tolist()
    for key in (spelling_key, value_key) if strangers else ():
        # A spelling that could be either of two levels is neither.
        counts = Counter(map(key, levels))
        known = {key(level): k for k, level in enumerate(levels) if counts[key(level)] == 1}
        for k in strangers:
            found[k] = found[k] if found[k] >= 0 else known.get(key(column.levels[k]), -1)
    codes = np.array(found, np.intp)[column.codes]
    if (unseen := codes < 0).any():
        row = int(unseen.argmax())
        raise SlopewiseError(
            f"{quoted(name)} has the level {quoted(column.levels[column.codes[row]])}"
            + (f" in row {name_row(row)}" if name_row else "")
            + f", which the model was not fitted on. Use {listing(map(quoted, levels), last='or')}."
        )
    return codes


@dataclass(frozen=True)
class Encoding:
    columns: Mapping[Request, Column]  # with no rows: just the kind, the unit and the levels
    transforms: Mapping[Call, Transform]
    variables: Mapping[Node, Variable]

    def conform(self, chunk: Chunk) -> Chunk:
        """The chunk with the fitted rows' levels."""
        columns = dict(chunk.columns)
        for request, column in chunk.columns.items():
            known = self.columns[request]
            if isinstance(column, Labels) and isinstance(known, Labels):
                codes = recode(column, tuple(known.levels), request[0], _namer(chunk))
                columns[request] = Labels(codes, known.levels)
        return replace(chunk, columns=columns)

    def encode(self, chunk: Chunk) -> dict[Any, Array]:
        """A conforming chunk's raw columns and variables."""
        evaluator = Evaluator(chunk, self.transforms, chunk.row_label)
        values: dict[Any, Array] = {Role.POSITION: chunk.positions}
        for request, column in chunk.columns.items():
            values[request] = column.values if isinstance(column, Numbers) else column.codes
        for node, variable in self.variables.items():
            value = evaluator.value(node)
            if isinstance(value, Labels):
                value = recode(value, variable.levels, variable.name, _namer(chunk))
            values[variable.name] = value
        return values

    def changed(self, block: Block, changes: Values) -> Block:
        """The block as it would be with other values in some raw columns."""
        columns: dict[Request, Column] = {}
        for request, known in self.columns.items():
            if request in block.values:
                raw = np.broadcast_to(changes.get(request, block[request]), block.size)
                columns[request] = (
                    Numbers(raw) if isinstance(known, Numbers) else replace(known, codes=raw)
                )
        return Block.of(self.encode(Chunk(block[Role.POSITION], columns)))


def _namer(chunk: Chunk) -> RowLabel | None:
    return chunk.name_row if chunk.row_label else None


def learn_transforms(nodes: Sequence[Node], each: EachChunk) -> dict[Call, Transform]:
    transforms: dict[Call, Transform] = {}

    def each_value(node: Node, summarise: Callable[[Array], Any]) -> list[Any]:
        return each(lambda c: summarise(Evaluator(c, transforms, c.row_label).numbers(node)))

    for call in dict.fromkeys(call for node in nodes for call in learning_calls(node)):
        values = functools.partial(each_value, call.arguments[0])
        transforms[call] = LEARNERS[call.function](call, values)
    return transforms


def learn_variable(
    node: Node, transforms: Mapping[Call, Transform], example: Chunk, each: EachChunk
) -> Variable:
    """Any conforming `example` shows what kind of value the node has."""

    def value(chunk: Chunk) -> Any:
        return Evaluator(chunk, transforms, chunk.row_label).value(node)

    name, first = label(node), value(example)
    if not isinstance(first, Labels):
        if first.ndim == 1:
            return Variable(node, name)
        start = int(isinstance(node, Call) and node.function == "poly")  # numbered by degree
        return Variable(node, name, suffixes=tuple(f"[{start + k}]" for k in range(len(first))))
    levels = tuple(first.levels)
    if not direct_request(node):
        levels = _all_levels(each(lambda chunk: _levels_in_use(value(chunk))))
    options = options_of(node) if isinstance(node, Call) and node.function in FACTORS else {}
    sum_coded = choose("coding", options.get("coding", "treatment"), ["treatment", "sum"]) == "sum"
    reference = len(levels) - 1 if sum_coded else 0
    if options.get("ref") is not None:
        reference = find_level(options["ref"], levels, name)
    return Variable(node, name, levels, reference, sum_coded)
