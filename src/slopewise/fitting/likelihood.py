"""The logistic likelihood, with or without Firth's penalty, and its maximum on a subspace."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.numerics import Array
from slopewise.numerics.factorisation import Basis, column_dots, dots

_PENALTY_WORK = 2e7  # rows x rank^3 up to which the penalty's own curvature is worked out


def logistic_parts(linear: Array, response: Array) -> tuple[Array, Array, Array]:
    """Each row's y - p and p (1 - p), accurate far into both tails, and half its deviance."""
    sign = 2 * response - 1
    margin = sign * linear
    below = np.minimum(margin, 0)
    small = np.exp(below + below - margin)
    likelier = 1 / (1 + small)
    residual = np.maximum(small, margin <= 0)  # a choice by `where` takes five times as long
    residual *= sign * likelier
    return residual, small * likelier * likelier, -np.log(likelier) - below


def _weighted_parts(block: Block, linear: Array) -> Sequence[Array]:
    parts, weights = logistic_parts(linear, block[Role.RESPONSE]), block.weights
    return parts if weights is None else [part * weights for part in parts]


@dataclass(frozen=True)
class State:
    point: Array
    deviance: float
    objective: float  # the deviance less any penalty
    score: Array
    curvature: Array
    penalised_curvature: Array | None = None  # made positive; None if there is none or it is costly
    converged: bool = False

    @property
    def steering(self) -> Array:
        """The curvature that Newton's steps use."""
        return self.curvature if self.penalised_curvature is None else self.penalised_curvature


@dataclass(frozen=True)
class Likelihood:
    """Points are coefficients in the orthonormal coordinates of `basis`."""

    design: Design
    basis: Basis
    firth: bool

    def at(self, point: Array) -> State:
        whitening = self.basis.whitening
        late, shifted = self.basis.is_well_conditioned, whitening @ point

        def step(block: Block) -> tuple[float, Array, Array]:
            if late and self.design.is_sparse:
                x = self.design.coding.sparse(block.values, block.rows, None, self.basis.shift)
                residual, curvature, loss = _weighted_parts(block, x.combined(shifted))
                return 2 * float(loss.sum()), x.dots(residual), x.gram(curvature)
            z = self.design.matrix(block, self.basis.shift)
            residual, curvature, loss = _weighted_parts(block, shifted @ z)
            z = z if late else whitening.T @ z
            score = dots(z, residual)
            z *= np.sqrt(curvature)
            return 2 * float(loss.sum()), score, dots(z, z)

        deviance, score, curvature = self.design.fold(step)
        if late:
            score, curvature = score @ whitening, whitening.T @ curvature @ whitening
        if not self.firth:
            return State(point, deviance, deviance, score, curvature)
        try:
            lower = np.linalg.cholesky(curvature)
        except np.linalg.LinAlgError:
            return State(point, deviance, np.inf, score, curvature)
        return self._penalised(State(point, deviance, deviance, score, curvature), lower)

    def _penalised(self, plain: State, lower: Array) -> State:
        """Add Firth's penalty, the log determinant of the curvature `lower @ lower.T`."""
        inverse, rank = np.linalg.inv(lower), len(lower)
        in_full = self.design.n * rank**3 <= _PENALTY_WORK

        def step(block: Block) -> tuple[Array, Array | float, Array | float]:
            z = self.basis.whitening.T @ self.design.matrix(block, self.basis.shift)
            own = _weighted_parts(block, plain.point @ z)[1]
            u, tilt = inverse @ z, -np.tanh(plain.point @ z / 2)  # the tilt is 1 - 2 p
            leverage = own * column_dots(u, u)
            if not in_full:
                return z @ (leverage * tilt), 0.0, 0.0
            bend = (z * leverage * (1.5 * tilt**2 - 0.5)) @ z.T
            squares = (u[:, None] * u).reshape(rank * rank, -1)
            return z @ (leverage * tilt), bend, (z * own * tilt) @ squares.T

        pull, bend, skew = self.design.fold(step)
        objective = plain.deviance - 2 * float(np.log(lower.diagonal()).sum())
        state = replace(plain, objective=objective, score=plain.score + pull / 2)
        if not in_full:
            return state
        values, axes = np.linalg.eigh(plain.curvature + (np.inner(skew, skew) - bend) / 2)
        return replace(state, penalised_curvature=axes * np.abs(values) @ axes.T)

    def maximise(
        self, start: Array | State, free: Array | None = None, steps: int | None = None
    ) -> State:
        """Damped Newton steps, moving only along the orthonormal rows of `free`.

        It converges only when the step itself vanishes, which under separation it never does.
        """
        state, before = start if isinstance(start, State) else self.at(start), None
        for _ in range(steps or (500 if self.firth else 60)):
            step = _newton_step(state, free)
            if np.linalg.norm(step) <= 1e-10 * (np.linalg.norm(state.point) + self.design.n**0.5):
                return replace(state, point=state.point + step, converged=True)
            if self.firth and before is not None and state.penalised_curvature is None:
                # The step omits the penalty's curvature, so scale it by how the last one fared.
                moved = state.point - before.point
                fell = (before.score - state.score) @ moved
                step *= np.clip(moved @ state.curvature @ moved / fell, 0.2, 3) if fell > 0 else 1.0
            before, reach = state, 10 * (np.linalg.norm(state.point) + self.design.n**0.5)
            for _ in range(40):
                if (length := np.linalg.norm(step)) <= reach:
                    state = self.at(before.point + step)
                    if state.objective <= before.objective + 1e-11 * (1 + abs(before.objective)):
                        break
                    reach = length
                # A ridge, unlike halving, also turns the step away from directions that are flat.
                reach /= 2
                step = _newton_step(before, free, reach)
            else:
                return before
        return state


def _newton_step(state: State, free: Array | None, reach: float | None = None) -> Array:
    """No longer than any `reach`, and NaN where the curvature has vanished."""
    curvature, gradient = state.steering, state.score
    if free is not None:
        curvature, gradient = free @ curvature @ free.T, free @ gradient
    if reach is not None:
        curvature = curvature + np.linalg.norm(gradient) / reach * np.eye(len(gradient))
    with contextlib.suppress(np.linalg.LinAlgError):
        if np.abs(step := np.linalg.solve(curvature, gradient)).max(initial=0) < 1e100:
            return step if free is None else step @ free
    return np.full(len(state.point), np.nan)
