"""Exact detection of separation, by linear programming (Konis, 2007)."""

import functools
from collections.abc import Callable

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.design.tallies import Largest
from slopewise.errors import SlopewiseError, listing, quoted
from slopewise.numerics import Array
from slopewise.numerics.factorisation import Basis, complement

_ROWS_AT_ONCE = 2_000
_TOLERANCE = 1e-8
Signed = Callable[[Block], Array]  # rows of length 1, turned toward their own outcome


def _separating(
    design: Design, signed: Signed, mean: Array, used: Array, free: Array
) -> Array | None:
    """A direction among `free` whose margins are never negative and somewhere positive, if any.

    Constraints are added a few thousand at a time, starting from the `used` rows.
    """
    from scipy.optimize import linprog  # slow to import

    def margins(block: Block) -> tuple[Largest, Largest]:
        own = direction @ signed(block)
        return Largest.of(1, block.places, own), Largest.of(
            len(used) + _ROWS_AT_ONCE, block.places, -own
        )

    while len(free):
        rows, tight = (free @ signed(design.take(used))).T, {"primal_feasibility_tolerance": 1e-10}
        found = linprog(-free @ mean, -rows, np.zeros(len(rows)), bounds=(-1, 1), options=tight)
        if found.x is None:
            return None
        direction = found.x @ free
        best, worst = design.fold(margins)
        if best.values[0] <= 100 * _TOLERANCE:
            return None
        broken = worst.rows[(worst.values > _TOLERANCE) & ~np.isin(worst.rows, used)]
        if not len(broken):
            return direction
        used = np.r_[used, broken[:_ROWS_AT_ONCE]]
    return None


def refuse_separation(design: Design, basis: Basis, point: Array) -> None:
    """Raise an error that names a smallest set of terms that separates the outcomes."""

    def turned(block: Block) -> Array:
        z = basis.whitening.T @ design.matrix(block, basis.shift)
        return z * (2 * block[Role.RESPONSE] - 1)

    def signed(block: Block) -> Array:
        z = turned(block)
        return z / np.linalg.norm(z, axis=0).clip(1e-300)

    total, hardest = design.fold(
        lambda b: (signed(b).sum(axis=1), Largest.of(_ROWS_AT_ONCE, b.places, -point @ turned(b)))
    )
    search = functools.partial(_separating, design, signed, total / design.n, hardest.rows)
    if (direction := search(np.eye(basis.rank))) is None:
        return
    needed = list(design.formula.terms)
    for term in needed[::-1][:40]:
        dropped = [other for other in design.formula.terms if other == term or other not in needed]
        if (
            still := search(complement(basis.lost_without(design.columns_of(dropped))))
        ) is not None:
            needed.remove(term)
            direction = still
    where = ""
    if len(needed) == 1 and len(needed[0].variables) == 1:
        variable = design.encoding.variables[needed[0].variables[0]]
        if count := len(variable.levels):
            apart = design.fold(
                lambda b: np.bincount(
                    b[variable.name], direction @ signed(b) > 100 * _TOLERANCE, count
                )
            )
            levels = (variable.levels[k] for k in np.flatnonzero(apart))
            where = f" where it is {listing(map(quoted, levels), last='or')}"
    raise SlopewiseError(
        f"There is separation: {listing(quoted(term.name) for term in needed)} can predict "
        f"{design.response.name} perfectly in some or all rows{where}, so the best coefficients "
        "are infinite. Use firth=True (--firth), or merge or drop what separates."
    )
