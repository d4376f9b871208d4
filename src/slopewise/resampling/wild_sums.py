"""The wild bootstrap reduced to sums over units, which are clusters or single rows.

With weights v, a replicate's estimate is linear in v and its CR2 or HC2 variance is quadratic.
Imposing a null value adds a multiple of one more residual vector, so the same few sums give the
test at every null value, and inverting the test needs no more draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from slopewise.covariance.base import Covariance
from slopewise.covariance.clustered import Bundle, bundles, cluster_count
from slopewise.fitting.fit import FULL_LEVERAGE, Fit, Rows
from slopewise.numerics import Array, streams
from slopewise.numerics.distributions import ratio
from slopewise.numerics.parallel import spans
from slopewise.resampling.engine import batch_size, run, simulated_p, tail_count
from slopewise.resampling.responses import error_scale

# From a bundle to one or more tables, each with a column for every unit.
Tabulate = Callable[[Bundle], tuple[Array, ...]]


def _restricted(bundle: Bundle, along: Array, values: Array) -> Array:
    """`values` over I - H for the model under the null, within each unit (Sherman and Morrison)."""
    slack = np.maximum(1 - bundle.leverage, 1 - FULL_LEVERAGE)
    lean = along / slack
    share = (lean * values).sum(axis=1) / (1 + (lean * along).sum(axis=1))
    return values / slack - lean * share[:, None]


def _per_unit(values: Array, bundle: Bundle) -> Array:
    return np.einsum("uk,ukr->ru", values, bundle.z)


@dataclass(frozen=True, eq=False)
class WildUnits:
    fit: Fit
    seed: int
    robust: Covariance
    webb: bool
    bundles: list[Bundle] | None  # None for single rows
    _kept: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_clusters(cls, fit: Fit, seed: int, robust: Covariance, webb: bool) -> "WildUnits":
        known = getattr(robust.reference, "bundles", None)
        return cls(fit, seed, robust, webb, known or bundles(fit))

    @property
    def count(self) -> int:
        return self.fit.n if self.bundles is None else cluster_count(self.fit)

    @property
    def label(self) -> str:
        kind = "Webb" if self.webb else "Rademacher"
        return (
            f"wild bootstrap of clusters of {self.fit.design.specification.cluster}, {kind} weights"
        )

    @property
    def batch(self) -> int:
        return batch_size(min(self.count, streams.BLOCK), 1_000_000, fewest=256)

    def _tables(self, tabulate: Tabulate) -> tuple[Array, ...]:
        if self.bundles is None:

            def step(rows: Rows) -> tuple[Array, ...]:
                return tabulate(
                    Bundle(
                        np.empty(0),
                        rows.z.T[:, None],
                        rows.residual[:, None],
                        rows.leverage[:, None],
                    )
                )

            parts, order = list(self.fit.each(step)), slice(None)
        else:
            parts = list(map(tabulate, self.bundles))
            order = np.argsort(np.concatenate([bundle.clusters for bundle in self.bundles]))  # type: ignore[assignment]
        return tuple(np.hstack(tables)[:, order] for tables in zip(*parts))

    def _sums(self, replicates: Array, linear: Array, squared: Array) -> tuple[Array, Array]:
        """linear @ v and squared @ v^2."""
        first, second = (
            np.zeros((len(linear), len(replicates))),
            np.zeros((len(squared), len(replicates))),
        )
        for block, part in enumerate(spans(self.count, streams.BLOCK)):
            weights = np.empty((len(replicates), part.stop - part.start), linear.dtype)
            streams.fill_multipliers(
                weights, self.seed, replicates, block, np.ones(weights.shape[1]), self.webb
            )
            first += linear[:, part] @ weights.T
            own = squared[:, part]
            second += own @ np.square(weights).T if self.webb else own.sum(axis=1, keepdims=True)
        return first, second

    def _adjusted(self, bundle: Bundle) -> Array:
        exact = bundle.leverage >= FULL_LEVERAGE
        return bundle.residual * bundle.adjustment(0.5) / error_scale(self.fit) + exact

    def forms(self, unit: Array, restricted: bool) -> Callable[[Array], Array]:
        """For replicates, each residual vector's estimate, then each pair's variance."""
        scale = error_scale(self.fit)

        def tabulate(bundle: Bundle) -> tuple[Array, ...]:
            along = bundle.z @ unit
            adjusted = along * bundle.adjustment(0.5)
            vectors = (
                [_restricted(bundle, along, v) for v in (bundle.residual / scale, along)]
                if restricted
                else [self._adjusted(bundle)]
            )
            own = np.array([(adjusted * vector).sum(axis=1) for vector in vectors])
            return (
                np.vstack([_per_unit(v, bundle) for v in vectors]),
                own,
                _per_unit(adjusted, bundle),
            )

        scores, own, images = self._tables(tabulate)
        pairs, shape = np.triu_indices(len(own)), (2, len(own), self.fit.rank, -1)
        linear = np.vstack([scores, *(line * images for line in own)])
        linear = linear.astype(np.float32 if self.count > 40 * self.fit.rank else np.float64)
        squared, spread = own[pairs[0]] * own[pairs[1]], images @ images.T
        borrowed = self.robust.borrowed(unit[None])[0]

        def work(replicates: Array) -> Array:
            first, second = self._sums(replicates, linear, squared)
            refit, mixed = first.reshape(shape)
            half = np.einsum("irb,jrb->ijb", refit, spread @ refit / 2 - mixed)
            second += (half + half.transpose(1, 0, 2))[pairs]
            second[0] += borrowed
            return np.vstack([unit @ refit, second])

        return work

    def deviations(self, replicates: Array, units: Array) -> Array:
        if "scores" not in self._kept:
            self._kept["scores"] = self._tables(lambda b: (_per_unit(self._adjusted(b), b),))[0]
        scores = self._kept["scores"]
        return units @ self._sums(replicates, scores, scores[:0])[0] * error_scale(self.fit)

    def variances(self, replicates: Array, units: Array) -> Array:
        each = [self.forms(unit, restricted=False)(replicates)[1] for unit in units]
        return np.array(each) * error_scale(self.fit) ** 2

    def observed_variances(self, units: Array) -> Array:
        return self.robust.variances(units)


@dataclass(frozen=True)
class NullImposed:
    """The restricted wild bootstrap-t along one direction. Gaps are in standard errors."""

    forms: Array
    gap_scale: float

    @classmethod
    def of(cls, units: WildUnits, unit: Array, reps: int) -> "NullImposed":
        forms = run(units.forms(unit, restricted=True), reps, units.batch, "wild bootstrap test")
        return cls(
            forms, float(units.robust.variances(unit[None])[0] ** 0.5 / error_scale(units.fit))
        )

    def statistics(self, gap: float) -> Array:
        d, (n0, n1, q00, q01, q11) = gap * self.gap_scale, self.forms
        return ratio(n0 + d * n1, np.sqrt(np.maximum(q00 + d * (2 * q01 + d * q11), 0)))

    def p_value(self, gap: float, alternative: str = "two-sided") -> float:
        draws = self.statistics(gap)
        if alternative == "two-sided":
            return simulated_p(tail_count(np.abs(draws), abs(gap)), len(draws))
        sign = 1 if alternative == "greater" else -1
        return simulated_p(tail_count(sign * draws, sign * gap), len(draws))

    def edge(self, sign: int, alpha: float, alternative: str = "two-sided") -> float:
        """The gap, on one side, at which the test starts to reject."""
        inside, outside = 0.0, 2.0
        while self.p_value(sign * outside, alternative) > alpha:
            inside, outside = outside, 2 * outside
            if outside > 1e4:
                return np.inf
        for _ in range(14):
            middle = (inside + outside) / 2
            if self.p_value(sign * middle, alternative) > alpha:
                inside = middle
            else:
                outside = middle
        return outside
