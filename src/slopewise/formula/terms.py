"""Wilkinson and Rogers' algebra: from `y ~ a * b` to a response and a list of terms."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from slopewise.errors import SlopewiseError, quoted
from slopewise.formula.syntax import (
    Call,
    Chain,
    Constant,
    Group,
    Name,
    Node,
    Unary,
    check_length,
    columns_in,
    label,
    parse_expression,
    without_literals,
)

MAX_COEFFICIENTS = 2_000
MAX_INTERACTION = 8
_MAX_STEPS = 300_000  # terms formed on the way, repeats included


@dataclass(frozen=True)
class Term:
    """A product of variables."""

    variables: tuple[Node, ...]

    @functools.cached_property
    def key(self) -> frozenset[Node]:
        return frozenset(self.variables)

    @functools.cached_property
    def name(self) -> str:
        return ":".join(map(label, self.variables)) or "Intercept"

    @functools.cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(c for variable in self.variables for c in columns_in(variable)))

    def __str__(self) -> str:
        return ":".join(map(str, self.variables))


INTERCEPT = Term(())


@dataclass(frozen=True)
class Formula:
    response: Node
    terms: tuple[Term, ...]
    intercept: bool = True

    def __str__(self) -> str:
        parts = ["0"] * (not self.intercept) + [str(term) for term in self.terms]
        return f"{self.response} ~ {' + '.join(parts) or '1'}"

    @functools.cached_property
    def variables(self) -> list[Node]:
        return list(dict.fromkeys(v for term in self.terms for v in term.variables))

    @functools.cached_property
    def predictors(self) -> list[str]:
        """The columns that the right side reads."""
        return list(dict.fromkeys(column for term in self.terms for column in term.columns))


@functools.lru_cache(maxsize=256)
def _sides(text: str) -> tuple[Node, Node]:
    check_length(text)
    left, tilde, right = without_literals(text).partition("~")
    if not (tilde and left.strip() and right.strip()) or "~" in right:
        raise SlopewiseError(
            f"A formula is a response, one ~ and the predictors, like 'y ~ x', not {quoted(text)}."
        )
    return parse_expression(text[: len(left)]), parse_expression(text[len(left) + 1 :])


def columns_named(text: object) -> list[str]:
    """The columns that a formula spells out, before any table is at hand."""
    if not isinstance(text, str):
        raise SlopewiseError(
            f"The formula comes first and is text, like 'y ~ x'; this is a {type(text).__name__}."
        )
    return [name for side in _sides(text) for name in columns_in(side) if name != "."]


@functools.lru_cache(maxsize=256)
def has_dot(text: str) -> bool:
    return "." in columns_in(_sides(text)[1])


@functools.lru_cache(maxsize=256)
def parse_formula(text: str, others: tuple[str, ...] = ()) -> Formula:
    """`others` are the columns that a dot stands for."""
    response, right = _sides(text)
    own = columns_in(response)
    if not own or "." in own:
        raise SlopewiseError(f"The left side of ~ must use a column, unlike {quoted(response)}.")
    dot = [Term((Name(name),)) for name in others if name not in own]
    terms = _Expansion(dot, has_dot(text)).terms(Chain(Constant(1.0, "1"), (("+", right),)))
    if any(term.variables == (response,) for term in terms):
        raise SlopewiseError(f"{quoted(response)} is on both sides of ~. Remove it from the right.")
    if not terms:
        raise SlopewiseError("The formula has no terms. Add a predictor, or 1 for an intercept.")
    ordered = sorted((term for term in terms if term.variables), key=lambda t: len(t.variables))
    return Formula(response, tuple(ordered), INTERCEPT in terms)


def _arithmetic(node: Node) -> SlopewiseError:
    return SlopewiseError(
        f"{quoted(node)} is not arithmetic in a formula, where signs join terms. "
        f"For arithmetic, write I({str(node).replace(' ^ ', '^')})."
    )


@dataclass
class _Expansion:
    dot: list[Term]
    has_dot: bool
    steps: int = 0

    def _distinct(self, terms: Iterable[Term]) -> list[Term]:
        found: dict[frozenset[Node], Term] = {}
        for term in terms:
            found.setdefault(term.key, term)
            self.steps += 1
            too_many = len(found) > MAX_COEFFICIENTS or self.steps > _MAX_STEPS
            if too_many or len(term.variables) > MAX_INTERACTION:
                raise SlopewiseError(
                    f"The formula expands to more than {MAX_COEFFICIENTS:,} terms, or joins more "
                    f"than {MAX_INTERACTION} variables in one. Use fewer, such as (a + b + c)^2."
                )
        return list(found.values())

    def _interact(self, left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
        return self._distinct(
            Term(tuple(dict.fromkeys(a.variables + b.variables))) for a in left for b in right
        )

    def terms(self, node: Node) -> list[Term]:
        match node:
            case Name("."):
                return self._distinct(self.dot)
            case Name() | Call():
                return [Term((node,))]
            case Group():
                parts = self._signed(node.inner)
                if any(not adding and isinstance(part, Constant) for adding, part in parts):
                    raise SlopewiseError(
                        f"Cannot use {quoted(node)} as terms. To leave out the intercept, put 0 + "
                        f"outside the brackets. For arithmetic, write I{node}."
                    )
                return self.terms(node.inner)
            case Constant(value=1.0):
                return [INTERCEPT]
            case Chain(rest=(("+" | "-", _), *_)) | Unary("+" | "-"):
                return self._sum(node)
            case Chain(rest=(("*" | "/" | ":", _), *_)):
                return self._product(node)
            case Chain(rest=(("^" | "**", Constant(float(power))),)):
                return self._power(node, power)
            case Chain(rest=(("|" | "||", _), *_)):
                raise SlopewiseError(
                    "A formula cannot use | for groups. Add C(group) for a level each, "
                    "or pass cluster= for dependence within groups."
                )
            case Chain(inner, (("%in%", Name() as outer),)):
                raise SlopewiseError(f"To nest {inner} within {outer}, write {outer} / {inner}.")
            case Constant(value):
                name = value if isinstance(value, str) else node
                raise SlopewiseError(
                    f"{node} is not a term. If it is a column, write `{name}` in backticks."
                )
        raise _arithmetic(node)

    def _signed(self, node: Node, adding: bool = True) -> list[tuple[bool, Node]]:
        """A sum as a flat list, with `0` as the opposite of `1`."""
        match node:
            case Chain(rest=(("+" | "-", _), *_)):
                parts = [("+", node.first), *node.rest]
                return [s for op, n in parts for s in self._signed(n, adding == (op == "+"))]
            case Unary("+" | "-"):
                return self._signed(node.operand, adding == (node.operator == "+"))
            case Constant(value=0.0):
                return [(not adding, Constant(1.0, "1"))]
        return [(adding, node)]

    def _sum(self, node: Node) -> list[Term]:
        found: dict[frozenset[Node], Term] = {}
        for adding, part in self._signed(node):
            for term in self.terms(part):
                if adding:
                    found.setdefault(term.key, term)
                elif not found.pop(term.key, None) and isinstance(part, Name) and not self.has_dot:
                    raise SlopewiseError(
                        f"Cannot remove {quoted(part)}: it is not among the terms before it. For "
                        "a difference, write I(a - b); for a name with a hyphen, `a-b`."
                    )
            if len(found) > MAX_COEFFICIENTS:
                break  # refused below
        return self._distinct(found.values())

    def _product(self, node: Chain) -> list[Term]:
        if any(isinstance(part, Constant) for part in [node.first, *(n for _, n in node.rest)]):
            raise _arithmetic(node)
        terms = self.terms(node.first)
        for operator, operand in node.rest:
            right = self.terms(operand)
            if len(right) == 1 and right == terms:
                raise _arithmetic(node)
            if operator == ":":
                terms = self._interact(terms, right)
            elif operator == "*":
                terms = self._distinct([*terms, *right, *self._interact(terms, right)])
            else:
                outer = Term(tuple(dict.fromkeys(v for term in terms for v in term.variables)))
                terms = self._distinct([*terms, *self._interact([outer], right)])
        return terms

    def _power(self, node: Chain, power: float) -> list[Term]:
        base = terms = self.terms(node.first)
        if len(base) < 2 or not power.is_integer() or power < 1:
            raise _arithmetic(node)
        for _ in range(min(int(power), len(base)) - 1):
            terms = self._distinct([*terms, *self._interact(terms, base)])
        return terms
