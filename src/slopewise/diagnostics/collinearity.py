"""How much overlap among predictors widens their intervals (Fox and Monette, 1992)."""

from collections.abc import Sequence

import numpy as np

from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.errors import listing
from slopewise.fitting.fit import Fit
from slopewise.formula.terms import Term
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array


def _log_volume(rows: Array) -> float:
    return 2 * float(np.log(np.abs(np.diagonal(np.linalg.qr(rows.T, mode="r"))).clip(1e-300)).sum())


def _inflation(centred: Array, dual: Array) -> float:
    return float(np.exp(min(_log_volume(centred) + _log_volume(dual), 700)))


def inflation(fit: Fit, columns: Array) -> float:
    """The generalised variance inflation factor of the given coefficients, as `car::vif`."""
    first = int(fit.design.formula.intercept)
    return _inflation(fit.basis.root[first:, columns].T, fit.basis.whitening[columns, first:])


def _inflations_among(fit: Fit, groups: Sequence[Sequence[Term]]) -> list[float]:
    """The same for each group of terms, if the model had no others."""
    columns = [fit.design.columns_of(group) for group in groups]
    centred = fit.basis.root[int(fit.design.formula.intercept) :, np.concatenate(columns)]
    root = np.asarray(np.linalg.qr(centred, mode="r"))
    ends = np.cumsum([len(own) for own in columns])[:-1]
    return list(map(_inflation, np.split(root.T, ends), np.split(np.linalg.inv(root), ends)))


def _families(terms: Sequence[Term]) -> dict[str, list[Term]]:
    """Terms that share a column overlap by construction, as x and x^2 do, so they count as one."""
    families: list[tuple[set[str], list[Term]]] = []
    for term in terms:
        names, members = set(term.columns), [term]
        for other in [family for family in families if family[0] & names]:
            families.remove(other)
            names, members = names | other[0], other[1] + members
        families.append((names, members))
    return {" with ".join(sorted(names)): members for names, members in families}


def _factors(fit: Fit) -> tuple[dict[str, list[Term]], dict[str, float]]:
    """The predictors that could overlap, and the inflation for one coefficient of each."""
    terms, columns_of = fit.design.formula.terms, fit.design.columns_of
    terms = tuple(term for term in terms if columns_of([term]))
    joined, mains = _families(terms), [term for term in terms if len(term.variables) == 1]
    families = joined if len(joined) > 1 else {}
    factors = {name: inflation(fit, np.array(columns_of(own))) for name, own in families.items()}
    # An interaction makes one family of its predictors, which may still overlap each other.
    if len(alone := _families(mains)) > 1 and alone.keys() != joined.keys():
        for name, factor in zip(alone, _inflations_among(fit, list(alone.values()))):
            if name not in joined:
                families[name], factors[name] = alone[name], factor
    return families, {n: f ** (1 / len(columns_of(families[n]))) for n, f in factors.items()}


def _partner(fit: Fit, families: dict[str, list[Term]], name: str) -> str:
    """The family that overlaps most with the one named."""
    own = families[name]
    others = [other for other in families if not set(families[other]) & set(own)]
    return max(others, key=lambda other: _inflations_among(fit, [own, families[other]])[0])


def collinearity(estimates: Estimates) -> Finding:
    fit = estimates.fit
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
    families, factors = _factors(fit)
    if not families:
        return Finding(
            "collinearity",
            "no_concern",
            "There are no separate predictors that could overlap.",
            measures=measures,
        )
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
        if factors[name] >= 10
        and p_values[fit.design.columns_of(families[name])].min() > 1 - estimates.level
    ]
    consequence = (
        f"The interval for {worst} is {widening}. That is imprecision, not bias, and predictions "
        "are unaffected."
    )
    if unclear:
        consequence += f" It may be why no clear association shows for {listing(unclear)}."
    together = high[:4] if len(high) > 1 else [worst, _partner(fit, families, worst)]
    tested = dict.fromkeys(term for name in together for term in families[name])
    joint = ", ".join(f"{term} = 0" for term in tested)
    return Finding(
        "collinearity",
        graded(unclear or factors[worst] >= 30, True),
        f"Other predictors account for most of the variation in {listing(high, most=4)}.",
        consequence,
        "Keep any that the question needs, and judge the overlapping ones together:",
        f"m.test({joint!r})",
        measures,
    )
