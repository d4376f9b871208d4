"""From the user's `method=` to a scheme that is valid for the model."""

import numpy as np

from slopewise.covariance.base import Borrowing
from slopewise.covariance.choice import dependence
from slopewise.covariance.rowwise import exact_borrowing
from slopewise.errors import SlopewiseError, choose, listing, quoted
from slopewise.fitting.fit import Fit
from slopewise.inference.estimates import Estimates
from slopewise.resampling.engine import Scheme
from slopewise.resampling.grouped import Groups, clusters, moving_blocks
from slopewise.resampling.logistic_refits import LogisticRefits
from slopewise.resampling.pairs import Pairs
from slopewise.resampling.quantile_refits import QuantileRefits
from slopewise.resampling.responses import NormalErrors, Residuals, Wild
from slopewise.resampling.wild_sums import WildUnits

# What each method allows for, best first.
_ALLOWS_FOR = {
    "pairs": None,
    "wild": None,
    "residual": None,
    "parametric": None,
    "wild_cluster": "cluster",
    "cluster": "cluster",
    "block": "time",
}
_FEW_FOR_TWO_POINTS = 13  # below this, two-point weights give too few distinct replicates


def choose_method(fit: Fit, method: str | None) -> str:
    specification, estimator = fit.design.specification, fit.estimator
    tied = dependence(specification)
    valid = [
        name
        for name, kind in _ALLOWS_FOR.items()
        if kind == tied and name in estimator.traits.schemes
    ]
    if method is None:
        return valid[0]
    spelt = str(method).replace("-", "_").replace(" ", "_").replace("moving_", "")
    name = choose("method", spelt, _ALLOWS_FOR)
    way_out = f"Use method={listing(map(quoted, valid), last='or')}."
    if name not in estimator.traits.schemes:
        raise SlopewiseError(
            f"The {name} bootstrap does not apply to sw.{estimator.traits.name}: it builds a new "
            "response from additive errors around a mean, which this model does not have. "
            f"{way_out}"
        )
    if name in valid:
        return name
    if tied:
        raise SlopewiseError(
            f"The {name} bootstrap would ignore the dependence that "
            f"{tied}={quoted(getattr(specification, tied))} states. {way_out}"
        )
    raise SlopewiseError(
        f"The {name} bootstrap needs a model fitted with {_ALLOWS_FOR[name]}=. {way_out}"
    )


def _uses_webb(weights: str | None, units: int) -> bool:
    if weights is None:
        return units < _FEW_FOR_TWO_POINTS
    return choose("weights", weights, ["rademacher", "webb"]) == "webb"


def scheme_for(
    estimates: Estimates,
    method: str,
    seed: int,
    weights: str | None = None,
    block_length: int | None = None,
) -> Scheme:
    fit = estimates.fit
    if weights is not None and not method.startswith("wild"):
        raise SlopewiseError("weights= chooses the wild bootstrap's weights. Add method='wild'.")
    if block_length is not None and method != "block":
        raise SlopewiseError("block_length= is for method='block', which needs a model with time=.")
    grouping = None
    if method in ("cluster", "block"):
        grouping = clusters(fit) if method == "cluster" else moving_blocks(fit, block_length)
    if not fit.traits.projects:
        label = grouping.label if grouping else f"{method} bootstrap"
        if fit.traits.target == "quantile":
            return QuantileRefits.of(fit, seed, label, grouping)
        return LogisticRefits.of(fit, seed, label, grouping, method == "parametric")
    if grouping:
        return Groups.of(fit, seed, grouping)
    match method:
        case "pairs":
            return Pairs(fit, seed, estimates.using("HC2").covariance)
        case "residual":
            return Residuals.of(fit, seed)
        case "parametric":
            return NormalErrors(fit, seed)
        case "wild":
            return Wild(fit, seed, estimates.using("HC2").covariance, _uses_webb(weights, fit.n))
    webb = _uses_webb(weights, fit.design.clusters)
    return WildUnits.of_clusters(fit, seed, estimates.using("CR2").covariance, webb)


def pinned_directions(estimates: Estimates, method: str) -> Borrowing:
    """What drawing whole rows or clusters leaves fixed, because one of them alone decides it."""
    fit, found = estimates.fit, None
    if fit.traits.projects and method in ("pairs", "cluster"):
        found = estimates.using("HC2" if method == "pairs" else "CR2").covariance.borrowing
    elif fit.traits.has_errors and method in ("pairs", "cluster", "block"):
        found = exact_borrowing(fit)[0]
    return found or Borrowing(np.empty((0, fit.rank)), fit.df_residual)


def wild_units(scheme: Scheme) -> WildUnits:
    if isinstance(scheme, Wild):
        return WildUnits(scheme.fit, scheme.seed, scheme.robust, scheme.webb, None)
    if isinstance(scheme, WildUnits):
        return scheme
    raise SlopewiseError(
        "Only the wild bootstraps can impose a null value. Use method='wild', or for a model with "
        "clusters method='wild_cluster'."
    )
