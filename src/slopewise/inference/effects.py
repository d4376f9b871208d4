"""Average effects of each predictor, in the response's own units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from slopewise.design.blocks import Block
from slopewise.design.design import Design
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Intervals, Panel, Rule
from slopewise.document.formats import level as level_text
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.formula.evaluate import direct_request
from slopewise.formula.syntax import columns_in
from slopewise.inference.estimates import Estimates, Inferred, infer
from slopewise.inference.response_mean import ResponseMean
from slopewise.numerics import Array
from slopewise.result import Result
from slopewise.sources.columns import Labels
from slopewise.sources.frames import Library, Records
from slopewise.sources.table import Request

Setting = Callable[[Array], Array]  # from a column's values to those to try


@dataclass(frozen=True)
class Change:
    request: Request
    contrast: str
    before: Setting
    after: Setting
    per_unit: bool = False  # divide by the size of the step
    held: Mapping[Request, float] = field(default_factory=dict)  # other columns, set for all rows


def fixed(value: float) -> Setting:
    return lambda x: np.full_like(x, value)


def _numeric_change(design: Design, request: Request) -> Change:
    x = design.whole(request)
    low, high = x.min(), x.max()
    if not np.any((x > low) & (x < high)):
        return Change(request, f"{high:g} vs {low:g}", fixed(low), fixed(high))
    spread = x.std()

    def nudged(sign: float) -> Setting:
        # Near zero the step shrinks, so that logs and roots stay defined.
        return lambda x: x + sign * 1e-4 * np.where(x == 0, spread, np.minimum(np.abs(x), spread))

    users = [v for v in design.variables if request[0] in columns_in(v.node)]
    edge = design.take(np.array([x.argmin()]))
    nudged_edge = design.encoding.changed(edge, {request: nudged(-1)(edge[request])})
    if any(v.levels or not np.isfinite(nudged_edge[v.name]).all() for v in users):
        return Change(request, "+1", lambda x: x, lambda x: x + 1)  # a step, or an infinite slope
    return Change(request, "slope", nudged(-1), nudged(1), per_unit=True)


def reference_level(design: Design, request: Request) -> int:
    own = [v for v in design.variables if direct_request(v.node) == request and not v.sum_coded]
    return own[0].reference if own else 0


def _changes(design: Design) -> Iterator[Change]:
    names = [name for name, _ in design.predictors]
    for request in design.predictors:
        if names.count(request[0]) > 1:
            raise SlopewiseError(
                f"{quoted(request[0])} is used both as a number and as a factor, so it has no one "
                "effect. Use it one way."
            )
        column = design.encoding.columns[request]
        if isinstance(column, Labels):
            base = reference_level(design, request)
            for code, level in enumerate(column.levels):
                if code != base:
                    yield Change(
                        request, f"{level} vs {column.levels[base]}", fixed(base), fixed(code)
                    )
        else:
            yield _numeric_change(design, request)


def _average(
    fit: Fit, mean: ResponseMean, change: Change, blocks: Sequence[Block]
) -> tuple[float, Array]:
    """The average effect, and its gradient in the coefficients."""
    design, effect, gradient = fit.design, 0.0, np.zeros(len(fit.coefficients))
    count = 0.0
    for block in blocks:
        raw, held = block[change.request], {r: np.array(v) for r, v in change.held.items()}
        before, after = change.before(raw), change.after(raw)
        counts = block.weights if fit.weights_are_counts else None
        counts = np.ones(block.size) if counts is None else counts
        weight = counts / (after - before) if change.per_unit else counts
        count += counts.sum()
        x0, x1 = (
            design.matrix(design.encoding.changed(block, {**held, change.request: v}))
            for v in (before, after)
        )
        if mean.is_linear:
            gradient += (x1 - x0) @ weight
            continue
        both = np.r_[fit.combine(x0.T), fit.combine(x1.T)]
        (mean0, mean1), (slope0, slope1) = np.split(mean.at(both), 2), np.split(mean.slope(both), 2)
        effect += (mean1 - mean0) @ weight
        gradient += (x1 - x0) @ (slope1 * weight) + x0 @ ((slope1 - slope0) * weight)
    if mean.is_linear:
        effect = float(fit.combine(gradient[None])[0])
    return effect / count, gradient / count


def _most_rows(design: Design, changes: int) -> int:
    return max(4_000, int(2e8 / (changes * len(design.names))))


def _rows_to_average(fit: Fit, mean: ResponseMean, change: Change, changes: int) -> list[Block]:
    """One row will do where the effect is the same in all; a sample, where the work is vast."""
    design, name = fit.design, change.request[0]
    terms = [term for term in design.formula.terms if name in term.columns]
    alone = all(term.columns == [name] for term in terms)
    straight = all(term.name == name for term in terms)
    if mean.is_linear and (straight or (alone and change.contrast not in ("slope", "+1"))):
        return [design.take(np.array([int(np.abs(design.whole(change.request)[:1000]).argmax())]))]
    most = _most_rows(design, changes)
    if design.n <= most:
        return list(design.blocks())
    return [design.take(design.sampled_rows(most))]


def _smearing_variance(fit: Fit, mean: ResponseMean) -> float:
    """The relative variance that smearing adds beyond what the intercept already carries."""
    if len(mean.errors) < 3:
        return 0.0
    values = mean.scale.back(np.median(fit.sample(2_000).linear) + mean.errors)
    rest = values - np.polyval(np.polyfit(mean.errors, values, 1), mean.errors)
    return float(rest.var() / values.mean() ** 2 / fit.n) if values.min() >= 0 else 0.0


@dataclass(frozen=True, repr=False)
class Effects(Result):
    terms: list[str]
    contrasts: list[str]
    inferred: Inferred
    outcome: str
    method: str
    level: float
    library: Library
    notices: tuple[str, ...] = ()

    def records(self) -> Records:
        return {"term": self.terms, "contrast": self.contrasts, **self.inferred.records()}

    def table(self) -> Table:
        words = [{"slope": "per unit", "+1": "one more"}.get(c, c) for c in self.contrasts]
        estimate, error, interval, *_, p_value = self.inferred.columns(self.level)
        names = [Column("predictor", self.terms, "text"), Column("change", words, "text")]
        return Table([*names, estimate, error, interval, p_value])

    def describe(self) -> Document:
        title = f"Average differences in {self.outcome}"
        return Document(
            title, [self.table(), Bullets(self.notices)], f"Standard errors: {self.method}"
        )

    def chart(self) -> Chart:
        found, names = self.inferred, [f"{t} ({c})" for t, c in zip(self.terms, self.contrasts)]
        ranges = Intervals(np.arange(len(names)), found.estimate, found.conf_low, found.conf_high)
        panel = Panel(
            [Rule(0, vertical=True), ranges], f"difference in {self.outcome}", categories=names
        )
        return Chart([panel], f"Average effects with {level_text(self.level)} intervals.")


def average_changes(
    estimates: Estimates, mean: ResponseMean, changes: Sequence[Change]
) -> Inferred:
    """By the delta method, with NaN where a change would rest on an aliased coefficient."""
    fit = estimates.fit
    averages = [
        _average(fit, mean, c, _rows_to_average(fit, mean, c, len(changes))) for c in changes
    ]
    values, gradients = np.array([a[0] for a in averages]), np.array([a[1] for a in averages])
    known = fit.basis.estimable(gradients) & np.isfinite(values)
    linearised = estimates.combinations(np.nan_to_num(gradients))
    std_error = np.hypot(linearised.std_error, values * _smearing_variance(fit, mean) ** 0.5)
    values, std_error, df = np.where(known, [values, std_error, linearised.df], np.nan)
    found = infer(values, std_error, df, estimates.level)
    if estimates.profiles and mean.is_linear:  # a multiple of one coefficient keeps its profile
        own = estimates.coefficients
        for row in np.flatnonzero(np.count_nonzero(gradients, axis=1) == 1):
            k = np.abs(gradients[row]).argmax()
            found.conf_low[row], found.conf_high[row] = sorted(
                gradients[row, k] * np.array(own.bounds[k])
            )
            found.p_value[row] = own.p_value[k]
    return found


def effects(estimates: Estimates) -> Effects:
    fit = estimates.fit
    changes = list(_changes(fit.design))
    if not changes:
        raise SlopewiseError("The model has no predictors, so it has no effects. Add one.")
    mean = ResponseMean.of(fit)
    found = average_changes(estimates, mean, changes)
    notices = ["Each is averaged over the fitted rows, with the other predictors as they were."]
    if fit.n > _most_rows(fit.design, len(changes)):
        notices.append("Effects that vary from row to row are averaged over a fixed random sample.")
    if len(mean.errors) > 1:
        notices.append(
            f"Means of {mean.scale.name} come from smearing the residuals back through the "
            "transform."
        )
    if abs(mean.correction - 1) > 0.05:
        notices.append(
            f"Smearing alone missed the observed mean by {abs(1 / mean.correction - 1):.0%} and "
            "was rescaled to it. The spread may be unequal on the transformed scale; see check()."
        )
    if np.isnan(found.estimate).any():
        notices.append("An effect is missing where it would rest on an aliased coefficient.")
    return Effects(
        [change.request[0] for change in changes],
        [change.contrast for change in changes],
        found,
        fit.estimator.outcome(fit.design, mean.scale.name),
        estimates.covariance.label,
        estimates.level,
        estimates.library,
        tuple(notices),
    )
