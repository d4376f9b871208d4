"""From the user's `se=` to a covariance that is valid for the model."""

from slopewise.covariance.adaptive import adaptive
from slopewise.covariance.base import Covariance
from slopewise.covariance.clustered import clustered
from slopewise.covariance.quantile import quantile_covariance
from slopewise.covariance.rowwise import classical, heteroskedastic
from slopewise.covariance.serial import newey_west
from slopewise.design.design import Specification
from slopewise.errors import Caution, SlopewiseError, choose, listing, quoted
from slopewise.fitting.fit import Estimator, Fit
from slopewise.fitting.least_squares import LeastSquares


def _needs(name: str) -> str | None:
    return "cluster" if name.startswith("CR") else "time" if name == "HAC" else None


def dependence(specification: Specification) -> str | None:
    """What ties rows together: 'cluster', 'time' or nothing."""
    return "cluster" if specification.cluster else "time" if specification.time else None


def choose_se(
    estimator: Estimator, specification: Specification, se: str | None, lags: int | None
) -> str:
    tied = dependence(specification)
    suitable = [name for name in estimator.traits.standard_errors if _needs(name) == tied]
    if se is None and not suitable:
        raise SlopewiseError(f"sw.{estimator.traits.name} cannot allow for {tied}=. Leave it out.")
    known = dict.fromkeys([*estimator.traits.standard_errors, *LeastSquares.traits.standard_errors])
    name = suitable[0] if se is None else choose("se", se, known)
    if name not in estimator.traits.standard_errors:
        raise SlopewiseError(
            f"se={quoted(name)} does not apply to sw.{estimator.traits.name}. "
            f"Use {listing(map(quoted, suitable), most=9, last='or')}."
        )
    if (needed := _needs(name)) and not getattr(specification, needed):
        raise SlopewiseError(f"se={quoted(name)} needs a column: pass {needed}= (--{needed}).")
    if lags is not None and name != "HAC":
        raise SlopewiseError("lags= is for se='HAC', which needs time= (--time). Leave lags out.")
    return name


def covariance_of(fit: Fit, name: str, lags: int | None = None) -> Covariance:
    if fit.traits.target == "quantile":
        return quantile_covariance(fit, name)
    if name == "classical":
        return classical(fit)
    if name == "adaptive":
        return adaptive(fit)
    if name == "HAC":
        return newey_west(fit, lags)
    return clustered(fit, name) if name.startswith("CR") else heteroskedastic(fit, name)


def ignored_dependence(specification: Specification, name: str) -> list[str]:
    if not specification.cluster or _needs(name) == "cluster":
        return []
    return [Caution(f"se={quoted(name)} ignores the clusters of {specification.cluster}.")]
