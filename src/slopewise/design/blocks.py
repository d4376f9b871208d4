"""Encoded rows, cut on a fixed grid so that results do not depend on a source's pieces."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from slopewise.numerics import Array


class Role(Enum):
    """Keys of the values that are not predictors."""

    POSITION = "position"
    RESPONSE = "response"
    WEIGHTS = "weights"
    CLUSTER = "cluster"
    TIME = "time"


# Keyed by role, by a variable's name, or by the request for a raw column. Rows are the last axis.
Values = Mapping[Any, Array]


@dataclass(frozen=True)
class Block:
    values: Values
    rows: slice
    start: int = 0  # kept rows before this block

    @classmethod
    def of(cls, values: Values, start: int = 0) -> "Block":
        return cls(values, slice(0, len(values[Role.POSITION])), start)

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def __getitem__(self, key: Any) -> Array:
        return self.values[key][..., self.rows]

    @property
    def weights(self) -> Array | None:
        return self[Role.WEIGHTS] if Role.WEIGHTS in self.values else None

    @property
    def root_weights(self) -> Array | None:
        return np.sqrt(self[Role.WEIGHTS]) if Role.WEIGHTS in self.values else None

    @property
    def places(self) -> Array:
        """Its rows' numbers among all kept rows."""
        return np.arange(self.start, self.start + self.size)

    def take(self, rows: Array) -> "Block":
        return Block.of(_once_each([self], lambda parts: parts[0][..., rows]))


def _once_each(blocks: Sequence[Block], make: Callable[[list[Array]], Array]) -> Values:
    """A plain column stands under several keys, and is copied once."""
    made: dict[tuple[int, ...], Array] = {}
    values = {}
    for key in blocks[0].values:
        if (same := tuple(id(block.values[key]) for block in blocks)) not in made:
            made[same] = make([block[key] for block in blocks])
        values[key] = made[same]
    return values


def join(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return Block.of(_once_each(blocks, functools.partial(np.concatenate, axis=-1)), blocks[0].start)


def cut(runs: Iterable[Block], size: int) -> Iterator[Block]:
    """Blocks that end at multiples of `size`; only those that straddle two runs are copied."""
    waiting: list[Block] = []
    for run in runs:
        if waiting and waiting[-1].start + waiting[-1].size != run.start:
            yield join(waiting)
            waiting = []
        at, start = run.rows.start, run.start
        while at < run.rows.stop:
            stop = min(run.rows.stop, at + size - start % size)
            waiting.append(Block(run.values, slice(at, stop), start))
            start, at = start + stop - at, stop
            if start % size == 0:
                yield join(waiting)
                waiting = []
    if waiting:
        yield join(waiting)
