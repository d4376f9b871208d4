"""How much overlap among predictors widens their intervals (Fox and Monette, 1992)."""

import numpy as np

from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.errors import listing
from slopewise.fitting.fit import Fit
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array


def _log_volume(rows: Array) -> float:
    return 2 * float(np.log(np.abs(np.diagonal(np.linalg.qr(rows.T, mode="r"))).clip(1e-300)).sum())


def inflation(fit: Fit, columns: Array) -> float:
    """The generalised variance inflation factor of the given coefficients, as `car::vif`."""
    first = int(fit.design.formula.intercept)
    centred, dual = fit.basis.root[first:, columns].T, fit.basis.whitening[columns, first:]
    return float(np.exp(min(_log_volume(centred) + _log_volume(dual), 700)))


def _families(fit: Fit) -> dict[str, Array]:
    """Terms that share a column overlap by construction, as x and x^2 do, so they count as one."""
    families: list[tuple[set[str], list[int]]] = []
    for term in fit.design.formula.terms:
        names, columns = set(term.columns), fit.design.columns_of([term])
        for other in [family for family in families if family[0] & names]:
            families.remove(other)
            names, columns = names | other[0], other[1] + columns
        families.append((names, columns))
    kept = {
        " with ".join(sorted(names)): np.intersect1d(columns, fit.kept)
        for names, columns in families
    }
    return {name: columns for name, columns in kept.items() if len(columns)}


def collinearity(estimates: Estimates) -> Finding:
    fit, families = estimates.fit, _families(estimates.fit)
    measures = []
    for term in fit.design.formula.terms:
        if len(columns := np.intersect1d(fit.design.columns_of([term]), fit.kept)):
            measures.append(
                Measure(
                    "VIF" if len(columns) == 1 else "GVIF", inflation(fit, columns), term=term.name
                )
            )
    if aliased := [name for name, lost in zip(fit.design.names, fit.basis.aliased) if lost]:
        size = f"{listing(aliased, most=4)} cannot be told apart from earlier terms at all."
        consequence = (
            "The terms that they depend on carry the joint association; predictions are unaffected."
        )
        return Finding(
            "collinearity",
            "serious",
            size,
            consequence,
            "Drop what is redundant, or merge levels that have no data.",
            measures=measures,
        )
    if len(families) < 2:
        return Finding(
            "collinearity",
            "no_concern",
            "There are no separate predictors that could overlap.",
            measures=measures,
        )
    factors = {
        name: inflation(fit, columns) ** (1 / len(columns)) for name, columns in families.items()
    }
    worst = max(factors, key=factors.__getitem__)
    high = sorted((name for name in factors if factors[name] >= 5), key=lambda name: -factors[name])
    widening = f"{factors[worst] ** 0.5:.1f} times as wide as with unrelated predictors"
    measures.append(Measure("largest VIF", factors[worst]))
    if not high:
        return Finding(
            "collinearity",
            "no_concern",
            f"Overlap makes intervals at most {widening} ({worst}).",
            measures=measures,
        )
    p_values = estimates.coefficients.p_value
    unclear = [
        name
        for name in high
        if factors[name] >= 10 and p_values[families[name]].min() > 1 - estimates.level
    ]
    consequence = (
        f"The interval for {worst} is {widening}. That is imprecision, not bias, and predictions "
        "are unaffected."
    )
    if unclear:
        consequence += f" It may be why no clear association shows for {listing(unclear)}."
    joint = ", ".join(f"{fit.design.names[families[name][0]]} = 0" for name in high[:4])
    return Finding(
        "collinearity",
        graded(unclear or factors[worst] >= 30, True),
        f"Other predictors account for most of the variation in {listing(high, most=4)}.",
        consequence,
        "Keep any that the question needs, and judge the overlapping ones together:",
        f"m.test({joint!r})",
        measures,
    )
