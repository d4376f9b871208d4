"""Plots of the data, and of the fitted relationships."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slopewise.design.blocks import Role
from slopewise.document import formats
from slopewise.document.charts import Band, Chart, Intervals, Line, Mark, Panel, Points, Rule
from slopewise.document.summaries import box_plots, histogram
from slopewise.fitting.fit import Fit
from slopewise.formula.syntax import Call, columns_in
from slopewise.inference.curves import curve_along, is_numeric, numeric_axes
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.grouping import split_by
from slopewise.plots.residuals import prior_weights
from slopewise.plots.shown import MOST_PANELS, Shown, scatter, windows
from slopewise.sources.table import Request

_MOST_LINES, _SPREAD_ROWS = 6, 20_000


def _observed(shown: Shown, x: Array, own: Array, colour: int | str) -> Points:
    """The rows themselves or, for a yes/no response, the share of events in windows of x."""
    y = shown.rows.block[Role.RESPONSE]
    if shown.fit.traits.has_errors:
        return Points(x[own], y[own], colour)
    weights = prior_weights(shown.rows)
    centres, shares, _ = windows(
        x[own], weights[own], y[own], int(np.clip(own.sum() ** 0.5 / 1.5, 4, 25))
    )
    return Points(centres, shares, colour)


def _y_label(fit: Fit) -> str:
    response = fit.design.response
    return (
        f"share with {response.name} = {response.levels[1]}"
        if not fit.traits.has_errors
        else response.name
    )


def _model_axis(shown: Shown, request: Request) -> tuple[Array, str, bool]:
    """A predictor that enters as its log is easiest to read on that scale; says if it does."""
    user, *others = [v for v in shown.fit.design.variables if request[0] in columns_in(v.node)]
    logged = isinstance(user.node, Call) and user.node.function.startswith("log")
    if logged and not others and len(columns_in(user.node)) == 1:
        return shown.rows.block[user.name], user.name, True
    return *shown.axis(request), False


def _line_panel(
    estimates: Estimates,
    shown: Shown,
    request: Request,
    by: Request | None,
    beside: Estimates | None,
) -> Panel:
    design = estimates.fit.design
    raw, (x, label, logged) = shown.rows.block[request], _model_axis(shown, request)
    levels = design.levels(by) if by else [""]
    marks: list[Mark] = []
    for code, level in enumerate(levels):
        own = shown.rows.block[by] == code if by else np.ones(len(x), bool)
        if not own.any():
            continue
        grid, fitted, low, high = curve_along(
            estimates, request, raw[own], {by: code} if by else {}
        )
        order = np.argsort(raw)
        at = np.interp(grid, raw[order], x[order]) if logged else grid
        colour: int | str = code if by else "fit"
        marks += [_observed(shown, x, own, code if by else "data"), Band(at, low, high, colour)]
        marks.append(
            Line(
                at,
                fitted,
                colour,
                level or (estimates.fit.estimator.title.lower() if beside else ""),
            )
        )
        if beside and not by:
            marks.append(
                Line(
                    at,
                    curve_along(beside, request, raw)[1],
                    "contrast",
                    "least squares",
                    dashed=True,
                )
            )
    return Panel(marks, label, _y_label(estimates.fit))


def _level_panel(estimates: Estimates, shown: Shown, request: Request) -> Panel:
    fit = estimates.fit
    panel = shown.boxes(request, shown.rows.block[Role.RESPONSE], _y_label(fit))
    levels = list(fit.design.levels(request))
    _, fitted, low, high = curve_along(
        estimates, request, np.array([levels.index(name) for name in panel.categories])
    )
    ranges = Intervals(np.arange(len(fitted)), fitted, low, high)
    return replace(panel, marks=[ranges] if not fit.traits.has_errors else [*panel.marks, ranges])


def _share_panel(shown: Shown, request: Request) -> Panel:
    """The share of events in each level as observed, with no other term held fixed."""
    y, codes = shown.rows.block[Role.RESPONSE], shown.rows.block[request]
    panel, levels = shown.boxes(request, y, _y_label(shown.fit)), shown.fit.design.levels(request)
    kept, weights = [levels.index(name) for name in panel.categories], prior_weights(shown.rows)
    shares = np.bincount(codes, weights * y)[kept] / np.bincount(codes, weights)[kept]
    return replace(panel, marks=[Intervals(np.arange(len(kept)), shares, 0 * shares, shares)])


def fitted(estimates: Estimates, beside: Estimates | None = None) -> Chart:
    """The most direct picture of the data and the fit that the formula allows."""
    fit, design = estimates.fit, estimates.fit.design
    shown = Shown.of(fit, 50_000) if not fit.traits.has_errors else Shown.of(fit)
    numeric = [r for r in design.predictors if is_numeric(design, r)]
    factors = [r for r in design.predictors if r not in numeric]
    few = len(factors) == 1 and len(design.levels(factors[0])) <= _MOST_LINES
    level, y = formats.level(estimates.level), shown.rows.block[Role.RESPONSE]
    data = (
        "The share of events in windows of the predictor"
        if not fit.traits.has_errors
        else "The data"
    )
    if len(numeric) == 1 and (few or not factors):
        panel = _line_panel(estimates, shown, numeric[0], factors[0] if factors else None, beside)
        return Chart(
            [panel],
            shown.caption(
                f"{data}, with the fitted {'lines' if factors else 'line'} and the {level} band."
            ),
        )
    if len(factors) == 1 and not numeric:
        return Chart(
            [_level_panel(estimates, shown, factors[0])],
            shown.caption(f"Each level's fitted value and {level} interval, in blue."),
        )
    if not design.predictors:
        return Chart(
            [Panel([histogram(y)], design.response.name, y_ticks=False)],
            shown.caption("The response's distribution."),
        )
    linear = shown.rows.linear
    edge = 0.005 if not fit.traits.has_errors else 0.0
    grid = np.linspace(np.quantile(linear, edge), np.quantile(linear, 1 - edge), 80)
    marks: list[Mark] = [
        _observed(shown, linear, np.ones(len(y), bool), "data"),
        Line(grid, fit.estimator.mean(grid)),
    ]
    label = "fitted log-odds" if not fit.traits.has_errors else f"fitted {design.response.name}"
    return Chart(
        [Panel(marks, label, _y_label(fit))],
        shown.caption("Observed against fitted values: the nearer the line, the better the fit."),
    )


def response(estimates: Estimates) -> Chart:
    fit, shown = estimates.fit, Shown.of(estimates.fit)
    y, name, panels = shown.rows.block[Role.RESPONSE], fit.design.response.name, []
    for request in fit.design.predictors[:MOST_PANELS]:
        if not is_numeric(fit.design, request):
            has_errors = fit.traits.has_errors
            panel = shown.boxes(request, y, name) if has_errors else _share_panel(shown, request)
        elif fit.traits.has_errors or not np.ptp(y):
            x, label = shown.axis(request)
            panel = Panel(scatter(shown, x, y), label, name)
        else:
            x, label = _model_axis(shown, request)[:2]
            boxes = box_plots(split_by(y.astype(int), x))
            panel = Panel(boxes, label, name, categories=fit.design.response.levels)
        panels.append(panel)
    return Chart(panels, shown.caption(f"{name} against each predictor."))


def added_variable(estimates: Estimates) -> Chart:
    fit, shown, panels = estimates.fit, Shown.of(estimates.fit), []
    for k in fit.slopes[:MOST_PANELS]:
        direction, slope = fit.directions[k], fit.coefficients[k]
        x = direction @ shown.rows.z / (direction @ direction)
        ends = np.array([x.min(), x.max()])
        marks: list[Mark] = [Points(x, shown.rows.residual + slope * x), Line(ends, slope * ends)]
        panels.append(
            Panel(marks, f"{fit.design.names[k]} | others", f"{fit.design.response.name} | others")
        )
    return Chart(
        panels,
        shown.caption(
            "Each term and the response, with the other terms taken out of both; the line's "
            "slope is the coefficient."
        ),
    )


def partial_residual(estimates: Estimates) -> Chart:
    fit, shown, panels = estimates.fit, Shown.of(estimates.fit), []
    design, rows = fit.design, shown.rows
    matrix, weights = design.matrix(rows.block), None if rows.root is None else rows.root**2
    for request in design.predictors[:MOST_PANELS]:
        columns = design.columns_of(
            [term for term in design.formula.terms if term.columns == [request[0]]]
        )
        part = fit.coefficients[columns] @ (
            matrix[columns] - matrix[columns].mean(axis=1, keepdims=True)
        )
        if not is_numeric(design, request):
            panels.append(shown.boxes(request, part + rows.unweighted, "partial residual"))
            continue
        (x, label), y = shown.axis(request), part + rows.unweighted
        order = np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), 200)).astype(int)]
        marks: list[Mark] = [
            Points(x, y),
            Line(x[order], part[order]),
            shown.trend(x, y, weights=weights),
        ]
        low, high = np.quantile(y, [0.01, 0.99])
        limits = (2 * low - high, 2 * high - low) if np.ptp(y) > 5 * (high - low) > 0 else None
        panels.append(Panel(marks, label, "partial residual", y_limits=limits))
    return Chart(
        panels,
        shown.caption(
            "Each predictor's fitted part (blue) plus the residuals; a trend (orange) that "
            "leaves it shows a curve."
        ),
    )


def pairs(estimates: Estimates) -> Chart:
    shown, design = Shown.of(estimates.fit, 1_000), estimates.fit.design
    axes = [
        (design.response.name, shown.rows.block[Role.RESPONSE]),
        *numeric_axes(design, shown.rows.block).items(),
    ][:7]
    panels = [
        Panel(
            [histogram(x)] if row == column else [Points(x, y)],
            x_name * (row == len(axes) - 1),
            y_name * (column == 0),
            y_ticks=row != column,
        )
        for row, (y_name, y) in enumerate(axes)
        for column, (x_name, x) in enumerate(axes)
    ]
    return Chart(
        panels,
        shown.caption("The response and the first numeric predictors, each against the others."),
        len(axes),
        True,
    )


def coefficients(estimates: Estimates, shown: Sequence[int] | Array | None = None) -> Chart:
    """Scaled by each column's spread, so that terms in different units can share an axis."""
    fit = estimates.fit
    columns = np.asarray(fit.slopes[:40] if shown is None else shown)
    x = fit.design.matrix(fit.design.sample(_SPREAD_ROWS))[columns]
    indicator = np.isin(x, (-1, 0, 1)).all(axis=1)
    step, found = np.where(indicator, 1.0, 2 * x.std(axis=1)), estimates.coefficients.take(columns)
    ranges = Intervals(
        np.arange(len(columns)),
        found.estimate * step,
        found.conf_low * step,
        found.conf_high * step,
    )
    outcome = "log-odds" if not fit.traits.has_errors else fit.design.response.name
    panel = Panel(
        [Rule(0, vertical=True), ranges],
        f"difference in {outcome}",
        categories=[fit.design.names[k] for k in columns],
    )
    caption = (
        f"Coefficients and {formats.level(estimates.level)} intervals: for a level, against its "
        "reference; for a number, across two of its standard deviations."
    ) + f" Those are from a fixed random {_SPREAD_ROWS:,} rows." * (fit.n > _SPREAD_ROWS)
    return Chart([panel], caption)
