"""The functions that a formula may call, and the options that each takes."""

from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError, listing, quoted, suggestion
from slopewise.formula.syntax import (
    OPERANDS,
    TRUTHS,
    Call,
    Constant,
    Group,
    Name,
    Node,
    Unary,
    Vector,
)

REQUIRED = object()
ELEMENTWISE = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "square": np.square,
    "as.numeric": np.positive,
}
FACTORS = ("C", "factor", "as.factor", "relevel")
# The options after the first argument, in order, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in (*ELEMENTWISE, "I", "center", "scale", "standardize")},
    **{name: {"coding": "treatment", "ref": None, "case": "merge"} for name in FACTORS},
    "relevel": {"ref": REQUIRED, "coding": "treatment", "case": "merge"},
    "poly": {"degree": 1.0, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3.0},
    "ns": {"df": None, "knots": None},
    "boxcox": {"power": REQUIRED},
    "yeojohnson": {"power": REQUIRED},
    **{name: dict.fromkeys(operands, REQUIRED) for name, operands in OPERANDS.items()},
}
# Functions of R and statsmodels that are not here, and what to do instead.
_INSTEAD = {
    name: advice
    for names, advice in {
        "offset": "Subtract it on the left: I(y - z) ~ x.",
        "lag diff shift cumsum": "A term sees one row at a time, so add that column to the table.",
        "mean sd std": "Use center(x) or scale(x).",
        "s cr rcs lo": "For a smooth curve, use ns(x, df=4).",
        "cut pd.cut": "Split a column with comparisons, as in I(x > 10), or use ns(x, df=4).",
        "interaction": "Write a:b.",
        "cbind": "The response is one column; for logit, one row for each yes or no.",
        "is.na isnan": "Rows with a missing value are dropped, so add that column to the table.",
    }.items()
    for name in names.split()
}
# For options that those functions have elsewhere.
_WITHOUT_OPTIONS = {
    "log": " For another base, use log2() or log10().",
    "scale": " To subtract the mean alone, use center().",
    "I": " To compare, use ==.",
}
# As statsmodels and formulaic spell them.
_CODINGS = {
    "Treatment": "treatment",
    "Sum": "sum",
    "contr.treatment": "treatment",
    "contr.sum": "sum",
}


def literal(node: Node, within: Node) -> Any:
    match node:
        case Constant():
            return node.value
        case Name():
            return TRUTHS.get(node.name, node.name)
        case Group():
            return literal(node.inner, within)
        case Unary("-", Constant(float(value))):
            return -value
        case Vector(items):
            return tuple(literal(item, within) for item in items)
    raise SlopewiseError(f"In {within}, {quoted(node)} must be a plain number or quoted text.")


def options_of(call: Call) -> dict[str, Any]:
    if call.function in _INSTEAD:
        raise SlopewiseError(f"Formulas have no {call.written}(). {_INSTEAD[call.function]}")
    if call.function not in _OPTIONS:
        hint = suggestion({"ln": "log"}.get(call.function, call.function), _OPTIONS, "functions")
        raise SlopewiseError(
            f"There is no function {quoted(call.written)}. {hint} "
            "If the brackets are part of a column's name, put the name in backticks."
        )
    known = _OPTIONS[call.function]
    takes = listing(["a column", *(f"{name}=" for name in known)])
    misused = SlopewiseError(
        f"Cannot use {quoted(call)}: {call.written}() takes {takes}."
        + _WITHOUT_OPTIONS.get(call.function, "")
    )
    if not 1 <= len(call.arguments) <= len(known) + 1:
        raise misused
    found = dict(known)
    given = [*zip(known, call.arguments[1:]), *call.keywords]
    if len(dict(given)) < len(given):
        raise misused
    for name, node in given:
        if name not in known:
            raise misused
        if name == "coding" and isinstance(node, Call) and node.function in _CODINGS:
            found["coding"] = _CODINGS[node.function]
            for value in [*node.arguments, *(value for _, value in node.keywords)]:
                found["ref"] = literal(value, call)
        elif name == "coding":
            found[name] = _CODINGS.get(spelt := literal(node, call), spelt)
        else:
            found[name] = node if call.function in OPERANDS else literal(node, call)
    if "raw" in found:
        found["raw"] = {"T": True, "F": False}.get(found["raw"], found["raw"])
        if found["raw"] not in (True, False):
            raise SlopewiseError(f"In {call}, raw must be True or False.")
    if REQUIRED in found.values():
        raise misused
    return found


def number_option(call: Call, name: str, value: object) -> float:
    if not isinstance(value, float) or not np.isfinite(value):
        raise SlopewiseError(f"In {call}, {name} must be a number, not {quoted(value)}.")
    return value
