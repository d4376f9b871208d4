"""The fit with and without chosen rows, and the fewest rows that would change a conclusion."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.document import formats
from slopewise.document.blocks import Block, Code, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Intervals, Line, Mark, Panel, Points, Rule
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.fitting.fit import Fit
from slopewise.inference.curves import curve_along, sole_numeric_predictor
from slopewise.inference.estimates import Estimates, Inferred
from slopewise.inference.overview import equation
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio, t_critical
from slopewise.result import Result
from slopewise.sources.frames import Library, Records


def refit_on(estimates: Estimates, keep: Array) -> Estimates:
    """Levels, knots and centres stay as they were, so that coefficients keep their meaning."""
    fit = estimates.fit
    return estimates.refitted(fit.estimator.solve(fit.design.on_rows(keep)))


def refit_without(estimates: Estimates, rows: Array) -> Estimates:
    return refit_on(estimates, np.delete(np.arange(estimates.fit.n), rows))


def _comparable(before: Fit, after: Estimates) -> Inferred:
    """The refit's results, but none for a coefficient whose meaning changed with a lost level."""
    same = after.fit.rank == before.rank or after.fit.basis.estimable(
        np.eye(len(before.coefficients))
    )
    return Inferred(
        *(np.where(same, values, np.nan) for values in vars(after.coefficients).values())
    )


def conclusions(found: Inferred) -> Array:
    """1 for clearly positive, -1 for clearly negative, 0 for neither."""
    return (found.conf_low > 0).astype(int) - (found.conf_high < 0)


@dataclass(frozen=True, repr=False)
class WithAndWithout(Result):
    before: Estimates
    after: Estimates
    rows: Array
    names: list[Any]
    apart: bool = True  # the rows are not merely the tail of the errors

    @property
    def library(self) -> Library:  # type: ignore[override]
        return self.before.library

    @property
    def without(self) -> Inferred:
        return _comparable(self.before.fit, self.after)

    @property
    def shifts(self) -> Array:
        """How far each coefficient moves, in standard errors of the fit without the rows."""
        return ratio(
            self.without.estimate - self.before.coefficients.estimate, self.without.std_error
        )

    @property
    def changes(self) -> Array:
        return (conclusions(self.before.coefficients) != conclusions(self.without)) & np.isfinite(
            self.without.estimate
        )

    @property
    def conclusion_changed(self) -> bool:
        return bool(self.changes[self.before.fit.slopes].any())

    @property
    def most_moved(self) -> int:
        slopes = self.before.fit.slopes
        shift = np.nan_to_num(np.abs(self.shifts)).clip(0, 1e3)
        return int(slopes[np.argmax((shift + 2 * self.changes * (shift >= 0.5))[slopes])])

    def records(self) -> Records:
        fields = ("estimate", "conf_low", "conf_high", "p_value")
        return {
            "term": list(self.before.fit.design.names),
            **{name: getattr(self.before.coefficients, name) for name in fields},
            **{f"{name}_without": getattr(self.without, name) for name in fields},
            "shift": self.shifts,
            "conclusion_changed": self.changes,
        }

    @property
    def subject(self) -> str:
        if len(self.names) > 6:
            return f"{len(self.names):,} rows ({listing(self.names, most=4)})"
        numbered = all(isinstance(name, int) for name in self.names)
        return f"row{'s' * (len(self.names) > 1)} " * numbered + listing(self.names)

    def sentence(self) -> str:
        k, old, new = self.most_moved, self.before.coefficients, self.without
        name = self.before.fit.design.names[k]
        moved = (
            f"Without {self.subject}, the coefficient of {name} goes from "
            f"{formats.number(old.estimate[k])} to {formats.number(new.estimate[k])}"
        )
        if not self.conclusion_changed:
            return (
                f"{moved}, and no test at the {formats.level(1 - self.before.level)} level "
                "changes its outcome."
            )
        words = {1: "clearly positive", -1: "clearly negative", 0: "unclear"}
        k = (
            k
            if self.changes[k]
            else int(next(j for j in self.before.fit.slopes if self.changes[j]))
        )
        which = (
            "its sign"
            if self.before.fit.design.names[k] == name
            else f"the sign of {self.before.fit.design.names[k]}"
        )
        return (
            f"{moved}, and {which} from {words[conclusions(old)[k]]} to "
            f"{words[conclusions(new)[k]]}."
        )

    def table(self, most: int | None = None) -> Table:
        fit, old, new = self.before.fit, self.before.coefficients, self.without
        shown = np.arange(len(old.estimate))
        if most is not None and len(shown) > most:
            shown = np.sort(
                np.argsort(-np.nan_to_num(np.abs(self.shifts)) - 100 * self.changes)[:most]
            )
        old, new, fits = old.take(shown), new.take(shown), [fit, self.after.fit]
        r_squared, interval = (
            [1 - one.deviance / one.null_deviance for one in fits],
            f"{formats.level(self.before.level)} interval",
        )
        return Table(
            [
                Column("term", [*(fit.design.names[k] for k in shown), "R-squared"], "text"),
                Column("all rows", [*old.estimate, r_squared[0]]),
                Column(interval, [*old.bounds, None], "interval"),
                Column("without", [*new.estimate, r_squared[1]]),
                Column(interval, [*new.bounds, None], "interval"),
            ]
        )

    def describe(self) -> Document:
        equations = [
            Code(f"{when}: {equation(one.fit)}")
            for when, one in (("All rows", self.before), ("Without", self.after))
        ]
        blocks: list[Block] = [Paragraph(self.sentence()), *equations, self.table()]
        return Document(f"With and without {counted(len(self.rows), 'row')}", blocks)

    def chart(self, most: int = 6) -> Chart:
        fit = self.before.fit
        both = (("all rows", self.before, "contrast"), ("without them", self.after, "fit"))
        if (request := sole_numeric_predictor(fit.design)) is None:
            panels = []
            for k in fit.slopes[np.argsort(-np.nan_to_num(np.abs(self.shifts[fit.slopes])))[:most]]:
                found = [
                    self.before.coefficients.take(np.array([k])),
                    self.without.take(np.array([k])),
                ]
                ranges = [
                    Intervals(np.array([at]), f.estimate, f.conf_low, f.conf_high, both[at][2])
                    for at, f in enumerate(found)
                ]
                panels.append(
                    Panel(
                        [Rule(0, vertical=True), *ranges],
                        title=fit.design.names[k],
                        categories=[b[0] for b in both],
                    )
                )
            return Chart(panels, "The coefficients that move most, with and without those rows.")
        x, y = fit.design.whole(request), fit.design.whole(Role.RESPONSE)
        rest, apart = np.setdiff1d(fit.design.sampled_rows(4_000), self.rows), self.rows[:2_000]
        names = list(map(str, self.names)) if len(apart) <= 6 else []
        marks: list[Mark] = [
            Points(x[rest], y[rest]),
            Points(x[apart], y[apart], "alert", "those rows", names),
        ]
        if len(np.unique(x[apart])) >= max(5, 3 * fit.rank):
            with contextlib.suppress(SlopewiseError):
                both += (("those rows alone", refit_on(self.before, self.rows), "alert"),)  # type: ignore[assignment]
        for label, estimates, colour in both:
            grid, fitted, _, _ = curve_along(estimates, request)
            marks.append(Line(grid, fitted, colour, label, dashed=colour != "fit"))
        return Chart(
            [Panel(marks, request[0], fit.design.response.name)],
            "The fit with and without those rows.",
        )


