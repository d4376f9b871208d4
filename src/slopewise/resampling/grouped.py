"""Bootstraps that draw groups of rows: clusters, or moving blocks of time."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slopewise.covariance.bundles import products_by
from slopewise.covariance.serial import Periods
from slopewise.design.blocks import Block
from slopewise.design.design import cluster_codes
from slopewise.errors import whole_number
from slopewise.fitting.fit import Fit
from slopewise.numerics import Array, batched, streams
from slopewise.numerics.factorisation import packed_places, row_dots
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import spans
from slopewise.resampling.engine import batch_size
from slopewise.resampling.pairs import explained_share, residual_scale

_MOST_STARTS = 4_096


@dataclass(frozen=True)
class Grouping:
    """Rows fall in segments, and a unit is `length` segments in a row, round a circle."""

    label: str
    segment_of: Callable[[Block], Array]
    segments: int
    length: int = 1

    @property
    def draws(self) -> int:
        return round(self.segments / self.length)

    @property
    def rescale(self) -> float:
        """Allows for a resample being a little longer or shorter than the data."""
        return math.sqrt(self.draws * self.length / self.segments)

    def over_units(self, by_segment: Array) -> Array:
        """Sums along the last axis over each unit's segments."""
        if self.length == 1:
            return by_segment
        wrapped = np.concatenate(
            [0 * by_segment[..., :1], by_segment, by_segment[..., : self.length - 1]], axis=-1
        )
        totals = np.cumsum(wrapped, axis=-1)
        return totals[..., self.length :] - totals[..., : -self.length]


@dataclass(frozen=True, eq=False)
class RowCounts:
    """How often each row is drawn, by itself or with its group, in a batch of replicates."""

    fit: Fit
    seed: int
    replicates: Array
    grouping: Grouping | None

    @functools.cached_property
    def of_units(self) -> Array:
        assert self.grouping
        return streams.unit_counts(
            self.seed, self.replicates, self.grouping.segments, self.grouping.draws
        )

    @functools.cached_property
    def _of_segments(self) -> Array:
        assert self.grouping
        return np.roll(self.grouping.over_units(self.of_units), self.grouping.length - 1, axis=1)

    @functools.cached_property
    def _totals(self) -> streams.BlockTotals:
        return streams.BlockTotals(self.seed, self.replicates, self.fit.n, self.fit.n)

    def of_rows(self, block: Block, which: Array) -> Array:
        """For some of the replicates, as replicates x rows."""
        if self.grouping:
            return self._of_segments[which].take(self.grouping.segment_of(block), axis=1)
        return self._totals.counts(which, block.start, block.start + block.size)


def clusters(fit: Fit) -> Grouping:
    label = f"bootstrap of whole clusters of {fit.design.specification.cluster}"
    return Grouping(label, cluster_codes, fit.design.clusters)


def moving_blocks(fit: Fit, length: int | None) -> Grouping:
    """Without `length`, Carlstein's rule for first-order dependence in the scores."""
    periods = Periods.of(fit)
    count = len(periods)
    if length is None:
        scores = periods.scores(fit)
        lagged = row_dots(scores[:, 1:], scores[:, :-1]) / np.maximum(
            row_dots(scores, scores), 1e-300
        )
        persistence = min(float(np.abs(lagged).max()), 0.99)
        wanted = max(1.0, 6 * (persistence / (1 - persistence**2)) ** 2) * count
        length = max(1, min(math.ceil(1.5 * wanted ** (1 / 3)), count // 4))
    length = whole_number("block_length", length, 1, count // 2)
    # In a long series, blocks start only at every few times; they still overlap.
    stride = min(math.ceil(count / _MOST_STARTS), max(1, length // 4))
    length, segments = round(length / stride), count // stride
    label = (
        f"moving-block bootstrap, blocks of {length * stride} in order of "
        f"{fit.design.specification.time}"
    )
    return Grouping(label, functools.partial(_segments, periods, segments), segments, length)


def _segments(periods: Periods, count: int, block: Block) -> Array:
    return periods(block) * count // len(periods)


@dataclass(frozen=True, eq=False)
class Groups:
    fit: Fit
    seed: int
    grouping: Grouping
    products: Array  # packed, one column for each unit

    @classmethod
    def of(cls, fit: Fit, seed: int, grouping: Grouping) -> "Groups":
        size = batched.packed_size(fit.rank + 1)
        require_memory(
            3 * size * grouping.segments,
            f"Drawing {grouping.segments:,} groups for {fit.rank:,} coefficients",
            "Use fewer terms, or tidy(), which with so many groups gives the same.",
        )
        products = np.ascontiguousarray(products_by(fit, grouping.segments, grouping.segment_of).T)
        products[-fit.rank - 1 :] /= residual_scale(fit)
        products[-1] /= residual_scale(fit)
        return cls(fit, seed, grouping, grouping.over_units(products))

    @property
    def label(self) -> str:
        return self.grouping.label

    @property
    def batch(self) -> int:
        return batch_size(self.grouping.segments + len(self.products), fewest=32)

    def _drawn(self, replicates: Array) -> tuple[Array, Array]:
        counts = streams.unit_counts(
            self.seed, replicates, self.grouping.segments, self.grouping.draws
        )
        return counts, self.products @ counts.T

    def deviations(self, replicates: Array, units: Array) -> Array:
        products = self._drawn(replicates)[1]
        scale = residual_scale(self.fit) * self.grouping.rescale
        return batched.along(products, batched.solve_all(products), units) * scale

    def variances(self, replicates: Array, units: Array) -> Array:
        """The sandwich within each resample, with each drawn unit as a cluster."""
        counts, products = self._drawn(replicates)
        rank = self.fit.rank
        to_residual = np.vstack(
            [-batched.solve_all(products).coefficients, np.ones(len(replicates))]
        )
        place = packed_places(rank + 1)[:rank]
        meat = np.zeros((len(replicates), rank, rank))
        for part in spans(self.grouping.segments, 500_000 // (rank * max(rank, len(replicates)))):
            scores = (to_residual.T @ self.products[:, part][place]).transpose(1, 0, 2)
            meat += (scores * counts[:, None, part]) @ scores.mT
        variances = batched.solve_all(products, units, batched.pack(meat)).variances
        return variances * (residual_scale(self.fit) * self.grouping.rescale) ** 2

    def observed_variances(self, units: Array) -> Array:
        scores = units @ self.products[-self.fit.rank - 1 : -1] * residual_scale(self.fit)
        return row_dots(scores, scores) / self.grouping.length

    def r_squared(self, replicates: Array) -> Array:
        return explained_share(self.fit, self._drawn(replicates)[1])
