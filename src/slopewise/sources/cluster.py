"""Passes as Dask tasks: one for each piece, then a tree of merges. Dask does all the rest."""

import contextlib
import functools
import io
import logging
import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.callbacks import Callback

from slopewise.errors import SlopewiseError, Unreadable, first_line, quoted
from slopewise.numerics.parallel import Memo, merge_all, serially, spans
from slopewise.numerics.progress import progress
from slopewise.sources.folders import parquet_files
from slopewise.sources.frames import Records, is_from, to_frame
from slopewise.sources.pieces import Extent, Passes, Piece, Source
from slopewise.sources.suspects import Suspects
from slopewise.sources.table import Table

Out = TypeVar("Out")
_MERGED_AT_ONCE = 8
_PATIENCE = 10  # seconds, for a scheduler and then for its first worker
_SHUFFLE = "dataframe.shuffle.method"
_LOCAL = "fsspec.implementations.local"


class _Shipper(cloudpickle.Pickler):  # type: ignore[misc]
    """A step refers to its whole model, but workers need neither the data nor the caches."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Table | Source | Passes):
            return type(None), ()
        return (Memo, ()) if isinstance(value, Memo) else super().reducer_override(value)


def shipped(value: Any) -> bytes:
    _Shipper(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


class _Changed(Exception):
    """Carries a piece's origin back to the source, which knows what to advise."""


def _work_on(
    job: bytes, piece: Piece, number: int, start: int | None, known: Extent | None, checked: bool
) -> tuple[Any, list[Extent]]:
    if (extent := Extent.of(piece, checked)) != (known or extent):
        raise _Changed(piece.origin)
    with serially():  # Dask's own threads already fill the worker's cores
        found = pickle.loads(job)[0]([replace(piece, number=number, start=start)])
    return found, [] if known else [extent]


def _merge(job: bytes, *parts: tuple[Any, list[Extent]]) -> tuple[Any, list[Extent]]:
    found = merge_all(pickle.loads(job)[1], (own for own, _ in parts))
    return found, [extent for _, extents in parts for extent in extents]


def _computed(root: Any, leaves: Sequence[Any]) -> Any:
    """Compute on the user's client or, without one, on Dask's own threads."""
    distributed: Any = sys.modules.get("distributed")
    with progress("Reading rows", len(leaves)) as update:
        keys, done = {leaf.key for leaf in leaves}, set()
        if not (distributed and isinstance(client := _client(), distributed.Client)):

            def finished(key: Any, *_: Any) -> None:
                done.update({key} & keys)
                update(len(done))

            with Callback(posttask=finished):
                return root.compute()
        # The signals are empty, so watching them keeps no summary alive on the workers.
        signals = [dask.delayed(bool)(leaf) for leaf in leaves]
        result, *watched = client.compute([root, *signals], optimize_graph=False)
        for count, future in enumerate(distributed.as_completed(watched), 1):
            if future.status == "error":
                result.cancel()
                future.result()
            update(count)
        return result.result()


def _client() -> Any:
    return getattr(dask.base.get_scheduler(), "__self__", None)


class OnCluster(Source):
    """Another source's pieces, read by the workers."""

    is_remote = True

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source, self.names, self.files = source, source.names, source.files

    def loaders(self, names: Sequence[str]) -> Iterable[Callable[[], Piece]]:
        return self._source.loaders(names)

    def _loads(self, names: Sequence[str]) -> list[Any]:
        return [dask.delayed(load, name="load", pure=False)() for load in self.loaders(names)]

    def _tasks(
        self, passes: Passes, task: Any, job: Any, only: Collection[int] | None
    ) -> list[Any]:
        known, starts = passes.extents, passes.starts.tolist()
        return [
            task(
                job,
                load,
                k,
                *((starts[k], dask.delayed(known[k], traverse=False)) if known else (None, None)),
                not self.watches_files,
            )
            for k, load in enumerate(self._loads(passes.names))
            if only is None or k in only
        ]

    def failed(self, error: Exception) -> Unreadable:
        return Unreadable(
            f"Dask could not read the data: {first_line(error)}. Check that the files are whole, "
            "and that every worker has them and the same version of slopewise."
        )

    def fold(
        self,
        passes: Passes,
        work: Callable[[Iterable[Piece]], Out],
        merge: Callable[[Out, Out], Out],
        only: Collection[int] | None,
    ) -> Out:
        job = dask.delayed(shipped((work, merge)))
        try:
            level = leaves = self._tasks(passes, dask.delayed(_work_on), job, only)
            while len(level) > 1:
                parts = spans(len(level), _MERGED_AT_ONCE)
                level = [dask.delayed(_merge)(job, *level[part]) for part in parts]
            found, extents = _computed(level[0], leaves)
        except _Changed as error:
            raise self.changed(str(error)) from None
        except SlopewiseError:
            raise
        except CancelledError as error:
            raise Unreadable(
                "Dask cancelled a pass over the data, so there is no result. Check that its "
                "scheduler is still running."
            ) from error
        except Exception as error:
            raise self.failed(error) from error
        if only is None and extents:
            passes.extents = extents
        return found


