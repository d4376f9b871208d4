"""The power of the response that suits the regression (Box and Cox, 1964), as `MASS::boxcox`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.tallies import Tally
from slopewise.document import formats
from slopewise.document.blocks import Bullets, Code, Column, Document, Paragraph, Table
from slopewise.document.charts import Chart, Line, Mark, Panel, Rule
from slopewise.errors import SlopewiseError, attempt, choose
from slopewise.fitting.fit import Fit
from slopewise.fitting.refit import refit
from slopewise.fitting.rows import Rows
from slopewise.formula.syntax import Call, Constant, Name, Node
from slopewise.inference.response_mean import SMEARED_ROWS, ResponseMean
from slopewise.inference.scales import response_scale
from slopewise.numerics import Array
from slopewise.numerics.distributions import chi2_critical
from slopewise.numerics.factorisation import dots, row_dots
from slopewise.numerics.powers import box_cox, yeo_johnson
from slopewise.result import Result
from slopewise.selection.predictor_powers import POWER_ROWS, predictor_powers
from slopewise.sources.frames import Library, Records

_INTERPRETABLE = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0)
_WIDEST, _NODES, _GRID = 3.0, 13, 4001
_FAMILIES = {"boxcox": ("Box-Cox", box_cox), "yeojohnson": ("Yeo-Johnson", yeo_johnson)}


def _original_response(fit: Fit) -> Callable[[Block], Array]:
    """The response with any transform undone."""
    scale = response_scale(fit)
    request = (getattr(scale.original, "name", ""), "natural")
    if isinstance(scale.original, Name) and request in fit.design.encoding.columns:
        return lambda block: block[request].astype(float, copy=False)
    return lambda block: scale.back(block[Role.RESPONSE])


def original_scale_r_squared(fit: Fit) -> float:
    """The share of the untransformed response's variation that the fitted means account for."""
    if not response_scale(fit).inverse and fit.design.formula.intercept:
        return 1 - fit.deviance / fit.null_deviance
    response = _original_response(fit)
    origin = response(fit.design.head()).mean()

    def step(rows: Rows) -> Array:
        y, weights = response(rows.block), rows.block.weights
        lines = np.array(
            [np.ones(len(y)), y - origin, (y - origin) ** 2, (y - mean.at(rows.linear)) ** 2]
        )
        return lines.sum(axis=1) if weights is None else lines @ weights

    with attempt():
        mean = ResponseMean.of(fit)
        count, total, squares, missed = fit.fold(step)
        return float(1 - missed / (squares - total**2 / count))
    return np.nan


def _signed_logs(y: Array) -> tuple[float, float]:
    """The sums behind the Jacobians of Box and Cox's family, and of Yeo and Johnson's."""
    return np.log(y).sum() if y.min() > 0 else np.nan, (np.sign(y) * np.log1p(np.abs(y))).sum()


def _profiler(fit: Fit, family: str, logs: float, signed_logs: float) -> Callable[[Array], Array]:
    """The profile log-likelihood, up to a constant, at many powers in one pass over the rows."""
    response = _original_response(fit)
    first = response(fit.design.head(1))
    # Dividing by the geometric mean makes Box and Cox's Jacobian 1.
    centre, jacobian = logs / fit.n, 0.0 if family == "boxcox" else signed_logs

    def transformed(y: Array, powers: Array) -> Array:
        if family != "boxcox":
            return np.array([yeo_johnson(y, power) - yeo_johnson(first, power) for power in powers])
        safe = np.where(powers == 0, 1e-30, powers)[:, None]
        values = safe * (np.log(y) - centre)
        np.expm1(np.minimum(values, 150, out=values), out=values)
        values *= 1 / safe
        return values

    def profile(powers: Array) -> Array:
        def step(rows: Rows) -> tuple[Array, Array]:
            values = transformed(response(rows.block), powers)
            if rows.root is not None:
                values *= rows.root
            return row_dots(values, values), dots(values, rows.z)

        total, effects = fit.fold(step)
        residual = np.maximum(total - row_dots(effects, effects), 1e-14 * total)
        return (powers - 1) * jacobian - fit.n / 2 * np.log(residual)

    return profile


