"""Made-up data with the textbook patterns, for teaching and for testing the checks."""

import numpy as np
import polars as pl

from slopewise.errors import choose, whole_number

KINDS = ("linear", "curved", "fan", "skewed", "outlier", "leverage")


def generate(kind: str, *, n: int = 100, seed: int | None = None) -> pl.DataFrame:
    """Columns x and y around the line y = 2 + 0.5 x, with one kind of departure from it.

    The last row is the odd one in "outlier" (far off the line, at a middling x) and in
    "leverage" (off the line, at an x so far out that it sways the slope at any n).
    """
    kind, n = choose("kind", kind, KINDS), whole_number("n", n, 5, 100_000_000)
    random = np.random.default_rng(seed)
    x, error = random.uniform(0, 10, n), random.standard_normal(n)
    if kind == "curved":
        error += 0.25 * ((x - 5) ** 2 - 25 / 3)
    elif kind == "fan":
        error *= 0.2 * np.exp(0.3 * x)
    elif kind == "skewed":
        error = (np.exp(error) - np.exp(0.5)) / 1.5
    elif kind == "outlier":
        x[-1], error[-1] = 5, 9
    elif kind == "leverage":
        x[-1] = 5 + 4 * np.sqrt(n)
        error[-1] = -0.5 * (x[-1] - 5)
    return pl.DataFrame({"x": x, "y": 2 + 0.5 * x + error})
