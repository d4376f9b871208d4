"""The comparisons that put a formula into words: a sensible step of each predictor."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from slopewise.design.design import Design
from slopewise.diagnostics.findings import Study
from slopewise.document import formats
from slopewise.formula.syntax import Call, Name, columns_in
from slopewise.inference.curves import is_numeric
from slopewise.inference.effects import Change, fixed, reference_level
from slopewise.inference.scales import LOG_BASES
from slopewise.numerics import Array
from slopewise.sources.columns import Numbers, date_text, number_text
from slopewise.sources.table import Request

_MOST_CONTEXTS = 6


@dataclass(frozen=True)
class Namer:
    """The user's labels and units, or else what the table says."""

    design: Design
    study: Study

    def label(self, column: str) -> str:
        return self.study.labels.get(column, column)

    def axis(self, column: str) -> str:
        unit = self.study.units.get(column)
        return f"{self.label(column)} ({unit})" if unit else self.label(column)

    def amount(self, column: str, text: str) -> str:
        found = self.design.encoding.columns.get((column, "natural"))
        unit = self.study.units.get(column, found.unit if isinstance(found, Numbers) else "")
        if unit and unit[-1] in "$£€¥₹":
            return f"{'-' * text.startswith('-')}{unit}{text.removeprefix('-')}"
        if unit == "%":
            unit = "percentage point"
        plural = "s" * (unit in ("day", "hour", "percentage point") and text != "1")
        return f"{text} {unit}{plural}" if unit else text

    def value(self, request: Request, value: float) -> str:
        column = self.design.encoding.columns[request]
        if not isinstance(column, Numbers):
            return column.levels[int(value)]
        if column.is_date:
            return date_text(round(value))
        text = self.amount(
            request[0], f"{value:,.0f}" if abs(value) >= 1e4 else formats.short(value)
        )
        return text.replace(" percentage points", "%").replace(" percentage point", "%")


@dataclass(frozen=True)
class Comparison:
    change: Change
    subject: str  # such as 'each extra $10 of bill'
    context: str = ""  # such as 'where sex is male'
    averaged: tuple[str, ...] = ()  # other columns that it depends on

    @property
    def column(self) -> str:
        return self.change.request[0]


def _sensible_step(x: Array) -> float:
    """The power of ten nearest below the spread, and never a fraction of a whole-number column."""
    step = 10.0 ** math.floor(math.log10(1.6 * x.std() or 1.0))
    return max(step, 1.0) if np.all(x == np.round(x)) else step


def _landmarks(x: Array) -> list[float]:
    """Low, middle and high values, rounded to what tells them apart."""
    values = np.quantile(x, [0.1, 0.5, 0.9], method="lower")
    if len(set(values)) < 3:
        values = np.quantile(
            np.unique(x), [0, 0.5, 1] if len(np.unique(x)) < 10 else [0, 0.4, 0.8], method="lower"
        )
    rounded = np.round(values, 1 - math.floor(math.log10(np.ptp(values) or 1.0)))
    return list(
        dict.fromkeys(
            (
                rounded
                if x.min() <= rounded[0] and rounded[-1] <= x.max() and len(np.unique(x)) > 20
                else values
            ).tolist()
        )
    )


def _values(design: Design, request: Request) -> Array:
    x = design.sample(50_000)[request]
    if len(x) == design.n:
        return x
    seen = design.tally(request)  # a rare value may be in no sampled row
    return np.r_[x, seen.low, seen.high]


def _own_comparisons(namer: Namer, request: Request) -> Iterator[Comparison]:
    design, name, x = namer.design, namer.label(request[0]), _values(namer.design, request)

    def between(before: float, after: float) -> Change:
        return Change(request, "between", fixed(before), fixed(after))

    if not is_numeric(design, request):
        base = reference_level(design, request)
        for code in range(len(design.levels(request))):
            if code != base:
                yield Comparison(
                    between(base, code),
                    f"for {name}, {namer.value(request, code)} rather than "
                    f"{namer.value(request, base)}",
                )
        return
    nodes = [v.node for v in design.variables if request[0] in columns_in(v.node)]
    function = (
        nodes[0].function
        if isinstance(nodes[0], Call) and isinstance(nodes[0].arguments[0], Name)
        else ""
    )
    if len(np.unique(x)) == 2:
        yield Comparison(
            between(x.min(), x.max()),
            f"for {name}, {number_text(x.max())} rather than {number_text(x.min())}",
        )
    elif len(nodes) == 1 and (
        isinstance(nodes[0], Name) or function in ("center", "scale", "standardize")
    ):
        step = _sensible_step(x)
        amount = namer.amount(request[0], f"{step:,.0f}" if step >= 1 else formats.short(step))
        bare = amount.replace(",", "").replace(".", "").isdigit() or "e-" in amount
        subject = (
            f"each increase of {amount} in {name}"
            if bare
            else f"each extra {amount.removeprefix('1 ')} of {name}"
        )
        yield Comparison(Change(request, "+1", lambda x: x, lambda x: x + step), subject)
    elif len(nodes) == 1 and function in LOG_BASES:
        factor, words = (
            (2.0, "each doubling of") if np.log(x).std() > 0.5 else (1.1, "each 10% increase in")
        )
        yield Comparison(
            Change(request, "+1", lambda x: x, lambda x: x * factor), f"{words} {name}"
        )
    else:  # a curve has no one slope
        marks = _landmarks(x)
        for low, high in itertools.pairwise(marks):
            yield Comparison(
                between(low, high),
                f"a rise in {name} from {namer.value(request, low)} to "
                f"{namer.value(request, high)}",
            )


def _partners(design: Design, request: Request) -> list[Request]:
    """The predictors that interact with it."""
    partners = {
        c
        for term in design.formula.terms
        if request[0] in term.columns and len(term.variables) > 1
        for c in term.columns
    }
    return [r for r in design.predictors if r[0] in partners - {request[0]}]


def _moderator(design: Design, others: list[Request]) -> Request | None:
    """The partner within whose values a predictor is described."""
    few = [r for r in others if is_numeric(design, r) or len(design.levels(r)) <= _MOST_CONTEXTS]
    return min(few, key=lambda r: is_numeric(design, r), default=None)


def comparisons(namer: Namer) -> list[Comparison]:
    design, found = namer.design, []
    for request in design.predictors:
        own, partners = list(_own_comparisons(namer, request)), _partners(design, request)
        moderator = _moderator(design, partners) if len(own) <= _MOST_CONTEXTS else None
        averaged = tuple(dict.fromkeys(r[0] for r in partners if r != moderator))
        if moderator is None:
            found += [replace(comparison, averaged=averaged) for comparison in own]
            continue
        seen = _values(design, moderator)
        settings = np.unique(seen).tolist()
        if is_numeric(design, moderator) and len(settings) > 2:
            settings = [_landmarks(seen)[0], _landmarks(seen)[-1]]
        for comparison in own:
            for value in settings:
                context = f"where {namer.label(moderator[0])} is {namer.value(moderator, value)}"
                found.append(
                    Comparison(
                        replace(comparison.change, held={moderator: value}),
                        comparison.subject,
                        context,
                        averaged,
                    )
                )
    return found
