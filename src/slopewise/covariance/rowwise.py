"""Covariances for independent rows: classical, and HC0 to HC4 as in R's `sandwich::vcovHC`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from slopewise.covariance.base import Borrowing, Covariance, FixedDf, unit_rows
from slopewise.covariance.satterthwaite import Satterthwaite, bracket_sums, overall_sums
from slopewise.design.blocks import Block
from slopewise.errors import Caution, rows_named
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.numerics import Array


def classical(fit: Fit) -> Covariance:
    matrix = fit.dispersion * np.eye(fit.rank)
    return Covariance("classical", "classical", matrix, FixedDf(fit.reference_df))


def inflation(name: str, fit: Fit, rows: Rows) -> Array:
    """What each squared residual is multiplied by."""
    slack = rows.slack
    if name in ("HC0", "HC1"):
        return (slack < np.inf) * (fit.n / fit.df_residual if name == "HC1" else 1.0)
    if name == "HC4":
        return slack ** -np.minimum(4, fit.n * rows.leverage / fit.rank)
    return 1 / slack if name == "HC2" else 1 / slack**2


def exact_rows(rows: Rows) -> tuple[list[int], list[Array]]:
    """The rows with leverage 1: their places among all rows, and their coordinates."""
    full = np.flatnonzero(rows.leverage >= FULL_LEVERAGE)
    return (rows.block.start + full).tolist(), list(rows.z.T[full] if len(full) else ())


def halves_suffice(fit: Fit, codes: Callable[[Block], Array]) -> bool:
    """Whether some rows with odd codes determine every coefficient, and so do some with even ones.

    Then no code's rows are fitted exactly, which is known without a pass over all rows.
    """
    design, most = fit.design, max(2_000, 40 * fit.rank)
    rows = fit.rows_of(design.head(most)) if design.streams else fit.sample(most)
    odd, margin = codes(rows.block) % 2 * 1.0, (1 - FULL_LEVERAGE) * np.eye(fit.rank)
    try:
        for half in (odd, 1 - odd):
            np.linalg.cholesky(fit.whitened(rows.squares(half), both_sides=True) - margin)
    except np.linalg.LinAlgError:
        return False
    return True


def exact_borrowing(fit: Fit) -> tuple[Borrowing, tuple[str, ...]]:
    if fit.n > 10_000 and halves_suffice(fit, lambda block: block.places):
        return borrowing_for(fit, [], [])
    return borrowing_for(fit, *fit.fold(exact_rows))


def borrowing_for(
    fit: Fit, places: list[int], coordinates: list[Array]
) -> tuple[Borrowing, tuple[str, ...]]:
    borrowing = Borrowing(np.reshape(coordinates, (-1, fit.rank)), fit.df_residual)
    if not places:
        return borrowing, ()
    named = rows_named(fit.design.row_labels(np.array(places)).tolist())
    notice = Caution(
        f"The leverage of {named} is 1, as when a level is seen once, so no residual shows "
        f"the variance there. {borrowing.terms(fit)} will use the pooled variance for it."
    )
    return borrowing, (notice,)


def heteroskedastic(fit: Fit, name: str) -> Covariance:
    units = unit_rows(fit.directions[fit.kept])

    prepared = fit.prepared(units) if name == "HC2" else None

    def step(rows: Rows) -> tuple[Any, ...]:
        meat = rows.squares(rows.residual * np.sqrt(inflation(name, fit, rows)))
        sums = () if prepared is None else (bracket_sums(rows, prepared), overall_sums(fit, rows))
        return meat, *exact_rows(rows), *sums

    matrix, full, full_rows, *sums = fit.fold(step)
    matrix = fit.whitened(matrix, both_sides=True)
    borrowing, notices = borrowing_for(fit, full, full_rows)
    matrix = matrix + borrowing.matrix(fit.dispersion)
    if name != "HC2":
        return Covariance(
            name, name, matrix, FixedDf(fit.reference_df), notices, borrowing=borrowing
        )
    reference = Satterthwaite(fit, borrowing, (units, sums[0]), sums[1])
    label = "HC2 with Bell-McCaffrey df"
    return Covariance(name, label, matrix, reference, notices, borrowing=borrowing)
