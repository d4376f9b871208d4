"""Unusual rows, and what happens to each conclusion without them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from slopewise.design.naming import row_names
from slopewise.design.tallies import Largest
from slopewise.diagnostics.flips import Flip, find_flips, flip_limit
from slopewise.diagnostics.masking import CLOUD_ROWS, outlying_group
from slopewise.diagnostics.measures import (
    MOST_STANDOUTS,
    Standouts,
    bonferroni,
    deletion_measures,
    pull_of,
    row_measures,
    standouts,
)
from slopewise.diagnostics.sensitivity import WithAndWithout, refit_without
from slopewise.document.blocks import Block, Bullets, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Mark, Panel, Points, Rule
from slopewise.errors import attempt, counted, listing, rows_named
from slopewise.fitting.fit import Fit
from slopewise.fitting.least_squares import LeastSquares
from slopewise.fitting.rows import Rows
from slopewise.inference.cases import has_counts, told_apart
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.parallel import Memo
from slopewise.plots.shown import sample_words
from slopewise.result import Result
from slopewise.sources.frames import Library, Records, to_frame

Out = TypeVar("Out")
_MOST_LISTED, _MOST_PRINTED, _MOST_FLIPS = 200, 10, 20
_MOST_POINTS = 4_000
_PRINTED_FLIP_WORK = 2e7  # past this, the search runs only on request


def _once(method: Callable[["Influence"], Out]) -> Callable[["Influence"], Out]:
    """Searches and refits run only when something asks for them."""

    @functools.wraps(method)
    def remembered(self: "Influence") -> Out:
        return self._memo.of(method.__name__, lambda: method(self))

    return remembered


def weight_of(trial: WithAndWithout) -> int:
    """2 if the rows decide the answer, 1 if they move it, else 0."""
    slopes, old = trial.before.fit.slopes, trial.before.coefficients
    shift, changed = np.nan_to_num(np.abs(trial.shifts[slopes])), trial.changes[slopes]
    # With many rows, a move of many standard errors can still be slight.
    material = np.abs(trial.without.estimate - old.estimate)[slopes] >= 0.1 * np.abs(
        old.estimate[slopes]
    )
    needed = 2.0 if len(trial.rows) == 1 else 3.0
    if trial.apart and np.any(
        material & ((shift >= needed + 0.5) | (changed & (shift >= needed - 0.5)))
    ):
        return 2
    return int(np.any(material & ((shift >= 1) | (changed & (shift >= 0.5)))))


@dataclass(frozen=True, eq=False, repr=False)
class Influence(Result):
    """`tidy()` has the unusual rows, `measures()` all, and `flips()` sets that turn a term."""

    estimates: Estimates
    label: str | None
    _memo: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def of(cls, estimates: Estimates, label: str | None) -> "Influence":
        if label is not None:
            estimates.fit.design.table.resolve(label)
        return cls(estimates, label)

    @property
    def fit(self) -> Fit:
        return self.estimates.fit

    @property
    def library(self) -> Library:
        return self.estimates.library

    @property
    def notices(self) -> tuple[str, ...]:  # type: ignore[override]
        sampled = (
            "Every row was measured. Groups of outliers were judged against a fit to a fixed "
            f"random sample of {CLOUD_ROWS:,} rows."
        )
        if has_counts(self.estimates):
            return (
                "Each row is measured with all the cases that it counts, so a large count makes it "
                "stand out. check() measures single cases.",
            )
        return (sampled,) * (self.fit.traits.has_errors and self.fit.n > CLOUD_ROWS)

    def _at(self, rows: Array) -> Rows:
        return self.fit.rows_of(self.fit.design.take(rows))

    def _names(self, rows: Array) -> list[Any]:
        return told_apart(self.fit.design, rows, row_names(self.fit.design, rows, self.label))

    def _columns(self, rows: Rows, names: Array) -> dict[str, Any]:
        fit = self.fit
        found, deletions = row_measures(fit, rows), deletion_measures(fit, rows)
        return {
            "row": names,
            **found,
            "p_bonferroni": bonferroni(fit, found["studentized"]),
            "dffits": deletions[0],
            **{f"dfbetas_{fit.design.names[k]}": line for k, line in zip(fit.kept, deletions[1:])},
        }

    def _table(self, rows: Array) -> dict[str, Any]:
        found = self._columns(self._at(rows), self.fit.design.row_labels(rows))
        return {
            "row": found["row"],
            **({"label": self._names(rows)} if self.label else {}),
            **found,
        }

    def measures(self) -> Any:
        """Every row's leverage, studentised residual, Cook's distance, DFFITS and DFBETAS."""
        if not self.label:
            return self.fit.tabulate(self._columns)
        way_out = "Leave label out, and join the labels on by row."
        self.fit.design.hold("Labelling the measures", way_out, 3 * self.fit.rank + 20)
        return to_frame(self._table(np.arange(self.fit.n)), self.library)

    @_once
    def standouts(self) -> Standouts:
        return standouts(self.fit)

    def without(self, rows: Array) -> WithAndWithout:
        return WithAndWithout(
            self.estimates,
            refit_without(self.estimates, rows),
            rows,
            self._names(rows),
        )

    def _pull(self, rows: Array) -> Array:
        return pull_of(self.fit, row_measures(self.fit, self._at(rows)))

    def _allies(self, rows: Array) -> Array:
        """Of the given rows, those that pull with the strongest one on its own coefficient."""
        fit = self.fit
        pulls = np.nan_to_num(deletion_measures(fit, self._at(rows)))
        pulls = pulls[-len(fit.slopes) :]
        line = pulls[np.abs(pulls).max(axis=1).argmax()]
        strongest = line[np.abs(line).argmax()]
        return rows[line * np.sign(strongest) > 0.4 * abs(strongest)]

    @_once
    def trials(self) -> list[WithAndWithout]:
        """Exact refits without single suspects or the outlying group, weightiest first."""
        fit = self.fit
        if fit.exact or fit.df_residual < 3:
            return []
        found = self.standouts()
        weighty, extreme = (
            np.sort(found.weighty.rows),
            np.union1d(found.outlying.rows, found.remote.rows),
        )
        suspects = Largest.of(5 if fit.n < 50_000 else 2, *found.pulls)
        sets = [
            (np.array([row]), row in extreme)
            for row, pull in zip(suspects.rows, suspects.values)
            if pull * fit.rank > 0.2
        ]
        if len(weighty) > 1 and len(allies := self._allies(weighty)) > 1:
            sets.append((allies, False))
        if fit.traits.has_errors:
            squares = fit if fit.traits.projects else LeastSquares().solve(fit.design)
            group, apart = outlying_group(squares)
            if len(group) > 1 or (
                len(group) and not any(np.array_equal(group, r) for r, _ in sets)
            ):
                sets.append((group, apart))
        trials = []
        for rows, apart in sets:
            with attempt():  # too little may be left to fit
                trials.append(replace(self.without(rows), apart=apart))
        return sorted(
            trials, key=lambda t: (-weight_of(t), -abs(np.nan_to_num(t.shifts[t.most_moved])))
        )

    @property
    def group(self) -> WithAndWithout | None:
        """The fit with and without the unusual rows that matter most, if there are any."""
        return next((trial for trial in self.trials() if trial.apart or weight_of(trial)), None)

    @_once
    def unusual(self) -> tuple[Array, list[str]]:
        """The most influential first, and their kinds."""
        found = self.standouts()
        kinds = dict.fromkeys(found.remote.rows.tolist(), "high_leverage")
        kinds |= dict.fromkeys(found.outlying.rows.tolist(), "outlier")
        for trial in self.trials()[::-1]:
            members = trial.rows[:MOST_STANDOUTS].tolist()
            if weight_of(trial):
                kinds |= dict.fromkeys(members, "influential")
            elif trial.apart:
                kinds = dict.fromkeys(members, "outlier") | kinds
        pull = dict(zip(*(part.tolist() for part in found.pulls)))
        others = np.array(sorted(kinds.keys() - pull.keys()), int)
        pull |= zip(others.tolist(), self._pull(others).tolist())
        rows = sorted(kinds, key=lambda row: (kinds[row] != "influential", -pull[row], row))
        return np.array(rows, int), [kinds[row] for row in rows]

    def records(self) -> Records:
        rows, kinds = self.unusual()
        found = self._table(rows[:_MOST_LISTED])
        return {"row": found["row"], "kind": np.array(kinds[:_MOST_LISTED], str), **found}

    @_once
    def flip_sets(self) -> list[Flip]:
        return find_flips(self.estimates, self.fit.slopes[:_MOST_FLIPS])

    def flips(self) -> Any:
        """For each slope, a few rows whose removal changes its significance or its sign."""
        found = self.flip_sets()
        table: Records = {
            "term": [self.fit.design.names[flip.column] for flip in found],
            "change": [flip.change for flip in found],
            "n_rows": np.array([len(flip.rows) for flip in found], int),
            "rows": [self._names(flip.rows) for flip in found],
            "estimate_without": np.array([flip.estimate for flip in found]),
            "p_value_without": np.array([flip.p_value for flip in found]),
        }
        return to_frame(table, self.library)

    def row_table(self) -> Table:
        found, count = (
            {name: values[:_MOST_PRINTED] for name, values in self.records().items()},
            len(self.unusual()[0]),
        )
        columns = [
            Column(self.label or "row", found["label" if self.label else "row"], "text"),
            Column("kind", [kind.replace("_", " ") for kind in found["kind"]], "text"),
            Column("residual", found["residual"]),
            Column("leverage", found["leverage"]),
            Column("studentised", found["studentized"], "fixed"),
            Column("Cook's distance", found["cooks_distance"]),
        ]
        return Table(
            columns,
            f"The first {_MOST_PRINTED} of {count:,}{' or more' * (count >= MOST_STANDOUTS)} "
            "unusual rows" * (count > _MOST_PRINTED),
        )

    def flip_sentences(self) -> list[str]:
        fit, sentences = self.fit, []
        if fit.n * fit.rank**2 * fit.traits.refit_cost > _PRINTED_FLIP_WORK:
            return [
                "influence().flips() finds rows whose removal changes a sign or a significance."
            ]
        words = {"sign": "reverses its sign", "significance": "changes its significance"}

        def clause(flip: Flip) -> str:
            if len(flip.rows) > 4:
                return f"removing {len(flip.rows):,} well-chosen rows {words[flip.change]}"
            names = self._names(flip.rows)
            return (
                f"removing {listing(names) if self.label else rows_named(names)} "
                f"{words[flip.change]}"
            )

        for k in dict.fromkeys(flip.column for flip in self.flip_sets()):
            parts = [clause(flip) for flip in self.flip_sets() if flip.column == k]
            sentences.append(f"{fit.design.names[k]}: {'; '.join(parts)}.")
        if not sentences and flip_limit(fit) > 0:
            return [
                f"The search found no set of up to {counted(flip_limit(fit), 'row')} that changes "
                "a sign or a significance."
            ]
        return sentences

    def describe(self) -> Document:
        blocks: list[Block] = (
            [self.row_table()]
            if len(self.unusual()[0])
            else [Paragraph("No row is unusual enough to list.")]
        )
        if self.group:
            blocks += [Paragraph(self.group.sentence()), self.group.table(8)]
        return Document(
            f"Influential rows: {self.fit.design.formula}",
            [*blocks, Bullets([*self.flip_sentences(), *self.notices])],
        )

    def chart(self) -> Chart:
        marked = self.unusual()[0][:_MOST_LISTED]
        rest = np.setdiff1d(self.fit.design.sampled_rows(_MOST_POINTS), marked)
        found = row_measures(self.fit, self._at(np.r_[marked, rest]))
        x, y, names = found["leverage"], found["studentized"], self._names(marked[:6])
        marks: list[Mark] = [
            Rule(0),
            Points(x[len(marked) :], y[len(marked) :]),
            Points(x[: len(marked)], y[: len(marked)], "alert", names=list(map(str, names))),
        ]
        panel = Panel(marks, "leverage", "studentised residual", "Leverage and outliers")
        return Chart(
            [panel],
            "Each row's leverage and studentised residual, with unusual rows marked."
            + sample_words(self.fit, _MOST_POINTS),
        )
