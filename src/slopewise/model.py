"""The fitted model that users hold: a thin facade over the analyses.

Each analysis is imported on first use, so that a plain fit starts fast.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise.covariance.choice import choose_se, covariance_of, ignored_dependence
from slopewise.design.design import Design, Specification
from slopewise.document import files
from slopewise.document.blocks import Document
from slopewise.errors import SlopewiseError, counted, listing, proportion, warn_about
from slopewise.fitting.fit import Estimator, Fit
from slopewise.fitting.refit import refit
from slopewise.inference.cases import by_case
from slopewise.inference.estimates import Estimates
from slopewise.inference.hypotheses import HypothesisTest, linear_test, loose
from slopewise.inference.overview import glance
from slopewise.numerics import Array
from slopewise.report.summary import odds_ratios, summary
from slopewise.resampling.engine import DEFAULT_REPS
from slopewise.result import Printable
from slopewise.sources.files import Reading, open_table
from slopewise.sources.frames import Records, to_frame
from slopewise.sources.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from slopewise.diagnostics.conditions import Checks
    from slopewise.diagnostics.fitted_spread import FittedSpread
    from slopewise.diagnostics.influence import Influence
    from slopewise.diagnostics.sensitivity import WithAndWithout
    from slopewise.inference.anova import Anova
    from slopewise.inference.effects import Effects
    from slopewise.inference.means import Means
    from slopewise.report.words import Explanation
    from slopewise.resampling.bootstrap import Bootstrap
    from slopewise.resampling.calibration import Calibration
    from slopewise.resampling.permutation import PermutationTest
    from slopewise.resampling.side_by_side import Inference
    from slopewise.selection.boxcox import BoxCox
    from slopewise.selection.stepwise import Selection

# Names that users bring from statsmodels.
_INSTEAD = {
    "summary": "print(model)",
    "fit": "it as it is: it is already fitted",
    "cov_params": "vcov()",
    **dict.fromkeys(["conf_int", "bse", "pvalues", "tvalues"], "tidy()"),
    **dict.fromkeys(["resid", "residuals", "fittedvalues"], "augment()"),
    **dict.fromkeys(["rsquared", "rsquared_adj", "aic", "bic", "nobs"], "glance()"),
}


class Coefficients(dict[str, float]):
    """Coefficients by name. Spaces in a name, and ^ for **, make no difference."""

    def __missing__(self, name: str) -> float:
        for known, value in self.items():
            if loose(known) == loose(str(name)):
                return value
        raise KeyError(name)


@dataclass(frozen=True, eq=False, repr=False)
class Model(Printable):
    """A fit from `ols`, `logit` or `lad`. It never changes, and prints as its summary."""

    estimates: Estimates

    @classmethod
    def fitted(
        cls, estimator: Estimator, design: Design, se: str | None, lags: int | None, level: float
    ) -> "Model":
        name, level = (
            choose_se(estimator, design.specification, se, lags),
            proportion("level", level, 0.95),
        )
        fit = estimator.solve(design)
        model = cls(Estimates(fit, covariance_of(fit, name, lags), level))
        warn_about(model._notices)
        return model

    if not TYPE_CHECKING:  # it would hide misspelt names from type checkers

        def __getattr__(self, name: str) -> Any:
            advice = f" Use {_INSTEAD[name]}." if name in _INSTEAD else ""
            raise AttributeError(f"A model has no {name!r}.{advice}", name=name, obj=self)

    @property
    def _fit(self) -> Fit:
        return self.estimates.fit

    @property
    def _notices(self) -> tuple[str, ...]:
        design, covariance = self._fit.design, self.estimates.covariance
        left_out = design.table.row_labels(np.array(design.specification.excluded, int)).tolist()
        asked = [
            f"Left out {counted(len(left_out), 'row')} on request: {listing(left_out)}."
        ] * bool(left_out)
        ignored = ignored_dependence(design.specification, covariance.name)
        return (*design.notices, *asked, *self._fit.notices, *covariance.notices, *ignored)

    @property
    def notices(self) -> list[str]:
        """Sentences about dropped rows, aliased terms, guesses made in reading, and so on."""
        return [str(notice) for notice in self._notices]

    @property
    def formula(self) -> str:
        """The formula, with every term written out."""
        return str(self._fit.design.formula)

    @property
    def params(self) -> dict[str, float]:
        """The coefficients by name; NaN for an aliased one."""
        return Coefficients(zip(self._fit.design.names, self._fit.estimates.tolist()))

    def vcov(self) -> Array:
        """The coefficients' covariance matrix, in the order of `params`."""
        return self.estimates.vcov()

    def describe(self) -> Document:
        return summary(self.estimates, self._notices)

    def records(self, interval: str | None = None) -> Records:
        return {
            "term": list(self._fit.design.names),
            **self.estimates.coefficients_by(interval).records(),
        }

    def tidy(self, *, interval: str | None = None) -> Any:
        """One row for each coefficient. For `logit`, `interval` may be "wald" or "profile"."""
        return to_frame(self.records(interval), self.estimates.library)

    def glance(self) -> Any:
        """One row about the whole fit. Its F test follows the model's standard errors."""
        return to_frame(
            {name: [value] for name, value in glance(self.estimates).items()},
            self.estimates.library,
        )

    def augment(self) -> Any:
        """One row for each fitted row: its fitted value, residual, leverage and influence."""
        from slopewise.diagnostics.measures import row_measures

        fit = self._fit
        return fit.tabulate(lambda rows, names: {"row": names, **row_measures(fit, rows)})

    def odds_ratios(self, *, interval: str | None = None) -> Any:
        """For `logit`, each coefficient and its interval as a ratio of odds."""
        if self._fit.traits.has_errors:
            raise SlopewiseError(
                "Odds ratios are for a yes/no response, fitted with sw.logit. Use effects()."
            )
        found = self.estimates.coefficients_by(interval)
        return to_frame(
            {"term": list(self._fit.design.names), **odds_ratios(found), "p_value": found.p_value},
            self.estimates.library,
        )

    def with_se(self, se: str, *, lags: int | None = None, level: float | None = None) -> "Model":
        """The same fit with other standard errors, or another confidence level."""
        fit = self._fit
        name = choose_se(fit.estimator, fit.design.specification, se, lags)
        level = self.estimates.level if level is None else proportion("level", level, 0.95)
        model = Model(Estimates(fit, covariance_of(fit, name, lags), level))
        warn_about(notice for notice in model._notices if notice not in self._notices)
        return model

    def _refitted(self, specification: Specification, table: Table) -> "Model":
        model = Model(self.estimates.refitted(refit(self._fit, specification, table)))
        warn_about(notice for notice in model._notices if notice not in self._notices)
        return model

    def without(self, rows: Any, *, label: str | None = None) -> "Model":
        """Refit without some rows: their names, a mask, a condition such as "x > 30", or, with
        `label`, values of that column."""
        from slopewise.design.naming import positions_of

        design = self._fit.design
        excluded = {
            *design.specification.excluded,
            *positions_of(design.table, rows, label).tolist(),
        }
        return self._refitted(
            replace(design.specification, excluded=tuple(sorted(excluded))), design.table
        )

    def with_and_without(self, rows: Any, *, label: str | None = None) -> "WithAndWithout":
        """The fit with and without rows chosen as for `without`, and what changes."""
        from slopewise.design.naming import positions_of
        from slopewise.diagnostics.influence import Influence

        design = self._fit.design
        kept = design.rows_at(positions_of(design.table, rows, label))
        if not 0 < len(kept) < design.n:
            raise SlopewiseError(
                f"That chooses {len(kept):,} of the {design.n:,} fitted rows. Choose some, but "
                "not all."
            )
        return Influence.of(self.estimates, label).without(kept)

    def variance_function(self) -> "FittedSpread":
        """The fitted standard deviation of each row's error."""
        from slopewise.diagnostics.fitted_spread import FittedSpread

        return FittedSpread.of(self._fit)

    def reweighted(self) -> "Model":
        """Refit with weights from `variance_function()`, keeping the kind of standard errors."""
        design, name = self._fit.design, "1 / fitted variance"
        table = design.table.with_column(name, self.variance_function().weights_by_position())
        return self._refitted(replace(design.specification, weights=name), table)

    def predict(self, new: Any = None, *, interval: str | None = None, scale: str = "model") -> Any:
        """One row for each row of `new`, which by default is the model's own table.

        `interval` is "mean" or "prediction". `scale="original"` undoes a transform of the
        response, and for `logit`, `scale="link"` gives log-odds instead of probabilities.
        """
        from slopewise.inference.prediction import Predictor

        design = self._fit.design
        table = design.table if new is None else open_table(new, design.formula.predictors)
        predictor = Predictor.of(self.estimates, table, interval, scale)
        if (lazy := predictor.lazily(table)) is not None:
            warn_about(predictor.notices)
            return lazy
        records, notices = predictor(table)
        warn_about(notices)
        # A dict or a file belongs to no library, so it takes the model's.
        plain = isinstance(new, Mapping | list | str | os.PathLike | Reading)
        library = self.estimates.library if plain else table.library
        index = table.index if table.library == "pandas" else None
        return table.as_given(to_frame(records, library, index))

    def test(
        self, hypothesis: str | Sequence[str], *, alternative: str | None = None
    ) -> HypothesisTest:
        """Test "x = 0.15", "x > 0", "a = b, c = 0", or by its name that a whole term is zero."""
        return linear_test(self.estimates, hypothesis, alternative)

    def anova(self, *, type: int | str = 2) -> "Anova":
        """Tests of whole terms, of type 1, 2 or 3, or "overall" of the regression."""
        from slopewise.inference.anova import anova

        return anova(self.estimates, type)

    def effects(self) -> "Effects":
        """Each predictor's average effect, in the response's own units."""
        from slopewise.inference.effects import effects

        return effects(self.estimates)

    def means(self, factor: str | Sequence[str], *, adjust: str = "tukey") -> "Means":
        """Level means and their contrasts; `adjust` may be "holm", "bonferroni" or "none"."""
        from slopewise.inference.means import level_means

        return level_means(self.estimates, factor, adjust)

    def bootstrap(
        self,
        method: str | None = None,
        *,
        reps: int = DEFAULT_REPS,
        seed: Any = None,
        weights: str | None = None,
        block_length: int | None = None,
    ) -> "Bootstrap":
        """Resample, by default in "pairs" or as suits the model's clusters or time order.

        The other methods are "residual", "wild", "parametric", "cluster", "wild_cluster" and
        "block". For the wild ones, `weights` is "rademacher" or "webb".
        """
        from slopewise.resampling.bootstrap import bootstrap

        result = bootstrap(by_case(self.estimates), method, reps, seed, weights, block_length)
        warn_about(result.notices)
        return result

    def permutation_test(
        self,
        term: str | Sequence[str] | None = None,
        *,
        reps: int = DEFAULT_REPS,
        seed: Any = None,
        alternative: str = "two-sided",
        within: str | None = None,
    ) -> "PermutationTest":
        """Test a term, a list of them, "each" one, or by default the whole model.

        Rows move only `within` the levels of that column, if it is given.
        """
        from slopewise.resampling.permutation import permutation_test

        return permutation_test(by_case(self.estimates).fit, term, reps, seed, alternative, within)

    def inference(self, *, reps: int | None = None, seed: Any = None) -> "Inference":
        """Classical, robust, bootstrap and permutation results side by side, with a verdict."""
        from slopewise.resampling.side_by_side import side_by_side

        return side_by_side(self.estimates, reps, seed)

    def calibrate(
        self, *, methods: Sequence[str] | None = None, reps: int | None = None, seed: Any = None
    ) -> "Calibration":
        """How often each kind of interval would cover, on data simulated to be like these."""
        from slopewise.resampling.calibration import calibrate

        return calibrate(by_case(self.estimates), methods, reps, seed)

    def check(self, **study: Any) -> "Checks":
        """Grade each condition by its size and its consequence.

        State what the data cannot show with `random_sample`, `population_size`, `census`,
        `population`, `randomized` or `time`. `label` is a column that names the rows.
        """
        from slopewise.diagnostics.conditions import check
        from slopewise.diagnostics.findings import Study

        return check(self.estimates, Study.of(study))

    def influence(self, *, label: str | None = None) -> "Influence":
        """Unusual rows, named by the column `label`, and what happens without them."""
        from slopewise.diagnostics.influence import Influence

        return Influence.of(self.estimates, label)

    def boxcox(self, *, family: str | None = None) -> "BoxCox":
        """The power of the response that suits this regression, and the formula to refit."""
        from slopewise.selection.boxcox import boxcox

        return boxcox(self._fit, self.estimates.level, family)

    def select(
        self,
        method: str = "backward",
        *,
        criterion: str = "p",
        alpha: float = 0.05,
        keep: str | Sequence[str] = (),
        reps: int | None = None,
        seed: Any = None,
    ) -> "Selection":
        """Search "backward", "forward" or "both" ways, by "p", "aic" or "bic".

        Terms in `keep` always stay. The search is repeated on `reps` bootstrap resamples.
        """
        from slopewise.selection.stepwise import select

        return select(self.estimates, method, criterion, alpha, keep, reps, seed)

    def explain(self, *, row: Any = None, **study: Any) -> "Explanation":
        """The model in plain words, with the residual of `row` if one is named.

        Takes the options of `check`, and `labels` and `units`: dicts by column.
        """
        from slopewise.diagnostics.findings import Study
        from slopewise.report.words import explain

        return explain(self.estimates, Study.of(study), row)

    def plot(
        self, kind: str = "fit", *, ax: Any = None, label: str | None = None, seed: Any = None
    ) -> "Figure":
        """A Matplotlib figure of the given kind; docs/diagnostics.md shows them.

        `label` names rows in the "influence" plot. A "lineup" figure has the real panel's
        number as its attribute `answer`.
        """
        from slopewise.report.gallery import plot

        return plot(self.estimates, kind, ax, label, seed)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        seed: Any = None,
        reps: int | None = None,
        **study: Any,
    ) -> Path:
        """Write the whole analysis as .html, .md or .tex. Takes the options of `explain`."""
        from slopewise.diagnostics.findings import Study
        from slopewise.report.full import full_report

        target = files.check_report_target(path, self._fit.design.table.files)
        files.save(
            full_report(
                self.estimates, self._notices, Study.of(study), reps, seed, target.name
            ).document,
            target,
        )
        return target
