"""The grammar, and the trees that it gives."""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import lark

from slopewise.errors import SlopewiseError, quoted

MAX_LENGTH = 100_000
MAX_NESTING = 30

_GRAMMAR = r"""
?either: both (OR both)*
?both: negation (AND negation)*
?negation: comparison | NOT negation -> unary
?comparison: sum (COMPARE sum)?
?sum: product (SIGN product)*
?product: special (TIMES special)*
?special: cross (SPECIAL cross)*
?cross: signed (COLON signed)*
?signed: power | SIGN signed -> unary
?power: atom (POWER signed)?
?atom: NUMBER -> number | NAME -> name | QUOTED -> quoted_name | TEXT -> text
     | "(" either ")" -> group
     | "[" either ("," either)* "]" -> vector
     | (NAME | PACKAGED) "(" (argument ("," argument)*)? ")" -> call
?argument: either | NAME "=" either -> keyword

OR: "||" | "|"
AND: "&&" | "&"
NOT: /!(?!=)/
COMPARE.2: /[<>=!]=|[<>]/
SIGN: /[-+]/
POWER.2: "^" | "**"
TIMES: /[*\/]/
SPECIAL: "%%" | "%in%"
COLON: ":"
PACKAGED.2: /(base|stats|splines)::[\w.]+/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
NAME: /([^\W0-9]|\.)([\w.]|[^\x00-\x7f\s\u2010-\u206f\u2190-\u22ff\u00d7\u00f7])*/
QUOTED: /`[^`]+`/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_LITERALS = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_LOOKALIKES = {"“": '"', "”": '"', "‘": "'", "’": "'", "−": "-", "–": "-", "×": "*"}
TRUTHS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_PI = ("pi", "np.pi", "numpy.pi", "math.pi")
_ALIASES = {"where": "ifelse", "maximum": "pmax", "minimum": "pmin", "float": "as.numeric"}
# The arguments after the first that hold data, by name. All others are options.
OPERANDS = {"power": ["exponent"], "pmax": ["other"], "pmin": ["other"], "ifelse": ["yes", "no"]}


@dataclass(frozen=True)
class Name:
    name: str
    is_quoted: bool = field(default=False, compare=False)  # so a column, even if called TRUE or pi

    def __str__(self) -> str:
        reserved = self.is_quoted and self.name in (*TRUTHS, *_PI)
        plain = re.fullmatch(r"[^\W0-9][\w.]*|\.", self.name) and not reserved
        return self.name if plain else f"`{self.name}`"


@dataclass(frozen=True)
class Constant:
    value: float | str
    written: str

    def __str__(self) -> str:
        return self.written


@dataclass(frozen=True)
class Group:
    inner: "Node"

    def __str__(self) -> str:
        return f"({self.inner})"


@dataclass(frozen=True)
class Unary:
    operator: str
    operand: "Node"

    def __str__(self) -> str:
        return f"{self.operator}{self.operand}"


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of equal precedence; flat, so long sums need no recursion."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]

    def __str__(self) -> str:
        return str(self.first) + "".join(
            f":{operand}" if operator == ":" else f" {operator} {operand}"
            for operator, operand in self.rest
        )


@dataclass(frozen=True)
class Vector:
    items: tuple["Node", ...]
    form: str = "[{}]"

    def __str__(self) -> str:
        return self.form.format(", ".join(map(str, self.items)))


@dataclass(frozen=True)
class Call:
    written: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()

    @property
    def function(self) -> str:
        name = re.sub(r"^((np|numpy|math)\.|\w+::)", "", self.written)
        return _ALIASES.get(name, name)

    def __str__(self) -> str:
        parts = [*map(str, self.arguments), *(f"{key}={value}" for key, value in self.keywords)]
        return f"{self.written}({', '.join(parts)})"


Node = Name | Constant | Group | Unary | Chain | Vector | Call


def label(node: Node) -> str:
    """The name of a variable in tables: a plain column appears without backticks."""
    return node.name if isinstance(node, Name) else str(node)


def children(node: Node) -> Iterator[Node]:
    """The operands that hold data, which a function's options do not."""
    match node:
        case Group():
            yield node.inner
        case Unary():
            yield node.operand
        case Chain():
            yield node.first
            yield from (operand for _, operand in node.rest)
        case Call():
            operands = OPERANDS.get(node.function, [])
            yield from node.arguments[: 1 + len(operands)]
            yield from (value for key, value in node.keywords if key in operands)


def columns_in(node: Node) -> list[str]:
    if isinstance(node, Name):
        return [node.name]
    return list(dict.fromkeys(name for child in children(node) for name in columns_in(child)))


def _with_truth(node: Node) -> Node:
    if isinstance(node, Name) and node.name in TRUTHS and not node.is_quoted:
        return Constant(float(TRUTHS[node.name]), node.name)
    return node


