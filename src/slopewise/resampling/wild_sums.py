"""The wild bootstrap reduced to sums over units, which are clusters or single rows.

With weights v, a replicate's estimate is linear in v and its CR2 or HC2 variance is quadratic.
Imposing a null value adds a multiple of one more residual vector, so the same few sums give the
test at every null value, and inverting the test needs no more draws.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise.covariance.base import Covariance
from slopewise.covariance.bundles import Bundle, bundles
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.numerics import Array, streams
from slopewise.numerics.distributions import ratio
from slopewise.numerics.factorisation import complement
from slopewise.numerics.parallel import Memo, spans
from slopewise.resampling.engine import batch_size, on_whole_streams, run, simulated_p, tail_count
from slopewise.resampling.responses import error_scale

# From a bundle to two tables, each with a column for every unit.
Tabulate = Callable[[Bundle], tuple[Array, Array]]
_KEPT_VALUES = 8_000_000


def _restricted(bundle: Bundle, along: Array, values: Array) -> Array:
    """`values` over I - H for the model under the null, within each unit (Sherman and Morrison)."""
    slack = np.maximum(1 - bundle.leverage, 1 - FULL_LEVERAGE)
    lean = along / slack
    share = (lean * values).sum(axis=1) / (1 + (lean * along).sum(axis=1))
    return values / slack - lean * share[:, None]


@dataclass(frozen=True, eq=False)
class WildUnits:
    fit: Fit
    seed: int
    robust: Covariance
    webb: bool
    bundles: list[Bundle] | None  # None for single rows
    _kept: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def of_clusters(cls, fit: Fit, seed: int, robust: Covariance, webb: bool) -> "WildUnits":
        known = getattr(robust.reference, "bundles", None)
        return cls(fit, seed, robust, webb, known or bundles(fit))

    @property
    def count(self) -> int:
        return self.fit.n if self.bundles is None else self.fit.design.clusters

    @property
    def label(self) -> str:
        kind = "Webb" if self.webb else "Rademacher"
        return (
            f"wild bootstrap of clusters of {self.fit.design.specification.cluster}, {kind} weights"
        )

    @property
    def batch(self) -> int:
        return batch_size(min(self.count, streams.BLOCK), 1_000_000, fewest=256)

    def _fold(self, step: Callable[[list[Bundle], int], Any]) -> Any:
        """Add up `step` over sets of units; it is also told the first unit's number."""
        if self.bundles is not None:
            return step(self.bundles, 0)

        def single(rows: Rows) -> Any:
            rows = on_whole_streams(rows, self.fit.n)
            parts = rows.z.T[:, None], rows.residual[:, None], rows.leverage[:, None]
            return step([Bundle(np.arange(rows.block.size), *parts)], rows.block.start)

        return self.fit.fold(single)

    def _summer(self, tabulate: Tabulate) -> Callable[[Array], tuple[Array, Array]]:
        """For tables A and B, a function from replicates to A @ v and B @ v^2."""
        kept: dict[int, list[Array]] = {}
        precision = np.float32 if self.count > 40 * self.fit.rank else np.float64

        def step(replicates: Array, units: list[Bundle], first: int) -> tuple[Array, Array]:
            if (tables := kept.get(first)) is None:
                order = np.argsort(np.concatenate([bundle.clusters for bundle in units]))
                tables = [
                    np.hstack(parts).take(order, axis=1) for parts in zip(*map(tabulate, units))
                ]
                tables[0] = tables[0].astype(precision)
                if self.bundles or self.fit.n * len(tables[0]) <= _KEPT_VALUES:
                    kept[first] = tables
            linear, squared = tables
            sums = (
                np.zeros((len(linear), len(replicates))),
                np.zeros((len(squared), len(replicates))),
            )
            for block, part in enumerate(
                spans(linear.shape[1], streams.BLOCK), first // streams.BLOCK
            ):
                v = np.empty((len(replicates), part.stop - part.start), precision)
                streams.fill_multipliers(
                    v, self.seed, replicates, block, np.ones(v.shape[1]), self.webb
                )
                own = squared[:, part]
                sums[0][:] += linear[:, part] @ v.T
                sums[1][:] += own @ np.square(v).T if self.webb else own.sum(axis=1, keepdims=True)
            return sums

        return lambda replicates: self._fold(functools.partial(step, replicates))

    @functools.cached_property
    def _reduced(self) -> dict[int, Array]:
        """Each bundle's rows in fewer coordinates, where those span all rows that have a residual.

        A variance rests on nothing else, and with an effect for each cluster that leaves very few.
        """
        exact = self.robust.borrowing.rows if self.robust.borrowing else ()
        if not self.bundles or 4 * len(exact) < self.fit.rank:
            return {}
        span = complement(np.asarray(exact))
        return {int(bundle.clusters[0]): bundle.along(span) for bundle in self.bundles}

    def _per_unit(self, values: Array, bundle: Bundle) -> Array:
        return np.einsum("uk,ukr->ru", values, self._reduced.get(bundle.clusters[0], bundle.z))

    def _adjusted(self, bundle: Bundle) -> Array:
        exact = bundle.leverage >= FULL_LEVERAGE
        return bundle.residual * bundle.adjustment(0.5) / error_scale(self.fit) + exact

    def forms(self, unit: Array, restricted: bool) -> Callable[[Array], Array]:
        """For replicates, each residual vector's estimate, then each pair's variance."""
        scale, count = error_scale(self.fit), 1 + restricted
        pairs = np.triu_indices(count)

        def images(bundle: Bundle) -> Array:
            return self._per_unit(bundle.z @ unit * bundle.adjustment(0.5), bundle)

        def tabulate(bundle: Bundle) -> tuple[Array, Array]:
            along = bundle.z @ unit
            vectors = (
                [_restricted(bundle, along, v) for v in (bundle.residual / scale, along)]
                if restricted
                else [self._adjusted(bundle)]
            )
            own = np.array([(along * bundle.adjustment(0.5) * v).sum(axis=1) for v in vectors])
            mixed = (own[:, None] * images(bundle)).reshape(-1, own.shape[1])
            moves = [(along * vector).sum(axis=1) for vector in vectors]
            scores = [self._per_unit(vector, bundle) for vector in vectors]
            return np.vstack([*moves, *scores, mixed]), own[pairs[0]] * own[pairs[1]]

        spread = self._fold(lambda units, _: sum(t @ t.T for t in map(images, units)))
        sums, borrowed = self._summer(tabulate), self.robust.borrowed(unit[None])[0]

        def work(replicates: Array) -> Array:
            first, second = sums(replicates)
            refit, mixed = first[count:].reshape(2, count, len(spread), len(replicates))
            half = np.einsum("irb,jrb->ijb", refit, spread @ refit / 2 - mixed)
            second += (half + half.transpose(1, 0, 2))[pairs]
            second[0] += borrowed
            return np.vstack([first[:count], second])

        return work

    def deviations(self, replicates: Array, units: Array) -> Array:
        def tabulate(bundle: Bundle) -> tuple[Array, Array]:
            scores = units @ np.einsum("uk,ukr->ru", self._adjusted(bundle), bundle.z)
            return scores, scores[:0]

        if (key := units.tobytes()) not in self._kept:
            self._kept[key] = self._summer(tabulate)
        return self._kept[key](replicates)[0] * error_scale(self.fit)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}}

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
        forms = run(
            units.forms(unit, restricted=True),
            reps,
            units.batch,
            "wild bootstrap test",
            None if units.bundles else units.fit,
        )
        return cls(
            forms, float(units.robust.variances(unit[None])[0] ** 0.5 / error_scale(units.fit))
        )

    def statistics(self, gap: float) -> Array:
        d, (n0, n1, q00, q01, q11) = min(max(gap, -1e100), 1e100) * self.gap_scale, self.forms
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
