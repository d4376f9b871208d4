"""The stepwise search. For least squares, candidates are scored from the triangular factor alone.

Only robust p-values need the rows, since they rest on each model's own residuals.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from slopewise.fitting.fit import Fit
from slopewise.formula.terms import Term
from slopewise.inference.estimates import Estimates, likelihood_ratio
from slopewise.numerics import Array
from slopewise.numerics.distributions import f_p_value, ratio
from slopewise.numerics.factorisation import orthonormal

_FINALISTS = 3  # candidates whose rough p-value is followed by the exact one


@dataclass(frozen=True)
class Rules:
    method: str
    criterion: str
    alpha: float
    pinned: frozenset[Term]


@dataclass(frozen=True)
class Step:
    action: str
    term: Term | None
    terms: tuple[Term, ...]
    deviance: float
    rank: int
    p_value: float = np.nan


def _independent(columns: Array) -> tuple[Array, Array, Array]:
    """QR of unit columns, without those that depend on earlier ones; and which were kept."""
    kept = np.flatnonzero(columns.any(axis=0))
    while True:
        q, r = np.linalg.qr(columns[:, kept])
        if not len(weak := np.flatnonzero(np.abs(r.diagonal()) < 1e-11)):
            return q, r[:, : len(r)], kept[: len(r)]
        kept = np.delete(kept, weak[0])


@dataclass(frozen=True)
class Search:
    estimates: Estimates
    rules: Rules
    _deviances: dict[frozenset[Term], float] = field(default_factory=dict, init=False)
    _refits: dict[tuple[Term, ...], Estimates] = field(default_factory=dict, init=False)

    @property
    def fit(self) -> Fit:
        return self.estimates.fit

    def _columns(self, terms: Sequence[Term]) -> Array:
        design = self.fit.design
        root = self.fit.basis.root[:, [0] * design.formula.intercept + design.columns_of(terms)]
        return root / np.linalg.norm(root, axis=0).clip(1e-300)

    def _ordered(self, terms: set[Term]) -> tuple[Term, ...]:
        return tuple(term for term in self.fit.design.formula.terms if term in terms)

    def _deviance(self, terms: Sequence[Term]) -> float:
        if (key := frozenset(terms)) not in self._deviances:
            fit = self.fit
            out = fit.design.columns_of([t for t in fit.design.formula.terms if t not in key])
            self._deviances[key] = fit.estimator.deviance_without(fit, out)
        return self._deviances[key]

    def _moves(self, now: Step) -> Iterator[tuple[Step, Array]]:
        """Each allowed step, with the directions that it drops or adds."""
        fit, rules = self.fit, self.rules
        q, r, kept = _independent(self._columns(now.terms))
        owner = [None] * fit.design.formula.intercept + [
            t for t in now.terms for _ in fit.design.columns_of([t])
        ]
        duals, inside = np.linalg.solve(r, q.T), set(now.terms)
        for term in fit.design.formula.terms:
            if term in inside:
                if (
                    rules.method == "forward"
                    or term in rules.pinned
                    or any(term.key < t.key for t in inside)
                ):
                    continue
                sign, directions = -1, orthonormal(duals[[owner[k] == term for k in kept]])
                if len(kept) < len(owner):  # a dependent column may stand in for the dropped ones
                    rest = _independent(self._columns(self._ordered(inside - {term})))[0]
                    directions = _new_directions(q, rest)
            else:
                if rules.method == "backward" or any(
                    t.key < term.key and t not in inside for t in fit.design.formula.terms
                ):
                    continue
                sign, directions = 1, _new_directions(self._columns([term]), q)
            terms = self._ordered(inside ^ {term})
            if fit.traits.projects:
                deviance = now.deviance - sign * float(np.square(directions @ fit.effects).sum())
            else:
                deviance = self._deviance(terms)
            if len(directions) or sign < 0:
                step = Step(
                    "add" if sign > 0 else "drop",
                    term,
                    terms,
                    max(deviance, fit.deviance * (1 - 1e-9)),
                    now.rank + sign * len(directions),
                )
                yield step, directions

    def _refitted(self, terms: tuple[Term, ...]) -> Estimates:
        fit = self.fit
        if terms == fit.design.formula.terms:
            return self.estimates
        if terms not in self._refits:
            if len(self._refits) > _FINALISTS:
                del self._refits[next(iter(self._refits))]
            refit = fit.estimator.solve(fit.design.subset(terms))
            self._refits[terms] = self.estimates.refitted(refit)
        return self._refits[terms]

    def _p_value(self, now: Step, step: Step, directions: Array, *, rough: bool) -> float:
        """That of the term in the larger model. `rough` avoids a pass over the rows for it."""
        fit, estimates, df = self.fit, self.estimates, len(directions)
        if not df or step.term is None:
            return 1.0
        gain, larger = abs(now.deviance - step.deviance), max(now, step, key=lambda s: s.rank)
        if estimates.tests_by_likelihood:
            return likelihood_ratio(gain, df).p_value
        if estimates.is_classical and fit.traits.projects:
            left = fit.n - larger.rank
            return f_p_value(ratio(gain / df, larger.deviance / left), df, left)
        if rough and step.action == "add":
            return _rough_p_value(estimates, directions)
        own = self._refitted(larger.terms)
        columns = own.fit.design.columns_of([step.term])
        if len(columns) == 1:
            p_value = own.coefficients.p_value[columns[0]]
        elif rough:
            p_value = _rough_p_value(own, own.fit.basis.lost_without(columns))
        else:
            p_value = own.wald(own.fit.basis.lost_without(columns), own.fit.effects).p_value
        # A term that cannot be tested stays where it is.
        return float(np.nan_to_num(p_value, nan=0.0 if step.action == "drop" else 1.0))

    def score(self, step: Step) -> float:
        penalty = math.log(self.fit.n) if self.rules.criterion == "bic" else 2.0
        return self.fit.estimator.misfit(self.fit, step.deviance) + penalty * step.rank

    def _next(self, now: Step, seen: set[tuple[Term, ...]], tested: bool) -> Step | None:
        moves = [move for move in self._moves(now) if move[0].terms not in seen][::-1]
        if self.rules.criterion != "p":
            better = [
                m for m in moves if self.score(m[0]) < self.score(now) - 1e-9 or not len(m[1])
            ]
            if not better:
                return None
            step, directions = min(better, key=lambda move: self.score(move[0]))
            if not tested:
                return step
            return replace(step, p_value=self._p_value(now, step, directions, rough=False))
        for action, sign in (("drop", -1), ("add", 1)):
            own = [move for move in moves if move[0].action == action]
            own.sort(key=lambda m: (sign * self._p_value(now, *m, rough=True), m[0].deviance))
            finalists = [
                replace(step, p_value=self._p_value(now, step, directions, rough=False))
                for step, directions in own[:_FINALISTS]
            ]
            best = min(finalists, key=lambda step: sign * step.p_value, default=None)
            if best and sign * (best.p_value - self.rules.alpha) < 0:
                return best
        return None

    def path(self, *, tested: bool = True) -> list[Step]:
        """Without `tested`, steps have p-values only if the criterion needs them."""
        everything, pinned = self.fit.design.formula.terms, self.rules.pinned
        needed = {t for t in everything if any(t.key <= other.key for other in pinned)}
        terms = self._ordered(needed) if self.rules.method == "forward" else everything
        steps = [
            Step(
                "start",
                None,
                terms,
                self._deviance(terms),
                len(_independent(self._columns(terms))[2]),
            )
        ]
        while step := self._next(steps[-1], {step.terms for step in steps}, tested):
            steps.append(step)
        self._refits.clear()
        return steps


def _rough_p_value(estimates: Estimates, directions: Array) -> float:
    """A Wald test without the small-sample degrees of freedom."""
    along, df = directions @ estimates.fit.effects, len(directions)
    variance = directions @ estimates.covariance.matrix @ directions.T
    wald = along @ np.linalg.lstsq(variance, along)[0]
    return f_p_value(max(wald, 0) / max(df, 1), df, estimates.fit.reference_df)


def _new_directions(columns: Array, basis: Array) -> Array:
    """Orthonormal rows for what unit `columns` add to the span of `basis`."""
    left = columns - basis @ (basis.T @ columns)
    axes, values, _ = np.linalg.svd(left - basis @ (basis.T @ left), full_matrices=False)
    return axes[:, values > 1e-10].T
