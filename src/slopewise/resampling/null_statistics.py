"""Studentised statistics under rearrangement. One coefficient gives a t, several a Wald F."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.covariance.base import unit_rows
from slopewise.design.blocks import Role
from slopewise.errors import SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE
from slopewise.numerics import Array, batched, streams
from slopewise.numerics.distributions import ratio
from slopewise.numerics.factorisation import column_dots, dots, orthonormal, row_dots
from slopewise.resampling.arrangements import Arrangements
from slopewise.resampling.engine import batch_size


@dataclass(frozen=True)
class Null:
    """One hypothesis: its statistic on the data, and a way to get that for replicates."""

    observed: float
    replicated: Callable[[Array], Array]
    df: int
    count: int
    exact: bool
    batch: int
    method: str


def _studentised(estimates: Array, meat: Array) -> Array:
    """From q x B estimates and their packed covariances, both of order 1."""
    if len(estimates) == 1:
        return estimates[0] / np.sqrt(np.maximum(meat[0], 1e-24))
    size = len(estimates)
    ridge = 1e-8 * batched.pack(np.eye(size))[:, None]
    bordered = np.vstack([meat + ridge, estimates, np.zeros_like(estimates[:1])])
    return -batched.solve_all(bordered).residual_ss / size


def _dominance(along: Array) -> Array:
    """What each squared residual counts for, beyond HC2: 1 for all rows of a balanced design.

    Rearranging hides the errors of the few rows that carry a term, so under unequal spread HC2
    rejects too often. This is HC4's remedy, but by leverage on the tested terms alone: leverage on
    the others would cost power for nothing. Under equal spread, any fixed weights are valid.
    """
    own = column_dots(along, along)
    return ((1 - own.mean()) / np.maximum(1 - own, 0.3 * (1 - own.mean()))) ** 4


def _tested_directions(fit: Fit, columns: Array, name: str) -> Array:
    kept = columns[~fit.basis.aliased[columns]]
    if not len(kept):
        raise SlopewiseError(
            f"{quoted(name)} is aliased, so there is nothing to test. Name another term."
        )
    return unit_rows(fit.directions[kept]) if len(kept) == 1 else orthonormal(fit.directions[kept])


def design_traits(fit: Fit) -> Array:
    block = fit.design.head(fit.n)
    return np.vstack(
        [fit.design.matrix(block), *([] if block.weights is None else [block.weights])]
    ).T


@dataclass(frozen=True)
class FreedmanLane:
    """Residuals of the model without the term are rearranged, and refitted with robust errors."""

    fit: Fit
    arrangements: Arrangements
    z: Array
    residual: Array

    @classmethod
    def of(cls, fit: Fit, arrangements: Arrangements) -> "FreedmanLane":
        return cls(fit, arrangements, *fit.whole())

    def null(self, tested: Array, name: str) -> Null:
        fit, z = self.fit, self.z
        directions = _tested_directions(fit, tested, name)
        along, leverage = directions @ z, column_dots(z, z)
        reduced = self.residual + (directions @ fit.coordinates) @ along
        reduced /= reduced.std() or 1.0
        regular = leverage < FULL_LEVERAGE
        borrowed = batched.pack(along[:, ~regular] @ along[:, ~regular].T) / fit.df_residual
        along *= np.sqrt(_dominance(along) * regular / np.where(regular, 1 - leverage, 1.0))
        columns = batched.Columns.of(along)

        def statistic(errors: Array) -> Array:
            refit = dots(errors, z)
            errors -= refit @ z
            errors *= errors
            meat = columns.bordered(errors)[: len(borrowed)]
            if not regular.all():
                meat += np.outer(borrowed, errors.sum(axis=1))
            return _studentised(directions @ refit.T, meat)

        ways = self.arrangements
        plain = fit.rank - len(directions) <= fit.design.formula.intercept
        return Null(
            float(statistic(reduced[None].copy())[0]),
            lambda replicates: statistic(ways.shuffled(replicates, reduced)),
            len(directions),
            ways.count,
            ways.orders is not None,
            batch_size(fit.n + len(borrowed), 60_000, max(1, min(16, 4_000_000 // fit.n))),
            "rows permuted, robust t" if plain else "Freedman-Lane, robust t",
        )


@dataclass(frozen=True)
class Scores:
    """Sums by unit for the score test, which needs only the model without the term."""

    x: Array  # the tested columns, by row
    nuisance: Array
    residual: Array
    root: Array

    @classmethod
    def of(cls, fit: Fit, columns: Array, name: str) -> "Scores":
        _tested_directions(fit, columns, name)
        kept = columns[~fit.basis.aliased[columns]]
        block = fit.design.head(fit.n)
        x = fit.design.matrix(block)
        others = np.setdiff1d(fit.kept, kept)
        if 0 in others:
            x -= fit.basis.shift[:, None]
        root, residual = fit.estimator.scores_without(fit, kept.tolist())
        spread = x[kept].std(axis=1, keepdims=True)
        return cls(
            x[kept] / np.where(spread > 0, spread, 1.0),
            orthonormal(x[others] * root),
            residual,
            root,
        )

    def by_unit(self, units: Array, lines: Array) -> Array:
        if np.array_equal(units, np.arange(len(units))):
            return lines
        return np.array([np.bincount(units, line) for line in lines]).reshape(-1, units.max() + 1)

    def permuting(self, units: Array, seed: int, reps: int, strata: Array, method: str) -> Null:
        """The tested columns, which are constant in each unit, are dealt to other units."""
        first = np.unique(units, return_index=True)[1]
        x = self.x[:, first]
        (own,) = self.by_unit(units, (self.root * self.residual)[None])
        projecting = self.by_unit(units, self.nuisance * self.root)
        crossing = self.by_unit(units, self.nuisance * self.residual)
        ways = Arrangements.of(seed, reps, strata[first], lambda: x.T)
        size = np.linalg.norm(own) or 1.0

        def statistic(dealt: Array) -> Array:
            scores = (dealt * own - dealt @ projecting.T @ crossing) / size
            return _studentised(scores.sum(axis=2).T, batched.pack(scores @ scores.mT))

        def replicated(replicates: Array) -> Array:
            if ways.orders is not None:  # an order lists the units that take each place's values
                return statistic(x[:, np.argsort(ways.orders[replicates])].transpose(1, 0, 2))
            return statistic(np.stack([ways.shuffled(replicates, line) for line in x], axis=1))

        batch = batch_size(x.size, 60_000, max(1, min(len(crossing), 64, 4_000_000 // x.size)))
        return Null(
            float(statistic(x[None])[0]),
            replicated,
            len(x),
            ways.count,
            ways.orders is not None,
            batch,
            method,
        )

    def flipping(self, units: Array, seed: int, reps: int) -> Null:
        """Each cluster's score gets a random sign (Hemerik, Goeman and Finos, 2020)."""
        x = self.x * self.root
        scores = self.by_unit(units, (x - x @ self.nuisance.T @ self.nuisance) * self.residual)
        scores /= np.sqrt(row_dots(scores, scores))[:, None].clip(1e-300)
        count, meat = scores.shape[1], batched.pack(scores @ scores.T)[:, None]
        exact = count < 24 and 2**count <= reps

        def statistic(signs: Array) -> Array:
            return _studentised(scores @ signs.T, np.repeat(meat, len(signs), axis=1))

        def replicated(replicates: Array) -> Array:
            if exact:
                return statistic(1.0 - 2 * ((replicates[:, None] >> np.arange(count)) & 1))
            signs = np.empty((len(replicates), count))
            streams.fill_signs(signs, seed, replicates, 0, np.ones(count))
            return statistic(signs)

        observed = float(statistic(np.ones((1, count)))[0])
        method = "signs of whole clusters flipped, robust score"
        return Null(
            observed,
            replicated,
            len(x),
            2**count if exact else reps,
            exact,
            batch_size(count),
            method,
        )


def score_null(fit: Fit, columns: Array, name: str, seed: int, reps: int, strata: Array) -> Null:
    scores = Scores.of(fit, columns, name)
    if not fit.design.specification.cluster:
        # Rows are dealt the part of the term that the other predictors do not account for.
        x = scores.x * scores.root
        left = ratio(x - x @ scores.nuisance.T @ scores.nuisance, scores.root)
        if len(scores.nuisance) > 1:
            scores = Scores(left, scores.nuisance, scores.residual, scores.root)
        return scores.permuting(
            np.arange(fit.n), seed, reps, strata, "predictor permuted, robust score"
        )
    clusters = fit.design.whole(Role.CLUSTER)
    first = np.unique(clusters, return_index=True)[1][clusters]
    if np.array_equal(scores.x, scores.x[:, first]):
        if not np.array_equal(strata, strata[first]):
            raise SlopewiseError(
                "The strata cut across clusters, which move whole. Use strata of clusters."
            )
        return scores.permuting(
            clusters, seed, reps, strata, "whole clusters permuted, robust score"
        )
    return scores.flipping(clusters, seed, reps)
