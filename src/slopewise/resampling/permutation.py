"""Permutation tests of a coefficient, a term, several terms or the whole model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Panel, Rule
from slopewise.document.summaries import histogram
from slopewise.errors import SlopewiseError, choose, quoted
from slopewise.fitting.fit import Fit
from slopewise.inference.hypotheses import columns_of
from slopewise.numerics import Array
from slopewise.numerics.distributions import ALTERNATIVES
from slopewise.resampling.arrangements import Arrangements
from slopewise.resampling.engine import (
    checked_reps,
    checked_seed,
    run,
    share_error,
    simulated_p,
    tail_count,
)
from slopewise.resampling.null_statistics import FreedmanLane, Null, design_traits, score_null
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

WHOLE_MODEL = "whole model"


@dataclass(frozen=True, repr=False)
class PermutationTest(Result):
    terms: list[str]
    statistics: Array
    df: Array
    nulls: list[Array]
    exact: list[bool]
    p_values: Array
    p_adjusted: Array
    alternative: str
    method: str
    seed: int
    library: Library
    notices: tuple[str, ...] = ()

    @property
    def draws(self) -> Array:
        """The statistic for each rearrangement; several terms get a column each."""
        return self.nulls[0] if len(self.nulls) == 1 else np.column_stack(self.nulls)

    @property
    def reps(self) -> int:
        return len(self.nulls[0])

    def records(self) -> Records:
        return {
            "term": self.terms,
            "statistic": self.statistics,
            "p_value": self.p_values,
            "p_adjusted": self.p_adjusted,
            "df": self.df,
            "simulation_error": np.where(self.exact, 0.0, share_error(self.p_values, self.reps)),
            "reps": np.full(len(self.terms), self.reps),
            "exact": self.exact,
        }

    def describe(self) -> Document:
        columns = [
            Column("term", self.terms, "text"),
            Column(
                "statistic",
                [f"{'t' if df == 1 else 'F'} = {s:.2f}" for s, df in zip(self.statistics, self.df)],
            ),
            Column("p", self.p_values, "p"),
            Column(
                "simulation error", [f"{error:.4f}" for error in self.records()["simulation_error"]]
            ),
        ]
        if len(self.terms) > 1:
            columns.append(Column("p adjusted (max-t)", self.p_adjusted, "p"))
        ways = (
            f"all {self.reps:,} arrangements"
            if all(self.exact)
            else f"{self.reps:,} random arrangements, seed {self.seed}"
        )
        side = "" if self.alternative == "two-sided" else f"; one-sided ({self.alternative})"
        return Document(
            "Permutation test",
            [Table(columns), Bullets(self.notices)],
            f"Method: {self.method}; {ways}{side}",
        )

    def chart(self) -> Chart:
        panels = [
            Panel(
                [histogram(null, trim=0.0005), Rule(observed, True, "alert", "observed")],
                "t if there were no association" if df == 1 else "F if there were no association",
                title=term,
                y_ticks=False,
            )
            for term, null, observed, df in zip(
                self.terms[:24], self.nulls, self.statistics, self.df
            )
        ]
        return Chart(
            panels, "The statistic over rearrangements of the data, and its observed value."
        )


def _strata(fit: Fit, within: str | None) -> Array:
    if within is None:
        return np.zeros(fit.n, np.intp)
    positions, table = fit.design.whole(Role.POSITION), fit.design.table
    codes = table.column(within, "labels").codes[positions]  # type: ignore[union-attr]
    if codes.min() < 0:
        raise SlopewiseError(
            f"The strata {quoted(within)} are missing in row "
            f"{table.row_label(positions[codes.argmin()])}. Fill the cell, or leave the row out."
        )
    return np.unique(codes, return_inverse=True)[1]


def _hypotheses(fit: Fit, terms: str | Sequence[str] | None) -> dict[str, Array]:
    design = fit.design
    if terms is None:
        return {WHOLE_MODEL: np.arange(design.formula.intercept, len(design.names))}
    if terms == "each" and "each" not in design.names:
        terms = [
            term.name
            for term in design.formula.terms
            if not fit.basis.aliased[design.coding.spans[term]].all()
        ]
    found = {
        name: columns_of(design, name) for name in ([terms] if isinstance(terms, str) else terms)
    }
    if not found or any(design.names[columns[0]] == "Intercept" for columns in found.values()):
        raise SlopewiseError(
            "Rearranging rows cannot test the intercept. Name a predictor, or use test()."
        )
    return found


def _nulls(
    fit: Fit, hypotheses: dict[str, Array], seed: int, reps: int, strata: Array
) -> list[Null]:
    specification = fit.design.specification
    if specification.time and not specification.cluster:
        raise SlopewiseError(
            f"Permuting would break the time order of {quoted(specification.time)} and overstate "
            "the evidence. Use bootstrap(), which draws blocks, or test()."
        )
    if fit.traits.projects and not specification.cluster:
        engine = FreedmanLane.of(
            fit, Arrangements.of(seed, reps, strata, lambda: design_traits(fit))
        )
        return [engine.null(columns, name) for name, columns in hypotheses.items()]
    nulls = [
        score_null(fit, columns, name, seed, reps, strata) for name, columns in hypotheses.items()
    ]
    if len({null.count for null in nulls}) > 1:
        raise SlopewiseError(
            "These terms are rearranged in different ways. Test them one at a time."
        )
    return nulls


def _extremity(draws: Array, observed: float, df: int, alternative: str, centred: bool) -> Array:
    """How extreme the observed value, then each draw, is."""
    values = np.r_[observed, draws]
    if df > 1 or alternative == "greater":
        return values
    return -values if alternative == "less" else np.abs(values - centred * values.mean())


def _step_down(sizes: Array, exact: bool) -> Array:
    """Westfall and Young's adjusted p-values. Each row is observed, then drawn."""
    order, reps = np.argsort(sizes[:, 0]), sizes.shape[1] - 1
    largest = np.maximum.accumulate(sizes[order, 1:], axis=0)
    counts = np.array([tail_count(row, sizes[k, 0]) for row, k in zip(largest, order)])
    counts = np.maximum.accumulate(counts[::-1])[::-1][np.argsort(order)]
    return counts / reps if exact else simulated_p(counts, reps)


