"""A smooth curve through points, for the eye."""

import numpy as np

from slopewise.numerics import Array


def smooth(
    x: Array, y: Array, weights: Array | None = None, points: int = 50
) -> tuple[Array, Array]:
    """Local lines with tricube weights, as in loess. With few distinct x, the mean at each."""
    weights = np.ones(len(x)) if weights is None else weights
    # Fitted values that differ only by rounding are one value.
    rounded = np.round((x - x.min()) / (np.ptp(x) or 1.0), 9)
    _, first, codes = np.unique(rounded, return_index=True, return_inverse=True)
    distinct = x[first]
    mass = np.bincount(codes, weights).clip(1e-300)
    means = np.bincount(codes, weights * y) / mass
    if len(distinct) <= 6:
        return distinct, means
    edge = 3 / len(x) if len(x) > 200 else 0.0  # the outermost points would wag the curve
    low, high = np.quantile(x, [edge, 1 - edge])
    grid = np.unique(
        np.r_[
            np.linspace(low, high, points // 2),
            np.quantile(x, np.linspace(edge, 1 - edge, points // 2)),
        ]
    )
    # In a gap between the data, a local line would only be extrapolating.
    grid = np.unique(distinct[np.searchsorted(distinct, grid).clip(0, len(distinct) - 1)])
    tilt = np.polyfit(rounded[first], means, 1, w=np.sqrt(mass))[0] / np.ptp(x)
    means -= tilt * (distinct - distinct[0])  # so that the shrinking below never bends a line
    gap = (distinct - grid[:, None]) / np.ptp(distinct)
    nearest = min(
        max(5, int(len(distinct) * np.clip(2 * len(x) ** -0.25, 0.25, 0.8))), len(distinct) - 1
    )
    reach = np.partition(np.abs(gap), nearest, axis=1)[:, nearest, None] * 1.001
    scaled = np.minimum(np.abs(gap) / reach, 1)
    near = 1 - scaled * scaled * scaled
    near *= near * near * mass
    near /= near.sum(axis=1, keepdims=True).clip(1e-300)
    centre = (near * gap).sum(axis=1)
    gap -= centre[:, None]
    pull = near * gap / (near * gap * gap).sum(axis=1, keepdims=True).clip(1e-300)
    level, slope = near @ means, pull @ means
    # At an edge or beside a gap the local slope is extrapolated, so it counts only if it is clear.
    noise = np.linalg.norm(pull * (means - level[:, None] - slope[:, None] * gap), axis=1)
    slope *= np.square(slope / np.hypot(slope, 2 * noise).clip(1e-300))
    return grid, level - slope * centre + tilt * (grid - distinct[0])
