"""Finding groups of outliers that hide each other from one-row-at-a-time measures.

Least trimmed squares (Rousseeuw and Van Driessen, 2006) finds the main cloud. Every row that a
fit to the cloud could plausibly have produced is then let back in.
"""

from typing import Any

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile, t_critical
from slopewise.numerics.factorisation import column_dots
from slopewise.numerics.parallel import add

CLOUD_ROWS = 20_000
_KEPT_SHARE = 0.75
_LARGEST_GROUP = 1_000_000  # more are a second population, which the errors' shape shows
_SEARCH_ROWS, _STARTS = 1_500, 24


def _fit_to(z: Array, residual: Array, inside: Array) -> tuple[Array, Array]:
    """The move that fits the rows `inside`, and the inverse cross-products. A trace of ridge
    leaves alone any direction that those rows do not reach."""
    own = z[:, inside]
    inverse = np.linalg.inv(own @ own.T + 1e-9 * len(own.T) / len(z.T) * np.eye(len(z)))
    return inverse @ (own @ residual[inside]), inverse


def _trimmed(z: Array, residual: Array) -> Array:
    """The move to the fit whose smallest squared residuals have the least sum."""
    rank, n = z.shape
    count, random = max(int(_KEPT_SHARE * n), (n + rank + 1) // 2), np.random.default_rng(0)
    centre = np.median(z, axis=1, keepdims=True)
    remoteness = np.square(
        (z - centre) / (np.abs(z - centre).mean(axis=1, keepdims=True) + 1e-12)
    ).sum(axis=0)
    starts = [np.arange(n), np.argsort(remoteness)[: (n + rank + 1) // 2]]
    starts += [
        random.choice(n, min(rank + 1, n), replace=False)
        for _ in range(_STARTS if rank <= 8 else 0)
    ]

    def concentrate(inside: Array, steps: int) -> tuple[float, Array, Array]:
        for _ in range(steps):
            move = _fit_to(z, residual, inside)[0]
            squares = np.square(residual - move @ z)
            inside = np.argpartition(squares, count - 1)[:count]
        return float(squares[inside].sum()), inside, move

    leaders = sorted((concentrate(start, 2) for start in starts), key=lambda found: found[0])[:3]
    return min((concentrate(found[1], 6) for found in leaders), key=lambda found: found[0])[2]


def _readmitted(
    fit: Fit, z: Array, residual: Array, inside: Array, alpha: float
) -> tuple[Array, float, Array, Array]:
    """The cloud grown by all rows within its Bonferroni limit; that limit; and the cloud's fit."""
    for _ in range(20):
        move, inverse = _fit_to(z, residual, inside)
        left, df = residual - move @ z, inside.sum() - fit.rank
        spread = np.sqrt(np.square(left[inside]).sum() / df) + 1e-9 * np.abs(residual).mean()
        limit = float(t_critical(1 - alpha / fit.n, df) * spread)
        plausible = inside | (np.abs(left) <= limit * np.sqrt(1 + column_dots(inverse @ z, z)))
        if plausible.sum() == inside.sum():
            break
        inside = plausible
    return inside, limit, move, inverse


def outlying_group(fit: Fit) -> tuple[Array, bool]:
    """The kept rows that a least-squares fit to the main cloud marks as outliers, and whether a
    gap parts them from it. Without one they are just the tail of the errors."""
    if fit.df_residual < 8 or fit.exact or fit.rank > 150:
        return np.zeros(0, int), False
    search = fit.sample(max(_SEARCH_ROWS, 20 * fit.rank))
    move = _trimmed(search.z, search.residual)
    rows = fit.sample(CLOUD_ROWS)
    z, residual = rows.z, rows.residual
    left = np.abs(residual - move @ z)
    inside = left <= max(
        2.5 * np.quantile(left, _KEPT_SHARE) / normal_quantile((1 + _KEPT_SHARE) / 2),
        np.sort(left)[fit.rank + 3],
    )
    strict, limit, move, inverse = _readmitted(fit, z, residual, inside, 0.02)
    if doubtful := bool(strict.all()):  # in few rows, even a real group is barely beyond chance
        _, limit, move, inverse = _readmitted(
            fit, z, residual, inside, 0.15 if fit.n < 100 else 0.02
        )

    def step(rows: Rows) -> tuple[list[Array], int, Any]:
        spread = np.sqrt(1 + column_dots(inverse @ rows.z, rows.z))
        distance = np.abs(rows.residual - move @ rows.z) / spread / limit
        beyond = rows.block.places[distance > 1]
        return [beyond], len(beyond), np.count_nonzero(np.abs(distance - 0.95) < 0.2)

    def merge(earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
        parts, count, borderline = add(earlier, later)
        return parts * (count <= _LARGEST_GROUP), count, borderline

    parts, count, borderline = fit.fold(step, merge)
    if count > _LARGEST_GROUP:
        return np.zeros(0, int), False
    return np.concatenate(parts), not doubtful and bool(borderline < 0.4 * count)
