"""All six conditions, graded by how far off they are and what that does to this answer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.diagnostics.collinearity import collinearity
from slopewise.diagnostics.findings import Finding, Measure, Study
from slopewise.diagnostics.independence import independence
from slopewise.diagnostics.influence import Influence
from slopewise.diagnostics.linearity import (
    Bend,
    caused_by_rows,
    find_bends,
    linearity,
    real_bends,
    straightened,
)
from slopewise.diagnostics.normality import normality
from slopewise.diagnostics.sway import sway
from slopewise.diagnostics.variance import equal_variance
from slopewise.document.blocks import Block, Bullets, Document
from slopewise.document.charts import Chart
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.fitting.spread import spread_sample, variance_function
from slopewise.inference.cases import by_case, case_notices
from slopewise.inference.estimates import Estimates
from slopewise.numerics.distributions import chi2_p_value
from slopewise.plots.residuals import overview
from slopewise.result import Result
from slopewise.sources.frames import Library, Records, to_frame

CONDITIONS = (
    "linearity",
    "independence",
    "normality",
    "equal_variance",
    "collinearity",
    "influence",
)
_NOT_NEEDED = {
    ("probability", "normality"): "A logistic model assumes nothing about a normal shape.",
    ("probability", "equal_variance"): "A yes/no outcome's variance is set by its probability.",
    ("quantile", "normality"): "A quantile fit assumes nothing about the errors' shape.",
}


@dataclass(frozen=True, repr=False)
class Checks(Result):
    """`tidy()` has a row for each condition, and `evidence()` one for each test or measure."""

    estimates: Estimates
    findings: list[Finding]
    influence: Influence
    notices: tuple[str, ...] = ()

    @property
    def library(self) -> Library:
        return self.estimates.library

    @property
    def serious(self) -> list[str]:
        return [finding.condition for finding in self.findings if finding.verdict == "serious"]

    @property
    def worst_first(self) -> list[Finding]:
        return sorted(self.findings, key=lambda finding: finding.urgency)

    def records(self) -> Records:
        found = self.findings
        return {
            "condition": [f.condition for f in found],
            "verdict": [f.verdict for f in found],
            "evidence": [f"{f.size} {f.tests}{'.' * bool(f.tests)}".strip() for f in found],
            "consequence": [f.consequence for f in found],
            "remedy": [f"{f.remedy} {f.code}".strip() for f in found],
            "code": [f.code for f in found],
            "allowed_for": [f.allowed_for for f in found],
        }

    def evidence(self) -> Any:
        """Each test and measure behind the verdicts, overall or for one term."""
        pairs = [
            (finding.condition, measure)
            for finding in self.findings
            for measure in finding.measures
        ]
        table: Records = {
            "condition": [condition for condition, _ in pairs],
            "measure": [measure.name for _, measure in pairs],
            "term": [measure.term for _, measure in pairs],
            "statistic": np.array([measure.value for _, measure in pairs]),
            "p_value": np.array([measure.p_value for _, measure in pairs]),
        }
        return to_frame(table, self.library)

    def describe(self) -> Document:
        blocks: list[Block] = [finding.callout() for finding in self.worst_first]
        return Document(
            f"Conditions: {self.estimates.fit.design.formula}", [*blocks, Bullets(self.notices)]
        )

    def chart(self) -> Chart:
        return overview(self.estimates)


def _hosmer_lemeshow(fit: Fit, rows: Rows) -> list[Measure]:
    """Events against their expected number in each tenth of the fitted probabilities."""
    chance = fit.estimator.mean(rows.linear)
    tenth = np.unique(
        np.searchsorted(np.quantile(chance, np.arange(1, 10) / 10), chance), return_inverse=True
    )[1]
    count, expected = np.bincount(tenth), np.bincount(tenth, chance)
    gap = np.bincount(tenth, rows.block[Role.RESPONSE]) - expected
    statistic = float(np.sum(gap**2 / (expected * (1 - expected / count)).clip(1e-12)))
    return [
        Measure("Hosmer-Lemeshow", statistic, float(chi2_p_value(statistic, len(count) - 2)))
    ] * (len(count) > 2)


def _curve_or_rows(influence: Influence, rows: Rows, bends: list[Bend]) -> tuple[Finding, Finding]:
    """A curve makes outliers of the rows at its ends, and outliers can fake a curve: blame one."""
    fit, trial = influence.fit, influence.group
    curve, swayed = linearity(fit, rows, bends), sway(influence)
    if trial is None or curve.verdict != "serious" or swayed.verdict == "no_concern":
        return curve, swayed
    rest = trial.after.fit
    if not real_bends(rest, find_bends(rest, spread_sample(rest))):
        return (
            caused_by_rows(curve, trial.subject) if swayed.verdict == "serious" else curve
        ), swayed
    own = np.isin(fit.design.sampled_rows(rows.block.size), trial.rows)
    left = straightened(rows, real_bends(fit, bends))[own]
    if swayed.verdict == "serious" and left @ left < rows.residual[own] @ rows.residual[own] / 2:
        remedy = "Those rows lie along the curve that the model misses, so mend that first."
        swayed = replace(swayed, verdict="minor", remedy=remedy, code="")
    return curve, swayed


def _error_findings(
    estimates: Estimates, rows: Rows, bends: list[Bend], bent: bool
) -> list[Finding]:
    """Spread once any curve is out, and then shape once any change of spread is out too."""
    fit = estimates.fit
    residual = straightened(rows, real_bends(fit, bends))
    spread = variance_function(fit, rows, residual)
    variance, shape = equal_variance(estimates, rows, residual, spread, bent), spread.shape
    if variance.verdict == "no_concern" or fit.n < 40:  # a fitted spread would soak up the shape
        shape = (residual / np.sqrt(rows.slack))[rows.slack < np.inf]
    return [variance, normality(estimates, rows, shape, spread.sd(rows.block))]


def check(given: Estimates, study: Study) -> Checks:
    estimates = by_case(given)
    fit, target = estimates.fit, estimates.fit.traits.target
    influence = Influence.of(estimates, study.label)
    found = {
        condition: Finding(condition, "not_assessed", text)
        for (kind, condition), text in _NOT_NEEDED.items()
        if kind == target
    }
    found["collinearity"] = collinearity(estimates)
    if fit.exact:
        perfect = "The fit is perfect, so there are no residuals to look at."
        return Checks(
            estimates,
            [found.get(c) or Finding(c, "not_assessed", perfect) for c in CONDITIONS],
            influence,
        )
    rows = spread_sample(fit)
    bends = find_bends(fit, rows, study.time)
    found["linearity"], found["influence"] = _curve_or_rows(influence, rows, bends)
    found["independence"] = independence(estimates, study)
    if target == "probability":
        measures = [*_hosmer_lemeshow(fit, rows), *found["linearity"].measures]
        found["linearity"] = replace(found["linearity"], measures=measures)
    else:
        bent = found["linearity"].verdict == "serious"
        errors = _error_findings(estimates, rows, bends, bent)
        trial = influence.group
        is_swayed = found["influence"].verdict == "serious"
        if trial and is_swayed and fit.n >= 100 and not trial.after.fit.exact:
            # A few wild rows distort every residual, so see what is left without them.
            rest = spread_sample(trial.after.fit)
            without = _error_findings(trial.after, rest, find_bends(trial.after.fit, rest), bent)
            errors = [
                replace(own, verdict="minor", remedy="It comes from the influential rows.", code="")
                if own.verdict == "serious" and other.verdict == "no_concern"
                else own
                for own, other in zip(errors, without)
            ]
        found = {finding.condition: finding for finding in errors} | found
    sampled = [
        f"Curves, spread and shape were judged on a fixed random sample of {rows.block.size:,} "
        "rows."
    ]
    return Checks(
        estimates,
        [found[c] for c in CONDITIONS],
        influence,
        (*case_notices(given, estimates), *sampled * (rows.block.size < fit.n), *influence.notices),
    )
