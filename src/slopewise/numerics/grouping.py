"""Putting rows in the order of their codes."""

import numpy as np

from slopewise.numerics import Array


def order_by(codes: Array) -> Array:
    """Stable. NumPy sorts short integers by radix, which is ten times as fast."""
    short = len(codes) and codes.max() < 2**16
    return np.argsort(codes.astype(np.uint16) if short else codes, kind="stable")


def split_by(codes: Array, values: Array) -> list[Array]:
    """The values of each code from 0 up."""
    return np.split(values[order_by(codes)], np.cumsum(np.bincount(codes))[:-1])
