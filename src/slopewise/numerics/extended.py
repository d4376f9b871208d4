"""Sums and matrix products to about 28 digits, from float64 operations alone.

A value is a pair (high, low) whose exact sum is the number. Products follow Ozaki's scheme:
each factor is cut into slices so short that BLAS multiplies and adds them without rounding.
"""

import numpy as np

from slopewise.numerics import Array


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def power_of_two_above(values: Array) -> Array:
    return np.ldexp(1.0, np.frexp(values)[1])


def _slices(rows: Array, bits: int) -> tuple[Array, Array, Array]:
    pivot = power_of_two_above(np.abs(rows).max(axis=1, keepdims=True)) * 2.0 ** (53 - bits)
    first = (rows + pivot) - pivot
    rest = rows - first
    pivot = pivot * 2.0**-bits
    second = (rest + pivot) - pivot
    return first, second, rest - second


def exact_dots(left: Array, right: Array) -> tuple[Array, Array]:
    """`left @ right.T` as a (high, low) pair."""
    bits = (51 - left.shape[1].bit_length()) // 2
    a1, a2, a3 = _slices(left, bits)
    b1, b2, b3 = (a1, a2, a3) if right is left else _slices(right, bits)
    high, low = two_sum(a1 @ b1.T, a1 @ b2.T + a2 @ b1.T)
    return two_sum(high, low + (a1 @ b3.T + a2 @ (b2 + b3).T + a3 @ right.T))


def exact_combinations(weights: Array, rows: Array) -> tuple[Array, Array]:
    """`weights @ rows` as a (high, low) pair, for rows of very different sizes."""
    size = power_of_two_above(np.abs(rows).max(axis=1))
    return exact_dots(weights * size, rows.T / size)
