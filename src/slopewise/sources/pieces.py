"""A table that is read a piece at a time, as often as a job needs, and the passes over it."""

import contextlib
import functools
import itertools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from slopewise.errors import Unreadable, listing, quoted
from slopewise.numerics import Array
from slopewise.numerics.memory import require_memory, stated_limit
from slopewise.numerics.parallel import add, ending, map_ordered, read_ahead
from slopewise.numerics.progress import progress
from slopewise.sources.forks import require_polars, with_polars
from slopewise.sources.frames import Records, joined, stored, to_frame

Out = TypeVar("Out")
HELD_CELLS = 32_000_000  # up to which columns are simply kept in memory
PIECE_CELLS = 12_000_000
_HEAD_ROWS = 2_048


def most_held_cells() -> float:
    return min(HELD_CELLS, stated_limit() / 32)


def piece_rows(width: int) -> int:
    """A power of two, as Parquet's row groups often are."""
    return 1 << min(20, int(np.log2(max(PIECE_CELLS // max(width, 1), 1))))


@dataclass(frozen=True)
class Piece:
    frame: Any  # a Polars or pandas table
    origin: str  # its file or partition, for messages
    numbers: Array | None = None  # its rows' numbers in a text file
    notices: tuple[str, ...] = ()
    number: int = 0
    start: int | None = None  # rows before it, which a cluster does not know in its first pass

    @property
    def size(self) -> int:
        return len(self.frame)

    @property
    def positions(self) -> Array:
        return np.arange(self.start or 0, (self.start or 0) + self.size)

    def row_label(self, position: int) -> object:
        if self.numbers is not None:
            return int(self.numbers[position - (self.start or 0)])
        return f"{position} of {self.origin}" if self.start is None else int(position)

    def row_labels(self, positions: Array) -> Array:
        return positions if self.numbers is None else self.numbers[positions - (self.start or 0)]


@dataclass(frozen=True)
class Extent:
    """What one pass learns of a piece, and later passes hold it to."""

    size: int
    checksum: int
    renumbered: tuple[tuple[int, int], ...]  # rows whose number does not follow the last one's

    @classmethod
    def of(cls, piece: Piece, checked: bool) -> "Extent":
        renumbered: Any = ()
        if piece.numbers is not None:
            rows = np.flatnonzero(np.diff(piece.numbers, prepend=-1) != 1)
            renumbered = zip(rows.tolist(), piece.numbers[rows].tolist())
        return cls(piece.size, _checksum(piece) if checked else 0, tuple(renumbered))


def _checksum(piece: Piece) -> int:
    """Sums of runs of rows notice a changed value or a new order, at the speed of memory."""
    checksum = 0
    for name in piece.frame.columns if piece.size else ():
        values: Any = stored(piece.frame[name], name, shared=True)
        if isinstance(values, pl.Series):
            values = (values if values.dtype.is_float() else _hashed(values)).to_numpy()
        values = np.ascontiguousarray(getattr(values, "codes", values))
        runs = np.arange(0, piece.size, max(1, piece.size // 64))
        sums = np.add.reduceat(values.view(f"u{values.itemsize}"), runs, dtype=np.uint64)
        checksum = zlib.crc32(sums.data, checksum)
    return checksum


def _hashed(values: pl.Series) -> pl.Series:
    # A categorical's codes differ from one process to the next.
    return (values.cast(pl.String) if values.dtype == pl.Categorical else values).hash()


class Source(ABC):
    """Stands in for a frame: `source[name]` is a whole column, if that fits in memory."""

    names: list[str]
    files: Sequence[Path] = ()
    is_lazy = False  # the user expects tables with a row for each row to be lazy too
    is_remote = False
    has_light_pieces = False  # so several may be loaded at once
    watches_files = True  # so its rows need no checksum
    streams: bool | None = None  # as the user stated it

    def __init__(self) -> None:
        self._passes: dict[tuple[str, ...], Passes] = {}
        self._held: dict[str, Any] = {}

    @abstractmethod
    def loaders(self, names: Sequence[str]) -> Iterable[Callable[[], Piece]]:
        """A function for each piece, in order. There is at least one."""

    def is_small(self, names: Sequence[str]) -> bool:
        return False

    def changed(self, origin: str) -> Unreadable:
        return Unreadable(
            f"The rows of {origin} changed between two passes over the data, so there is no "
            "result. Fit the model again once the data stay as they are."
        )

    def fold(
        self,
        passes: "Passes",
        work: Callable[[Iterable[Piece]], Out],
        merge: Callable[[Out, Out], Out],
        only: Collection[int] | None,
    ) -> Out:
        """On one machine, `work` gets all pieces; a cluster runs it on each and merges."""
        with contextlib.closing(passes.pieces(only)) as pieces:
            return work(pieces)

    def tabulate(self, passes: "Passes", step: Callable[[Piece], Records], like: Records) -> Any:
        """A lazy table of `step` on each piece."""
        from polars.io.plugins import register_io_source

        require_polars("Reading data in pieces")

        def batches(
            names: list[str] | None, condition: Any, most: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            # Polars may drop this on any thread, and one that reads ahead cannot wait for itself.
            for piece in passes.pieces(early=False):
                frame = to_frame(step(piece), "polars").slice(0, most)
                most = None if most is None else most - frame.height
                frame = frame if condition is None else frame.filter(condition)
                yield frame.select(frame.columns if names is None else names)
                if most == 0:
                    return

        return register_io_source(batches, schema=to_frame(like, "polars").schema)

    def passes(self, names: Iterable[str]) -> "Passes":
        key = tuple(dict.fromkeys(names)) or tuple(self.names[:1])
        return self._passes.setdefault(key, Passes(self, key))

    @property
    def counted(self) -> "Passes":
        """Passes whose pieces have been counted."""
        known = next((p for p in list(self._passes.values()) if p.extents), None)
        return known or self.passes([]).measured()

    @property
    def size(self) -> int:
        return len(next(iter(self._held.values()))) if self._held else self.counted.size

    def holds(self, names: Sequence[str]) -> bool:
        """Load the columns, unless they are to be streamed."""
        if self.streams or (
            self.to_read(names) and self.streams is None and not self.is_small(names)
        ):
            return False
        self.load(names)
        return True

    def to_read(self, names: Sequence[str]) -> list[str]:
        """The columns that are not yet held, and one that is, to check the rows' order by."""
        missing = [name for name in dict.fromkeys(names) if name not in self._held]
        return missing + list(self._held)[: bool(missing and not self.watches_files)]

    def load(self, names: Sequence[str]) -> None:
        if wanted := self.to_read(names):
            self.keep(with_polars(self.read, wanted))

    def keep(self, frame: Any) -> None:
        for name in frame.columns:
            if name in self._held and not frame[name].equals(self._held[name]):
                raise self.changed("the data")
        self._held |= {name: frame[name] for name in frame.columns}

    def read(self, names: Sequence[str]) -> Any:
        require_memory(
            3 * self.size * len(names),
            f"Holding all {self.size:,} rows of {listing(map(quoted, names))}",
            "Give weights, clusters and times as the names of columns, and choose rows by a "
            "condition such as 'x > 3'.",
        )
        return joined(self.frames(names))

    def frames(self, names: Sequence[str]) -> list[Any]:
        return self.passes(names).fold(lambda pieces: [piece.frame for piece in pieces])

    def __getitem__(self, name: str) -> Any:
        self.load([name])
        return self._held[name]

    def __contains__(self, name: str) -> bool:
        return name in self.names


@dataclass(eq=False)
class Passes:
    """Some columns of a source. Every pass must find the pieces that the first one did."""

    source: Source
    names: tuple[str, ...]
    extents: list[Extent] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(extent.size for extent in self.extents)

    @property
    def starts(self) -> Array:
        return np.cumsum([0, *(extent.size for extent in self.extents)])

    def measured(self) -> "Passes":
        if not self.extents:
            self.fold(lambda pieces: sum(1 for _ in pieces))
        return self

    def fold(
        self,
        work: Callable[[Iterable[Piece]], Out],
        merge: Callable[[Out, Out], Out] = add,
        only: Collection[int] | None = None,
    ) -> Out:
        """One pass, over all pieces or `only` some. `work` may give None for no rows."""
        require_polars("Reading data in pieces")
        return self.source.fold(self, work, merge, only)

    def pieces(
        self, only: Collection[int] | None = None, *, early: bool = True
    ) -> Generator[Piece, None, None]:
        """The pieces in order, on this machine."""
        source, known, starts, found = self.source, self.extents, self.starts, list[Extent]()
        loaders = source.loaders(self.names)
        count = len(known) or (len(loaders) if isinstance(loaders, Sequence) else None)
        numbered = itertools.islice(enumerate(loaders), None if only is None else max(only) + 1)
        wanted = (pair for pair in numbered if only is None or pair[0] in only)
        apply = map_ordered if source.has_light_pieces else map
        loaded = apply(lambda pair: replace(pair[1](), number=pair[0]), wanted)
        ahead, start = read_ahead(loaded) if early else loaded, 0
        with (
            progress("Reading rows", count) as update,
            ending(loaders),
            ending(loaded),
            ending(ahead),
        ):
            for piece in ahead:
                found.append(self.verified(Extent.of(piece, not source.watches_files), piece))
                start = int(starts[piece.number]) if known else start
                yield replace(piece, start=start)
                start += piece.size
                update(piece.number + 1)
        if len(found) != len(only or known or found):
            raise source.changed("the data")
        self.extents = known or (found if only is None else [])

    def verified(self, extent: Extent, piece: Piece) -> Extent:
        if self.extents and self.extents[piece.number : piece.number + 1] != [extent]:
            raise self.source.changed(piece.origin)
        return extent

    @functools.cached_property
    def head(self) -> Piece:
        """The first rows of the first piece."""

        def first(pieces: Iterable[Piece]) -> Piece:
            (piece,) = pieces
            return replace(piece, frame=piece.frame.head(_HEAD_ROWS), start=0)

        piece = self.fold(first, only=[0])
        # A copy lets the rest of the piece go.
        return replace(piece, frame=_copied(piece.frame))

    def row_labels(self, positions: Array) -> Array:
        jumps = [
            (start + row, number)
            for start, extent in zip(self.starts.tolist(), self.extents)
            for row, number in extent.renumbered
        ]
        if not jumps:
            return positions
        rows, numbers = np.array(jumps).T
        last = np.searchsorted(rows, positions, "right") - 1
        return numbers[last] + positions - rows[last]

    def rows_at(self, positions: Array) -> Any:
        """A frame of the rows at some rising positions. It reads only the pieces that have them."""

        def pick(pieces: Iterable[Piece]) -> list[Any]:
            return [
                _rows(piece.frame, np.flatnonzero(np.isin(piece.positions, positions)))
                for piece in pieces
            ]

        numbers = np.searchsorted(self.measured().starts, positions, "right") - 1
        return joined(self.fold(pick, only=set(numbers.tolist()) or [0]))


def _rows(frame: Any, rows: Array) -> Any:
    return frame[rows] if isinstance(frame, pl.DataFrame) else frame.iloc[rows]


def _copied(frame: Any) -> Any:
    return _rows(frame, np.arange(len(frame)))


class Stamps:
    """Each file's size and time of change, as first seen."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._seen: Mapping[Path, Any] = {path: self._stamp(path) for path in paths}

    @staticmethod
    def _stamp(path: Path) -> tuple[int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def changed(self) -> list[Path]:
        return [path for path, stamp in self._seen.items() if self._stamp(path) != stamp]

    def require_unchanged(self) -> None:
        for path in self.changed():
            what = "changed" if path.exists() else "went missing"
            raise Unreadable(
                f"The file '{path}' {what} after it was first read, so there is no result. Fit "
                "the model again once the data stay as they are."
            )
