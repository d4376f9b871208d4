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
from slopewise.formula.evaluate import Evaluator, find_level, learning_calls
from slopewise.formula.options import FACTORS, options_of
from slopewise.formula.syntax import Call, Node, label
from slopewise.formula.transforms import LEARNERS, Transform
from slopewise.numerics import Array
from slopewise.sources.columns import Column, Labels, Numbers
from slopewise.sources.table import Chunk, Request
from slopewise.sources.words import spelling_key, value_key

RowLabel = Callable[[int], object]


def levels_in_use(columns: Sequence[Labels]) -> tuple[str, ...]:
    """The levels that occur, in their columns' order if they share one and otherwise sorted."""
    counts = [np.bincount(column.codes, minlength=len(column.levels)) for column in columns]
    if all(column.levels == columns[0].levels for column in columns[1:]):
        return tuple(columns[0].levels[k] for k in np.flatnonzero(np.sum(counts, axis=0)).tolist())
    used = {column.levels[int(k)] for column, n in zip(columns, counts) for k in np.flatnonzero(n)}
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

    def conform(self, chunk: Chunk, row_label: RowLabel | None) -> Chunk:
        """The chunk with the fitted rows' levels."""
        columns = dict(chunk.columns)
        for request, column in chunk.columns.items():
            known = self.columns[request]
            if isinstance(column, Labels) and isinstance(known, Labels):
                name_row = _namer(chunk, row_label)
                codes = recode(column, tuple(known.levels), request[0], name_row)
                columns[request] = Labels(codes, known.levels)
        return Chunk(chunk.positions, columns)

    def encode(self, chunk: Chunk, row_label: RowLabel | None = None) -> dict[Any, Array]:
        """A conforming chunk's raw columns and variables."""
        evaluator = Evaluator(chunk, self.transforms, row_label)
        values: dict[Any, Array] = {Role.POSITION: chunk.positions}
        for request, column in chunk.columns.items():
            values[request] = column.values if isinstance(column, Numbers) else column.codes
        for node, variable in self.variables.items():
            value = evaluator.value(node)
            if isinstance(value, Labels):
                value = recode(value, variable.levels, variable.name, _namer(chunk, row_label))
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


def _namer(chunk: Chunk, row_label: RowLabel | None) -> RowLabel | None:
    return (lambda row: row_label(chunk.positions[row])) if row_label else None


def _each_chunk(
    evaluators: Sequence[Evaluator], node: Node, summarise: Callable[[Array], Any]
) -> list[Any]:
    return [summarise(evaluator.numbers(node)) for evaluator in evaluators]


def learn_transforms(
    nodes: Sequence[Node], chunks: Sequence[Chunk], row_label: RowLabel
) -> dict[Call, Transform]:
    transforms: dict[Call, Transform] = {}
    evaluators = [Evaluator(chunk, transforms, row_label) for chunk in chunks]
    for call in dict.fromkeys(call for node in nodes for call in learning_calls(node)):
        each = functools.partial(_each_chunk, evaluators, call.arguments[0])
        transforms[call] = LEARNERS[call.function](call, each)
    return transforms


def learn_variable(node: Node, evaluators: Sequence[Evaluator]) -> Variable:
    name, first = label(node), evaluators[0].value(node)
    if not isinstance(first, Labels):
        if first.ndim == 1:
            return Variable(node, name)
        start = int(isinstance(node, Call) and node.function == "poly")  # numbered by degree
        return Variable(node, name, suffixes=tuple(f"[{start + k}]" for k in range(len(first))))
    values: list[Any] = [first, *(evaluator.value(node) for evaluator in evaluators[1:])]
    levels = levels_in_use(values)
    options = options_of(node) if isinstance(node, Call) and node.function in FACTORS else {}
    sum_coded = choose("coding", options.get("coding", "treatment"), ["treatment", "sum"]) == "sum"
    reference = len(levels) - 1 if sum_coded else 0
    if options.get("ref") is not None:
        reference = find_level(options["ref"], levels, name)
    return Variable(node, name, levels, reference, sum_coded)
