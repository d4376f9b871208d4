"""Plots of what the model leaves over."""

from dataclasses import replace

import numpy as np

from slopewise.design.blocks import Role
from slopewise.document.charts import Band, Chart, Line, Mark, Panel, Points, Rule
from slopewise.document.summaries import histogram
from slopewise.errors import SlopewiseError
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.curves import is_numeric
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.distributions import normal_quantile, t_density
from slopewise.numerics.factorisation import row_dots
from slopewise.numerics.smoothing import smooth
from slopewise.plots.shown import MOST_PANELS, Shown, sample_words, scatter, windows

_ENVELOPE_DRAWS, _HISTOGRAM_ROWS, _QQ_ROWS, _LINEUP_ROWS = 199, 50_000, 2_000, 400
_BINNED_ROWS = 100_000
_MOST_JOINED = 300


def _against(shown: Shown, x: Array, label: str, title: str = "") -> Panel:
    """Residuals with their trend and, around it, two local standard deviations."""
    rows, own = shown.rows, shown.random
    if not shown.fit.traits.has_errors:
        return _binned(shown, x, label, title)
    if np.ptp(x) <= 1e-12 * np.abs(x).max():
        return Panel(
            [Rule(0), Points(np.arange(len(x)), rows.residual)], "row order", "residual", title
        )
    trend = shown.trend(x, rows.residual)
    grid, spread = smooth(x[own], np.abs(rows.residual - np.interp(x, trend.x, trend.y))[own])
    reach = 2.5 * np.maximum(spread, 0)  # a normal error's SD is 1.25 times its mean size
    marks: list[Mark] = [
        Band(grid, trend.y - reach, trend.y + reach, "muted"),
        Rule(0),
        Points(x, rows.residual),
        trend,
    ]
    return Panel(marks, label, "residual" if rows.root is None else "weighted residual", title)


def _binned(shown: Shown, x: Array, label: str, title: str) -> Panel:
    """Single yes/no residuals show nothing, so average them (Gelman and Hill)."""
    rows, count = shown.rows, int(np.clip(len(x) ** 0.5, 4, 30))
    chance, weights = shown.fit.estimator.mean(rows.linear), prior_weights(rows)
    centres, gaps, totals = windows(x, weights, rows.block[Role.RESPONSE] - chance, count)
    reach = 2 * np.sqrt(windows(x, weights, chance * (1 - chance), count)[1] / totals)
    marks: list[Mark] = [
        Band(centres, -reach, reach, "muted"),
        Rule(0),
        Points(centres, gaps, "fit"),
    ]
    return Panel(marks, label, "observed - expected share", title)


def prior_weights(rows: Rows) -> Array:
    return np.ones(rows.block.size) if rows.block.weights is None else rows.block.weights


def _over_time(shown: Shown) -> list[Panel]:
    """For a model with a time order, the panel in which runs, trends and seasons show."""
    time = shown.fit.design.specification.time
    if time is None:
        return []
    x, label = shown.axis((time, "numbers"))
    panel = _against(shown, x, label, "Residuals over time")
    if shown.fit.traits.has_errors and len(np.unique(x)) == len(x) <= _MOST_JOINED:
        order = np.argsort(x)
        path = Line(x[order], shown.rows.residual[order], "muted")
        panel = replace(panel, marks=[Rule(0), path, Points(x, shown.rows.residual)])
    return [panel]


def _shown(fit: Fit) -> Shown:
    return Shown.of(fit, _BINNED_ROWS) if not fit.traits.has_errors else Shown.of(fit)


def _fitted_panel(shown: Shown) -> Panel:
    if not shown.fit.traits.has_errors:
        return _against(
            shown,
            shown.fit.estimator.mean(shown.rows.linear),
            "fitted probability",
            "Binned residuals",
        )
    return _against(shown, shown.rows.linear, "fitted value", "Residuals against fitted")


def against_fitted(estimates: Estimates) -> Chart:
    shown = _shown(estimates.fit)
    return Chart(
        [_fitted_panel(shown)],
        shown.caption("Residuals against fitted values; they should stay level and even."),
    )


def over_time(estimates: Estimates) -> Chart:
    shown = _shown(estimates.fit)
    return Chart(
        _over_time(shown),
        shown.caption("Residuals in time order; long runs on one side show dependence."),
    )


def against_predictors(estimates: Estimates) -> Chart:
    shown, design = _shown(estimates.fit), estimates.fit.design
    panels = [
        _against(shown, *shown.axis(request))
        if is_numeric(design, request)
        else shown.boxes(request, shown.rows.residual, "residual")
        for request in design.predictors[:MOST_PANELS]
    ]
    return Chart(
        [*panels, *_over_time(shown)],
        shown.caption("Residuals against each predictor; they should stay level and even."),
    )


def _continuous(fit: Fit) -> None:
    if not fit.traits.has_errors:
        raise SlopewiseError(
            "A yes/no response has no error shape or spread to plot. Use plot('residuals') or "
            "plot('calibration')."
        )


def _standardised(fit: Fit, rows: Rows) -> Array:
    free = rows.slack < np.inf
    values = rows.residual[free] / np.sqrt(rows.slack[free])
    return values / (np.sqrt(np.mean(values**2)) or 1.0)


def scale_location(estimates: Estimates) -> Chart:
    _continuous(estimates.fit)
    shown = Shown.of(estimates.fit)
    size = np.sqrt(
        np.abs(shown.rows.residual) / np.sqrt(shown.rows.slack * (estimates.fit.dispersion or 1.0))
    )
    panel = Panel(
        scatter(shown, shown.rows.linear, size),
        "fitted value",
        "root of |standardised residual|",
        "Scale and location",
    )
    return Chart(
        [panel],
        shown.caption(
            "The size of the residuals against fitted values; the trend should be level."
        ),
    )


