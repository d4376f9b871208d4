"""Forked processes. Polars' threads do not survive a fork, and it would wait for them for ever.

So such a process has its files and text read by a fresh one.
"""

import contextlib
import copyreg
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import polars as pl

from slopewise.errors import Unreadable

Arguments = ParamSpec("Arguments")
Out = TypeVar("Out")
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags


class _Fork:
    """What a forked process knows of its Polars, and the process that reads for it."""

    current: "_Fork | None" = None

    def __init__(self) -> None:
        _Fork.current, self.lock = self, threading.Lock()
        self.trial: threading.Thread | None = None
        self.reader: Any = None
        # Pickling would join a column's chunks on Polars' threads.
        copyreg.pickle(pl.Series, lambda s: (pl.Series, (), s.rechunk().__getstate__()))
        copyreg.pickle(pl.DataFrame, lambda frame: (pl.DataFrame, (frame.get_columns(),)))

    def is_stranded(self, patience: float) -> bool:
        """Polars does run if it started no threads before the fork. Only trying can tell."""
        with self.lock:
            if self.trial is None:
                query = pl.LazyFrame({"x": [2, 1]}).sort("x")
                self.trial = threading.Thread(target=query.collect, daemon=True)
                self.trial.start()
                self.trial.join(0.3)
        self.trial.join(patience)
        return self.trial.is_alive()

    def ask(self, request: bytes) -> Any:
        with self.lock:
            # Taken out while in use, so that an interrupted exchange is never taken up again.
            reader, self.reader = self.reader or _fresh_process(), None
            pickle.dump(request, reader.stdin)
            reader.stdin.flush()
            answer, self.reader = pickle.load(reader.stdout), reader
        return answer


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Fork)
with contextlib.suppress(OSError):  # the fork may have come before this import
    if (
        int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        & _FORKED_WITHOUT_EXEC
    ):
        _Fork()


def is_stranded(patience: float = 0) -> bool:
    return bool(_Fork.current and _Fork.current.is_stranded(patience))


def require_polars(job: str) -> None:
    if is_stranded(patience=2):
        raise Unreadable(
            f"{job} needs Polars' threads, which this forked process lacks. Start it with "
            'multiprocessing.get_context("spawn"), or give it a table in memory.'
        )


def with_polars(
    work: Callable[Arguments, Out], *arguments: Arguments.args, **options: Arguments.kwargs
) -> Out:
    """The result of `work`, from a process in which Polars runs: nearly always this one."""
    if not (_Fork.current and is_stranded()):
        return work(*arguments, **options)
    result, error = _Fork.current.ask(pickle.dumps((os.getcwd(), work, arguments, options)))
    if error:
        raise error
    return result


def _fresh_process() -> Any:
    """Not by multiprocessing, whose pools forbid their workers to have children."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as forks; forks.serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,
    )


def serve() -> None:
    """Answer requests until the process that makes them ends."""
    with contextlib.suppress(EOFError, BrokenPipeError):
        while request := pickle.load(sys.stdin.buffer):
            try:
                folder, work, arguments, options = pickle.loads(request)
                os.chdir(folder)
                answer = pickle.dumps((work(*arguments, **options), None))
            except Exception as error:
                answer = pickle.dumps((None, error))
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()
