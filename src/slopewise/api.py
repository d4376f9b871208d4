"""The functions that start an analysis. What only some of them need is imported on first use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from slopewise.design.build import design_of
from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, proportion, warn_about
from slopewise.fitting.fit import Estimator
from slopewise.fitting.least_squares import LeastSquares
from slopewise.fitting.logistic import Logistic, with_event
from slopewise.fitting.quantile import Quantile
from slopewise.model import Model
from slopewise.resampling.engine import DEFAULT_REPS
from slopewise.sources.files import Reading

if TYPE_CHECKING:
    from slopewise.inference.comparison import Comparison
    from slopewise.inference.groups import GroupComparison
    from slopewise.resampling.sampling import SamplingDistribution

Sheet = str | int | None


def read(
    data: Any,
    *,
    sheet: Sheet = None,
    decimal: str | None = None,
    dates: str | None = None,
    stream: bool | None = None,
) -> Reading:
    """Say how to read data; pass the result wherever data are wanted.

    `sheet` is a workbook sheet's name or its number from 1, `decimal` is "." or ",", and
    `dates` is "dmy" or "mdy". `stream` says whether a file or a lazy table is read again for each
    pass, or held in memory; by default, that goes by its size.
    """
    return Reading(data, sheet, decimal, dates, stream)


def _on_sheet(data: Any, sheet: Sheet) -> Any:
    return data if sheet is None else Reading(data, sheet)


def fit_design(
    model: str,
    design: Design,
    *,
    se: str | None = None,
    lags: int | None = None,
    level: float = 0.95,
    event: Any = None,
    firth: bool = False,
    quantile: float = 0.5,
) -> Model:
    """What `ols`, `logit`, `lad` and the command share."""
    estimator: Estimator = LeastSquares()
    if model == "logit":
        estimator, design = Logistic(bool(firth)), with_event(design, event)
    elif model == "lad":
        estimator = Quantile(proportion("quantile", quantile, 0.5))
    return Model.fitted(estimator, design, se, lags, level)


def ols(
    formula: str,
    data: Any,
    *,
    se: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    time: Any = None,
    lags: int | None = None,
    level: float = 0.95,
    sheet: Sheet = None,
) -> Model:
    """Fit least squares.

    `data` is a pandas, Polars, Arrow or Dask table, a dict of columns, or a path. `cluster`,
    `weights` (precision weights) and `time` are each a column's name or its values. `se` defaults
    to "HC2" with Bell-McCaffrey degrees of freedom, to "CR2" with clusters, and to "HAC" with a
    time column; "classical" gives what R's `lm` does.
    """
    design = design_of(formula, _on_sheet(data, sheet), weights=weights, cluster=cluster, time=time)
    return fit_design("ols", design, se=se, lags=lags, level=level)


def logit(
    formula: str,
    data: Any,
    *,
    se: str | None = None,
    event: Any = None,
    firth: bool = False,
    cluster: Any = None,
    weights: Any = None,
    time: Any = None,
    lags: int | None = None,
    level: float = 0.95,
    sheet: Sheet = None,
) -> Model:
    """Fit a logistic regression to a response with two values.

    The `event` defaults to the later of the two in sorted order. `firth=True` adds Firth's
    penalty, which gives finite estimates under separation. `se` defaults to "classical". A
    weight counts its row that many times. Other options are those of `ols`.
    """
    design = design_of(formula, _on_sheet(data, sheet), weights=weights, cluster=cluster, time=time)
    return fit_design("logit", design, se=se, lags=lags, level=level, event=event, firth=firth)


def lad(
    formula: str,
    data: Any,
    *,
    quantile: float = 0.5,
    se: str | None = None,
    cluster: Any = None,
    weights: Any = None,
    level: float = 0.95,
    sheet: Sheet = None,
) -> Model:
    """Fit the median, or another `quantile`, by least absolute deviations.

    `se` is "robust" (the default), "kernel", "nid" or "classical"; with clusters, "CR2" (the
    default) or "CR1". Other options are those of `ols`.
    """
    design = design_of(formula, _on_sheet(data, sheet), weights=weights, cluster=cluster)
    return fit_design("lad", design, se=se, level=level, quantile=quantile)


def from_statsmodels(
    result: Any,
    *,
    se: str | None = None,
    cluster: Any = None,
    time: Any = None,
    lags: int | None = None,
    level: float = 0.95,
) -> Model:
    """Refit a statsmodels OLS or WLS result, with its own rows, columns, weights and clusters.

    The standard errors are this library's default unless `se` is given.
    """
    from slopewise.design.foreign import design_of_statsmodels

    return fit_design(
        "ols", design_of_statsmodels(result, cluster, time), se=se, lags=lags, level=level
    )


def compare(
    *models: Model, names: Sequence[str] | None = None, test: bool | None = None
) -> "Comparison":
    """Set models side by side, and test each against the one before where one contains the other.

    Models that cannot be tested are shown with the reason; `test=True` makes that an error.
    """
    from slopewise.inference import comparison

    if len(models) < 2 or not all(isinstance(model, Model) for model in models):
        raise SlopewiseError(
            "compare takes two or more fitted models, as in sw.compare(small, large)."
        )
    result = comparison.compare([model.estimates for model in models], names, test)
    warn_about(result.notices)
    return result


def compare_groups(
    formula: str, data: Any, *, level: float = 0.95, sheet: Sheet = None
) -> "GroupComparison":
    """Compare the means of the groups in "y ~ g" by Welch's test, beside the ordinary ANOVA."""
    from slopewise.inference import groups

    result = groups.compare_groups(
        design_of(formula, _on_sheet(data, sheet)), proportion("level", level, 0.95)
    )
    warn_about(result.notices)
    return result


def sampling_distribution(
    formula: str,
    population: Any,
    *,
    n: int | Sequence[int] = 50,
    reps: int = DEFAULT_REPS,
    seed: Any = None,
    scheme: str = "rows",
    sheet: Sheet = None,
) -> "SamplingDistribution":
    """Treat a table as the population, and fit least squares to many samples of `n` rows.

    `scheme="separate"` shows the mistake of drawing the response apart from its predictors.
    """
    from slopewise.resampling import sampling

    fit = LeastSquares().solve(design_of(formula, _on_sheet(population, sheet)))
    result = sampling.sampling_distribution(fit, n, reps, seed, scheme)
    warn_about(result.notices)
    return result
