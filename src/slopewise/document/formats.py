"""How numbers are written, in tables and in sentences."""

import math
from collections.abc import Callable
from typing import Any, Literal

Style = Literal["text", "number", "precise", "count", "df", "p", "percent", "fixed", "interval"]


def number(value: float, digits: int = 3) -> str:
    """At least `digits` significant figures; whole digits are never rounded away."""
    if math.isnan(value):
        return "n/a"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if not -5 < exponent < max(9, digits):
        return scientific
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def short(value: float) -> str:
    """A value from the data or from the user, with no trailing zeros."""
    return f"{value:.12g}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    if value < 1e-4:
        return "<0.0001"
    return f"{value:.4f}" if value < 0.01 or abs(value - 0.05) < 5e-4 else f"{value:.3f}"


def p_equals(value: float) -> str:
    text = p_value(value)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def degrees(value: float) -> str:
    if not math.isfinite(value):
        return number(value)
    return f"{value:,.0f}" if abs(value - round(value)) < 1e-6 or value > 1e3 else f"{value:.1f}"


def percent(share: float, decimals: int = 0) -> str:
    """A share that is not exactly none or all of something never reads as 0% or 100%."""
    if not math.isfinite(share):
        return "n/a"
    while decimals < 3 and 0 < min(abs(share), abs(1 - share)) < 0.005 / 10**decimals:
        decimals += 1
    return f"{100 * share:,.{decimals}f}%"


def level(share: float) -> str:
    return f"{100 * share:.10g}%"


def figures_for(low: float, high: float, fewest: int = 3) -> int:
    """Enough significant figures to tell two ends apart."""
    if not 0 < high - low < math.inf:
        return fewest
    closeness = max(abs(low), abs(high)) / (high - low)
    return min(max(fewest, math.ceil(math.log10(closeness)) + 1), 16)


def interval(bounds: tuple[float, float]) -> str:
    low, high = map(float, bounds)
    if math.isnan(low) or math.isnan(high):
        return "n/a"
    digits = figures_for(low, high)
    return f"{number(low, digits)} to {number(high, digits)}"


def _or_blank(write: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda value: "" if value is None else value if isinstance(value, str) else write(value)


FORMATS: dict[Style, Callable[[Any], str]] = {
    "text": _or_blank(str),
    "number": _or_blank(number),
    "precise": _or_blank(lambda value: number(value, 4)),
    "count": _or_blank(lambda value: f"{value:,.0f}"),
    "df": _or_blank(degrees),
    "p": _or_blank(p_value),
    "percent": _or_blank(lambda value: percent(value, 1)),
    "fixed": _or_blank(lambda value: f"{value:.2f}" if abs(value) < 1e4 else number(value)),
    "interval": _or_blank(interval),
}
