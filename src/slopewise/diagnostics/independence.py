"""Independence comes from how the data were collected, so this uses what the user states."""

import numpy as np

from slopewise.design.blocks import Role
from slopewise.diagnostics.evidence import serial_tests
from slopewise.diagnostics.findings import Finding, Study, graded
from slopewise.document import formats
from slopewise.errors import SlopewiseError, TooLarge, quoted, whole_number
from slopewise.fitting.fit import Fit
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.distributions import chi2_p_value, ratio
from slopewise.sources.columns import Numbers


def refit_call(fit: Fit, option: str) -> str:
    return f"sw.{fit.traits.name}({str(fit.design.formula)!r}, data, {option})"


def times_of(fit: Fit, name: str) -> Array:
    if name == fit.design.specification.time:
        return fit.design.whole(Role.TIME)
    column = fit.design.table.column(name, "numbers")
    times = (
        column.values[fit.design.whole(Role.POSITION)]
        if isinstance(column, Numbers)
        else np.array([np.nan])
    )
    if np.isnan(times).any():
        raise SlopewiseError(
            f"The time column {quoted(name)} needs a number or a date in every fitted row. Fill "
            "the gaps."
        )
    return times


def _over_time(estimates: Estimates, name: str) -> Finding:
    fit = estimates.fit
    way_out = "Check a stretch of the series instead."
    fit.design.hold("Checking the time order", way_out, fit.rank + 8)
    order = np.argsort(times_of(fit, name), kind="stable")
    measures = serial_tests(fit, order)
    correlation = 1 - measures[0].value / 2
    # Fitting leaves a small negative correlation even in independent errors.
    p_value = float(chi2_p_value((correlation + 1 / fit.df_residual) ** 2 * fit.n, 1))
    verdict = graded(
        p_value < 0.01 and abs(correlation) >= 0.3, p_value < 0.1 and abs(correlation) >= 0.1
    )
    size = (
        f"In order of {name}, each residual has a correlation of {correlation:.2f} with the one "
        "before."
    )
    if verdict == "no_concern":
        return Finding("independence", verdict, size, measures=measures)
    along = fit.gather(len(fit.slopes), lambda rows: fit.directions[fit.slopes] @ rows.z)[:, order]
    carried = np.clip(
        ratio((along[:, 1:] * along[:, :-1]).sum(axis=1), np.square(along).sum(axis=1))
        * correlation,
        -0.95,
        0.95,
    )
    worst = int(np.abs(carried).argmax())
    term, factor = fit.slopes[worst], np.sqrt((1 + carried[worst]) / (1 - carried[worst]))
    consequence = (
        f"Such a correlation makes the estimate for {fit.design.names[term]} vary about "
        f"{factor:.1f} times as much as it would in independent rows."
    )
    if estimates.covariance.name == "HAC":
        if fit.n < 50:
            consequence += " With so few rows, errors that allow for it are themselves rough."
        remedy = "A missing trend, season or lag can cause this; add it as a column."
        return Finding(
            "independence", verdict, size, consequence, remedy, measures=measures, allowed_for=True
        )
    code = refit_call(fit, f"time={name!r}") if "HAC" in fit.traits.standard_errors else ""
    return Finding(
        "independence",
        verdict,
        size,
        consequence,
        "Use errors that allow for it" + ":."[not code],
        code,
        measures,
    )


def _in_clusters(estimates: Estimates) -> Finding:
    fit, name = estimates.fit, estimates.fit.design.specification.cluster
    count, default = (
        fit.design.clusters,
        next(se for se in fit.traits.standard_errors if se.startswith("CR")),
    )
    robust = estimates if estimates.covariance.name.startswith("CR") else estimates.using(default)
    ratios = ratio(
        robust.coefficients.std_error, estimates.using("classical").coefficients.std_error
    )[fit.slopes]
    span = " to ".join(dict.fromkeys(f"{end:.1f}" for end in (ratios.min(), ratios.max())))
    size = (
        f"Rows come in {count:,} clusters of {name}, which make standard errors "
        f"{span} "
        "times the classical ones."
    )
    if robust is not estimates:
        verdict = graded(ratios.max() >= 1.25, True)
        return Finding(
            "independence",
            verdict,
            size,
            "These intervals ignore that.",
            "Use errors that allow for it:",
            f'm.with_se("{default}")',
        )
    if min(count, robust.coefficients.df[fit.slopes].min() + 1) < 8:
        consequence = (
            "Few clusters inform some terms, so their intervals are wide and only approximate."
        )
        return Finding(
            "independence",
            "minor",
            size,
            consequence,
            "Compare with a bootstrap of clusters:",
            "m.bootstrap()",
        )
    return Finding(
        "independence",
        "no_concern",
        size,
        "The intervals allow for that, and take different clusters as independent.",
    )


def _as_stated(fit: Fit, study: Study) -> Finding:
    share = 0.0
    if study.population_size is not None:
        share = fit.n / whole_number("population_size", study.population_size, fit.n, 10**15)
    if study.census or share == 1:
        consequence = (
            "The coefficients describe it exactly; intervals speak only of a process that could "
            "have given other values."
        )
        return Finding(
            "independence",
            "not_assessed",
            "The rows are the whole population, so there is no sampling error.",
            consequence,
        )
    if share > 0.1:
        consequence = (
            "For that population the intervals are about "
            f"{formats.percent((1 - share) ** -0.5 - 1)} wider than they need be."
        )
        return Finding(
            "independence",
            "minor",
            f"The sample is {formats.percent(share)} of its population, above the usual 10%.",
            consequence,
        )
    if study.random_sample:
        limit = ", under 10% of its population" if share else ""
        return Finding(
            "independence", "no_concern", f"You state that the rows are a random sample{limit}."
        )
    if study.assigned:
        return Finding(
            "independence", "no_concern", "You state that rows were assigned at random, one by one."
        )
    if study.random_sample is False:
        consequence = (
            "Intervals assume that rows are unrelated, and the results may not carry beyond them."
        )
        return Finding(
            "independence",
            "minor",
            "You state that the rows are not a random sample.",
            consequence,
            "If they come in groups or in time order, pass cluster= or time=.",
        )
    return Finding(
        "independence",
        "not_assessed",
        "The data cannot show this. Were the rows collected separately, not in groups or one "
        "after another in time?",
        "",
        "If so, say random_sample=True where it holds; if not, pass cluster= or time=.",
    )


def independence(estimates: Estimates, study: Study) -> Finding:
    specification = estimates.fit.design.specification
    found = [_as_stated(estimates.fit, study)]
    if specification.cluster:
        found.insert(0, _in_clusters(estimates))
    elif time := study.time or specification.time:
        try:
            found.insert(0, _over_time(estimates, time))
        except TooLarge as error:
            found.insert(0, Finding("independence", "not_assessed", str(error)))
    return min(found, key=lambda finding: (finding.verdict == "not_assessed", finding.urgency))
