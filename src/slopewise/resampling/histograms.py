"""A bootstrap's draws as a histogram, under the curves that theory predicts."""

import numpy as np

from slopewise.document.charts import Line, Panel
from slopewise.document.summaries import histogram
from slopewise.inference.estimates import Estimates
from slopewise.numerics import Array
from slopewise.numerics.distributions import t_density
from slopewise.resampling.quantities import Quantities


def _curve(
    theory: Estimates, wanted: Quantities, k: int, edges: Array
) -> tuple[Array, Array] | None:
    direction, estimate = wanted.directions[k : k + 1], wanted.values[k]
    std_error = float(theory.covariance.variances(direction)[0] ** 0.5)
    if not std_error:
        return None
    known = tuple(wanted.names) == theory.fit.design.names
    df = theory.coefficients.df[k] if known else theory.covariance.reference.df(direction)[0]
    reach = 3 * std_error
    x = np.linspace(min(edges[0], estimate - reach), max(edges[-1], estimate + reach), 120)
    return x, t_density((x - estimate) / std_error, df) / std_error


def draws_panel(
    estimates: Estimates, wanted: Quantities, k: int, deviations: Array, *, legend: bool
) -> Panel:
    """Quantity `k`, with the classical curve dashed and the model's own solid."""
    low, first, third, high = np.nanquantile(deviations, [0.001, 0.25, 0.75, 0.999])
    trim = 0.01 if high - low > 12 * (third - first) else 0.001  # wild draws would squash the rest
    bars = histogram(wanted.values[k] + deviations, label="bootstrap" * legend, trim=trim)
    theories = {"classical": estimates.using("classical"), estimates.covariance.name: estimates}
    curves = []
    for name, theory in theories.items():
        if wanted.linear and (curve := _curve(theory, wanted, k, bars.edges)):
            own = theory is estimates
            curves.append(Line(*curve, "fit" if own else "contrast", name * legend, dashed=not own))
    return Panel([bars, *curves], title=wanted.names[k], y_ticks=False)
