"""Covariances for independent rows: classical, and HC0 to HC4 as in R's `sandwich::vcovHC`."""

import numpy as np

from slopewise.covariance.base import Borrowing, Covariance, FixedDf, unit_rows
from slopewise.covariance.satterthwaite import Satterthwaite, bracket_sums
from slopewise.errors import Caution, rows_named
from slopewise.fitting.fit import FULL_LEVERAGE, Fit, Rows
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


def heteroskedastic(fit: Fit, name: str) -> Covariance:
    units = unit_rows(fit.directions[fit.kept])

    def step(rows: Rows) -> tuple[Array, Array | float, list[int], list[Array]]:
        scores = rows.z * (rows.residual * np.sqrt(inflation(name, fit, rows)))
        full = np.flatnonzero(rows.leverage >= FULL_LEVERAGE)
        sums = bracket_sums(rows, units) if name == "HC2" else 0.0
        return scores @ scores.T, sums, (rows.block.start + full).tolist(), list(rows.z.T[full])

    matrix, sums, full, full_rows = fit.fold(step)
    borrowing = Borrowing(np.reshape(full_rows, (-1, fit.rank)), fit.df_residual)
    notices: tuple[str, ...] = ()
    if full:
        matrix = matrix + borrowing.matrix(fit.dispersion)
        named = rows_named(fit.design.row_labels(np.array(full)).tolist())
        notices = (
            Caution(
                f"The leverage of {named} is 1, as when a level is seen once, so no residual shows "
                f"the variance there. {borrowing.terms(fit)} will use the pooled variance for it."
            ),
        )
    if name != "HC2":
        return Covariance(
            name, name, matrix, FixedDf(fit.reference_df), notices, borrowing=borrowing
        )
    reference = Satterthwaite(fit, borrowing)
    df = reference.df(units, np.asarray(sums))
    return Covariance(
        name, "HC2 with Bell-McCaffrey df", matrix, reference, notices, df, borrowing=borrowing
    )
