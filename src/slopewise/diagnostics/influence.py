"""Unusual rows, and what happens to each conclusion without them."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.diagnostics.masking import outlying_group
from slopewise.diagnostics.measures import bonferroni, deletion_measures, row_measures, row_names
from slopewise.diagnostics.sensitivity import (
    Flip,
    WithAndWithout,
    find_flips,
    flip_limit,
    refit_without,
)
from slopewise.document import formats
from slopewise.document.blocks import Block, Bullets, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Mark, Panel, Points, Rule
from slopewise.errors import SlopewiseError, counted, listing, rows_named
from slopewise.fitting.fit import FULL_LEVERAGE, Fit
from slopewise.fitting.least_squares import LeastSquares
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.result import Result
from slopewise.sources.frames import Library, Records, to_frame

Out = TypeVar("Out")
_MOST_LISTED, _MOST_PRINTED, _MOST_FLIPS = 200, 10, 20
_PRINTED_FLIP_WORK = 2e7  # past this, the search runs only on request


def _once(method: Callable[["Influence"], Out]) -> Callable[["Influence"], Out]:
    """Searches and refits run only when something asks for them."""

    @functools.wraps(method)
    def remembered(self: "Influence") -> Out:
        if method.__name__ not in self._memo:
            self._memo[method.__name__] = method(self)
        return self._memo[method.__name__]

    return remembered


def _weight(trial: WithAndWithout) -> int:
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
    by_row: dict[str, Array]
    _memo: dict[str, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, estimates: Estimates, label: str | None) -> "Influence":
        if label is not None:
            estimates.fit.design.table.resolve(label)
        return cls(estimates, label, row_measures(estimates.fit))

    @property
    def fit(self) -> Fit:
        return self.estimates.fit

    @property
    def library(self) -> Library:  # type: ignore[override]
        return self.estimates.library

    def _table(self, rows: Array, deletions: Array) -> dict[str, Any]:
        fit = self.fit
        return {
            "row": fit.design.row_labels(rows),
            **({"label": row_names(fit, rows, self.label)} if self.label else {}),
            **{name: values[rows] for name, values in self.by_row.items()},
            "p_bonferroni": bonferroni(fit, self.by_row["studentized"][rows]),
            "dffits": deletions[0],
            **{f"dfbetas_{fit.design.names[k]}": line for k, line in zip(fit.kept, deletions[1:])},
        }

    def measures(self) -> Any:
        """Every row's leverage, studentised residual, Cook's distance, DFFITS and DFBETAS."""
        deletions = self.fit.gather(functools.partial(deletion_measures, self.fit))
        return to_frame(self._table(np.arange(self.fit.n), deletions), self.library)

    def _outlying(self) -> Array:
        studentized = np.abs(np.nan_to_num(self.by_row["studentized"]))
        far = np.flatnonzero(studentized > 2.5)
        return far[bonferroni(self.fit, studentized[far]) < 0.05]

    def _remote(self) -> Array:
        """Rows with leverage far above both the average and what chance gives in this many rows."""
        fit = self.fit
        by_chance = (fit.rank + 2 * np.sqrt(fit.rank * np.log(fit.n)) + 2 * np.log(fit.n)) / fit.n
        return np.flatnonzero(
            self.by_row["leverage"]
            > min(max(3 * fit.rank / fit.n, min(0.65 * by_chance, 0.5), 0.005), FULL_LEVERAGE)
        )

    def without(self, rows: Array) -> WithAndWithout:
        return WithAndWithout(
            self.estimates,
            refit_without(self.estimates, rows),
            rows,
            row_names(self.fit, rows, self.label),
        )

    def _pull(self) -> Array:
        """Cook's distance or, where the fit has none, a stand-in that ranks rows alike."""
        found = self.by_row
        stand_in = np.minimum(np.abs(found["studentized"]), 1) ** 2 * found["leverage"]
        return np.nan_to_num(
            stand_in if self.fit.traits.target == "quantile" else found["cooks_distance"]
        )

    def _allies(self, rows: Array) -> Array:
        """Of the given rows, those that pull with the strongest one on its own coefficient."""
        fit = self.fit
        pulls = np.nan_to_num(deletion_measures(fit, fit.rows_of(fit.design.take(rows))))
        pulls = pulls[-len(fit.slopes) :]
        line = pulls[np.abs(pulls).max(axis=1).argmax()]
        return rows[line * line[np.abs(line).argmax()] > 0.4 * np.square(line).max()]

    @_once
    def trials(self) -> list[WithAndWithout]:
        """Exact refits without single suspects or the outlying group, weightiest first."""
        fit, pull = self.fit, self._pull()
        if fit.exact or fit.df_residual < 3:
            return []
        weighty = np.flatnonzero(pull > max(0.1, 8 / fit.n))
        extreme = np.union1d(self._outlying(), self._remote())
        suspects = np.union1d(extreme, weighty)
        suspects = suspects[np.argsort(-pull[suspects])[: 5 if fit.n < 50_000 else 2]]
        sets = [(np.array([row]), row in extreme) for row in suspects if pull[row] * fit.rank > 0.2]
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
            with contextlib.suppress(SlopewiseError):  # too little may be left to fit
                trials.append(replace(self.without(rows), apart=apart))
        return sorted(
            trials, key=lambda t: (-_weight(t), -abs(np.nan_to_num(t.shifts[t.most_moved])))
        )

    @property
    def group(self) -> WithAndWithout | None:
        """The fit with and without the unusual rows that matter most, if there are any."""
        return next((trial for trial in self.trials() if trial.apart or _weight(trial)), None)

    @_once
    def unusual(self) -> tuple[Array, list[str]]:
        kinds = dict.fromkeys(self._remote().tolist(), "high_leverage") | dict.fromkeys(
            self._outlying().tolist(), "outlier"
        )
        pull = self._pull()
        for trial in self.trials()[::-1]:
            if _weight(trial):
                kinds |= dict.fromkeys(trial.rows.tolist(), "influential")
            elif trial.apart:
                kinds = dict.fromkeys(trial.rows.tolist(), "outlier") | kinds
        rows = sorted(kinds, key=lambda row: (kinds[row] != "influential", -pull[row]))
        return np.array(rows, int), [kinds[row] for row in rows]

    def records(self) -> Records:
        rows, kinds = (part[:_MOST_LISTED] for part in self.unusual())
        deletions = np.zeros((self.fit.rank + 1, 0))
        if len(rows):
            deletions = deletion_measures(
                self.fit, self.fit.rows_of(self.fit.design.take(np.sort(rows)))
            )[:, np.argsort(np.argsort(rows))]
        found = self._table(np.asarray(rows), deletions)
        return {"row": found["row"], "kind": np.array(kinds, str), **found}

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
            "rows": [row_names(self.fit, flip.rows, self.label) for flip in found],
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
            f"The first {_MOST_PRINTED} of {count:,} unusual rows" * (count > _MOST_PRINTED),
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
            names = row_names(fit, flip.rows, self.label)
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
            [*blocks, Bullets(self.flip_sentences())],
        )

    def chart(self) -> Chart:
        x, y = self.by_row["leverage"], self.by_row["studentized"]
        marked = self.unusual()[0][:_MOST_LISTED]
        rest, names = (
            np.setdiff1d(self.fit.design.sampled_rows(4_000), marked),
            row_names(self.fit, marked[:6], self.label),
        )
        marks: list[Mark] = [
            Rule(0),
            Points(x[rest], y[rest]),
            Points(x[marked], y[marked], "alert", names=list(map(str, names))),
        ]
        panel = Panel(marks, "leverage", "studentised residual", "Leverage and outliers")
        return Chart(
            [panel], "Each row's leverage and studentised residual, with unusual rows marked."
        )

    def finding(self) -> Finding:
        fit, trial = self.fit, self.group
        sparse = _sparse(fit)
        weight, largest = (
            _weight(trial) if trial else 0,
            np.nan_to_num(self.by_row["cooks_distance"]).max(),
        )
        measures = [Measure("largest Cook's distance", float(largest))] if largest else []
        if trial is None or not weight:
            size = (
                trial.sentence()
                if trial
                else "No row or group of rows stands out enough to sway the fit."
            )
            remedy = "Merge rare levels or drop terms where that makes sense." * bool(sparse)
            return Finding(
                "influence", graded(False, sparse), sparse or size, "", remedy, measures=measures
            )
        moved = formats.number(abs(trial.shifts[trial.most_moved]), 2)
        code = (
            "m.influence()"
            if len(trial.rows) > 12
            else f"m.with_and_without({row_names(fit, trial.rows, None)!r})"
        )
        remedy = "Check those rows for errors; if they are right, keep them and report both fits:"
        consequence = f"That is a move of {moved} standard errors. {sparse}".strip()
        return Finding(
            "influence",
            graded(weight == 2, True),
            trial.sentence(),
            consequence,
            remedy,
            code,
            measures,
        )


def _sparse(fit: Fit) -> str:
    """A sentence on levels or outcomes that too few rows inform, if there are any."""
    design, sentences = fit.design, []
    for variable in design.variables:
        if variable.levels:
            counts = np.bincount(design.whole(variable.name), minlength=len(variable.levels))
            if rare := [
                level
                for level, count in zip(variable.levels, counts)
                if 0 < count < min(5, counts.max() / 2)
            ]:
                sentences.append(
                    f"Fewer than 5 rows inform {variable.name} at {listing(rare, most=4)}."
                )
    if not fit.traits.has_errors and fit.df_model:
        events = int(fit.estimator.statistics(fit)["events"])
        if (each := min(events, fit.n - events) / fit.df_model) < 10:
            sentences.append(
                f"The rarer outcome occurs only {each:.1f} times for each coefficient; under 10, "
                "odds ratios tend to be exaggerated."
            )
    return " ".join(sentences[:3])
