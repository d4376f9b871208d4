"""From the scale that a model is fitted on back to the response's own units."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.formula.options import options_of
from slopewise.formula.syntax import Call, Chain, Constant, Group, Node, Unary, label
from slopewise.formula.transforms import Rescaling
from slopewise.numerics import Array
from slopewise.numerics.powers import inverse_box_cox, inverse_yeo_johnson

LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0}


def _root(value: Array, power: float) -> Array:
    with np.errstate(divide="ignore"):
        return np.maximum(value, 0) ** (1 / power)


@dataclass(frozen=True)
class ResponseScale:
    """A monotone transform of the response, or none."""

    original: Node
    inverse: Callable[[Array], Array] | None = None
    log_base: float | None = None

    @property
    def name(self) -> str:
        return label(self.original)

    def back(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return values if self.inverse is None else self.inverse(values)


def _constant(node: Node) -> float | None:
    match node:
        case Constant(float(value)):
            return value
        case Unary("-", Constant(float(value))):
            return -value
        case Group():
            return _constant(node.inner)
    return None


def _undo(node: Node, fit: Fit) -> tuple[Node, Callable[[Array], Array]] | None:
    """The operand of the outermost step, and the function that undoes that step."""
    match node:
        case Call(arguments=(inner, *_)):
            power = options_of(node).get("power", 1.0)
            steps: dict[str, Callable[[Array], Array]] = {
                **{name: functools.partial(np.power, base) for name, base in LOG_BASES.items()},
                "log1p": np.expm1,
                "sqrt": functools.partial(_root, power=0.5),
                "boxcox": functools.partial(inverse_box_cox, power=power),
                "yeojohnson": functools.partial(inverse_yeo_johnson, power=power),
            }
            if isinstance(state := fit.design.encoding.transforms.get(node), Rescaling):
                return inner, lambda value: value * state.spread + state.centre
            if node.function == "I":
                return _undo(inner, fit)
            return (inner, steps[node.function]) if node.function in steps else None
        case Group():
            return _undo(node.inner, fit)
        case Chain(inner, (("^" | "**", right),)) if power := _constant(right):
            return inner, functools.partial(_root, power=power)
        case Chain(Constant(float(top)), (("/", inner),)):
            return inner, lambda value: top * _root(value, -1)
    return None


def response_scale(fit: Fit) -> ResponseScale:
    node = fit.design.formula.response
    step = _undo(node, fit) if fit.traits.has_errors else None
    if step is None:
        return ResponseScale(node)
    original, inverse = step
    base = LOG_BASES.get(node.function) if isinstance(node, Call) else None
    match original:
        case Chain(inner, (("+" | "-" as sign, right),)) if (shift := _constant(right)) is not None:
            added = shift if sign == "+" else -shift
            return ResponseScale(inner, lambda value: inverse(value) - added)
    return ResponseScale(original, inverse, base)
