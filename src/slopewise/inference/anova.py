"""Analysis of variance (or deviance) of types 1 to 3, as R's `anova` and `car::Anova`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.document.blocks import Block, Bullets, Column, Document, Table
from slopewise.document.formats import Style
from slopewise.errors import SlopewiseError, choose
from slopewise.fitting.fit import Fit
from slopewise.formula.terms import Term
from slopewise.inference.estimates import (
    UNTESTABLE,
    Estimates,
    JointTest,
    likelihood_ratio,
    untestable,
)
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

# R's car weighs the levels of an interaction by their estimated covariance. That favours levels
# whose variance came out small, and can reject a quarter of true nulls; with clusters, nearly all.
_AS_IN_CAR = ("classical", "HC0", "HC1", "HC3", "HC4")
_TITLES = {
    "1": "each term after those before it (type 1)",
    "2": "each term after all others that do not contain it (type 2)",
    "3": "each term after all others, with sum coding (type 3)",
    "overall": "the model as a whole",
}


@dataclass(frozen=True)
class Source:
    term: str
    sum_sq: float
    df: int
    test: JointTest | None = None


@dataclass(frozen=True, repr=False)
class Anova(Result):
    sources: Sequence[Source]
    kind: str
    method: str
    of_deviance: bool
    library: Library
    notices: tuple[str, ...] = ()

    def records(self) -> Records:
        tests = [source.test or untestable(0) for source in self.sources]
        sums, df = (
            np.array([s.sum_sq for s in self.sources]),
            np.array([s.df for s in self.sources]),
        )
        statistic = np.array([test.statistic for test in tests])
        denominator = np.array([test.df_denominator for test in tests], float)
        return {
            "term": [source.term for source in self.sources],
            "sum_sq": sums,
            "df": df,
            "mean_sq": np.where(df > 0, ratio(sums, df), np.nan),
            "statistic": np.where(np.isinf(denominator), statistic * df, statistic),
            "p_value": np.array([test.p_value for test in tests]),
            "df_denominator": denominator,
        }

    def table(self) -> Table:
        found = self.records()

        def tested(heading: str, name: str, style: Style) -> Column:
            return Column(
                heading, [v if s.test else None for v, s in zip(found[name], self.sources)], style
            )

        columns = [
            Column("source", found["term"], "text"),
            Column(
                "deviance" if self.of_deviance else "sum of squares", found["sum_sq"], "precise"
            ),
            Column("df", found["df"], "count"),
        ]
        if not self.of_deviance:
            columns.append(Column("mean square", found["mean_sq"], "precise"))
        if np.isinf(found["df_denominator"]).any():
            columns.append(tested("chi-squared", "statistic", "fixed"))
        else:
            columns += [
                tested("F", "statistic", "fixed"),
                tested("error df", "df_denominator", "df"),
            ]
        return Table([*columns, tested("p", "p_value", "p")], f"Tests: {self.method}")

    def describe(self) -> Document:
        blocks: list[Block] = [self.table(), Bullets(self.notices)]
        title = f"Analysis of {'deviance' if self.of_deviance else 'variance'}"
        return Document(f"{title}: {_TITLES[self.kind]}", blocks)


def _beyond(whole: Array, part: Array, metric: Array | None = None) -> Array:
    """The directions of `whole` that are orthogonal to `part`, under `metric` if given."""
    if not len(part) or not len(whole):
        return whole
    overlap = whole @ (part if metric is None else part @ metric).T
    return np.linalg.svd(overlap)[0][:, len(part) :].T @ whole


def _set_aside(terms: Sequence[Term], term: Term, kind: str) -> list[Term]:
    """The terms that are out of the model while `term` is tested."""
    if kind == "1":
        return list(terms[terms.index(term) + 1 :])
    return [other for other in terms if term.key < other.key] if kind == "2" else []


def _directions(estimates: Estimates, term: Term, kind: str) -> tuple[Array, Array]:
    """The directions whose squares make the term's sum, and those that are tested."""
    fit = estimates.fit
    if kind == "1":
        span = fit.design.coding.spans[term]
        own = np.eye(fit.rank)[(fit.kept >= span.start) & (fit.kept < span.stop)]
        return own, own
    aside = _set_aside(fit.design.formula.terms, term, kind)
    whole, part = (
        fit.basis.lost_without(fit.design.columns_of(t)) for t in ([term, *aside], aside)
    )
    summed, covariance = _beyond(whole, part), estimates.covariance
    if covariance.name not in _AS_IN_CAR:
        return summed, summed
    return summed, _beyond(whole, part, covariance.matrix)


