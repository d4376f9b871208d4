"""Cluster-robust covariances CR1, CR2 and CR3, as in R's `clubSandwich`.

Within each cluster the rows are rotated until its block of the hat matrix is diagonal. At most
`rank` rows remain, each with its own leverage, and the adjustments are those for single rows.
"""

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
from slopewise.design.blocks import Role
from slopewise.errors import Caution, SlopewiseError, quoted
from slopewise.fitting.fit import FULL_LEVERAGE, Fit, Rows
from slopewise.numerics import Array
from slopewise.numerics.parallel import map_ordered, spans

_SCRATCH = 1_000_000  # values
_AFFORDABLE_WORK = 2e9


@dataclass(frozen=True)
class Bundle:
    """Clusters with equally many rotated rows."""

    clusters: Array
    z: Array  # clusters x rows x rank
    residual: Array
    leverage: Array

    def adjustment(self, power: float) -> Array:
        """(1 - leverage)^-power, and 0 for rows that are fitted exactly."""
        regular = self.leverage < FULL_LEVERAGE
        return regular * np.where(regular, 1 - self.leverage, 1.0) ** -power

    def scores(self, power: float) -> Array:
        return ((self.residual * self.adjustment(power))[:, None] @ self.z)[:, 0]


def cluster_count(fit: Fit) -> int:
    return int(fit.design.whole(Role.CLUSTER).max()) + 1


def bundles(fit: Fit) -> list[Bundle]:
    codes, rank = fit.design.whole(Role.CLUSTER), fit.rank
    table = np.zeros((fit.n + 1, rank + 1))  # the last row pads short clusters

    def fill(rows: Rows) -> None:
        part = table[rows.place]
        part[:, :rank], part[:, rank] = rows.z.T, rows.residual

    for _ in fit.each(fill):
        pass
    order, sizes = np.append(np.argsort(codes, kind="stable"), fit.n), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    padded = np.where(
        sizes > rank, np.ceil(1.25 ** np.ceil(np.log(sizes) / np.log(1.25)) + 1), sizes
    )

    def rotate(clusters: Array) -> Bundle:
        within = np.arange(sizes[clusters].max())
        places = np.where(within < sizes[clusters, None], starts[clusters, None] + within, fit.n)
        return _rotated(clusters, table[order[places]])

    groups = [(np.flatnonzero(padded == size), int(size)) for size in np.unique(padded)]
    batches = [
        g[part] for g, size in groups for part in spans(len(g), _SCRATCH // 4 // (size * rank))
    ]
    return list(
        map_ordered(rotate, batches) if table.size > _SCRATCH / 10 else map(rotate, batches)
    )


def _rotated(clusters: Array, rows: Array) -> Bundle:
    z = rows[..., :-1]
    if z.shape[1] <= z.shape[2]:
        leverage, rotation = np.linalg.eigh(z @ z.mT)
        turned = rotation.mT @ rows
        return Bundle(clusters, turned[..., :-1], turned[..., -1], leverage)
    products = rows.mT @ rows
    leverage, axes = np.linalg.eigh(products[:, :-1, :-1])
    length = np.sqrt(np.maximum(leverage, 1e-30))
    residual = (products[:, -1:, :-1] @ axes)[:, 0] / length
    return Bundle(clusters, axes.mT * length[..., None], residual, leverage)


@dataclass(frozen=True, eq=False)
class ClusterSatterthwaite:
    bundles: list[Bundle]
    borrowing: Borrowing

    def df(self, directions: Array) -> Array:
        units = unit_rows(directions)
        inverse = self._variances(units, units) / 2 + self.borrowing.added_variance(units)
        return np.clip(1 / np.maximum(inverse, 1e-300), 1.0, self.borrowing.df_residual)

    def joint(self, directions: Array) -> tuple[float, float]:
        each = sum(b.z.size * 4 + len(b.z) * b.z.shape[2] ** 2 for b in self.bundles)
        left, right, weights = direction_pairs(directions, max(32, int(_AFFORDABLE_WORK / each)))
        total = weights @ self._variances(left, right)
        return hotelling(len(directions), total + self.borrowing.added_total_variance(directions))

    def _variances(self, left: Array, right: Array) -> Array:
        """The variance of u' V v for paired rows u and v, if errors were independent N(0, 1)."""
        rank = left.shape[1]

        def spread(bundle: Bundle, units: Array) -> tuple[Array, Array]:
            along = (bundle.z @ units.T) * bundle.adjustment(0)[..., None]
            image = (along * bundle.adjustment(0.5)[..., None]).mT @ bundle.z
            return along, image.transpose(1, 0, 2)  # the image is directions x clusters x rank

        def for_part(part: slice) -> Array:
            own, products = np.zeros(part.stop - part.start), np.zeros((1, rank, rank))
            for bundle in self.bundles:
                a, s = spread(bundle, left[part])
                b, t = (a, s) if right is left else spread(bundle, right[part])
                own += _wishart_variance("gkm,gkm->mg", a, b) - _wishart_variance(
                    "mgr,mgr->mg", s, t
                )
                products = products + s.mT @ t
            return own + (products * (products + products.mT)).sum(axis=(1, 2))

        widest = max(rank, *(len(bundle.z) for bundle in self.bundles))
        parts = spans(len(left), min(_SCRATCH // (widest * rank), max(8, (len(left) + 1) // 2)))
        return np.concatenate(list(map_ordered(for_part, parts)))


def _wishart_variance(dot: str, a: Array, b: Array) -> Array:
    mixed = np.einsum(dot, a, b) ** 2
    return (2 * mixed if a is b else mixed + np.einsum(dot, a, a) * np.einsum(dot, b, b)).sum(
        axis=1
    )


def _plain_scores(fit: Fit) -> Array | None:
    """Each cluster's score, unless some cluster has the leverage to be fitted exactly."""
    codes = fit.design.whole(Role.CLUSTER)
    sums = fit.sums_by(codes, lambda rows: [*(rows.z * rows.residual), rows.leverage])
    return sums[:-1].T if sums[-1].max() < FULL_LEVERAGE else None


def clustered(fit: Fit, name: str) -> Covariance:
    column, count = fit.design.specification.cluster, cluster_count(fit)
    if count < 2:
        raise SlopewiseError(
            f"The cluster column {quoted(column)} has one value in the rows used. Cluster-robust "
            "errors need several clusters: choose a finer column, or leave cluster out."
        )
    scores = _plain_scores(fit) if name == "CR1" and count > fit.rank else None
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
