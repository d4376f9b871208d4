"""How often each interval would cover, on data simulated to be like the user's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.covariance.choice import dependence
from slopewise.covariance.rowwise import inflation
from slopewise.document import formats
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart, Intervals, Panel, Rule
from slopewise.errors import SlopewiseError, choose, listing
from slopewise.fitting.rows import Rows
from slopewise.fitting.spread import variance_function
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array, streams
from slopewise.numerics.distributions import t_critical
from slopewise.resampling.bootstrap import bootstrap
from slopewise.resampling.engine import checked_reps, checked_seed, run, share_error
from slopewise.resampling.responses import Residuals, error_scale
from slopewise.resampling.worlds import Simulate, world_of
from slopewise.result import Result
from slopewise.sources.frames import Library, Records

_CLOSED_FORM = ("classical", "HC0", "HC1", "HC2", "HC3", "HC4")
_BOOTSTRAPS = {"bootstrap_t": None, "bootstrap_percentile": "percentile"}
_INNER_REPS = 199


@dataclass(frozen=True, repr=False)
class Calibration(Result):
    terms: list[str]
    covered: dict[str, Array]  # for each method, terms x data sets, NaN where a refit failed
    own: str
    world: str
    level: float
    seed: int
    library: Library
    notices: tuple[str, ...] = ()

    def coverage(self, method: str) -> tuple[Array, Array]:
        """The share covered for each term, and the number of data sets behind it."""
        counts = np.isfinite(self.covered[method]).sum(axis=1)
        return np.where(
            counts, np.nansum(self.covered[method], axis=1) / counts.clip(1), np.nan
        ), counts

    def records(self) -> Records:
        shares, counts = (
            np.transpose(part).ravel() for part in zip(*map(self.coverage, self.covered))
        )
        return {
            "term": [term for term in self.terms for _ in self.covered],
            "method": list(self.covered) * len(self.terms),
            "coverage": shares,
            "simulation_error": share_error(shares, counts.clip(1)),
            "reps": counts,
        }

    def shortfall(self, method: str) -> list[str]:
        """The slopes that `method` would cover clearly too seldom."""
        share, counts = self.coverage(method)
        short = share < self.level - 0.02 - 2 * share_error(self.level, counts.clip(1))
        return [
            term
            for term, low in zip(self.terms, short)
            if low and (term != "Intercept" or len(self.terms) == 1)
        ]

    def describe(self) -> Document:
        columns = [Column("term", [*self.terms, "simulation error"], "text")]
        for method in self.covered:
            share, counts = self.coverage(method)
            error = share_error(self.level, max(counts.min(), 1))
            columns.append(Column(method.replace("_", " "), [*share, error], "percent"))
        short = self.shortfall(self.own)
        verdict = f"The model's own intervals ({self.own}) " + (
            f"would cover too seldom for {listing(short)}."
            if short
            else "would cover about as often as they claim, or more."
        )
        title = f"How often {formats.level(self.level)} intervals would cover on data like these"
        return Document(
            title,
            [Table(columns), Bullets([verdict, *self.notices])],
            f"Simulated from {self.world}; seed {self.seed}",
        )

    def chart(self) -> Chart:
        panels = []
        shares, counts = map(np.array, zip(*map(self.coverage, self.covered)))
        for k, term in enumerate(self.terms[:25]):
            if term != "Intercept" or len(self.terms) == 1:
                share, margin = (
                    100 * shares[:, k],
                    200 * share_error(shares[:, k], counts[:, k].clip(1)),
                )
                marks = (
                    Rule(100 * self.level, vertical=True),
                    Intervals(np.arange(len(share)), share, share - margin, share + margin),
                )
                panels.append(
                    Panel(marks, "coverage (%)", title=term, categories=list(self.covered))
                )
        return Chart(
            panels, "Simulated coverage of each method, give or take two simulation errors."
        )


def _closed_form(
    estimates: Estimates, methods: Sequence[str], reps: int, seed: int
) -> dict[str, Array]:
    """With the design fixed, every HC variance is one more weighted sum of squared residuals."""
    fit, spread = estimates.fit, variance_function(estimates.fit)
    sd = fit.design.gather(1, lambda block: [spread.sd(block)])[0] / error_scale(fit)
    world = Residuals(fit, seed, spread.shape - spread.shape.mean(), sd)
    units, robust = unit_rows(fit.directions[fit.kept]), [m for m in methods if m != "classical"]
    borrowed = estimates.using("HC2").covariance.borrowed(units)[:, None]
    critical = {
        m: t_critical(estimates.level, estimates.using(m).coefficients.df[fit.kept, None])
        for m in methods
    }

    def weights(rows: Rows) -> Array:
        squares = np.square(units @ rows.z)
        return np.vstack(
            [*(squares * inflation(m, fit, rows) for m in robust), world.pooled_weights(rows)]
        )

    def work(replicates: Array) -> Array:
        sums, misses = (
            world.residual_squares(replicates, weights),
            np.abs(world.deviations(replicates, units)),
        )
        own = sums[:-1].reshape(len(robust), *misses.shape) + borrowed * sums[-1]
        variances = {"classical": sums[-1], **dict(zip(robust, own))}
        return np.array([misses <= critical[m] * np.sqrt(variances[m]) for m in methods])

    return dict(zip(methods, run(work, reps, world.batch, "calibration", fit)))


def _by_refitting(
    estimates: Estimates, simulate: Simulate, methods: Sequence[str], reps: int, seed: int
) -> dict[str, Array]:
    fit = estimates.fit
    truth = fit.coefficients[fit.kept]

    def covers(replicate: int) -> Array:
        random = streams.generator(seed, replicate)
        try:
            again = estimates.refitted(
                fit.estimator.solve(fit.design.with_response(simulate(random)))
            )
            drawn = (
                bootstrap(again, None, _INNER_REPS, random)
                if _BOOTSTRAPS.keys() & methods
                else None
            )
            found: list[Any] = [
                drawn.summary(_BOOTSTRAPS[m])[0]
                if drawn and m in _BOOTSTRAPS
                else again.using(m).coefficients.records()
                for m in methods
            ]
        except SlopewiseError:  # such as a simulated sample that is separated
            return np.full((len(methods), len(truth)), np.nan)
        return np.array(
            [
                (one["conf_low"][fit.kept] <= truth) & (truth <= one["conf_high"][fit.kept])
                for one in found
            ],
            float,
        )

    # Refits of small data hold the interpreter's lock, so threads would not help.
    work = run(
        lambda batch: np.stack(list(map(covers, batch.tolist())), axis=-1),
        reps,
        4,
        "calibration",
        serial=True,
    )
    return dict(zip(methods, work))


def _default_methods(estimates: Estimates) -> list[str]:
    fit = estimates.fit
    usual = {
        "cluster": ["CR1", "CR2", "CR3"],
        "time": ["HAC"],
        None: ["HC1", "HC2", "HC3", "adaptive"],
    }
    wanted = [
        "classical",
        "robust",
        *usual[dependence(fit.design.specification)],
        estimates.covariance.name,
    ]
    return [*dict.fromkeys(m for m in wanted if m in fit.traits.standard_errors), *_BOOTSTRAPS]


def calibrate(
    estimates: Estimates, methods: Sequence[str] | None, reps: int | None, seed: Any
) -> Calibration:
    """Without `reps`, methods that need a refit for each data set get fewer, or none."""
    fit, seed, own = estimates.fit, checked_seed(seed), estimates.covariance.name
    if fit.exact:
        raise SlopewiseError(
            "The fit is perfect, so there are no errors to simulate from. Check the formula."
        )
    fit.design.hold(
        "Simulating new responses",
        "At this size, tidy() can be taken at its word; or calibrate a random sample.",
        8,
    )
    known = [*fit.traits.standard_errors, *_BOOTSTRAPS]
    chosen = (
        _default_methods(estimates)
        if methods is None
        else [own, *(choose("method", m, known) for m in np.ravel(methods))]
    )
    chosen = list(dict.fromkeys(chosen))
    simple = fit.traits.projects and not dependence(fit.design.specification)
    quick = [m for m in chosen if simple and m in _CLOSED_FORM]
    slow, notices = [m for m in chosen if m not in quick], []
    seconds = 0.004 + fit.n * (fit.rank**2 + 100) * fit.traits.refit_cost * 2e-8
    if methods is None and reps is None and 100 * seconds > 15:
        skipped = [m for m in slow if m != own and (simple or m in _BOOTSTRAPS)]
        slow = [m for m in slow if m not in skipped]
        notices.append(
            f"{listing(skipped)} would be slow at this size; name them in methods= to include them."
        )
    stated = None if reps is None else checked_reps(reps, fit.rank * len(chosen))
    covered: dict[str, Array] = {}
    world = "the fitted spread and residual shape"
    if quick:
        covered |= _closed_form(
            estimates,
            quick,
            stated or int(np.clip(4e10 / (fit.n * (fit.rank + 10)), 400, 4_000)),
            seed,
        )
    if slow:
        simulate, world = world_of(fit)
        covered |= _by_refitting(
            estimates, simulate, slow, stated or int(np.clip(2 / seconds, 100, 400)), seed
        )
    if failed := max(int(np.isnan(values[0]).sum()) for values in covered.values()):
        notices.append(f"{failed:,} simulated data sets could not be fitted, and are left out.")
    notices.append("The simulation takes the model's mean as right; check() looks at that.")
    terms = [fit.design.names[k] for k in fit.kept]
    ordered = {m: covered[m] for m in chosen if m in covered}
    return Calibration(
        terms, ordered, own, world, estimates.level, seed, estimates.library, tuple(notices)
    )
