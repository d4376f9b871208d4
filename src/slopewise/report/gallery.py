"""A model's plots, by the names that users give them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slopewise.diagnostics.fitted_spread import FittedSpread
from slopewise.diagnostics.influence import Influence
from slopewise.document.charts import Chart
from slopewise.errors import choose
from slopewise.inference.estimates import Estimates
from slopewise.plots import relations, residuals
from slopewise.report.summary import least_squares_beside
from slopewise.resampling.engine import checked_seed
from slopewise.result import draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTS: dict[str, Callable[[Estimates], Chart]] = {
    "fit": lambda estimates: relations.fitted(estimates, least_squares_beside(estimates)),
    "coefficients": relations.coefficients,
    "diagnostics": residuals.overview,
    "residuals": residuals.against_fitted,
    "predictors": residuals.against_predictors,
    "scale_location": residuals.scale_location,
    "histogram": residuals.residual_histogram,
    "qq": residuals.qq,
    "calibration": residuals.calibration,
    "added_variable": relations.added_variable,
    "partial_residual": relations.partial_residual,
    "response": relations.response,
    "pairs": relations.pairs,
    "spread": lambda estimates: FittedSpread.of(estimates.fit).chart(),
}


def plot(estimates: Estimates, kind: str, ax: Any, label: str | None, seed: Any) -> "Figure":
    spelt = str(kind).replace("-", "_").replace(" ", "_")
    kind = choose("kind", spelt, [*_PLOTS, "influence", "lineup"])
    if kind == "influence":
        return Influence.of(estimates, label).plot(ax=ax)
    if kind in _PLOTS:
        return draw(_PLOTS[kind](estimates), ax)
    chart, answer = residuals.lineup(estimates, checked_seed(seed))
    figure = draw(chart, ax)
    figure.answer = answer  # type: ignore[attr-defined]
    return figure
