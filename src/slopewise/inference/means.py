"""Level means and their pairwise contrasts, as R's `emmeans`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Intervals, Panel
from slopewise.errors import SlopewiseError, choose, quoted, suggestion
from slopewise.fitting.common import weight_sums
from slopewise.formula.terms import Term
from slopewise.inference.estimates import Estimates, Inferred
from slopewise.numerics import Array, tukey
from slopewise.numerics.distributions import t_critical
from slopewise.result import Result
from slopewise.sources.columns import Labels, number_text
from slopewise.sources.frames import Library, Records, to_frame
from slopewise.sources.table import Request

MAX_MEANS = 100
_ADJUSTMENTS = {
    "tukey": "adjusted by Tukey's method",
    "holm": "p-values adjusted by Holm's method, intervals by Bonferroni's",
    "bonferroni": "adjusted by Bonferroni's method",
    "none": "not adjusted",
}


def adjusted(pairs: Inferred, groups: int, method: str, level: float) -> Inferred:
    """Make the p-values and intervals hold for all pairs at once."""
    known = np.flatnonzero(np.isfinite(pairs.statistic))
    if method == "none" or len(known) < 2:
        return pairs
    p_value, critical = pairs.p_value.copy(), np.full(len(pairs.df), np.nan)
    if method == "tukey":
        p_value[known] = tukey.tukey_p_value(pairs.statistic[known], pairs.df[known], groups)
        critical[known] = tukey.tukey_critical(level, pairs.df[known], groups)
    else:
        order = known[np.argsort(p_value[known])]
        factor = np.arange(len(known), 0, -1) if method == "holm" else len(known)
        p_value[order] = np.minimum(np.maximum.accumulate(p_value[order] * factor), 1)
        critical = t_critical(1 - (1 - level) / len(known), pairs.df)
    margin = critical * pairs.std_error
    return replace(
        pairs, p_value=p_value, conf_low=pairs.estimate - margin, conf_high=pairs.estimate + margin
    )


@dataclass(frozen=True, repr=False)
class Means(Result):
    """`tidy()` has a row for each level, and `contrasts()` one for each pair."""

    factor: str
    levels: list[str]
    means: Inferred
    pair_names: list[str]
    pairs: Inferred
    pair_caption: str
    outcome: str
    method: str
    level: float
    library: Library
    notices: tuple[str, ...] = ()

    def records(self) -> Records:
        found = self.means.records()
        del found["statistic"], found["p_value"]
        return {"level": self.levels, **found}

    def contrasts(self) -> Any:
        """Each later level minus each earlier one, adjusted for the number of pairs."""
        return to_frame({"contrast": self.pair_names, **self.pairs.records()}, self.library)

    def describe(self) -> Document:
        means = [
            Column(self.factor, self.levels, "text"),
            *self.means.columns(self.level, tested=False),
        ]
        blocks = [
            Table(means),
            pair_table(self.pair_names, self.pairs, self.pair_caption, self.level),
        ]
        title = f"{self.outcome[0].upper()}{self.outcome[1:]} by {self.factor}"
        return Document(title, [*blocks, Bullets(self.notices)], f"Standard errors: {self.method}")

    def chart(self) -> Chart:
        found = self.means
        ranges = Intervals(
            np.arange(len(self.levels)), found.estimate, found.conf_low, found.conf_high
        )
        panel = Panel([ranges], self.outcome, self.factor, categories=self.levels)
        return Chart([panel], f"Level means with {formats.level(self.level)} intervals.")


def pair_table(names: list[str], pairs: Inferred, caption: str, level: float) -> Table:
    shown = np.arange(len(names))
    if len(names) > 28:
        shown = np.argsort(pairs.p_value)[:20]
        caption += f"; the 20 clearest of {len(names):,}"
    estimate, error, interval, *_, p_value = pairs.take(shown).columns(level)
    contrast = Column("contrast", [names[k] for k in shown], "text")
    return Table([contrast, estimate, error, interval, p_value], caption)


def all_pairs(levels: Sequence[str]) -> tuple[Array, Array, list[str]]:
    earlier, later = np.triu_indices(len(levels), 1)
    return earlier, later, [f"{b} - {a}" for a, b in itertools.combinations(levels, 2)]


def _settings(design: Design, request: Request, counted: bool = False) -> tuple[Array, list[str]]:
    """The values to average a column over: its levels, its two values, or else its mean."""
    column = design.encoding.columns[request]
    if isinstance(column, Labels):
        return np.arange(len(column.levels)), list(column.levels)
    if not (seen := design.tally(request)).has_between:
        return np.array([seen.low, seen.high]), [number_text(seen.low), number_text(seen.high)]
    if not counted:
        return np.array([seen.mean]), []
    total = design.fold(lambda block: block[request] @ block[Role.WEIGHTS])
    return np.array([total / weight_sums(design)[0]]), []


def _term_rows(
    design: Design, term: Term, fixed: dict[Request, Array], grids: dict[Request, Array]
) -> Array:
    """The term's columns for each cell, averaged over the other factors that it involves."""
    cells = len(next(iter(fixed.values())))
    free = [r for r in grids if r not in fixed and r[0] in term.columns]
    combinations = list(itertools.product(*(grids[request] for request in free)))
    values: dict[Any, Array] = {
        r: np.full(cells * len(combinations), g[0]) for r, g in grids.items()
    }
    values |= {
        r: np.tile(settings, cells) for r, settings in zip(free, map(np.array, zip(*combinations)))
    }
    values |= {r: np.repeat(settings, len(combinations)) for r, settings in fixed.items()}
    values[Role.POSITION] = np.arange(cells * len(combinations))
    x = design.matrix(design.encoding.changed(Block.of(values), {}))[design.coding.spans[term]]
    return x.reshape(len(x), cells, -1).mean(axis=2).T


