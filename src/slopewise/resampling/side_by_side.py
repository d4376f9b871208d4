"""Theory and simulation for each term in one table, and whether they agree."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.covariance.choice import dependence
from slopewise.document import formats
from slopewise.document.blocks import Block, Bullets, Callout, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Intervals, Panel, Rule
from slopewise.errors import TooLarge, listing
from slopewise.fitting.fit import Fit
from slopewise.fitting.quantile import MANY_TIES
from slopewise.inference.cases import by_case, case_notices
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.resampling.bootstrap import INTERVALS, Bootstrap, bootstrap
from slopewise.resampling.engine import DEFAULT_REPS, affordable_reps, checked_seed, share_error
from slopewise.resampling.permutation import permutation_test
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

_FIELDS = ("std_error", "conf_low", "conf_high", "p_value")
_TOLERANCE = 1.2  # a standard error this far off moves 95% coverage to 90% or 98%
_MOST_PANELS = 24


@dataclass(frozen=True)
class Answer:
    """One method's results, each with a value for every coefficient."""

    label: str
    std_error: Array
    conf_low: Array
    conf_high: Array
    p_value: Array
    reps: int = 0

    def decisions(self, alpha: float) -> Array:
        """1 to reject, -1 not to, and 0 where simulation error or a near tie leaves it open."""
        margin = alpha / 10 + (2 * share_error(alpha, self.reps) if self.reps else 0)
        return (self.p_value < alpha - margin).astype(int) - (self.p_value > alpha + margin)


