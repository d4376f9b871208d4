"""The sampling distribution of each coefficient, with a table as the whole population."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.covariance.rowwise import heteroskedastic
from slopewise.document import formats
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Line, Panel, Rule
from slopewise.document.summaries import histogram
from slopewise.errors import choose, listing, whole_number
from slopewise.fitting.fit import Fit
from slopewise.numerics import Array, batched, streams
from slopewise.numerics.distributions import normal_cdf, t_critical, t_density
from slopewise.resampling.engine import batch_size, checked_reps, checked_seed, run
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

_QUANTILES = {"q025": 0.025, "q25": 0.25, "median": 0.5, "q75": 0.75, "q975": 0.975}
_MATCH = 0.03  # the largest gap between the two distribution functions that counts as a match


def _summary(draws: Array, covered: Array, truth: float, theory_sd: float) -> dict[str, Any]:
    usable = np.isfinite(draws)
    ordered = np.sort(draws[usable]) if usable.sum() > 1 else np.full(2, np.nan)
    count = len(ordered)
    gap = np.abs(
        normal_cdf((ordered - truth) / max(theory_sd, 1e-300)) - (np.arange(count) + 0.5) / count
    ).max()
    return {
        "true_value": truth,
        "mean": ordered.mean(),
        "sd": ordered.std(ddof=1),
        "theory_sd": theory_sd,
        **dict(zip(_QUANTILES, np.quantile(ordered, list(_QUANTILES.values())))),
        "wrong_sign": np.mean(ordered * truth < 0),
        "coverage": covered[usable].mean() if usable.any() else np.nan,
        "matches": bool(gap <= _MATCH + 1 / np.sqrt(count)),
        "simulation_error": ordered.std(ddof=1) / np.sqrt(count),
        "reps": int(usable.sum()),
    }


@dataclass(frozen=True, repr=False)
class SamplingDistribution(Result):
    """`theory_sd` is the classical formula's, and `coverage` that of the classical 95% interval."""

    formula: str
    terms: list[str]
    by_size: dict[int, Array]
    rows: list[dict[str, Any]]
    scheme: str
    seed: int
    library: Library
    notices: tuple[str, ...] = ()

    @property
    def draws(self) -> Array:
        """Replicates x terms; with several sample sizes, sizes x replicates x terms."""
        stacked = np.array(list(self.by_size.values()))
        return stacked[0] if len(stacked) == 1 else stacked

    def records(self) -> Records:
        return {name: [row[name] for row in self.rows] for name in self.rows[0]}

    def describe(self) -> Document:
        found = self.records()
        columns = [
            Column("term", found["term"], "text"),
            Column("n", found["n"], "count"),
            Column("true value", found["true_value"], "precise"),
            Column("mean", found["mean"], "precise"),
            Column("SD", found["sd"]),
            Column("theory SD", found["theory_sd"]),
            Column("wrong sign", found["wrong_sign"], "percent"),
            Column("theory covers", found["coverage"], "percent"),
            Column("match", ["yes" if match else "no" for match in found["matches"]], "text"),
        ]
        how = (
            "whole rows" if self.scheme == "rows" else "the response and the predictors separately"
        )
        subtitle = (
            f"{self.draws.shape[-2]:,} samples, drawing {how} with replacement; seed {self.seed}"
        )
        return Document(
            f"Sampling distribution of {self.formula}",
            [Table(columns), Bullets(self.notices)],
            subtitle,
        )

    def chart(self) -> Chart:
        panels: list[Panel] = []
        for row in self.rows:
            if (
                row["reps"] > 1
                and row["theory_sd"]
                and (row["term"] != "Intercept" or len(self.terms) == 1)
            ):
                first, truth, sd = not panels, row["true_value"], row["theory_sd"]
                bars = histogram(
                    self.by_size[row["n"]][:, self.terms.index(row["term"])],
                    label="simulated" * first,
                    trim=0.001,
                )
                x = np.linspace(
                    min(bars.edges[0], truth - 3.5 * sd), max(bars.edges[-1], truth + 3.5 * sd), 200
                )
                curve = Line(
                    x, t_density((x - truth) / sd, np.inf) / sd, "contrast", "theory" * first
                )
                marks = (bars, curve, Rule(truth, True, "fit", "true value" * first))
                panels.append(Panel(marks, title=f"{row['term']}, n = {row['n']:,}", y_ticks=False))
        return Chart(
            panels[:24],
            "Coefficients from repeated samples, with the normal curve of classical theory.",
        )


