"""Average effects of each predictor, in the response's own units."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.coding import Coding, Variable
from slopewise.design.design import Design
from slopewise.design.encoding import Encoding
from slopewise.design.tallies import Tally, scrambled
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Intervals, Panel, Rule
from slopewise.document.formats import level as level_text
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.formula.evaluate import direct_request, requests_of
from slopewise.formula.syntax import Name, columns_in
from slopewise.inference.estimates import Estimates, Inferred, infer
from slopewise.inference.response_mean import SMEARED_ROWS, ResponseMean
from slopewise.numerics import Array
from slopewise.numerics.factorisation import dots
from slopewise.numerics.parallel import Memo, spans
from slopewise.result import Result
from slopewise.sources.columns import Labels
from slopewise.sources.frames import Library, Records
from slopewise.sources.table import Request

_AFFORDABLE_WORK = 1e9
_SCRATCH = 500_000  # values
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


def _numeric_change(design: Design, request: Request, users: list[Variable]) -> Change:
    plain, seen = all(isinstance(v.node, Name) for v in users), Tally.of(design.head()[request], 0)
    if not (plain and seen.has_between):  # only then do the first rows not say enough
        seen = design.tally(request)
    low, high, spread = seen.low, seen.high, seen.sd
    if not seen.has_between:
        return Change(request, f"{high:g} vs {low:g}", fixed(low), fixed(high))

    def nudged(sign: float) -> Setting:
        # Near zero the step shrinks, so that logs and roots stay defined.
        return lambda x: x + sign * 1e-4 * np.where(x == 0, spread, np.minimum(np.abs(x), spread))

    if not plain:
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
    uses = [(variable, columns_in(variable.node)) for variable in design.variables]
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
            yield _numeric_change(design, request, [v for v, used in uses if request[0] in used])


@dataclass(frozen=True)
class _Affected:
    """The part of the design that a change can alter."""

    change: Change
    columns: Array
    encoding: Encoding
    coding: Coding
    _memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def each(cls, design: Design, changes: Sequence[Change]) -> list["_Affected"]:
        users = defaultdict(list)
        for term in design.formula.terms:
            for name in term.columns:
                users[name].append(term)

        @functools.cache
        def part(names: tuple[str, ...]) -> tuple[Array, Encoding, Coding]:
            terms = list(dict.fromkeys(term for name in names for term in users[name]))
            nodes = {node: design.encoding.variables[node] for t in terms for node in t.variables}
            columns = {r: design.encoding.columns[r] for node in nodes for r in requests_of(node)}
            encoding = replace(design.encoding, columns=columns, variables=nodes)
            return (
                np.array(design.columns_of(terms), np.intp),
                encoding,
                design.coding.of_terms(terms),
            )

        return [cls(c, *part(tuple(name for name, _ in (c.request, *c.held)))) for c in changes]

    @functools.cached_property
    def is_same_in_all_rows(self) -> bool:
        """Whether those columns are, before the change and after it."""
        alone = all(column == self.change.request[0] for column, _ in self.encoding.columns)
        return alone and self.change.contrast not in ("slope", "+1")

    def matrices(self, block: Block) -> tuple[Array, Array, Array | float]:
        """Those columns before and after the change, and what to divide the difference by."""
        if not self.is_same_in_all_rows:
            return self._matrices(block)
        return self._memo.of(0, lambda: self._matrices(block.take(np.zeros(1, int))))

    def _matrices(self, block: Block) -> tuple[Array, Array, Array | float]:
        change, raw = self.change, block[self.change.request]
        before, after = change.before(raw), change.after(raw)
        held = {request: np.array(value) for request, value in change.held.items()}
        blocks = (
            self.encoding.changed(block, {**held, change.request: v}) for v in (before, after)
        )
        x0, x1 = (self.coding.matrix(changed.values, changed.rows) for changed in blocks)
        return x0, x1, after - before if change.per_unit else 1.0


def _summed(x: Array, weights: Array) -> Array:
    """x @ weights, where one column of `x` may stand for all."""
    return x @ weights if x.shape[1] == len(weights) else x[:, 0] * weights.sum()


def _sums(fit: Fit, mean: ResponseMean, parts: Sequence[_Affected], block: Block) -> Array:
    """For each change, sums over the rows of 1, the effect, its square and its gradient."""
    counts = block[Role.WEIGHTS] if fit.weights_are_counts else np.ones(block.size)
    sums = np.zeros((len(parts), 3 + len(fit.coefficients)))
    x = np.zeros((0, 0)) if mean.is_linear else fit.design.matrix(block)

    @functools.lru_cache(maxsize=1)  # a factor's levels come one after another
    def rest_of(packed: bytes) -> Array:
        columns = np.frombuffer(packed, np.intp)
        return linear - fit.shifted_coefficients[columns] @ x[columns]

    linear = 0.0 if mean.is_linear else fit.combine(x.T)
    for some in spans(len(parts), _SCRATCH // block.size):
        bends, own_gradients = np.zeros((some.stop - some.start, x.shape[1])), []
        for part, found, bend in zip(parts[some], sums[some], bends):
            (x0, x1, step), own = part.matrices(block), fit.shifted_coefficients[part.columns]
            moved, weight = x1 - x0, counts / step
            if mean.is_linear:
                effect = np.broadcast_to(own @ moved, block.size)
                own_gradients.append(_summed(moved, weight))
            else:
                start = rest_of(part.columns.tobytes()) + own @ x0
                means, slopes = mean.with_slope(np.concatenate([start, start + own @ moved]))
                (mean0, mean1), (slope0, slope1) = means.reshape(2, -1), slopes.reshape(2, -1)
                effect, bend[:] = mean1 - mean0, (slope1 - slope0) * weight
                own_gradients.append(_summed(moved, slope1 * weight) + _summed(x0, bend))
            found[:3] = counts.sum(), effect @ weight, np.square(effect / step) @ counts
        if not mean.is_linear:
            sums[some, 3:] = dots(bends, x)
        for part, gradient, own in zip(parts[some], sums[some, 3:], own_gradients):
            gradient[part.columns] = own
    return sums


def _is_constant(mean: ResponseMean, part: _Affected) -> bool:
    """Whether the effect is the same in every row."""
    straight = part.coding.names == (part.change.request[0],)
    return mean.is_linear and (straight or part.is_same_in_all_rows)


def _averages(
    fit: Fit, mean: ResponseMean, changes: Sequence[Change]
) -> tuple[Array, Array, Array, int]:
    """The average effects and their gradients. Where the work is vast they use only one row in
    so many, which adds a variance."""
    design, parts = fit.design, _Affected.each(fit.design, changes)
    varies = np.array([not _is_constant(mean, part) for part in parts])
    varying = list(itertools.compress(parts, varies))
    own_work = sum(4 * len(part.columns) for part in varying if not part.is_same_in_all_rows)
    work = own_work + len(varying) * (len(design.names) / 8 + 10)
    every = max(1, math.ceil(design.n / max(4_000, _AFFORDABLE_WORK / max(work, 1))))
    sums, head = np.zeros((len(changes), 3 + len(fit.coefficients))), design.head()
    for k in np.flatnonzero(~varies).tolist():  # one row will do
        row = int(np.abs(head[changes[k].request]).argmax())
        sums[k] = _sums(fit, mean, [parts[k]], Block(head.values, slice(row, row + 1)))

    def step(block: Block) -> Array | None:
        if every > 1:
            block = block.take(
                np.flatnonzero(scrambled(block.places.astype(np.uint64)) % every == 0)
            )
        return _sums(fit, mean, varying, block) if block.size else None

    if varying:
        sums[varies] = design.fold(step)
    values, squares = sums[:, 1:3].T / sums[:, 0]
    doubt = varies * np.maximum(squares - values**2, 0) * (every - 1) / design.n
    return values, sums[:, 3:] / sums[:, :1], doubt, every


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
) -> tuple[Inferred, int]:
    """By the delta method, with NaN where a change would rest on an aliased coefficient.

    Also gives the k of the one row in k that was used.
    """
    fit = estimates.fit
    values, gradients, doubt, every = _averages(fit, mean, changes)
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
    return found, every


def effects(estimates: Estimates) -> Effects:
    fit = estimates.fit
    changes = list(_changes(fit.design))
    if not changes:
        raise SlopewiseError("The model has no predictors, so it has no effects. Add one.")
    mean = ResponseMean.of(fit)
    found, every = average_changes(estimates, mean, changes)
    notices = ["Each is averaged over the fitted rows, with the other predictors as they were."]
    if every > 1:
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
