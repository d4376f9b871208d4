"""Encoded rows, cut on a fixed grid so that results do not depend on a source's chunks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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

    def take(self, rows: Array) -> "Block":
        return Block.of({key: self[key][..., rows] for key in self.values})


def join(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    joined = {key: np.concatenate([b[key] for b in blocks], axis=-1) for key in blocks[0].values}
    return Block.of(joined, blocks[0].start)


def cut(chunks: Iterable[Values], size: int) -> Iterator[Block]:
    """Blocks of `size` rows; only those that straddle two chunks are copied."""
    waiting: list[Block] = []
    start = 0
    for values in chunks:
        at, total = 0, len(values[Role.POSITION])
        while at < total:
            stop = min(total, at + size - start % size)
            waiting.append(Block(values, slice(at, stop), start))
            start, at = start + stop - at, stop
            if start % size == 0:
                yield join(waiting)
                waiting = []
    if waiting:
        yield join(waiting)