@dataclass(frozen=True, repr=False)
class Inference(Result):
    """`verdict` is the conclusion in words, and `agree` whether all methods agree on the slopes."""

    estimates: Estimates
    answers: dict[str, Answer]
    headline: str
    resampled: Bootstrap | None
    seed: int
    notices: tuple[str, ...] = ()

    @property
    def library(self) -> Library:
        return self.estimates.library

    def _ratio(self, method: str, base: str = "classical") -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.answers[method].std_error / self.answers[base].std_error

    def _spread_differs(self, method: str, base: str = "classical") -> Array:
        reps = self.answers[method].reps
        with np.errstate(divide="ignore"):
            return np.abs(np.log(self._ratio(method, base))) > np.log(_TOLERANCE) + (
                2 / reps**0.5 if reps else 0
            )

    def _split(self, methods: Iterable[str]) -> Array:
        alpha = 1 - self.estimates.level
        decisions = np.array([self.answers[method].decisions(alpha) for method in methods])
        return (decisions.max(axis=0) == 1) & (decisions.min(axis=0) == -1)

    @property
    def conclusion_differs(self) -> Array:
        # A test that ignores stated clusters or time order is not valid, so it gets no vote.
        ignored = dependence(self.estimates.fit.design.specification) and self.headline == "robust"
        return self._split(m for m in self.answers if not (ignored and m == "classical"))

    @property
    def _misled(self) -> str:
        """The terms on which a classical test that has no vote concludes otherwise."""
        return self._named(self._split(self.answers) & ~self.conclusion_differs)

    @property
    def differs(self) -> Array:
        spreads = [self._spread_differs(method) for method in self.answers]
        return np.any([self.conclusion_differs, *spreads], axis=0) & (not self.estimates.fit.exact)

    @property
    def agree(self) -> bool:
        return not self.differs[self.estimates.fit.slopes].any()

    def _named(self, flagged: Array) -> str:
        fit = self.estimates.fit
        return listing((fit.design.names[k] for k in fit.slopes if flagged[k]), most=4)

    def _cause(self, k: int) -> str:
        fit = self.estimates.fit
        if tied := dependence(fit.design.specification):
            return (
                f"dependence {'within clusters' if tied == 'cluster' else 'over time'}, or "
                "unequal spread"
            )
        if any(MANY_TIES in notice for notice in fit.notices):
            return f"that many rows {MANY_TIES}"
        if robust_estimates(self.estimates).coefficients.df[k] < min(10, fit.n / 5):
            return "that a few rows carry most of the information"
        if self._spread_differs("robust")[k]:
            if not fit.traits.has_errors:
                return "a curved relationship or a few extreme rows"
            can_bend = any(not variable.levels for variable in fit.design.variables)
            return "unequal spread" + " or curvature" * can_bend
        if self.conclusion_differs[k]:
            return "evidence that is close to the threshold"
        return "skewed or outlying values in a small sample"

    @property
    def brief(self) -> str:
        """The verdict for a reader who is not a statistician."""
        if self.agree:
            return self.verdict
        if changed := self._named(self.conclusion_differs):
            return f"For {changed}, some methods find a clear association and others do not."
        if self._misled:
            return (
                f"Textbook formulas, which take the rows to be unrelated, would change the "
                f"conclusion for {self._misled}. The intervals above are robust ones."
            )
        is_misjudged = self._spread_differs("robust")
        if self.resampled:  # unless resampling points the other way
            is_misjudged &= (self._ratio("robust") > 1) == (self._ratio("bootstrap") > 1)
        if not (misjudged := self._named(is_misjudged)):
            return (
                f"Resampling and theory differ on the uncertainty of {self._named(self.differs)}, "
                "though no conclusion changes."
            )
        shown = (
            "robust ones, which allow for that"
            if self.headline == "robust"
            else "the textbook ones, so prefer the robust ones below"
        )
        return (
            f"Textbook formulas misjudge the uncertainty of {misjudged}, though "
            f"no conclusion changes. The intervals above are {shown}."
        )

    @property
    def verdict(self) -> str:
        fit, simulated = self.estimates.fit, self.resampled is not None
        who = "Theory and simulation" if simulated else "The classical and robust formulas"
        if fit.exact:
            return "The fit is perfect, so there is no uncertainty for any method to measure."
        if self.agree and self._misled:
            return (
                f"{who} nearly agree. For {self._misled}, only the classical test, which takes "
                "the rows to be unrelated, concludes otherwise."
            )
        if self.agree:
            return f"{who} agree, so the choice of method does not change the answer."
        ratios = self._ratio("bootstrap" if simulated else "robust")
        flagged = fit.slopes[self.differs[fit.slopes]]
        with np.errstate(divide="ignore"):
            worst = flagged[np.argmax(np.nan_to_num(np.abs(np.log(ratios[flagged]))))]
        sentences = [f"The methods disagree for {self._named(self.differs)}."]
        if abs(np.log(max(ratios[worst], 1e-9))) > np.log(1.1):
            sentences.append(
                f"{'Its' if len(flagged) == 1 else f'For {fit.design.names[worst]}, the'} "
                f"{'bootstrap' if simulated else 'robust'} standard error is "
                f"{formats.number(ratios[worst], 2)} times the classical one."
            )
        sentences.append(f"The likely cause is {self._cause(worst)}.")
        changed, alpha = (
            self._named(self.conclusion_differs),
            formats.level(1 - self.estimates.level),
        )
        if changed:
            sentences.append(f"For {changed}, passing the {alpha} threshold depends on the method.")
        if self._misled:
            sentences.append(
                f"For {self._misled}, only the classical test, which takes the rows to be "
                f"unrelated, concludes otherwise at the {alpha} level."
            )
        if not (changed or self._misled):
            sentences.append(f"No conclusion at the {alpha} level changes.")
        robust = self.answers["robust"].label
        if self.headline == "robust":
            sentences.append(f"Report the robust results ({robust}), as fixed in advance.")
        else:
            sentences.append(
                "The headline stays classical, as fixed in advance, but report the robust "
                f"results ({robust}) with it."
            )
        return " ".join(sentences)

    def records(self) -> Records:
        fit, differs = self.estimates.fit, self.differs
        cells = [
            (k, method)
            for k in range(len(fit.coefficients))
            for method, answer in self.answers.items()
            if method != "permutation" or np.isfinite(answer.p_value[k])
        ]
        return {
            "term": [fit.design.names[k] for k, _ in cells],
            "method": [method for _, method in cells],
            "estimate": np.array([fit.estimates[k] for k, _ in cells]),
            **{
                name: np.array([getattr(self.answers[m], name)[k] for k, m in cells])
                for name in _FIELDS
            },
            "headline": [method == self.headline for _, method in cells],
            "verdict": ["disagree" if differs[k] else "agree" for k, _ in cells],
        }

    def table(self) -> Table:
        found = self.records()
        first = [method == "classical" for method in found["method"]]
        tested = [method != "permutation" for method in found["method"]]
        bounds = zip(found["conf_low"], found["conf_high"])
        return Table(
            [
                Column("term", [t if own else "" for t, own in zip(found["term"], first)], "text"),
                Column(
                    "estimate",
                    [e if own else None for e, own in zip(found["estimate"], first)],
                    "precise",
                ),
                Column("method", found["method"], "text"),
                Column(
                    "std error",
                    [e if own else None for e, own in zip(found["std_error"], tested)],
                    spare=True,
                ),
                Column(
                    f"{formats.level(self.estimates.level)} interval",
                    [b if own else None for b, own in zip(bounds, tested)],
                    "interval",
                ),
                Column("p", found["p_value"], "p"),
            ]
        )

    def legend(self) -> list[str]:
        named = [
            f"{method}: {answer.label}"
            for method, answer in self.answers.items()
            if method != "classical"
        ]
        return [f"{text[0].upper()}{text[1:]}." for text in named]

    def describe(self) -> Document:
        verdict = Callout("good" if self.agree else "minor", "Verdict", [Paragraph(self.verdict)])
        blocks: list[Block] = [self.table(), verdict, Bullets([*self.legend(), *self.notices])]
        return Document(
            f"Theory and simulation: {self.estimates.fit.design.formula}",
            blocks,
            f"Seed {self.seed}",
        )

    def chart(self) -> Chart:
        fit = self.estimates.fit
        methods = [method for method in self.answers if method != "permutation"]
        panels = []
        for k in fit.slopes[:_MOST_PANELS]:
            marks: list[Any] = [Rule(0, vertical=True)]
            for place, method in enumerate(methods):
                answer, colour = self.answers[method], "fit" if method == self.headline else "data"
                found = fit.coefficients[[k]], answer.conf_low[[k]], answer.conf_high[[k]]
                marks.append(Intervals(np.array([place]), *found, colour))
            panels.append(Panel(marks, title=fit.design.names[k], categories=methods))
        return Chart(
            panels,
            f"Each method's {formats.level(self.estimates.level)} interval; the headline one is "
            "blue.",
        )


