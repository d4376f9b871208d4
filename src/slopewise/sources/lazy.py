"""A Polars LazyFrame, whose query runs again for each pass."""

import contextlib
import functools
import glob
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl

from slopewise.errors import Unreadable, first_line
from slopewise.sources.parquet import POLARS_ERRORS, Suspects
from slopewise.sources.pieces import Piece, Source, most_held_cells, piece_rows


def _scanned_paths(query: pl.LazyFrame) -> Iterator[Path]:
    """A plan names only the first of many files, so look in the folder around it."""
    with contextlib.suppress(*POLARS_ERRORS):
        for first, more in re.findall(
            r"Parquet SCAN \[([^,\]]+)(,?)", query.explain(optimized=False)
        ):
            yield Path(glob.escape(str(Path(first).parent)), "*") if more else Path(first)


class Query(Source):
    is_lazy, watches_files = True, False

    def __init__(self, query: pl.LazyFrame) -> None:
        super().__init__()
        self._query, self._suspects = query, Suspects(_scanned_paths(query))
        with self._running():
            self.names = query.collect_schema().names()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except POLARS_ERRORS as error:
            self._suspects.name_any_broken()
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
        if frame is None:
            empty = pl.DataFrame(schema=query.collect_schema())
            yield functools.partial(Piece, empty, "the LazyFrame")