def _find_factor(design: Design, name: str) -> Request:
    for variable in design.variables:
        if variable.name == name and len(columns := Term((variable.node,)).columns) == 1:
            name = columns[0]
    for request in design.predictors:
        if request[0] == name:
            if _settings(design, request)[1]:
                return request
            raise SlopewiseError(
                f"{quoted(name)} is numeric, so it has no levels. Fit C({name}), or use predict()."
            )
    hint = suggestion(name, design.formula.predictors, "predictors")
    raise SlopewiseError(f"The model has no factor {quoted(name)}. {hint}")


def level_means(estimates: Estimates, factors: str | Sequence[str], adjust: str) -> Means:
    fit, adjust = estimates.fit, choose("adjust", adjust, _ADJUSTMENTS)
    design = fit.design
    if isinstance(factors, str):
        factors = [factors] if factors in design.formula.predictors else factors.split(":")
    chosen = [_find_factor(design, name.strip()) for name in factors]
    settings = {
        request: _settings(design, request, fit.weights_are_counts) for request in design.predictors
    }
    if not 1 < (count := int(np.prod([len(settings[r][0]) for r in chosen]))) <= MAX_MEANS:
        raise SlopewiseError(
            f"means() compares 2 to {MAX_MEANS} levels, not {count:,}. Use predict()."
        )
    grids = {request: values for request, (values, _) in settings.items()}
    cells = zip(*itertools.product(*(grids[request] for request in chosen)))
    fixed = dict(zip(chosen, map(np.array, cells)))
    levels = [", ".join(cell) for cell in itertools.product(*(settings[r][1] for r in chosen))]
    rows = np.hstack([_term_rows(design, term, fixed, grids) for term in design.coding.spans])

    earlier, later, names = all_pairs(levels)
    both = estimates.estimable_combinations(np.vstack([rows, rows[later] - rows[earlier]]))
    means, pairs = map(both.take, np.split(np.arange(len(both.df)), [len(rows)]))
    notices = []
    if len(grids) > len(chosen):
        notices.append(
            "Other factors are averaged with equal weights, and numbers held at their means."
        )
    focus = {name for name, _ in chosen}
    if any(focus & set(t.columns) and set(t.columns) - focus for t in design.formula.terms):
        notices.append(
            "The factor is part of an interaction, so these averages hide differences within it."
        )
    if np.isnan(means.estimate).any():
        notices.append("A mean is missing where it needs a combination of levels that has no data.")
    if not fit.traits.has_errors:
        mean = fit.estimator.mean
        means = replace(
            means,
            estimate=mean(means.estimate),
            std_error=means.std_error * fit.estimator.mean_slope(means.estimate),
            conf_low=mean(means.conf_low),
            conf_high=mean(means.conf_high),
        )
    return Means(
        ", ".join(name for name, _ in chosen),
        levels,
        means,
        names,
        adjusted(pairs, len(levels), adjust, estimates.level),
        f"Differences{'' if fit.traits.has_errors else ' in log-odds'}, {_ADJUSTMENTS[adjust]}",
        fit.estimator.outcome(design, design.response.name),
        estimates.covariance.label,
        estimates.level,
        estimates.library,
        tuple(notices),
    )