@dataclass(frozen=True)
class Flip:
    """A set of rows whose removal changes a term's sign or significance, confirmed by a refit."""

    column: int
    change: str
    rows: Array
    estimate: float
    p_value: float


def _fewest(flips: Callable[[int], bool], guess: int, limit: int, tries: int) -> int | None:
    """The smallest count that `flips`, searching outward from a guess."""
    failing, count, stride = 0, guess, max(1, guess // 8)
    while not flips(count):
        if count == limit:
            return None
        failing, count, stride = count, min(count + stride, limit), 3 * stride
    for _ in range(tries):
        if count - failing <= 1:
            break
        lower = max(count - stride, (count + failing) // 2)
        failing, count, stride = (
            (failing, lower, 2 * stride) if flips(lower) else (lower, count, stride)
        )
    return count


def flip_limit(fit: Fit) -> int:
    return min(max(5, fit.n // 10), 2_000, fit.df_residual - 3)


def _flip(estimates: Estimates, k: int, change: str, push: Array, needed: float) -> Flip | None:
    """`push` is how far dropping each row moves the margin that must shrink by `needed`."""
    fit, own, limit = estimates.fit, estimates.coefficients, flip_limit(estimates.fit)
    best = np.argpartition(-push, limit - 1)[:limit]
    best = best[np.argsort(-push[best])]
    progress = np.cumsum(push[best])
    small = fit.n * fit.rank**2 <= 2_000_000
    if not progress[-1] >= needed * (
        0.3 if small else 0.9
    ):  # rows can add up to more than their sum
        return None
    own_row, refits = np.eye(1, len(fit.coefficients), k), {}

    def flips(count: int) -> bool:
        try:
            after = refit_without(estimates, best[:count])
        except SlopewiseError:
            return False
        if after.fit.rank < fit.rank and not after.fit.basis.estimable(own_row)[0]:
            return False
        one = (
            after.coefficients.take(np.array([k]))
            if after.profiles
            else after.combinations(own_row)
        )
        refits[count] = one
        if change == "sign":
            return bool(one.estimate[0] * own.estimate[k] < 0)
        return bool(conclusions(one)[0] != conclusions(own)[k])

    guess = min(int(np.sum(progress < needed)) + 1, limit)
    if (count := _fewest(flips, guess, limit, 8 if small else 0)) is None:
        return None
    found = refits[count]
    return Flip(k, change, np.sort(best[:count]), float(found.estimate[0]), float(found.p_value[0]))


def find_flips(estimates: Estimates, columns: Array) -> list[Flip]:
    """Rows are ranked by their first-order influence (Broderick, Giordano and Meager, 2020)."""
    fit, own, flips = estimates.fit, estimates.coefficients, []
    if flip_limit(fit) < 1 or fit.exact:
        return []
    tau = fit.estimator.tau
    scale = (
        1.0
        if tau is None
        else float(np.sqrt(estimates.covariance.matrix.diagonal().mean() / (tau * (1 - tau))))
    )
    pulls = fit.gather(
        lambda r: (
            (fit.directions[columns] @ r.z)
            * ((r.residual if tau is None else scale * (tau - (r.residual < 0))) / r.slack)
        )
    )
    for k, pull in zip(columns.tolist(), pulls):
        size, error, critical = (
            abs(own.estimate[k]),
            own.std_error[k],
            float(t_critical(estimates.level, own.df[k])),
        )
        toward_zero = pull * np.sign(own.estimate[k])
        tightening = (
            0.0
            if estimates.is_classical
            else critical * error * pull**2 / (2 * pull @ pull + 1e-300)
        )
        way = 1 if conclusions(own)[k] else -1
        found = [
            _flip(
                estimates,
                k,
                "significance",
                way * (toward_zero - tightening),
                abs(size - critical * error),
            ),
            _flip(estimates, k, "sign", toward_zero, size),
        ]
        flips += [flip for flip in found if flip]
    return flips
