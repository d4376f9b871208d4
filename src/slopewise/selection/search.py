"""The stepwise search. For least squares, candidates are scored from the triangular factor alone.

Only robust p-values need the rows, since they rest on each model's own residuals.
"""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.fitting.fit import Fit
from slopewise.formula.terms import Term
from slopewise.inference.estimates import Estimates, likelihood_ratio
from slopewise.numerics import Array
from slopewise.numerics.distributions import f_p_value, ratio
from slopewise.numerics.factorisation import inverse_of_upper, orthonormal
from slopewise.numerics.parallel import Memo

_AFFORDABLE_WORK = 5e8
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
class _Move:
    """A step that could be taken, with the directions that it drops or adds."""

    sign: int
    term: int
    deviance: float
    rank: int
    directions: Array

    @property
    def action(self) -> str:
        return "add" if self.sign > 0 else "drop"


@dataclass(frozen=True)
class _Place:
    """A model on the path. `duals` has a row for each independent column, that only it reaches."""

    inside: frozenset[int]
    deviance: float
    duals: Array
    owners: Array  # each such column's term, or -1 for the intercept
    has_dependent: bool

    @property
    def rank(self) -> int:
        return len(self.duals)


@dataclass(frozen=True)
class Search:
    """Terms go by their numbers in the formula."""

    estimates: Estimates
    rules: Rules
    _deviances: Memo = field(default_factory=Memo, init=False)
    _refits: Memo = field(default_factory=Memo, init=False)

    @property
    def fit(self) -> Fit:
        return self.estimates.fit

    def _terms(self, inside: Iterable[int]) -> tuple[Term, ...]:
        return tuple(self.fit.design.formula.terms[k] for k in sorted(inside))

    @functools.cached_property
    def _owners(self) -> Array:
        widths = [span.stop - span.start for span in self.fit.design.coding.spans.values()]
        return np.repeat(np.arange(len(widths)) - 1, widths)

    @functools.cached_property
    def _within(self) -> list[tuple[int, int]]:
        """Pairs of terms of which the first is part of the second."""
        keys = [term.key for term in self.fit.design.formula.terms]
        wide = [(j, key) for j, key in enumerate(keys) if len(key) > 1]
        return [(k, j) for j, whole in wide for k, part in enumerate(keys) if part < whole]

    def _columns(self, inside: Iterable[int]) -> Array:
        root = self.fit.basis.root[:, np.isin(self._owners, list(inside))]
        return root / np.linalg.norm(root, axis=0).clip(1e-300)

    def _span(self, inside: Iterable[int]) -> Array:
        return _independent(self._columns([-1, *inside]))[0]

    def _deviance(self, inside: frozenset[int]) -> float:
        def refit() -> float:
            out = np.flatnonzero(~np.isin(self._owners, [-1, *inside])).tolist()
            return self.fit.estimator.deviance_without(self.fit, out)

        return self._deviances.of(inside, refit)

    def _place(self, inside: frozenset[int], deviance: float) -> _Place:
        owners = self._owners[np.isin(self._owners, [-1, *inside])]
        q, r, kept = _independent(self._columns([-1, *inside]))
        return _Place(
            inside, deviance, inverse_of_upper(r) @ q.T, owners[kept], len(kept) < len(owners)
        )

    def _after(self, now: _Place, move: _Move) -> _Place:
        inside = now.inside ^ {move.term}
        if move.sign > 0 or now.has_dependent or not self.fit.basis.is_well_conditioned:
            return self._place(inside, move.deviance)
        duals = now.duals[stay := now.owners != move.term]
        duals -= duals @ move.directions.T @ move.directions
        return _Place(inside, move.deviance, duals, now.owners[stay], False)

    def _directions(self, now: _Place) -> Iterator[tuple[int, int, Array]]:
        """The sign, term and directions of each step that the rules and the hierarchy allow."""
        rules, terms, inside = self.rules, self.fit.design.formula.terms, now.inside
        if rules.method != "forward":
            needed = {part for part, whole in self._within if whole in inside}
            units = unit_rows(now.duals)
            starts, stops = (
                np.searchsorted(now.owners, range(len(terms)), s).tolist()
                for s in ("left", "right")
            )
            for k in sorted(inside - needed - self._pinned):
                if now.has_dependent:  # a dependent column may stand in for the dropped ones
                    yield -1, k, _new_directions(self._span(inside), self._span(inside - {k}))
                else:
                    own = units[starts[k] : stops[k]]
                    yield -1, k, own if len(own) == 1 else orthonormal(own)
        if rules.method != "backward":
            blocked = {whole for part, whole in self._within if part not in inside}
            span = self._span(inside)
            for k in sorted(set(range(len(terms))) - inside - blocked):
                if len(directions := _new_directions(self._columns([k]), span)):
                    yield 1, k, directions

    @functools.cached_property
    def _pinned(self) -> set[int]:
        return {
            k for k, term in enumerate(self.fit.design.formula.terms) if term in self.rules.pinned
        }

    def _moves(self, now: _Place, seen: set[frozenset[int]]) -> list[_Move]:
        fit, moves = self.fit, []
        back = {
            min(gap)
            for other in seen
            if abs(len(other) - len(now.inside)) == 1 and len(gap := other ^ now.inside) == 1
        }
        for sign, k, directions in self._directions(now):
            if k in back:
                continue
            if fit.traits.projects:
                along = directions @ fit.effects
                deviance = now.deviance - sign * float(along @ along)
            else:
                deviance = self._deviance(now.inside ^ {k})
            deviance = max(deviance, fit.deviance * (1 - 1e-9))
            moves.append(_Move(sign, k, deviance, now.rank + sign * len(directions), directions))
        return sorted(moves, key=lambda move: -move.term)

    def _refitted(self, inside: frozenset[int]) -> Estimates:
        fit = self.fit
        if len(inside) == len(fit.design.formula.terms):
            return self.estimates
        if inside not in self._refits:
            if len(self._refits) > _FINALISTS:
                del self._refits[next(iter(self._refits))]
            refit = fit.estimator.solve(fit.design.subset(self._terms(inside)))
            self._refits[inside] = self.estimates.refitted(refit)
        return self._refits[inside]

    def _p_value(self, now: _Place, move: _Move, *, rough: bool, refit: bool = True) -> float:
        """That of the term in the larger model. `rough` avoids a pass over the rows for it."""
        fit, estimates, df = self.fit, self.estimates, len(move.directions)
        if not df:
            return 1.0
        gain, larger = abs(now.deviance - move.deviance), move if move.sign > 0 else now
        if estimates.tests_by_likelihood:
            return likelihood_ratio(gain, df).p_value
        if estimates.is_classical and fit.traits.projects:
            left = fit.n - larger.rank
            return f_p_value(ratio(gain / df, larger.deviance / left), df, left)
        if not refit or (rough and move.sign > 0):
            return _rough_p_value(estimates, move.directions)
        own = self._refitted(now.inside | {move.term} if move.sign > 0 else now.inside)
        columns = own.fit.design.columns_of([fit.design.formula.terms[move.term]])
        if len(columns) == 1:
            p_value = float(own.coefficients.p_value[columns[0]])
        elif rough:
            p_value = _rough_p_value(own, own.fit.basis.lost_without(columns))
        else:
            p_value = own.wald(own.fit.basis.lost_without(columns), own.fit.effects).p_value
        # A term that cannot be tested stays where it is.
        return float(move.sign > 0) if math.isnan(p_value) else p_value

    def _score(self, model: _Place | _Move) -> float:
        penalty = math.log(self.fit.n) if self.rules.criterion == "bic" else 2.0
        return self.fit.estimator.misfit(self.fit, model.deviance) + penalty * model.rank

    @property
    def tests_by_refits(self) -> bool:
        """Whether the path's p-values are each model's own, or rest on the full model's errors."""
        fit = self.fit
        work = len(fit.design.formula.terms) * fit.n * fit.rank**2
        return (
            self.rules.criterion == "p" or self.estimates.is_classical or work <= _AFFORDABLE_WORK
        )

    def _next(self, now: _Place, moves: list[_Move], tested: bool) -> tuple[_Move, float] | None:
        if self.rules.criterion != "p":
            limit = self._score(now) - 1e-9
            better = [
                move for move in moves if not len(move.directions) or self._score(move) < limit
            ]
            if not (move := min(better, key=self._score, default=None)):
                return None
            return move, self._p_value(
                now, move, rough=False, refit=self.tests_by_refits
            ) if tested else np.nan
        for sign in (-1, 1):
            own = [move for move in moves if move.sign == sign]
            own.sort(key=lambda m: (sign * self._p_value(now, m, rough=True), m.deviance))
            finalists = [(m, self._p_value(now, m, rough=False)) for m in own[:_FINALISTS]]
            best = min(finalists, key=lambda found: sign * found[1], default=None)
            if best and sign * (best[1] - self.rules.alpha) < 0:
                return best
        return None

    def path(self, *, tested: bool = True) -> list[Step]:
        """Without `tested`, steps have p-values only if the criterion needs them."""
        terms = self.fit.design.formula.terms
        needed = self._pinned | {part for part, whole in self._within if whole in self._pinned}
        inside = frozenset(needed if self.rules.method == "forward" else range(len(terms)))
        now, seen = self._place(inside, self._deviance(inside)), {inside}
        steps = [Step("start", None, self._terms(inside), now.deviance, now.rank)]
        while found := self._next(now, self._moves(now, seen), tested):
            (move, p_value), now = found, self._after(now, found[0])
            seen.add(now.inside)
            steps.append(
                Step(
                    move.action,
                    terms[move.term],
                    self._terms(now.inside),
                    move.deviance,
                    move.rank,
                    p_value,
                )
            )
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
