"""Cluster-robust covariances CR1, CR2 and CR3, as in R's `clubSandwich`.

Within each cluster the rows are rotated until its block of the hat matrix is diagonal. At most
`rank` rows remain, each with its own leverage, and the adjustments are those for single rows.
"""

from collections.abc import Callable, Sequence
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
from slopewise.covariance.quartic import QuarticDf, is_affordable
from slopewise.design.blocks import Block, Role
from slopewise.design.design import cluster_codes
from slopewise.errors import Caution, SlopewiseError, quoted
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.numerics import Array
from slopewise.numerics.factorisation import packed_places
from slopewise.numerics.grouping import order_by
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import add, map_ordered, merge_all, spans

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


def products_by(fit: Fit, count: int, codes: Callable[[Block], Array]) -> Array:
    """For each code, the packed cross-products of its rows' basis and residuals."""
    from slopewise.numerics import batched  # Numba is slow to import

    def sums(block: Block, local: Array) -> Array:
        rows = fit.rows_of(block)
        found = np.zeros((local.max() + 1, batched.packed_size(fit.rank + 1)))
        batched.add_products(found, local, np.vstack([rows.z, rows.residual]).T.copy())
        return found

    return fit.design.sums_by(count, codes, sums)


def bundles(fit: Fit) -> list[Bundle]:
    """From each cluster's cross-products or, if those would take more room, from its rows."""
    count, rank = fit.design.clusters, fit.rank
    by_products = fit.design.streams and fit.n >= count * rank
    require_memory(
        (rank + 2) * (2 * count * rank if by_products else 3 * fit.n),
        f"Adjusting each of {count:,} clusters of {fit.design.specification.cluster} for its "
        "leverage",
        "Use se='CR1', which with so many clusters gives nearly the same.",
    )
    if not by_products:
        return _bundles_of_rows(fit)
    packed, places = products_by(fit, count, cluster_codes), packed_places(rank + 1)

    def rotate(part: slice) -> Bundle:
        return _from_products(np.arange(count)[part], packed[part][:, places])

    return list(map_ordered(rotate, spans(count, _SCRATCH // 4 // rank**2)))


def _bundles_of_rows(fit: Fit) -> list[Bundle]:
    codes, rank = fit.design.hold("Rotating the clusters")[Role.CLUSTER], fit.rank
    table = np.zeros((fit.n + 1, rank + 1))  # the last row pads short clusters

    def fill(rows: Rows) -> int:
        part = table[rows.place]
        part[:, :rank], part[:, rank] = rows.z.T, rows.residual
        return len(part)

    fit.fold(fill)
    order, sizes = np.append(order_by(codes), fit.n), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    padded = np.where(
        sizes > rank, np.ceil(1.25 ** np.ceil(np.log(sizes) / np.log(1.25)) + 1), sizes
    )

    def rotate(clusters: Array) -> Bundle:
        within = np.arange(sizes[clusters].max())
        places = np.where(within < sizes[clusters, None], starts[clusters, None] + within, fit.n)
        return _rotated(clusters, table.take(order[places], axis=0))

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
    return _from_products(clusters, rows.mT @ rows)


def _from_products(clusters: Array, products: Array) -> Bundle:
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
        """The variance of u' V v for paired rows u and v, if errors were independent N(0, 1)."""
        rank, count = left.shape[1], sum(len(bundle.z) for bundle in self.bundles)
        few = count < 4 * rank  # then all clusters' images are taken together

        def spread(bundle: Bundle, units: Array) -> tuple[Array, Array]:
            along = (bundle.z.reshape(-1, rank) @ units.T).reshape(*bundle.leverage.shape, -1)
            along *= bundle.adjustment(0)[..., None]
            image = (along * bundle.adjustment(0.5)[..., None]).mT @ bundle.z
            return along, image.transpose(1, 0, 2)  # the image is directions x clusters x rank

        def for_part(part: slice) -> Array:
            own, products, images = np.zeros(part.stop - part.start), np.zeros((1, 1, 1)), []
            for bundle in self.bundles:
                a, s = spread(bundle, left[part])
                b, t = (a, s) if right is left else spread(bundle, right[part])
                own += _wishart_variance("gkm,gkm->mg", a, b) - _wishart_variance(
                    "mgr,mgr->mg", s, t
                )
                if few:
                    images.append((s, t))
                else:
                    products = products + s.mT @ t
            if few:
                s, t = (np.concatenate(side, axis=1) for side in zip(*images))
                if count < rank:
                    mixed = s @ t.mT
                    plain = mixed * mixed if right is left else (s @ s.mT) * (t @ t.mT)
                    return own + (plain + mixed * mixed.mT).sum(axis=(1, 2))
                products = s.mT @ t
            return own + (products * (products + products.mT)).sum(axis=(1, 2))

        widest = max(rank, count * few, *(len(bundle.z) for bundle in self.bundles))
        room = _SCRATCH * (8 if few else 1) // (widest * rank)
        parts = spans(len(left), min(room, max(8, (len(left) + 1) // 2)))
        return np.concatenate(list(map_ordered(for_part, parts)))


def _wishart_variance(dot: str, a: Array, b: Array) -> Array:
    mixed = np.einsum(dot, a, b) ** 2
    return (2 * mixed if a is b else mixed + np.einsum(dot, a, a) * np.einsum(dot, b, b)).sum(
        axis=1
    )


def _plain_scores(fit: Fit) -> Array | None:
    """Each cluster's score, unless some cluster has the leverage to be fitted exactly."""
    count, name = fit.design.clusters, fit.design.specification.cluster
    way_out = "Use a column with fewer, larger groups."
    require_memory(2 * count * fit.rank, f"Summing over {count:,} clusters of {name}", way_out)
    scores, leverage = fit.scores_by(count, cluster_codes)
    return scores if leverage.max() < FULL_LEVERAGE else None


def clustered(fit: Fit, name: str) -> Covariance:
    column, count = fit.design.specification.cluster, fit.design.clusters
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
