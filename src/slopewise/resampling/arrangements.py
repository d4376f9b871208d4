"""The ways to rearrange units within strata: all of them if they are few, else random ones."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slopewise.numerics import Array, streams
from slopewise.numerics.grouping import split_by


def _deals(members: tuple[int, ...], sizes: list[int]) -> Iterator[tuple[int, ...]]:
    """Every way to deal the members into hands of the given sizes."""
    if len(sizes) == 1:
        yield members
        return
    for hand in itertools.combinations(members, sizes[0]):
        rest = tuple(member for member in members if member not in hand)
        yield from (hand + others for others in _deals(rest, sizes[1:]))


def _all_orders(kinds: Array, strata: Array, most: int) -> Array | None:
    """Orders that differ in more than swapping units of one kind, if there are at most `most`."""
    members = split_by(strata, np.arange(len(kinds)))
    sizes = [np.unique(kinds[own], return_counts=True)[1].tolist() for own in members]
    log_count = sum(math.lgamma(sum(s) + 1) - sum(math.lgamma(k + 1) for k in s) for s in sizes)
    if log_count > math.log(most) + 1e-9 or math.exp(log_count) * len(kinds) > 2e7:
        return None
    places = np.concatenate([own[np.argsort(kinds[own], kind="stable")] for own in members])
    deals = [_deals(tuple(own.tolist()), size) for own, size in zip(members, sizes)]
    orders = np.array([sum(parts, ()) for parts in itertools.product(*deals)])
    return orders[:, np.argsort(places)]


@dataclass(frozen=True)
class Arrangements:
    seed: int
    count: int
    strata: Array
    orders: Array | None  # set when the test is exact

    @classmethod
    def of(cls, seed: int, reps: int, strata: Array, traits: Callable[[], Array]) -> "Arrangements":
        """Units with equal rows of `traits()` are of one kind: swapping them changes nothing."""
        orders = None
        if len(strata) <= 400:
            kinds = np.unique(traits(), axis=0, return_inverse=True)[1].ravel()
            orders = _all_orders(kinds, strata, reps)
        return cls(seed, reps if orders is None else len(orders), strata, orders)

    def shuffled(self, replicates: Array, values: Array) -> Array:
        """`values` rearranged, as replicates x units."""
        if self.orders is not None:
            return values[self.orders[replicates]]
        out = np.empty((len(replicates), len(values)))
        if not self.strata.any():
            streams.fill_shuffles(out, self.seed, replicates, values, np.array([len(values)]))
            return out
        order = np.argsort(self.strata, kind="stable")
        streams.fill_shuffles(
            out, self.seed, replicates, values[order], np.cumsum(np.bincount(self.strata))
        )
        return out[:, np.argsort(order)]
