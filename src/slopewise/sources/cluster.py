"""Passes as Dask tasks: one for each piece, then a tree of merges. Dask does all the rest."""

import functools
import io
import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.callbacks import Callback

from slopewise.errors import SlopewiseError, Unreadable, first_line, quoted
from slopewise.numerics.parallel import Memo, merge_all, serially, spans
from slopewise.numerics.progress import progress
from slopewise.sources.frames import Records, to_frame
from slopewise.sources.parquet import Suspects
from slopewise.sources.pieces import Extent, Passes, Piece, Source
from slopewise.sources.table import Table

Out = TypeVar("Out")
_MERGED_AT_ONCE = 8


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

    def _tasks(self, passes: Passes, job: Any, only: Collection[int] | None) -> list[Any]:
        known, starts = passes.extents, passes.starts.tolist()
        return [
            dask.delayed(functools.partial(_work_on, checked=not self.watches_files))(
                job,
                load,
                k,
                *((starts[k], dask.delayed(known[k], traverse=False)) if known else (None, None)),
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
            level = leaves = self._tasks(passes, job, only)
            while len(level) > 1:
                parts = spans(len(level), _MERGED_AT_ONCE)
                level = [dask.delayed(_merge)(job, *level[part]) for part in parts]
            found, extents = _computed(level[0], leaves)
        except _Changed as error:
            raise self.changed(str(error)) from None
        except SlopewiseError:
            raise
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
        scans = [step for step in frame.expr.walk() if "ReadParquet" in type(step).__name__]
        paths = [[s.path] if isinstance(s.path, str | Path) else s.path for s in scans]
        self._suspects = Suspects(Path(path) for own in paths for path in own)

    def _loads(self, names: Sequence[str]) -> list[Any]:
        """Dask joins small partitions as it sees fit, so each set of columns asks it once."""
        if (key := tuple(names)) not in self._partitions:
            wanted = [self._frame.columns[self.names.index(name)] for name in names]
            self._partitions[key] = [
                dask.delayed(_piece)(partition, k)
                for k, partition in enumerate(self._frame[wanted].to_delayed())
            ]
        return self._partitions[key]

    def loaders(self, names: Sequence[str]) -> list[Callable[[], Piece]]:
        return [load.compute for load in self._loads(names)]

    def changed(self, origin: str) -> Unreadable:
        self._suspects.name_any_changed()
        return super().changed(origin)

    def failed(self, error: Exception) -> Unreadable:
        self._suspects.name_any_broken()
        return super().failed(error)

    def tabulate(self, passes: Passes, step: Callable[[Piece], Records], like: Records) -> Any:
        import dask.dataframe

        def work(pieces: Iterable[Piece]) -> Any:
            (piece,) = pieces
            records = step(piece)
            return to_frame(records, "pandas", records.get("row", piece.frame.index))

        tasks = self._tasks(passes, dask.delayed(shipped((work, None))), None)
        meta = to_frame(like, "pandas", like.get("row", self._frame._meta.index))
        return dask.dataframe.from_delayed([task[0] for task in tasks], meta, verify_meta=False)


def _piece(partition: Any, number: int) -> Piece:
    return Piece(partition.rename(columns=str), f"partition {number}")


def connect(address: str) -> Any:
    """A client that Dask then uses for every pass."""
    from distributed import Client

    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise SlopewiseError(
            f"Cannot reach a Dask scheduler at {quoted(address)}: {first_line(error)}. Start one "
            "with 'dask scheduler', and give the address that it prints."
        ) from None
