"""The result of a bootstrap: draws, intervals, tests and derived quantities."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slopewise.covariance.base import Borrowing, unit_rows
from slopewise.document import formats
from slopewise.document.blocks import Bullets, Column, Document, Table
from slopewise.document.charts import Chart
from slopewise.errors import Caution, SlopewiseError, choose, listing, proportion, warn_about
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array, streams
from slopewise.numerics.distributions import ALTERNATIVES, ratio
from slopewise.numerics.parallel import Memo
from slopewise.resampling import intervals, quantities
from slopewise.resampling.engine import Scheme, checked_reps, checked_seed, run, share_error
from slopewise.resampling.histograms import draws_panel
from slopewise.resampling.intervals import Interval
from slopewise.resampling.quantities import Quantities
from slopewise.resampling.schemes import choose_method, pinned_directions, scheme_for, wild_units
from slopewise.resampling.wild_sums import NullImposed
from slopewise.result import Result
from slopewise.sources.frames import Library, Records, to_frame

INTERVALS = {
    "t": "symmetric t",
    "equal_t": "equal-tailed t",
    "percentile": "percentile",
    "basic": "basic",
    "bca": "BCa",
    "inverted": "inverted test, null imposed",
}
_MOST_PANELS, _INVERTED_ROWS = 24, 5_000


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """Draws of the coefficients, or of quantities derived from them, from one set of resamples."""

    estimates: Estimates
    scheme: Scheme
    method: str
    seed: int
    pinned: Borrowing
    quantities: Quantities
    deviations: Array  # quantities x replicates
    notices: tuple[str, ...] = ()
    _memo: Memo = field(default_factory=Memo, init=False)

    @property
    def library(self) -> Library:
        return self.estimates.library

    @property
    def reps(self) -> int:
        return int(self.deviations.shape[1])

    @property
    def terms(self) -> list[str]:
        return list(self.quantities.names)

    @property
    def draws(self) -> Array:
        """Replicates x terms, NaN where a resample could not estimate a term."""
        return (self.deviations + self.quantities.values[:, None]).T

    @property
    def n_singular(self) -> int:
        """Resamples that could not estimate some term."""
        return int(np.isnan(self.deviations)[np.isfinite(self.quantities.values)].any(axis=0).sum())

    @property
    def default_interval(self) -> str:
        if not self.quantities.linear:
            return "percentile"
        # Imposing the null covers better in few rows or clusters, but costs a pass for each term.
        few_rows = self.method == "wild" and self.estimates.fit.n <= _INVERTED_ROWS
        return "inverted" if few_rows or self.method == "wild_cluster" else "t"

    @property
    def unseen(self) -> Array:
        """The share of each quantity that rests on rows or clusters that the fit matches exactly.

        Drawing them again and again cannot vary it.
        """
        share = self.pinned.share(unit_rows(self.quantities.directions))
        return np.where(share > 1e-8, share, 0.0)

    def _studentised(self) -> tuple[Array, Array]:
        """The data's standard errors and each replicate's t. It replays the same random streams."""
        if "studentised" not in self._memo:
            units, lengths = unit_rows(self.quantities.directions), self.quantities.lengths
            observed = self.scheme.observed_variances(units)
            floor = 1e-16 * observed[:, None] + 1e-300  # a resample can be fitted exactly
            unseen = (self.unseen * self.estimates.fit.dispersion)[:, None]
            normal = streams.generator(self.seed, 0, 2).standard_normal(self.reps * unseen.any())

            def work(batch: Array) -> Array:
                moved = ratio(self.deviations[:, batch[0] : batch[-1] + 1], lengths[:, None])
                if unseen.any():  # add what resampling cannot vary, as a normal error
                    moved = moved + np.sqrt(unseen) * normal[batch]
                variances = np.maximum(self.scheme.variances(batch, units), floor)
                return moved / np.sqrt(variances + unseen)

            statistics = run(work, self.reps, self.scheme.batch, "t intervals", self.estimates.fit)
            std_error = np.sqrt(observed + unseen[:, 0]) * lengths
            self._memo["studentised"] = std_error, statistics
        return self._memo["studentised"]

    def _interval(self, k: int, kind: str, level: float) -> Interval | None:
        estimate, usable = float(self.quantities.values[k]), _usable(self.deviations[k])
        if len(deviations := self.deviations[k, usable]) < 2:
            return Interval()
        if self.estimates.fit.exact or (np.ptp(deviations) == 0 and kind not in ("t", "equal_t")):
            return None if kind == "bca" else Interval(estimate, estimate, np.nan, 0.0)
        if kind in ("t", "equal_t"):
            std_error, statistics = self._studentised()
            make = intervals.symmetric_t if kind == "t" else intervals.equal_tailed_t
            return intervals.opened(
                make(estimate, std_error[k], statistics[k, usable], level), estimate, std_error[k]
            )
        if kind == "inverted":
            return self._inverted(estimate, self.quantities.directions[k], 0.0, "two-sided", level)[
                0
            ]
        if kind == "bca":
            if "acceleration" not in self._memo:
                self._memo["acceleration"] = self.quantities.acceleration(
                    self.estimates.fit, self.method
                )
            return intervals.bca(estimate, deviations, self._memo["acceleration"][k], level)
        return (intervals.basic if kind == "basic" else intervals.percentile)(
            estimate, deviations, level
        )

    def _inverted(
        self, estimate: float, direction: Array, null: float, side: str, level: float
    ) -> tuple[Interval, float]:
        units, alpha = wild_units(self.scheme), 1 - level + 1e-12
        test = NullImposed.of(units, direction / np.linalg.norm(direction), self.reps)
        std_error = float(units.robust.variances(direction[None])[0] ** 0.5)
        statistic = float(ratio(estimate - null, std_error))
        below = np.inf if side == "less" else test.edge(1, alpha, side)
        above = np.inf if side == "greater" else test.edge(-1, alpha, side)
        nearer = min(below, above)
        error = intervals.symmetric_t(
            0.0, std_error, test.statistics(min(nearer, 1e4)), level
        ).simulation_error
        return Interval(
            estimate - below * std_error,
            estimate + above * std_error,
            test.p_value(statistic, side),
            error,
        ), statistic

    def summary(
        self, interval: str | None = None, level: float | None = None
    ) -> tuple[Records, list[str]]:
        """The columns of `tidy()`, and what must be said about them."""
        kind = choose("interval", interval or self.default_interval, INTERVALS)
        level = self.estimates.level if level is None else proportion("level", level, 0.95)
        if kind in ("t", "equal_t", "inverted") and not self.quantities.linear:
            raise SlopewiseError(
                f"{listing(self.terms)} has no standard error within a resample, which a t "
                "interval needs. Use interval='percentile', 'basic' or 'bca'."
            )
        if (kind, level) in self._memo:
            return self._memo[kind, level]
        found = [self._interval(k, kind, level) for k in range(len(self.terms))]
        notices: list[str] = []
        if undefined := [name for name, one in zip(self.terms, found) if one is None]:
            notices.append(
                Caution(
                    f"BCa is not defined for {listing(undefined)}: the replicates are all equal, "
                    "or all on one side of the estimate. The percentile interval stands in."
                )
            )
        rows = [
            one or self._interval(k, "percentile", level) or Interval()
            for k, one in enumerate(found)
        ]
        endless = [n for n, r in zip(self.terms, rows) if np.isinf([r.conf_low, r.conf_high]).any()]
        if endless and kind != "inverted":
            notices.append(
                Caution(
                    f"The t interval of {listing(endless, most=4)} has no end, as too many "
                    "resamples are fitted exactly. With so few rows, use the wild bootstrap."
                )
            )
        std_error, bias, reps = map(np.array, zip(*map(_moments, self.deviations)))
        records: dict[str, Any] = {
            "term": self.terms,
            "estimate": self.quantities.values,
            "std_error": std_error,
            "bias": bias,
            **{name: np.array([getattr(row, name) for row in rows]) for name in vars(rows[0])},
            "reps": reps,
        }
        self._memo[kind, level] = records, notices
        return records, notices

    def records(self) -> Records:
        return self.summary()[0]

    def tidy(self, *, interval: str | None = None, level: float | None = None) -> Any:
        """One row for each term.

        `interval` is "t" (symmetric), "equal_t", "percentile", "basic", "bca" or, for the wild
        bootstraps, "inverted". `simulation_error` is the standard error of an interval's ends.
        """
        records, notices = self.summary(interval, level)
        warn_about(notices)
        return to_frame(records, self.library)

    def test(self, hypothesis: str, *, alternative: str | None = None) -> Any:
        """A wild bootstrap test with the null imposed, and the interval from inverting it."""
        wanted, null, sides = quantities.stated(self.estimates.fit, hypothesis)
        side = choose("alternative", alternative or next(iter(sides), "two-sided"), ALTERNATIVES)
        estimate = float(wanted.values[0])
        found, statistic = self._inverted(
            estimate, wanted.directions[0], null, side, self.estimates.level
        )
        row = {
            "hypothesis": hypothesis,
            "estimate": estimate,
            "statistic": statistic,
            **vars(found),
        }
        row["p_value_error"] = float(share_error(found.p_value, self.reps))
        return to_frame({name: [value] for name, value in row.items()}, self.library)

    def _derived(self, wanted: Quantities, deviations: Array | None = None) -> "Bootstrap":
        if deviations is None:
            deviations = _deviations(
                self.estimates, self.scheme, wanted, checked_reps(self.reps, len(wanted.names))
            )
        return replace(self, quantities=wanted, deviations=deviations)

    def contrast(self, *combinations: str) -> "Bootstrap":
        """The same resamples' draws of linear combinations, such as `"a - b"`."""
        return self._derived(quantities.combinations(self.estimates.fit, combinations))

    def predict(self, new: Any) -> "Bootstrap":
        """The same resamples' draws of the linear predictor at each row of `new`."""
        return self._derived(quantities.predictions(self.estimates.fit, new))

    def r_squared(self) -> "Bootstrap":
        """The same resamples' draws of R-squared."""
        if not hasattr(self.scheme, "r_squared"):
            raise SlopewiseError(
                "R-squared depends on the spread of the predictors, so it needs a least-squares "
                "bootstrap that draws rows: method='pairs', 'cluster' or 'block'."
            )
        wanted = quantities.r_squared(self.estimates.fit)
        draws = run(
            self.scheme.r_squared, self.reps, self.scheme.batch, "R-squared", self.estimates.fit
        )
        return self._derived(wanted, draws[None] - wanted.values)

    def apply(
        self, function: Callable[[Mapping[str, float]], Any], *, name: str | None = None
    ) -> "Bootstrap":
        """Draws of `function(coefficients)`, which gives a number or a dict of numbers."""
        return self._derived(*quantities.applied(self.quantities, self.draws, function, name))

    def describe(self, interval: str | None = None) -> Document:
        kind = choose("interval", interval or self.default_interval, INTERVALS)
        found, notices = self.summary(kind)
        columns = [
            Column("term", self.terms, "text"),
            Column("estimate", found["estimate"], "precise"),
            Column("std error", found["std_error"]),
            Column(
                f"{formats.level(self.estimates.level)} interval",
                list(zip(found["conf_low"], found["conf_high"])),
                "interval",
            ),
            Column("simulation error", [formats.number(e, 2) for e in found["simulation_error"]]),
            Column("p", found["p_value"], "p"),
        ]
        label = self.scheme.label
        subtitle = f"{self.reps:,} replicates, seed {self.seed}; intervals: {INTERVALS[kind]}"
        return Document(
            label[0].upper() + label[1:],
            [Table(columns), Bullets([*self.notices, *notices])],
            subtitle,
        )

    def chart(self, shown: Sequence[int] | Array | None = None) -> Chart:
        if shown is None:
            shown = [k for k, name in enumerate(self.terms) if name != "Intercept"] or [0]
        shown = [
            k for k in shown if np.isfinite(self.deviations[k]).any() and self.unseen[k] < 0.99
        ][:_MOST_PANELS]
        panels = [
            draws_panel(self.estimates, self.quantities, k, self.deviations[k], legend=not place)
            for place, k in enumerate(shown)
        ]
        caption = f"Histograms of {self.reps:,} replicates of the {self.scheme.label}"
        return Chart(
            panels,
            caption
            + (", with the curves that theory predicts." if self.quantities.linear else "."),
        )