def _with_pi(node: Node) -> Node:
    """Only in an angle, and only as a factor, since pi is also a common name for a column."""

    def visit(part: Node, depth: int, is_factor: bool) -> Node:
        match part:
            case Group() if depth:
                return Group(visit(part.inner, depth - 1, is_factor))
            case Chain(first, rest) if depth:
                inside = functools.partial(visit, depth=depth - 1, is_factor=rest[0][0] in "*/")
                return Chain(inside(first), tuple((sign, inside(n)) for sign, n in rest))
            case Name(name, is_quoted=False) if is_factor and name in _PI:
                return Constant(math.pi, name)
        return part

    return visit(node, MAX_NESTING, False)


class _Builder(lark.Transformer[Any, Any]):
    def either(self, items: list[Any]) -> Node:
        return Chain(items[0], tuple(zip(map(str, items[1::2]), items[2::2])))

    both = sum = product = special = cross = power = either

    def comparison(self, items: list[Any]) -> Node:
        left, operator, right = items
        if operator in ("==", "!="):
            left, right = _with_truth(left), _with_truth(right)
        return self.either([left, operator, right])

    def unary(self, items: list[Any]) -> Node:
        return Unary(str(items[0]), items[1])

    def number(self, items: list[Any]) -> Node:
        return Constant(float(items[0]), str(items[0]))

    def name(self, items: list[Any]) -> Node:
        return Name(str(items[0]))

    def quoted_name(self, items: list[Any]) -> Node:
        return Name(items[0].strip("`"), is_quoted=True)

    def text(self, items: list[Any]) -> Node:
        return Constant(items[0][1:-1], str(items[0]))

    def group(self, items: list[Any]) -> Node:
        return Group(items[0])

    def vector(self, items: list[Any]) -> Node:
        return Vector(tuple(items))

    def keyword(self, items: list[Any]) -> tuple[str, Node]:
        return str(items[0]), items[1]

    def call(self, items: list[Any]) -> Node:
        arguments = tuple(item for item in items[1:] if not isinstance(item, tuple))
        if items[0] == "Q" and len(arguments) == 1 and isinstance(arguments[0], Constant):
            return Name(str(arguments[0].value), is_quoted=True)  # as statsmodels quotes a name
        call = Call(str(items[0]), arguments, tuple(i for i in items if isinstance(i, tuple)))
        if call.written == "c" and not call.keywords and Name not in map(type, arguments):
            return Vector(arguments, "c({})")
        if call.function in ("sin", "cos"):
            return replace(call, arguments=tuple(map(_with_pi, arguments)))
        if call.function == "ifelse":
            return replace(call, arguments=tuple(map(_with_truth, arguments)))
        return call


@functools.cache
def _parser() -> lark.Lark:
    # Building the tables takes a tenth of a short run. Lark rebuilds a cache that it cannot use.
    cache = str(Path(__file__).with_name("__pycache__") / "grammar.lark")
    return lark.Lark(_GRAMMAR, start="either", parser="lalr", transformer=_Builder(), cache=cache)


def without_literals(text: str) -> str:
    """The text with everything in quotes blanked out, at the same length."""
    return _LITERALS.sub(lambda match: "_" * len(match[0]), text)


def _depth(node: Node) -> int:
    level, depth = [node], 0
    while level:
        options = [v for n in level if isinstance(n, Call) for _, v in n.keywords]
        options += [v for n in level if isinstance(n, Call) for v in n.arguments[1:]]
        options += [v for n in level if isinstance(n, Vector) for v in n.items]
        inner = itertools.chain.from_iterable(map(children, level))
        level, depth = list({id(n): n for n in [*inner, *options]}.values()), depth + 1
    return depth


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise SlopewiseError(
            f"The formula is longer than {MAX_LENGTH:,} characters. Write y ~ . for all columns."
        )


def _bracket_depth(text: str) -> int:
    brackets = re.findall(r"[][()]", without_literals(text))
    return max(itertools.accumulate(1 if mark in "([" else -1 for mark in brackets), default=0)


def parse_expression(text: str) -> Node:
    check_length(text)
    try:
        node: Any = _parser().parse(text)
    except lark.UnexpectedInput as error:
        raise SlopewiseError(_complaint(text, error)) from None
    # Signs and powers nest without brackets, and later steps recurse over the tree.
    if _bracket_depth(text) > MAX_NESTING or _depth(node) > 3 * MAX_NESTING:
        raise SlopewiseError(
            f"The formula nests more than {MAX_NESTING} levels deep. Compute that column first."
        )
    return node


def _complaint(text: str, error: lark.UnexpectedInput) -> str:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        bare = without_literals(text)
        lack = "a closing bracket" if bare.count("(") > bare.count(")") else "a term at the end"
        return f"Cannot read {quoted(text.strip())}: it lacks {lack}."
    position = error.pos_in_stream or 0
    before = text[max(0, position - 30) : position].strip()
    where = f"after {quoted(before)}" if before else "at the start"
    found = str(token or text[position])
    if found in _LOOKALIKES:
        advice = f"Type a plain {_LOOKALIKES[found]} in its place."
    elif token is not None and token.type == "COMPARE":
        advice = "Join comparisons with &: I(1 < x & x < 5)."
    else:
        advice = (
            "Join terms with +, and put backticks around a name with spaces or signs: `plot size`."
        )
    return f"Cannot read the formula: {quoted(found)} is not expected {where}. {advice}"
