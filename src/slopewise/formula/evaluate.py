"""The value of an expression on a chunk of rows, always in float64."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.document.formats import short
from slopewise.errors import SlopewiseError, choose, listing, quoted, suggestion
from slopewise.formula.options import ELEMENTWISE, FACTORS, literal, number_option, options_of
from slopewise.formula.syntax import (
    Call,
    Chain,
    Constant,
    Group,
    Name,
    Node,
    Unary,
    Vector,
    children,
    columns_in,
)
from slopewise.formula.transforms import LEARNERS, Transform
from slopewise.numerics import Array
from slopewise.numerics.powers import box_cox, yeo_johnson
from slopewise.sources.columns import Labels, Numbers, as_labels, booleans, number_text
from slopewise.sources.table import Chunk, Request
from slopewise.sources.words import spelling_key, value_key

Value = Array | Labels
_OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "**": np.power,
    "%%": np.mod,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "&&": np.logical_and,
    "|": np.logical_or,
    "||": np.logical_or,
}
_OF_TWO = {"power": np.power, "pmax": np.maximum, "pmin": np.minimum}
_POWER_FAMILIES = {"boxcox": box_cox, "yeojohnson": yeo_johnson}


def direct_request(node: Node) -> Request | None:
    """The column that `node` stands for unchanged, as with `x` or `C(g)`."""
    if isinstance(node, Name):
        return node.name, "natural"
    if isinstance(node, Call):
        options = options_of(node)
        if node.function in FACTORS and isinstance(node.arguments[0], Name):
            keep = choose("case", options["case"], ["merge", "keep"]) == "keep"
            return node.arguments[0].name, "verbatim" if keep else "labels"
    return None


def requests_of(node: Node) -> Iterator[Request]:
    if request := direct_request(node):
        yield request
    else:
        for child in children(node):
            yield from requests_of(child)


def learning_calls(node: Node) -> Iterator[Call]:
    """Inner calls first, since outer ones need their results."""
    for child in children(node):
        yield from learning_calls(child)
    if isinstance(node, Call) and node.function in LEARNERS:
        yield node


def find_level(wanted: object, levels: Sequence[str], column: str) -> int:
    text = number_text(wanted) if isinstance(wanted, float) else str(wanted)
    for key in (str, spelling_key, value_key):
        if key(text) in (keys := [key(level) for level in levels]):
            return keys.index(key(text))
    raise SlopewiseError(
        f"{quoted(column)} has no level {quoted(text)} in the rows used. "
        + suggestion(text, levels, "levels")
    )


def _as_numbers(node: Node, value: Value) -> Array:
    """The value as one column of numbers; true and false count as 1 and 0."""
    if isinstance(value, Labels):
        if not value.is_boolean:
            raise SlopewiseError(
                f"{quoted(node)} holds labels ({listing(map(quoted, value.levels), most=4)}), "
                "where numbers are needed. Use it as a term of its own, or compare it: "
                f'I({node} == "{next(iter(value.levels), "")}").'
            )
        return np.array([level == "True" for level in value.levels], float)[value.codes]
    if value.ndim > 1:
        raise SlopewiseError(f"{node} gives several columns, so it must be a term of its own.")
    return value


def _shared_codes(
    levels: Sequence[Sequence[str]], codes: Sequence[Array]
) -> tuple[list[str], list[Array]]:
    """Several columns' levels as one sorted list, and each column's codes in it."""
    shared = sorted({level for own in levels for level in own}, key=lambda s: (s.casefold(), s))
    place = {level: k for k, level in enumerate(shared)}
    return shared, [
        np.array([place[level] for level in own], np.intp)[rows] for own, rows in zip(levels, codes)
    ]


@dataclass(frozen=True)
class Evaluator:
    chunk: Chunk
    transforms: Mapping[Call, Transform]
    row_label: Callable[[int], object] | None = None  # without it, undefined values stay NaN

    def value(self, node: Node) -> Value:
        if isinstance(node, Name):
            return self._value(node)
        with np.errstate(all="ignore"):
            value = self._value(node)
        if isinstance(value, np.ndarray):
            self._require_finite(node, value)
        return value

    def numbers(self, node: Node) -> Array:
        return _as_numbers(node, self.value(node))

    def _value(self, node: Node) -> Value:
        if request := direct_request(node):
            column = self.chunk.columns[request]
            return column.values if isinstance(column, Numbers) else column
        match node:
            case Constant(float(value)):
                return np.full(len(self.chunk.positions), value)
            case Group():
                return self._value(node.inner)
            case Unary("!"):
                return booleans(self.numbers(node.operand) == 0)
            case Unary():
                return self.numbers(node.operand) * (-1 if node.operator == "-" else 1)
            case Chain(left, (("==" | "!=" as operator, right),)):
                return booleans(self._equal(left, right) == (operator == "=="))
            case Chain(first, (*before, ("%in%", Vector() | Constant() as right))):
                choices = right if isinstance(right, Vector) else Vector((right,))
                left = Chain(first, tuple(before)) if before else first
                return booleans(self._among(left, literal(choices, node)))
            case Chain() if all(operator in _OPERATORS for operator, _ in node.rest):
                return self._chain(node)
            case Call():
                return self._call(node)
        raise SlopewiseError(f"Cannot compute {quoted(node)}. Use columns, numbers and + - * / ^.")

    def _equal(self, left: Node, right: Node) -> Array:
        for node, other in ((left, right), (right, left)):
            if isinstance(other, Constant) and isinstance(other.value, str):
                return self._among(node, [other.value])
        first, second = self.value(left), self.value(right)
        if isinstance(first, Labels) and isinstance(second, Labels):
            keys = [[spelling_key(level) for level in side.levels] for side in (first, second)]
            return np.equal(*_shared_codes(keys, [first.codes, second.codes])[1])
        return _as_numbers(left, first) == _as_numbers(right, second)

    def _among(self, node: Node, choices: Sequence[Any]) -> Array:
        value = self.value(node)
        texts = [choice for choice in choices if not isinstance(choice, float | bool)]
        if isinstance(value, Labels) and (texts or not value.is_boolean):
            return np.isin(value.codes, [find_level(c, value.levels, str(node)) for c in choices])
        if texts:
            raise SlopewiseError(
                f"{quoted(node)} holds numbers, so it cannot equal the text {quoted(texts[0])}. "
                f"Leave out the quotes, or compare its levels: I(C({node}) == ...)."
            )
        return np.isin(_as_numbers(node, value), choices)

    def _choose(self, test: Node, branches: Sequence[Node]) -> Value:
        chosen = self.numbers(test) != 0
        lenient = replace(self, row_label=None)  # a branch may be undefined where it is not taken
        values = [
            Labels(np.zeros(len(chosen), np.intp), [node.value])
            if isinstance(node, Constant) and isinstance(node.value, str)
            else lenient.value(node)
            for node in branches
        ]
        labels = [value for value in values if isinstance(value, Labels)]
        if len(labels) < len(values):
            return np.where(chosen, *map(_as_numbers, branches, values))
        levels, codes = _shared_codes([v.levels for v in labels], [v.codes for v in labels])
        return Labels(np.where(chosen, *codes), levels)

    def _chain(self, node: Chain) -> Value:
        result: Any = self.numbers(node.first)
        for operator, operand in node.rest:
            is_plain = isinstance(operand, Constant) and isinstance(operand.value, float)
            right = operand.value if is_plain else self.numbers(operand)  # type: ignore[union-attr]
            result = _OPERATORS[operator](result, right)
        return booleans(result) if result.dtype == bool else result

    def _call(self, call: Call) -> Value:
        argument, options = call.arguments[0], options_of(call)
        if call.function == "I":
            return self._value(argument)
        if call.function in FACTORS:
            value = self.value(argument)
            if isinstance(value, Labels):
                return value
            return as_labels(Numbers(_as_numbers(argument, value)))
        if call.function == "ifelse":
            return self._choose(argument, list(options.values()))
        x = self.numbers(argument)
        if call.function in _POWER_FAMILIES:
            return _POWER_FAMILIES[call.function](x, number_option(call, "power", options["power"]))
        if call.function in _OF_TWO:
            return _OF_TWO[call.function](x, *map(self.numbers, options.values()))
        return (ELEMENTWISE.get(call.function) or self.transforms[call])(x)

    def _require_finite(self, node: Node, values: Array) -> None:
        if self.row_label is None or np.isfinite(values).all():
            return
        rows = np.flatnonzero(~np.isfinite(np.atleast_2d(values)).all(axis=0))
        inputs = [
            f"{name} = {short(column.values[rows[0]])}"
            for (name, _), column in self.chunk.columns.items()
            if isinstance(column, Numbers) and name in columns_in(node)
        ]
        function = node.function if isinstance(node, Call) else ""
        way_out = {
            "boxcox": "use yeojohnson(), which allows any value",
            "sqrt": "use yeojohnson() with the power 0.5, which allows any value",
        }.get(
            function,
            "use log1p() if they are true zeros" if "log" in function else "change the term",
        )
        raise SlopewiseError(
            f"{node} has no finite value in row {self.row_label(self.chunk.positions[rows[0]])}"
            + (f", where {listing(inputs)}" if inputs else "")
            + (f", and in {len(rows) - 1:,} more" if len(rows) > 1 else "")
            + f". Correct or remove such rows, or {way_out}."
        )