def _usable(deviations: Array) -> Array | slice:
    finite = np.isfinite(deviations)
    return slice(None) if finite.all() else finite


def _moments(deviations: Array) -> tuple[float, float, int]:
    usable = deviations[_usable(deviations)]
    if len(usable) < 2:
        return np.nan, np.nan, len(usable)
    return float(usable.std(ddof=1)), float(usable.mean()), len(usable)


def _deviations(estimates: Estimates, scheme: Scheme, wanted: Quantities, reps: int) -> Array:
    units = unit_rows(wanted.directions)
    lengths = np.where(np.isfinite(wanted.values), wanted.lengths, np.nan)[:, None]
    return run(
        lambda batch: scheme.deviations(batch, units) * lengths,
        reps,
        scheme.batch,
        scheme.label,
        estimates.fit,
    )


def _notices(result: Bootstrap) -> list[str]:
    fit, reps = result.estimates.fit, result.reps
    notices: list[str] = []
    lost = np.isnan(result.deviations).sum(axis=1)[fit.kept]
    if lost.any():
        names = listing(
            (fit.design.names[fit.kept[k]] for k in np.argsort(-lost) if lost[k]), most=4
        )
        cause = getattr(result.scheme, "failure", "singular, as when a rare level is not drawn")
        notices.append(
            Caution(
                f"{result.n_singular:,} of {reps:,} resamples "
                f"({formats.percent(result.n_singular / reps)}) were {cause}. They give no value "
                f"for {names}, whose results use the other resamples."
            )
        )
    if blind := [term for term, share in zip(result.terms, result.unseen) if share > 0.01]:
        notices.append(
            Caution(
                "Resampling cannot vary a row or cluster of leverage 1, so the draws of "
                f"{listing(blind, most=4)} spread too little. Their t intervals add the pooled "
                "variance for it; the other kinds do not."
            )
        )
    if fit.exact:
        notices.append(
            Caution(
                "The fit is perfect, so all replicates are equal and the intervals have no width."
            )
        )
    if result.method in ("residual", "parametric"):
        notices.append(
            "This scheme assumes equal variance, so agreeing with the classical interval proves "
            "nothing."
        )
    if (reps + 1) * (1 - result.estimates.level) < 5:
        notices.append(
            Caution(f"{reps} replicates are too few to place an interval's ends. Use 999 or more.")
        )
    return notices


def bootstrap(
    estimates: Estimates,
    method: str | None,
    reps: int,
    seed: Any,
    weights: str | None = None,
    block_length: int | None = None,
) -> Bootstrap:
    fit = estimates.fit
    method, seed = choose_method(fit, method), checked_seed(seed)
    reps = checked_reps(reps, len(fit.coefficients))
    scheme, wanted = (
        scheme_for(estimates, method, seed, weights, block_length),
        quantities.coefficients(fit),
    )
    result = Bootstrap(
        estimates,
        scheme,
        method,
        seed,
        pinned_directions(estimates, method),
        wanted,
        _deviations(estimates, scheme, wanted, reps),
    )
    return replace(result, notices=tuple(_notices(result)))
