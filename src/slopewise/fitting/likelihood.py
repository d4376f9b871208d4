"""The logistic likelihood, with or without Firth's penalty, and its maximum on a subspace."""

from dataclasses import dataclass, replace

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import Design
from slopewise.numerics import Array
from slopewise.numerics.factorisation import Basis, column_dots


def logistic_parts(linear: Array, response: Array) -> tuple[Array, Array, Array]:
    """Each row's y - p, p (1 - p) and half its deviance, accurate far into both tails."""
    sign = 2 * response - 1
    margin = sign * linear
    small = np.exp(-np.abs(margin))
    likelier = 1 / (1 + small)
    rarer = small * likelier
    return (
        sign * np.where(margin > 0, rarer, likelier),
        rarer * likelier,
        np.log1p(small) - np.minimum(margin, 0),
    )


@dataclass(frozen=True)
class State:
    point: Array
    deviance: float
    objective: float  # the deviance less any penalty
    score: Array
    curvature: Array
    converged: bool = False


@dataclass(frozen=True)
class Likelihood:
    """Points are coefficients in the orthonormal coordinates of `basis`."""

    design: Design
    basis: Basis
    firth: bool

    def _terms(self, block: Block, point: Array) -> tuple[Array, Array, Array, Array]:
        x = self.design.matrix(block)
        x -= self.basis.shift[:, None]
        parts = logistic_parts((self.basis.whitening @ point) @ x, block[Role.RESPONSE])
        weights = block.weights
        return x, *(parts if weights is None else (part * weights for part in parts))  # type: ignore[return-value]

    def at(self, point: Array) -> State:
        whitening = self.basis.whitening
        # With well-conditioned columns it is as accurate, and faster, to whiten the sums.
        late = np.abs(whitening * self.basis.scale[:, None]).max() < 100

        def step(block: Block) -> tuple[float, Array, Array]:
            x, residual, curvature, loss = self._terms(block, point)
            z = x if late else whitening.T @ x
            score = z @ residual
            z *= np.sqrt(curvature)
            return 2 * float(loss.sum()), score, z @ z.T

        deviance, score, curvature = self.design.fold(step)
        if late:
            score, curvature = score @ whitening, whitening.T @ curvature @ whitening
        if not self.firth:
            return State(point, deviance, deviance, score, curvature)
        sign, log_determinant = np.linalg.slogdet(curvature)
        if sign <= 0:
            return State(point, deviance, np.inf, score, curvature)
        inverse = np.linalg.inv(curvature)

        def adjustment(block: Block) -> Array:
            x, _, own, _ = self._terms(block, point)
            z = whitening.T @ x
            return z @ (own * column_dots(inverse @ z, z) * -np.tanh(point @ z / 2) / 2)

        return State(
            point,
            deviance,
            deviance - log_determinant,
            score + self.design.fold(adjustment),
            curvature,
        )

    def maximise(self, start: Array, free: Array | None = None, steps: int | None = None) -> State:
        """Newton's method with step halving, moving only along the orthonormal rows of `free`.

        It converges only when the step itself vanishes, which under separation it never does.
        """
        free = np.eye(len(start)) if free is None else free
        state, before = self.at(start), None
        for _ in range(steps or (500 if self.firth else 60)):
            gradient = free @ state.score
            try:
                step = np.linalg.solve(free @ state.curvature @ free.T, gradient) @ free
            except np.linalg.LinAlgError:
                break
            if not np.isfinite(step).all():
                break
            if np.linalg.norm(step) <= 1e-10 * (np.linalg.norm(state.point) + self.design.n**0.5):
                return replace(state, point=state.point + step, converged=True)
            if self.firth and before is not None:
                # The step omits the penalty's curvature, so scale it by how the last one fared.
                moved = state.point - before.point
                fell = (before.score - state.score) @ moved
                step *= np.clip(moved @ state.curvature @ moved / fell, 0.2, 3) if fell > 0 else 1.0
            before = state
            for _ in range(40):
                state = self.at(before.point + step)
                if state.objective <= before.objective + 1e-11 * (1 + abs(before.objective)):
                    break
                step = step / 2
            else:
                return before
        return state