def _gain(fit: Fit, term: Term, kind: str, summed: Array, deviance: Callable[..., float]) -> float:
    if fit.traits.projects:
        return float(np.square(summed @ fit.effects).sum())
    aside = _set_aside(fit.design.formula.terms, term, kind)
    return max(deviance(frozenset([term, *aside])) - deviance(frozenset(aside)), 0.0)


def _term_sources(estimates: Estimates, kind: str) -> list[Source]:
    fit, terms = estimates.fit, estimates.fit.design.formula.terms

    @functools.cache
    def deviance(without: frozenset[Term]) -> float:
        columns = fit.design.columns_of([term for term in terms if term in without])
        return fit.estimator.deviance_without(fit, columns)

    directions = [_directions(estimates, term, kind) for term in terms]
    tests, sources = estimates.walds([tested for _, tested in directions], fit.effects), []
    for term, (summed, tested), test in zip(terms, directions, tests):
        gain, df = _gain(fit, term, kind, summed, deviance), len(tested)
        by_likelihood = estimates.tests_by_likelihood and df
        sources.append(
            Source(term.name, gain, df, likelihood_ratio(gain, df) if by_likelihood else test)
        )
    return sources


def anova(estimates: Estimates, kind: int | str) -> Anova:
    numerals = {"I": "1", "II": "2", "III": "3"}
    kind = choose("type", numerals.get(str(kind).upper(), kind), _TITLES)
    fit = estimates.fit
    if kind == "3" and any(variable.levels for variable in fit.design.variables):
        estimates = estimates.refitted(fit.estimator.solve(fit.design.sum_coded()))
        fit = estimates.fit
    if kind == "3" and fit.basis.aliased.any():
        raise SlopewiseError(
            "Type 3 tests are not defined when coefficients are aliased, as with an empty cell "
            f"({fit.design.names[fit.basis.aliased.argmax()]}). Use type 2."
        )
    residual, of_squares = (
        Source("Residuals", fit.deviance, fit.df_residual),
        fit.traits.projects,
    )
    if kind == "overall":
        tested = np.eye(fit.rank)[fit.design.formula.intercept :]
        gain = (
            np.square(tested @ fit.effects).sum()
            if of_squares
            else fit.null_deviance - fit.deviance
        )
        total = Source("Total", fit.null_deviance, fit.df_model + fit.df_residual)
        sources = [
            Source("Regression", float(gain), len(tested), estimates.overall),
            residual,
            total,
        ]
    else:
        sources = [*_term_sources(estimates, kind), residual]
    notices = [
        f"{source.term} has no test: "
        f"{UNTESTABLE if source.df else 'it adds nothing to the others'}."
        for source in sources
        if source.test and np.isnan(source.test.p_value)
    ]
    method = f"Wald, {estimates.covariance.label}"
    if estimates.is_classical and fit.traits.target != "quantile":
        method = "classical F" if of_squares else "likelihood ratio"
    elif of_squares:
        notices.append(
            "F follows the model's standard errors, so it is not the ratio of mean squares. "
            "se='classical' gives that ratio."
        )
    return Anova(sources, kind, method, not of_squares, estimates.library, tuple(notices))
