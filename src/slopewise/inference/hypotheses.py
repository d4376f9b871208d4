"""Linear hypotheses written as text, such as `Bill = 0.15` or `a = b, c > 0`."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.document.blocks import Block, Column, Document, Paragraph, Table
from slopewise.errors import SlopewiseError, choose, quoted, suggestion
from slopewise.fitting.fit import Fit
from slopewise.formula.syntax import Chain, Constant, Group, Name, Node, Unary, parse_expression
from slopewise.formula.terms import Term
from slopewise.inference.estimates import UNTESTABLE, Estimates, Inferred, JointTest
from slopewise.numerics import Array
from slopewise.numerics.distributions import ALTERNATIVES
from slopewise.numerics.factorisation import orthonormal
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

# A strict sign states what the user hopes to show; <= and >= state the null.
_ALTERNATIVE_OF = {">": "greater", "<=": "greater", "<": "less", ">=": "less"}
_RELATION = re.compile(r"(<=|>=|==|!=|<|>|=)")
_MARK = "\ue000"  # a private-use character, so that no name of the user's is taken for a mark


def loose(name: str) -> str:
    """A name without the differences of spelling that do not matter."""
    return re.sub(r"[\s`]", "", name).replace("**", "^").replace("'", '"')


def find_term(design: Design, name: str) -> Term:
    for term in design.coding.spans:
        if loose(name) in (loose(term.name), loose(":".join(term.columns))):
            exact = [other for other in design.coding.spans if loose(other.name) == loose(name)]
            return (exact or [term])[0]
    known = [term.name for term in design.coding.spans]
    raise SlopewiseError(
        f"The model has no term {quoted(name)}. {suggestion(name, known, 'terms')}"
    )


def columns_of(design: Design, name: str) -> Array:
    """The coefficients that `name` stands for: itself, or all those of a term."""
    if name in design.names:
        return np.array([design.names.index(name)])
    if found := [k for k, known in enumerate(design.names) if loose(known) == loose(name)]:
        return np.array(found[:1])
    return np.arange(len(design.names))[design.coding.spans[find_term(design, name)]]


def _pattern(name: str) -> str:
    if re.fullmatch(r"[\d.]+", bare := name.strip("`")):  # without backticks it is a number
        return rf"(?<=`){re.escape(bare)}(?=`)"
    pieces = re.findall(r"\w+|\S", name.replace("`", "").replace("**", "^"))
    spelt = {"^": r"(?:\^|\*\*)", '"': "[\"']", "'": "[\"']"}
    return r"[\s`]*".join(spelt.get(piece, re.escape(piece)) for piece in pieces)


def _mark_names(text: str, design: Design) -> str:
    """Replace each coefficient or term by a plain name, since theirs hold signs and brackets."""
    known = [*design.names, *(term.name for term in design.coding.spans)]
    present = sorted({name for name in known if loose(name) in loose(text)}, key=len, reverse=True)
    if not present:
        return text
    choices = "|".join(f"({_pattern(name)})" for name in present)

    def mark(match: re.Match[str]) -> str:
        name = match[0] if match[0] in known else present[(match.lastindex or 1) - 1]
        return f" `{_MARK}{known.index(name)}` "

    return re.sub(rf"`?(?<![\w.])(?:{choices})(?![\w.\[])`?", mark, text)


def _linear(node: Node, design: Design, text: str) -> Array:
    """Weights on the coefficients, then a constant. A term with several gives several rows."""
    size = len(design.names)
    match node:
        case Constant(float(value)):
            return np.r_[np.zeros(size), value][None]
        case Name(name) if name.startswith(_MARK):
            index, spans = int(name[1:]), list(design.coding.spans.values())
            columns = [index] if index < size else list(range(size)[spans[index - size]])
            return np.equal.outer(columns, np.arange(size + 1)).astype(float)
        case Group():
            return _linear(node.inner, design, text)
        case Unary("+" | "-"):
            return _linear(node.operand, design, text) * (-1 if node.operator == "-" else 1)
        case Chain():
            total = _linear(node.first, design, text)
            for operator, operand in node.rest:
                total = _apply(operator, total, _linear(operand, design, text), text)
            return total
    raise _unknown(design, text, str(node))


def _unknown(design: Design, text: str, name: str) -> SlopewiseError:
    return SlopewiseError(
        f"Cannot read {quoted(text)} as a statement about coefficients, such as "
        f"'{design.names[-1]} = 0'. {suggestion(name, design.names, 'coefficients')}"
    )


def _apply(operator: str, left: Array, right: Array, text: str) -> Array:
    if operator in "+-" and (len(left) == len(right) or 1 in (len(left), len(right))):
        return left + right if operator == "+" else left - right
    if operator == "*" and not left[:, :-1].any():
        left, right = right, left
    if operator in "*/" and not right[:, :-1].any() and (operator == "*" or right[0, -1]):
        return left * right[0, -1] if operator == "*" else left / right[0, -1]
    raise SlopewiseError(
        f"{quoted(text)} is not linear in the coefficients. Use sums and multiples, or give "
        "bootstrap(statistic=...) a function."
    )


def parse_hypothesis(text: str, design: Design) -> tuple[Array, Array, set[str]]:
    """The contrasts, their null values, and the one-sided alternatives that the text states."""
    rows, alternatives = [], set()
    for statement in re.split(r"[,;&]| and ", _mark_names(text, design)):
        parts = _RELATION.split(statement)
        try:
            nodes = [parse_expression(side) for side in parts[::2]]
        except SlopewiseError:
            raise _unknown(design, text, _RELATION.split(text)[0].strip()) from None
        sides = [_linear(node, design, text) for node in nodes]
        alternatives |= {_ALTERNATIVE_OF[sign] for sign in parts[1::2] if sign in _ALTERNATIVE_OF}
        rows += [_apply("-", a, b, text) for a, b in itertools.pairwise(sides)] or sides
    table = np.concatenate(rows)
    table = table[table.any(axis=1)]
    if not len(table) or not table[:, :-1].any(axis=1).all() or not np.isfinite(table).all():
        raise _unknown(design, text, text)
    return table[:, :-1], 0.0 - table[:, -1], alternatives


def usable_contrasts(fit: Fit, contrasts: Array, text: str) -> Array:
    """Which rows can be tested. One that only names an aliased coefficient is passed over."""
    touches = contrasts[:, fit.basis.aliased].any(axis=1) & ~fit.basis.estimable(contrasts)
    if touches.all() or contrasts[touches][:, fit.kept].any():
        raise SlopewiseError(
            f"{quoted(text)} involves an aliased coefficient, which these data cannot estimate. "
            "Leave it out."
        )
    return ~touches


@dataclass(frozen=True, repr=False)
class HypothesisTest(Result):
    """One linear hypothesis (a t test with an interval) or several at once (an F test)."""

    hypothesis: str
    alternative: str
    null: Array
    single: Inferred | None
    joint: JointTest | None
    method: str
    level: float
    library: Library

    @property
    def statistic(self) -> float:
        return float(np.ravel(self.records()["statistic"])[0])

    @property
    def p_value(self) -> float:
        return float(np.ravel(self.records()["p_value"])[0])

    def records(self) -> Records:
        found: dict[str, Any] = {"hypothesis": [self.hypothesis]}
        if self.joint:
            return found | {name: [value] for name, value in vars(self.joint).items()}
        assert self.single
        return (
            found | self.single.records() | {"null": self.null, "alternative": [self.alternative]}
        )

    def describe(self) -> Document:
        blocks: list[Block] = [Paragraph(f"All at once: {self.joint}.")]
        if self.single:
            words = {"two-sided": "differs from", "less": "is below", "greater": "is above"}
            blocks = [
                Table([Column("null", self.null, "precise"), *self.single.columns(self.level)])
            ]
            claim = f"the quantity {words[self.alternative]} {formats.short(self.null[0])}"
        else:
            claim = "at least one of the statements is false"
        threshold = f"At the {formats.level(1 - self.level)} level, the data"
        verdict = "show" if self.p_value < 1 - self.level else "are not enough to show"
        blocks.append(Paragraph(f"{threshold} {verdict} that {claim}."))
        return Document(f"Test of {self.hypothesis}", blocks, f"Standard errors: {self.method}")


def linear_test(
    estimates: Estimates, hypothesis: str | Sequence[str], alternative: str | None
) -> HypothesisTest:
    fit = estimates.fit
    text = (
        ", ".join(map(str, hypothesis)) if isinstance(hypothesis, list | tuple) else str(hypothesis)
    )
    contrasts, null, sides = parse_hypothesis(text, fit.design)
    usable = usable_contrasts(fit, contrasts, text)
    contrasts, null = contrasts[usable], null[usable]
    sides |= {choose("alternative", alternative, ALTERNATIVES)} if alternative else set()
    if len(sides) > 1 or (len(contrasts) > 1 and sides - {"two-sided"}):
        raise SlopewiseError(
            f"A one-sided test takes one statement and one direction, unlike {quoted(text)}."
        )
    side, single, joint = next(iter(sides), "two-sided"), None, None
    if len(contrasts) == 1:
        single = estimates.combinations(contrasts, null, side)
    else:
        joint = _joint_test(estimates, contrasts, null, text)
    label = estimates.covariance.label
    return HypothesisTest(
        text, side, null, single, joint, label, estimates.level, estimates.library
    )


def _joint_test(estimates: Estimates, contrasts: Array, null: Array, text: str) -> JointTest:
    directions = estimates.fit.basis.directions(contrasts)
    lengths = np.linalg.norm(directions, axis=1)
    units, gap = directions / lengths[:, None], (estimates.fit.combine(contrasts) - null) / lengths
    departure = np.linalg.lstsq(units, gap, rcond=1e-13 * len(units))[0]
    if np.abs(units @ departure - gap).max() > 1e-6 * np.abs(gap).max():
        raise SlopewiseError(f"The statements in {quoted(text)} contradict each other. Drop one.")
    joint = estimates.wald(orthonormal(units), departure)
    if np.isnan(joint.p_value):
        raise SlopewiseError(f"Cannot test {quoted(text)}: {UNTESTABLE}.")
    return joint
