"""The fit with and without chosen rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.document.blocks import Block, Code, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Intervals, Line, Mark, Panel, Points, Rule
from slopewise.errors import attempt, counted, listing
from slopewise.fitting.fit import Fit
from slopewise.inference.curves import curve_along, sole_numeric_predictor
from slopewise.inference.estimates import Estimates, Inferred
from slopewise.inference.overview import equation
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio
from slopewise.plots.shown import sample_words
from slopewise.result import Result
from slopewise.sources.frames import Library, Records


def _refit(estimates: Estimates, design: Design) -> Estimates:
    """Levels, knots and centres stay as they were, so that coefficients keep their meaning."""
    return estimates.refitted(estimates.fit.estimator.solve(design))


def refit_without(estimates: Estimates, rows: Array) -> Estimates:
    return _refit(estimates, estimates.fit.design.without(rows))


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
    def library(self) -> Library:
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
        both = [("all rows", self.before, "contrast"), ("without them", self.after, "fit")]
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
        rest = fit.design.take(np.setdiff1d(fit.design.sampled_rows(4_000), self.rows))
        apart = fit.design.take(self.rows[:2_000])
        names = list(map(str, self.names)) if apart.size <= 6 else []
        marks: list[Mark] = [
            Points(rest[request], rest[Role.RESPONSE]),
            Points(apart[request], apart[Role.RESPONSE], "alert", "those rows", names),
        ]
        if len(np.unique(apart[request])) >= max(5, 3 * fit.rank):
            with attempt():
                others = fit.design.on_rows(self.rows[:: 1 + len(self.rows) // 100_000])
                both.append(("those rows alone", _refit(self.before, others), "alert"))
        for label, estimates, colour in both:
            grid, fitted, _, _ = curve_along(estimates, request)
            marks.append(Line(grid, fitted, colour, label, dashed=colour != "fit"))
        return Chart(
            [Panel(marks, request[0], fit.design.response.name)],
            "The fit with and without those rows." + sample_words(fit, 4_000),
        )
