"""A logistic fit with some directions held fixed, and the profile intervals that follow."""

import numpy as np

from slopewise.errors import SlopewiseError
from slopewise.fitting.fit import Fit
from slopewise.fitting.likelihood import Likelihood, State
from slopewise.numerics import Array
from slopewise.numerics.distributions import chi2_critical, chi2_p_value
from slopewise.numerics.factorisation import complement

_HOPELESS_RISE = 20.0  # in deviance, beyond that at a profile bound


def not_converged() -> SlopewiseError:
    return SlopewiseError(
        "The logistic fit did not converge, so there is no result. Look for extreme values in "
        "the predictors, or use firth=True (--firth)."
    )


def _constrained(fit: Fit, start: Array | State, fixed: Array) -> State:
    free = complement(fixed)
    state = Likelihood(fit.design, fit.basis, fit.estimator.firth).maximise(start, free)
    if not state.converged and np.linalg.norm(free @ state.score) > 1e-5:
        raise not_converged()
    return state


def held_at_zero(fit: Fit, lost: Array) -> State:
    projected = fit.effects - fit.effects @ lost.T @ lost
    likelihood = Likelihood(fit.design, fit.basis, fit.estimator.firth)
    # Projection can throw a far-out row to the wrong side, and then zero is the better start.
    starts = map(likelihood.at, (projected, 0 * projected))
    return _constrained(fit, min(starts, key=lambda state: state.objective), lost)


def _bound(fit: Fit, unit: Array, target: float) -> float:
    """How far along `unit` the root of the least deviance's rise reaches `target`.

    Newton's method, kept within a bracket. Each fit starts along the tangent from the last one
    inside it, and nearer if a far-out row makes that start hopeless.
    """
    likelihood = Likelihood(fit.design, fit.basis, fit.estimator.firth)
    inside, outside, distance = 0.0, np.inf, target
    anchor, tangent, free = fit.effects, unit, complement(unit[None])
    for _ in range(200):
        start = likelihood.at(anchor + (distance - inside) * tangent)
        if start.objective > fit.deviance + target**2 + _HOPELESS_RISE:
            distance = (inside + distance) / 2
            continue
        state = _constrained(fit, start, unit[None])
        root = max(state.objective - fit.deviance, 1e-12) ** 0.5
        step = (target - root) * root / max(-float(unit @ state.score), 1e-12)
        if abs(target - root) < 1e-6 and abs(step) < 1e-3 * distance:
            return distance + step
        if root < target:
            inside, anchor = distance, state.point
            coupling = free @ state.steering
            tangent = unit - np.linalg.lstsq(coupling @ free.T, coupling @ unit)[0] @ free
        else:
            outside = distance
        if outside - inside < 1e-10 * distance:  # Firth's profile can jump between two peaks
            return distance
        distance += distance if root < 0.01 else min(step, distance)
        if not inside < distance < outside:
            distance = (inside + outside) / 2
    raise not_converged()


def profile(fit: Fit, column: int, level: float) -> tuple[float, float, float, float]:
    """A coefficient's profile-likelihood bounds, and its likelihood-ratio z and p-value."""
    estimate, direction = float(fit.coefficients[column]), fit.directions[column]
    length, target = float(np.linalg.norm(direction)), chi2_critical(level, 1) ** 0.5
    unit = direction / length
    below, above = (length * _bound(fit, side * unit, target) for side in (-1, 1))
    rise = max(held_at_zero(fit, unit[None]).objective - fit.deviance, 0.0)
    statistic = float(np.sign(estimate) * rise**0.5)
    return estimate - below, estimate + above, statistic, float(chi2_p_value(rise, 1))
