"""Newey and West's covariance, for errors that are correlated over time."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from slopewise.covariance.base import Borrowing, Covariance, FixedDf, WishartDf
from slopewise.covariance.clustered import clustered
from slopewise.covariance.rowwise import exact_borrowing, halves_suffice
from slopewise.design.blocks import Block, Role, Values
from slopewise.errors import Caution, SlopewiseError, quoted, whole_number
from slopewise.fitting.fit import Fit
from slopewise.numerics import Array
from slopewise.numerics.distributions import ratio
from slopewise.numerics.factorisation import column_dots, dots
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import add, map_ordered, merge_all, spans


@dataclass(frozen=True)
class Periods:
    """The distinct times. Called on a block, it gives each row's place among them."""

    times: Array | None  # None if each row is later than the one before
    count: int

    @classmethod
    def of(cls, fit: Fit) -> "Periods":
        name = quoted(fit.design.specification.time)
        if fit.n >= 4 and not fit.design.streams:
            every = fit.design.whole(Role.TIME)
            if (every[1:] > every[:-1]).all():
                return cls(None, fit.n)

        def united(earlier: list[Array], later: list[Array]) -> list[Array]:
            parts = earlier + later
            if sum(map(len, parts)) > 2 * len(parts[0]):  # so each time is sorted only a few times
                parts = [np.unique(np.concatenate(parts))]
                require_memory(
                    len(parts[0]) * 6 * fit.rank,
                    f"Putting the {len(parts[0]):,} or more values of {name} in order",
                    "Round the times, to days for example, or pass such periods as cluster=.",
                )
            return parts

        parts = fit.design.fold(lambda block: [np.unique(block[Role.TIME])], united)
        if len(times := np.unique(np.concatenate(parts))) < 4:
            raise SlopewiseError(
                f"The time column {name} has only {len(times)} distinct values. Give a finer "
                "one, or pass it as cluster=."
            )
        return cls(times, len(times))

    def __len__(self) -> int:
        return self.count

    def __call__(self, block: Block) -> Array:
        return block.places if self.times is None else np.searchsorted(self.times, block[Role.TIME])

    def scores(self, fit: Fit) -> Array:
        if self.times is None:
            return fit.gather(fit.rank, lambda rows: rows.z * rows.residual)
        return np.ascontiguousarray(fit.scores_by(self.count, self).T)


def _as_clusters(times: Array, values: Values) -> Values:
    return {**values, Role.CLUSTER: np.searchsorted(times, values[Role.TIME])}


def _borrowing(fit: Fit, periods: Periods) -> tuple[Borrowing, tuple[str, ...]]:
    """Residuals sum to zero in a period with a term of its own, as they do in such a cluster."""
    if periods.times is None or len(periods) == fit.n or halves_suffice(fit, periods):
        return exact_borrowing(fit)
    design = fit.design.edited(functools.partial(_as_clusters, periods.times))
    specification = replace(design.specification, cluster=design.specification.time)
    design = replace(design, specification=specification, clusters=len(periods))
    borrowing = clustered(replace(fit, design=design), "CR1").borrowing
    assert borrowing
    if not len(borrowing.rows):
        return borrowing, ()
    notice = Caution(
        f"{borrowing.terms(fit)} rest on single periods of {specification.time}, where no residual "
        "shows the variance. They use the pooled variance of rows there, so their intervals ignore "
        "whatever a period's rows share."
    )
    return borrowing, (notice,)


def _bartlett(scores: Array, lags: int) -> Array:
    """The triangular kernel is the mean square of moving sums, so any lag costs the same."""

    def windows_ending(ends: slice) -> Array:
        start = ends.start - lags - 1
        totals, own = (
            np.zeros((len(scores), ends.stop - start)),
            scores[:, max(start, 0) : ends.stop],
        )
        totals[:, max(-start, 0) :][:, : own.shape[1]] = own
        np.cumsum(totals, axis=1, out=totals)
        moving = totals[:, lags + 1 :] - totals[:, : -lags - 1]
        return dots(moving, moving)

    parts = spans(scores.shape[1] + lags, max(32_768, 4 * lags))
    return merge_all(add, map_ordered(windows_ending, parts)) / (lags + 1)


def _persistence(scores: Array) -> tuple[Array, Array]:
    """Axes that owe nothing to how the terms were coded, and the scores' AR(1) along each.

    Such axes find spread even in noise, so values that chance could have parted are pooled.
    """
    (rank, count), earlier = scores.shape, scores[:, :-1]
    lagged = earlier @ scores[:, 1:].T
    products, axes = np.linalg.eigh((lagged + lagged.T) / 2)
    squares = column_dots(axes, earlier @ earlier.T @ axes)
    varies = squares > 1e-12 * squares.max()
    own = np.where(varies, ratio(products, squares), 0.0)
    alike = np.exp(-np.square(own[:, None] - own) * count / rank) * varies
    pooled = np.where(varies, ratio(alike @ products, alike @ squares), 0.0)
    pooled += (1 + 3 * pooled) / count  # Kendall's correction for its bias
    return axes, np.clip(pooled, -0.9, min(0.97, 1 - 2 / count))


def newey_west(fit: Fit, lags: int | None) -> Covariance:
    """With `lags`, R's `NeweyWest(prewhite = FALSE)`; without, a version made for coverage.

    Rows that share a time are summed first (Driscoll and Kraay).
    """
    periods = Periods.of(fit)
    scores, count = periods.scores(fit), len(periods)
    order = f"in order of {fit.design.specification.time}"
    borrowing, notices = _borrowing(fit, periods)
    if fit.n >= 2 * count:
        notices += (
            Caution(
                f"The {fit.n:,} rows share {count:,} values of {fit.design.specification.time}, so "
                "the errors rest on that many sums. If the same subjects were measured "
                "repeatedly, pass their column as cluster= instead."
            ),
        )
    if lags is not None:
        lags = whole_number("lags", lags, 0, count - 1)
        df = fit.reference_df if count == fit.n else min(fit.reference_df, count - 1)
        label = f"HAC (Newey-West), {lags} lags {order}"
        matrix = _bartlett(scores, lags) + borrowing.matrix(fit.dispersion)
        return Covariance(
            "HAC", label, matrix, FixedDf(df), notices, lags=lags, borrowing=borrowing
        )

    # Filter out first-order dependence, which a short kernel would miss, and put it back after.
    axes, persistence = _persistence(scores)
    filtered = (axes * -persistence) @ axes.T @ scores[:, :-1]
    filtered += scores[:, 1:]
    chosen = min(math.ceil(0.75 * math.sqrt(count)), count - 2)
    back = axes / (1 - persistence) @ axes.T
    matrix = back @ _bartlett(filtered, chosen) @ back
    matrix *= fit.n / fit.df_residual * count / (count - 1) / (1 - (chosen + 1) / count)
    # The kernel's equivalent degrees of freedom, and the error of the estimated persistence.
    of_kernel, slowest = 1.5 * count / (chosen + 1), float(persistence.max())
    df = 1 / (1 / of_kernel + max(2 * slowest / (1 - slowest), 0) / count)
    label = f"HAC (prewhitened Newey-West), {chosen} lags {order}"
    matrix += borrowing.matrix(fit.dispersion)
    reference = WishartDf(max(df, 2.0), of_kernel)
    return Covariance("HAC", label, matrix, reference, notices, borrowing=borrowing)
