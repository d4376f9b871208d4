"""Ordinary and weighted least squares, as R's `lm`."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from slopewise.design.design import Design
from slopewise.errors import Caution
from slopewise.fitting.common import (
    IdentityLink,
    aliasing_notices,
    criteria,
    numeric_response,
    project,
    root_weights,
    weight_sums,
)
from slopewise.fitting.fit import Fit, Traits
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio
from slopewise.numerics.factorisation import orthonormal


@dataclass(frozen=True)
class LeastSquares(IdentityLink):
    traits: ClassVar = Traits(
        "ols",
        "mean",
        ("HC2", "classical", "HC0", "HC1", "HC3", "HC4", "adaptive", "CR2", "CR1", "CR3", "HAC"),
        ("pairs", "residual", "wild", "parametric", "cluster", "wild_cluster", "block"),
        projects=True,
        has_errors=True,
        refit_cost=1,
    )
    title: ClassVar = "Least squares"
    firth: ClassVar = False
    tau: ClassVar = None

    def solve(self, design: Design) -> Fit:
        notices = numeric_response(design)
        solution, offset = project(design)
        notices += aliasing_notices(design, solution.basis)
        if not design.formula.intercept:
            notices.append(
                "With no intercept, R-squared and F are uncentered: they compare the model with "
                "zero, not with the mean, so they cannot be set beside the usual ones."
            )
        if solution.exact_fit:
            notices.append(
                Caution(
                    "The fit is perfect: the residuals are only rounding error, so standard "
                    "errors and tests mean nothing. The response may be computed from the "
                    "predictors."
                )
            )
        explained = float(np.square(solution.effects[design.formula.intercept :]).sum())
        df = design.n - solution.basis.rank
        return Fit(
            design,
            self,
            solution.basis,
            solution.coefficients,
            solution.shifted_coefficients,
            offset,
            solution.effects,
            deviance=solution.residual_ss,
            null_deviance=solution.residual_ss + explained,
            dispersion=solution.residual_ss / df,
            reference_df=df,
            exact=solution.exact_fit,
            notices=tuple(notices),
        )

    def outcome(self, design: Design, response: str) -> str:
        return f"mean {response}"

    def deviance_without(self, fit: Fit, columns: list[int]) -> float:
        return fit.deviance + float(np.square(fit.basis.lost_without(columns) @ fit.effects).sum())

    def scores_without(self, fit: Fit, columns: list[int]) -> tuple[Array, Array]:
        lost = orthonormal(fit.directions[columns])
        back = fit.coordinates @ lost.T @ lost
        z, residual = fit.whole()
        return root_weights(fit.design), residual + back @ z

    def scores(self, residual: Array) -> Array:
        return residual

    def studentised(self, fit: Fit, rows: Rows, slack: Array) -> tuple[Array, Array]:
        df = np.nan if fit.exact or fit.df_residual < 2 else fit.df_residual - 1
        without = np.maximum(fit.deviance - rows.residual**2 / slack, 0) / df
        scaled = ratio(rows.residual, np.sqrt(without))
        return scaled, scaled / np.sqrt(slack)

    def losses(self, linear: Array, response: Array) -> Array:
        return (response - linear) ** 2

    def misfit(self, fit: Fit, deviance: float) -> float:
        return fit.n * math.log(max(deviance, 1e-300))

    def statistics(self, fit: Fit) -> dict[str, float]:
        n, intercept = fit.n, fit.design.formula.intercept
        weighted = fit.design.specification.weights
        total_weight, log_weights = weight_sums(fit.design)[:2] if weighted else (n, 0.0)
        r_squared = float(np.square(fit.effects[intercept:]).sum()) / fit.null_deviance
        unexplained = fit.deviance / fit.null_deviance
        log_variance = math.log(2 * math.pi * fit.deviance / n) if fit.deviance else -math.inf
        falling = fit.df_model == 1 and fit.coefficients[fit.slopes[0]] < 0
        return {
            "r": math.sqrt(r_squared) * (-1 if falling else 1),
            "r_squared": r_squared,
            "adj_r_squared": 1 - unexplained * (n - intercept) / fit.df_residual,
            "sigma": math.sqrt(fit.dispersion),
            "rmse": math.sqrt(fit.deviance / total_weight),
            **criteria((log_weights - n * (log_variance + 1)) / 2, fit.rank + 1, n),
        }
