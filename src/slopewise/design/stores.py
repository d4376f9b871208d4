"""Where the encoded rows are: in memory, or still in their source and read for each pass."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from slopewise.design.blocks import Block, Role, Values, cut, join
from slopewise.errors import Unreadable, quoted
from slopewise.numerics import Array
from slopewise.numerics.memory import require_memory
from slopewise.numerics.parallel import Memo, add, map_ordered, merge_all
from slopewise.sources.frames import Records
from slopewise.sources.pieces import Piece
from slopewise.sources.scan import Scan
from slopewise.sources.table import COPIED_ROWS, Chunk

Out = TypeVar("Out")
Edit = Callable[[Values], Values]
_MOST_REMEMBERED = 250_000  # rows
_READ_BLOCK = 65_536


@dataclass(frozen=True, eq=False)
class Held:
    values: Values
    memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @property
    def n(self) -> int:
        return len(self.values[Role.POSITION])

    def _require_unchanged(self) -> None:
        """Long columns are not copied, so watch some of their values."""
        if self.n <= COPIED_ROWS:
            return
        for key, values in self.values.items():
            if isinstance(key, tuple) and values.dtype == float:
                watched = values[:: self.n // 64].tobytes()
                if self.memo.setdefault((key, "watched"), watched) != watched:
                    raise Unreadable(
                        f"The array behind column {quoted(key[0])} was overwritten after the fit. "
                        "Fit the model again, or build the table from a copy of the array."
                    )

    def fold(
        self, step: Callable[[Block], Out], merge: Callable[[Out, Out], Out], size: int
    ) -> Out:
        self._require_unchanged()
        return merge_all(merge, map_ordered(step, cut([Block.of(self.values)], size)))

    def take(self, rows: Array) -> Block:
        self._require_unchanged()
        return Block.of(self.values).take(rows)

    def without(self, rows: Array) -> "Held":
        return Held(self.take(np.delete(np.arange(self.n), rows)).values)

    def edited(self, edit: Edit) -> "Held":
        return Held(edit(self.values))


@dataclass(frozen=True, eq=False)
class Stream:
    scan: Scan
    encode: Callable[[Chunk], Values]  # its complete rows
    counts: Array  # of complete rows in each piece
    is_light: bool  # few enough values to keep once a second pass has read them
    left_out: Array = field(default_factory=lambda: np.zeros(0, int))  # of the complete rows
    edits: tuple[Edit, ...] = ()
    memo: Memo = field(default_factory=Memo, init=False, repr=False)
    held: list[Held] = field(default_factory=list, init=False, repr=False)

    @property
    def n(self) -> int:
        return int(self.counts.sum()) - len(self.left_out)

    @functools.cached_property
    def _starts(self) -> Array:
        """Complete rows before each piece."""
        return np.r_[0, np.cumsum(self.counts)]

    def _blocks(self, piece: Piece) -> Iterator[Block]:
        start = int(self._starts[piece.number])
        for chunk in self.scan.chunks(piece):
            block = Block.of(self.encode(chunk))
            end = start + block.size
            first, last = np.searchsorted(self.left_out, [start, end]).tolist()
            if last > first:
                block = block.take(
                    np.delete(np.arange(block.size), self.left_out[first:last] - start)
                )
            yield Block.of(
                functools.reduce(lambda v, edit: edit(v), self.edits, block.values), start - first
            )
            start = end

    def fold(
        self,
        step: Callable[[Block], Out],
        merge: Callable[[Out, Out], Out],
        size: int,
        only: Collection[int] | None = None,
    ) -> Out:
        if self.is_light and only is None:
            return self.hold("", "").fold(step, merge, size)

        def work(pieces: Iterable[Piece]) -> Out:
            blocks = cut((block for piece in pieces for block in self._blocks(piece)), size)
            return merge_all(merge, map_ordered(step, blocks))

        return self.scan.passes.fold(work, merge, only)

    def hold(self, what: str, way_out: str, per_row: float = 0) -> Held:
        """Read all rows into memory for a job that needs `per_row` more values for each."""
        width = (
            0
            if self.held
            else 2 * len({id(v) for v in self.take(np.zeros(0, int)).values.values()})
        )
        if not self.is_light or per_row:
            require_memory(self.n * (width + per_row), what, way_out)
        if not self.held:
            everything = range(len(self.counts))
            blocks = self.fold(
                lambda block: [block.take(np.arange(block.size))], add, _READ_BLOCK, everything
            )
            self.held[:] = [Held(join(blocks).values)]
        return self.held[0]

    def remember(self, rows: Array, block: Block) -> None:
        self.memo["taken"] = rows, block

    def take(self, rows: Array) -> Block:
        """It reads only the pieces that have the rows, and only for rows not taken before."""
        known, block = self.memo.get("taken", (np.zeros(0, int), None))
        if len(fresh := np.setdiff1d(np.r_[0, rows], known)):

            def step(block: Block) -> list[Block]:
                first, last = np.searchsorted(fresh, [block.start, block.start + block.size])
                return [block.take(fresh[first:last] - block.start)] if last > first else []

            kept_starts = self._starts - np.searchsorted(self.left_out, self._starts)
            pieces = set((np.searchsorted(kept_starts, fresh, "right") - 1).tolist())
            found = [*([block] if block else []), *self.fold(step, add, _READ_BLOCK, pieces)]
            order = np.argsort(np.r_[known, fresh])
            known, block = np.r_[known, fresh][order], join(found).take(order)
            if len(known) <= _MOST_REMEMBERED:
                self.remember(known, block)
        return block.take(np.searchsorted(known, rows))

    def without(self, rows: Array) -> "Stream":
        gaps = self.left_out - np.arange(len(self.left_out))
        complete = rows + np.searchsorted(gaps, rows, "right")
        return replace(self, left_out=np.union1d(self.left_out, complete))

    def edited(self, edit: Edit) -> "Stream":
        return replace(self, edits=(*self.edits, edit))

    def tabulate(self, step: Callable[[Block, Array], Records]) -> Any:
        """A lazy table of `step` on blocks and their rows' names."""

        def for_piece(piece: Piece) -> Records:
            blocks = [*cut(self._blocks(piece), _READ_BLOCK // 4)] or [nothing]
            parts = list(map_ordered(lambda b: step(b, piece.row_labels(b[Role.POSITION])), blocks))
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        nothing, passes = self.take(np.zeros(0, int)), self.scan.passes
        return passes.source.tabulate(passes, for_piece, step(nothing, nothing[Role.POSITION]))
