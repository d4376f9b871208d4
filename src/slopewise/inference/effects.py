"""Average effects of each predictor, in the response's own units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.design.tallies import scrambled
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Intervals, Panel, Rule
from slopewise.document.formats import level as level_text
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.formula.evaluate import direct_request
from slopewise.formula.syntax import Name, columns_in
from slopewise.inference.estimates import Estimates, Inferred, infer
from slopewise.inference.response_mean import SMEARED_ROWS, ResponseMean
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
    seen = design.tally(request)
    low, high, spread = seen.low, seen.high, seen.sd
    if not seen.has_between:
        return Change(request, f"{high:g} vs {low:g}", fixed(low), fixed(high))

    def nudged(sign: float) -> Setting:
        # Near zero the step shrinks, so that logs and roots stay defined.
        return lambda x: x + sign * 1e-4 * np.where(x == 0, spread, np.minimum(np.abs(x), spread))

    users = [v for v in design.variables if request[0] in columns_in(v.node)]
    if any(not isinstance(v.node, Name) for v in users):
        edge = design.take(np.array([seen.lowest_row]))
        nudged_edge = design.encoding.changed(edge, {request: nudged(-1)(edge[request])})
        if any(v.levels or not np.isfinite(nudged_edge[v.name]).all() for v in users):
            # A step, or an infinite slope.
            return Change(request, "+1", lambda x: x, lambda x: x + 1)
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


def _sums(fit: Fit, mean: ResponseMean, change: Change, block: Block) -> Array:
    """Sums over the rows of 1, the effect, its square and its gradient in the coefficients."""
    design, raw = fit.design, block[change.request]
    before, after = change.before(raw), change.after(raw)
    held = {request: np.array(value) for request, value in change.held.items()}
    counts = block[Role.WEIGHTS] if fit.weights_are_counts else np.ones(block.size)
    per = 1 / (after - before) if change.per_unit else 1.0
    x0, x1 = (
        design.matrix(design.encoding.changed(block, {**held, change.request: v}))
        for v in (before, after)
    )
    moved, weight = x1 - x0, counts * per
    if mean.is_linear:
        effect, gradient = fit.combine(moved.T), moved @ weight
    else:
        both = np.r_[fit.combine(x0.T), fit.combine(x1.T)]
        (mean0, mean1), (slope0, slope1) = np.split(mean.at(both), 2), np.split(mean.slope(both), 2)
        effect = mean1 - mean0
        gradient = moved @ (slope1 * weight) + x0 @ ((slope1 - slope0) * weight)
    return np.r_[counts.sum(), effect @ weight, np.square(effect * per) @ counts, gradient]


def _is_constant(design: Design, mean: ResponseMean, change: Change) -> bool:
    name = change.request[0]
    terms = [term for term in design.formula.terms if name in term.columns]
    alone = all(term.columns == [name] for term in terms)
    straight = all(term.name == name for term in terms)
    return mean.is_linear and (straight or (alone and change.contrast not in ("slope", "+1")))


def _thinning(design: Design, changes: int) -> int:
    """Where the work is vast, about one row in this many is used."""
    return -(-design.n // max(4_000, int(2e8 / (changes * len(design.names)))))


def _averages(
    fit: Fit, mean: ResponseMean, changes: Sequence[Change]
) -> tuple[Array, Array, Array]:
    """The average effects, their gradients, and the variance that thinning the rows adds."""
    design, every = fit.design, _thinning(fit.design, len(changes))
    varies = np.array([not _is_constant(design, mean, change) for change in changes])
    sums, head = np.zeros((len(changes), 3 + len(fit.coefficients))), design.head()
    for k in np.flatnonzero(~varies).tolist():  # one row will do
        row = np.abs(head[changes[k].request]).argmax(axis=0, keepdims=True)
        sums[k] = _sums(fit, mean, changes[k], head.take(row))

    def step(block: Block) -> Array:
        if every > 1:
            block = block.take(
                np.flatnonzero(scrambled(block.places.astype(np.uint64)) % every == 0)
            )
        return np.array(
            [_sums(fit, mean, changes[k], block) for k in np.flatnonzero(varies).tolist()]
        )

    if varies.any():
        sums[varies] = design.fold(step)
    values, squares = sums[:, 1:3].T / sums[:, 0]
    doubt = varies * np.maximum(squares - values**2, 0) * (every - 1) / design.n
    return values, sums[:, 3:] / sums[:, :1], doubt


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
    values, gradients, doubt = _averages(fit, mean, changes)
    known = fit.basis.estimable(gradients) & np.isfinite(values)
    linearised = estimates.combinations(np.nan_to_num(gradients))
    std_error = np.sqrt(linearised.std_error**2 + values**2 * _smearing_variance(fit, mean) + doubt)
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
    constant = all(_is_constant(fit.design, mean, change) for change in changes)
    if (every := _thinning(fit.design, len(changes))) > 1 and not constant:
        notices.append(
            f"Effects that vary from row to row are averaged over a fixed random sample of one "
            f"row in {every:,}. Their standard errors allow for that."
        )
    if len(mean.errors) > 1:
        notices.append(
            f"Means of {mean.scale.name} come from smearing the residuals back through the "
            "transform"
            + f", using a fixed random sample of {SMEARED_ROWS:,}" * (fit.n > SMEARED_ROWS)
            + "."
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
