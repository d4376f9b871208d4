"""A model in one row, and in one line."""

import math
from typing import Any

from slopewise.document.formats import number
from slopewise.fitting.fit import Fit
from slopewise.inference.estimates import Estimates, untestable

_COLUMNS = (
    *("n", "n_dropped", "r_squared", "adj_r_squared", "sigma", "rmse", "f_statistic", "f_p_value"),
    *("df_model", "df_residual", "log_likelihood", "aic", "bic"),
)


def glance(estimates: Estimates, *, tested: bool = True) -> dict[str, Any]:
    """Every estimator has the same leading columns, with NaN where one does not apply."""
    fit = estimates.fit
    overall = estimates.overall if tested else untestable(0)
    return dict.fromkeys(_COLUMNS, math.nan) | {
        "n": fit.n,
        "n_dropped": fit.design.dropped,
        "f_statistic": overall.statistic,
        "f_p_value": overall.p_value,
        "df_model": fit.df_model,
        "df_residual": fit.df_residual,
        "f_df_denominator": float(overall.df_denominator),
        **fit.estimator.statistics(fit),
    }


def equation(fit: Fit, most: int = 8) -> str:
    design, parts = fit.design, []
    for k in fit.kept[:most]:
        name, value = design.names[k], fit.coefficients[k]
        parts.append(
            f"{'-' if value < 0 else '+'} {number(abs(value))}" + f" {name}" * (name != "Intercept")
        )
    right = " ".join(parts).removeprefix("+ ") + " + ..." * (fit.rank > most)
    left = design.response.name
    if not fit.traits.has_errors:
        left = f"log-odds({left} is {design.response.levels[1]})"
    elif fit.traits.target == "quantile":
        left = fit.estimator.outcome(design, left)
    return f"{left} = {'-' + right[2:] if right.startswith('- ') else right}"
