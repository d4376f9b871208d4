"""Exact detection of separation, by linear programming (Konis, 2007)."""

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, listing, quoted
from slopewise.numerics import Array
from slopewise.numerics.factorisation import Basis, complement

_ROWS_AT_ONCE = 2_000
_TOLERANCE = 1e-8


def _separating(signed: Array, hardest: Array) -> Array | None:
    """Margins that are never negative and somewhere positive, if any direction gives such.

    Constraints are added a few thousand at a time, starting from the `hardest` rows.
    """
    from scipy.optimize import linprog  # slow to import

    used = hardest[:_ROWS_AT_ONCE]
    while len(signed):
        rows = signed[:, used].T
        tight = {"primal_feasibility_tolerance": 1e-10}
        found = linprog(
            -signed.mean(axis=1), -rows, np.zeros(len(rows)), bounds=(-1, 1), options=tight
        )
        if found.x is None or (margins := found.x @ signed).max() <= 100 * _TOLERANCE:
            return None
        broken = np.setdiff1d(np.flatnonzero(margins < -_TOLERANCE), used)
        if not len(broken):
            return margins
        used = np.r_[used, broken[np.argsort(margins[broken])[:_ROWS_AT_ONCE]]]
    return None


def refuse_separation(design: Design, basis: Basis, point: Array) -> None:
    """Raise an error that names a smallest set of terms that separates the outcomes."""

    def step(block: Block) -> list[Array]:
        z = basis.whitening.T @ design.matrix(block, basis.shift)
        return [z * (2 * block[Role.RESPONSE] - 1)]

    signed = np.hstack(design.fold(step))
    hardest = np.argsort(point @ signed)
    signed /= np.linalg.norm(signed, axis=0).clip(1e-300)
    if (margins := _separating(signed, hardest)) is None:
        return
    needed = list(design.formula.terms)
    for term in needed[::-1][:40]:
        dropped = [other for other in design.formula.terms if other == term or other not in needed]
        left = complement(basis.lost_without(design.columns_of(dropped)))
        if (still := _separating(left @ signed, hardest)) is not None:
            needed.remove(term)
            margins = still
    rows = np.flatnonzero(margins > 100 * _TOLERANCE)
    where = ""
    if len(needed) == 1 and len(needed[0].variables) == 1:
        variable = design.encoding.variables[needed[0].variables[0]]
        if variable.levels:
            levels = (variable.levels[k] for k in np.unique(design.whole(variable.name)[rows]))
            where = f" where it is {listing(map(quoted, levels), last='or')}"
    raise SlopewiseError(
        f"There is separation: {listing(quoted(term.name) for term in needed)} can predict "
        f"{design.response.name} perfectly in some or all rows{where}, so the best coefficients "
        "are infinite. Use firth=True (--firth), or merge or drop what separates."
    )
