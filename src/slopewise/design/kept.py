"""What can be asked of the kept rows, whether they are in memory or streamed."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from slopewise.design.blocks import Block, Role
from slopewise.design.stores import Held, Stream
from slopewise.design.tallies import SumsByCode, Tally, scrambled
from slopewise.numerics import Array
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import add, map_ordered
from slopewise.sources.frames import Records, to_frame
from slopewise.sources.table import Table

Out = TypeVar("Out")
SAMPLE_INSTEAD = "Fit a random sample of the rows for this."
_NESTED_SAMPLE, _USUAL_SAMPLE, _HEAD = 100_000, 50_000, 1_024  # rows


@dataclass(frozen=True, eq=False)
class KeptRows(ABC):
    """Only `hold`, `gather` and `whole` need room for all rows, and they check for it first."""

    table: Table
    store: Held | Stream

    @property
    @abstractmethod
    def block_rows(self) -> int: ...

    @functools.cached_property
    def n(self) -> int:
        return self.store.n

    @property
    def _rows(self) -> Held | Stream:
        return (getattr(self.store, "held", None) or [self.store])[0]

    @property
    def streams(self) -> bool:
        """Whether each fold reads the source again."""
        return isinstance(rows := self._rows, Stream) and not rows.is_light

    def fold(self, step: Callable[[Block], Out], merge: Callable[[Out, Out], Out] = add) -> Out:
        """Run `step` on each block, on all cores or workers, and merge the results in row order."""
        return self._rows.fold(step, merge, self.block_rows)

    def total(self, name: str, step: Callable[[Block], Out]) -> Out:
        """A fold that rests on the rows alone, and so is done once."""
        return self.store.memo.of(name, lambda: self.fold(step))

    def tally(self, key: Any) -> Tally:
        """A pass over a source is dear, so one tallies every column."""
        if key not in (memo := self.store.memo.setdefault("tallies", {})):
            every = self.head(0).values if self.streams else {}
            keys = [
                k
                for k, v in every.items()
                if v.ndim == 1 and k not in (Role.POSITION, Role.CLUSTER)
            ]
            owners = {id(every.get(k)): k for k in [*keys, key]}
            found = self.fold(lambda b: tuple(Tally.of(b[k], b.start) for k in owners.values()))
            by_column = dict(zip(owners, found))
            memo.update({k: by_column[id(every.get(k))] for k in [*keys, key]})
        return memo[key]

    def sums_by(
        self, count: int, codes: Callable[[Block], Array], sums: Callable[[Block, Array], Array]
    ) -> Array:
        """A row for each code. `sums` gives them for a block, up to its highest code."""

        def step(block: Block) -> SumsByCode:
            own = codes(block)
            if count > 8 * block.size:
                present, local = np.unique(own, return_inverse=True)
            else:  # without sorting
                seen = np.bincount(own) > 0
                if len(seen) == count and 2 * np.count_nonzero(seen) > count:
                    return SumsByCode(count, None, sums(block, own))
                present, local = np.flatnonzero(seen), (np.cumsum(seen) - 1)[own]
            return SumsByCode(count, present, sums(block, local))

        return self.fold(step).full()

    def digest(self, keys: Sequence[Any]) -> int:
        """A 64-bit hash of some columns' values and their order, however they were stored."""

        def step(block: Block) -> Array:
            state = block.places.astype(np.uint64)
            for key in keys:
                state = scrambled(state) + (block[key] + 0.0).view(np.uint64)
            return scrambled(state).sum(keepdims=True)

        return int(self.total(f"digest of {keys}", step)[0])

    def hold(self, what: str, way_out: str = SAMPLE_INSTEAD, per_row: float = 0) -> Block:
        """All rows, in memory from now on, for a job that needs `per_row` more values for each."""
        what = f"{what} of all {self.n:,} rows at once"
        if isinstance(self.store, Stream):
            return Block.of(self.store.hold(what, way_out, per_row).values)
        require_memory(self.n * per_row, what, way_out)
        return Block.of(self.store.values)

    def gather(self, width: int, step: Callable[[Block], Sequence[Array] | Array]) -> Array:
        """`width` values for every row."""
        what = f"Holding {width:,} values for each of {self.n:,} rows"
        require_memory(self.n * width * (1 + self.streams), what, SAMPLE_INSTEAD)
        if self.streams:
            return np.hstack(self.fold(lambda block: [np.array(step(block), float)]))
        out = np.empty((width, self.n))

        def fill(block: Block) -> int:
            for line, values in zip(out, step(block)):
                line[block.start : block.start + block.size] = values
            return block.size

        self.fold(fill)
        return out

    def whole(self, key: Any) -> Array:
        """One column for all kept rows."""
        if not self.streams:
            return self.hold("Holding the columns")[key]
        kind = self.head(0)[key].dtype
        return self.gather(1, lambda block: [block[key]])[0].astype(kind, copy=False)

    def tabulate(self, step: Callable[[Block, Array], Records]) -> Any:
        """A table with a row for each kept row. `step` is also given the rows' names."""
        if isinstance(self.store, Stream) and (self.table.is_lazy or not self.store.is_light):
            return self.store.tabulate(step)
        labels = self.table.row_labels(self.whole(Role.POSITION))
        parts = self.fold(lambda block: [step(block, labels[block.start :][: block.size])])
        apply = map_ordered if len(parts) > 4 else map
        columns = apply(np.concatenate, [[part[name] for part in parts] for name in parts[0]])
        frame = to_frame(dict(zip(parts[0], list(columns))), self.table.library, copy=False)
        return self.table.as_given(frame)

    def take(self, rows: Array) -> Block:
        return self._rows.take(rows)

    def head(self, most: int = _HEAD) -> Block:
        if isinstance(rows := self._rows, Held):
            return Block(rows.values, slice(0, min(most, self.n)))
        return rows.take(np.arange(min(most, self.n)))

    def sampled_rows(self, most: int) -> Array:
        """All kept rows or, if there are more than `most`, a fixed random choice of them."""
        if self.n <= most:
            return np.arange(self.n)
        # In a large table each sample holds the smaller ones, so that one pass serves them all.
        return np.sort(_drawn(self.n, max(most, _NESTED_SAMPLE * (self.n > _NESTED_SAMPLE)))[:most])

    def sample(self, most: int) -> Block:
        if self.streams and most < _USUAL_SAMPLE:
            self.take(self.sampled_rows(_USUAL_SAMPLE))
        if self.n <= most and isinstance(rows := self._rows, Held):
            return Block.of(rows.values)
        return self.take(self.sampled_rows(most))

    def positions(self, rows: Array) -> Array:
        """Where kept rows are in the table."""
        if isinstance(store := self._rows, Held):
            return store.values[Role.POSITION][rows]
        if self.n == self.table.size:
            return rows
        if len(rows) < _NESTED_SAMPLE:
            return self.take(rows)[Role.POSITION]
        rising, order = np.unique(rows, return_inverse=True)
        found = self.fold(lambda b: [b[Role.POSITION][_among(b.places, rising)]])
        return np.concatenate(found)[order]

    def rows_at(self, positions: Array) -> Array:
        """The kept rows among some rising positions in the table."""
        if self.n == self.table.size:
            return positions
        return np.concatenate(self.fold(lambda b: [b.places[_among(b[Role.POSITION], positions)]]))

    def row_labels(self, rows: Array) -> Array:
        return self.table.row_labels(self.positions(rows))


def _among(values: Array, wanted: Array) -> Array:
    """Both rise."""
    first, last = np.searchsorted(wanted, [values[0], values[-1] + 1])
    return np.isin(values, wanted[first:last])


@functools.lru_cache(maxsize=8)
def _drawn(n: int, size: int) -> Array:
    return np.random.default_rng(0).choice(n, size, replace=False)
