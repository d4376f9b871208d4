"""Each row's leverage and influence, from updating formulas: no row needs a refit."""

from dataclasses import dataclass

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.design.blocks import Role
from slopewise.design.tallies import Largest
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio, t_critical, t_p_value

MOST_STANDOUTS = 10_000  # of each kind


def _scaled(fit: Fit, rows: Rows) -> tuple[Array, Array, Array]:
    """1 - leverage, the residual over the SD without its row, and the studentised residual."""
    slack = np.where(rows.slack < np.inf, rows.slack, np.nan)
    return slack, *fit.estimator.studentised(fit, rows, slack)


def row_measures(fit: Fit, rows: Rows) -> dict[str, Array]:
    """The columns of `augment()`, but for the rows' names."""
    slack, _, studentized = _scaled(fit, rows)
    fitted = fit.estimator.mean(rows.linear)
    cooks = ratio((rows.residual / slack) ** 2 * rows.leverage, fit.dispersion * fit.rank)
    known = np.nan if fit.exact or fit.traits.target == "quantile" else 1.0
    return {
        "fitted": fitted,
        "residual": rows.unweighted
        if fit.traits.has_errors
        else rows.block[Role.RESPONSE] - fitted,
        "leverage": np.minimum(rows.leverage, 1),
        "studentized": studentized,
        "cooks_distance": cooks * known,
    }


def deletion_measures(fit: Fit, rows: Rows) -> Array:
    """DFFITS, then DFBETAS for each kept coefficient."""
    slack, scaled, _ = _scaled(fit, rows)
    with np.errstate(invalid="ignore"):
        return np.vstack([np.sqrt(rows.leverage), unit_rows(fit.directions[fit.kept]) @ rows.z]) * (
            scaled / slack
        )


def bonferroni(fit: Fit, studentized: Array) -> Array:
    return np.minimum(fit.n * t_p_value(studentized, max(fit.reference_df - 1, 1)), 1)


def pull_of(fit: Fit, found: dict[str, Array]) -> Array:
    """Cook's distance or, where the fit has none, a stand-in that ranks rows alike."""
    if fit.traits.target != "quantile":
        return np.nan_to_num(found["cooks_distance"])
    return np.nan_to_num(np.minimum(np.abs(found["studentized"]), 1) ** 2 * found["leverage"])


@dataclass(frozen=True)
class Standouts:
    """Rows that are unusual in each way, ranked by their pull."""

    outlying: Largest
    remote: Largest
    weighty: Largest
    largest_cooks: float

    @property
    def pulls(self) -> tuple[Array, Array]:
        """All these rows, and the pull of each."""
        kinds = self.outlying, self.remote, self.weighty
        rows, first = np.unique(np.concatenate([kind.rows for kind in kinds]), return_index=True)
        return rows, np.concatenate([kind.values for kind in kinds])[first]


def standouts(fit: Fit) -> Standouts:
    # A remote row's leverage is far above both the average and what chance gives in this many.
    by_chance = (fit.rank + 2 * np.sqrt(fit.rank * np.log(fit.n)) + 2 * np.log(fit.n)) / fit.n
    remote = min(max(3 * fit.rank / fit.n, min(0.65 * by_chance, 0.5), 0.005), FULL_LEVERAGE)
    far = max(2.5, float(t_critical(1 - 0.05 / fit.n, max(fit.reference_df - 1, 1))))

    def step(rows: Rows) -> tuple[Largest, ...]:
        found, places = row_measures(fit, rows), rows.block.places
        pull, size = pull_of(fit, found), np.abs(found["studentized"])
        kinds = size > far, found["leverage"] > remote, pull > max(0.1, 8 / fit.n)
        return (
            *(Largest.of(MOST_STANDOUTS, places[kind], pull[kind]) for kind in kinds),
            Largest.of(1, places, np.nan_to_num(found["cooks_distance"])),
        )

    outlying, high, weighty, cooks = fit.fold(step)
    return Standouts(outlying, high, weighty, float(cooks.values[0]))
