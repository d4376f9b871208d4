"""Stepwise selection, and how far its outcome can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.document.blocks import Block, Bullets, Code, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Line, Panel, Points
from slopewise.errors import SlopewiseError, choose, proportion, whole_number
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.estimates import Estimates
from slopewise.inference.hypotheses import find_term
from slopewise.numerics import Array
from slopewise.numerics.grouping import split_by
from slopewise.numerics.parallel import Memo
from slopewise.resampling.engine import checked_seed, run
from slopewise.result import Result
from slopewise.selection.search import Rules, Search, Step
from slopewise.sources.frames import Library, Records, to_frame

_INVALID = (
    "Ordinary p-values and intervals no longer hold for the selected model: they ignore the "
    "search, which favours terms that look strong by chance. Confirm it on new data."
)


def _resampled(design: Design, random: np.random.Generator) -> Design:
    """Rows, whole clusters or stretches of time, drawn with replacement."""
    if design.specification.cluster:
        units = design.whole(Role.CLUSTER)
    elif design.specification.time:
        units = np.argsort(np.argsort(design.whole(Role.TIME))) // round(design.n**0.5)
    else:
        return design.on_rows(np.sort(random.integers(design.n, size=design.n)))
    members = split_by(units, np.arange(design.n))
    return design.on_rows(
        np.sort(
            np.concatenate([members[k] for k in random.integers(len(members), size=len(members))])
        )
    )


def _share_explained(fit: Fit, on: Fit) -> float:
    """The R-squared of `fit`'s coefficients on the rows of `on`."""

    def step(rows: Rows) -> float:
        linear = fit.combine(fit.design.matrix(rows.block).T)
        loss = fit.estimator.losses(linear, rows.block[Role.RESPONSE])
        return float(loss.sum() if rows.block.weights is None else loss @ rows.block.weights)

    return 1 - on.fold(step) / on.null_deviance


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """`tidy()` is the path. `inclusion()` and `corrected_r_squared` bootstrap the whole search."""

    search: Search
    steps: list[Step]
    reps: int
    seed: int
    notices: tuple[str, ...] = (_INVALID,)
    _memo: Memo = field(default_factory=Memo, init=False)

    @property
    def library(self) -> Library:
        return self.search.estimates.library

    @property
    def kept(self) -> list[str]:
        return [term.name for term in self.steps[-1].terms]

    @property
    def dropped(self) -> list[str]:
        """The terms that are out of the final model, in the order in which they left."""
        left = [step.term.name for step in self.steps if step.term and step.action == "drop"]
        names = dict.fromkeys(
            [*left, *(term.name for term in self.search.fit.design.formula.terms)]
        )
        return [name for name in names if name not in self.kept]

    @property
    def formula(self) -> str:
        return str(replace(self.search.fit.design.formula, terms=self.steps[-1].terms))

    @property
    def path(self) -> Any:
        return self.tidy()

    def records(self) -> Records:
        fit, steps = self.search.fit, self.steps
        unexplained, rank = (
            np.array([s.deviance for s in steps]) / fit.null_deviance,
            np.array([s.rank for s in steps]),
        )
        full, misfit = fit.estimator.statistics(fit), fit.estimator.misfit
        rise = np.array([misfit(fit, step.deviance) - misfit(fit, fit.deviance) for step in steps])
        return {
            "step": np.arange(len(steps)),
            "action": [step.action for step in steps],
            "term": [step.term.name if step.term else None for step in steps],
            "p_value": np.array([step.p_value for step in steps]),
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1
            - unexplained * (fit.n - fit.design.formula.intercept) / (fit.n - rank),
            "aic": full["aic"] + rise + 2 * (rank - fit.rank),
            "bic": full["bic"] + rise + np.log(fit.n) * (rank - fit.rank),
        }

    def _repeat(self, replicate: int) -> Array:
        """Whether a resample keeps each term, then how much its fit flatters itself."""
        estimates = self.search.estimates
        fit = estimates.fit
        try:
            design = _resampled(fit.design, np.random.default_rng([self.seed, replicate]))
            terms = (
                Search(estimates.refitted(fit.estimator.solve(design)), self.search.rules)
                .path(tested=False)[-1]
                .terms
            )
            chosen = fit.estimator.solve(design.subset(terms))
        except SlopewiseError:
            return np.full(len(fit.design.formula.terms) + 1, np.nan)
        optimism = 1 - chosen.deviance / chosen.null_deviance - _share_explained(chosen, fit)
        return np.r_[[term in terms for term in fit.design.formula.terms], optimism]

    def _repeats(self) -> Array:
        if "repeats" not in self._memo:
            design = self.search.fit.design
            design.hold(
                "Repeating the search on resamples", "Use reps=0.", 2 * len(design.names) + 8
            )
            found = run(
                lambda batch: np.transpose([self._repeat(k) for k in batch.tolist()]),
                self.reps or 50,
                2,
                "repeating the search",
                serial=True,
            )
            if np.isnan(found[0]).all():
                raise SlopewiseError(
                    "No resample could be fitted, so the search cannot be repeated. Use reps=0."
                )
            self._memo["repeats"] = found[:, np.isfinite(found[0])]
        return self._memo["repeats"]

    def _inclusion(self) -> Records:
        names = [term.name for term in self.search.fit.design.formula.terms]
        return {
            "term": names,
            "selected": [n in self.kept for n in names],
            "frequency": self._repeats()[:-1].mean(axis=1),
        }

    def inclusion(self) -> Any:
        """How often the same search keeps each term, over bootstrap resamples."""
        return to_frame(self._inclusion(), self.library)

    @property
    def corrected_r_squared(self) -> float:
        """What to expect on new data: R-squared less the bootstrap's optimism (Efron, 1983)."""
        return float(self.records()["r_squared"][-1] - self._repeats()[-1].mean())

    def describe(self) -> Document:
        found, rules = self.records(), self.search.rules
        shown = "bic" if rules.criterion == "bic" else "aic"
        columns = [
            Column(
                "step", [f"{a} {t or ''}" for a, t in zip(found["action"], found["term"])], "text"
            ),
            Column("p", [None, *found["p_value"][1:]], "p"),
            Column("R-squared", found["r_squared"], "precise"),
            Column("adjusted", found["adj_r_squared"], "precise"),
            Column(shown.upper(), [f"{value:,.1f}" for value in found[shown]]),
        ]
        blocks: list[Block] = [
            Table(columns),
            Paragraph("The selected formula:"),
            Code(self.formula),
        ]
        notices = list(self.notices)
        if not self.search.tests_by_refits:
            notices.append("The p-values, which play no part here, use the full model's errors.")
        if self.reps:
            included, repeats = self._inclusion(), self._repeats().shape[1]
            kept = Column(
                "selected", ["yes" if on else "no" for on in included["selected"]], "text"
            )
            table = [
                Column("term", included["term"], "text"),
                kept,
                Column("kept in resamples", [formats.percent(f) for f in included["frequency"]]),
            ]
            blocks.append(
                Table(
                    table,
                    f"The whole search, repeated on {repeats} resamples (seed {self.seed})",
                )
            )
            notices.insert(
                0,
                "Corrected for the search's optimism, R-squared is "
                f"{self.corrected_r_squared:.3f}.",
            )
        else:
            notices.append("inclusion() repeats the search on bootstrap resamples (--reps).")
        rule = (
            f"p-values at {formats.level(rules.alpha)} ({self.search.estimates.covariance.label})"
            if rules.criterion == "p"
            else shown.upper()
        )
        way = {"both": "Stepwise"}.get(rules.method, rules.method.title())
        return Document(
            f"{way} selection",
            [*blocks, Bullets(notices)],
            f"By {rule}, on {self.search.fit.n:,} rows",
        )

    def chart(self) -> Chart:
        found = self.records()
        names = [f"{action} {term or ''}" for action, term in zip(found["action"], found["term"])]
        x, y = np.asarray(found["adj_r_squared"]), np.arange(len(names))
        panel = Panel([Line(x, y), Points(x, y, "fit")], "adjusted R-squared", categories=names)
        return Chart([panel], "Adjusted R-squared at each step of the search.")