def _simulate(
    fit: Fit, table: Array, size: int, reps: int, seed: int, apart: bool
) -> tuple[Array, Array]:
    """Each sample's coefficients, and whether its classical interval holds the true value."""
    units, lengths = unit_rows(fit.directions), np.linalg.norm(fit.directions, axis=1)[:, None]
    # Drawn apart, the last column is the response itself, not its residual.
    start = units @ fit.effects * apart

    def work(replicates: Array) -> Array:
        products = np.zeros((batched.packed_size(fit.rank + 1), len(replicates)))
        streams.sample_products(products, seed, replicates, table, size, apart)
        solved = batched.solve_all(products * (fit.n / size), units)
        deviation = units @ solved.coefficients - start[:, None] + 0 * solved.variances
        variance = solved.variances * np.maximum(solved.residual_ss, 0) / (size - fit.rank)
        return np.array(
            [
                deviation * lengths,
                np.abs(deviation) <= t_critical(0.95, size - fit.rank) * np.sqrt(variance),
            ]
        )

    deviations, covered = run(
        work, reps, batch_size(size * fit.rank, 2_000_000), f"samples of {size:,}"
    )
    return (deviations + fit.estimates[:, None]).T, covered


def sampling_distribution(
    fit: Fit, sizes: int | Sequence[int], reps: int, seed: Any, scheme: str
) -> SamplingDistribution:
    scheme, seed = choose("scheme", scheme, ["rows", "separate"]), checked_seed(seed)
    wanted = [
        whole_number("n", size, fit.rank + 1, 10_000_000)
        for size in np.ravel(sizes).tolist() or [0]
    ]
    reps, apart = checked_reps(reps, len(fit.coefficients) * len(wanted)), scheme == "separate"
    table = np.ascontiguousarray(
        fit.gather(
            fit.rank + 1, lambda rows: [*rows.z, rows.residual + apart * fit.effects @ rows.z]
        ).T
    )
    classical = np.linalg.norm(fit.directions, axis=1) * np.sqrt(fit.deviance)
    robust = np.sqrt(heteroskedastic(fit, "HC0").variances(fit.directions) * fit.n)
    by_size, rows = {}, []
    for size in dict.fromkeys(wanted):
        by_size[size], covered = _simulate(fit, table, size, reps, seed, apart)
        for k in fit.kept:
            found = _summary(
                by_size[size][:, k], covered[k], fit.coefficients[k], classical[k] / size**0.5
            )
            rows.append(
                {
                    "term": fit.design.names[k],
                    "n": size,
                    **found,
                    "robust_sd": robust[k] / size**0.5,
                }
            )
    notices = [*fit.design.notices, *_findings(rows, reps, apart)]
    return SamplingDistribution(
        str(fit.design.formula),
        list(fit.design.names),
        by_size,
        rows,
        scheme,
        seed,
        fit.design.table.library,
        tuple(notices),
    )


def _findings(rows: list[dict[str, Any]], reps: int, apart: bool) -> list[str]:
    notices = []
    if (fewest := min(row["reps"] for row in rows)) < reps:
        notices.append(
            f"Up to {reps - fewest:,} samples lacked a level or a spread, and give no value for "
            "some terms."
        )
    if apart:
        return [
            *notices,
            "Drawing the columns separately breaks each row's pairing, so slopes centre on 0. That "
            "simulates no association; it is the wrong way to see how an estimate varies.",
        ]
    off = [row for row in rows if not row["matches"] and row["reps"] > 1 and row["theory_sd"]]
    if not off:
        return [*notices, "The normal curve of classical theory matches the simulation."]
    worst = max(off, key=lambda row: abs(np.log(row["sd"] / row["theory_sd"])))
    uneven = abs(np.log(worst["robust_sd"] / worst["theory_sd"])) > 0.1
    cause = (
        "unequal spread or curvature, which robust errors allow for"
        if uneven
        else "too few rows for skewed data"
    )
    return [
        *notices,
        "Classical theory does not match for "
        f"{listing(dict.fromkeys(row['term'] for row in off))}. At n = {worst['n']:,}, "
        f"{worst['term']} varies {formats.number(worst['sd'] / worst['theory_sd'], 2)} times as "
        f"much as it predicts. The likely cause is {cause}.",
    ]
