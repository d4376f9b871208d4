"""The same kind of fit, for another formula, other weights or fewer rows."""

from slopewise.design.build import build_design
from slopewise.design.design import Specification
from slopewise.fitting.fit import Fit
from slopewise.fitting.logistic import with_event
from slopewise.sources.table import Table


def refit(fit: Fit, specification: Specification, table: Table | None = None) -> Fit:
    """Levels, knots and centres are learnt afresh; a logistic fit keeps its event."""
    design = build_design(specification, table or fit.design.table)
    if not fit.traits.has_errors:
        design = with_event(design, fit.design.response.levels[1])
    return fit.estimator.solve(design)
