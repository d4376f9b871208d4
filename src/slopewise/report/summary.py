"""The printed summary of a model."""

import numpy as np

from slopewise.document import formats
from slopewise.document.blocks import Block, Bullets, Code, Column, Document, Paragraph, Table
from slopewise.errors import counted
from slopewise.fitting.fit import Fit
from slopewise.fitting.least_squares import LeastSquares
from slopewise.inference.estimates import UNTESTABLE, Estimates, Inferred
from slopewise.inference.overview import equation, glance
from slopewise.numerics import Array


def least_squares_beside(estimates: Estimates) -> Estimates | None:
    """For a quantile fit, the usual line to hold it against."""
    fit = estimates.fit
    if fit.traits.target != "quantile":
        return None
    return Estimates.default(LeastSquares().solve(fit.design), estimates.level)


def odds_ratios(found: Inferred) -> dict[str, Array]:
    with np.errstate(over="ignore"):
        return {
            "odds_ratio": np.exp(found.estimate),
            "conf_low": np.exp(found.conf_low),
            "conf_high": np.exp(found.conf_high),
        }


def coefficient_tables(estimates: Estimates, shown: Array | None = None) -> list[Table]:
    """The model's own inference, with the classical standard error beside it."""
    fit = estimates.fit
    shown = np.arange(len(fit.coefficients)) if shown is None else shown
    found, terms = (
        estimates.coefficients.take(shown),
        Column("term", [fit.design.names[k] for k in shown], "text"),
    )
    estimate, error, interval, *rest = found.columns(estimates.level)
    classical = (
        []
        if estimates.is_classical
        else [
            Column(
                "classical std error", estimates.using("classical").coefficients.std_error[shown]
            )
        ]
    )
    if len({*np.round(found.df[np.isfinite(found.df)], 6)}) == 1:
        rest = rest[1:]  # one value for all, which the heading gives
    tables = [Table([terms, estimate, error, *classical, interval, *rest])]
    interval_heading = f"{formats.level(estimates.level)} interval"
    if fit.traits.target == "probability":
        ratios = odds_ratios(found)
        bounds = list(zip(ratios["conf_low"], ratios["conf_high"]))
        tables.append(
            Table(
                [
                    terms,
                    Column("odds ratio", ratios["odds_ratio"]),
                    Column(interval_heading, bounds, "interval"),
                ]
            )
        )
    if beside := least_squares_beside(estimates):
        usual = beside.coefficients.take(shown)
        tables.append(
            Table(
                [
                    terms,
                    Column("least squares", usual.estimate, "precise"),
                    Column(interval_heading, usual.bounds, "interval"),
                ]
            )
        )
    return tables


def method_words(estimates: Estimates) -> str:
    df = estimates.coefficients.df[estimates.fit.kept]
    shared = f", {formats.degrees(df[0])} df" if np.isfinite(df[0]) and np.ptp(df) < 1e-6 else ""
    return (
        estimates.covariance.label
        + shared
        + ", with profile-likelihood intervals and tests" * estimates.profiles
    )


def overall_is_weak(estimates: Estimates) -> bool:
    """Whether the overall test fails only because its own degrees of freedom have collapsed."""
    test, alpha = estimates.overall, 1 - estimates.level
    collapsed = test.df_denominator < min(10, estimates.fit.df_residual / 2)
    collapsed = collapsed and estimates.fit.df_model > 1
    return bool(collapsed and test.p_value >= alpha > estimates.using("classical").overall.p_value)


def fit_lines(estimates: Estimates) -> list[str]:
    fit, found = estimates.fit, glance(estimates)
    number = formats.number
    if fit.traits.target == "mean":
        kind = "R-squared" if fit.design.formula.intercept else "uncentered R-squared"
        correlation = f"r = {number(found['r'])}, " * (
            fit.df_model == 1 and fit.design.formula.intercept
        )
        lines = [
            f"{correlation}{kind} = {number(found['r_squared'])} (adjusted "
            f"{number(found['adj_r_squared'])})",
            f"Residual SD = {number(found['sigma'])} on {fit.df_residual:,} df, RMSE = "
            f"{number(found['rmse'])}",
        ][not fit.df_model :]
    elif fit.traits.target == "probability":
        lines = [
            f"Deviance = {number(fit.deviance, 5)} (null {number(fit.null_deviance, 5)}), AIC = "
            f"{number(found['aic'], 5)}, McFadden's R-squared = {number(found['r_squared'])}"
        ]
    else:
        lines = [
            f"The model removes {formats.percent(found['r_squared'])} of the absolute error "
            "(Koenker and Machado's R1)"
        ]
    if fit.df_model:
        overall = (
            str(estimates.overall)
            if np.isfinite(estimates.overall.p_value)
            else f"none, as {UNTESTABLE.partition('.')[0]}"
        )
        weak = " (little power: too few rows for so many terms)" * overall_is_weak(estimates)
        lines.append(f"Overall test: {overall}{weak}")
        if not estimates.is_classical and fit.traits.target == "mean":
            lines.append(f"Classical test: {estimates.using('classical').overall}")
    return lines


def rows_words(fit: Fit) -> str:
    design = fit.design
    words = counted(
        fit.n, "row"
    ) + f", weighted by {str(design.specification.weights).removesuffix('=')}" * bool(
        design.specification.weights
    )
    if fit.traits.target == "probability":
        events = int(fit.estimator.statistics(fit)["events"])
        words += (
            f"; the event is {design.response.name} = {design.response.levels[1]} ({events:,} rows)"
        )
    return words


def summary(estimates: Estimates, notices: tuple[str, ...]) -> Document:
    fit = estimates.fit
    blocks: list[Block] = [
        Code(equation(fit)),
        *coefficient_tables(estimates),
        Bullets(fit_lines(estimates)),
    ]
    blocks += [Paragraph(f"Note: {notice}", "note") for notice in notices]
    return Document(
        f"{fit.estimator.title}: {fit.design.formula}",
        blocks,
        f"{rows_words(fit)}; standard errors: {method_words(estimates)}",
    )
