"""Each cluster's rows, rotated until its block of the hat matrix is diagonal.

At most `rank` rows remain, each with its own leverage, and are adjusted as single rows would be.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.design import cluster_codes
from slopewise.fitting.fit import Fit
from slopewise.fitting.rows import FULL_LEVERAGE, Rows
from slopewise.numerics import Array
from slopewise.numerics.factorisation import packed_places
from slopewise.numerics.grouping import order_by
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import Memo, map_ordered, spans
from slopewise.numerics.sparse import SparseBlock

_SCRATCH = 250_000  # values
# From some clusters and their rows of a table, to rows of the basis with the residual last.
Expand = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Bundle:
    """Clusters with equally many rotated rows."""

    clusters: Array
    z: Array  # clusters x rows x rank
    residual: Array
    leverage: Array
    _adjustments: Memo = field(default_factory=Memo, init=False, repr=False)

    def adjustment(self, power: float) -> Array:
        """(1 - leverage)^-power, and 0 for rows that are fitted exactly. Never change it."""

        def find() -> Array:
            regular = self.leverage < FULL_LEVERAGE
            return regular * np.where(regular, 1 - self.leverage, 1.0) ** -power

        return self._adjustments.of(power, find)

    def scores(self, power: float) -> Array:
        return ((self.residual * self.adjustment(power))[:, None] @ self.z)[:, 0]

    def along(self, directions: Array) -> Array:
        """Clusters x rows x directions."""
        return (self.z.reshape(self.leverage.size, -1) @ directions.T).reshape(
            *self.leverage.shape, len(directions)
        )


def products_by(fit: Fit, count: int, codes: Callable[[Block], Array]) -> Array:
    """For each code, the packed cross-products of its rows' basis and residuals."""
    from slopewise.numerics import batched  # Numba is slow to import

    def sums(block: Block, local: Array) -> Array:
        rows = fit.rows_of(block)
        found = np.zeros((local.max() + 1, batched.packed_size(fit.rank + 1)))
        batched.add_products(found, local, np.vstack([rows.z, rows.residual]).T.copy())
        return found

    return fit.design.sums_by(count, codes, sums)


def _require_room(fit: Fit, values: float) -> None:
    require_memory(
        values,
        f"Adjusting each of {fit.design.clusters:,} clusters of "
        f"{fit.design.specification.cluster} for its leverage",
        "Use se='CR1', which with so many clusters gives nearly the same.",
    )


def bundles(fit: Fit) -> list[Bundle]:
    """From each cluster's cross-products or, if those would take more room, from its rows."""
    count, rank = fit.design.clusters, fit.rank
    if not (fit.design.streams and fit.n >= count * rank):
        return _bundles_of_rows(fit)
    _require_room(fit, 2 * count * rank * (rank + 2))
    packed, places = products_by(fit, count, cluster_codes), packed_places(rank + 1)

    def rotate(part: slice) -> Bundle:
        return _from_products(np.arange(count)[part], packed[part][:, places])

    return list(map_ordered(rotate, spans(count, _SCRATCH // rank**2)))


def _dense_table(fit: Fit) -> tuple[Array, Expand]:
    table = np.zeros((fit.n + 1, fit.rank + 1))

    def fill(rows: Rows) -> int:
        part = table[rows.place]
        part[:, :-1], part[:, -1] = rows.z.T, rows.residual
        return len(part)

    fit.fold(fill)
    return table, lambda clusters, rows: rows


def _sparse_table(fit: Fit, block: Block) -> tuple[Array, Expand]:
    """A cluster needs only the columns that it touches, and no more rows than those."""
    rows, codes, count = fit.rows_of(block), block[Role.CLUSTER], fit.design.clusters
    x = rows.x
    assert isinstance(x, SparseBlock)
    cells, places = np.unique((codes * x.width + x.columns).ravel(), return_inverse=True)
    touched = np.bincount(cells // x.width)
    first = np.cumsum(touched) - touched
    kept = np.minimum(touched, np.bincount(codes)).sum()
    _require_room(fit, (fit.n + count) * (touched.max() + 1) + 3 * kept * fit.rank)
    table = np.zeros((fit.n + 1, touched.max() + 1))
    table[np.arange(fit.n), places.reshape(x.columns.shape) - first[codes]] = x.values
    table[:-1, -1] = rows.residual

    def expand(clusters: Array, own: Array) -> Array:
        width = touched[clusters].max()
        own = own[..., np.r_[:width, -1]]
        if own.shape[1] > width:
            own = np.asarray(np.linalg.qr(own, mode="r"))[:, :width]
        # A cluster that touches fewer has zeros in the last places, so any columns will do there.
        columns = cells.take(first[clusters, None] + np.arange(width), mode="clip") % x.width
        return np.dstack([own[..., :-1] @ fit.basis.whitening[columns], own[..., -1]])

    return table, expand


def _bundles_of_rows(fit: Fit) -> list[Bundle]:
    """The table's last row is zeros, which pad short clusters."""
    _require_room(
        fit, 3 * fit.n * (2 * fit.design.coding.entries if fit.is_sparse else fit.rank + 2)
    )
    block, rank = fit.design.hold("Rotating the clusters"), fit.rank
    table, expand = _sparse_table(fit, block) if fit.is_sparse else _dense_table(fit)
    order, sizes = np.append(order_by(block[Role.CLUSTER]), fit.n), np.bincount(block[Role.CLUSTER])
    starts = np.cumsum(sizes) - sizes
    padded = np.where(
        sizes > table.shape[1], np.ceil(1.25 ** np.ceil(np.log(sizes) / np.log(1.25)) + 1), sizes
    )
    if (
        table.size < _SCRATCH / 25 and sizes.max() * len(sizes) < 10 * fit.n
    ):  # one batch is quickest
        padded[:] = sizes.max()

    def rotate(clusters: Array) -> Bundle:
        within = np.arange(sizes[clusters].max())
        places = np.where(within < sizes[clusters, None], starts[clusters, None] + within, fit.n)
        return _rotated(clusters, expand(clusters, table.take(order[places], axis=0)))

    def values_each(size: int) -> int:
        return max(size * table.shape[1], min(size, table.shape[1]) * rank)

    groups = [(np.flatnonzero(padded == size), int(size)) for size in np.unique(padded)]
    batches = [
        g[part] for g, size in groups for part in spans(len(g), _SCRATCH // values_each(size))
    ]
    return list((map_ordered if fit.n * rank > _SCRATCH / 2 else map)(rotate, batches))


def _rotated(clusters: Array, rows: Array) -> Bundle:
    z = rows[..., :-1]
    if z.shape[1] <= z.shape[2]:
        leverage, rotation = np.linalg.eigh(z @ z.mT)
        return Bundle(clusters, rotation.mT @ z, (rows[:, None, :, -1] @ rotation)[:, 0], leverage)
    return _from_products(clusters, rows.mT @ rows)


def _from_products(clusters: Array, products: Array) -> Bundle:
    leverage, axes = np.linalg.eigh(products[:, :-1, :-1])
    length = np.sqrt(np.maximum(leverage, 1e-30))
    residual = (products[:, -1:, :-1] @ axes)[:, 0] / length
    return Bundle(clusters, np.multiply(axes.mT, length[..., None], order="C"), residual, leverage)
