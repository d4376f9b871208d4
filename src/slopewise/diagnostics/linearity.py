"""Whether the mean bends away from the model, along the fitted values or along a predictor."""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.design.blocks import Role
from slopewise.diagnostics.evidence import reset
from slopewise.diagnostics.findings import Finding, Measure, graded
from slopewise.diagnostics.independence import times_of
from slopewise.document import formats
from slopewise.errors import listing
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.formula.syntax import Call, Constant, Node
from slopewise.formula.terms import Formula, Term
from slopewise.inference.curves import numeric_axes
from slopewise.numerics import Array
from slopewise.numerics.distributions import chi2_p_value, f_p_value, ratio
from slopewise.numerics.factorisation import column_dots, orthonormal
from slopewise.selection.predictor_powers import predictor_powers

FITTED = "the fitted values"
# The share of the residual variation that a curve must account for to be serious, or minor.
_SHARES = {"mean": (0.05, 0.01), "quantile": (0.03, 0.006), "probability": (0.015, 0.003)}


@dataclass(frozen=True)
class Bend:
    along: str
    basis: Array  # orthonormal, and orthogonal to the design
    share: float
    p_value: float


def bend_features(x: Array, knot_count: int) -> Array:
    """The non-linear part of a restricted cubic spline (Harrell), or of one mean for each value."""
    distinct = np.unique(x)
    if len(distinct) <= knot_count:
        return np.equal.outer(distinct[1:-1], x).astype(float)
    shares = np.linspace(0.03, 0.97, knot_count)
    knots = np.quantile(x, shares)
    if len(np.unique(knots)) < knot_count:
        knots = np.quantile(distinct, shares)
    x, knots = (x - knots[0]) / np.ptp(knots), np.unique((knots - knots[0]) / np.ptp(knots))
    cubes = np.maximum(np.minimum(x, 1) - knots[:-1, None], 0) ** 3 + 3 * (
        1 - knots[:-1, None]
    ) ** 2 * np.maximum(x - 1, 0)
    return cubes[:-1] / (1 - knots[:-2, None]) - cubes[-1] / (1 - knots[-2])


def dependent_units(fit: Fit, rows: Rows, time: str | None = None) -> Array | None:
    """Groups of rows that a test may take as independent: clusters, or stretches of time."""
    if Role.CLUSTER in rows.block.values:
        return np.unique(rows.block[Role.CLUSTER], return_inverse=True)[1]
    if time := time or fit.design.specification.time:
        order = np.argsort(
            rows.block[Role.TIME]
            if time == fit.design.specification.time
            else times_of(fit, time)[fit.design.sampled_rows(rows.block.size)]
        )
        return np.argsort(order) // round(rows.block.size**0.5 / 1.5)
    return None


@dataclass(frozen=True)
class _Probe:
    fit: Fit
    rows: Rows
    z: Array
    leverage: Array
    residual: Array
    units: Array | None

    def bend(self, along: str, features: Array) -> Bend | None:
        features = features if self.rows.root is None else features * self.rows.root
        features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-300)
        left = features - features @ self.z.T @ self.z
        strength, axes = np.linalg.eigh(left @ left.T)
        basis = (axes[:, strength > 1e-12] / np.sqrt(strength[strength > 1e-12])).T @ left
        size, df = len(basis), len(self.residual) - len(self.z) - len(basis)
        if not size or df < 3 or self.fit.exact or not self.residual.any():
            return None
        effects = basis @ self.residual
        gain, rest = float(effects @ effects), self.residual - effects @ basis
        if not self.fit.traits.has_errors:
            total = self.fit.deviance * len(rest) / self.fit.n
            plain, noise, scores = float(chi2_p_value(gain, size)), 1.0, basis * self.residual
        else:
            total, noise = float(self.residual @ self.residual), float(rest @ rest) / df
            plain = f_p_value(float(ratio(gain / size, noise)), size, df)
            scores = basis * rest / np.maximum(1 - self.leverage - column_dots(basis, basis), 0.05)
        if self.units is not None:
            scores, df = (
                np.array([np.bincount(self.units, line) for line in scores]),
                int(self.units.max()),
            )
        # Unequal spread or one wild row can mimic a curve, so the robust test must agree.
        wald = float(effects @ np.linalg.lstsq(scores @ scores.T, effects)[0])
        robust = f_p_value(max(wald, 0) / size, size, max(df, 1))
        if not self.fit.traits.has_errors:  # a confident miss inflates the score test
            gain = min(gain, wald)
        return Bend(along, basis, max(gain - size * noise, 0) / total, max(plain, robust / 2))

    def best(self, along: str, x: Array) -> Bend | None:
        """One bend is easiest to detect in few rows; three catch more shapes."""
        tried = [bend for knots in (3, 5) if (bend := self.bend(along, bend_features(x, knots)))]
        if not tried:
            return None
        p_value = min(1.0, 1.5 * min(bend.p_value for bend in tried))
        return replace(max(tried, key=lambda bend: bend.share), p_value=p_value)


def find_bends(fit: Fit, rows: Rows, time: str | None = None) -> list[Bend]:
    """Largest first, with p-values that allow for the number looked at."""
    z, residual = fit.span(rows), fit.estimator.scores(rows.residual)
    probe = _Probe(
        fit,
        rows,
        z,
        column_dots(z, z),
        residual - (z @ residual) @ z,
        dependent_units(fit, rows, time),
    )
    axes = numeric_axes(fit.design, rows.block)
    if len(fit.design.predictors) > 1:
        axes[FITTED] = rows.linear
    bends = [bend for along, x in axes.items() if (bend := probe.best(along, x))]
    bends = [replace(bend, p_value=min(1.0, bend.p_value * len(bends))) for bend in bends]
    return sorted(bends, key=lambda bend: -bend.share)


