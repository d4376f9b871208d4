"""The functions that a formula may call, and the options that each takes."""

from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError, listing, quoted, suggestion
from slopewise.formula.syntax import Call, Constant, Group, Name, Node, Unary, Vector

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
}
FACTORS = ("C", "factor", "as.factor")
# The options after the first argument, in order, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in (*ELEMENTWISE, "I", "center", "scale", "standardize")},
    **{name: {"coding": "treatment", "ref": None, "case": "merge"} for name in FACTORS},
    "poly": {"degree": 1.0, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3.0},
    "ns": {"df": None, "knots": None},
    "boxcox": {"power": REQUIRED},
    "yeojohnson": {"power": REQUIRED},
    "power": {"exponent": REQUIRED},
}
_WORDS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
# As statsmodels and formulaic spell them.
_CODINGS = {
    "Treatment": "treatment",
    "Sum": "sum",
    "contr.treatment": "treatment",
    "contr.sum": "sum",
}


def _literal(node: Node, call: Call) -> Any:
    match node:
        case Constant():
            return node.value
        case Name():
            return _WORDS.get(node.name, node.name)
        case Group():
            return _literal(node.inner, call)
        case Unary("-", Constant(float(value))):
            return -value
        case Vector(items) | Call("c", items):
            return tuple(_literal(item, call) for item in items)
    raise SlopewiseError(f"In {call}, {quoted(node)} must be a plain number or quoted text.")


def options_of(call: Call) -> dict[str, Any]:
    if call.function == "offset":
        raise SlopewiseError("Formulas have no offset(). Subtract it on the left: I(y - z) ~ x.")
    if call.function not in _OPTIONS:
        hint = suggestion({"ln": "log"}.get(call.function, call.function), _OPTIONS, "functions")
        raise SlopewiseError(
            f"There is no function {quoted(call.written)}. {hint} "
            "If the brackets are part of a column's name, put the name in backticks."
        )
    known = _OPTIONS[call.function]
    takes = listing(["a column", *(f"{name}=" for name in known)])
    misused = SlopewiseError(f"Cannot use {quoted(call)}: {call.function}() takes {takes}.")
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
                found["ref"] = _literal(value, call)
        elif name == "coding":
            found[name] = _CODINGS.get(spelt := _literal(node, call), spelt)
        else:
            found[name] = node if name == "exponent" else _literal(node, call)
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
