"""Comparing group means without assuming equal variances (Welch, 1947 and 1951)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.document.blocks import Block, Bullets, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Intervals, Panel
from slopewise.document.summaries import box_plots
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.common import numeric_response
from slopewise.inference.estimates import Inferred, JointTest, infer
from slopewise.inference.means import MAX_MEANS, adjusted, all_pairs, pair_table
from slopewise.numerics import Array
from slopewise.numerics.distributions import f_p_value
from slopewise.numerics.grouping import split_by
from slopewise.result import Result
from slopewise.sources.columns import Numbers, as_labels
from slopewise.sources.frames import Library, Records, to_frame


@dataclass(frozen=True, repr=False)
class GroupComparison(Result):
    """`tidy()` has Welch's test; `groups()`, `contrasts()` and `anova()` have the rest."""

    response: str
    factor: str
    levels: list[str]
    values: list[Array]
    means: Inferred
    pair_names: list[str]
    pairs: Inferred
    welch: JointTest
    classical: JointTest
    sums_of_squares: tuple[float, float]
    level: float
    library: Library
    notices: tuple[str, ...] = ()

    def records(self) -> Records:
        if len(self.levels) == 2:
            return {"test": ["Welch t"], "contrast": self.pair_names, **self.pairs.records()}
        return {"test": ["Welch F"], **{name: [value] for name, value in vars(self.welch).items()}}

    def _group_records(self) -> dict[str, Any]:
        sizes = np.array([len(group) for group in self.values])
        return {
            "level": self.levels,
            "n": sizes,
            "mean": self.means.estimate,
            "sd": self.means.std_error * np.sqrt(sizes),
            "conf_low": self.means.conf_low,
            "conf_high": self.means.conf_high,
        }

    def groups(self) -> Any:
        """Each group's size, mean, standard deviation and interval."""
        return to_frame(self._group_records(), self.library)

    def contrasts(self) -> Any:
        """Each later group minus each earlier one, adjusted by Games and Howell's method."""
        return to_frame({"contrast": self.pair_names, **self.pairs.records()}, self.library)

    def anova(self) -> Any:
        """The ordinary one-way table, which assumes equal variances."""
        test, sums = self.classical, np.array(self.sums_of_squares)
        df = np.array([test.df, int(test.df_denominator)])
        table: Records = {
            "term": [self.factor, "Residuals"],
            "sum_sq": sums,
            "df": df,
            "mean_sq": sums / df,
            "statistic": np.array([test.statistic, np.nan]),
            "p_value": np.array([test.p_value, np.nan]),
        }
        return to_frame(table, self.library)

    def describe(self) -> Document:
        found = self._group_records()
        columns = [
            Column(self.factor, self.levels, "text"),
            Column("n", found["n"], "count"),
            Column("mean", found["mean"], "precise"),
            Column("sd", found["sd"]),
            Column(f"{formats.level(self.level)} interval", self.means.bounds, "interval"),
        ]
        blocks: list[Block] = [Table(columns)]
        if len(self.levels) == 2:
            names = Column("difference", self.pair_names, "text")
            blocks.append(Table([names, *self.pairs.columns(self.level)], "Welch's t test"))
        else:
            blocks.append(Paragraph(f"Welch's test that all means are equal: {self.welch}."))
            caption = "Differences, adjusted by Games and Howell's method"
            blocks.append(pair_table(self.pair_names, self.pairs, caption, self.level))
        blocks.append(
            Paragraph(f"Ordinary ANOVA, which assumes equal variances: {self.classical}.")
        )
        return Document(f"{self.response} by {self.factor}", [*blocks, Bullets(self.notices)])

    def chart(self) -> Chart:
        found, label = self.means, f"mean, {formats.level(self.level)} interval"
        means = Intervals(
            np.arange(len(self.levels)),
            found.estimate,
            found.conf_low,
            found.conf_high,
            label=label,
        )
        panel = Panel(
            [*box_plots(self.values), means], self.response, self.factor, categories=self.levels
        )
        return Chart([panel], f"Box plots of {self.response} for each {self.factor}.")


def _groups(design: Design) -> tuple[str, list[str], list[Array]]:
    if len(design.variables) != 1 or len(design.variables[0].suffixes) > 1:
        raise SlopewiseError(
            "compare_groups takes one grouping column, as in 'y ~ g'. For more, use sw.ols."
        )
    (variable,) = design.variables
    codes, levels = design.whole(variable.name), list(variable.levels)
    if not levels:
        labels = as_labels(Numbers(codes))
        codes, levels = labels.codes, list(labels.levels)
    if not 2 <= len(levels) <= MAX_MEANS:
        raise SlopewiseError(
            f"{quoted(variable.name)} has {len(levels):,} distinct values; compare_groups takes "
            f"2 to {MAX_MEANS} groups. For a numeric predictor, use sw.ols."
        )
    values = split_by(codes, design.whole(Role.RESPONSE))
    flat = [level for level, group in zip(levels, values) if np.ptp(group) == 0]
    if flat and (len(flat) > 1 or len(levels) > 2 or min(map(len, values)) < 2):
        raise SlopewiseError(
            f"The group {quoted(flat[0])} of {variable.name} has one row or one value, so its "
            "variance is unknown. Merge or remove it, or use sw.ols, which can pool variances."
        )
    return variable.name, levels, values


def compare_groups(design: Design, level: float) -> GroupComparison:
    notices = numeric_response(design)
    factor, levels, values = _groups(design)
    origin, count = values[0][0], len(levels)  # subtracting it keeps the digits that differ
    n = np.array([len(group) for group in values], float)
    mean = np.array([np.mean(group - origin) for group in values])
    variance = np.array([np.var(group - origin, ddof=1) for group in values])
    of_mean = variance / n

    earlier, later, names = all_pairs(levels)
    pair_variance, share = of_mean[earlier] + of_mean[later], of_mean**2 / (n - 1)
    pair_df = pair_variance**2 / (share[earlier] + share[later])
    pairs = infer(mean[later] - mean[earlier], np.sqrt(pair_variance), pair_df, level)
    statistic, df = float(pairs.statistic[0] ** 2), float(pair_df[0])
    if count > 2:
        weight = 1 / of_mean
        doubt = np.sum((1 - weight / weight.sum()) ** 2 / (n - 1)) / (count**2 - 1)
        spread = weight @ (mean - np.average(mean, weights=weight)) ** 2 / (count - 1)
        statistic, df = float(spread / (1 + 2 * (count - 2) * doubt)), float(1 / (3 * doubt))
    between, within = n @ (mean - np.average(mean, weights=n)) ** 2, (n - 1) @ variance
    df_within = design.n - count
    ordinary = float(between / (count - 1) / (within / df_within))
    return GroupComparison(
        design.response.name,
        factor,
        levels,
        values,
        infer(mean + origin, np.sqrt(of_mean), n - 1, level),
        names,
        adjusted(pairs, count, "tukey", level),
        JointTest(statistic, count - 1, df, f_p_value(statistic, count - 1, df)),
        JointTest(ordinary, count - 1, df_within, f_p_value(ordinary, count - 1, df_within)),
        (float(between), float(within)),
        level,
        design.table.library,
        (*design.notices, *notices),
    )
