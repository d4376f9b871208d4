"""A Polars LazyFrame, whose query runs again for each pass."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl

from slopewise.errors import SlopewiseError, Unreadable, first_line
from slopewise.sources.folders import POLARS_ERRORS, files_of
from slopewise.sources.forks import require_polars
from slopewise.sources.pieces import Piece, Source, most_held_cells, piece_rows
from slopewise.sources.suspects import Suspects

_SCAN = r"\w+ SCAN \[(.+?)(?:, \.\.\. (\d+) other sources)?\]"


def _around(first: Path, count: int) -> list[Path]:
    """Files like `first` in its folder or, if those are too few, in folders such as year=2024."""
    alike = list(first.parent.glob(f"*{first.suffix}"))
    for folder in itertools.takewhile(lambda folder: "=" in folder.name, first.parents):
        if len(alike) < count:
            alike = [file for file in files_of(folder.parent) if file.suffix == first.suffix]
    return sorted(filter(Path.is_file, alike))


def _suspects(query: pl.LazyFrame) -> Suspects:
    """A plan names only the first of many files, and counts the rest."""
    certain, possible = list[Path](), list[Path]()
    with contextlib.suppress(*POLARS_ERRORS, SlopewiseError):
        for listed, more in re.findall(_SCAN, query.explain(optimized=False)):
            certain += (named := list(filter(Path.is_file, map(Path, listed.split(", ")))))
            if more and named:
                near = _around(named[0], int(more) + 1)
                (certain if len(near) == int(more) + 1 else possible).extend(near)
    return Suspects(certain, possible)


class Query(Source):
    is_lazy, watches_files = True, False

    def __init__(self, query: pl.LazyFrame) -> None:
        super().__init__()
        require_polars("A LazyFrame")
        self._query, self._suspects = query, _suspects(query)
        with self._running():
            self.names = query.collect_schema().names()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        require_polars("A LazyFrame")
        self._suspects.require_unchanged()
        try:
            yield
        except POLARS_ERRORS as error:
            self._suspects.name_any_broken(error)
            raise Unreadable(
                f"Cannot collect the LazyFrame: {first_line(error)}. Mend its query or its files."
            ) from error

    def _select(self, names: Sequence[str]) -> pl.LazyFrame:
        return self._query.select(pl.nth([self.names.index(name) for name in names]))

    def changed(self, origin: str) -> Unreadable:
        self._suspects.name_any_changed()
        return Unreadable(
            "The LazyFrame gave other rows, or another order, in a later pass, so there is no "
            "result. Sort it after any join, group_by, unique or sample, or save it with "
            "sink_parquet() and pass that file."
        )

    def is_small(self, names: Sequence[str]) -> bool:
        """Only running the query can tell, so keep the rows if they turn out to be few."""
        wanted, most = self.to_read(names), int(most_held_cells() // len(names))
        with self._running():
            frame = self._select(wanted).head(most + 1).collect(engine="streaming")
        if frame.height <= most:
            self.keep(frame)
        return frame.height <= most

    def loaders(self, names: Sequence[str]) -> Iterator[Callable[[], Piece]]:
        query, frame = self._select(names), None
        with self._running():
            for frame in query.collect_batches(chunk_size=max(piece_rows(len(names)) // 4, 1)):
                yield functools.partial(Piece, frame, "the LazyFrame")
        self._suspects.require_unchanged()
        if frame is None:
            empty = pl.DataFrame(schema=query.collect_schema())
            yield functools.partial(Piece, empty, "the LazyFrame")
