"""Whether the errors' spread is the same everywhere."""

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.diagnostics.evidence import variance_tests
from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.diagnostics.linearity import dependent_units
from slopewise.document import formats
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.fitting.spread import VarianceFunction, spread_columns
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.distributions import f_p_value, normal_cdf, ratio
from slopewise.numerics.factorisation import orthonormal
from slopewise.numerics.spread import Scores


def _trend_p_value(fit: Fit, rows: Rows, residual: Array) -> float:
    """Glejser's test in Im's (2000) form, which skewed errors do not fool, one column at a time."""
    free = rows.slack < np.inf
    adjusted = (residual / np.sqrt(rows.slack))[free]
    size = np.abs(adjusted) - np.sign(adjusted).mean() * adjusted
    size -= size.mean()
    units, p_values = dependent_units(fit, rows), []
    for column in spread_columns(fit, rows.block)[:, free]:
        scores = Scores.of(column)
        score = np.interp(column, scores.values, scores.scores)
        for features in [[score], [score, np.abs(score)]][: min(len(scores.values) - 1, 2)]:
            basis = orthonormal(np.array(features) - np.mean(features, axis=1, keepdims=True))
            effects, df = basis @ size, len(size) - 1 - len(basis)
            noise = (size @ size - effects @ effects) / max(df, 1)
            if units is not None:
                sums = np.array(
                    [np.bincount(units[free], line) for line in basis * (size - effects @ basis)]
                )
                noise, df = max(noise, np.square(sums).sum() / len(basis)), int(units.max())
            p_values.append(
                f_p_value(
                    float(ratio(effects @ effects / len(basis), noise)), len(basis), max(df, 1)
                )
            )
    return min(1.0, min(p_values, default=1.0) * max(1, 0.75 * len(p_values)))


def equal_variance(
    estimates: Estimates, rows: Rows, residual: Array, spread: VarianceFunction, bent: bool
) -> Finding:
    """`bent` says that a curve was taken out of `residual`; it misleads standard errors too."""
    fit, sd = estimates.fit, spread.sd(rows.block)
    if fit.df_residual < 5:
        return Finding(
            "equal_variance", "not_assessed", "There are too few rows to compare spreads."
        )
    quiet, loud = np.quantile(sd, [0.05, 0.95])
    along = np.square(unit_rows(fit.directions[fit.slopes]) @ rows.z)
    true_over_classical = np.sqrt(ratio(along @ sd**2, along.sum(axis=1)) / np.mean(sd**2))
    worst = int(np.nan_to_num(np.abs(np.log(true_over_classical))).argmax())
    off, p_value = float(true_over_classical[worst]), _trend_p_value(fit, rows, residual)
    measures = [
        *(variance_tests(fit) if fit.traits.projects else []),
        Measure("spread ratio", loud / quiet, p_value, "all"),
    ]
    verdict = graded(
        p_value < 0.005
        and (loud / quiet >= 2.5 or (abs(np.log(off)) >= np.log(1.25) and not bent)),
        p_value < (0.05 if loud / quiet < 4 else 0.15)
        and (loud / quiet >= 1.5 or abs(np.log(off)) >= np.log(1.1)),
    )
    if verdict == "no_concern":
        size = "The spread shows no clear change that would matter."
        if any(measure.p_value < 0.01 for measure in measures[:-1]):
            size += " The usual tests also react to a curve, a few rows or a slight change."
        return Finding("equal_variance", verdict, size, measures=measures)
    if in_table := estimates.covariance.name in ("HC2", "robust") and not bent:
        own, classical = estimates.coefficients.take(fit.slopes), estimates.using("classical")
        ratios = ratio(own.std_error, classical.coefficients.std_error[fit.slopes])
        in_table = bool(np.all((ratios > 0) & (ratios < np.inf)))  # ties can make an error 0
    if in_table:
        worst = int((np.abs(np.log(ratios)) * np.where(own.df >= 10, 1, 0.01)).argmax())
        off = float(ratios[worst])
    name = fit.design.names[fit.slopes[worst]]
    size = (
        f"The errors' spread runs from about {formats.number(quiet, 2)} to "
        f"{formats.number(loud, 2)}, a factor of {loud / quiet:.1f}."
    )
    error = f"{formats.percent(abs(1 / off - 1))} too {'small' if off > 1 else 'large'}"
    if off < 0.5 or abs(off - 1) < 0.03:
        error = f"{1 / off:.1f} times too large" if off < 0.5 else "about right"
    covers = 2 * normal_cdf(1.96 * np.sqrt(np.mean(sd**2)) / loud) - 1
    consequence = (
        f"The classical standard error of {name} is {error}"
        if in_table
        else f"That alone would make the classical standard error of {name} {error}"
    ) + (
        f", and a textbook 95% prediction interval would cover about {formats.percent(covers)} "
        "where the spread is widest."
        if fit.traits.projects
        else "."
    )
    if bent:
        size = f"With the curve taken out, t{size[1:]}"
    if estimates.is_classical:
        robust = fit.traits.standard_errors[0]
        return Finding(
            "equal_variance",
            verdict,
            size,
            consequence,
            "Use errors that allow for it:",
            f'm.with_se("{robust}")',
            measures,
        )
    remedy, code = (
        ("A weighted refit can be more precise:", "m.reweighted()")
        if fit.traits.projects
        else ("", "")
    )
    return Finding(
        "equal_variance", verdict, size, consequence, remedy, code, measures, allowed_for=True
    )
