"""A smooth function read from a table. Importing SciPy's splines would take a quarter second."""

from collections.abc import Callable

import numpy as np

from slopewise.numerics import Array

_POINTS = 6


def from_even_grid(low: float, high: float, values: Array) -> Callable[[Array], Array]:
    """The polynomial through the nearest six values."""
    middle = (_POINTS - 1) / 2
    windows = np.lib.stride_tricks.sliding_window_view(values, _POINTS)
    coefficients = np.linalg.solve(np.vander(np.arange(_POINTS) - middle), windows.T)

    def at(x: Array) -> Array:
        place = (x - low) * ((len(values) - 1) / (high - low)) - middle
        window = np.fmin(np.fmax(np.rint(place), 0), len(windows) - 1).astype(np.intp)
        place -= window
        found = coefficients[0].take(window)
        for line in coefficients[1:]:
            found *= place
            found += line.take(window)
        return found

    return at
