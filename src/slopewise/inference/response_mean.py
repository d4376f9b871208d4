"""The expected response, in its own units, as a function of the linear predictor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slopewise.errors import SlopewiseError
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import Rows
from slopewise.inference.scales import ResponseScale, response_scale
from slopewise.numerics import Array
from slopewise.numerics.interpolation import from_even_grid

_GRID, _RESIDUAL_POINTS = 513, 400
SMEARED_ROWS = 100_000


def _typical_errors(errors: Array) -> Array:
    """The errors themselves or, for many, the means of equal shares of them in order."""
    if len(errors) <= _RESIDUAL_POINTS:
        return errors
    totals = np.r_[0, np.cumsum(np.sort(errors))]
    cuts = np.linspace(0, len(errors), _RESIDUAL_POINTS + 1)
    return np.diff(np.interp(cuts, np.arange(len(totals)), totals)) / cuts[1]


@dataclass(frozen=True)
class ResponseMean:
    """Undoing a transform gives a median. For a mean, average over the residuals (smearing)."""

    fit: Fit
    scale: ResponseScale
    errors: Array
    correction: float = 1.0  # makes the fitted means average to the observed mean
    on_link: bool = False  # stay with the linear predictor itself

    @classmethod
    def of(cls, fit: Fit) -> "ResponseMean":
        scale = response_scale(fit)
        if scale.inverse is None or not fit.traits.projects:
            return cls(fit, scale, np.zeros(1))
        plain = cls(fit, scale, _typical_errors(fit.sample(SMEARED_ROWS).unweighted))

        def step(rows: Rows) -> tuple[float, float, Any]:
            observed = scale.back(rows.linear + rows.unweighted)
            return observed.sum(), plain.at(rows.linear).sum(), np.count_nonzero(~(observed >= 0))

        observed, fitted, negative = fit.memo.of("smeared sums", lambda: fit.fold(step))
        if not np.isfinite(fitted):
            raise SlopewiseError(
                f"{fit.design.response.name} cannot be turned back into a finite mean of "
                f"{scale.name}: the fit reaches the edge of the transform. Use log({scale.name})."
            )
        return (
            replace(plain, correction=float(observed / fitted)) if fitted > 0 == negative else plain
        )

    @property
    def is_linear(self) -> bool:
        return self.on_link or (self.scale.inverse is None and self.fit.traits.has_errors)

    @property
    def _step(self) -> float:
        return 1e-4 * float(np.std(self.errors) or np.sqrt(self.fit.null_deviance / self.fit.n))

    def at(self, linear: Array) -> Array:
        if self.scale.inverse is None:
            return self.fit.estimator.mean(linear)
        if self.scale.log_base:
            return self.scale.back(linear) * self.scale.back(self.errors).mean() * self.correction
        finite = linear[np.isfinite(linear)]
        if finite.size > 8 * _GRID:
            grid = np.linspace(finite.min(), finite.max() + self._step, _GRID)
            if np.isfinite(means := self.at(grid)).all():
                return from_even_grid(grid[0], grid[-1], means)(linear)
        return self.scale.back(linear[:, None] + self.errors).mean(axis=1) * self.correction

    def with_slope(self, linear: Array) -> tuple[Array, Array]:
        if self.scale.inverse is None:
            return self.at(linear), self.fit.estimator.mean_slope(linear)
        step = self._step
        own, above, below = self.at(np.r_[linear, linear + step, linear - step]).reshape(3, -1)
        return own, (above - below) / (2 * step)