def _histogram_panel(fit: Fit) -> Panel:
    residual = fit.sample(_HISTOGRAM_ROWS).residual
    bars, sd = histogram(residual, trim=0.001 * (len(residual) > 2_000)), residual.std() or 1.0
    x = np.linspace(bars.edges[0], bars.edges[-1], 150)
    curve = Line(x, t_density((x - residual.mean()) / sd, np.inf) / sd, "contrast", "normal")
    return Panel([bars, curve], "residual", title="Residual histogram", y_ticks=False)


def residual_histogram(estimates: Estimates) -> Chart:
    _continuous(estimates.fit)
    return Chart(
        [_histogram_panel(estimates.fit)],
        "The residuals' distribution, with a normal curve of the same spread."
        + sample_words(estimates.fit, _HISTOGRAM_ROWS),
    )


def _simulated_residuals(fit: Fit, rows: Rows, count: int, seed: int) -> Array:
    """What this design would leave of normal errors."""
    z, errors = (
        fit.span(rows),
        np.random.default_rng(seed).standard_normal((count, rows.block.size)),
    )
    return errors - errors @ z.T @ z


def _qq_panel(fit: Fit) -> Panel:
    rows = fit.sample(_QQ_ROWS)
    observed, free = np.sort(_standardised(fit, rows)), rows.slack < np.inf
    simulated = _simulated_residuals(fit, rows, _ENVELOPE_DRAWS, 0)[:, free] / np.sqrt(
        rows.slack[free]
    )
    simulated /= np.sqrt(row_dots(simulated, simulated) / len(observed))[:, None].clip(1e-300)
    expected = normal_quantile((np.arange(len(observed)) + 0.625) / (len(observed) + 0.25))
    at = np.unique(
        np.searchsorted(expected, np.linspace(expected[0], expected[-1], 60)).clip(
            0, len(expected) - 1
        )
    )
    low, high = np.quantile(np.sort(simulated, axis=1)[:, at], [0.025, 0.975], axis=0)
    marks: list[Mark] = [
        Band(expected[at], low, high, "contrast", "95% if normal"),
        Points(expected, observed),
    ]
    return Panel(marks, "normal quantile", "standardised residual", "Normal Q-Q")


def qq(estimates: Estimates) -> Chart:
    _continuous(estimates.fit)
    sampled = sample_words(estimates.fit, _QQ_ROWS)
    return Chart(
        [_qq_panel(estimates.fit)],
        f"Ordered residuals against normal ones, with a simulated envelope.{sampled}",
    )


def _calibration_panel(shown: Shown) -> Panel:
    chance = shown.fit.estimator.mean(shown.rows.linear)
    expected, observed, _ = windows(
        chance, prior_weights(shown.rows), shown.rows.block[Role.RESPONSE], 10
    )
    ends = np.array([min(expected.min(), observed.min()), max(expected.max(), observed.max())])
    return Panel(
        [Line(ends, ends, "muted", dashed=True), Points(expected, observed, "fit")],
        "fitted probability",
        "observed share",
        "Calibration",
    )


def calibration(estimates: Estimates) -> Chart:
    if estimates.fit.traits.has_errors:
        raise SlopewiseError("A calibration plot is for sw.logit. Use plot('residuals').")
    shown = _shown(estimates.fit)
    return Chart(
        [_calibration_panel(shown)],
        shown.caption("The share of events in each tenth of the fitted probabilities."),
    )


def overview(estimates: Estimates) -> Chart:
    fit, shown = estimates.fit, _shown(estimates.fit)
    if not fit.traits.has_errors:
        caption = (
            "Averages of rows with similar fitted probabilities: most should lie in the band, "
            "and near the diagonal."
        )
        return Chart([_fitted_panel(shown), _calibration_panel(shown)], shown.caption(caption))
    caption = (
        "The residuals should stay level and even, look like the normal curve, and keep mostly "
        "inside the Q-Q envelope."
    )
    caption = shown.caption(caption) + f" The Q-Q plot has a fixed random {_QQ_ROWS:,}" * (
        fit.n > _QQ_ROWS
    )
    caption += f", and the histogram {_HISTOGRAM_ROWS:,}" * (fit.n > _HISTOGRAM_ROWS) + "." * (
        fit.n > _QQ_ROWS
    )
    return Chart([_fitted_panel(shown), _histogram_panel(fit), _qq_panel(fit)], caption)


def lineup(estimates: Estimates, seed: int) -> tuple[Chart, int]:
    """The real residual plot among simulated ones (Buja and others, 2009), and its number."""
    fit = estimates.fit
    _continuous(fit)
    rows, real = fit.sample(_LINEUP_ROWS), int(np.random.default_rng(seed).integers(20))
    plots = _simulated_residuals(fit, rows, 20, seed)
    plots *= np.linalg.norm(rows.residual) / np.linalg.norm(plots, axis=1, keepdims=True)
    plots[real] = rows.residual
    reach = 1.05 * float(np.abs(plots).max()) or 1.0
    blank = Panel([], y_limits=(-reach, reach), y_ticks=False)
    panels = [
        replace(blank, marks=[Rule(0), Points(rows.linear, plot)], title=str(k + 1))
        for k, plot in enumerate(plots)
    ]
    return Chart(
        panels,
        "One plot is real and the rest are simulated. If you can spot it, something is amiss."
        + sample_words(fit, _LINEUP_ROWS),
        5,
        True,
    ), real + 1