def real_bends(fit: Fit, bends: list[Bend]) -> list[Bend]:
    return [
        bend
        for bend in bends
        if bend.p_value < 0.05 and bend.share >= _SHARES[fit.traits.target][1]
    ]


def straightened(rows: Rows, bends: list[Bend]) -> Array:
    """The residuals without the curves, so that other checks do not mistake them for their own."""
    if not bends:
        return rows.residual
    basis = orthonormal(np.vstack([bend.basis for bend in bends[: 1 + len(rows.residual) // 40]]))
    return rows.residual - (basis @ rows.residual) @ basis


def caused_by_rows(finding: Finding, subject: str) -> Finding:
    """A bend that goes when a few unusual rows go is their doing."""
    size = f"The residuals bend, but only because of {subject}."
    return Finding("linearity", "minor", size, "", "See influence.", measures=finding.measures)


def _is_parabola(fit: Fit, rows: Rows, name: str, bends: list[Bend]) -> bool:
    x, z = rows.block[name], fit.span(rows)
    square = ((x - x.mean()) / x.std()) ** 2 * (1.0 if rows.root is None else rows.root)
    square -= (z @ square) @ z
    basis = next(bend.basis for bend in bends if bend.along == name)
    return bool(
        (square @ rows.residual) ** 2
        >= 0.95 * (square @ square) * np.square(basis @ rows.residual).sum()
    )


def _mended(fit: Fit, rows: Rows, bends: list[Bend]) -> Formula | None:
    """The formula with the simplest curve that does the job for each bent predictor."""
    design = fit.design
    swaps: dict[Node, Node] = {}
    powers = (
        predictor_powers(fit, enough={bend.along: 0.8 * bend.share for bend in bends})
        if fit.traits.projects
        else {}
    )
    for variable in design.variables:
        node = variable.node
        if variable.name in [bend.along for bend in bends[:3]] and not variable.levels:
            values = rows.block[variable.name]
            tied = (
                np.quantile(values, 1 / 3) == values.min()
                or np.quantile(values, 2 / 3) == values.max()
            )
            if len(np.unique(values)) <= 5:
                swaps[node] = Call("C", (node,))
            elif node in powers:
                swaps[node] = powers[node]
            elif _is_parabola(fit, rows, variable.name, bends):
                swaps[node] = Call("poly", (node, Constant(2.0, "2")))
            elif tied:
                swaps[node] = (
                    Call("sqrt", (node,))
                    if values.min() >= 0
                    else Call("poly", (node, Constant(2.0, "2")))
                )
            else:
                swaps[node] = Call("ns", (node,), (("df", Constant(3.0, "3")),))
    return swapped(design.formula, swaps) if swaps else None


def swapped(formula: Formula, swaps: dict[Node, Node]) -> Formula:
    terms = (Term(tuple(swaps.get(v, v) for v in term.variables)) for term in formula.terms)
    return replace(formula, terms=tuple(terms))


def linearity(fit: Fit, rows: Rows, bends: list[Bend]) -> Finding:
    if not bends:
        if fit.df_residual < 5 and numeric_axes(fit.design, rows.block):
            return Finding("linearity", "not_assessed", "There are too few rows to see a curve.")
        return Finding(
            "linearity",
            "no_concern",
            "The model gives each group its own level, so there is no line to bend.",
        )
    target = fit.traits.target
    measures = [
        *(reset(fit) if target == "mean" else []),
        *(Measure("curve's share", b.share, b.p_value, b.along) for b in bends),
    ]
    scale = " on the log-odds scale" * (target == "probability")
    if not (real := real_bends(fit, bends)):
        sizeable = bends[0].share >= _SHARES[target][0]
        size = f"No clear curve{scale}" + (
            ", though these rows cannot rule one out." if sizeable else " shows in the residuals."
        )
        if any(one.name == "RESET" and one.p_value < 0.01 for one in measures):
            size += " A few far rows, unequal spread or a slight bend can set off RESET."
        return Finding("linearity", "no_concern", size, measures=measures)
    worst = real[0]
    serious = any(bend.p_value < 0.01 and bend.share >= _SHARES[target][0] for bend in real)
    curve = (worst.basis @ rows.residual) @ worst.basis / (1.0 if rows.root is None else rows.root)
    miss = formats.number(float(np.quantile(np.abs(curve), 0.9)), 2)
    size = (
        f"The residuals bend{scale} along {listing((bend.along for bend in real), most=4)}. A "
        f"curve in {worst.along} would account for {formats.percent(min(worst.share, 1))} of what "
        "is now unexplained."
    )
    if not serious and worst.share >= _SHARES[target][0]:
        size += f" The evidence for it is modest ({formats.p_equals(worst.p_value)})."
    consequence = (
        f"For a tenth of the rows the fit is off by {miss} or more in "
        f"{'log-odds' if scale else fit.design.response.name}, so predictions are biased, and one "
        "slope only averages a changing one."
    )
    if mended := _mended(fit, rows, [bend for bend in real if bend.share >= worst.share / 3]):
        remedy, code = "Refit with the curve:", str(mended)
    elif target == "mean" and fit.design.formula.intercept:
        remedy, code = (
            "Try an interaction, a more flexible term, or another scale for the response:",
            "m.boxcox()",
        )
    else:
        remedy, code = (
            "Try an interaction or a more flexible term; this shows where:",
            'm.plot("predictors")',
        )
    return Finding("linearity", graded(serious, True), size, consequence, remedy, code, measures)
