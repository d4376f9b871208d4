"""Cluster-robust covariances CR1, CR2 and CR3, as in R's `clubSandwich`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.covariance.base import (
    Borrowing,
    Covariance,
    FixedDf,
    Reference,
    direction_pairs,
    hotelling,
    unit_rows,
)
from slopewise.covariance.bundles import Bundle, bundles
from slopewise.covariance.quartic import QuarticDf, is_affordable
from slopewise.covariance.rowwise import halves_suffice
from slopewise.covariance.satterthwaite import ALLOWED_ERROR, FREE_WORK, UNSEEN
from slopewise.design.design import cluster_codes
from slopewise.errors import Caution, SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE
from slopewise.numerics import Array
from slopewise.numerics.factorisation import column_dots
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import add, map_ordered, merge_all, spans

_SCRATCH = 1_000_000  # values
_AFFORDABLE_WORK = 2e9


@dataclass(frozen=True, eq=False)
class ClusterSatterthwaite:
    bundles: list[Bundle]
    borrowing: Borrowing

    def df(self, directions: Array) -> Array:
        units = unit_rows(directions)
        return self.borrowing.df(self._variances(units, units) / 2, units)

    def df_in_bulk(self) -> QuarticDf | None:
        rank = self.borrowing.rows.shape[1]

        def sums(bundle: Bundle) -> tuple[Array, Array]:
            weights = (
                bundle.adjustment(0),
                bundle.leverage * bundle.adjustment(1),
                bundle.adjustment(0.5),
            )
            plain, squared, adjusted = (
                ((bundle.z.mT * w[:, None]) @ bundle.z)[:, *np.tril_indices(rank)] for w in weights
            )
            return plain.T @ plain - squared.T @ squared, adjusted.T @ adjusted

        if not is_affordable(sum(len(bundle.z) for bundle in self.bundles), rank):
            return None
        own, adjusted = merge_all(add, map_ordered(sums, self.bundles))
        return QuarticDf.of(own, adjusted, self.borrowing)

    def joint(self, sets: Sequence[Array]) -> list[tuple[float, float]]:
        return list(map(self._joint, sets))

    def _joint(self, directions: Array) -> tuple[float, float]:
        each = sum(b.z.size * 4 + len(b.z) * b.z.shape[2] ** 2 for b in self.bundles)
        left, right, weights = direction_pairs(directions, max(32, int(_AFFORDABLE_WORK / each)))
        total = weights @ self._variances(left, right)
        return hotelling(len(directions), total + self.borrowing.added_total_variance(directions))

    def _variances(self, left: Array, right: Array) -> Array:
        """The variance of u' V v for paired rows u and v, if errors were independent N(0, 1).

        It has a sum over single clusters and one over pairs, bounded as for HC2's rows.
        """
        rank, count = left.shape[1], sum(len(bundle.z) for bundle in self.bundles)
        cells = sum(bundle.z.size for bundle in self.bundles)
        is_cheap = (cells + count * rank * min(count, rank)) * len(left) <= FREE_WORK

        def for_part(part: slice) -> Array:
            a = [bundle.along(left[part]) for bundle in self.bundles]
            b = a if right is left else [bundle.along(right[part]) for bundle in self.bundles]
            own, repeated, bound = sum(map(_within, self.bundles, a, b))  # type: ignore[misc]
            cross, unsure = bound / 2, np.arange(len(own))
            if right is left:
                free = is_cheap & (bound > UNSEEN * own)
                unsure = np.flatnonzero(free | (cross > 2 * ALLOWED_ERROR))
            for some in spans(len(unsure), 8 * _SCRATCH // (count * rank)):
                s = self._images(a, which := unsure[some])
                cross[which] = _over_pairs(s, s if b is a else self._images(b, which))
                cross[which] -= repeated[which]
            return own + cross

        room = 4 * _SCRATCH * rank // cells
        parts = spans(len(left), min(room, max(8, (len(left) + 1) // 2)) if cells > 1e4 else room)
        return np.concatenate(list(map_ordered(for_part, parts)))

    def _images(self, alongs: Sequence[Array], which: Array) -> Array:
        """Directions x clusters x rank."""
        starts = np.cumsum([0, *(len(bundle.z) for bundle in self.bundles)])
        images = np.empty((len(which), starts[-1], self.bundles[0].z.shape[2]))
        for bundle, along, start in zip(self.bundles, alongs, starts):
            adjusted = along[..., which] * bundle.adjustment(0.5)[..., None]
            np.matmul(adjusted.mT, bundle.z, out=images.swapaxes(0, 1)[start : start + len(along)])
        return images


def _within(bundle: Bundle, a: Array, b: Array) -> Array:
    """The sum over single clusters, the pairs of a cluster with itself, and a bound on others."""
    weights = np.stack([bundle.adjustment(0), bundle.leverage * bundle.adjustment(1)], axis=1)
    mixed = weights @ (a * b)
    first, second = (mixed, mixed) if a is b else (weights @ (a * a), weights @ (b * b))
    own, repeated = (mixed * mixed + first * second).sum(axis=0)
    return np.array([own, repeated, 2 * column_dots(first[:, 0], first[:, 1])])


def _over_pairs(s: Array, t: Array) -> Array:
    if s.shape[1] < s.shape[2]:
        mixed = s @ t.mT
        plain = mixed * mixed if s is t else (s @ s.mT) * (t @ t.mT)
        return (plain + mixed * mixed.mT).sum(axis=(1, 2))
    products = s.mT @ t
    return (products * (products + products.mT)).sum(axis=(1, 2))


def _plain_scores(fit: Fit) -> Array | None:
    """Each cluster's score, unless some cluster may have the leverage to be fitted exactly."""
    count, name = fit.design.clusters, fit.design.specification.cluster
    way_out = "Use a column with fewer, larger groups."
    require_memory(2 * count * fit.rank, f"Summing over {count:,} clusters of {name}", way_out)
    is_plain = halves_suffice(fit, cluster_codes) or (
        count > fit.rank
        and fit.sums_by(count, cluster_codes, lambda rows: [rows.leverage]).max() < FULL_LEVERAGE
    )
    return fit.scores_by(count, cluster_codes) if is_plain else None