def select(
    estimates: Estimates,
    method: str,
    criterion: str,
    alpha: float,
    keep: str | Sequence[str],
    reps: int | None,
    seed: Any,
) -> Selection:
    fit, formula = estimates.fit, estimates.fit.design.formula
    if not formula.intercept:
        raise SlopewiseError(
            "Without an intercept, dropping one term recodes the others. Select with an intercept."
        )
    rules = Rules(
        choose("method", method, ["backward", "forward", "both"]),
        choose("criterion", criterion, ["p", "aic", "bic"]),
        proportion("alpha", alpha, 0.05),
        frozenset(
            find_term(fit.design, name) for name in ([keep] if isinstance(keep, str) else keep)
        ),
    )
    if reps is None:
        refits = 1 if fit.traits.projects else len(formula.terms) ** 2
        if rules.criterion == "p" and not estimates.is_classical:
            refits += len(formula.terms) * (1 if rules.method == "backward" else 2)
        seconds = refits * (0.002 + fit.n * fit.rank * 3e-8) + len(formula.terms) ** 2 * 4e-5
        reps = next((count for count in (200, 100, 50) if count * seconds <= 3), 0)
    search = Search(estimates, rules)
    return Selection(
        search, search.path(), whole_number("reps", reps, 0, 100_000), checked_seed(seed)
    )
