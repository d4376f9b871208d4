"""Transforms that learn from the fitted rows, so that new data are coded the same way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError, whole_number
from slopewise.formula.options import number_option, options_of
from slopewise.formula.syntax import Call
from slopewise.numerics import Array

# Applies a function to the argument's values in each chunk.
EachChunk = Callable[[Callable[[Array], Any]], list[Any]]
Transform = Callable[[Array], Array]
MAX_DEGREE, MAX_SPLINE_DF = 20, 100
_SKETCH = 2_048


@dataclass(frozen=True)
class Rescaling:
    centre: float
    spread: float = 1.0

    def __call__(self, x: Array) -> Array:
        return (x - self.centre) / self.spread


@dataclass(frozen=True)
class Powers:
    degree: int

    def __call__(self, x: Array) -> Array:
        return x ** np.arange(1, self.degree + 1)[:, None]


@dataclass(frozen=True)
class OrthogonalPolynomials:
    """R's `poly`: columns of unit length, from the three-term recurrence."""

    centre: float
    means: tuple[float, ...]
    norms: tuple[float, ...]  # the first is that of the constant

    def with_constant(self, x: Array) -> Array:
        x = x - self.centre
        rows = [np.zeros_like(x), np.full_like(x, 1 / self.norms[0])]
        for mean, norm, next_norm in zip(self.means, self.norms, self.norms[1:]):
            rows.append(((x - mean) * rows[-1] - norm * rows[-2]) / next_norm)
        return np.array(rows[1:])

    def __call__(self, x: Array) -> Array:
        return self.with_constant(x)[1:]


@dataclass(frozen=True)
class Spline:
    """R's `bs`, or with `natural` its `ns`, which is straight beyond the outer knots."""

    knots: tuple[float, ...]  # the two outer ones included
    degree: int
    natural: bool

    def __call__(self, x: Array) -> Array:
        from scipy.interpolate import BSpline  # slow to import

        low, high = self.knots[0], self.knots[-1]
        knots = np.r_[[low] * self.degree, self.knots, [high] * self.degree]
        basis = BSpline(knots, np.eye(len(knots) - self.degree - 1)[:, 1:], self.degree)
        if not self.natural:
            return np.ascontiguousarray(basis(x).T)
        inside = np.clip(x, low, high)
        values = basis(inside) + (x - inside)[:, None] * basis(inside, 1)
        straight_ends = np.linalg.qr(basis([low, high], 2).T, mode="complete")[0][:, 2:]
        return straight_ends.T @ values.T


def _mean(each: EachChunk) -> tuple[float, int]:
    total, count = np.sum(each(lambda x: (x.sum(), len(x))), axis=0)
    return float(total / count), int(count)


def _too_few_values(call: Call, needed: int) -> SlopewiseError:
    return SlopewiseError(
        f"{call} needs at least {needed} well-separated values of {call.arguments[0]}. "
        + ("Leave it out." if needed == 2 else "Lower the degree or df, or use C() for levels.")
    )


def _learn_rescaling(call: Call, each: EachChunk) -> Transform:
    centre, count = _mean(each)
    if call.function == "center":
        return Rescaling(centre)
    squares = sum(each(lambda x: np.square(x - centre).sum()))
    if np.sqrt(squares / count) <= 1e-15 * abs(centre):
        raise _too_few_values(call, 2)
    # statsmodels' standardize() divides by n, and R's scale() by n - 1.
    return Rescaling(centre, float(np.sqrt(squares / (count - (call.function == "scale")))))


