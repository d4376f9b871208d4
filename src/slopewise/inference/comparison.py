"""Models side by side, with a test wherever one is nested in the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.document import formats
from slopewise.document.blocks import Block, Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Intervals, Mark, Panel, Rule
from slopewise.errors import Caution, SlopewiseError
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.estimates import (
    UNTESTABLE,
    Estimates,
    JointTest,
    likelihood_ratio,
    untestable,
)
from slopewise.inference.overview import glance
from slopewise.numerics import Array
from slopewise.result import Result
from slopewise.sources.frames import Library, Records, to_frame

_FOOTER = {
    "n": ("rows", "count"),
    "r_squared": ("R-squared", "number"),
    "adj_r_squared": ("adjusted R-squared", "number"),
    "sigma": ("residual SD", "number"),
    "aic": ("AIC", "precise"),
    "bic": ("BIC", "precise"),
}


def _same(a: Fit, b: Fit, role: Role) -> bool:
    first, second = (
        fit.design.digest([role]) if role in fit.design.head(0).values else None for fit in (a, b)
    )
    return first == second


def _obstacle(a: Fit, b: Fit) -> str | None:
    same_table = a.design.table.size == b.design.table.size
    if a.n != b.n or (same_table and not _same(a, b, Role.POSITION)):
        return (
            f"they were fitted to different rows ({a.n:,} and {b.n:,}). Drop the rows that have "
            "missing values in either model's columns, and fit both again"
        )
    if not _same(a, b, Role.RESPONSE):
        named_alike = a.design.response.name == b.design.response.name
        return "they were fitted to different rows" if named_alike else "their responses differ"
    if a.estimator != b.estimator or not _same(a, b, Role.WEIGHTS):
        return "they differ in their weights or in the kind of fit"
    return None


def _added_directions(small: Fit, large: Fit) -> Array | None:
    """The directions that `large` adds, or None if it does not contain `small`."""

    shares_columns = set(small.design.predictors) <= set(large.design.predictors)
    if not (recoded := shares_columns and (small.design.streams or large.design.streams)):
        for fit in (small, large):
            fit.design.hold("Comparing models with different columns")

    def step(rows: Rows) -> tuple[Array, Array]:
        block = rows.block
        x = small.design.matrix(
            small.design.encoding.changed(block, {}) if recoded else small.design.take(block.places)
        )
        z = small.basis.whitening.T @ (x - small.basis.shift[:, None])
        own = large.design.matrix(rows.block, large.basis.shift)
        # Weight the smaller model's columns as the larger model weights its rows.
        plain = np.linalg.norm(large.basis.whitening.T @ own, axis=0)
        z *= np.sqrt(rows.leverage) / np.where(plain > 0, plain, 1.0)
        return rows.z @ z.T, np.square(z).sum(axis=1)

    overlap, lengths = large.fold(step)
    if np.any(np.square(overlap).sum(axis=0) < lengths * (1 - 1e-9)):
        return None
    return np.linalg.svd(overlap)[0][:, small.rank :].T


def _nested_test(first: Estimates, second: Estimates) -> JointTest | str:
    """The test of the terms that one model adds to the other, or why there is none."""
    small, large = sorted([first, second], key=lambda estimates: estimates.fit.rank)
    if obstacle := _obstacle(small.fit, large.fit):
        return obstacle
    added = _added_directions(small.fit, large.fit)
    if added is None:
        return "neither is nested in the other. Compare their AIC or BIC"
    if not len(added):
        return "they give the same fitted values"
    if large.tests_by_likelihood and not large.profiles:
        return likelihood_ratio(small.fit.deviance - large.fit.deviance, len(added))
    test = large.wald(added, large.fit.coordinates)
    return UNTESTABLE if np.isnan(test.p_value) else test


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """`tidy()` has a row for each model, tested against the one before; see `coefficients()`."""

    models: Sequence[Estimates]
    names: list[str]
    tests: Sequence[JointTest | None]
    library: Library
    notices: tuple[str, ...] = ()

    def records(self) -> Records:
        glances = [glance(model, tested=False) for model in self.models]
        tests = [test or untestable(0) for test in self.tests]
        return {
            "model": self.names,
            "formula": [str(model.fit.design.formula) for model in self.models],
            **{key: np.array([g[key] for g in glances]) for key in [*_FOOTER, "df_residual"]},
            "df": np.array([test.df or np.nan for test in tests]),
            "df_denominator": np.array([test.df_denominator for test in tests], float),
            "statistic": np.array(
                [t.statistic * (t.df if np.isinf(t.df_denominator) else 1) for t in tests]
            ),
            "p_value": np.array([test.p_value for test in tests]),
        }

    def coefficients(self) -> Any:
        """Every model's `tidy()`, stacked."""
        parts = [model.coefficients.records() for model in self.models]
        terms = [model.fit.design.names for model in self.models]
        stacked: Records = {
            "model": [name for name, own in zip(self.names, terms) for _ in own],
            "term": [term for own in terms for term in own],
            **{key: np.concatenate([part[key] for part in parts]) for key in parts[0]},
        }
        return to_frame(stacked, self.library)

    def _terms(self) -> list[str]:
        return list(dict.fromkeys(name for m in self.models for name in m.fit.design.names))

    def describe(self) -> Document:
        terms, found = self._terms(), self.records()
        footer = {key: value for key, value in _FOOTER.items() if np.isfinite(found[key]).any()}
        labels = [
            "response",
            *(cell for term in terms for cell in (term, "")),
            *(w for w, _ in footer.values()),
        ]
        columns = [Column("", labels, "text")]
        for k, model in enumerate(self.models):
            own, cells = model.coefficients, [model.fit.design.response.name]
            at = {name: j for j, name in enumerate(model.fit.design.names)}
            for j in map(at.get, terms):
                cells += (
                    ["", ""]
                    if j is None
                    else [
                        formats.number(own.estimate[j], 4),
                        f"({formats.number(own.std_error[j])})",
                    ]
                )
            cells += [formats.FORMATS[style](found[key][k]) for key, (_, style) in footer.items()]  # type: ignore[index]
            columns.append(Column(self.names[k], cells))
        methods = "; ".join(dict.fromkeys(model.covariance.label for model in self.models))
        tested = [
            f"{self.names[k]} against {self.names[k - 1]}: {test}."
            for k, test in enumerate(self.tests)
            if test
        ]
        blocks: list[Block] = [Table(columns), Bullets([*tested, *self.notices])]
        return Document("Models compared", blocks, f"Standard errors in brackets: {methods}")

    def chart(self) -> Chart:
        terms = [term for term in self._terms() if term != "Intercept"] or ["Intercept"]
        marks: list[Mark] = [Rule(0, vertical=True)]
        for k, model in enumerate(self.models):
            names = model.fit.design.names
            shown = np.array([j for j, name in enumerate(names) if name in terms], int)
            at = np.array([terms.index(names[j]) for j in shown]) + 0.6 * (
                (k + 0.5) / len(self.models) - 0.5
            )
            own = model.coefficients.take(shown)
            marks.append(Intervals(at, own.estimate, own.conf_low, own.conf_high, k, self.names[k]))
        return Chart(
            [Panel(marks, "coefficient", categories=terms)],
            "Each model's coefficients and intervals.",
        )


def compare(
    models: Sequence[Estimates], names: Sequence[str] | None, test: bool | None
) -> Comparison:
    """With `test=None`, models that cannot be tested are still shown, with the reason."""
    labels = [f"({k + 1})" for k in range(len(models))] if names is None else list(map(str, names))
    if len(labels) != len(models):
        raise SlopewiseError(
            f"There are {len(models)} models but {len(labels)} names. Give one each."
        )
    tests: list[JointTest | None] = [None]
    notices = []
    for k in range(1, len(models)):
        outcome = None if test is False else _nested_test(models[k - 1], models[k])
        if isinstance(outcome, str):
            message = f"Cannot test {labels[k]} against {labels[k - 1]}: {outcome}."
            if test:
                raise SlopewiseError(message)
            notices.append(Caution(message) if "different rows" in outcome else message)
        tests.append(outcome if isinstance(outcome, JointTest) else None)
    if any(_obstacle(models[0].fit, model.fit) for model in models):
        notices.append(
            "R-squared, AIC and BIC compare only models of one response on the same rows."
        )
    return Comparison(models, labels, tests, models[0].library, tuple(notices))
