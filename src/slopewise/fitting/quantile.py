"""Least absolute deviations and other quantiles: the exact minimiser, as R's `quantreg::rq`."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from slopewise.design.blocks import Role
from slopewise.design.design import Design
from slopewise.document import formats
from slopewise.errors import Caution, SlopewiseError
from slopewise.fitting.common import (
    IdentityLink,
    aliasing_notices,
    criteria,
    numeric_response,
    project,
    root_weights,
    weight_sums,
)
from slopewise.fitting.fit import CACHED_CELLS, Fit, Traits
from slopewise.fitting.rows import Rows
from slopewise.numerics import Array
from slopewise.numerics.factorisation import column_dots, complement, orthonormal

_NUDGE = 1e-6
_DIRECT_ROWS = 3_000
MANY_TIES = "lie exactly on the fit"


def check_loss(residual: Array, weights: Array, tau: float) -> float:
    return float((residual * (tau - (residual < 0))) @ weights)


def typical_size(residual: Array) -> float:
    """The yardstick for ties. Unlike a mean, it ignores both wild rows and rows on the line."""
    sizes = np.abs(residual)
    sizes = sizes[sizes > 1e-12 * sizes.max()]
    return float(np.median(sizes[:: 1 + len(sizes) // 2000])) if len(sizes) else 1.0


def untied(residual: Array) -> Array:
    """Residuals moved by a billionth of their typical size, so that no vertex is degenerate."""
    jitter = np.random.default_rng(0).uniform(-1e-9, 1e-9, len(residual))
    return residual + jitter * typical_size(residual)


def _vertex(z: Array, residual: Array, weights: Array, tau: float) -> tuple[Array, Array]:
    """The optimal basis and move. A large problem keeps only the rows near a sample's solution,
    sums the rest by side (Portnoy and Koenker, 1997), and then checks that they stayed there."""
    from slopewise.numerics import simplex  # Numba is slow to import

    rank, n = z.shape
    basis, moved = np.empty(rank, np.int64), np.zeros(rank)
    every = int(n / (0.7 * (rank * n) ** (2 / 3)))
    if n > _DIRECT_ROWS and every > 1:
        rough = _vertex(
            np.ascontiguousarray(z[:, ::every]), residual[::every], weights[::every], tau
        )[1]
        left = residual - rough @ z
        distance, near, count = (
            np.abs(left) / np.sqrt(column_dots(z, z) + 1e-300),
            np.zeros(n, bool),
            n // every,
        )
        while count < n:
            near |= distance <= np.partition(distance, count)[count]
            rows = np.flatnonzero(near)
            outside = z @ (weights * (tau - (left <= 0)) * ~near)
            status = simplex.descend(
                z.take(rows, axis=1), left[rows], weights[rows], tau, outside, basis, moved
            )
            crossed = ((left - moved @ z > 0) != (left > 0)) & ~near
            if status == simplex.OPTIMAL and basis.min() >= 0:
                if not crossed.any():
                    return rows[basis], rough + moved
                if crossed.sum() < count / 4:
                    near |= crossed
                    rough, left = rough + moved, left - moved @ z
                    continue
            count *= 2
    if (
        simplex.descend(z, residual.copy(), weights, tau, np.zeros(rank), basis, moved)
        != simplex.OPTIMAL
    ):
        raise SlopewiseError(
            "The quantile fit did not converge. Look for extreme values in the predictors."
        )
    return basis, moved


def minimise(z: Array, residual: Array, weights: Array, tau: float) -> tuple[Array, Array]:
    """The move from the current fit that minimises the loss, and the rows that it fits exactly."""
    if not len(z):
        return np.zeros(0), np.zeros(0, int)
    basis = _vertex(np.ascontiguousarray(z), untied(residual), weights, tau)[0]
    return np.linalg.solve(z[:, basis].T, residual[basis]), basis


def _is_unique(z: Array, residual: Array, weights: Array, tau: float, basis: Array) -> bool:
    """Whether the loss rises along every edge from the vertex."""
    tied = np.abs(residual) <= 1e-11 * typical_size(residual)
    tied[basis] = True
    edges = np.linalg.inv(z[:, basis])
    gain, along = edges @ (z @ (weights * (tau - (residual < 0)) * ~tied)), edges @ z[:, tied]
    up, down = np.maximum(along, 0) @ weights[tied], np.maximum(-along, 0) @ weights[tied]
    slopes = np.array([(1 - tau) * up + tau * down - gain, tau * up + (1 - tau) * down + gain])
    return bool(np.all(np.abs(slopes) > 1e-9 * (up + down)))


def problem(fit: Fit) -> tuple[Array, Array, Array]:
    """The whole basis and residuals, which carry the root of each weight, and the other root."""
    return *fit.whole(), root_weights(fit.design)


def _wild_size(design: Design) -> tuple[float, float]:
    """The response's middle, and a distance from it so great that only the side matters."""
    y = design.whole(Role.RESPONSE)[:: 1 + design.n // 1000]
    gaps = np.abs(y - (middle := float(np.median(y))))
    return middle, 1e6 * float(np.median(gaps[gaps > 0])) if gaps.any() else np.inf


def tame_distance(fit: Fit) -> float:
    """How far residuals may be pulled in: not at all if the fit itself goes out that far."""
    middle, far = _wild_size(fit.design)
    if not (wild := np.abs(fit.design.whole(Role.RESPONSE) - middle) > far).any():
        return np.inf
    linear = fit.gather(1, lambda rows: [rows.linear])[0]
    return far if np.abs(linear[wild] - middle).max() < far / 2 else np.inf


def _null_loss(design: Design, tau: float) -> float:
    y = design.whole(Role.RESPONSE)
    weights = design.whole(Role.WEIGHTS) if design.specification.weights else None
    centre = (
        np.quantile(y, tau, method="inverted_cdf", weights=weights)
        if design.formula.intercept
        else 0.0
    )
    return check_loss(y - centre, np.ones(len(y)) if weights is None else weights, tau)


@dataclass(frozen=True)
class Quantile(IdentityLink):
    tau: float = 0.5
    firth: ClassVar = False
    traits: ClassVar = Traits(
        "lad",
        "quantile",
        ("robust", "classical", "kernel", "nid", "CR2", "CR1"),
        ("pairs", "cluster"),
        projects=False,
        has_errors=True,
        refit_cost=100,
    )

    @property
    def title(self) -> str:
        return (
            "Median regression" if self.tau == 0.5 else f"Regression for the {self.tau:g} quantile"
        )

    def solve(self, design: Design) -> Fit:
        way_out = "Fit a random sample of the rows, or use sw.ols, which can stream them."
        design.hold("An exact quantile fit", way_out, 2 * len(design.names) + 6)
        numeric_response(design)
        y, (middle, far) = design.whole(Role.RESPONSE), _wild_size(design)
        if np.abs(y - middle).max() > far:
            # Pulled in, they cost the others no digits, and give the same fit if it stays near.
            tamed = self._solve(design.with_response(np.clip(y, middle - far, middle + far)))
            fit = replace(tamed, design=design, arrays=None)
            if not tamed.exact and tame_distance(fit) < np.inf:
                loss, null = check_loss(*problem(fit)[1:], self.tau), _null_loss(design, self.tau)
                dispersion = (2 * loss / fit.df_residual) ** 2
                return replace(fit, deviance=loss, null_deviance=null, dispersion=dispersion)
        return self._solve(design)

    def _solve(self, design: Design) -> Fit:
        notices = numeric_response(design)
        solution, mean = project(design, refine=False)
        basis, shifted = solution.basis, solution.shifted_coefficients.copy()
        # Measured from the mean, every response would lose digits to one wild value.
        offset = float(np.median(design.whole(Role.RESPONSE)[:1000])) * design.formula.intercept
        shifted[0] += mean - offset

        def fit_at(shifted: Array, loss: float) -> Fit:
            # With tied responses a slope is often exactly 0, but for rounding.
            sizes = np.abs(shifted) * basis.scale
            noise = 1e-14 * (sizes.sum() + loss / design.n**0.5) if loss else 0.0
            shifted = np.where(sizes < noise, 0.0, shifted)
            coefficients = shifted.copy()
            coefficients[0] += offset - basis.shift @ shifted
            df = design.n - basis.rank
            null = _null_loss(design, self.tau) if loss else 0.0
            return Fit(
                design,
                self,
                basis,
                coefficients,
                shifted,
                offset,
                basis.root @ shifted,
                loss,
                null,
                (2 * loss / df) ** 2,
                df,
                solution.exact_fit,
                tuple(notices),
            )

        z, residual, weights = problem(fit_at(shifted, 0.0))
        for _ in range(3):  # a wild outlier spoils the start, and with it the size of a tie
            move, rows = minimise(z, residual, weights, self.tau)
            before, residual = typical_size(residual), residual - move @ z
            shifted = shifted + basis.whitening @ move
            if before <= 100 * typical_size(residual):
                break
            z, residual, weights = problem(fit_at(shifted, 0.0))
        notices += aliasing_notices(design, basis)
        if solution.exact_fit:
            notices.append(
                Caution("The fit is perfect, so standard errors and tests mean nothing.")
            )
        elif not _is_unique(z, residual, weights, self.tau, rows):
            notices.append(
                "The solution is not unique: other coefficients fit equally well, as with the "
                "median of an even number of values. This one has the lowest fitted values."
            )
            # So that the choice does not rest on the order of the rows, or on rounding.
            move = minimise(z, residual, weights, self.tau * (1 - _NUDGE))[0]
            losses = [check_loss(r, weights, self.tau) for r in (residual, residual - move @ z)]
            if losses[1] <= losses[0] * (1 + 1e-12):
                residual, shifted = residual - move @ z, shifted + basis.whitening @ move
        on_fit = int(np.sum(np.abs(residual) <= 1e-10 * typical_size(residual)))
        if not solution.exact_fit and on_fit - basis.rank > max(design.n / 4, 5):
            notices.append(
                Caution(
                    f"{formats.percent(on_fit / design.n)} of the rows {MANY_TIES}, as when many "
                    "responses are tied. A quantile then moves in jumps, and its errors and tests "
                    "are unreliable. Try another quantile, sw.ols, or sw.logit."
                )
            )
        fit = fit_at(shifted, max(check_loss(residual, weights, self.tau), 1e-300))
        return replace(fit, arrays=(z, residual)) if z.size <= CACHED_CELLS else fit

    def outcome(self, design: Design, response: str) -> str:
        return (
            f"median {response}"
            if self.tau == 0.5
            else f"{formats.level(self.tau)} quantile of {response}"
        )

    def _residuals_without(self, fit: Fit, lost: Array) -> tuple[Array, Array]:
        z, residual, weights = problem(fit)
        residual, left = residual + fit.coordinates @ lost.T @ lost @ z, complement(lost) @ z
        return residual - minimise(left, residual, weights, self.tau)[0] @ left, weights

    def deviance_without(self, fit: Fit, columns: list[int]) -> float:
        if not columns:
            return fit.deviance
        return check_loss(*self._residuals_without(fit, fit.basis.lost_without(columns)), self.tau)

    def scores_without(self, fit: Fit, columns: list[int]) -> tuple[Array, Array]:
        residual, weights = self._residuals_without(fit, orthonormal(fit.directions[columns]))
        return weights, weights * signs(residual, self.tau)

    def scores(self, residual: Array) -> Array:
        return signs(residual, self.tau)

    def studentised(self, fit: Fit, rows: Rows, slack: Array) -> tuple[Array, Array]:
        # The mean size of normal errors is their standard deviation over 1.25.
        scaled = rows.residual / (1.25 * fit.dispersion**0.5 or np.nan)
        return scaled, scaled / np.sqrt(slack)

    def losses(self, linear: Array, response: Array) -> Array:
        return (response - linear) * (self.tau - (response < linear))

    def misfit(self, fit: Fit, deviance: float) -> float:
        return 2 * fit.n * math.log(deviance)

    def statistics(self, fit: Fit) -> dict[str, float]:
        log_likelihood = fit.n * (math.log(self.tau * (1 - self.tau) * fit.n / fit.deviance) - 1)
        if fit.design.specification.weights:
            log_likelihood += weight_sums(fit.design)[1]
        return {
            "r_squared": 1 - fit.deviance / fit.null_deviance,  # Koenker and Machado's R1
            "quantile": self.tau,
            "loss": fit.deviance,
            **criteria(log_likelihood, fit.rank, fit.n),
        }


def signs(residual: Array, tau: float) -> Array:
    """Each row's score. Rows on the line share what makes the scores sum to zero."""
    on_line = np.abs(residual) <= 1e-10 * typical_size(residual)
    scores = np.where(on_line, 0.0, tau - (residual < 0))
    scores[on_line] = np.clip(-scores.sum() / max(on_line.sum(), 1), tau - 1, tau)
    return scores