def _framed(powers: Array, heights: Array, drop: float) -> list[float]:
    """The nearest powers on either side of those that come well within `drop` of the highest."""
    first, last = np.flatnonzero(heights >= heights.max() - 2.5 * drop)[[0, -1]]
    return [powers[max(first - 1, 0)], powers[min(last + 1, len(powers) - 1)]]


def _peak(profile: Callable[[Array], Array], drop: float) -> tuple[Array, Array]:
    """The profile on a fine grid around its peak. Each pass narrows in, until a polynomial fits."""
    frame = [-_WIDEST, _WIDEST]
    for _ in range(12):
        nodes = np.interp(np.polynomial.chebyshev.chebpts2(_NODES), [-1, 1], frame)
        heights = profile(nodes)
        curve = np.polynomial.Chebyshev.fit(nodes, heights - heights.max(), _NODES - 1)
        before, frame = frame, _framed(nodes, heights, drop)
        if frame == before or np.abs(curve.coef[-2:]).max() < 1e-5:
            break
    powers = np.linspace(frame[0], frame[1], _GRID)
    low, high = _framed(powers, curve(powers), drop)
    heights = curve(powers := np.linspace(low, high, _GRID))
    return powers, heights - heights.max()


def _summit_and_ends(powers: Array, heights: Array, drop: float) -> tuple[float, float, float]:
    """The best power and the bounds of its interval, read between the points of the grid."""
    top = int(heights.argmax())
    best = powers[top]
    if 0 < top < len(powers) - 1:
        around = slice(top - 1, top + 2)
        rises, middles = np.diff(heights[around]), powers[around][1:] - (powers[1] - powers[0]) / 2
        best = np.interp(0, -rises, middles)
    first, last = np.flatnonzero(heights >= -drop)[[0, -1]]
    left, right = slice(max(first - 1, 0), first + 1), slice(last, last + 2)
    low = np.interp(-drop, heights[left], powers[left])
    return float(best), float(low), float(np.interp(drop, -heights[right], powers[right]))


def _rounded(power: float, low: float, high: float) -> float:
    if low <= 1 <= high:
        return 1.0
    nearest = min(_INTERPRETABLE, key=lambda p: (not low <= p <= high, abs(p - power)))
    return nearest if low <= nearest <= high or abs(nearest - power) <= 0.15 else round(power, 1)


def _powered(node: Node, power: float, family: str) -> Node:
    if power == 1:
        return node
    if family == "boxcox" and power in (0, 0.5):
        return Call("log" if power == 0 else "sqrt", (node,))
    return Call(family, (node, Constant(power, f"{power:g}")))