def clustered(fit: Fit, name: str) -> Covariance:
    column, count = fit.design.specification.cluster, fit.design.clusters
    if count < 2:
        raise SlopewiseError(
            f"The cluster column {quoted(column)} has one value in the rows used. Cluster-robust "
            "errors need several clusters: choose a finer column, or leave cluster out."
        )
    scores = _plain_scores(fit) if name == "CR1" else None
    rotated = bundles(fit) if scores is None else []
    if scores is None:
        power = {"CR1": 0.0, "CR2": 0.5, "CR3": 1.0}[name]
        scores = np.concatenate([bundle.scores(power) for bundle in rotated])
    matrix = scores.T @ scores
    if name == "CR1":  # Stata's factors; it applies the second only to linear models
        linear = (fit.n - 1) / fit.df_residual if np.isfinite(fit.reference_df) else 1.0
        matrix *= count / (count - 1) * linear
    exact = [np.empty((0, fit.rank)), *(b.z[b.leverage >= FULL_LEVERAGE] for b in rotated)]
    borrowing = Borrowing(np.concatenate(exact), fit.df_residual)
    notices = []
    if len(borrowing.rows):
        matrix += borrowing.matrix(fit.dispersion)
        notices.append(
            Caution(
                f"{borrowing.terms(fit)} rest on single clusters of {column}, where no residual "
                "shows the variance. They use the pooled variance of rows there, so their "
                "intervals ignore whatever a cluster's rows share."
            )
        )
    label = f"{name}, {count:,} clusters of {column}"
    reference: Reference = FixedDf(count - 1)
    if name == "CR2":
        label, reference = f"{label}, Satterthwaite df", ClusterSatterthwaite(rotated, borrowing)
    return Covariance(name, label, matrix, reference, tuple(notices), borrowing=borrowing)
