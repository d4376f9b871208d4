"""The shape of the errors, which matters for prediction at any n but for slopes only at small n."""

import numpy as np

from slopewise.design.blocks import Role
from slopewise.diagnostics.evidence import shapiro_wilk
from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.document import formats
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array


def _pile(fit: Fit, rows: Rows) -> tuple[float, str]:
    """The share of rows stuck at an end of an otherwise continuous response, and a sentence."""
    values, counts = np.unique(rows.block[Role.RESPONSE], return_counts=True)
    if len(values) >= 15:
        for end, word in sorted(
            [(0, "lowest"), (-1, "highest")], key=lambda pair: -counts[pair[0]]
        ):
            share, beside = counts[end] / counts.sum(), counts[1:4] if end == 0 else counts[-4:-1]
            if share >= 0.02 and counts[end] >= max(5, 4 * beside.max()):
                return share, (
                    f"{formats.percent(share)} of the rows have the {word} value of "
                    f"{fit.design.response.name}, {formats.short(values[end])}; if that is a cap "
                    "or a floor, slopes are pulled toward 0."
                )
    return 0.0, ""


def _moments(values: Array) -> tuple[float, float]:
    standard = (values - values.mean()) / (values.std() or 1.0)
    return float(np.mean(standard**3)), float(np.mean(standard**4) - 3)


def normality(estimates: Estimates, rows: Rows, shape: Array, sd: Array) -> Finding:
    """`shape` is the residuals with any curve and any change of spread, `sd`, taken out."""
    fit = estimates.fit
    if len(shape) < 8 or fit.df_residual < 5:
        return Finding(
            "normality", "not_assessed", "There are too few rows to see the errors' shape."
        )
    plain = rows.residual[:: -(-rows.block.size // 5_000)]
    measures = [
        *(Measure(n, v) for n, v in zip(("skewness", "excess kurtosis"), _moments(rows.residual))),
        shapiro_wilk(plain),
    ]
    (skewness, kurtosis), p_value = _moments(shape), shapiro_wilk(shape).p_value
    if abs(skewness - measures[0].value) > 0.15:
        measures.append(Measure("skewness apart from curve and spread", skewness))
    piled, pile = _pile(fit, rows)
    # A slope is a weighted sum of errors, which is only as skewed as its weights let it be.
    weights = fit.directions[fit.slopes] @ rows.z * sd
    lopsided = np.abs((weights**3).sum(axis=1)) / np.square(weights).sum(axis=1).clip(1e-200) ** 1.5
    few = fit.df_residual <= 60 or (fit.n <= 300 and abs(skewness) * lopsided.max() >= 1)
    slopes_at_risk = p_value < 0.005 and abs(skewness) >= 1 and few
    misshapen = p_value < 0.02 and (abs(skewness) >= 0.6 or kurtosis >= 2.5 or kurtosis <= -1.3)
    verdict = graded(slopes_at_risk or piled >= 0.2, misshapen or piled)
    if verdict == "no_concern":
        size = "the residuals are near enough to a normal shape for intervals and predictions."
        hidden = abs(measures[0].value) >= 0.6 or measures[1].value >= 2.5
        size = f"Apart from any curve or changing spread, {size}" if hidden else size.capitalize()
        return Finding("normality", verdict, size, measures=measures)
    if not misshapen:
        remedy = "A median fit is less affected:"
        return Finding("normality", verdict, pile, "", remedy, _median_call(fit), measures)
    tails = "heavy tails" if kurtosis > 0 else "two humps or short tails"
    form = (
        f"a long tail to the {'right' if skewness > 0 else 'left'}"
        if abs(skewness) >= 0.6
        else tails
    )
    standard = (shape - shape.mean()) / shape.std()
    below, above = (formats.percent(np.mean(sign * standard > 1.96), 1) for sign in (-1, 1))
    consequence = (
        f"A textbook 95% prediction interval would miss {below} of rows below and {above} "
        "above, not 2.5% each. "
    )
    consequence += (
        "With so few rows for that shape, intervals for slopes can be off too."
        if slopes_at_risk
        else f"With {fit.n:,} rows, intervals for slopes are little affected."
    )
    if abs(skewness) >= 0.6 and fit.design.formula.intercept:
        remedy, code = "Another scale may suit the response:", "m.boxcox()"
    else:
        remedy, code = "A median fit makes no use of the shape:", _median_call(fit)
    return Finding(
        "normality",
        verdict,
        f"The residuals have {form}. {pile}".strip(),
        consequence,
        remedy,
        code,
        measures,
    )


def _median_call(fit: Fit) -> str:
    specification = fit.design.specification
    roles = {"cluster": specification.cluster, "weights": specification.weights}
    # Values that were passed in place of a column's name have no name to repeat.
    kept = "".join(
        f", {role}={role if column == f'{role}=' else repr(column)}"
        for role, column in roles.items()
        if column
    )
    return f"sw.lad({str(specification.formula)!r}, data{kept})"