class DaskFrame(OnCluster):
    is_lazy, watches_files = True, False

    def __init__(self, frame: Any) -> None:
        Source.__init__(self)
        self._frame, self.names = frame, list(map(str, frame.columns))
        self._partitions: dict[tuple[str, ...], list[Any]] = Memo()
        self._suspects = Suspects(list(_scanned_files(frame)))

    def _loads(self, names: Sequence[str]) -> list[Any]:
        """Dask joins small partitions as it sees fit, so each set of columns asks it once."""
        self._suspects.require_unchanged()
        if (key := tuple(names)) not in self._partitions:
            wanted = [self._frame.columns[self.names.index(name)] for name in names]
            # Without a client, Dask's usual shuffle orders a merge differently each time.
            method = dask.config.get(_SHUFFLE, None) or (None if _client() else "tasks")
            with dask.config.set({_SHUFFLE: method}):
                parts = self._frame[wanted].to_delayed()
            self._partitions[key] = [dask.delayed(_piece)(part, k) for k, part in enumerate(parts)]
        return self._partitions[key]

    def loaders(self, names: Sequence[str]) -> list[Callable[[], Piece]]:
        return [load.compute for load in self._loads(names)]

    def changed(self, origin: str) -> Unreadable:
        return _changed(self._suspects, origin)

    def failed(self, error: Exception) -> Unreadable:
        self._suspects.name_any_broken(error)
        return super().failed(error)

    def tabulate(self, passes: Passes, step: Callable[[Piece], Records], like: Records) -> Any:
        import dask.dataframe

        def work(pieces: Iterable[Piece]) -> Any:
            (piece,) = pieces
            records = step(piece)
            return to_frame(records, "pandas", records.get("row", piece.frame.index))

        # The user computes these tasks, so they must word their own errors.
        suspects = dask.delayed(self._suspects, traverse=False)
        task = functools.partial(dask.delayed(_tabulated), suspects)
        tasks = self._tasks(passes, task, dask.delayed(shipped((work, None))), None)
        meta = to_frame(like, "pandas", like.get("row", self._frame._meta.index))
        return dask.dataframe.from_delayed(tasks, meta, verify_meta=False)


def _scanned_files(frame: Any) -> Iterator[Path]:
    """The local files behind read_parquet and read_csv."""
    for step in frame.expr.walk():
        if "ReadParquet" in type(step).__name__:
            for path in [step.path] if isinstance(step.path, str | Path) else step.path:
                with contextlib.suppress(SlopewiseError):
                    yield from parquet_files(Path(path))
        elif "FromMap" in type(step).__name__ and isinstance(step.iterables[0], tuple | list):
            for block in step.iterables[0]:
                opened = next(iter(getattr(block, "args", ())), None)
                if is_from(getattr(opened, "fs", None), _LOCAL, "LocalFileSystem"):
                    yield Path(opened.path)  # type: ignore[union-attr]


def _changed(suspects: Suspects, origin: str) -> Unreadable:
    suspects.name_any_changed()
    return Unreadable(
        f"The Dask frame gave other rows, or another order, in a later pass over {origin}, so "
        "there is no result. Call persist() on it, or save it with to_parquet() and read that."
    )


def _tabulated(suspects: Suspects, *task: Any) -> Any:
    try:
        return _work_on(*task)[0]
    except _Changed as error:
        raise _changed(suspects, str(error)) from None


def _piece(partition: Any, number: int) -> Piece:
    return Piece(partition.rename(columns=str), f"partition {number}")


def connect(address: str) -> Any:
    """A client that Dask then uses for every pass."""
    from distributed import Client

    # A scheduler that goes away is reported in a sentence, without Dask's own tracebacks.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise SlopewiseError(
            f"Cannot reach a Dask scheduler at {quoted(address)}: {first_line(error)}. Start one "
            "with 'dask scheduler', and give the address that it prints."
        ) from None
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        client.close()
        raise SlopewiseError(
            f"The Dask scheduler at {quoted(address)} has no workers. Start some with "
            f"'dask worker {address}'."
        ) from None
    return client