def _theory(estimates: Estimates) -> Answer:
    return Answer(
        estimates.covariance.label, *(getattr(estimates.coefficients, name) for name in _FIELDS)
    )


def _simulated(resampled: Bootstrap) -> Answer:
    found = dict(resampled.summary()[0])
    found["std_error"] = np.where(resampled.unseen > 0.01, np.nan, found["std_error"])
    label = (
        f"{resampled.scheme.label}, {resampled.reps:,} replicates, "
        f"{INTERVALS[resampled.default_interval]}"
    )
    return Answer(label, reps=resampled.reps, **{name: np.asarray(found[name]) for name in _FIELDS})


def _permuted(fit: Fit, reps: int, seed: int) -> Answer:
    p_value, missing = np.full((2, len(fit.coefficients)), np.nan)
    tests = [
        permutation_test(fit, fit.design.names[k], reps, seed, "two-sided", None)
        for k in fit.slopes
    ]
    p_value[fit.slopes] = [test.p_values[0] for test in tests]
    method = "; ".join(dict.fromkeys(test.method for test in tests))
    return Answer(
        f"{method}, {max(test.reps for test in tests):,} arrangements",
        missing,
        missing,
        missing,
        p_value,
        reps,
    )


def robust_estimates(estimates: Estimates) -> Estimates:
    """The model's own errors or, if those are classical, the robust ones that suit it."""
    if not estimates.is_classical:
        return estimates
    fit = estimates.fit
    wanted = {"cluster": "CR2", "time": "HAC", None: "HC2"}[dependence(fit.design.specification)]
    return estimates.using(
        wanted if wanted in fit.traits.standard_errors else fit.traits.standard_errors[0]
    )


@contextlib.contextmanager
def _unless_too_large(notices: list[str]) -> Iterator[None]:
    try:
        yield
    except TooLarge as error:
        notices.append(f"One method was left out. {error}")


def side_by_side(given: Estimates, reps: int | None, seed: Any) -> Inference:
    """Without `reps`, a large job gets fewer replicates, so that it takes seconds."""
    estimates = by_case(given)
    fit, seed = estimates.fit, checked_seed(seed)
    answers = {
        "classical": _theory(estimates.using("classical")),
        "robust": _theory(robust_estimates(estimates)),
    }
    notices, resampled = case_notices(given, estimates), None
    cost = fit.n * fit.traits.refit_cost
    if fit.traits.projects and fit.design.clusters:  # that bootstrap needs only each cluster's sums
        cost = min(cost, fit.design.clusters * fit.rank)
    drawn = reps or affordable_reps(cost * (fit.rank**2 + 100), 1.2e11)
    if drawn:
        with _unless_too_large(notices):
            resampled = bootstrap(estimates, None, drawn, seed)
            answers["bootstrap"] = _simulated(resampled)
            notices += [*resampled.notices, *resampled.summary()[1]]
    permuted = reps or affordable_reps(fit.n * len(fit.slopes) * (fit.rank + 20), 4e9)
    if dependence(fit.design.specification) == "time":
        notices.append("There is no permutation test, since that would break the time order.")
    elif permuted and fit.df_model and not fit.exact:
        with _unless_too_large(notices):
            answers["permutation"] = _permuted(fit, permuted, seed)
    if skipped := [
        name for name, count in (("bootstrap", drawn), ("permutation test", permuted)) if not count
    ]:
        notices.append(
            f"The {listing(skipped)} would be slow at this size. Pass reps= (--reps) to run all "
            "methods."
        )
    elif reps is None and min(drawn, permuted) < DEFAULT_REPS:
        notices.append(
            "The job is large, so it used fewer replicates than usual. Pass reps= (--reps) for "
            "more."
        )
    headline = "classical" if estimates.is_classical else "robust"
    return Inference(estimates, answers, headline, resampled, seed, tuple(notices))