def permutation_test(
    fit: Fit,
    terms: str | Sequence[str] | None,
    reps: int,
    seed: Any,
    alternative: str,
    within: str | None,
) -> PermutationTest:
    hypotheses, seed = _hypotheses(fit, terms), checked_seed(seed)
    alternative = choose("alternative", alternative, ALTERNATIVES)
    fit.design.hold(
        "A permutation test", "Use test(), or bootstrap(), which streams.", 4 * fit.rank + 8
    )
    nulls = _nulls(fit, hypotheses, seed, checked_reps(reps, len(hypotheses)), _strata(fit, within))
    if alternative != "two-sided" and any(null.df > 1 for null in nulls):
        raise SlopewiseError(
            "A test of several coefficients has no direction. Name one, or leave alternative out."
        )
    draws = [run(null.replicated, null.count, null.batch, "permutations") for null in nulls]
    sizes = np.array(
        [
            _extremity(d, n.observed, n.df, alternative, within is not None and not n.exact)
            for d, n in zip(draws, nulls)
        ]
    )
    p_values = np.concatenate(
        [_step_down(row[None], null.exact) for row, null in zip(sizes, nulls)]
    )
    df = np.array([null.df for null in nulls])
    if len(set(df)) > 1:  # Wilson and Hilferty's cube root puts t and F on one scale
        f_ratio, k = np.where(df[:, None] == 1, sizes**2, sizes), 2 / (9 * df[:, None])
        sizes = (np.cbrt(f_ratio) - 1 + k) / np.sqrt(k)
    method = "; ".join(dict.fromkeys(null.method for null in nulls))
    return PermutationTest(
        list(hypotheses),
        np.array([null.observed for null in nulls]),
        df,
        draws,
        [null.exact for null in nulls],
        p_values,
        np.maximum(_step_down(sizes, nulls[0].exact), p_values),
        alternative,
        method + (f"; within {within}" if within and "flipped" not in method else ""),
        seed,
        fit.design.table.library,
    )