def _learn_polynomials(call: Call, each: EachChunk) -> Transform:
    options = options_of(call)
    degree = whole_number(f"The degree in {call}", options["degree"], 1, MAX_DEGREE)
    if options["raw"]:
        return Powers(degree)
    centre, count = _mean(each)
    known = OrthogonalPolynomials(centre, (), (count**0.5,))

    def extended(mean: float, norm: float) -> OrthogonalPolynomials:
        return OrthogonalPolynomials(centre, (*known.means, mean), (*known.norms, norm))

    def top_mean(x: Array) -> float:
        return float((x - centre) @ known.with_constant(x)[-1] ** 2)

    def next_squares(x: Array) -> float:
        return float(np.square(extended(mean, 1.0)(x)[-1]).sum())

    for _ in range(degree):
        mean = sum(each(top_mean))
        norm = sum(each(next_squares)) ** 0.5
        if norm <= (1e-8 * known.norms[1] if known.means else 1e-15 * abs(centre)):
            raise _too_few_values(call, degree + 1)
        known = extended(mean, norm)
    return known


def _sketch(x: Array) -> tuple[Array, Array]:
    """Evenly spaced order statistics, and how many values each one adds to those below it."""
    ranks = np.unique(np.linspace(0, len(x) - 1, _SKETCH).astype(int))
    return np.sort(x)[ranks], np.diff(ranks, prepend=-1)


def _quantiles(each: EachChunk, sketches: list[tuple[Array, Array]], shares: Array) -> Array:
    """Exactly NumPy's. The sketches bracket each one, and a second pass looks inside."""
    if not len(shares):
        return shares
    values, counts = map(np.concatenate, zip(*sketches))
    order = np.argsort(values)
    values, at_least = values[order], np.cumsum(counts[order])  # the values up to each one
    places, doubt = shares * (at_least[-1] - 1), sum(own.max() for _, own in sketches)
    lows = values[np.maximum(np.searchsorted(at_least, places - doubt) - 1, 0)]
    highs = values[np.minimum(np.searchsorted(at_least, places + 2), len(values) - 1)]

    def brackets(x: Array) -> list[tuple[Any, Array, Array]]:
        return [
            (np.count_nonzero(x < low), *np.unique(x[(x >= low) & (x <= high)], return_counts=True))
            for low, high in zip(lows, highs)
        ]

    found = []
    for place, parts in zip(places, zip(*each(brackets))):
        below, inside, times = zip(*parts)
        order = np.argsort(near := np.concatenate(inside))
        ends = sum(below) + np.cumsum(np.concatenate(times)[order])
        lower, upper = near[order][
            np.searchsorted(ends, [np.floor(place), np.ceil(place)], "right")
        ]
        found.append(lower + (upper - lower) * (place % 1))
    return np.array(found)


def _learn_spline(call: Call, each: EachChunk) -> Transform:
    options, natural = options_of(call), call.function == "ns"
    degree = whole_number(f"The degree in {call}", options.get("degree", 3), 1, 5)
    sketches = each(_sketch)
    low, high = min(s[0][0] for s in sketches), max(s[0][-1] for s in sketches)
    fewest = 1 if natural else degree
    if (given := options["knots"]) is not None:
        given = given if isinstance(given, tuple) else (given,)
        whole_number(f"The number of knots in {call.function}()", len(given), 0, MAX_SPLINE_DF)
        inner = np.sort([number_option(call, "each knot", knot) for knot in given])
    else:
        df = fewest if options["df"] is None else options["df"]
        count = whole_number(f"df in {call}", df, fewest, MAX_SPLINE_DF) - fewest
        inner = _quantiles(each, sketches, np.arange(1, count + 1) / (count + 1))
    if low == high:
        raise _too_few_values(call, 2)
    if np.any((inner <= low) | (inner >= high)):
        raise SlopewiseError(
            f"The knots of {call} must lie strictly between {low:g} and {high:g}, the "
            "range of the data. Lower df, or place them with knots=[...]."
        )
    return Spline((float(low), *inner.tolist(), float(high)), degree, natural)


LEARNERS: dict[str, Callable[[Call, EachChunk], Transform]] = {
    "center": _learn_rescaling,
    "scale": _learn_rescaling,
    "standardize": _learn_rescaling,
    "poly": _learn_polynomials,
    "bs": _learn_spline,
    "ns": _learn_spline,
}