@dataclass(frozen=True, repr=False)
class BoxCox(Result):
    """`formula` has the response at the `rounded` power, ready to refit."""

    power: float
    conf_low: float
    conf_high: float
    rounded: float
    formula: str
    family: str
    predictor_powers: dict[str, str]  # a better form for some predictors, under that response
    r_squared_before: float  # both on the scale of the untransformed response
    r_squared_after: float
    profile: tuple[Array, Array]
    response: str
    level: float
    library: Library
    notices: tuple[str, ...] = ()

    def records(self) -> Records:
        names = (
            "power",
            "conf_low",
            "conf_high",
            "rounded",
            "formula",
            "family",
            "r_squared_before",
            "r_squared_after",
        )
        return {name: [getattr(self, name)] for name in names}

    def describe(self) -> Document:
        columns = [
            Column("best power", [self.power], "fixed"),
            Column(
                f"{formats.level(self.level)} interval",
                [f"{self.conf_low:.3f} to {self.conf_high:.3f}"],
            ),
            Column("rounded", [f"{self.rounded:g}"]),
            Column("R-squared before", [self.r_squared_before]),
            Column("R-squared after", [self.r_squared_after]),
        ]
        advice = (
            f"{self.response} needs no transform:" if self.rounded == 1 else "The formula to refit:"
        )
        powers = [
            f"{new} would fit better than {old}." for old, new in self.predictor_powers.items()
        ]
        scale = f"Both R-squared values are on the scale of {self.response}, so they compare."
        if self.r_squared_after < self.r_squared_before - 0.02:
            scale += " The transform makes the errors more even, but predicts worse on that scale."
        return Document(
            f"{_FAMILIES[self.family][0]} power for {self.response}",
            [
                Table(columns),
                Paragraph(advice),
                Code(self.formula),
                Bullets([*powers, scale, *self.notices]),
            ],
        )

    def chart(self) -> Chart:
        powers, heights = self.profile
        drop = chi2_critical(self.level, 1) / 2
        shown = np.flatnonzero(heights > -3 * drop)[::10]
        ends = [Rule(end, vertical=True) for end in (self.conf_low, self.conf_high)]
        marks: list[Mark] = [
            Rule(-drop),
            *ends,
            Line(powers[shown], heights[shown]),
            Rule(self.power, True, "contrast", "best power"),
        ]
        panel = Panel(marks, f"power of {self.response}", "log-likelihood, from its peak")
        return Chart(
            [panel],
            f"The profile likelihood of the power, with its {formats.level(self.level)} interval.",
        )


def boxcox(fit: Fit, level: float, family: str | None = None) -> BoxCox:
    if not fit.traits.projects:
        raise SlopewiseError(
            f"Box-Cox chooses a scale for a least-squares response, so it does not apply to "
            f"sw.{fit.traits.name}. Use check() to look for curvature in the predictors."
        )
    response, scale, notices = _original_response(fit), response_scale(fit), []
    seen, *log_sums = fit.design.fold(
        lambda b: (Tally.of(response(b), b.start), *_signed_logs(response(b)))
    )
    if not fit.design.formula.intercept or not seen.has_between:
        raise SlopewiseError(
            "Box-Cox needs an intercept, and a response with more than two values. "
            "Change the formula."
        )
    if family is None and seen.low <= 0:
        notices.append(f"{scale.name} is not always positive, so this is Yeo and Johnson's family.")
    family = choose(
        "family",
        str(family or ("boxcox" if seen.low > 0 else "yeojohnson")).replace("-", ""),
        _FAMILIES,
    )
    if family == "boxcox" and seen.low <= 0:
        row = fit.design.row_labels(np.array([seen.lowest_row]))[0]
        raise SlopewiseError(
            f"Box-Cox needs positive values, but {scale.name} is {seen.low:g} in row {row}. "
            "Use family='yeojohnson'."
        )
    drop = chi2_critical(level, 1) / 2
    powers, heights = _peak(_profiler(fit, family, *log_sums), drop)
    power, low, high = _summit_and_ends(powers, heights, drop)
    if max(-low, high) >= _WIDEST:
        notices.append(f"The interval reaches the end of the search, -{_WIDEST:g} to {_WIDEST:g}.")
    rounded = _rounded(power, low, high)
    if not low <= rounded <= high:
        notices.append(
            "The rounded power lies just outside the interval, and is easier to interpret."
        )
    formula = replace(fit.design.formula, response=_powered(scale.original, rounded, family))
    after = refit(fit, replace(fit.design.specification, formula=formula))
    if fit.n > POWER_ROWS:
        notices.append(
            f"Powers of the predictors were judged on a fixed random sample of {POWER_ROWS:,} rows."
        )
    if fit.n > SMEARED_ROWS and (scale.inverse or rounded != 1):
        notices.append(
            f"R-squared for a transform smears the residuals of a fixed random {SMEARED_ROWS:,} "
            "rows."
        )
    return BoxCox(
        power,
        low,
        high,
        rounded,
        str(formula),
        family,
        {str(old): str(new) for old, new in predictor_powers(after).items()},
        original_scale_r_squared(fit),
        original_scale_r_squared(after),
        (powers, heights),
        scale.name,
        level,
        fit.design.table.library,
        tuple(notices),
    )
