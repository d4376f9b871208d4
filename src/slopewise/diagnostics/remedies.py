"""Trying each suggested formula, to see whether it helps."""

from dataclasses import dataclass, replace

from slopewise.diagnostics.conditions import Checks, check
from slopewise.diagnostics.findings import Study
from slopewise.diagnostics.linearity import swapped
from slopewise.errors import attempt
from slopewise.fitting.refit import refit
from slopewise.formula.syntax import parse_expression
from slopewise.formula.terms import parse_formula
from slopewise.selection.boxcox import BoxCox, boxcox, original_scale_r_squared

_MOST_CELLS = 3_000_000


@dataclass(frozen=True)
class Attempt:
    what: str
    formula: str
    r_squared: float  # for least squares, on the scale of the untransformed response
    checks: Checks


def _attempt(what: str, checks: Checks) -> Attempt:
    fit = checks.estimates.fit
    share = (
        original_scale_r_squared(fit)
        if fit.traits.projects
        else 1 - fit.deviance / fit.null_deviance
    )
    return Attempt(what, str(fit.design.formula), share, checks)


def _with_powers(found: BoxCox) -> str:
    """A new scale for the response often calls for one for the predictors too."""
    formula = parse_formula(found.formula)
    swaps = {
        parse_expression(old): parse_expression(new) for old, new in found.predictor_powers.items()
    }
    return str(swapped(formula, swaps))


def _helps(tried: Attempt, current: Attempt) -> bool:
    pairs = zip(tried.checks.findings, current.checks.findings)
    eased = any(new.urgency[0] > old.urgency[0] for new, old in pairs)
    return eased or tried.r_squared > current.r_squared + 0.005


def try_remedies(checks: Checks, study: Study) -> list[Attempt]:
    """The model as it is, then each refit that the checks point to and that helps."""
    estimates, fit = checks.estimates, checks.estimates.fit
    found = {
        finding.condition: finding
        for finding in checks.findings
        if finding.verdict in ("serious", "minor")
    }
    if fit.n * fit.rank > _MOST_CELLS:
        return []
    formulas = {}
    if "linearity" in found and " ~ " in found["linearity"].code:
        formulas["With the curve"] = found["linearity"].code
    scale_may_help = (
        any(f.code == "m.boxcox()" for f in found.values()) or "equal_variance" in checks.serious
    )
    with attempt():
        if scale_may_help and (power := boxcox(fit, estimates.level)).formula != str(
            fit.design.formula
        ):
            formulas["On another scale"] = _with_powers(power)
    attempts = []
    for what, formula in formulas.items():
        with attempt():
            other = refit(fit, replace(fit.design.specification, formula=parse_formula(formula)))
            attempts.append(_attempt(what, check(estimates.refitted(other), study)))
    current = _attempt("As fitted", checks)
    attempts = [one for one in attempts if _helps(one, current)]
    return [current, *attempts] if attempts else []
